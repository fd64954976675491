"""Ways in which a job that changes existing data could lose some of it, and still exit with 0."""

import json

import pytest
from support.bare import connect
from support.places import changes, commit, outcome, shell

UPDATE, OUT = "--update=./data", "--out=./results"


@pytest.mark.parametrize(
    "command",
    [
        "mkdir archive; mv data/a archive/",
        "mv data backup",
        # Too many to keep, and the one that matters is the largest.
        "mv data/a moved; for n in $(seq 1001); do echo >$n; done",
    ],
)
def test_moving_data_into_the_work_folder_deletes_nothing(diode, command):
    diode.write("data/a", "the only copy")
    done = diode.run(UPDATE, command=shell(command), status=123)
    assert "s3://data/a was moved to the work file" in done.stderr
    assert outcome(diode.receipt) == ("held", "refused")
    assert diode.files("data") == {"a": b"the only copy"}


@pytest.mark.parametrize(
    "command, left",
    [
        ("cp data/a backup; echo new >data/a", {"a": b"new\n"}),
        ("cp data/a copy; mv data/a data/b", {"b": b"old\n"}),
        ("echo log >log; rm data/a", {}),
    ],
)
def test_other_work_files_do_not_hold_an_update(diode, command, left):
    diode.write("data/a", "old\n")
    diode.run(UPDATE, command=shell(command))
    assert diode.files("data") == left


def test_a_commit_does_not_follow_a_data_file_that_is_gone(diode, place):
    place.change({commit(0): b"first"})
    diode.run(place.update, "--hold", code=changes({"t/new.parquet": b"rows", commit(1): b"second"}))
    run = diode.receipt["run"]
    diode("runs", "release", run, "--only=t/*.parquet")
    place.change({"t/new.parquet": None})
    assert "has deleted" in diode("runs", "release", run, status=123).stderr
    assert place.contents() == {commit(0): b"first"}


@pytest.mark.parametrize("command", [["rm", "results/old"], ["mv", "results/old", "results/new"]])
def test_removing_a_named_file_from_a_plain_output_is_a_false_view(diode, command):
    diode.write("results/old", "old")
    diode.run(OUT, command=command, status=123)
    assert outcome(diode.receipt) == ("held", "false-view")
    assert diode.files("results") == {"old": b"old"}


@pytest.mark.parametrize("flag", ["--update", "--out"])
def test_a_write_by_a_places_full_or_outer_path_fails_and_is_not_lost(diode, flag):
    outer = diode.cwd.parent / "outer"
    outer.mkdir()
    for spelled, used in [("../outer", "../outer"), ("../outer", outer), ("data", diode.cwd / "data")]:
        diode.run(f"{flag}={spelled}", command=shell(f"mkdir -p {used}; echo x >{used}/b"), status=1)
    assert list(outer.iterdir()) == []


def test_clearing_out_does_not_delete_an_updated_place_in_it(diode):
    diode.write("data/a", "old")
    diode.run(OUT, UPDATE, command=shell("rm -rf /out/*; echo r >/out/report"), status=123)
    assert diode.receipt["deletes"] == []
    diode("runs", "release", diode.receipt["run"], "--only=**")
    assert (diode.files("data"), diode.files("results")) == ({"a": b"old"}, {"report": b"r\n"})
    diode.run(OUT, UPDATE, command=shell("rm -rf /out/data/*"))
    assert diode.files("data") == {}


def test_a_file_does_not_undo_a_later_write_by_url(diode):
    diode.run(OUT, code="open('/out/a', 'w').write('draft'); put('results/a', b'final')", status=123)
    assert diode("runs", "cat", diode.receipt["run"], "s3://results/a").stdout == "final"


def test_the_metadata_that_a_moved_file_loses_is_named(diode, prefix):
    prefix.bucket.s3.put_object(Bucket=prefix.bucket.name, Key="data/a", Body=b"x", Metadata={"owner": "me"})
    done = diode.run(prefix.update, command=shell("mv /out/a /out/b"))
    assert "x-amz-meta-owner of s3://data/b" in done.stderr


@pytest.mark.parametrize(
    "location, status", [("file:///tmp/sandbox/work/data/t", 123), ("/out/t", 123), ("data/t", 0)]
)
def test_an_iceberg_table_does_not_leave_with_the_sandboxs_paths(diode, location, status):
    metadata = json.dumps({"format-version": 2, "location": location}).encode()
    diode.run(UPDATE, code=changes({"t/metadata/00000-a.metadata.json": metadata}), status=status)
    assert bool(diode.files("data")) == (status == 0)


HALF = "printf half >/out/a; exec sleep 99"
WAIT = "until [ -s /out/a ]; do sleep 0.01; done"


@pytest.mark.parametrize(
    "commands",
    [
        ["head -c 700K /dev/zero >/out/t; head -c 700K /dev/zero 2>&1 >/out/a; rm /out/t"],
        [f"timeout 99 sh -c '{HALF}' & {WAIT}; kill -ALRM $!; wait $!"],
        [f"timeout 99 sh -c '{HALF}' & {WAIT}; kill -ALRM $!; wait $!", "gzip /out/a"],
    ],
    ids=["no space on standard output", "timeout(1)", "compressed afterwards"],
)
def test_a_file_that_a_commands_own_child_cut_short_holds_a_conversation(diode, commands):
    with connect(diode, OUT, "--max-work-size=1MiB") as client:
        for command in commands:
            client.call("run_shell", command=command)
        client.close(123)
    assert outcome(diode.receipt) == ("held", "cut-short")


def test_a_timeout_of_subprocess_holds_a_conversation(diode):
    with connect(diode, OUT) as client:
        client.python(f"import subprocess as s; s.run({HALF!r}, shell=True, timeout=2)")
        client.close(123)
    assert outcome(diode.receipt) == ("held", "cut-short")
