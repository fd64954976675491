"""A directory bucket in memory, as a proxy's `tamper`.

It follows botocore's model of S3: what each operation's members say about directory buckets, and
CreateSession. The model says which members such a bucket lacks, and those are answered with 501.
"""

import base64
import dataclasses
import hashlib
import os
import re
import threading
import urllib.parse
import zlib

from support.proxy import Response, error

LACKED_HEADERS = {"content-md5", "x-amz-request-payer", "x-amz-acl", "x-amz-tagging"}
LACKED_PARAMETERS = {"start-after", "versions", "versionId", "tagging"}
PAGE = 3


def crc32(data):
    return base64.b64encode(zlib.crc32(data).to_bytes(4, "big")).decode()


def ok(body=b"", status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Response(status, {"content-length": str(len(body)), **headers}, body)


def xml(root, inside):
    return ok(f"<{root}>{inside}</{root}>".encode())


@dataclasses.dataclass
class Stored:
    body: bytes
    # An ETag here is no hash of the contents.
    etag: str = dataclasses.field(default_factory=lambda: f'"{os.urandom(16).hex()}"')


class DirectoryBucket:
    name = "data--use1-az4--x-s3"

    def __init__(self):
        self.objects = {}
        self.uploads = {}
        # The most that the caller's policy allows: "ReadWrite", "ReadOnly" or None.
        self.mode = "ReadWrite"
        self.one_at_a_time = threading.Lock()

    def __str__(self):
        return f"s3://{self.name}"

    def put(self, key, body):
        self.objects[key] = Stored(body)

    def contents(self):
        return {key: stored.body for key, stored in self.objects.items()}

    def __call__(self, request):
        with self.one_at_a_time:
            return self.answer(request)

    def answer(self, request):
        query = dict(urllib.parse.parse_qsl(request.target.partition("?")[2], keep_blank_values=True))
        authorization = request.headers.get("authorization", "")
        if "/s3express/aws4_request" not in authorization:
            return error(400, "AuthorizationHeaderMalformed")
        if "session" in query:
            return self.create_session()
        if "Credential=SESSION/" not in authorization or "x-amz-s3session-token" not in request.headers:
            return error(403, "AccessDenied")
        if LACKED_HEADERS & request.headers.keys() or LACKED_PARAMETERS & query.keys():
            return error(501, "NotImplemented")
        if request.is_listing:
            return self.list(query)
        if request.method in ("GET", "HEAD"):
            return self.get(request)
        if self.mode != "ReadWrite":
            return error(403, "AccessDenied")
        if request.method == "PUT" and request.headers.get("x-amz-checksum-crc32") != crc32(request.body):
            return error(400, "BadDigest")
        if "uploads" in query or "uploadId" in query:
            return self.in_parts(request, query)
        return self.change(request, None if request.method == "DELETE" else request.body)

    def create_session(self):
        if self.mode is None:
            return error(403, "AccessDenied")
        keys = "<AccessKeyId>SESSION</AccessKeyId><SecretAccessKey>secret</SecretAccessKey>"
        keys += "<SessionToken>token</SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration>"
        return xml("CreateSessionResult", f"<Credentials>{keys}</Credentials>")

    def list(self, query):
        prefix = query.get("prefix", "")
        if prefix and not prefix.endswith("/") or query.get("delimiter", "/") != "/":
            return error(400, "InvalidRequest")
        keys = [key for key in self.objects if key.startswith(prefix)]
        if "delimiter" in query:
            keys = [key for key in keys if "/" not in key.removeprefix(prefix)]
        keys.sort(key=lambda key: hashlib.sha256(key.encode()).digest())
        start = int(query.get("continuation-token", 0))
        page = f"<IsTruncated>{str(start + PAGE < len(keys)).lower()}</IsTruncated>"
        page += f"<NextContinuationToken>{start + PAGE}</NextContinuationToken>"
        for key in keys[start : start + PAGE]:
            stored = self.objects[key]
            page += f"<Contents><Key>{key}</Key><Size>{len(stored.body)}</Size><ETag>{stored.etag}</ETag>"
            page += "<LastModified>2020-01-01T00:00:00Z</LastModified>"
            page += "<StorageClass>EXPRESS_ONEZONE</StorageClass></Contents>"
        return xml("ListBucketResult", page)

    def get(self, request):
        stored = self.objects.get(request.key)
        if stored is None:
            return error(404, "NoSuchKey")
        if request.headers.get("if-match", stored.etag) != stored.etag:
            return error(412, "PreconditionFailed")
        return ok(stored.body, etag=stored.etag, last_modified="Wed, 01 Jan 2020 00:00:00 GMT")

    def change(self, request, body):
        old = self.objects.get(request.key)
        if old and "if-none-match" in request.headers:
            return error(412, "PreconditionFailed")
        if "if-match" in request.headers and not old:
            return error(404, "NoSuchKey")
        if "if-match" in request.headers and request.headers["if-match"] != old.etag:
            return error(412, "PreconditionFailed")
        if body is None:
            del self.objects[request.key]
            return ok(status=204)
        self.put(request.key, body)
        etag = self.objects[request.key].etag
        if request.method == "POST":
            return xml("CompleteMultipartUploadResult", f"<ETag>{etag}</ETag>")
        return ok(etag=etag)

    def in_parts(self, request, query):
        if "uploads" in query:
            if request.headers.get("content-encoding", "aws-chunked") != "aws-chunked":
                return error(501, "NotImplemented")
            if request.headers.get("x-amz-checksum-algorithm") != "CRC32":
                return error(400, "InvalidRequest", "The parts' algorithm must be the upload's.")
            upload = os.urandom(8).hex()
            self.uploads[upload] = {}
            return xml("InitiateMultipartUploadResult", f"<UploadId>{upload}</UploadId>")
        if request.method == "PUT":
            self.uploads[query["uploadId"]][int(query["partNumber"])] = request.body
            return ok(etag='"part"', x_amz_checksum_crc32=crc32(request.body))
        parts = self.uploads.pop(query["uploadId"])
        if request.method == "DELETE":
            return ok(status=204)
        # Part numbers have to be consecutive.
        bodies = [parts[number + 1] for number in range(len(parts))]
        if re.findall(r"<ChecksumCRC32>(.*?)<", request.body.decode()) != list(map(crc32, bodies)):
            return error(400, "InvalidPart")
        return self.change(request, b"".join(bodies))
