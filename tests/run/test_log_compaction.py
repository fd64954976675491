"""Compacting the outbox's log must lose nothing that was durable."""

import os
import re

from support.bare import connect
from support.diode import PRELUDE
from support.sweep import CALLS, strace
from test_power_cuts import disk  # noqa: F401

# The log may have 10,000 outdated lines. An empty object needs no file.
OVERWRITE = """
connection = http.client.HTTPConnection(*ADDRESS)
for _ in range(10_050):
    connection.request("PUT", "/results/again", b"")
    answer = connection.getresponse()
    assert (answer.status, answer.read()) == (200, b"")
"""


def test_a_power_cut_after_a_compaction_leaves_the_results_of_earlier_connections(disk):  # noqa: F811
    diode = disk.host
    flags = ["--out=results", "--conversation=chat"]
    with connect(diode, *flags) as client:
        assert client.call("run_shell", command="printf x >/out/a")["ok"]
        client.close()
    with connect(diode, *flags) as client:
        assert client.python(PRELUDE + OVERWRITE)["ok"]
        [log] = disk.seen.glob("s3diode/state/runs/*/outbox/log.jsonl")
        assert len(log.read_text().splitlines()) < 100
        # Syncing another file commits the journal with the log's rename, but without the log's contents.
        with open(disk.seen / "other", "w") as other:
            os.fsync(other.fileno())
        copy = disk.image.with_name("copy.img")
        copy.write_bytes(disk.image.read_bytes())
        disk.mount(copy)
    diode("runs", "release", "chat")
    assert diode.files("results")["a"] == b"x"


def test_a_compacted_log_is_on_disk_before_it_replaces_the_old_log(diode):
    trace = diode.cwd / "trace"
    diode.wrapper = strace(trace, f"--trace=fsync,{CALLS['rename']}")
    diode.run("--out=results", code=OVERWRITE)
    calls = trace.read_text()
    _created, compacted = re.finditer(r'rename.*"([^"]+\.tmp)".*/log\.jsonl"', calls)
    assert re.search(rf"fsync\(\d+<{re.escape(compacted[1])}>", calls[: compacted.start()])
