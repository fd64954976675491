"""Makes `spawn` the default start method of multiprocessing, in a sandbox that has no Unix sockets.

Since Python 3.14 the default is `forkserver`, which listens on a Unix socket. `spawn` runs the same programs
over pipes. The start-up module runs this program in those versions of Python.
"""

import sys

# Importing `typing` for this constant would slow the start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def prefer_spawn(multiprocessing: "Any") -> None:
    # This replaces only the default. After `set_start_method`, the program's own call to it would fail.
    multiprocessing.context._default_context._default_context = multiprocessing.get_context("spawn")


class ImportHook:
    """Waits for the import of multiprocessing, which is slow and which most programs never need."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != "multiprocessing":
            return None
        from importlib.machinery import PathFinder, SourceFileLoader

        class Loader(SourceFileLoader):
            def exec_module(self, module: "Any") -> None:
                super().exec_module(module)
                # A program may have a module of its own with the same name.
                if hasattr(module, "context"):
                    prefer_spawn(module)

        spec = PathFinder.find_spec(name, path, target)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = Loader(name, spec.loader.path)
        return spec


if "multiprocessing" in sys.modules:
    prefer_spawn(sys.modules["multiprocessing"])
else:
    sys.meta_path.insert(0, ImportHook())
