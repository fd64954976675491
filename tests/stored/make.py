"""Captures what a released s3diode stores, as the fixtures of tests/run/test_stored.py.

    .tools/test-venv/bin/python tests/stored/make.py BINARY tests/stored/v1

Users have what a release stored, so never edit its fixtures or make them again with a later binary.
Each fixture is a folder with:

    s3diode/      S3DIODE_HOME, as the binary left it
    project/      the working folder: configuration, schemas, locks and local inputs
    folders.json  every folder of those two, since git keeps no empty ones
    receipt.json  what the binary printed for the fixture's run

The files are the binary's own bytes, but for the S3 server's address. That becomes the placeholder
{{endpoint}}, which the test fills in. The runs are made in a temporary folder and name only relative paths
and /usr/bin/python3, and this script fails if a fixture has any path of the checkout or of that folder.
Each fixture has a bucket of its own, such as stored-v1-held.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "python")]

from support import s3  # noqa: E402
from support.bare import connect  # noqa: E402
from support.diode import PRELUDE, Diode  # noqa: E402
from support.serve import Signed, serve  # noqa: E402

PLACEHOLDER = b"{{endpoint}}"
INPUT = b"region,total\nnorth,3\nsouth,4\n"
SCHEMA = {
    "type": "object",
    "properties": {"label": {"enum": ["spam", "ham"]}, "score": {"type": "integer", "maximum": 9}},
    "required": ["label", "score"],
    "additionalProperties": False,
}
# Not in canonical form, so that the bytes that leave differ from those that were written.
VERDICT = b'{ "score": 7.0, "label": "spam" }'

RULES = """\
[[input]]
from = "s3://SOURCE/in/"
as = "s3://data/"

[[output]]
to = "s3://BUCKET/out/"
as = "s3://results/"

[[output.allow]]
name = "verdict.json"
schema = "verdict.schema.json"

[[output.allow]]
name = "findings.md"
max_size = "1 KiB"

[[output.allow]]
name = "notes/*.txt"
format = "bytes"
max_size = "1 KiB"
max_count = 2
"""

CONFIGURATION = """\
version = 1
hold = true
env = ["LABEL=spam"]

[limits]
timeout = "5m"
max_outbox_size = "1 MiB"

[[input]]
from = "./data"
include = ["*.csv"]

[[output]]
to = "s3://BUCKET/{run}/"
as = "s3://results/"

[[output.allow]]
name = "verdict.json"
schema = "verdict.schema.json"

[[output.allow]]
name = "totals.csv"
max_rows = 10
columns = [
  { name = "region", type = "string", values = ["north", "south"] },
  { name = "total", type = "number", min = 0, max = 100, decimals = 1 },
]
"""


class Fixture:
    """One fixture in the making: a home, a working folder and a bucket with one input."""

    def __init__(self, binary, scratch, endpoint, target):
        self.scratch = scratch
        self.endpoint = endpoint
        self.target = target
        self.bucket = f"stored-{target.parent.name}-{target.name}"
        self.client = s3.client(endpoint)
        self.create_bucket(self.bucket)
        folder = scratch / target.name
        folder.mkdir()
        self.diode = Diode(binary, folder, endpoint)
        # A Python that is active in the caller's shell would become a mount, and so part of the receipt.
        self.diode.env["PATH"] = "/usr/local/bin:/usr/bin:/bin"

    def create_bucket(self, name):
        self.client.create_bucket(Bucket=name)
        self.client.put_object(
            Bucket=name, Key="in/sales.csv", Body=INPUT, ContentType="text/csv", Metadata={"year": "2026"}
        )

    def configure(self, text, source=None):
        text = text.replace("BUCKET", self.bucket).replace("SOURCE", source or self.bucket)
        self.diode.write("s3diode.toml", text)
        self.diode.write("verdict.schema.json", json.dumps(SCHEMA) + "\n")

    def keep(self, *roots):
        folders = []
        for root in roots:
            for path in [root, *sorted(root.rglob("*"))]:
                name = path.relative_to(root.parent)
                if path.is_dir():
                    folders.append(str(name))
                else:
                    self.write(name, path.read_bytes())
        self.write_json("folders.json", folders)

    def keep_receipt(self, run=None):
        run = run or self.diode.receipt["run"]
        self.write_json("receipt.json", self.diode.json("runs", "show", run))

    def write_json(self, name, value):
        self.write(name, json.dumps(value, indent=2).encode() + b"\n")

    def write(self, name, data):
        for local in self.scratch, ROOT:
            assert bytes(local) + b"/" not in data, f"{name} has a path of this machine"
        path = self.target / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.replace(self.endpoint.encode(), PLACEHOLDER))


def held(fixture):
    diode = fixture.diode
    fixture.configure(RULES)
    code = f"put('results/verdict.json', {VERDICT!r}); put('results/notes/a.txt', b'held'); sys.exit(3)"
    diode.run("--config=s3diode.toml", code=code, status=3)
    # Without the configuration: a held run has its own copy of the rules.
    fixture.keep(diode.own)
    fixture.keep_receipt()


def killed(fixture):
    diode = fixture.diode
    fixture.configure(RULES)
    code = f"""
        put('results/notes/a.txt', b'replaced')
        put('results/notes/a.txt', b'acknowledged')
        put('results/notes/deleted.txt')
        s3('DELETE', 'results/notes/deleted.txt')
        put('results/verdict.json', {VERDICT!r})
        pause()
    """
    with diode.paused("--config=s3diode.toml", code=code) as process:
        process.kill()
        process.wait()
    assert not list(diode.own.rglob("sealed.json"))
    # The files come first, since showing the run recovers it.
    fixture.keep(diode.own)
    fixture.keep_receipt()


def released(fixture):
    diode = fixture.diode
    places = [
        f"--in=s3://{fixture.bucket}/in/::s3://data/",
        f"--out=s3://{fixture.bucket}/out/::s3://results/",
    ]
    diode.run(*places, code="put('results/a.txt', b'released'); s3('PUT', 'elsewhere/denied', b'x')")
    fixture.keep(diode.own)
    fixture.keep_receipt()


def served(fixture):
    diode = fixture.diode
    bucket = f"s3://{fixture.bucket}"
    allow = [{"name": "verdict.json", "schema": SCHEMA}, {"name": "a.txt"}]
    request = {
        "input": [{"from": f"{bucket}/in/"}],
        "output": [{"to": f"{bucket}/out/{{run}}/", "as": "s3://results/", "allow": allow}],
        "ttl": "10m",
    }
    with serve(diode, f"--allow-in={bucket}/in/", f"--allow-out={bucket}/out/") as server:
        made = server.ask("POST", "/v1/runs", request, idempotency_key="job-42").json()
        assert Signed(made["env"], "PUT", "/results/a.txt", b"served").send().status == 200
        assert Signed(made["env"], "PUT", "/results/verdict.json", VERDICT).send().status == 200
        assert server.ask("POST", f"/v1/runs/{made['run']}/seal").status == 200
        server.process.terminate()
        assert server.process.wait(60) == 0
    fixture.keep(diode.own)
    fixture.keep_receipt(made["run"])
    fixture.write_json("request.json", request)


def conversation(fixture):
    diode = fixture.diode
    # The test never creates this bucket.
    source = f"{fixture.bucket}-source"
    fixture.create_bucket(source)
    fixture.configure(RULES, source)
    with connect(diode, "--config=s3diode.toml", "--conversation=chat-42") as client:
        assert client.call("run_shell", command="echo '# Findings' >/out/findings.md")["ok"]
        assert client.python(PRELUDE + "put('results/notes/old.txt', b'by its URL')")["ok"]
        client.close()
    fixture.keep(diode.own, diode.cwd)
    fixture.keep_receipt()


def lock(fixture):
    diode = fixture.diode
    diode.write("local/a.txt", "from a folder\n")
    diode("freeze", f"--in=s3://{fixture.bucket}/in/::s3://data/", "--in=./local", "--lock=inputs.lock")
    # Without the cache, as on another machine.
    fixture.keep(diode.cwd)
    diode.run("--lock=inputs.lock")
    fixture.keep_receipt()


def configuration(fixture):
    diode = fixture.diode
    fixture.configure(CONFIGURATION)
    diode.write("data/sales.csv", INPUT)
    diode.write("data/left-out.txt", "not included\n")
    fixture.keep(diode.cwd)
    code = f"""
        put('results/verdict.json', {VERDICT!r})
        put('results/totals.csv', s3('GET', 'data/sales.csv').body)
    """
    diode.run("--config=s3diode.toml", code=code)
    fixture.keep_receipt()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path, help="a released s3diode")
    parser.add_argument("folder", type=Path, help="a new folder, named after the version, such as v1")
    arguments = parser.parse_args()
    target = arguments.folder.resolve()
    if target.exists():
        parser.error(f"{target} exists, and the fixtures of a release must not change; name a new folder")
    with tempfile.TemporaryDirectory(prefix="s3diode-stored-") as name:
        scratch = Path(name).resolve()
        # Root's sandbox runs as another user.
        scratch.chmod(0o755)
        binary = shutil.copy(arguments.binary, scratch / "binary")
        with s3.server(scratch) as endpoint:
            for make in held, killed, released, served, conversation, lock, configuration:
                make(Fixture(binary, scratch, endpoint, scratch / target.name / make.__name__))
        # Only now, so that a failure leaves no partial set.
        shutil.copytree(scratch / target.name, target)


if __name__ == "__main__":
    main()
