"""Saves a figure that a reply cannot carry as a file in the work folder."""

from __future__ import annotations

import contextlib
import itertools
import os

# Figures go here wherever the cells have moved to, because the host keeps this folder's files with the run.
# `paths.rs` in the crate `types` has the same path.
WORK_FOLDER = "/tmp/sandbox/work"
NUMBERS = itertools.count(1)


def save(contents: bytes, extension: str) -> str:
    """Writes a new file, and returns a phrase that says where it is or why it is missing."""
    while True:
        path = os.path.join(WORK_FOLDER, f"figure-{next(NUMBERS)}.{extension}")
        try:
            write_new_file(path, contents)
        except FileExistsError:
            continue
        except OSError as error:
            return f"not saved: {error.strerror}"
        return f"saved as {path}"


def write_new_file(path: str, contents: bytes) -> None:
    """Never replaces a file, and leaves no part of a file behind."""
    file = open(path, "xb")
    try:
        with file:
            file.write(contents)
    except BaseException:
        with contextlib.suppress(OSError):
            os.remove(path)
        raise
