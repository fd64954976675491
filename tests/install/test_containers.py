"""The Dockerfile, the Compose files and the chart with running containers, all on one node.

The base images and the network plugin are stand-ins. MinIO, on the node's address, stands for S3.
"""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

import botocore.config
import pytest
from support import BINARY, marker, s3, stand_in_images, wait_until
from support.agentcore import AWS, Session, texts
from support.cluster import Cluster, Namespace
from support.deployed import COPY, REACH, Compose, Release, aws_environment, interpreter_file
from support.node import ADDRESS, Node, needs_node
from support.policy_stand_in import LATE, NONE, PolicyStandIn

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive, needs_node, s3.needs_minio]
# What the daemons would set for the whole machine, if they could.
MACHINE_SETTINGS = [
    "vm/overcommit_memory",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
]


def state_of_machine():
    settings = [Path("/proc/sys", name).read_text() for name in MACHINE_SETTINGS]
    commands = [["nft", "--stateless", "list", "ruleset"], ["ip", "route"]]
    return settings + [subprocess.run(command, capture_output=True).stdout for command in commands]


@pytest.fixture(scope="module")
def node(scratch):
    """The tests run on the node's network, and so have no route out either."""
    before = state_of_machine()
    with tempfile.TemporaryDirectory(dir=scratch) as folder, Node(Path(folder)) as node:
        node.boot()
        stand_in_images.build_stand_ins(node)
        stand_in_images.build_images(node)
        with node.on_its_network():
            yield node
    assert state_of_machine() == before


@pytest.fixture(scope="module")
def store(node):
    """The URL of S3."""
    with s3.server(node.folder, host=ADDRESS) as endpoint:
        yield endpoint


def bucket_with_input(store):
    bucket = s3.Bucket(s3.client(store))
    bucket.put("in/a", b"input")
    return bucket


def test_the_dockerfile_gives_cargo_every_source_of_the_binary(node):
    """The stand-in for Rust's image compiles nothing, but cargo has listed the files that it really read."""
    sources = BINARY.with_suffix(".d").read_text().split()[1:]
    [main] = [source for source in sources if source.endswith("/crates/cli/src/main.rs")]
    clone = main.removesuffix("crates/cli/src/main.rs")
    needed = {os.path.relpath(source, clone) for source in sources}
    needed = {path for path in needed if not path.startswith("target/")}
    needed |= {"Cargo.toml", "Cargo.lock", "fuzz/Cargo.toml"}
    stand_in_images.build(node, "compiled", "/project", "--target=build")
    given = node.run("docker", "run", "--rm", "--network=none", "compiled", "cat", "/given-to-cargo").stdout
    assert len(needed) > 100 and needed - set(map(os.path.normpath, given.splitlines())) == set()


def test_no_image_with_the_binary_runs_as_root(node):
    for image in ("s3diode", "s3diode-interpreter", "s3diode-verify"):
        run = ["docker", "run", "--rm", "--network=none", "--entrypoint=sh", image]
        assert node.run(*run, "-c", "id -u; s3diode --version").stdout.split()[:2] == ["65532", "s3diode"]


# It prints its address, and then whatever reaches it before a line on its standard input.
LISTEN = """
import select, socket, sys
tcp = socket.create_server(("", 9000))
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.bind(("", 9000))
print(socket.create_connection(("172.30.0.2", 7733)).getsockname()[0], flush=True)
sys.stdin.readline()
print(len(select.select([tcp, udp], [], [], 0)[0]), "172.30.0.1" in open("/proc/net/arp").read())
"""
CALL = """
import contextlib, socket, sys
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
for address in (sys.argv[1], "172.30.0.255"):
    with contextlib.suppress(OSError):
        udp.sendto(b"hello", (address, 9000))
with contextlib.suppress(OSError):
    socket.create_connection((sys.argv[1], 9000), 2)
"""


class TestCompose:
    @pytest.fixture(scope="class")
    @classmethod
    def gateway(cls, node, store):
        bucket = bucket_with_input(store)
        env = aws_environment(store) | {"ALLOW_IN": f"{bucket}/in/", "ALLOW_OUT": f"{bucket}/out/"}
        with Compose(node, "compose.yaml", env) as compose:
            compose.bucket = bucket
            compose.sandbox = compose.folder / "sandbox"
            yield compose

    def test_a_job_is_released_and_its_sandbox_is_contained(self, node, store, gateway):
        bucket = gateway.bucket
        request = {"input": [{"from": f"{bucket}/in/"}], "output": [{"to": f"{bucket}/out/"}]}
        _, run = gateway.ask("POST", "/v1/runs", request)
        sandbox = [gateway.sandbox, *(f"--env={name}={value}" for name, value in run["env"].items())]
        node.run(*sandbox, input=COPY, env=gateway.env)
        addresses = ["172.30.0.2:7733", "172.30.1.2:7734", "172.30.0.1:9", store.removeprefix("http://")]
        reached = node.run(*sandbox, "--", "python3", "-c", REACH, *addresses, env=gateway.env).stdout
        assert reached.split() == addresses[:1]

        node.run("cp", node.shared / "rust/s3diode", "/usr/bin")
        verify = ["s3diode", "verify", f"--canary={bucket}/canary/", "--wait=15s", "--format=json", "--"]
        assert json.loads(node.run(*verify, *sandbox, env=gateway.env).stdout)["verdict"] == "contained"
        assert gateway.ask("POST", f"/v1/runs/{run['run']}/release")[1]["state"] == "released"
        assert bucket.contents("out/") == {"out/copy": b"input"}
        node.run(gateway.sandbox, input="raise SystemExit(7)", env=gateway.env, status=7)
        assert node.run("docker", "ps", "--all", "--quiet", "--filter=name=s3diode-sandbox").stdout == ""

    def test_a_signal_ends_a_sandbox_whose_code_goes_on(self, node, gateway):
        endless = "import time; print('started', flush=True); time.sleep(9999)"
        script = """
            log=$(mktemp)
            "$@" >"$log" &
            until [ -s "$log" ]; do sleep 0.2; done
            kill $!
            wait $!
        """
        sandbox = [gateway.sandbox, "--", "python3", "-c", endless]
        node.run("sh", "-c", script, "sh", *sandbox, env=gateway.env, status=130, timeout=120)
        assert node.run("docker", "ps", "--all", "--quiet", "--filter=name=s3diode-sandbox").stdout == ""

    @pytest.mark.parametrize("has_firewall, heard", [(True, "0 False"), (False, "2 True")])
    def test_sandboxes_cannot_reach_each_other(self, node, gateway, has_firewall, heard):
        """The control starts them on the same network, without a firewall each."""
        bare = [
            "docker",
            "run",
            "--rm",
            "-i",
            "--cap-drop=ALL",
            "--network=s3diode_sandboxes",
            "s3diode-verify",
        ]
        python = [gateway.sandbox, "--", "python3", "-c"] if has_firewall else [*bare, "python3", "-c"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with node.popen(*python, LISTEN, env=gateway.env, **pipes) as listener:
            address = listener.stdout.readline().strip()
            assert address.startswith("172.30.0.")
            node.run(*python, CALL, address, env=gateway.env)
            assert listener.communicate("\n", 300)[0].strip() == heard


def test_compose_hosts_an_interpreter(node, store):
    bucket = bucket_with_input(store)
    config = node.shared / "interpreter.toml"
    config.write_text(interpreter_file(bucket))
    env = aws_environment(store) | {"INTERPRETER_CONFIG": str(config)}
    with Compose(node, "compose.interpreter.yaml", env) as compose:
        run = compose.ask("POST", "/v1/runs", {"interpreter": "default"})[1]["run"]
        command = {"language": "python", "code": COPY + look_around(store)}
        assert compose.ask("POST", f"/v1/runs/{run}/exec", command)[1]["stdout"] == "[]\n"
        assert compose.ask("POST", f"/v1/runs/{run}/release")[1]["state"] == "released"
    assert bucket.contents("out/") == {f"out/{run}/copy": b"input"}


def look_around(store):
    """Code that prints S3's address if it can reach S3, and then the server's files that it sees."""
    return f"""
import os, sys
sys.argv = ["", {store.removeprefix("http://")!r}]
{REACH}
print(list(filter(os.path.exists, ["/run/secrets", "/run/interpreters", "/var/lib/s3diode"])))
"""


@pytest.fixture(scope="module")
def cluster(node):
    cluster = Cluster(node)
    cluster.start()
    return cluster


@pytest.fixture(scope="module")
def plugin(cluster):
    with PolicyStandIn(cluster) as plugin:
        yield plugin


@contextlib.contextmanager
def release_in(cluster, store, standard):
    release = Release(Namespace(cluster, marker(), standard), store, bucket_with_input(store))
    yield release
    release.uninstall()


class TestGatewayAlone:
    @pytest.fixture(scope="class")
    @classmethod
    def chart(cls, cluster, plugin, store):
        with release_in(cluster, store, "restricted") as chart:
            places = {"allowIn": [f"{chart.bucket}/in/"], "allowOut": [f"{chart.bucket}/out/"]}
            chart.install(image="s3diode:test", replicas=1, **places)
            yield chart

    def new_run(self, chart):
        output = {"to": f"{chart.bucket}/out/{{run}}/"}
        status, run = chart.ask(
            "POST", "/v1/runs", {"input": [{"from": f"{chart.bucket}/in/"}], "output": [output]}
        )
        assert status == 201, run
        return run

    def test_the_example_job_reaches_only_the_data_port_and_outlives_a_killed_replica(self, chart, store):
        run = self.new_run(chart)
        data = run["env"]["AWS_ENDPOINT_URL"].removeprefix("http://")
        addresses = [data, data.replace(":7733", ":7734"), store.removeprefix("http://")]
        has_succeeded, log = chart.run_job(chart.example_job(run["env"], COPY + REACH, *addresses))
        assert has_succeeded and log.splitlines() == ["the network policy is in force", data]

        chart.kill(0)
        chart.wait_for(0)
        assert chart.ask("GET", f"/v1/runs/{run['run']}")[1]["state"] == "held"
        assert chart.ask("POST", f"/v1/runs/{run['run']}/release")[1]["state"] == "released"
        assert chart.bucket.contents(f"out/{run['run']}/") == {f"out/{run['run']}/copy": b"input"}

    def test_helm_test_passes_only_with_enforcement(self, chart, plugin):
        has_passed, report = chart.helm_test()
        assert has_passed and "contained" in report, report
        # The gate would wait for two minutes, and then fail the pod. The next test shows that.
        chart.require_gate(False)
        try:
            with plugin.being(NONE):
                has_passed, report = chart.helm_test()
        finally:
            chart.require_gate(True)
        assert not has_passed and "two-way" in report, report

    def test_without_enforcement_the_code_never_starts(self, chart, plugin):
        job = chart.example_job(self.new_run(chart)["env"] | {"GATE_SECONDS": "2"}, "print('running')")
        with plugin.being(NONE):
            has_succeeded, log = chart.run_job(job)
        assert not has_succeeded and "the code is not started" in log and "running" not in log

    def test_a_pod_that_starts_open_runs_no_code_until_its_policy_has_arrived(self, chart, plugin, store):
        s3_address = store.removeprefix("http://")
        env = self.new_run(chart)["env"]
        without_gate = chart.example_job(env, REACH, s3_address)
        del without_gate["spec"]["template"]["spec"]["initContainers"]
        with plugin.being(LATE, delay=10):
            assert chart.run_job(chart.example_job(env, REACH, s3_address)) == (
                True,
                "the network policy is in force\n",
            )
            has_passed, report = chart.helm_test()
            assert has_passed and "contained" in report, report
            # That verdict holds for every sandbox, because the cluster takes none without the gate.
            with pytest.raises(AssertionError, match="could start before its NetworkPolicy"):
                chart.run_job(without_gate)

        # The control: without the requirement such a pod reaches S3, and the chart's test says so.
        chart.require_gate(False)
        try:
            with plugin.being(LATE, delay=10):
                assert chart.run_job(without_gate) == (True, f"{s3_address}\n")
                has_passed, report = chart.helm_test()
        finally:
            chart.require_gate(True)
        assert not has_passed and "outbound" in report.replace("two-way", "outbound"), report


TENANTS = '[[tenant]]\nname = "sales"\ntoken_file = "sales.token"\ninterpreters = ["sales"]\n'
FIRST_TOKEN = "the-first-token-of-sales"


class TestInterpreters:
    @pytest.fixture(scope="class")
    @classmethod
    def chart(cls, cluster, plugin, store):
        with release_in(cluster, store, "privileged") as chart:
            chart.namespace.set_secret("tenants", {"tenants.toml": TENANTS, "sales.token": FIRST_TOKEN})
            interpreters = {"sales": interpreter_file(chart.bucket)}
            chart.install(
                image="s3diode-interpreter:test", interpreters=interpreters, tenantsSecret="tenants"
            )
            yield chart

    def test_a_conversation_is_contained_and_reaches_its_owner_from_anywhere(self, chart, store):
        run = chart.converse(replica=0)
        assert chart.execute(run, COPY + look_around(store) + "count = 0", replica=1)["stdout"] == "[]\n"
        for count, replica in enumerate([0, 1, None, None, None, None], 1):
            assert chart.execute(run, "count += 1; print(count)", replica=replica)["stdout"] == f"{count}\n"
        assert chart.ask("POST", f"/v1/runs/{run}/release", replica=1)[1]["state"] == "released"
        assert chart.bucket.contents(f"out/{run}/") == {f"out/{run}/copy": b"input"}
        assert chart.ask("GET", "/v1/runs/20260101-000000-00000000", replica=1)[0] == 404

    def test_agentcores_client_needs_only_the_services_url(self, chart, tmp_path):
        """Each new client has a connection of its own, which the service gives to either replica."""
        ca_file = tmp_path / "ca.crt"
        ca_file.write_text(chart.ca)

        def client(replica=None):
            url = f"https://{chart.name_of(replica)}:7734"
            config = botocore.config.Config(retries={"total_max_attempts": 1}, proxies={})
            return AWS.client("bedrock-agentcore", endpoint_url=url, verify=str(ca_file), config=config)

        with chart.names_resolved(), Session(client(), "sales") as session:
            session.python("count = 0")
            for count, replica in enumerate([0, 1, None, None, None, None], 1):
                session.client = client(replica)
                assert texts(session.python("count += 1; print(count)"))[0].strip() == str(count)

    def test_the_server_has_no_capability_and_is_nobody_on_the_node(self, chart):
        script = "grep -e CapBnd -e NoNewPrivs /proc/1/status; cat /proc/1/uid_map; id -u"
        words = chart.namespace.kubectl("exec", "s3diode-0", "--", "sh", "-c", script).stdout.split()
        _, capabilities, _, no_new_privileges, _, first_id_on_node, _, user = words
        assert (int(capabilities, 16), no_new_privileges, user) == (0, "1", "65532")
        assert int(first_id_on_node) >= 65536

    @pytest.mark.parametrize(
        "setting, printed",
        [(None, "inside"), ("procMount", "mount proc"), ("seccompProfile", "new namespace")],
    )
    def test_each_privilege_is_needed(self, chart, setting, printed):
        """A pod like a replica's starts one sandbox. The node has no AppArmor."""
        pod = chart.namespace.get("statefulset", "s3diode")["spec"]["template"]["spec"]
        [container] = pod["containers"]
        container = {key: container[key] for key in ("name", "image", "env", "securityContext")}
        container["securityContext"].pop(setting, None)
        container["args"] = ["run", "--", "echo", "inside"]
        container["volumeMounts"] = [{"name": "state", "mountPath": "/var/lib/s3diode"}]
        pod |= {"containers": [container], "volumes": [{"name": "state"}], "restartPolicy": "Never"}
        spec = {"backoffLimit": 0, "template": {"spec": pod}}
        job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": marker()}, "spec": spec}
        has_succeeded, log = chart.run_job(job)
        assert has_succeeded == (setting is None) and printed in log, log

    def test_helm_test_probes_the_interpreter(self, chart, plugin):
        """A hosted sandbox has no network, so it needs no policy."""
        with plugin.being(NONE):
            has_passed, report = chart.helm_test()
        assert has_passed and "interpreter sales" in report and "contained" in report, report

    def test_a_tenants_token_rotates_without_a_restart(self, chart):
        run = chart.converse(replica=0, token=FIRST_TOKEN)
        chart.execute(run, "kept = 'still here'", token=FIRST_TOKEN)
        second_token = "the-second-token-of-sales"
        chart.namespace.set_secret("tenants", {"tenants.toml": TENANTS, "sales.token": second_token})
        for replica in (0, 1):
            wait_until(
                lambda at=replica: chart.ask("GET", "/v1/runs", replica=at, token=FIRST_TOKEN)[0] == 401, 300
            )
        assert chart.execute(run, "print(kept)", replica=1, token=second_token)["stdout"] == "still here\n"

    def test_a_conversation_goes_on_after_its_pod_is_killed(self, chart):
        run = chart.converse(replica=1)
        chart.execute(run, COPY + "open('notes', 'w').write('kept')", replica=0)
        chart.bucket.put("in/a", b"changed after the freeze")
        command = {"language": "python", "code": "1"}

        # While the owner is away, its conversation is not absent. A cordoned node keeps the new pod pending.
        chart.namespace.kubectl("cordon", "node")
        try:
            chart.kill(1)
            assert chart.ask("POST", f"/v1/runs/{run}/exec", command, replica=0)[0] == 503
        finally:
            chart.namespace.kubectl("uncordon", "node")
        chart.wait_for(1)
        wait_until(lambda: chart.ask("GET", f"/v1/runs/{run}", replica=0)[0] == 200, 300)

        code = f"print(open('notes').read(), open('/in/{chart.bucket.name}/in/a').read())"
        reply = chart.execute(run, code, replica=0)
        assert (reply["stdout"], reply["variables_lost"]) == ("kept input\n", True)
        assert chart.ask("POST", f"/v1/runs/{run}/release", replica=0)[1]["state"] == "released"
        assert chart.bucket.contents(f"out/{run}/") == {f"out/{run}/copy": b"input"}
