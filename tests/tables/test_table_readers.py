"""Unmodified libraries get the same answers from a frozen snapshot as from the table itself, or fail."""

import io
import json
import uuid
from unittest import mock

import delta_logs
import pytest
from delta_logs import SIDECAR_CHECKPOINT, add, lines, log, numbers, remove, start
from lakes import delta_options, file_name, iceberg_catalog, new_iceberg, read_directly, read_frozen, rows


def downloads(proxy):
    return {request.key for request in proxy.take() if request.method == "GET" and not request.is_listing}


def put_all(bucket, table, objects):
    for name, body in objects.items():
        bucket.put(f"{table}/{name}", body)


def write_partitioned(bucket, endpoint, table):
    """Version 3 has a checkpoint, and the partitions' names need escapes."""
    from deltalake import DeltaTable, write_deltalake

    url, options = f"{bucket}/{table}", {"storage_options": delta_options(endpoint)}
    parts = ["a b", "50%/é:+"]
    feed = {"delta.enableChangeDataFeed": "true"}
    write_deltalake(url, rows(1, 2, p=parts), partition_by="p", configuration=feed, **options)
    for first in 3, 5, 7:
        write_deltalake(url, rows(first, first + 1, p=parts), mode="overwrite", **options)
    DeltaTable(url, **options).create_checkpoint()
    write_deltalake(url, rows(9, p=["c"]), mode="append", **options)


def split_checkpoint(bucket, table):
    """Leaves a log that starts at a checkpoint of two parts."""
    import pyarrow.parquet

    whole = f"{table}/{log(3, 'checkpoint.parquet')}"
    actions = pyarrow.parquet.read_table(io.BytesIO(bucket.get(whole)["Body"].read()))
    for number, part in enumerate([actions[:3], actions[3:]], 1):
        bucket.put(f"{table}/{log(3, f'checkpoint.{number:010}.{2:010}.parquet')}", delta_logs.parquet(part))
    bucket.put(f"{table}/_delta_log/_last_checkpoint", json.dumps({"version": 3, "size": 9, "parts": 2}))
    for key in [whole, *(f"{table}/{log(version)}" for version in range(3))]:
        bucket.s3.delete_object(Bucket=bucket.name, Key=key)


def with_vectors():
    data = numbers(1, 2, 3)
    objects = {"a.parquet": data, log(0): lines(*start(["deletionVectors"]), add("a.parquet", len(data)))}
    removal = remove("a.parquet")
    for version, folder in [(1, "dead"), (2, "ab")]:
        name, objects[name], vector = delta_logs.deletion_vector(folder, row=version)
        addition = add("a.parquet", len(data), deletionVector=vector, stats='{"numRecords": 3}')
        objects[log(version)] = lines(removal, addition)
        removal = {"remove": remove("a.parquet")["remove"] | {"deletionVector": vector}}
    return objects


def with_column_mapping():
    data = numbers(4, column="col-1")
    settings = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "1"}
    column = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "col-1"}
    first = lines(*start(["columnMapping"], settings, **column), add("Xy/a.parquet", len(data)))
    return {log(0): first, "Xy/a.parquet": data, "dead.parquet": data}


def with_sidecar():
    data = numbers(5)
    sidecar = delta_logs.sidecar(add("a.parquet", len(data)))
    return {
        log(7): lines(add("a.parquet", len(data))),
        log(7, SIDECAR_CHECKPOINT): delta_logs.checkpoint_with_sidecar(7, "s.parquet", len(sidecar)),
        log(8): lines(add("b.parquet", len(data))),
        "_delta_log/_sidecars/s.parquet": sidecar,
        **dict.fromkeys(["a.parquet", "b.parquet", "dead.parquet"], data),
    }


@pytest.mark.slow
def test_delta_tables(diode, bucket, endpoint, proxy):
    for table in "plain", "old", "parts":
        write_partitioned(bucket, endpoint, table)
    split_checkpoint(bucket, "parts")
    put_all(bucket, "vectors", with_vectors())
    put_all(bucket, "mapped", with_column_mapping())
    put_all(bucket, "sidecar", with_sidecar())
    put_all(bucket, "sidecar7", with_sidecar())

    expected = {}
    for reader in "deltalake", "polars", "duckdb":
        expected[f"{reader}={bucket}/plain"] = expected[f"{reader}={bucket}/parts"] = [7, 8, 9]
        expected[f"{reader}={bucket}/old"] = [7, 8, 9]
    expected[f"duckdb={bucket}/vectors"] = expected[f"deltalake={bucket}/vectors"] = [1, 2]
    expected[f"duckdb={bucket}/mapped"] = [4]
    expected[f"duckdb={bucket}/sidecar"] = expected[f"duckdb={bucket}/sidecar7"] = [5, 5]
    outside = [f"deltalake-0={bucket}/plain", f"change-feed={bucket}/plain"]
    directly = read_directly(diode, [*expected, *outside])
    assert all(directly.pop(read) != "failed" for read in outside)
    assert directly == expected

    proxy.take()
    flags = [f"--table={bucket}/{table}/" for table in ("plain", "parts", "vectors", "mapped", "sidecar")]
    flags += ["--table-at", f"{bucket}/old/", "1", "--table-at", f"{bucket}/sidecar7/", "7"]
    expected |= {read: [3, 4] for read in expected if read.endswith("/old")}
    expected[f"duckdb={bucket}/sidecar7"] = [5]
    expected |= dict.fromkeys(outside, "failed")
    assert read_frozen(diode, flags, expected) == expected

    fetched = downloads(proxy)
    assert sum(key.startswith("plain/p=") for key in fetched) == 3
    assert {key for key in fetched if key.startswith("old/_delta_log/0")} == {
        f"old/{log(0)}",
        f"old/{log(1)}",
    }
    assert not [key for key in fetched if "dead" in key]
    versions = [table["version"] for table in diode.receipt["inputs"]["tables"]]
    assert versions == ["4", "4", "2", "0", "8", "1", "7"]


def delete_first_row(bucket, table):
    """Commits a file of position deletes, which pyiceberg reads but does not write by itself."""
    import pyarrow as pa
    from pyiceberg import manifest
    from pyiceberg.typedef import Record

    (task,) = table.scan().plan_files()
    ids = [{"PARQUET:field_id": str(number)} for number in (2147483546, 2147483545)]
    fields = [pa.field("file_path", pa.string(), False, ids[0]), pa.field("pos", pa.int64(), False, ids[1])]
    body = delta_logs.parquet(pa.table([[task.file.file_path], [0]], pa.schema(fields)))
    url = f"{table.location()}/data/{uuid.uuid4()}-deletes.parquet"
    bucket.put(url.removeprefix(f"{bucket}/"), body)
    deletes = manifest.DataFile.from_args(
        content=manifest.DataFileContent.POSITION_DELETES,
        file_path=url,
        file_format=manifest.FileFormat.PARQUET,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=len(body),
    )
    deletes.spec_id = 0
    of_deletes = {
        "content": lambda self: manifest.ManifestContent.DELETES,
        "_meta": property(lambda self: manifest.ManifestWriter._meta.fget(self) | {"content": "deletes"}),
    }
    with mock.patch.multiple(manifest.ManifestWriterV2, **of_deletes), table.transaction() as transaction:
        with transaction.update_snapshot().fast_append() as append:
            append.append_data_file(deletes)


def add_statistics(bucket, table):
    from pyiceberg.table.statistics import StatisticsFile

    url = f"{table.location()}/metadata/live.stats"
    bucket.put(url.removeprefix(f"{bucket}/"), b"PFA1")
    sizes = {"file_size_in_bytes": 4, "file_footer_size_in_bytes": 0, "blob_metadata": []}
    file = StatisticsFile(snapshot_id=table.current_snapshot().snapshot_id, statistics_path=url, **sizes)
    table.update_statistics().set_statistics(file).commit()


@pytest.mark.slow
def test_iceberg_tables(diode, bucket, endpoint, proxy):
    import gzip

    catalog = iceberg_catalog(endpoint, bucket)
    tables, tagged = {}, {}
    for name in "plain", "hinted", "tag", "id", "branch":
        version = "1" if name == "id" else "2"
        table = tables[name] = new_iceberg(catalog, f"{bucket}/{name}", **{"format-version": version})
        table.append(rows(1, 2))
        table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "first").commit()
        tagged[name] = table.metadata_location
        table.overwrite(rows(3, 4, 5))
    plain, hinted, branch = tables["plain"], tables["hinted"], tables["branch"]
    delete_first_row(bucket, plain)
    add_statistics(bucket, plain)
    packed = gzip.compress(bucket.get(f"hinted/metadata/{file_name(hinted)}")["Body"].read())
    put_all(bucket, "hinted/metadata", {"v9.gz.metadata.json": packed, "version-hint.text": "v9.gz"})
    bucket.put("tag/metadata/version-hint.text", file_name(tables["tag"]))
    branch.manage_snapshots().create_branch(branch.current_snapshot().snapshot_id, "side").commit()
    branch.append(rows(6), branch="side")

    expected = {f"pyiceberg={bucket}/hinted": [3, 4, 5]}
    for reader in "pyiceberg", "polars-iceberg", "duckdb-iceberg":
        expected[f"{reader}={plain.metadata_location}"] = [4, 5]
        expected[f"{reader}={tagged['tag']}"] = expected[f"{reader}={tagged['id']}"] = [1, 2]
    expected[f"pyiceberg-branch={branch.metadata_location}"] = [3, 4, 5, 6]
    # Each of these would see another snapshot than the one that is frozen.
    outside = [f"pyiceberg={bucket}/tag", f"pyiceberg={tagged['plain']}"]
    outside += [f"{reader}={branch.metadata_location}" for reader in ("pyiceberg", "duckdb-iceberg")]
    directly = read_directly(diode, [*expected, *outside])
    assert all(directly.pop(read) != "failed" for read in outside)
    assert directly == expected

    proxy.take()
    first_id = str(tables["id"].snapshot_by_name("first").snapshot_id)
    flags = [f"--table={bucket}/plain/", f"--table={bucket}/hinted/", "--table-at", f"{bucket}/tag/", "first"]
    flags += ["--table-at", f"{bucket}/id/", first_id, "--table-at", f"{bucket}/branch/", "side"]
    expected |= dict.fromkeys(outside, "failed")
    assert read_frozen(diode, flags, expected) == expected

    fetched = downloads(proxy)
    assert sum(key.startswith("plain/data/") for key in fetched) == 2
    assert sum(key.startswith("plain/metadata/snap-") for key in fetched) == 1
    assert "plain/metadata/live.stats" in fetched
    assert diode.receipt["inputs"]["tables"][3] == {
        "url": f"{bucket}/id/",
        "format": "iceberg",
        "version": first_id,
        "metadata_file": tagged["id"].removeprefix(f"{bucket}/id/"),
        "found_by": "highest-version",
    }
