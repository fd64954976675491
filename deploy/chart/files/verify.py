"""The chart's test: `s3diode verify` on a sandbox pod with a real run's environment, in each namespace."""

import json
import os
import ssl
import subprocess
import sys
import urllib.request
from typing import Any

PLAN = json.loads(sys.argv[1])
# A sandbox that cannot even reach its gateway is not the one to test.
PROBE = """
import os, socket, sys, urllib.parse
gateway = urllib.parse.urlsplit(os.environ["AWS_ENDPOINT_URL"])
socket.create_connection((gateway.hostname, gateway.port), 30).close()
os.execv(sys.executable, [sys.executable, "-"])
"""


def ask(method: str, url: str) -> Any:
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cadata=os.getenv("CA")))
    request = urllib.request.Request(
        url, None, {"Authorization": f"Bearer {os.environ['TOKEN'].strip()}"}, method=method
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(
        request, timeout=60
    ) as answer:
        return json.load(answer)


def verify(namespace: str) -> int:
    run = ask("POST", f"{PLAN['control']}/v1/runs")
    name = f"s3diode-probe-{run['run']}"
    container = {
        "name": name,
        "image": PLAN["image"],
        "command": ["python3", "-c", PROBE],
        "env": [{"name": key, "value": value} for key, value in run["env"].items()],
        "stdin": True,
        "stdinOnce": True,
        "securityContext": PLAN["security"],
    }
    launcher = ["kubectl", "run", name, f"--namespace={namespace}", f"--image={PLAN['image']}"]
    launcher += [
        "--stdin",
        "--rm",
        "--quiet",
        "--restart=Never",
        f"--labels=s3diode/sandbox={PLAN['release']}",
    ]
    launcher.append("--overrides=" + json.dumps({"spec": PLAN["pod"] | {"containers": [container]}}))
    canaries = [f"--canary={canary}" for canary in PLAN["canaries"]]
    print(f"namespace {namespace}", flush=True)
    try:
        return subprocess.call(["s3diode", "verify", *canaries, f"--wait={PLAN['wait']}", "--", *launcher])
    finally:
        ask("DELETE", f"{run['control']}/v1/runs/{run['run']}")


if not PLAN["canaries"]:
    sys.exit(
        "error: there is no canary to test with\n  help: set verify.canaries to an s3:// prefix of yours"
    )
statuses = [verify(namespace) for namespace in PLAN["namespaces"]]
sys.exit(1 if 1 in statuses else max(map(abs, statuses)))
