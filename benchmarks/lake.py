"""10 GiB of Parquet through a stage and a cache of 512 MiB, beside the same work directly on MinIO."""

import json
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import BINARY, PEERS, ROOT, empty, environment, in_turns, measure, row, servers

FILES = 80
COLUMNS = 100
# One file has 128 MiB in two row groups. Random numbers do not compress.
ROWS = (128 << 20) // COLUMNS // 8
LAKE = "s3://lake/sales/"
STAGE = "--stage=s3://stage/"
QUERY = ROOT / "benchmarks/lake_query.py"
S5CMD = [str(PEERS / "s5cmd"), "--log=error"]


@dataclass
class Query:
    seconds: float
    answer: bytes
    #: What passed over the host's loopback. The sandbox has a loopback of its own.
    traffic_bytes: int
    #: The peak of the process itself, without its children.
    megabytes: float


def main(folder: Path) -> None:
    with servers.minio(folder) as near, servers.far_away(folder, near, 0.03) as far:
        make_lake(folder, near)
        for where, endpoint in ("", near), (", 30 ms away", far):
            env = environment(folder, endpoint) | {
                "S3DIODE_CACHE_SIZE": "512MiB",
                "DUCKDB_S3_USE_SSL": "false",
                "DUCKDB_S3_ENDPOINT": endpoint.removeprefix("http://"),
            }
            compare_staging(folder, near, env, where)
            compare_query(f"1% of the bytes{where}", "^c42$", env, rounds=5)
            compare_query(f"A full scan{where}", ".*", env, rounds=3)


def make_lake(folder: Path, endpoint: str) -> None:
    random = np.random.default_rng(0)
    table = pa.table({f"c{number}": random.integers(-(2**62), 2**62, ROWS) for number in range(COLUMNS)})
    path = folder / "part.parquet"
    pq.write_table(table, path, row_group_size=ROWS // 2 + 1, use_dictionary=False)
    for bucket in "lake", "stage":
        servers.s3(endpoint).create_bucket(Bucket=bucket)
    for number in range(FILES):
        measure([*S5CMD, "cp", path, f"{LAKE}{number:03}.parquet"], environment(folder, endpoint))


def compare_staging(folder: Path, near: str, env: dict[str, str], where: str) -> None:
    """s3diode has the last turn, and so leaves the stage warm."""

    def empty_stage() -> None:
        if servers.s3(near).list_objects_v2(Bucket="stage")["KeyCount"]:
            measure([*S5CMD, "rm", "s3://stage/*"], environment(folder, near))
        # MinIO would free the disk only minutes later.
        for deleted in (folder / "minio/.minio.sys/tmp/.trash").glob("*"):
            shutil.rmtree(deleted, ignore_errors=True)
        empty(folder / "s3diode")

    def copy() -> float:
        empty_stage()
        return measure([*S5CMD, "cp", f"{LAKE}*", "s3://stage/plain/"], env).seconds

    def stage() -> float:
        empty_stage()
        flags = [f"--in={LAKE}", STAGE, f"--lock={folder}/lock", "--format=json"]
        done = measure([BINARY, "freeze", *flags], env)
        assert json.loads(done.stdout)["inputs"]["stage"]["copied_objects"] == FILES
        return done.seconds

    # One round copies 20 GiB, and takes over a minute.
    theirs, ours = in_turns(copy, stage, rounds=1)
    row(f"The first staging{where}", "s", ours, "s5cmd cp", theirs)


def compare_query(work: str, columns: str, env: dict[str, str], rounds: int) -> None:
    direct = [sys.executable, str(QUERY), LAKE, columns]
    contained = [str(BINARY), "run", "--quiet", f"--in={LAKE}", STAGE, f"--mount={QUERY}", "--", *direct]
    our_queries: list[Query] = []
    their_queries: list[Query] = []

    def contender(command: list[str], queries: list[Query]) -> Callable[[], float]:
        def once() -> float:
            queries.append(run_query(command, env))
            return queries[-1].seconds

        return once

    ours, theirs = in_turns(
        contender(contained, our_queries), contender(direct, their_queries), rounds=rounds
    )
    assert len({query.answer for query in our_queries + their_queries}) == 1
    row(work, "s", ours, "directly", theirs)
    our_bytes = statistics.median(query.traffic_bytes for query in our_queries)
    their_bytes = statistics.median(query.traffic_bytes for query in their_queries)
    megabytes = max(query.megabytes for query in our_queries)
    print(f"  {our_bytes / their_bytes:.2f} times the bytes, and {megabytes:.0f} MB in s3diode", flush=True)


def run_query(command: list[str], env: dict[str, str]) -> Query:
    traffic_before = loopback_bytes()
    began = time.perf_counter()
    kibibytes = 0
    with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout
        answer = process.stdout.readline()
        # The code has done its work, and s3diode has yet to seal the run.
        if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            kibibytes = int(peak[1])
    seconds = time.perf_counter() - began
    if process.returncode != 0:
        raise SystemExit(f"error: {command[0]} exited with {process.returncode}")
    return Query(seconds, answer, loopback_bytes() - traffic_before, kibibytes * 1024 / 1e6)


def loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/rx_bytes").read_text())
