"""The Dockerfile's images, built on a node from local stand-ins for its two base images.

The stand-in for Debian's image is a minimal Debian 13, whose only source of packages is a folder that the
node serves. The stand-in for Rust's image is that one with a script for `cargo`, which compiles nothing and
hands over the binary under test.
"""

import functools
import http.server
import re
import subprocess
import threading

from support import BINARY, ROOT
from support.node import ADDRESS, ROOTS

ARCHIVE_PORT = 8000
TARGETS = {
    "s3diode": [],
    "s3diode-interpreter": ["--target=interpreter"],
    "s3diode-verify": ["--target=verify"],
    "s3diode-firewall": ["--target=firewall"],
}
DEBIAN = f"""
FROM scratch
ADD root.tar /
RUN rm -f /etc/apt/sources.list.d/* \\
    && echo 'deb [trusted=yes] http://{ADDRESS}:{ARCHIVE_PORT}/ ./' >/etc/apt/sources.list
CMD ["bash"]
"""
CARGO = """#!/bin/sh
set -e
[ "$*" = "build --locked --release --package s3diode" ]
find . -type f >/given-to-cargo
mkdir -p target/release
cp /stand-in/s3diode target/release/
"""


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def serve_archive(node):
    handler = functools.partial(Quiet, directory=ROOTS / "debian/archive")
    with node.on_its_network():
        server = node.enter_context(http.server.ThreadingHTTPServer((ADDRESS, ARCHIVE_PORT), handler))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    node.callback(server.shutdown)


def build(node, name, context, *flags, dockerfile=""):
    source = ["--file=-"] if dockerfile else []
    node.run(
        "docker", "build", "--provenance=false", f"--tag={name}", *source, *flags, context, input=dockerfile
    )


def build_stand_ins(node):
    serve_archive(node)
    rust, debian = dict.fromkeys(re.findall(r"^FROM (\S+:\S+)", (ROOT / "Dockerfile").read_text(), re.M))
    build(node, debian, "/tools/roots/debian", dockerfile=DEBIAN)
    context = node.shared / "rust"
    context.mkdir()
    subprocess.run(["strip", "-o", context / "s3diode", BINARY], check=True)
    (context / "cargo").write_text(CARGO)
    (context / "cargo").chmod(0o755)
    build(node, rust, context, dockerfile=f"FROM {debian}\nCOPY cargo /usr/bin/\nCOPY s3diode /stand-in/")
    build(node, "pause:stand-in", context, dockerfile=f'FROM {debian}\nENTRYPOINT ["sleep", "infinity"]')


def build_images(node):
    """Each has the tag `latest` for Compose, and `test` so that the kubelet does not pull it."""
    for name, target in TARGETS.items():
        build(node, name, "/project", f"--tag={name}:test", *target)
