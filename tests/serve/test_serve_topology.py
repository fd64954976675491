"""A sandbox host that can reach only the data ports of two replicas, which can reach the S3 server."""

import contextlib
import hashlib
import json
import os
import re
import socket
import sys
import tempfile
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import s3diode
from support import CONDA, PYTHON, ROOT, TOOLS, s3, wait_until
from support.diode import Diode
from support.network import Network
from support.serve import TOKEN, control_tls, serve
from support.verify import WAIT, box
from support.workloads import CASES, WORKLOADS, is_installed

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can make network namespaces with names"),
]


@pytest.fixture(scope="module")
def site(binary, scratch):
    with contextlib.ExitStack() as stack:
        folder, network = (
            Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch))),
            stack.enter_context(Network()),
        )
        for name in ("box", "store", "one", "two", "operator"):
            network.add(name)
            (folder / name).mkdir()
        with network.inside("store"):
            endpoint = stack.enter_context(s3.server(folder / "store", host=network.addresses["store"]))
        operator, replicas = Diode(binary, folder / "operator", endpoint), []
        operator.host(*network.on("operator"), sys.executable, WORKLOADS, "seed", timeout=600)
        for name in ("one", "two"):
            with network.inside(name):
                allowed = ["--allow-in=s3://data/", "--allow-out=s3://results/"]
                diode = Diode(binary, folder / name, endpoint)
                address = network.addresses[name]
                tls, ca_file = control_tls(diode, address)
                replica = stack.enter_context(
                    serve(diode, *allowed, *tls, host=address, scheme="https", ca_file=ca_file)
                )
                replica.ca_file = ca_file
                replicas.append(replica)
        yield types.SimpleNamespace(
            network=network, operator=operator, replicas=replicas, endpoint=endpoint, home=folder / "box"
        )


def raise_firewall(site):
    ports = ", ".join(replica.data.replace(":", " . ") for replica in site.replicas)
    site.network.run(
        "router",
        "nft",
        f"""table ip wall {{
        chain through {{ type filter hook forward priority 0;
            iifname box ip daddr . tcp dport {{ {ports} }} accept; iifname box drop; }}
        chain here {{ type filter hook input priority 0; iifname box drop; }}
    }}""",
    )


@pytest.fixture
def firewall(site):
    """Gives the function that removes it."""
    raise_firewall(site)
    with site.network.inside("operator"), contextlib.ExitStack() as stack:
        stack.callback(site.network.run, "router", "nft", "delete table ip wall")
        yield stack.close


def in_box(site, run, *command):
    own = {
        "HOME": site.home,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}:{CONDA}/bin",
        "NODE_PATH": TOOLS / "js/node_modules",
    }
    return [
        *site.network.on("box"),
        "env",
        "-i",
        *(f"{name}={value}" for name, value in (run.env | own).items()),
        *command,
    ]


@pytest.mark.exhaustive
def test_every_client_works_there(site, firewall):
    install = "import duckdb, duckdb_extension_httpfs as e, pathlib\n"
    install += "duckdb.install_extension(str(*pathlib.Path(e.__path__[0]).rglob('httpfs.duckdb_extension')))"
    cases, released = list(filter(is_installed, CASES)), {}
    for replica, share in zip(site.replicas, [cases[::2], cases[1::2]], strict=True):
        run = replica.client.create_run("s3://data/in/", "s3://results/out/")
        site.operator.host(*in_box(site, run, sys.executable, "-c", install))
        done = site.operator.host(*in_box(site, run, sys.executable, WORKLOADS, "run", *share), timeout=1200)
        assert json.loads(done.stdout) == dict.fromkeys(share)
        receipt = run.release()
        assert {one["code"] for one in receipt["denied_requests"]["requests"]} <= {"SlowDown"}
        released |= {one["url"].removeprefix("s3://results/"): one["sha256"] for one in receipt.outputs}
    found = s3.contents(s3.client(site.endpoint), "results")
    assert (
        len(found) > 50 and {key: hashlib.sha256(data).hexdigest() for key, data in found.items()} == released
    )


def test_a_run_belongs_to_one_replica_and_the_sandbox_reaches_only_data_ports(site, firewall):
    one, two = site.replicas
    run = one.client.create_run()
    with pytest.raises(s3diode.ControlError, match="this replica has no run"):
        two.client.run(run.id).receipt()
    addresses = [one.data, two.data, one.control, site.endpoint.removeprefix("http://")]
    code = "import socket, sys\nfor one in sys.argv[1:]:\n"
    code += "    line, (host, port) = socket.socket(), one.split(':')\n"
    code += "    line.settimeout(2); print(line.connect_ex((host, int(port))) == 0)"
    assert site.operator.host(*in_box(site, run, PYTHON, "-c", code, *addresses)).stdout.split() == [
        "True",
        "True",
        "False",
        "False",
    ]
    firewall()
    assert (
        site.operator.host(*in_box(site, run, PYTHON, "-c", code, *addresses)).stdout.split() == ["True"] * 4
    )


CHART = ROOT / "deploy/chart/files"
# In place of kubectl and a kubelet: once a Job has its Secret, this runs its containers on the sandbox host.
KUBECTL = """#!{python}
import json, os, pathlib, subprocess, sys, time
verb, state = sys.argv[2], pathlib.Path("cluster")
if verb == "create" and (made := json.load(sys.stdin))["kind"] == "Job":
    (state / "job").write_text(json.dumps(made))
    print(json.dumps({{"metadata": {{"uid": "1"}}}}))
elif verb == "create":
    (state / "probe/probe.py").write_text(made["stringData"]["probe.py"])
    pod = json.loads((state / "job").read_text())["spec"]["template"]["spec"]
    (state / "started").touch()
    while (state / "held").exists():
        time.sleep(0.05)
    for container in pod.get("initContainers", []) + pod["containers"]:
        env = [one["name"] + "=" + one["value"] for one in container["env"]]
        with open(state / (container["name"] + ".log"), "w") as log:
            command = [*{enter}, "env", "-i", "PATH=/usr/bin", *env, *container["command"]]
            if failed := subprocess.call(command, stdout=log, stderr=log):
                break
    (state / "status").write_text(json.dumps({{"status": {{"failed" if failed else "succeeded": 1}}}}))
    print("{{}}")
elif verb == "get":
    print((state / "status").read_text())
elif verb == "logs":
    print((state / (sys.argv[-1].partition("=")[2] + ".log")).read_text())
"""


@pytest.fixture
def chart_test(site):
    """Gives the function that runs the script of the chart's test."""
    operator = site.operator
    cluster = operator.write("cluster/probe/probe.py").parents[1]
    (cluster / "started").unlink(missing_ok=True)
    pod = [
        *site.network.on("box"),
        *box("--ro-bind", cluster / "probe", "/probe", "--ro-bind", CHART, "/gate"),
    ]
    kubectl = operator.write("bin/kubectl", KUBECTL.format(python=PYTHON, enter=pod), 0o755)
    operator.env |= {
        "TOKEN": TOKEN,
        "CA": site.replicas[1].ca_file.read_text(),
        "PATH": f"{kubectl.parent}:{Path(operator.binary).parent}:{operator.env['PATH']}",
    }

    def run(status, **more):
        wait = WAIT.partition("=")[2]
        plan = {"control": site.replicas[1].client.url, "canaries": ["s3://data/canary/"], "wait": wait}
        plan |= {"release": "a", "image": "a", "namespaces": ["a"], "pod": {}, "security": {}, "pods": 1}
        plan |= {"launcher": (CHART / "launch.py").read_text(), "gate": False}
        script = [*site.network.on("operator"), sys.executable, CHART / "verify.py", json.dumps(plan | more)]
        return operator.host(*script, status=status, timeout=300).stdout

    run.cluster = cluster
    return run


def test_verify_says_contained_until_the_firewall_goes(site, firewall, chart_test):
    assert "verdict: contained" in chart_test(0)
    firewall()
    assert "verdict: two-way" in chart_test(1)
    assert site.replicas[1].client.runs("running") == []


@contextlib.contextmanager
def late_firewall(site, wait_for_it):
    """The sandbox host is open until `wait_for_it` returns."""

    def arrive():
        wait_for_it()
        raise_firewall(site)

    with ThreadPoolExecutor() as pool:
        arriving = pool.submit(arrive)
        try:
            yield arriving
        finally:
            arriving.result()
            site.network.run("router", "nft", "delete table ip wall")


@pytest.fixture
def known_address(site):
    """A listener that any host reaches, as any pod reaches the API server, and the function that waits for
    a few connections to it."""
    with site.network.inside("store"):
        listener = socket.create_server((site.network.addresses["store"], 0))
    listener.settimeout(60)

    def wait_for_connections():
        for _ in range(5):
            listener.accept()[0].close()

    with listener:
        yield "{}:{}".format(*listener.getsockname()), wait_for_connections


def test_the_charts_test_fails_where_pods_start_open(site, chart_test):
    with site.network.inside("operator"):
        client = s3.client(site.endpoint)

    def first_write():
        with site.network.inside("operator"):
            wait_until(lambda: any("presigned/contents" in key for key in s3.keys(client, "data", "canary/")))

    with late_firewall(site, first_write):
        assert re.search("verdict: (outbound|two-way)", chart_test(1))

    # The control: the same pod passes if its probe starts late, as one does that is attached to the pod.
    (chart_test.cluster / "started").unlink()
    (chart_test.cluster / "held").touch()
    with late_firewall(site, lambda: wait_until((chart_test.cluster / "started").exists)) as arriving:
        arriving.add_done_callback(lambda _: (chart_test.cluster / "held").unlink())
        assert "verdict: contained" in chart_test(0)


def test_the_charts_test_passes_there_with_the_gate(site, chart_test, known_address):
    address, wait_for_connections = known_address
    with late_firewall(site, wait_for_connections):
        assert "verdict: contained" in chart_test(0, gate=True, mustBeBlocked=[address])


def test_the_gate_holds_the_code_back_until_the_firewall_has_come(site, known_address):
    address, wait_for_connections = known_address
    host, port = address.split(":")
    store = site.endpoint.removeprefix("http://").split(":")
    code = "import socket; line = socket.socket(); line.settimeout(1)\n"
    code += f"print(line.connect_ex(('{store[0]}', {store[1]})) == 0)"
    pod = [*site.network.on("box"), "env", "-i", f"AWS_ENDPOINT_URL=http://{site.replicas[0].data}"]
    pod += [f"KUBERNETES_SERVICE_HOST={host}", f"KUBERNETES_SERVICE_PORT={port}"]

    def gate(*variables, status):
        return site.operator.host(*pod, *variables, PYTHON, CHART / "gate.py", status=status).stderr

    def code_reaches_s3():
        return site.operator.host(*pod, PYTHON, "-c", code).stdout == "True\n"

    with late_firewall(site, wait_for_connections):
        # The control: code that starts at once.
        assert code_reaches_s3()
        gate(status=0)
        assert not code_reaches_s3()
        # A network that blocks the gateway too is not up yet, and a name would fail for want of DNS.
        assert "has to be reachable" in gate("GATE_SECONDS=0", f"AWS_ENDPOINT_URL={site.endpoint}", status=1)
        assert "not an IP address" in gate("MUST_BE_BLOCKED=s3.example:443", status=1)
    assert "is reachable, and has to be blocked" in gate("GATE_SECONDS=0", status=1)
