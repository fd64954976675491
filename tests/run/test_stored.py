"""What a released version stored opens whole, and can be finished. stored/make.py made the fixtures."""

import email.utils
import hashlib
import json

import pytest
from support import ROOT, s3
from support.bare import connect
from support.diode import PRELUDE
from support.serve import serve

VERSIONS = ["v1"]
INPUT = b"region,total\nnorth,3\nsouth,4\n"
CANONICAL_VERDICT = b'{"label":"spam","score":7}\n'
# The fields of a receipt that stay true until the run is finished or taken up again.
FACTS = """run isolation state reason exit_code command conversation mounts started inputs destinations outbox
    violations""".split()
OUTPUT_FACTS = "url destination bytes sha256 released format".split()
# A new run has a new digest of its inputs, which covers their times.
INPUT_FACTS = ["objects", "bytes"]


class Stored:
    """A fixture, put back into the command's home and working folder, and its bucket, which is empty.

    File times are not put back. The cache then hashes its objects again, as it does after a reboot.
    """

    def __init__(self, version, name, diode, client):
        self.source = ROOT / "tests/stored" / version / name
        self.diode = diode
        self.client = client
        self.bucket = f"stored-{version}-{name}"
        client.create_bucket(Bucket=self.bucket)
        for folder in json.loads(self.read("folders.json")):
            self.restore(folder)
        self.receipt = json.loads(self.read("receipt.json"))
        self.run = self.receipt["run"]

    def read(self, name):
        endpoint = self.diode.env["AWS_ENDPOINT_URL"]
        return (self.source / name).read_bytes().replace(b"{{endpoint}}", endpoint.encode())

    def restore(self, folder):
        target = self.diode.own.parent / folder
        target.mkdir(mode=0o700, exist_ok=True)
        for path in (self.source / folder).glob("*"):
            if path.is_file():
                (target / path.name).write_bytes(self.read(f"{folder}/{path.name}"))
                (target / path.name).chmod(0o600)

    def contents(self):
        return s3.contents(self.client, self.bucket)

    def assert_is_shown_by(self, receipt):
        assert_subset(pick(self.receipt, FACTS), receipt)
        assert_subset([pick(output, OUTPUT_FACTS) for output in self.receipt["outputs"]], receipt["outputs"])

    def assert_is_released_by(self, receipt):
        """The receipt has the stored outputs as released, and the bucket has exactly their bytes."""
        assert receipt["state"] == "released"
        assert_subset(pick(self.receipt, ["run", "exit_code", "started", "inputs"]), receipt)
        outputs = [pick(output, OUTPUT_FACTS) | {"released": True} for output in self.receipt["outputs"]]
        assert_subset(outputs, receipt["outputs"])
        arrived = {f"s3://{self.bucket}/{key}": sha256(body) for key, body in self.contents().items()}
        assert arrived == {output["destination"]: output["sha256"] for output in outputs}


@pytest.fixture(params=VERSIONS)
def restore(request, diode, client):
    return lambda name: Stored(request.param, name, diode, client)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def pick(document, names):
    return {name: document[name] for name in names}


def assert_subset(stored, printed, where="receipt"):
    """A later version may add fields at any depth, and may not lose or change one."""
    if isinstance(stored, dict):
        assert isinstance(printed, dict), where
        for name, value in stored.items():
            assert name in printed, where
            assert_subset(value, printed[name], f"{where}.{name}")
    elif isinstance(stored, list):
        assert isinstance(printed, list) and len(printed) == len(stored), where
        for index, value in enumerate(stored):
            assert_subset(value, printed[index], f"{where}[{index}]")
    else:
        assert printed == stored, where


def test_a_stored_held_run_is_reviewed_and_released(diode, restore):
    stored = restore("held")
    shown = diode.json("runs", "show", stored.run)
    stored.assert_is_shown_by(shown)
    assert (shown["state"], shown["reason"], shown["exit_code"]) == ("held", "command-failed", 3)
    assert shown["capacity_bits"] == stored.receipt["capacity_bits"]
    assert "verdict.json" in diode("runs", "show", stored.run).stdout
    assert diode("runs", "cat", stored.run, "s3://results/verdict.json").stdout == CANONICAL_VERDICT.decode()
    assert diode("runs", "cat", stored.run, "s3://results/notes/a.txt").stdout == "held"

    diode("runs", "release", stored.run, f"--expect={shown['outbox']['digest']}")
    assert stored.contents() == {"out/notes/a.txt": b"held", "out/verdict.json": CANONICAL_VERDICT}
    shown = diode.json("runs", "show", stored.run)
    stored.assert_is_released_by(shown)
    assert shown["capacity_bits"] == stored.receipt["capacity_bits"]


def test_a_stored_run_that_was_killed_is_recovered_and_released(diode, restore):
    stored = restore("killed")
    assert list(diode.own.rglob("log.jsonl")) and not list(diode.own.rglob("sealed.json"))
    shown = diode.json("runs", "show", stored.run)
    stored.assert_is_shown_by(shown)
    assert (shown["state"], shown["reason"], shown["exit_code"]) == ("held", "crashed", None)
    assert shown["capacity_bits"] >= stored.receipt["capacity_bits"]

    diode("runs", "release", stored.run)
    assert stored.contents() == {"out/notes/a.txt": b"acknowledged", "out/verdict.json": CANONICAL_VERDICT}
    stored.assert_is_released_by(diode.json("runs", "show", stored.run))


def test_a_stored_released_run_keeps_its_receipt(diode, restore):
    stored = restore("released")
    (listed,) = diode.json("runs", "list")["runs"]
    assert_subset(pick(stored.receipt, ["run", "state", "exit_code", "started", "outbox"]), listed)
    assert stored.run in diode("runs", "list").stdout

    shown = diode.json("runs", "show", stored.run)
    stored.assert_is_shown_by(shown)
    assert_subset(pick(stored.receipt, ["updated", "capacity_bits", "denied_requests"]), shown)
    assert (shown["state"], shown["exit_code"], shown["denied_requests"]["count"]) == ("released", 0, 1)
    assert [output["sha256"] for output in shown["outputs"]] == [sha256(b"released")]


def test_a_stored_served_run_is_found_by_its_key_and_released(diode, restore):
    stored = restore("served")
    request = json.loads(stored.read("request.json"))
    bucket = f"s3://{stored.bucket}"
    with serve(diode, f"--allow-in={bucket}/in/", f"--allow-out={bucket}/out/") as server:
        found = server.ask("POST", "/v1/runs", request, idempotency_key="job-42").json()
        assert_subset({"run": stored.run, "env": None}, found)
        assert server.ask("POST", "/v1/runs", request | {"ttl": "5m"}, idempotency_key="job-42").status == 409
        shown = server.ask("GET", f"/v1/runs/{stored.run}").json()
        stored.assert_is_shown_by(shown)
        assert_subset(pick(stored.receipt, ["idempotency", "capacity_bits"]), shown)
        assert shown["state"] == "held"

        answer = server.ask("POST", f"/v1/runs/{stored.run}/release")
        assert answer.status == 200, answer.body
    assert stored.contents() == {
        f"out/{stored.run}/a.txt": b"served",
        f"out/{stored.run}/verdict.json": CANONICAL_VERDICT,
    }
    stored.assert_is_released_by(answer.json())


def test_a_stored_conversation_goes_on_without_its_source_and_is_released(diode, proxy, restore):
    stored = restore("conversation")
    shown = diode.json("runs", "show", "chat-42")
    stored.assert_is_shown_by(shown)
    assert shown["capacity_bits"] >= stored.receipt["capacity_bits"]
    # The source's bucket does not exist, so the cache has the only copy of the input. `gc` has to spare it.
    diode("gc")

    with connect(diode, "--config=s3diode.toml", "--conversation=chat-42") as client:
        assert client.python(PRELUDE + "s3('GET', 'data/sales.csv').body")["value"] == repr(INPUT)
        assert client.call("run_shell", command="cat /in/data/sales.csv")["stdout"] == INPUT.decode()
        assert client.python("s3('GET', 'results/findings.md').body")["value"] == repr(b"# Findings\n")
        assert client.python("s3('GET', 'results/notes/old.txt').body")["value"] == repr(b"by its URL")
        assert client.python("put('results/notes/new.txt', b'after the upgrade')")["ok"]
        verdict = """echo '{"score": 7, "label": "spam"}' >/out/verdict.json"""
        assert client.call("run_shell", command=verdict)["ok"]
        client.close()
    assert not proxy.take()

    diode("runs", "release", "chat-42")
    assert stored.contents() == {
        "out/findings.md": b"# Findings\n",
        "out/notes/new.txt": b"after the upgrade",
        "out/notes/old.txt": b"by its URL",
        "out/verdict.json": CANONICAL_VERDICT,
    }
    shown = diode.json("runs", "show", stored.run)
    assert_subset(pick(stored.receipt, ["run", "conversation", "started", "inputs"]), shown)
    assert shown["state"] == "released"
    assert shown["capacity_bits"] >= stored.receipt["capacity_bits"]


def test_a_stored_lock_gives_a_run_its_inputs(diode, client, restore):
    stored = restore("lock")
    # The same bytes with a new time and no metadata, and a key that the lock does not have.
    client.put_object(Bucket=stored.bucket, Key="in/sales.csv", Body=INPUT)
    client.put_object(Bucket=stored.bucket, Key="in/later.csv", Body=b"later")
    code = """
        import json
        seen = {}
        for path in 'data/sales.csv', 'local/a.txt':
            answer = s3('GET', path)
            seen[path] = {name.lower(): value for name, value in answer.getheaders()}
            seen[path]['body'] = answer.body.decode()
        print(json.dumps(seen))
    """
    seen = json.loads(diode.run("--lock=inputs.lock", code=code).stdout)
    assert_subset(pick(stored.receipt["inputs"], INPUT_FACTS), diode.receipt["inputs"])
    sales = {"body": INPUT.decode(), "content-type": "text/csv", "x-amz-meta-year": "2026"}
    assert_subset({"data/sales.csv": sales, "local/a.txt": {"body": "from a folder\n"}}, seen, "seen")

    lock = json.loads(stored.read("project/inputs.lock"))
    # The receipt has the digest that also covers times and metadata, and that one pins the stored lock.
    diode.run("--lock=inputs.lock", f"--lock-digest={diode.receipt['inputs']['digest']}")
    for place in lock["inputs"]:
        (pinned,) = place["objects"]
        headers = seen[place["as"].removeprefix("s3://") + pinned["name"]]
        modified = email.utils.parsedate_to_datetime(headers["last-modified"])
        assert modified.strftime("%Y-%m-%dT%H:%M:%SZ") == pinned["modified"]
        assert headers["etag"].strip('"') == pinned["etag"]


def test_a_stored_configuration_and_its_schema_govern_a_run(diode, restore):
    stored = restore("configuration")
    code = """
        put('results/verdict.json', '{"score": %d, "label": "%%s"}' %% os.environ['LABEL'])
        put('results/totals.csv', s3('GET', 'data/sales.csv').body)
    """
    # The schema's maximum is 9.
    diode.run("--config=s3diode.toml", code=code % 10, status=123)
    assert [violation["url"] for violation in diode.receipt["violations"]] == ["s3://results/verdict.json"]

    diode.run("--config=s3diode.toml", code=code % 7)
    receipt = diode.receipt
    assert_subset(pick(stored.receipt, ["state", "reason", "exit_code", "outbox"]), receipt)
    assert_subset(pick(stored.receipt["inputs"], INPUT_FACTS), receipt["inputs"])
    outputs = [pick(output, ["url", "bytes", "sha256", "format"]) for output in stored.receipt["outputs"]]
    assert_subset(outputs, receipt["outputs"])
    diode("runs", "release", receipt["run"])
    assert stored.contents() == {
        f"{receipt['run']}/totals.csv": b"region,total\nnorth,3.0\nsouth,4.0\n",
        f"{receipt['run']}/verdict.json": CANONICAL_VERDICT,
    }
