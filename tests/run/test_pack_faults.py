"""Packs that cannot be written, searched or read, and a cache that has seen the same inputs many times."""

import json
import os
import shutil

import pytest
from support.diode import resume
from support.packs import HEADER, ROW, overwrite, packs, values
from test_packs import COUNT, HASH_ALL, MIB, assert_reads, sha256, write_files
from test_stalled_freeze import disk_bytes


def test_a_freeze_that_loses_a_pack_fails_although_each_download_succeeds(diode, bucket):
    """The download that meets the error tries the current version next, and that try succeeds."""
    bucket.s3.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})
    bodies = [os.urandom(32 << 10) for _ in range(270)]
    for number, body in enumerate(bodies):
        bucket.put(f"many/{number:04}", body)
    diode("freeze", f"--in={bucket}/many/::s3://data/", "--lock=lock")
    assert json.loads((diode.cwd / "lock").read_text())["inputs"][0]["objects"][0]["version_id"]
    diode("gc")

    # A full pack is too large for this limit, and the pack with the remaining objects is not.
    diode.wrapper = ["env", "--ignore-signal=XFSZ", "prlimit", f"--fsize={4 * MIB}"]
    done = diode("run", "--lock=lock", "--", "echo", "started", status=125)
    assert "cannot write to the cache" in done.stderr and done.stdout == ""
    diode.wrapper = []
    assert_reads(diode, bodies, "--lock=lock")


def test_a_damaged_row_hides_no_other_object_from_the_code(diode):
    bodies = write_files(diode)
    diode.run("--in=./data")
    # Every binary search starts at this row, and now goes on in the upper half.
    overwrite(*packs(diode), HEADER.size + COUNT // 2 * ROW.size, bytes(32))
    lowest = min(bodies, key=sha256)
    done = diode.run("--in=./data", command=["cat", f"/in/data/{bodies.index(lowest):04}"])
    assert done.stdout == lowest.decode()


def test_a_pack_that_cannot_be_read_stops_neither_other_reads_nor_an_eviction(anyone):
    bodies = write_files(anyone)
    anyone.run("--in=./data")
    others = write_files(anyone, "other")
    anyone("freeze", "--in=./other::s3://data/", "--lock=lock")
    shutil.rmtree(anyone.cwd / "other")
    (anyone.cwd / "other").mkdir()
    if anyone.user is None and os.geteuid() == 0:
        anyone.wrapper = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    _, later = packs(anyone)
    later.chmod(0)
    assert_reads(anyone, bodies, "--in=./data")

    anyone("gc", "--keep=1GiB")
    later.chmod(0o600)
    assert_reads(anyone, others, "--lock=lock")
    later.chmod(0)
    anyone("gc")
    assert packs(anyone) == []


def notes(diode):
    packed = sum(len(values(path, "notes")) for path in packs(diode))
    return packed + len(list(diode.own.glob("cache/v1/seen/*/*")))


def write_again(diode):
    for path in (diode.cwd / "data").iterdir():
        path.write_bytes(path.read_bytes())


@pytest.mark.parametrize("count", [COUNT, 10], ids=["packs", "files"])
def test_notes_on_old_versions_do_not_pile_up_while_their_contents_are_in_use(diode, count):
    bodies = write_files(diode, count=count)
    with diode.paused("--in=./data", code=f"pause(); os.execvp('sh', {HASH_ALL})") as live:
        for _ in range(6):
            write_again(diode)
            diode("freeze", "--in=./data", "--lock=lock")
        assert notes(diode) == 7 * count
        diode("gc")
        assert notes(diode) == 4 * count
        # The latest notes have stayed, so nothing is copied again.
        diode("freeze", "--in=./data", "--lock=lock")
        assert notes(diode) == 4 * count
        assert resume(live).split()[0] == sha256(b"".join(bodies))


@pytest.mark.parametrize("count", [COUNT, 10], ids=["packs", "files"])
def test_inputs_with_the_same_contents_each_keep_their_note(diode, count):
    for number in range(count):
        diode.write(f"data/{number}", b"same")
    diode.run("--in=./data")
    diode("gc", "--keep=1GiB")
    assert notes(diode) == count


def test_a_start_from_a_large_lock_evicts_down_to_a_lowered_cap(diode):
    diode.write("large/a", os.urandom(8 * MIB))
    diode.run("--in=./large")
    bodies = write_files(diode, count=1000)
    diode("freeze", "--in=./data", "--lock=lock")
    diode.env["S3DIODE_CACHE_SIZE"] = "5MiB"
    assert_reads(diode, bodies, "--lock=lock")
    assert disk_bytes(diode) <= 5 * MIB
