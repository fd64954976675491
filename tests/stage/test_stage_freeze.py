"""Copying to a stage: while the source changes, on servers that misbehave, and after an interruption.

The mocks follow botocore's model of CopyObject, which says that an error can come after the status 200,
and which has ObjectNotInActiveTierError. Its PutObject has ConditionalRequestConflict.
"""

import concurrent.futures
import copy
import datetime
import gzip
import itertools
import re
import signal
import threading
import urllib.parse
import zlib

import pytest
from support import marker, peak_memory
from support.diode import python, resume
from support.directory_bucket import xml
from support.proxy import Proxy, error
from support.s3 import Bucket, keys, needs_minio
from support.stage import (
    MIB,
    SHOW_DATA,
    as_data,
    become_another_host,
    bucket_of,
    copied,
    data_seen,
    forward_altered,
    is_copy,
    is_copy_of,
    random_bytes,
    sent_to,
    with_body,
    with_dates,
)
from support.sweep import at_every_request

pytestmark = needs_minio

CONDITION = "x-amz-copy-source-if-match"
KEY = "stage/s3diode-stage-key"


@pytest.fixture
def flags(bucket, stage):
    bucket.put("in/a", b"old")
    bucket.put("in/b", b"kept")
    return [as_data(bucket), stage.flag]


def once(wanted, action):
    """A `tamper` that acts on the first request that is `wanted`."""
    numbers = itertools.count()
    return lambda request: action(request) if wanted(request) and next(numbers) == 0 else None


def is_about_a(request):
    return request.key == "in/a" or request.headers.get("x-amz-copy-source", "").endswith("/in/a")


def delete(bucket, key):
    bucket.s3.delete_object(Bucket=bucket.name, Key=key)


def failure(diode, *flags):
    done = diode.run(*flags, command=["echo", "ran"], status=125)
    assert done.stdout == "" and "  help: " in done.stderr
    return done.stderr


@pytest.mark.parametrize("moment", ["HEAD", "PUT"])
@pytest.mark.parametrize("later", [b"new", None])
def test_a_source_that_changes_before_its_copy_is_listed_again(
    diode, bucket, stage, proxy, flags, moment, later
):
    def change(request):
        bucket.put("in/a", later) if later else delete(bucket, "in/a")
        bucket.put("in/c", b"added")

    proxy.tamper = once(lambda request: request.method == moment and is_about_a(request), change)
    expected = {"b": b"kept", "c": b"added"} | ({"a": later} if later else {})
    assert data_seen(diode, *flags) == expected
    digest = diode.receipt["inputs"]["digest"]
    assert len(stage.copies()) == len(expected)
    assert data_seen(diode, *flags) == expected
    assert copied(diode) == 0 and diode.receipt["inputs"]["digest"] == digest


def test_a_source_that_changes_before_every_copy_fails_the_freeze(diode, bucket, proxy, flags):
    proxy.tamper = lambda request: (
        bucket.put("in/a", marker()) if is_copy(request) and is_about_a(request) else None
    )
    assert "in/a" in failure(diode, *flags)


def test_a_server_that_ignores_the_condition_of_a_copy_is_not_asked_to_copy(
    diode, bucket, stage, proxy, flags
):
    def change_after_the_head(request):
        response = proxy.forward(request)
        bucket.put("in/a", b"new")
        return response

    change = once(is_about_a, change_after_the_head)
    proxy.tamper = lambda request: change(request) or forward_altered(proxy, request, [CONDITION])
    code = """
        import hashlib
        got = s3("GET", "data/a")
        print(got.body, hashlib.md5(got.body).hexdigest() in got.headers["etag"])
    """
    done = diode.run(*flags, code=code)
    assert done.stdout == "b'new' True\n" and "pass through this host" in done.stderr
    assert not any(is_copy_of(bucket, request) for request in proxy.take())
    # The copy with which the server was tried is gone again.
    assert sorted(stage.get(key)["Body"].read() for key in stage.copies()) == [b"kept", b"new"]


@pytest.mark.parametrize("code", ["InternalError", "PreconditionFailed"])
def test_an_error_after_the_status_200_is_no_copy(diode, bucket, proxy, flags, code):
    proxy.tamper = once(lambda request: is_copy_of(bucket, request), lambda request: error(200, code))
    assert data_seen(diode, *flags) == {"a": b"old", "b": b"kept"}


def test_an_empty_answer_is_no_copy(diode, bucket, proxy, flags):
    proxy.tamper = lambda request: xml("CopyObjectResult", "") if is_copy_of(bucket, request) else None
    assert "no ETag" in failure(diode, *flags)


class Swollen:
    """Shows in/a as large enough for parts, and pretends to copy those, until an upload is aborted."""

    def __init__(self, proxy, bucket, at_part):
        self.proxy = proxy
        self.bucket = bucket
        self.at_part = at_part
        self.is_aborted = False
        self.modified = "Mon, 01 Jan 2001 00:00:00 GMT"

    def __call__(self, request):
        self.is_aborted |= request.method == "DELETE" and "uploadId" in request.target
        if self.is_aborted:
            return None
        if "partNumber" in request.target:
            return self.at_part(request) or xml("CopyPartResult", "<ETag>part</ETag>")
        response = self.proxy.forward(request)
        if request.is_listing and bucket_of(request) == self.bucket.name:
            return with_body(response, response.body.replace(b"<Size>3<", b"<Size>%d<" % (200 * MIB)))
        if request.key == "in/a" and request.method == "HEAD" and response.status == 200:
            response.headers |= {"content-length": str(200 * MIB), "last-modified": self.modified}
        return response


@pytest.mark.parametrize("how", ["refused", "unnoticed", "changed back", "out of range"])
def test_a_source_that_changes_between_its_parts_leaves_no_mixed_copy(
    diode, bucket, stage, proxy, flags, how
):
    def at_part(request):
        if how == "changed back":
            swollen.modified = "Mon, 01 Jan 2001 00:00:05 GMT"
            return None
        bucket.put("in/a", b"new")
        if how == "out of range":
            return error(400, "InvalidArgument")
        return error(412, "PreconditionFailed") if how == "refused" else None

    swollen = proxy.tamper = Swollen(proxy, bucket, at_part)
    assert data_seen(diode, *flags)["a"] == (b"old" if how == "changed back" else b"new")
    assert swollen.is_aborted and not stage.open_uploads()
    assert not any(request.method == "POST" and "uploadId" in request.target for request in proxy.take())


def test_a_source_that_stays_the_same_between_its_parts_control(diode, bucket, proxy, flags):
    proxy.tamper = Swollen(proxy, bucket, lambda request: None)
    # The upload is completed, and MinIO then misses the parts.
    assert "InvalidPart" in failure(diode, *flags)


def test_ctrl_c_during_a_copy_in_parts_aborts_the_upload(diode, bucket, stage, proxy, flags):
    has_part = threading.Event()
    has_ended = threading.Event()

    def stall(request):
        has_part.set()
        has_ended.wait(120)

    proxy.tamper = Swollen(proxy, bucket, stall)
    with diode.start("run", *flags, "--", "true") as run:
        assert has_part.wait(60) and stage.open_uploads()
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130
    has_ended.set()
    assert not stage.open_uploads()


def test_new_metadata_shows_in_the_next_run(diode, bucket, stage, proxy):
    def note_seen(place):
        code = "print(s3('HEAD', 'data/a').headers['x-amz-meta-note'])"
        return diode.run(place, stage.flag, code=code).stdout.strip()

    def in_whole_seconds(request):
        """As on AWS, where the listing does not show a second write within one second."""
        response = proxy.forward(request)
        if request.is_listing and bucket_of(request) == bucket.name:
            return with_body(response, re.sub(rb"\.\d+Z<", b".000Z<", with_dates(response, now).body))
        if request.method == "HEAD":
            response.headers["date"] = response.headers["last-modified"]
        return response

    now = datetime.datetime.now(datetime.UTC).isoformat()[:19].encode()
    one_key = f"--in={bucket}/in/a::s3://data/a"
    for place, tamper in (as_data(bucket), None), (one_key, None), (as_data(bucket), in_whole_seconds):
        proxy.tamper = tamper or proxy.forward
        for note in marker(), marker():
            bucket.put("in/a", b"same", Metadata={"note": note})
            assert note_seen(place) == note


def test_a_note_that_was_edited_or_lost_is_not_believed(diode, bucket, stage):
    bucket.put("in/a", b"a", Metadata={"note": "true"})
    code = "print(s3('HEAD', 'data/a').headers['x-amz-meta-note'])"
    diode.run(as_data(bucket), stage.flag)
    [(key, note)] = stage.contents("stage/copies/notes/").items()
    assert b"true" in note
    for spoil in (lambda: stage.put(key, note.replace(b"true", b"fake")), lambda: stage.delete(key)):
        spoil()
        assert diode.run(as_data(bucket), stage.flag, code=code).stdout == "true\n"
        assert stage.contents("stage/copies/notes/") == {key: note}


def test_a_copy_with_an_etag_of_its_own_is_reused_only_while_it_has_that_etag(diode, bucket, stage):
    where = {"Bucket": bucket.name, "Key": "in/a"}
    where["UploadId"] = bucket.s3.create_multipart_upload(**where)["UploadId"]
    etag = bucket.s3.upload_part(**where, PartNumber=1, Body=b"parts")["ETag"]
    bucket.s3.complete_multipart_upload(**where, MultipartUpload={"Parts": [{"PartNumber": 1, "ETag": etag}]})
    for expected in 1, 0:
        assert data_seen(diode, as_data(bucket), stage.flag) == {"a": b"parts"} and copied(diode) == expected
    assert stage.get(stage.copies()[0])["ETag"] != bucket.get("in/a")["ETag"]
    stage.overwrite_copies()
    assert data_seen(diode, as_data(bucket), stage.flag) == {"a": b"parts"} and copied(diode) == 1


def test_every_object_that_cannot_be_read_is_named_with_its_cause(diode, bucket, proxy, flags):
    refusals = {
        "archived": error(403, "InvalidObjectState"),
        "denied": error(403, "AccessDenied"),
        "sse-c": error(
            400, "InvalidRequest", "The object was stored using a form of Server Side Encryption."
        ),
    }

    def refuse(request):
        if request.headers.get("x-amz-copy-source", "").endswith("/archived"):
            return error(403, "ObjectNotInActiveTierError")
        if request.method != "HEAD" or request.key != "in/archived":
            return refusals.get(request.key.removeprefix("in/"))

    proxy.tamper = refuse
    for name in refusals:
        bucket.put(f"in/{name}", b"x")
    said = failure(diode, *flags)
    assert "3 objects cannot be read" in said
    assert all(cause in said for cause in ("1 archived", "1 denied by S3", "1 encrypted with SSE-C"))
    # Each is also named when it is the only one.
    assert "restore" in failure(diode, *flags, "--include=archived")
    assert "SSE-C" in failure(diode, *flags, "--include=sse-c")


@pytest.mark.parametrize(
    "said", ["Access Denied", "User: a is not authorized to perform: kms:GenerateDataKey on k"]
)
def test_a_stage_that_refuses_a_copy_is_not_blamed_on_the_objects(diode, bucket, proxy, flags, said):
    proxy.tamper = lambda request: error(403, "AccessDenied", said) if is_copy_of(bucket, request) else None
    told = failure(diode, *flags)
    assert "cannot be read" not in told and ("s3:PutObject" in told or "kms:GenerateDataKey" in told)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_staging_that_is_ended_at_any_request_is_finished_by_the_next(diode, bucket, stage, proxy, ending):
    bucket.put("in/a", b"a")
    for fault in at_every_request(proxy, "kill", is_stored=True):
        flags = [as_data(bucket), f"{stage.flag}{fault.nth}/"]
        with fault, diode.start("run", *flags, "--", "true") as run:
            ender = copy.copy(run)
            ender.kill = lambda: run.send_signal(ending)
            fault.watch(ender)
            status = run.wait(60)
        assert status in ((-ending, 130) if fault.has_struck else (0,))
        assert data_seen(diode, *flags) == {"a": b"a"}
    assert fault.nth > 6


def test_a_key_whose_body_breaks_off_is_read_again(diode, stage, proxy, flags):
    def cut(request):
        response = proxy.forward(request)
        response.cut_at = 10
        return response

    stage.put(KEY, "0" * 64)
    proxy.tamper = once(lambda request: request.key == KEY, cut)
    diode.run(*flags)


@pytest.mark.parametrize("answer", [error(409, "ConditionalRequestConflict"), error(501, "NotImplemented")])
def test_a_stage_gets_its_key_after_a_lost_race_or_without_conditional_writes(diode, proxy, flags, answer):
    proxy.tamper = once(lambda request: "if-none-match" in request.headers, lambda request: answer)
    assert data_seen(diode, *flags) == {"a": b"old", "b": b"kept"}


def test_two_hosts_that_start_together_agree_on_one_key(diode, stage, proxy, flags):
    both = threading.Barrier(2, timeout=60)

    def together(request):
        if request.method == "PUT" and request.key == KEY and not has_met.is_set():
            both.wait()
            has_met.set()

    has_met = threading.Event()
    proxy.tamper = together
    hosts = [copy.copy(diode), copy.copy(diode)]
    for host in hosts:
        host.env = dict(diode.env)
        become_another_host(host)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        seen = pool.map(lambda host: host("run", *flags, "--", *python(SHOW_DATA)).stdout, hosts)
        assert list(seen) == ["{'a': b'old', 'b': b'kept'}\n"] * 2
    assert len({key.split(".")[0] for key in stage.copies()}) == 2
    diode.run(*flags)
    assert copied(diode) == 0


def test_what_people_keep_on_the_stage_is_neither_read_nor_changed(diode, stage, proxy, flags):
    theirs = {
        key: b"theirs" for key in ("stage/a", "stage/copies/a.b.c", "stage/copies/notes/todo", "beside")
    }
    for key, body in theirs.items():
        stage.put(key, body)
    assert data_seen(diode, *flags) == {"a": b"old", "b": b"kept"}
    assert not [request for request in sent_to(stage, proxy.take()) if request.key in theirs]
    assert theirs.items() <= stage.contents().items()
    stage.put(KEY, b"theirs")
    assert "is not a key" in failure(diode, *flags)
    assert stage.contents(KEY) == {KEY: b"theirs"}


def test_a_stage_in_a_missing_bucket_is_named(diode, bucket, flags):
    missing = marker()
    assert f"the bucket {missing} does not exist" in failure(
        diode, as_data(bucket), f"--stage=s3://{missing}/s/"
    )


def test_an_old_copy_is_renewed_with_its_note_from_the_stage_alone(diode, bucket, stage, proxy, flags):
    def aged(days):
        date = (datetime.datetime.now(datetime.UTC) - datetime.timedelta(days)).isoformat()[:19].encode()
        is_of_stage = lambda request: request.is_listing and bucket_of(request) == stage.name  # noqa: E731
        return lambda request: with_dates(proxy.forward(request), date) if is_of_stage(request) else None

    diode.run(*flags)
    old = stage.copies()
    proxy.tamper = aged(20)
    diode.run(*flags)
    assert copied(diode) == 0

    proxy.tamper = aged(22)
    proxy.take()
    with diode.paused(*flags, code="pause()" + SHOW_DATA) as run:
        for key in old:
            stage.delete(key)
        assert resume(run) == "{'a': b'old', 'b': b'kept'}\n"
    requests = proxy.take()
    assert all(request.is_listing for request in sent_to(bucket, requests))
    assert not any(is_copy_of(bucket, request) for request in requests)
    assert any(request.method == "PUT" and "/notes/" in request.key for request in requests)

    # An old copy that expires just before its renewal is made from the source again.
    expire = once(
        lambda request: "/copies/" in request.headers.get("x-amz-copy-source", ""), lambda _: stage.empty()
    )
    listing = aged(22)
    proxy.tamper = lambda request: expire(request) or listing(request)
    assert data_seen(diode, *flags, "--include=a") == {"a": b"old"}


def test_odd_keys_are_copied_as_themselves(diode, bucket, stage, proxy):
    """MinIO cannot hold all of these keys, so it holds each under its hexadecimal form."""
    names = [
        "a b",
        "a+b",
        "a%20b",
        "a%",
        "é☃",
        "a//b",
        "a/b",
        "a/../b",
        "b",
        "./b",
        "dir/",
        "a?versionId=1",
        "a#&=;",
    ]

    def stored(path):
        name = urllib.parse.unquote(path.partition("/in/")[2])
        return f"/{bucket.name}/in/{name.encode().hex()}"

    def shown(match):
        return urllib.parse.quote_plus(bytes.fromhex(match[0].decode()), safe="/").encode()

    def translate(request):
        if is_copy_of(bucket, request):
            # S3 reads a plus in this header as a space, and a question mark as the start of a query.
            source = request.headers["x-amz-copy-source"].replace("+", " ").partition("?")[0]
            return forward_altered(proxy, request, x_amz_copy_source=stored(source))
        if bucket_of(request) != bucket.name:
            return None
        if request.is_listing:
            response = proxy.forward(request)
            return with_body(response, re.sub(rb"(?<=<Key>in/)\w+", shown, response.body))
        return forward_altered(proxy, request, target=stored(request.target.partition("?")[0]))

    for name in names:
        bucket.put(f"in/{name.encode().hex()}", name)
    proxy.tamper = translate
    code = f"""
        import urllib.parse
        print([s3("GET", "data/" + urllib.parse.quote(name)).body.decode() for name in {names!r}])
    """
    assert diode.run(as_data(bucket), stage.flag, code=code).stdout == f"{names!r}\n"


def test_the_stage_has_no_name_header_or_tag_of_an_input(diode, bucket, stage):
    secret = marker()
    zipped = gzip.compress(b"text")
    headers = {"ContentType": f"text/{secret}", "ContentDisposition": secret, "ContentEncoding": "gzip"}
    bucket.put(f"in/{secret}/{secret}", zipped, Metadata={secret: secret}, Tagging=f"t={secret}", **headers)
    code = f"got = s3('GET', 'data/{secret}/{secret}'); print(got.body, got.headers['content-encoding'])"
    assert diode.run(as_data(bucket), stage.flag, code=code).stdout == f"{zipped!r} gzip\n"
    for key in keys(stage.s3, stage.name):
        where = {"Bucket": stage.name, "Key": key}
        said = f"{key} {stage.s3.head_object(**where)} {stage.s3.get_object_tagging(**where)}"
        assert secret not in said and bucket.name not in said and "gzip" not in said

    # Without a stage's key, nobody can work out the name of an object's copy.
    diode.run(as_data(bucket), f"{stage.flag}other/")
    [first] = stage.copies()
    names = set(re.split("[/.-]", " ".join(keys(stage.s3, stage.name, "stage/other/"))))
    assert names.isdisjoint(re.split("[/.-]", first)[2:])


def test_inputs_of_every_kind_stand_side_by_side(anyone, bucket, stage, client):
    other = Bucket(client)
    other.put("in/a", b"other")
    bucket.put("in/a", b"a")
    bucket.put("in/sub/b", b"b")
    anyone.write("folder/a", b"local")
    places = {
        f"{bucket}/in/": "",
        f"{bucket}/in/sub/": "sub/",
        f"{bucket}/in/a": "one",
        f"{other}/in/": "other/",
        "./folder": "local/",
    }
    flags = [f"--in={place}::s3://data/{alias}" for place, alias in places.items()]
    expected = {"a": b"a", "sub/b": b"b", "one": b"a", "other/a": b"other", "local/a": b"local"}
    assert data_seen(anyone, *flags, stage.flag) == expected
    assert anyone.receipt["inputs"]["stage"]["objects"] == 4
    assert copied(anyone) == len(stage.copies()) == 3


def test_two_inputs_with_other_bytes_for_one_url_are_refused(diode, bucket, stage, flags):
    bucket.put("other/a", b"new")
    assert "different contents" in failure(diode, *flags, f"--in={bucket}/other/::s3://data/")


def on_server(diode, url, endpoint):
    text = f"[stage]\nto = '{url}'\nendpoint = '{endpoint}'\n"
    return f"--config={diode.write('stage.toml', text)}"


def test_copies_to_another_server_pass_through_bounded_memory(diode, bucket, stage, proxy, endpoint):
    """The source pretends to have 800 MiB, and the stage takes none of it."""
    part = random_bytes(8 * MIB)
    size = 100 * len(part)
    bucket.put("in/a", b"old")
    reads = []
    waiting_parts = threading.Semaphore(0)
    has_ended = threading.Event()

    def source(request):
        response = proxy.forward(request) if "range" not in request.headers else None
        if request.is_listing:
            return with_body(response, response.body.replace(b"<Size>3<", b"<Size>%d<" % size))
        if request.method == "HEAD":
            response.headers["content-length"] = str(size)
            return response
        reads.append(request)
        response = with_body(forward_altered(proxy, request, range="bytes=0-0"), part)
        response.headers["content-range"] = f"{request.headers['range'].replace('=', ' ')}/{size}"
        return response

    def stall(request):
        if "partNumber" in request.target:
            waiting_parts.release()
            has_ended.wait(120)
            return error(500, "InternalError")

    proxy.tamper = source
    with Proxy(endpoint) as second:
        second.tamper = stall
        with diode.start(
            "run", as_data(bucket), on_server(diode, stage.url, second.endpoint), "--", "true"
        ) as run:
            assert all(waiting_parts.acquire(timeout=100) for _ in range(12))
            assert len(reads) == 12 and peak_memory(run.pid) < 400 * MIB
        has_ended.set()


def test_a_stage_on_another_server_gets_the_bytes_from_the_host(diode, bucket, stage, proxy, endpoint):
    objects = {"empty": b"", "large": random_bytes(8 * MIB + 1), "zipped": gzip.compress(b"text")}
    for name, body in objects.items():
        bucket.put(f"in/{name}", body, **({"ContentEncoding": "gzip"} if name == "zipped" else {}))
    code = f"""
        import zlib
        print([zlib.crc32(s3("GET", "data/" + name).body) for name in {list(objects)!r}])
    """
    with Proxy(endpoint) as second:
        flags = [as_data(bucket), on_server(diode, stage.url, second.endpoint)]
        for expected in 3, 0:
            done = diode.run(*flags, code=code)
            assert done.stdout == f"{[zlib.crc32(body) for body in objects.values()]}\n"
            assert copied(diode) == expected and ("pass through this host" in done.stderr) == (expected > 0)
        assert not any(map(is_copy, second.requests)) and not sent_to(bucket, second.requests)
    assert not sent_to(stage, proxy.take())
