"""The relay that carries the code's connections from gVisor to the gateway."""

import os

import pytest
from support import RUNSC

pytestmark = pytest.mark.skipif(not RUNSC.exists(), reason="runsc is not installed")


def test_large_bodies_in_both_directions_never_stall(diode):
    """gVisor cuts a read or a write short at its buffer's size. A relay that then waits for the next
    event leaves the end of a body in the socket. The sizes vary, so that some end on such a cut."""
    diode.write("data/large", os.urandom(4 << 20))
    code = """
        connection = http.client.HTTPConnection(*ADDRESS, timeout=60)
        whole = s3("GET", "data/large").body
        for length in range(200_000, 4_000_000, 19_997):
            connection.request("GET", "/data/large", headers={"Range": f"bytes=0-{length - 1}"})
            assert connection.getresponse().read() == whole[:length]
        for length in range(200_000, 2_000_000, 199_999):
            put("results/a", whole[:length])
    """
    diode.run("--isolation=gvisor", "--in=./data", "--out=./results", code=code)
    assert len(diode.files("results")["a"]) == 1_999_991
