"""Runs the benchmarks that are named, or all. `scripts/bench` installs what they need."""

import sys

from benchmarks import audit, conversation

BENCHMARKS = {"audit": audit.main, "conversation": conversation.main}

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"error: there is no benchmark {min(unknown)}\n  help: choose from {', '.join(BENCHMARKS)}")
for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n{name}", flush=True)
    BENCHMARKS[name]()
