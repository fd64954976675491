"""A read of a run never makes another request fail.

A reader takes a shared flock on each stored file, so an exclusive flock stops it at a chosen step.
"""

import contextlib
import fcntl
import os
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
from support import wait_until
from support.serve import Signed

CHANGES = [("release", "released"), ("delete", "discarded")]


def waited_for(status):
    """Whether a process waits for a flock on the file. proc_locks(5) marks a waiter with an arrow."""
    name = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino}"
    lines = Path("/proc/locks").read_text().splitlines()
    return any("->" in line and name in line.split() for line in lines)


def stop_readers_of(path, stack):
    file = stack.enter_context(path.open())
    fcntl.flock(file, fcntl.LOCK_EX)
    return file


def wait_for_a_reader_of(file):
    """Later readers get a copy, and so are not stopped."""
    wait_until(lambda: waited_for(os.fstat(file.fileno())))
    os.replace(shutil.copy(file.name, f"{file.name}.copy"), file.name)


@pytest.fixture
def run(server, bucket):
    run = server.client.create_run(outputs=f"{bucket}/out/::s3://out/")
    assert Signed(run.env, "PUT", "/out/a", b"x").send().status == 200
    return run


def state_after(change, pool, lists):
    """Makes the change while a reader has the run's flock, and is stopped at the run's lists."""
    wait_for_a_reader_of(lists)
    changing = pool.submit(change)
    # This is longer than a mere reader would wait.
    assert not wait([changing], timeout=2).done
    lists.close()
    return changing.result().state


@pytest.mark.parametrize(("change", "state"), CHANGES)
def test_a_listing_that_overlaps_a_seal_makes_no_request_fail(diode, run, change, state):
    folder = diode.own / "state/runs" / run.id
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        record = stop_readers_of(folder / "run.json", stack)
        listing = pool.submit(diode, "runs", "list")
        wait_for_a_reader_of(record)
        run.seal()
        # The reader now learns that the run is running, finds its flock free, and takes it.
        lists = stop_readers_of(folder / "outputs.json", stack)
        record.close()
        assert state_after(getattr(run, change), pool, lists) == state
        assert run.id in listing.result().stdout


@pytest.mark.parametrize(("change", "state"), CHANGES)
def test_a_read_that_finishes_a_failed_seal_makes_no_request_fail(diode, run, change, state):
    folder = diode.own / "state/runs" / run.id
    running = (folder / "run.json").read_bytes()
    run.seal()
    # This is what a seal leaves if it fails at its last step, the saving of the record.
    (folder / "run.json").write_bytes(running)
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        lists = stop_readers_of(folder / "outputs.json", stack)
        reading = pool.submit(run.receipt)
        assert state_after(getattr(run, change), pool, lists) == state
        assert reading.result()["run"] == run.id
