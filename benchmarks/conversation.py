"""How long a conversation takes to give its first result, and each later one."""

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import s3diode
from support.images import Image, python_layer, shell_layer

from benchmarks import BINARY, environment, random_files

INPUTS, STARTS, CALLS = 1000, 11, 500
PYTHON = "/usr/bin/python3"
TRANSFER_BYTES = 1 << 30


def main(folder: Path) -> None:
    os.environ.update(environment(folder), S3DIODE_BINARY=str(BINARY))
    random_files(folder / "data", INPUTS, 4096)

    Image(shell_layer(), python_layer(PYTHON)).layout(folder / "image")

    for isolation in "bubblewrap", "gvisor":
        print(f" {isolation}")
        first_result("first result", folder, isolation, None)
        first_result("first result, in a cached image", folder, isolation, folder / "image")
        later_results(folder, isolation)
    transfers(folder)


def start(folder: Path, isolation: str, image: Path | None = None) -> s3diode.Sandbox:
    return s3diode.Sandbox(
        inputs=folder / "data", outputs=folder / "results", python=PYTHON, isolation=isolation, image=image
    )


def first_result(what: str, folder: Path, isolation: str, image: Path | None) -> None:
    starts = []
    for _ in range(STARTS + 1):
        began = time.perf_counter()
        with start(folder, isolation, image) as box:
            box.run_python("len(open('/in/data/part-00000', 'rb').read())").check()
            starts.append(time.perf_counter() - began)
    report(f"{what}, {INPUTS} warm inputs", starts[1:])


def later_results(folder: Path, isolation: str) -> None:
    with start(folder, isolation) as box:
        box.run_python("n = 0")
        report("run_python", [timed(lambda: box.run_python("n += 1; n")) for _ in range(CALLS)])
        report("run_shell", [timed(lambda: box.run_shell(":")) for _ in range(CALLS)])
        box.run_shell("cd /out; seq 100 | xargs touch; sleep 0.1")
        report("run_python, 100 files in /out", [timed(lambda: box.run_python("n")) for _ in range(CALLS)])
        box.run_shell("rm /out/*")


def transfers(folder: Path) -> None:
    [large] = random_files(folder / "large", 1, TRANSFER_BYTES).iterdir()
    with start(folder, "bubblewrap") as box:
        began = time.perf_counter()
        box.upload("large", large)
        uploaded = time.perf_counter()
        box.download("large", folder / "back")
        downloaded = time.perf_counter()
        box.run_shell("rm large")
    print(f" 1 GiB: upload {uploaded - began:.1f} s, download {downloaded - uploaded:.1f} s")


def timed(call: Callable[[], s3diode.Result]) -> float:
    began = time.perf_counter()
    call().check()
    return time.perf_counter() - began


def report(what: str, seconds: list[float]) -> None:
    slow = statistics.quantiles(seconds, n=20, method="inclusive")[-1]
    print(f"  {what}: median {statistics.median(seconds) * 1000:.2f} ms, 95% within {slow * 1000:.2f} ms")
