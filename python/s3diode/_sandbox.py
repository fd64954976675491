"""The form that blocks."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from ._core import Core, Steps, T
from ._results import Delete, Input, Output, Result, WorkFile

if TYPE_CHECKING:
    # Python 3.10 lacks this name. Type checkers know typing_extensions without it being installed.
    from typing_extensions import Self


class Sandbox(Core):
    """One freeze, many commands, and one release.

    Entering the block freezes the inputs. Leaving it releases the outputs, or holds them after an exception.
    """

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, kind: object, *_: object) -> None:
        self.close(release=kind is None)

    def start(self) -> Self:
        """For use without `with`. A sandbox that is never closed is held."""
        perform(self._start())
        return self

    def close(self, *, release: bool = True) -> None:
        """Raises `ReleaseError` if the run was to be released and is held."""
        self._close(release)

    def run_python(self, code: str, *, timeout: float | None = None) -> Result:
        """Runs a cell. An exception in it is part of the result. `timeout` can only shorten the sandbox's."""
        return perform(self._run("run_python", code=code, timeout=timeout))

    def run_shell(self, command: str, *, timeout: float | None = None) -> Result:
        return perform(self._run("run_shell", command=command, timeout=timeout))

    def list_inputs(self, prefix: str = "") -> list[Input]:
        return perform(self._inputs(prefix))

    def list_outputs(self) -> list[Output]:
        return perform(self._outputs())

    def list_deletes(self) -> list[Delete]:
        """The objects that the release would delete from the updated places."""
        return perform(self._deletes())

    def list_work_files(self) -> list[WorkFile]:
        """The files that the code has made or changed in the work folder. They are not released."""
        return perform(self._work_files())

    def read_output(self, url: str) -> bytes:
        """Reads an output by its URL or its path in /out, or a work file by its relative path."""
        return perform(self._read(url))


def perform(steps: Steps[T]) -> T:
    try:
        future = next(steps)
        while True:
            try:
                answer = future.result()
            except BaseException as error:
                future.cancel()
                future = steps.throw(error)
            else:
                future = steps.send(answer)
    except StopIteration as end:
        return cast(T, end.value)
