"""Eviction while other freezes are under way."""

import contextlib
import fcntl
import hashlib
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import wait_until
from support.diode import resume
from support.machine import machine

MIB = 1 << 20


def put(bucket, key, size):
    body = os.urandom(size)
    bucket.put(key, body)
    return body


def cached(diode):
    return {path.name for path in diode.own.glob("cache/v1/objects/*/*")}


def sha256(body):
    return hashlib.sha256(body).hexdigest()


def disk_bytes(diode):
    return sum(path.stat().st_blocks * 512 for path in (diode.own / "cache").rglob("*"))


def freeze(bucket, name):
    return ["freeze", f"--in={bucket}/{name}/", f"--lock={name}.lock"]


def read_all(bucket, name):
    return ["run", f"--in={bucket}/{name}/::s3://data/", "--", "sh", "-c", "cat /in/data/* | sha256sum"]


def downloads(diode):
    """An earlier s3diode keeps them in `incoming`."""
    return [*diode.own.glob("cache/v1/downloads/*"), *diode.own.glob("cache/v1/incoming/*")]


@contextlib.contextmanager
def stalled(diode, proxy, key, *arguments):
    """A command whose download of `key` trickles after its first half, until `process.go_on` is set."""
    go_on = threading.Event()

    def pieces(body):
        sent = len(body) // 2
        yield body[:sent]
        while not go_on.wait(1):
            yield body[sent : sent + 1]
            sent += 1
        yield body[sent:]

    def tamper(request):
        if request.key != key or go_on.is_set():
            return None
        response = proxy.forward(request)
        response.first_pieces, response.body = pieces(response.body), b""
        return response

    proxy.tamper = tamper
    with diode.start(*arguments) as process:
        process.go_on = go_on
        try:
            wait_until(lambda: downloads(diode))
            yield process
        finally:
            go_on.set()


def finish(process):
    stdout, stderr = process.communicate(timeout=60)
    assert process.returncode == 0, stderr
    return stdout


@pytest.mark.parametrize("evictor", ["gc", "freeze"])
def test_an_eviction_goes_on_beside_a_stalled_freeze_and_spares_its_objects(diode, bucket, proxy, evictor):
    diode.env["S3DIODE_CACHE_SIZE"] = "5MiB"
    found = put(bucket, "slow/a", MIB // 2)
    diode(*freeze(bucket, "slow"))
    old = put(bucket, "old/a", 2 * MIB)
    diode(*freeze(bucket, "old"))
    fetched = put(bucket, "slow/b", MIB // 2)
    last = put(bucket, "slow/c", MIB)
    put(bucket, "new/a", 2 * MIB)
    proxy.take()

    with stalled(diode, proxy, "slow/c", *read_all(bucket, "slow")) as process:
        wait_until(lambda: sha256(fetched) in cached(diode))
        diode(*(["gc"] if evictor == "gc" else freeze(bucket, "new")), timeout=20)
        assert process.poll() is None
        assert sha256(old) not in cached(diode)
        assert {sha256(found), sha256(fetched)} <= cached(diode)
        process.go_on.set()
        assert finish(process).split()[0] == sha256(found + fetched + last)
    assert "slow/a" not in [request.key for request in proxy.take()]
    assert disk_bytes(diode) <= 5 * MIB


def test_the_room_of_a_stalled_freeze_goes_to_no_other_and_is_not_waited_for(diode, bucket, proxy):
    diode.env["S3DIODE_CACHE_SIZE"] = "3MiB"
    body = put(bucket, "slow/a", 2 * MIB)
    put(bucket, "new/a", 3 * MIB // 2)
    with stalled(diode, proxy, "slow/a", *read_all(bucket, "slow")) as process:
        diode("gc", timeout=20)
        with diode.start(*freeze(bucket, "new")) as other:
            assert any("waiting for other freezes" in line for line in other.stderr)

            def has_given_up():
                """Makes it look as if the stalled freeze had stored nothing for two minutes."""
                for path in [*downloads(diode), *diode.own.glob("cache/v1/manifests/.*")]:
                    with contextlib.suppress(FileNotFoundError):
                        os.utime(path, (time.time() - 120,) * 2)
                return other.poll() is not None

            wait_until(has_given_up)
            assert other.returncode == 125 and "end other runs" in other.stderr.read()
        assert "new/a" not in [request.key for request in proxy.take()]
        process.go_on.set()
        assert finish(process).split()[0] == sha256(body)


def test_two_runs_of_inputs_that_fit_only_once_share_one_download(diode, bucket, proxy):
    diode.env["S3DIODE_CACHE_SIZE"] = "3MiB"
    body = put(bucket, "slow/a", 2 * MIB)
    with (
        stalled(diode, proxy, "slow/a", *read_all(bucket, "slow")) as first,
        diode.start(*read_all(bucket, "slow")) as second,
    ):
        assert any("waiting for other freezes" in line for line in second.stderr)
        first.go_on.set()
        assert finish(first).split()[0] == finish(second).split()[0] == sha256(body)
    assert [request.key for request in proxy.take()].count("slow/a") == 1


def test_a_freeze_without_room_does_not_wait_for_one_freeze_after_another_for_ever(diode, bucket):
    """The test stands in for freezes that each take all the room before the last has ended."""
    diode.env["S3DIODE_CACHE_SIZE"] = "3MiB"
    put(bucket, "new/a", MIB)
    cache = diode.own / "cache/v1"
    diode("gc")

    def take_all_room(number):
        pin = open(cache / f"manifests/.{number}.tmp", "w")
        fcntl.flock(pin, fcntl.LOCK_SH)
        print(f'{{"reserved": {3 * MIB}}}', file=pin, flush=True)
        return pin

    pin = take_all_room(0)
    diode("gc")
    # Each eviction writes this note again.
    note = cache / "all-pinned"
    note.unlink()
    with diode.start(*freeze(bucket, "new")) as process:
        for wait in 1, 2, 3:
            wait_until(note.exists)
            note.unlink()
            assert process.poll() is None
            with pin:
                pin = take_all_room(wait)
        with pin:
            assert process.wait(20) == 125 and "end other runs" in process.stderr.read()


def test_a_freeze_finds_its_objects_on_a_disk_with_no_space_for_its_pin(binary, folder, proxy, bucket):
    body = put(bucket, "in/a", MIB)
    with machine(binary, folder, proxy.endpoint, "root") as host:
        del host.env["S3DIODE_HOME"]
        host.env["XDG_CACHE_HOME"] = str(host.disk)
        with host.paused(f"--in={bucket}/in/::s3://data/", code="pause()") as live:
            assert "No space" in host.host("cp", "/dev/zero", host.disk / "ballast", status=1).stderr
            proxy.take()
            assert host(*read_all(bucket, "in")).stdout.split()[0] == sha256(body)
            assert all(request.is_listing for request in proxy.take())
            resume(live)


def test_gc_removes_what_a_killed_freeze_had_fetched(diode, bucket, proxy):
    put(bucket, "slow/a", MIB)
    with stalled(diode, proxy, "slow/a", *freeze(bucket, "slow")) as process:
        process.kill()
        process.wait()
    diode("gc")
    assert downloads(diode) == [] and list(diode.own.glob("cache/v1/manifests/*")) == []


def test_a_freeze_that_fits_goes_on_while_an_earlier_version_blocks_eviction(diode, bucket):
    """An earlier s3diode holds this flock for a whole freeze. A lost count calls for an eviction."""
    old = put(bucket, "old/a", 10)
    new = put(bucket, "new/a", 10)
    diode(*freeze(bucket, "old"))
    (diode.own / "cache/v1/usage").write_text("from before a restart")
    flock = os.open(diode.own / "cache/v1", os.O_RDONLY)
    fcntl.flock(flock, fcntl.LOCK_SH)
    assert "waiting for other freezes" in diode(*freeze(bucket, "new")).stderr
    os.close(flock)
    assert cached(diode) == {sha256(old), sha256(new)}


def test_runs_read_their_own_bytes_while_gc_runs_again_and_again(diode):
    bodies = [os.urandom(100 if number % 10 else 100_000) for number in range(200)]
    for number, body in enumerate(bodies):
        diode.write(f"data/{number:03}", body)
    is_done = threading.Event()

    def collect():
        evicted = 0
        while not is_done.is_set():
            evicted += diode.json("gc")["cache"]["objects"]
        return evicted + diode.json("gc")["cache"]["objects"]

    with ThreadPoolExecutor(1) as pool:
        collector = pool.submit(collect)
        try:
            for _ in range(6):
                done = diode.run("--in=./data", command=["sh", "-c", "cat /in/data/* | sha256sum"])
                assert done.stdout.split()[0] == sha256(b"".join(bodies))
        finally:
            is_done.set()
        assert collector.result() >= len(bodies)
