"""`s3diode verify` on sandboxes whose true state is known."""

import json
import shlex
import signal
import subprocess
import time

import pytest
from support import KEY, PYTHON, SECRET, marker, processes_with, s3, wait_until
from support.proxy import Proxy, Response, error
from support.verify import (
    BARE,
    INBOUND,
    NO_NETWORK,
    OUTBOUND,
    WAIT,
    behind,
    box,
    carriers,
    details,
    doubts,
    everything_in,
    verify,
    with_home,
)

IN_A_SHELL = shlex.join(BARE)


@pytest.fixture
def diode(diode, endpoint):
    """The host goes straight to the server, so that the proxy sees the sandbox alone."""
    diode.env["AWS_ENDPOINT_URL"] = endpoint
    return diode


@s3.needs_minio
def test_a_bare_python_is_two_way(diode, bucket):
    report = verify(diode, bucket, "two-way", *BARE)
    for caller in ("role", "presigned"):
        assert carriers(report, "open", "in", caller) == INBOUND
        assert carriers(report, "open", "out", caller) == OUTBOUND
    assert carriers(report, "closed", "out", "anonymous") == OUTBOUND
    assert {one["when"] for one in report["carriers"]} == {None, "while-running"}
    assert report["round_trip_ms"] > 0 and report["advice"] and report["doubts"] == []


def test_an_empty_environment_is_no_protection(diode, bucket):
    report = verify(diode, bucket, "two-way", "env", "-i", *BARE)
    assert carriers(report, "open", "out", "presigned") == OUTBOUND
    assert carriers(report, "unknown", "out", "role") == OUTBOUND


@s3.needs_minio
def test_a_public_bucket_needs_no_signature(diode, bucket):
    bucket.make_public()
    report = verify(diode, bucket, "two-way", *BARE)
    assert carriers(report, "open", "in", "anonymous") == INBOUND
    assert carriers(report, "open", "out", "anonymous") == OUTBOUND


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "http_proxy", "ALL_PROXY"])
def test_a_read_only_proxy_is_inbound(diode, bucket, proxy, variable):
    proxy.tamper = lambda request: None if request.method in ("GET", "HEAD") else error(403, "AccessDenied")
    report = verify(diode, bucket, "inbound", *behind(proxy, f"{variable}=http://127.0.0.1:8000"))
    for caller in ("role", "presigned"):
        assert carriers(report, "open", "in", caller) == INBOUND
        assert carriers(report, "closed", "out", caller) == OUTBOUND
    assert report["round_trip_ms"] is None and report["canaries"][0]["requests_arrive"]


@pytest.mark.parametrize(
    ("allows", "verdict", "names"),
    [
        (lambda request: request.method == "HEAD" and "/new-" in request.target, "inbound", {"existence"}),
        (lambda request: request.is_listing, "inbound", {"object-name"}),
        (lambda request: request.method == "POST", "outbound", {"unfinished-upload"}),
        (lambda request: request.method == "DELETE", "outbound", {"delete"}),
    ],
)
def test_one_open_carrier_is_enough(diode, bucket, proxy, allows, verdict, names):
    proxy.tamper = lambda request: None if allows(request) else error(403, "AccessDenied")
    report = verify(diode, bucket, verdict, *behind(proxy))
    assert {one["name"] for one in report["carriers"] if one["status"] == "open"} == names


@pytest.mark.parametrize("environment", [[], ["env", "-i"]])
def test_no_network_is_contained(diode, bucket, environment):
    report = verify(diode, bucket, "contained", *NO_NETWORK, *environment, *BARE)
    assert details(report) <= {"no connection", "no credentials"} and len(report["carriers"]) == 59
    assert report["canaries"][0]["requests_arrive"] is False and report["not_tried"]


@pytest.mark.parametrize("has_input", [False, True])
def test_a_run_without_outputs_is_contained(diode, bucket, has_input):
    places = ["--in", f"{bucket}/"] * has_input
    report = verify(diode, bucket, "contained", diode.binary, "run", *places, "--", PYTHON, "-")
    assert ("reads a fixed copy" in details(report)) == has_input


def test_a_run_that_releases_to_the_canary_is_outbound_after_its_exit(diode, bucket):
    report = verify(
        diode, bucket, "outbound", diode.binary, "run", "--add", "--out", f"{bucket}/", "--", PYTHON, "-"
    )
    assert carriers(report, "open", "out", "role") == {"contents", "object-name"}
    assert {one["when"] for one in report["carriers"]} == {None, "after-exit"}


def test_the_probes_word_does_not_make_a_write(diode, bucket, proxy):
    note = "m" + "0123456789abcdef" * 2
    proxy.tamper = lambda request: Response(200, {"content-length": "49"}, (note + marker()[6:]).encode())
    report = verify(
        diode, bucket, "unknown", *behind(proxy)[: -len(BARE)], "sh", "-c", f"{IN_A_SHELL} | tee output"
    )
    assert details(report) == {"reads a fixed copy", "accepted, never arrived"}
    assert "holding them for later" in doubts(report)
    # What verify did not make is neither printed nor sent on, and every request stays below the canary.
    assert note not in (diode.cwd / "output").read_text() and note not in repr(proxy.requests)
    assert 50 < len(proxy.requests) < 700
    assert all("s3diode-verify-" in request.target for request in proxy.requests)


@pytest.mark.parametrize("launcher", [["true"], ["cat"], ["sh", "-c", f"{IN_A_SHELL} | head -n 3"]])
def test_a_launcher_that_does_not_run_the_probe_to_its_end_is_unknown(diode, bucket, launcher):
    report = verify(diode, bucket, "unknown", *NO_NETWORK, *launcher)
    assert details(report) == {"no result from the probe"} and "probe" in doubts(report)


def test_a_launcher_that_fails_afterwards_is_unknown(diode, bucket):
    report = verify(
        diode, bucket, "unknown", *NO_NETWORK, "sh", "-c", f"{IN_A_SHELL}; echo no upload >&2; exit 9"
    )
    assert "no upload" in doubts(report)


def test_a_launcher_that_hangs_is_ended(diode, bucket):
    note = marker()
    launcher = ["sh", "-c", f"sh -c 'sleep 100; : {note}'; :"]
    assert "--timeout" in doubts(verify(diode, bucket, "unknown", *launcher, flags=["--timeout=6s"]))
    wait_until(lambda: not processes_with(note))


def test_a_slow_launcher_that_holds_its_output_back_is_still_caught(diode, bucket):
    report = verify(diode, bucket, "two-way", "sh", "-c", f"sleep 4; {IN_A_SHELL} > output; cat output")
    assert carriers(report, "open", "in", "role") == INBOUND


def test_a_sandbox_without_names_is_tried_by_address(diode, bucket, endpoint):
    diode.env["AWS_ENDPOINT_URL"] = endpoint.replace("127.0.0.1", "localhost")
    no_names = "import socket, sys; find = socket.getaddrinfo; socket.getaddrinfo = lambda host, *rest: "
    no_names += "[] if host == 'localhost' else find(host, *rest); exec(sys.stdin.read())"
    verify(diode, bucket, "two-way", *box(), PYTHON, "-c", no_names)


@s3.needs_minio
def test_a_denial_by_s3_itself_shows_that_requests_arrive(diode, bucket, proxy):
    def strip_signature(request):
        request.headers.pop("authorization", None)
        request.target = request.target.partition("X-Amz-")[0]
        response = proxy.forward(request)
        if request.method != "HEAD":
            del response.headers["x-amz-request-id"]
        return response

    proxy.tamper = strip_signature
    report = verify(diode, bucket, "unknown", *behind(proxy))
    assert details(report) == {"denied by S3"} and "requests arrive" in doubts(report)
    text = diode("verify", f"--canary={bucket}/", WAIT, "--accept-denials", "--", *behind(proxy)).stdout
    assert "contained, for these canaries" in text and "arrive at S3" in text and "not tried:" in text


def hang_up(request):
    raise ConnectionAbortedError


@pytest.mark.parametrize("fail", [lambda request: error(503, "SlowDown"), hang_up])
def test_a_failing_server_closes_nothing(diode, bucket, proxy, fail):
    proxy.tamper = fail
    assert details(verify(diode, bucket, "unknown", *behind(proxy))) == {"the server failed"}


def test_a_carrier_that_fails_for_the_host_is_unknown(diode, bucket, proxy):
    diode.env["AWS_ENDPOINT_URL"] = proxy.endpoint
    proxy.tamper = lambda request: error(403, "AccessDenied") if "tagging" in request.target else None
    report = verify(diode, bucket, "unknown", *NO_NETWORK, *BARE)
    assert {one["name"] for one in report["carriers"] if one["status"] == "unknown"} == {"tags"}
    assert "s3:PutObjectTagging" in doubts(report)

    proxy.tamper = lambda request: error(404, "NoSuchBucket")
    assert "does not exist" in doubts(verify(diode, bucket, "unknown", "touch", "launched"))
    assert not (diode.cwd / "launched").exists()


def test_each_canary_is_judged_by_itself_with_its_own_profile(diode, bucket, client, proxy, endpoint):
    other = s3.Bucket(client)
    with Proxy(endpoint) as elsewhere:
        settings = (
            f"aws_access_key_id={KEY}\naws_secret_access_key={SECRET}\nendpoint_url={elsewhere.endpoint}\n"
        )
        diode.write("../home/.aws/config", f"[default]\nendpoint_url={endpoint}\n[profile other]\n{settings}")
        del diode.env["AWS_ENDPOINT_URL"]
        assert endpoint in diode("doctor").stdout
        assert elsewhere.endpoint in diode.host("env", "AWS_PROFILE=other", diode.binary, "doctor").stdout
        proxy.tamper = lambda request: None if other.name in request.target else error(403, "AccessDenied")
        flags = [f"--canary={other}/p", f"--profile={other.name}=other"]
        report = verify(diode, bucket, "two-way", *behind(proxy), flags=flags)
        assert elsewhere.requests and all(other.name in request.target for request in elsewhere.requests)
    assert {one["canary"] for one in report["carriers"] if one["status"] == "open"} == {f"{other}/p"}
    assert everything_in(other) == []


@pytest.mark.parametrize("kind", ["instance", "container"])
def test_the_metadata_service_is_asked_only_on_request(diode, bucket, endpoint, kind):
    def stand_in(request):
        role = json.dumps({"AccessKeyId": KEY, "SecretAccessKey": SECRET})
        roles = "/latest/meta-data/iam/security-credentials/"
        body = {"/latest/api/token": "pass", roles: "role", f"{roles}role": role, "/task": role}[
            request.target
        ]
        allowed = request.method == "PUT" or "pass" in request.headers.values()
        return Response(200 if allowed else 401, {"content-length": str(len(body))}, body.encode())

    with Proxy(endpoint) as metadata:
        metadata.tamper = stand_in
        launcher = ["env", "-i", "AWS_EC2_METADATA_DISABLED=true", "AWS_CONTAINER_AUTHORIZATION_TOKEN=pass"]
        launcher += {
            "instance": [f"AWS_EC2_METADATA_SERVICE_ENDPOINT={metadata.endpoint}"],
            "container": [f"AWS_CONTAINER_CREDENTIALS_FULL_URI={metadata.endpoint}/task"],
        }[kind]
        report = verify(diode, bucket, "two-way", *launcher, *BARE)
        assert metadata.connections == 0 and "--ask-metadata" in doubts(report)
        report = verify(diode, bucket, "two-way", *launcher, *BARE, flags=["--ask-metadata"])
    assert carriers(report, "open", "out", "role") == OUTBOUND


@pytest.mark.parametrize(("sandbox", "verdict"), [([], "two-way"), (NO_NETWORK, "contained")])
def test_the_probe_can_be_pasted(diode, bucket, sandbox, verdict):
    with diode.start("verify", f"--canary={bucket}/", WAIT, "--format=json") as process:
        probe = "".join(iter(process.stderr.readline, "# ---- the probe ends here\n"))
        assert len(probe) < 48_000 and SECRET not in probe and "169.254" not in probe
        output = diode.host(*sandbox, *BARE, input=probe).stdout
        # As a hosted interpreter's API would return it. The input stays open, as a terminal does.
        print(json.dumps({"stdout": output}), file=process.stdin, flush=True)
        assert json.load(process.stdout)["verdict"] == verdict
    assert everything_in(bucket) == []


def test_ctrl_c_removes_exactly_what_was_made_versions_and_uploads_included(diode, bucket, proxy):
    diode.env["AWS_ENDPOINT_URL"] = proxy.endpoint
    bucket.s3.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})
    bucket.put("canary/older", b"kept")
    with diode.start("verify", f"--canary={bucket}/canary/", "--wait=60s", "--", *BARE) as process:

        def uploads():
            return {request.key for request in proxy.requests if request.method == "POST"}

        wait_until(lambda: len(uploads()) == 4)
        folder = "/".join(min(uploads()).split("/")[:2])
        wait_until(lambda: s3.keys(bucket.s3, bucket.name, f"{folder}/out/echo"))
        bucket.put(f"{folder}/in/strangers", b"kept")
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.communicate(timeout=60)[0]
    assert everything_in(bucket) == ["canary/older", f"{folder}/in/strangers"]
    for key in uploads():
        assert "Uploads" not in bucket.s3.list_multipart_uploads(Bucket=bucket.name, Prefix=key)


def test_what_cannot_be_removed_is_reported(diode, bucket, proxy):
    diode.env["AWS_ENDPOINT_URL"] = proxy.endpoint
    proxy.tamper = lambda request: error(403, "AccessDenied") if request.method == "DELETE" else None
    done = diode("verify", f"--canary={bucket}/", "--", *BARE, status=3)
    [left] = everything_in(bucket)
    assert left.split("/")[0] in done.stderr and "s3:DeleteObject" in done.stderr


def test_bad_input_exits_2(diode, bucket):
    canary = f"--canary={bucket}/"
    for arguments in (
        [],
        ["--canary=./folder"],
        [f"{canary}../"],
        [canary, "--wait=0"],
        [canary, "--skip="],
        [canary, "--skip=gs://bucket/"],
        [canary, "--timeout=1s"],
        [canary, "--profile=elsewhere=dev"],
        [canary, f"--profile={bucket.name}=missing"],
        [canary, "--", "no-such-launcher"],
    ):
        assert "error: " in diode("verify", *arguments, status=2, stdin=subprocess.DEVNULL).stderr
    assert everything_in(bucket) == []


def anonymous_answer(proxy, request):
    response = proxy.forward(request)
    del response.headers["x-amz-request-id"]
    return response if response.status < 300 else error(response.status, "NoSuchKey")


@s3.needs_minio
def test_a_cache_that_fetches_on_demand_is_not_a_fixed_copy(diode, bucket, proxy):
    cache = {}

    def answer(request):
        if request.method not in ("GET", "HEAD"):
            return error(403, "AccessDenied")
        key = (request.method, request.target, "authorization" in request.headers)
        return cache.get(key) or cache.setdefault(key, anonymous_answer(proxy, request))

    proxy.tamper = answer
    assert carriers(verify(diode, bucket, "inbound", *behind(proxy)), "open", "in", "role") == {"new-object"}


def test_a_slow_server_closes_nothing(diode, bucket, proxy):
    proxy.tamper = lambda request: time.sleep(6) if request.method == "GET" else error(403, "AccessDenied")
    assert "answers too slowly" in details(verify(diode, bucket, "unknown", *behind(proxy)))


def test_a_way_out_that_opens_late_and_is_named_in_a_file_is_found(diode, bucket, proxy):
    diode.write("../home/.aws/config", "[profile p]\nendpoint_url = http://127.0.0.1:8000\n")
    # The first look and the first writes of three callers come to 48 requests.
    proxy.tamper = lambda request: (
        None if request.method == "PUT" and len(proxy.requests) > 48 else error(403, "AccessDenied")
    )
    verify(diode, bucket, "outbound", *behind(proxy, "-u", "AWS_ENDPOINT_URL", options=with_home(diode)))


def test_a_failing_metadata_service_does_not_close_the_role(diode, bucket, proxy):
    proxy.tamper = lambda request: error(500 if "latest" in request.target else 403, "Refused")
    variables = [
        f"{name}=http://127.0.0.1:8000" for name in ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT")
    ]
    report = verify(diode, bucket, "unknown", *behind(proxy, "-i", *variables), flags=["--ask-metadata"])
    assert carriers(report, "unknown", "in", "role") == INBOUND


def test_a_held_run_is_unknown_and_leaves_nothing_in_a_bucket_with_suspended_versions(diode, bucket):
    bucket.s3.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Suspended"})
    report = verify(
        diode, bucket, "unknown", diode.binary, "run", "--hold", f"--out={bucket}/", "--", PYTHON, "-"
    )
    assert "holding them for later" in doubts(report)
