"""A live run cannot see the kernel's file locks that another run holds.

Each control is the same code on files that really are shared.
"""

import random
import subprocess

import pytest
from support import PYTHON, marker
from support.apart import LARGE, only_on, printed
from support.diode import python, resume
from support.machine import WITH_OVERLAYS

pytestmark = pytest.mark.both_backends

LOCKS = """
import contextlib, fcntl, json, struct
def byte_range(file, command, kind, start):
    answer = fcntl.fcntl(file, command, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, 1, 0))
    return struct.unpack("hhqqi4x", answer)[0]
def descriptor(path):
    return os.eventfd(0) if path == "eventfd" else os.open(path, os.O_RDONLY)
def hold(paths, start):
    for file in [descriptor(path) for path in paths]:
        # gVisor refuses locks on some files. The controls check that Linux takes them all.
        with contextlib.suppress(OSError):
            byte_range(file, fcntl.F_SETLK, fcntl.F_RDLCK, start)
        with contextlib.suppress(OSError):
            byte_range(file, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, start + 1)
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    pause()
def is_held(file, kind, start):
    try:
        if kind == "flock":
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)
            return False
        command, offset = {"posix": (fcntl.F_GETLK, 0), "ofd": (fcntl.F_OFD_GETLK, 1)}[kind]
        return byte_range(file, command, fcntl.F_WRLCK, start + offset) != fcntl.F_UNLCK
    except BlockingIOError:
        return True
    except OSError:
        return False
def find(paths, start):
    found = [f"{kind} {path}" for path in paths for kind in ("flock", "posix", "ofd")
             if is_held(descriptor(path), kind, start)]
    if os.path.exists("/proc/locks") and str(start + 1) in open("/proc/locks").read():
        found.append("/proc/locks")
    print(json.dumps(found))
"""


def locks_seen(host, paths, holder, finder):
    """Which locks of one live command another can see. Both are what goes in front of the command."""
    start = random.getrandbits(60)
    with host.popen([*holder, *python(f"{LOCKS}hold({paths}, {start})")]) as first:
        assert first.stdout.readline() == "paused\n", first.communicate()
        found = printed(host.host(*finder, *python(f"{LOCKS}find({paths}, {start})")))
        resume(first)
    return found


def check_locks_are_private(host, paths, flags, other_flags=None, on_the_host=None):
    run = [*host.wrapper, host.binary, "run"]
    assert locks_seen(host, paths, [*run, *flags, "--"], [*run, *(other_flags or flags), "--"]) == []
    shared = on_the_host or paths
    assert len(locks_seen(host, shared, [], [])) == 3 * len(shared) + 1


@only_on(WITH_OVERLAYS)
def test_locks_on_inputs_with_the_same_contents_are_private(host):
    for folder in "one", "two":
        host.write(f"{folder}/empty", "")
        host.write(f"{folder}/large", bytes(LARGE))
    paths = ["/in", "/in/data", "/in/data/empty", "/in/data/large"]
    flags = [[f"--in=./{folder}::s3://data/"] for folder in ("one", "two")]
    check_locks_are_private(host, paths, *flags, on_the_host=["one", "one/empty", "one/large"])


@only_on(["root", "user", "user-copies"])
def test_locks_on_an_environment_and_on_mounts_are_private(host):
    host.host(PYTHON, "-m", "venv", "--without-pip", "venv")
    host.write("src/module.py")
    host.write("src/.env", marker())
    host.write("small")
    host.write("large", bytes(LARGE))
    paths = ["venv", "venv/pyvenv.cfg", "src", "src/module.py", "src/.env", "small", "large"]
    check_locks_are_private(host, paths, [f"--mount={name}" for name in ("venv", "src", "small", "large")])


@only_on(WITH_OVERLAYS)
def test_locks_on_the_systems_files_are_private(host):
    paths = ["/usr", "/usr/bin/env", "/etc/ld.so.cache", "/etc/os-release", "/etc/alternatives"]
    paths += ["/etc/passwd", "/proc/version", "/dev"]
    if host.kind in ("root", "root-copies"):
        paths += ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"]
    check_locks_are_private(host, [*paths, "/.s3diode/init"], [], on_the_host=[*paths, str(host.binary)])


@only_on(["root", "user"])
def test_locks_on_the_kernels_own_inodes_are_shared_as_the_threat_model_says(host):
    run = [host.binary, "run", "--"]
    is_shared = "posix eventfd" in locks_seen(host, ["eventfd"], run, run)
    assert is_shared == (host.backend == "bubblewrap")


@only_on(["user-no-namespace"])
def test_without_overlays_the_inputs_locks_are_still_private(host):
    host.write("data/empty", "")
    check_locks_are_private(host, ["/in/data/empty"], ["--in=./data"], on_the_host=["data/empty"])


@only_on(["root", "user"])
def test_a_mount_below_a_mount_is_shown_and_its_locks_are_private(host):
    host.write("app/main.py")
    (host.cwd / "app/below").mkdir()
    mount = ["nsenter", "--mount", f"--target={host.keeper}", "mount", "-t", "tmpfs", "below"]
    subprocess.run([*mount, host.cwd / "app/below"], check=True)
    host.host("sh", "-c", "echo shown >app/below/file; echo secret >app/below/.env")
    assert (
        host.run("--mount=app", command=["sh", "-c", "cat app/below/file app/below/.env"]).stdout == "shown\n"
    )
    # Only root gets an overlay of the outer folder.
    outer = ["app/main.py"] if host.kind == "root" else []
    check_locks_are_private(host, [*outer, "app/below", "app/below/file"], ["--mount=app"])


def test_databases_and_locks_work_in_the_work_folder(host):
    code = """
        import errno, fcntl, sqlite3
        writer, reader = sqlite3.connect("db"), sqlite3.connect("db", timeout=0)
        writer.executescript("create table t(n); insert into t values (1); begin exclusive")
        try:
            reader.execute("select n from t")
        except sqlite3.OperationalError as error:
            print(error)
        writer.commit()
        print(reader.execute("select n from t").fetchall())
        try:
            fcntl.flock(held := open("lock", "w"), fcntl.LOCK_EX)
            fcntl.flock(open("lock"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            print(errno.errorcode[error.errno])
    """
    assert host.run(code=code).stdout == "database is locked\n[(1,)]\nEAGAIN\n"


def test_sqlite_can_use_a_write_ahead_log(host):
    code = """
        import sqlite3
        sqlite3.connect("db").executescript("pragma journal_mode=wal; create table t as select 1")
        print(sqlite3.connect("db").execute("select * from t").fetchall())
    """
    assert host.run(code=code).stdout == "[(1,)]\n"
