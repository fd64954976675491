"""The code moves a frozen object, and the write of the new name never reaches the outbox."""

import os
import signal

import pytest
from support.diode import resume
from support.disk import fill
from support.places import Place, outcome
from support.s3 import needs_minio
from support.serve import Signed, serve
from support.sweep import strace

ONLY_COPY = b"the only copy" * 10_000
NO_ROOM = "--max-outbox-size=100KiB"
DELETE = "assert s3('DELETE', 'data/a').status == 204\n"
COPY = "s3('PUT', 'data/b', b'', x_amz_copy_source='data/a')\n"
WRITES = {
    "copy": COPY,
    "put": "s3('PUT', 'data/b', s3('GET', 'data/a').body)\n",
    "part": """
import re
upload = re.search(b'<UploadId>(.*?)<', s3('POST', 'data/b?uploads').body)[1].decode()
s3('PUT', f'data/b?partNumber=1&uploadId={upload}', b'', x_amz_copy_source='data/a')
""",
    "outside the place": COPY.replace("data/b", "archive/a"),
}


@pytest.fixture(params=["cached", pytest.param("staged", marks=needs_minio)])
def flags(request, prefix, stage):
    """An update of a prefix that holds the object a. The ballast is too large to be shown as a file."""
    prefix.change({"a": ONLY_COPY})
    if request.param == "cached":
        return [prefix.update]
    prefix.change({"ballast": bytes(2 << 20)})
    return [prefix.update, stage.flag, "--max-work-size=4MiB"]


def assert_only_a_url_releases_the_delete(place):
    diode = place.diode
    assert "has lost a write" in diode("runs", "release", "last", status=123).stderr
    diode("runs", "release", "last", "--only=**")
    assert place.contents()["a"] == ONLY_COPY and place.contents()["other"] == b"x"
    diode("runs", "release", "last", "--only=s3://data/a")
    assert "a" not in place.contents()


@pytest.mark.parametrize("write", WRITES)
def test_a_refused_write_holds_the_delete(diode, prefix, flags, write):
    done = diode.run(*flags, NO_ROOM, code=WRITES[write] + DELETE, status=123)
    assert "deletes s3://data/a" in done.stderr and outcome(diode.receipt) == ("held", "refused")
    assert ("stage" in diode.receipt["inputs"]) == (len(flags) > 1)
    assert prefix.contents()["a"] == ONLY_COPY


def test_a_move_with_room_is_released_control(diode, prefix, flags):
    diode.run(*flags, code=COPY + DELETE)
    assert prefix.contents()["b"] == ONLY_COPY and "a" not in prefix.contents()


def test_a_refused_write_holds_a_replacement_and_no_addition(diode, prefix):
    prefix.change({"a": ONLY_COPY})
    diode.run(prefix.update, NO_ROOM, code=COPY + "put('data/new')")
    done = diode.run(prefix.update, NO_ROOM, code=COPY + "put('data/a')", status=123)
    assert "replaces s3://data/a" in done.stderr and prefix.contents()["a"] == ONLY_COPY
    diode("runs", "release", "last")
    assert prefix.contents() == {"a": b"x", "new": b"x"}


def test_a_refused_write_counts_although_the_receipt_has_no_room_for_it(diode, prefix):
    prefix.change({"a": ONLY_COPY})
    noise = "for n in range(100): s3('GET', f'elsewhere/{n}')\n"
    diode.run(prefix.update, NO_ROOM, code=noise + COPY + DELETE, status=123)
    assert prefix.contents() == {"a": ONLY_COPY}


def test_many_denied_reads_hold_no_delete(diode, prefix):
    prefix.change({"a": ONLY_COPY})
    diode.run(prefix.update, code="for n in range(150): s3('GET', f'elsewhere/{n}')\n" + DELETE)
    assert diode.receipt["denied_requests"]["count"] == 150 and prefix.contents() == {}


def test_a_file_that_is_left_out_keeps_a_replacement_from_a_release_of_the_rest(diode, prefix):
    prefix.change({"a": ONLY_COPY})
    code = "os.rename('/out/a', '/out/old'); open('/out/a', 'w').write('new'); put('data/other')"
    diode.run(prefix.update, NO_ROOM, code=code, status=123)
    diode("runs", "release", "last", "--only=**")
    assert prefix.contents() == {"a": ONLY_COPY, "other": b"x"}
    assert "has lost a write" in diode("runs", "release", "last", status=123).stderr
    diode("runs", "release", "last", "--only=s3://data/a")
    assert prefix.contents()["a"] == b"new"


def test_a_write_that_a_full_disk_refuses_holds_the_delete(small, bucket):
    place = Place(small, bucket)
    place.change({"a": ONLY_COPY})
    with small.paused(place.update, code="pause()\n" + COPY + "pause()\n" + DELETE) as process:
        fill(small)
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "paused\n"
        (small.seen / "ballast").unlink()
        resume(process, 123)
    assert place.contents() == {"a": ONLY_COPY}


def test_a_served_run_with_a_refused_write_awaits_a_review(diode, prefix):
    prefix.change({"a": ONLY_COPY})
    allowed = [f"--allow-{way}={prefix.location}::s3://data/" for way in ("in", "out")]
    with serve(diode, *allowed) as server:
        run = server.ask("POST", "/v1/runs", {"update": [{"to": "s3://data/"}]}).json()
        assert Signed(run["env"], "PUT", "/archive/a", b"x").send().status == 403
        assert Signed(run["env"], "DELETE", "/data/a").send().status == 204
        path = f"/v1/runs/{run['run']}"
        assert server.ask("POST", f"{path}/release").status == 409
        assert prefix.contents() == {"a": ONLY_COPY}
        digest = server.ask("GET", path).json()["outbox"]["digest"]
        assert server.ask("POST", f"{path}/release", {"expect": digest}).status == 200
    assert prefix.contents() == {}


def test_a_file_that_is_left_out_keeps_the_delete_from_a_release_of_the_rest(diode, prefix, flags):
    # A staged place is not shown as files, so the code moves its object by URL into /out.
    move = "os.rename('/out/a', '/out/b')\n"
    if len(flags) > 1:
        move = "open('/out/b', 'wb').write(s3('GET', 'data/a').body)\n" + DELETE
    diode.run(*flags, NO_ROOM, code=move + "put('data/other')", status=123)
    assert_only_a_url_releases_the_delete(prefix)


def test_a_crash_between_the_delete_and_the_import_of_a_moved_file(diode, prefix):
    """strace kills s3diode as it opens the new name, when the outbox's log has the delete."""
    prefix.change({"a": ONLY_COPY})
    log = diode.cwd / "trace"
    diode.wrapper = strace(
        log, "-P", "moved", "--trace=openat,openat2", "--inject=openat,openat2:signal=KILL"
    )
    code = "put('data/other'); os.rename('/out/a', '/out/moved')"
    diode.run(prefix.update, code=code, status=-signal.SIGKILL)
    diode.wrapper = []
    receipt = diode.json("runs", "show", "last")
    assert [one["url"] for one in receipt["deletes"] + receipt["outputs"]] == [
        "s3://data/a",
        "s3://data/other",
    ]
    assert_only_a_url_releases_the_delete(prefix)


def test_a_write_that_a_power_cut_has_damaged_keeps_the_delete(diode, prefix, flags):
    """An empty blob is what a power cut leaves of a file that had not reached the disk."""
    with diode.paused(*flags, code=COPY + DELETE + "put('data/other'); pause()") as process:
        process.kill()
        process.wait()
    blobs = diode.own.glob("state/runs/*/outbox/blobs/*")
    (blob,) = [path for path in blobs if path.stat().st_size == len(ONLY_COPY)]
    os.truncate(blob, 0)
    assert_only_a_url_releases_the_delete(prefix)
