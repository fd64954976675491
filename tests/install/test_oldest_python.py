"""The Python package on the oldest Python that it supports, with no other package installed."""

import json
import tomllib
from pathlib import Path

import pytest
from support import ROOT, TOOLS
from support.diode import resume
from support.serve import TOKEN, s3_of

OLDEST_PYTHON = TOOLS / "oldest-python/bin/python"
PROGRAMS = Path(__file__).with_name("programs")
pytestmark = pytest.mark.skipif(not OLDEST_PYTHON.exists(), reason="Python 3.10 comes from conda-forge")


@pytest.fixture
def python(diode):
    """The command for the oldest Python. Without site-packages, only the standard library is there."""
    diode.env |= {"PYTHONPATH": str(ROOT / "python"), "S3DIODE_BINARY": diode.binary}
    return [OLDEST_PYTHON.resolve(), "-S", "-W", "error"]


def test_this_is_the_oldest_python_that_the_package_allows(diode, python):
    version = diode.host(*python, "-c", "import sys; print(*sys.version_info[:2], sep='.')").stdout.strip()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"] == f">={version}"


def test_both_forms_of_the_sandbox_release(diode, python):
    diode.write("data/a", "input")
    done = diode.host(*python, PROGRAMS / "sandboxes.py")
    assert (done.stdout, done.stderr) == ("released released\n", "")
    assert diode.files("blocking") == diode.files("awaiting") == {"copy": b"input"}


def test_the_client_of_serve_releases(diode, python, server, bucket):
    with diode.popen([*python, PROGRAMS / "client.py", server.client.url, TOKEN, bucket]) as program:
        environment = program.stdout.readline()
        assert environment, program.communicate()
        sandbox = s3_of(json.loads(environment))
        sandbox.copy_object(Bucket=bucket.name, Key="out/copy", CopySource=f"{bucket.name}/in/a")
        assert resume(program) == "not found\nreleased\n"
    assert bucket.contents() == {"in/a": b"input", "out/copy": b"input"}
