"""`--project`, `--packages`, `--image` and `--scratch` in pairs."""

import shutil
from pathlib import Path

import pytest
from support import PYTHON
from support.diode import resume
from support.images import Image, python_layer, shell_layer
from support.wheels import wheel

pytestmark = pytest.mark.both_backends


def make_disk(diode):
    disk = diode.cwd.parent / "spill"
    disk.mkdir()
    diode.give(disk)
    return disk


def test_a_project_with_an_input_on_scratch(anyone):
    disk = make_disk(anyone)
    anyone.write("words.py", "HELLO = 'hello '")
    anyone.write("data/a", "frozen")
    code = """
        import words
        open("results/a", "w").write(words.HELLO + open("data/a").read())
        open("notes", "w").write("x")
        pause()
    """
    with anyone.paused(
        "--project=.", "--in=./data", "--out=./results", f"--scratch={disk}", code=code
    ) as run:
        assert list(disk.rglob("words.py"))
        resume(run)
    assert anyone.files("results") == {"a": b"hello frozen"}
    assert [file["path"] for file in anyone.receipt["work_files"]] == ["notes"]
    assert not list(disk.iterdir())


def test_an_image_on_scratch(anyone):
    disk = make_disk(anyone)
    image = Image(shell_layer()).layout(anyone.cwd.parent / "image")
    script = "printf a > /out/a; printf b > results/b; printf c > notes; stat -f -c %t . /tmp /out"
    done = anyone.run(
        f"--image={image}", f"--scratch={disk}", "--out=./results", command=["sh", "-ec", script]
    )
    assert len(set(done.stdout.split())) == 1
    assert anyone.files("results") == {"a": b"a", "b": b"b"}
    assert anyone("runs", "cat", "last", "notes").stdout == "c"
    assert not list(disk.iterdir())


@pytest.mark.slow
def test_packages_in_an_image_whose_pip_is_among_the_wheels(anyone):
    image = Image(shell_layer(), python_layer()).layout(anyone.cwd.parent / "image")
    wheel(anyone.cwd / "wheels", "extra")
    for pip in Path("/usr/share/python-wheels").glob("pip-*.whl"):
        shutil.copy(pip, anyone.cwd / "wheels")
    script = f"pip install -q extra; extra-cli; {PYTHON} -c 'import extra; print(extra.VERSION)'"
    done = anyone.run(f"--image={image}", "--packages=wheels", command=["sh", "-ec", script])
    assert done.stdout == "extra 1.0\n1.0\n"
