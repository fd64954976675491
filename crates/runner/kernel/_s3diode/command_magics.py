"""The magics that start programs: `!command`, `%pip`, `%%bash` and their like."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import shlex
import site
import subprocess
import sys
from typing import Any

from .buffers import flush
from .calls import Call, UsageError
from .cells import VARIABLES

SHELL_PROGRAM = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"


class Lines(list[str]):
    """The value of `x = !command`, with the attributes of IPython's `SList`."""

    @property
    def s(self) -> str:
        return " ".join(self)

    @property
    def n(self) -> str:
        return "\n".join(self)

    @property
    def l(self) -> list[str]:  # noqa: E743
        return list(self)

    def grep(self, pattern: str, prune: bool = False) -> Lines:
        return Lines(line for line in self if bool(re.search(pattern, line, re.IGNORECASE)) != prune)

    def fields(self, *indexes: int) -> list[Any]:
        rows = [line.split() for line in self]
        if not indexes:
            return rows
        chosen = Lines()
        for row in rows:
            words = [row[index] for index in indexes if -len(row) <= index < len(row)]
            if words:
                chosen.append(" ".join(words))
        return chosen


def system(call: Call) -> None:
    run_in_shell(call.expanded())


def alias(call: Call) -> None:
    program = "ls -l" if call.name == "ll" else call.name
    run_in_shell(f"{program} {call.expanded()}")


def pip(call: Call) -> None:
    program = "pip"
    if importlib.util.find_spec("pip") is not None:
        program = f"{shlex.quote(sys.executable)} -m pip"
    run_in_shell(f"{program} {call.expanded()}")


def output_of(call: Call) -> Lines:
    done = run([SHELL_PROGRAM, "-c", call.expanded()], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    VARIABLES["_exit_code"] = done.returncode
    return Lines(decode(done.stdout).splitlines())


def script(call: Call) -> None:
    """Gives the cell's body to a program as its input. Unlike `!command`, a failure fails the cell."""
    command = []
    if call.name.startswith("python"):
        command.append(sys.executable)
    elif call.name != "script":
        command.append(call.name)
    must_succeed = True
    # The variable that is to get each stream.
    variables = {}
    words = iter(call.words())
    for word in words:
        if word == "--no-raise-error":
            must_succeed = False
        elif word in ("--out", "--err"):
            variables["std" + word.removeprefix("--")] = next(words, "_")
        elif word == "--bg":
            raise UsageError(f"%%{call.name} has no --bg here; end a command with & instead")
        else:
            command.append(word)
    if not command:
        raise UsageError("%%script needs the name of a program")
    done = run(command, input=call.body.encode(), **dict.fromkeys(variables, subprocess.PIPE))
    for stream, variable in variables.items():
        VARIABLES[variable] = decode(getattr(done, stream))
    if must_succeed and done.returncode != 0:
        raise subprocess.CalledProcessError(done.returncode, shlex.join(command))


def run_in_shell(command: str) -> None:
    """As in a notebook, a command that fails does not fail the cell."""
    VARIABLES["_exit_code"] = run([SHELL_PROGRAM, "-c", command]).returncode


def run(command: list[str], **options: Any) -> subprocess.CompletedProcess[bytes]:
    """Runs a program, which prints to wherever the cell prints unless `options` say otherwise."""
    # A program inherits the process's own streams. If the cell has redirected one, the text is copied over.
    redirected = {}
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        flush(stream)
        if name not in options and stream is not getattr(sys, f"__{name}__"):
            redirected[name] = stream
            options[name] = subprocess.PIPE
    done = subprocess.run(command, **options)
    for name, stream in redirected.items():
        stream.write(decode(getattr(done, name)))
    find_new_modules()
    return done


def find_new_modules() -> None:
    """Lets the cells import what a program has just installed or written."""
    # Python leaves a folder of packages off its path if the folder does not exist at the start.
    if site.ENABLE_USER_SITE:
        folder = site.getusersitepackages()
        if folder not in sys.path and os.path.isdir(folder):
            site.addsitedir(folder)
    importlib.invalidate_caches()


def decode(output: bytes) -> str:
    return output.decode(errors="replace")
