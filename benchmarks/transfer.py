"""Freezing and releasing beside s5cmd, on MinIO nearby and 30 ms away."""

import json
import time
from pathlib import Path

from benchmarks import BINARY, PEERS, empty, environment, in_turns, measure, random_files, row, servers

SETS = {"small": ("10,000 × 4 KiB", 10_000, 4 << 10), "large": ("8 × 128 MiB", 8, 128 << 20)}
S5CMD = [str(PEERS / "s5cmd"), "--log=error"]


def main(folder: Path) -> None:
    with servers.minio(folder) as near, servers.far_away(folder, near, 0.03) as far:
        for bucket in "data", "out":
            servers.s3(near).create_bucket(Bucket=bucket)
        for name, (_, count, size) in SETS.items():
            files = random_files(folder / name, count, size)
            measure([*S5CMD, "cp", f"{files}/", f"s3://data/{name}/"], environment(folder, near))
        for where, endpoint in ("", near), (", 30 ms away", far):
            for name in SETS:
                compare(folder, environment(folder, endpoint), name, where)


def compare(folder: Path, env: dict[str, str], name: str, where: str) -> None:
    (label, count, _), place = SETS[name], f"s3://data/{name}/"

    def freeze(is_cold: bool) -> float:
        empty(folder / ("s3diode" if is_cold else "nothing"))
        done = measure([BINARY, "freeze", "--in", place, "--lock", folder / "lock", "--format=json"], env)
        assert json.loads(done.stdout)["inputs"]["objects"] == count
        return done.seconds

    def copy(verb: str) -> float:
        empty(folder / ("copy" if verb == "cp" else "nothing"))
        return measure([*S5CMD, verb, place + "*", f"{folder}/copy/"], env).seconds

    def release() -> float:
        flags = [
            f"--mount={folder / name}",
            f"--out=s3://out/{time.time_ns()}/",
            f"--receipt={folder}/receipt",
            "--hold",
        ]
        measure([BINARY, "run", *flags, "--", "cp", "-r", f"{folder / name}/.", "/out"], env)
        receipt = json.loads((folder / "receipt").read_text())
        assert len(receipt["outputs"]) == count
        empty(folder / "nothing")
        return measure([BINARY, "runs", "release", receipt["run"]], env).seconds

    def upload() -> float:
        empty(folder / "nothing")
        return measure([*S5CMD, "cp", f"{folder / name}/", f"s3://out/{time.time_ns()}/"], env).seconds

    ours, theirs = in_turns(lambda: freeze(True), lambda: copy("cp"))
    row(f"Cold freeze, {label}{where}", "s", ours, "s5cmd cp", theirs)
    if name == "small":
        ours, theirs = in_turns(lambda: freeze(False), lambda: copy("sync"))
        row(f"Freeze again, {label}{where}", "s", ours, "s5cmd sync", theirs)
    ours, theirs = in_turns(release, upload)
    row(f"Release, {label}{where}", "s", ours, "s5cmd cp", theirs)
