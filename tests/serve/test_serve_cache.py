"""`serve` with a cache that takes much of its disk."""

import os
import statistics
import time

import pytest
from support import wait_until
from support.serve import serve

MIB = 1 << 20


def serve_bucket(small, bucket, outbox="1MiB"):
    return serve(small, f"--allow-in={bucket}/", f"--max-outbox-size={outbox}")


def open_run(server, bucket, name, size):
    bucket.put(f"{name}/a", os.urandom(size))
    return server.client.create_run(inputs=f"{bucket}/{name}/")


def cached_sizes(small):
    return sorted(path.stat().st_size for path in small.seen.glob("s3diode/cache/*/objects/*/*"))


def test_a_new_run_costs_no_more_once_the_open_runs_pin_more_than_the_cap(small, bucket):
    log = small.cwd / "trace"
    # With -D the server stays the test's own child.
    small.wrapper = ["strace", "-D", "-f", "-qq", "-y", "-o", log, "--trace=%file,flock,getdents64"]

    def calls_to_create(name):
        before = log.stat().st_size
        open_run(server, bucket, name, 10)
        return log.read_bytes()[before:].count(b"/s3diode/cache")

    with serve_bucket(small, bucket) as server:
        below = [calls_to_create(f"below{number}") for number in range(30)]
        open_run(server, bucket, "large", 20 * MIB)
        above = [calls_to_create(f"above{number}") for number in range(9)]
    assert 0 < statistics.median(above) < 1.5 * statistics.median(below), (below, above)


@pytest.mark.parametrize("after", ["a minute", "growth"])
def test_eviction_resumes_after_the_runs_that_pinned_too_much_have_ended(small, bucket, after):
    with serve_bucket(small, bucket) as server:
        large = open_run(server, bucket, "large", 20 * MIB)
        open_run(server, bucket, "small", 10)
        large.delete()
        if after == "a minute":
            os.utime(small.seen / "s3diode/cache/v1/all-pinned", (time.time() - 61,) * 2)
        size = 3 * MIB if after == "growth" else 20
        open_run(server, bucket, "next", size)
        assert cached_sizes(small) == [10, size]


def fill(small, leave):
    disk = os.statvfs(small.seen)
    with open(small.seen / "ballast", "ab") as ballast:
        ballast.write(bytes(disk.f_bavail * disk.f_frsize - leave))


def readiness(server):
    return server.ask("GET", "/readyz").status


@pytest.mark.parametrize("first", ["probe", "run"])
def test_the_oldest_freezes_make_way_for_an_outbox(small, bucket, first):
    with serve_bucket(small, bucket, outbox="8MiB") as server:
        open_run(server, bucket, "old", 6 * MIB).delete()
        open_run(server, bucket, "recent", 2 * MIB).delete()
        fill(small, leave=4 * MIB)
        if first == "probe":
            assert readiness(server) == 200
        server.client.create_run()
        assert cached_sizes(small) == [2 * MIB]


def test_the_inputs_of_an_open_run_make_way_for_an_outbox_only_once_it_has_ended(small, bucket):
    with serve_bucket(small, bucket, outbox="8MiB") as server:
        run = open_run(server, bucket, "in", 6 * MIB)
        fill(small, leave=4 * MIB)
        assert readiness(server) == 503
        assert cached_sizes(small) == [6 * MIB]
        run.delete()
        wait_until(lambda: readiness(server) == 200, 20)


def test_nothing_is_evicted_for_an_outbox_that_would_not_fit_anyway(small, bucket):
    with serve_bucket(small, bucket, outbox="8MiB") as server:
        open_run(server, bucket, "in", 2 * MIB).delete()
        fill(small, leave=4 * MIB)
        assert readiness(server) == 503
        assert cached_sizes(small) == [2 * MIB]
