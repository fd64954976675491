"""The HTTP of the control API: statuses, headers, metrics and the log."""

import json
import re

import jsonschema
import pytest
from support import ROOT, marker
from support import proxy as proxies
from support.serve import Signed, serve

COMPONENTS = json.loads((ROOT / "crates/server/openapi.json").read_text())["components"]


def status_and_code(answer):
    """The status and the code of an error document, which has to fit its schema."""
    jsonschema.validate(answer.json(), {"$ref": "#/components/schemas/Error", "components": COMPONENTS})
    return answer.status, answer.json()["code"]


def run_with_an_output(server, bucket, name="a"):
    run = server.client.create_run(f"{bucket}/in/", f"{bucket}/out/{{run}}/::s3://out/")
    assert Signed(run.env, "PUT", f"/out/{name}", b"x").send().status == 200
    return run


def test_the_status_of_an_error_follows_from_its_code(server, bucket):
    released = run_with_an_output(server, bucket)
    released.release()
    discarded = run_with_an_output(server, bucket)
    discarded.delete()
    cases = [
        ("POST", "/v1/runs", b"[", (400, "invalid")),
        ("GET", "/v1/runs?state=none", None, (400, "invalid")),
        ("DELETE", f"/v1/runs/{released.id}?expect=", None, (400, "invalid")),
        ("POST", "/v1/runs", {"input": [{"from": f"{bucket}/"}]}, (403, "forbidden")),
        ("GET", "/v1/runs/none", None, (404, "not-found")),
        ("GET", "/v1/runs/%ff", None, (404, "not-found")),
        ("GET", "/v1/freezes/none", None, (404, "not-found")),
        ("GET", "/none", None, (404, "not-found")),
        ("PUT", "/v1/runs", None, (405, "invalid")),
        ("POST", f"/v1/runs/{discarded.id}/release", None, (409, "conflict")),
        ("GET", f"/v1/runs/{released.id}/output?url=s3://out/a", None, (410, "gone")),
        ("POST", "/v1/runs", b" " * ((1 << 20) + 1), (413, "limit")),
    ]
    for method, path, body, expected in cases:
        assert status_and_code(server.ask(method, path, body)) == expected, path
    assert status_and_code(server.ask("GET", "/v1/runs", token="wrong")) == (401, "unauthenticated")


@pytest.mark.parametrize("route", ["/v1/runs", "/v1/freezes"])
def test_an_input_that_does_not_exist_is_not_found(diode, bucket, proxy, route):
    bucket.put("in/a", b"input")
    diode.write("data/a")
    no_bucket = f"s3://{marker()}/"
    with serve(diode, f"--allow-in={bucket}/", f"--allow-in={no_bucket}", "--allow-in=./data") as server:

        def freeze(place):
            return status_and_code(server.ask("POST", route, {"input": [{"from": place}]}))

        for place in (f"{bucket}/mistyped/", f"{bucket}/in/b", no_bucket, "s3://data/mistyped/"):
            assert freeze(place) == (404, "not-found"), place
        proxy.tamper = lambda request: proxies.error(403, "AccessDenied")
        assert freeze(f"{bucket}/in/") == (502, "upstream")


@pytest.mark.parametrize(("status", "code"), [(403, "AccessDenied"), (404, "NoSuchBucket")])
def test_a_release_that_s3_refuses_is_a_bad_gateway(server, bucket, proxy, status, code):
    run = run_with_an_output(server, bucket)
    proxy.tamper = lambda request: proxies.error(status, code)
    answer = server.ask("POST", f"/v1/runs/{run.id}/release")
    receipt = answer.json()
    assert (answer.status, receipt["state"], receipt["error"]["code"]) == (502, "held", "upstream")


def test_a_release_over_other_contents_is_a_conflict(server, bucket):
    run = run_with_an_output(server, bucket)
    destination = run.seal().outputs[0]["destination"]
    bucket.put(destination.removeprefix(f"{bucket}/"), b"another writer's")
    answer = server.ask("POST", f"/v1/runs/{run.id}/release")
    receipt = answer.json()
    assert (answer.status, receipt["reason"], receipt["error"]["code"]) == (409, "release-failed", "conflict")


def test_a_receipt_does_not_name_the_secrets_in_a_local_input(diode):
    diode.write("data/a")
    diode.write("data/.env", "TOKEN=1")
    with serve(diode, "--allow-in=./data") as server:
        receipt = server.client.create_run("s3://data/").seal()
    assert receipt["inputs"]["objects"] == 1
    assert ".env" not in json.dumps(receipt)


def test_the_headers_of_answers(diode):
    with serve(diode, "--max-runs=1") as server:
        created = server.ask("POST", "/v1/runs/")
        full = server.ask("POST", "/v1/runs")
        wrong_method = server.ask("HEAD", "/v1/runs")
        no_route = server.ask("GET", "/none")
        no_token = server.ask("GET", "/v1/runs", token=None)
        health = server.ask("GET", "/healthz", token=None)
    assert (created.status, created.getheader("location")) == (201, f"/v1/runs/{created.json()['run']}")
    assert (full.status, full.getheader("retry-after")) == (429, "1")
    assert (wrong_method.status, wrong_method.getheader("allow")) == (405, "POST, GET")
    assert (no_token.status, no_token.getheader("www-authenticate")) == (401, "Bearer")
    for answer in (created, full, wrong_method, no_route, no_token, health):
        assert answer.getheader("cache-control") == "no-store"
        assert answer.getheader("x-content-type-options") == "nosniff"


def test_a_caller_without_the_token_cannot_tell_which_routes_exist(server):
    for method, path in [("GET", "/none"), ("PUT", "/v1/runs"), ("POST", "/healthz"), ("HEAD", "/v1/runs")]:
        answer = server.ask(method, path, token=None)
        assert (answer.status, answer.getheader("allow")) == (401, None), (method, path)


def test_metrics_have_histograms_and_name_no_run(server, bucket):
    name = marker()
    run = run_with_an_output(server, bucket, name)
    run.release()
    server.ask("GET", f"/v1/{name}")
    text = server.ask("GET", "/metrics", token=None).body.decode()
    assert run.id not in text and name not in text
    assert dict(re.findall(r"^# TYPE (\S+) (\S+)$", text, re.MULTILINE)) == {
        "s3diode_ready": "gauge",
        "s3diode_open_runs": "gauge",
        "s3diode_max_runs": "gauge",
        "s3diode_freezes": "gauge",
        "s3diode_data_connections": "gauge",
        "s3diode_data_requests_total": "counter",
        "s3diode_data_unauthenticated_total": "counter",
        "s3diode_run_events_total": "counter",
        "s3diode_control_request_seconds": "histogram",
        "s3diode_freeze_seconds": "histogram",
        "s3diode_seal_seconds": "histogram",
        "s3diode_release_seconds": "histogram",
        "s3diode_max_conversations": "gauge",
        "s3diode_conversation_memory_bytes": "gauge",
        "s3diode_conversation_start_seconds": "histogram",
        "process_resident_memory_bytes": "gauge",
    }
    samples = dict(line.split(" ") for line in text.splitlines() if not line.startswith("#"))
    for stage in ("freeze", "seal", "release"):
        assert samples[f"s3diode_{stage}_seconds_count"] == "1"
        assert samples[f's3diode_{stage}_seconds_bucket{{le="+Inf"}}'] == "1"
        assert float(samples[f"s3diode_{stage}_seconds_sum"]) > 0
    assert samples['s3diode_control_request_seconds_count{route="createRun",status="201"}'] == "1"
    assert samples['s3diode_control_request_seconds_count{route="none",status="404"}'] == "1"
    assert samples['s3diode_run_events_total{event="refused"}'] == "0"


def test_the_log_has_the_servers_own_events_and_no_others(server, bucket):
    freeze = server.client.freeze(f"{bucket}/in/")
    run = run_with_an_output(server, bucket)
    run.release()
    server.ask("GET", "/v1/runs/none")
    server.ask("GET", "/v1/none")
    lines = server.log()
    for line in lines:
        assert (line.pop("version"), line.pop("kind")) == (1, "log")
        assert line.pop("time").endswith("Z")
    start = lines.index({"level": "info", "message": "ready", "held_runs": 0})
    frozen, *rest = [line for line in lines[start + 1 :] if line["message"] != "audit"]
    assert frozen["message"] == "freeze created"
    assert (frozen["freeze"], frozen["inputs"]["digest"]) == (freeze.id, freeze.digest)
    assert rest == [
        {"level": "info", "message": "run created", "run": run.id},
        {"level": "info", "message": "run sealed", "run": run.id},
        {"level": "info", "message": "run released", "run": run.id},
        {"level": "warn", "message": "request failed", "route": "getRun", "status": 404},
        {"level": "warn", "message": "request failed", "route": None, "status": 404},
    ]
