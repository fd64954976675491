"""Runs of one user share no state. Each control is the same code on files that really are shared."""

import json
import os
import random
import shutil
import subprocess
import sys
import textwrap

import pandas as pd
import pytest
from support import PYTHON, marker, processes_with, wait_until
from support.diode import python, resume
from support.machine import KINDS, WITH_COPIES, WITH_OVERLAYS, WITHOUT_OVERLAYS, machine

LONG_AGO = 1_600_000_000
# Larger than the files that a sandbox gets as copies.
LARGE = 2 << 20


@pytest.fixture(params=["root", "user", "user-copies", "user-no-namespace"])
def host(request, binary, folder, proxy):
    with machine(binary, folder, proxy.endpoint, request.param) as host:
        yield host


def only_on(kinds):
    return pytest.mark.parametrize("host", kinds, indirect=True)


def some_of(names, seed):
    """A marker with one bit for each name."""
    return sorted(random.Random(seed).sample(names, len(names) // 2))


def printed(done):
    return json.loads(done.stdout)


def differences(before, after):
    return sorted(name for name in before if before[name] != after[name])


def stat_all(folder, *fields):
    return textwrap.dedent(f"""
        import json
        def look():
            found = {{entry.name: entry.stat() for entry in os.scandir({str(folder)!r})}}
            return {{name: [getattr(one, field) for field in {fields}] for name, one in found.items()}}
    """)


# Times and link counts


@only_on(["root", "user-no-namespace"])
def test_a_later_run_cannot_tell_which_files_were_read(host):
    names = [f"{number:03}" for number in range(128)]
    chosen = some_of(names, seed=1)
    for name in names:
        for folder in "data", "mounted":
            os.utime(host.write(f"{folder}/{name}", name), (LONG_AGO, LONG_AGO))

    def heard(launch, folder, read):
        look = stat_all(folder, "st_atime_ns") + "print(json.dumps(look()))"
        before = printed(launch(look))
        launch(f"for name in {chosen}: {read}")
        return differences(before, printed(launch(look)))

    def contained(code):
        return host.run("--in=./data", "--mount=./mounted", code=code)

    both_ways = "s3('GET', 'data/' + name); open('/in/data/' + name).read()"
    assert heard(contained, "/in/data", both_ways) == []
    assert heard(contained, "mounted", "open('mounted/' + name).read()") == []

    host.host("cp", "-a", "mounted", host.disk)
    shared = host.disk / "mounted"
    assert heard(lambda code: host.host(*python(code)), shared, f"open('{shared}/' + name).read()") == chosen


def test_a_live_run_cannot_tell_what_another_run_freezes(host, bucket):
    names = [f"{number:02}" for number in range(16)]
    chosen = some_of(names, seed=2)
    for name in names:
        bucket.put(f"in/{name}", name)
        host.write(f"control/{name}", name)

    def watch(folder):
        look = stat_all(folder, "st_ctime_ns", "st_mtime_ns", "st_atime_ns", "st_nlink", "st_ino")
        return look + "before = look(); pause(); print(json.dumps([before, look()]))"

    place = f"--in={bucket}/in/::s3://data/"
    with host.paused(place, code=watch("/in/data")) as live:
        for name in set(names) - set(chosen):
            bucket.s3.delete_object(Bucket=bucket.name, Key=f"in/{name}")
        with host.paused(place, code="pause()") as other:
            assert differences(*json.loads(resume(live))) == []
            resume(other)

    with host.popen(python(watch("control"))) as live:
        live.stdout.readline()
        for name in chosen:
            os.link(host.cwd / "control" / name, host.cwd / name)
        assert differences(*json.loads(resume(live))) == chosen


@only_on(KINDS)
def test_touching_a_device_leaves_nothing_for_a_later_run(host):
    look = python("found = os.stat('/dev/full'); print(found.st_atime_ns, found.st_mtime_ns)")
    touch = ["sh", "-c", "touch /dev/full; stat --format=%.9Y /dev/full"]

    def is_seen_later(launch):
        os.utime(f"/proc/{host.keeper}/root/dev/full", (LONG_AGO, LONG_AGO))
        left = launch(touch).stdout.strip().replace(".", "")
        return int(left) != LONG_AGO * 10**9 and left in launch(look).stdout.split()

    assert not is_seen_later(lambda command: host.run(command=command))
    plain = ["bwrap", "--unshare-user", "--ro-bind", "/", "/", "--dev", "/dev"]
    assert is_seen_later(lambda command: host.host(*plain, *command))


def test_the_devices_still_work(host):
    code = """
        import errno, pty
        open("/dev/null", "w").write("x")
        print(open("/dev/zero", "rb").read(2), len(open("/dev/urandom", "rb").read(2)), len(pty.openpty()))
        try:
            os.write(os.open("/dev/full", os.O_WRONLY), b"x")
        except OSError as error:
            print(errno.errorcode[error.errno])
    """
    assert host.run(code=code).stdout == "b'\\x00\\x00' 2 2\nENOSPC\n"


# Locks

LOCKS = """
import fcntl, json, struct
def byte_range(file, command, kind, start):
    answer = fcntl.fcntl(file, command, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, 1, 0))
    return struct.unpack("hhqqi4x", answer)[0]
def descriptor(path):
    return os.eventfd(0) if path == "eventfd" else os.open(path, os.O_RDONLY)
def hold(paths, start):
    for file in [descriptor(path) for path in paths]:
        byte_range(file, fcntl.F_SETLK, fcntl.F_RDLCK, start)
        byte_range(file, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, start + 1)
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            pass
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
    print(json.dumps(found + ["/proc/locks"] * (str(start + 1) in open("/proc/locks").read())))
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
    assert "posix eventfd" in locks_seen(host, ["eventfd"], run, run)


@only_on(["user-no-namespace"])
def test_without_overlays_the_inputs_locks_are_still_private(host):
    host.write("data/empty", "")
    check_locks_are_private(host, ["/in/data/empty"], ["--in=./data"], on_the_host=["data/empty"])


@only_on(["root"])
def test_roots_sandbox_cannot_read_what_the_systems_folders_keep_for_root(host):
    note = marker()
    plant = f"mount -t tmpfs -o mode=755 below /usr/src; cd /usr/src; echo {note} >key; chmod 600 key"
    host.host("sh", "-ec", f"{plant}; cp key small; mount --bind small /etc/os-release")
    read = ["sh", "-c", "cat /usr/src/key /etc/os-release; true"]
    assert note not in host.run(command=read).stdout
    assert host.run(command=["stat", "--format=%u", "/usr/bin"]).stdout != "1000\n"
    assert host.host(*read).stdout.count(note) == 2


@only_on(["root"])
def test_secrets_are_masked_in_a_project_under_usr_and_in_another_users_volume(host):
    note = marker()
    plant = f"""
        mount -t tmpfs -o mode=755 below /usr/src; mkdir /usr/src/app; echo {note} >/usr/src/app/.env
        mkdir -p app/volume; mount -t tmpfs -o mode=700,uid=1234,gid=1234 volume app/volume
        echo {note} >app/volume/.env; echo shown >app/volume/other; chown 1234:1234 app/volume/.env
    """
    host.host("sh", "-ec", plant)
    read = ["sh", "-c", "cat /usr/src/app/.e* app/volume/.e* app/volume/other; true"]
    assert host.run("--mount=app", "--mount=/usr/src/app", command=read).stdout == "shown\n"
    unmounted = host.host("env", "-C", "/usr/src/app", host.binary, "run", "--", *read)
    assert note not in unmounted.stdout and "/usr/src/app/.env" in unmounted.stderr
    assert host.host(*read).stdout.count(note) == 2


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


# Events, the page cache and the host's disk


@only_on(["root", "user-no-namespace"])
def test_a_shared_file_cannot_be_watched(host):
    host.write("mounted/file", bytes(4096))
    code = """
        import ctypes, errno, fcntl, json, mmap
        libc = ctypes.CDLL(None, use_errno=True)
        file, folder = os.open("mounted/file", os.O_RDONLY), os.open("mounted", os.O_RDONLY)
        mapping = mmap.mmap(file, 4096, mmap.MAP_PRIVATE)
        page = ctypes.byref(ctypes.c_char.from_buffer(mapping))
        span, answer = ctypes.create_string_buffer(16), ctypes.create_string_buffer(64)
        CACHESTAT, MADV_PAGEOUT = 451, 21
        calls = {
            "inotify": lambda: libc.inotify_init1(0),
            "inotify watch": lambda: libc.inotify_add_watch(libc.inotify_init(), b"mounted", 1),
            "dnotify": lambda: libc.fcntl(folder, fcntl.F_NOTIFY, fcntl.DN_DELETE),
            "lease": lambda: libc.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK),
            "mincore": lambda: libc.mincore(page, 4096, answer),
            "cachestat": lambda: libc.syscall(CACHESTAT, file, span, answer, 0),
            "pageout": lambda: libc.madvise(page, 4096, MADV_PAGEOUT),
        }
        print(json.dumps({name: call() == -1 and ctypes.get_errno() == errno.EPERM
                          for name, call in calls.items()}))
    """
    refused = printed(host.run("--mount=mounted", code=code))
    assert refused == dict.fromkeys(refused, True)
    assert printed(host.host(*python(code))) == dict.fromkeys(refused, False)


@only_on(["root", "user-no-namespace"])
def test_a_run_cannot_drop_a_shared_file_from_the_page_cache(host):
    path = host.write("mounted/file", os.urandom(1 << 16))
    with open(path) as file:
        os.fsync(file.fileno())
    drop = "os.posix_fadvise(os.open('mounted/file', os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED)"

    def cached_pages():
        return int(host.host("fincore", "--noheadings", "--output=PAGES", path).stdout)

    host.run("--mount=mounted", code=drop)
    assert cached_pages() > 0
    host.host(*python(drop))
    assert cached_pages() == 0, "the control needs a temporary folder that is on a disk"


@only_on(["root", "user-no-namespace"])
def test_the_kernels_lists_of_other_processes_are_empty(host):
    code = """
        import fcntl, json
        fcntl.lockf(held := open("lock", "w"), fcntl.LOCK_EX)
        def is_filled(name):
            try:
                return bool(open("/proc/" + name).read())
            except OSError:
                return False
        names = ["locks", "keys", "key-users", "sched_debug", "timer_list"]
        print(json.dumps(list(filter(is_filled, names))))
    """
    assert printed(host.run(code=code)) == []
    assert "locks" in printed(host.host(*python(code)))


@only_on(["root", "user", "user-copies"])
def test_free_space_on_the_host_is_not_shown(host):
    host.write("data/a")
    host.env["S3DIODE_HOME"] = str(host.disk / "s3diode")
    mounted = host.disk / "mounted"
    host.host("sh", "-c", f"mkdir {mounted}; echo >{mounted}/a; head -c {LARGE} /dev/zero >{host.disk}/large")

    def changed(launch, paths):
        code = f"""
            import json
            def look(): return {{path: os.statvfs(path) for path in {list(map(str, paths))}}}
            before = look(); pause(); print(json.dumps([before, look()]))
        """
        with host.popen([*launch, *python(code)]) as live:
            assert live.stdout.readline() == "paused\n", live.communicate()
            host.host("sh", "-c", f"head -c 1000000 /dev/zero >{host.disk}/{marker()}")
            return differences(*json.loads(resume(live)))

    shown = [mounted, mounted / "a", host.disk / "large"]
    run = [
        *host.wrapper,
        host.binary,
        "run",
        "--in=./data",
        f"--mount={mounted}",
        f"--mount={shown[2]}",
        "--",
    ]
    assert changed(run, ["/in", "/in/data/a", *shown]) == []
    assert len(changed([], shown)) == 3


def test_extended_attributes_carry_nothing(host):
    host.write("data/a")
    host.write("mounted/a")
    host.run("--in=./data")
    note = marker()
    [cached] = host.own.glob("cache/*/objects/*/*")
    os.setxattr(cached, "user.cache", note.encode())

    def leave(paths):
        return f"""
            for path in {paths}:
                try:
                    os.setxattr(path, "user.{note}", b"")
                except OSError:
                    pass
        """

    def look(paths):
        return f"""
            for path in {paths}:
                try:
                    print(*os.listxattr(path))
                except OSError:
                    pass
        """

    flags = ["--in=./data", "--mount=mounted"]
    paths = ["/in/data", "/in/data/a", "mounted", "mounted/a", "/dev/full"]
    host.run(*flags, code=leave(paths))
    assert "user." not in host.run(*flags, code=look(paths)).stdout
    host.host(*python(leave(["mounted/a"])))
    assert note in host.host(*python(look(["mounted/a"]))).stdout


# /in


@only_on(["root", "user"])
def test_all_that_stat_says_of_in_comes_from_the_inputs(host):
    for name in "a", "b", "same-as-a":
        os.utime(host.write(f"data/{name}", name[-1]), (LONG_AGO, LONG_AGO))
    host.write("other/b", "b")
    fields = ["st_atime", "st_mtime", "st_ctime", "st_nlink", "st_ino", "st_mode", "st_blocks", "st_uid"]
    look = "print(json.dumps(look()))"
    first = printed(host.run("--in=./data", code=stat_all("/in/data", *fields) + look))
    assert [one[:4] for one in first.values()] == [[LONG_AGO, LONG_AGO, LONG_AGO, 1]] * 3
    assert len({one[4] for one in first.values()}) == 3

    # Another cache with another history gives the same answers, as a copy of the folder does not.
    host.env["S3DIODE_HOME"] = str(host.disk / "s3diode")
    host.run("--in=./other")
    assert printed(host.run("--in=./data", code=stat_all("/in/data", *fields) + look)) == first
    host.host("cp", "-a", "data", "copy")
    original = printed(host.host(*python(stat_all("data", *fields) + look)))
    assert printed(host.host(*python(stat_all("copy", *fields) + look))) != original


ODD_NAMES = ["a", "a-", "a.b", "a b", "a0", "A", "é", "日本", "%2F", "+&=?#", "-n", ".hidden", "*", "x" * 255]
SIZES = [0, 1, 4095, 4096, 4097, 131_073]
READ_EVERY_WAY = """
    import errno, hashlib, json, mmap, random
    os.chdir(sys.argv[1])
    rng, seen = random.Random(0), {}
    def digest(data):
        return hashlib.sha256(data).hexdigest()
    def failure(call, path):
        try:
            call(path)
        except OSError as error:
            return errno.errorcode[error.errno]
    for folder, folders, files in os.walk("."):
        folders.sort()
        seen[folder] = [folders, sorted(files), failure(open, folder), failure(os.stat, folder + "/missing")]
        # One file stands for the large folder's.
        for path in [f"{folder}/{name}" for name in sorted(files)[: 1 if len(files) > 100 else None]]:
            with open(path, "rb", 0) as file:
                found = os.fstat(file.fileno())
                facts = [found.st_size, int(found.st_mtime), digest(file.read()), file.seek(0, os.SEEK_END)]
                for _ in range(3):
                    file.seek(rng.randrange(found.st_size + 9))
                    facts.append(digest(file.read(rng.choice([1, 5000, 1 << 20]))))
                for flags in (mmap.MAP_SHARED, mmap.MAP_PRIVATE) if found.st_size else ():
                    facts.append(digest(mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ)))
            seen[path] = [*facts, failure(os.listdir, path), failure(os.stat, path + "/below")]
    print(json.dumps(seen))
"""


def random_tree(host, rng, folder, depth):
    for name in rng.sample(ODD_NAMES, rng.randint(3, 7)):
        if depth and rng.random() < 0.4:
            random_tree(host, rng, f"{folder}/{name}", depth - 1)
        else:
            path = host.write(f"{folder}/{name}", rng.randbytes(rng.choice(SIZES)))
            os.utime(path, (LONG_AGO, LONG_AGO + rng.randrange(10**6)))


@only_on(["root", "user", "root-no-sys-admin", "root-copies", "user-no-namespace"])
def test_in_reads_as_the_folder_itself_does(host):
    rng = random.Random(host.kind)
    random_tree(host, rng, "data", depth=3)
    host.write("data/large", rng.randbytes(LARGE + 1))
    # Sorted as keys, these names fall between the folder `p` and its own entries.
    for name in "p/q", "p-q", "p.q/r", "p q", "p0":
        host.write(f"data/{name}", name)
    if host.kind == "root":
        # It takes the kernel many requests to list this one.
        for number in range(1500):
            host.write(f"data/many/{number:0{rng.randint(1, 200)}}", "")
    direct = printed(host.host(*python(READ_EVERY_WAY), "data"))
    assert printed(host.run("--in=./data", command=[*python(READ_EVERY_WAY), "/in/data"])) == direct


@only_on(["root"])
def test_pandas_and_duckdb_read_in_and_keep_a_database(host):
    frame = pd.DataFrame({"n": range(50_000)})
    host.write("data/all.csv", frame.to_csv(index=False))
    for day in 1, 2:
        host.write(f"data/parts/day={day}/part.parquet", frame.to_parquet())
    code = """
        import duckdb, pandas
        print(pandas.read_csv("/in/data/all.csv").n.sum())
        print(pandas.read_parquet("/in/data/parts", memory_map=True).n.sum() // 2)
        with duckdb.connect("db") as db:
            db.sql("create table t as from '/in/data/parts/*/*.parquet' where day = 2")
        print(*duckdb.connect("db").sql("select sum(n) from t").fetchone())
    """
    done = host.run("--in=./data", command=[sys.executable, "-c", textwrap.dedent(code)])
    assert done.stdout.split() == [str(frame.n.sum())] * 3


def test_killing_s3diode_leaves_no_mount_and_no_process(host):
    note = marker()
    host.write("data/a", bytes(LARGE))
    host.write("mounted/a")
    before = host.mounts()
    code = f"""
        if os.fork() == 0:  # {note}
            while True:
                os.listdir("/in/data"), open("/in/data/a", "rb").read()
        pause()
    """
    with host.paused("--in=./data", "--mount=mounted", code=code) as run:
        assert len(processes_with(note)) >= 3 and host.mounts() == before
        run.kill()
        wait_until(lambda: not processes_with(note))
    assert host.mounts() == before
    host("gc")
    assert not list(host.own.glob("cache/*/trees/*"))
    assert host.run("--in=./data", command=["ls", "/in/data"]).stdout == "a\n"


@only_on(["root", "user-copies"])
def test_the_limit_on_files_applies_to_both_kinds_of_in(host):
    host.write("data/a")
    host.write("data/b")
    assert host.run("--in=./data", "--max-in-files=2", command=["ls", "/in/data"]).stdout == "a\nb\n"
    assert host.run("--in=./data", "--max-in-files=1", command=["ls", "/in"]).stdout == "NOT-HERE.txt\n"


@only_on(["root", "root-copies"])
def test_copies_never_take_more_than_half_of_the_free_space(host):
    host.env["S3DIODE_HOME"] = str(host.disk / "s3diode")
    # The cache holds these contents once, but each copy would take its own 2 MiB of the 64.
    for number in range(20):
        host.write(f"data/{number}", bytes(LARGE))
    done = host.run("--in=./data", code="print(*os.listdir('/in'), s3('GET', 'data/0').status)")
    assert done.stdout == ("NOT-HERE.txt 200\n" if host.kind in WITH_COPIES else "data 200\n")


@only_on(KINDS)
def test_doctor_says_how_runs_are_kept_apart(host):
    checks = {check["name"]: check["status"] for check in host.json("doctor")["checks"]}
    assert checks["overlays"] == ("warning" if host.kind in WITHOUT_OVERLAYS else "ok")
    if host.kind in WITH_OVERLAYS:
        assert checks["fuse"] == ("warning" if host.kind in WITH_COPIES else "ok")


# A release that a later run would read


def plant(name):
    return ["-c", f"import os; os.makedirs(os.path.dirname('/out/{name}')); open('/out/{name}', 'w')"]


@pytest.mark.parametrize("flag", ["--out", "--update"])
def test_a_local_output_cannot_contain_what_runs_read(diode, flag):
    diode.host(PYTHON, "-m", "venv", "--without-pip", "deep/er/venv")
    diode.write("project/src/module.py")
    diode.write("conda/env/conda-meta/history")
    (diode.cwd / "link").symlink_to("project")
    tools = diode.write("tools/bin/keep").parent
    bwrap = shutil.copy("/usr/bin/bwrap", tools)
    diode.cwd.parent.chmod(0o755)

    def refused(folder, *flags, program=PYTHON):
        before = diode.files(folder)
        command = [program, *plant("new/planted.py")]
        done = diode.run(f"{flag}={folder}::s3://results/", *flags, command=command, status=125)
        assert "  help: " in done.stderr and diode.files(folder) == before

    refused("./deep", program="deep/er/venv/bin/python")
    refused("./project", "--mount=project/src")
    refused("./link", "--mount=project/src")
    refused("./project", "--mount=link/src")
    # Later runs would use these environments, although this run does not.
    refused("./deep/er")
    refused("./conda")
    diode.env["S3DIODE_BWRAP"] = bwrap
    refused("./tools")
    del diode.env["S3DIODE_BWRAP"]
    diode.binary = shutil.copy(diode.binary, tools)
    refused("./tools")

    # The control: where nothing reads the folder, the same code leaves its file.
    diode.run(f"{flag}=./project", command=[PYTHON, *plant("new/planted.py")])
    assert "new/planted.py" in diode.files("project")


@pytest.mark.parametrize("output", ["./deep", "./deep/er/venv/lib"])
def test_a_release_does_not_change_an_environment_at_any_depth(diode, output):
    diode.host(PYTHON, "-m", "venv", "--without-pip", "deep/er/venv")
    [packages] = diode.cwd.glob("deep/er/venv/lib/*/site-packages")
    name = packages.relative_to(diode.cwd / output) / "planted.py"
    flag = f"--out={output}::s3://results/"
    assert "Python environment" in diode.run(flag, command=[PYTHON, *plant(name)], status=123).stderr
    assert list(packages.iterdir()) == []
    # The control: the same name leaves once the folder is no environment.
    (diode.cwd / "deep/er/venv/pyvenv.cfg").unlink()
    diode("runs", "release", diode.receipt["run"])
    assert (packages / "planted.py").exists()


def test_the_current_folder_as_an_output_cannot_reach_site_packages(anyone):
    anyone.host(PYTHON, "-m", "venv", "--without-pip", ".venv")
    [packages] = anyone.cwd.glob(".venv/lib/*/site-packages")
    name = marker()
    planting = [".venv/bin/python", *plant(f"{packages.relative_to(anyone.cwd)}/{name}.py")]
    importing = [".venv/bin/python", "-c", f"import {name}"]
    anyone.run("--out=.", command=planting, status=125)
    anyone.run(command=importing, status=1)
    # The control: a later run does import a file that is there.
    (packages / f"{name}.py").touch()
    anyone.run(command=importing)
