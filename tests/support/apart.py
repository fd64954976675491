"""Helpers for the tests in which runs of one user must share no state."""

import json
import textwrap

import pytest

LONG_AGO = 1_600_000_000
# Larger than the files that a sandbox gets as copies.
LARGE = 2 << 20


def only_on(kinds):
    """Runs a test on these kinds of machine, in place of those that the `host` fixture has."""
    return pytest.mark.parametrize("host", kinds, indirect=True)


def printed(done):
    return json.loads(done.stdout)


def differences(before, after):
    return sorted(name for name in before if before[name] != after[name])


def stat_all(folder, *fields):
    return textwrap.dedent(f"""
        import json
        def look():
            found = {{entry.name: entry.stat() for entry in os.scandir({str(folder)!r})}}
            return {{name: [getattr(one, field) for field in {fields}] for name, one in found.items()}}
    """)
