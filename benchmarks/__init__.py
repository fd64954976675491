"""What the benchmarks share."""

import os
import statistics
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / ".tools"
BINARY = Path(os.environ.get("S3DIODE_BINARY", ROOT / "target/release/s3diode"))


def seconds(command: list[str | Path], status: int = 0, repeats: int = 5) -> float:
    """The median time of a whole process."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        done = subprocess.run(command, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
        if done.returncode != status:
            raise SystemExit(f"error: {command[0]} exited with {done.returncode}")
    return statistics.median(times)
