"""The guides to a first run, to updating a table and to an agent's interpreter print what they show."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT
from test_checking_guides import assert_shows, put_commands_on_the_path, steps_of

# The folders that the guides show in their output.
EXAMPLES = "/home/you/examples"
ENVIRONMENT = "/home/you/venv"
SUGGESTED_DIGEST = re.compile(r"--expect (sha256:[0-9a-f]{64})")
# The guides show the start of a digest, which differs from one machine to the next.
SHORTENED_DIGEST = re.compile(r"sha256:[0-9a-f]{8}\.\.\.")


@pytest.fixture
def reader(diode):
    """Someone in a fresh copy of the examples, with s3diode and the tests' Python on the path."""
    put_commands_on_the_path(diode)
    left_by_guides = shutil.ignore_patterns("answers", "lake", "results", "reviewed")
    shutil.copytree(ROOT / "examples", diode.cwd, dirs_exist_ok=True, ignore=left_by_guides)
    return diode


def follow(reader, steps, bucket=None):
    """Runs the steps in order and returns their exit statuses. `DIGEST` is the last one suggested."""
    statuses = []
    digest = "DIGEST"
    for script, shown in steps:
        script = script.replace("DIGEST", digest)
        shown = shown.replace(EXAMPLES, str(reader.cwd))
        shown = SHORTENED_DIGEST.sub("...", shown)
        if bucket is not None:
            script = script.replace("s3://my-bucket", str(bucket))
            shown = shown.replace("s3://my-bucket", str(bucket))
        done = reader.host("bash", "-ec", script, status=None, stderr=subprocess.STDOUT, timeout=600)
        assert_shows(shown, done.stdout)
        statuses.append(done.returncode)
        if suggested := SUGGESTED_DIGEST.search(done.stdout):
            digest = suggested[1]
    return statuses


def states_of_runs(reader):
    return [run["state"] for run in reader.json("runs", "list")["runs"]]


def test_the_guide_to_a_first_run(reader, bucket):
    for name, contents in reader.files("sales").items():
        bucket.put(f"sales/{name}", contents)
    files_before = reader.files(".")
    *steps, clean_up = steps_of("first-run.md")

    assert follow(reader, steps, bucket) == [0, 0, 0, 0, 0, 0, 0, 0, 123, 0, 0]
    reviewed = reader.files("reviewed")
    assert sorted(reviewed) == ["revenue-by-region.csv", "top-products.csv"]
    assert {Path(key).name: body for key, body in bucket.contents("reports/").items()} == reviewed

    assert follow(reader, [clean_up]) == [0]
    assert reader.files(".") == files_before
    assert "held" not in states_of_runs(reader)


def test_the_guide_to_updating_a_table(reader):
    files_before = reader.files(".")
    *steps, clean_up = steps_of("update-a-table.md")

    assert follow(reader, steps) == [0, 0, 123, 0, 0, 0, 123, 0, 123]
    commits = sorted(reader.files("lake/sales/_delta_log"))
    assert commits == [f"{version:020}.json" for version in range(4)]

    assert follow(reader, [clean_up]) == [0]
    assert reader.files(".") == files_before
    assert "held" not in states_of_runs(reader)


def test_the_guide_to_giving_an_agent_an_interpreter(reader):
    reader.env["PYTHONPATH"] = str(ROOT / "python")
    *steps, (program, shown) = steps_of("agent-interpreter.md")

    assert follow(reader, steps) == [0, 0, 0]
    assert_shows(shown, reader.host("python", "-c", program, timeout=600).stdout)
    assert sorted(reader.files("answers")) == ["largest.csv", "units.csv"]


def test_the_configuration_of_a_client_in_the_guide(reader):
    guide = (ROOT / "docs/guides/agent-interpreter.md").read_text()
    (configuration,) = re.findall(r"```json\n(.*?)```", guide, re.DOTALL)
    configuration = configuration.replace(f"{ENVIRONMENT}/bin/s3diode", str(reader.binary))
    configuration = configuration.replace(f"{ENVIRONMENT}/bin/python", sys.executable)
    configuration = configuration.replace(EXAMPLES, str(reader.cwd))
    server = json.loads(configuration)["mcpServers"]["s3diode"]

    reader.host("python", "scripted_agent.py", server["command"], *server["args"], timeout=600)

    receipt = reader.json("runs", "show", "last")
    assert receipt["state"] == "held"
    assert [output["url"] for output in receipt["outputs"]] == ["s3://answers/units.csv"]
