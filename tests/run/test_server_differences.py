"""Slow answers, unusual headers and refusals, as real servers give them."""

import base64
import gzip
import itertools
import time
import zlib

import pytest
from support.places import changes
from support.proxy import error

WRITE_LARGE = "put('data/large', b'b' * (9 << 20))"


def refusal(diode, place):
    return diode.run(f"--in={place}", status=125).stderr


def is_complete(request):
    return request.method == "POST" and "uploadId" in request.target


def lead_with(response, pieces, length):
    response.first_pieces = pieces
    response.headers["content-length"] = str(length + len(response.body))
    return response


def endless_spaces():
    while True:
        yield b" "
        time.sleep(0.1)


def test_joining_the_parts_may_send_nothing_but_a_space_for_a_long_time(prefix, proxy):
    """Source: CompleteMultipartUpload in botocore's model. The SDK alone gives up at a gap of 10 s."""

    def spaces():
        yield b" "
        time.sleep(12)
        yield b" "

    def join_slowly(request):
        if is_complete(request):
            response = proxy.forward(request)
            declaration, end, response.body = response.body.partition(b"?>")
            start = declaration + end
            return lead_with(response, itertools.chain([start], spaces()), len(start) + 2)

    proxy.tamper = join_slowly
    prefix.diode.run(prefix.out, code=WRITE_LARGE)
    assert sum(map(is_complete, proxy.requests)) == 1
    assert prefix.contents() == {"large": b"b" * (9 << 20)}


@pytest.mark.parametrize("is_slow", [is_complete, lambda request: request.is_listing])
def test_an_answer_of_endless_spaces_is_given_up_and_asked_for_again(prefix, proxy, is_slow):
    slow = []

    def trickle_once(request):
        if is_slow(request) and not slow:
            slow.append(request)
            return lead_with(proxy.forward(request), endless_spaces(), 1 << 20)

    proxy.tamper = trickle_once
    prefix.diode.env["S3DIODE_PATIENCE"] = "2"
    prefix.diode.run(prefix.out, code=WRITE_LARGE, timeout=40)
    assert [request.target for request in proxy.requests].count(slow[0].target) >= 2
    assert prefix.contents() == {"large": b"b" * (9 << 20)}


def test_an_object_that_trickles_fails_the_freeze(diode, prefix, proxy):
    prefix.change({"a": bytes(100_000)})

    def trickle(request):
        if not request.is_listing:
            response = proxy.forward(request)
            response.first_pieces = endless_spaces()
            return response

    proxy.tamper = trickle
    diode.env["S3DIODE_PATIENCE"] = "1"
    stderr = diode.run(f"--in={prefix.location}", status=125, timeout=40).stderr
    assert "data/a: the server sent less than 1 MiB of the object in 1 s" in stderr


def test_an_object_that_keeps_coming_may_take_longer_than_the_patience(diode, prefix, proxy):
    prefix.change({"a": bytes(10 << 20)})

    def mebibytes():
        for _ in range(10):
            time.sleep(0.4)
            yield bytes(1 << 20)

    def send_slowly(request):
        if not request.is_listing:
            response = proxy.forward(request)
            response.body = b""
            response.first_pieces = mebibytes()
            return response

    proxy.tamper = send_slowly
    diode.env["S3DIODE_PATIENCE"] = "3"
    diode.run(
        f"--in={prefix.location}",
        code=f"assert len(s3('GET', '{prefix.bucket.name}/data/a').body) == 10 << 20",
    )


@pytest.mark.parametrize("place", ["", "a"])
def test_a_latin_1_header_is_frozen_as_utf_8(diode, prefix, proxy, place):
    """Source: smithy-rs#3830. Python's server writes headers in Latin-1."""
    prefix.change({"a": b"a"})

    def add_headers(request):
        response = proxy.forward(request)
        response.headers["content-disposition"] = 'attachment; filename="café"'
        response.headers["x-amz-meta-city"] = "Zürich"
        response.headers["x-amz-meta-utf8"] = "Kraków".encode().decode("latin-1")
        return response

    proxy.tamper = add_headers
    diode("freeze", f"--in={prefix.location}{place}", "--lock=lock")
    lock = (diode.cwd / "lock").read_text()
    assert "café" in lock and "Zürich" in lock and "Kraków" in lock


@pytest.mark.parametrize("place", ["", "a"])
@pytest.mark.parametrize("weakens_etag", [False, True])
def test_an_object_that_the_server_unzips_is_frozen_as_it_is_stored(
    diode, bucket, proxy, place, weakens_etag
):
    """Sources: aws-sdk-go-v2#2848 for R2 and GCS, and aws-sdk-go-v2#1816 for the signature at GCS."""
    stored = gzip.compress(b"text" * 100)
    bucket.put("in/a", stored, ContentEncoding="gzip")

    def unzip(request):
        if request.is_listing or request.headers.get("accept-encoding") == "gzip":
            return None
        response = proxy.forward(request)
        del response.headers["content-encoding"], response.headers["content-length"]
        if weakens_etag:
            response.headers["etag"] = "W/" + response.headers["etag"]
        response.body = b"text" * 100
        # Without a length, the end of the connection is the end of the body.
        response.cut_at = len(response.body)
        return response

    proxy.tamper = unzip
    code = f"got = s3('GET', '{bucket.name}/in/a'); print(got.body.hex(), got.headers['content-encoding'])"
    assert diode.run(f"--in={bucket}/in/{place}", code=code).stdout.split() == [stored.hex(), "gzip"]
    assert not any("accept-encoding" in request.headers["authorization"] for request in proxy.requests)


def crc32(data):
    return base64.b64encode(zlib.crc32(data).to_bytes(4, "big")).decode()


def test_the_whole_objects_checksum_on_a_range_is_ignored(diode, prefix, proxy):
    """Source: ceph#61901."""
    large = bytes(range(256)) * (17 << 12)
    prefix.change({"large": large})

    def add_checksum(request):
        response = proxy.forward(request)
        response.headers["x-amz-checksum-crc32"] = crc32(large)
        return response

    proxy.tamper = add_checksum
    code = f"import zlib; print(zlib.crc32(s3('GET', '{prefix.bucket.name}/data/large').body))"
    assert int(diode.run(f"--in={prefix.location}", code=code).stdout) == zlib.crc32(large)

    # The control: the checksum of a whole object still counts.
    prefix.reset({"small": b"small"})
    assert "checksum" in refusal(diode, prefix.location)


def test_a_server_without_conditional_writes_is_named_and_overwrite_works(diode, prefix, proxy):
    """Source: obsidian-s3-sync-and-backup#78, on Backblaze B2."""

    def refuse_conditions(request):
        if request.method == "PUT" and {"if-none-match", "if-match"} & set(request.headers):
            return error(501, "NotImplemented")

    proxy.tamper = refuse_conditions
    stderr = diode.run(prefix.out, code=changes({"a": b"a"}), status=123).stderr
    assert "lack conditional writes (If-None-Match)" in stderr and "--overwrite" in stderr
    assert prefix.contents() == {}
    diode("runs", "release", diode.receipt["run"], "--overwrite")
    assert prefix.contents() == {"a": b"a"}

    stderr = diode.run(prefix.update, code=changes({"a": b"new"}), status=123).stderr
    assert "which --update needs" in stderr and prefix.contents() == {"a": b"a"}


KMS_DENIAL = "User: arn:aws:iam::111122223333:user/a is not authorized to perform: kms:Decrypt on resource: k"
SSE_C = "The object was stored using a form of Server Side Encryption. The correct parameters are missing."


@pytest.mark.parametrize(
    ("place", "answer", "advice"),
    [
        ("", error(403, "AccessDenied", KMS_DENIAL), "the host needs kms:Decrypt on the object's KMS key"),
        ("", error(400, "KMS.DisabledException"), "KMS key exists and is enabled"),
        ("", error(400, "InvalidRequest", SSE_C), "cannot send a customer's key (SSE-C)"),
        # A single key is listed with a HEAD, whose answer has no body.
        ("a", error(400, "InvalidRequest", SSE_C), "encrypted with a customer's key (SSE-C)"),
    ],
)
def test_an_encrypted_object_that_cannot_be_read_names_the_key(diode, prefix, proxy, place, answer, advice):
    """Sources: the S3 user guide on troubleshooting access denied errors, and steampipe-plugin-aws#2409."""
    prefix.change({"a": b"a"})
    proxy.tamper = lambda request: None if request.is_listing else answer
    assert advice in refusal(diode, prefix.location + place)


@pytest.mark.parametrize(
    ("key", "right"),
    [
        ("in/", "s3:ListBucket on arn:aws:s3:REGION:ACCOUNT:accesspoint/NAME with"),
        ("in/a", "s3:GetObject on arn:aws:s3:REGION:ACCOUNT:accesspoint/NAME/object/in/a"),
    ],
)
def test_a_denial_at_an_alias_names_the_access_point(diode, proxy, key, right):
    """Source: the S3 user guide on referencing access points with ARNs and aliases."""
    proxy.tamper = lambda request: error(403, "AccessDenied")
    stderr = refusal(diode, f"s3://sales-0123456789abcdef-s3alias/{key}")
    assert right in stderr and "the bucket behind that access point" in stderr
