"""AgentCore's SDK and a framework's tool, with nothing changed but the endpoint and the keys."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from support import ROOT, TOOLS
from support.agentcore import INTERPRETER, TO_A_FOLDER, serve_interpreters
from support.serve import TOKEN

PROGRAMS = Path(__file__).parent / "programs"


def run_client(server, program):
    endpoint = f"http://{server.control}"
    environment = {
        "AWS_ENDPOINT_URL_BEDROCK_AGENTCORE": endpoint,
        "AWS_ENDPOINT_URL_BEDROCK_AGENTCORE_CONTROL": endpoint,
        "AWS_ACCESS_KEY_ID": "default",
        "AWS_SECRET_ACCESS_KEY": TOKEN,
        # With these, no client that a library makes can reach AWS, a metadata address or a collector.
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "OTEL_SDK_DISABLED": "true",
        "HOME": str(server.diode.home),
    }
    command = [TOOLS / "agentcore/bin/python", program]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("program", "answer"), [("agentcore_sdk.py", b"sdk"), ("agentcore_strands.py", b"77\n")]
)
def test_an_unmodified_client_leaves_a_held_run(diode, program, answer):
    with serve_interpreters(diode, {INTERPRETER: TO_A_FOLDER}) as server:
        run = run_client(server, PROGRAMS / program).strip().replace("X", "-")
        assert server.ask("GET", f"/v1/runs/{run}").json()["state"] == "held"
        assert diode.files("results") == {}
        assert server.ask("POST", f"/v1/runs/{run}/release").status == 200
        assert diode.files("results") == {"answer": answer}


def test_the_guide_to_moving_from_agentcore(diode):
    guide = (ROOT / "docs/agentcore.md").read_text()
    (config,) = re.findall(r"```toml\n(.*?)```", guide, re.DOTALL)
    (program,) = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    diode.write("sales/units.txt", "3\n4\n")
    with serve_interpreters(diode, {INTERPRETER: config}) as server:
        output, session = run_client(server, diode.write("agent.py", program)).splitlines()
        assert output == "7"
        diode("runs", "release", session.replace("X", "-"))
        assert diode.files("results") == {"total.txt": b"7\n"}
