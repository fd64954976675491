"""Faults that strike one system call or one request after another, until a run gets through."""

import itertools
import threading

from support.proxy import error

CALLS = {
    "mkdir": "?mkdir,mkdirat",
    "write": "write,pwrite64",
    "pwrite": "pwrite64",
    "fsync": "fsync",
    "rename": "?rename,?renameat,renameat2",
    "unlink": "?unlink,unlinkat",
}
KILL, NO_SPACE = "signal=KILL", "error=ENOSPC"
DISK_FAULTS = [
    *[(KILL, calls) for calls in ("mkdir", "write", "fsync", "rename", "unlink")],
    *[(NO_SPACE, calls) for calls in ("mkdir", "fsync", "rename")],
]
REQUEST_FAULTS = ["kill", "500", "503", "cut", "expired"]


def strace(log, *options):
    """A wrapper that follows s3diode's threads, and lets go of the sandbox."""
    return ["strace", "-f", "-b", "execve", "-qq", "-y", "-o", log, *options]


class DiskFault:
    """Strikes each thread's `nth` call of one kind, counted from 1, in a command that has the `wrapper`."""

    def __init__(self, diode, fault, calls, nth, *options):
        self.log, self.nth = diode.cwd.parent / "trace", nth
        inject = f"--inject={CALLS[calls]}:{fault}:when={nth}"
        self.wrapper = strace(self.log, f"--trace={CALLS[calls]}", inject, *options)

    @property
    def has_struck(self):
        trace = self.log.read_text()
        return "INJECTED" in trace or "killed by SIGKILL" in trace


def at_every_call(diode, fault, calls):
    """Yields a fault for each call in turn. The last one comes too late to strike."""
    for nth in itertools.count(1):
        one = DiskFault(diode, fault, calls, nth)
        yield one
        if not one.has_struck:
            return


class RequestFault:
    """Strikes the `nth` request, counted from 0. Expired credentials also fail every later request.

    With `is_stored` the server has carried out the request whose answer is lost.
    """

    def __init__(self, proxy, fault, is_stored, nth):
        self.proxy, self.fault, self.is_stored, self.nth = proxy, fault, is_stored, nth
        self.has_struck = False
        self.numbers, self.has_process = itertools.count(), threading.Event()

    def __enter__(self):
        self.proxy.tamper = self.tamper
        return self

    def __exit__(self, *details):
        self.proxy.tamper = lambda request: None

    def watch(self, process):
        """Names the process that a kill is for."""
        self.process = process
        self.has_process.set()

    def tamper(self, request):
        number = next(self.numbers)
        if number < self.nth or (number > self.nth and self.fault not in ("expired", "kill")):
            return None
        self.has_struck = True
        # A dying process may still send requests, which must not land after the test has looked.
        if self.fault == "kill" and number > self.nth:
            return error(500, "InternalError")
        response = self.proxy.forward(request) if self.is_stored else error(500, "InternalError")
        if self.fault == "kill":
            assert self.has_process.wait(60)
            self.process.kill()
            return error(500, "InternalError")
        if self.fault == "cut":
            response.cut_at = len(response.body) // 2
            return response
        if self.fault == "expired":
            return error(400, "ExpiredToken")
        return error(int(self.fault), "SlowDown")


def at_every_request(proxy, fault, is_stored):
    """Yields a fault for each request in turn. The last one comes too late to strike."""
    for nth in itertools.count():
        one = RequestFault(proxy, fault, is_stored, nth)
        yield one
        if not one.has_struck:
            return
