"""What an input leaves out: the model is told, and a glob that matches nothing is an error."""

import json

import pytest
from support import PYTHON
from support.bare import HELLO, Bare, connect


@pytest.fixture
def sales(diode):
    for name in "day=02/a.csv", "day=03/a.csv":
        diode.write(f"sales/{name}")
    diode.write("stock/b.json")


def descriptions(diode, *flags):
    """The server's instructions, and the description of run_python."""
    with diode.start("mcp", "--python", PYTHON, *flags) as process:
        client = Bare(process)
        instructions = client.ask("initialize", **HELLO)["instructions"]
        client.send("notifications/initialized")
        tools = {tool["name"]: tool["description"] for tool in client.ask("tools/list")["tools"]}
        client.call("list_inputs")
        client.close()
    return instructions, tools["run_python"]


def notes(client, prefix=""):
    return " ".join(client.call("list_inputs", prefix=prefix).get("notes", []))


def test_the_model_is_told_of_a_filter(diode, sales):
    flags = ["--in=sales", "--include=day=03/*"]
    for text in descriptions(diode, *flags):
        assert "s3://sales/ is filtered" in text and "'day=03/*'" in text
    with connect(diode, *flags) as client:
        assert "'day=03/*'" in notes(client) and "Nothing with this prefix" not in notes(client)
        empty = notes(client, "s3://sales/day=02/")
        assert "'day=03/*'" in empty and "Nothing with this prefix" in empty
        assert notes(client, "s3://other/") == ""


def test_a_whole_input_has_no_notes(diode, bucket):
    bucket.put("in/a", b"x")
    for text in descriptions(diode, f"--in={bucket}/in/"):
        assert not any(word in text for word in ("filtered", "pinned", "secrets"))
    with connect(diode, f"--in={bucket}/in/") as client:
        assert notes(client) == notes(client, f"{bucket}/in/none") == ""


@pytest.mark.parametrize("inputs", [[], ["--in=sales"]])
def test_the_model_is_told_of_a_lock_and_of_its_globs(diode, sales, inputs):
    diode("freeze", "--in=sales", "--include=day=03/*", "--lock=lock")
    with connect(diode, "--lock=lock", *inputs) as client:
        listed = notes(client)
    for text in listed, *descriptions(diode, "--lock=lock", *inputs):
        assert "s3://sales/ is pinned" in text and "'day=03/*'" in text


@pytest.mark.parametrize("flag", ["--in=sales", "--update=sales"])
def test_the_model_is_told_of_secrets_but_not_where_they_are(diode, sales, flag):
    diode.write("sales/day=03/.env")
    with connect(diode, flag) as client:
        listed = notes(client)
        assert "s3://sales/day=03/.env" in listed and notes(client, "s3://sales/day=02/") == ""
    for text in listed, *descriptions(diode, flag):
        assert "secrets" in text and str(diode.cwd) not in text


@pytest.mark.parametrize("stale", ["day=04/*", "day=04/", "absent.csv"])
def test_a_glob_that_matches_nothing_is_named_beside_one_that_matches(diode, sales, stale):
    flags = ["--in=sales", "--include=day=03/*", f"--include={stale}"]
    said = diode.run(*flags, status=125).stderr
    assert f"'{stale}' matches none" in said and "day=03" not in said
    assert f"'{stale}'" in diode("freeze", *flags, "--lock=lock", status=None).stderr
    assert not (diode.cwd / "lock").exists()
    assert f"'{stale}'" in diode.run("--in=sales", f"--include={stale}", status=125).stderr


def test_a_flag_has_to_match_in_one_input_and_a_key_in_its_own(diode, sales):
    diode.run("--in=sales", "--in=stock", "--include=**/*.csv", "--include=*.json")
    inputs = [
        f'[[input]]\nfrom = "{name}"\ninclude = ["**/*.csv", "*.json"]\n' for name in ("sales", "stock")
    ]
    diode.write("c.toml", "".join(inputs))
    said = diode.run("--config=c.toml", status=125).stderr
    assert "sales" in said and "'*.json' matches none" in said


def test_only_the_name_of_a_secret_counts_for_an_update(diode, sales):
    diode.run("--update=stock", "--include=.env")
    flags = ["--in=sales", "--update=stock", "--include=**/*.csv", "--include=.env"]
    diode.run(*flags)
    assert "'*.json' matches none" in diode.run(*flags, "--include=*.json", status=125).stderr


def test_a_lock_with_a_stale_glob_still_runs(diode, sales):
    diode("freeze", "--in=sales", "--include=day=03/*", "--lock=lock")
    lock = json.loads((diode.cwd / "lock").read_text())
    lock["inputs"][0]["include"].append("day=04/*")
    diode.write("lock", json.dumps(lock))
    assert diode.run("--lock=lock", command=["ls", "/in/sales"]).stdout == "day=03\n"


def test_serve_refuses_a_glob_that_matches_nothing(server, bucket):
    answer = server.ask("POST", "/v1/runs", {"input": [{"from": f"{bucket}/in/", "include": ["a", "b*"]}]})
    assert 400 <= answer.status < 500 and b"'b*' matches none" in answer.body
