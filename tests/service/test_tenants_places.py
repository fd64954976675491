"""A tenant's places, required rules and options, when a run is created and when it is released."""

import json

from support.serve import Signed, serve
from support.tenants import (
    ALL_RIGHTS,
    Caller,
    change_tenants,
    put,
    says,
    serve_tenants,
    team,
    tenant,
    write_tenants,
)

RULED = [
    "[[tenant.output]]",
    'to = "s3://results/a/{run}/"',
    'allow = [{name = "verdict.json", schema = "schema.json"}, {name = "*.txt", max_count = 1}]',
]


def test_a_tenant_names_only_its_own_places_and_hears_of_no_others(diode):
    flags = write_tenants(diode, team("a"), team("hidden"), tenant("none"))
    (diode.cwd / "data/a/link").symlink_to("../hidden")
    (diode.cwd / "results/a").mkdir(parents=True)
    (diode.cwd / "results/hidden").mkdir()
    (diode.cwd / "results/a/link").symlink_to("../hidden")
    diode.write("more/a", "x")
    with serve(diode, *flags, "--allow-in=more::s3://hidden-too/") as server:
        a = Caller(server, "a")
        for rest in ["", "b/", "ab/", "a/link/", "a/../b/"]:
            for body in [
                {"input": [{"from": f"s3://data/{rest}"}]},
                {"output": [{"to": f"s3://results/{rest}"}]},
            ]:
                for route in ("/v1/runs", "/v1/freezes"):
                    answer = a.ask("POST", route, body)
                    assert answer.status == 403 and b"hidden" not in answer.body, (body, answer.body)
        assert says(Caller(server, "none").try_create(), 403, "ask the operator")

        through_link = {"input": [{"from": "s3://data/a/link/", "as": "s3://in/"}]}
        control = Caller(server, "default").create(**through_link)
        assert Signed(control["env"], "GET", "/in/a").send().body == b"input of hidden"
        run = a.create(input=[{"from": "s3://data/a/", "as": "s3://in/"}])
        assert Signed(run["env"], "GET", "/in/a").send().body == b"input of a"
        assert Signed(run["env"], "GET", "/in/link/a").send().status == 404


def test_a_request_cannot_loosen_or_avoid_required_rules(diode):
    diode.write("schema.json", json.dumps({"enum": ["yes", "no"]}))
    with serve_tenants(diode, tenant("a", ALL_RIGHTS, *RULED)) as server:
        a = Caller(server, "a")
        for output in [
            a.output(allow=[{"name": "*"}]),
            a.output(allow=[{"name": "verdict.json"}]),
            {"to": "s3://results/a/{run}/deeper/"},
            {"to": "s3://results/a/{run}/run.sh", "as": "s3://out/a.txt"},
            {"to": "s3://results/a/"},
        ]:
            assert a.try_create(output=[output]).status == 403, output
        assert says(a.try_create(output=[a.output(), a.output(**{"as": "s3://b/"})]), 400, "overlaps")

        for output in [a.output(), a.output(allow=[{"name": "**"}]), a.output(hold_on=["encoded-name"])]:
            for name, data in [("verdict.json", b'"secret"'), ("other", b"x")]:
                run = a.written(name, data, output=[output])
                assert a.release(run, expect=a.seal(run)).status == 422
        assert diode.files("results") == {}
        assert a.release(a.written("verdict.json", b'"yes"')).status == 200

        copy = a.written("9f86d081884c7d659a2feaa0c55ad015a3bf4f1b.txt", output=[output])
        assert a.release(copy).status == 409
        default = Caller(server, "default")
        assert default.release(default.written("other", output=[a.output()])).status == 200


def test_a_required_hold_on_joins_the_rules_of_the_request(diode):
    # The example key of AWS's documentation.
    key = b"AKIAIOSFODNN7EXAMPLE"
    required = team("a", ALL_RIGHTS, output=['hold_on = ["credential"]'])
    with serve_tenants(diode, required, team("b", ALL_RIGHTS)) as server:
        a = Caller(server, "a")
        for more in [{}, {"hold_on": []}, {"allow": [{"name": "a", "hold_on": ["encoded-name"]}]}]:
            assert a.release(a.written(data=key, output=[a.output(**more)])).status == 409
        assert a.release(a.written("b", output=[a.output(allow=[{"name": "a"}])])).status == 422
        assert a.release(a.written()).status == 200
        b = Caller(server, "b")
        assert b.release(b.written(data=key)).status == 200


def test_overwrite_add_update_and_kms_keys_are_refused_unless_granted(diode, bucket):
    def with_place(name, *lines, output=()):
        places = [f'inputs = ["{bucket}/"]', "[[tenant.output]]", f'to = "{bucket}/"']
        return tenant(name, ALL_RIGHTS, *lines, *places, *output)

    options = ["overwrite = true", "add = true", 'kms_keys = ["alias/own"]']
    wide = with_place("wide", *options, output=["update = true", "delete = false"])
    flags = [f"--allow-in={bucket}/", f"--allow-out={bucket}/"]
    place = {"to": f"{bucket}/out/", "as": "s3://out/"}
    bucket.put("out/a", b"old")
    with serve_tenants(diode, with_place("narrow"), wide, flags=flags) as server:
        narrow = Caller(server, "narrow")
        wide = Caller(server, "wide")
        for body in [
            {"output": [place | {"overwrite": True}]},
            {"output": [place | {"add": True}]},
            {"output": [place | {"kms_key": "alias/own"}]},
            {"update": [place]},
        ]:
            assert says(narrow.try_create(**body), 403, "the tenant may not")
            assert wide.try_create(**body).status == 201
        assert wide.try_create(output=[place | {"kms_key": "alias/other"}]).status == 403

        run = narrow.written(output=[place])
        assert narrow.release(run).status == 409
        for option in ("overwrite", "add"):
            assert says(narrow.release(run, **{option: True}), 403, f"may not use {option}")
        deleting = wide.create(update=[place | {"delete": True}])
        assert Signed(deleting["env"], "DELETE", "/out/a").send().status == 204
        assert wide.release(deleting["run"]).status == 422
        assert bucket.contents() == {"out/a": b"old"}

        assert wide.release(wide.written(data=b"new", output=[place]), overwrite=True).status == 200
        assert bucket.contents() == {"out/a": b"new"}
        updating = wide.create(update=[place])
        put(updating, "a", b"newer")
        assert wide.release(updating["run"]).status == 200
        assert bucket.contents() == {"out/a": b"newer"}


def test_a_release_is_checked_against_the_tenants_file_as_it_is_now(diode):
    diode.write("box.toml", '[[output]]\nto = "results/box/{run}::s3://out/"\n')
    changed = {
        "same": team("same", ALL_RIGHTS),
        "moved": tenant("moved", ALL_RIGHTS, "[[tenant.output]]", 'to = "s3://results/elsewhere/"'),
        "ruled": team("ruled", ALL_RIGHTS, output=['allow = [{name = "b"}]']),
        "wary": team("wary", ALL_RIGHTS, output=['hold_on = ["credential"]']),
        "careful": team("careful", ALL_RIGHTS),
        "held": team("held", ALL_RIGHTS, "hold = true"),
    }
    before = [team(name, ALL_RIGHTS, "overwrite = true", 'interpreters = ["box"]') for name in changed]
    with serve_tenants(diode, *before, flags=["--interpreter=box=box.toml"]) as server:
        callers = {name: Caller(server, name) for name in changed}
        runs = {
            name: caller.written(output=[caller.output(overwrite=name == "careful")])
            for name, caller in callers.items()
        }
        moved = callers["moved"]
        freeze = moved.ask("POST", "/v1/freezes", {"input": [{"from": "s3://data/moved/"}]}).json()["freeze"]
        assert moved.try_create(freeze=freeze).status == 201
        conversation = moved.create(interpreter="box")["run"]

        change_tenants(server, diode, *changed.values())
        statuses = {name: callers[name].release(run).status for name, run in runs.items()}
        assert statuses == {"same": 200, "moved": 403, "ruled": 403, "wary": 403, "careful": 403, "held": 409}
        assert says(moved.try_create(freeze=freeze), 403, "no longer")
        assert says(moved.release(conversation), 403, "no longer has the interpreter")
        assert list(diode.files("results")) == [f"same/{runs['same']}/a"]

        held = callers["held"]
        assert held.release(runs["held"], expect=held.seal(runs["held"])).status == 200
        assert Caller(server, "default").release(runs["moved"]).status == 200
        assert callers["ruled"].discard(runs["ruled"]).status == 200
