"""Compacting the outbox's log must lose nothing that was durable."""

import re

from support.disk import OVERWRITE
from support.sweep import CALLS, strace


def test_a_compacted_log_is_on_disk_before_it_replaces_the_old_log(diode):
    trace = diode.cwd / "trace"
    diode.wrapper = strace(trace, f"--trace=fsync,{CALLS['rename']}")
    diode.run("--out=results", code=OVERWRITE)
    calls = trace.read_text()
    _created, compacted = re.finditer(r'rename.*"([^"]+\.tmp)".*/log\.jsonl"', calls)
    assert re.search(rf"fsync\(\d+<{re.escape(compacted[1])}>", calls[: compacted.start()])
