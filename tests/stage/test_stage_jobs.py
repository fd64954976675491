"""Updates, a full disk and the usual libraries, with inputs on a stage."""

import io
import os
import sys
import zlib

import pytest
from support.diode import python, resume
from support.places import BY_URL, NEW, OLD, by_path, outcome, shell
from support.s3 import needs_minio
from support.stage import MIB, as_data, random_bytes

pytestmark = needs_minio

# With this object and this limit, an updated place is too large to be shown as files, and so is staged.
BALLAST = bytes(2 * MIB)
LITTLE_WORK = "--max-work-size=4MiB"


def test_a_small_update_is_downloaded_so_that_it_is_also_there_as_files(diode, prefix, bucket, stage):
    prefix.change(OLD)
    bucket.put("in/a", b"a")
    diode.run(prefix.update, f"--in={bucket}/in/", stage.flag, command=shell(by_path("/out")))
    assert prefix.contents() == NEW
    assert diode.receipt["inputs"]["stage"]["objects"] == 1


def test_an_update_inside_a_staged_input(diode, prefix, bucket, stage):
    prefix.change(OLD)
    bucket.put("a", b"a")
    code = f"put('{bucket.name}/data/kept', s3('GET', '{bucket.name}/a').body)"
    diode.run(f"--in={bucket}/", f"--update={bucket}/data/", stage.flag, code=code)
    assert prefix.contents() == OLD | {"kept": b"a"}


def test_a_staged_update_leaves_what_the_code_leaves_directly_or_is_held(diode, prefix, bucket, stage):
    def small_objects():
        return {name: body for name in OLD | NEW for body in bucket.contents(f"data/{name}").values()}

    prefix.change(OLD | {"ballast": BALLAST})
    bucket.make_public()
    diode.host(*python(BY_URL.replace("data/", f"{bucket.name}/data/")))
    directly = small_objects()
    assert directly == NEW

    prefix.change({"added": None} | OLD)
    diode.run(prefix.update, stage.flag, LITTLE_WORK, code=BY_URL)
    assert diode.receipt["inputs"]["stage"]["objects"] == 4
    assert small_objects() == directly

    # Someone else replaces an object that the code replaces, and then one that it deletes.
    for name in "sub/changed", "gone":
        prefix.change({"added": None} | OLD)
        with diode.paused(prefix.update, stage.flag, LITTLE_WORK, code="pause()" + BY_URL) as run:
            prefix.change({name: b"theirs"})
            resume(run, 123)
        assert outcome(diode.receipt)[0] == "held" and small_objects() == OLD | {name: b"theirs"}

    # The code moves an object as a copy and a delete, and writes another back as it was.
    prefix.change(OLD)
    code = """
        put("data/added", b"", x_amz_copy_source="data/gone")
        s3("DELETE", "data/gone")
        put("data/kept", s3("GET", "data/kept").body)
    """
    diode.run(prefix.update, stage.flag, LITTLE_WORK, code=code)
    assert small_objects() == dict.fromkeys(NEW, b"old")

    # An object that is only in a work file afterwards would be lost.
    code = "open('moved', 'wb').write(s3('GET', 'data/kept').body); s3('DELETE', 'data/kept')"
    assert "moved" in diode.run(prefix.update, stage.flag, LITTLE_WORK, code=code, status=None).stderr
    assert outcome(diode.receipt)[0] == "held" and "kept" in small_objects()


def test_a_disk_that_fills_up_during_a_run_changes_no_byte(small, bucket, stage):
    body = random_bytes(MIB) * 50
    bucket.put("in/a", body)
    code = """
        import zlib
        pause()
        print(zlib.crc32(s3("GET", "data/a").body), zlib.crc32(open("/in/data/a", "rb").read()))
    """
    with small.paused(as_data(bucket), stage.flag, code=code) as run:
        disk = os.statvfs(small.seen)
        (small.seen / "ballast").write_bytes(bytes(disk.f_bavail * disk.f_frsize))
        assert resume(run) == f"{zlib.crc32(body)} {zlib.crc32(body)}\n"


LIBRARIES = """
import duckdb, pandas, polars, pyarrow.compute, pyarrow.dataset
for root in "s3://data/", "/in/data/":
    print(
        duckdb.sql(f"select sum(n) from '{root}*.parquet' where n % 2 = 0").fetchone()[0],
        pandas.read_parquet(root + "0.parquet", columns=["n"]).n.sum(),
        polars.scan_parquet(root + "*.parquet").select("n").sum().collect().item(),
        pyarrow.compute.sum(pyarrow.dataset.dataset(root).to_table()["n"]).as_py(),
    )
"""


@pytest.mark.both_backends
def test_the_usual_libraries_read_parquet_from_a_stage(diode, bucket, stage):
    import pyarrow.parquet

    rows = 200_000
    for number in range(2):
        file = io.BytesIO()
        table = pyarrow.table({"n": range(number * rows, (number + 1) * rows), "other": range(rows)})
        pyarrow.parquet.write_table(table, file, row_group_size=rows // 4)
        bucket.put(f"in/{number}.parquet", file.getvalue())
    everything = sum(range(2 * rows))
    expected = f"{sum(range(0, 2 * rows, 2))} {sum(range(rows))} {everything} {everything}"
    done = diode.run(as_data(bucket), stage.flag, command=[sys.executable, "-c", LIBRARIES])
    assert done.stdout.splitlines() == [expected] * 2
