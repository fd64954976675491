"""In `serve` a review binds the release, the token stays secret, and a request has keys of its own."""

import json
import os
import urllib.parse

import jsonschema
import pytest
import s3diode
from support import ROOT, marker, wait_until
from support.network import Network
from support.serve import TOKEN, Signed, control_tls, serve

OPENAPI = json.loads((ROOT / "crates/server/openapi.json").read_text())
OTHER_DIGEST = "sha256:" + "0" * 64
# The example in AWS's documentation.
KEY_SHAPED = b"AKIAIOSFODNN7EXAMPLE"


def put(run, name, body=b"x"):
    assert Signed(run.env, "PUT", f"/out/{name}", body).send().status == 200


def out(bucket, **more):
    return {"to": f"{bucket}/out/{{run}}/", "as": "s3://out/", **more}


def released(bucket, run):
    return list(bucket.contents(f"out/{run.id}/").values())


def digest_of(receipt):
    return receipt["outbox"]["digest"]


def check(document, name):
    jsonschema.validate(
        document, {"$ref": f"#/components/schemas/{name}", "components": OPENAPI["components"]}
    )


def test_a_run_with_hold_leaves_only_with_its_digest(server, bucket, proxy):
    data = marker().encode()
    control = server.client.create_run(outputs=out(bucket))
    put(control, "a", data)
    assert control.release().state == "released" and released(bucket, control) == [data]

    run = server.client.create_run(outputs=out(bucket), hold=True)
    put(run, "a", data)
    proxy.take()
    for body in [None, None, {"only": ["a"]}, {"overwrite": True, "add": True}]:
        answer = server.ask("POST", f"/v1/runs/{run.id}/release", body)
        assert answer.status == 409
        receipt = answer.json()
        check(receipt, "Receipt")
        assert (receipt["state"], receipt["reason"]) == ("held", "hold")
    with pytest.raises(s3diode.ReleaseFailed, match="expect"):
        run.release()
    assert Signed(run.env, "PUT", "/out/b").send().status == 403
    assert proxy.take() == []
    assert run.release(expect=digest_of(receipt)).state == "released"
    assert released(bucket, run) == [data]


def test_hold_outlasts_a_seal_a_timeout_and_a_crash(diode, bucket):
    allow = f"--allow-out={bucket}/out/"
    with serve(diode, allow) as server:
        sealed = server.client.create_run(outputs=out(bucket), hold=True)
        put(sealed, "a")
        sealed.seal()
        crashed = server.client.create_run(outputs=out(bucket), hold=True)
        put(crashed, "a")
        expired = server.client.create_run(outputs=out(bucket), hold=True, ttl="100ms")
        wait_until(lambda: expired.receipt()["reason"] == "timeout")
    with serve(diode, allow) as server:
        runs = [server.client.run(run.id) for run in (sealed, crashed, expired)]
        for run in runs:
            assert server.ask("POST", f"/v1/runs/{run.id}/release").status == 409
        assert bucket.contents() == {}
        for run in runs:
            assert run.release(expect=digest_of(run.receipt())).state == "released"
    assert len(bucket.contents()) == 2


def test_a_with_block_seals_a_run_with_hold(server, bucket):
    with server.client.create_run(outputs=out(bucket), hold=True) as run:
        put(run, "a")
    assert run.receipt().state == "held" and released(bucket, run) == []
    assert run.release(expect=digest_of(run.receipt())).state == "released"


def test_a_freeze_refuses_hold_instead_of_ignoring_it(server, bucket):
    answer = server.ask("POST", "/v1/freezes", {"input": [{"from": f"{bucket}/in/"}], "hold": True})
    assert answer.status == 400 and "cannot be held" in answer.json()["message"]


@pytest.mark.parametrize(
    ("kind", "name", "body"),
    [
        ("credential", "a", KEY_SHAPED),
        ("copy-of-input", "a", b"input"),
        ("encoded-name", "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b", b"x"),
    ],
)
def test_hold_on_holds_a_run_with_that_warning(server, bucket, kind, name, body):
    def create(name, body, **table):
        run = server.client.create_run(f"{bucket}/in/", out(bucket, **table))
        put(run, name, body)
        return run

    others = [one for one in ("credential", "copy-of-input", "encoded-name") if one != kind]
    control = create(name, body, hold_on=others)
    [output] = control.release().outputs
    assert [warning["kind"] for warning in output["warnings"]] == [kind]
    assert released(bucket, control) == [body]
    assert create("plain", b"plain", hold_on=[kind]).release().state == "released"

    for table in [{"hold_on": [kind]}, {"allow": [{"name": "*", "hold_on": [kind]}]}]:
        run = create(name, body, **table)
        with pytest.raises(s3diode.ReleaseFailed) as held, run:
            pass
        receipt = held.value.receipt
        check(receipt, "Receipt")
        assert (receipt.state, receipt["reason"]) == ("held", "warning")
        assert server.ask("POST", f"/v1/runs/{run.id}/release").status == 409
        assert released(bucket, run) == []
        assert run.release(expect=digest_of(receipt)).state == "released"
        assert released(bucket, run) == [body]


def test_a_seal_before_the_release_does_not_get_past_hold_on(server, bucket):
    run = server.client.create_run(outputs=out(bucket, hold_on=["credential"]))
    put(run, "a", KEY_SHAPED)
    run.seal()
    assert server.ask("POST", f"/v1/runs/{run.id}/release").status == 409
    assert released(bucket, run) == []


def test_an_output_that_changed_after_it_was_read_does_not_leave(server, bucket):
    def create(body):
        run = server.client.create_run(outputs=f"{bucket}/out/::s3://out/")
        put(run, "a", body)
        return run

    # An open run has no digest, so another run gives that of the outbox which the reviewer reads.
    reviewed = digest_of(create(b"harmless").seal())
    data = marker().encode()
    run = create(b"harmless")
    assert run.read_output("s3://out/a") == b"harmless"
    put(run, "a", data)
    for state in ("running", "held"):
        with pytest.raises(s3diode.ControlError) as refused:
            run.release(expect=reviewed)
        assert (refused.value.status, run.receipt().state) == (409, state)
        run.seal()
    assert bucket.contents("out/") == {}

    # The control: without expect, the marker leaves in place of what was read.
    run.release()
    assert bucket.contents("out/") == {"out/a": data}
    # Nor may the reviewer be told afterwards that the reviewed outbox has left.
    assert server.ask("POST", f"/v1/runs/{run.id}/release", {"expect": reviewed}).status == 409


def test_expect_guards_release_read_and_delete(server, bucket, proxy):
    run = server.client.create_run(outputs=out(bucket))
    put(run, "a", b"result")
    steps = [
        lambda digest: run.release(expect=digest),
        lambda digest: run.read_output("s3://out/a", expect=digest),
        lambda digest: run.delete(expect=digest),
    ]
    for state in ("running", "held"):
        for step in steps:
            with pytest.raises(s3diode.ControlError) as refused:
                step(OTHER_DIGEST)
            assert (refused.value.status, run.receipt().state) == (409, state)
        digest = digest_of(run.seal())
    assert proxy.take() == []
    for spelling in (digest, digest.upper(), digest.removeprefix("sha256:")):
        assert run.read_output("s3://out/a", expect=spelling) == b"result"
    assert run.delete(expect=digest).state == "discarded"


def test_an_empty_or_malformed_expect_is_never_taken_for_none(server, bucket):
    run = server.client.create_run(outputs=out(bucket))
    put(run, "a")
    path = f"/v1/runs/{run.id}"
    for value in ("", "sha256:", "abc"):
        query = urllib.parse.urlencode({"expect": value})
        assert server.ask("DELETE", f"{path}?{query}").status == 400
        assert server.ask("GET", f"{path}/output?url=s3://out/a&{query}").status == 400
    for value in (None, "", "abc", True):
        assert server.ask("POST", f"{path}/release", {"expect": value}).status == 400
    with pytest.raises(s3diode.BadRequest, match="open run"):
        run.release(expect=digest_of(run.receipt()))
    assert run.receipt().state == "running"


def test_the_list_of_outputs_has_the_deletes_and_the_digest_covers_them(diode, bucket):
    bucket.put("a", b"input")
    with serve(diode, f"--allow-in={bucket}/", f"--allow-out={bucket}/") as server:
        digests = set()
        for deletes in ([], ["s3://out/a"]):
            run = server.client.create_run(updates=f"{bucket}/::s3://out/")
            put(run, "b")
            if deletes:
                assert Signed(run.env, "DELETE", "/out/a").send().status == 204
            while_open = server.ask("GET", f"/v1/runs/{run.id}/outputs").json()
            digest = digest_of(run.seal())
            sealed = server.ask("GET", f"/v1/runs/{run.id}/outputs").json()
            assert (while_open["digest"], sealed["digest"]) == (None, digest)
            for listing in (while_open, sealed):
                check(listing, "Outputs")
                assert [one["url"] for one in listing["deletes"]] == deletes
            digests.add(digest)
    assert len(digests) == 2


def refusal(diode, *flags):
    """What a server says instead of starting."""
    with diode.start("serve", "--listen=127.0.0.1:0", "--token-file=token", *flags) as process:
        first = process.stderr.readline()
        assert not first.startswith("{"), "the server started"
        assert process.wait(60) == 125
        return first + process.stderr.read()


def test_a_short_token_is_refused(diode):
    for token in ("a", "q" * 15, " " + "q" * 15 + " \n"):
        diode.write("token", token)
        said = refusal(diode, "--control=127.0.0.1:0")
        assert "16" in said and "qqq" not in said
    with serve(diode, token="q" * 16) as server:
        assert server.client.runs() == []


@pytest.fixture
def address():
    """One that is not the loopback's, in a network namespace that this test is then in."""
    if os.geteuid() != 0:
        pytest.skip("only root can make network namespaces with names")
    with Network() as network:
        network.add("gateway")
        with network.inside("gateway"):
            yield network.addresses["gateway"]


def test_plain_control_is_refused_beyond_the_loopback(diode, address):
    diode.write("token", TOKEN)
    for host in (address, "0.0.0.0", "", "[::]", f"[::ffff:{address}]"):
        assert "--allow-plain-control" in refusal(diode, f"--control={host}:0")
    # Neither protects the control port.
    tls, ca_file = control_tls(diode, address)
    data_tls = [flag.replace("--control-", "--") for flag in tls]
    for flags in (data_tls, [f"--advertise-control=https://{address}"]):
        assert "--allow-plain-control" in refusal(diode, f"--control={address}:0", *flags)

    with serve(diode, host="127.0.0.2") as server:
        assert server.client.create_run().delete().state == "discarded"
    with serve(diode, *tls, host=address, scheme="https", ca_file=ca_file) as server:
        assert server.client.create_run().delete().state == "discarded"
    with serve(diode, "--allow-plain-control", host=address, allow_plain=True) as server:
        assert server.client.create_run().delete().state == "discarded"


def test_the_client_sends_the_token_in_clear_only_to_the_loopback(diode):
    # Making a client sends nothing.
    for host in ("localhost", "127.0.0.2", "[::1]"):
        s3diode.Client(f"http://{host}:7734", TOKEN)
    for url in (
        "http://192.0.2.1",
        "HTTP://gateway.invalid",
        "http://127.0.0.1.invalid",
        "http://[2001:db8::1]",
    ):
        with pytest.raises(s3diode.ControlError, match="in clear"):
            s3diode.Client(url, TOKEN)
        s3diode.Client(url, TOKEN, allow_plain=True)

    tls, ca_file = control_tls(diode, "127.0.0.1")
    plain = "--advertise-control=http://gateway.invalid"
    with serve(diode, *tls, plain, scheme="https", ca_file=ca_file) as server:
        with pytest.raises(s3diode.ControlError, match="in clear"):
            server.client.create_run()
        for path, words in [(None, "not trusted"), (diode.cwd / "none", "cannot read the CA")]:
            with pytest.raises(s3diode.ControlError, match=words):
                s3diode.Client(server.client.url, TOKEN, ca_file=path).runs()


def keys_of(schema, document, path=()):
    """The path of every key that a schema describes. A 0 stands for an item of a list."""
    while "$ref" in schema:
        parts = schema["$ref"].split("/")[1:]
        schema = document
        for part in parts:
            schema = schema[part]
    if "items" in schema:
        yield from keys_of(schema["items"], document, (*path, 0))
    for key, inner in schema.get("properties", {}).items():
        yield (*path, key)
        yield from keys_of(inner, document, (*path, key))


def test_every_key_of_the_configuration_is_in_the_request_schema_or_refused(server, bucket, proxy):
    def refuses(path):
        """Whether the key itself is refused. No key takes the value that is sent, so the words decide."""
        body = {"limits": {}, "input": [{"from": f"{bucket}/in/"}]}
        for kind, to in [("output", f"{bucket}/out/a/"), ("update", f"{bucket}/out/b/")]:
            rule = {"name": "a.csv", "columns": [{"name": "a", "type": "boolean"}]}
            body[kind] = [{"to": to, "allow": [rule]}]
        if path[0] == "conversations":
            # The whole table is refused, whatever keys it has.
            path = path[:1]
        table = body
        for step in path[:-1]:
            table = table[step]
        table[path[-1]] = [[]]
        answer = server.ask("POST", "/v1/runs", body)
        assert answer.status == 400, path
        message = answer.json()["message"]
        return path[-1] in message and ("cannot be part" in message or "unknown key" in message)

    configuration = json.loads((ROOT / "docs/config.schema.json").read_text())
    # A request cannot have `budget` at all, so the keys inside it need no test.
    in_file = {path for path in keys_of(configuration, configuration) if path[:-1] != ("budget",)}
    in_request = set(keys_of(OPENAPI["components"]["schemas"]["RunRequest"], OPENAPI))
    assert {("release_on_close",), ("mounts",), ("input", 0, "endpoint")} <= in_file - in_request
    assert {("hold",), ("output", 0, "hold_on"), ("update", 0, "allow", 0, "hold_on")} <= in_file & in_request
    assert {path for path in in_file | in_request if refuses(path)} == in_file - in_request
    assert proxy.take() == [] and server.client.runs() == []
