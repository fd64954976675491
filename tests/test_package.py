"""The Python package."""

import asyncio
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
