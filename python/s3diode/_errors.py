"""The exceptions of the package."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._results import Receipt, Result


class Error(Exception):
    """The base class of the package's exceptions.

    `message` names what failed and why, and `help` gives the next step. `code` is s3diode's error code, such
    as "not-found", or None if s3diode gave no code.

    A message can quote a name that the sandboxed code chose, so `str()` spells out its control characters.
    """

    def __init__(self, message: str, help: str | None = None, code: str | None = None) -> None:
        self.message = message
        self.help = help
        self.code = code
        text = f"{message}; {help}" if help else message
        super().__init__(spell_out_control_characters(text))


class StartError(Error):
    """The options were refused, the sandbox could not be set up, or the freeze failed. No code ran."""


class SandboxEnded(Error):
    """The sandbox has not been opened yet, or is no longer open. What its code had written is held."""


class BadRequest(Error, ValueError):
    """A call was refused, and had no effect."""


class ControlError(Error):
    """The control API refused a request, or did not answer."""

    #: The HTTP status, if the server answered.
    status: int | None = None


class OutputNotFound(Error, LookupError):
    """The code has written nothing at that URL or path."""


class CommandFailed(Error):
    """`Result.check` raises this for a command that failed."""

    result: Result


class CommandTimeout(CommandFailed):
    """`Result.check` raises this for a command that ran past its timeout."""


class ReleaseError(Error):
    """The run is held, and `s3diode runs` can show, release or discard it. An empty run is discarded."""

    receipt: Receipt


class ReleaseRefused(ReleaseError):
    """An output or a delete breaks the rules, so nothing was sent."""


class ReleaseFailed(ReleaseError):
    """The release could not give a true result, and the receipt's `reason` says why.

    The upload failed, the code was misled about an output, another writer changed an updated place, a file
    was cut short, a rule holds the run on a warning, or the sandbox had not ended in good order.
    """


def spell_out_control_characters(text: str) -> str:
    pieces = []
    for character in text:
        if character.isprintable():
            pieces.append(character)
        else:
            # `ascii` puts quotes around the escape.
            pieces.append(ascii(character).strip("'"))
    return "".join(pieces)
