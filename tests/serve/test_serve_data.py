"""The data port of `serve`: who gets an answer, and whose."""

import base64
import contextlib
import os
import socket
import subprocess
import urllib.parse
import zlib

import botocore.exceptions
import pytest
from support import KEY, SECRET, marker, s3, wait_until
from support.serve import Signed, s3_of, send, serve


@pytest.fixture
def run(server, bucket):
    return server.client.create_run(f"{bucket}/in/::s3://data/", f"{bucket}/out/{{run}}/::s3://out/")


def connect(server, source="127.0.0.1"):
    host, port = server.data.split(":")
    return socket.create_connection((host, int(port)), 60, (source, 0))


def is_cut(line):
    with contextlib.suppress(ConnectionError):
        while line.recv(1 << 20):
            pass
    return True


def test_in_and_out_hold_until_the_release(server, run, bucket, proxy):
    code, secret = s3_of(run.env), marker()
    proxy.take()
    bucket.put("in/a", b"changed")
    bucket.put("in/new", b"new")
    assert s3.contents(code, "data") == {"a": b"input"}
    code.put_object(Bucket="out", Key="r", Body=b"result", Metadata={"m": secret})
    assert Signed(run.env, "PUT", f"/elsewhere/{secret}").send().code == "AccessDenied"
    assert run.seal().state == "held" and proxy.take() == []
    assert run.release()["denied_requests"]["count"] == 1
    assert bucket.contents("out/") == {f"out/{run.id}/r": b"result"}
    assert secret not in repr(proxy.take()) + server.log_path.read_text()
    # The control: a new freeze does see the change.
    later = server.client.create_run(f"{bucket}/in/::s3://data/")
    assert s3.contents(s3_of(later.env), "data") == {"a": b"changed", "new": b"new"}


def test_runs_are_apart_even_on_one_connection(server, bucket):
    freeze = server.client.freeze(f"{bucket}/in/")
    one, two = (
        server.client.create_run(outputs=f"{bucket}/out/{{run}}/::s3://out/", freeze=freeze) for _ in "12"
    )
    assert Signed(one.env, "PUT", "/out/a", b"mine").send().status == 200
    upload = s3_of(one.env).create_multipart_upload(Bucket="out", Key="b")["UploadId"]
    assert Signed(two.env, "GET", f"/out/b?uploadId={upload}").send().code == "NoSuchUpload"
    with connect(server) as line:
        for run, status in [(one, b"200"), (two, b"404"), (one, b"200")]:
            line.sendall(Signed(run.env, "HEAD", "/out/a").head())
            assert line.recv(4096).split()[1] == status
        line.sendall(b"HEAD /out/a HTTP/1.1\r\nhost: a\r\n\r\n")
        assert line.recv(4096).split()[1] == b"403"
    mixed = two.env | {"AWS_ACCESS_KEY_ID": one.env["AWS_ACCESS_KEY_ID"]}
    assert Signed(mixed, "GET", "/out/a").send().code == "SignatureDoesNotMatch"


def test_every_signed_part_of_a_request_is_checked(run):
    def altered(**changes):
        request = Signed(run.env, "PUT", "/out/a?x-id=PutObject", b"body", {"x-amz-meta-a": "1"})
        request.headers |= changes.pop("headers", {})
        vars(request).update(changes)
        return request.send().code

    for change in [
        {"method": "DELETE"},
        {"path": "/out/b?x-id=PutObject"},
        {"path": "/out/a?x-id=PutObject&uploads="},
        {"headers": {"x-amz-meta-a": "2"}},
        {"headers": {"host": "out.localhost"}},
        {"headers": {"x-amz-content-sha256": "UNSIGNED-PAYLOAD"}},
    ]:
        assert altered(**change) == "SignatureDoesNotMatch", change
    assert altered(body=b"evil") == "XAmzContentSHA256Mismatch"
    assert altered(headers={"x-amz-copy-source": "data/a"}) == "AccessDenied"
    assert altered(path="http://out.localhost/out/a?x-id=PutObject") == "AccessDenied"
    assert (
        altered(headers={"authorization": "AWS4-HMAC-SHA256 Credential=a"}) == "AuthorizationHeaderMalformed"
    )
    assert run.list_outputs() == {}
    assert altered() == "" and run.list_outputs() == {"s3://out/a": 4}


def test_clock_skew(run):
    codes = [
        Signed(run.env, "GET", "/data/a", skew=60 * minutes).send().code for minutes in (-20, -10, 10, 20)
    ]
    assert codes == ["RequestTimeTooSkewed", "", "", "RequestTimeTooSkewed"]


def test_unsigned_and_version_2_are_refused(server, run):
    assert send(server.data, "GET", "/data/a").status == 403
    old = s3_of(run.env, signature_version="s3")
    with pytest.raises(botocore.exceptions.ClientError, match="Version 4"):
        old.get_object(Bucket="data", Key="a")
    url = old.generate_presigned_url("get_object", {"Bucket": "data", "Key": "a"})
    assert b"Version 4" in send(server.data, "GET", url.partition(server.data)[2]).body


def test_presigned_urls(server, run):
    def presigned(operation="get_object", key="a", seconds=60):
        place = {"Bucket": "data" if operation == "get_object" else "out", "Key": key}
        return s3_of(run.env).generate_presigned_url(operation, place, seconds).partition(server.data)[2]

    path, brief = presigned(), presigned(seconds=1)
    assert send(server.data, "GET", path).body == b"input"
    assert send(server.data, "PUT", presigned("put_object", "é +%&~"), b"x").status == 200
    for old, new in [("Expires=60", "Expires=600"), ("/a?", "/b?"), ("?", "?response-expires=0&")]:
        assert send(server.data, "GET", path.replace(old, new)).code == "SignatureDoesNotMatch"
    assert send(server.data, "GET", presigned(seconds=700_000)).code == "AuthorizationQueryParametersError"
    wait_until(lambda: b"has expired" in send(server.data, "GET", brief).body)
    run.seal()
    assert send(server.data, "GET", path).status == 403


def in_chunks(env, path, has_trailer):
    pieces = [os.urandom(9000), os.urandom(9000), b"end"]
    headers = {"content-encoding": "aws-chunked", "x-amz-decoded-content-length": "18003"}
    headers |= {"x-amz-trailer": "x-amz-checksum-crc32"} if has_trailer else {}
    request = Signed(
        env, "PUT", path, b"", headers, "STREAMING-AWS4-HMAC-SHA256-PAYLOAD" + "-TRAILER" * has_trailer
    )
    crc = base64.b64encode(zlib.crc32(b"".join(pieces)).to_bytes(4)).decode()
    parts = request.chunks(pieces, f"x-amz-checksum-crc32:{crc}" if has_trailer else None)
    request.body = b"".join(parts)
    return request, parts, b"".join(pieces)


@s3.needs_minio
@pytest.mark.parametrize("has_trailer", [False, True])
def test_the_signer_of_these_tests_satisfies_a_real_server(endpoint, bucket, has_trailer):
    env = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
    }
    request, _, data = in_chunks(env, f"/{bucket.name}/a", has_trailer)
    assert request.send().status == 200 and bucket.contents() == {"a": data}


@pytest.mark.parametrize("has_trailer", [False, True])
def test_signed_chunks_and_trailers(run, has_trailer):
    request, parts, data = in_chunks(run.env, "/out/a", has_trailer)
    wrong = parts[-2][:-4] + (b"00" if parts[-2][-4:-2] != b"00" else b"11") + b"\r\n"
    bodies = [
        [parts[1], parts[0], *parts[2:]],
        [*parts[:2], parts[2].replace(b"\nend", b"\nEND"), *parts[3:]],
        [*parts[:2], b"3\r\nend\r\n", *parts[3:]],
        [*parts[:-2], wrong, parts[-1]],
        [*parts[:-2], parts[-1]] if has_trailer else [*parts[:-1], b"a:b\r\n"],
    ]
    for body in bodies:
        request.body = b"".join(body)
        assert request.send().code == "SignatureDoesNotMatch" and run.list_outputs() == {}
    request.body = b"".join(parts)
    assert request.send().status == 200 and run.read_output("s3://out/a") == data


def test_a_run_can_be_bound_to_an_address(server, bucket):
    run = server.client.create_run(f"{bucket}/in/::s3://data/", source_address="127.0.0.7")
    assert [Signed(run.env, "GET", "/data/a").send(source=(f"127.0.0.{n}", 0)).status for n in (7, 8)] == [
        200,
        403,
    ]
    assert "127.0.0.8" in run.receipt()["denied_requests"]["requests"][0]["reason"]


@pytest.mark.parametrize("is_sealed", [True, False])
def test_a_seal_aborts_a_write_in_flight(server, run, is_sealed):
    with connect(server) as line:
        line.sendall(
            Signed(run.env, "PUT", "/out/late", b"ab").head(**{"content-length": 2, "expect": "100-continue"})
        )
        assert line.recv(4096).startswith(b"HTTP/1.1 100")
        line.sendall(b"a")
        if is_sealed:
            assert run.seal().outputs == [] and is_cut(line)
            assert Signed(run.env, "GET", "/data/a").send().status == 403
        else:
            line.sendall(b"b")
            assert line.recv(4096).startswith(b"HTTP/1.1 200")
    assert len(run.release().outputs) == (0 if is_sealed else 1)


def test_quotas_stop_one_run_and_not_the_next(server, bucket):
    limits = {"max_outbox_size": "1KiB", "max_outbox_objects": 2, "max_connections": 3}
    greedy, other = (
        server.client.create_run(outputs=f"{bucket}/out/::s3://out/", limits=limits) for _ in "12"
    )
    puts = [("a", 2000), ("a", 1), ("b", 1), ("c", 1)]
    codes = [Signed(greedy.env, "PUT", f"/out/{key}", b"x" * size).send().code for key, size in puts]
    assert codes == ["QuotaExceeded", "", "", "QuotaExceeded"]
    wait_until(lambda: b"s3diode_data_connections 0" in server.ask("GET", "/metrics").body)
    with contextlib.ExitStack() as stack:
        for status in (b"200", b"200", b"200", b"503"):
            line = stack.enter_context(connect(server))
            line.sendall(Signed(greedy.env, "HEAD", "/out/a").head())
            assert line.recv(4096).split()[1] == status
        assert Signed(other.env, "PUT", "/out/a").send().status == 200
    wait_until(lambda: Signed(greedy.env, "HEAD", "/out/a").send().status == 200)


def test_idle_connections_cannot_lock_others_out(diode, bucket):
    diode.wrapper = ["prlimit", "--nofile=256"]
    with serve(diode, f"--allow-out={bucket}/") as server, contextlib.ExitStack() as stack:
        run = server.client.create_run(outputs=f"{bucket}/::s3://out/", source_address="any")
        early = stack.enter_context(connect(server, "127.0.0.9"))
        flood = [stack.enter_context(connect(server)) for _ in range(600)]
        assert Signed(run.env, "PUT", "/out/a", b"x").send().status == 200 and is_cut(flood[0])
        early.sendall(Signed(run.env, "HEAD", "/out/a").head())
        assert early.recv(4096).split()[1] == b"200"


def test_runs_within_their_quotas_cannot_use_up_the_descriptors(diode, bucket):
    diode.wrapper = ["prlimit", "--nofile=256"]
    with serve(diode, f"--allow-out={bucket}/") as server, contextlib.ExitStack() as stack:
        *greedy, last = (server.client.create_run(outputs=f"{bucket}/::s3://out/") for _ in range(5))
        for run in greedy * 60:
            line = stack.enter_context(connect(server))
            line.sendall(
                Signed(run.env, "PUT", "/out/a", b"ab").head(
                    **{"content-length": 2, "expect": "100-continue"}
                )
            )
            if line.recv(4096).split()[1] == b"100":
                line.sendall(b"a")
        for _ in range(300):
            stack.enter_context(socket.create_connection(tuple(server.control.split(":"))))
        assert Signed(last.env, "PUT", "/out/a", b"x").send().status == 200
        assert last.release().state == "released" and server.ask("GET", "/healthz").status == 200


def test_a_bucket_can_be_a_host_below_the_advertised_name(diode, bucket):
    with serve(diode, f"--allow-out={bucket}/", "--advertise=HTTP://Gateway.example:1/") as server:
        run = server.client.create_run(outputs=f"{bucket}/::s3://out/")
        assert run.env["AWS_ENDPOINT_URL"] == "http://gateway.example:1"
        env = run.env | {"AWS_ENDPOINT_URL": f"http://{server.data}"}
        assert Signed(env, "PUT", "/a", headers={"host": "out.gateway.example:1"}).send().status == 200
        assert run.list_outputs() == {"s3://out/a": 0}


def test_tls_on_both_ports(diode, bucket):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    make += " -subj /CN=test -keyout key -out cert"
    subprocess.run(
        [*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"],
        cwd=diode.cwd,
        check=True,
        capture_output=True,
    )
    cert, data = str(diode.cwd / "cert"), os.urandom(3 << 20)
    bucket.put("in/a", data)
    flags = [f"--{side}tls-{file}={file}" for side in ("", "control-") for file in ("cert", "key")]
    with serve(
        diode, f"--allow-in={bucket}/in/", f"--allow-out={bucket}/", *flags, scheme="https", ca_file=cert
    ) as server:
        with server.client.create_run(f"{bucket}/in/::s3://data/", f"{bucket}/out/::s3://out/") as run:
            assert urllib.parse.urlsplit(run.env["AWS_ENDPOINT_URL"]).scheme == "https"
            code = s3_of(run.env, verify=cert)
            code.put_object(
                Bucket="out", Key="b", Body=code.get_object(Bucket="data", Key="a")["Body"].read()
            )
            with connect(server) as line:
                line.sendall(Signed(run.env, "GET", "/data/a").head())
                assert not line.recv(4096).startswith(b"HTTP")
    assert bucket.contents("out/") == {"out/b": data}
    common = ["serve", "--listen=127.0.0.1:0", "--control=127.0.0.1:0", "--token-file=token"]
    assert "holds no private key" in diode(*common, "--tls-cert=cert", "--tls-key=cert", status=125).stderr
