"""Servers that throttle, or that refuse a write which has lost a race.

Sources: the S3 user guide's "Best practices design patterns: optimizing Amazon S3 performance" for
503 SlowDown, and `IfNoneMatch` of PutObject and CompleteMultipartUpload in botocore's model for the 409.
"""

import collections
import itertools
import signal
import threading

import pytest
from support import wait_until
from support.places import changes, outcome
from support.proxy import error

SLOW_DOWN = error(503, "SlowDown")
RACE = error(409, "ConditionalRequestConflict")
OBJECTS = {f"{number:03}": b"%d" % number for number in range(200)}
WRITE_LARGE = "put('data/large', b'b' * (9 << 20))"


def held(prefix, flag, code):
    prefix.diode.run(flag, "--hold", code=code)
    return prefix.diode.receipt["run"]


def freeze(prefix, **options):
    return prefix.diode("freeze", f"--in={prefix.location}", "--lock=lock", **options)


def transfer(prefix, proxy, stage, tamper):
    """Freezes or releases OBJECTS, while `tamper` answers the requests for objects."""
    if stage == "freeze":
        prefix.change(OBJECTS)
    else:
        run = held(prefix, prefix.out, changes(OBJECTS))
    proxy.tamper = lambda request: None if request.is_listing else tamper(request)
    if stage == "freeze":
        freeze(prefix)
    else:
        prefix.diode("runs", "release", run)
        assert prefix.contents() == OBJECTS


def each_object_once(keys):
    return sorted(keys) == [f"data/{name}" for name in OBJECTS]


@pytest.mark.parametrize("stage", ["freeze", "release"])
def test_ten_seconds_of_throttling_are_outlasted(prefix, proxy, stage):
    refused, accepted = [], []

    def outage(request):
        if not refused or request.arrived < refused[0].arrived + 10:
            refused.append(request)
            return SLOW_DOWN
        accepted.append(request.key)

    transfer(prefix, proxy, stage, outage)
    assert each_object_once(accepted)
    # If all 128 requests stayed under way with the same pauses, there would be about 3,000.
    assert len(refused) < 1500


@pytest.mark.parametrize("stage", ["freeze", "release"])
def test_a_limit_of_150_requests_a_second_is_kept_to(prefix, proxy, stage):
    accepted, lock = [], threading.Lock()

    def limit(request):
        with lock:
            if len(accepted) >= 15 and request.arrived < accepted[-15].arrived + 0.1:
                return SLOW_DOWN
            accepted.append(request)

    prefix.diode.env["AWS_MAX_ATTEMPTS"] = "1"
    transfer(prefix, proxy, stage, limit)
    assert each_object_once(request.key for request in accepted)


def test_more_requests_are_sent_at_once_when_the_throttling_is_over(prefix, proxy):
    """The throttled listing lowers the limit to one. Later, four downloads have to meet at the server."""
    prefix.change(OBJECTS)
    numbers, meeting = itertools.count(), threading.Barrier(4)

    def throttle_then_meet(request):
        number = next(numbers)
        if number < 8:
            return SLOW_DOWN
        if 100 <= number < 104:
            meeting.wait(20)

    proxy.tamper = throttle_then_meet
    freeze(prefix)
    assert not meeting.broken and len(proxy.requests) == 8 + 1 + len(OBJECTS)


def test_many_other_failures_do_not_use_up_a_shared_budget(prefix, proxy):
    tries = collections.Counter()

    def fail_twice(request):
        tries[request.key] += 1
        return error(500, "InternalError") if tries[request.key] <= 2 else None

    transfer(prefix, proxy, "freeze", fail_twice)
    assert set(tries.values()) == {3}


@pytest.mark.parametrize(
    "refusal", [SLOW_DOWN, error(429, "TooManyRequests"), error(400, "KMS.ThrottlingException")]
)
def test_each_step_of_an_upload_in_parts_outlasts_throttling(prefix, proxy, refusal):
    run = held(prefix, prefix.out, WRITE_LARGE)
    tries = collections.Counter()

    def refuse_twice(request):
        tries[request.target] += 1
        return refusal if tries[request.target] <= 2 else None

    proxy.tamper = refuse_twice
    prefix.diode.env["AWS_MAX_ATTEMPTS"] = "1"
    prefix.diode("runs", "release", run)
    assert prefix.contents() == {"large": b"b" * (9 << 20)}


def test_throttling_does_not_use_up_the_tries_for_other_failures(prefix, proxy):
    prefix.change({"a": b"a"})
    faults = [SLOW_DOWN, error(500, "InternalError"), SLOW_DOWN] * 3
    proxy.tamper = lambda request: faults.pop() if faults else None
    freeze(prefix)
    assert faults == []


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_endless_throttling_holds_the_run_once_the_patience_is_over(prefix, proxy, method):
    prefix.change({"a": b"old"})
    run = held(prefix, prefix.update, changes({"a": b"new" if method == "PUT" else None}))
    proxy.tamper = lambda request: SLOW_DOWN if request.method == method else None
    prefix.diode.env["S3DIODE_PATIENCE"] = "2"
    stderr = prefix.diode("runs", "release", run, status=123).stderr
    assert "every request was throttled for 2 s" in stderr and "S3DIODE_PATIENCE" in stderr
    assert prefix.contents() == {"a": b"old"}

    proxy.tamper = lambda request: None
    prefix.diode("runs", "release", run)
    assert prefix.contents() == ({"a": b"new"} if method == "PUT" else {})


@pytest.mark.parametrize("throttled", ["listing", "download", "upload"])
def test_a_throttled_run_can_be_interrupted(diode, prefix, proxy, throttled):
    prefix.change({"a": b"old"})
    refused = []

    def throttle(request):
        kind = "upload" if request.method == "PUT" else "listing" if request.is_listing else "download"
        if kind == throttled:
            refused.append(request)
            return SLOW_DOWN

    proxy.tamper = throttle
    with diode.start("run", prefix.update, "--", "sh", "-c", "echo new >/out/a") as process:
        wait_until(lambda: len(refused) > 6 or process.poll() is not None)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 128 + signal.SIGTERM, process.stderr.read()
    assert prefix.contents() == {"a": b"old"}


@pytest.mark.parametrize("writer", ["this run", "another", "another with the same bytes"])
def test_a_throttled_write_keeps_its_condition(prefix, proxy, writer):
    """A proxy passes on the first try and answers 503, or another writer comes while S3 says SlowDown."""
    theirs = b"theirs" if writer == "another" else b"ours"
    prefix.change({"a": b"old"})
    run = held(prefix, prefix.update, changes({"a": b"ours"}))
    puts = []

    def throttle(request):
        if request.method != "PUT":
            return None
        puts.append(request)
        if len(puts) == 1 and writer == "this run":
            proxy.forward(request)
            return error(503, "ServiceUnavailable")
        if len(puts) == 1:
            prefix.change({"a": theirs})
        return SLOW_DOWN if len(puts) <= 6 else None

    proxy.tamper = throttle
    receipt = prefix.diode.json("runs", "release", run, status=None)
    assert len(puts) == 7 and len({put.headers["if-match"] for put in puts}) == 1
    if writer == "this run":
        assert receipt["state"] == "released" and prefix.contents() == {"a": b"ours"}
    else:
        assert outcome(receipt) == ("held", "conflict") and prefix.contents() == {"a": theirs}


@pytest.mark.parametrize("failure", [SLOW_DOWN, error(500, "InternalError")])
def test_a_repeated_delete_spares_an_object_that_was_replaced_meanwhile(prefix, proxy, failure):
    """MinIO ignores If-Match on a delete, so only a new HEAD can show the replacement."""
    prefix.change({"a": b"old"})
    run = held(prefix, prefix.update, changes({"a": None}))
    deletes = itertools.count()

    def throttle(request):
        if request.method == "DELETE" and next(deletes) == 0:
            prefix.change({"a": b"theirs"})
            return failure

    proxy.tamper = throttle
    assert outcome(prefix.diode.json("runs", "release", run, status=123)) == ("held", "conflict")
    assert prefix.contents() == {"a": b"theirs"}


def test_what_the_code_asked_does_not_change_the_throttled_requests(prefix, proxy):
    def requests(code):
        prefix.reset({})
        tries = collections.Counter()

        def refuse_three_times(request):
            tries[request.target] += 1
            return SLOW_DOWN if tries[request.target] <= 3 else None

        proxy.tamper = refuse_three_times
        prefix.diode.run(prefix.out, code=code + changes({"a": b"a", "b": b"b"}))
        return [(one.method, one.target, sorted(one.headers), one.body) for one in proxy.take()]

    quiet = requests("")
    assert len(quiet) == 12
    assert requests("s3('GET', 'data/secret'); s3('GET', 'data?list-type=2&prefix=x')\n") == quiet


@pytest.mark.parametrize("change", [{"b": b"new"}, {"a": b"new"}, {"a": None}])
def test_a_write_that_lost_a_race_is_sent_again(prefix, proxy, change):
    prefix.change({"a": b"old"})
    races = [RACE, RACE]
    proxy.tamper = lambda request: races.pop() if request.method in ("PUT", "DELETE") and races else None
    prefix.diode.run(prefix.update, code=changes(change))
    assert races == []
    assert prefix.contents() == {name: body for name, body in ({"a": b"old"} | change).items() if body}


def test_the_winner_of_a_race_is_not_taken_for_this_run(prefix, proxy):
    """Two runs that both raise a counter write the same bytes, and only one of them may count."""
    prefix.change({"counter": b"1"})
    puts = itertools.count()

    def race(request):
        if request.method == "PUT" and next(puts) == 0:
            prefix.change({"counter": b"2"})
            return RACE

    proxy.tamper = race
    prefix.diode.run(prefix.update, code=changes({"counter": b"2"}), status=123)
    assert outcome(prefix.diode.receipt) == ("held", "conflict") and next(puts) == 2


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_a_write_that_always_loses_is_sent_six_times(prefix, proxy, method):
    prefix.change({"a": b"old"})
    proxy.tamper = lambda request: RACE if request.method == method else None
    prefix.diode.run(prefix.update, code=changes({"a": b"new" if method == "PUT" else None}), status=123)
    assert [request.method for request in proxy.requests].count(method) == 6


def test_an_upload_in_parts_that_lost_a_race_starts_anew_in_the_next_release(prefix, proxy):
    proxy.tamper = lambda request: RACE if "if-none-match" in request.headers else None
    prefix.diode.run(prefix.out, code=WRITE_LARGE, status=123)
    assert [request.method for request in proxy.take()].count("DELETE") == 3
    proxy.tamper = lambda request: None
    prefix.diode("runs", "release", prefix.diode.receipt["run"])
    assert prefix.contents() == {"large": b"b" * (9 << 20)}
