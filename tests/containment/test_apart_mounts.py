"""The sandbox's mounts hide root's files and secrets, and `doctor` says which kind a machine gets."""

import pytest
from support import marker
from support.apart import only_on
from support.machine import KINDS, WITH_COPIES, WITH_OVERLAYS, WITHOUT_OVERLAYS

pytestmark = pytest.mark.both_backends


@only_on(["root"])
def test_roots_sandbox_cannot_read_what_the_systems_folders_keep_for_root(host):
    note = marker()
    plant = f"mount -t tmpfs -o mode=755 below /usr/src; cd /usr/src; echo {note} >key; chmod 600 key"
    host.host("sh", "-ec", f"{plant}; cp key small; mount --bind small /etc/os-release")
    read = ["sh", "-c", "cat /usr/src/key /etc/os-release; true"]
    assert note not in host.run(command=read).stdout
    assert host.run(command=["stat", "--format=%u", "/usr/bin"]).stdout != "1000\n"
    assert host.host(*read).stdout.count(note) == 2


@only_on(["root"])
def test_secrets_are_masked_in_a_project_under_usr_and_in_another_users_volume(host):
    note = marker()
    plant = f"""
        mount -t tmpfs -o mode=755 below /usr/src; mkdir /usr/src/app; echo {note} >/usr/src/app/.env
        mkdir -p app/volume; mount -t tmpfs -o mode=700,uid=1234,gid=1234 volume app/volume
        echo {note} >app/volume/.env; echo shown >app/volume/other; chown 1234:1234 app/volume/.env
    """
    host.host("sh", "-ec", plant)
    read = ["sh", "-c", "cat /usr/src/app/.e* app/volume/.e* app/volume/other; true"]
    assert host.run("--mount=app", "--mount=/usr/src/app", command=read).stdout == "shown\n"
    unmounted = host.host("env", "-C", "/usr/src/app", host.binary, "run", "--", *read)
    assert note not in unmounted.stdout and "/usr/src/app/.env" in unmounted.stderr
    assert host.host(*read).stdout.count(note) == 2


@only_on(KINDS)
def test_doctor_says_how_runs_are_kept_apart(host):
    checks = {check["name"]: check["status"] for check in host.json("doctor")["checks"]}
    assert checks["overlays"] == ("warning" if host.kind in WITHOUT_OVERLAYS else "ok")
    if host.kind in WITH_OVERLAYS:
        assert checks["fuse"] == ("warning" if host.kind in WITH_COPIES else "ok")
