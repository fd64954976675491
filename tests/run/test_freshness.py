"""The code gets the bytes and the metadata that the source had at the freeze, or an error."""

import hashlib
import os
import re
import tempfile

import numpy
import pytest
from support import wait_until
from support.bare import connect
from support.diode import PRELUDE, resume
from support.machine import machine
from support.serve import Signed

# The gateway keeps a small input in memory, and sends a large one from its file.
SIZES = [100, 1 << 20]
READ_BOTH = "print(s3('GET', 'data/a').body[:3].decode(), open('/in/data/a').read(3))"


def damage(diode, body):
    """Changes the first byte of the cached copy, and keeps its size and its modification time."""
    [path] = diode.own.glob(f"cache/*/objects/*/*{hashlib.sha256(body).hexdigest()[2:]}")
    before = path.stat()
    path.chmod(0o600)
    with path.open("r+b") as file:
        file.write(b"!")
    path.chmod(before.st_mode)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("parent", [None, "/dev/shm"], ids=["disk", "memory"])
@pytest.mark.parametrize("flag", ["--in", "--update"])
def test_an_input_written_through_a_mapping_is_read_again(diode, flag, parent):
    with tempfile.TemporaryDirectory(dir=parent or diode.cwd) as data:
        array = numpy.memmap(f"{data}/a", mode="w+", shape=100_000)
        for text, is_flushed in ("one", False), ("two", True), ("six", False), ("ten", True):
            array[:3] = list(text.encode())
            if is_flushed:
                array.flush()
            assert diode.run(f"{flag}={data}::s3://data/", code=READ_BOTH).stdout == f"{text} {text}\n"


def test_a_lock_notices_a_write_through_a_mapping_once_the_cache_is_empty(diode):
    array = numpy.memmap(diode.write("data/a", "old"), mode="r+")
    array[:] = list(b"one")
    diode("freeze", "--in=./data", "--lock=data.lock")
    array[:] = list(b"two")
    assert diode.run("--lock=data.lock", code=READ_BOTH).stdout == "one one\n"
    diode("gc")
    assert diode.run("--lock=data.lock", code=READ_BOTH, status=125).stdout == ""


def test_an_update_does_not_undo_a_write_through_a_mapping(diode):
    array = numpy.memmap(diode.write("data/a", "old"), mode="r+")
    array[:] = list(b"one")
    with diode.paused("--update=./data", code="open('data/a', 'a').write('+'); pause()") as run:
        array[:] = list(b"two")
        resume(run, 123)
    assert diode.receipt["reason"] == "conflict" and diode.files("data") == {"a": b"two"}


def list_one_second(proxy, bucket):
    """As AWS lists objects that were all written within the same second as the first."""
    second = bucket.get("in/a")["LastModified"]

    def tamper(request):
        response = proxy.forward(request)
        listed = f"<LastModified>{second:%Y-%m-%dT%H:%M:%S}.000Z".encode()
        response.body = re.sub(rb"<LastModified>[^<]*", listed, response.body)
        if request.is_listing:
            response.headers["content-length"] = str(len(response.body))
        for name in "date", "last-modified":
            response.headers[name] = f"{second:%a, %d %b %Y %H:%M:%S} GMT"
        return response

    proxy.tamper = tamper


@pytest.mark.parametrize("place", ["in/::s3://data/", "in/a::s3://data/a"])
@pytest.mark.parametrize("lists_whole_seconds", [False, True])
def test_metadata_that_changed_within_the_second_is_read_again(
    diode, bucket, proxy, place, lists_whole_seconds
):
    code = "answer = s3('GET', 'data/a'); print(*map(answer.getheader, ['x-amz-meta-n', 'content-type']))"
    for number in range(3):
        bucket.put("in/a", b"same", Metadata={"n": str(number)}, ContentType=f"text/v{number}")
        if lists_whole_seconds and number == 0:
            list_one_second(proxy, bucket)
        assert diode.run(f"--in={bucket}/{place}", code=code).stdout == f"{number} text/v{number}\n"


def test_an_object_that_is_past_its_second_stays_in_the_cache(diode, bucket, proxy):
    bucket.put("in/a", b"same")
    list_one_second(proxy, bucket)
    in_one_second = proxy.tamper

    def later(request):
        response = in_one_second(request)
        response.headers["date"] = proxy.forward(request).headers["date"]
        return response

    def is_cached():
        proxy.take()
        diode.run(f"--in={bucket}/in/")
        return all(request.is_listing for request in proxy.take())

    proxy.tamper = later
    wait_until(is_cached)


@pytest.mark.parametrize("source", ["bucket", "folder", "lock"])
def test_a_cache_file_that_changed_before_a_run_is_fetched_again(anyone, bucket, source):
    body = b"aaa"
    bucket.put("in/a", body)
    anyone.write("data/a", body)
    flag = "--in=./data" if source == "folder" else f"--in={bucket}/in/::s3://data/"
    anyone("freeze", flag, "--lock=data.lock")
    damage(anyone, body)
    assert anyone.run("--lock=data.lock" if source == "lock" else flag, code=READ_BOTH).stdout == "aaa aaa\n"


READS = {
    "get": "print(s3('GET', 'data/a').status)",
    "range": "print(s3('GET', 'data/a', Range='bytes=0-1').status)",
    "copy": "print(s3('PUT', 'results/copy', x_amz_copy_source='data/a').status)",
    "part": (
        "upload = s3('POST', 'results/parts?uploads').body.decode().split('UploadId>')[1][:-2]\n"
        "print(s3('PUT', f'results/parts?partNumber=1&uploadId={upload}', x_amz_copy_source='data/a').status)"
    ),
}


def check_held(diode):
    receipt = diode.receipt
    assert receipt["state"] == "held" and "s3://data/a changed" in receipt["error"]["message"]
    assert not diode.files("results")


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("read", READS)
def test_a_cache_file_that_changes_during_a_run_is_not_served(diode, read, size):
    body = b"a" * size
    diode.write("data/a", body), diode.write("data/b", "whole")
    code = f"pause()\n{READS[read]}\nput('results/b', s3('GET', 'data/b').body)"
    with diode.paused("--in=./data", "--out=./results", code=code) as run:
        damage(diode, body)
        assert resume(run, 125) == "500\n"
    check_held(diode)
    assert diode.run("--in=./data", code=READ_BOTH).stdout == "aaa aaa\n"


def test_a_crash_does_not_lose_that_a_cache_file_has_changed(diode):
    diode.write("data/a", "aaa")
    code = "pause(); put('results/a'); s3('GET', 'data/a'); pause()"
    with diode.paused("--in=./data", "--out=./results", code=code) as run:
        damage(diode, b"aaa")
        print(file=run.stdin, flush=True)
        wait_until(lambda: "damaged_input" in diode("runs", "show", "last", "--format=json").stdout, 20)
        run.kill()
        run.wait()
    assert "s3://data/a changed" in diode("runs", "release", "last", status=123).stderr
    assert not diode.files("results")


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("is_linked_again", [False, True])
def test_a_cache_file_that_changes_after_its_first_read_is_not_served(diode, size, is_linked_again):
    body = b"a" * size
    diode.write("data/a", body)
    code = """
        pause()
        assert s3("GET", "data/a").status == 200
        pause()
        answer = s3("GET", "data/a")
        print(answer.status == 500 or answer.body[:3] == b"aaa")
        put("results/a")
    """
    with diode.paused("--in=./data", "--out=./results", code=code) as run:
        if is_linked_again:
            # A new link moves the file's change time, so the first read hashes it.
            [cached] = diode.own.glob("cache/*/objects/*/*")
            os.link(cached, diode.cwd / "link")
        print(file=run.stdin, flush=True)
        assert run.stdout.readline() == "paused\n"
        damage(diode, body)
        is_in_memory = size == min(SIZES)
        assert resume(run, 0 if is_in_memory else 125) == "True\n"
    if not is_in_memory:
        check_held(diode)


READ_IN = """
    pause()
    try:
        print(open("/in/data/a").read(3))
    except OSError as error:
        print(error.strerror)
    put("results/a")
"""


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("kind", ["root", "user", "user-copies"])
def test_in_never_shows_a_cache_file_that_changed_during_the_run(binary, folder, proxy, kind, size):
    with machine(binary, folder, proxy.endpoint, kind) as host:
        body = b"a" * size
        host.write("data/a", body)
        with host.paused("--in=./data", "--out=./results", code=READ_IN) as run:
            damage(host, body)
            if kind == "user-copies":
                assert resume(run) == "aaa\n"
            else:
                assert resume(run, 125) == "Input/output error\n"
                check_held(host)


def test_in_is_whole_again_once_another_run_has_repaired_the_cache(anyone):
    anyone.write("data/a", "aaa")
    with anyone.paused("--in=./data", "--out=./results", code=READ_IN) as run:
        damage(anyone, b"aaa")
        anyone("run", "--in=./data", "--", "true")
        assert resume(run) == "aaa\n"


def test_a_change_of_times_and_links_alone_is_no_damage(anyone):
    anyone.write("data/a", b"a" * SIZES[1])
    with anyone.paused(
        "--in=./data", "--out=./results", code=f"pause(); {READ_BOTH}; put('results/a')"
    ) as run:
        anyone("run", "--in=./data", "--", "true")
        anyone("gc")
        for path in anyone.own.glob("cache/*/objects/*/*"):
            os.utime(path)
        assert resume(run) == "aaa aaa\n"
    assert anyone.files("results") == {"a": b"x"}


def test_a_named_conversation_never_goes_on_with_a_changed_cache_file(diode):
    diode.write("data/a", "aaa")
    for _ in range(2):
        with connect(diode, "--in=./data", "--conversation=chat") as client:
            reply = client.python(PRELUDE + READ_BOTH)
            assert "failure" in reply or reply["stdout"] == "aaa aaa\n"
            client.close(125 if "failure" in reply else 0)
        damage(diode, b"aaa")


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("when", ["before the run", "during the run"])
def test_a_server_does_not_serve_a_changed_cache_file(diode, server, bucket, when, size):
    body = b"a" * size
    bucket.put("in/a", body)
    source, output = f"{bucket}/in/::s3://data/", f"{bucket}/out/::s3://results/"
    freeze = server.client.freeze(source)
    if when == "before the run":
        damage(diode, body)
    run = server.client.create_run(outputs=output, freeze=freeze)
    if when == "during the run":
        damage(diode, body)
    assert Signed(run.env, "GET", "/data/a").send().code == "InternalError"
    assert Signed(run.env, "PUT", "/results/a", b"x").send().status == 200
    assert "s3://data/a changed" in run.seal()["error"]["message"]
    # A new freeze fetches it again, and that also serves the runs of the old one.
    for later in server.client.create_run(source), server.client.create_run(freeze=freeze):
        assert Signed(later.env, "GET", "/data/a").send().body == body


def test_a_server_does_not_release_a_run_that_met_a_changed_cache_file(diode, server, bucket):
    run = server.client.create_run(f"{bucket}/in/::s3://data/", f"{bucket}/out/::s3://results/")
    damage(diode, b"input")
    assert Signed(run.env, "GET", "/data/a").send().code == "InternalError"
    assert Signed(run.env, "PUT", "/results/a", b"x").send().status == 200
    assert server.ask("POST", f"/v1/runs/{run.id}/release", {}).status != 200
    assert run.receipt()["reason"] == "crashed"
    assert bucket.contents("out/") == {}
