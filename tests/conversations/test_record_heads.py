"""A freeze does not wait for anything whose length a conversation's code chose.

S3 sees when each request arrives. The tests count system calls, which do not depend on the machine's speed.
"""

import json
import os
import shutil

import pytest
from support.bare import connect
from support.diode import PRELUDE

MIB = 1 << 20


def flags(bucket):
    return [f"--in={bucket}/in/::s3://data/", f"--out={bucket}/out/::s3://out/", "--conversation=chat"]


def converse(diode, bucket, code):
    """Returns the path of the conversation's record."""
    with connect(diode, *flags(bucket)) as client:
        assert client.python(PRELUDE + code)["ok"]
        client.close()
    return diode.own / "state/runs" / diode.receipt["run"] / "run.json"


def cached_objects(diode):
    return len(list(diode.own.glob("cache/*/objects/*/*")))


@pytest.mark.parametrize("then", ["eviction", "new conversation"])
def test_the_denied_requests_of_a_conversation_add_no_work_to_a_freeze(diode, bucket, then):
    bucket.put("in/a", b"input")
    log = diode.cwd / "trace"
    counts = []
    sizes = []
    for denied in 0, 100:
        shutil.rmtree(diode.own, ignore_errors=True)
        diode.wrapper = []
        record = converse(diode, bucket, f"for n in range({denied}): s3('PUT', f'other/{{n}}' + 'x' * 900)")
        if then == "eviction":
            diode.env["S3DIODE_CACHE_SIZE"] = "3MiB"
            for name in "old", "new":
                bucket.put(f"{name}/a", os.urandom(2 * MIB))
            diode("freeze", f"--in={bucket}/old/", "--lock=lock")
        else:
            diode("runs", "discard", "chat")
        sizes.append(record.stat().st_size)
        diode.wrapper = ["strace", "-f", "-b", "execve", "-qq", "-y", "-o", log, "--trace=read"]
        if then == "eviction":
            diode("freeze", f"--in={bucket}/new/", "--lock=lock")
        else:
            converse(diode, bucket, "")
        counts.append(log.read_text().count(str(record)))
    assert sizes[1] > sizes[0] + 16_384
    assert 0 < counts[0] == counts[1]


@pytest.mark.parametrize(
    ("history", "cached"),
    [
        ("open", 1),
        ("open, with its fields sorted", 1),
        ("partly released", 0),
        ("partly released by an earlier s3diode", 1),
    ],
)
def test_the_inputs_stay_for_as_long_as_the_conversation_may_be_open(diode, bucket, history, cached):
    bucket.put("in/a", b"input")
    path = converse(diode, bucket, "put('out/a'); put('out/b')")
    if "released" in history:
        diode("runs", "release", "chat", "--only=a")
    record = json.loads(path.read_text())
    if "earlier" in history:
        del record["has_sent"]
        path.write_text(json.dumps(record))
    if "sorted" in history:
        path.write_text(json.dumps(record, sort_keys=True))
    diode("gc")
    assert cached_objects(diode) == cached
    is_continued = converse(diode, bucket, "") == path
    assert is_continued == history.startswith("open")
