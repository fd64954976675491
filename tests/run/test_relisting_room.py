"""The room in the cache of a freeze that has to list its inputs again."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from test_changing_inputs import MIB, before_downloads, is_download, listings
from test_stalled_freeze import cached, sha256

WAITING = "waiting for other freezes"


@pytest.fixture(autouse=True)
def small_cache(diode):
    diode.env["S3DIODE_CACHE_SIZE"] = "10MiB"


def freeze(diode, location, lock="lock", **options):
    return diode("freeze", f"--in={location}", f"--lock={lock}", **options).stderr


def test_the_room_of_a_renamed_object_is_given_back(diode, prefix, proxy):
    body = os.urandom(6 * MIB)
    prefix.change({"old": body})
    before_downloads(proxy, "old", lambda _: prefix.change({"new": body, "old": None}))
    assert WAITING not in freeze(diode, prefix.location)
    assert cached(diode) == {sha256(body)}


def test_a_later_version_that_the_new_listing_shows_is_downloaded_once(diode, prefix, proxy):
    later = os.urandom(6 * MIB)
    prefix.change({"a.parquet": bytes(6 * MIB)})
    before_downloads(proxy, "a.parquet", lambda _: prefix.change({"a.parquet": later, "_SUCCESS": b""}), 1)
    assert WAITING not in freeze(diode, prefix.location)
    assert sha256(later) in cached(diode)
    # The first request was for the listed version, and was refused.
    assert sum(is_download(request, "a.parquet") for request in proxy.requests) == 2


@pytest.mark.parametrize("last_size", [6 * MIB, 17 * MIB // 2])
def test_a_superseded_version_makes_way_and_the_other_objects_stay(diode, prefix, proxy, last_size):
    """The larger size fits only without room to grow."""
    still = os.urandom(MIB)
    last = os.urandom(last_size)
    prefix.change({"still": still, "a.parquet": bytes(6 * MIB)})

    def rewrite(request):
        if is_download(request, "a.parquet") and "if-match" in request.headers and listings(proxy) == 1:
            prefix.change({"a.parquet": os.urandom(6 * MIB)})
        if request.is_listing and listings(proxy) == 2:
            prefix.change({"a.parquet": last, "_SUCCESS": b""})

    proxy.tamper = rewrite
    assert WAITING not in freeze(diode, prefix.location)
    assert cached(diode) == {sha256(still), sha256(last), sha256(b"")}
    assert sum(is_download(request, "still") for request in proxy.requests) == 1


def test_inputs_that_no_longer_fit_are_refused_without_a_wait(diode, prefix, proxy):
    prefix.change({"still": os.urandom(6 * MIB), "old": b"x"})
    before_downloads(proxy, "old", lambda _: prefix.change({"new": os.urandom(6 * MIB), "old": None}))
    stderr = freeze(diode, prefix.location, status=125)
    assert "S3DIODE_CACHE_SIZE" in stderr and WAITING not in stderr


def test_two_freezes_that_list_again_do_not_wait_for_each_other(diode, prefix, proxy):
    """Each has reserved 4 MiB, and then needs 7 MiB, so one has to go after the other."""
    prefix.change({"a/old": os.urandom(4 * MIB), "b/old": os.urandom(4 * MIB)})
    both_have_reserved = threading.Barrier(2, timeout=60)

    def rename(request):
        for name in "ab":
            if is_download(request, f"{name}/old") and "if-match" in request.headers:
                prefix.change({f"{name}/new": os.urandom(7 * MIB), f"{name}/old": None})
                both_have_reserved.wait()

    proxy.tamper = rename
    with ThreadPoolExecutor() as pool:
        freezes = [pool.submit(freeze, diode, f"{prefix.location}{name}/", name) for name in "ab"]
    for name, done in zip("ab", freezes, strict=True):
        assert f"{name}/new appeared during the freeze" in done.result()
