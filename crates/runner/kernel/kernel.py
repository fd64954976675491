"""Runs cells of Python inside the sandbox, as a notebook does.

The host starts this program with `python -c`, on the operator's Python, which can be as old as 3.9.
Standard input is a socket, which carries a line of JSON each way for each cell. The cells run in this process
and can do all that it can, so this program is no security boundary and the host trusts nothing that it sends.
"""

from __future__ import annotations

import sys

# `python -c` puts the work folder first on the import path, where a file such as json.py would replace a
# module that this program needs. So the folder is left off the path until the cells begin.
WORK_FOLDER_ON_PATH: list[str] = []
if sys.path[:1] == [""]:
    WORK_FOLDER_ON_PATH.append(sys.path.pop(0))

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

# Importing `typing` for this constant would slow the start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Callable
    from typing import Any

# The host enforces its own limits. These only keep an honest reply within the size that the host accepts.
MAX_TEXT = 200_000
MAX_IMAGES = 8
MAX_IMAGE_BYTES = 3 << 20
# The name of the module that this program makes as matplotlib's backend.
BACKEND = "_s3diode_inline"
# `inspect.CO_COROUTINE`, the flag of compiled code that has an `await` at its top level.
IS_COROUTINE = 0x80

# Only this many figures stay open after they were shown, because pyplot warns when 20 are open.
MAX_SHOWN_FIGURES = 10
# An adjustment is a call that may be meant for the figure that was shown, or for the next figure. Only what
# the code does afterwards tells which.
PYPLOT_ADJUSTMENTS = """axis box cla clf gca grid legend locator_params margins minorticks_off minorticks_on
    tick_params ticklabel_format title xlabel xlim xscale xticks ylabel ylim yscale yticks""".split()
FIGURE_ADJUSTMENTS = "autofmt_xdate set_dpi set_size_inches subplots_adjust suptitle tight_layout".split()
# A finisher makes no sense on an empty figure, so it is always meant for a figure that has a plot.
PYPLOT_FINISHERS = ["clim", "colorbar"]
LOST_ADJUSTMENT = (
    "A change made through plt.gca() or plt.gcf() did not reach the figure that was already shown. "
    "Keep the figure from `fig, ax = plt.subplots()`, and change and save that."
)


class Kernel:
    """Answers the host's requests, and keeps the cells' variables between them."""

    def __init__(self) -> None:
        # The cells' variables live in this module, which they see as `__main__`.
        self.module = types.ModuleType("__main__")
        self.module.__dict__["display"] = self.display
        # This program's own module, which must stay alive after it has left `sys.modules`.
        self.own_module = sys.modules["__main__"]
        self.is_running = False
        self.was_interrupted = False
        self.figures = Figures(self.add_image)
        # The images for the next reply, in base64.
        self.images: list[str] = []
        self.images_left_out = 0
        self.loop: AbstractEventLoop | None = None

    def serve(self) -> None:
        """Runs cells until the host closes the socket."""
        requests = os.fdopen(os.dup(0), "rb")
        replies = os.fdopen(os.dup(0), "wb")
        self.prepare_for_cells()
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
            reply.update(cell=request["cell"], images=self.images, images_left_out=self.images_left_out)
            replies.write(dumps(reply).encode() + b"\n")
            replies.flush()
            self.images = []
            self.images_left_out = 0
        # Python would flush these as it exits, but a cell's thread can delay that until Python is killed.
        for file in open_files():
            flush(file)

    def prepare_for_cells(self) -> None:
        """Makes this process look to the cells as a notebook's would."""
        # A cell that reads standard input must not consume the host's requests.
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        sys.modules["__main__"] = self.module
        if sys.version_info >= (3, 14):
            prefer_fork()
        sys.path[:0] = WORK_FOLDER_ON_PATH
        sys.argv = [""]
        # pandas leaves out the columns that do not fit the terminal's width.
        os.environ.setdefault("COLUMNS", "240")
        # Every import now calls `find_spec` below.
        sys.meta_path.insert(0, self)
        warnings.filterwarnings("ignore", ".* is non-interactive, and thus cannot be shown")

    def interrupt(self, *_: object) -> None:
        """Handles SIGINT. Outside a cell the signal is ignored, so that it cannot break a reply."""
        if self.is_running:
            # A library may turn the exception into another, so the interrupt is recorded here.
            self.was_interrupted = True
            raise KeyboardInterrupt

    def run(self, code: str, name: str) -> dict[str, Any]:
        """Runs one cell, which tracebacks call `name`. Returns the `value` and the `error` of its reply."""
        reply: dict[str, Any] = {}
        # This lets a traceback quote the cell's lines.
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        self.figures.in_this_reply.clear()
        self.attempt(lambda: self.describe(self.evaluate(code, name)), reply)
        # A cell that has failed still shows the figures that it made.
        self.attempt(self.figures.show, reply)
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

    def evaluate(self, code: str, name: str) -> object:
        """Runs a cell's code. Returns the value of its last expression, which also becomes `_`."""
        value = None
        for part in compile_cell(code, name):
            value = eval(part, self.module.__dict__)
            if part.co_flags & IS_COROUTINE:
                value = self.wait(value)
        if value is not None:
            self.module.__dict__["_"] = value
        return value

    def wait(self, coroutine: Any) -> object:
        """Runs a cell that has an `await` at its top level. All cells share one event loop."""
        # This import is slow, and most conversations never need it.
        import asyncio

        if self.loop is None:
            self.loop = asyncio.new_event_loop()
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        finally:
            # After an interrupt, the task would otherwise go on during a later cell.
            task.cancel()

    def describe(self, value: Any, is_last: bool = True) -> str | None:
        """Returns the text for a value, and adds its image to the reply if it has one.

        `is_last` says that the value is the cell's last expression, and not an argument of `display()`.
        """
        if value is None:
            return None
        figure_module = sys.modules.get("matplotlib.figure")
        if figure_module and isinstance(value, figure_module.Figure):
            value = self.figures.display(value, is_last)
        elif hasattr(type(value), "_repr_png_"):
            png = value._repr_png_()
            if isinstance(png, bytes):
                self.add_image(png)
        return shorten(repr(value))

    def display(self, *values: object) -> None:
        """The cells' `display()`."""
        for value in values:
            print(self.describe(value, is_last=False))

    def add_image(self, png: bytes) -> None:
        if len(self.images) < MAX_IMAGES and len(png) <= MAX_IMAGE_BYTES:
            self.images.append(binascii.b2a_base64(png, newline=False).decode())
        else:
            self.images_left_out += 1

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        """Sets matplotlib's backend just before pyplot is imported, so that `plt.show()` fills the reply.

        This is an import hook that finds no module itself, so every import goes on as usual.
        """
        if name != "matplotlib.pyplot" or BACKEND in sys.modules:
            return
        # With a `fromlist`, this returns the submodule and not the package.
        agg = __import__("matplotlib.backends.backend_agg", fromlist=["_"])
        backend = types.ModuleType(BACKEND)
        backend.__dict__.update(FigureCanvas=agg.FigureCanvasAgg, show=self.figures.show)
        sys.modules[BACKEND] = backend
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
        # The module `matplotlib.pyplot`, once a cell has imported it.
        self.pyplot: Any = None
        # pyplot's register of open figures, `Gcf`.
        self.register: Any = None
        # The figures that the code has finished with. Asking pyplot for one of these gives a stand-in.
        self.shown: weakref.WeakSet[Any] = weakref.WeakSet()
        # The figures of which the current cell has drawn a picture.
        self.in_this_reply: weakref.WeakSet[Any] = weakref.WeakSet()
        # The hash of the latest picture of each figure.
        self.last_pictures: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.stand_ins: weakref.WeakKeyDictionary[Any, StandIn] = weakref.WeakKeyDictionary()
        # While this is set, pyplot's functions act on this figure, and no adjustment is recorded.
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
        # The figures count as shown first, so that a figure that cannot be drawn fails only one cell.
        self.shown.update(new)
        for figure in sorted(new, key=lambda figure: figure.number):
            self.draw(figure, even_if_unchanged=False)

    def display(self, figure: Any, is_last: bool) -> Any:
        """Shows a figure that the code names. For a stand-in, it shows and returns the original figure."""
        self.attach()
        figure = self.resolve(figure)
        if is_last:
            self.shown.add(figure)
        self.draw(figure, even_if_unchanged=figure not in self.in_this_reply)
        return figure

    def draw(self, figure: Any, even_if_unchanged: bool) -> None:
        """Adds a picture of the figure to the reply."""
        file = io.BytesIO()
        figure.savefig(file, format="png", bbox_inches="tight")
        png = file.getvalue()
        if even_if_unchanged or self.last_pictures.get(figure) != hash(png):
            self.last_pictures[figure] = hash(png)
            self.in_this_reply.add(figure)
            self.add_image(png)

    def open_figures(self) -> list[Any]:
        """pyplot's open figures, with its current figure last."""
        return [manager.canvas.figure for manager in self.register.get_all_fig_managers()]

    def stand_in(self, figure: Any) -> StandIn | None:
        """Returns the record of `figure` if it is a stand-in. Its first plot makes it an ordinary figure."""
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
        """Puts the original back in pyplot's register, and repeats on it the adjustments of its stand-in."""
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
        """Makes a call during which `figure` is pyplot's current figure."""
        outer = self.target
        self.target = figure
        try:
            return call()
        finally:
            self.target = outer

    def attach(self) -> bool:
        """Wraps matplotlib's functions in the `on_` methods. Returns False until pyplot is imported."""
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
        """Wraps `plt.gcf()`, through which pyplot's other functions get the current figure."""
        if self.target is not None:
            return self.target
        figure = gcf()
        if figure in self.shown:
            return self.pyplot.figure(figure.number)
        return figure

    def on_figure(self, select: Any, /, num: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Wraps `plt.figure()`. If `num` is the number or label of a shown figure, it makes a stand-in."""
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
        """Saves the original in place of a stand-in that is still empty."""
        return savefig(self.resolve(figure), *args, **kwargs)

    def on_finisher(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Makes the call on the original if the current figure is a stand-in."""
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
        """Makes an adjustment. On a stand-in it also records `repeat`, which makes it on the original."""
        stand_in = self.stand_in(figure)
        if stand_in is None or self.target is not None:
            return call()
        if figure.stale:
            stand_in.has_other_changes = True
        result = self.call_on(figure, call)
        stand_in.adjustments.append(repeat)
        # matplotlib sets `stale` at any change, so from here on it means a change that was not recorded.
        figure.stale = False
        return result


class StandIn:
    """The record of a stand-in: the shown figure that is its original, and what the code has done to it."""

    def __init__(self, manager: Any) -> None:
        # The original's entry in pyplot's register.
        self.manager = manager
        self.original = manager.canvas.figure
        self.adjustments: list[Callable[[], object]] = []
        # The code has also changed the stand-in in a way that cannot be repeated on the original.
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


def prefer_fork() -> None:
    """Makes `fork` the default start method of multiprocessing, as it was before Python 3.14.

    The workers of any other method import the main module, and so lack the functions that cells define.
    """
    multiprocessing = __import__("multiprocessing")
    # This replaces only the default. After `set_start_method`, a cell's own call to it would fail.
    multiprocessing.context._default_context._default_context = multiprocessing.get_context("fork")


def open_files() -> list[Any]:
    """Every file object in this process."""
    # `isinstance` would read each object's `__class__`, which can run the code of a proxy object.
    return [candidate for candidate in gc.get_objects() if issubclass(type(candidate), io.IOBase)]


def flush_after_interrupt() -> None:
    """Writes out what an interrupted cell has left in its files' buffers.

    The host marks a file as cut short only if the file changes during the interrupted cell. If the bytes came
    out during a later cell, the half-written file would pass for a complete file.
    """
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
    """Flushes a file if that is possible. A cell may have closed the file, or replaced it by anything."""
    try:
        file.flush()
    except Exception:
        pass


def compile_cell(code: str, name: str) -> list[types.CodeType]:
    """Compiles a cell's statements, and then separately its last expression if its value is to be shown."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    # `dont_inherit` keeps this file's `from __future__` import from applying to the cell.
    tree = compile(code, name, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)
    last_expression = None
    if tree.body and isinstance(tree.body[-1], ast.Expr) and not ends_in_semicolon(code, tree.body[-1]):
        last_expression = ast.Expression(tree.body.pop().value)
    parts = [compile(tree, name, "exec", flags, dont_inherit=True)]
    if last_expression is not None:
        parts.append(compile(last_expression, name, "eval", flags, dont_inherit=True))
    return parts


def ends_in_semicolon(code: str, last: ast.stmt) -> bool:
    """Whether a semicolon follows the last statement, which in a notebook hides the value."""
    # The syntax tree counts columns in bytes of UTF-8.
    lines = code.encode(errors="replace").splitlines()
    line = lines[(last.end_lineno or 1) - 1]
    after_statement = line[last.end_col_offset :]
    return after_statement.lstrip().startswith(b";")


def explain(error: BaseException) -> dict[str, str]:
    """Returns an exception's name, and its traceback without this program's own frames."""
    details = traceback.TracebackException.from_exception(error)
    frames_to_show = []
    for summary, (frame, _line) in zip(details.stack, traceback.walk_tb(error.__traceback__)):
        if frame.f_globals is not globals():
            frames_to_show.append(summary)
    details.stack[:] = frames_to_show
    return {"name": shorten(type(error).__name__), "traceback": shorten("".join(details.format()))}


def shorten(text: str) -> str:
    """Cuts the middle out of a long text, and escapes lone surrogates, which the host's parser refuses."""
    if len(text) > MAX_TEXT:
        text = text[: MAX_TEXT // 2] + text[-MAX_TEXT // 2 :]
    return text.encode(errors="backslashreplace").decode()


Kernel().serve()
