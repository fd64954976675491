"""Damaged records, and runs on an ext4 image that loses its power or fills up."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest
from support import wait_until
from support.bare import connect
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


class Disk:
    """An ext4 image that holds the command's state.

    With `noauto_da_alloc`, ext4 does not write a file's contents just because the file is renamed over
    another (the kernel's admin-guide/ext4.rst). Other file systems never do.
    """

    def __init__(self, host):
        self.host = host
        self.image = host.cwd / "disk.img"
        subprocess.run(["mkfs.ext4", "-q", self.image, "32M"], check=True, capture_output=True)
        self.mount(self.image)

    def mount(self, image):
        folder = image.with_suffix("")
        folder.mkdir()
        self.host.host("mount", "-o", "loop,noauto_da_alloc", image, folder)
        self.host.env["S3DIODE_HOME"] = str(folder / "s3diode")
        self.seen = Path(f"/proc/{self.host.keeper}/root{folder}")

    def cut_power(self):
        """Goes on with a copy of what has reached the image. The outboxes happen to have reached it."""
        other = self.seen / "other"
        other.write_text("syncing this file commits the journal, with every rename so far")
        for path in [*self.seen.glob("s3diode/state/runs/*/outbox/**/*"), other]:
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        copy = self.image.with_name("copy.img")
        copy.write_bytes(self.image.read_bytes())
        self.mount(copy)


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


def test_a_power_cut_leaves_the_results_of_a_conversations_earlier_connections(disk):
    diode = disk.host
    flags = ["--out=results", "--conversation=chat"]
    with connect(diode, *flags) as client:
        assert client.call("run_shell", command="printf x >/out/a")["ok"]
        client.close()
    with connect(diode, *flags) as client:
        # A denied request makes s3diode store the record again.
        client.python(
            "import os, urllib.request; urllib.request.urlopen(os.environ['AWS_ENDPOINT_URL'] + '/no/a')"
        )
        [record] = disk.seen.glob("s3diode/state/runs/*/run.json")
        wait_until(lambda: "s3://no/a" in record.read_text())
        disk.cut_power()
    diode("runs", "release", "chat")
    assert diode.files("results") == {"a": b"x"}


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
