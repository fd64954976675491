"""The peers that are servers, and a proxy that makes one seem far away. All are on the loopback."""

import contextlib
import getpass
import http.client
import json
import os
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import boto3

from benchmarks import KEY, PEERS, SECRET, Command, environment


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def serving(command: Command, port: int, folder: Path, path: str = "/", **variables: str) -> Iterator[str]:
    env = environment(folder) | variables
    with (
        open(folder / f"{port}.log", "wb") as log,
        subprocess.Popen(command, env=env, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + 120
            while not answers(port, path):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(
                        f"error: {command[0]} did not start\n{Path(log.name).read_text()[-2000:]}"
                    )
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            # nginx has workers to end.
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(3)
            process.kill()


def answers(port: int, path: str) -> bool:
    with (
        contextlib.suppress(OSError),
        contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as line,
    ):
        line.request("GET", path)
        return line.getresponse().status < 500
    return False


def minio(folder: Path) -> contextlib.AbstractContextManager[str]:
    port = free_port()
    addresses = [f"--address=127.0.0.1:{port}", f"--console-address=127.0.0.1:{free_port()}"]
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    settings |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    command: Command = [PEERS / "minio", "server", "--quiet", *addresses, folder / "minio"]
    return serving(command, port, folder, "/minio/health/cluster", **settings)


def seaweedfs(folder: Path) -> contextlib.AbstractContextManager[str]:
    (folder / "weed").mkdir()
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    flags = [
        "-s3",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        f"-dir={folder}/weed",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
    ]
    flags += ["-master.volumeSizeLimitMB=1024", *(f"-{name}={port}" for name, port in ports.items())]
    anyone = {"name": "anonymous", "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "weed.json").write_text(json.dumps({"identities": [anyone]}))
    flags.append(f"-s3.config={folder}/weed.json")
    return serving([PEERS / "weed", "server", *flags], ports["s3.port"], folder)


def nginx(folder: Path, root: Path) -> contextlib.AbstractContextManager[str]:
    port = free_port()
    paths = " ".join(
        f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(f"""
        daemon off; user {getpass.getuser()}; worker_processes auto;
        pid {folder}/nginx.pid; error_log stderr; events {{}}
        http {{
            open_file_cache max=2000;
            access_log off; sendfile on; tcp_nopush on; keepalive_requests 1000000000; {paths}
            server {{ listen 127.0.0.1:{port}; root {root}; }}
        }}""")
    return serving([PEERS / "nginx", "-e", "stderr", "-c", folder / "nginx.conf"], port, folder)


def s3(endpoint: str) -> Any:
    return boto3.client(
        "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET
    )


def public_bucket(endpoint: str, name: str) -> None:
    resources = [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"]
    statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
    s3(endpoint).create_bucket(Bucket=name)
    s3(endpoint).put_bucket_policy(
        Bucket=name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    )


def far_away(folder: Path, endpoint: str, seconds: float) -> contextlib.AbstractContextManager[str]:
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "benchmarks.servers",
        str(port),
        endpoint.rpartition(":")[2],
        str(seconds),
    ]
    return serving(command, port, folder)


def relay(client: socket.socket, port: int, seconds: float) -> None:
    """Holds back the first bytes of each request, which are those that follow an answer."""
    pipe = os.pipe()
    with contextlib.suppress(OSError), client, socket.create_connection(("127.0.0.1", port)) as server:
        for one in client, server:
            one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ends = {client.fileno(): server.fileno(), server.fileno(): client.fileno()}
        ready, last = select.poll(), server.fileno()
        for end in ends:
            ready.register(end, select.POLLIN)
        while left := os.splice(source := ready.poll()[0][0], pipe[1], 1 << 20):
            if source != last and source == client.fileno():
                time.sleep(seconds)
            last = source
            while left:
                left -= os.splice(pipe[0], ends[source], left)
    for end in pipe:
        os.close(end)


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with socket.create_server(("127.0.0.1", int(sys.argv[1])), backlog=4096) as listener:
        while True:
            threading.Thread(
                target=relay, args=(listener.accept()[0], int(sys.argv[2]), float(sys.argv[3])), daemon=True
            ).start()
