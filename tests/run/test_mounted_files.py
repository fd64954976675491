"""A file that is given with --mount, and that is itself a mount on the host."""

import subprocess

import pytest
from support.machine import machine

# A file of this size is shown through its folder, and is not copied.
SIZE = 2 << 20


@pytest.mark.parametrize("kind", ["root", "user"])
def test_the_code_sees_a_mounted_file_and_not_the_file_that_it_covers(binary, folder, proxy, kind):
    with machine(binary, folder, proxy.endpoint, kind) as host:
        host.write("files/covered", b"c" * SIZE)
        host.write("shown", b"s" * SIZE)
        mount = ["mount", "--bind", host.cwd / "shown", host.cwd / "files/covered"]
        subprocess.run(["nsenter", "--mount", f"--target={host.keeper}", *mount], check=True)
        assert host("run", "--mount=files/covered", "--", "head", "-c4", "files/covered").stdout == "ssss"
