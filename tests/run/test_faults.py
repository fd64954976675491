"""Crashes, full disks, failing servers and rivals. Each has to end with a true receipt and nothing lost."""

import hashlib
import json
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import marker, processes_with, wait_until
from support.diode import python
from support.sweep import CALLS, DISK_FAULTS, REQUEST_FAULTS, RequestFault, at_every_call, strace

RESULTS = {"a": b"frozen", "sub/b": b"b" * 100_000}
PLACES = ["--in=data", "--out=results"]


def job(note=""):
    return f"""
        put("results/a", s3("GET", "data/a").body)
        print("first")
        put("results/sub/b", b"b" * 100_000)
        print("acknowledged")  # {note}
    """


def check_and_finish(diode, was_acknowledged, there, results=RESULTS):
    """What has to hold after any fault. `there()` is what the destination holds."""
    runs = diode.json("runs", "list")["runs"]
    if not was_acknowledged:
        assert there() == {} and all(run["state"] in ("held", "discarded") for run in runs)
        return
    [run] = runs
    receipt = diode.json("runs", "show", run["run"])
    assert receipt["state"] in ("held", "released")
    listed = {output["url"].removeprefix("s3://results/"): output for output in receipt["outputs"]}
    assert {name: output["sha256"] for name, output in listed.items()} == {
        name: hashlib.sha256(body).hexdigest() for name, body in results.items()
    }
    for name, output in listed.items():
        assert output["released"] or receipt["state"] == "held"
        assert there().get(name) in ([results[name]] if output["released"] else [results[name], None])
    diode("runs", "release", run["run"])
    assert there() == results


@pytest.mark.parametrize(("fault", "calls"), DISK_FAULTS)
def test_a_fault_at_every_step_of_a_run(diode, fault, calls):
    """Strikes each thread's first such call, then its second, and so on through freeze, seal and release."""
    diode.write("data/a", "frozen")
    note, endings = marker(), set()
    for one in at_every_call(diode, fault, calls):
        diode.wrapper = one.wrapper
        done = diode("run", "--quiet", *PLACES, "--", *python(job(note)), status=None)
        diode.wrapper = []
        assert one.has_struck or done.returncode == 0
        endings.add(done.returncode)
        wait_until(lambda: not processes_with(note))
        # The supervisor may die with the last line in its hands, but not before the code has printed it.
        was_acknowledged = any(run["outbox"]["objects"] == 2 for run in diode.json("runs", "list")["runs"])
        assert was_acknowledged or "acknowledged" not in done.stdout
        if "first" in done.stdout:
            [run] = diode.json("runs", "list")["runs"]
            assert (
                run["state"] == "released"
                or diode("runs", "cat", run["run"], "s3://results/a").stdout == "frozen"
            )
        check_and_finish(diode, was_acknowledged, lambda: diode.files("results"))

        # Whatever the fault left in the cache, the next run reads the true input.
        shutil.rmtree(diode.cwd / "results", ignore_errors=True)
        assert diode.run("--in=data", code="print(s3('GET', 'data/a').body)").stdout == "b'frozen'\n"
        shutil.rmtree(diode.own)
    assert one.nth > 3 and endings <= {-9, 137, 0, 1, 123, 125}


def test_state_is_on_disk_before_it_is_claimed(diode):
    diode.write("data/a", "frozen")
    log = diode.cwd.parent / "trace"
    diode.wrapper = strace(
        log, "--trace=" + ",".join(CALLS[calls] for calls in ("fsync", "rename", "unlink"))
    )
    diode("run", *PLACES, "--", *python(job()))

    def replaced(name):
        return [r"fsync.*/\.s3diode-.*tmp", rf"rename.*{name}\"", r"fsync"]

    expected = [r"fsync.*blobs/\w+>", r"fsync.*blobs/\w+>", r"fsync.*blobs>", *replaced("sealed.json")]
    expected += [*replaced("outputs.json"), *replaced("run.json"), r"fsync.*/runs>"]  # held
    expected += [*replaced("run.json"), *replaced('"a'), *replaced('"b')]  # releasing
    expected += [*replaced("outputs.json"), *replaced("run.json"), r"unlink.*/blobs>"]  # released
    lines = iter(log.read_text().splitlines())
    for pattern in expected:
        assert any(re.search(pattern, line) for line in lines), pattern


@pytest.mark.parametrize("small", ["cache", "state", "results"])
def test_a_disk_that_is_really_full(diode, small):
    diode.write("data/a", b"frozen" * 20_000)
    folder = (diode.cwd if small == "results" else diode.own) / small
    folder.mkdir(parents=True)
    run = shlex.join([diode.binary, "run", "--receipt=receipt.json", *PLACES, "--", *python(job())])
    script = f"""
        head -c 900000 /dev/zero > {folder}/ballast
        {run}; echo "exit $?"
        rm {folder}/ballast
        {diode.binary} runs list --format json > runs.json
        [ {small} = results ] && {diode.binary} runs release $(ls {diode.own}/state/runs) >&2
        cp -r results saved; :
    """
    done = diode.host("bwrap", "--dev-bind", "/", "/", "--size", 10**6, "--tmpfs", folder, "sh", "-c", script)
    [record] = json.loads((diode.cwd / "runs.json").read_text())["runs"]
    status, state = {"cache": (125, "discarded"), "state": (1, "discarded"), "results": (123, "held")}[small]
    assert f"exit {status}" in done.stdout and record["state"] == state and "space" in done.stderr
    assert diode.files("saved") == ({**RESULTS, "a": b"frozen" * 20_000} if small == "results" else {})


BIG = {"a": b"small", "big": b"b" * (9 << 20)}
WRITE_BIG = "put('results/a', b'small'); put('results/big', b'b' * (9 << 20)); print('acknowledged')"


def in_bucket(bucket):
    return lambda: {key[4:]: body for key, body in bucket.contents("out/").items()}


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("fault", REQUEST_FAULTS)
def test_a_fault_at_every_request_of_a_run(diode, bucket, proxy, fault, is_stored):
    bucket.put("in/a", b"a")
    flags = [f"--in={bucket}/in/", f"--out={bucket}/out/::s3://results/"]
    note = marker()
    # A listing and a fetch, the output's listing, a put, and an upload's start, two parts and end.
    for nth in range(8):
        with (
            RequestFault(proxy, fault, is_stored, nth) as one,
            diode.start("run", *flags, "--", *python(f"{WRITE_BIG}  # {note}")) as process,
        ):
            one.watch(process)
            stdout, stderr = process.communicate(timeout=120)
            wait_until(lambda: not processes_with(note))
        expected = {"kill": -9, "expired": 125 if nth < 2 else 123}.get(fault, 0)
        assert process.returncode == expected, (nth, stderr)
        assert fault != "expired" or "credentials" in stderr, nth
        assert one.has_struck
        check_and_finish(diode, "acknowledged" in stdout, in_bucket(bucket), BIG)
        shutil.rmtree(diode.own)
        for key in ("out/a", "out/big"):
            bucket.s3.delete_object(Bucket=bucket.name, Key=key)


def test_a_server_that_ignores_if_none_match_still_loses_nothing(diode, bucket, proxy):
    bucket.make_public()

    def ignore(request):
        for name in ("if-none-match", "authorization"):
            request.headers.pop(name, None)

    proxy.tamper = ignore
    bucket.put("out/big", b"theirs")
    diode.run(f"--out={bucket}/out/::s3://results/", code=WRITE_BIG, status=123)
    assert bucket.contents() == {"out/big": b"theirs"}
    # The control: this server does replace an object in spite of the header.
    diode.host(*python(f"put('{bucket.name}/out/big', b'ours', If_None_Match='*')"))
    assert bucket.contents() == {"out/big": b"ours"}


def test_many_processes_share_one_cache_while_it_is_being_emptied(diode, bucket):
    for number in range(20):
        bucket.put(f"in/{number}", str(number) * 1000)
    code = f"assert all(s3('GET', f'{bucket.name}/in/{{n}}').body == b'%d' % n * 1000 for n in range(20))"
    commands = [
        ["run", f"--in={bucket}/in/", "--", *python(code)],
        ["gc", "--keep-receipts=0s"],
        ["runs", "list"],
    ]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda command: diode(*command), commands * 8))
    assert diode.json("gc")["unreadable_runs"] == 0


@pytest.mark.parametrize("rival", ["release", "discard"])
def test_two_processes_on_one_run(diode, bucket, proxy, rival):
    for _ in range(4):
        diode.run(
            f"--out={bucket}/{{run}}/::s3://results/", "--hold", code="put('results/a'); put('results/b')"
        )
        commands = [["runs", verb, diode.receipt["run"]] for verb in ("release", rival)]
        proxy.take()
        with ThreadPoolExecutor(2) as pool:
            statuses = [done.returncode for done in pool.map(lambda one: diode(*one, status=None), commands)]
        receipt = diode.json("runs", "show", diode.receipt["run"])
        sent = 2 * (receipt["state"] == "released")
        assert 0 in statuses and receipt["state"] in ("released", "discarded")
        assert (
            len(bucket.contents(receipt["run"])) == [one.method for one in proxy.take()].count("PUT") == sent
        )
