"""A tenant sees only its own runs, does only what its rights allow, and the log says who did what."""

import json
from datetime import UTC, datetime, timedelta

from support import marker
from support.serve import serve
from support.tenants import ALL_RIGHTS, Caller, logged, says, serve_tenants, team, tenant, write_tenants

UNKNOWN = "20200101-000000-00000000"
RUN_ROUTES = [
    ("GET", ""),
    ("GET", "/outputs"),
    ("GET", "/output?url=s3://out/a"),
    ("POST", "/seal"),
    ("POST", "/release"),
    ("DELETE", ""),
]
REVIEWER = tenant("reviewer", 'rights = ["review", "release"]', 'reviews = ["a"]')


def answer_about(caller, method, path, id, body=None):
    answer = caller.ask(method, path.replace("ID", id), body)
    return answer.status, answer.body.decode().replace(id, "ID")


def interpreter(diode):
    diode.write("box.toml", '[[output]]\nto = "results/box/{run}::s3://out/"\n')
    return ["--interpreter=box=box.toml"]


def test_the_runs_of_another_tenant_are_like_unknown_runs(diode):
    with serve_tenants(diode, team("a", ALL_RIGHTS), team("b", ALL_RIGHTS)) as server:
        a = Caller(server, "a")
        b = Caller(server, "b")
        is_open, held, released, damaged = (a.written() for _ in range(4))
        a.seal(held)
        a.seal(damaged)
        assert a.release(released).status == 200
        for record in diode.own.glob(f"**/{damaged}/*.json"):
            record.write_text("{")
        assert a.ask("GET", f"/v1/runs/{damaged}").status == 500

        for method, route in RUN_ROUTES:
            path = f"/v1/runs/ID{route}"
            unknown = answer_about(b, method, path, UNKNOWN)
            assert unknown[0] == 404
            for run in (is_open, held, released, damaged):
                assert answer_about(b, method, path, run) == unknown
        assert b.runs() == {}
        states = {is_open: "running", held: "held", released: "released"}
        for caller in (a, Caller(server, "default")):
            assert {run: one["state"] for run, one in caller.runs().items()} == states
            assert caller.read(held).body == b"x"


def test_freezes_and_idempotency_keys_belong_to_one_tenant(diode):
    flags = write_tenants(diode, team("a"), team("b"))

    def create(server, name):
        return Caller(server, name).ask("POST", "/v1/runs", {}, idempotency_key="same").json()["run"]

    with serve(diode, *flags) as server:
        a = Caller(server, "a")
        b = Caller(server, "b")
        freeze = a.ask("POST", "/v1/freezes", {"input": [{"from": "s3://data/a/"}]}).json()["freeze"]
        for method in ("GET", "DELETE"):
            unknown = answer_about(b, method, "/v1/freezes/ID", "freeze-none")
            assert unknown[0] == 404 and answer_about(b, method, "/v1/freezes/ID", freeze) == unknown
        assert says(b.try_create(freeze=freeze), 404, "has no freeze")
        assert a.create(freeze=freeze)["inputs"]["objects"] == 1

        runs = {name: create(server, name) for name in ("a", "b", "default")}
        assert len(set(runs.values())) == 3
    with serve(diode, *flags) as server:
        assert {name: create(server, name) for name in runs} == runs


def test_a_run_from_before_there_were_tenants_is_the_defaults(diode):
    flags = write_tenants(diode, team("a", ALL_RIGHTS))
    with serve(diode, *flags) as server:
        run = Caller(server, "a").written()
        Caller(server, "a").seal(run)
    stored = [path for path in diode.own.glob(f"**/{run}/*.json") if '"tenant"' in path.read_text()]
    assert stored
    for path in stored:
        record = json.loads(path.read_text())
        del record["tenant"]
        path.write_text(json.dumps(record))
    with serve(diode, *flags) as server:
        assert Caller(server, "a").runs() == {}
        assert Caller(server, "default").runs()[run]["tenant"] == "default"
        assert Caller(server, "default").release(run).status == 200


def test_the_right_to_run_neither_reviews_nor_releases(diode):
    with serve_tenants(diode, team("a")) as server:
        a = Caller(server, "a")
        run = a.written()
        assert a.read(run).body == b"x"
        assert says(a.release(run), 403, "lacks the right release")
        assert a.runs()[run]["state"] == "running"
        digest = a.seal(run)
        assert says(a.read(run), 403, "lacks the right review")
        assert a.release(run, expect=digest).status == 403
        assert a.ask("GET", f"/v1/runs/{run}/outputs").status == 200
        assert a.discard(run).json()["state"] == "discarded"
    assert diode.files("results") == {}


def test_only_a_reviewer_gets_a_run_past_its_hold(diode):
    reader = tenant("reader", 'rights = ["review"]', 'reviews = ["a"]')
    teams = [team("a", 'rights = ["run", "release"]', "hold = true"), team("b")]
    with serve_tenants(diode, *teams, REVIEWER, reader) as server:
        a, b, reviewer, reader = (Caller(server, name) for name in ("a", "b", "reviewer", "reader"))
        run = a.written(hold=False)
        unseen = b.written()
        assert list(reviewer.runs()) == [run] and reviewer.read(unseen).status == 404
        assert says(reviewer.release(run), 409, "still open")
        assert says(reviewer.discard(run), 409, "still open")
        assert reviewer.ask("POST", f"/v1/runs/{run}/seal").status == 403
        assert reviewer.ask("POST", "/v1/runs", {}).status == 403
        assert reviewer.ask("POST", "/v1/freezes", {}).status == 403

        held = a.release(run)
        assert held.status == 409
        digest = held.json()["outbox"]["digest"]
        assert says(a.release(run, expect=digest), 403, "lacks the right review")
        assert reader.read(run).body == b"x"
        assert reader.release(run, expect=digest).status == 403 and reader.discard(run).status == 403
        assert reviewer.release(run).status == 409
        assert diode.files("results") == {}
        assert reviewer.release(run, expect=digest).status == 200
    assert diode.files("results") == {f"a/{run}/a": b"x"}


def test_a_conversation_is_on_its_tenants_terms(diode):
    terms = ['interpreters = ["box"]', 'rights = ["run", "release"]', "hold = true"]
    a = team("a", *terms, limits=["max_conversations = 1", 'ttl = "10m"'])
    with serve_tenants(diode, a, team("b", ALL_RIGHTS), REVIEWER, flags=interpreter(diode)) as server:
        a, b, reviewer = (Caller(server, name) for name in ("a", "b", "reviewer"))
        assert says(b.try_create(interpreter="box"), 404, "no interpreter")
        run = a.create(interpreter="box")["run"]
        assert says(a.try_create(interpreter="box"), 429, "max_conversations of 1")
        code = {"language": "shell", "code": "printf x > /out/a"}
        assert b.ask("POST", f"/v1/runs/{run}/exec", code).status == 404
        assert reviewer.ask("POST", f"/v1/runs/{run}/exec", code).status == 403
        assert a.ask("POST", f"/v1/runs/{run}/exec", code).status == 200
        for method, route in RUN_ROUTES:
            assert b.ask(method, f"/v1/runs/{run}{route}").status == 404

        held = a.release(run)
        assert held.status == 409
        receipt = held.json()
        lifetime = datetime.fromisoformat(receipt["interpreter"]["expires"]) - datetime.now(UTC)
        assert lifetime <= timedelta(minutes=10)
        assert reviewer.release(run, expect=receipt["outbox"]["digest"]).status == 200
        other = a.create(interpreter="box")["run"]
        assert a.discard(other).status == 200

        done = [
            (line["action"], line["tenant"], line["run"])
            for line in logged(server, "audit")
            if line["result"] == "ok"
        ]
        assert done == [
            ("create", "a", run),
            ("use", "a", run),
            ("release", "reviewer", run),
            ("create", "a", other),
            ("discard", "a", other),
        ]
    assert diode.files("results") == {f"box/{run}/a": b"x"}


def test_the_log_says_who_did_what_and_nothing_that_the_code_chose(diode):
    name = marker()
    with serve_tenants(diode, team("a"), team("b"), REVIEWER) as server:
        a, b, reviewer = (Caller(server, name) for name in ("a", "b", "reviewer"))
        run = a.written(name)
        digest = a.seal(run)
        b.read(run, f"s3://out/{name}")
        b.read(UNKNOWN)
        a.release(run)
        reviewer.runs()
        reviewer.ask("GET", f"/v1/runs/{run}")
        reviewer.ask("GET", f"/v1/runs/{run}/outputs")
        reviewer.read(run, f"s3://out/{name}")
        reviewer.release(run, expect=digest, only=[name])
        b.try_create(input=[{"from": "s3://data/a/"}])
        lines = logged(server, "audit")
        text = server.log_path.read_text()
    assert [(line["tenant"], line["action"], line["result"], line.get("run")) for line in lines] == [
        ("a", "create", "ok", run),
        ("a", "seal", "ok", run),
        ("b", "read-output", "not-found", run),
        ("a", "release", "forbidden", run),
        ("reviewer", "list", "ok", None),
        ("reviewer", "read-receipt", "ok", run),
        ("reviewer", "list-outputs", "ok", run),
        ("reviewer", "read-output", "ok", run),
        ("reviewer", "release", "begun", run),
        ("reviewer", "release", "ok", run),
        ("b", "create", "forbidden", None),
    ]
    assert {line["owner"] for line in lines if "run" in line} == {"a"}
    assert [lines[-2][key] for key in ("reviewed", "partial", "overwrite")] == [True, True, False]
    for hidden in (name, digest.removeprefix("sha256:"), "token-of"):
        assert hidden not in text
