"""`serve` over IPv6, and the chart's arguments and gate on hosts that have IPv6 or both families."""

import contextlib
import json
import os
import socket
import subprocess

import pytest
import s3diode
import yaml
from support import PYTHON, ROOT, TOOLS
from support.network import Network
from support.serve import TOKEN, Server, Signed, s3_of, send, serve

CHART = ROOT / "deploy/chart"
HELM = TOOLS / "kube/bin/helm"
FAMILIES = {"ipv6": [6], "dual-stack": [4, 6], "dual-stack-ipv6-first": [6, 4]}


def test_a_run_from_start_to_end_over_the_ipv6_loopback(diode, bucket):
    bucket.put("in/a", b"input")
    with serve(diode, f"--allow-in={bucket}/", f"--allow-out={bucket}/", host="[::1]") as server:
        places = [f"{bucket}/in/::s3://data/", f"{bucket}/out/::s3://out/"]
        with server.client.create_run(*places, source_address="::1") as run:
            assert run.env["AWS_ENDPOINT_URL"].startswith("http://[::1]:")
            assert run.client.url.startswith("http://[::1]:")
            s3 = s3_of(run.env)
            s3.put_object(Bucket="out", Key="b", Body=s3.get_object(Bucket="data", Key="a")["Body"].read())
    assert bucket.contents()["out/b"] == b"input"


@pytest.fixture
def network():
    if os.geteuid() != 0:
        pytest.skip("only root can make network namespaces with names")
    with Network() as network:
        yield network


@contextlib.contextmanager
def started(diode, *arguments):
    with open(diode.cwd / "log", "w") as log, diode.start(*arguments, stderr=log) as process:
        server = Server(process, diode.cwd / "log")
        server.wait_for("ready")
        yield server


def on_ports(diode, data, control):
    token = diode.write("token", TOKEN)
    return ["serve", f"--listen={data}:7733", f"--control={control}:7734", f"--token-file={token}"]


@pytest.mark.parametrize(
    ("bound_to", "admitted"),
    [
        ("127.0.0.1", ["127.0.0.1"]),
        ("::ffff:127.0.0.1", ["127.0.0.1"]),
        ("::ffff:127.0.0.0/120", ["127.0.0.1"]),
        ("::ffff:127.0.1.0/120", []),
        ("::1", ["[::1]"]),
        ("::/0", ["[::1]"]),
    ],
)
def test_a_key_is_bound_to_one_family_on_a_port_that_has_both(diode, network, bound_to, admitted):
    with network.inside("router"), started(diode, *on_ports(diode, "[::]", "[::1]")):
        run = s3diode.Client("http://[::1]:7734", TOKEN).create_run(source_address=bound_to)
        for host in ["127.0.0.1", "[::1]"]:
            env = run.env | {"AWS_ENDPOINT_URL": f"http://{host}:7733"}
            assert Signed(env, "GET", "/").send().status == (200 if host in admitted else 403)


def test_a_caller_is_given_only_addresses_at_which_the_server_listens(diode, network):
    with network.inside("router"), started(diode, *on_ports(diode, "0.0.0.0", "127.0.0.1,::1")):
        run = s3diode.Client("http://127.0.0.1:7734", TOKEN).create_run()
        assert (run.env["AWS_ENDPOINT_URL"], run.client.url) == (
            "http://127.0.0.1:7733",
            "http://127.0.0.1:7734",
        )
        with pytest.raises(s3diode.ControlError, match="came over IPv6"):
            s3diode.Client("http://[::1]:7734", TOKEN).create_run()


@pytest.mark.parametrize(
    ("data", "control", "words"),
    [
        ("127.0.0.1,::1", "::1", "takes one address"),
        ("::1", "::1,fd77::1", "in clear"),
        ("::1", "::1,", "not an IP address"),
    ],
)
def test_a_list_of_addresses_is_checked(diode, network, data, control, words):
    with network.inside("router"):
        done = diode(*on_ports(diode, data, control), status=None)
    assert done.returncode != 0 and words in done.stderr


def add_pods(network, families):
    """Gives the addresses of a gateway, a sandbox and a third pod, in the order of the families."""
    network.run("router", "sh", "-c", "echo 1 >/proc/sys/net/ipv6/conf/all/forwarding")
    # Without duplicate address detection, a link's addresses work at once.
    network.run("router", "sh", "-c", "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad")
    pods = {}
    for number, name in enumerate(["gateway", "box", "other"], 1):
        network.add(name)
        subnet = f"fd77:{number}::"
        network.run("router", "ip", "address", "add", f"{subnet}1/64", "dev", name, "nodad")
        network.run(name, "ip", "address", "add", f"{subnet}2/64", "dev", "eth0", "nodad")
        network.run(name, "ip", "-6", "route", "add", "default", "via", f"{subnet}1")
        if 4 not in families:
            network.run(name, "ip", "-4", "address", "flush", "dev", "eth0")
        addresses = {4: network.addresses[name], 6: f"{subnet}2"}
        pods[name] = [addresses[family] for family in families]
    return pods


def with_port(address, port):
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def chart_arguments(addresses):
    """The gateway's arguments, as the kubelet fills them in. It joins `status.podIPs` with commas; see
    podFieldSelectorRuntimeValue in Kubernetes' pkg/kubelet/kubelet_pods.go."""
    values = {"image": "a", "tokenSecret": "a", "allowOut": ["./results"], "tls": {"plainControl": True}}
    command = [HELM, "template", "s3diode", CHART, "--values=-"]
    rendered = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, check=True)
    manifests = [manifest for manifest in yaml.safe_load_all(rendered.stdout) if manifest]
    services = [manifest["spec"] for manifest in manifests if manifest["kind"] == "Service"]
    assert [service["ipFamilyPolicy"] for service in services] == ["PreferDualStack"] * 2
    [gateway] = [manifest for manifest in manifests if manifest["kind"] == "StatefulSet"]
    [container] = gateway["spec"]["template"]["spec"]["containers"]
    fields = {
        "status.podIP": addresses[0],
        "status.podIPs": ",".join(addresses),
        "metadata.name": "s3diode-0",
    }
    text = "\n".join(container["args"]).replace("/run/secrets/", "secrets/")
    for variable in container["env"]:
        text = text.replace(f"$({variable['name']})", fields[variable["valueFrom"]["fieldRef"]["fieldPath"]])
    return text.splitlines()


@pytest.mark.skipif(not HELM.exists(), reason="Helm comes from conda-forge")
@pytest.mark.parametrize("families", FAMILIES.values(), ids=FAMILIES)
def test_the_charts_gateway_answers_at_each_address_of_its_pod(diode, network, families):
    pods = add_pods(network, families)
    diode.write("secrets/token/token", TOKEN)
    body = {"output": [{"to": "s3://results/"}], "source_address": pods["box"][0]}
    token = {"authorization": f"Bearer {TOKEN}"}
    with network.inside("gateway"), started(diode, *chart_arguments(pods["gateway"])):
        for number, address in enumerate(pods["gateway"]):
            control = with_port(address, 7734)
            with network.inside("other"):
                run = send(control, "POST", "/v1/runs", json.dumps(body), token).json()
                write = Signed(run["env"], "PUT", f"/results/{number}", b"x")
                assert write.send().status == 403
            with network.inside("box"):
                assert write.send().status == 200
            assert run["env"]["AWS_ENDPOINT_URL"] == f"http://{with_port(pods['gateway'][0], 7733)}"
            with network.inside("other"):
                assert send(control, "POST", f"/v1/runs/{run['run']}/release", None, token).status == 200
    assert len(diode.files("results")) == len(families)


@pytest.mark.parametrize("families", FAMILIES.values(), ids=FAMILIES)
def test_the_gate_opens_only_once_each_family_is_blocked(diode, network, families):
    pods = add_pods(network, families)
    known = [with_port(address, 443) for address in pods["other"]]

    def gate(status, **variables):
        variables["AWS_ENDPOINT_URL"] = f"http://{with_port(pods['gateway'][0], 7733)}"
        variables["KUBERNETES_SERVICE_HOST"] = pods["other"][0]
        variables["GATE_SECONDS"] = "0" if status else "60"
        env = [f"{name}={value}" for name, value in variables.items()]
        command = [*network.on("box"), "env", "-i", *env, PYTHON, CHART / "files/gate.py"]
        return diode.host(*command, status=status).stderr

    def block(family):
        rule = "type filter hook forward priority 0; iifname box tcp dport 443 reject with tcp reset;"
        table = "ip" if family == 4 else "ip6"
        network.run("router", "nft", f"table {table} wall {{ chain through {{ {rule} }}; }}")

    with contextlib.ExitStack() as stack:
        for name, port in [("gateway", 7733), ("other", 443)]:
            with network.inside(name):
                stack.enter_context(
                    socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True)
                )
        for family, address in zip(families, pods["other"], strict=True):
            assert f"of {address} is reachable" in gate(1, MUST_BE_BLOCKED=" ".join(known))
            block(family)
        gate(0, MUST_BE_BLOCKED=" ".join(known))
        if len(families) == 1:
            gate(0)
        else:
            assert f"no IPv{families[1]} address to test" in gate(1)
            ipv4 = network.addresses["other"]
            assert "no IPv6 address to test" in gate(1, MUST_BE_BLOCKED=f"{ipv4}:443 [::ffff:{ipv4}]:443")
