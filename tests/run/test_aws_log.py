"""`S3DIODE_LOG=aws`, the log of what the AWS SDK did."""

import json
import socket
import urllib.parse

import pytest
from support import KEY, SECRET, marker
from support import proxy as proxies
from support.serve import TOKEN, Signed, serve

HOSTILE = "a@b\x1b[2J\u202e\x9b"
ONE_OBJECT = (
    "<ListBucketResult><IsTruncated>false</IsTruncated><Contents><Key>in/a</Key><Size>1</Size>"
    "<ETag>e</ETag><LastModified>2026-01-01T00:00:00Z</LastModified></Contents></ListBucketResult>"
)


@pytest.fixture
def diode(diode):
    diode.env["S3DIODE_LOG"] = "aws"
    return diode


def freeze(diode, place, status=0):
    return diode("freeze", f"--in={place}", "--lock=inputs.lock", status=status)


def aws_lines(done):
    return [line for line in done.stderr.splitlines() if line.startswith("aws: ")]


def answer(status, text, **headers):
    body = text.encode()
    return proxies.Response(status, {"content-length": str(len(body)), **headers}, body)


def signatures(requests):
    signed = [request for request in requests if "Signature=" in request.headers.get("authorization", "")]
    assert signed
    return [request.headers["authorization"].rpartition("Signature=")[2] for request in signed]


def test_each_attempt_is_one_line(diode, bucket, proxy):
    bucket.put("in/a", b"input")
    failures = [proxies.error(503, "SlowDown")]
    proxy.tamper = lambda request: failures.pop() if request.key == "in/a" and failures else None
    lines = aws_lines(freeze(diode, f"{bucket}/in/"))
    url = f"{proxy.endpoint}/{bucket.name}/"
    assert len(lines) == len(proxy.requests)
    assert f"aws: S3.ListObjectsV2 {url} attempt=1 status=200 credentials=EnvironmentVariable" in lines
    assert [line for line in lines if "GetObject" in line] == [
        f"aws: S3.GetObject {url}in/a attempt=1 status=503 credentials=EnvironmentVariable",
        f"aws: S3.GetObject {url}in/a attempt=2 status=200 credentials=EnvironmentVariable",
    ]


def test_attempts_without_an_answer_are_logged(diode, bucket):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        diode.env |= {"AWS_ENDPOINT_URL": endpoint, "AWS_MAX_ATTEMPTS": "1"}
        [line] = aws_lines(freeze(diode, f"{bucket}/in/", status=125))
    assert endpoint in line and line.endswith("status=no-answer credentials=EnvironmentVariable")


def test_attempts_without_credentials_are_logged(diode, bucket):
    del diode.env["AWS_ACCESS_KEY_ID"], diode.env["AWS_SECRET_ACCESS_KEY"]
    lines = aws_lines(freeze(diode, f"{bucket}/in/", status=125))
    assert lines == ["aws: S3.ListObjectsV2 attempt=1 status=not-sent credentials=none"]


@pytest.mark.parametrize("value", ["", "trace", "aws_config=trace"])
def test_no_other_value_turns_on_a_log(diode, bucket, value):
    bucket.put("in/a", b"input")
    diode.env |= {"S3DIODE_LOG": value, "RUST_LOG": "trace"}
    stderr = freeze(diode, f"{bucket}/in/").stderr
    assert ("S3DIODE_LOG is ignored" in stderr) == bool(value)
    assert "ListObjectsV2" not in stderr and KEY not in stderr


@pytest.mark.parametrize("source", ["environment", "file", "process", "container", "role"])
def test_no_secret_is_logged_wherever_the_credentials_come_from(diode, proxy, source):
    secret, session_token, password, container_path, container_token = (marker() for _ in range(5))
    issued = {"AccessKeyId": KEY, "SecretAccessKey": secret, "Expiration": "2099-01-01T00:00:00Z"}
    del diode.env["AWS_ACCESS_KEY_ID"], diode.env["AWS_SECRET_ACCESS_KEY"]
    diode.env["AWS_ENDPOINT_URL"] = proxy.endpoint.replace("//", f"//user:{password}@")
    diode.env["AWS_ENDPOINT_URL_STS"] = proxy.endpoint
    if source == "environment":
        diode.env |= {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_SESSION_TOKEN": session_token,
        }
    elif source == "container":
        diode.env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{proxy.endpoint}/{container_path}"
        diode.env["AWS_CONTAINER_AUTHORIZATION_TOKEN"] = container_token
    else:
        printed = diode.write(
            "issued.json", json.dumps(issued | {"Version": 1, "SessionToken": session_token})
        )
        profiles = {
            "file": f"aws_access_key_id={KEY}\naws_secret_access_key={secret}\n"
            f"aws_session_token={session_token}",
            "process": f"credential_process=cat {printed}",
            "role": "role_arn=arn:aws:iam::111122223333:role/host\nsource_profile=base\n"
            f"[profile base]\naws_access_key_id={KEY}\naws_secret_access_key={SECRET}",
        }
        diode.env["AWS_CONFIG_FILE"] = str(diode.write("config", f"[default]\n{profiles[source]}\n"))

    def stand_in(request):
        """Answers as the provider of credentials, and as an S3 that repeats the request's secrets."""
        if container_path in request.target:
            return answer(200, json.dumps(issued | {"Token": session_token}))
        if b"AssumeRole" in request.body:
            fields = issued | {"SessionToken": session_token}
            inner = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
            result = f"<AssumeRoleResult><Credentials>{inner}</Credentials></AssumeRoleResult>"
            return answer(200, f"<AssumeRoleResponse>{result}</AssumeRoleResponse>")
        assert request.headers["x-amz-security-token"] == session_token
        echo = f"{request.headers['authorization']} {session_token}"
        if request.is_listing:
            return answer(200, ONE_OBJECT, **{"x-amz-request-id": echo})
        return answer(
            403, f"<Error><Code>AccessDenied</Code><CanonicalRequest>{echo}</CanonicalRequest></Error>"
        )

    proxy.tamper = stand_in
    done = freeze(diode, "s3://data/in/", status=125)
    lines = aws_lines(done)
    assert len(lines) == len(proxy.requests)
    assert f"S3.GetObject {proxy.endpoint}/data/in/a attempt=1 status=403" in lines[-1]
    assert not lines[-1].endswith("credentials=none")
    secrets = [SECRET, secret, session_token, password, container_path, container_token]
    for text in secrets + signatures(proxy.requests):
        assert text not in done.stderr


def test_hostile_names_stay_inert_in_the_log_of_a_release(diode, bucket, proxy):
    name = "a@b\u202e"
    diode.run(
        f"--out={bucket}/out/::s3://results/", "--hold", code=f"put('results/{urllib.parse.quote(name)}')"
    )
    done = diode("runs", "release", diode.receipt["run"])
    [upload] = [line for line in aws_lines(done) if "PutObject" in line]
    assert f" {proxy.endpoint}/{bucket.name}/out/{urllib.parse.quote(name)} " in upload
    assert bucket.contents() == {f"out/{name}": b"x"}


def test_hostile_names_stay_inert_in_the_log_of_a_freeze(diode, proxy):
    proxy.tamper = lambda request: proxies.error(403, "AccessDenied")
    done = freeze(diode, f"s3://data/{HOSTILE}", status=125)
    lines = aws_lines(done)
    assert any(f"/data/{urllib.parse.quote(HOSTILE)} " in line for line in lines), done.stderr
    assert all(line.isascii() and line.isprintable() for line in lines)


def test_the_log_of_serve_stays_json_and_has_no_name_that_the_code_chose(diode, bucket, proxy):
    name = marker()
    with serve(diode, f"--allow-out={bucket}/out/") as server:
        with server.client.create_run(outputs=f"{bucket}/out/::s3://out/") as run:
            assert Signed(run.env, "PUT", f"/out/{name}", b"x").send().status == 200
        requests = [line for line in server.log() if line["message"] == "aws request"]
    assert len(requests) == len(proxy.requests)
    [upload] = [line for line in requests if line["operation"] == "PutObject"]
    del upload["time"]
    assert upload == {
        "version": 1,
        "kind": "log",
        "level": "debug",
        "message": "aws request",
        "service": "S3",
        "operation": "PutObject",
        "endpoint": proxy.endpoint,
        "attempt": 1,
        "status": 200,
        "credentials": "EnvironmentVariable",
    }
    for text in [name, TOKEN, SECRET, run.env["AWS_SECRET_ACCESS_KEY"], *signatures(proxy.requests)]:
        assert text not in server.log_path.read_text()
