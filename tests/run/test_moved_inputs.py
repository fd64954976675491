"""Local files and folders that are moved while their input is being listed.

strace stops s3diode just after a chosen read of a folder, so each move comes at the worst moment.
"""

import json
import signal
import time

import pytest
from support import wait_until
from support.diode import resume
from support.sweep import strace
from test_changing_inputs import is_download, listings

# The first read of a small folder returns all its names, and the second finds the folder's end.
BEFORE_STAT, BEFORE_SUBFOLDERS = 1, 2
FREEZE = ["freeze", "--in=local", "--lock=lock"]


def locked(diode, position=0):
    objects = json.loads((diode.cwd / "lock").read_text())["inputs"][position]["objects"]
    return {entry["name"]: entry["size"] for entry in objects}


def freeze_with(diode, change, read, *flags):
    """Calls `change` with the input's folder after this read of that folder. Returns the frozen names."""
    log = diode.cwd / "trace"
    folder = diode.cwd / "local"
    stop = f"--inject=getdents64:signal=STOP:when={read}"
    diode.wrapper = strace(log, "-D", "-P", folder, "--trace=getdents64", stop)
    with diode.start(*FREEZE, *flags) as process:
        wait_until(lambda: log.exists() and "stopped by SIGSTOP" in log.read_text())
        change(folder)
        process.send_signal(signal.SIGCONT)
        resume(process)
    return set(locked(diode))


def moving(old, new):
    def move(folder):
        (folder / new).parent.mkdir(exist_ok=True)
        (folder / old).rename(folder / new)

    return move


def hide_subfolder(diode, when):
    """Makes local/tmp seem gone at these attempts to open it."""
    gone = f"--inject=openat:error=ENOENT:when={when}"
    diode.wrapper = strace(diode.cwd / "trace", "-P", f"{diode.cwd}/local/tmp/", "--trace=openat", gone)


@pytest.mark.parametrize("read", [BEFORE_STAT, BEFORE_SUBFOLDERS])
@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        ("tmp", "final", {"a", "final/part"}),
        ("a", "b", {"b", "tmp/part"}),
        ("tmp/part", "part", {"a", "part"}),
        ("tmp/part", "new/part", {"a", "new/part"}),
    ],
)
def test_what_is_moved_is_frozen_under_its_new_name(diode, read, old, new, names):
    diode.write("local/a")
    diode.write("local/tmp/part")
    assert freeze_with(diode, moving(old, new), read) == names


def test_a_move_into_a_folder_that_had_long_been_unchanged_is_noticed(diode):
    """Once a folder is two seconds old, only its times decide whether it is read once more."""
    diode.write("local/a")
    diode.write("local/tmp/part")
    time.sleep(2.1)
    assert freeze_with(diode, moving("tmp/part", "part"), BEFORE_SUBFOLDERS) == {"a", "part"}


def test_an_input_whose_only_subfolder_is_renamed_is_not_empty(diode):
    diode.write("local/tmp/part")
    assert freeze_with(diode, moving("tmp", "final"), BEFORE_SUBFOLDERS) == {"final/part"}


def test_a_renamed_subfolder_counts_although_include_matches_only_files(diode):
    diode.write("local/a.csv")
    diode.write("local/tmp/b.csv")
    names = freeze_with(diode, moving("tmp", "final"), BEFORE_SUBFOLDERS, "--include=**/*.csv")
    assert names == {"a.csv", "final/b.csv"}


@pytest.mark.parametrize("successor", ["file", "folder"])
def test_a_renamed_subfolder_whose_name_is_used_again_is_frozen(diode, successor):
    diode.write("local/a")
    diode.write("local/tmp/part")

    def change(folder):
        (folder / "tmp").rename(folder / "final")
        if successor == "file":
            (folder / "tmp").touch()
        else:
            (folder / "tmp").mkdir()

    assert freeze_with(diode, change, BEFORE_SUBFOLDERS) - {"tmp"} == {"a", "final/part"}


def test_new_files_and_files_outside_include_cause_no_second_listing(diode):
    diode.write("local/a.csv")
    diode.write("local/old.log")

    def change(folder):
        (folder / "old.log").rename(folder / "older.log")
        # The clock that stamps files lags by up to one tick of the kernel.
        time.sleep(0.05)
        (folder / "new.csv").touch()

    assert freeze_with(diode, change, BEFORE_SUBFOLDERS, "--include=*.csv") == {"a.csv"}


def test_a_subfolder_that_every_listing_misses_fails_the_freeze(diode):
    diode.write("local/a")
    diode.write("local/tmp/part")
    hide_subfolder(diode, "1+")
    stderr = diode(*FREEZE, status=125).stderr
    assert "listed 5 times" in stderr and 'local/tmp/" was moved or removed' in stderr
    assert not (diode.cwd / "lock").exists()


def test_no_old_version_is_kept_beside_a_listing_that_missed_something(diode, prefix, proxy):
    diode.write("local/a")
    (diode.cwd / "local/tmp").mkdir()
    prefix.change({"pointer": b"1"})

    def rewrite(request):
        if is_download(request, "pointer") and listings(proxy) == 1:
            prefix.change({"pointer": b"22"})
        if request.is_listing and listings(proxy) == 2:
            prefix.change({"pointer": b"333"})

    proxy.tamper = rewrite
    hide_subfolder(diode, "1")
    diode(*FREEZE, f"--in={prefix.location}")
    assert locked(diode, 1) == {"pointer": 3}
