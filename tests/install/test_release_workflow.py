"""The GitHub workflows and the scripts, as far as linters can check them, and the release's smoke test."""

import re
import sys
import tomllib

import pytest
from support import ROOT, TOOLS

LINTERS = TOOLS / "lint/bin"
RELEASE = ROOT / ".github/workflows/release.yml"
PACKAGE = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]
needs_linters = pytest.mark.skipif(
    not (LINTERS / "actionlint").exists(), reason="actionlint and shellcheck come from conda-forge"
)


def actionlint(diode, workflow, status):
    return diode.host(LINTERS / "actionlint", f"-shellcheck={LINTERS}/shellcheck", workflow, status=status)


@needs_linters
@pytest.mark.parametrize(
    "workflow", [RELEASE, ROOT / "examples/audit/workflow.yml"], ids=lambda path: path.name
)
def test_actionlint_accepts_the_workflow(diode, workflow):
    assert actionlint(diode, workflow, status=0).stdout == ""


@needs_linters
@pytest.mark.parametrize(
    "right, wrong, complaint",
    [("matrix.runner", "matrix.runer", "runer"), ('mkdir "$ARCHIVE"', "mkdir $ARCHIVE", "shellcheck")],
)
def test_actionlint_finds_a_mistake_in_the_workflow(diode, right, wrong, complaint):
    broken = diode.write("release.yml", RELEASE.read_text().replace(right, wrong))
    assert complaint in actionlint(diode, broken, status=1).stdout


@needs_linters
def test_shellcheck_accepts_the_scripts(diode):
    scripts = [path for path in (ROOT / "scripts").iterdir() if path.is_file() and path.suffix != ".py"]
    assert diode.host(LINTERS / "shellcheck", "-x", ROOT / ".ci/run", *scripts, cwd=ROOT).stdout == ""


def test_the_release_builds_with_the_tools_and_for_the_targets_that_are_checked():
    workflow = RELEASE.read_text()
    [maturin] = re.findall(r"maturin-version: v(\S+)", workflow)
    assert f"maturin=={maturin}" in (ROOT / "tests/requirements.txt").read_text().split()
    assert f"rust-toolchain: {PACKAGE['rust-version']}." in workflow
    with_checked_licences = tomllib.loads((ROOT / "deny.toml").read_text())["graph"]["targets"]
    assert sorted(re.findall(r"{ target: ([\w-]+)", workflow)) == sorted(with_checked_licences)


def test_the_smoke_test_passes_only_for_the_version_of_the_tag(diode):
    diode.env["PYTHONPATH"] = str(ROOT / "python")
    smoke_test = [sys.executable, ROOT / "scripts/smoke_test.py", diode.binary]
    assert diode.host(*smoke_test, PACKAGE["version"]).stdout == f"{diode.binary} works\n"
    assert "expected version 0.0.0" in diode.host(*smoke_test, "0.0.0", status=1).stderr
