"""What `serve` checks of its interpreters before it listens, and what it keeps from their code."""

import os
import shutil

import pytest
from support import PYTHON
from support.hosting import Replica, interpreter, places, refusal
from support.images import Image, python_layer, shell_layer
from support.serve import TOKEN


def test_an_interpreter_that_could_not_work_stops_the_start(diode, proxy):
    for text, settings, words in [
        ("", {"idle_timout": "1m"}, "idle_timeout"),
        ("", {"lifetime": "8d"}, "lifetime is out of range"),
        ("", {"idle_timeout": 0}, "idle_timeout is out of range"),
        ("", {"max_open": 0}, "max_open cannot be zero"),
        ("", {"reserve_memory": "1000 TiB"}, "reserve_memory is more than"),
        ("", {"python": "no-such-python"}, "command not found"),
        ("", {"python": "/usr/bin/false"}, "does not work as Python"),
        ("release_on_close = true", {}, "release_on_close has no effect"),
        ('image = "./absent.tar"', {}, "cannot use the image"),
        ('mounts = ["absent"]', {}, "absent"),
        ('scratch = "absent"', {}, "scratch"),
        (places("absent", "results"), {}, "cannot use the input"),
    ]:
        said = refusal(diode, interpreter(diode, text, **settings))
        assert "cannot use the interpreter py" in said and words in said, said

    good = interpreter(diode)
    assert "two interpreters named py" in refusal(diode, good, good)
    for name in ["", "a/b", "..", "a b", "a%2f", "n" * 65]:
        assert "not a name for an interpreter" in refusal(diode, f"--interpreter={name}=py.toml")
    diode.backend = "gvisor"
    diode.env["S3DIODE_RUNSC"] = str(diode.cwd / "no-runsc")
    assert "runsc" in refusal(diode, interpreter(diode))
    assert proxy.take() == [] and diode.json("runs", "list")["runs"] == []


def test_the_servers_files_are_in_no_mount_and_no_output(diode):
    other = diode.write("etc/other.toml", "")
    for text in ['mounts = ["etc"]', 'mounts = ["token"]', '[[output]]\nto = "etc"']:
        said = refusal(diode, interpreter(diode, text), f"--interpreter=other={other}")
        assert "a secret of the server's" in said, said

    diode.write("library/module.py")
    writer = interpreter(diode, '[[output]]\nto = "library/new"', name="writer")
    said = refusal(diode, writer, interpreter(diode, 'mounts = ["library"]'))
    assert "which the interpreter py shows to its code" in said

    # The control: without the other interpreter, its file is like any other.
    with Replica(diode, interpreter(diode, 'mounts = ["etc"]')) as replica:
        assert replica.shell(replica.create(), f"ls {other.parent}") == "other.toml\n"


def test_the_servers_files_are_left_out_of_inputs_and_projects(diode):
    for folder in "data", "app":
        diode.write(f"{folder}/plain.txt")
        diode.write(f"{folder}/other.toml", "")
    text = 'project = "app"\n[[input]]\nfrom = "data"'
    others = [f"--interpreter={folder}={folder}/other.toml" for folder in ("data", "app")]
    for flags, expected in [(others, ["plain.txt"]), ([], ["other.toml", "plain.txt"])]:
        with Replica(diode, interpreter(diode, text), *flags) as replica:
            run = replica.create()
            assert replica.shell(run, "ls /in/data").split() == expected
            assert replica.shell(run, "ls").split() == expected


def test_an_input_around_the_token_lacks_it(diode):
    diode.write("plain.txt", "plain")
    with Replica(diode, interpreter(diode, '[[input]]\nfrom = "."\nexclude = "*.log"')) as replica:
        everything = replica.shell(replica.create(), "cat /in/project/*")
    assert everything == "plain" and TOKEN in (diode.cwd / "token").read_text()


def test_the_stage_of_the_server_is_that_of_an_interpreter_without_its_own(diode, bucket, stage):
    bucket.put("in/a", b"staged")
    flag = interpreter(diode, places(f"{bucket}/in/", f"{bucket}/out/"))
    with Replica(diode, flag, stage.flag) as replica:
        run = replica.create()
        assert replica.receipt(run)["inputs"]["stage"]["url"] == stage.url
        assert len(stage.copies()) == 1
        replica.restart()
        assert replica.shell(run, "cat /in/data/a") == "staged"

    with_stage = interpreter(diode, f'stage = "{bucket}/stage/"', name="staging")
    assert "shares its bucket" in refusal(diode, flag, with_stage)
    assert "shares its bucket" in refusal(diode, with_stage, f"--allow-in={bucket}/in/")


def test_conversations_keep_the_image_that_the_server_started_with(diode):
    Image(shell_layer(), python_layer(PYTHON)).layout(diode.cwd / "image")
    with Replica(diode, interpreter(diode, 'image = "./image"')) as replica:
        shutil.rmtree(diode.cwd / "image")
        run = replica.create()
        assert replica.python(run, "1 + 1") == "2"
        assert replica.receipt(run)["image"]["reference"] == "./image"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root's sandboxes run as unused user ids")
def test_no_two_sandboxes_of_root_have_the_same_user_id(diode):
    (diode.cwd / "disk").mkdir()
    flag = interpreter(diode, 'scratch = "disk"')
    with Replica(diode, flag) as first, Replica(diode, flag) as second:
        users = []
        for replica in first, second:
            for _ in range(2):
                before = set(replica.processes())
                run = replica.create()
                assert replica.shell(run, "echo mine > file; cat file > /dev/stdout") == "mine\n"
                (user,) = {os.stat(f"/proc/{pid}").st_uid for pid in set(replica.processes()) - before} - {0}
                users.append(user)
        assert len(set(users)) == 4
        folders = (diode.cwd / "disk").glob("*/*/tmp")
        assert set(users) <= {folder.stat().st_uid for folder in folders}


def test_a_sandbox_gets_no_descriptor_of_another(anyone):
    with Replica(anyone, interpreter(anyone)) as replica:
        runs = list(replica.pool.map(lambda _: replica.create(), range(4)))
        for run in runs:
            # The fourth descriptor is that of the listing itself.
            assert replica.shell(run, "ls /proc/self/fd").split() == ["0", "1", "2", "3"]
