"""Runs cells of Python inside the sandbox, as a notebook does.

Standard input is a socket, with a line of JSON each way for each cell. The cells run in this process and can
do all that it can, so the host trusts none of it.
"""

from __future__ import annotations

import sys

# A file in the work folder must not stand in for one of these.
WORK_FOLDER = [sys.path.pop(0)] if sys.path[:1] == [""] else []

import ast  # noqa: E402
import binascii  # noqa: E402
import io  # noqa: E402
import json  # noqa: E402
import linecache  # noqa: E402
import os  # noqa: E402
import signal  # noqa: E402
import traceback  # noqa: E402
import types  # noqa: E402
import warnings  # noqa: E402

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Callable
    from typing import Any

# The host has limits of its own. These only keep a reply within them.
MAX_TEXT, MAX_IMAGES, MAX_IMAGE_BYTES = 200_000, 8, 3 << 20
BACKEND = "_s3diode_inline"
IS_COROUTINE = 0x80


class Kernel:
    def __init__(self) -> None:
        self.module = types.ModuleType("__main__")
        self.module.__dict__["display"] = self.display
        self.is_running = False
        self.images: list[str] = []
        self.images_left_out = 0
        self.loop: AbstractEventLoop | None = None

    def serve(self) -> None:
        requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(0), "wb")
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        self.own_module, sys.modules["__main__"] = sys.modules["__main__"], self.module
        sys.path[:0], sys.argv = WORK_FOLDER, [""]
        # pandas leaves out the columns that do not fit a terminal.
        os.environ.setdefault("COLUMNS", "240")
        sys.meta_path.insert(0, self)
        warnings.filterwarnings("ignore", ".* is non-interactive, and thus cannot be shown")
        # The cells may patch the modules.
        loads, dumps, pid = json.loads, json.dumps, os.getpid()
        for line in requests:
            request = loads(line)
            signal.signal(signal.SIGINT, self.interrupt)
            reply = self.run(request["code"], f"<cell {request['cell']}>")
            if os.getpid() != pid:
                os._exit(0)
            reply.update(cell=request["cell"], images=self.images, images_left_out=self.images_left_out)
            replies.write(dumps(reply).encode() + b"\n")
            replies.flush()
            self.images, self.images_left_out = [], 0
        # A thread can keep Python from exiting before it is killed.
        for file in __import__("gc").get_objects():
            if issubclass(type(file), io.IOBase):
                flush(file)

    def interrupt(self, *_: object) -> None:
        if self.is_running:
            raise KeyboardInterrupt

    def run(self, code: str, name: str) -> dict[str, Any]:
        reply: dict[str, Any] = {}
        linecache.cache[name] = (len(code), None, code.splitlines(True), name)
        steps: list[Callable[[], object]] = [lambda: self.describe(self.evaluate(code, name)), self.show]
        for step in steps:
            try:
                try:
                    self.is_running = True
                    reply.setdefault("value", step())
                finally:
                    self.is_running = False
            except BaseException as error:
                reply.setdefault("error", explain(error))
        for stream in sys.stdout, sys.stderr:
            flush(stream)
        return reply

    def evaluate(self, code: str, name: str) -> object:
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        tree = compile(code, name, "exec", flags | ast.PyCF_ONLY_AST, True)
        parts = [(tree, "exec")]
        if tree.body and isinstance(tree.body[-1], ast.Expr) and not ends_in_semicolon(code, tree.body[-1]):
            parts.append((ast.Expression(tree.body.pop().value), "eval"))
        value = None
        for part in [compile(part, name, mode, flags, True) for part, mode in parts]:
            value = eval(part, self.module.__dict__)
            if part.co_flags & IS_COROUTINE:
                value = self.wait(value)
        if value is not None:
            self.module.__dict__["_"] = value
        return value

    def wait(self, coroutine: Any) -> object:
        import asyncio

        self.loop = self.loop or asyncio.new_event_loop()
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()

    def describe(self, value: Any, is_last: bool = True) -> str | None:
        if value is None:
            return None
        figures = sys.modules.get("matplotlib.figure")
        if figures and isinstance(value, figures.Figure):
            self.draw(value)
            if is_last and "matplotlib.pyplot" in sys.modules:
                sys.modules["matplotlib.pyplot"].close(value)
        elif hasattr(type(value), "_repr_png_") and isinstance(png := value._repr_png_(), bytes):
            self.add_image(png)
        return shorten(repr(value))

    def display(self, *values: object) -> None:
        for value in values:
            print(self.describe(value, is_last=False))

    def show(self, *_: object, **__: object) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            try:
                for number in pyplot.get_fignums():
                    self.draw(pyplot.figure(number))
            finally:
                pyplot.close("all")

    def draw(self, figure: Any) -> None:
        png = io.BytesIO()
        figure.savefig(png, format="png", bbox_inches="tight")
        self.add_image(png.getvalue())

    def add_image(self, png: bytes) -> None:
        if len(self.images) < MAX_IMAGES and len(png) <= MAX_IMAGE_BYTES:
            self.images.append(binascii.b2a_base64(png, newline=False).decode())
        else:
            self.images_left_out += 1

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        """Finds nothing, but sees pyplot being imported, and makes `plt.show()` take the figures."""
        if name == "matplotlib.pyplot" and BACKEND not in sys.modules:
            canvas = __import__("matplotlib.backends.backend_agg", fromlist=["_"]).FigureCanvasAgg
            sys.modules[BACKEND] = backend = types.ModuleType(BACKEND)
            backend.__dict__.update(FigureCanvas=canvas, show=self.show)
            sys.modules["matplotlib"].rcParams["backend"] = f"module://{BACKEND}"


def flush(file: Any) -> None:
    try:
        file.flush()
    except Exception:
        pass


def ends_in_semicolon(code: str, last: ast.stmt) -> bool:
    line = code.encode(errors="replace").splitlines()[(last.end_lineno or 1) - 1]
    return line[last.end_col_offset :].lstrip().startswith(b";")


def explain(error: BaseException) -> dict[str, str]:
    details = traceback.TracebackException.from_exception(error)
    frames = zip(details.stack, traceback.walk_tb(error.__traceback__))
    details.stack[:] = [shown for shown, (frame, _) in frames if frame.f_globals is not globals()]
    return {"name": shorten(type(error).__name__), "traceback": shorten("".join(details.format()))}


def shorten(text: str) -> str:
    """Also spells out the lone surrogates, which JSON for another program cannot have."""
    if len(text) > MAX_TEXT:
        text = text[: MAX_TEXT // 2] + text[-MAX_TEXT // 2 :]
    return text.encode(errors="backslashreplace").decode()


Kernel().serve()
