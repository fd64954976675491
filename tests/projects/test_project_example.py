"""examples/project does what its README says."""

import re
import shlex
import shutil

import pytest
from support import ROOT, RUNSC
from support.images import Image, python_layer, shell_layer

EXAMPLE = ROOT / "examples/project"


def test_the_command_in_the_readme_gives_the_readmes_results(anyone):
    shutil.copytree(EXAMPLE, anyone.cwd, dirs_exist_ok=True, ignore=shutil.ignore_patterns("results"))
    readme = (EXAMPLE / "README.md").read_text()
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", readme, re.DOTALL))
    done = anyone(*shlex.split(blocks["sh"])[1:])
    assert f"It prints `{done.stdout.strip()}`" in readme
    assert anyone.files("results") == {"totals.csv": blocks["csv"].encode()}
    assert "is in the project" not in done.stderr


@pytest.mark.skipif(not RUNSC.exists(), reason="runsc is not installed")
def test_it_runs_in_an_image_under_gvisor(anyone):
    """An image that the test builds stands in for the one that the README names."""
    shutil.copytree(EXAMPLE, anyone.cwd, dirs_exist_ok=True, ignore=shutil.ignore_patterns("results"))
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (EXAMPLE / "README.md").read_text(), re.DOTALL))
    image = anyone.cwd.parent / "image"
    Image(shell_layer(), python_layer()).layout(image)
    anyone(*shlex.split(blocks["shell"].replace("python:3.13-slim", str(image)))[1:])
    assert anyone.files("results") == {"totals.csv": blocks["csv"].encode()}
    receipt = anyone.json("runs", "show", "last")
    assert receipt["isolation"] == "gvisor" and receipt["image"]["digest"] and receipt["project"]["files"] > 2
