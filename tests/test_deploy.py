"""The chart on a real kube-apiserver, and the Compose file through Compose. No container is started."""

import contextlib
import json
import os
import subprocess
import sys

import pytest
import s3diode
from support import ROOT, TOOLS, wait_until
from support.s3 import free_port
from support.serve import TOKEN, Server, serve

BIN, CHART = TOOLS / "kube/bin", ROOT / "deploy/chart"
pytestmark = pytest.mark.skipif(
    not (BIN / "helm").exists(), reason="Kubernetes and Compose come from conda-forge"
)
VALUES = {
    "image": "s3diode",
    "tokenSecret": "token",
    "allowIn": ["s3://data/in/"],
    "allowOut": ["s3://results/"],
    "sandboxNamespaces": ["gateway", "boxes"],
    "verify": {"image": "s3diode-verify", "canaries": ["s3://data/canary/"]},
}
EVERY_OPTION = {
    "tls": {"controlSecret": "control", "dataSecret": "data"},
    "env": [{"name": "AWS_REGION", "value": "eu-west-1"}],
    "envFrom": [{"secretRef": {"name": "aws"}}],
    "extraArgs": ["--ttl=1h"],
    "imagePullSecrets": [{"name": "pull"}],
    "storage": {"className": "fast"},
    "controlFrom": [{"namespaceSelector": {"matchLabels": {"team": "metrics"}}}],
    "serviceAccountAnnotations": {"a": "b"},
    "verify": VALUES["verify"] | {"runtimeClassName": "gvisor", "serviceAccountAnnotations": {"a": "b"}},
}


@pytest.fixture(scope="module")
def kube(tmp_path_factory):
    """Runs helm or kubectl against the cluster."""
    folder, (client, peer, port) = tmp_path_factory.mktemp("kube"), (free_port() for _ in range(3))
    env = {"HOME": str(folder), "KUBECONFIG": str(folder / "config"), "PATH": f"{BIN}:{os.environ['PATH']}"}

    def run(*command, check=True, input=None):
        done = subprocess.run(
            command, env=env, cwd=folder, capture_output=True, text=True, input=input, timeout=120
        )
        assert not check or done.returncode == 0, done.stderr
        return done.stdout

    run("openssl", "genrsa", "-out", "key", "2048")
    (folder / "tokens").write_text("admin,admin,1,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
    parts = {
        "cluster": cluster,
        "user": {"token": "admin"},
        "context": {"cluster": "a", "user": "a", "namespace": "gateway"},
    }
    config = {f"{kind}s": [{"name": "a", kind: part}] for kind, part in parts.items()}
    (folder / "config").write_text(json.dumps(config | {"current-context": "a"}))
    url = f"http://127.0.0.1:{client}"
    etcd = f"etcd --listen-client-urls={url} --advertise-client-urls={url}"
    etcd += f" --listen-peer-urls=http://127.0.0.1:{peer} --unsafe-no-fsync"
    api = f"kube-apiserver --etcd-servers={url} --bind-address=127.0.0.1 --secure-port={port}"
    api += (
        " --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens"
    )
    api += (
        " --service-account-key-file=key --service-account-signing-key-file=key --service-account-issuer=test"
    )
    api += " --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/16"
    with contextlib.ExitStack() as stack, open(folder / "log", "w") as log:
        for command in (etcd, api):
            stack.callback(
                stack.enter_context(
                    subprocess.Popen(command.split(), env=env, cwd=folder, stdout=log, stderr=log)
                ).kill
            )
        wait_until(lambda: run("kubectl", "get", "--raw=/readyz", check=False) == "ok", 180)
        for name in VALUES["sandboxNamespaces"]:
            run("kubectl", "create", "namespace", name)
            run(
                "kubectl",
                "label",
                "namespace",
                name,
                *(f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")),
            )
            run("kubectl", "create", "serviceaccount", "default", f"--namespace={name}")
        run("helm", "install", "s3diode", CHART, "--values=-", input=json.dumps(VALUES))
        run.env = env
        yield run


def accepted(kube, manifests):
    """As the server would store them. An unknown field, or a pod that is not "restricted", is an error."""
    flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "--output=json"]
    return json.loads(kube("kubectl", "create", "--filename=-", *flags, input=manifests))


def get(kube, *what):
    return json.loads(kube("kubectl", "get", *what, "--output=json"))


def test_the_server_accepts_every_option_and_refuses_a_mistake(kube):
    manifests = kube(
        "helm", "template", "other", CHART, "--values=-", input=json.dumps(VALUES | EVERY_OPTION)
    )
    flags = [
        "kubectl",
        "create",
        "--filename=-",
        "--dry-run=server",
        "--validate=strict",
        "--warnings-as-errors",
    ]
    assert "statefulset.apps/other created" in kube(*flags, input=manifests)
    for old, new in [("podManagementPolicy", "podPolicy"), ("runAsNonRoot: true", "runAsNonRoot: false")]:
        with pytest.raises(AssertionError, match="unknown field|PodSecurity"):
            kube(*flags, input=manifests.replace(old, new))


def test_a_sandbox_may_reach_the_data_port_and_nothing_else(kube):
    gateway = get(kube, "statefulset", "s3diode")["spec"]["template"]["metadata"]["labels"]
    job = accepted(kube, (ROOT / "deploy/job.yaml").read_text())["spec"]["template"]["metadata"]["labels"]
    for namespace in VALUES["sandboxNamespaces"]:
        policy = get(kube, "networkpolicy", "s3diode-sandboxes", f"--namespace={namespace}")["spec"]
        sandboxes = policy.pop("podSelector")
        assert sandboxes["matchLabels"].items() <= job.items()
        here = {"matchLabels": {"kubernetes.io/metadata.name": "gateway"}}
        to = {"namespaceSelector": here, "podSelector": {"matchLabels": gateway}}
        egress = [{"to": [to], "ports": [{"protocol": "TCP", "port": 7733}]}]
        assert policy == {"policyTypes": ["Ingress", "Egress"], "egress": egress}
    rules = get(kube, "networkpolicy", "s3diode")["spec"]["ingress"]
    allowed = {rule["ports"][0]["port"]: [peer["podSelector"] for peer in rule["from"]] for rule in rules}
    assert allowed == {7733: [sandboxes], 7734: [{"matchLabels": {"s3diode/controller": "s3diode"}}]}


def starts(diode, arguments):
    """The `control` URL that a server with these arguments gives out, once it is on the loopback."""
    diode.write("token", TOKEN)
    for at, argument in enumerate(arguments):
        flag = argument.partition("=")[0]
        local = {"--listen": "127.0.0.1:0", "--control": "127.0.0.1:0", "--token-file": "token"}
        arguments[at] = (
            f"{flag}={local[flag]}" if flag in local else argument.replace("$(POD_NAME)", "s3diode-1")
        )
    with open(diode.cwd / "log", "w") as log, diode.start(*arguments, stderr=log) as process:
        server = Server(process, diode.cwd / "log")
        server.wait_for("ready")
        return (
            s3diode.Client(f"http://{server.wait_for('listening')['control']}", TOKEN).create_run().client.url
        )


def test_a_replica_starts_with_its_arguments_and_names_itself(kube, diode):
    [container] = get(kube, "statefulset", "s3diode")["spec"]["template"]["spec"]["containers"]
    assert starts(diode, container["args"]) == "http://s3diode-1.s3diode-replicas.gateway.svc:7734"


def test_the_charts_test_may_create_its_sandbox_pods(kube, diode):
    kube("kubectl", "create", "--filename=-", input=kube("helm", "get", "hooks", "s3diode"))
    [container] = get(kube, "job", "s3diode-verify")["spec"]["template"]["spec"]["containers"]
    # In place of verify: it has the server check the launcher's pod, as the test's own account.
    stand_in = """#!/bin/bash
        while [ "$1" != -- ]; do shift; done; shift
        for word; do [[ $word = --stdin || $word = --rm ]] || words+=("$word"); done
        exec "${words[@]}" --dry-run=server --as=system:serviceaccount:gateway:s3diode-verify --output=yaml"""
    with serve(diode) as server:
        diode.env |= kube.env | {"TOKEN": TOKEN}
        diode.env["PATH"] = f"{diode.write('bin/s3diode', stand_in, 0o755).parent}:{diode.env['PATH']}"
        plan = json.loads(container["args"][0]) | {"control": f"http://{server.control}"}
        pods = diode.host(sys.executable, *container["command"][1:], json.dumps(plan)).stdout
    assert pods.count("s3diode/sandbox: s3diode") == pods.count("AWS_SECRET_ACCESS_KEY") == 2


def test_the_compose_file_keeps_sandboxes_on_an_internal_network(diode):
    diode.env |= {"ALLOW_IN": "s3://data/", "ALLOW_OUT": "s3://results/"}
    command = [
        BIN / "docker-compose",
        "--file",
        ROOT / "deploy/compose.yaml",
        "--profile=sandbox",
        "config",
        "--format=json",
    ]
    config = json.loads(diode.host(*command).stdout)
    gateway, [network] = config["services"]["gateway"], config["services"]["sandbox"]["networks"]
    assert config["networks"][network]["internal"]
    address = gateway["networks"][network]["ipv4_address"]
    assert [word for word in gateway["command"] if address in word] == [f"--listen={address}:7733"]
    assert starts(diode, gateway["command"]) == "http://127.0.0.1:7734"
