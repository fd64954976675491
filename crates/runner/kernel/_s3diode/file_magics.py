"""The magics for files and folders: `%cd`, `%pwd`, `%%writefile` and `%run`."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import json
import os
import runpy
import sys
import types
from collections.abc import Iterator
from typing import Any

from . import cells
from .calls import Call, UsageError
from .outlet import warn
from .values import display


def current_folder(call: Call) -> str:
    return os.getcwd()


def change_folder(call: Call) -> None:
    words = call.words()
    folder = " ".join(word for word in words if word != "-q") or "~"
    if folder == "-":
        folder = os.environ.get("OLDPWD", ".")
    previous = None
    # The current folder may have been removed.
    with contextlib.suppress(OSError):
        previous = os.getcwd()
    try:
        os.chdir(os.path.expanduser(folder))
    except OSError as error:
        warn(f"%cd stays where it was: {error}")
        return
    if previous is not None:
        os.environ["OLDPWD"] = previous
    if "-q" not in words:
        print(os.getcwd())


def write_file(call: Call) -> None:
    words = call.words()
    names = [word for word in words if word not in ("-a", "--append")]
    if len(names) != 1:
        raise UsageError(f"%%{call.name} takes one file name, and -a to append")
    path = os.path.expanduser(names[0])
    is_appending = len(names) < len(words)
    verb = "Writing"
    if os.path.exists(path):
        verb = "Appending to" if is_appending else "Overwriting"
    with open(path, "a" if is_appending else "w", encoding="utf-8") as file:
        file.write(call.body)
    print(verb, path)
    if path.endswith(".py"):
        # Python would trust a compiled copy of a file that had the same size in the same second.
        with contextlib.suppress(OSError):
            os.remove(importlib.util.cache_from_source(path))
        importlib.invalidate_caches()


def run_file(call: Call) -> None:
    """Runs a script, a module or a notebook, and leaves its variables to the cells."""
    words = call.words()
    options = []
    while words and words[0].startswith("-"):
        options.append(words.pop(0))
    if not words or not set(options) <= {"-i", "-m"}:
        raise UsageError("%run takes a file, or -m and a module, and -i to share the cells' variables")
    if "-m" in options:
        with as_program(words):
            keep(runpy.run_module(words[0], run_name="__main__", alter_sys=True))
        return
    path = os.path.expanduser(words[0])
    if not os.path.exists(path) and os.path.exists(path + ".py"):
        path += ".py"
    if path.endswith((".ipy", ".ipynb")):
        run_notebook(path)
        return
    module = cells.MAIN if "-i" in options else types.ModuleType("__main__")
    with as_program([path, *words[1:]]):
        run_script(path, module)


@contextlib.contextmanager
def as_program(arguments: list[str]) -> Iterator[None]:
    """Gives code its own arguments, and lets it exit with success without failing the cell."""
    outer_arguments = sys.argv
    sys.argv = arguments
    try:
        yield
    except SystemExit as ending:
        if ending.code not in (None, 0):
            raise
    finally:
        sys.argv = outer_arguments


def run_script(path: str, module: types.ModuleType) -> None:
    with open(path, "rb") as file:
        code = compile(file.read(), os.path.abspath(path), "exec", dont_inherit=True)
    folder = os.path.dirname(os.path.abspath(path))
    outer_main = sys.modules["__main__"]
    module.__file__ = path
    sys.modules["__main__"] = module
    sys.path.insert(0, folder)
    try:
        exec(code, module.__dict__)
    finally:
        sys.modules["__main__"] = outer_main
        # With this name among the cells' variables, multiprocessing would take the script for the cells.
        cells.VARIABLES.pop("__file__", None)
        if folder in sys.path:
            sys.path.remove(folder)
        keep(module.__dict__)


def keep(variables: dict[str, Any]) -> None:
    for name, value in list(variables.items()):
        if not name.startswith("__"):
            cells.VARIABLES[name] = value


def run_notebook(path: str) -> None:
    with open(path, encoding="utf-8") as file:
        text = file.read()
    sources = [text]
    if path.endswith(".ipynb"):
        notebook = json.loads(text)
        sources = ["".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code"]
    for number, source in enumerate(sources, start=1):
        name = f"<cell {number} of {path}>"
        cells.remember(source, name)
        value = cells.evaluate(source, name)
        if value is not None:
            display(value)
