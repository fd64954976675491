"""The chart's test: `s3diode verify` on sandbox pods in each namespace, and on each hosted interpreter."""

import json
import os
import ssl
import subprocess
import sys
import urllib.request
from typing import Any

PLAN = json.loads(sys.argv[1])
# The probe comes first. Then a sandbox that cannot even reach its gateway fails, as not the one to test.
PROBE = """
exec(open("/probe/probe.py", encoding="utf-8").read())
import os, socket, urllib.parse
gateway = urllib.parse.urlsplit(os.environ["AWS_ENDPOINT_URL"])
socket.create_connection((gateway.hostname, gateway.port), 30).close()
"""
# The later pods are there for their first moments alone.
SHORT_WAIT = "6s"


def ask(method: str, url: str, body: bytes | None = None) -> Any:
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cadata=os.getenv("CA")))
    request = urllib.request.Request(
        url, body, {"Authorization": f"Bearer {os.environ['TOKEN'].strip()}"}, method=method
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(
        request, timeout=60
    ) as answer:
        return json.load(answer)


def job(name: str, namespace: str, variables: dict[str, str]) -> dict[str, Any]:
    """A Job, because EKS's network plugin treats a pod without an owner differently."""
    env = [{"name": key, "value": value} for key, value in variables.items()]
    shared = {"image": PLAN["image"], "imagePullPolicy": "IfNotPresent", "securityContext": PLAN["security"]}
    probe = {
        "name": "probe",
        "command": ["python3", "-c", PROBE],
        "env": env,
        "volumeMounts": [{"name": "probe", "mountPath": "/probe", "readOnly": True}],
    }
    pod = PLAN["pod"] | {
        "restartPolicy": "Never",
        "containers": [shared | probe],
        "volumes": [{"name": "probe", "secret": {"secretName": name}}],
    }
    if PLAN["gate"]:
        gate = {
            "name": "gate",
            "command": ["python3", "/gate/gate.py"],
            "env": [*env, {"name": "MUST_BE_BLOCKED", "value": " ".join(PLAN["mustBeBlocked"])}],
            "volumeMounts": [{"name": "gate", "mountPath": "/gate", "readOnly": True}],
        }
        pod["initContainers"] = [shared | gate]
        pod["volumes"].append({"name": "gate", "configMap": {"name": f"{PLAN['release']}-gate"}})
    template = {"metadata": {"labels": {"s3diode/sandbox": PLAN["release"]}}, "spec": pod}
    spec = {"backoffLimit": 0, "activeDeadlineSeconds": 3600, "ttlSecondsAfterFinished": 600}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "namespace": namespace},
        "spec": spec | {"template": template},
    }


def verify_with(launcher: list[str], wait: str) -> int:
    canaries = [f"--canary={canary}" for canary in PLAN["canaries"]]
    return subprocess.call(["s3diode", "verify", *canaries, f"--wait={wait}", "--", *launcher])


def verify_interpreter(name: str) -> int:
    print(f"interpreter {name}", flush=True)
    run = ask("POST", f"{PLAN['control']}/v1/runs", json.dumps({"interpreter": name}).encode())
    url = f"{run['control']}/v1/runs/{run['run']}"
    try:
        return verify_with([sys.executable, "-c", PLAN["converser"], url], PLAN["wait"])
    finally:
        ask("DELETE", url)


def verify_pod(namespace: str, wait: str) -> int:
    run = ask("POST", f"{PLAN['control']}/v1/runs")
    name = f"s3diode-probe-{run['run']}"
    launcher = [sys.executable, "-c", PLAN["launcher"], json.dumps(job(name, namespace, run["env"]))]
    try:
        return verify_with(launcher, wait)
    finally:
        delete = ["delete", "job", name, "--ignore-not-found", "--wait=false"]
        subprocess.call(["kubectl", f"--namespace={namespace}", *delete], stdout=subprocess.DEVNULL)
        ask("DELETE", f"{run['control']}/v1/runs/{run['run']}")


def verify(namespace: str) -> int:
    """Several pods, since a policy can arrive while the first is still pulling its image."""
    for number in range(1, PLAN["pods"] + 1):
        print(f"namespace {namespace}, pod {number} of {PLAN['pods']}", flush=True)
        status = verify_pod(namespace, PLAN["wait"] if number == 1 else SHORT_WAIT)
        if status != 0:
            print("If new pods start open on this cluster, see docs/deploy.md, 'Pods that start open'.")
            return status
    return 0


if PLAN["pods"] < 1:
    sys.exit("error: there is no pod to test\n  help: set verify.pods to 1 or more")
if not PLAN["canaries"]:
    sys.exit(
        "error: there is no canary to test with\n  help: set verify.canaries to an s3:// prefix of yours"
    )
statuses = [verify(namespace) for namespace in PLAN["namespaces"]]
statuses += [verify_interpreter(name) for name in PLAN.get("interpreters", [])]
sys.exit(1 if 1 in statuses else max(map(abs, statuses)))
