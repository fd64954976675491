"""Shows a plotly or altair figure: as an HTML file, and as a picture if the library can draw one."""

from __future__ import annotations

import io
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from .figure_files import save
from .outlet import OUTLET, summary_of


def describe_plotly(figure: Any) -> str:
    html = figure.to_html(include_plotlyjs=True)
    facts = [name_of("plotly", figure.layout.title.text), save(html.encode(), "html")]
    if find_spec("kaleido") is None:
        facts.append("no picture without the package kaleido")
    else:
        facts += add_picture(lambda: figure.to_image(format="png"))
    return f"[{', '.join(facts)}]"


def describe_altair(chart: Any) -> str:
    # The package vl-convert has both the scripts that a page needs and the means to draw.
    can_convert = find_spec("vl_convert") is not None
    page = io.StringIO()
    if can_convert:
        chart.save(page, format="html", inline=True)
    else:
        chart.save(page, format="html")
    facts = [name_of("altair", chart.title), save(page.getvalue().encode(), "html")]
    if can_convert:
        facts += add_picture(lambda: draw_altair(chart))
    else:
        facts.append("which needs a network to open, and no picture without the package vl-convert-python")
    return f"[{', '.join(facts)}]"


def draw_altair(chart: Any) -> bytes:
    file = io.BytesIO()
    chart.save(file, format="png")
    return file.getvalue()


def name_of(library: str, title: object) -> str:
    if isinstance(title, str):
        return f"{library} figure {title!r}"
    return f"{library} figure"


def add_picture(draw: Callable[[], bytes]) -> list[str]:
    """Returns what the reader has to be told. The file exists already, so a failure does not end the cell."""
    try:
        OUTLET.add_image(draw())
    except Exception as error:
        return [f"no picture because of {summary_of(error)}"]
    return []
