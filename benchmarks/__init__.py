"""What the benchmarks share."""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / ".tools"
PEERS = TOOLS / "bench-conda/bin"
BINARY = Path(os.environ.get("S3DIODE_BINARY", ROOT / "target/release/s3diode"))
RUNSC = TOOLS / "gvisor/runsc"
KEY, SECRET = "benchmark", "benchmark-secret"
# With these and an endpoint, no client falls back to AWS or to the metadata address.
ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
}

Command = Sequence[str | Path]


@dataclass
class Measured:
    seconds: float
    stdout: str
    #: The most that the process itself, or any one that it waited for, had in memory.
    megabytes: float | None = None
    #: Their seconds on a processor: in their own code, and in the kernel.
    processor: tuple[float, float] | None = None


def environment(folder: Path, endpoint: str | None = None) -> dict[str, str]:
    own = {"HOME": str(folder / "home"), "S3DIODE_HOME": str(folder / "s3diode"), "S3DIODE_RUNSC": str(RUNSC)}
    return (
        ENVIRONMENT | own | ({"AWS_ENDPOINT_URL": endpoint, "S3_ENDPOINT_URL": endpoint} if endpoint else {})
    )


def measure(command: Command, env: dict[str, str] | None = None, status: int = 0) -> Measured:
    """A whole process."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        began = time.perf_counter()
        process = subprocess.Popen(
            command, env=env or ENVIRONMENT, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        )
        process.wait()
        took = time.perf_counter() - began
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode != status:
            raise SystemExit(
                f"error: {command[0]} exited with {process.returncode}\n{stderr.read(4000).decode()}"
            )
        return Measured(took, stdout.read().decode())


def weigh(command: Command, env: dict[str, str], status: int = 0) -> Measured:
    """Through GNU time, since a child of this process would inherit its peak."""
    with tempfile.NamedTemporaryFile("r") as peak:
        done = measure(["/usr/bin/time", "--format=%M %U %S", f"--output={peak.name}", *command], env, status)
        kibibytes, own, kernel = map(float, peak.read().split()[-3:])
        return Measured(done.seconds, done.stdout, kibibytes * 1024 / 1e6, (own, kernel))


def in_turns(*contenders: Callable[[], float], rounds: int = 3) -> list[float]:
    """The median of each. They take turns, so that a slow minute slows them all."""
    figures = [[contender() for contender in contenders] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*figures, strict=True)]


def row(work: str, unit: str, ours: float, peer: str, theirs: float) -> None:
    """A ratio above 1 means that s3diode is faster."""
    ratio = ours / theirs if unit.endswith("/s") else theirs / ours
    figures = [
        f"{figure:,.0f} {unit}" if figure >= 100 else f"{figure:.3g} {unit}" for figure in (ours, theirs)
    ]
    print(f"| {work} | {figures[0]} | {peer} {figures[1]} | {ratio:.2f} |", flush=True)


def empty(folder: Path) -> Path:
    """It also waits for the disk, so that one contender does not pay for another's writes."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    os.sync()
    return folder


def random_files(folder: Path, count: int, size: int) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        (folder / f"part-{number:05}").write_bytes(os.urandom(size))
    return folder
