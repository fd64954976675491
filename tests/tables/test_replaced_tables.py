"""A commit is not released into a log that another writer has replaced during the run."""

import os

import pytest
from delta_logs import add, lines, log, overwritten, start, table_flags
from lakes import iceberg_catalog, new_iceberg, rows
from support.diode import resume
from support.places import changes, mutations, outcome

ICEBERG_COMMIT = changes({"metadata/00003-ours.metadata.json": b"{}"})


@pytest.mark.parametrize("is_table", [True, False])
@pytest.mark.parametrize("versions", [1, 3])
def test_a_replaced_delta_log_is_a_conflict(place, is_table, versions):
    place.change(overwritten(versions))
    flags = table_flags(place) if is_table else []
    other = {log(0): lines(*start(), add("z.parquet")), "z.parquet": b"0"}
    code = changes({log(versions): lines(add("n.parquet")), "n.parquet": b"n"}) + "pause()"
    with place.diode.paused(*flags, place.update, code=code) as process:
        place.reset(other)
        resume(process, 123)
    assert outcome(place.diode.receipt) == ("held", "conflict")
    place.diode("runs", "release", "last", "--add", status=123)
    assert place.contents() == other


def test_a_run_may_delete_the_commit_that_it_continues(place):
    place.change(overwritten(2))
    place.diode.run(place.update, code=changes({log(2): lines(add("1.parquet")), log(1): None}))
    assert log(2) in place.contents() and log(1) not in place.contents()


def test_an_iceberg_table_that_was_created_again_is_a_conflict(prefix, proxy, endpoint):
    catalog = iceberg_catalog(endpoint, prefix.bucket)
    table = new_iceberg(catalog, f"{prefix.bucket}/data")
    table.append(rows(1))
    table.append(rows(1))
    with prefix.diode.paused(*table_flags(prefix), prefix.update, code=ICEBERG_COMMIT + "pause()") as process:
        catalog.drop_table("db.data")
        new_iceberg(catalog, f"{prefix.bucket}/data").append(rows(2))
        resume(process, 123)
    assert outcome(prefix.diode.receipt) == ("held", "conflict")
    assert mutations(proxy) == []


@pytest.mark.parametrize("age", [-100, 0, 100])
def test_metadata_that_the_freeze_saw_is_no_conflict(diode, bucket, endpoint, age):
    """The first file has left the metadata-log, and in a copied table it can have any time."""
    short_log = {"write.metadata.previous-versions-max": "1"}
    table = new_iceberg(iceberg_catalog(endpoint, bucket), f"file://{diode.cwd}/data", **short_log)
    table.append(rows(1))
    table.append(rows(1))
    first, _, latest = sorted(diode.cwd.glob("data/metadata/*.metadata.json"))
    time = latest.stat().st_mtime - age
    os.utime(first, (time, time))
    diode.run("--table=data", "--update=data", code=ICEBERG_COMMIT)
    assert outcome(diode.receipt) == ("released", None)
