"""Servers, a recording proxy and a driver for the command, for the end-to-end tests."""

import contextlib
import os
import re
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.getenv("S3DIODE_TEST_BINARY", ROOT / "target/debug/s3diode"))
TOOLS = ROOT / ".tools"
CONDA = TOOLS / "conda"
RUNSC = TOOLS / "gvisor/runsc"
# Every user can run this one, wherever the checkout is.
PYTHON = "/usr/bin/python3"

KEY, SECRET = "test-host-key", "test-host-secret"
# A client that has these cannot fall back to AWS or to the metadata address.
AWS_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def marker():
    return "marker" + os.urandom(8).hex()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "what the test waited for never happened"
        time.sleep(0.02)
    return result


def peak_memory(pid):
    """The most bytes that a child has had in memory so far, or 0 once it has ended."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) << 10 if found else 0


def descendants(pid):
    """The ids of all processes below `pid`. Under gVisor, no command line shows which are the code's."""
    found = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, path.read_text().split()):
                found += [child, *descendants(child)]
    return found


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def processes_with(word):
    """The ids of the live processes that have `word` in their command line."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if word.encode() in path.read_bytes():
                found.append(int(path.parent.name))
        except OSError:
            pass
    return found
