"""One sequence of requests, and what a client can see of each answer. It prints them as JSON.

conversation.py BUCKET
"""

import base64
import datetime
import hashlib
import json
import sys

import boto3

s3, bucket, answers = boto3.client("s3"), sys.argv[1], {}
FIELDS = """Body CommonPrefixes ContentLength ContentRange ContentType Contents CopyObjectResult Deleted ETag
    IsTruncated Key KeyCount Metadata PartNumber Parts Prefix Size""".split()


def plain(value):
    if isinstance(value, dict):
        return {name: plain(part) for name, part in value.items() if name in FIELDS}
    if isinstance(value, list):
        return [plain(part) for part in value]
    return hashlib.sha256(value.read()).hexdigest() if hasattr(value, "read") else value


def ask(label, operation, **arguments):
    try:
        answer = getattr(s3, operation)(Bucket=bucket, **arguments)
        answers[label] = [answer["ResponseMetadata"]["HTTPStatusCode"], plain(answer)]
        return answer
    except s3.exceptions.ClientError as error:
        answers[label] = [
            error.response["ResponseMetadata"]["HTTPStatusCode"],
            error.response["Error"]["Code"],
        ]


ask("put", "put_object", Key="out/a", Body=b"0123456789", ContentType="text/x", Metadata={"m": "v"})
past, future = datetime.datetime(2001, 1, 1), datetime.datetime.now() + datetime.timedelta(days=2)
for key in ("in/a", "out/a"):
    etag = ask(f"head {key}", "head_object", Key=key)["ETag"]
    for span in ("0-0", "2-5", "7-", "-3", "-99", "5-99", "10-"):
        ask(f"range {span} {key}", "get_object", Key=key, Range=f"bytes={span}")
    for name, value in [
        ("IfMatch", etag),
        ("IfMatch", '"0"'),
        ("IfNoneMatch", etag),
        ("IfNoneMatch", '"0"'),
        ("IfModifiedSince", past),
        ("IfUnmodifiedSince", past),
        ("IfUnmodifiedSince", future),
    ]:
        ask(f"{name} {value in (etag, past)} {key}", "get_object", Key=key, **{name: value})
    ask(f"get missing {key}", "get_object", Key=key + "x")
    ask(f"head missing {key}", "head_object", Key=key + "x")
    ask(f"copy {key}", "copy_object", Key=f"out/copy-{key}", CopySource=f"{bucket}/{key}")
    ask(f"copied {key}", "get_object", Key=f"out/copy-{key}")

ask("create twice", "put_object", Key="out/a", Body=b"", IfNoneMatch="*")
ask("replace another", "put_object", Key="out/a", Body=b"", IfMatch='"0"')
ask("wrong md5", "put_object", Key="out/bad", Body=b"x", ContentMD5=base64.b64encode(bytes(16)).decode())
ask("no object after a wrong md5", "head_object", Key="out/bad")

where = {"Key": "out/parts", "UploadId": ask("begin", "create_multipart_upload", Key="out/parts")["UploadId"]}
parts = [
    {
        "PartNumber": n,
        "ETag": ask(f"part {n}", "upload_part", **where, PartNumber=n, Body=bytes(size))["ETag"],
    }
    for n, size in [(1, 5 << 20), (2, 1), (3, 1)]
]
ask("list parts", "list_parts", **where)
ask("no object before the end", "head_object", Key="out/parts")
for label, chosen in [
    ("a small part", parts),
    ("out of order", parts[1::-1]),
    ("an unknown part", [{"PartNumber": 9, "ETag": parts[0]["ETag"]}]),
    ("complete", parts[::2]),
]:
    ask(label, "complete_multipart_upload", **where, MultipartUpload={"Parts": chosen})
ask("across parts", "get_object", Key="out/parts", Range=f"bytes={(5 << 20) - 1}-")
ask("a part too late", "upload_part", **where, PartNumber=1, Body=b"")

for key in ("b-", "b/1", "b/2/3", "b0", "c d+é&"):
    ask(f"put {key}", "put_object", Key=f"out/{key}", Body=b"")
for operation, after in [("list_objects", "Marker"), ("list_objects_v2", "StartAfter")]:
    for number, options in enumerate(
        [
            {},
            {"Delimiter": "/"},
            {"Prefix": "out/b", "Delimiter": "/"},
            {"Prefix": "out/", "Delimiter": "/", "MaxKeys": 3},
            {"Prefix": "out/", after: "out/b/1"},
            {"Prefix": "none"},
        ]
    ):
        ask(f"{operation} {number}", operation, **options)

ask("delete", "delete_object", Key="out/a")
ask("delete again", "delete_object", Key="out/a")
ask("delete many", "delete_objects", Delete={"Objects": [{"Key": "out/b0"}, {"Key": "out/never"}]})
ask("after the deletes", "list_objects_v2", Prefix="out/")
print(json.dumps(answers))
