"""The system's small files, which the sandbox gets as copies because a mount of each is slower."""

import subprocess
from pathlib import Path

from support.machine import machine

FILE = "/etc/ld.so.cache"


def test_a_small_system_file_is_a_copy_that_cannot_be_changed(host):
    script = f"cksum {FILE}; ! chmod 666 {FILE}; ! rm -f {FILE}; ! (echo >>{FILE}); cat /proc/self/mountinfo"
    checksum, *mounts = host("run", "--", "sh", "-ec", script + f"; cksum {FILE}").stdout.splitlines()
    assert checksum == mounts.pop() == subprocess.check_output(["cksum", FILE], text=True).strip()
    points = [line.split()[4] for line in mounts]
    assert "/usr" in points and FILE not in points


def test_a_system_file_that_is_for_root_alone_is_not_copied(binary, folder, proxy):
    with machine(binary, folder, proxy.endpoint, "root") as host:
        stand_in = Path(folder, "stand-in")
        stand_in.write_text("for root alone")
        host.host("mount", "--bind", stand_in, FILE)
        assert host("run", "--", "cat", FILE).stdout == "for root alone"
        stand_in.chmod(0o600)
        assert "Permission denied" in host("run", "--", "cat", FILE, status=1).stderr
