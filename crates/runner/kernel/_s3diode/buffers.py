"""Writes out what the cells have left in the buffers of their open files."""

from __future__ import annotations

import gc
import io
import os
import stat

# Importing `typing` for this constant would slow the start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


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
