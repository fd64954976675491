"""A stage that changes, fails or stalls while the code reads from it."""

import itertools
import signal
import threading

import pytest
from support import wait_until
from support.bare import connect
from support.diode import PRELUDE, python, resume
from support.proxy import error
from support.s3 import needs_minio
from support.stage import (
    MIB,
    as_data,
    bytes_asked,
    copied,
    data_seen,
    forward_altered,
    is_block_read,
    random_bytes,
    with_body,
)

pytestmark = needs_minio

BODY = b"frozen " * 30_000
# Reads one input in each way and swallows every error. It prints all that it is told.
READ_IN_EVERY_WAY = """
def tell(answer):
    print(answer.status, answer.getheaders(), answer.body[:400])
tell(s3("GET", "data/a", Range="bytes=0-5"))
tell(s3("GET", "data/a", Range="bytes=140000-140005"))
tell(s3("PUT", "results/copy", x_amz_copy_source="data/a"))
try:
    print(open("/in/data/a", "rb").read(6))
except OSError as error:
    print(error)
put("results/after")
"""
ONE_WAY = {
    "url": "print(s3('GET', 'data/a').status)",
    "file": "os.system('head -c 6 /in/data/a 2>&1 | grep -o Input/output')",
    "copy": "print(s3('PUT', 'results/copy', x_amz_copy_source='data/a').status)",
}
CHANGES = {
    "overwritten": lambda stage, key: stage.put(key, b"?" * len(BODY)),
    "truncated": lambda stage, key: stage.put(key, BODY[:1000]),
    "deleted": lambda stage, key: stage.delete(key),
}


@pytest.fixture
def flags(bucket, stage):
    bucket.put("in/a", BODY)
    return [as_data(bucket), "--out=./results", stage.flag]


def change_copy(stage, how):
    [key] = stage.copies()
    CHANGES[how](stage, key)


def check_only_failures(told, stage, proxy):
    lines = told.splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["500"] * 3 and "Input/output error" in lines[3]
    for secret in (stage.name, "stage", "copies", str(proxy.server_port), "Injected", "??"):
        assert secret not in told


def check_held(diode):
    assert diode.receipt["state"] == "held" and diode.receipt["damaged_input"] == "s3://data/a"
    assert "s3://data/a from the stage" in diode("runs", "release", "last", status=123).stderr
    assert not diode.files("results")


def test_an_untouched_stage_control(diode, flags):
    told = diode.run(*flags, code=READ_IN_EVERY_WAY).stdout
    assert told.count("b'frozen'") == 3
    assert diode.files("results") == {"copy": BODY, "after": b"x"}


@pytest.mark.parametrize(("how", "way"), list(zip(CHANGES, ONE_WAY, strict=True)))
def test_each_way_of_reading_a_changed_copy_holds_the_run_by_itself(diode, stage, flags, how, way):
    with diode.paused(*flags, code=f"pause()\n{ONE_WAY[way]}\nput('results/after')") as run:
        change_copy(stage, how)
        assert resume(run, 125) == ("Input/output\n" if way == "file" else "500\n")
    check_held(diode)
    # As the error's help says, the next run copies the object again.
    assert data_seen(diode, *flags) == {"a": BODY} and copied(diode) == 1


@pytest.mark.parametrize(
    ("how", "ignored"),
    [("overwritten", ["if-match"]), ("truncated", ["if-match"]), ("overwritten", ["if-match", "range"])],
)
def test_a_server_that_ignores_the_condition_gives_no_other_bytes(diode, stage, proxy, flags, how, ignored):
    statuses = []

    def careless(request):
        response = forward_altered(proxy, request, ignored)
        statuses.append(response.status)
        return response

    with diode.paused(*flags, code="pause()" + READ_IN_EVERY_WAY) as run:
        change_copy(stage, how)
        proxy.tamper = careless
        check_only_failures(resume(run, 125), stage, proxy)
    # The control: the server did send the other bytes.
    assert statuses[0] in (200, 206)
    check_held(diode)


def test_a_server_that_ignores_the_range_gives_no_bytes_from_another_offset(diode, proxy, flags):
    proxy.tamper = lambda request: is_block_read(request) and forward_altered(proxy, request, ["range"])
    done = diode.run(
        *flags, code="print(s3('GET', 'data/a', Range='bytes=140001-140005').status)", status=125
    )
    assert done.stdout == "500\n" and "a whole object for a range" in done.stderr


def test_a_copy_that_changes_within_one_answer_cuts_the_answer(diode, bucket, stage, proxy, flags):
    def delay_all_but_the_start(request):
        if is_block_read(request) and not request.headers["range"].startswith("bytes=0-"):
            has_changed.wait(120)
            return forward_altered(proxy, request, ["if-match"])

    bucket.put("in/a", random_bytes(17 * MIB))
    has_changed = threading.Event()
    proxy.tamper = delay_all_but_the_start
    code = """
        connection = http.client.HTTPConnection(*ADDRESS)
        connection.request("GET", "/data/a")
        answer = connection.getresponse()
        pause()
        try:
            answer.read()
        except http.client.IncompleteRead as cut:
            print(b"????????" in cut.partial)
    """
    with diode.paused(*flags, code=code) as run:
        stage.overwrite_copies()
        has_changed.set()
        assert resume(run, 125) == "False\n"


def test_passing_failures_of_the_stage_do_not_reach_the_code(diode, proxy, flags):
    numbers = itertools.count()

    def flaky(request):
        if not is_block_read(request):
            return None
        response = proxy.forward(request)
        match next(numbers):
            case 0:
                return error(500, "InternalError")
            case 1 | 3:
                return error(503, "SlowDown")
            case 2 | 4:
                response.cut_at = len(response.body) // 2
        return response

    proxy.tamper = flaky
    assert diode.run(*flags, code=READ_IN_EVERY_WAY).stdout.count("b'frozen'") == 3
    assert diode.files("results")["copy"] == BODY and next(numbers) > 5


@pytest.mark.parametrize("fault", ["expired", "cut", "short"])
def test_a_lasting_failure_holds_the_run_and_tells_only_the_operator_why(diode, stage, proxy, flags, fault):
    diode.env["AWS_MAX_ATTEMPTS"] = "1"

    def failing(request):
        if not is_block_read(request):
            return None
        if fault == "expired":
            return error(400, "ExpiredToken", f"Injected at {request.target}")
        response = proxy.forward(request)
        if fault == "short":
            return with_body(response, response.body[:-1])
        response.cut_at = 3
        return response

    proxy.tamper = failing
    done = diode.run(*flags, code=READ_IN_EVERY_WAY, status=125)
    check_only_failures(done.stdout, stage, proxy)
    assert fault != "expired" or "ExpiredToken" in done.stderr
    check_held(diode)


@pytest.fixture
def stalled(bucket, proxy):
    """The stage answers no read. The list has the reads that it has got."""
    bucket.put("in/b", b"b")
    reads = []
    has_ended = threading.Event()

    def stall(request):
        if is_block_read(request):
            reads.append(request)
            has_ended.wait()

    proxy.tamper = stall
    yield reads
    has_ended.set()


# The kernel waits for a direct read in another way than for a plain one, and not even SIGKILL ends that wait.
STALLED_READS = """
import threading
put("results/before")
def direct():
    os.system("dd if=/in/data/a of=/dev/null iflag=direct bs=4096 skip=40")
for read in (lambda: s3("GET", "data/b"), lambda: open("/in/data/b", "rb").read(), direct):
    threading.Thread(target=read).start()
"""


def readers_of_stalled_stage(diode, flags):
    return diode.start("run", "--receipt", diode.receipt_path, *flags, "--", *python(STALLED_READS))


@pytest.mark.both_backends
def test_the_timeout_ends_a_run_whose_stage_has_stalled(anyone, flags, stalled):
    with readers_of_stalled_stage(anyone, [*flags, "--timeout=1s"]) as run:
        assert run.wait(40) == 124
    assert anyone.receipt["state"] == "held"


def test_ctrl_c_ends_a_run_whose_stage_has_stalled(diode, flags, stalled):
    with readers_of_stalled_stage(diode, flags) as run:
        # Only the direct read is of the larger input.
        wait_until(lambda: any(bytes_asked(read) > 1 for read in stalled))
        run.send_signal(signal.SIGINT)
        assert run.wait(40) == 130
    assert diode.receipt["state"] == "held"


def test_a_conversation_outlives_a_command_that_waits_for_a_stalled_stage(diode, flags, stalled):
    with connect(diode, *flags, "--timeout=1s") as client:
        assert not client.call("run_shell", command="dd if=/in/data/a iflag=direct bs=4096")["ok"]
        assert client.call("run_shell", command="echo alive")["stdout"] == "alive\n"
        client.close()


def test_a_crash_does_not_lose_that_the_stage_has_changed(diode, stage, flags):
    with diode.paused(*flags, code="pause(); put('results/a'); s3('GET', 'data/a'); pause()") as run:
        change_copy(stage, "overwritten")
        print(file=run.stdin, flush=True)
        wait_until(lambda: "damaged_input" in diode("runs", "show", "last", "--format=json").stdout)
        run.kill()
        run.wait()
    assert "s3://data/a from the stage" in diode("runs", "release", "last", status=123).stderr
    assert not diode.files("results")


def test_a_conversation_that_has_met_a_changed_copy_is_never_released(diode, stage, proxy, flags):
    with connect(diode, *flags, "--conversation=chat") as client:
        assert client.python("1")["ok"]
        change_copy(stage, "overwritten")
        reply = client.python(PRELUDE + READ_IN_EVERY_WAY)
        check_only_failures(reply["stdout"], stage, proxy)
        assert stage.name not in str(reply)
        client.close(125)
    # The next connection has a good copy again, but the outputs of the first one are still there.
    with connect(diode, *flags, "--conversation=chat") as client:
        reply = client.call("run_shell", command="head -c 6 /in/data/a")
        assert reply["stdout"] == "frozen" and stage.name not in str(reply)
        client.close(125)
    check_held(diode)


def test_a_conversation_is_not_told_where_its_stage_is(diode, stage, proxy, flags):
    """What the client is told can end up in the code that it writes."""
    proxy.tamper = lambda request: forward_altered(proxy, request, ["x-amz-copy-source-if-match"])
    with connect(diode, *flags) as client:
        told = [client.ask("tools/list"), client.python("1"), client.call("list_inputs")]
        assert stage.name not in str(told)
        # The control: the operator gets a notice that names the stage.
        assert f"copies to the stage {stage.url}" in client.close()[1]
