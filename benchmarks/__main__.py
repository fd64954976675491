"""Runs the benchmarks that are named, or all. `scripts/bench` installs what they need."""

import importlib
import sys
import tempfile
from pathlib import Path

NAMES = [
    "gateway",
    "whole",
    "transfer",
    "lake",
    "throttled",
    "scale",
    "conversation",
    "audit",
    "detect",
    "serve",
    "interpreter",
    "apart",
]

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"error: there is no benchmark {min(unknown)}\n  help: choose from {', '.join(NAMES)}")
for name in sys.argv[1:] or NAMES:
    print(f"\n{name}", flush=True)
    with tempfile.TemporaryDirectory(prefix="s3diode-bench-") as folder:
        importlib.import_module(f"benchmarks.{name}").main(Path(folder))
