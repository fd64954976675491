"""The receipt of a run from a lock says which snapshot the lock pins."""

import json

import pytest
from delta_logs import add, lines, log, overwritten
from support.places import Place
from test_failed_commits import Table


def edit_lock(diode, edit):
    lock = json.loads((diode.cwd / "lock").read_text())
    edit(lock["inputs"][0])
    diode.write("lock", json.dumps(lock))


@pytest.mark.parametrize("files", [1, 1000], ids=["small lock", "large lock"])
def test_a_run_from_a_lock_names_the_delta_version(diode, files):
    names = [f"more/{number}.parquet" for number in range(files)]
    Place(diode).change(overwritten(2) | {log(2): lines(*map(add, names))} | dict.fromkeys(names, b""))
    diode("freeze", "--table=data", "--lock=lock")
    for _ in range(2):
        diode.run("--lock=lock")
        assert diode.receipt["inputs"]["tables"] == [{"url": "s3://data/", "format": "delta", "version": "2"}]

    edit_lock(diode, lambda table: table["snapshot"].update(version="1"))
    assert "not the one that its objects make up" in diode.run("--lock=lock", status=125).stderr
    # Earlier versions of s3diode wrote no snapshot.
    edit_lock(diode, lambda table: table.pop("snapshot"))
    diode.run("--lock=lock")
    assert "tables" not in diode.receipt["inputs"]


def test_a_run_from_a_lock_names_the_iceberg_metadata_file(diode):
    Table(diode).line("00000-a", "00001-a")
    diode.run("--table=data")
    tables = diode.receipt["inputs"]["tables"]
    diode("freeze", "--table=data", "--lock=lock")
    diode.run("--lock=lock")
    assert diode.receipt["inputs"]["tables"] == tables

    edit_lock(diode, lambda table: table["snapshot"].update(metadata_file="metadata/00000-a.metadata.json"))
    assert "not the one that its objects make up" in diode.run("--lock=lock", status=125).stderr
