"""What one tenant can take of the console and of the disk, and what the audit log says of its reads."""

import contextlib
import http.client
import os
import signal
import socket
from pathlib import Path
from urllib.parse import urlencode

from support import wait_until
from support.console import OWN_PAGE, hold, review, tenant_of, texts
from support.hosting import interpreter
from support.tenants import ALL_RIGHTS, Caller, logged, serve_tenants, team, token_of

LARGE = 32 << 20
HOSTED = [team(name, ALL_RIGHTS, 'interpreters = ["py"]') for name in "ab"]
OUTPUT = "[[output]]\nto = 'hosted/{run}'"


def slow_down_the_large_output(diode):
    """Makes each read of it take half a second, so that its preview outlasts the test. Gives its file."""
    [blob] = [path for path in diode.own.glob("state/runs/*/outbox/blobs/*") if path.stat().st_size == LARGE]
    delay = "--inject=read,pread64:delay_enter=500ms"
    diode.wrapper = ["strace", "-D", "-f", "-o", "/dev/null", "--trace=read,pread64", "-P", blob, delay]
    return blob


def readers(process, path):
    count = 0
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            count += os.readlink(descriptor) == str(path)
    return count


def line_to(visitor):
    return contextlib.closing(http.client.HTTPConnection(visitor.address, timeout=20))


def ask(line, visitor, path):
    line.request("GET", visitor.base + path, headers={"cookie": visitor.cookie})


def hold_a_large_and_a_small_run(diode):
    """Gives the tenants a and b, and the id and the digest of each one's run."""
    tenants = [team(name, ALL_RIGHTS) for name in "ab"]
    runs, digests = {}, {}
    with serve_tenants(diode, *tenants) as server:
        for name, data in [("a", b"x" * LARGE), ("b", b"small")]:
            runs[name] = Caller(server, name).written(data=data)
            digests[name] = Caller(server, name).seal(runs[name])
    return tenants, runs, digests


def test_slow_releases_hold_up_no_other_tenant(diode):
    tenants, runs, digests = hold_a_large_and_a_small_run(diode)
    blob = slow_down_the_large_output(diode)
    with serve_tenants(diode, *tenants) as server, contextlib.ExitStack() as stack:
        visitors = {name: tenant_of(server, token_of(name)) for name in "ab"}

        def begin_release(name):
            visitor = visitors[name]
            line = stack.enter_context(line_to(visitor))
            form = urlencode({"csrf": visitor.csrf, "digest": digests[name], "changes": "all"})
            headers = OWN_PAGE | {"cookie": visitor.cookie}
            line.request("POST", f"/console/runs/{runs[name]}/release", form, headers)
            return line

        # One of these releases reads the output, and the others wait for it.
        for _ in range(20):
            begin_release("a")
        wait_until(lambda: readers(server.process, blob))
        assert begin_release("b").getresponse().status == 303


def test_slow_previews_hold_up_no_other_tenant_and_end_with_their_connection(diode):
    tenants, runs, _ = hold_a_large_and_a_small_run(diode)
    blob = slow_down_the_large_output(diode)
    with serve_tenants(diode, *tenants) as server:
        slow, other = (tenant_of(server, token_of(name)) for name in "ab")
        with contextlib.ExitStack() as stack:
            for _ in range(6):
                ask(stack.enter_context(line_to(slow)), slow, f"/runs/{runs['a']}/output?index=0")
            wait_until(lambda: readers(server.process, blob) >= 2)
            line = stack.enter_context(line_to(other))
            ask(line, other, f"/runs/{runs['b']}/output?index=0")
            assert b"small" in line.getresponse().read()
            assert readers(server.process, blob) == 2
        wait_until(lambda: readers(server.process, blob) == 0, 20)


def test_one_ctrl_c_ends_a_preview(diode):
    run, _ = hold(diode, f"put('results/a', b'x' * {LARGE})")
    blob = slow_down_the_large_output(diode)
    with review(diode) as console:
        owner = console.visitor().sign_in(console.secret)
        with line_to(owner) as line:
            ask(line, owner, f"{run}/output?index=0")
            wait_until(lambda: readers(console.process, blob))
            console.process.send_signal(signal.SIGINT)
            assert console.process.wait(20) == 0


def test_a_signed_in_connection_outlasts_a_flood_of_unauthenticated_ones(diode):
    # With this limit, the control port keeps 32 unauthenticated connections.
    diode.wrapper = ["prlimit", "--nofile=1024:1024"]
    with serve_tenants(diode, team("a")) as server, contextlib.ExitStack() as stack:

        def status_on(line, visitor):
            ask(line, visitor, "")
            answer = line.getresponse()
            answer.read()
            return answer.status

        owner, signed_out = tenant_of(server), tenant_of(server)
        signed_out.post("/sign-out")
        kept, evicted = (stack.enter_context(line_to(owner)) for _ in range(2))
        assert (status_on(kept, owner), status_on(evicted, signed_out)) == (200, 401)
        for _ in range(64):
            stack.enter_context(socket.create_connection((kept.host, kept.port)))
        assert evicted.sock.recv(1) == b""
        assert status_on(kept, owner) == 200


def converse(caller, *cells):
    """Seals a hosted conversation that has run these shell cells, and gives its id."""
    run = caller.create(interpreter="py")["run"]
    for code in cells:
        assert caller.ask("POST", f"/v1/runs/{run}/exec", {"language": "shell", "code": code}).status == 200
    caller.seal(run)
    return run


def test_the_audit_log_has_the_reads_that_a_reviewer_has_made(diode):
    with serve_tenants(diode, *HOSTED, flags=[interpreter(diode, OUTPUT)]) as server:

        def reads():
            lines = [line for line in logged(server, "audit") if line["action"].startswith("read-")]
            return [(line["tenant"], line["action"], line["result"]) for line in lines]

        run = converse(Caller(server, "a"), "echo note >n.txt; echo AKIAZZZZZZZZZZZZZZZZ >/out/a")
        owner = tenant_of(server, token_of("a"))
        assert "1 warning" in owner.get().text and reads() == []
        for page in ["code", "file?path=n.txt", "file/download?path=n.txt"]:
            owner.get(f"/runs/{run}/{page}")
        actions = ["read-code", "read-work-file", "read-work-file"]
        expected = [("a", action, "ok") for action in actions]
        wait_until(lambda: [read for read in reads() if read[1] != "read-receipt"] == expected, 10)


def test_a_tenant_keeps_the_code_of_only_its_latest_released_conversations(diode):
    with serve_tenants(diode, *HOSTED, flags=[interpreter(diode, OUTPUT)]) as server:

        def release_large(name):
            caller = Caller(server, name)
            run = converse(caller, ": >/out/a")
            # This stands for cells that have filled the run's 8 MiB.
            os.truncate(code_of(run), 8 << 20)
            assert caller.release(run).status == 200
            return run

        def code_of(run):
            return diode.own / "state/runs" / run / "code.jsonl"

        of_other = release_large("b")
        still_held = converse(Caller(server, "a"), ": >/out/a")
        oldest, *latest = [release_large("a") for _ in range(9)]
        assert not code_of(oldest).exists()
        assert all(code_of(run).exists() for run in [of_other, still_held, *latest])
        owner = tenant_of(server, token_of("a"))
        assert "only the latest conversations" in owner.get(f"/runs/{oldest}/code").text
        assert texts(owner.get(f"/runs/{latest[0]}/code")) == [": >/out/a"]
