"""Whole runs: one that does nothing beside bare bubblewrap, and an analysis beside the same on MinIO."""

import sys
import time
from pathlib import Path

from benchmarks import BINARY, ROOT, environment, in_turns, measure, random_files, row, servers

MOUNTS = "--ro-bind / / --proc /proc --dev /dev --tmpfs /tmp"
BUBBLEWRAP = f"bwrap --unshare-all --die-with-parent --new-session {MOUNTS} true".split()
ANALYSIS = ROOT / "benchmarks/analysis.py"


def main(folder: Path) -> None:
    local, env = random_files(folder / "data", 1, 4096), environment(folder)
    ours, theirs = in_turns(
        lambda: measure([BINARY, "run", "--in", local, "--", "true"], env).seconds * 1000,
        lambda: measure(BUBBLEWRAP).seconds * 1000,
        rounds=101,
    )
    row("`run -- true`, one warm input", "ms", ours, "bubblewrap", theirs)

    with servers.minio(folder) as minio:
        env, answers = environment(folder, minio), set()
        servers.s3(minio).create_bucket(Bucket="data")
        env |= {
            "AWS_ALLOW_HTTP": "true",
            "DUCKDB_S3_USE_SSL": "false",
            "DUCKDB_S3_ENDPOINT": minio.removeprefix("http://"),
        }
        measure([sys.executable, ANALYSIS, "make", "s3://data/sales/"], env)

        def analyse(is_contained: bool) -> float:
            out = f"s3://data/out/{time.time_ns()}/"
            run = [str(BINARY), "run", "--in=s3://data/sales/", f"--out={out}", f"--mount={ANALYSIS}", "--"]
            done = measure([*run * is_contained, sys.executable, ANALYSIS, "s3://data/sales/", out], env)
            answers.add(done.stdout)
            return done.seconds

        analyse(True)
        ours, theirs = in_turns(lambda: analyse(True), lambda: analyse(False), rounds=5)
        assert len(answers) == 1
        row("An analysis, warm cache, whole run", "s", ours, "directly on MinIO", theirs)
