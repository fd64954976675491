"""One replica of `serve`: many open runs, signed requests beside MinIO, and a long mixed load."""

import concurrent.futures
import contextlib
import http.client
import json
import os
import random
import re
import statistics
import time
import urllib.parse
import urllib.request
from collections.abc import Mapping
from pathlib import Path

import s3diode
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from benchmarks import BINARY, environment, in_turns, measure, row, servers
from benchmarks.gateway import SCRIPT

TOKEN, RUNS, WORKERS = "benchmark-token-benchmark", 1000, 6
LOAD_SECONDS = int(os.getenv("S3DIODE_BENCH_SECONDS", "600"))
OUTPUT = "s3://data/out/{run}/::s3://out/"


def sign(env: Mapping[str, str], method: str, path: str, body: bytes = b"") -> dict[str, str]:
    request = AWSRequest(method, env["AWS_ENDPOINT_URL"] + path, data=body)
    keys = Credentials(env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"])
    S3SigV4Auth(keys, "s3", env["AWS_REGION"]).add_auth(request)
    return dict(request.headers)


class Line:
    """One connection with one run's keys."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.env = env
        self.http = http.client.HTTPConnection(urllib.parse.urlsplit(env["AWS_ENDPOINT_URL"]).netloc)

    def ask(self, method: str, path: str, body: bytes = b"", status: int = 200) -> bytes:
        self.http.request(method, path, body or None, sign(self.env, method, path, body))
        answer = self.http.getresponse()
        data = answer.read()
        assert answer.status == status, data
        return data

    def close(self) -> None:
        self.http.close()


def megabytes(control: str) -> float:
    with urllib.request.urlopen(f"{control}/metrics") as answer:
        return int(re.findall(rb"(?m)^process_resident_memory_bytes (\d+)", answer.read())[0]) / 1e6


def many_runs(client: s3diode.Client, freeze: s3diode.Freeze) -> None:
    """Each has a connection, and has read an input and written an output."""
    times = []
    with contextlib.ExitStack() as stack:
        for number in range(RUNS):
            began = time.perf_counter()
            run = client.create_run(outputs=OUTPUT, freeze=freeze)
            times.append((time.perf_counter() - began) * 1000)
            stack.callback(run.delete)
            line = stack.enter_context(contextlib.closing(Line(run.env)))
            line.ask("PUT", "/out/a", line.ask("GET", f"/data/in/{number}") * 16)
        print(f"{RUNS:,} open runs: {megabytes(client.url):.0f} MB", flush=True)
    slow = statistics.quantiles(times, n=100)[98]
    print(
        f"A run from a freeze: median {statistics.median(times):.2f} ms, 99% within {slow:.2f} ms", flush=True
    )


def rate(env: Mapping[str, str], script: Path) -> float:
    """wrk repeats one signed request, which each server verifies every time."""
    headers = [f"--header={name}: {value}" for name, value in sign(env, "GET", "/data/in/0").items()]
    done = measure(
        ["wrk", "-t1", "-c16", "-d3", "-s", script, *headers, env["AWS_ENDPOINT_URL"] + "/data/in/0"]
    )
    requests, microseconds, errors = json.loads(done.stdout.splitlines()[-1])
    assert errors == 0
    return float(requests * 1e6 / microseconds)


def load(client: s3diode.Client, freeze: s3diode.Freeze, minio: str, seed: int) -> tuple[int, int]:
    """Runs that use the same names. Each checks that it sees, and that S3 gets, exactly its own objects."""
    rng, s3, end, runs, requests = (
        random.Random(seed),
        servers.s3(minio),
        time.monotonic() + LOAD_SECONDS,
        0,
        0,
    )
    while time.monotonic() < end:
        is_own = rng.random() < 0.2
        run = client.create_run(
            "s3://data/in/7" if is_own else (),
            OUTPUT,
            freeze=None if is_own else freeze,
            idempotency_key=rng.randbytes(16).hex(),
        )
        written: dict[str, bytes] = {}
        with contextlib.closing(Line(run.env)) as line:
            for _ in range(steps := rng.randrange(300)):
                name, dice = f"k{rng.randrange(8)}", rng.random()
                if dice < 0.25:
                    written[name] = rng.randbytes(rng.choice([10, 4096, 4096, 300_000]))
                    line.ask("PUT", f"/out/{name}", written[name])
                elif dice < 0.3:
                    written.pop(name, None)
                    line.ask("DELETE", f"/out/{name}", status=204)
                elif dice < 0.4:
                    assert re.findall(r"<Key>(\w+)", line.ask("GET", "/out?list-type=2").decode()) == sorted(
                        written
                    )
                elif dice < 0.7:
                    data = line.ask("GET", f"/out/{name}", status=200 if name in written else 404)
                    assert data == written.get(name, data)
                else:
                    number = 7 if is_own else rng.randrange(RUNS)
                    assert line.ask("GET", f"/data/in/{number}") == contents(number)
        if rng.random() < 0.2:
            run.delete()
            written = {}
        else:
            run.release()
        keys = [
            one["Key"]
            for one in s3.list_objects_v2(Bucket="data", Prefix=f"out/{run.id}/").get("Contents", [])
        ]
        assert {
            key.rpartition("/")[2]: s3.get_object(Bucket="data", Key=key)["Body"].read() for key in keys
        } == written
        runs, requests = runs + 1, requests + steps
    return runs, requests


def contents(number: int) -> bytes:
    return b"%04d" % number * 1024


def main(folder: Path) -> None:
    (folder / "token").write_text(TOKEN)
    (script := folder / "wrk.lua").write_text(SCRIPT)
    with servers.minio(folder) as minio:
        s3, port, direct = servers.s3(minio), servers.free_port(), environment(folder, minio)
        s3.create_bucket(Bucket="data")
        for number in range(RUNS):
            s3.put_object(Bucket="data", Key=f"in/{number}", Body=contents(number))
        flags = ["--listen=127.0.0.1:0", f"--control=127.0.0.1:{port}", f"--token-file={folder}/token"]
        command = [str(BINARY), "serve", *flags, "--allow-in=s3://data/in/", "--allow-out=s3://data/out/"]
        with servers.serving(command, port, folder, "/readyz", **direct) as control:
            client = s3diode.Client(control, TOKEN)
            freeze = client.freeze("s3://data/in/")
            many_runs(client, freeze)
            with client.create_run(freeze=freeze) as run:
                ours, theirs = in_turns(lambda: rate(run.env, script), lambda: rate(direct, script))
            row("Signed GET 4 KiB, 16 connections", "requests/s", ours, "MinIO", theirs)

            with concurrent.futures.ProcessPoolExecutor(WORKERS) as pool:
                workers, memory = (
                    [pool.submit(load, client, freeze, minio, seed) for seed in range(WORKERS)],
                    [],
                )
                while concurrent.futures.wait(workers, LOAD_SECONDS / 10).not_done:
                    memory.append(round(megabytes(control)))
            runs, requests = map(sum, zip(*(one.result() for one in workers), strict=True))
            print(
                f"{LOAD_SECONDS} s of mixed load: {runs:,} runs, {requests:,} requests, MB in turn: {memory}"
            )
