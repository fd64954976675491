"""A project in a conversation, and over the connections to a named one."""

import os
import shutil

from support.bare import connect
from support.machine import machine

FLAGS = ["--project=app", "--conversation=talk"]
SHOW = "find . -type f | sort | xargs grep .; find . -type l -o -type d -empty"


def shell(client, command):
    reply = client.call("run_shell", command=command)
    assert reply["ok"], reply
    return reply


def test_only_what_the_code_changes_is_reported(anyone):
    anyone.write("pkg/a.py", "VALUE = 7")
    anyone.write("notes")
    with connect(anyone, "--project=.") as client:
        assert "copy of a project" in str(client.ask("tools/list"))
        reply = client.python("from pkg.a import VALUE; VALUE")
        assert (reply["value"], reply["work_files"]) == ("7", [])
        assert shell(client, "printf y > notes")["work_files"] == [{"path": "notes", "bytes": 1}]
        client.close()
    assert [file["path"] for file in anyone.receipt["work_files"]] == ["notes"]


def test_a_named_conversation_keeps_the_codes_changes_and_never_sees_the_hosts(anyone):
    for name in "same", "changed", "deleted", "moved", "folder/a", "file", "emptied/a", "later":
        anyone.write(f"app/{name}", "first")
    (anyone.cwd / "app/link").symlink_to("same")
    change = """echo second > changed; rm deleted link; mv moved renamed; rm -r emptied
        rm -r folder; echo second > folder; rm file; mkdir file; echo second > file/a"""
    with connect(anyone, *FLAGS) as client:
        shell(client, change)
        before = shell(client, SHOW)["stdout"]
        client.close()
    project = anyone.receipt["project"]

    for name in "same", "changed", "new":
        anyone.write(f"app/{name}", "from the host")
    with connect(anyone, *FLAGS) as client:
        reply = shell(client, SHOW)
        assert (reply["stdout"], reply["work_files"]) == (before, [])
        shell(client, "rm changed later")
        client.close()

    shutil.rmtree(anyone.cwd / "app")
    with connect(anyone, *FLAGS) as client:
        left = ["./file/a:second", "./folder:second", "./renamed:first", "./same:first"]
        assert shell(client, SHOW)["stdout"].split() == left
        client.close()
    assert anyone.receipt["project"] == project

    assert list(anyone.own.rglob("frozen"))
    anyone("runs", "discard", "talk")
    assert not list(anyone.own.rglob("frozen"))


def test_a_reconnect_with_another_or_a_damaged_project_runs_nothing(diode):
    diode.write("app/a", "contents")
    diode.write("other/a")
    with connect(diode, *FLAGS) as client:
        shell(client, "true")
        client.close()

    def refusal(*flags):
        with connect(diode, *flags) as client:
            result = client.ask("tools/call", name="run_shell", arguments={"command": "true"})
            assert result["isError"]
            return str(result)

    assert "began with other project settings" in refusal("--conversation=talk")
    assert "began with other project settings" in refusal("--conversation=talk", "--project=other")
    [frozen] = diode.own.rglob("frozen")
    frozen.write_bytes(frozen.read_bytes().replace(b"contents", b"CONTENTS"))
    assert "is damaged" in refusal(*FLAGS)


def test_a_project_that_the_disk_cannot_keep_runs_nothing_and_leaves_nothing(binary, folder, proxy):
    with machine(binary, folder, proxy.endpoint, "root") as host:
        # This disk has 64 MiB.
        host.env["S3DIODE_HOME"] = str(host.disk / "s3diode")
        os.truncate(host.write("app/large"), 70 << 20)
        with connect(host, *FLAGS) as client:
            result = client.ask("tools/call", name="run_shell", arguments={"command": "true"})
            assert result["isError"] and "No space left on device" in str(result)
        os.truncate(host.cwd / "app/large", 40 << 20)
        with connect(host, *FLAGS) as client:
            assert shell(client, "stat -c %s large")["stdout"] == f"{40 << 20}\n"
