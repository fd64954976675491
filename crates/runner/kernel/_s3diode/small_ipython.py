"""The names of IPython that cells import most, for a Python that does not have IPython."""

from __future__ import annotations

import functools
import html
import json
import os
import sys
import types
from importlib.machinery import ModuleSpec
from typing import Any

from .values import DISPLAY_FUNCTIONS, display, publish_display_data

# matplotlib reads IPython's version, and uses more of IPython if the version is lower than this.
VERSION = (8, 24, 0, "")


class DisplayObject:
    """Data of one media type, given directly or as a file."""

    media_type = "text/plain"

    def __init__(self, data: Any = None, url: Any = None, filename: Any = None, **_: object) -> None:
        if isinstance(data, os.PathLike) or (isinstance(data, str) and os.path.isfile(data)):
            filename = data
        self.data = data
        self.url = url
        self.filename = filename
        if filename is not None:
            with open(filename, "rb") as file:
                self.data = file.read()

    def text(self) -> Any:
        if isinstance(self.data, bytes):
            return self.data.decode(errors="replace")
        return self.data

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return {self.media_type: self.text()}

    def __repr__(self) -> str:
        return f"<IPython.core.display.{type(self).__name__} object>"


class Pretty(DisplayObject):
    pass


class Code(DisplayObject):
    pass


class HTML(DisplayObject):
    media_type = "text/html"


class Markdown(DisplayObject):
    media_type = "text/markdown"


class Latex(DisplayObject):
    media_type = "text/latex"


class Math(Latex):
    def text(self) -> str:
        return f"$\\displaystyle {super().text().strip('$')}$"


class SVG(DisplayObject):
    media_type = "image/svg+xml"


class Javascript(DisplayObject):
    media_type = "application/javascript"


class JSON(DisplayObject):
    media_type = "application/json"

    def text(self) -> Any:
        if isinstance(self.data, (str, bytes)):
            return json.loads(self.data)
        return self.data


class Image(DisplayObject):
    def __init__(self, data: Any = None, url: Any = None, filename: Any = None, **_: object) -> None:
        if isinstance(data, str) and data.startswith(("http://", "https://")):
            super().__init__(url=data)
        elif isinstance(data, str):
            super().__init__(filename=data)
        else:
            super().__init__(data, url, filename)

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        if self.data is None:
            return {"text/plain": f"[picture at {self.url}]"}
        if self.data[:3] == b"GIF":
            return {"image/gif": self.data}
        if self.data[:2] == b"\xff\xd8":
            return {"image/jpeg": self.data}
        return {"image/png": self.data}


class Media:
    """Sound or video, which a reply cannot carry."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __repr__(self) -> str:
        return "[sound or video, which cannot be shown]"


class IFrame:
    def __init__(self, src: object, *_: object, **__: object) -> None:
        self.src = src

    def _repr_html_(self) -> str:
        return f'<iframe src="{html.escape(str(self.src))}"></iframe>'


class FileLink:
    def __init__(self, path: Any, *_: object, **__: object) -> None:
        self.path = os.fspath(path)

    def __repr__(self) -> str:
        return str(os.path.abspath(self.path))


class InteractiveShell:
    """Cells import this class to set options on it. The options have no effect."""


def display_as(media_type: str, *values: object, raw: bool = False, **_: object) -> None:
    """`display_html` and its like."""
    for value in values:
        if raw:
            publish_display_data({media_type: value})
        else:
            display(value)


def display_names() -> dict[str, Any]:
    """The contents of the module `IPython.display`."""
    names: dict[str, Any] = dict(DISPLAY_FUNCTIONS)
    for kind in (Pretty, HTML, Markdown, Latex, SVG, Javascript, JSON):
        names[kind.__name__] = kind
        names[f"display_{kind.__name__.lower()}"] = functools.partial(display_as, kind.media_type)
    for other in (DisplayObject, Code, Math, Image, IFrame, FileLink):
        names[other.__name__] = other
    names["display_png"] = functools.partial(display_as, "image/png")
    names["display_jpeg"] = functools.partial(display_as, "image/jpeg")
    names.update(Audio=Media, Video=Media, FileLinks=FileLink)
    return names


class Loader:
    """Makes the package `IPython` and all its modules at once."""

    def __init__(self, get_ipython: object) -> None:
        self.get_ipython = get_ipython

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes an ordinary module."""

    def exec_module(self, package: Any) -> None:
        package.get_ipython = self.get_ipython
        package.version_info = VERSION
        package.__version__ = "8.24.0+s3diode"
        names = display_names()
        add_module("IPython.display", names)
        add_module("IPython.core", {"__path__": []})
        add_module("IPython.core.display", names)
        add_module("IPython.core.display_functions", names)
        add_module("IPython.core.getipython", {"get_ipython": self.get_ipython})
        add_module("IPython.core.interactiveshell", {"InteractiveShell": InteractiveShell})


def add_module(name: str, contents: dict[str, Any]) -> None:
    module = types.ModuleType(name)
    module.__spec__ = ModuleSpec(name, None)
    module.__dict__.update(contents)
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    setattr(sys.modules[parent], child, module)


def package_spec(get_ipython: object) -> ModuleSpec:
    loader: Any = Loader(get_ipython)
    return ModuleSpec("IPython", loader, is_package=True)
