"""The gateway under wrk, which runs in the sandbox, beside nginx, MinIO and SeaweedFS under the same wrk."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import BINARY, PEERS, empty, environment, in_turns, measure, random_files, row, servers

SMALL, LARGE, SECONDS = 4 << 10, 64 << 20, 3
GATEWAY = "http://127.0.0.1:7733"
# A path that ends in - stands for 1,000 keys.
# Each Put has a new key, or for a large one the same, and every answer of s3diode has to be a success.
SCRIPT = """
local number, head, body = 0
function init(arguments)
    if wrk.path:sub(-1) == "-" then
        local all = {}
        for key = 0, 999 do all[key] = wrk.format(nil, string.format("%s%05d", wrk.path, key)) end
        request = function()
            number = number + 1
            return all[number % 1000]
        end
    elseif arguments[1] then
        body = string.rep("x", tonumber(arguments[1]))
        head = " HTTP/1.1\\r\\nHost: " .. wrk.host .. ":" .. wrk.port
        head = head .. "\\r\\nContent-Length: " .. #body .. "\\r\\n\\r\\n" .. body
        local same = "PUT " .. wrk.path .. head
        request = function()
            number = number + 1
            return #body > 65536 and same or "PUT " .. wrk.path .. "-" .. number .. head
        end
    end
end
function done(run)
    local errors = run.errors.connect + run.errors.read + run.errors.write + run.errors.status
    print(string.format("[%d, %d, %d]", run.requests, run.duration, errors))
end
"""


# wrk reads 8 KiB at a time, with two system calls. This client reads 256 KiB at a time, as boto3's
# transfers do, and prints its megabytes a second.
DOWNLOAD = f"""
import http.client, time
connection = http.client.HTTPConnection("{GATEWAY.removeprefix("http://")}")
buffer = bytearray(256 << 10)
total = 0
began = time.perf_counter()
while time.perf_counter() - began < {SECONDS}:
    connection.request("GET", "/data/large")
    answer = connection.getresponse()
    assert answer.status == 200
    while length := answer.readinto(buffer):
        total += length
print(total / (time.perf_counter() - began) / 1e6)
"""


def main(folder: Path) -> None:
    data, script, env = folder / "www/data", folder / "wrk.lua", environment(folder)
    random_files(data / "list", 1000, SMALL)
    (data / "small").write_bytes(os.urandom(SMALL))
    (data / "large").write_bytes(os.urandom(LARGE))
    script.write_text(SCRIPT)

    def rate(
        server: str, path: str, connections: int, put: int | None, scale: float, isolation: str = "bubblewrap"
    ) -> Callable[[], float]:
        def once() -> float:
            url = server + path + (f"-{time.time_ns()}" if put else "")
            command: list[str | Path] = [
                "wrk",
                "-t1",
                f"-c{connections}",
                f"-d{SECONDS}",
                "--timeout=60",
                "-s",
                script,
                url,
            ]
            if server == GATEWAY:
                flags = [
                    f"--in={data}",
                    f"--out={folder}/out",
                    f"--mount={script}",
                    f"--isolation={isolation}",
                    "--hold",
                    "--max-outbox-objects=9999999",
                ]
                command = [BINARY, "run", *flags, "--", *command]
            empty(folder / "s3diode/state")
            output = measure(command + ([str(put)] if put else []), env).stdout
            requests, microseconds, errors = json.loads(output.splitlines()[-1])
            if errors and server == GATEWAY:
                raise SystemExit(f"error: {errors} requests to {url} failed")
            # A peer that fails a few requests under load is measured by the rest.
            return float((requests - errors) * scale * 1e6 / microseconds)

        return once

    def compare(
        work: str, peers: dict[str, str], path: str, connections: int, put: int | None = None
    ) -> None:
        unit, scale = ("MB/s", LARGE / 1e6) if connections == 1 else ("requests/s", 1)
        ours, *theirs = in_turns(
            *(rate(server, path, connections, put, scale) for server in [GATEWAY, *peers.values()])
        )
        best, name = max(zip(theirs, peers, strict=True))
        row(work, unit, ours, name, best)

    def under_gvisor(work: str, path: str, connections: int, put: int | None = None) -> None:
        unit, scale = ("MB/s", LARGE / 1e6) if connections == 1 else ("requests/s", 1)
        gvisor, bubblewrap = in_turns(
            rate(GATEWAY, path, connections, put, scale, "gvisor"),
            rate(GATEWAY, path, connections, put, scale),
        )
        row(f"{work}, under gVisor", unit, gvisor, "s3diode without gVisor", bubblewrap)

    def download(isolation: str) -> float:
        flags = [f"--in={data}", f"--isolation={isolation}"]
        return float(measure([BINARY, "run", *flags, "--", sys.executable, "-c", DOWNLOAD], env).stdout)

    gvisor, bubblewrap = in_turns(lambda: download("gvisor"), lambda: download("bubblewrap"))
    row("GET 64 MiB from Python, under gVisor", "MB/s", gvisor, "s3diode without gVisor", bubblewrap)
    under_gvisor("GET 4 KiB, 16 connections", "/data/small", 16)
    under_gvisor("GET 64 MiB", "/data/large", 1)
    under_gvisor("PUT 64 MiB", "/out/large", 1, LARGE)
    with servers.nginx(folder, data.parent) as nginx:
        compare("GET 4 KiB, 16 connections", {"nginx": nginx}, "/data/small", 16)
        compare("GET 4 KiB, 1,000 keys in turn", {"nginx": nginx}, "/data/list/part-", 16)
        compare("GET 64 MiB", {"nginx": nginx}, "/data/large", 1)
    with servers.minio(folder) as minio:
        for name in "data", "out":
            servers.public_bucket(minio, name)
        measure([PEERS / "s5cmd", "cp", f"{data}/list/", "s3://data/list/"], environment(folder, minio))
        compare("List 1,000 keys, 16 connections", {"MinIO": minio}, "/data?list-type=2&prefix=list/", 16)
        compare("PUT 64 MiB", {"MinIO": minio}, "/out/large", 1, LARGE)
        with servers.seaweedfs(folder) as weed:
            for path in "out", "out/first":
                measure(["curl", "--fail", "--retry", "5", "--retry-all-errors", "-XPUT", f"{weed}/{path}"])
            compare("PUT 4 KiB, 16 connections", {"MinIO": minio, "SeaweedFS": weed}, "/out/small", 16, SMALL)
