"""How long a conversation takes to give its first result, and each later one."""

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import s3diode

from benchmarks import BINARY, environment, random_files

INPUTS, STARTS, CALLS = 1000, 11, 500


def main(folder: Path) -> None:
    os.environ.update(environment(folder), S3DIODE_BINARY=str(BINARY))
    random_files(folder / "data", INPUTS, 4096)

    starts = []
    for _ in range(STARTS + 1):
        began = time.perf_counter()
        with s3diode.Sandbox(inputs=folder / "data", outputs=folder / "results") as box:
            box.run_python("len(open('/in/data/part-00000', 'rb').read())").check()
            starts.append(time.perf_counter() - began)
    report(f"first result, {INPUTS} warm inputs", starts[1:])

    with s3diode.Sandbox(inputs=folder / "data", outputs=folder / "results") as box:
        box.run_python("n = 0")
        report("run_python", [timed(lambda: box.run_python("n += 1; n")) for _ in range(CALLS)])
        report("run_shell", [timed(lambda: box.run_shell(":")) for _ in range(CALLS)])
        box.run_shell("cd /out; seq 100 | xargs touch; sleep 0.1")
        report("run_python, 100 files in /out", [timed(lambda: box.run_python("n")) for _ in range(CALLS)])


def timed(call: Callable[[], s3diode.Result]) -> float:
    began = time.perf_counter()
    call().check()
    return time.perf_counter() - began


def report(what: str, seconds: list[float]) -> None:
    slow = statistics.quantiles(seconds, n=20, method="inclusive")[-1]
    print(f"  {what}: median {statistics.median(seconds) * 1000:.2f} ms, 95% within {slow * 1000:.2f} ms")
