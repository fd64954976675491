"""File events, the page cache, /proc, free space and extended attributes carry nothing between runs.

Each control is the same code on files that really are shared.
"""

import json
import os

import pytest
from support import marker
from support.apart import LARGE, differences, only_on, printed
from support.diode import python, resume

pytestmark = pytest.mark.both_backends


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
