"""Configuration, release rules, typed outputs and capacity."""

import hashlib
import json
import shutil
import sys

import pytest
from support import KEY, ROOT, SECRET
from support.diode import writes
from support.proxy import Proxy, error

SCHEMA = (ROOT / "examples/classifier/verdict.schema.json").read_text()
VERDICT = b'{"concentrated":true,"score":7}\n'


@pytest.fixture
def rules(diode, bucket):
    diode.write("conf/verdict.json", SCHEMA)
    text = f"""
        [[output]]
        to = "{bucket}/out/"
        as = "s3://results/"
        [[output.allow]]
        name = "verdict.json"
        schema = "verdict.json"
        [[output.allow]]
        name = "charts/*.png"
        max_size = "10 B"
        max_count = 2
    """
    return f"--config={diode.write('conf/s3diode.toml', text)}"


def test_a_file_gives_everything_and_flags_add_to_it(diode):
    for name in ("conf/data/a.csv", "conf/data/b.txt", "conf/lib/module", "more/c.txt", "more/d.csv"):
        diode.write(name)
    text = """
        hold = true
        mounts = ["lib"]
        env = ["FROM_FILE=file", "BOTH=file"]
        limits = { max_outbox_objects = 1, timeout = "1ms" }
        [[input]]
        from = "data"
        include = "*.csv"
        [[output]]
        to = "results"
    """
    diode.write("conf/c.toml", text.replace("\n", "\r\n").encode("utf-16"))
    code = """
        print(*(s3("GET", path).status for path in ("data/a.csv", "data/b.txt", "more/c.txt", "more/d.csv")))
        print(os.listdir("conf/lib"), os.environ["FROM_FILE"], os.environ["BOTH"])
        print(s3("PUT", "results/a").status, s3("PUT", "results/b").status)
    """
    flags = ["--in=more", "--include=*.txt", "--env=BOTH=flag", "--timeout=1m"]
    done = diode.run("--config=conf/c.toml", *flags, code=code)
    assert done.stdout.splitlines() == ["200 404 200 404", "['module'] file flag", "200 403"]
    assert diode.receipt["state"] == "held"
    diode("runs", "release", diode.receipt["run"])
    assert diode.files("conf/results") == {"a": b""}


def test_a_mistake_in_the_file_stops_the_run_and_is_in_the_receipt(diode):
    diode.run()
    diode.write("c.toml", "[[output]]\nto = 'results'\n[[output.alow]]\nname = 'a'")
    done = diode.run("--config=c.toml", command=["echo", "ran"], status=125)
    assert done.stdout == "" and "c.toml:3" in done.stderr and 'did you mean "allow"' in done.stderr
    assert diode.receipt["state"] == "discarded"
    diode.write("c.toml", "[[output]]\nto = '.'")
    assert "contains the configuration" in diode.run("--config=c.toml", status=125).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("release_on_close = 'yes'", "true or false"),
        ("[[output]]\nto = 'results'\nhold_on = ['credentials']", '"credential"'),
        ("[[update]]\nto = 'results'\nallow = { name = 'a', hold_on = true }", "hold_on"),
        ("[[input]]\nfrom = 'data'\nhold_on = ['credential']", "hold_on"),
    ],
)
def test_a_mistake_in_when_to_hold_is_not_ignored(diode, text, cause):
    diode.write("c.toml", text)
    message = diode("explain", "--config=c.toml", status=125).stderr
    assert f"c.toml:{len(text.splitlines())}" in message and cause in message


def test_a_rule_holds_on_its_own_warnings_and_on_those_of_its_place(diode):
    diode.write("data/a", "input")
    text = """
        [[input]]
        from = "data"
        [[output]]
        to = "results"
        overwrite = true
        hold_on = "credential"
        allow = [{ name = "strict", hold_on = ["copy-of-input"] }, { name = "loose" }]
    """
    config, key = diode.write("c.toml", text), b"AKIA" + b"A" * 16
    assert "copy-of-input" in diode("explain", "--config", config).stdout
    for objects in ({"strict": b"input"}, {"strict": key}, {"loose": key}):
        diode.run("--config", config, code=writes(**objects), status=123)
        assert (diode.receipt["reason"], diode.files("results")) == ("warning", {})
    diode.run("--config", config, code=writes(loose=b"input"))
    assert diode.files("results") == {"loose": b"input"}


def test_each_place_has_its_own_settings(diode, bucket, proxy, endpoint):
    bucket.make_public()
    bucket.put("in/a", b"a")
    diode.write("../home/.aws/credentials", "[writer]\naws_access_key_id=WRITER\naws_secret_access_key=x")
    with Proxy(endpoint) as other:
        sent = []

        def unsign(request):
            """The server has neither that key nor KMS, so the request goes on without them."""
            sent.append(dict(request.headers, asks=f"{request.method} {request.target}"))
            request.headers = {
                name: value for name, value in request.headers.items() if name.startswith(("host", "content"))
            }

        other.tamper = unsign
        text = f"""
            [[input]]
            from = "{bucket}/in/"
            expected_owner = "111122223333"
            [[output]]
            to = "{bucket}/out/"
            as = "s3://results/"
            profile = "writer"
            region = "eu-west-3"
            endpoint = "{other.endpoint}"
            expected_owner = "444455556666"
            kms_key = "alias/results"
        """
        config = diode.write("c.toml", text)
        diode.run("--config", config, "--hold", code="put('results/a'); put('results/big', bytes(9 << 20))")
        config.unlink()
        diode("runs", "release", diode.receipt["run"])
    assert [one.headers["x-amz-expected-bucket-owner"] for one in proxy.requests] == ["111122223333"] * 2
    assert all(KEY in one.headers["authorization"] for one in proxy.requests)
    assert len(sent) == 6 and {one["x-amz-expected-bucket-owner"] for one in sent} == {"444455556666"}
    assert all("=WRITER/" in one["authorization"] and "/eu-west-3/" in one["authorization"] for one in sent)
    encrypted = [
        one["asks"].split()[0] for one in sent if one.get("x-amz-server-side-encryption") == "aws:kms"
    ]
    assert sorted(encrypted) == ["POST", "PUT"]
    assert "alias/results" in repr(sent) and SECRET not in repr(sent)
    assert sorted(bucket.contents("out/")) == ["out/a", "out/big"]

    proxy.tamper = lambda request: error(403, "AccessDenied")
    assert "expected_owner" in diode.run("--config", diode.write("c.toml", text), status=125).stderr


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"notes.txt": b""}, "its name is not one of"),
        ({"charts/deep/a.png": b""}, "its name is not one of"),
        ({"charts/a.png": b"x" * 11}, "allows 10 B"),
        ({"charts/b.png": b"", "charts/c.png": b""}, "allows only 2 objects"),
        ({"verdict.json": b'{"concentrated":true,"score":1024}'}, "/score breaks the schema"),
        ({"verdict.json": b"message"}, "not JSON"),
    ],
)
def test_one_violation_holds_the_whole_run_before_any_request(diode, rules, proxy, extra, cause):
    objects = {"verdict.json": VERDICT, "charts/a.png": b"x" * 10} | extra
    for flags in ([], ["--hold"]):
        done = diode.run(rules, *flags, code=writes(**objects), status=123)
        [violation] = diode.receipt["violations"]
        assert violation["url"] == f"s3://results/{max(extra)}" and cause in violation["message"]
        assert cause in done.stderr and (diode.receipt["state"], diode.receipt["reason"]) == (
            "held",
            "refused",
        )
    assert cause in diode("runs", "release", diode.receipt["run"], "--overwrite", status=123).stderr
    assert proxy.connections == 0


def test_rules_judge_the_sealed_outbox_and_the_receipt_hashes_what_leaves(diode, rules, bucket):
    code = """
        put("results/charts/", b"")
        put("results/_temporary/0", rb'{"score": "a message", "sc\\u006fre": 7.0,   "concentrated": true}')
        put("results/verdict.json", b"", x_amz_copy_source="results/_temporary/0")
        s3("DELETE", "results/_temporary/0")
    """
    diode.run(rules, code=code)
    assert bucket.contents() == {"out/verdict.json": VERDICT}
    [output] = diode.receipt["outputs"]
    assert (output["bytes"], output["sha256"]) == (len(VERDICT), hashlib.sha256(VERDICT).hexdigest())


def test_a_held_run_keeps_its_rules_also_after_a_crash(diode, rules, bucket):
    code = writes(**{"verdict.json": b" " + VERDICT, "extra": b""}) + "\npause()"
    with diode.paused(rules, code=code) as process:
        process.kill()
    shutil.rmtree(diode.cwd / "conf")
    diode("runs", "release", diode.receipt["run"], status=123)
    diode("runs", "release", diode.receipt["run"], "--only=verdict.json")
    assert bucket.contents() == {"out/verdict.json": VERDICT}


def test_a_part_can_be_released_but_never_more_than_the_rules_allow(diode, rules, bucket):
    objects = {f"charts/{name}.png": b"" for name in "abc"} | {"verdict.json": b"[]", "notes": b""}
    diode.run(rules, code=writes(**objects), status=123)

    def release(*globs, status=0):
        return diode(
            "runs", "release", diode.receipt["run"], *(f"--only={one}" for one in globs), status=status
        )

    for refused in ("charts/*", "verdict.json", "notes", "**"):
        release(refused, status=123)
    assert "no output" in release("charts/a.png", "*.png", status=125).stderr and bucket.contents() == {}
    release("charts/c.png")
    release("s3://results/charts/a.*", "charts/c.png")
    release("charts/b.png", status=123)
    assert sorted(bucket.contents()) == ["out/charts/a.png", "out/charts/c.png"]
    receipt = diode.json("runs", "discard", diode.receipt["run"])
    assert [output["released"] for output in receipt["outputs"]] == [True, False, True, False, False]


def test_parts_that_add_up_release_the_run(diode, rules):
    diode.run(rules, "--hold", code=writes(**{"verdict.json": VERDICT, "charts/a.png": b""}))
    states = [
        diode.json("runs", "release", diode.receipt["run"], "--only", one)["state"]
        for one in ("charts/", "*")
    ]
    assert states == ["held", "released"]


def test_a_rule_for_a_single_key_goes_by_its_last_part(diode, bucket):
    diode.write(
        "c.toml", f"[[output]]\nto = '{bucket}/out/v.json'\nallow = {{ name = 'v.json', format = 'json' }}"
    )
    diode.run("--config=c.toml", code=f"put('{bucket.name}/out/v.json', b' 1.0 ')")
    assert bucket.contents() == {"out/v.json": b"1\n"}


def test_explain_says_where_the_bits_come_from_without_a_request(diode, rules, bucket, proxy):
    text = diode("explain", rules, f"--in={bucket}/in/", "--env=TOKEN=hunter2").stdout
    for words in (
        f"{bucket}/in/",
        "charts/*.png: any bytes; at most 10 B",
        "11.0 bits of contents",
        "A * lets",
    ):
        assert words in text
    assert "hunter2" not in text and proxy.connections == 0
    diode.run(rules)
    assert diode.json("explain", rules)["capacity_bits"] == diode.receipt["capacity_bits"] < 17_000
    assert diode.json("explain")["capacity_bits"] == 0
    assert diode.json("explain", rules, "--out=more", "--max-outbox-size=1MiB")["capacity_bits"] > 8 << 20


def example(diode, name, script):
    shutil.copytree(ROOT / "examples", diode.cwd / "examples", ignore=shutil.ignore_patterns("results"))
    diode.cwd /= f"examples/{name}"
    diode.run("--config=s3diode.toml", command=[sys.executable, script])
    return diode.receipt


def test_the_classifier_example_can_say_a_few_bits(diode):
    receipt = example(diode, "classifier", "classify.py")
    assert 11 <= receipt["capacity_bits"] <= 40
    assert f"at most {receipt['capacity_bits']} bits" in diode("explain", "--config=s3diode.toml").stdout
    assert json.loads(*diode.files("results").values()) == {"concentrated": True, "score": 554}


def test_the_charts_example_leaves_as_it_was_shown_and_without_ancillary_chunks(diode):
    receipt = example(diode, "charts", "charts.py")
    shown = {
        one["url"]: diode("runs", "cat", receipt["run"], one["url"], text=False).stdout
        for one in receipt["outputs"]
    }
    diode("runs", "release", receipt["run"])
    released = diode.files(f"results/{receipt['run']}")
    assert {f"s3://report/{name}": body for name, body in released.items()} == shown and len(shown) == 6
    assert (
        released["charts/east.png"].startswith(b"\x89PNG")
        and b"Matplotlib" not in released["charts/east.png"]
    )
    assert released["revenue.csv"].startswith(b"region,month,revenue\neast,2026-01-01,6355\n")
