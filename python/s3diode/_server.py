"""One `s3diode mcp` process, and the calls that are on their way to it."""

from __future__ import annotations

import contextlib
import itertools
import json
import logging
import os
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import Future, InvalidStateError
from typing import Any

from ._errors import BadRequest, Error, SandboxEnded, StartError
from ._options import find_binary
from ._results import Receipt

Json = dict[str, Any]
HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "s3diode", "version": "1"},
}


class Server:
    def __init__(self, flags: list[str]) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="s3diode-")
        self._receipt, self._log = (os.path.join(self._folder.name, name) for name in ("receipt.json", "log"))
        # Unlike a pipe, a socket can be shut for writing while a forked child still has it open.
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)
        theirs.settimeout(None)
        command = [find_binary(), "mcp", "--quiet", f"--receipt={self._receipt}", *flags]
        try:
            with theirs, open(self._log, "wb") as log:
                # In a session of its own, so that Ctrl-C interrupts a command and not the conversation.
                self._process = subprocess.Popen(
                    command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=log, start_new_session=True
                )
        except (OSError, ValueError) as cause:
            self._socket.close()
            raise StartError(f"cannot run {command[0]}: {cause}") from cause
        self._owner, self._ids = os.getpid(), itertools.count(1)
        self._sending, self._is_open = threading.Lock(), True
        self._has_cancelled = False
        self._waiting: dict[int, Future[Json]] = {}
        self._reader = threading.Thread(target=self._read, name="s3diode", daemon=True)
        self._reader.start()
        self._request("initialize", HELLO)
        self._send({"method": "notifications/initialized"})

    def call(self, tool: str, **arguments: object) -> Future[Json]:
        """Cancelling the future interrupts the call."""
        return self._request("tools/call", {"name": tool, "arguments": arguments})

    def receipt(self) -> Receipt | None:
        with contextlib.suppress(FileNotFoundError), open(self._receipt, encoding="utf-8") as file:
            return Receipt(json.load(file))
        return None

    def end(self, in_good_order: bool) -> tuple[int, Receipt | None]:
        """Returns the exit status and the receipt. What the process has printed goes to the log."""
        if in_good_order:
            if self._has_cancelled:
                # The server holds a run whose last command was cancelled, but this caller has gone on.
                self.call("run_shell", command=":")
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
        else:
            self._process.terminate()
        status = self._process.wait()
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.join()
        with self._socket, self._folder, open(self._log, encoding="utf-8", errors="replace") as log:
            for line in log.read().splitlines():
                logging.getLogger("s3diode").info("%s", line)
            return status, self.receipt()

    def abandon(self) -> None:
        if os.getpid() == self._owner:
            self.end(in_good_order=False)

    def _request(self, method: str, parameters: Json) -> Future[Json]:
        number, future = next(self._ids), Future[Json]()

        def on_done(_: object) -> None:
            self._waiting.pop(number, None)
            if future.cancelled():
                self._has_cancelled = True
                self._send({"method": "notifications/cancelled", "params": {"requestId": number}})

        self._waiting[number] = future
        future.add_done_callback(on_done)
        self._send({"id": number, "method": method, "params": parameters})
        if not self._is_open:
            settle(future, SandboxEnded("s3diode has ended"))
        return future

    def _send(self, message: Json) -> None:
        line = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode(errors="replace") + b"\n"
        # The reader sees the end too, and fails all that waits.
        with self._sending, contextlib.suppress(OSError):
            self._socket.sendall(line)

    def _read(self) -> None:
        with contextlib.suppress(OSError, ValueError), self._socket.makefile("rb") as lines:
            for message in map(json.loads, lines):
                if future := self._waiting.get(message.get("id")):
                    settle(
                        future,
                        BadRequest(message["error"]["message"]) if "error" in message else message["result"],
                    )
        self._is_open = False
        for future in list(self._waiting.values()):
            settle(future, SandboxEnded("s3diode has ended"))


def settle(future: Future[Json], outcome: Json | Error) -> None:
    """It may just have been cancelled."""
    with contextlib.suppress(InvalidStateError):
        future.set_exception(outcome) if isinstance(outcome, Error) else future.set_result(outcome)
