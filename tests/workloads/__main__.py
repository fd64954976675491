"""An analyst's ordinary S3 work, done with unmodified clients that only the environment configures.

python workloads list           print the names of the cases
python workloads list-sandboxed print the names of the further cases that run only in s3diode's sandbox
python workloads seed           create the buckets `data` and `results`, and fill s3://data/in/
python workloads run CASE...    run each case in a new process, and print {CASE: null or why it failed}

Cases read s3://data/in/ and write below s3://results/out/CASE-RANDOM/.
"""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aws_cases  # noqa: F401
import fsspec_cases  # noqa: F401
import named_host_cases  # noqa: F401
import other_cases  # noqa: F401
import table_cases  # noqa: F401
from harness import CASES, SANDBOX_CASES, Out, need
from seed import seed


def failure_of(name):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, Path(__file__).resolve().parent, "case", name]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=240)
    return f"exit {done.returncode}: {done.stderr[-2000:]}" if done.returncode else None


def main(command="", *names):
    if command == "list":
        return print(*CASES, sep="\n")
    if command == "list-sandboxed":
        return print(*SANDBOX_CASES, sep="\n")
    need("AWS_ENDPOINT_URL")
    if command == "seed":
        seed()
    elif command == "run":
        with ThreadPoolExecutor(2) as pool:
            print(json.dumps(dict(zip(names, pool.map(failure_of, names), strict=True))))
    elif command == "case":
        (CASES | SANDBOX_CASES)[names[0]](Out(names[0]))
    else:
        sys.exit(__doc__)


main(*sys.argv[1:])
