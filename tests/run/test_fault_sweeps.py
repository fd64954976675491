"""A fault at each system call and each request of an update: in a job, a named conversation and `serve`.

After any fault, success was reported only for the right result, nothing that was acknowledged is lost, the
receipt is true, and a later release leaves exactly the expected objects.
"""

import contextlib
import hashlib
import http.client
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support import PYTHON, marker, processes_with, wait_until
from support.bare import HELLO, Bare, connect
from support.diode import PRELUDE, python
from support.places import Place, after
from support.serve import TOKEN, Server, Signed, serve
from support.sweep import (
    DISK_FAULTS,
    KILL,
    NO_SPACE,
    REQUEST_FAULTS,
    DiskFault,
    at_every_call,
    at_every_request,
)

OLD = {"gone": b"old", "kept": b"old", "sub/changed": b"old"}
# The code makes these changes in this order, and stops at the first that fails.
STEPS = [("added", b"new"), ("gone", None), ("sub/changed", b"old+new")]
NEW = after(OLD, dict(STEPS))
TEMPORARY = re.compile(r"(^|/)\.s3diode-[^/]*\.tmp$")


def code_of(name, body):
    if body is None:
        return f"assert s3('DELETE', 'data/{name}').status == 204\n"
    return f"put('data/{name}', {body!r})\n"


def sha256(body):
    return None if body is None else hashlib.sha256(body).hexdigest()


class Front:
    """One way to carry out the steps. `attempt` meets the fault, and `finish` recovers from it."""

    def __init__(self, diode, place):
        self.diode, self.place = diode, place

    def reset(self):
        shutil.rmtree(self.diode.own, ignore_errors=True)
        self.place.reset(OLD)
        self.acknowledged = 0
        self.may_have_released = False
        self.has_succeeded = False
        self.watch = lambda process: None

    @contextlib.contextmanager
    def start(self, wrapper, *arguments, **options):
        with self.diode.popen([*wrapper, self.diode.binary, *arguments], **options) as process:
            self.watch(process)
            try:
                yield process
            finally:
                kill(process, is_traced=bool(wrapper))

    def receipt(self):
        """The receipt of the one run that has changes, if there is one. A fault can leave empty runs too."""
        runs = self.diode.json("runs", "list")["runs"]
        runs = [run for run in runs if run["outbox"]["objects"] or run["outbox"].get("deletes")]
        assert len(runs) <= 1
        return self.diode.json("runs", "show", runs[0]["run"]) if runs else None

    def check(self, receipt):
        """Compares the receipt with what was acknowledged and with the place. Returns its steps."""
        there = self.place.contents()
        if not self.has_succeeded:
            # A killed release to a folder can leave a temporary file, which the next release has to remove.
            there = {name: body for name, body in there.items() if not TEMPORARY.search(name)}
        assert self.may_have_released or there == OLD
        assert not self.has_succeeded or (there, receipt["state"]) == (NEW, "released")
        if receipt is None:
            assert (self.acknowledged, there) == (0, OLD)
            return {}
        assert receipt["state"] in ("held", "released")
        listed = {
            one["url"].removeprefix("s3://data/"): one for one in receipt["outputs"] + receipt["deletes"]
        }
        assert len(listed) >= self.acknowledged
        steps = dict(STEPS[: len(listed)])
        hashes = {name: sha256(body) for name, body in steps.items()}
        assert {name: one.get("sha256") for name, one in listed.items()} == hashes

        arrived = {name: body for name, body in steps.items() if there.get(name) == body}
        assert there == after(OLD, arrived)
        for name, one in listed.items():
            assert one.get("maybe_released") or one["released"] == (name in arrived), name
            assert one["released"] or receipt["state"] == "held"
        # Deletes come last.
        assert "gone" not in arrived or arrived == steps
        return steps


def kill(process, is_traced):
    """strace would let its child live on, so the child is the one to kill. strace then ends by itself."""
    if not is_traced:
        process.kill()
    elif process.poll() is None:
        for child in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                # s3diode does not catch this signal either, and the trace tells it from a fault's SIGKILL.
                os.kill(int(child), signal.SIGALRM)
    process.wait(60)
    if process.stdin:
        with contextlib.suppress(BrokenPipeError):
            process.stdin.close()


class Job(Front):
    """`run --update`, and then `runs release`."""

    def attempt(self, wrapper):
        note = marker()
        code = "".join(code_of(*step) + "print('acknowledged', flush=True)\n" for step in STEPS)
        self.may_have_released = True
        with self.start(wrapper, "run", self.place.update, "--", *python(f"{code}# {note}")) as process:
            stdout, _ = process.communicate(timeout=120)
        wait_until(lambda: not processes_with(note))
        self.acknowledged = stdout.count("acknowledged")
        self.has_succeeded = process.returncode == 0

    def finish(self):
        receipt = self.receipt()
        steps = self.check(receipt)
        if receipt:
            self.diode("runs", "release", receipt["run"])
        assert self.place.contents() == after(OLD, steps)


class Ended(Exception):
    """The fault has kept the caller from going on."""


class Conversation(Front):
    """Two connections under one name, and then `runs release`. A disk fault strikes the first connection."""

    struck_connection = 0

    @property
    def flags(self):
        return [self.place.update, "--conversation=chat"]

    def attempt(self, wrapper):
        with contextlib.suppress(Ended):
            for number, steps in enumerate([STEPS[:2], STEPS[2:]]):
                self.converse(wrapper if number == self.struck_connection else [], steps)
            self.may_have_released = True
            with self.start([], "runs", "release", "chat") as process:
                process.communicate(timeout=120)
            self.has_succeeded = process.returncode == 0

    def converse(self, wrapper, steps):
        with self.start(wrapper, "mcp", "--python", PYTHON, *self.flags) as process:
            client = Bare(process)
            try:
                ask(client, "initialize", **HELLO)
                client.send("notifications/initialized")
                for step in steps:
                    arguments = {"code": cell_of(*step)}
                    reply = ask(client, "tools/call", name="run_python", arguments=arguments)
                    if reply.get("isError") or "is not an output" in json.dumps(reply):
                        break
                    self.acknowledged += 1
                else:
                    process.communicate(timeout=120)
                    if process.returncode == 0:
                        return
                    raise Ended
                process.communicate(timeout=120)
            except BrokenPipeError:
                pass
            raise Ended

    def finish(self):
        # Unless a release was tried, a connection is the first command to meet what the fault left.
        if self.may_have_released:
            self.check(self.receipt())
        else:
            assert self.place.contents() == OLD
            self.reconnect()
        receipt = self.receipt()
        assert self.check(receipt) == dict(STEPS)
        # A file that was left out or lost is counted for good, even if it has been written again.
        part = ["--only=s3://**"] if receipt.get("left_out_files") or receipt.get("lost_files") else []
        self.diode("runs", "release", "chat", "--expect", receipt["outbox"]["digest"], *part)
        assert self.place.contents() == NEW

    def reconnect(self):
        """The code sees its first freeze and the acknowledged steps, and then does the other steps."""
        if self.acknowledged:
            self.place.change({"kept": b"written after the freeze"})
        with connect(self.diode, *self.flags) as client:
            seen = client.python(PRELUDE + LOOK)["stdout"]
            views = [after(OLD, dict(STEPS[:count])) for count in range(len(STEPS) + 1)]
            lines = [f"{sorted(view.items())}\n" * 2 for view in views]
            assert seen in lines[self.acknowledged :]
            for step in STEPS[lines.index(seen) :]:
                assert client.python(cell_of(*step))["ok"]
            client.process.communicate(timeout=120)
        self.place.change({"kept": OLD["kept"]})


class Reconnection(Conversation):
    """A disk fault strikes the second connection, which opens the sealed outbox again."""

    struck_connection = 1


LOOK = f"""
names = {sorted(OLD | NEW)}
print([(name, answer.body) for name in names if (answer := s3('GET', 'data/' + name)).status == 200])
print([(name, open('/out/' + name, 'rb').read()) for name in names if os.path.exists('/out/' + name)])
"""


def cell_of(name, body):
    """An object that exists is replaced as a file, and the other steps go by URL."""
    if body is not None and name in OLD:
        return f"with open('/out/{name}', 'wb') as file: file.write({body!r})"
    return PRELUDE + code_of(name, body)


def ask(client, method, **parameters):
    client.send(method, **parameters)
    line = client.process.stdout.readline()
    if not line.endswith("\n"):
        raise Ended
    return json.loads(line)["result"]


class Served(Front):
    """A run of `serve` from its creation to its release. The server is then killed and started again."""

    @property
    def flags(self):
        return [f"--allow-{way}={self.place.location}::s3://data/" for way in ("in", "out")]

    def reset(self):
        super().reset()
        self.created = None

    def attempt(self, wrapper):
        with self.server(wrapper) as server:
            self.write(server)
            self.release(server)

    @contextlib.contextmanager
    def server(self, wrapper):
        """A server that is killed after the block. The block ends where the server fails to answer."""
        log_path = self.diode.cwd / "serve.log"
        token = self.diode.write("token", TOKEN)
        ports = ["--listen=127.0.0.1:0", "--control=127.0.0.1:0", f"--token-file={token}"]
        with (
            open(log_path, "w") as log,
            self.start(
                wrapper, "serve", *ports, *self.flags, stderr=log, stdout=subprocess.DEVNULL
            ) as process,
            contextlib.suppress(Ended, ConnectionError, http.client.HTTPException),
        ):
            server = Server(process, log_path)
            wait_until(lambda: process.poll() is not None or '"ready"' in log_path.read_text())
            addresses = [line["control"] for line in log_lines(log_path) if line["message"] == "listening"]
            server.control = addresses[0] if addresses and process.poll() is None else None
            yield server

    def create(self, server):
        return server.ask("POST", "/v1/runs", {"update": [{"to": "s3://data/"}]}, Idempotency_Key="key")

    def write(self, server):
        if not server.control or (answer := self.create(server)).status != 201:
            raise Ended
        self.created = answer.json()
        for name, body in STEPS:
            method = "DELETE" if body is None else "PUT"
            if Signed(self.created["env"], method, f"/data/{name}", body or b"").send().status >= 300:
                raise Ended
            self.acknowledged += 1

    def release(self, server):
        if not server.control:
            raise Ended
        self.may_have_released = True
        self.has_succeeded = server.ask("POST", f"/v1/runs/{self.created['run']}/release").status == 200

    def finish(self):
        with serve(self.diode, *self.flags) as server:
            if not self.created:
                # The caller never got a run, so it asks again. That must not leave two runs.
                assert self.check(self.receipt()) == {}
                assert self.create(server).status == 201
                states = [run["state"] for run in server.ask("GET", "/v1/runs").json()["runs"]]
                assert len(states) - states.count("discarded") <= 1
                return
            path = f"/v1/runs/{self.created['run']}"
            steps = self.check(server.ask("GET", path).json())
            again = self.create(server).json()
            assert (again["run"], again["env"]) == (self.created["run"], None)
            env = self.created["env"] | {"AWS_ENDPOINT_URL": f"http://{server.data}"}
            assert Signed(env, "PUT", "/data/late", b"x").send().status == 403
            answer = server.ask("POST", f"{path}/release")
            assert (answer.status, answer.json()["state"]) == (200, "released")
        assert self.place.contents() == after(OLD, steps)


class Restarted(Served):
    """A disk fault strikes a second server, which recovers and releases the run that the first left open."""

    def attempt(self, wrapper):
        with self.server([]) as server:
            self.write(server)
        assert self.acknowledged == len(STEPS)
        with self.server(wrapper) as server:
            self.release(server)


def log_lines(path):
    """A server that cannot start says why in plain text."""
    lines = path.read_text().splitlines(True)
    return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]


def cases(fronts, faults, quick):
    """Each front with each fault. All but the `quick` faults are marked exhaustive."""
    return [
        pytest.param(front, *fault, marks=[] if fault in quick else [pytest.mark.exhaustive])
        for front in fronts
        for fault in faults
    ]


@pytest.mark.parametrize(
    ("front", "fault", "calls"),
    cases(
        [Job, Conversation, Reconnection, Served, Restarted],
        [*DISK_FAULTS, (KILL, "pwrite"), (NO_SPACE, "pwrite")],
        quick=[(KILL, "rename"), (NO_SPACE, "rename")],
    ),
)
def test_a_fault_at_every_step_of_an_update(diode, front, fault, calls):
    front = front(diode, Place(diode))
    for one in at_every_call(diode, fault, calls):
        print("the fault is at call", one.nth)
        front.reset()
        front.attempt(one.wrapper)
        front.finish()
    assert one.nth > 1 and front.has_succeeded


@pytest.mark.parametrize("fault", [KILL, NO_SPACE])
@pytest.mark.parametrize("front", [Job, Served])
def test_a_fault_at_every_change_to_an_updated_folder(diode, front, fault):
    """The sweep by number seldom gets to these calls, because another thread reaches each number first."""
    front = front(diode, Place(diode))
    folder = diode.cwd / "data"
    for calls, path in [
        ("rename", "added"),
        ("fsync", folder),
        ("rename", "changed"),
        ("fsync", folder / "sub"),
        ("unlink", "gone"),
    ]:
        print("the fault is at", calls, path)
        one = DiskFault(diode, fault, calls, 1, f"--trace-path={path}")
        front.reset()
        front.attempt(one.wrapper)
        assert one.has_struck and not front.has_succeeded
        front.finish()


@pytest.mark.parametrize(
    ("front", "fault", "is_stored"),
    cases(
        [Job, Conversation, Served],
        [(fault, is_stored) for fault in REQUEST_FAULTS for is_stored in (False, True)],
        quick=[("kill", True), ("expired", False)],
    ),
)
def test_a_fault_at_every_request_of_an_update(diode, prefix, proxy, front, fault, is_stored):
    front = front(diode, prefix)
    # S3 does not store a write that it throttles, so a release takes the object for another writer's.
    is_retried = fault == "cut" or (fault in ("500", "503") and not is_stored)
    for one in at_every_request(proxy, fault, is_stored):
        print("the fault is at request", one.nth)
        front.reset()
        front.watch = one.watch
        with one:
            front.attempt([])
        assert front.has_succeeded or not is_retried
        front.finish()
    # A listing and three fetches, two listings of the place, and the three changes.
    assert one.nth >= 9 and front.has_succeeded
