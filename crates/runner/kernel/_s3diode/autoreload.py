"""`%autoreload`: before each cell, runs again the code's own modules whose files have changed."""

from __future__ import annotations

import os
import sys
import types
from typing import Any

from .calls import Call
from .outlet import summary_of, warn

# The standard library and the kernel are read-only, and so are never looked at.
FIXED_FOLDERS = (os.path.dirname(os.__file__) + "/", os.path.dirname(__file__) + "/")


class Reloader:
    def __init__(self) -> None:
        self.is_on = False
        # The source of each of the code's own modules, as it was last run.
        self.sources: dict[str, bytes] = {}
        # The functions and classes of each module's earlier versions, which the cells may still hold.
        self.earlier: dict[str, list[tuple[str, Any]]] = {}
        # The names of the modules that belong to libraries.
        self.libraries: set[str] = set()

    def note_new_modules(self) -> None:
        for name in sys.modules.keys() - self.libraries - self.sources.keys():
            source = own_source(sys.modules.get(name))
            if source is None:
                self.libraries.add(name)
            else:
                self.sources[name] = source

    def reload_changed_modules(self) -> None:
        for name, known_source in list(self.sources.items()):
            module = sys.modules.get(name)
            source = own_source(module)
            if module is None or source is None or source == known_source:
                continue
            self.sources[name] = source
            try:
                self.reload(module, source)
            except Exception as error:
                warn(f"%autoreload could not reload {name}: {summary_of(error)}")

    def reload(self, module: types.ModuleType, source: bytes) -> None:
        code = compile(source, str(module.__file__), "exec", dont_inherit=True)
        earlier = self.earlier.setdefault(module.__name__, [])
        for name, value in vars(module).items():
            if isinstance(value, (type, types.FunctionType)) and value.__module__ == module.__name__:
                earlier.append((name, value))
        exec(code, vars(module))
        for name, value in earlier:
            update(value, vars(module).get(name))


def own_source(module: object) -> bytes | None:
    """Reads a module's file. It is None for a library's module, and for a file that cannot be read."""
    # An ordinary look-up of an attribute would make a lazy module load itself.
    try:
        path = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return None
    if not isinstance(path, str) or not path.endswith(".py"):
        return None
    if path.startswith(FIXED_FOLDERS) or "-packages/" in path:
        return None
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


def update(old: Any, new: Any) -> None:
    """Gives an old function or class the behaviour of the new one, for `from module import name`."""
    if old is new:
        return
    if isinstance(old, types.FunctionType) and isinstance(new, types.FunctionType):
        # Python refuses code that needs other variables from its enclosing scope.
        if old.__code__.co_freevars == new.__code__.co_freevars:
            old.__code__ = new.__code__
            old.__defaults__ = new.__defaults__
            old.__kwdefaults__ = new.__kwdefaults__
            # A decorator's wrapper calls the function that holds the real code.
            update(getattr(old, "__wrapped__", None), getattr(new, "__wrapped__", None))
    elif isinstance(old, type) and isinstance(new, type):
        for name, member in vars(new).items():
            old_member = vars(old).get(name)
            if isinstance(old_member, types.FunctionType):
                update(old_member, member)
            elif not name.startswith("__"):
                try:
                    setattr(old, name, member)
                except AttributeError:
                    # The members of an enumeration cannot be replaced.
                    pass


def autoreload(call: Call) -> None:
    mode = call.words()[:1]
    RELOADER.note_new_modules()
    if mode in ([], ["now"]):
        RELOADER.reload_changed_modules()
    else:
        RELOADER.is_on = mode not in (["0"], ["off"])


RELOADER = Reloader()
