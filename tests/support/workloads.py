"""The names of the client workloads in tests/workloads."""

import subprocess
import sys

from support import CONDA, ROOT

WORKLOADS = ROOT / "tests/workloads"
CASES = subprocess.check_output([sys.executable, WORKLOADS, "list"], text=True).split()


def is_installed(case):
    program = case.split("_")[0]
    return program not in ("s5cmd", "rclone") or (CONDA / "bin" / program).exists()
