"""Which Iceberg metadata file `--table` takes, in folders where commits have failed or histories have forked.

Source: the Iceberg table specification, on table metadata fields and on "Metastore Tables", whose writers
first write a metadata file and then swap the catalog's pointer. pyiceberg's SqlCatalog.commit_table does so.
"""

import json
import os
import uuid

import pytest

NOW = 1_700_000_000


class Table:
    """The metadata files of a table without snapshots. Each is a minute younger than the one before."""

    def __init__(self, diode):
        self.diode = diode
        self.logs = {None: []}

    def commit(self, name, parent=None, table=1, clock_error=0):
        written = NOW + 60 * len(self.logs)
        stamp = (written + clock_error) * 1000
        metadata = {
            "format-version": 2,
            "table-uuid": str(uuid.UUID(int=table)),
            "location": "s3://data",
            "last-sequence-number": 0,
            "last-updated-ms": stamp,
            "last-column-id": 0,
            "schemas": [{"type": "struct", "schema-id": 0, "fields": []}],
            "current-schema-id": 0,
            "partition-specs": [{"spec-id": 0, "fields": []}],
            "default-spec-id": 0,
            "last-partition-id": 999,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "default-sort-order-id": 0,
            "metadata-log": self.logs[parent],
        }
        entry = {"metadata-file": f"s3://data/metadata/{name}.metadata.json", "timestamp-ms": stamp}
        self.logs[name] = [*self.logs[parent], entry]
        path = self.diode.write(f"data/metadata/{name}.metadata.json", json.dumps(metadata))
        os.utime(path, (written, written))

    def line(self, *names, parent=None, **options):
        for name in names:
            self.commit(name, parent, **options)
            parent = name

    def hint(self, text):
        self.diode.write("data/metadata/version-hint.text", text)

    def frozen(self, *flags):
        self.diode.run(*(flags or ["--table=data"]))
        (table,) = self.diode.receipt["inputs"]["tables"]
        return table["metadata_file"], table["found_by"]

    def assert_refused(self, cause, current):
        """`--table` fails, and the way on that its error gives leads to the catalog's file."""
        stderr = self.diode.run("--table=data", status=125).stderr
        assert cause in stderr and "--table-at PLACE FILE" in stderr
        name = f"metadata/{current}.metadata.json"
        assert self.frozen("--table-at", "data", f"s3://data/{name}") == (name, "name")


@pytest.fixture
def table(diode):
    return Table(diode)


def test_a_lost_race_that_later_commits_have_passed_is_harmless(table):
    table.line("00000-a", "00001-a")
    table.commit("00001-lost", "00000-a")
    table.assert_refused("they have the same version", "00001-a")
    table.commit("00002-a", "00001-a")
    assert table.frozen() == ("metadata/00002-a.metadata.json", "highest-version")


def test_a_hint_has_to_name_the_highest_file(table):
    table.line("v1", "v2")
    table.hint("2")
    assert table.frozen() == ("metadata/v2.metadata.json", "version-hint")
    table.commit("v3", "v2")
    table.assert_refused("version-hint.text names the first", "v3")


def test_a_hint_does_not_hide_a_table_that_was_created_again(table):
    table.line("00000-old", "00001-old")
    table.hint("00001-old.metadata.json")
    table.commit("00000-new", table=2)
    table.assert_refused("different tables", "00000-new")


def test_two_tables_in_one_folder_are_refused(table):
    table.line("00000-b", table=2)
    table.line("00000-a", "00001-a")
    table.assert_refused("different tables", "00000-b")


def test_a_fork_with_commits_on_both_branches_is_refused(table):
    table.line("00000-a", "00001-b", "00002-b")
    table.line("00001-a", "00002-a", "00003-a", parent="00000-a")
    table.assert_refused("has forked", "00002-b")


def test_a_table_that_was_set_back_is_refused_although_its_writers_clock_is_slow(table):
    table.line("00000-a", "00001-a", "00002-a")
    table.commit("00001-b", "00000-a", clock_error=-100)
    table.assert_refused("written later", "00001-b")


def test_a_failed_commit_that_is_cut_short_is_refused(table, diode):
    table.line("00000-a")
    diode.write("data/metadata/00001-failed.metadata.json", '{"format-version"')
    table.assert_refused("00001-failed.metadata.json cannot be read", "00000-a")
