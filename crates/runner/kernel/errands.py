"""Does one errand for the host inside the sandbox, and prints its answer as one line of JSON.

The host passes this text to `python -I -S -c`, followed by the errand's name and its arguments.
"""

from __future__ import annotations

import json
import os
import stat
import sys

# `errands.rs` has the same number.
MAX_ENTRIES = 1000


def describe(entry: os.DirEntry[str]) -> dict[str, object]:
    # JSON cannot carry a name that is not UTF-8.
    name = os.fsencode(entry.name).decode(errors="replace")
    try:
        status = entry.stat()
    except OSError:
        return {"name": name, "kind": "other", "bytes": 0}
    if stat.S_ISDIR(status.st_mode):
        return {"name": name, "kind": "folder", "bytes": 0}
    if stat.S_ISREG(status.st_mode):
        return {"name": name, "kind": "file", "bytes": status.st_size}
    return {"name": name, "kind": "other", "bytes": 0}


def list_folder(path: str) -> object:
    entries: list[dict[str, object]] = []
    try:
        with os.scandir(path) as found:
            for entry in found:
                if len(entries) == MAX_ENTRIES:
                    return {"Ok": {"entries": entries, "has_more": True}}
                entries.append(describe(entry))
    except OSError as error:
        return {"Err": error.errno}
    return {"Ok": {"entries": entries, "has_more": False}}


def remove(*paths: str) -> object:
    """Gives the errno for each path, which is 0 if the path has been removed."""
    errnos: list[int | None] = []
    for path in paths:
        try:
            if stat.S_ISDIR(os.lstat(path).st_mode):
                os.rmdir(path)
            else:
                os.unlink(path)
            errnos.append(0)
        except OSError as error:
            errnos.append(error.errno)
    return errnos


def has_node() -> object:
    import shutil

    return shutil.which("node") is not None


def typescript_support() -> object:
    """Only some versions of node can also translate enums and the like, which are more than types."""
    import subprocess

    for support, flags in [("transforms", ["--experimental-transform-types"]), ("strips", [])]:
        command = ["node", *flags, "--input-type=module-typescript"]
        try:
            done = subprocess.run(command, input=b"let number: number = 1", capture_output=True)
        except OSError:
            break
        if done.returncode == 0:
            return support
    return "none"


def answer(errand: str, *arguments: str) -> object:
    if errand == "list":
        return list_folder(*arguments)
    if errand == "remove":
        return remove(*arguments)
    if errand == "node":
        return has_node()
    return typescript_support()


print(json.dumps(answer(*sys.argv[1:])), flush=True)
