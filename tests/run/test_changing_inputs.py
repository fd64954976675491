"""Inputs that another program writes to during the freeze.

The proxy makes each change just before a request, which is worse than any rate of writing. Source for
one request giving one version: "Amazon S3 data consistency model" in the S3 user guide.
"""

import contextlib
import hashlib
import itertools
import json
import threading

import pytest
from support import wait_until
from support.places import changes, commit
from test_freeze import READ_ALL

MIB = 1 << 20


def is_download(request, name):
    return request.method == "GET" and request.key == f"data/{name}"


def before_downloads(proxy, name, action, times=None):
    """Calls `action` with 1, 2 and so on before each download of `name`, or before the first few."""
    numbers = itertools.count(1)

    def tamper(request):
        if is_download(request, name):
            number = next(numbers)
            if times is None or number <= times:
                action(number)

    proxy.tamper = tamper


def frozen(place, *flags):
    done = place.diode.run(f"--in={place.location}::s3://data/", *flags, code=READ_ALL)
    seen = {path.removeprefix("data/"): body.encode() for path, body in json.loads(done.stdout).items()}
    return seen, done.stderr


def listings(proxy):
    return sum(request.is_listing for request in proxy.requests)


@pytest.mark.parametrize("adds_objects", [False, True])
def test_keys_that_are_rewritten_before_every_request_are_frozen(prefix, proxy, adds_objects):
    prefix.change({"still": b"still", "hot": b"", "warm": b""})
    numbers = itertools.count(1)

    def rewrite(request):
        number = next(numbers)
        prefix.change({"hot": b"h" * number, "warm": b"w" * number})
        if adds_objects:
            prefix.change({f"log/{number}": b"line"})

    proxy.tamper = rewrite
    seen, stderr = frozen(prefix)
    assert seen["still"] == b"still" and set(seen["hot"]) == set(b"h") and set(seen["warm"]) == set(b"w")
    assert prefix.diode.receipt["inputs"]["bytes"] == sum(map(len, seen.values()))
    assert "data/hot changed during the freeze" in stderr and "data/still" not in stderr
    assert listings(proxy) == 2
    assert sum(is_download(request, "still") for request in proxy.requests) == 1


def test_one_key_that_is_an_input_twice_gets_one_version(diode, prefix, proxy):
    prefix.change({"hot": b"0"})
    before_downloads(proxy, "hot", lambda number: prefix.change({"hot": b"%d" % number}))
    diode.run(f"--in={prefix.location}", f"--in={prefix.location}hot")
    assert diode.receipt["inputs"]["objects"] == 1


def test_a_large_object_that_changes_between_its_ranges_is_not_mixed(diode, prefix, proxy):
    prefix.change({"large": b"a" * (17 * MIB)})
    new = b"b" * (18 * MIB)

    def rewrite(request):
        if request.headers.get("range", "").startswith(f"bytes={16 * MIB}-"):
            prefix.change({"large": new})

    proxy.tamper = rewrite
    code = "import hashlib; print(hashlib.sha256(s3('GET', 'data/large').body).hexdigest())"
    done = diode.run(f"--in={prefix.location}::s3://data/", code=code)
    assert done.stdout.strip() == hashlib.sha256(new).hexdigest()


@pytest.mark.parametrize(
    ("pointer", "version_file"),
    [
        ("t/_delta_log/_last_checkpoint", commit),
        ("t/metadata/version-hint.text", "t/metadata/v{}.metadata.json".format),
        ("catalog.db", "t/metadata/{:05}-a.metadata.json".format),
    ],
)
@pytest.mark.parametrize("cleans_up", [False, True])
def test_a_later_pointer_comes_with_the_files_that_it_names(prefix, proxy, pointer, version_file, cleans_up):
    def write_version(number):
        prefix.change({f"t/part-{number}.parquet": b"rows", version_file(number): b"commit"})
        prefix.change({pointer: b"%d" % number})
        if cleans_up:
            prefix.change({f"t/part-{number - 1}.parquet": None, version_file(number - 1): None})

    write_version(10)
    numbers = iter([11, 12])

    def commit_twice(request):
        # The second commit comes after the pointer was read again, and before the second listing.
        is_second_listing = request.is_listing and listings(proxy) == 2
        is_first_download = is_download(request, pointer) and "if-match" in request.headers
        if is_second_listing or (is_first_download and listings(proxy) == 1):
            write_version(next(numbers))

    proxy.tamper = commit_twice
    seen, _ = frozen(prefix)
    version = int(seen[pointer])
    assert {version_file(version), f"t/part-{version}.parquet"} <= set(seen)
    if pointer != "catalog.db" or cleans_up:
        assert seen == prefix.contents()


def test_a_table_that_never_settles_fails_the_freeze(diode, prefix, proxy):
    pointer = "t/metadata/version-hint.text"

    def write_version(number):
        prefix.change({f"t/metadata/v{number}.metadata.json": b"{}", pointer: b"%d" % number})

    write_version(0)
    numbers = itertools.count(1)

    def commit_again(request):
        if request.is_listing or is_download(request, pointer):
            write_version(next(numbers))

    proxy.tamper = commit_again
    stderr = diode.run(f"--in={prefix.location}", status=125).stderr
    assert "listed 5 times" in stderr and pointer in stderr and listings(proxy) == 5
    assert diode.receipt["error"]["code"] == "conflict"


def test_a_renamed_object_is_frozen_under_its_new_name(prefix, proxy):
    prefix.change({"old": b"rows", "other": b"other"})
    before_downloads(proxy, "old", lambda _: prefix.change({"new": b"rows", "old": None}))
    seen, stderr = frozen(prefix)
    assert seen == {"new": b"rows", "other": b"other"}
    assert "data/old vanished during the freeze" in stderr and "data/new appeared during" in stderr


def test_an_input_whose_only_object_vanishes_is_an_error(diode, prefix, proxy):
    prefix.change({"a": b"a"})
    before_downloads(proxy, "a", lambda _: prefix.change({"a": None}))
    assert "holds no objects" in diode.run(f"--in={prefix.location}", status=125).stderr


def test_an_object_that_grows_counts_towards_the_cap(diode, prefix, proxy):
    diode.env["S3DIODE_CACHE_SIZE"] = "4MiB"
    diode.write("older/a", bytes(3 * MIB))
    diode.run("--in=older")
    prefix.change({"a": b"a"})
    before_downloads(proxy, "a", lambda _: prefix.change({"a": b"b" * 2 * MIB}), times=1)
    diode.run(f"--in={prefix.location}")
    assert [path.stat().st_size for path in diode.own.glob("cache/*/objects/*/*")] == [2 * MIB]

    prefix.change({"a": b"c"})
    before_downloads(proxy, "a", lambda _: prefix.change({"a": b"d" * 5 * MIB}), times=1)
    assert "whose cap is" in diode.run(f"--in={prefix.location}", status=125).stderr


@pytest.mark.parametrize("changes_again", [False, True])
def test_an_update_is_compared_with_the_version_that_the_code_saw(diode, prefix, proxy, changes_again):
    prefix.change({"a": b"first"})

    def rewrite(request):
        if is_download(request, "a") and "if-match" in request.headers:
            prefix.change({"a": b"second"})
        if changes_again and request.is_listing and listings(proxy) == 2:
            prefix.change({"a": b"third"})

    proxy.tamper = rewrite
    code = "assert s3('GET', 'data/a').body == b'second'\n" + changes({"a": b"mine"})
    diode.run(prefix.update, code=code, status=123 if changes_again else 0)
    assert prefix.contents() == {"a": b"third" if changes_again else b"mine"}


def test_a_lock_pins_the_later_version_and_never_takes_another(diode, prefix, proxy):
    bucket = prefix.bucket
    bucket.s3.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})
    prefix.change({"a": b"old"})
    before_downloads(proxy, "a", lambda _: bucket.put("data/a", b"later", Metadata={"v": "2"}), times=1)
    diode("freeze", f"--in={prefix.location}::s3://data/", "--lock=lock")
    [locked] = json.loads((diode.cwd / "lock").read_text())["inputs"][0]["objects"]
    stored = bucket.get("data/a")
    assert (locked["size"], locked["etag"]) == (5, stored["ETag"].strip('"'))
    assert (locked["version_id"], locked["attributes"]["x-amz-meta-v"]) == (stored["VersionId"], "2")

    prefix.change({"a": b"newer"})
    diode("gc")
    diode.run("--lock=lock", code="assert s3('GET', 'data/a').body == b'later'")
    bucket.s3.delete_object(Bucket=bucket.name, Key="data/a", VersionId=stored["VersionId"])
    diode("gc")
    assert "no longer has the bytes" in diode.run("--lock=lock", status=125).stderr


def freeze_folder_after(diode, prefix, proxy, change, **options):
    """Inputs are listed in order, so `change` comes after the folder's listing and before its copy."""
    prefix.change({"a": b"a"})
    proxy.tamper = lambda request: change() if request.is_listing and listings(proxy) == 1 else None
    return diode.run("--in=local", f"--in={prefix.location}::s3://data/", code=READ_ALL, **options)


def test_a_folder_that_changes_after_its_listing_is_listed_again(diode, prefix, proxy):
    for name in ("grows", "vanishes", "becomes-a-link", ".env"):
        diode.write(f"local/{name}", name)

    def change():
        diode.write("local/grows", "much longer")
        diode.write("local/new", "new")
        (diode.cwd / "local/vanishes").unlink()
        (diode.cwd / "local/becomes-a-link").unlink()
        (diode.cwd / "local/becomes-a-link").symlink_to(".env")

    done = freeze_folder_after(diode, prefix, proxy, change)
    assert json.loads(done.stdout) == {"data/a": "a", "local/grows": "much longer", "local/new": "new"}
    assert "local/grows changed during the freeze" in done.stderr


@contextlib.contextmanager
def replacing(path, temporary):
    """Replaces a file again and again, each time with one digit repeated."""
    is_done = threading.Event()

    def replace():
        for number in itertools.count():
            temporary.write_text(str(number % 10) * 100_000)
            temporary.rename(path)
            if is_done.wait(0.002):
                return

    thread = threading.Thread(target=replace)
    thread.start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()


def test_a_file_that_is_replaced_all_the_time_is_frozen_whole(diode, prefix, proxy):
    path = diode.write("local/hot", "x" * 100_000)

    def wait_for_a_change():
        before = path.stat().st_mtime_ns
        wait_until(lambda: path.stat().st_mtime_ns != before)

    with replacing(path, diode.cwd / "temporary"):
        done = freeze_folder_after(diode, prefix, proxy, wait_for_a_change)
    body = json.loads(done.stdout)["local/hot"]
    assert body == body[0] * 100_000 and "local/hot changed during the freeze" in done.stderr
