"""Freezing and releasing against a server that accepts 150 requests a second, and throttles the rest."""

import http.server
import json
import threading
import time
from pathlib import Path

from benchmarks import BINARY, empty, environment, measure, random_files

RATE = 150
#: How many requests the server accepts at once after a quiet time.
BURST = 15
OBJECTS = 1500
MODIFIED = "2020-01-01T00:00:00Z"


class Limited(http.server.ThreadingHTTPServer):
    """Its prefix in/ has OBJECTS objects of one byte. It drops what is uploaded."""

    request_queue_size = 256

    def __init__(self, delay: float) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.delay = delay
        self.lock = threading.Lock()
        self.tokens = float(BURST)
        self.refilled = time.monotonic()
        self.refused = 0

    def accepts(self) -> bool:
        with self.lock:
            now = time.monotonic()
            self.tokens = min(BURST, self.tokens + (now - self.refilled) * RATE)
            self.refilled = now
            if self.tokens < 1:
                self.refused += 1
                return False
            self.tokens -= 1
            return True


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Limited

    def answer(self) -> None:
        self.rfile.read(int(self.headers.get("content-length", 0)))
        status = 200
        if not self.server.accepts():
            status = 503
            body = "<Error><Code>SlowDown</Code></Error>"
        elif "list-type" in self.path:
            body = listing(OBJECTS if "prefix=in" in self.path else 0)
        else:
            body = "x" if self.command == "GET" else ""
        time.sleep(self.server.delay)
        self.send_response_only(status)
        self.send_header("etag", '"e"')
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_PUT = answer


def listing(count: int) -> str:
    details = f"<Size>1</Size><ETag>e</ETag><LastModified>{MODIFIED}</LastModified>"
    entries = "".join(f"<Contents><Key>in/{number:05}</Key>{details}</Contents>" for number in range(count))
    return f"<ListBucketResult><IsTruncated>false</IsTruncated>{entries}</ListBucketResult>"


def main(folder: Path) -> None:
    files = random_files(folder / "files", OBJECTS, 1)
    print("| work | objects a second | share of the limit | throttled requests |")
    for where, delay in ("", 0.0), (", 30 ms away", 0.03):
        empty(folder / "s3diode")
        with Limited(delay) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            env = environment(folder, f"http://127.0.0.1:{server.server_port}")
            freeze = measure([BINARY, "freeze", "--in=s3://data/in/", "--lock", folder / "lock"], env)
            report(f"Freeze{where}", freeze.seconds, server)

            flags = [f"--mount={files}", "--out=s3://data/out/", f"--receipt={folder}/receipt", "--hold"]
            measure([BINARY, "run", *flags, "--", "cp", "-r", f"{files}/.", "/out"], env)
            run = json.loads((folder / "receipt").read_text())["run"]
            release = measure([BINARY, "runs", "release", run], env)
            report(f"Release{where}", release.seconds, server)
            server.shutdown()


def report(work: str, seconds: float, server: Limited) -> None:
    """The time is that of the whole command."""
    rate = OBJECTS / seconds
    print(f"| {work} | {rate:.0f} | {rate / RATE:.2f} | {server.refused} |", flush=True)
    server.refused = 0
