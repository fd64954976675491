"""Colour survives the boundaries between the pieces of a stream."""

import json
import os
import shlex
import signal

from support import marker, processes_with
from support.bare import connect

# The program waits after each part until the test has seen that part's piece.
PROGRAM = r"""
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
for part in b"a\x1b[3", b"1mb\x1b", b"[1mc":
    os.write(1, part)
    signal.sigwait([signal.SIGUSR1])
os.write(1, b"\x1b[3")
"""


def test_a_cut_sequence_arrives_whole_and_only_the_end_resets(diode):
    word = marker()
    command = f"exec python3 -c {shlex.quote(PROGRAM)} {word}"
    pieces = []
    with connect(diode) as client:
        client.send(
            "tools/call", name="run_shell", arguments={"command": command}, _meta={"progressToken": 1}
        )
        while "id" not in (message := json.loads(client.process.stdout.readline())):
            pieces.append(message["params"]["_meta"]["s3diode/output"]["text"])
            if len(pieces) <= 3:
                [process] = processes_with(word)
                os.kill(int(process), signal.SIGUSR1)
    assert pieces == ["a", "\x1b[31mb", "\x1b[1mc", "\\u{1b}[3\x1b[0m"]
