"""The sandbox for programs that use asyncio."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from ._core import Core, Steps, T
from ._results import Delete, Input, Output, Result, WorkFile

if TYPE_CHECKING:
    # Python 3.10 lacks this name. Type checkers know typing_extensions without it being installed.
    from typing_extensions import Self


class AsyncSandbox(Core):
    """This is `Sandbox` for `async with`, and its methods mean the same.

    Cancelling the task that awaits a command interrupts the command.
    """

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, kind: object, *_: object) -> None:
        await self.close(release=kind is None)

    async def start(self) -> Self:
        await perform(self._start())
        return self

    async def close(self, *, release: bool = True) -> None:
        import asyncio

        await asyncio.to_thread(self._close, release)

    async def run_python(self, code: str, *, timeout: float | None = None) -> Result:
        return await perform(self._run("run_python", code=code, timeout=timeout))

    async def run_shell(self, command: str, *, timeout: float | None = None) -> Result:
        return await perform(self._run("run_shell", command=command, timeout=timeout))

    async def list_inputs(self, prefix: str = "") -> list[Input]:
        return await perform(self._inputs(prefix))

    async def list_outputs(self) -> list[Output]:
        return await perform(self._outputs())

    async def list_deletes(self) -> list[Delete]:
        return await perform(self._deletes())

    async def list_work_files(self) -> list[WorkFile]:
        return await perform(self._work_files())

    async def read_output(self, url: str) -> bytes:
        return await perform(self._read(url))


async def perform(steps: Steps[T]) -> T:
    """Runs an operation to its end, awaiting each future that the operation yields."""
    # asyncio takes longer to import than the whole package, and `Sandbox` does not need it.
    import asyncio

    try:
        future = next(steps)
        while True:
            try:
                answer = await asyncio.wrap_future(future)
            except BaseException as error:
                future = steps.throw(error)
            else:
                future = steps.send(answer)
    except StopIteration as end:
        return cast(T, end.value)
