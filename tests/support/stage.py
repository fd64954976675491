"""A stage, and ways to tell the requests to it from those to other buckets."""

import random
import urllib.parse

from support.s3 import Bucket, keys

MIB = 1 << 20
# Prints the SHA-256 of each path after "bucket/", read by its URL.
HASH_BY_URL = """
import hashlib
for path in {paths!r}:
    answer = s3("GET", path)
    print(answer.status, hashlib.sha256(answer.body).hexdigest())
"""


class Stage(Bucket):
    @property
    def url(self):
        return f"{self}/stage/"

    @property
    def flag(self):
        return f"--stage={self.url}"

    def copies(self):
        """The keys of the copies, without the stage's key, its notes and its witnesses."""
        return [key for key in keys(self.s3, self.name, "stage/copies/") if key.count(".") == 2]


def random_bytes(size, seed=0):
    return random.Random(seed).randbytes(size)


def bucket_of(request):
    return urllib.parse.urlsplit(request.target).path.split("/")[1]


def sent_to(bucket, requests):
    return [request for request in requests if bucket_of(request) == bucket.name]


def is_copy(request):
    return "x-amz-copy-source" in request.headers


def is_block_read(request):
    return request.method == "GET" and "range" in request.headers and "/copies/" in request.target


def bytes_asked(request):
    first, last = request.headers["range"].removeprefix("bytes=").split("-")
    return int(last) - int(first) + 1
