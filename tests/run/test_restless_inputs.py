"""Local files that are moved again and again while their input is being listed.

strace stops s3diode whenever it has opened one of two folders, and before it reads that folder.
"""

import itertools
import re
import signal

import pytest
from support import wait_until
from support.sweep import strace
from test_moved_inputs import FREEZE, locked


def freeze_with(diode, change):
    """Calls `change` with the folder local/x or local/y before each read of it."""
    log = diode.cwd / "trace"
    diode.write("local/x/a")
    diode.write("local/y/b")
    paths = [f"-P{diode.cwd}/local/{name}/" for name in "xy"]
    diode.wrapper = strace(log, "-D", *paths, "--trace=?open,openat", "--inject=?open,openat:signal=STOP")

    def stops():
        trace = log.read_text() if log.exists() else ""
        return re.findall(r"(?s)open[^\n]*?local/([xy]).*?--- SIGSTOP.*?stopped by SIGSTOP", trace)

    with diode.start(*FREEZE) as process:
        for count in itertools.count():
            wait_until(lambda count=count: len(stops()) > count or process.poll() is not None)
            if process.poll() is not None:
                return process.returncode, process.stderr.read()
            change(diode.cwd / "local" / stops()[count])
            process.send_signal(signal.SIGCONT)


def evading(diode, times):
    """Moves a file out of the folder that is about to be read, this many times."""
    diode.write("local/x/restless")
    moves = []

    def move(folder):
        if len(moves) < times and (folder / "restless").exists():
            other = folder.with_name("y" if folder.name == "x" else "x")
            moves.append((folder / "restless").rename(other / "restless"))

    return move


@pytest.mark.parametrize("times", [2, 3, 4, 5])
def test_a_file_that_evades_several_reads_is_frozen(diode, times):
    status, stderr = freeze_with(diode, evading(diode, times))
    assert status == 0, stderr
    assert sorted(name[2:] for name in locked(diode)) == ["a", "b", "restless"]


def test_a_file_that_evades_every_read_fails_the_freeze(diode):
    status, stderr = freeze_with(diode, evading(diode, 10_000))
    assert status == 125 and "kept changing" in stderr
    assert not (diode.cwd / "lock").exists()


def test_one_folder_may_get_new_files_all_the_time(diode):
    numbers = itertools.count()

    def add_a_file(_folder):
        (diode.cwd / f"local/x/new {next(numbers)}").touch()

    status, stderr = freeze_with(diode, add_a_file)
    assert status == 0, stderr
    assert {"x/a", "y/b"} <= set(locked(diode))
