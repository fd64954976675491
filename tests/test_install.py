"""Installing from git, and the example."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
from support import ROOT


def test_a_binary_installed_from_git_runs_the_example_from_another_folder(diode, folder):
    # The files as they are now, so that the test also holds before a commit.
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

    # A debug build in the usual target folder reuses every dependency.
    target = Path(os.getenv("S3DIODE_TEST_BINARY", ROOT / "target/debug/s3diode")).parents[1]
    options = ["--locked", "--debug", "--root", folder / "installed", "--target-dir", target]
    subprocess.run(["cargo", "install", "--git", f"file://{clone}", "s3diode", *options], check=True)
    shutil.copytree(clone / "examples", diode.cwd, dirs_exist_ok=True)
    shutil.rmtree(clone)

    diode.binary = folder / "installed/bin/s3diode"
    done = diode.run("--in", "./sales", "--out", "./results", command=[sys.executable, "report.py"])
    sales = pd.concat(map(pd.read_csv, (diode.cwd / "sales").iterdir()))
    products = pd.read_csv(diode.cwd / "results/top-products.csv")
    assert products["revenue"].sum() == (sales["units"] * sales["unit_price"]).sum() > 0
    assert "s3://Someone_Else/marker.txt" in done.stderr
