"""A huge file that is given as a lock is refused without being read into memory."""

import json
import os

import pytest

# This caps the heap. A cap on the address space would also count what threads only reserve.
MEMORY_CAP = ["prlimit", f"--data={1 << 30}"]


def refusal(diode, path):
    diode.wrapper = MEMORY_CAP
    done = diode.run(f"--lock={path}", command=["echo", "ran"], status=125)
    assert done.stdout == ""
    return done.stderr


@pytest.mark.parametrize("gibibytes", [3, 5])
def test_a_sparse_file_without_a_newline(diode, gibibytes):
    os.truncate(diode.write("huge.lock", ""), gibibytes << 30)
    said = refusal(diode, "huge.lock")
    assert "huge.lock" in said and "256 MiB" in said and "4 GiB" in said


def test_a_lock_whose_first_object_has_no_end(diode):
    diode.write("data/a")
    diode("freeze", "--in=data", "--lock=inputs.lock")
    text = (diode.cwd / "inputs.lock").read_text()
    os.truncate(diode.write("inputs.lock", text[: text.index('"size"')]), 3 << 30)
    assert "256 MiB" in refusal(diode, "inputs.lock")


def test_a_stream_without_an_end(diode):
    assert "256 MiB" in refusal(diode, "/dev/zero")


def test_a_lock_on_one_long_line_still_opens(diode):
    diode.write("data/a", "frozen")
    diode("freeze", "--in=data", "--lock=inputs.lock")
    lock = json.loads((diode.cwd / "inputs.lock").read_text())
    diode.write("inputs.lock", " " * (3 << 20) + json.dumps(lock))
    assert diode.run("--lock=inputs.lock", command=["cat", "/in/data/a"]).stdout == "frozen"
