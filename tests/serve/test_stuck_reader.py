"""A reader that takes long over a crashed run holds up others only for a stated time.

A reader takes a shared flock on each stored file, so an exclusive flock stops it during its recovery.
"""

import contextlib
import fcntl
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import wait_until
from support.serve import Signed

# More requests than the server's quick lane has permits.
CROWD = 40


def run_that_wrote(server, bucket, name):
    run = server.client.create_run(outputs=f"{bucket}/out/::s3://out/")
    assert Signed(run.env, "PUT", f"/out/{name}", b"x").send().status == 200
    return run


def is_waited_for(file):
    """proc_locks(5) marks a waiter with an arrow."""
    status = os.fstat(file.fileno())
    name = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino}"
    return any("->" in line and name in line.split() for line in Path("/proc/locks").read_text().splitlines())


@contextlib.contextmanager
def stuck_reader(diode, server, bucket):
    """Gives the id of a crashed run that `runs list` is recovering until the end of the block."""
    run = run_that_wrote(server, bucket, "crashed")
    folder = diode.own / "state/runs" / run.id
    running = (folder / "run.json").read_bytes()
    run.seal()
    # This is what a crash leaves just before the last step of a seal.
    (folder / "run.json").write_bytes(running)
    with open(folder / "outputs.json") as lists:
        fcntl.flock(lists, fcntl.LOCK_EX)
        with diode.start("runs", "list") as reader:
            wait_until(lambda: is_waited_for(lists))
            # Later readers get a copy, and so are not stopped.
            os.replace(shutil.copy(lists.name, f"{lists.name}.copy"), lists.name)
            yield run.id
            lists.close()
            assert reader.wait(60) == 0


def test_readers_report_the_stored_record(diode, server, bucket):
    with stuck_reader(diode, server, bucket) as run:
        for command in ["list"], ["show", run]:
            read = diode("runs", *command, timeout=20)
            assert "running" in read.stdout and f"is recovering run {run}" in read.stderr
        assert diode.json("gc", timeout=20)["live_runs"] == 1
    assert diode.json("runs", "show", run)["state"] == "held"


@pytest.mark.parametrize(("command", "state"), [("discard", "discarded"), ("release", "released")])
def test_a_change_says_that_it_waits_and_can_be_interrupted(diode, server, bucket, command, state):
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        with stuck_reader(diode, server, bucket) as run:
            interrupted = stack.enter_context(diode.start("runs", command, run))
            patient = stack.enter_context(diode.start("runs", command, run))
            for process in interrupted, patient:
                notice = pool.submit(process.stderr.readline).result(20)
                assert f"waiting for the other process that is recovering run {run}" in notice
            interrupted.terminate()
            assert interrupted.wait(20) == -signal.SIGTERM
        assert patient.wait(60) == 0
    assert diode.json("runs", "show", run)["state"] == state


@pytest.mark.slow
def test_changes_give_up_in_the_end_and_leave_the_run_whole(diode, server, bucket):
    with ThreadPoolExecutor(8) as pool, stuck_reader(diode, server, bucket) as run:
        commands = [["discard", run], ["release", run], ["discard", "--state=held"]]
        ends = [pool.submit(diode, "runs", *command, status=125, timeout=60) for command in commands]
        request = pool.submit(server.ask, "POST", f"/v1/runs/{run}/release", {})
        assert all(f"run {run} is in use" in end.result().stderr for end in ends)
        assert request.result(60).status == 409
    assert "out/crashed" not in bucket.contents()
    diode("runs", "release", run)
    assert "out/crashed" in bucket.contents()


def test_requests_for_the_run_hold_up_no_other_run(diode, server, bucket):
    other = run_that_wrote(server, bucket, "other")
    with ThreadPoolExecutor(2 * CROWD + 1) as pool, stuck_reader(diode, server, bucket) as run:
        gets = [pool.submit(server.ask, "GET", f"/v1/runs/{run}") for _ in range(CROWD)]
        lists = [pool.submit(server.ask, "GET", "/v1/runs") for _ in range(CROWD)]
        assert pool.submit(other.release).result(20).state == "released"
        assert {get.result(30).json()["state"] for get in gets} == {"running"}
        assert {listing.result(30).status for listing in lists} == {200}
        # The stored record has no outputs, which must not pass for an empty outbox.
        assert server.ask("GET", f"/v1/runs/{run}/outputs").status == 409
