"""What `gc` removes from a stage, and what it never does."""

import datetime
import re
import tempfile
from pathlib import Path

import pytest
from support.bare import connect
from support.s3 import client as client_of
from support.s3 import keys, needs_minio, server

pytestmark = needs_minio

KEY = "stage/s3diode-stage-key"


def age_listings(proxy, days):
    """Has the proxy show every object and upload as this old."""
    then = (datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=days)).strftime("%FT%T.000Z")

    def tamper(request):
        if not request.is_listing and "uploads" not in request.target:
            return None
        response = proxy.forward(request)
        response.body = re.sub(
            rb"(<LastModified>|<Initiated>)[^<]*", rb"\g<1>" + then.encode(), response.body
        )
        response.headers["content-length"] = str(len(response.body))
        return response

    proxy.tamper = tamper


def uploads(stage):
    listed = stage.s3.list_multipart_uploads(Bucket=stage.name)
    return [upload["Key"] for upload in listed.get("Uploads", []) if upload["Key"].startswith("stage/")]


@pytest.fixture(scope="module")
def endpoint(scratch):
    """MinIO lists the unfinished uploads of all its buckets together, so this file has its own server."""
    with server(Path(tempfile.mkdtemp(dir=scratch))) as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def client(endpoint):
    return client_of(endpoint)


def test_only_what_s3diode_wrote_goes_and_only_once_it_has_expired(anyone, bucket, stage, proxy):
    bucket.put("in/a", b"12345")
    anyone("freeze", f"--in={bucket}/in/", stage.flag, "--lock=lock")
    [copy] = stage.copies()
    stage.put(f"{copy}.{'0' * 32}", b"")
    foreign = ["data/a", "stage/a", "stage/copies/report.2026.csv", "stage/copies/notes/mine", f"{copy}.bak"]
    for key in foreign:
        stage.put(key, b"mine")
    for key in copy, "stage/copies/mine":
        stage.s3.create_multipart_upload(Bucket=stage.name, Key=key)
    before = keys(stage.s3, stage.name)

    for days, aborted in (1, 0), (29, 1):
        age_listings(proxy, days)
        cleaned = anyone.json("gc", stage.flag)["stage"]
        assert (cleaned["copies_kept"], cleaned["uploads_aborted"]) == (1, aborted)
        assert keys(stage.s3, stage.name) == before

    age_listings(proxy, 31)
    anyone.write("c.toml", f'stage = "{stage.url}"')
    assert anyone.json("gc", "--config=c.toml")["stage"] == {
        "url": stage.url,
        "copies_removed": 1,
        "bytes_removed": 5,
        "uploads_aborted": 0,
        "copies_kept": 0,
        "bytes_kept": 0,
        "unknown_objects": 3,
    }
    assert keys(stage.s3, stage.name) == sorted([KEY, *foreign])
    assert "stage/copies/mine" in uploads(stage) and copy not in uploads(stage)
    assert "removed 0 staged objects" in anyone("gc", stage.flag).stdout


def test_an_open_conversation_keeps_its_copies_and_their_witnesses(diode, bucket, stage):
    # The copy of an object in parts has another ETag, and so needs a witness.
    where = {"Bucket": bucket.name, "Key": "in/a"}
    where["UploadId"] = bucket.s3.create_multipart_upload(**where)["UploadId"]
    part = {"PartNumber": 1, "ETag": bucket.s3.upload_part(**where, PartNumber=1, Body=b"first")["ETag"]}
    bucket.s3.complete_multipart_upload(**where, MultipartUpload={"Parts": [part]})
    bucket.put("other/a", b"not needed")
    diode("freeze", f"--in={bucket}/other/", stage.flag, "--lock=lock")

    def converse():
        flags = [f"--in={bucket}/in/", "--out=./results", stage.flag, "--conversation=chat"]
        with connect(diode, *flags) as client:
            reply = client.call("run_shell", command=f"cat /in/{bucket.name}/in/a")
            client.close()
        return reply["stdout"]

    assert converse() == "first"
    bucket.put("in/a", b"second")
    cleaned = diode.json("gc", stage.flag, "--keep-copies=0s")["stage"]
    assert (cleaned["copies_removed"], cleaned["copies_kept"]) == (1, 1)
    assert len(keys(stage.s3, stage.name, "stage/copies/")) == 2
    assert converse() == "first"

    diode("runs", "discard", "chat")
    diode("gc", stage.flag, "--keep-copies=0s")
    assert keys(stage.s3, stage.name) == [KEY]


def test_gc_sends_no_request_unless_it_is_given_a_stage(diode, proxy):
    diode.write("c.toml", "")
    assert "names no stage" in diode("gc", "--config=c.toml", status=125).stderr
    assert "--stage" in diode("gc", "--keep-copies=1d", status=None).stderr
    assert "stage" not in diode.json("gc")
    assert proxy.take() == []
