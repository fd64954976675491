"""One replica of `serve --interpreter`: idle conversations, a start, a cell, and a long mixed load."""

import concurrent.futures
import contextlib
import functools
import http.client
import json
import os
import random
import re
import signal
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import s3diode
from support import descendants

from benchmarks import BINARY, environment, servers

CONVERSATIONS = int(os.getenv("S3DIODE_BENCH_CONVERSATIONS", "200"))
LOAD_SECONDS = int(os.getenv("S3DIODE_BENCH_SECONDS", "600"))
# With 0, the load comes from the tenant `default` alone.
TENANTS = int(os.getenv("S3DIODE_BENCH_TENANTS", "3"))
INPUTS = 1000
STARTS = 41
CALLS = 500
WORKERS = 6
# The server is restarted after each part of the load but the last, by SIGTERM and SIGKILL in turn.
PARTS = 5
PYTHON = "/usr/bin/python3"
CONFIG = f"""
[conversations]
python = "{PYTHON}"

[[input]]
from = "s3://data/in/"

[[output]]
to = "s3://data/out/{{run}}/"
as = "s3://results/"
"""
SHOW_FILES = """
from glob import glob
print(sorted((path, open(path).read()[:64]) for path in glob("k*") + glob("/out/*")))
"""


class Replica:
    """A server that comes back at the same port after a restart."""

    def __init__(self, folder: Path, endpoint: str) -> None:
        self.folder = folder
        self.environment = environment(folder, endpoint)
        self.port = servers.free_port()
        self.tenants = [f"tenant{number}" for number in range(TENANTS)]
        (folder / "py.toml").write_text(CONFIG)
        for name in ["default", *self.tenants]:
            (folder / f"{name}.token").write_text(token_of(name))
        self.flags = [
            f"--control=127.0.0.1:{self.port}",
            f"--token-file={folder}/default.token",
            f"--interpreter=py={folder}/py.toml",
            f"--max-conversations={max(CONVERSATIONS, 50)}",
        ]
        if self.tenants:
            (folder / "tenants.toml").write_text("".join(map(entry_of, self.tenants)))
            self.flags.append(f"--tenants={folder}/tenants.toml")

    def start(self) -> None:
        with open(self.folder / "serve.log", "a") as log:
            command = [str(BINARY), "serve", *self.flags]
            self.process = subprocess.Popen(command, env=self.environment, stderr=log, cwd=self.folder)
        while not self.is_ready():
            if self.process.poll() is not None:
                raise SystemExit((self.folder / "serve.log").read_text()[-4000:])
            time.sleep(0.05)

    def is_ready(self) -> bool:
        with contextlib.suppress(OSError), contextlib.closing(Caller(self.port, "default")) as caller:
            return caller.send("GET", "/readyz")[0] == 200
        return False

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        self.process.send_signal(how)
        self.process.wait()

    def processes(self) -> list[int]:
        return [self.process.pid, *descendants(self.process.pid)]


def token_of(tenant: str) -> str:
    return f"benchmark-token-of-{tenant}"


def entry_of(tenant: str) -> str:
    return f"""
[[tenant]]
name = "{tenant}"
token_file = "{tenant}.token"
rights = ["run", "review", "release"]
interpreters = ["py"]
"""


class Caller:
    """One connection to the control API."""

    def __init__(self, port: int, tenant: str) -> None:
        self.http = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
        self.headers = {"authorization": f"Bearer {token_of(tenant)}", "content-type": "application/json"}

    def close(self) -> None:
        self.http.close()

    def send(self, method: str, path: str, body: object = None) -> tuple[int, bytes]:
        self.http.request(method, path, None if body is None else json.dumps(body).encode(), self.headers)
        answer = self.http.getresponse()
        return answer.status, answer.read()

    def ask(self, method: str, path: str, body: object = None, statuses: Sequence[int] = (200,)) -> Any:
        """Repeats the request while the server is restarting."""
        deadline = time.monotonic() + 120
        while True:
            try:
                got, data = self.send(method, path, body)
            except (OSError, http.client.HTTPException) as cause:
                self.http.close()
                got, data = 503, str(cause).encode()
            if got != 503:
                assert got in statuses, (method, path, got, data)
                return json.loads(data)
            assert time.monotonic() < deadline, data
            time.sleep(0.1)

    def create(self) -> str:
        return str(self.ask("POST", "/v1/runs", {"interpreter": "py"}, [201])["run"])

    def release(self, run: str) -> None:
        """A conversation whose cell or release a restart has cut off needs a review. The digest stands
        for that review, and the caller then compares what has arrived."""
        path = f"/v1/runs/{run}/release"
        receipt = self.ask("POST", path, {}, [200, 409, 422])
        if receipt["state"] == "released":
            return
        assert receipt["reason"] in ("crashed", "interrupted", "cut-short"), receipt
        review = {"expect": receipt["outbox"]["digest"]}
        if any(output.get("cut_short") for output in receipt["outputs"]):
            review["only"] = ["**"]
        self.ask("POST", path, review)

    def python(self, run: str, code: str) -> Any:
        """The cell has to be safe to repeat, since a restart can interrupt it."""
        while True:
            reply = self.ask("POST", f"/v1/runs/{run}/exec", {"language": "python", "code": code})
            if reply["ok"]:
                return reply
            assert reply["error"] and reply["error"]["name"] == "KeyboardInterrupt", reply


def megabytes(pids: list[int]) -> float:
    """The summed proportional set size, in which a page that processes share counts once."""
    kibibytes = 0
    for pid in pids:
        with contextlib.suppress(OSError, IndexError):
            kibibytes += int(
                re.findall(r"(?m)^Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[0]
            )
    return kibibytes * 1024 / 1e6


def processor_seconds(pids: list[int]) -> float:
    ticks = 0
    for pid in pids:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        ticks += int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK")


def timed(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def report(what: str, seconds: list[float]) -> None:
    slow = statistics.quantiles(seconds, n=20, method="inclusive")[-1]
    median = statistics.median(seconds)
    print(f"{what}: median {median * 1000:.2f} ms, 95% within {slow * 1000:.2f} ms", flush=True)


def first_result(caller: Caller) -> str:
    run = caller.create()
    assert caller.python(run, "len(open('/in/data/in/0', 'rb').read())")["value"] == "4096"
    return run


def starts(caller: Caller, what: str) -> None:
    times = []
    for _ in range(STARTS):
        began = time.perf_counter()
        run = first_result(caller)
        times.append(time.perf_counter() - began)
        caller.ask("DELETE", f"/v1/runs/{run}")
    # The first start may have made the freeze.
    report(f"A new conversation's first result, {what}", times[1:])


def idle_conversations(replica: Replica, caller: Caller) -> None:
    runs = [first_result(caller) for _ in range(CONVERSATIONS - 1)]
    starts(caller, f"beside {len(runs)} others")
    runs.append(first_result(caller))
    time.sleep(3)
    pids = replica.processes()
    before = processor_seconds(pids)
    time.sleep(5)
    cores = (processor_seconds(pids) - before) / 5
    print(
        f"{len(runs)} idle conversations: {megabytes(pids):.0f} MB, of which the server has "
        f"{megabytes(pids[:1]):.0f} MB, and {cores:.2f} cores",
        flush=True,
    )
    print(f"A stop with all of them: {timed(replica.stop):.1f} s")
    print(f"A start with all of them: {timed(replica.start):.1f} s")
    report("A resume", [timed(functools.partial(caller.python, run, "1")) for run in runs[:STARTS]])
    for run in runs:
        caller.ask("DELETE", f"/v1/runs/{run}")


def cells(caller: Caller) -> None:
    """The same cell through the control API, and in a sandbox of this process's own."""
    run = caller.create()
    caller.python(run, "n = 0")
    remote = []
    local = []
    with s3diode.Sandbox(inputs="s3://data/in/", outputs="s3://data/local/", python=PYTHON) as box:
        box.run_python("n = 0")
        for _ in range(CALLS):
            remote.append(timed(lambda: caller.python(run, "n += 1; n")))
            local.append(timed(lambda: box.run_python("n += 1; n").check()))
    caller.ask("DELETE", f"/v1/runs/{run}")
    report("A remote cell", remote)
    report("A local cell", local)
    print(f"A remote cell adds {(statistics.median(remote) - statistics.median(local)) * 1000:.2f} ms")


def contents(number: int) -> bytes:
    return b"%04d" % number * 1024


def converse(caller: Caller, outsider: Caller | None, s3: Any, rng: random.Random) -> int:
    """One conversation, which uses the same names as every other. It checks that it sees, and that S3
    gets, exactly what it has written. Returns the number of its cells."""
    run = caller.create()
    files: dict[str, str] = {}
    steps = rng.randrange(1, 60)
    for _ in range(steps):
        path = rng.choice(["/out/", ""]) + f"k{rng.randrange(4)}"
        dice = rng.random()
        if dice < 0.4:
            files[path] = rng.randbytes(rng.choice([5, 2000, 50_000])).hex()
            caller.python(run, f"with open({path!r}, 'w') as file: file.write({files[path]!r})")
        elif dice < 0.8:
            expected = sorted((path, text[:64]) for path, text in files.items())
            assert caller.python(run, SHOW_FILES)["stdout"] == f"{expected}\n"
        else:
            number = rng.randrange(INPUTS)
            reply = caller.python(run, f"print(open('/in/data/in/{number}').read(), end='')")
            assert reply["stdout"].encode() == contents(number)
    if outsider:
        outsider.ask("POST", f"/v1/runs/{run}/exec", {"language": "python", "code": "1"}, [404])

    expected_objects = {}
    if rng.random() < 0.2:
        caller.ask("DELETE", f"/v1/runs/{run}")
    else:
        caller.release(run)
        for path, text in files.items():
            if path.startswith("/out/"):
                expected_objects[f"out/{run}/{path.removeprefix('/out/')}"] = text.encode()
    listed = s3.list_objects_v2(Bucket="data", Prefix=f"out/{run}/").get("Contents", [])
    objects = {one["Key"]: s3.get_object(Bucket="data", Key=one["Key"])["Body"].read() for one in listed}
    assert objects == expected_objects
    return steps


def work(replica: Replica, endpoint: str, seed: int, ended: threading.Event) -> tuple[int, int]:
    tenants = replica.tenants or ["default"]
    caller = Caller(replica.port, tenants[seed % len(tenants)])
    outsider = Caller(replica.port, tenants[(seed + 1) % len(tenants)]) if len(tenants) > 1 else None
    s3 = servers.s3(endpoint)
    rng = random.Random(seed)
    counts = []
    while not ended.is_set():
        counts.append(converse(caller, outsider, s3, rng))
    return len(counts), sum(counts)


def mixed_load(replica: Replica, endpoint: str) -> None:
    ended = threading.Event()
    with concurrent.futures.ThreadPoolExecutor(WORKERS) as pool:
        workers = [pool.submit(work, replica, endpoint, seed, ended) for seed in range(WORKERS)]
        try:
            for part in range(PARTS):
                if part > 0:
                    replica.stop(signal.SIGTERM if part % 2 else signal.SIGKILL)
                    replica.start()
                memory = []
                for _ in range(4):
                    for failed in concurrent.futures.wait(workers, LOAD_SECONDS / PARTS / 4).done:
                        failed.result()
                    memory.append(round(megabytes([replica.process.pid])))
                print(f"  server {part + 1}, MB in turn: {memory}", flush=True)
        finally:
            ended.set()
    conversations, commands = map(sum, zip(*(worker.result() for worker in workers), strict=True))
    print(
        f"{LOAD_SECONDS} s of mixed load from {max(TENANTS, 1)} tenants, with {PARTS - 1} restarts: "
        f"{conversations:,} conversations, {commands:,} cells, nothing lost or crossed"
    )


def main(folder: Path) -> None:
    with servers.minio(folder) as minio:
        os.environ.update(environment(folder, minio), S3DIODE_BINARY=str(BINARY))
        s3 = servers.s3(minio)
        s3.create_bucket(Bucket="data")
        for number in range(INPUTS):
            s3.put_object(Bucket="data", Key=f"in/{number}", Body=contents(number))
        replica = Replica(folder, minio)
        replica.start()
        try:
            caller = Caller(replica.port, "default")
            starts(caller, f"on a warm freeze of {INPUTS:,} inputs")
            cells(caller)
            idle_conversations(replica, caller)
            mixed_load(replica, minio)
        finally:
            replica.stop()
