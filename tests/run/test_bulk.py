"""The ways in which many objects and large ones move faster, and the cache's cap."""

import fcntl
import hashlib
import json
import os
import random
import re
import signal
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from xml.sax.saxutils import escape

import pytest
from support.diode import resume
from support.proxy import Response, error

MIB = 1 << 20
LARGE = random.Random(1).randbytes(17 * MIB + 5)


def answer(body, **headers):
    return Response(200, {"content-length": str(len(body)), **headers}, body)


def short_pages(keys, honours_start=True):
    """A bucket of empty objects that gives three keys to a page, in the order of `keys`."""

    def tamper(request):
        if not request.is_listing:
            return answer(b"", etag='"e"')
        query = dict(urllib.parse.parse_qsl(request.target.partition("?")[2]))
        after = query.get("start-after", "") if honours_start else ""
        at = int(query.get("continuation-token", sum(key <= after for key in keys)))
        entry = "<Contents><Key>{}</Key><Size>0</Size><ETag>e</ETag>"
        entry += "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        page = "".join(entry.format(escape(key)) for key in keys[at : at + 3])
        page += f"<IsTruncated>{str(at + 3 < len(keys)).lower()}</IsTruncated>"
        page += f"<NextContinuationToken>{at + 3}</NextContinuationToken>"
        return answer(f"<ListBucketResult>{page}</ListBucketResult>".encode())

    return tamper


def locked_names(diode, is_sorted="1"):
    diode.env["S3DIODE_SORTED_LISTINGS"] = is_sorted
    diode("freeze", "--in=s3://data/in/", "--lock=lock")
    return ["in/" + name for name in re.findall(r'"name":"(.*?)"', (diode.cwd / "lock").read_text())]


def is_split(proxy):
    return any("start-after" in request.target for request in proxy.take())


def test_a_split_listing_has_every_key_once(diode, proxy):
    chance = random.Random(2)
    shapes = [
        [f"part-{number:04}" for number in range(300)],
        # These are the points at which it splits, too.
        [str(number) for number in range(300)],
        ["".join(chance.choices("09az~é-", k=chance.randint(1, 5))) for _ in range(300)],
    ]
    for names in shapes:
        keys = sorted({f"in/{name}" for name in names})
        proxy.tamper = short_pages(keys)
        assert locked_names(diode) == keys and is_split(proxy)


def test_a_listing_that_cannot_be_split_is_whole_all_the_same(diode, proxy):
    keys = [f"in/{number:03}" for number in range(100)]
    proxy.tamper = short_pages(random.Random(3).sample(keys, 100))
    assert locked_names(diode) == keys and not is_split(proxy)


def test_a_server_that_sorts_by_folder_is_listed_from_end_to_end(diode, proxy):
    keys = [*(f"in/data/{number:03}" for number in range(100)), "in/data.csv"]
    proxy.tamper = short_pages(keys)
    assert locked_names(diode, is_sorted="") == sorted(keys) and not is_split(proxy)


def test_a_server_that_ignores_start_after_fails_the_freeze(diode, proxy):
    diode.env["S3DIODE_SORTED_LISTINGS"] = "1"
    proxy.tamper = short_pages([f"in/{number:03}" for number in range(100)], honours_start=False)
    assert "out of order" in diode("freeze", "--in=s3://data/in/", "--lock=lock", status=None).stderr
    assert not (diode.cwd / "lock").exists()


def read_large(diode, bucket):
    code = f"""
        import hashlib
        for span in {{}}, {{"range": "bytes=70000-9000000"}}, {{}}:
            print(hashlib.sha256(s3("GET", "{bucket.name}/large", **span).body).hexdigest())
    """
    return diode.run(f"--in={bucket}/", code=code, status=None)


@pytest.mark.parametrize("fault", ["none", "cut", "ignores-range"])
def test_a_large_object_arrives_whole(diode, bucket, proxy, fault):
    bucket.put("large", LARGE)
    cuts = [MIB]

    def tamper(request):
        if request.is_listing or fault == "none":
            return None
        response = proxy.forward(request)
        if fault == "ignores-range":
            return answer(LARGE, etag=response.headers["etag"])
        if request.headers["range"].startswith(f"bytes={8 * MIB}-") and cuts:
            response.cut_at = cuts.pop()
        return response

    proxy.tamper = tamper
    sums = [hashlib.sha256(part).hexdigest() for part in (LARGE, LARGE[70000:9000001], LARGE)]
    assert read_large(diode, bucket).stdout.split() == sums
    gets = [request for request in proxy.take() if not request.is_listing]
    assert len(gets) == {"none": 3, "cut": 4, "ignores-range": 1}[fault]


def test_ranges_of_two_versions_are_never_joined(diode, bucket, proxy):
    bucket.put("large", LARGE)

    def tamper(request):
        if request.headers.get("range", "").startswith(f"bytes={16 * MIB}-"):
            response = proxy.forward(request)
            response.headers["etag"], response.body = '"other"', response.body[::-1]
            return response

    proxy.tamper = tamper
    done = read_large(diode, bucket)
    assert done.stdout.split()[0] == hashlib.sha256(LARGE).hexdigest() and "changed" in done.stderr


@pytest.mark.parametrize("there", ["nothing", "beside", "conflict", "denied"])
def test_one_listing_stands_for_the_comparisons_only_if_it_is_empty(diode, bucket, proxy, there):
    before = {"out/b/19" if there == "beside" else "out/a/1/19": b"old"} if there != "nothing" else {}
    for key, body in before.items():
        bucket.put(key, body)
    if there == "denied":
        proxy.tamper = lambda request: error(403, "AccessDenied") if request.is_listing else None
    code = f"for n in range(20): put(f'{bucket.name}/out/a/{{n % 2}}/{{n}}')"
    diode.run(f"--out={bucket}/out/", code=code, status=None)
    methods = [request.method for request in proxy.take()]
    if there in ("nothing", "beside"):
        assert methods == ["GET"] + ["PUT"] * 20 and diode.receipt["state"] == "released"
    else:
        assert "PUT" not in methods and bucket.contents() == before and diode.receipt["state"] == "held"


def fill(diode, name, megabytes=1):
    diode.write(f"{name}/a", random.Random(name).randbytes(megabytes * MIB))
    return f"--in=./{name}"


def cached_bytes(diode):
    return sum(path.stat().st_blocks * 512 for path in (diode.own / "cache").rglob("*") if path.is_file())


def test_the_cache_keeps_to_its_cap(diode):
    places = [fill(diode, f"set{number}") for number in range(6)]
    diode.run(*places)
    assert cached_bytes(diode) > 6 * MIB
    diode("gc")
    diode.env["S3DIODE_CACHE_SIZE"] = "3MiB"
    for place in places:
        diode.run(place)
        assert MIB < cached_bytes(diode) <= 3 * MIB


def test_inputs_over_the_cap_are_refused_before_any_is_fetched(diode, bucket, proxy):
    bucket.put("a", bytes(2 * MIB))
    diode.env["S3DIODE_CACHE_SIZE"] = "1MiB"
    assert "raise S3DIODE_CACHE_SIZE" in diode.run(f"--in={bucket}/", status=125).stderr
    assert all(request.is_listing for request in proxy.take())
    diode.env["S3DIODE_CACHE_SIZE"] = "plenty"
    assert "S3DIODE_CACHE_SIZE" in diode.run(f"--in={bucket}/", status=None).stderr


@pytest.mark.parametrize("cap", [{}, {"S3DIODE_CACHE_SIZE": "5MiB"}])
def test_a_freeze_that_could_never_fit_evicts_nothing(diode, cap):
    diode.env |= cap
    diode.run(fill(diode, "kept"))
    os.truncate(diode.write("huge/a"), 8 << 40)
    assert "the inputs need" in diode.run("--in=./huge", status=125).stderr
    assert cached_bytes(diode) > MIB


def test_a_lowered_cap_holds_from_the_next_freeze_even_if_that_fetches_nothing(diode):
    for name in "one", "two", "three":
        diode.run(fill(diode, name))
    diode.env["S3DIODE_CACHE_SIZE"] = "2MiB"
    diode.run("--in=./one")
    assert cached_bytes(diode) <= 2 * MIB


def test_the_same_bytes_from_another_place_take_no_more_room(diode):
    with diode.paused(fill(diode, "one"), code="pause()") as live:
        diode.write("two/a", (diode.cwd / "one/a").read_bytes())
        diode.run("--in=./two")
        files = [path.stat() for path in (diode.own / "cache").rglob("*")]
        assert len({file.st_ino for file in files if file.st_size == MIB}) == 1
        resume(live)


def test_a_wait_for_room_can_be_interrupted(diode):
    diode.env["S3DIODE_CACHE_SIZE"] = "2MiB"
    diode.run(fill(diode, "one"))
    freeze = os.open(diode.own / "cache/v1", os.O_RDONLY)
    fcntl.flock(freeze, fcntl.LOCK_SH)
    with diode.start("run", fill(diode, "two"), "--", "echo", "ran") as process:
        assert any("waiting for other freezes" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0 and process.stdout.read() == ""
    os.close(freeze)


def test_the_caches_own_folders_count_against_the_cap(diode):
    diode.env["S3DIODE_CACHE_SIZE"] = "2MiB"
    for number in range(300):
        diode.write(f"set{number // 100}/{number}", str(number))
    for name in "set0", "set1", "set2":
        diode.run(f"--in=./{name}")
        assert sum(path.stat().st_blocks * 512 for path in (diode.own / "cache").rglob("*")) <= 2 * MIB


def test_what_another_freeze_fetched_during_the_wait_is_not_evicted(diode):
    """The notes on 700 equal files survive the first eviction, so a second one follows the wait."""
    for number in range(700):
        diode.write(f"same/{number}")
    diode("freeze", "--in=./same", "--lock=lock")
    diode.env["S3DIODE_CACHE_SIZE"] = "4MiB"
    diode("freeze", f"--in={diode.write('other/a', 'other').parent}", "--lock=lock")
    diode.write("shared/a", "shared")
    diode.write("large/a", bytes(3 * MIB // 2))
    freeze = os.open(diode.own / "cache/v1", os.O_RDONLY)
    fcntl.flock(freeze, fcntl.LOCK_SH)
    with diode.start("run", "--in=./shared", "--in=./large", "--", "cat", "/in/shared/a") as process:
        assert any("waiting for other freezes" in line for line in process.stderr)
        diode("freeze", "--in=./shared", "--lock=lock")
        os.close(freeze)
        assert (process.stdout.read(), process.wait(60)) == ("shared", 0)


def test_eviction_spares_a_live_run(diode):
    diode.env["S3DIODE_CACHE_SIZE"] = "4MiB"
    with diode.paused(
        fill(diode, "live", 2), code="pause(); assert len(s3('GET', 'live/a').body) == 2 << 20"
    ) as live:
        for name in "one", "two", "three":
            diode.run(fill(diode, name))
        assert "end other runs" in diode.run(fill(diode, "large", 2), status=125).stderr
        resume(live)
    diode.run("--in=./large")


def test_runs_that_evict_each_other_all_read_their_own_bytes(diode):
    diode.env["S3DIODE_CACHE_SIZE"] = "6MiB"
    names = [f"set{number}" for number in range(12)]

    def read(name):
        return diode("run", fill(diode, name), "--", "sha256sum", f"/in/{name}/a").stdout.split()[0]

    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(read, names))
    assert sums == [hashlib.sha256((diode.cwd / name / "a").read_bytes()).hexdigest() for name in names]
    assert cached_bytes(diode) <= 6 * MIB


@pytest.mark.parametrize("style", [{"indent": 4}, {"sort_keys": True}, {"separators": (",", ":")}])
def test_a_lock_that_a_formatter_rewrote_is_the_same_lock(diode, style):
    for name in "a", 'b"]},', "é/c":
        diode.write(f"data/{name}", name)
    diode("freeze", "--in=./data", "--lock=lock")
    lock = json.loads((diode.cwd / "lock").read_text())
    diode.write("lock", json.dumps(lock, **style))
    diode("gc")
    assert diode.run("--lock=lock", command=["cat", "/in/data/é/c"]).stdout == "é/c"
    assert diode.receipt["inputs"]["digest"] == lock["digest"]
