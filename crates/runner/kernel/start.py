"""Starts the kernel. The host passes this text to `python -c`."""

import sys

# The host shows the kernel's package in this folder. `interpreter.rs` has the same path.
FOLDER = "/.s3diode/kernel"

# `python -c` puts the work folder first on the import path, where a file such as json.py would replace a
# module that the kernel needs. The kernel puts the work folder back, after the standard library.
if sys.path[:1] == [""]:
    del sys.path[0]

# A package finds its own modules, so the cells' import path does not need the folder.
sys.path.insert(0, FOLDER)
__import__("_s3diode")
sys.path.remove(FOLDER)

from _s3diode.kernel import Kernel  # noqa: E402

Kernel().serve()
