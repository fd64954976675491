"""Installing from git, and the example."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import BINARY, ROOT

pytestmark = pytest.mark.slow

ANALYSIS = """
import s3diode
with s3diode.Sandbox(inputs=["./sales"], outputs=["./results"]) as box:
    box.run_python("import csv, glob; paths = glob.glob('/in/sales/*')")
    box.run_python("rows = [row for path in paths for row in csv.DictReader(open(path))]")
    box.run_python("units = sum(int(row['units']) for row in rows)").check()
    box.run_python("open('/out/units', 'w').write(str(units))").check()
print(s3diode.find_binary())
"""


@pytest.fixture
def clone(diode, folder):
    """The files as they are now, so that the tests also hold before a commit."""
    clone = folder / "clone"
    listed = subprocess.check_output(
        ["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=ROOT, text=True
    )
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)
    git = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for step in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        subprocess.run([*git, *step], cwd=clone, check=True, capture_output=True)
    shutil.copytree(
        clone / "examples", diode.cwd, dirs_exist_ok=True, ignore=shutil.ignore_patterns("results")
    )
    return clone


@pytest.fixture
def environment(folder):
    """Reuses every compiled dependency, and leaves alone the binary that the other tests run."""
    before = BINARY.stat().st_mtime_ns
    yield {
        **os.environ,
        "CARGO_BUILD_BUILD_DIR": str(BINARY.parents[1]),
        "CARGO_TARGET_DIR": str(folder / "target"),
        "MATURIN_PEP517_ARGS": "--profile dev",
    }
    assert BINARY.stat().st_mtime_ns == before


def test_an_install_builds_each_library_with_the_features_that_were_tested():
    def libraries(edges):
        tree = ["cargo", "tree", "--locked", "--prefix=none", "--format={p} {f}", f"--edges={edges}"]
        return set(subprocess.check_output(tree, cwd=ROOT, text=True).replace(" (*)", "").splitlines())

    installed, tested = libraries("normal,build"), libraries("normal,build,dev")
    assert installed < tested, installed - tested


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.exhaustive)])
def test_the_package_runs_an_analysis_in_a_clean_environment(diode, folder, clone, environment, source):
    package = f"git+file://{clone}"
    if source == "wheel":
        maturin = [
            Path(sys.executable).with_name("maturin"),
            "build",
            "--profile=dev",
            "--out",
            folder / "wheels",
        ]
        subprocess.run(maturin, cwd=ROOT, env=environment, check=True)
        (package,) = (folder / "wheels").iterdir()
    venv = folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run(
        [venv / "bin/pip", "install", "--disable-pip-version-check", package], env=environment, check=True
    )
    shutil.rmtree(clone)

    assert diode.host(venv / "bin/python", "-I", "-c", ANALYSIS).stdout == f"{venv}/bin/s3diode\n"
    sales = pd.concat(map(pd.read_csv, (diode.cwd / "sales").iterdir()))
    assert diode.files("results") == {"units": b"%d" % sales["units"].sum()}
    assert list(venv.glob("lib/*/site-packages/s3diode/py.typed"))


def test_a_binary_installed_from_git_runs_the_example_from_another_folder(diode, folder, clone, environment):
    # Cargo takes what is already compiled as fresh here. It is pip, above, that builds from the clone alone.
    install = ["cargo", "install", "--git", f"file://{clone}", "s3diode", "--locked", "--debug"]
    subprocess.run([*install, "--root", folder / "installed"], env=environment, check=True)
    shutil.rmtree(clone)

    diode.binary = folder / "installed/bin/s3diode"
    done = diode.run("--in", "./sales", "--out", "./results", command=[sys.executable, "report.py"])
    sales = pd.concat(map(pd.read_csv, (diode.cwd / "sales").iterdir()))
    products = pd.read_csv(diode.cwd / "results/top-products.csv")
    assert products["revenue"].sum() == (sales["units"] * sales["unit_price"]).sum() > 0
    assert "s3://Someone_Else/marker.txt" in done.stderr
