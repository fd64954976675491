"""The checksums with which a server verifies the parts of a release.

Source: botocore's model of S3. CreateMultipartUpload's answer names the algorithm that the server has
taken, and Object Lock needs either Content-MD5 or a named algorithm. MinIO checks both.
"""

import base64
import dataclasses
import hashlib
import zlib

import pytest
from support import marker
from support.proxy import error
from support.s3 import contents, needs_minio

pytestmark = needs_minio

LARGE = b"b" * (9 << 20)
WRITE_LARGE = "put('data/large', b'b' * (9 << 20))"


def parts(proxy):
    return [request for request in proxy.requests if "partNumber" in request.target]


def checksums(part):
    """The names of the checksums that a part carries, each of which has to be right."""
    right = {
        "content-md5": base64.b64encode(hashlib.md5(part.body).digest()).decode(),
        "x-amz-checksum-crc32": base64.b64encode(zlib.crc32(part.body).to_bytes(4, "big")).decode(),
    }
    assert part.headers["x-amz-content-sha256"] == hashlib.sha256(part.body).hexdigest()
    sent = {name: value for name, value in part.headers.items() if name in right}
    assert sent.items() <= right.items()
    return sorted(sent)


@pytest.mark.parametrize(
    ("server", "confirms", "expected"),
    [
        ("MinIO", True, ["x-amz-checksum-crc32"]),
        ("AmazonS3", True, ["x-amz-checksum-crc32"]),
        ("MinIO", False, ["content-md5", "x-amz-checksum-crc32"]),
        ("another", True, ["content-md5"]),
    ],
)
def test_md5_is_left_out_only_where_the_server_confirms_a_crc32(prefix, proxy, server, confirms, expected):
    def answer_as_the_server(request):
        if server == "another" and any("checksum" in name for name in request.headers):
            return error(501, "NotImplemented")
        response = proxy.forward(request)
        response.headers["server"] = server
        if not confirms:
            response.headers.pop("x-amz-checksum-algorithm", None)
        return response

    proxy.tamper = answer_as_the_server
    prefix.diode.run(prefix.out, code=WRITE_LARGE)
    assert [checksums(part) for part in parts(proxy)] == [expected, expected]
    assert prefix.contents() == {"large": LARGE}


def test_a_part_that_changes_on_its_way_never_becomes_an_object(prefix, proxy):
    def change_a_byte(request):
        if "partNumber=2" in request.target:
            return proxy.forward(dataclasses.replace(request, body=b"x" + request.body[1:]))

    proxy.tamper = change_a_byte
    prefix.diode.run(prefix.out, code=WRITE_LARGE, status=123)
    assert prefix.contents() == {}

    proxy.tamper = lambda request: None
    prefix.diode("runs", "release", prefix.diode.receipt["run"])
    assert prefix.contents() == {"large": LARGE}


def test_a_held_copy_that_was_changed_in_its_first_part_never_becomes_an_object(prefix):
    diode = prefix.diode
    diode.run(prefix.out, "--hold", code=WRITE_LARGE)
    [blob] = diode.own.glob("state/runs/*/outbox/blobs/*")
    blob.write_bytes(b"x" + LARGE[1:])
    assert "has changed" in diode("runs", "release", diode.receipt["run"], status=123).stderr
    assert prefix.contents() == {}


def test_a_bucket_with_object_lock_takes_a_release_that_can_be_frozen_again(diode, client, proxy):
    name = marker()
    client.create_bucket(Bucket=name, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    lock = {"ObjectLockEnabled": "Enabled", "Rule": rule}
    client.put_object_lock_configuration(Bucket=name, ObjectLockConfiguration=lock)

    diode.run(f"--out=s3://{name}/::s3://data/", code=f"{WRITE_LARGE}; put('data/small', b's')")
    assert contents(client, name) == {"large": LARGE, "small": b"s"}
    assert client.head_object(Bucket=name, Key="large")["ObjectLockMode"] == "GOVERNANCE"
    assert all(checksums(request) for request in proxy.requests if request.method == "PUT")

    read = diode.run(f"--in=s3://{name}/::s3://data/", code="print(len(s3('GET', 'data/large').body))")
    assert int(read.stdout) == len(LARGE)
