"""The temporary file that a killed release leaves in a local folder is never taken for data."""

import json

import pytest

NAMES = "import re; print(re.findall('<Key>(.*?)</Key>', s3('GET', 'results?list-type=2').body.decode()))"


@pytest.fixture
def run(diode):
    """A held run whose release was killed after it wrote its one output, and before it renamed it."""
    diode.write("results/sub/old")
    diode.run("--out=results", "--hold", code="put('results/sub/new')")
    run = diode.receipt["run"]
    kill = ["--trace=renameat2", "--inject=renameat2:signal=KILL", "-P", diode.cwd / "results/sub"]
    diode.host("strace", "-f", "-qq", *kill, diode.binary, "runs", "release", run, status=-9)
    [left] = set(diode.files("results")) - {"sub/old"}
    assert left.startswith(f"sub/.s3diode-{run}-")
    return run


def test_no_freeze_takes_the_file(diode, run):
    for flags in ["--in=results"], ["--in=results", "--include=**"], ["--update=results"]:
        assert diode.run(*flags, code=NAMES).stdout == "['sub/old']\n"
    diode("freeze", "--in=results", "--lock=inputs.lock")
    [locked] = json.loads((diode.cwd / "inputs.lock").read_text())["inputs"]
    assert [one["name"] for one in locked["objects"]] == ["sub/old"]


def test_releasing_again_removes_the_file(diode, run):
    diode("runs", "release", run)
    assert set(diode.files("results")) == {"sub/old", "sub/new"}
