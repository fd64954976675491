"""One call of a magic: its arguments, and the variables of the code that made the call."""

from __future__ import annotations

import linecache
import re
import shlex
import types
from collections import ChainMap

from . import cells

# `{{text}}`, `$$name`, `{expression}` or `${expression}`, and `$name`.
FIELD = re.compile(r"\{\{(.*?)\}\}|\$(\$\w+)|\$?\{([^{}]+)\}|\$([A-Za-z_]\w*)((?:\.\w+)*)")


class UsageError(Exception):
    """A magic was called with arguments that it does not take."""


class Call:
    def __init__(self, name: str, line: str, body: str | None, caller: types.FrameType) -> None:
        self.name = name
        # The text after the magic's name, and for a cell magic the lines below it.
        self.line = line
        self.body = body or ""
        self.is_cell_magic = body is not None
        self.file_name = caller.f_code.co_filename
        self.line_number = caller.f_lineno
        self.local_variables = caller.f_locals
        self.variables = ChainMap(caller.f_locals, caller.f_globals)

    def expanded(self) -> str:
        """The line, with Python's values in place of `{expression}` and `$name`.

        A field that names no variable is left to the shell, as in `$HOME` and `awk '{print $1}'`.
        """
        return FIELD.sub(self.expand_field, self.line)

    def expand_field(self, field: re.Match[str]) -> str:
        in_double_braces, escaped_name, expression, name, attributes = field.groups()
        if in_double_braces is not None:
            return "{" + in_double_braces + "}"
        if escaped_name is not None:
            return escaped_name
        if expression is not None:
            text = self.format(expression)
            return field[0] if text is None else text
        is_in_single_quotes = self.line.count("'", field.end()) % 2 == 1
        if is_in_single_quotes or name not in self.variables:
            return field[0]
        text = self.format(name + attributes)
        if text is None:
            # As in `$name.csv`, what follows the name is no attribute.
            return f"{self.variables[name]}{attributes}"
        return text

    def format(self, expression: str) -> str | None:
        """Evaluates a field as an f-string would. It is None if that fails, or if it uses no variable."""
        try:
            compiled = compile('f"""{' + expression + '}"""', self.file_name, "eval")
            if not any(name in self.variables for name in compiled.co_names):
                return None
            return str(eval(compiled, dict(self.variables)))
        except Exception:
            return None

    def words(self) -> list[str]:
        """The expanded line, split as a shell would split it."""
        line = self.expanded()
        # `shlex` would also take the `#` inside a word for the start of a comment.
        line = re.sub(r"\s+#\s[^'\"]*$", "", line)
        try:
            return shlex.split(line)
        except ValueError as error:
            raise UsageError(f"cannot read the arguments of %{self.name}: {error}") from None

    def take_options(self, flags: str, with_value: str) -> dict[str, str]:
        """Removes options such as `-q` and `-n 10` from the start of a line that goes on with code."""
        option = re.compile(rf"-([{flags}]+)(?:\s+|$)|-([{with_value}])\s*(\S+)\s*")
        options: dict[str, str] = {}
        while True:
            found = option.match(self.line)
            if found is None:
                return options
            if found[1]:
                options.update(dict.fromkeys(found[1], ""))
            else:
                options[found[2]] = found[3]
            self.line = self.line[found.end() :]

    def code(self) -> tuple[str, str]:
        """The code that the magic is to run, and its file name. Blank lines keep its line numbers right."""
        code = self.body if self.is_cell_magic else self.line
        lines_above = self.line_number if self.is_cell_magic else self.line_number - 1
        if "%" in linecache.getline(self.file_name, self.line_number):
            return "\n" * lines_above + code, self.file_name
        # The code was passed as a string to a method of `get_ipython()`, so it has no lines in the cell.
        name = f"<%{self.name}>"
        cells.remember(code, name)
        return code, name

    def evaluate(self) -> object:
        code, name = self.code()
        return cells.evaluate(code, name, self.local_variables)
