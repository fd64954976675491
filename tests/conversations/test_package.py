"""The Python package."""

import asyncio
import json
import os
import sys

import pytest
import s3diode
from support import PYTHON, ROOT, marker, processes_with, wait_until


@pytest.fixture(autouse=True)
def environment(diode, monkeypatch):
    for name, value in {**diode.env, "S3DIODE_BINARY": diode.binary}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(diode.cwd)


def sandbox(form=s3diode.Sandbox, **options):
    return form(**{"outputs": ["./results"], "python": PYTHON, **options})


def test_leaving_the_block_releases(diode):
    diode.write("data/a", "1")
    with sandbox(
        inputs=diode.cwd / "data", env={"A": "b"}, timeout=60, limits={"max_work_size": "64MiB"}
    ) as box:
        assert box.list_inputs() == [s3diode.Input("s3://data/a", 1)]
        assert box.run_python("import os; big = os.urandom(7 << 20); open('/out/big', 'wb').write(big)").ok
        assert str(box.run_shell("echo $A")) == "s3diode: exit code 0\nstdout:\nb\n"
        assert box.list_outputs() == [s3diode.Output("s3://results/big", 7 << 20, None)]
        early = box.read_output("s3://results/big")
        assert box.receipt.state == "running" and not diode.files("results")
    assert diode.files("results") == {"big": early}
    assert box.receipt.state == box.receipt["state"] == "released"
    with pytest.raises(s3diode.SandboxEnded):
        box.run_python("1")


def test_an_exception_holds_and_so_does_a_program_that_never_closes(diode):
    with pytest.raises(KeyError), sandbox() as box:
        box.run_shell(": >/out/a")
        raise KeyError
    assert (box.receipt.state, len(box.receipt.outputs)) == ("held", 1)

    diode.env |= {"PYTHONPATH": str(ROOT / "python"), "S3DIODE_BINARY": diode.binary}
    for end in "", "os._exit(0)":
        start = "box = s3diode.Sandbox(outputs='./results').start(); box.run_shell(': >/out/a')"
        diode.host(sys.executable, "-c", f"import os, s3diode; {start}; {end}")
    wait_until(lambda: [run["state"] for run in diode.json("runs", "list")["runs"]] == ["held"] * 3)
    assert not diode.files("results")


def test_only_a_clean_exit_releases_to_s3(bucket):
    def write(box, name):
        box.run_shell(f"printf 1 >/out/{name}").check()

    with pytest.raises(KeyError), sandbox(outputs=f"{bucket}/") as box:
        write(box, "exception")
        raise KeyError
    with sandbox(outputs=f"{bucket}/", hold=True) as held:
        write(held, "hold")
    with sandbox(outputs=f"{bucket}/", conversation="chat") as named:
        write(named, "named")
    assert [one.receipt.state for one in (box, held, named)] == ["held"] * 3
    assert not bucket.contents()

    with sandbox(outputs=f"{bucket}/") as box:
        write(box, "clean")
    assert bucket.contents() == {"clean": b"1"}


@pytest.mark.parametrize("during", ["command", "pause"])
def test_a_cancelled_task_releases_nothing(bucket, during):
    box = sandbox(s3diode.AsyncSandbox, outputs=f"{bucket}/")

    async def work(has_written):
        async with box:
            await box.run_shell("printf 1 >/out/a")
            has_written.set()
            await (box.run_shell("sleep 999") if during == "command" else asyncio.sleep(999))

    async def cancel():
        has_written = asyncio.Event()
        task = asyncio.create_task(work(has_written))
        await asyncio.wait_for(has_written.wait(), 60)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    assert (box.receipt.state, len(box.receipt.outputs), bucket.contents()) == ("held", 1, {})


def test_an_empty_run_is_not_kept_and_raises_nothing_new(diode, bucket):
    with sandbox(outputs=f"{bucket}/", hold=True) as held:
        held.run_python("1")
    with pytest.raises(KeyError), sandbox() as failed:
        raise KeyError
    with sandbox(outputs=f"{bucket}/") as clean:
        clean.run_python("1")
    assert [box.receipt.state for box in (held, failed, clean)] == ["discarded", "discarded", "released"]
    assert not diode.files("results")

    with pytest.raises(s3diode.ReleaseFailed, match="is discarded"), sandbox(lifetime=1) as box:
        with pytest.raises(s3diode.SandboxEnded):
            box.run_shell("sleep 99")


def test_the_receipt_has_the_digest_that_a_release_can_expect(diode):
    with sandbox(hold=True) as box:
        box.run_shell("printf 1 >/out/a")
        assert box.receipt.outbox_digest is None
    assert box.receipt.outbox_digest == box.receipt["outbox"]["digest"]
    diode("runs", "release", box.receipt.run, "--expect", box.receipt.outbox_digest)
    assert diode.files("results") == {"a": b"1"}


def test_a_lock_is_pinned_by_its_digest(diode):
    def freeze(text):
        diode.write("data/a", text)
        diode("freeze", "--in=./data", "--lock=inputs.lock")
        return json.loads((diode.cwd / "inputs.lock").read_text())["digest"]

    digest = freeze("reviewed")
    with sandbox(lock="inputs.lock", lock_digest=digest) as box:
        assert box.run_shell("cat /in/data/a").stdout == "reviewed"
    freeze("swapped")
    with pytest.raises(s3diode.StartError, match="digest"), sandbox(lock="inputs.lock", lock_digest=digest):
        pytest.fail("it started")
    # The control: without the pin, the other lock is taken.
    with sandbox(lock="inputs.lock") as box:
        assert box.run_shell("cat /in/data/a").stdout == "swapped"


def test_a_warning_that_a_rule_holds_on_raises(diode):
    diode.write("c.toml", '[[output]]\nto = "./results"\nhold_on = ["credential"]')
    with pytest.raises(s3diode.ReleaseFailed) as held, sandbox(outputs=[], config="c.toml") as box:
        box.run_shell(f"echo AKIA{'Z' * 16} >/out/log")
    assert (held.value.receipt["reason"], diode.files("results")) == ("warning", {})


def test_a_forked_child_does_not_keep_the_sandbox_open(diode):
    with sandbox() as box:
        child = os.posix_spawnp(
            "sleep",
            ["sleep", "999"],
            {},
            file_actions=[(os.POSIX_SPAWN_DUP2, box._server._socket.fileno(), 9)],
        )
    os.kill(child, 9), os.waitpid(child, 0)
    assert box.receipt.state == "released"


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"inputs": ["./absent"]}, "absent"),
        ({"inputs": ["s3://no-such-bucket/"]}, "no-such-bucket"),
        ({"python": "no-such-python"}, "not found"),
        ({"python": "/bin/false"}, "does not work as Python"),
        ({"timeout": "soon"}, "soon"),
        ({"limits": {"max_fun": 1}}, "--max-fun"),
        ({"env": {"AWS_SECRET_ACCESS_KEY": None}}, "never go into the sandbox"),
    ],
)
def test_what_stops_the_start_is_raised_on_entering(options, cause):
    with pytest.raises(s3diode.StartError, match=cause), sandbox(**options):
        pytest.fail("it started")


def test_errors_have_types(diode):
    diode.write("c.toml", '[[output]]\nto = "./results"\nallow.name = "a"')
    with pytest.raises(s3diode.ReleaseRefused, match=r"results/b\\x1b") as refused:
        with sandbox(outputs=[], config="c.toml") as box:
            with pytest.raises(s3diode.CommandFailed, match="ZeroDivisionError"):
                box.run_python("1 / 0").check()
            with pytest.raises(s3diode.CommandTimeout):
                box.run_shell("sleep 99", timeout=0.1).check()
            with pytest.raises(s3diode.OutputNotFound):
                box.read_output("s3://results/a")
            with pytest.raises(s3diode.BadRequest):
                box.run_shell("\0")
            assert box.run_python("1", timeout=float("inf")).ok
            box.run_python("open('/out/b\\x1b', 'w').close()")
    assert refused.value.receipt.state == "held"

    diode.write("results/a", "other")
    with pytest.raises(s3diode.ReleaseFailed, match="--overwrite"), sandbox() as box:
        box.run_shell(": >/out/a")
    with pytest.raises(TypeError, match="no option mount"):
        sandbox(mount=".")


def test_the_async_form_runs_sandboxes_side_by_side_and_can_be_cancelled(diode):
    async def work(name):
        async with sandbox(s3diode.AsyncSandbox) as box:
            await box.run_python(f"import os; name = {name!r}")
            task = asyncio.create_task(box.run_python(f"os.system('sleep 999; : {name}')"))
            await asyncio.to_thread(wait_until, lambda: processes_with(name))
            task.cancel()
            (await box.run_python("open('/out/' + name, 'w').write(name)")).check()
            (output,) = await box.list_outputs()
            assert await box.read_output(output.url) == name.encode()
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(box.run_shell("sleep 999"), 0.1)
        return box.receipt.state

    async def both(names):
        return await asyncio.gather(*map(work, names))

    names = [marker(), marker()]
    assert asyncio.run(both(names)) == ["released"] * 2
    assert set(diode.files("results")) == set(names)
