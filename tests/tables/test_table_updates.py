"""`--table` and `--update` on one place: the code sees one snapshot, and the other files stay as they are."""

import json
import sys

import pytest
from delta_logs import LIST, add, lines, log, overwritten, table_flags
from lakes import delta_options, direct, iceberg_catalog, new_iceberg, rows
from support.diode import resume
from support.places import changes, mutations, outcome

APPEND = {log(3): lines(add("new.parquet")), "new.parquet": b"new"}
APPEND_TO_BOTH = """
import os, sys
import boto3, deltalake, pyarrow
from pyiceberg.catalog.memory import InMemoryCatalog

root = sys.argv[1]
batch = pyarrow.table({"n": [9]})
deltalake.write_deltalake(f"{root}/delta", batch, mode="append")

bucket, _, prefix = root.removeprefix("s3://").partition("/")
listing = boto3.client("s3").list_objects_v2(Bucket=bucket, Prefix=f"{prefix}/iceberg/metadata/")["Contents"]
latest = max(entry["Key"] for entry in listing if entry["Key"].endswith(".metadata.json"))
catalog = InMemoryCatalog("c", **{"s3.endpoint": os.environ["AWS_ENDPOINT_URL"], "s3.region": "us-east-1"})
catalog.create_namespace("db")
catalog.register_table("db.t", f"s3://{bucket}/{latest}").append(batch)
"""


def flags(place):
    return [*table_flags(place), place.update]


@pytest.mark.slow
def test_appends_leave_what_they_would_have_left_directly(diode, bucket, endpoint, proxy):
    from deltalake import DeltaTable, write_deltalake

    catalog, options = iceberg_catalog(endpoint, bucket), {"storage_options": delta_options(endpoint)}
    tidy = {"write.metadata.delete-after-commit.enabled": "true", "write.metadata.previous-versions-max": "1"}
    for root in "direct", "frozen":
        table = new_iceberg(catalog, f"{bucket}/{root}/iceberg", **tidy)
        table.append(rows(0))
        table.overwrite(rows(1))
        catalog.drop_table("db.iceberg")
        for value in 0, 1:
            write_deltalake(f"{bucket}/{root}/delta", rows(value), mode="overwrite", **options)
    before = bucket.contents("frozen/")

    direct(diode, sys.executable, "-c", APPEND_TO_BOTH, f"{bucket}/direct")
    proxy.take()
    both = [
        f"--{flag}={bucket}/frozen/{name}/" for flag in ("table", "update") for name in ("delta", "iceberg")
    ]
    diode.run(*both, command=[sys.executable, "-c", APPEND_TO_BOTH, f"{bucket}/frozen"], timeout=600)
    assert outcome(diode.receipt) == ("released", None)
    assert sum(one.method == "GET" and one.key.endswith(".parquet") for one in proxy.take()) == 2

    after = bucket.contents("frozen/")
    (deleted,) = before.keys() - after.keys()
    assert deleted.endswith(".metadata.json")
    assert all(after[key] == body for key, body in before.items() if key != deleted)
    assert len(after) == len(bucket.contents("direct/"))
    for root in "direct", "frozen":
        delta = DeltaTable(f"{bucket}/{root}/delta", **options)
        latest = max(key for key in bucket.contents(f"{root}/iceberg/") if key.endswith(".metadata.json"))
        iceberg = catalog.register_table(f"db.{root}", f"{bucket}/{latest}")
        for found in delta.to_pyarrow_table(engine="datafusion"), iceberg.scan().to_arrow():
            assert sorted(found["n"].to_pylist()) == [1, 9]


def test_a_vacuum_is_held(place, endpoint):
    """In a bucket it lists by request. In a folder it works on files, and only its commit shows it."""
    from deltalake import write_deltalake

    real = place.location if place.bucket else str(place.diode.cwd / "data")
    options = delta_options(endpoint) if place.bucket else None
    for value in 0, 1:
        write_deltalake(real, rows(value), mode="overwrite", storage_options=options)
    before = place.contents()
    seen, is_full = ("s3://data/", True) if place.bucket else ("data", False)
    vacuum = f"vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False, full={is_full})"
    command = [sys.executable, "-c", f"import deltalake; deltalake.DeltaTable('{seen}').{vacuum}"]
    done = place.diode.run(*flags(place), command=command, status=123)
    assert outcome(place.diode.receipt) == ("held", "false-view") and "without --table" in done.stderr
    assert place.contents() == before


def test_an_append_is_released_beside_dead_and_uncommitted_files(place):
    place.change(overwritten(3))
    with place.diode.paused(*flags(place), code="pause()\n" + LIST + changes(APPEND)) as process:
        place.change({"uncommitted.parquet": b"x"})
        assert json.loads(resume(process)) == ["2.parquet", log(0), log(1), log(2)]
    assert place.contents() == overwritten(3) | APPEND | {"uncommitted.parquet": b"x"}


def test_an_append_by_files_from_a_lock(diode, prefix):
    prefix.change(overwritten(3))
    diode("freeze", *flags(prefix), "--lock=t.lock")
    code = "".join(f"open('/out/{name}', 'wb').write({body!r})\n" for name, body in APPEND.items())
    diode.run("--lock=t.lock", prefix.update, code=code)
    assert prefix.contents() == overwritten(3) | APPEND


def test_a_concurrent_commit_holds_the_run(prefix, proxy):
    prefix.change(overwritten(3))
    with prefix.diode.paused(*flags(prefix), code=changes(APPEND) + "pause()") as process:
        prefix.change(overwritten(4))
        resume(process, 123)
    assert outcome(prefix.diode.receipt) == ("held", "conflict")
    assert mutations(proxy) == []


def test_a_concurrent_iceberg_commit_holds_the_run(prefix, proxy, endpoint):
    table = new_iceberg(iceberg_catalog(endpoint, prefix.bucket), f"{prefix.bucket}/data")
    table.append(rows(1))
    code = changes({"metadata/00002-ours.metadata.json": b"{}"}) + "pause()"
    with prefix.diode.paused(*flags(prefix), code=code) as process:
        table.append(rows(2))
        resume(process, 123)
    assert outcome(prefix.diode.receipt) == ("held", "conflict")
    assert mutations(proxy) == []


@pytest.mark.parametrize(
    "code, reason",
    [
        ("put('data/0.parquet')", "conflict"),
        ("s3('DELETE', 'data/0.parquet')", "false-view"),
        ("s3('HEAD', 'data/0.parquet')", "false-view"),
        ("os.remove('/out/2.parquet')", "false-view"),
    ],
)
def test_dead_files_are_never_changed_or_silently_missed(diode, prefix, code, reason):
    prefix.change(overwritten(3))
    done = diode.run(*flags(prefix), code=changes(APPEND) + code, status=123)
    assert outcome(diode.receipt) == ("held", reason)
    assert "outside the table's frozen snapshot" in done.stderr
    assert prefix.contents() == overwritten(3)
    diode("runs", "release", "last", "--add", status=None)
    assert prefix.contents()["0.parquet"] == b"0"
    assert (log(3) in prefix.contents()) == (reason == "false-view")


def test_a_table_may_start_empty_and_only_its_latest_version_is_updated(place):
    place.diode.run(*flags(place), code=changes(overwritten(2)))
    assert place.contents() == overwritten(2)
    done = place.diode.run(*table_flags(place, 0), place.update, status=125)
    assert "only a table's latest version can be updated" in done.stderr
