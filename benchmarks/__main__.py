"""Runs the benchmarks that are named, or all. `scripts/bench` installs what they need."""

import sys

from benchmarks import audit

BENCHMARKS = {"audit": audit.main}

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"error: there is no benchmark {min(unknown)}\n  help: choose from {', '.join(BENCHMARKS)}")
for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n{name}", flush=True)
    BENCHMARKS[name]()
