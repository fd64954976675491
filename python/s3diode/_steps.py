"""The steps of an operation, which `Sandbox` and `AsyncSandbox` each carry out in their own way.

An operation is a generator. It yields a step, and is sent the step's result or thrown its exception.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass
from typing import Any, TypeVar

from . import _errors as errors

Json = dict[str, Any]
T = TypeVar("T")
#: The exception for each `kind` of an MCP `failure` document.
FAILURES: dict[str, type[errors.Error]] = {
    "not-started": errors.StartError,
    "ended": errors.SandboxEnded,
    "bad-request": errors.BadRequest,
    "not-found": errors.OutputNotFound,
}


@dataclass(frozen=True)
class Blocking:
    """Work that may block, such as reading a file. `AsyncSandbox` does it in a thread."""

    function: Callable[[], object]


@dataclass(frozen=True)
class Callback:
    """A call of one of the caller's functions. `AsyncSandbox` awaits the result if that can be awaited."""

    function: Callable[[str], object]
    text: str


Step = Future[Any] | Blocking | Callback
Steps = Generator[Step, Any, T]


def checked(document: Json) -> Json:
    """Returns the document of an answer. A `failure` document becomes an exception."""
    if failure := document.get("failure"):
        kind = FAILURES.get(failure["kind"], errors.Error)
        raise kind(failure["message"], failure["help"], failure.get("code"))
    return document


def settle(future: Future[T], outcome: T | Exception) -> None:
    """Gives a future its outcome, unless another thread has just cancelled or settled the future."""
    with contextlib.suppress(InvalidStateError):
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
