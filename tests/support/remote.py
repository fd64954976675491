"""One `s3diode serve` with a few interpreters, for all the tests of a file, and bare requests to it."""

import contextlib
import http.client
import json
import tempfile
from pathlib import Path

import jsonschema
import pytest

from support import ROOT
from support.diode import Diode
from support.serve import TOKEN, serve

MIB = 1 << 20
OPENAPI = json.loads((ROOT / "crates/server/openapi.json").read_text())
PLACES = """
[[input]]
from = "./data"
[[output]]
to = "./results/{run}/"
as = "s3://results/"
"""
CONFIGS = {
    "plain": PLACES,
    "ruled": PLACES + 'allow.name = "*.csv"\n',
    "held": "hold = true\n" + PLACES,
    "small": PLACES + '[limits]\nmax_work_size = "4MiB"\n',
    "large": PLACES + '[limits]\nmax_work_size = "1100MiB"\n',
    "updating": '[[update]]\nto = "./notes"\n',
}
# A command that has written one of its two outputs, and waits.
HALF_DONE = """
import os, time, urllib.request
url = os.environ["AWS_ENDPOINT_URL"] + "/results/first.csv"
urllib.request.urlopen(urllib.request.Request(url, b"1", method="PUT"))
print("half done", flush=True)
time.sleep(999)
"""


@contextlib.contextmanager
def hosting(diode, **client):
    # Of the two Pythons, this one starts faster.
    diode.env["PATH"] = "/usr/bin:/bin"
    for name in "a", "b", "c":
        diode.write(f"data/{name}.txt", name * 3)
    diode.write("notes/old.txt")
    flags = client.pop("flags", [])
    for name, text in CONFIGS.items():
        flags.append(f"--interpreter={name}={diode.write(f'{name}.toml', text)}")
    with serve(diode, *flags, **client) as server:
        server.diode = diode
        server.released = lambda run: diode.files(f"results/{run}")
        yield server


@pytest.fixture(scope="module")
def service(binary, scratch, endpoint):
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        with hosting(Diode(binary, Path(name), endpoint)) as server:
            yield server


def check_schema(document, name):
    jsonschema.validate(
        document, {"$ref": f"#/components/schemas/{name}", "components": OPENAPI["components"]}
    )
    return document


def connect(server, method, path, body=None, **headers):
    """Sends a request, or only its head if the headers announce a body. The caller reads or hangs up."""
    connection = http.client.HTTPConnection(server.control, timeout=60)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    data = None if body is None else json.dumps(body)
    connection.request(method, path, data, {"authorization": f"Bearer {TOKEN}", **headers})
    return connection
