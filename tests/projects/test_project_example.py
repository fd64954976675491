"""examples/project does what its README says."""

import re
import shlex
import shutil

from support import ROOT

EXAMPLE = ROOT / "examples/project"


def test_the_command_in_the_readme_gives_the_readmes_results(anyone):
    shutil.copytree(EXAMPLE, anyone.cwd, dirs_exist_ok=True, ignore=shutil.ignore_patterns("results"))
    readme = (EXAMPLE / "README.md").read_text()
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", readme, re.DOTALL))
    done = anyone(*shlex.split(blocks["sh"])[1:])
    assert f"It prints `{done.stdout.strip()}`" in readme
    assert anyone.files("results") == {"totals.csv": blocks["csv"].encode()}
    assert "is in the project" not in done.stderr
