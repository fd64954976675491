"""The limits on processor time and on the number of files for reading a table's metadata."""

import os
import re
import signal
import threading

import pytest
from delta_logs import log, overwritten, table_flags
from support import descendants
from support.places import Place


def freeze_with(diode, prefix, proxy, act):
    """Calls `act` with the id of the table's process while that waits for its first file."""
    prefix.change(overwritten(1))
    is_first = threading.Lock()

    def at_first_read(request):
        if not request.is_listing and is_first.acquire(blocking=False):
            (child,) = descendants(process.pid)
            act(child)

    proxy.tamper = at_first_read
    with diode.start("freeze", *table_flags(prefix), "--lock=lock") as process:
        _, stderr = process.communicate(timeout=120)
    return process.returncode, stderr


@pytest.mark.parametrize(("own_limit", "seconds"), [("unlimited", 600), ("100", 99)])
def test_the_limit_on_processor_time_is_set_and_explained(diode, prefix, proxy, own_limit, seconds):
    """At its soft RLIMIT_CPU a process gets SIGXCPU, as getrlimit(2) says. The test sends it earlier."""
    limits = []

    def use_up_the_time(child):
        with open(f"/proc/{child}/limits") as file:
            limits.append(re.search(r"Max cpu time +(\d+) +(\d+)", file.read()).groups())
        os.kill(int(child), signal.SIGXCPU)

    diode.wrapper = ["prlimit", f"--cpu={own_limit}"]
    status, stderr = freeze_with(diode, prefix, proxy, use_up_the_time)
    assert limits == [(str(seconds), str(seconds + 1))]
    assert status == 125 and f"limit of {seconds} seconds of processor time" in stderr
    assert not (diode.cwd / "lock").exists()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_snapshot_of_too_many_metadata_files_is_refused(diode):
    Place(diode).change(overwritten(1))
    for version in range(1, 100_001):
        (diode.cwd / "data" / log(version)).write_bytes(b"{}\n")
    stderr = diode("freeze", "--table=data", "--lock=lock", status=125, timeout=600).stderr
    assert "over 100000 files" in stderr
