"""Colour from the code reaches a terminal, and is dropped from what a model reads."""

import os
import pty

import pytest
from support import PYTHON
from support.diode import python
from support.notebook import open_notebook

COLOURED = "\x1b[1;31mred\x1b[38;5;8mgrey"
ACTIVE = "\x1b[8mhidden\x1b[31;8m\x1b[2J\x1b]0;title\x07"
SPELLED_OUT = r"\u{1b}[8mhidden\u{1b}[31;8m\u{1b}[2J\u{1b}]0;title\u{7}"


def on_a_terminal(diode, *arguments, stream="stdout", **options):
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as terminal, open(theirs, "wb", 0) as file:
        diode(*arguments, **{stream: file}, **options)
        os.write(theirs, b"<end>")
        shown = b""
        while not shown.endswith(b"<end>"):
            shown += terminal.read(4096)
    return shown.decode().removesuffix("<end>")


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_only_colour_reaches_a_terminal_and_it_is_reset(anyone, stream):
    code = python(f"sys.{stream}.write({COLOURED + ACTIVE!r})")
    shown = on_a_terminal(anyone, "run", "--quiet", "--", *code, stream=stream)
    assert shown == COLOURED + SPELLED_OUT + "\x1b[0m"


def test_colour_is_reset_before_s3diode_reports_a_kill(diode):
    code = python(f"sys.stderr.write({COLOURED!r}); os.kill(os.getpid(), 9)")
    shown = on_a_terminal(diode, "run", "--", *code, stream="stderr", status=137)
    assert COLOURED + "\x1b[0m" in shown


def test_a_pipe_gets_no_reset(diode):
    assert diode.run(code=f"print({COLOURED!r})").stdout == COLOURED + "\n"


def test_names_and_stored_files_stay_escaped(diode):
    code = python(f"open({COLOURED!r}, 'w').write({COLOURED!r})")
    summary = on_a_terminal(diode, "run", "--", *code, stream="stderr")
    contents = on_a_terminal(diode, "runs", "cat", "last", COLOURED)
    for shown in (summary, contents):
        assert r"\u{1b}[1;31mred" in shown and "\x1b[1;31mred" not in shown


def test_a_model_reads_no_colour(diode):
    with open_notebook(diode, PYTHON) as notebook:
        cell = notebook.attempt(f"print({COLOURED + ACTIVE!r}); raise ValueError({COLOURED!r})")
        assert f"stdout:\nredgrey{SPELLED_OUT}\n" in cell.text and "ValueError: redgrey" in cell.text
        assert cell.stdout == COLOURED + ACTIVE + "\n"
        # Dropping a colour must not join its neighbours into a sequence that is active.
        assert r"\u{1b}[2J" in notebook.run(r"print('\x1b\x1b[0m[2J')").text
