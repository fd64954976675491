"""A release of `serve` that stalls holds up only the releases that have to wait for it."""

import contextlib
import hashlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import s3, wait_until
from support.serve import Signed, serve

MIB = 1 << 20
# More runs than may be released at once.
CROWD = 13


@pytest.fixture
def other_bucket(client):
    return s3.Bucket(client)


@pytest.fixture
def server(diode, bucket, other_bucket):
    allowed = [f"--allow-in={bucket}/", f"--allow-out={bucket}/", f"--allow-out={other_bucket}/"]
    with serve(diode, *allowed) as server:
        yield server


@contextlib.contextmanager
def stalling(proxy):
    """Each PUT of a key with "stalled" in it waits until the end. Gives a pool, and those requests."""
    go_on = threading.Event()
    stalled = []

    def stall(request):
        if request.method == "PUT" and "stalled" in request.key:
            stalled.append(request)
            go_on.wait()

    proxy.tamper = stall
    with ThreadPoolExecutor(2 * CROWD) as pool:
        try:
            yield pool, stalled
        finally:
            go_on.set()


def run_that_wrote(server, name, body=b"x", **places):
    run = server.client.create_run(**{kind: f"{place}::s3://out/" for kind, place in places.items()})
    assert Signed(run.env, "PUT", f"/out/{name}", body, payload="UNSIGNED-PAYLOAD").send().status == 200
    return run


def release_all(server, pool, runs):
    """Returns once the server has every request, which shows in that it has sealed the run."""
    releases = [pool.submit(run.release) for run in runs]
    running = {run.id for run in runs}
    wait_until(lambda: running.isdisjoint(run.id for run in server.client.runs("running")))
    return releases


def is_released(pool, run):
    # The release has to end long before the server gives up on the stalled requests.
    return pool.submit(run.release).result(timeout=25).state == "released"


def test_a_stalled_upload_does_not_take_the_memory_of_other_releases(server, bucket, proxy):
    large = run_that_wrote(server, "stalled", bytes(65 * MIB), outputs=f"{bucket}/a/")
    small = run_that_wrote(server, "small", outputs=f"{bucket}/a/")
    in_parts = run_that_wrote(server, "in-parts", bytes(9 * MIB), outputs=f"{bucket}/b/")
    with stalling(proxy) as (pool, stalled):
        release = pool.submit(large.release)
        # Eight parts fill the memory that a release has for uploads.
        wait_until(lambda: len(stalled) >= 8)
        assert is_released(pool, small) and is_released(pool, in_parts)
        assert not release.done()
    assert release.result().state == "released"


def test_runs_that_wait_for_an_updated_place_hold_up_no_other_place(server, bucket, proxy):
    place = f"{bucket}/table/"
    bucket.put("table/old", b"x")
    first = run_that_wrote(server, "stalled", updates=place)
    waiting = [run_that_wrote(server, f"later-{number}", updates=place) for number in range(CROWD)]
    other = run_that_wrote(server, "a", outputs=f"{bucket}/other/")
    with stalling(proxy) as (pool, stalled):
        releases = [pool.submit(first.release)]
        wait_until(lambda: stalled)
        releases += release_all(server, pool, waiting)
        assert is_released(pool, other)
        assert set(bucket.contents()) == {"table/old", "other/a"}
    assert {release.result().state for release in releases} == {"released"}


def test_a_bucket_that_stalls_leaves_room_for_other_buckets(server, bucket, other_bucket, proxy):
    waiting = [run_that_wrote(server, f"stalled-{number}", outputs=f"{bucket}/") for number in range(CROWD)]
    other = run_that_wrote(server, "a", outputs=f"{other_bucket}/")
    with stalling(proxy) as (pool, stalled):
        releases = release_all(server, pool, waiting)
        wait_until(lambda: len(stalled) >= 8)
        assert is_released(pool, other)
    assert {release.result().state for release in releases} == {"released"}


def test_only_the_very_same_place_waits_for_a_turn_even_in_another_process(server, diode, bucket, proxy):
    def turn_folder(name):
        return hashlib.sha256(f"{bucket}/{name}/".encode()).digest()[0]

    names = (f"other{number}" for number in itertools.count())
    neighbour = next(name for name in names if turn_folder(name) == turn_folder("table"))
    bucket.put("table/old", b"x")
    bucket.put(f"{neighbour}/old", b"x")
    first = run_that_wrote(server, "stalled", updates=f"{bucket}/table/")
    second = run_that_wrote(server, "second", updates=f"{bucket}/table/")
    other = run_that_wrote(server, "a", updates=f"{bucket}/{neighbour}/")
    second.seal()
    with contextlib.ExitStack() as stack:
        with stalling(proxy) as (pool, stalled):
            release = pool.submit(first.release)
            wait_until(lambda: stalled)
            assert is_released(pool, other)
            command = stack.enter_context(diode.start("runs", "release", second.id))
            assert any("waiting for another process" in line for line in command.stderr)
            assert "table/second" not in bucket.contents()
        assert release.result().state == "released" and command.wait(60) == 0
    assert list(diode.own.glob("state/turns/*/*")) == []
