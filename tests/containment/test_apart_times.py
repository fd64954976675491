"""File times and link counts carry nothing between runs.

Each control is the same code on files that really are shared.
"""

import json
import os
import random

import pytest
from support.apart import LONG_AGO, differences, only_on, printed, stat_all
from support.diode import python, resume
from support.machine import KINDS

pytestmark = pytest.mark.both_backends


def some_of(names, seed):
    """A marker with one bit for each name."""
    return sorted(random.Random(seed).sample(names, len(names) // 2))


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
