"""A proxy in front of the S3 server that records every request, and can tamper with any."""

import dataclasses
import http.client
import http.server
import re
import select
import socket
import threading
import time
import urllib.parse
from collections.abc import Iterable


@dataclasses.dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes
    # When it arrived, by the wall clock.
    arrived: float = dataclasses.field(default_factory=time.time, compare=False, repr=False)

    @property
    def key(self):
        # A client that knows it is talking to a proxy sends the whole URL.
        path = re.sub(r"^https?://[^/]*", "", self.target).partition("?")[0]
        return urllib.parse.unquote(path).split("/", 2)[-1]

    @property
    def is_listing(self):
        return "list-type" in self.target


@dataclasses.dataclass
class Response:
    status: int
    headers: dict
    body: bytes
    # The connection breaks after this many bytes of the body.
    cut_at: int | None = None
    # These are sent before the body, each as soon as it is made. The content-length has to count them.
    first_pieces: Iterable[bytes] = ()


def error(status, code, message="Injected.", **headers):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
    return Response(status, {"content-length": str(len(body)), **headers}, body)


def splice(client, address):
    """Copies both ways between a connection and HOST:PORT, until either end closes."""
    host, _, port = address.rpartition(":")
    with socket.create_connection((host, int(port))) as server:
        while True:
            source = select.select([client, server], [], [])[0][0]
            if not (data := source.recv(1 << 16)):
                return
            (server if source is client else client).sendall(data)


class Proxy(http.server.ThreadingHTTPServer):
    """`tamper(request)` gives the response to send, or None to have the request forwarded."""

    request_queue_size = 256

    def __init__(self, upstream, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream = urllib.parse.urlsplit(upstream).netloc
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.requests, self.connections = [], 0
        self.open_connections = set()
        self.tamper = lambda request: None
        # Whether CONNECT is allowed. A tunnel leads to the S3 server, whatever was asked for.
        self.opens_tunnels = lambda headers: False
        self.status_without_tunnel = 403
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()

    def verify_request(self, request, address):
        self.connections += 1
        self.open_connections.add(request)
        return True

    def close_request(self, request):
        self.open_connections.discard(request)
        super().close_request(request)

    def handle_error(self, request, address):
        """Clients that are killed or interrupted hang up, and that is no fault."""

    def take(self):
        """The requests since the last call."""
        taken, self.requests = self.requests, []
        return taken

    def forward(self, request):
        connection = http.client.HTTPConnection(self.upstream, timeout=120)
        try:
            headers = {name: value for name, value in request.headers.items() if name != "expect"}
            connection.request(request.method, request.target, request.body, headers)
            answer = connection.getresponse()
            headers, body = {name.lower(): value for name, value in answer.getheaders()}, answer.read()
        finally:
            connection.close()
        for name in ("transfer-encoding", "connection"):
            headers.pop(name, None)
        return Response(answer.status, {"content-length": str(len(body)), **headers}, body)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def body(self, headers):
        if headers.pop("transfer-encoding", None) != "chunked":
            return self.rfile.read(int(headers.get("content-length", 0)))
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2])
        return b"".join(chunks)

    def relay(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, self.body(headers))
        self.server.requests.append(request)
        response = self.server.tamper(request) or self.server.forward(request)
        self.send_response_only(response.status)
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            for piece in response.first_pieces:
                self.wfile.write(piece)
            self.wfile.write(response.body[: response.cut_at])
        self.close_connection |= response.cut_at is not None

    def do_CONNECT(self):
        is_allowed = self.server.opens_tunnels(self.headers)
        self.send_response_only(200 if is_allowed else self.server.status_without_tunnel)
        self.end_headers()
        self.close_connection = True
        if is_allowed:
            splice(self.connection, self.server.upstream)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
