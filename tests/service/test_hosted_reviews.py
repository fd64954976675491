"""A hosted conversation that did not end in good order needs a review, whatever happens to it next."""

import signal

import pytest
from support import wait_until
from support.hosting import Replica, interpreter, names
from support.proxy import error


def assert_needs_review(replica, run):
    receipt = replica.ask("POST", f"/v1/runs/{run}/release", {}, 409)
    assert "half written" in receipt["error"]["message"]
    return receipt


@pytest.fixture
def replica(diode, bucket):
    with Replica(
        diode, interpreter(diode, f'[[output]]\nto = "{bucket}/out/"\nas = "s3://results/"')
    ) as replica:
        yield replica


@pytest.mark.parametrize(("how", "reason"), [(signal.SIGTERM, "interrupted"), (signal.SIGKILL, "crashed")])
def test_only_a_finished_command_makes_up_for_one_that_a_restart_cut(replica, bucket, how, reason):
    looked_at, restarted_again, mended = runs = [replica.create() for _ in range(3)]
    for run in runs:
        replica.begin_endless_cell(run)
    replica.restart(how)
    for run in runs:
        replica.ask("GET", f"/v1/runs/{run}/preview")
        assert "suspended" not in replica.receipt(run)["interpreter"]
    assert assert_needs_review(replica, looked_at)["reason"] == reason
    replica.python(mended, "1")

    replica.restart()
    assert assert_needs_review(replica, restarted_again)["reason"] == reason
    assert bucket.contents() == {}
    assert "unfinished" not in replica.release(mended)
    assert bucket.contents() == {"out/began": b"x"}


def test_abandoning_marks_a_conversation_in_any_state(diode, replica):
    suspended, changed, crowded = (replica.create() for _ in range(3))

    def abandon(run):
        receipt = replica.ask("POST", f"/v1/runs/{run}/abandon")
        assert (receipt["reason"], receipt["interpreter"]["ended"]) == ("interrupted", "abandoned")
        assert_needs_review(replica, run)
        audited = [line for line in replica.server.log() if line.get("action") == "seal"]
        assert audited[-1]["run"] == run

    replica.begin_endless_cell(crowded)
    waiting = [replica.pool.submit(replica.send, crowded, "1") for _ in range(64)]
    wait_until(lambda: any(answer.done() for answer in waiting))
    abandon(crowded)

    replica.restart()
    abandon(suspended)
    # This conversation cannot resume, since its interpreter now has other places.
    replica.stop()
    replica.start(interpreter(diode))
    abandon(changed)
    assert replica.metric('conversation_events_total{interpreter="py",event="resume_failed"}') == 0
    assert names(diode) == []


def test_a_failed_or_partial_release_leaves_the_need_for_a_review(replica, bucket, proxy):
    run = replica.create()
    replica.shell(run, "touch /out/a /out/b")
    digest = replica.ask("POST", f"/v1/runs/{run}/abandon")["outbox"]["digest"]
    path = f"/v1/runs/{run}/release"

    proxy.tamper = lambda request: error(403, "AccessDenied")
    assert replica.ask("POST", path, {"expect": digest}, 502)["reason"] == "release-failed"
    proxy.tamper = lambda request: None
    assert_needs_review(replica, run)
    replica.ask("POST", path, {"expect": digest, "only": ["a"]})
    replica.restart()
    assert assert_needs_review(replica, run)["unfinished"] == "interrupted"
    assert list(bucket.contents()) == ["out/a"]
    assert replica.ask("POST", path, {"expect": digest})["state"] == "released"


def test_a_refused_release_on_the_host_ends_a_suspended_conversation(diode):
    flag = interpreter(diode, '[[output]]\nto = "results"\nallow = { name = "good" }')
    with Replica(diode, flag) as replica:
        refused, untouched = replica.create(), replica.create()
        replica.shell(refused, "touch /out/bad")
        replica.stop()
        diode("runs", "release", refused, status=123)
        assert names(diode) == [untouched]
        replica.start()
        assert [replica.send(run, "1").status for run in (refused, untouched)] == [410, 200]
        assert replica.receipt(refused)["interpreter"]["ended"] == "asked"
