"""What a release keeps of an object's headers, and how it names what it drops."""

import gzip
import sys

import pytest
from support import marker
from support.bare import connect
from support.diode import PRELUDE

ZIPPED = gzip.compress(b'{"a": 1}', mtime=0)
PUT = f"put('results/a.json', {ZIPPED!r}, Content_Encoding='gzip')"

UPLOADS = """
import gzip, io, random, sys
import boto3
s3, bucket = boto3.client("s3"), sys.argv[1]
small = gzip.compress(b'{"a": 1}', mtime=0)
large = gzip.compress(random.Random(0).randbytes(9 << 20), 0, mtime=0)
json = {"ContentType": "application/json"}
zipped = {"ContentEncoding": "gzip", **json}
s3.put_object(Bucket=bucket, Key="out/put.json", Body=small, **zipped)
s3.put_object(Bucket=bucket, Key="out/brotli.json", Body=b"\\x06", ContentEncoding="br", **json)
s3.upload_fileobj(io.BytesIO(large), bucket, "out/parts.json", zipped)
s3.put_object(Bucket=bucket, Key="out/again.json", Body=small, **zipped)
s3.put_object(Bucket=bucket, Key="out/again.json", Body=b"{}", **json)
for key, source, options in [
    ("copy", "out/put.json", {}),
    ("copy-of-parts", "out/parts.json", {}),
    ("copy-of-input", "in/a.json", {}),
    ("copy-without", "out/put.json", {"MetadataDirective": "REPLACE", **json}),
    ("copy-with", "out/again.json", {"MetadataDirective": "REPLACE", **zipped}),
]:
    s3.copy_object(Bucket=bucket, Key=f"out/{key}.json", CopySource=f"{bucket}/{source}", **options)
"""

ORDINARY = """
import io, pathlib, subprocess, sys
import boto3, pandas, pyarrow, pyarrow.fs, pyarrow.parquet
s3, frame = boto3.client("s3"), pandas.DataFrame({"a": [1, 2]})
s3.put_object(Bucket="results", Key="boto3.json", Body=b"{}")
s3.put_object(Bucket="results", Key="typed.json", Body=b"{}", ContentType="application/json")
s3.upload_fileobj(io.BytesIO(bytes(9 << 20)), "results", "parts.bin")
s3.copy_object(Bucket="results", Key="copy.csv", CopySource="data/a.csv")
frame.to_csv("s3://results/pandas.csv")
frame.to_csv("s3://results/pandas.csv.gz")
frame.to_json("s3://results/pandas.json")
frame.to_parquet("s3://results/pandas.parquet")
pyarrow.parquet.write_table(pyarrow.table(frame), "s3://results/pyarrow.parquet")
pyarrow.parquet.write_to_dataset(pyarrow.table(frame), "s3://results/set", partition_cols=["a"])
for kind in "csv tsv json jsonl txt md png jpg pdf parquet zip xlsx bin log".split():
    pathlib.Path(f"/tmp/cli/cli.{kind}").parent.mkdir(exist_ok=True)
    pathlib.Path(f"/tmp/cli/cli.{kind}").write_text("1")
subprocess.check_call([sys.executable, "-m", "awscli", "s3", "sync", "/tmp/cli", "s3://results/"])
"""


def out(bucket):
    return f"--out={bucket}/out/::s3://results/"


def headers(bucket, key):
    found = bucket.get(key)
    return found.get("ContentEncoding"), found["ContentType"], found["Body"].read()


def dropped(receipt):
    return {one["url"].rpartition("/")[2]: one["dropped"] for one in receipt["outputs"] if "dropped" in one}


def test_encodings_arrive_as_they_do_directly(diode, bucket):
    def take_results():
        results = {key: headers(bucket, key) for key in bucket.contents("out/")}
        for key in results:
            bucket.s3.delete_object(Bucket=bucket.name, Key=key)
        return results

    bucket.put("in/a.json", ZIPPED, ContentEncoding="gzip", ContentType="application/json")
    command = [sys.executable, "-c", UPLOADS, bucket.name]
    diode.host(*command)
    direct = take_results()
    diode.run(f"--in={bucket}/in/", f"--out={bucket}/out/", command=command)
    assert take_results() == direct and direct["out/put.json"] == ("gzip", "application/json", ZIPPED)
    assert dropped(diode.receipt) == {}
    noted = {one["url"].split("/", 3)[3]: one.get("content_encoding") for one in diode.receipt["outputs"]}
    assert noted == {key: encoding for key, (encoding, _, _) in direct.items()}


def test_a_held_run_keeps_and_shows_the_encoding(anyone, bucket):
    anyone.run(out(bucket), "--hold", code=PUT)
    assert "encoded with gzip" in anyone("runs", "show", anyone.receipt["run"], "--format=html").stdout
    anyone("runs", "release", anyone.receipt["run"])
    assert headers(bucket, "out/a.json") == ("gzip", "application/json", ZIPPED)


@pytest.mark.parametrize("ending", ["close", "kill"])
def test_the_encoding_outlasts_a_reconnect(diode, bucket, ending):
    with connect(diode, out(bucket), "--conversation=chat") as client:
        assert client.python(PRELUDE + PUT)["ok"]
        if ending == "close":
            client.close()
    with connect(diode, out(bucket), "--conversation=chat") as client:
        reply = client.python(PRELUDE + "s3('GET', 'results/a.json').getheader('content-encoding')")
        assert reply["value"] == "'gzip'"
        client.close()
    diode("runs", "release", "chat")
    assert headers(bucket, "out/a.json") == ("gzip", "application/json", ZIPPED)


def test_a_repeat_is_released_and_another_encoding_is_another_object(diode, bucket):
    for _ in range(2):
        diode.run(out(bucket), code=PUT)
        assert headers(bucket, "out/a.json")[0] == "gzip"
    plain = f"put('results/a.json', {ZIPPED!r})"
    diode.run(out(bucket), code=plain, status=123)
    for code, encoding in (plain, None), (PUT, "gzip"):
        diode.run(out(bucket), "--overwrite", code=code)
        assert headers(bucket, "out/a.json")[0] == encoding


def test_an_update_can_change_the_encoding_alone(diode, bucket):
    bucket.put("out/a.json", ZIPPED)
    for change in "replaced", "unchanged":
        diode.run(f"--update={bucket}/out/::s3://results/", code=PUT)
        assert headers(bucket, "out/a.json")[0] == "gzip" and diode.receipt["outputs"][0]["change"] == change


def test_an_encoded_object_that_is_handled_as_a_file_never_loses_its_encoding_unannounced(diode, bucket):
    for name in "touched", "appended", "renamed":
        bucket.put(f"out/{name}", ZIPPED, ContentEncoding="gzip")
    script = "cd /out; touch touched; cat touched >>appended; mv renamed moved"
    diode.run(f"--update={bucket}/out/", command=["sh", "-c", script])
    assert headers(bucket, "out/touched")[0] == "gzip"
    for name in "appended", "moved":
        is_kept = headers(bucket, f"out/{name}")[0] == "gzip"
        assert is_kept or dropped(diode.receipt).get(name) == ["content-encoding"], name


@pytest.mark.parametrize("encoding", ["gzip, br", "markerword"])
def test_an_encoding_that_could_carry_a_message_is_dropped_and_named(diode, bucket, proxy, encoding):
    done = diode.run(out(bucket), code=f"put('results/a', Content_Encoding={encoding!r})")
    assert dropped(diode.receipt) == {"a": ["content-encoding"]} and "content-encoding" in done.stderr
    assert not any("content-encoding" in request.headers for request in proxy.take())


def test_a_folder_cannot_keep_an_encoding_and_says_so(diode):
    done = diode.run("--out=./results", code=PUT)
    assert dropped(diode.receipt) == {"a.json": ["content-encoding"]} and "content-encoding" in done.stderr
    assert diode.files("results") == {"a.json": ZIPPED}


def test_dropped_metadata_and_tags_are_named_and_never_sent(anyone, bucket, proxy):
    secret = marker()
    code = f"""
        put("results/a", x_amz_meta_owner="{secret}", x_amz_tagging="team={secret}")
        put("results/b", x_amz_meta_owner="{secret}", Cache_Control="{secret}", Content_Type="x/{secret}")
        put("results/c", x_amz_storage_class="GLACIER", x_amz_acl="public-read")
        upload = s3("POST", "results/d?uploads", x_amz_tagging="team={secret}")
        where = "results/d?uploadId=" + upload.body.decode().split("UploadId>")[1][:-2]
        etag = s3("PUT", where + "&partNumber=1", b"x").getheader("etag")
        part = f"<Part><PartNumber>1</PartNumber><ETag>{{etag}}</ETag></Part>"
        assert s3("POST", where, f"<CompleteMultipartUpload>{{part}}</CompleteMultipartUpload>").status == 200
        put("results/plain", x_amz_storage_class="STANDARD", x_amz_acl="private", Content_Encoding="identity")
    """
    done = anyone.run(out(bucket), code=code)
    assert {name: sorted(names) for name, names in dropped(anyone.receipt).items()} == {
        "a": ["x-amz-meta-owner", "x-amz-tagging"],
        "b": ["cache-control", "content-type", "x-amz-meta-owner"],
        "c": ["x-amz-acl", "x-amz-storage-class"],
        "d": ["x-amz-tagging"],
    }
    assert "x-amz-tagging of 2 objects" in done.stderr and "cache-control of s3://results/b" in done.stderr
    assert "x-amz-tagging" in anyone("runs", "show", anyone.receipt["run"], "--format=html").stdout
    assert len(bucket.contents()) == 5 and secret not in repr(proxy.take())


def test_what_a_copy_would_have_had_is_named(diode, bucket):
    bucket.put("in/a", b"a", Metadata={"owner": "x"})
    code = """
        put("results/copy", b"", x_amz_copy_source="data/a")
        put("results/bare", b"", x_amz_copy_source="data/a", x_amz_metadata_directive="REPLACE")
        tags = {"x_amz_tagging": "a=b", "x_amz_tagging_directive": "REPLACE"}
        put("results/tagged", b"", x_amz_copy_source="results/bare", **tags)
        put("results/cold", b"", x_amz_copy_source="results/bare", x_amz_storage_class="GLACIER")
    """
    diode.run(f"--in={bucket}/in/::s3://data/", out(bucket), code=code)
    assert dropped(diode.receipt) == {
        "copy": ["x-amz-meta-owner"],
        "tagged": ["x-amz-tagging"],
        "cold": ["x-amz-storage-class"],
    }


def test_quiet_does_not_hide_what_is_dropped(diode, bucket):
    done = diode.run(out(bucket), "--quiet", code="put('results/a', x_amz_tagging='a=b')")
    assert "x-amz-tagging" in done.stderr


@pytest.mark.parametrize("place", ["bucket", "folder"])
def test_ordinary_writes_drop_nothing(diode, bucket, place):
    bucket.put("in/a.csv", b"a\n1\n")
    flags = [f"--in={bucket}/in/::s3://data/", out(bucket) if place == "bucket" else "--out=./results"]
    done = diode.run(*flags, command=[sys.executable, "-c", ORDINARY])
    assert dropped(diode.receipt) == {} and "dropped" not in done.stderr
    assert len(diode.receipt["outputs"]) > 20 and diode.receipt["work_files"] == []
