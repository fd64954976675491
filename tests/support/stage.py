"""A stage, and ways to tell the requests to it from those to other buckets."""

import ast
import dataclasses
import itertools
import random
import re
import urllib.parse

import botocore.auth
import botocore.awsrequest
import botocore.credentials

from support import KEY, SECRET
from support.s3 import Bucket, keys

MIB = 1 << 20
# Prints the SHA-256 of each path after "bucket/", read by its URL.
HASH_BY_URL = """
import hashlib
for path in {paths!r}:
    answer = s3("GET", path)
    print(answer.status, hashlib.sha256(answer.body).hexdigest())
"""
# Prints every object that the code sees in s3://data/, as a dictionary.
SHOW_DATA = """
import re
keys = re.findall("<Key>(.*?)<", s3("GET", "data?list-type=2").body.decode())
print({key: s3("GET", "data/" + key).body for key in keys})
"""
HOSTS = itertools.count()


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

    def empty(self):
        """Deletes all but the stage's key, as its lifecycle rule does in the end."""
        for key in keys(self.s3, self.name, "stage/copies/"):
            self.delete(key)

    def delete(self, key):
        self.s3.delete_object(Bucket=self.name, Key=key)

    def overwrite_copies(self):
        """Gives each copy other bytes of the same size."""
        for key in self.copies():
            self.put(key, b"?" * self.get(key)["ContentLength"])

    def open_uploads(self):
        """MinIO lists the uploads of every bucket, unless the request names one key."""
        everywhere = self.s3.list_multipart_uploads(Bucket=self.name).get("Uploads", [])
        uploads = []
        for key in {upload["Key"] for upload in everywhere}:
            uploads += self.s3.list_multipart_uploads(Bucket=self.name, Prefix=key).get("Uploads", [])
        return uploads


def as_data(bucket):
    return f"--in={bucket}/in/::s3://data/"


def data_seen(diode, *flags, **options):
    """The objects that a run with these flags shows in s3://data/."""
    return ast.literal_eval(diode.run(*flags, code=SHOW_DATA, **options).stdout)


def copied(diode):
    """How many objects the latest run had to copy."""
    return diode.receipt["inputs"]["stage"]["copied_objects"]


def become_another_host(diode):
    diode.env["S3DIODE_HOME"] = str(diode.home / f"host {next(HOSTS)}")


def forward_altered(proxy, request, without=(), target=None, **headers):
    """Forwards a request without some headers, or with others, and signs it again for that."""
    dropped = {"authorization", "x-amz-date", "expect", *without}
    kept = {name: value for name, value in request.headers.items() if name not in dropped}
    kept |= {name.replace("_", "-"): value for name, value in headers.items()}
    target = target or request.target
    unsigned = botocore.awsrequest.AWSRequest(
        request.method, f"http://{kept['host']}{target}", kept, request.body
    )
    credentials = botocore.credentials.Credentials(KEY, SECRET)
    botocore.auth.S3SigV4Auth(credentials, "s3", "us-east-1").add_auth(unsigned)
    signed = {name.lower(): value for name, value in unsigned.headers.items()}
    return proxy.forward(dataclasses.replace(request, target=target, headers=signed))


def with_body(response, body):
    return dataclasses.replace(
        response, headers=response.headers | {"content-length": str(len(body))}, body=body
    )


def with_dates(listing, date):
    """A listing in which every object was written at one time, such as b"2001-01-01T00:00:00"."""
    return with_body(listing, re.sub(rb"(?<=<LastModified>).{19}", date, listing.body))


def random_bytes(size, seed=0):
    return random.Random(seed).randbytes(size)


def bucket_of(request):
    return urllib.parse.urlsplit(request.target).path.split("/")[1]


def sent_to(bucket, requests):
    return [request for request in requests if bucket_of(request) == bucket.name]


def is_copy(request):
    return "x-amz-copy-source" in request.headers


def is_copy_of(bucket, request):
    return request.headers.get("x-amz-copy-source", "").startswith(f"{bucket.name}/")


def is_block_read(request):
    return request.method == "GET" and "range" in request.headers and "/copies/" in request.target


def bytes_asked(request):
    first, last = request.headers["range"].removeprefix("bytes=").split("-")
    return int(last) - int(first) + 1
