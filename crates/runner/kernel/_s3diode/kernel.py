"""Answers the host. Standard input is a socket, which carries a line of JSON each way for each cell."""

from __future__ import annotations

import binascii
import builtins
import json
import os
import signal
import sys
import warnings

from . import cells, imports, values
from .buffers import flush, flush_after_interrupt, open_files
from .outlet import OUTLET
from .tracebacks import explain

# Importing `typing` for this constant would slow the start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Kernel:
    def __init__(self) -> None:
        # The module of `start.py`, which must stay alive after it has left `sys.modules`.
        self.own_module = sys.modules["__main__"]
        self.is_running = False
        self.was_interrupted = False

    def serve(self) -> None:
        """Runs cells until the host closes the socket."""
        requests = os.fdopen(os.dup(0), "rb")
        replies = os.fdopen(os.dup(0), "wb")
        prepare_for_cells()
        # A cell may patch the `json` module, so the functions are looked up before any cell runs.
        loads = json.loads
        dumps = json.dumps
        own_pid = os.getpid()
        for line in requests:
            request = loads(line)
            # The previous cell may have replaced the handler.
            signal.signal(signal.SIGINT, self.interrupt)
            reply = self.run(request["code"], f"<cell {request['cell']}>")
            if os.getpid() != own_pid:
                # The cell has forked, and this is the child. Only the parent may answer.
                os._exit(0)
            reply["cell"] = request["cell"]
            reply["images"] = [binascii.b2a_base64(image, newline=False).decode() for image in OUTLET.images]
            reply["images_left_out"] = OUTLET.images_left_out
            replies.write(dumps(reply).encode() + b"\n")
            replies.flush()
            OUTLET.clear()
        # Python would flush these as it exits, but a cell's thread can delay that until Python is killed.
        for file in open_files():
            flush(file)

    def interrupt(self, *_: object) -> None:
        """Handles SIGINT. Outside a cell the signal is ignored, so that it cannot break a reply."""
        if self.is_running:
            # A library may turn the exception into another, so the interrupt is recorded here.
            self.was_interrupted = True
            raise KeyboardInterrupt

    def run(self, code: str, name: str) -> dict[str, Any]:
        """Runs one cell, which tracebacks call `name`. Returns the `value` and the `error` of its reply."""
        reply: dict[str, Any] = {}
        self.attempt(lambda: run_cell(code, name), reply)
        # A cell that has failed still shows the figures that it made.
        self.attempt(values.show_new_figures, reply)
        values.end_reply()
        flush(sys.stdout)
        flush(sys.stderr)
        return reply

    def attempt(self, step: Callable[[], object], reply: dict[str, Any]) -> None:
        """Runs a step that can fail or be interrupted. The reply keeps its first value and error."""
        self.was_interrupted = False
        try:
            # An interrupt can arrive inside the `finally`, so the `except` belongs to an outer `try`.
            try:
                self.is_running = True
                reply.setdefault("value", step())
            finally:
                self.is_running = False
        except BaseException as error:
            reply.setdefault("error", explain(error))
            if isinstance(error, KeyboardInterrupt):
                self.was_interrupted = True
        if self.was_interrupted:
            flush_after_interrupt()


def run_cell(code: str, name: str) -> str | None:
    """Returns the text for the value of the cell's last expression. That value also becomes `_`."""
    cells.remember(code, name)
    reloader = active_reloader()
    if reloader is not None:
        reloader.reload_changed_modules()
    try:
        value = cells.evaluate(code, name)
    finally:
        # The cell itself may have turned reloading on.
        reloader = active_reloader()
        if reloader is not None:
            reloader.note_new_modules()
    if value is None:
        return None
    cells.VARIABLES["_"] = value
    return values.describe(value, is_last=True)


def active_reloader() -> Any:
    """It is None unless a cell has turned on `%autoreload`, which imports this module."""
    autoreload = sys.modules.get("_s3diode.autoreload")
    if autoreload is not None and autoreload.RELOADER.is_on:
        return autoreload.RELOADER
    return None


def prepare_for_cells() -> None:
    """Makes this process look to the cells as a notebook's would."""
    # A cell that reads standard input must not consume the host's requests.
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    sys.modules["__main__"] = cells.MAIN
    builtins.__dict__["display"] = values.display
    # Translated magics call the shell by this name, which the cells are unlikely to replace.
    builtins.__dict__["__shell__"] = imports.get_shell
    # This is no builtin, because libraries that found it would show widgets in place of text.
    cells.VARIABLES["get_ipython"] = imports.get_shell
    if sys.version_info >= (3, 14):
        prefer_fork()
    sys.argv = [""]
    # pandas leaves out the columns that do not fit the terminal's width.
    os.environ.setdefault("COLUMNS", "240")
    imports.prepare()
    warnings.filterwarnings("ignore", ".* is non-interactive, and thus cannot be shown")


def prefer_fork() -> None:
    """Makes `fork` the default start method of multiprocessing, as it was before Python 3.14.

    The workers of any other method import the main module, and so lack the functions that cells define.
    """
    multiprocessing = __import__("multiprocessing")
    # This replaces only the default. After `set_start_method`, a cell's own call to it would fail.
    multiprocessing.context._default_context._default_context = multiprocessing.get_context("fork")
