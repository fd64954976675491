"""One suite for `Sandbox` and for `client.sandbox`, and then what only the latter can do."""

import asyncio
import dataclasses
import hashlib
import inspect
import io
import os
import pickle
import sys
import tomllib
import tracemalloc

import pytest
import s3diode
from support import PYTHON, ROOT, TOOLS, marker, peak_memory, processes_with, wait_until
from support.remote import HALF_DONE, MIB, hosting, service  # noqa: F401
from support.serve import TOKEN, control_tls

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@pytest.fixture
def server(service):  # noqa: F811
    return service


@pytest.fixture
def local(server, monkeypatch):
    for name, value in {**server.diode.env, "S3DIODE_BINARY": server.diode.binary}.items():
        monkeypatch.setenv(name, value)

    def make(name="plain", is_async=False, **options):
        form = s3diode.AsyncSandbox if is_async else s3diode.Sandbox
        if "ttl" in options:
            options["lifetime"] = options.pop("ttl")
        return form(config=server.diode.cwd / f"{name}.toml", python=PYTHON, **options)

    return make


@pytest.fixture
def remote(server):
    def make(name="plain", is_async=False, **options):
        return (server.client.async_sandbox if is_async else server.client.sandbox)(name, **options)

    return make


@pytest.fixture(params=["local", "remote"])
def either(request):
    return request.getfixturevalue(request.param)


def test_both_have_the_same_methods():
    for here, there in (
        (s3diode.Sandbox, s3diode.RemoteSandbox),
        (s3diode.AsyncSandbox, s3diode.AsyncRemoteSandbox),
    ):
        methods = {name: one for name, one in inspect.getmembers(here, callable) if name[0] != "_"}
        assert len(methods) >= 13 and methods == {name: getattr(there, name) for name in methods}


def test_both_give_the_same_results_and_errors(local, remote):
    calls = [
        ("run_python", "import sys; x = 20; print('é\\x1b[2J'); print('e', file=sys.stderr); x + 1"),
        ("run_python", "x / 0"),
        ("run_python", f"from IPython.display import Image; display(Image({PNG!r}))"),
        ("run_python", "print('x' * 99999); '\ud800'"),
        ("run_shell", "cat /in/data/a.txt >/out/a.csv; echo 1 >/out/b.txt; echo w >w; ln -s w link; exit 3"),
        ("run_shell", "\0"),
        ("run_python", "#" * (4 * MIB + 1)),
        ("upload", "sub/é ?#%2F+.txt", b"uploaded"),
        ("upload", "/mnt/data/empty", b""),
        ("run_shell", "cat sub/*"),
        *[("upload", name, b"x") for name in ("", "..", "../a", "/etc/a", "a/", "a//b", "a\n", "sub", "w/a")],
        ("upload", "a", "text"),
        *[
            ("download", name)
            for name in ("w", "empty", "/out/a.csv", "s3://results/a.csv", "sub/é ?#%2F+.txt")
        ],
        *[("download", name) for name in ("", "none", "link", "sub", "w/", "../etc/passwd", "/etc/passwd")],
        ("read_output", "s3://results/b.txt"),
        ("read_output", "s3://data/a.txt"),
        ("list_inputs",),
        ("list_inputs", "s3://data/b"),
        ("list_outputs",),
        ("list_deletes",),
        ("list_work_files",),
    ]

    def outcomes(box):
        found = []
        for method, *arguments in calls:
            try:
                outcome = getattr(box.start() if not found else box, method)(*arguments)
            except s3diode.Error as error:
                outcome = type(error), error.code
            found.append(dataclasses.asdict(outcome) if isinstance(outcome, s3diode.Result) else outcome)
        assert box.discard().state == "discarded"
        return found

    here, there = outcomes(local("ruled")), outcomes(remote("ruled"))
    assert (here[0]["value"], here[2]["images"], here[4]["exit_code"]) == ("21", [PNG], 3)
    for call, expected, found in zip(calls, here, there, strict=True):
        assert found == expected, str(call)[:100]


def test_leaving_the_block_releases(either, server):
    data = os.urandom(3 * MIB + 1)
    with either() as box:
        box.upload("a", io.BytesIO(data))
        box.run_shell("cp a /out/a").check()
        assert box.download("a") == box.download("/out/a") == data
        with pytest.raises(s3diode.CommandTimeout):
            box.run_shell("sleep 99", timeout=0.1).check()
        assert box.receipt.state == "running" and not server.released(box.receipt.run)
    assert (box.receipt.state, server.released(box.receipt.run)) == ("released", {"a": data})
    assert box.release().state == "released"
    with pytest.raises(s3diode.SandboxEnded):
        box.run_python("1")
    with pytest.raises(s3diode.BadRequest):
        box.start()


def test_an_exception_holds_the_run_and_an_empty_run_is_not_kept(either, server):
    with pytest.raises(KeyError), either() as box:
        box.run_shell(": >/out/a")
        raise KeyError
    assert (box.receipt.state, box.receipt["reason"], len(box.receipt.outputs)) == ("held", "interrupted", 1)
    with pytest.raises(s3diode.ReleaseFailed):
        box.release()
    assert not server.released(box.receipt.run) and box.discard().state == "discarded"
    with pytest.raises(KeyError), either() as empty:
        raise KeyError
    assert empty.receipt.state == "discarded"


@pytest.mark.parametrize(("name", "options"), [("plain", {"hold": True}), ("held", {})])
def test_hold_waits_for_release(either, server, name, options):
    with either(name, **options) as box:
        box.run_shell(": >/out/a")
    assert box.receipt.state == "held" and not server.released(box.receipt.run)
    reviewed = {"expect": box.receipt.outbox_digest} if name == "held" else {}
    assert box.release(**reviewed).state == "released" and server.released(box.receipt.run) == {"a": b""}


def test_release_takes_the_digest_that_was_reviewed(either, server):
    wrong = "sha256:" + "0" * 64
    with either(hold=True) as box:
        box.run_shell(": >/out/a")
        with pytest.raises(s3diode.BadRequest):
            box.release(expect=wrong)
    digest = box.receipt.outbox_digest
    with pytest.raises(s3diode.Error):
        box.release(expect=wrong)
    assert not server.released(box.receipt.run)
    assert box.release(expect=digest).state == "released"


def test_what_may_not_leave_raises(either, server):
    with pytest.raises(s3diode.ReleaseRefused, match="results/b.txt") as refused, either("ruled") as box:
        box.run_shell(": >/out/a.csv; : >/out/b.txt")
    assert (refused.value.code, box.receipt.state) == ("refused", "held")
    with pytest.raises(s3diode.ReleaseFailed) as cut, either() as killed:
        killed.run_shell("exec >/out/a; echo half; kill -9 $$")
    assert cut.value.receipt["reason"] == "cut-short"
    assert not server.released(box.receipt.run) and not server.released(killed.receipt.run)


def test_the_end_of_the_lifetime_raises(either):
    with pytest.raises(s3diode.ReleaseFailed) as failed, either(ttl=1) as box:
        with pytest.raises(s3diode.SandboxEnded):
            while True:
                box.run_shell("sleep 99")
    assert failed.value.receipt["reason"] == "timeout"


def test_deletes_are_listed(either):
    box = either("updating").start()
    box.run_shell("rm /out/old.txt").check()
    assert box.list_deletes() == [s3diode.Delete("s3://notes/old.txt", None)]
    box.discard()


def test_output_comes_while_the_command_runs_and_a_callback_can_interrupt(either):
    def stop(text):
        raise KeyError(text)

    with either() as box:
        with pytest.raises(KeyError, match="early"):
            box.run_shell("echo early; sleep 999", on_stdout=stop)
        out, err = [], []
        result = box.run_shell("echo é; echo b >&2", on_stdout=out.append, on_stderr=err.append)
        assert ("".join(out), "".join(err), result.stdout) == ("é\n", "b\n", "é\n")


def test_the_async_form_keeps_the_order_and_can_be_cancelled(either, server):
    async def work():
        async with either(is_async=True) as box:
            await asyncio.gather(box.run_python("n = []"), *(box.run_python(f"n += [{n}]") for n in range(9)))
            assert (await box.run_python("n")).value == str(list(range(9)))
            await asyncio.gather(*(box.upload(f"f{n}", bytes(n)) for n in range(40)))
            assert await box.download("f8") == bytes(8)
            name = marker()
            task = asyncio.create_task(box.run_shell(f"sleep 999; : {name}"))
            await asyncio.to_thread(wait_until, lambda: processes_with(name))
            task.cancel()
            await asyncio.to_thread(wait_until, lambda: not processes_with(name))
        return box

    assert asyncio.run(work()).receipt.state == "released"


def test_a_cancelled_task_releases_nothing(either, server):
    box = either(is_async=True)

    async def work(is_half_done):
        async with box:
            await box.run_python(HALF_DONE, on_stdout=lambda _: is_half_done.set())

    async def cancel():
        is_half_done = asyncio.Event()
        task = asyncio.create_task(work(is_half_done))
        await asyncio.wait_for(is_half_done.wait(), 60)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    assert (box.receipt.state, box.receipt["reason"], len(box.receipt.outputs)) == ("held", "interrupted", 1)
    assert not server.released(box.receipt.run)


def test_failed_transfers_leave_the_old_files(either, tmp_path):
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell() > MIB:
                raise KeyError
            return super().read(size)

    with either("small") as box:
        box.upload("a", b"old")
        with pytest.raises(s3diode.BadRequest) as too_large:
            box.upload("a", bytes(20 * MIB))
        with pytest.raises(KeyError):
            box.upload("a", Failing(bytes(3 * MIB)))
        box.run_shell("truncate -s 1T holes")
        with pytest.raises(s3diode.BadRequest, match="holes"):
            box.download("holes", tmp_path / "copy")
        assert (too_large.value.code, box.download("a"), os.listdir(tmp_path)) == ("limit", b"old", [])
        box.run_shell("rm holes")


@pytest.mark.parametrize("change", ["mapping[0] += 1", "open('a', 'ab').write(b'x')"])
def test_a_file_that_changes_during_its_download_is_an_error(either, change):
    """The file is larger than the buffers between the two processes, so its end has not been read yet."""

    class Meddler(io.BytesIO):
        def write(self, data):
            if not self.tell():
                box.run_python(change).check()
            return super().write(data)

    with either(hold=True) as box:
        size = 3 * MIB if isinstance(box, s3diode.Sandbox) else 64 * MIB
        box.run_shell(f"truncate -s {size} a").check()
        box.run_python("import mmap, os; mapping = mmap.mmap(os.open('a', os.O_RDWR), 0); mapping[0] = 1")
        received = Meddler()
        with pytest.raises(s3diode.Error, match="changed during") as failed:
            box.download("a", received)
        assert (type(failed.value), failed.value.code) == (s3diode.Error, "conflict")
        box.discard()


def test_a_second_worker_joins_by_id(server):
    first = server.client.sandbox("plain", label="chat-42").start()
    first.run_python("x = 41")
    first.detach()
    # Only the `control` URL leads to the replica, since nothing listens at this client's own.
    other = pickle.loads(pickle.dumps(s3diode.Client(server.client.url + "/elsewhere", TOKEN)))
    with pytest.raises(s3diode.StartError):
        other.join(first.id).start()
    with pytest.raises(KeyError), other.join(first.id, control=first.control) as second:
        assert second.run_python("x += 1; x").value == "42"
        raise KeyError

    async def finish():
        async with other.async_join(first.id, control=first.control) as third:
            await third.run_python("open('/out/x', 'w').write(str(x))")
        assert not server.released(first.id)
        return await third.release()

    assert asyncio.run(finish())["interpreter"]["label"] == "chat-42"
    assert server.released(first.id) == {"x": b"42"}
    with pytest.raises(s3diode.StartError, match="released"):
        server.client.join(first.id).start()


def test_another_workers_interrupted_command_holds_the_run(server):
    def stop(_):
        raise KeyError

    with pytest.raises(s3diode.ReleaseFailed) as failed, server.client.sandbox("plain") as box:
        with pytest.raises(KeyError), server.client.join(box.id) as other:
            other.run_python(HALF_DONE, on_stdout=stop)
    assert failed.value.receipt["reason"] == "interrupted" and not server.released(box.id)


def test_what_stops_the_start_is_raised_on_entering(server):
    for name, options, code in ("none", {}, "not-found"), ("plain", {"ttl": "soon"}, "invalid"):
        with pytest.raises(s3diode.StartError) as failed, server.client.sandbox(name, **options):
            pytest.fail("it started")
        assert failed.value.code == code
    with pytest.raises(TypeError, match="no option inputs"):
        server.client.sandbox("plain", inputs="s3://other/")


def test_a_start_that_is_cancelled_leaves_no_conversation_open(server):
    box = server.client.async_sandbox("plain")
    before = {run.id for run in server.client.runs()}

    async def cancel():
        task = asyncio.create_task(box.start())
        await asyncio.sleep(0)
        # This blocks the loop, so the task cannot see the answer before it is cancelled.
        (run,) = wait_until(lambda: {run.id for run in server.client.runs()} - before)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return server.client.run(run)

    run = asyncio.run(cancel())
    wait_until(lambda: run.receipt().state == "discarded")


def test_over_tls_and_with_a_server_that_goes_away(anyone):
    flags, certificate = control_tls(anyone, "127.0.0.1")
    anyone.give(certificate, anyone.cwd / "control.key")

    def stop(_):
        raise KeyError

    with hosting(anyone, flags=flags, scheme="https", ca_file=certificate) as server:
        with pytest.raises(s3diode.ControlError, match="no answer"), server.client.sandbox("plain") as box:
            box.upload("a", bytes(2 * MIB))
            with pytest.raises(KeyError):
                box.run_shell("echo; sleep 999", on_stdout=stop)
            assert box.download("a") == bytes(2 * MIB) and box.run_python("1").value == "1"
            box.run_shell("echo; sleep 999", on_stdout=lambda _: server.process.kill())


def test_a_large_file_takes_little_memory_on_both_sides(server, tmp_path):
    """S3DIODE_TEST_TRANSFER_MIB=1024 tries the full size."""
    size = int(os.getenv("S3DIODE_TEST_TRANSFER_MIB", "96")) * MIB
    source = tmp_path / "source"
    source.write_bytes(os.urandom(MIB))
    os.truncate(source, size)
    box = server.client.sandbox("large").start()
    # This resets the server's peak, which earlier tests have raised.
    with open(f"/proc/{server.process.pid}/clear_refs", "w") as file:
        file.write("5")
    before = peak_memory(server.process.pid)
    tracemalloc.start()
    try:
        upload = box.upload("large", source)
        box.download("large", tmp_path / "copy")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 32 * MIB and peak_memory(server.process.pid) - before < 64 * MIB
    box.run_shell("rm large")
    box.discard()
    with open(tmp_path / "copy", "rb") as copy:
        assert (upload.bytes, upload.sha256) == (size, hashlib.file_digest(copy, "sha256").hexdigest())


ELSEWHERE = """
import sys
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
import asyncio, os, select, s3diode
for module, names in (os, "fork getuid pread sendfile"), (select, "poll epoll"):
    for name in names.split():
        delattr(module, name)
client = s3diode.Client(*sys.argv[1:])
with client.sandbox("plain") as box:
    box.upload("a", b"1")
    box.run_shell("cp a /out/a", on_stdout=print).check()
    box.download("a", "copy")
async def main():
    async with client.async_sandbox("plain") as box:
        print((await box.run_python("1 + 1")).value)
print(box.receipt.state, open("copy", "rb").detach().read())
asyncio.run(main())
"""


@pytest.mark.parametrize("python", [sys.executable, TOOLS / "oldest-python/bin/python"], ids=["own", "3.10"])
def test_the_client_needs_no_package_no_command_and_no_posix(server, diode, python):
    if not os.path.exists(python):
        pytest.skip("Python 3.10 comes from conda-forge")
    diode.env = {"PYTHONPATH": str(ROOT / "python"), "PATH": "", "AWS_EC2_METADATA_DISABLED": "true"}
    done = diode.host(python, "-S", "-c", ELSEWHERE, server.client.url, TOKEN)
    assert (done.stdout, done.stderr) == ("released b'1'\n2\n", "")


def test_the_package_without_the_command_has_the_products_version():
    project = tomllib.loads((ROOT / "python/pyproject.toml").read_text())["project"]
    product = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]
    assert project["version"] == product["version"] and "dependencies" not in project
