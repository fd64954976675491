"""Every run's outputs are examined, a rule can hold on a warning, and a release keeps to its endpoint."""

import base64
import bz2
import gzip

import pytest
from support import marker
from support.bare import connect
from support.diode import writes
from support.proxy import Proxy

# It has the shape of an access key's id, and is none.
KEY_SHAPED = "AKIA" + "Z" * 16
INPUT = b"a,b\n1,2\n"
ENCODED = base64.b64encode(b"a message that hides in a name").decode()
SUSPECTS = {
    "credential": {"log.txt": f"id={KEY_SHAPED}".encode()},
    "copy-of-input": {"copy.csv": INPUT},
    "encoded-name": {ENCODED: b"1"},
}
SCANNED_BYTES = 64 << 20


def configure(diode, settings, to="./results", table="output"):
    diode.write("data/customers.csv", INPUT)
    place = f'[[{table}]]\nto = "{to}"\nas = "s3://results/"'
    diode.write("c.toml", f'[[input]]\nfrom = "./data"\n{place}\n{settings}')
    return "--config=c.toml"


def warnings(receipt):
    return {
        output["url"].removeprefix("s3://results/"): [warning["kind"] for warning in output["warnings"]]
        for output in receipt["outputs"]
    }


def outcome(receipt):
    return receipt["state"], receipt["reason"]


@pytest.mark.parametrize("flags", [[], ["--quiet"]])
def test_a_run_that_is_released_at_once_is_examined(diode, flags):
    objects = {"plain.txt": b"1", **SUSPECTS["credential"], **SUSPECTS["copy-of-input"]}
    said = diode.run(configure(diode, ""), *flags, code=writes(**objects)).stderr
    assert diode.files("results") == objects
    for receipt in diode.receipt, diode.json("runs", "show", diode.receipt["run"]):
        assert warnings(receipt) == {
            "copy.csv": ["copy-of-input"],
            "log.txt": ["credential"],
            "plain.txt": [],
        }
        assert [output["type"] for output in receipt["outputs"]] == ["text"] * 3
    assert "s3://results/log.txt" in said and "AWS access key" in said and KEY_SHAPED not in said
    assert "AWS access key" in diode("runs", "show", diode.receipt["run"], "--format=html").stdout


def test_a_conversation_that_is_released_at_its_end_is_examined(diode):
    with connect(diode, "--out=./results") as client:
        client.call("run_shell", command=f"echo {KEY_SHAPED} >/out/log")
        said = client.close()[1]
    assert (diode.receipt["state"], warnings(diode.receipt)) == ("released", {"log": ["credential"]})
    assert "AWS access key" in said


def test_what_was_not_searched_is_said_and_holds_where_a_credential_would(diode):
    code = f"put('results/big', bytes({SCANNED_BYTES}) + b' {KEY_SHAPED}')"
    diode.run(configure(diode, 'hold_on = ["credential"]'), code=code, status=123)
    assert (outcome(diode.receipt), diode.files("results")) == (("held", "warning"), {})
    # A rule that is only about names does not depend on the search.
    diode.run(configure(diode, 'hold_on = ["encoded-name"]'), code=code)
    assert (diode.receipt["state"], warnings(diode.receipt)) == ("released", {"big": ["not-examined"]})


@pytest.mark.parametrize("kind", SUSPECTS)
def test_a_warning_holds_a_run_only_where_it_is_asked_for(diode, bucket, proxy, kind):
    code = writes(plain=b"1", **SUSPECTS[kind])
    said = diode.run(
        configure(diode, f"hold_on = ['{kind}']", f"{bucket}/held/"), code=code, status=123
    ).stderr
    held = diode.receipt
    assert (outcome(held), proxy.take()) == (("held", "warning"), [])
    (name,) = SUSPECTS[kind]
    assert name in said and f"s3diode runs release {held['run']} --expect {held['outbox']['digest']}" in said

    # The control: the same outputs leave under a rule about the other warnings.
    others = [other for other in SUSPECTS if other != kind]
    diode.run(configure(diode, f"hold_on = {others}", f"{bucket}/control/"), code=code)
    assert set(bucket.contents()) == {"control/plain", f"control/{name}"}

    released = diode.json("runs", "release", held["run"], "--expect", held["outbox"]["digest"])
    assert set(bucket.contents("held/")) == {"held/plain", f"held/{name}"}
    assert warnings(released) == {"plain": [], name: [kind]}


def test_a_compressed_output_is_searched_or_said_not_to_be(diode):
    key = KEY_SHAPED.encode()
    outputs = {
        "key.gz": (gzip.compress(key), ["credential"]),
        "second.gz": (gzip.compress(b"a ") + gzip.compress(key), ["credential"]),
        "clean.gz": (gzip.compress(b"a,b\n"), []),
        "cut.gz": (gzip.compress(key)[:-12], ["not-examined"]),
        "twice.gz": (gzip.compress(gzip.compress(key * 9)), ["not-examined"]),
        "key.bz2": (bz2.compress(key), ["not-examined"]),
        "rows.parquet": (b"PAR1\0", ["not-examined"]),
    }
    code = writes(**{name: body for name, (body, _) in outputs.items()})
    code += f"\nimport gzip; put('results/bomb.gz', gzip.compress(bytes({SCANNED_BYTES + 1})))"
    diode.run(configure(diode, 'hold_on = ["credential"]'), code=code, status=123)
    expected = {name: kinds for name, (_, kinds) in outputs.items()}
    assert warnings(diode.receipt) == expected | {"bomb.gz": ["not-examined"]}


def test_a_rule_holds_only_for_its_own_objects(diode):
    config = configure(diode, 'allow = [{name = "*.txt", hold_on = ["credential"]}, {name = "*.pem"}]')
    diode.run(config, code=writes(**{"a.txt": b"1", "a.pem": KEY_SHAPED.encode()}))
    diode.run(config, code=writes(**{"b.txt": KEY_SHAPED.encode(), "b.pem": b"1"}), status=123)
    assert (outcome(diode.receipt), set(diode.files("results"))) == (("held", "warning"), {"a.txt", "a.pem"})


@pytest.mark.parametrize("table", ["output", "update"])
def test_a_place_holds_for_all_its_rules(diode, table):
    diode.write("results/old")
    rules = 'allow = [{name = "*.csv"}, {name = "*.txt", hold_on = ["encoded-name"]}]'
    config = configure(diode, f'hold_on = ["credential"]\n{rules}', table=table)
    for name in "a.csv", "a.txt":
        diode.run(config, code=writes(**{name: KEY_SHAPED.encode()}), status=123)
        assert outcome(diode.receipt) == ("held", "warning")
    assert diode.files("results") == {"old": b"x"}


def test_a_typed_output_is_searched_in_the_form_that_leaves(diode):
    config = configure(diode, 'allow = {name = "v.json", format = "json", hold_on = ["credential"]}')
    escaped = '"\\u0041' + KEY_SHAPED[1:] + '"'
    diode.run(config, code=writes(**{"v.json": escaped.encode()}), status=123)
    assert (outcome(diode.receipt), warnings(diode.receipt)) == (
        ("held", "warning"),
        {"v.json": ["credential"]},
    )


@pytest.mark.parametrize("is_put_right", [False, True])
def test_a_warning_holds_a_conversation_that_would_release_on_close(diode, bucket, is_put_right):
    config = configure(diode, 'hold_on = ["credential"]', f"{bucket}/")
    with connect(diode, config, "--release-on-close") as client:
        client.call("run_shell", command=f"echo {KEY_SHAPED} >/out/log")
        if is_put_right:
            client.call("run_shell", command="printf clean >/out/log")
        client.close(0 if is_put_right else 123)
    assert bucket.contents() == ({"log": b"clean"} if is_put_right else {})
    assert is_put_right or outcome(diode.receipt) == ("held", "warning")


def test_the_warnings_of_a_named_conversation_follow_its_contents(diode):
    for text, expected in ("clean", []), (KEY_SHAPED, ["credential"]), ("clean", []):
        with connect(diode, "--out=./results", "--conversation=chat") as client:
            client.call("run_shell", command=f"echo {text} >/out/log")
            client.close()
        assert warnings(diode.json("runs", "show", "chat")) == {"log": expected}


def test_a_broken_rule_is_not_released_with_a_warning(diode):
    config = configure(diode, 'hold_on = ["credential"]\nallow.name = "*.txt"')
    diode.run(config, code=writes(forbidden=b"1", **SUSPECTS["credential"]), status=123)
    assert outcome(diode.receipt) == ("held", "refused")
    diode("runs", "release", diode.receipt["run"], status=123)
    assert not diode.files("results")


@pytest.mark.parametrize("settings", ['hold_on = ["credentials"]', 'allow = {name = "a", hold_on = ["any"]}'])
def test_an_unknown_warning_is_refused_before_the_code_runs(diode, settings):
    done = diode.run(configure(diode, settings), command=["echo", "ran"], status=125)
    assert done.stdout == "" and "hold_on cannot be" in done.stderr


def test_a_release_under_another_endpoint_needs_a_flag(diode, bucket, proxy, endpoint):
    fresh = marker().encode()
    diode.run(f"--out={bucket}/::s3://results/", "--hold", code=writes(a=fresh))
    run = diode.receipt["run"]
    with Proxy(endpoint) as other:
        diode.env["AWS_ENDPOINT_URL"] = other.endpoint
        # The first refusal must not make the other endpoint the run's own.
        for _ in range(2):
            said = diode("runs", "release", run, status=123).stderr
            assert proxy.endpoint in said and other.endpoint in said and "--new-endpoint" in said
        assert (other.connections, bucket.contents()) == (0, {})
        assert diode.json("runs", "show", run)["destinations"][0]["endpoint"] == proxy.endpoint

        receipt = diode.json("runs", "release", run, "--new-endpoint")
        assert receipt["destinations"][0]["endpoint"] == other.endpoint
        assert any(fresh in request.body for request in other.take()) and not proxy.take()
    assert bucket.contents() == {"a": fresh}


def test_a_release_goes_on_under_its_own_endpoint_after_a_refusal(diode, bucket, proxy, endpoint):
    diode.run(f"--out={bucket}/::s3://results/", "--hold", code=writes(a=b"1"))
    diode.env["AWS_ENDPOINT_URL"] = endpoint
    diode("runs", "release", diode.receipt["run"], status=123)
    diode.env["AWS_ENDPOINT_URL"] = proxy.endpoint
    diode("runs", "release", diode.receipt["run"])
    assert bucket.contents() == {"a": b"1"}


def test_a_release_to_a_folder_does_not_depend_on_the_endpoint(diode, endpoint):
    diode.run("--out=./results", "--hold", code=writes(a=b"1"))
    diode.env["AWS_ENDPOINT_URL"] = endpoint
    diode("runs", "release", diode.receipt["run"])
    assert diode.files("results") == {"a": b"1"}
