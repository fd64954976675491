"""Releases that write to two buckets, of which one stalls."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import s3, wait_until
from support.serve import Signed, serve


@pytest.mark.parametrize(
    ("crowd", "healthy"),
    [
        (["AB"] * 13, "A"),
        (["AB"] * 13, "AC"),
        (["B", "AB", "BC", "ABC"] * 4, "A"),
    ],
    ids=["one-bucket", "two-buckets", "mixed-crowd"],
)
def test_a_stalled_bucket_holds_up_only_the_releases_that_write_to_it(diode, client, proxy, crowd, healthy):
    """Bucket B stalls. Each word names the buckets of one run."""
    buckets = {letter: s3.Bucket(client) for letter in "ABC"}
    go_on = threading.Event()
    stalled = []

    def stall(request):
        if request.method == "PUT" and request.key.endswith("/B"):
            stalled.append(request)
            go_on.wait()

    def run_that_wrote(number, letters):
        outputs = [f"{buckets[letter]}/{number}/::s3://out/{letter}/" for letter in letters]
        run = server.client.create_run(outputs=outputs)
        for letter in letters:
            assert Signed(run.env, "PUT", f"/out/{letter}/{letter}", b"x").send().status == 200
        return run

    allowed = [f"--allow-out={bucket}/" for bucket in buckets.values()]
    with serve(diode, *allowed) as server, ThreadPoolExecutor(len(crowd) + 1) as pool:
        waiting = [run_that_wrote(number, letters) for number, letters in enumerate(crowd)]
        others = [run_that_wrote(f"other{number}", healthy) for number in range(2)]
        proxy.tamper = stall
        try:
            releases = [pool.submit(run.release) for run in waiting]
            wait_until(lambda: len(stalled) >= 8 and len(server.client.runs("running")) == len(others))
            for other in others:
                assert pool.submit(other.release).result(25).state == "released"
            assert len(server.client.runs("releasing")) == 8
        finally:
            go_on.set()
        assert {release.result().state for release in releases} == {"released"}
