"""The freeze that the conversations of one interpreter share."""

import threading

from support import wait_until
from support.hosting import Replica, interpreter, places
from support.proxy import error


def listings(requests):
    return [request for request in requests if request.is_listing]


def test_conversations_share_one_freeze_and_one_lock(diode, bucket, proxy):
    bucket.put("a", b"old")
    # The output is inside the input, so earlier conversations' results have to be left out.
    flag = interpreter(diode, places(f"{bucket}/", f"{bucket}/out/{{run}}/"))
    with Replica(diode, flag) as replica:
        assert proxy.take() == []
        runs = list(replica.pool.map(lambda _: replica.create(), range(3)))
        assert replica.metric("freeze_seconds_count") == 1
        assert listings(proxy.take())

        bucket.put("a", b"new")
        runs.append(replica.create())
        assert proxy.take() == []
        assert len({path.stat().st_ino for path in diode.own.glob("**/inputs.lock")}) == 1
        for run in runs[:2]:
            replica.shell(run, "cp /in/data/a /out/copy")
            replica.release(run)
        assert bucket.contents() == {"a": b"new"} | {f"out/{run}/copy": b"old" for run in runs[:2]}

        replica.restart()
        proxy.take()
        assert [replica.shell(run, "cat /in/data/*") for run in runs[2:]] == ["old", "old"]
        assert proxy.take() == []
        assert replica.shell(replica.create(), "ls /in/data; cat /in/data/a") == "a\nnew"


def test_a_freeze_is_shared_only_for_the_stated_time(diode, bucket):
    text = places(f"{bucket}/in/", f"{bucket}/out/")
    flags = [interpreter(diode, text, name=time, share_freeze=time) for time in ("0s", "1s")]
    with Replica(diode, *flags) as replica:
        for name in "0s", "1s":
            bucket.put("in/a", b"old")
            first = replica.create(name)
            bucket.put("in/a", b"new")
            if name == "1s":
                wait_until(lambda: list(diode.own.glob("**/freezes/*/inputs.lock")) == [])
            assert replica.shell(replica.create(name), "cat /in/data/a") == "new"
            assert replica.shell(first, "cat /in/data/a") == "old"


def test_a_release_to_an_updated_place_ends_the_sharing(diode, bucket):
    bucket.put("log/lines", b"")
    with Replica(diode, interpreter(diode, f'[[update]]\nto = "{bucket}/log/"')) as replica:
        for word in "api", "command", "last":
            run = replica.create()
            replica.delete(replica.create())
            replica.shell(run, f"echo {word} >> /out/lines")
            if word == "command":
                replica.seal(run)
                diode("runs", "release", run)
            else:
                replica.release(run)
        assert replica.metric("freeze_seconds_count") == 3
    assert bucket.contents() == {"log/lines": b"api\ncommand\nlast\n"}


def test_a_stalled_freeze_holds_up_no_other_interpreter_and_fails_once(diode, bucket, proxy):
    bucket.put("slow/a", b"slow")
    bucket.put("quick/a", b"quick")
    flags = [interpreter(diode, f'[[input]]\nfrom = "{bucket}/{name}/"', name) for name in ("slow", "quick")]
    may_answer = threading.Event()

    def stall(request):
        if "slow" in request.target:
            may_answer.wait(60)
            return error(403, "AccessDenied")
        return None

    proxy.tamper = stall
    with Replica(diode, *flags) as replica:
        waiting = [replica.pool.submit(replica.try_to_create, "slow") for _ in range(12)]
        wait_until(lambda: replica.metric('conversations{interpreter="slow"}') == 12)
        assert replica.shell(replica.create("quick"), "cat /in/*/quick/a") == "quick"
        may_answer.set()
        assert {answer.result().status for answer in waiting} == {502}
        assert replica.metric('run_events_total{event="freeze_failed"}') == 1
        assert replica.metric('conversations{interpreter="slow"}') == 0

        proxy.tamper = lambda request: None
        assert replica.shell(replica.create("slow"), "cat /in/*/slow/a") == "slow"
