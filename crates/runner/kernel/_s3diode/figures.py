"""Shows matplotlib's figures as pictures."""

from __future__ import annotations

import functools
import io
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from .outlet import MAX_IMAGE_BYTES, OUTLET

# The name of the module that serves as matplotlib's backend.
BACKEND = "_s3diode_inline"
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


class Figures:
    """Shows each of matplotlib's figures once, and lets the code save it afterwards.

    In a script, a figure is still pyplot's current one after `plt.show()`, so `plt.savefig()` saves it. In a
    notebook, the next plot starts on a fresh figure. To have both, a figure that was shown stays open, but
    code that asks pyplot for it gets an empty figure, the stand-in. If the code plots there, that is the next
    figure. If it saves the stand-in while it is empty, the figure that was shown is saved in its place.
    """

    def __init__(self) -> None:
        # `%config InlineBackend.figure_format = "retina"` asks for pictures of twice the resolution.
        self.is_retina = False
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
        png = b""
        if self.is_retina:
            png = picture_of(figure, dpi=2 * figure.dpi)
        if not png or len(png) > MAX_IMAGE_BYTES:
            png = picture_of(figure, dpi=figure.dpi)
        if even_if_unchanged or self.last_pictures.get(figure) != hash(png):
            self.last_pictures[figure] = hash(png)
            self.in_this_reply.add(figure)
            OUTLET.add_image(png)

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


def picture_of(figure: Any, dpi: float) -> bytes:
    """Draws a PNG for the reply. As in a notebook, the setting `savefig.dpi` applies only to files."""
    file = io.BytesIO()
    figure.savefig(file, format="png", bbox_inches="tight", dpi=dpi)
    return file.getvalue()


def has_plot(figure: Any) -> bool:
    """Whether a figure has more than empty axes, titles and labels."""
    for axes in figure.axes:
        if axes.has_data() or axes.containers or axes.texts or axes.tables or axes.artists:
            return True
    for text in figure.texts:
        if text is not getattr(figure, "_suptitle", None):
            return True
    return bool(figure.images or figure.lines or figure.patches or figure.artists)


def set_backend() -> None:
    """Makes `plt.show()` fill the reply. This has to happen before pyplot is imported."""
    if BACKEND in sys.modules:
        return
    # With a `fromlist`, this returns the submodule and not the package.
    agg = __import__("matplotlib.backends.backend_agg", fromlist=["_"])
    backend = types.ModuleType(BACKEND)
    backend.__dict__.update(FigureCanvas=agg.FigureCanvasAgg, show=FIGURES.show)
    sys.modules[BACKEND] = backend
    sys.modules["matplotlib"].rcParams["backend"] = f"module://{BACKEND}"


FIGURES = Figures()
