"""A budget bounds the sum of the capacities of all releases in a period, on every path to a release."""

import contextlib
import datetime
import fcntl
import json
import os
import re
import shutil
import threading
import time

import pytest
from support import PYTHON, ROOT, wait_until
from support.bare import connect
from support.budget import ONE_BIT, account, charged, config, is_held_for_budget, ledger, redate, room_for
from support.diode import PRELUDE, resume
from support.disk import Disk, fill
from support.machine import machine
from support.proxy import error
from support.serve import serve

DAY = 24 * 60 * 60
WRITE = ["touch", "/out/a"]


def each_run(bucket):
    return f"{bucket}/{{run}}/"


def run(diode, file, *flags, status=0, command=WRITE):
    diode.run(f"--config={file}", *flags, command=command, status=status)
    return diode.receipt


def explain(diode, file):
    return diode.json("explain", f"--config={file}")


def seconds_of(text):
    return datetime.datetime.fromisoformat(text).timestamp()


def test_a_budget_ends_the_rounds_of_messages(anyone, bucket, proxy):
    def rounds_that_arrive(bits):
        """Each run answers with one bit of its own."""
        file = config(anyone, each_run(bucket), bits, rules=ONE_BIT)
        arrived = []
        for _ in range(3):
            run(anyone, file, command=["touch", "/out/done"], status=None)
            arrived.append(proxy.take() != [])
        return arrived

    # The control: without a budget, every run gets its message out.
    assert rounds_that_arrive(None) == [True, True, True]
    assert "budget" not in anyone.receipt
    cost = anyone.receipt["capacity_bits"]

    assert rounds_that_arrive(3 * cost - 1) == [True, True, False]
    assert is_held_for_budget(anyone.receipt)
    assert account(anyone.receipt)["left_bits"] == cost - 1
    assert (charged(anyone), anyone.receipt["budget"]["charged_bits"]) == (2 * cost, 0)
    assert anyone("runs", "cat", "last", "s3://data/done").stdout == ""
    anyone("runs", "release", "last", status=123)
    assert proxy.take() == []


def test_the_period_slides_and_the_error_says_when_there_is_room(diode, bucket):
    file = config(diode, each_run(bucket), room_for(2))
    began = time.time()
    run(diode, file)
    ended = time.time()
    redate(diode, -DAY // 2)
    run(diode, file)
    held = run(diode, file, status=123)
    room_at = account(held)["room_at"]
    assert began <= seconds_of(room_at) - DAY // 2 <= ended + 1
    assert room_at in held["error"]["message"]

    # Only the first charge has left the period, so there is room for one release.
    redate(diode, -DAY // 2 - 2)
    shown = account(diode.json("runs", "show", held["run"]))
    assert shown["room_at"] is None and shown["left_bits"] > held["capacity_bits"]
    assert diode.json("runs", "release", held["run"])["state"] == "released"
    run(diode, file, status=123)


def test_there_is_room_from_the_time_that_the_receipt_gives(diode, bucket):
    file = config(diode, each_run(bucket), room_for(1), period="1h")
    run(diode, file)
    held = run(diode, file, status=123)
    soon = int(time.time()) + 2
    redate(diode, soon - int(seconds_of(account(held)["room_at"])))
    wait_until(lambda: diode("runs", "release", held["run"], status=None).returncode == 0)
    assert time.time() >= soon


def test_explain_and_the_receipt_show_what_is_left(diode, bucket, proxy):
    bits = room_for(1)
    file = config(diode, each_run(bucket), bits)
    before = explain(diode, file)
    cost = before["capacity_bits"]
    terms = {"name": "team", "bits": bits, "period_seconds": DAY}
    assert before["budget"]["charge_bits"] == cost
    assert account(before) == terms | {"left_bits": bits, "room_at": None}
    assert not ledger(diode).parent.exists() and proxy.take() == []

    assert account(run(diode, file, "--hold"))["left_bits"] == bits
    words = f"team has {bits - cost} of its {bits} bits in 1d left"
    assert words in diode("runs", "release", "last").stdout
    left = terms | {"left_bits": bits - cost, "room_at": None}
    assert diode.json("runs", "show", "last")["budget"] == {"accounts": [left], "charged_bits": cost}
    assert words in diode("runs", "show", "last", "--format=html").stdout
    room_at = account(explain(diode, file))["room_at"]
    told = diode("explain", f"--config={file}").stdout
    assert f"{words}; there is room for this run from {room_at}" in told


def test_the_name_alone_identifies_an_account(diode, bucket):
    to = each_run(bucket)
    run(diode, config(diode, to, room_for(1), period="1h"))
    diode("gc", "--keep=0")
    run(diode, config(diode, to + "edited/", room_for(1) + 1, file="moved/other.toml"), status=123)

    # A file with a shorter period has room, and does not make the others forget anything.
    redate(diode, -7200)
    run(diode, config(diode, to, room_for(1), period="1h"))
    run(diode, config(diode, to, room_for(2)), status=123)
    run(diode, config(diode, to, room_for(1), name="other"))


def test_the_charge_does_not_depend_on_what_the_code_wrote(diode, bucket, proxy):
    file = config(diode, each_run(bucket), room_for(2))
    large = run(diode, file, command=["sh", "-c", "seq 100000 >/out/a"])
    proxy.take()
    empty = run(diode, file, command=["true"])
    assert [request.is_listing for request in proxy.take()] == [True]
    assert large["budget"]["charged_bits"] == empty["budget"]["charged_bits"] == large["capacity_bits"]
    assert is_held_for_budget(run(diode, file, command=["true"], status=123))
    assert proxy.take() == []


def test_only_what_sends_a_request_is_charged(diode, bucket, proxy):
    file = config(diode, each_run(bucket), 1000, rules=ONE_BIT)
    run(diode, file, command=["sh", "-c", "touch /out/done; false"], status=1)
    diode("runs", "release", "last", "--expect=sha256:" + "0" * 64, status=123)
    diode("runs", "discard", "last")
    assert run(diode, file, status=123)["reason"] == "refused"
    diode("runs", "release", "last", status=123)
    without_outputs = diode.write("none.toml", "budget = { name = 'team', bits = 1, period = '1d' }")
    assert run(diode, without_outputs, command=["true"])["state"] == "released"
    assert (charged(diode), proxy.take()) == (0, [])


def test_each_try_and_each_part_is_charged(diode, bucket, proxy):
    file = config(diode, each_run(bucket), room_for(4))
    proxy.tamper = lambda request: None if request.is_listing else error(403, "AccessDenied")
    failed = run(diode, file, command=["touch", "/out/a", "/out/b"], status=123)
    cost = failed["capacity_bits"]
    assert (failed["reason"], charged(diode)) == ("release-failed", cost)
    proxy.tamper = lambda request: None
    diode("runs", "release", "last", "--only=a")
    assert diode.json("runs", "release", "last")["budget"]["charged_bits"] == 3 * cost
    proxy.take()
    diode("runs", "release", "last")
    assert (charged(diode), proxy.take()) == (3 * cost, [])


@contextlib.contextmanager
def stalled_release(diode, proxy):
    """A release of the last run whose first request has arrived. It is killed afterwards."""
    reached, over = threading.Event(), threading.Event()

    def stall(request):
        reached.set()
        over.wait(60)
        return error(500, "InternalError")

    proxy.tamper = stall
    with diode.start("runs", "release", "last"):
        assert reached.wait(60)
        yield
    over.set()
    proxy.tamper = lambda request: None


def test_a_release_that_is_killed_at_its_first_request_has_been_charged(diode, bucket, proxy):
    file = config(diode, each_run(bucket), room_for(2))
    held = run(diode, file, "--hold")
    with stalled_release(diode, proxy):
        assert charged(diode) == held["capacity_bits"]
        # The account is free again while the release is under way.
        with flock(ledger(diode).parent):
            pass
    assert diode.json("runs", "show", "last")["budget"]["charged_bits"] == held["capacity_bits"]


def test_a_charge_survives_a_power_cut_at_the_first_request(binary, folder, proxy, bucket):
    if not os.path.exists("/dev/loop-control"):
        pytest.skip("this machine has no loop devices to mount a file system image with")
    with machine(binary, folder, proxy.endpoint, "root") as host:
        disk = Disk(host)
        file = config(host, each_run(bucket), room_for(1))
        run(host, file, "--hold")
        with stalled_release(host, proxy):
            disk.cut_power(synced=None)
        assert is_held_for_budget(host.json("runs", "release", "last", status=123))


@contextlib.contextmanager
def flock(folder):
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def test_releases_side_by_side_cannot_overdraw_a_budget(diode, bucket, proxy):
    file = config(diode, each_run(bucket), room_for(2))
    held = [run(diode, file, "--hold") for _ in range(5)]
    with contextlib.ExitStack() as stack:
        # All five are waiting at the account when it becomes free.
        with flock(ledger(diode).parent):
            releases = [stack.enter_context(diode.start("runs", "release", one["run"])) for one in held]
            for release in releases:
                assert "waiting for another process" in release.stderr.readline()
            assert proxy.take() == []
        assert sorted(release.wait(60) for release in releases) == [0, 0, 123, 123, 123]
    assert (len(bucket.contents()), charged(diode)) == (2, 2 * held[0]["capacity_bits"])


def test_a_run_that_could_never_leave_is_refused_before_its_freeze(diode, bucket, proxy):
    bucket.put("in/a", b"input")
    to = f"{bucket}/out/"
    cost = explain(diode, config(diode, to, None, rules=ONE_BIT))["capacity_bits"]
    file = config(diode, to, cost - 1, rules=ONE_BIT)
    assert "more than the whole budget" in diode("explain", f"--config={file}").stdout
    done = diode.run(f"--config={file}", f"--in={bucket}/in/", command=["echo", "ran"], status=125)
    assert f"could send {cost} bits" in done.stderr
    assert (done.stdout, diode.receipt["reason"], proxy.take()) == ("", "not-started", [])

    exact = run(diode, config(diode, to, cost, rules=ONE_BIT), command=["touch", "/out/done"])
    assert account(exact)["left_bits"] == 0


def test_only_a_reviewed_outbox_leaves_past_the_budget(diode, bucket, proxy):
    file = config(diode, each_run(bucket), room_for(1))
    digest = run(diode, file, "--hold")["outbox"]["digest"]
    within = diode.json("runs", "release", "last", "--over-budget", f"--expect={digest}")
    assert "overrides" not in within["budget"]

    held = run(diode, file, status=123)
    digest = held["outbox"]["digest"]
    proxy.take()
    assert "--expect" in diode("runs", "release", "last", "--over-budget", status=125).stderr
    diode("runs", "release", "last", "--over-budget", "--expect=sha256:" + "0" * 64, status=123)
    diode("runs", "release", "last", f"--expect={digest}", status=123)
    assert proxy.take() == []

    done = diode("runs", "release", "last", "--over-budget", f"--expect={digest}")
    assert "the operator let 1 release past the budget" in done.stdout
    overrides = diode.json("runs", "show", "last")["budget"]["overrides"]
    assert (overrides["count"], overrides["digest"]) == (1, digest)
    assert (len(bucket.contents()), charged(diode)) == (2, 2 * held["capacity_bits"])


DAMAGES = {
    "empty": lambda path: path.write_text(""),
    "without charges": lambda path: path.write_text('{"version": 1, "kind": "ledger"}'),
    "missing": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_ledger_holds_runs_and_loses_nothing(diode, bucket, proxy, damage):
    file = config(diode, each_run(bucket), room_for(5))
    run(diode, file)
    backup = ledger(diode).read_text()
    DAMAGES[damage](ledger(diode))
    proxy.take()
    held = run(diode, file, status=123)
    assert is_held_for_budget(held, "damaged") and str(ledger(diode).parent) in held["error"]["help"]
    shown = account(explain(diode, file))
    assert (shown["left_bits"], shown["error"]["code"]) == (None, "damaged")
    diode("runs", "release", "last", "--over-budget", f"--expect={held['outbox']['digest']}", status=123)
    assert proxy.take() == []

    ledger(diode).write_text(backup)
    diode("runs", "release", "last")
    assert charged(diode) == 2 * held["capacity_bits"]


def test_an_account_that_is_gone_holds_its_runs_until_a_new_run_makes_it(diode, bucket):
    file = config(diode, each_run(bucket), room_for(1))
    held = run(diode, file, "--hold")["run"]
    shutil.rmtree(ledger(diode).parent)
    assert is_held_for_budget(diode.json("runs", "release", held, status=123), "damaged")
    run(diode, file, "--hold")
    diode("runs", "release", held)


def test_a_clock_that_goes_back_frees_nothing(diode, bucket):
    file = config(diode, each_run(bucket), room_for(2))
    run(diode, file)
    redate(diode, 10 * DAY)
    run(diode, file)
    run(diode, file, status=123)
    # The clock is right again, and the charge that was made meanwhile has not aged by ten days.
    redate(diode, -10 * DAY)
    assert is_held_for_budget(run(diode, file, status=123))


def test_the_ledger_stays_small_and_forgets_nothing_of_the_period(diode, bucket):
    file = config(diode, each_run(bucket), room_for(2), period="366d")
    run(diode, file, "--hold")
    now = int(time.time())
    dates = [now - 367 * DAY, *range(now - 500 * 3600, now, 3600)]
    charges = [{"first": date, "last": date, "bits": 1} for date in dates]
    ledger(diode).write_text(json.dumps({"version": 1, "kind": "ledger", "charges": charges}))
    cost = diode.json("runs", "release", "last")["capacity_bits"]
    assert len(json.loads(ledger(diode).read_text())["charges"]) == 500
    assert charged(diode) == 500 + cost and ledger(diode).stat().st_size < 40 << 10


def test_a_release_on_a_full_disk_is_charged_or_held(small, bucket, proxy):
    file = config(small, each_run(bucket), room_for(5))
    first, second, third = (run(small, file, "--hold") for _ in range(3))
    for held in first, second:
        fill(small)
        small("runs", "release", held["run"])
    assert account(explain(small, file))["left_bits"] == room_for(5) - 2 * first["capacity_bits"]

    (small.seen / "s3diode/state/budgets/team/ledger.json.spare").unlink()
    fill(small)
    proxy.take()
    assert is_held_for_budget(small.json("runs", "release", third["run"], status=123), "io")
    assert proxy.take() == []
    (small.seen / "ballast").unlink()
    assert small.json("runs", "release", third["run"])["budget"]["charged_bits"] == third["capacity_bits"]


def test_only_a_run_with_a_budget_has_a_format_that_earlier_versions_refuse(diode, bucket):
    def version_of(bits):
        """The version while the code runs, when a crash could leave the run to any s3diode."""
        file = config(diode, each_run(bucket), bits)
        with diode.paused(f"--config={file}", code="put('data/a'); pause()") as process:
            record = diode.own / "state/runs" / diode.receipt["run"] / "run.json"
            version = json.loads(record.read_text())["version"]
            resume(process)
        return version

    assert (version_of(None), version_of(room_for(1))) == (2, 3)


def converse(diode, file, *flags, status=0):
    """One connection that writes an object. Returns all that the model and the code were shown."""
    with connect(diode, f"--config={file}", *flags) as client:
        tools = client.ask("tools/list")
        reply = client.python(PRELUDE + "put('data/a'); print(sorted(os.environ.items()))")
        assert reply["ok"]
        client.close(status)
    shown = json.dumps([tools, reply])
    return shown.replace(diode.receipt["run"], "RUN")


def test_mcp_is_charged_and_tells_the_model_nothing_of_the_budget(diode, bucket, proxy):
    file = config(diode, each_run(bucket), room_for(1))
    with_room = converse(diode, file, "--release-on-close")
    assert charged(diode) == diode.receipt["capacity_bits"]
    proxy.take()
    without_room = converse(diode, file, "--release-on-close", status=123)
    assert is_held_for_budget(diode.receipt) and proxy.take() == []
    assert with_room == without_room and "budget" not in with_room


def test_a_conversation_keeps_its_budgets_and_is_charged_to_all_or_none(diode, bucket, proxy):
    to = each_run(bucket)
    spent = config(diode, to, room_for(1), name="spent", file="spent.toml")
    run(diode, spent)
    before = charged(diode, "spent")
    for file in (
        spent,
        config(diode, to, room_for(1), name="fresh"),
        config(diode, to, None, file="none.toml"),
    ):
        converse(diode, file, "--conversation=chat")
    proxy.take()
    held = diode.json("runs", "release", "chat", status=123)
    assert is_held_for_budget(held) and "budget spent" in held["error"]["message"]
    assert (charged(diode, "fresh"), charged(diode, "spent"), proxy.take()) == (0, before, [])

    # Nothing was sent, so the conversation goes on, and takes the numbers of its new connection.
    converse(diode, config(diode, to, room_for(2), name="spent"), "--conversation=chat")
    cost = diode.json("runs", "release", "chat")["capacity_bits"]
    assert (charged(diode, "fresh"), charged(diode, "spent")) == (cost, before + cost)


def test_the_control_api_is_charged_and_cannot_pass_the_budget(diode, bucket, proxy):
    file = config(diode, each_run(bucket), 50, rules=ONE_BIT)

    cost = explain(diode, file)["budget"]["interpreter_charge_bits"]
    diode.env["PATH"] = os.path.dirname(PYTHON)
    flags = [f"--interpreter=py={file}", f"--allow-out={bucket}/served/"]
    with serve(diode, *flags) as server:

        def written():
            created = server.ask("POST", "/v1/runs", {"interpreter": "py"}).json()
            assert account(created)["left_bits"] is None
            path = f"/v1/runs/{created['run']}"
            assert server.ask("POST", f"{path}/exec", {"language": "shell", "code": ": >/out/done"}).json()[
                "ok"
            ]
            return path

        released = server.ask("POST", f"{written()}/release", {})
        assert (released.status, released.json()["capacity_bits"], charged(diode)) == (200, cost, cost)
        proxy.take()
        path = written()
        answer = server.ask("POST", f"{path}/release", {})
        held = answer.json()
        assert answer.status == 422 and is_held_for_budget(held) and account(held)["room_at"]
        digest = held["outbox"]["digest"]
        assert server.ask("POST", f"{path}/release", {"expect": digest}).status == 422
        assert server.ask("POST", f"{path}/release", {"expect": digest, "over_budget": True}).status == 400

        wider = {"name": "mine", "bits": 1000, "period": "1s"}
        for body in {"interpreter": "py"}, {"output": [{"to": f"{bucket}/served/"}]}:
            assert server.ask("POST", "/v1/runs", body | {"budget": wider}).status == 400

        assert proxy.take() == []

        diode("runs", "release", held["run"], "--over-budget", f"--expect={digest}")
        assert server.ask("GET", path).json()["budget"]["overrides"]["count"] == 1


def test_a_budget_that_is_not_valid_is_refused_with_its_line(diode):
    for budget, words in [
        ("{ bits = 1, period = '1d' }", "budget has no name"),
        ("{ name = 'a', period = '1d' }", "has no bits"),
        ("{ name = 'a', bits = 1 }", "has no period"),
        ("{ name = '../a', bits = 1, period = '1d' }", "is not a name for a budget"),
        (f"{{ name = '{'a' * 129}', bits = 1, period = '1d' }}", "is not a name for a budget"),
        ("{ name = 'a', bits = 0, period = '1d' }", "bits cannot be 0"),
        ("{ name = 'a', bits = -1, period = '1d' }", "out of range"),
        ("{ name = 'a', bits = 1, period = 0 }", "period cannot be 0s"),
        ("{ name = 'a', bits = 1, period = '1500ms' }", "period cannot be 1500ms"),
        ("{ name = 'a', bits = 1, period = '367d' }", "period cannot be 367d"),
        ("{ name = 'a', bit = 1, period = '1d' }", 'did you mean "bits"'),
        ("100", "is not a table"),
    ]:
        diode.write("bad.toml", f"\nbudget = {budget}\n")
        done = diode("explain", "--config=bad.toml", status=125)
        assert "bad.toml:2" in done.stderr and words in done.stderr, done.stderr


def test_the_example_in_the_guide_to_budgets(diode):
    page = (ROOT / "docs/budget.md").read_text()
    file = diode.write("s3diode.toml", re.search(r"```toml\n([^`]*)```", page)[1])
    shown = re.search(r"```text\n([^`]*)\.\.\.\n```", page)[1]
    for status in 0, 0, 123:
        done = diode("run", f"--config={file}", "--", "touch", "/out/spam", status=status)
    varying = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}|\d{4}-\d\d-\d\dT[\d:]{8}Z")
    assert varying.sub("X", done.stderr).startswith(varying.sub("X", shown)), done.stderr
