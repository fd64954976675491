"""The sandbox whose methods block until they have their answer."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from ._core import Core, Steps, T
from ._results import Delete, Input, Output, Result, WorkFile

if TYPE_CHECKING:
    # Python 3.10 lacks this name. Type checkers know typing_extensions without it being installed.
    from typing_extensions import Self


class Sandbox(Core):
    """A sandbox freezes its inputs once, runs any number of commands, and releases its outputs once.

    Entering the block freezes the inputs. Leaving it releases the outputs, or holds them after an exception.
    """

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, kind: object, *_: object) -> None:
        self.close(release=kind is None)

    def start(self) -> Self:
        """Opens the sandbox without a `with` block. The run is held if the sandbox is never closed."""
        perform(self._start())
        return self

    def close(self, *, release: bool = True) -> None:
        """Ends the sandbox. Raises `ReleaseError` if the run was to be released, and was not."""
        self._close(release)

    def run_python(self, code: str, *, timeout: float | None = None) -> Result:
        """Runs a cell of Python. An exception in the cell is part of the result, and is not raised.

        `timeout` is in seconds, and can only shorten the sandbox's own timeout.
        """
        return perform(self._run("run_python", code=code, timeout=timeout))

    def run_shell(self, command: str, *, timeout: float | None = None) -> Result:
        """Runs a shell command. A failure is part of the result, and `timeout` is as in `run_python`."""
        return perform(self._run("run_shell", command=command, timeout=timeout))

    def list_inputs(self, prefix: str = "") -> list[Input]:
        """Lists the frozen objects whose URLs start with `prefix`."""
        return perform(self._inputs(prefix))

    def list_outputs(self) -> list[Output]:
        """Lists the objects that the code has written so far."""
        return perform(self._outputs())

    def list_deletes(self) -> list[Delete]:
        """Lists the objects that the release would delete from the updated places."""
        return perform(self._deletes())

    def list_work_files(self) -> list[WorkFile]:
        """Lists the files that the code has made or changed in the work folder. They are not released."""
        return perform(self._work_files())

    def read_output(self, url: str) -> bytes:
        """Reads an output by its URL or its path in /out, or a work file by its relative path."""
        return perform(self._read(url))


def perform(steps: Steps[T]) -> T:
    """Runs an operation to its end, blocking on each future that the operation yields."""
    try:
        future = next(steps)
        while True:
            try:
                answer = future.result()
            except BaseException as error:
                # After Ctrl-C the command is still running, and cancelling its future interrupts it.
                future.cancel()
                future = steps.throw(error)
            else:
                future = steps.send(answer)
    except StopIteration as end:
        return cast(T, end.value)
