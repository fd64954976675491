"""The control API of `serve`, its Python client, and the server's life."""

import concurrent.futures
import json
import signal
import threading

import jsonschema
import pytest
import s3diode
from support import ROOT, SECRET, marker, wait_until
from support import proxy as proxies
from support.serve import TOKEN, Signed, serve

OPENAPI = json.loads((ROOT / "crates/server/openapi.json").read_text())
OPERATIONS = [
    (method, path, one)
    for path, all in OPENAPI["paths"].items()
    for method, one in all.items()
    if method != "parameters" and "conversation" not in one.get("tags", [])
]


def put(run, name, body=b"x"):
    assert Signed(run.env, "PUT", f"/out/{name}", body).send().status == 200


def out(bucket, **more):
    return {"to": f"{bucket}/out/{{run}}/", "as": "s3://out/", **more}


def test_every_route_answers_as_the_openapi_document_says(server, bucket):
    def check(value, schema):
        jsonschema.validate(value, schema | {"components": OPENAPI["components"]})

    body = {"input": [{"from": f"{bucket}/in/"}], "output": [out(bucket)], "ttl": "1h"}
    assert server.ask("GET", "/openapi.json").json() == OPENAPI
    for method, path, operation in OPERATIONS:
        run, freeze = server.client.create_run(outputs=out(bucket)), server.client.freeze(f"{bucket}/in/")
        put(run, "a")
        target = path.replace("{id}", freeze.id if "freezes" in path else run.id) + "?url=s3://out/a"
        is_create = operation["operationId"].startswith("create")
        if is_create:
            check(body, operation["requestBody"]["content"]["application/json"]["schema"])
        for token in (None, "wrong"):
            status = server.ask(method.upper(), target, token=token).status
            assert status == (200 if operation.get("security") == [] else 401), path
        answer = server.ask(method.upper(), target, body if is_create else None)
        [(kind, content)] = operation["responses"][str(answer.status)]["content"].items()
        assert answer.status < 300 and answer.getheader("content-type").startswith(kind)
        if "schema" in content:
            check(answer.json(), content["schema"])
    assert [
        server.ask(*one).status for one in [("GET", "/v1/runs/none"), ("GET", "/v2"), ("PUT", "/v1/runs")]
    ] == [404, 404, 405]


def test_a_run_from_start_to_end(server, diode, bucket):
    with server.client.create_run(f"{bucket}/in/", out(bucket)) as run:
        put(run, "a%20b", b"result")
        receipt = run.receipt()
        assert (receipt.state, receipt["isolation"], receipt["capacity_bits"]) == (
            "running",
            "external",
            None,
        )
        for _ in ("open", "sealed"):
            assert run.list_outputs() == {"s3://out/a b": 6} and run.read_output("s3://out/a b") == b"result"
            with pytest.raises(s3diode.OutputNotFound):
                run.read_output("s3://out/none")
            assert run.seal().state == "held"
        assert [one.id for one in server.client.runs("held")] == [run.id]
        assert "a platform's" in diode("runs", "show", run.id).stdout
    assert run.receipt().state == "held"
    assert [step().state for step in (run.release, run.seal, run.delete)] == ["released"] * 3
    assert bucket.contents("out/") == {f"out/{run.id}/a b": b"result"}
    metrics = server.ask("GET", "/metrics").body.decode()
    assert 'events_total{event="released"} 1\n' in metrics and 'requests_total{status="2xx"} 1\n' in metrics
    kept = (
        server.log_path.read_bytes()
        + b"".join(diode.files(diode.own / "state").values())
        + repr(run).encode()
    )
    assert not any(secret.encode() in kept for secret in (TOKEN, SECRET, run.env["AWS_SECRET_ACCESS_KEY"]))


def test_an_exception_holds_and_a_delete_discards(server, bucket):
    with pytest.raises(ZeroDivisionError), server.client.create_run(outputs=out(bucket)) as held:
        put(held, "a", b"%d" % (1 / 0))
    with server.client.create_run(outputs=out(bucket)) as run:
        put(run, "a")
        assert run.delete().state == "discarded"
    assert Signed(run.env, "GET", "/out/a").send().status == 403
    assert (held.receipt().state, held.delete().state) == ("held", "discarded")
    assert server.ask("POST", f"/v1/runs/{run.id}/release").status == 409 and bucket.contents("out/") == {}


def test_rules_with_an_inline_schema(server, bucket):
    schema = {"type": "object", "properties": {"ok": {"enum": [True, None]}}, "additionalProperties": False}
    run = server.client.create_run(outputs=out(bucket, allow=[{"name": "*.json", "schema": schema}]))
    put(run, "good.json", b'{ "ok":   null }')
    put(run, "bad.json", b'{"ok": "secret"}')
    with pytest.raises(s3diode.ReleaseRefused) as refused:
        run.release()
    assert [one["url"] for one in refused.value.receipt.violations] == ["s3://out/bad.json"]
    assert bucket.contents("out/") == {} and run.release(only="good.json").state == "held"
    assert [body.strip() for body in bucket.contents("out/").values()] == [b'{"ok":null}']


def test_a_failed_freeze_or_release_can_be_repeated(server, bucket, proxy):
    def deny(request):
        return proxies.error(403, "AccessDenied")

    proxy.tamper = deny
    with pytest.raises(s3diode.ControlError, match="cannot freeze") as failed:
        server.client.create_run(f"{bucket}/in/", out(bucket), idempotency_key="k")
    assert failed.value.status == 502
    proxy.tamper = lambda request: None
    run = server.client.create_run(f"{bucket}/in/", out(bucket), idempotency_key="k")
    put(run, "a")
    proxy.tamper = deny
    with pytest.raises(s3diode.ReleaseFailed):
        run.release()
    proxy.tamper = lambda request: None
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: run.release().state, range(8))) == {"released"}


def test_a_key_makes_one_run(server, bucket):
    def create(key="k", **options):
        return server.client.create_run(f"{bucket}/in/", idempotency_key=key, **options)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(create, "k" * 8))
    assert len({(run.id, run.env["AWS_SECRET_ACCESS_KEY"]) for run in runs}) == 1
    with pytest.raises(s3diode.ControlError, match="another request"):
        create(ttl=60)
    runs[0].seal()
    assert (create().id, create().env) == (runs[0].id, {}) and create("other").id != runs[0].id


def test_one_freeze_serves_many_runs(server, bucket, proxy):
    freeze = server.client.freeze(f"{bucket}/in/::s3://data/")
    bucket.put("in/a", b"changed")
    proxy.take()
    runs = [server.client.create_run(outputs=out(bucket), freeze=freeze) for _ in range(3)]
    freeze.delete()
    assert {Signed(run.env, "GET", "/data/a").send().body for run in runs} == {
        b"input"
    } and proxy.take() == []
    assert runs[0].receipt()["inputs"]["digest"] == freeze.digest
    with pytest.raises(s3diode.ControlError, match="no freeze"):
        server.client.create_run(freeze=freeze)


def test_a_freeze_never_holds_the_results_of_its_runs(diode, bucket):
    bucket.put("out/earlier/a", b"result")
    bucket.put("a", b"input")
    with serve(diode, f"--allow-in={bucket}/", f"--allow-out={bucket}/out/") as server:
        with pytest.raises(s3diode.ControlError, match="inside the freeze"):
            server.client.create_run(outputs=out(bucket), freeze=server.client.freeze(f"{bucket}/"))
        run = server.client.create_run(
            outputs=out(bucket), freeze=server.client.freeze(f"{bucket}/", out(bucket))
        )
        assert run.receipt()["inputs"]["objects"] == 1


def test_a_request_names_nothing_of_the_hosts(server, diode, bucket, proxy):
    def of_input(**table):
        return {"input": [{"from": f"{bucket}/in/", **table}]}

    def of_rule(**rule):
        return {"output": [out(bucket, allow=[{"name": "a.json", **rule}])]}

    schema = diode.write("schema.json", "{}")
    outside = [
        f"{bucket}/",
        f"{bucket}/in",
        f"{bucket}/input/",
        f"{bucket}/out/",
        f"{bucket}/in/../x/",
        f"{bucket}x/in/",
    ]
    cases = [(of_input(**{"from": place}), 403, "name a place under") for place in outside]
    cases += [
        (of_input(**{"from": place}), 403, "local path") for place in ("/etc", ".", f"/etc::{bucket}/in/")
    ]
    cases += [
        ({"output": [{"to": f"{bucket}/in/"}]}, 403, "--allow-out"),
        ({"output": [{"to": str(diode.cwd), "as": f"{bucket}/out/"}]}, 403, "local path"),
        (of_input(profile="admin"), 400, "input[0]: profile cannot be part"),
        (of_input(endpoint=proxy.endpoint), 400, "endpoint cannot be part"),
        (of_input(region="a.example/"), 400, "region is not valid"),
        (
            of_rule(schema=str(schema)),
            400,
            "output[0].allow[0]: schema: it is no schema, and a request cannot name a file",
        ),
        (of_rule(schema=None), 400, "no schema"),
        (of_rule(max_size=None), 400, "max_size"),
        ({"output": [out(bucket, allow=None)]}, 400, "allow is empty"),
        ({"source_address": None}, 400, "not a string"),
        (b'{"ttl": 1, "ttl": 2}', 400, "twice"),
        (of_rule(schema={"$ref": schema.as_uri()}), 400, "reference"),
        (of_rule(schema={"$ref": f"{proxy.endpoint}/a"}), 400, "reference"),
        ({"mounts": ["/"]}, 400, "mounts cannot"),
        ({"env": ["HOME"]}, 400, "env cannot"),
        ({"release_on_close": True}, 400, "release_on_close"),
        ({"hold": "yes"}, 400, "hold"),
        (of_rule(hold_on=["anything"]), 400, "hold_on"),
        ({"inputs": []}, 400, 'did you mean "input"'),
        ({'a"\n[b\x7f': 1}, 400, "unknown key"),
        ({"limits": {"max_outbox_size": "2GiB"}}, 400, "limit of 1 GiB"),
        ({"ttl": "25h"}, 400, "--ttl"),
        ({"ttl": 0}, 400, "cannot be zero"),
        ({"source_address": "10.0.0"}, 400, "not an address"),
        (b"[", 400, "not a JSON object"),
        (b" " * ((1 << 20) + 1), 413, "over 1 MiB"),
    ]
    for body, status, words in cases:
        answer = server.ask("POST", "/v1/runs", body)
        assert answer.status == status and words in "{message}; {help}".format(**answer.json()), answer.body
    assert proxy.take() == [] and server.client.runs() == []
    assert server.ask("POST", "/v1/runs", json.dumps(of_input()).encode("utf-16")).status == 201


def test_the_operator_can_put_a_folder_behind_a_url(diode):
    diode.write("data/sub/a", "input")
    diode.write("private/a", "secret")
    (diode.cwd / "data/link").symlink_to("../private")
    diode("run", "--hold", "--out=results", "--receipt", diode.receipt_path, "--", "true")
    with serve(diode, "--allow-in=./data", "--allow-out=./results::s3://out/") as server:
        with server.client.create_run("s3://data/sub/", "s3://out/{run}/::s3://out/") as run:
            put(run, "b", Signed(run.env, "GET", "/data/sub/a").send().body)
        for place in ("s3://data/link/", "s3://data/../private/", f"s3://data/{diode.cwd}/private/"):
            assert server.ask("POST", "/v1/runs", {"input": [{"from": place}]}).status == 403
        # That of another command.
        assert server.ask("POST", f"/v1/runs/{diode.receipt['run']}/release").status == 404
    assert diode.files("results") == {f"{run.id}/b": b"input"}


def test_the_token_and_later_links_are_out_of_reach(diode):
    diode.write("a", "input")
    with serve(
        diode, "--allow-in=.::s3://data/", "--allow-out=results::s3://out/", "--allow-out=.::s3://all/"
    ) as server:
        run = server.client.create_run("s3://data/", "s3://out/link/sub/::s3://out/")
        assert [Signed(run.env, "GET", f"/data/{name}").send().status for name in ("a", "token")] == [
            200,
            404,
        ]
        with pytest.raises(s3diode.ControlError, match="a secret of the server's"):
            server.client.create_run(outputs="s3://all/")
        put(run, "b")
        (diode.cwd / "results").mkdir()
        (diode.cwd / "results/link").symlink_to(diode.home)
        with pytest.raises(s3diode.ControlError, match="no longer under"):
            run.release()
    assert list(diode.home.iterdir()) == []


def test_time_to_live_and_the_most_runs(diode, bucket):
    with serve(diode, f"--allow-out={bucket}/", "--max-runs=2") as server:
        lasting, brief = (server.client.create_run(outputs=out(bucket), ttl=ttl) for ttl in ("1h", "500ms"))
        wait_until(lambda: brief.receipt()["reason"] == "timeout")
        assert [Signed(run.env, "HEAD", "/out").send().status for run in (lasting, brief)] == [200, 403]
        wait_until(lambda: server.ask("POST", "/v1/runs").status == 201)
        assert server.ask("POST", "/v1/runs").status == 429
        with pytest.raises(s3diode.ReleaseFailed, match="cut short"), brief:
            pass


def test_a_slow_freeze_or_release_holds_up_no_other_run(server, bucket, proxy):
    slow, quick = (server.client.create_run(outputs=out(bucket)) for _ in "12")
    put(slow, "slow")
    go_on = threading.Event()

    def stall(request):
        if (request.is_listing and "prefix=in" in request.target) or "slow" in request.key:
            go_on.wait(60)

    proxy.tamper = stall
    with concurrent.futures.ThreadPoolExecutor(20) as pool:
        waiting = [
            pool.submit(slow.release),
            *(pool.submit(server.client.create_run, f"{bucket}/in/") for _ in range(12)),
        ]
        wait_until(lambda: slow.receipt().state == "releasing")
        put(quick, "a")
        assert quick.release().state == "released" and server.client.create_run().id
        assert not any(one.done() for one in waiting)
        go_on.set()
    assert all(one.result() for one in waiting)


def test_after_kill_9_sealed_runs_are_released_and_open_ones_held(diode, bucket):
    allow, data = f"--allow-out={bucket}/out/", marker().encode()
    with serve(diode, allow) as server:
        sealed, open_ = (server.client.create_run(outputs=out(bucket), idempotency_key=key) for key in "ab")
        put(sealed, "a", data)
        put(open_, "a", data)
        sealed.seal()
    with serve(diode, f"--allow-out={bucket}/elsewhere/") as server:
        assert server.ask("POST", f"/v1/runs/{sealed.id}/release").status == 403
    with serve(diode, allow) as server:
        receipt = server.client.run(open_.id).receipt()
        assert (receipt.state, receipt["reason"], bucket.contents()) == ("held", "crashed", {})
        env = open_.env | {"AWS_ENDPOINT_URL": f"http://{server.data}"}
        assert Signed(env, "GET", "/out/a").send().status == 403
        assert server.client.create_run(outputs=out(bucket), idempotency_key="b").id == open_.id
        assert [run.release().state for run in server.client.runs("held")] == ["released"] * 2
    assert list(bucket.contents().values()) == [data] * 2


@pytest.mark.parametrize("drain", ["0s", "1h"])
def test_a_stop_finishes_releases_and_holds_open_runs(diode, bucket, proxy, drain):
    with (
        serve(diode, f"--allow-out={bucket}/", f"--drain={drain}") as server,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        leaving, open_ = (server.client.create_run(outputs=out(bucket)) for _ in "12")
        put(leaving, "a")
        put(open_, "a")
        go_on = threading.Event()
        proxy.tamper = lambda request: not go_on.wait(60)
        release = pool.submit(leaving.release)
        wait_until(lambda: proxy.requests)
        server.process.send_signal(signal.SIGTERM)
        server.wait_for("stopping")
        statuses = [
            server.ask(*one).status for one in [("GET", "/healthz"), ("GET", "/readyz"), ("POST", "/v1/runs")]
        ]
        assert statuses == [200, 503, 503]
        if drain == "1h":
            put(open_, "b")
            open_.seal()
        go_on.set()
        assert release.result().state == "released" and server.process.wait(60) == 0
    receipt = diode.json("runs", "show", open_.id)
    assert (receipt["reason"], len(receipt["outputs"])) == (
        ("hold", 2) if drain == "1h" else ("interrupted", 1)
    )


def test_old_receipts_go_with_their_keys_and_held_runs_stay(diode):
    with serve(diode, "--keep-receipts=1s") as server:
        gone, held = (server.client.create_run(idempotency_key=key) for key in "ab")
        gone.delete()
        held.seal()
        wait_until(lambda: [run.id for run in server.client.runs()] == [held.id])
        assert server.client.create_run(idempotency_key="a").id != gone.id


@pytest.mark.parametrize(
    ("token", "flags", "words"),
    [
        ("\n", [], "not one word"),
        ("a\nb", [], "not one word"),
        (TOKEN, ["--allow-in=s3:/"], "--allow-in"),
        (TOKEN, ["--advertise=10.0.0.1"], "not the URL of a server"),
        (TOKEN, ["--tls-cert=none", "--tls-key=none"], "cannot read none"),
    ],
)
def test_it_does_not_start_with_bad_settings(diode, token, flags, words):
    common = ["--listen=127.0.0.1:0", "--control=127.0.0.1:0", "--token-file", diode.write("token", token)]
    assert words in diode("serve", *common, *flags, status=125).stderr
