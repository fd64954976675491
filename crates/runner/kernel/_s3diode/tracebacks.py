"""Describes the exception that has ended a cell."""

from __future__ import annotations

import os
import traceback

from .outlet import shorten

OWN_FOLDER = os.path.dirname(__file__) + "/"


def explain(error: BaseException) -> dict[str, str]:
    """Returns an exception's name, and its traceback without the kernel's own frames."""
    details = traceback.TracebackException.from_exception(error)
    pending = [details]
    while pending:
        current = pending.pop()
        current.stack[:] = [frame for frame in current.stack if not frame.filename.startswith(OWN_FOLDER)]
        for earlier in (current.__cause__, current.__context__):
            if earlier is not None:
                pending.append(earlier)
    return {"name": shorten(type(error).__name__), "traceback": shorten("".join(details.format()))}
