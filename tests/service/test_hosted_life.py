"""How a hosted conversation ends: by its timers, by a request, or with its sandbox."""

import os
import signal

import pytest
from support import wait_until
from support.disk import fill
from support.hosting import Replica, interpreter, names, places


@pytest.fixture
def text(bucket):
    bucket.put("in/a", b"input")
    return places(f"{bucket}/in/", f"{bucket}/out/{{run}}/")


@pytest.mark.both_backends
def test_a_seal_flushes_python_and_a_release_sends_its_outputs(anyone, bucket, text):
    with Replica(anyone, interpreter(anyone, text)) as replica:
        run = replica.create()
        replica.python(run, "file = open('/out/copy', 'w'); file.write(open('/in/data/a').read())")
        assert replica.metric('conversations{interpreter="py"}') == 1
        sealed = replica.seal(run)
        assert (sealed["state"], sealed["reason"]) == ("held", "hold")
        assert sealed["interpreter"]["ended"] == "asked"
        assert replica.send(run, "1").status == 410
        assert replica.processes() == [] and names(anyone) == []
        assert replica.metric('conversations{interpreter="py"}') == 0
        assert replica.release(run)["state"] == "released"
        events = [line["message"] for line in replica.server.log() if line.get("run") == run]
    assert [event for event in events if event != "audit"] == ["run created", "run sealed", "run released"]
    assert bucket.contents() == {"in/a": b"input", f"out/{run}/copy": b"input"}


def test_a_running_command_is_not_idle_and_each_timer_is_named(diode, text):
    idle = interpreter(diode, text, name="idle", idle_timeout="3s")
    brief = interpreter(diode, text, name="brief", lifetime="4s")
    with Replica(diode, idle, brief) as replica:
        busy = replica.create("brief")
        interrupted = replica.pool.submit(replica.send, busy, "import time; time.sleep(600)")
        run = replica.create("idle")
        replica.shell(run, "sleep 3.6; echo late > /out/late")

        receipt = replica.held(busy)
        assert (receipt["reason"], receipt["interpreter"]["ended"]) == ("timeout", "lifetime")
        # On a slow machine, the lifetime is over before the cell begins.
        assert interrupted.result().status == 410 or not interrupted.result().json()["ok"]
        receipt = replica.held(run)
        assert (receipt["reason"], receipt["interpreter"]["ended"]) == ("timeout", "idle-timeout")
        assert [output["url"] for output in receipt["outputs"]] == ["s3://results/late"]
        late = replica.send(run, "1")
        assert late.status == 410 and "idle for 3s" in late.json()["message"]
        assert replica.metric('conversation_events_total{interpreter="idle",event="idle_timeout"}') == 1
        assert names(diode) == []


@pytest.mark.both_backends
def test_a_seal_interrupts_a_command_and_no_reader_sees_half_of_it(diode, text):
    with Replica(diode, interpreter(diode, text)) as replica:
        run = replica.create()
        running = replica.begin_endless_cell(run)
        waiting = replica.pool.submit(replica.send, run, "open('/out/never', 'w')")
        sealing = replica.pool.submit(replica.seal, run)
        while not sealing.done():
            assert replica.outputs(run) == ["s3://results/began"]
            assert replica.server.ask("GET", f"/v1/runs/{run}/output?url=s3://results/began").body == b"x"
        assert sealing.result()["reason"] == "interrupted"
        assert replica.outputs(run) == ["s3://results/began"]
        assert not running.result().json()["ok"] and waiting.result().status == 410


def test_a_discard_collects_and_keeps_nothing(diode, text):
    (diode.cwd / "disk").mkdir()
    with Replica(diode, interpreter(diode, 'scratch = "disk"\n' + text)) as replica:
        run = replica.create()
        replica.shell(run, "echo kept > notes")
        running = replica.begin_endless_cell(run)
        receipt = replica.delete(run)
        assert (receipt["state"], receipt["outputs"], receipt["work_files"]) == ("discarded", [], [])
        assert replica.metric("seal_seconds_count") == 0
        assert replica.metric('run_events_total{event="discarded"}') == 1
        assert running.result().status == 200 and replica.processes() == []
        assert names(diode) == [] and list(diode.own.glob("**/work/*")) == []
        wait_until(lambda: list((diode.cwd / "disk").iterdir()) == [])


def test_a_dead_sandbox_is_sealed_and_frees_its_permit(diode, text):
    with Replica(diode, interpreter(diode, text, max_open=1)) as replica:
        run = replica.create()
        replica.shell(run, "echo made > /out/made")
        assert replica.try_to_create().status == 429
        os.kill(replica.processes()[0], signal.SIGKILL)
        receipt = replica.held(run)
        assert (receipt["reason"], receipt["interpreter"]["ended"]) == ("crashed", "sandbox-died")
        assert replica.outputs(run) == ["s3://results/made"]
        assert replica.python(replica.create(), "1") == "1"


def test_a_seal_that_fails_says_so_and_the_conversation_stays_ended(small, bucket, text):
    limits = '[limits]\nmax_outbox_size = "8MiB"\nmax_work_size = "8MiB"\n'
    with Replica(small, interpreter(small, text + limits), "--max-outbox-size=1MiB") as replica:
        run = replica.create()
        # The lists of this many outputs do not fit into the room that a run keeps for its seal.
        replica.shell(run, "cd /out; for n in $(seq 600); do echo $n > output-number-$n; done")
        fill(small)
        failed = replica.server.ask("POST", f"/v1/runs/{run}/seal")
        assert (failed.status, failed.json()["code"]) == (500, "io")
        assert replica.metric('conversation_events_total{interpreter="py",event="end_failed"}') == 1
        replica.stop(signal.SIGKILL)
        (small.seen / "ballast").unlink()
        replica.start()
        assert replica.send(run, "1").status == 410
        # The run was sealed from its log, as after a crash, so it needs a review.
        path = f"/v1/runs/{run}/release"
        digest = replica.ask("POST", path, {}, 409)["outbox"]["digest"]
        assert replica.ask("POST", path, {"expect": digest})["outbox"]["released"] == 600
