"""Filling the disk of the `small` fixture, and an ext4 image that can lose its power."""

import os
import subprocess
from pathlib import Path

OUTBOXES = "s3diode/state/runs/*/outbox/**/*"
LOGS = "s3diode/state/runs/*/outbox/log.jsonl"


def free_bytes(small):
    disk = os.statvfs(small.seen)
    return disk.f_bavail * disk.f_frsize


def fill(small, leave=0):
    """Takes all the free space but for `leave` bytes."""
    with open(small.seen / "ballast", "ab", buffering=0) as ballast:
        ballast.write(bytes(free_bytes(small) - leave))
    assert free_bytes(small) == leave


class Disk:
    """An ext4 image that holds the command's state.

    With `noauto_da_alloc`, ext4 does not write a file's contents just because the file is renamed over
    another (the kernel's admin-guide/ext4.rst). Other file systems never do.
    """

    def __init__(self, host):
        self.host = host
        self.image = host.cwd / "disk.img"
        subprocess.run(["mkfs.ext4", "-q", self.image, "32M"], check=True, capture_output=True)
        self.mount(self.image)

    def mount(self, image):
        folder = image.with_suffix("")
        folder.mkdir()
        self.host.host("mount", "-o", "loop,noauto_da_alloc", image, folder)
        self.host.env["S3DIODE_HOME"] = str(folder / "s3diode")
        self.seen = Path(f"/proc/{self.host.keeper}/root{folder}")

    def cut_power(self, synced=OUTBOXES):
        """Goes on with a copy of what has reached the image.

        The contents of the files that match `synced` happen to have reached it.
        """
        other = self.seen / "other"
        other.write_text("syncing this file commits the journal, with every rename so far")
        files = self.seen.glob(synced) if synced else []
        for path in [*files, other]:
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        copy = self.image.with_name("copy.img")
        copy.write_bytes(self.image.read_bytes())
        self.mount(copy)


# Code that makes the outbox compact its log.
# The log may have 10,000 outdated lines. An empty object needs no file.
OVERWRITE = """
connection = http.client.HTTPConnection(*ADDRESS)
for _ in range(10_050):
    connection.request("PUT", "/results/again", b"")
    answer = connection.getresponse()
    assert (answer.status, answer.read()) == (200, b"")
"""
