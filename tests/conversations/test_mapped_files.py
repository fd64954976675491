"""Writes through memory mappings, which can leave a file's times as they were."""

import contextlib
import os
import re
import textwrap
from pathlib import Path

import pytest
from support.bare import connect
from support.diode import PRELUDE, python

pytestmark = pytest.mark.both_backends

# `mapped` keeps no descriptor. It reads the page first, so that no write to the page changes a time.
HELPERS = """
import ctypes, hashlib, mmap, time
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
def write(path, data):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(data)
    time.sleep(0.06)
def mapped(path):
    with open(path, "r+b") as file:
        address = libc.mmap(None, 3, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, file.fileno(), 0)
    memory = (ctypes.c_char * 3).from_address(address)
    assert memory.raw
    return memory
def unmap(memory):
    assert libc.munmap(memory, 3) == 0
def change(path, data):
    memory = mapped(path)
    memory.raw = data
    unmap(memory)
def get(name, **headers):
    return s3("GET", "results/" + name, **headers).body
def is_listed(data):
    return hashlib.md5(data).hexdigest().encode() in s3("GET", "results?list-type=2").body
"""


@contextlib.contextmanager
def conversation(diode, *flags):
    with connect(diode, "--out=./results", *flags) as client:
        cell(client, PRELUDE + HELPERS)
        yield client


def cell(client, code):
    reply = client.python(textwrap.dedent(code))
    assert reply["ok"], reply
    return reply


def test_each_write_through_a_mapping_shows_by_url_in_the_same_cell(anyone):
    code = """
        for path, name in ("/out/a", "a"), ("/out/d/b", "d/b"), ("results/c", "c"):
            write(path, b"old")
            assert get(name) == get(name) == b"old"
            change(path, b"one")
            assert get(name) == b"one"
            change(path, b"two")
            assert is_listed(b"two")
            memory = mapped(path)
            for data in b"abc", b"def":
                memory.raw = data
                assert get(name) == data
            memory.raw = b"dXY"
            assert get(name, Range="bytes=0-0") == b"d" and get(name, Range="bytes=1-2") == b"XY"
            memory.raw = b"end"
            unmap(memory)
            assert get(name) == b"end"
    """
    with conversation(anyone) as client:
        cell(client, code)


def test_a_write_through_a_hard_link_or_among_many_events_shows_too(diode):
    code = """
        write("results/a", b"old")
        os.link("results/a", "twin")
        time.sleep(0.06)
        assert get("a") == get("a") == b"old"
        change("twin", b"new")
        assert get("a") == b"new"

        write("/out/b", b"old")
        assert get("b") == get("b") == b"old"
        # The kernel's queue holds 16,384 events by default.
        for _ in range(8_300):
            os.close(os.open("/out/other", os.O_CREAT | os.O_WRONLY))
        change("/out/b", b"new")
        assert get("b") == b"new"
    """
    with conversation(diode) as client:
        cell(client, code)


def test_the_caller_sees_a_write_through_a_mapping_after_the_cell(diode):
    with conversation(diode) as client:
        cell(client, "write('/out/a', b'old')")
        cell(client, "pass")
        for code, text in [
            ("change('/out/a', b'one')", "one"),
            ("memory = mapped('/out/a'); memory.raw = b'two'", "two"),
            ("memory.raw = b'end'", "end"),
        ]:
            assert len(cell(client, code)["output_files"]) == 1
            assert client.call("read_output", url="s3://results/a")["text"] == text
            assert cell(client, "print(open('results/a').read(), end='')")["stdout"] == text


@pytest.mark.parametrize(
    ("then", "status"),
    [
        ("memory.raw = b'new'", 123),
        ("memory.raw = b'new'; unmap(memory)", 123),
        ("memory.raw = b'new'; put('results/a', b'end')", 0),
        ("unmap(memory); put('results/a', b'end')", 0),
    ],
)
def test_a_write_through_a_mapping_to_a_replaced_file_holds_the_run(diode, then, status):
    with conversation(diode) as client:
        cell(client, f"write('/out/a', b'old'); memory = mapped('/out/a'); put('results/a', b'url'); {then}")
        _, said = client.close(status)
    assert ("still being written" in said) == bool(status)
    assert diode.files("results") == ({} if status else {"a": b"end"})


def test_a_job_changes_a_file_of_its_command_line_through_a_mapping(diode):
    diode.write("results/a", "old")
    diode.write("results/b", "old")
    command = python(HELPERS + "change(sys.argv[1], b'new'); mapped(sys.argv[2])")
    diode.run("--out=./results", "--hold", command=[*command, "results/a", "results/b"])
    assert [output["url"] for output in diode.receipt["outputs"]] == ["s3://results/a"]
    assert diode("runs", "cat", "last", "s3://results/a").stdout == "new"


def test_an_unchanged_file_is_not_read_again_and_a_range_reads_only_that_range(diode):
    size = 4 << 20
    with conversation(diode) as client:

        def bytes_read_for(code):
            def total():
                return int(re.search(r"rchar: (\d+)", Path(f"/proc/{client.process.pid}/io").read_text())[1])

            before = total()
            cell(client, code)
            return total() - before

        cell(client, f"write('/out/a', bytes({size}))")
        cell(client, "pass")
        assert bytes_read_for("open('/out/a').close(); s3('HEAD', 'results/a'); is_listed(b'')") < size
        ranges = "memory = mapped('/out/a')\nfor n in range(50): get('a', Range=f'bytes={n}-{n}')"
        assert size < bytes_read_for(ranges) < 10 * size


@pytest.mark.parametrize(
    ("change", "then", "status"),
    [
        ("put('results/a', b'url')", "memory.raw = b'new'", 123),
        ("put('results/a', b'url'); memory.raw = b'new'", "pass", 123),
        ("write('results/a', b'url')", "memory.raw = b'new'", 123),
        ("write('results/a', b'url'); get('a'); memory.raw = b'new'", "pass", 123),
        ("put('results/a', b'url')", "pass", 0),
    ],
)
def test_a_write_through_a_mapping_to_a_file_that_stayed_holds_the_run(diode, change, then, status):
    with conversation(diode) as client:
        cell(client, "write('/out/a', b'old'); file = open('/out/a', 'r+b'); memory = mapped('/out/a')")
        cell(client, change)
        cell(client, f"{then}; unmap(memory); file.close()")
        client.close(status)
    assert diode.files("results") == ({} if status else {"a": b"url"})


@pytest.mark.parametrize("fault", ["inotify_add_watch:error=ENOSPC", "inotify_init1:error=EMFILE"])
def test_without_inotify_a_file_is_replaced_unless_it_has_a_writer_which_holds_the_run(diode, fault):
    calls = "--trace=inotify_add_watch,inotify_init1"
    diode.wrapper = ["strace", "-f", "-b", "execve", "-qq", "-o", os.devnull, calls, f"--inject={fault}"]
    with conversation(diode) as client:
        cell(client, "write('/out/a', b'old'); write('/out/b', b'old')")
        reply = cell(client, "put('results/a', b'new'); print(open('/out/a').read(), end='')")
        assert reply["stdout"] == "new" and reply["notices"] == []
        reply = cell(client, "memory = mapped('/out/b'); put('results/b', b'new'); unmap(memory)")
        assert "may have read old contents" in str(reply) and "/out/b" in str(reply)
        client.close(123)


@pytest.mark.parametrize(
    ("then", "status"), [("assert memory[20 << 30] == 0", 0), ("memory[20 << 30] = 1", 123)]
)
def test_the_holes_of_a_replaced_file_are_not_read(diode, then, status):
    (diode.cwd.parent / "spill").mkdir()
    code = f"""
        file = open("/out/a", "w+b")
        file.write(b"x")
        file.truncate(30 << 30)
        memory = mmap.mmap(file.fileno(), 0)
        put("results/a", b"url")
        assert open("/out/a").read(9) == "url"
        {then}
    """
    with conversation(diode, "--scratch=../spill", "--max-work-size=32G") as client:
        cell(client, code)
        io = Path(f"/proc/{client.process.pid}/io").read_text()
        assert int(re.search(r"rchar: (\d+)", io)[1]) < 1 << 30
        client.close(status)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root needs CAP_LEASE for the sandbox's files")
@pytest.mark.parametrize("size", [3, 2 << 20], ids=["hashed", "beyond-the-budget"])
@pytest.mark.parametrize("is_written", [True, False])
def test_without_leases_a_write_through_a_mapping_to_a_replaced_file_holds_the_run(diode, size, is_written):
    diode.wrapper = ["setpriv", "--bounding-set=-lease"]
    with conversation(diode, "--max-work-size=16M") as client:
        cell(client, f"write('/out/a', b'o' * {size})")
        if is_written:
            cell(client, "memory = mapped('/out/a'); put('results/a', b'url'); memory.raw = b'new'")
        else:
            cell(client, "for n in range(130): put('results/a', b'%d' % n)")
        _, said = client.close(123 if is_written else 0)
    assert ("still being written" in said) == is_written
