"""What the cases share: the data that they expect, and checks on what they wrote."""

import importlib
import os
import random
import subprocess
import urllib.request
import uuid
from pathlib import Path

IN = "s3://data/in"
ROWS, MANY = 200_000, 1_100
REGIONS = ["east", "north", "south", "west"]
TOTAL = sum(i % 997 for i in range(ROWS))
WEST = sum(i % 997 for i in range(3, ROWS, 4))
ODD = ["100%.txt", "a b.txt", "a&b=c.txt", "a+b.txt", "résumé.txt"]
SMALL = {"region": ["east", "west", "east"], "amount": [1, 2, 4]}
CSV = b"region,amount\neast,1\nwest,2\neast,4\n"
CASES = {}
# These cases name AWS's own hosts, which are the loopback only in s3diode's sandbox.
SANDBOX_CASES = {}


class Lazy:
    """A module imported on first use, so that a case loads only its own client."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attr):
        return getattr(importlib.import_module(self._name), attr)


boto3, pd, pl, xr, fsspec, deltalake, pa, pq, ds, pafs = map(
    Lazy,
    "boto3 pandas polars xarray fsspec deltalake pyarrow pyarrow.parquet pyarrow.dataset pyarrow.fs".split(),
)


class Out:
    """One case's own output prefix, and checks on what arrived there."""

    def __init__(self, name):
        self.key = f"out/{name}-{uuid.uuid4().hex[:8]}"

    def __str__(self):
        return f"s3://results/{self.key}"

    def _s3(self):
        return boto3.client("s3")

    def get(self, name):
        return self._s3().get_object(Bucket="results", Key=f"{self.key}/{name}")["Body"].read()

    def names(self):
        page = self._s3().list_objects_v2(Bucket="results", Prefix=f"{self.key}/")
        keys = [o["Key"] for o in page.get("Contents", [])]
        return [k[len(self.key) + 1 :] for k in keys if not k.endswith("/")]

    def amount(self, prefix=""):
        """The sum of `amount` over the Parquet files below a prefix."""
        names = [n for n in self.names() if n.startswith(prefix) and n.endswith(".parquet")]
        files = (pq.ParquetFile(pa.BufferReader(self.get(n)), pre_buffer=False) for n in names)
        return sum(sum(f.read(use_threads=False)["amount"].to_pylist()) for f in files)

    def check_partitions(self):
        eq((self.amount("t/region=east/"), self.amount("t/region=west/")), (5, 2))


def case(fn):
    CASES[fn.__name__] = fn
    return fn


def sandbox_case(fn):
    def only_in_the_sandbox(out):
        if not os.path.exists("/.s3diode/init"):
            raise RuntimeError("this is not s3diode's sandbox; refusing to use AWS's host names")
        fn(out)

    SANDBOX_CASES[fn.__name__] = only_in_the_sandbox
    return fn


def eq(got, want):
    if got != want:
        raise AssertionError(f"got {got!r:.120}, want {want!r:.120}")


def need(name):
    if not os.getenv(name):
        raise RuntimeError(f"{name} is not set; refusing to use a default endpoint")


def sh(*args):
    done = subprocess.run([str(a) for a in args], capture_output=True, timeout=90)
    if done.returncode:
        raise RuntimeError(f"{args[0]}: {(done.stderr or done.stdout).decode()[-400:]}")
    return done.stdout


def big():
    return random.Random(1).randbytes(50 << 20)


def local(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)
    return name


def fetch(url, **options):
    return urllib.request.urlopen(urllib.request.Request(url, **options), timeout=30).read()
