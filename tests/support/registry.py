"""A small registry on the loopback, which records its requests.

It follows the pull endpoints of the OCI Distribution Specification 1.1, and the Token Authentication
Specification of the CNCF's Distribution.
"""

import base64
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "a-token"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle(self):
        # Tests kill clients, and send TLS to a plain port and the reverse.
        with contextlib.suppress(OSError):
            super().handle()

    def parse_request(self):
        self.server.first_bytes.append(self.raw_requestline[:4])
        return super().parse_request()

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command == "HEAD":
            return
        self.wfile.write(body[: len(body) // 2])
        if self.path.endswith(self.server.stalled):
            self.server.is_stalling.set()
            self.server.go_on.wait()
        self.wfile.write(body[len(body) // 2 :])

    def error(self, status, code, **headers):
        self.answer(status, json.dumps({"errors": [{"code": code}]}).encode(), **headers)

    def do_GET(self):
        registry = self.server
        registry.requests.append(f"{self.command} {self.path}")
        given = self.headers["Authorization"]
        basic = registry.login and "Basic " + base64.b64encode(registry.login.encode()).decode()
        if registry.status:
            return self.answer(registry.status)
        for part, act in registry.faults.items():
            if part in self.path:
                return act(self)
        if self.path.startswith("/token?"):
            if basic and given != basic:
                return self.error(401, "UNAUTHORIZED")
            return self.answer(200, json.dumps({"token": TOKEN}).encode())
        if registry.scheme == "Bearer" and given != f"Bearer {TOKEN}":
            challenge = f'Bearer realm="{registry.realm}",service="test"'
            return self.error(401, "UNAUTHORIZED", WWW_Authenticate=challenge)
        if registry.scheme == "Basic" and given != basic:
            return self.error(401, "UNAUTHORIZED", WWW_Authenticate='Basic realm="test"')
        if self.path == "/v2/":
            return self.answer(200, b"{}")
        name = self.path.rpartition("/")[2]
        digest = registry.tags.get(name, name)
        if digest not in registry.blobs:
            return self.error(404, "MANIFEST_UNKNOWN" if "/manifests/" in self.path else "BLOB_UNKNOWN")
        self.answer(200, registry.blobs[digest], Docker_Content_Digest=digest)

    do_HEAD = do_GET


class Registry(ThreadingHTTPServer):
    """`scheme` is None, "Basic" or "Bearer", `login` is USER:PASSWORD, and `tls` is an `ssl.SSLContext`."""

    def __init__(self, scheme=None, login=None, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.scheme = scheme
        self.login = login
        self.host = f"127.0.0.1:{self.server_port}"
        self.realm = f"http://{self.host}/token"
        self.tags = {}
        self.blobs = {}
        self.requests = []
        self.first_bytes = []
        # If this is set, every request gets this status.
        self.status = None
        # A function in here answers each request whose path has its key in it.
        self.faults = {}
        # The blob with this digest stops half way, until `go_on` is set.
        self.stalled = "no digest"
        self.is_stalling = threading.Event()
        self.go_on = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.go_on.set()
        self.shutdown()
        self.server_close()

    def push(self, image, tag="latest"):
        """Returns the image's reference."""
        self.blobs.update(image.blobs)
        self.tags[tag] = image.digest
        return f"{self.host}/team/app:{tag}"
