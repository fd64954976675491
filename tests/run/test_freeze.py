"""Freezing inputs from S3 and from folders."""

import json
import os
import pty
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.proxy import error
from support.s3 import free_port

READ_ALL = """
    import json, urllib.parse, xml.etree.ElementTree as xml
    def texts(path, tag):
        return [node.text for node in xml.fromstring(s3("GET", path).body).iterfind(".//{*}" + tag)]
    paths = [f"{bucket}/{key}" for bucket in texts("", "Name") for key in texts(bucket, "Key")]
    print(json.dumps({path: s3("GET", urllib.parse.quote(path)).body.decode() for path in paths}))
"""


def seen(diode, *flags):
    return json.loads(diode.run(*flags, code=READ_ALL).stdout)


def fetched(proxy):
    return sorted(
        request.key for request in proxy.take() if request.method == "GET" and not request.is_listing
    )


def refusal(diode, *flags):
    done = diode.run(*flags, command=["echo", "ran"], status=125)
    assert done.stdout == "" and "  help: " in done.stderr
    assert (diode.receipt["state"], diode.receipt["reason"]) == ("discarded", "not-started")
    return done.stderr


def test_places_appear_under_their_urls(diode, bucket):
    for key in ("in/a b+c%.txt", "in/sub/é.txt", "input", "one/key.csv"):
        bucket.put(key, key.encode())
    diode.write("Raw_Data/x/y", "local")
    flags = [
        f"{bucket}/in/",
        f"{bucket}/one/key.csv::s3://named/",
        "Raw_Data",
        "./Raw_Data/x/::s3://named/p/",
    ]
    assert seen(diode, *(f"--in={place}" for place in flags)) == {
        f"{bucket.name}/in/a b+c%.txt": "in/a b+c%.txt",
        f"{bucket.name}/in/sub/é.txt": "in/sub/é.txt",
        "Raw_Data/x/y": "local",
        "named/key.csv": "one/key.csv",
        "named/p/y": "local",
    }
    assert diode.receipt["inputs"]["objects"] == 5


def test_only_what_is_included_is_fetched(diode, bucket, proxy):
    for key in ("2025/a.parquet", "2026/01/a.parquet", "2026/a.csv", "top.csv"):
        bucket.put(f"in/{key}", b"x")
    diode.run("--in", f"{bucket}/in/", "--include", "2026/**/*.parquet", "--include", "*.csv")
    assert fetched(proxy) == ["in/2026/01/a.parquet", "in/top.csv"]


def test_unchanged_objects_are_not_fetched_again(diode, bucket, proxy):
    bucket.put("in/same", b"same")
    bucket.put("in/changed", b"one")
    seen(diode, "--in", f"{bucket}/in/")
    digest = diode.receipt["inputs"]["digest"]
    assert fetched(proxy) == ["in/changed", "in/same"]

    seen(diode, "--in", f"{bucket}/in/")
    assert (fetched(proxy), diode.receipt["inputs"]["digest"]) == ([], digest)

    bucket.put("in/changed", b"two")
    assert sorted(seen(diode, "--in", f"{bucket}/in/").values()) == ["same", "two"]
    assert fetched(proxy) == ["in/changed"] and diode.receipt["inputs"]["digest"] != digest


def test_a_damaged_cache_is_fetched_again(diode, bucket):
    bucket.put("in/a", b"true")
    diode.run("--in", f"{bucket}/in/")
    [cached] = diode.own.glob("cache/*/objects/*/*")
    cached.write_bytes(b"fake")
    assert list(seen(diode, "--in", f"{bucket}/in/").values()) == ["true"]


def test_a_file_that_hides_its_change_is_copied_again(diode):
    path = diode.write("data/a", "one")
    time.sleep(0.05)
    seen(diode, "--in", "data")
    before = path.stat()
    path.write_text("two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert seen(diode, "--in", "data") == {"data/a": "two"}


def test_a_listing_is_followed_to_its_last_page(diode, bucket, proxy):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: bucket.put(f"in/{n:04}", b""), range(1005)))
    diode.run("--in", f"{bucket}/in/", "--include", "*{0000,1004}")
    assert sum(request.is_listing for request in proxy.requests) == 2
    assert fetched(proxy) == ["in/0000", "in/1004"]

    proxy.tamper = lambda request: error(403, "AccessDenied") if "continuation" in request.target else None
    assert f"s3:ListBucket on arn:aws:s3:::{bucket.name}" in refusal(diode, "--in", f"{bucket}/in/")


@pytest.mark.parametrize("server_checks", [True, False])
def test_an_object_that_changes_during_the_freeze_is_read_again(diode, bucket, proxy, server_checks):
    bucket.put("in/a", b"one")
    etag = bucket.get("in/a")["ETag"]

    def change_first(request):
        if request.key == "in/a" and "if-match" in request.headers:
            assert request.headers["if-match"] == etag
            bucket.put("in/a", b"two")
            if not server_checks:
                url = bucket.s3.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": "in/a"})
                request.target, request.headers = "/" + url.split("/", 3)[3], {}

    proxy.tamper = change_first
    assert list(seen(diode, "--in", f"{bucket}/in/").values()) == ["two"]


def test_throttling_and_broken_bodies_are_retried(diode, bucket, proxy):
    bucket.put("in/a", b"whole")

    def cut(request):
        response = proxy.forward(request)
        response.cut_at = 2
        return response

    faults = [lambda _: error(503, "SlowDown"), lambda _: None, lambda _: error(500, "InternalError"), cut]
    proxy.tamper = lambda request: faults.pop(0)(request) if faults else None
    assert list(seen(diode, "--in", f"{bucket}/in/").values()) == ["whole"]
    assert faults == []


def test_a_buckets_region_is_found(diode, bucket, proxy):
    bucket.put("in/a", b"a")
    diode.env["AWS_DEFAULT_REGION"] = "eu-west-3"
    moved = error(301, "PermanentRedirect", **{"x-amz-bucket-region": "us-east-1"})
    proxy.tamper = lambda request: None if "/us-east-1/" in request.headers["authorization"] else moved
    diode.run("--in", f"{bucket}/in/", "--out", f"{bucket}/out/", code=f"put('{bucket.name}/out/b')")
    assert "/eu-west-3/" in proxy.requests[0].headers["authorization"]
    assert bucket.contents("out/") == {"out/b": b"x"}


def test_a_profile_gives_the_keys_and_the_endpoint(diode, bucket):
    bucket.put("in/a", b"a")
    names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"]
    key, secret, endpoint = map(diode.env.pop, names)
    # Were the profile ignored, there would be no credentials, and so no request to anywhere.
    settings = f"aws_access_key_id={key}\naws_secret_access_key={secret}\nendpoint_url={endpoint}\n"
    diode.write("../home/.aws/config", f"[profile dev]\n{settings}")
    diode.env["AWS_PROFILE"] = "dev"
    assert endpoint in diode("doctor").stdout
    assert list(seen(diode, "--in", f"{bucket}/in/").values()) == ["a"]


def test_free_disk_space_is_checked_before_any_fetch(diode, bucket, proxy):
    bucket.put("in/a", b"a")

    def inflate(request):
        response = proxy.forward(request)
        response.body = re.sub(rb"<Size>1<", b"<Size>%d<" % 2**60, response.body)
        response.headers["content-length"] = str(len(response.body))
        return response

    proxy.tamper = inflate
    assert "of disk space" in refusal(diode, "--in", f"{bucket}/in/")
    assert fetched(proxy) == []


def test_an_input_that_cannot_be_frozen_names_the_cause(diode, bucket):
    bucket.put("in/sub/a.csv", b"a")
    bucket.put("markers/", b"")
    (diode.cwd / "empty").mkdir()
    for flags, cause in [
        ([f"{bucket}/none/"], "holds no objects"),
        ([f"{bucket}/markers/"], "holds no objects"),
        ([f"{bucket}/in"], f"end it with a slash: {bucket}/in/"),
        ([f"{bucket}/in/", "--include", "*.csv"], "'**/*.csv'"),
        ([f"{bucket}/in/", "--in", f"{bucket}/none/"], "none/: it holds no objects"),
        ([f"{bucket}x/"], "does not exist"),
        (["empty"], "no regular files"),
        (["missing"], "No such file"),
        ([diode.write("file.csv")], "--include"),
        (["s3a://data/in/"], "not an S3 URL"),
    ]:
        assert cause in refusal(diode, "--in", *flags)

    diode.env["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{free_port()}"
    diode.env["AWS_MAX_ATTEMPTS"] = "1"
    assert "no usable answer" in refusal(diode, "--in", f"{bucket}/in/")
    del diode.env["AWS_ACCESS_KEY_ID"]
    assert "no AWS credentials" in refusal(diode, "--in", f"{bucket}/in/")


def test_a_folder_gives_only_its_own_regular_files(diode):
    diode.write("secret", "outside")
    diode.write("data/a", "inside")
    for name, target in {"near": "a", "far": "../secret", "up": ".."}.items():
        (diode.cwd / "data" / name).symlink_to(target)
    os.mkfifo(diode.cwd / "data/fifo")
    done = diode.run("--in", "data", code=READ_ALL)
    assert json.loads(done.stdout) == {"data/a": "inside", "data/near": "inside"}
    assert done.stderr.count("is left out") == 3


def test_credentials_and_the_cache_are_never_inputs(diode):
    diode.env["S3DIODE_HOME"] = str(diode.home / "own")
    diode.write("../home/.aws/credentials")
    diode.write("../home/a")
    for _ in range(2):
        assert seen(diode, "--in", diode.home) == {"home/a": "x"}
    assert "credentials" in refusal(diode, "--in", f"{diode.home}/.aws::s3://keys/")


def test_one_runs_results_are_not_the_next_ones_inputs(diode, bucket):
    bucket.put("a", b"a")
    diode.write("data/a", "a")
    for place, name in [(str(bucket), bucket.name), ("data", "data")]:
        flags = ["--in", f"{place}/", "--out", place + "/out/{run}/"]
        diode.run(*flags, code="put(os.environ['S3DIODE_OUTPUT'][5:] + 'result')")
        assert diode.receipt["outputs"][0]["released"]
        assert seen(diode, *flags) == {f"{name}/a": "a"}
        assert len(seen(diode, "--in", f"{place}/")) == 2
        assert "is inside it" in refusal(diode, "--in", f"{place}/out/", "--out", f"{place}/")


def test_progress_shows_on_a_terminal_only(diode, bucket, proxy):
    bucket.put("in/a", b"a")
    proxy.tamper = lambda request: time.sleep(0.5)
    diode.env["TERM"] = "xterm"
    assert "freezing" not in diode.run("--in", f"{bucket}/in/").stderr
    diode("gc")
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as terminal, open(theirs, "wb", 0) as stderr:
        diode.run("--in", f"{bucket}/in/", stderr=stderr)
        shown = b""
        while b"is released" not in shown:
            shown += terminal.read(1 << 16)
    assert b"freezing" in shown and b"0/1 objects" in shown
