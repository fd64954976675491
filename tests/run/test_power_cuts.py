"""Damaged records, and runs on an ext4 image that loses its power or fills up."""

import contextlib
import os

import pytest
from support import wait_until
from support.bare import connect
from support.diode import PRELUDE
from support.disk import LOGS, OUTBOXES, OVERWRITE, Disk
from support.machine import machine


def hold(diode):
    diode.run("--out=results", "--hold", code="put('results/a'); open('notes', 'w').write('1')")
    return diode.receipt["run"]


@pytest.mark.parametrize("name", ["run.json", "outputs.json"])
@pytest.mark.parametrize("contents", [b"", b"{", bytes(4096), None], ids=["empty", "torn", "zeros", "gone"])
def test_discard_removes_a_damaged_run_as_the_error_says(diode, name, contents):
    other = hold(diode)
    run = hold(diode)
    path = diode.own / "state/runs" / run / name
    if contents is None:
        path.unlink()
    else:
        path.write_bytes(contents)
    remedy = f"`s3diode runs discard {run}`"
    assert remedy in diode("runs", "show", run, status=125).stderr
    if name == "run.json":
        assert remedy in diode("runs", "list", status=125).stderr

    diode("runs", "discard", run, "--expect", diode.receipt["outbox"]["digest"], status=125)
    assert path.parent.exists()
    assert "has been removed" in diode("runs", "discard", run).stdout
    assert list(diode.own.rglob(run)) == []
    assert [one["run"] for one in diode.json("runs", "list")["runs"]] == [other]


def test_discard_keeps_the_record_of_a_released_run_whose_lists_are_damaged(diode):
    run = hold(diode)
    diode("runs", "release", run)
    (diode.own / "state/runs" / run / "outputs.json").unlink()
    assert "released already" in diode("runs", "discard", run, status=125).stderr
    assert [one["state"] for one in diode.json("runs", "list")["runs"]] == ["released"]


def test_discard_leaves_the_run_of_a_later_version_alone(diode):
    run = hold(diode)
    record = diode.own / "state/runs" / run / "run.json"
    record.write_text('{"version": 99, "kind": "run"}')
    assert "upgrade" in diode("runs", "discard", run, status=125).stderr
    assert record.with_name("outbox").exists()


def test_a_run_that_can_have_no_results_never_waits_for_the_disk(diode):
    trace = diode.cwd / "trace"
    calls = "--trace=fsync,fdatasync,syncfs,?rename,?renameat,renameat2"
    diode.wrapper = ["strace", "-f", "-b", "execve", "-qq", "-o", trace, calls]
    diode("run", "--", "true")
    assert "run.json" in trace.read_text() and "sync" not in trace.read_text()


@pytest.fixture
def disk(binary, folder, proxy):
    if not os.path.exists("/dev/loop-control"):
        pytest.skip("this machine has no loop devices to mount a file system image with")
    with machine(binary, folder, proxy.endpoint, "root") as host:
        yield Disk(host)


def test_a_power_cut_during_a_run_leaves_its_writes_to_release(disk):
    diode = disk.host
    with diode.paused("--out=results", code="put('results/a'); pause()"):
        disk.cut_power()
    assert diode.json("runs", "show", "last")["reason"] == "crashed"
    diode("runs", "release", "last")
    assert diode.files("results") == {"a": b"x"}


def test_a_power_cut_leaves_the_work_files_of_a_run_without_outputs(disk):
    disk.host.run(code="open('notes', 'w').write('kept')")
    disk.cut_power()
    assert disk.host("runs", "cat", "last", "notes").stdout == "kept"


@contextlib.contextmanager
def second_connection(disk, first="printf x >/out/a"):
    """A client of a conversation whose first connection ran the command `first`."""
    flags = ["--out=results", "--conversation=chat"]
    with connect(disk.host, *flags) as client:
        assert client.call("run_shell", command=first)["ok"]
        client.close()
    with connect(disk.host, *flags) as client:
        yield client


def test_a_power_cut_leaves_the_results_of_a_conversations_earlier_connections(disk):
    diode = disk.host
    with second_connection(disk) as client:
        # A denied request makes s3diode store the record again.
        client.python(
            "import os, urllib.request; urllib.request.urlopen(os.environ['AWS_ENDPOINT_URL'] + '/no/a')"
        )
        [record] = disk.seen.glob("s3diode/state/runs/*/run.json")
        wait_until(lambda: "s3://no/a" in record.read_text())
        disk.cut_power()
    diode("runs", "release", "chat")
    assert diode.files("results") == {"a": b"x"}


def test_a_power_cut_after_a_compaction_leaves_the_results_of_earlier_connections(disk):
    with second_connection(disk, "printf x >/out/a; printf old >/out/b") as client:
        assert client.python(PRELUDE + "put('results/b', b'new')" + OVERWRITE)["ok"]
        [log] = disk.seen.glob(LOGS)
        assert len(log.read_text().splitlines()) < 100
        disk.cut_power(synced=None)
    disk.host("runs", "release", "chat")
    files = disk.host.files("results")
    assert files["a"] == b"x" and files["b"] in (b"old", b"new")


@pytest.mark.parametrize("synced", [None, LOGS, OUTBOXES], ids=["nothing", "log", "everything"])
def test_a_power_cut_leaves_the_old_or_the_new_contents_of_a_rewritten_object(disk, synced):
    code = """
put("results/url", b"between")
put("results/url", b"new")
open("/out/file", "w").write("new")
s3("DELETE", "results/anew")
put("results/anew", b"new")
s3("DELETE", "results/deleted")
"""
    with second_connection(disk, "cd /out; printf old | tee url file anew deleted") as client:
        assert client.python(PRELUDE + code)["ok"]
        [log] = disk.seen.glob(LOGS)
        # The log may be cut after any line, so no line may remove a file that is only written again.
        assert '"results/file","parts":null' not in log.read_text()
        disk.cut_power(synced)
    is_deleted = 'results/deleted","parts":null' in next(disk.seen.glob(LOGS)).read_text()
    is_damaged = disk.host.json("runs", "show", "chat")["outbox"]["damaged"] > 0
    disk.host("runs", "release", "chat")
    files = disk.host.files("results")
    assert files.pop("deleted", None) == (None if is_deleted and not is_damaged else b"old")
    assert sorted(files) == ["anew", "file", "url"]
    assert set(files.values()) <= ({b"new"} if synced == OUTBOXES else {b"old", b"new"})


@pytest.mark.parametrize(
    ("target", "is_lost", "files"),
    [
        ("new", True, {"a": b"x", "b": b"y"}),
        ("b", True, {"a": b"x", "b": b"y"}),
        ("new", False, {"new": b"x", "b": b"y"}),
    ],
)
def test_a_moved_object_comes_back_if_its_new_blob_is_lost(disk, target, is_lost, files):
    blobs = "s3diode/state/runs/*/outbox/blobs/*"
    with second_connection(disk, "printf x >/out/a; printf y >/out/b") as client:
        earlier = {path.name for path in disk.seen.glob(blobs)}
        assert client.call("run_shell", command=f"mv /out/a /out/{target}")["ok"]
        disk.cut_power()
    if is_lost:
        [blob] = [path for path in disk.seen.glob(blobs) if path.name not in earlier]
        blob.write_bytes(b"")
    assert disk.host.json("runs", "show", "chat")["outbox"]["damaged"] == int(is_lost)
    disk.host("runs", "release", "chat")
    assert disk.host.files("results") == files


@pytest.mark.parametrize(("command", "blobs"), [("printf new >/out/a", [b"new"]), ("rm /out/a", [])])
def test_the_old_contents_go_when_the_later_connection_ends(disk, command, blobs):
    def stored():
        return [path.read_bytes() for path in disk.seen.glob("s3diode/state/runs/*/outbox/blobs/*")]

    with second_connection(disk) as client:
        assert client.call("run_shell", command=command)["ok"]
        assert b"x" in stored()
        client.close()
    assert stored() == blobs
    assert not list(disk.seen.rglob("earlier.json"))


def test_a_file_is_written_again_although_the_outbox_has_room_for_only_one_version(diode):
    with connect(diode, "--out=results", "--max-outbox-size=1000") as client:
        for letter in "ab":
            assert client.python(f"open('/out/a', 'w').write('{letter}' * 900)")["notices"] == []
        client.close()
    assert diode.files("results") == {"a": b"b" * 900}


def test_an_update_is_released_from_a_full_ext4_where_even_a_folder_takes_a_block(disk):
    diode = disk.host
    diode.write("data/a", "old")
    diode.run("--update=data", "--hold", code="put('data/a', b'new')")
    # Each sync gives back blocks that ext4 had set aside for the writes before it.
    for _ in range(3):
        with open(disk.seen / "ballast", "ab", buffering=0) as ballast:
            with contextlib.suppress(OSError):
                while ballast.write(bytes(1024)):
                    pass
            os.fsync(ballast.fileno())
    with pytest.raises(OSError, match="No space"):
        (disk.seen / "folder").mkdir()
    diode("runs", "release", "last")
    assert diode.files("data") == {"a": b"new"}
