"""Large jobs, each at a tenth of its size and in full."""

import concurrent.futures
import hashlib
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import (
    BINARY,
    PEERS,
    Command,
    Measured,
    empty,
    environment,
    measure,
    random_files,
    row,
    servers,
    weigh,
)

Steps = Iterator[tuple[str, Measured]]
# One connection, and a Put for each number.
WRITER = """
import socket, sys
line = socket.create_connection(("127.0.0.1", 7733))
for number in range(int(sys.argv[1])):
    head = b"PUT /out/%d/%d HTTP/1.1\\r\\n" % (number // 1000, number)
    line.sendall(head + b"host: a\\r\\ncontent-length: 8\\r\\n\\r\\n%08d" % number)
    assert line.recv(4096).startswith(b"HTTP/1.1 200")
"""


def main(folder: Path) -> None:
    jobs: list[tuple[Callable[[Path, int], Steps], int]] = [
        (large, 10 << 30),
        (outputs, 100_000),
        (together, 50),
        # Last, since the disk takes minutes to get over it.
        (inputs, 1_000_000),
    ]
    for job, size in jobs:
        tenth, full = (list(job(empty(folder / "job"), one)) for one in (size // 10, size))
        for (_, small), (work, whole) in zip(tenth, full, strict=True):
            figures = " | ".join(map(describe, (small, whole)))
            print(f"| {work} | {figures} | {whole.seconds / small.seconds:.1f} |", flush=True)


def describe(done: Measured) -> str:
    times = f" ({done.processor[0]:.3g} s own, {done.processor[1]:.3g} s kernel)" if done.processor else ""
    return f"{done.seconds:.3g} s{times}, {done.megabytes:.0f} MB"


def inputs(folder: Path, count: int) -> Steps:
    for number in range(count):
        path = folder / f"data/day={number // 1000:04}/part-{number % 1000:05}.json"
        if number % 1000 == 0:
            path.parent.mkdir(parents=True)
        path.write_text(f'{{"n": {number}}}')
    env, lock = environment(folder), folder / "lock"
    empty(folder / "s3diode")
    freeze: Command = [BINARY, "freeze", "--in", folder / "data", "--lock", lock]
    yield f"{count:,} inputs: cold freeze of a folder", weigh(freeze, env)
    empty(folder / "nothing")
    starts = [weigh([BINARY, "run", "--lock", lock, "--", "true"], env) for _ in range(3)]
    yield f"{count:,} inputs: `run --lock -- true`", sorted(starts, key=lambda one: one.seconds)[1]
    yield f"{count:,} inputs: freezing them again", weigh(freeze, env)


def large(folder: Path, size: int) -> Steps:
    with servers.minio(folder) as minio:
        env = environment(folder, minio)
        servers.s3(minio).create_bucket(Bucket="data")
        with open(folder / "zeros", "wb") as file:
            file.truncate(size)
        measure([PEERS / "s5cmd", "cp", folder / "zeros", "s3://data/in/a"], env)
        # curl is small, so the memory is s3diode's. The object goes through the sandbox in parts of 1 GiB.
        script = f"""set -e; at=http://127.0.0.1:7733/data; parts=
            id=$(curl -sf -XPOST "$at/out/a?uploads" | sed -n 's/.*<UploadId>\\(.*\\)<.UploadId>.*/\\1/p')
            for n in $(seq {size >> 30}); do
                etag=$(curl -sf -r $(((n - 1) << 30))-$(((n << 30) - 1)) $at/in/a |
                    curl -sf -T- -w '%header{{etag}}' "$at/out/a?uploadId=$id&partNumber=$n")
                parts="$parts<Part><PartNumber>$n</PartNumber><ETag>$etag</ETag></Part>"
            done
            parts="<CompleteMultipartUpload>$parts</CompleteMultipartUpload>"
            curl -sf -d "$parts" "$at/out/a?uploadId=$id" """
        done = weigh(
            [BINARY, "run", "--in=s3://data/in/", "--out=s3://data/out/", "--", "bash", "-c", script], env
        )
        assert servers.s3(minio).head_object(Bucket="data", Key="out/a")["ContentLength"] == size
        yield f"One object of {size >> 30} GiB: frozen, copied and released", done


def outputs(folder: Path, count: int) -> Steps:
    with servers.minio(folder) as minio:
        servers.s3(minio).create_bucket(Bucket="out")
        flags = ["--out=s3://out/", f"--receipt={folder}/receipt"]
        done = weigh(
            [BINARY, "run", *flags, "--", "/usr/bin/python3", "-c", WRITER, str(count)],
            environment(folder, minio),
        )
        assert json.loads((folder / "receipt").read_text())["outbox"]["released"] == count
        with servers.far_away(folder, minio, 0.03) as far:
            env = environment(folder, far) | {"S3DIODE_SORTED_LISTINGS": "1"}
            ours = measure(
                [BINARY, "freeze", "--in=s3://out/", "--include=*/7", f"--lock={folder}/lock"], env
            )
            theirs = measure([PEERS / "s5cmd", "ls", "s3://out/*/7"], env)
        row(f"Listing {count:,} keys, 30 ms away", "s", ours.seconds, "s5cmd ls", theirs.seconds)
        yield f"{count:,} outputs: written and released", done


def together(folder: Path, count: int) -> Steps:
    """Each run has inputs of its own and shared ones. The cache starts full, so they have to evict."""
    cap = (64 + count * 11 // 10) << 20
    env = environment(folder) | {"S3DIODE_CACHE_SIZE": str(cap)}
    for number in range(cap * 9 // 10 >> 21):
        old = random_files(folder / f"old{number}", 1, 2 << 20)
        measure([BINARY, "freeze", f"--in={old}", f"--lock={folder}/lock"], env)
    shared = random_files(folder / "shared", 200, 256 << 10)
    own = [random_files(folder / f"own{number}", 4, 256 << 10) for number in range(count)]

    def run(data: Path) -> Measured:
        flags = [f"--in={shared}", f"--in={data}", f"--out={folder}/out/{data.name}::s3://out/"]
        return weigh([BINARY, "run", *flags, "--", "sh", "-c", "cat /in/*/* | md5sum >/out/sum"], env)

    def cached() -> int:
        du = ["du", "-sB1", "--exclude=trees", str(folder / "s3diode/cache")]
        return int(subprocess.run(du, capture_output=True).stdout.split()[0])

    most, began = cached(), time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        runs = [pool.submit(run, data) for data in own]
        while concurrent.futures.wait(runs, 0.1).not_done:
            most = max(most, cached())
    took = time.perf_counter() - began
    memory = max(one.result().megabytes or 0 for one in runs)
    for data in own:
        read = b"".join(path.read_bytes() for one in (data, shared) for path in sorted(one.iterdir()))
        assert (folder / "out" / data.name / "sum").read_text().startswith(hashlib.md5(read).hexdigest())
    print(f"{count} runs: the cache took at most {most >> 20} MiB of its {cap >> 20}", flush=True)
    assert most <= cap
    yield f"{count} runs at once on one cache, each reading 51 MiB", Measured(took, "", memory)
