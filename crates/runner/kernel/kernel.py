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
import functools  # noqa: E402
import gc  # noqa: E402
import io  # noqa: E402
import json  # noqa: E402
import linecache  # noqa: E402
import os  # noqa: E402
import signal  # noqa: E402
import stat  # noqa: E402
import traceback  # noqa: E402
import types  # noqa: E402
import warnings  # noqa: E402
import weakref  # noqa: E402

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Callable
    from typing import Any

# The host has limits of its own. These only keep a reply within them.
MAX_TEXT, MAX_IMAGES, MAX_IMAGE_BYTES = 200_000, 8, 3 << 20
BACKEND = "_s3diode_inline"
IS_COROUTINE = 0x80

# Older figures that were shown are closed. pyplot warns when 20 are open.
MAX_SHOWN_FIGURES = 10
# These calls can finish the figure that was shown, or begin the next. Only what follows them tells which.
PYPLOT_ADJUSTMENTS = """axis box cla clf gca grid legend locator_params margins minorticks_off minorticks_on
    tick_params ticklabel_format title xlabel xlim xscale xticks ylabel ylim yscale yticks""".split()
FIGURE_ADJUSTMENTS = "autofmt_xdate set_dpi set_size_inches subplots_adjust suptitle tight_layout".split()
# These make no sense on an empty figure.
PYPLOT_FINISHERS = ["clim", "colorbar"]
LOST_ADJUSTMENT = (
    "A change made through plt.gca() or plt.gcf() did not reach the figure that was already shown. "
    "Keep the figure from `fig, ax = plt.subplots()`, and change and save that."
)


class Kernel:
    def __init__(self) -> None:
        self.module = types.ModuleType("__main__")
        self.module.__dict__["display"] = self.display
        self.is_running = False
        self.was_interrupted = False
        self.figures = Figures(self.add_image)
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
        for file in open_files():
            flush(file)

    def interrupt(self, *_: object) -> None:
        if self.is_running:
            # A library may turn the exception into another.
            self.was_interrupted = True
            raise KeyboardInterrupt

    def run(self, code: str, name: str) -> dict[str, Any]:
        reply: dict[str, Any] = {}
        linecache.cache[name] = (len(code), None, code.splitlines(True), name)
        self.figures.in_this_reply.clear()
        steps: list[Callable[[], object]] = [
            lambda: self.describe(self.evaluate(code, name)),
            self.figures.show,
        ]
        for step in steps:
            self.was_interrupted = False
            try:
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
            value = self.figures.display(value, is_last)
        elif hasattr(type(value), "_repr_png_") and isinstance(png := value._repr_png_(), bytes):
            self.add_image(png)
        return shorten(repr(value))

    def display(self, *values: object) -> None:
        for value in values:
            print(self.describe(value, is_last=False))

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
            backend.__dict__.update(FigureCanvas=canvas, show=self.figures.show)
            sys.modules["matplotlib"].rcParams["backend"] = f"module://{BACKEND}"


class Figures:
    """Shows each of matplotlib's figures once, and lets the code save it afterwards.

    In a script, a figure is still pyplot's current one after `plt.show()`, so `plt.savefig()` saves it. In a
    notebook, the next plot starts on a fresh figure. To have both, a figure that was shown stays open, but
    code that asks pyplot for it gets an empty figure, the stand-in. If the code plots there, that is the next
    figure. If it saves the stand-in while it is empty, the figure that was shown is saved in its place.
    """

    def __init__(self, add_image: Callable[[bytes], None]) -> None:
        self.add_image = add_image
        self.pyplot: Any = None
        # pyplot's register of open figures, `Gcf`.
        self.register: Any = None
        self.shown: weakref.WeakSet[Any] = weakref.WeakSet()
        self.in_this_reply: weakref.WeakSet[Any] = weakref.WeakSet()
        self.last_pictures: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.stand_ins: weakref.WeakKeyDictionary[Any, StandIn] = weakref.WeakKeyDictionary()
        # While this is set, pyplot's functions act on it, and no call is recorded.
        self.target: Any = None

    def show(self, *_: object, **__: object) -> None:
        """Shows the open figures that are new. This is `plt.show()`, and the end of every cell."""
        if not self.attach():
            return
        for figure in self.open_figures():
            self.resolve(figure)
        new = [figure for figure in self.open_figures() if figure not in self.shown]
        if not new:
            return
        for figure in self.open_figures()[:-MAX_SHOWN_FIGURES]:
            if figure in self.shown:
                self.pyplot.close(figure)
        # They count as shown first, so that a figure that cannot be drawn fails only one cell.
        self.shown.update(new)
        for figure in sorted(new, key=lambda figure: figure.number):
            self.draw(figure, even_if_unchanged=False)

    def display(self, figure: Any, is_last: bool) -> Any:
        """Shows a figure that the code names. Returns the figure that it stood for."""
        self.attach()
        figure = self.resolve(figure)
        if is_last:
            self.shown.add(figure)
        self.draw(figure, even_if_unchanged=figure not in self.in_this_reply)
        return figure

    def draw(self, figure: Any, even_if_unchanged: bool) -> None:
        file = io.BytesIO()
        figure.savefig(file, format="png", bbox_inches="tight")
        png = file.getvalue()
        if even_if_unchanged or self.last_pictures.get(figure) != hash(png):
            self.last_pictures[figure] = hash(png)
            self.in_this_reply.add(figure)
            self.add_image(png)

    def open_figures(self) -> list[Any]:
        """The current figure is the last."""
        return [manager.canvas.figure for manager in self.register.get_all_fig_managers()]

    def stand_in(self, figure: Any) -> StandIn | None:
        """What is known of `figure` as a stand-in. With its first plot it is no longer one."""
        if figure in self.stand_ins and has_plot(figure):
            del self.stand_ins[figure]
        return self.stand_ins.get(figure)

    def resolve(self, figure: Any) -> Any:
        """Returns the figure that the code means by `figure`, with the adjustments made on its stand-in."""
        for candidate, stand_in in list(self.stand_ins.items()):
            if figure in (candidate, stand_in.original) and self.stand_in(candidate):
                self.settle(candidate, stand_in)
                figure = stand_in.original
        return figure

    def settle(self, figure: Any, stand_in: StandIn) -> None:
        """Gives the figure that was shown its place back, and repeats the stand-in's adjustments on it."""
        if figure.stale or stand_in.has_other_changes:
            print(LOST_ADJUSTMENT, file=sys.stderr)
        if figure in self.open_figures():
            self.register.figs[stand_in.manager.num] = stand_in.manager
        adjustments = stand_in.adjustments
        stand_in.adjustments = []
        stand_in.has_other_changes = False
        figure.stale = False
        for adjust in adjustments:
            self.call_on(stand_in.original, adjust)

    def call_on(self, figure: Any, call: Callable[[], Any]) -> Any:
        outer = self.target
        self.target = figure
        try:
            return call()
        finally:
            self.target = outer

    def attach(self) -> bool:
        """Puts the methods below in front of matplotlib's own, once the code has imported pyplot."""
        if self.pyplot is not None:
            return True
        self.pyplot = sys.modules.get("matplotlib.pyplot")
        if self.pyplot is None:
            return False
        self.register = sys.modules["matplotlib._pylab_helpers"].Gcf
        wrap(self.pyplot, "gcf", self.on_gcf)
        wrap(self.pyplot, "figure", self.on_figure)
        wrap(self.pyplot.Figure, "savefig", self.on_savefig)
        for name in PYPLOT_ADJUSTMENTS:
            wrap(self.pyplot, name, self.on_pyplot_adjustment)
        for name in FIGURE_ADJUSTMENTS:
            wrap(self.pyplot.Figure, name, self.on_figure_adjustment)
        for name in PYPLOT_FINISHERS:
            wrap(self.pyplot, name, self.on_finisher)
        return True

    def on_gcf(self, gcf: Any, /) -> Any:
        if self.target is not None:
            return self.target
        figure = gcf()
        if figure in self.shown:
            return self.pyplot.figure(figure.number)
        return figure

    def on_figure(self, select: Any, /, num: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(num, self.pyplot.Figure):
            # As in `plt.sca(ax)`: the code asks to go on with this very figure.
            num = self.resolve(num)
            self.shown.discard(num)
            return select(num, *args, **kwargs)
        for manager in self.register.get_all_fig_managers():
            figure = manager.canvas.figure
            is_named = num in (manager.num, figure.get_label()) and num != ""
            if is_named and figure in self.shown:
                # The stand-in takes over the number and the label, so both mean what they would in a script.
                del self.register.figs[manager.num]
                fresh = select(manager.num, *args, **kwargs)
                fresh.set_label(figure.get_label())
                fresh.stale = False
                self.stand_ins[fresh] = StandIn(manager)
                return fresh
        return select(num, *args, **kwargs)

    def on_savefig(self, savefig: Any, figure: Any, /, *args: Any, **kwargs: Any) -> Any:
        return savefig(self.resolve(figure), *args, **kwargs)

    def on_finisher(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        figure = self.resolve(self.pyplot.gcf())
        return self.call_on(figure, lambda: function(*args, **kwargs))

    def on_pyplot_adjustment(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function.__name__ == "legend" and not args and "handles" not in kwargs:
            # This legend takes its entries from what has been plotted.
            return self.on_finisher(function, **kwargs)
        call = functools.partial(function, *args, **kwargs)
        return self.adjust(self.pyplot.gcf(), call, call)

    def on_figure_adjustment(self, method: Any, figure: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = functools.partial(method, figure, *args, **kwargs)
        return self.adjust(figure, call, lambda: method(self.target, *args, **kwargs))

    def adjust(self, figure: Any, call: Callable[[], Any], repeat: Callable[[], object]) -> Any:
        """Makes a call. If it is on a stand-in, keeps `repeat` for the figure that was shown."""
        stand_in = self.stand_in(figure)
        if stand_in is None or self.target is not None:
            return call()
        if figure.stale:
            stand_in.has_other_changes = True
        result = self.call_on(figure, call)
        stand_in.adjustments.append(repeat)
        # matplotlib sets this at any change, so it now tells of changes that were not recorded.
        figure.stale = False
        return result


class StandIn:
    """What an empty figure stands for, and what the code has done to it."""

    def __init__(self, manager: Any) -> None:
        self.manager = manager
        self.original = manager.canvas.figure
        self.adjustments: list[Callable[[], object]] = []
        self.has_other_changes = False


def wrap(owner: Any, name: str, handler: Callable[..., Any]) -> None:
    """Sends the calls of a function or method to `handler`, which gets the original first."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return handler(original, *args, **kwargs)

    setattr(owner, name, wrapper)


def has_plot(figure: Any) -> bool:
    """Whether a figure has more than empty axes, titles and labels."""
    for axes in figure.axes:
        if axes.has_data() or axes.containers or axes.texts or axes.tables or axes.artists:
            return True
    for text in figure.texts:
        if text is not getattr(figure, "_suptitle", None):
            return True
    return bool(figure.images or figure.lines or figure.patches or figure.artists)


def open_files() -> list[Any]:
    return [one for one in gc.get_objects() if issubclass(type(one), io.IOBase)]


def flush_after_interrupt() -> None:
    """The host counts a file as cut short only if it sees the file change during the interrupted cell."""
    for file in open_files():
        # The cell may have been waiting for a full pipe, and a flush would wait again.
        if not is_pipe_or_socket(file):
            flush(file)


def is_pipe_or_socket(file: Any) -> bool:
    try:
        mode = os.fstat(file.fileno()).st_mode
    except Exception:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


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
