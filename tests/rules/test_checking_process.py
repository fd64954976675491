"""Typed outputs are checked in a confined process with limits, and discarding checks nothing."""

import contextlib
import json
import os
import shutil
import signal
import struct
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import peak_memory, wait_until
from support.bare import connect
from support.diode import PRELUDE
from support.serve import Signed, serve

NAME = "/.s3diode/checker"
MIB = 1 << 20
SMALL_OBJECTS = b"[" + b'{"a":0},' * 2_000_000 + b"0]"
# Checking the zeros against this schema takes 10 billion comparisons.
SLOW_SCHEMA = {"allOf": [{"items": {"minimum": -bound}} for bound in range(5000)]}
ZEROS = b"[" + b"0," * 2_000_000 + b"0]"
SLOW_RULES = [{"name": "b.json", "schema": SLOW_SCHEMA}, {"name": "*.json", "schema": {"type": "integer"}}]
ANY_JSON = [{"name": "*.json", "schema": {}}]
CONFIG = """
[[output]]
to = "./results"
allow = [{name = "*.json", schema = "schema.json"}, {name = "*.txt"}]
"""


def cap(diode, limit):
    """Each of the host's threads reserves address space, so their number must not depend on the machine."""
    diode.env.update(TOKIO_WORKER_THREADS="2", RAYON_NUM_THREADS="2", MALLOC_ARENA_MAX="1")
    diode.wrapper = ["prlimit", limit]


def served(diode, bucket):
    return serve(diode, f"--allow-out={bucket}/out/")


def open_run(server, bucket, rules, **objects):
    output = {"to": f"{bucket}/out/", "as": "s3://results/", "allow": rules}
    created = server.ask("POST", "/v1/runs", {"output": [output]})
    assert created.status == 201, created.body
    run = created.json()
    for name, body in objects.items():
        assert Signed(run["env"], "PUT", "/results/" + name.replace("_", "."), body).send().status == 200
    return run["run"]


def seal(server, run):
    sealed = server.ask("POST", f"/v1/runs/{run}/seal")
    assert sealed.status == 200, sealed.body
    return sealed.json()


def violations(receipt):
    return {one["url"].rpartition("/")[2]: one["message"] for one in receipt["violations"]}


def formats(receipt):
    return [output.get("format") for output in receipt["outputs"]]


def children(server):
    found = []
    for path in Path(f"/proc/{server.process.pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += map(int, path.read_text().split())
    return found


def busy_checker(server, other_than=None):
    """The server's checking process, once it has read the 4 MB of zeros and is parsing them."""

    def find():
        for pid in children(server):
            with contextlib.suppress(OSError):
                is_checker = Path(f"/proc/{pid}/cmdline").read_bytes().startswith(NAME.encode())
                if pid != other_than and is_checker and peak_memory(pid) > 48 * MIB:
                    return pid

    return wait_until(find)


def traced(diode):
    """Returns a function that counts the checking processes that s3diode has started."""
    log = diode.cwd / "trace"
    diode.wrapper = ["strace", "-f", "-b", "execve", "-qq", "--trace=execve", "-o", log]
    return lambda: log.read_text().count(f'["{NAME}"')


@pytest.fixture
def config(diode):
    diode.write("schema.json", json.dumps({"type": "integer"}))
    return f"--config={diode.write('c.toml', CONFIG)}"


def test_16_mb_of_small_objects_pass_under_a_cap_of_1_gib(diode, bucket):
    cap(diode, f"--as={1024 * MIB}")
    with served(diode, bucket) as server:
        run = open_run(server, bucket, ANY_JSON, a_json=SMALL_OBJECTS)
        receipt = seal(server, run)
        assert (violations(receipt), formats(receipt)) == ({}, ["json"])
        assert receipt["outputs"][0]["bytes"] == len(SMALL_OBJECTS) + 1
        assert peak_memory(server.process.pid) < 200 * MIB
        assert children(server) == []


@pytest.mark.parametrize("command", ["serve", "runs list", "gc", "runs discard last"])
def test_every_command_survives_a_crashed_run_with_that_output(diode, bucket, command):
    cap(diode, f"--as={1024 * MIB}")
    with served(diode, bucket) as server:
        run = open_run(server, bucket, ANY_JSON, a_json=SMALL_OBJECTS)
    if command == "serve":
        with served(diode, bucket):
            pass
    else:
        diode(*command.split())
    receipt = diode.json("runs", "show", run)
    expected = ("discarded", []) if "discard" in command else ("held", ["json"])
    assert (receipt["state"], formats(receipt)) == expected


def png(width, height):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0))
    rows = zlib.compress(bytes((width // 8 + 1) * height))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def test_an_output_past_the_memory_limit_is_the_only_violation(diode, bucket):
    """The image has 200 MB of pixels. The checking process takes on the lower limit of s3diode."""
    rules = [*ANY_JSON, {"name": "*.png", "format": "png"}]
    with served(diode, bucket) as server:
        run = open_run(server, bucket, rules, a_json=b" 1", b_png=png(8000, 6250), c_png=png(8, 8))
    cap(diode, f"--as={192 * MIB}")
    receipt = diode.json("runs", "show", run)
    assert violations(receipt) == {"b.png": "checking it takes more than the limit of 192 MiB of memory"}
    assert formats(receipt) == ["json", None, "png"]


def test_an_output_past_the_time_limit_is_the_only_violation(diode, bucket):
    with served(diode, bucket) as server:
        run = open_run(server, bucket, SLOW_RULES, b_json=ZEROS, c_json=b" 1", d_json=b"0.5")
    # A large schema takes s3diode itself some time to compile, so the limit leaves room for that.
    cap(diode, "--cpu=6")
    receipt = diode.json("runs", "show", run)
    found = violations(receipt)
    assert found.pop("b.json") == "checking it takes more than the limit of 5 seconds of processor time"
    assert list(found) == ["d.json"] and "breaks the schema" in found["d.json"]
    assert formats(receipt) == [None, "json", None]


def test_the_process_is_confined_and_its_death_refuses_one_output(anyone, bucket):
    with served(anyone, bucket) as server, ThreadPoolExecutor() as pool:
        run = open_run(server, bucket, SLOW_RULES, a_json=b" 1", b_json=ZEROS, c_json=b" 2")
        sealing = pool.submit(seal, server, run)
        first = busy_checker(server)
        status = Path(f"/proc/{first}/status").read_text()
        limits = [line.split() for line in Path(f"/proc/{first}/limits").read_text().splitlines()]
        score = Path(f"/proc/{first}/oom_score_adj").read_text()
        # A process that is killed gets a second try.
        os.kill(first, signal.SIGKILL)
        os.kill(busy_checker(server, other_than=first), signal.SIGKILL)
        receipt = sealing.result()

        assert "Seccomp:\t2" in status and "NoNewPrivs:\t1" in status and score == "1000\n"
        assert ["Max", "address", "space", str(768 * MIB), str(768 * MIB), "bytes"] in limits
        assert ["Max", "cpu", "time", "66", "67", "seconds"] in limits
        assert list(violations(receipt)) == ["b.json"] and "was killed" in violations(receipt)["b.json"]
        assert formats(receipt) == ["json", None, "json"]
        assert server.ask("POST", f"/v1/runs/{run}/release", {}).status == 422
    assert bucket.contents() == {}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can look into a process that cannot be dumped")
def test_the_process_has_no_environment_and_no_files_and_dies_with_s3diode(diode, bucket):
    diode.wrapper = ["sh", "-c", 'exec "$@" 7< token', "sh"]
    with served(diode, bucket) as server, ThreadPoolExecutor() as pool:
        pool.submit(seal, server, open_run(server, bucket, SLOW_RULES, b_json=ZEROS))
        pid = busy_checker(server)
        environment = Path(f"/proc/{pid}/environ").read_bytes()
        opened = {os.readlink(path).partition(":")[0] for path in Path(f"/proc/{pid}/fd").iterdir()}
        inherited = os.readlink(f"/proc/{server.process.pid}/fd/7")
        server.process.kill()
    assert inherited.endswith("token")
    assert (environment, opened) == (b"", {"socket", "/dev/null"})

    def has_ended():
        try:
            return peak_memory(pid) == 0
        except OSError:
            return True

    wait_until(has_ended, 30)


def test_checks_go_on_after_an_upgrade_has_replaced_the_binary(diode, bucket):
    diode.binary = shutil.copy(diode.binary, diode.cwd / "s3diode")
    with served(diode, bucket) as server:
        os.replace(diode.write("newer", "#!/bin/sh\nexit 1\n", mode=0o755), diode.binary)
        run = open_run(server, bucket, ANY_JSON, a_json=b"[ 1.0 ]")
        assert server.ask("POST", f"/v1/runs/{run}/release", {}).status == 200
    assert bucket.contents() == {"out/a.json": b"[1]\n"}


def test_one_process_checks_many_outputs_and_untyped_outputs_start_none(diode, config):
    started = traced(diode)
    diode.run(config, code="put('results/a.txt')")
    assert started() == 0
    code = "for n in range(100): put(f'results/{n}.json', b'0.5' if n % 2 else b' 7')"
    diode.run(config, code=code, status=123)
    assert started() == 1
    assert (formats(diode.receipt).count("json"), len(violations(diode.receipt))) == (50, 50)
    diode("runs", "release", "last", "--only=0.json")
    assert started() == 0
    assert diode.files("results") == {"a.txt": b"x", "0.json": b"7\n"}


def test_a_process_that_cannot_confine_itself_checks_nothing_and_refuses_nothing(diode, bucket):
    with served(diode, bucket) as server:
        run = open_run(server, bucket, ANY_JSON, a_json=b" 1")
    diode.wrapper = ["strace", "-f", "-o", os.devnull, "--trace=seccomp", "--inject=seccomp:error=ENOSYS"]
    assert "cannot apply seccomp" in diode("runs", "release", run, status=125).stderr
    diode.wrapper = []
    diode("runs", "release", run)
    assert bucket.contents() == {"out/a.json": b"1\n"}


def test_a_preview_starts_a_process_only_for_a_typed_output_that_has_changed(diode, config):
    started = traced(diode)
    with connect(diode, config) as client:

        def refused_after(code):
            client.python(PRELUDE + code)
            objects = client.call("list_outputs")["objects"]
            return [one["url"].rpartition("/")[2] for one in objects if one["refused"]]

        assert (refused_after("put('results/a.txt')"), started()) == ([], 0)
        both = "put('results/a.json', b'1'); put('results/b.json', b'x')"
        assert (refused_after(both), started()) == (["b.json"], 1)
        assert (refused_after("put('results/b.txt')"), started()) == (["b.json"], 1)
        assert (refused_after("put('results/b.json', b'2')"), started()) == ([], 2)
        client.close()
    assert started() == 3
    assert diode.files("results")["b.json"] == b"2\n"


def crash(diode, config):
    with diode.paused(config, code="put('results/a.json', b'1'); pause()") as process:
        process.kill()
        process.wait()


@pytest.mark.parametrize("flag", ["--state=crashed", "--state=held", "--older-than=1s"])
def test_discarding_many_runs_never_seals_a_crashed_one(diode, config, flag):
    crash(diode, config)
    time.sleep(1)
    started = traced(diode)
    (run,) = diode.json("runs", "discard", flag)["runs"]
    assert (run["state"], run["reason"], run.get("never_sealed")) == ("discarded", "crashed", True)
    assert started() == 0


@pytest.mark.parametrize("flag", ["--state=closed", "--older-than=1d"])
def test_a_crashed_run_that_is_not_chosen_stays_unsealed_and_whole(diode, config, flag):
    """The run began long ago, but its last write is recent."""
    crash(diode, config)
    (path,) = diode.own.glob("state/runs/*/run.json")
    record = json.loads(path.read_text())
    assert record["updated"]
    path.write_text(json.dumps(record | {"updated": "2020-01-01T00:00:00Z"}))
    os.utime(path, (0, 0))
    before = path.read_text()
    assert diode.json("runs", "discard", flag)["runs"] == []
    assert path.read_text() == before
    diode("runs", "release", "last")
    assert diode.files("results") == {"a.json": b"1\n"}


def test_the_control_api_deletes_open_and_crashed_runs_without_a_seal(diode, bucket):
    with served(diode, bucket) as server:
        with served(diode, bucket) as other:
            crashed = open_run(other, bucket, ANY_JSON, a_json=b"1")
        still_open = open_run(server, bucket, ANY_JSON, a_json=b"1")
        receipts = [server.ask("DELETE", f"/v1/runs/{run}").json() for run in (crashed, still_open)]
    assert [(one["state"], one["outputs"]) for one in receipts] == [("discarded", [])] * 2
    assert receipts[0]["never_sealed"]
