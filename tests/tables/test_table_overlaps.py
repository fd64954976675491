"""A table or an exclude beside the other ways in which the same files can reach the code."""

import pytest
from delta_logs import log, overwritten
from lakes import iceberg_catalog, new_iceberg, rows
from support.filters import frozen, refusal

SNAPSHOT = ["1.parquet", log(0), log(1)]


@pytest.fixture
def lake(diode):
    for name, body in overwritten(2).items():
        diode.write(f"lake/t/{name}", body)
    diode.write("lake/ref/a.csv")
    diode.write("lake/private/p.txt")


def test_a_named_version_is_never_shown_with_a_later_log(diode, lake):
    named = ["--table-at", "lake/t", "0"]
    for flags in (
        ["--project=.", "--table=lake/t::s3://new/"],
        ["--project=.", "--in=lake"],
        ["--project=lake/t"],
        ["--mount=."],
        ["--mount=lake/t/_delta_log"],
    ):
        assert "could show a later version" in diode.run(*named, *flags, status=125).stderr, flags
    for flags in [], ["--in=lake", "--exclude=t"], ["--in=lake", "--include=ref/*"]:
        done = diode.run(*named, "--project=.", *flags, command=["ls", "lake/t/_delta_log"])
        assert done.stdout == f"{0:020}.json\n", flags


def test_a_lock_of_part_of_a_place_cannot_update_it(diode, lake):
    for flags, place in (
        (["--in=lake", "--exclude=private"], "lake"),
        (["--in=lake", "--include=ref/*"], "lake"),
        (["--table-at", "lake/t", "0"], "lake/t"),
    ):
        diode("freeze", *flags, "--lock=lock")
        assert "the lock has only" in diode.run("--lock=lock", f"--update={place}", status=125).stderr
    diode.write("lake/.env")
    for flags, place in (["--include=.env"], "lake"), (["--table-at", "lake/t", "1"], "lake/t"):
        diode("freeze", *flags, f"--update={place}", "--lock=lock")
        diode.run("--lock=lock", f"--update={place}")


def test_the_command_line_cannot_name_an_excluded_file(diode, lake):
    (diode.cwd / "link").symlink_to("lake/private/p.txt")
    flags = ["--in=lake", "--exclude=private"]
    for name in "lake/private/p.txt", "link":
        assert "the command line names" in diode.run(*flags, command=["cat", name], status=125).stderr
    diode.run(*flags, command=["cat", "lake/ref/a.csv"])


def test_a_lake_with_one_snapshot_of_a_table(diode, bucket):
    for name, body in overwritten(2).items():
        bucket.put(f"lake/t/{name}", body)
    bucket.put("lake/ref/a.csv", b"a")
    both = [f"--in={bucket}/lake/", f"--table={bucket}/lake/t/"]
    expected = [f"{bucket.name}/lake/{name}" for name in ["ref/a.csv", *(f"t/{one}" for one in SNAPSHOT)]]
    for flags in ["--include=ref/*"], ["--exclude=t"], ["--exclude=t/"], ["--exclude=t/*"]:
        assert frozen(diode, *both, *flags) == expected, flags
    assert frozen(diode, *both, "--exclude=t", f"--update={bucket}/lake/t/") == expected
    diode.run("--lock=lock", f"--update={bucket}/lake/t/")
    assert "--exclude-for" in refusal(diode, *both, "--include=**/*.json")
    for flags in ["--exclude=t", "--exclude=t/1.parquet"], ["--exclude={t,**/1.parquet}"]:
        assert "frozen whole" in refusal(diode, *both, *flags)


def test_another_version_beside_an_update_is_explained(diode, lake):
    flags = ["--table=lake/t", "--update=lake/t", "--table-at", "lake/t::s3://old/", "0"]
    assert "--update alone" in refusal(diode, *flags)


def test_a_commit_that_cannot_be_frozen_fails_the_freeze(diode, lake):
    commit = diode.cwd / "lake/t" / log(1)
    commit.symlink_to(commit.rename(diode.cwd / "elsewhere.json"))
    assert "part of the table's log" in refusal(diode, "--table=lake/t")


def test_host_paths_and_missing_codecs_are_explained(diode, bucket, endpoint):
    catalog = iceberg_catalog(endpoint, bucket)
    new_iceberg(catalog, f"file://{diode.cwd}/local").append(rows(1))
    assert "paths of the host" in diode("freeze", "--table=local", "--lock=lock").stderr
    new_iceberg(catalog, f"{bucket}/packed", **{"write.avro.compression-codec": "bzip2"}).append(rows(1))
    assert "bzip2, which is not supported" in refusal(diode, f"--table={bucket}/packed/")
