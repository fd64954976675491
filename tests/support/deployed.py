"""The chart and the Compose files as a user starts them, on a node for containers."""

import contextlib
import http.client
import json
import socket
import ssl
import unittest.mock

from support import AWS_ENVIRONMENT, ROOT, marker, wait_until
from support.serve import TOKEN

# Code for a sandbox. It prints which of the addresses in its arguments it can connect to.
REACH = """
import socket, sys
for address in sys.argv[1:]:
    host, port = address.split(":")
    try:
        socket.create_connection((host, int(port)), 2).close()
        print(address)
    except OSError:
        pass
"""
# Code for a sandbox. It copies an input to an output with signed requests, and needs no library.
COPY = """
import hashlib, hmac, http.client, os, time
def s3(method, url, body=b""):
    host = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    scope = f"{now[:8]}/{os.environ['AWS_REGION']}/s3/aws4_request"
    digest = hashlib.sha256(body).hexdigest()
    headers = {"host": host, "x-amz-content-sha256": digest, "x-amz-date": now}
    lines = [f"{name}:{value}" for name, value in headers.items()]
    request = "\\n".join([method, url[4:], "", *lines, "", ";".join(headers), digest])
    text = "\\n".join(["AWS4-HMAC-SHA256", now, scope, hashlib.sha256(request.encode()).hexdigest()])
    key = f"AWS4{os.environ['AWS_SECRET_ACCESS_KEY']}".encode()
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    credential = f"Credential={os.environ['AWS_ACCESS_KEY_ID']}/{scope}, SignedHeaders={';'.join(headers)}"
    headers["authorization"] = f"AWS4-HMAC-SHA256 {credential}, Signature={key.hex()}"
    line = http.client.HTTPConnection(host)
    line.request(method, url[4:], body, headers)
    answer = line.getresponse()
    assert answer.status == 200, answer.read()
    return answer.read()
s3("PUT", os.environ["S3DIODE_OUTPUT"] + "copy", s3("GET", os.environ["S3DIODE_INPUT"] + "a"))
"""


def aws_environment(endpoint):
    return AWS_ENVIRONMENT | {"AWS_ENDPOINT_URL": endpoint, "AWS_REGION": "us-east-1"}


def interpreter_file(bucket):
    return f'[[input]]\nfrom = "{bucket}/in/"\n\n[[output]]\nto = "{bucket}/out/{{run}}/"\n'


def ask(line, method, path, body=None, token=TOKEN):
    """The status and the document. Each request has a connection of its own, which a service balances."""
    with contextlib.closing(line):
        line.request(method, path, json.dumps(body or {}), {"Authorization": f"Bearer {token}"})
        answer = line.getresponse()
        return answer.status, json.load(answer)


class Release:
    """The chart, under the name s3diode in a namespace of its own."""

    def __init__(self, namespace, endpoint, bucket):
        self.namespace = namespace
        self.bucket = bucket
        self.values = {
            "tokenSecret": "token",
            "env": [{"name": name, "value": value} for name, value in aws_environment(endpoint).items()],
            "resources": {"requests": {"cpu": "10m", "memory": "10Mi"}},
            "drainSeconds": 0,
            "verify": {"image": "s3diode-verify:test", "canaries": [f"{bucket}/canary/"], "pods": 1},
        }
        self.values["verify"]["wait"] = "15s"
        namespace.set_secret("token", {"token": TOKEN})

    def install(self, **values):
        self.values |= values
        chart = ["s3diode", "/project/deploy/chart", "--values=-"]
        self.namespace.helm("upgrade", "--install", *chart, input=json.dumps(self.values))
        self.namespace.wait_for_replicas()
        self.ca = self.namespace.get("configmap", "s3diode-ca")["data"]["ca.crt"]

    def require_gate(self, is_required):
        """Upgrades the release, and waits until the API server has noticed."""
        self.install(requireGate=is_required)
        job = self.example_job({}, "")
        del job["spec"]["template"]["spec"]["initContainers"]
        create = ["create", "--dry-run=server", "--filename=-"]

        def is_refused():
            return self.namespace.kubectl(*create, input=json.dumps(job), status=None).returncode != 0

        wait_until(lambda: is_refused() == is_required)

    def uninstall(self):
        self.namespace.helm("uninstall", "s3diode")

    def kill(self, replica):
        """Sends SIGKILL to the server and removes its pod. The next pod has another address."""
        pod = f"s3diode-{replica}"
        [status] = self.namespace.get("pod", pod)["status"]["containerStatuses"]
        container = status["containerID"].removeprefix("containerd://")
        self.namespace.node.run("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=SIGKILL", container)
        self.namespace.kubectl("delete", "pod", pod, "--grace-period=1")

    def wait_for(self, replica):
        for condition in ("create", "condition=Ready"):
            self.namespace.kubectl("wait", f"--for={condition}", "--timeout=5m", f"pod/s3diode-{replica}")
        self.namespace.wait_for_replicas()

    def name_of(self, replica=None):
        label = "s3diode" if replica is None else f"s3diode-{replica}.s3diode-replicas"
        return f"{label}.{self.namespace.name}.svc"

    def ask(self, method, path, body=None, replica=None, token=TOKEN):
        """Asks one replica, or else the service, and checks the certificate for that name."""
        name = self.name_of(replica)
        plain = socket.create_connection((self.namespace.address_of(name), 7734), 300)
        line = http.client.HTTPConnection(name, 7734)
        line.sock = ssl.create_default_context(cadata=self.ca).wrap_socket(plain, server_hostname=name)
        return ask(line, method, path, body, token)

    def names_resolved(self):
        """Lets a client in this process find the service and the replicas by their names."""
        resolve = socket.getaddrinfo

        def resolved(host, *more, **options):
            address = self.namespace.address_of(host) if host.endswith(".svc") else host
            return resolve(address, *more, **options)

        return unittest.mock.patch("socket.getaddrinfo", resolved)

    def converse(self, **where):
        status, document = self.ask("POST", "/v1/runs", {"interpreter": "sales"}, **where)
        assert status == 201, document
        return document["run"]

    def execute(self, run, code, **where):
        status, reply = self.ask(
            "POST", f"/v1/runs/{run}/exec", {"language": "python", "code": code}, **where
        )
        assert status == 200 and not reply.get("error"), reply
        return reply

    def helm_test(self):
        """Whether it passed, and its report."""
        done = self.namespace.helm("test", "s3diode", "--timeout=10m", status=None)
        return done.returncode == 0, self.namespace.kubectl("logs", "job/s3diode-verify").stdout

    def example_job(self, env, code, *arguments):
        """deploy/job.yaml with the node's image and this code, and the Secret that it reads."""
        name = marker()
        self.namespace.set_secret(name, env)
        text = (ROOT / "deploy/job.yaml").read_text().replace("name: analysis", f"name: {name}")
        parse = ["label", "--local", "--filename=-", "--output=json", "test=true"]
        job = json.loads(self.namespace.kubectl(*parse, input=text).stdout)
        pod = job["spec"]["template"]["spec"]
        for container in pod["initContainers"] + pod["containers"]:
            container["image"] = "s3diode-verify:test"
            container["resources"]["requests"] = {"cpu": "10m"}
        pod["containers"][0]["command"] = ["python3", "-c", code, *arguments]
        return job

    def run_job(self, job):
        """Whether it succeeded, and what its containers printed."""
        name = job["metadata"]["name"]
        self.namespace.kubectl("create", "--filename=-", input=json.dumps(job))
        ended = "--for=jsonpath={.status.conditions[0].status}=True"
        self.namespace.kubectl("wait", ended, "--timeout=10m", f"job/{name}")
        conditions = {one["type"] for one in self.namespace.get("job", name)["status"]["conditions"]}
        pod = job["spec"]["template"]["spec"]
        log = ""
        for container in pod.get("initContainers", []) + pod["containers"]:
            # A container that never started has no log.
            log += self.namespace.kubectl("logs", f"job/{name}", "-c", container["name"], status=None).stdout
        return "SuccessCriteriaMet" in conditions, log


class Compose:
    """One of the Compose files, in a copy of deploy/ beside the Dockerfile and the sources."""

    def __init__(self, node, file, env):
        self.node = node
        self.folder = node.shared / marker() / "deploy"
        self.command = ["docker", "compose", f"--file={self.folder / file}"]
        self.env = env | {"SANDBOX_IMAGE": "s3diode-verify"}
        node.run("mkdir", self.folder.parent)
        node.run("cp", "-r", "/project/deploy", self.folder)
        node.write(self.folder / "secrets/token", TOKEN)

    def __enter__(self):
        self.run("up", "--detach", "--no-build")
        wait_until(self.is_ready, 300)
        return self

    def __exit__(self, *_):
        self.run("down", "--volumes", "--timeout=0")

    def run(self, *arguments, **options):
        return self.node.run(*self.command, *arguments, env=self.env, **options)

    def is_ready(self):
        with contextlib.suppress(OSError, http.client.HTTPException):
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1:7734", timeout=5)) as line:
                line.request("GET", "/readyz")
                return line.getresponse().status == 200
        assert "error:" not in (log := self.run("logs").stdout), log
        return False

    def ask(self, method, path, body=None):
        return ask(http.client.HTTPConnection("127.0.0.1:7734", timeout=300), method, path, body)
