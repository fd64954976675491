"""A release cannot change a file that a later run would read or execute."""

import shutil

import pytest
from support import PYTHON, marker

pytestmark = pytest.mark.both_backends


def plant(name):
    return ["-c", f"import os; os.makedirs(os.path.dirname('/out/{name}')); open('/out/{name}', 'w')"]


@pytest.mark.parametrize("flag", ["--out", "--update"])
def test_a_local_output_cannot_contain_what_runs_read(diode, flag):
    diode.host(PYTHON, "-m", "venv", "--without-pip", "deep/er/venv")
    diode.write("project/src/module.py")
    diode.write("conda/env/conda-meta/history")
    (diode.cwd / "link").symlink_to("project")
    tools = diode.write("tools/bin/keep").parent
    bwrap = shutil.copy("/usr/bin/bwrap", tools)
    diode.cwd.parent.chmod(0o755)

    def refused(folder, *flags, program=PYTHON):
        before = diode.files(folder)
        command = [program, *plant("new/planted.py")]
        done = diode.run(f"{flag}={folder}::s3://results/", *flags, command=command, status=125)
        assert "  help: " in done.stderr and diode.files(folder) == before

    refused("./deep", program="deep/er/venv/bin/python")
    refused("./project", "--mount=project/src")
    refused("./link", "--mount=project/src")
    refused("./project", "--mount=link/src")
    # Later runs would use these environments, although this run does not.
    refused("./deep/er")
    refused("./conda")
    diode.env["S3DIODE_BWRAP"] = bwrap
    refused("./tools")
    del diode.env["S3DIODE_BWRAP"]
    diode.binary = shutil.copy(diode.binary, tools)
    refused("./tools")

    # The control: where nothing reads the folder, the same code leaves its file.
    diode.run(f"{flag}=./project", command=[PYTHON, *plant("new/planted.py")])
    assert "new/planted.py" in diode.files("project")


@pytest.mark.parametrize("output", ["./deep", "./deep/er/venv/lib"])
def test_a_release_does_not_change_an_environment_at_any_depth(diode, output):
    diode.host(PYTHON, "-m", "venv", "--without-pip", "deep/er/venv")
    [packages] = diode.cwd.glob("deep/er/venv/lib/*/site-packages")
    name = packages.relative_to(diode.cwd / output) / "planted.py"
    flag = f"--out={output}::s3://results/"
    assert "Python environment" in diode.run(flag, command=[PYTHON, *plant(name)], status=123).stderr
    assert list(packages.iterdir()) == []
    # The control: the same name leaves once the folder is no environment.
    (diode.cwd / "deep/er/venv/pyvenv.cfg").unlink()
    diode("runs", "release", diode.receipt["run"])
    assert (packages / "planted.py").exists()


def test_the_current_folder_as_an_output_cannot_reach_site_packages(anyone):
    anyone.host(PYTHON, "-m", "venv", "--without-pip", ".venv")
    [packages] = anyone.cwd.glob(".venv/lib/*/site-packages")
    name = marker()
    planting = [".venv/bin/python", *plant(f"{packages.relative_to(anyone.cwd)}/{name}.py")]
    importing = [".venv/bin/python", "-c", f"import {name}"]
    anyone.run("--out=.", command=planting, status=125)
    anyone.run(command=importing, status=1)
    # The control: a later run does import a file that is there.
    (packages / f"{name}.py").touch()
    anyone.run(command=importing)
