"""Reviews, releases and discards the held runs of this machine, through `s3diode runs`."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterable
from typing import Any

from ._control import Expect, expecting, globs
from ._errors import BadRequest, Error, ReleaseError, ReleaseFailed, ReleaseRefused
from ._options import find_binary
from ._results import Receipt

#: How many violations of the rules an exception's message names. The receipt has more.
VIOLATIONS_IN_MESSAGE = 3


def show(run: str) -> Receipt:
    """Returns the receipt of a run. `run` is its id, or the name of its conversation."""
    return perform("show", run, [])


def release(
    run: str,
    *,
    expect: Expect = ...,
    only: str | Iterable[str] | None = None,
    overwrite: bool = False,
    add: bool = False,
) -> Receipt:
    """Releases a held run as its operator, like `s3diode runs release`. The call is safe to repeat."""
    flags = expect_flag(expect)
    chosen = globs(only)
    if chosen == []:
        raise BadRequest("only has no glob", "leave it out to release everything")
    for glob in chosen or []:
        flags.append(f"--only={glob}")
    if overwrite:
        flags.append("--overwrite")
    if add:
        flags.append("--add")
    return perform("release", run, flags)


def discard(run: str, *, expect: Expect = ...) -> Receipt:
    """Deletes the outputs and the work files of a held run. Its receipt stays."""
    return perform("discard", run, expect_flag(expect))


def expect_flag(expect: Expect) -> list[str]:
    return [f"--expect={digest}" for digest in expecting(expect).values()]


def perform(verb: str, run: str, flags: list[str]) -> Receipt:
    command = [find_binary(), "runs", verb, "--format=json", *flags, "--", run]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", check=False
        )
    except (OSError, ValueError) as cause:
        raise Error(f"cannot run {command[0]}: {cause}") from cause
    if done.returncode == 0:
        return Receipt(json.loads(done.stdout))

    message, _, help = done.stderr.rpartition("error: ")[2].strip().partition("\n  help: ")
    message = message or f"s3diode exited with {done.returncode}"
    # Only a release that was tried prints a receipt when it fails.
    if not done.stdout:
        raise Error(message, help or None)
    receipt = Receipt(json.loads(done.stdout))
    stored = receipt["error"]
    # The receipt can have an earlier error, such as the reason for which the run was held.
    if stored and stored["message"] in done.stderr:
        raise release_error(receipt, stored)
    raise release_error(receipt, {"message": message, "help": help or None})


def release_error(receipt: Receipt, cause: dict[str, Any]) -> ReleaseError:
    """Returns the exception for a run that was to be released, and was not."""
    # A run that has nothing in it is discarded instead of held.
    state = "discarded" if receipt.get("state") == "discarded" else "held"
    message = f"run {receipt.get('run')} is {state}: {cause['message']}"
    for violation in receipt.get("violations", [])[:VIOLATIONS_IN_MESSAGE]:
        message += f"; {violation['url']}: {violation['message']}"
    kind = ReleaseRefused if receipt.get("reason") == "refused" else ReleaseFailed
    error = kind(message, cause.get("help"), cause.get("code"))
    error.receipt = receipt
    return error
