"""A replica forwards a request about a run to the peer that has the run."""

import contextlib
import http.client
import http.server
import json
import resource
import socket
import subprocess
import threading

import pytest
from support import wait_until
from support.diode import Diode
from support.s3 import free_port
from support.serve import TOKEN, Server, send

RUN = "20260101-000000-0000000a"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
CONFIG = '[[output]]\nto = "results"\n'


@contextlib.contextmanager
def replica(diode, port, *flags):
    token = diode.write("token", TOKEN)
    config = diode.write("a.toml", CONFIG)
    log_path = diode.cwd / "log"
    flags = [f"--control=127.0.0.1:{port}", f"--token-file={token}", f"--interpreter=a={config}", *flags]
    with open(log_path, "w") as log, diode.start("serve", *flags, stderr=log) as process:
        server = Server(process, log_path)
        server.wait_for("ready")
        server.control = server.wait_for("listening")["control"]
        yield server


def beside(diode, name):
    """The same user on another host, with a state of its own."""
    folder = diode.cwd.parent / name
    folder.mkdir()
    return Diode(diode.binary, folder, diode.env["AWS_ENDPOINT_URL"], diode.user)


def start(server):
    return server.ask("POST", "/v1/runs", {"interpreter": "a"}).json()["run"]


def execute(server, run, code, **headers):
    return server.ask("POST", f"/v1/runs/{run}/exec", {"language": "python", "code": code}, **headers)


def test_a_conversation_is_reached_through_any_replica(anyone):
    ports = [free_port(), free_port()]
    peers = [f"--peer=http://127.0.0.1:{port}" for port in ports]
    with replica(anyone, ports[0], *peers) as owner, replica(beside(anyone, "b"), ports[1], *peers) as other:
        run = start(owner)
        assert execute(owner, run, "count = 0").status == 200
        for count, server in enumerate([other, owner, other], 1):
            assert execute(server, run, "count += 1; print(count)").json()["stdout"] == f"{count}\n"
        # The control: a request that has been forwarded once goes no further.
        assert execute(other, run, "count += 1", s3diode_forwarded="1").status == 404
        assert execute(other, run, "count += 1", token="a-wrong-token-of-some-length").status == 401
        assert execute(other, RUN, "count += 1").status == 404
        assert execute(other, run, "print(count, file=open('/out/n', 'w'), flush=True)").status == 200
        assert other.ask("POST", f"/v1/runs/{run}/release", {}).json()["state"] == "released"
        assert anyone.files("results") == {"n": b"3\n"}

        never_asked_for = start(owner)
        own = start(other)
        owner.process.kill()
        owner.process.wait()
        for lost in (run, never_asked_for):
            answer = execute(other, lost, "1")
            assert (answer.status, answer.getheader("Retry-After")) == (503, "1")
        assert execute(other, own, "1").status == 200
        assert TOKEN not in other.log_path.read_text()


def certificate(diode, name, address):
    """A certificate for this address from a new CA, as flags for the control port, and the CA's file."""
    files = {kind: diode.cwd / f"{name}.{kind}" for kind in ("ca", "ca-key", "crt", "key")}
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split()
    authority = ["-subj", f"/CN={name}", "-keyout", files["ca-key"], "-out", files["ca"]]
    leaf = ["-subj", "/CN=leaf", "-keyout", files["key"], "-out", files["crt"]]
    leaf += ["-CA", files["ca"], "-CAkey", files["ca-key"], "-addext", f"subjectAltName=IP:{address}"]
    for arguments in (authority, [*leaf, "-addext", "basicConstraints=CA:FALSE"]):
        subprocess.run([*make, *arguments], check=True, capture_output=True)
    return [f"--control-tls-cert={files['crt']}", f"--control-tls-key={files['key']}"], files["ca"]


@pytest.mark.parametrize("address, status", [("127.0.0.1", 404), ("127.0.0.2", 503)])
def test_a_peer_is_trusted_only_under_its_name_and_by_the_ca_file(diode, address, status):
    """404 takes the peer's word that it has no such run."""
    flags, right_ca = certificate(diode, "right", address)
    _, wrong_ca = certificate(diode, "wrong", address)
    trusted = diode.write("trusted", wrong_ca.read_bytes())
    with replica(beside(diode, "b"), 0, *flags) as peer:
        with replica(diode, 0, f"--peer=https://{peer.control}", f"--peer-ca={trusted}") as server:
            assert server.ask("GET", f"/v1/runs/{RUN}").status == 503
            assert "certificate" in server.wait_for("peer unavailable")["error"]
            trusted.write_bytes(right_ca.read_bytes())
            assert server.ask("GET", f"/v1/runs/{RUN}").status == status


@pytest.mark.parametrize(
    "flags, complaint",
    [
        (["--peer=http://192.0.2.1:7734"], "in clear"),
        (["--peer=http://localhost:7734"], "in clear"),
        (["--peer=https://127.0.0.1:7734"], "--peer-ca"),
        (["--peer=https://127.0.0.1:7734", "--peer-ca=token"], "holds no certificate"),
        (["--peer=http://127.0.0.1:7734/path"], "not the URL"),
        (["--peer=http://user@127.0.0.1:7734"], "not the URL"),
        (["--peer=http://127.0.0.1:7734"] * 65, "more than 64"),
    ],
)
def test_a_peer_that_is_unsafe_or_malformed_stops_the_start(diode, flags, complaint):
    diode.write("token", TOKEN)
    common = ["--listen=127.0.0.1:0", "--control=127.0.0.1:0", "--token-file=token"]
    done = diode("serve", *common, *flags, status=None)
    assert done.returncode != 0 and complaint in done.stderr


class Recorder(http.server.BaseHTTPRequestHandler):
    """A peer that has every run, and lets the test answer each forwarded request."""

    protocol_version = "HTTP/1.1"

    def do_HEAD(self):
        self.server.questions.append(self.path)
        self.send_response(204 if self.server.is_replica else 404)
        if self.server.is_replica:
            self.send_header("S3diode-Has-Run", "yes")
        self.end_headers()

    def do_POST(self):
        self.server.requests.append(self)
        self.close_connection = True
        self.server.answer(self)

    def log_message(self, *_):
        pass


def echo(request):
    body = request.rfile.read(int(request.headers["Content-Length"]))
    request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


@contextlib.contextmanager
def recorder():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as peer:
        peer.questions = []
        peer.requests = []
        peer.is_replica = True
        peer.answer = echo
        peer.url = f"http://127.0.0.1:{peer.server_port}"
        threading.Thread(target=peer.serve_forever, args=[0.01], daemon=True).start()
        yield peer
        peer.shutdown()


@pytest.fixture
def pair(diode):
    """A replica and its peer. Another peer is down, and the environment names a proxy."""
    with recorder() as peer, recorder() as proxy, socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        diode.env |= dict.fromkeys(["HTTP_PROXY", "http_proxy", "ALL_PROXY"], proxy.url)
        with replica(
            diode, 0, f"--peer=http://127.0.0.1:{down.getsockname()[1]}", f"--peer={peer.url}"
        ) as one:
            yield one, peer
        assert proxy.questions + proxy.requests == []


def test_a_request_arrives_as_it_was_sent_and_only_with_a_token(pair):
    server, peer = pair
    path = f"/v1/runs/{RUN}/files/a/../%2e%2e/b%20c?x=%7e&y"
    assert send(server.control, "POST", path, b"body").status == 401
    assert peer.questions + peer.requests == []

    headers = BEARER | {"Host": "service.example:7734", "X-Amz-Date": "a  b", "Keep-Alive": "timeout=1"}
    for _ in range(2):
        assert send(server.control, "POST", path, b"body", headers).body == b"body"
    assert peer.questions == [f"/v1/runs/{RUN}"]
    assert peer.requests[0].path == path
    assert {name.lower(): value for name, value in peer.requests[0].headers.items()} == {
        "host": "service.example:7734",
        "authorization": BEARER["Authorization"],
        "x-amz-date": "a  b",
        "accept-encoding": "identity",
        "content-length": "4",
        "s3diode-forwarded": "1",
    }


def test_a_handle_of_mcp_leads_to_the_owner(pair):
    server, peer = pair
    call = json.dumps({"method": "tools/call", "params": {"arguments": {"handle": f"{RUN}_secret"}}})
    assert server.ask("POST", "/mcp/a", call.encode()).body == call.encode()
    assert server.ask("POST", "/mcp/a", b"{}", s3diode_handle=f"{RUN}_secret").body == b"{}"
    for without_a_run in [b"{}", b"[", call.replace("_", "").encode()]:
        server.ask("POST", "/mcp/a", without_a_run)
    assert (peer.questions, len(peer.requests)) == ([f"/v1/runs/{RUN}"], 2)


def test_a_cancellation_of_mcp_goes_to_every_peer(pair):
    server, peer = pair
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}
    headers = {"accept": "application/json, text/event-stream", "content_type": "application/json"}
    assert server.ask("POST", "/mcp/a", cancel, mcp_session_id="mine", **headers).status == 202
    assert [request.headers["Mcp-Session-Id"] for request in peer.requests] == ["mine"]


def test_a_stopping_replica_drains_what_it_is_forwarding(diode):
    may_answer = threading.Event()
    with recorder() as peer, replica(diode, 0, f"--peer={peer.url}", "--drain=60s") as server:
        peer.answer = lambda request: may_answer.wait(60) and echo(request)
        with contextlib.closing(http.client.HTTPConnection(server.control, timeout=60)) as line:
            line.request("POST", f"/v1/runs/{RUN}/exec", b"late", BEARER)
            wait_until(lambda: peer.requests)
            server.process.terminate()
            server.wait_for("stopping")
            with pytest.raises(subprocess.TimeoutExpired):
                server.process.wait(1)
            may_answer.set()
            assert line.getresponse().read() == b"late"
        assert server.process.wait(30) == 0


def test_both_bodies_are_streamed_and_a_hang_up_reaches_the_owner(pair):
    server, peer = pair
    seen = []

    def converse(request):
        seen.append(request.rfile.read(5))
        seen.append(request.rfile.read(5))
        request.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nearly\r\n")
        seen.append(request.rfile.read())

    peer.answer = converse
    with contextlib.closing(http.client.HTTPConnection(server.control, timeout=60)) as line:
        line.request("POST", f"/v1/runs/{RUN}/exec", b"first", BEARER | {"Content-Length": "10"})
        wait_until(lambda: seen == [b"first"])
        line.send(b"later")
        with line.getresponse() as answer:
            assert answer.read(5) == b"early"
    wait_until(lambda: seen == [b"first", b"later", b""])

    # The same holds before the owner has begun its answer.
    peer.answer = lambda request: seen.append(request.rfile.read())
    with contextlib.closing(http.client.HTTPConnection(server.control, timeout=60)) as line:
        line.request("POST", f"/v1/runs/{RUN}/exec", b"silent", BEARER)
        wait_until(lambda: len(peer.requests) == 2)
    wait_until(lambda: seen[-1] == b"silent")


def test_a_request_is_never_sent_twice_or_elsewhere(pair):
    server, peer = pair
    peer.answer = lambda request: request.rfile.read(int(request.headers["Content-Length"]))
    answer = execute(server, RUN, "1")
    assert answer.status == 502 and "may have taken effect" in answer.json()["help"]

    def answering(text):
        def answer(request):
            request.rfile.read(int(request.headers["Content-Length"]))
            request.wfile.write(text.encode())

        return answer

    peer.answer = answering(f"HTTP/1.1 307 Moved\r\nLocation: {peer.url}/\r\nContent-Length: 0\r\n\r\n")
    assert execute(server, RUN, "1").status == 307
    peer.answer = answering("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n")
    with pytest.raises(http.client.HTTPException):
        execute(server, RUN, "1")
    assert len(peer.requests) == 3


def test_the_404_of_something_that_is_no_replica_is_not_a_no(diode):
    with recorder() as peer, replica(diode, 0, f"--peer={peer.url}") as server:
        peer.is_replica = False
        assert execute(server, RUN, "1").status == 503
        assert (len(peer.questions), peer.requests) == (1, [])


def test_the_operator_can_allow_plain_http_to_a_name(diode):
    with recorder() as peer:
        url = f"http://localhost:{peer.server_port}"
        with replica(diode, 0, f"--peer={url}", "--allow-plain-control") as server:
            assert execute(server, RUN, "1").status == 200


def test_a_tenant_has_only_so_many_requests_forwarded_at_once(pair):
    server, peer = pair
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    peer.answer = lambda request: request.rfile.read()
    with contextlib.ExitStack() as stack:
        for count in range(1, 513):
            line = stack.enter_context(contextlib.closing(http.client.HTTPConnection(server.control)))
            line.request("POST", f"/v1/runs/{RUN}/exec", b"", BEARER)
            # More at once would overflow the recorder's backlog.
            if count % 4 == 0:
                wait_until(lambda sent=count: len(peer.requests) == sent)
        assert execute(server, RUN, "1").status == 429
        peer.answer = echo
    wait_until(lambda: execute(server, RUN, "1").status == 200)
