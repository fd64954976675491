"""/in reads as the input folder does, and shows nothing of the cache or of earlier runs."""

import os
import random
import sys
import textwrap

import pandas as pd
import pytest
from support import descendants, is_alive, marker, processes_with, wait_until
from support.apart import LARGE, LONG_AGO, only_on, printed, stat_all
from support.diode import python
from support.machine import WITH_COPIES

pytestmark = pytest.mark.both_backends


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
        sandboxed = descendants(run.pid)
        assert len(sandboxed) >= 4 and host.mounts() == before
        run.kill()
        wait_until(lambda: not any(map(is_alive, sandboxed)))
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
