"""What the two forms of a sandbox share.

Each operation is a generator that yields a future and is sent its result, so that one form can block on
it and the other await it.
"""

from __future__ import annotations

import base64
import weakref
from collections.abc import Generator
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

from . import _errors as errors
from ._options import Options, Paths, flags
from ._results import Delete, Input, Output, Receipt, Result, WorkFile
from ._server import Json, Server

if TYPE_CHECKING:
    # Python 3.10 lacks this name. Type checkers know typing_extensions without it being installed.
    from typing_extensions import Unpack

T = TypeVar("T")
Steps = Generator[Future[Json], Json, T]
FAILURES: dict[str, type[errors.Error]] = {
    "not-started": errors.StartError,
    "ended": errors.SandboxEnded,
    "bad-request": errors.BadRequest,
    "not-found": errors.OutputNotFound,
}
PAGE = 10_000


class Core:
    def __init__(
        self, inputs: Paths = (), outputs: Paths = (), updates: Paths = (), **options: Unpack[Options]
    ) -> None:
        self._flags = flags(inputs, outputs, updates, options)
        self._server: Server | None = None
        self._receipt: Receipt | None = None

    @property
    def receipt(self) -> Receipt:
        """Until the sandbox is closed, it has only the run's id and the state `running`."""
        receipt = self._server.receipt() if self._server else self._receipt
        if receipt is None:
            raise errors.SandboxEnded("there is no run yet", "use the sandbox in a `with` block")
        return receipt

    def _start(self) -> Steps[None]:
        if self._server or self._receipt:
            raise errors.BadRequest("a sandbox is opened once", "make another")
        self._server = Server(self._flags)
        self._finalizer = weakref.finalize(self, self._server.abandon)
        try:
            yield from self._call("list_inputs", limit=1)
        except errors.SandboxEnded:
            status = self._end(in_good_order=False)
            cause = self._cause(status)
            raise errors.StartError(cause["message"], cause.get("help")) from None
        except BaseException:
            self._end(in_good_order=False)
            raise

    def _close(self, release: bool) -> None:
        if not self._server:
            return
        status = self._end(release)
        if status == 0 or not release:
            return
        receipt = self._receipt or Receipt()
        cause = self._cause(status)
        refused = "".join(f"; {one['url']}: {one['message']}" for one in receipt.get("violations", [])[:3])
        kind = errors.ReleaseRefused if receipt.get("reason") == "refused" else errors.ReleaseFailed
        # A run that has nothing in it is not kept.
        state = "discarded" if receipt.get("state") == "discarded" else "held"
        error = kind(f"run {receipt.get('run')} is {state}: {cause['message']}{refused}", cause.get("help"))
        error.receipt = receipt
        raise error

    def _end(self, in_good_order: bool) -> int:
        """Ends the process, keeps its last receipt, and returns its exit status."""
        server = self._open()
        self._server = None
        self._finalizer.detach()
        status, self._receipt = server.end(in_good_order)
        return status

    def _cause(self, status: int) -> Json:
        """The error in the last receipt. A process that was killed has left none."""
        receipt = self._receipt or Receipt()
        unexplained = {
            "message": f"s3diode exited with {status}",
            "help": "what it printed is in the log of the logger `s3diode`, at the level INFO",
        }
        return receipt.get("error") or unexplained

    def _open(self) -> Server:
        if not self._server:
            raise errors.SandboxEnded("the sandbox is not open", "use it inside its `with` block")
        return self._server

    def _call(self, tool: str, **arguments: object) -> Steps[Json]:
        answer = yield self._open().call(tool, **arguments)
        if failure := answer["structuredContent"].get("failure"):
            raise FAILURES.get(failure["kind"], errors.Error)(failure["message"], failure["help"])
        return answer

    def _run(self, tool: str, timeout: float | None, **arguments: str) -> Steps[Result]:
        if timeout is not None and not timeout > 0:
            raise errors.BadRequest("a timeout has to be above zero", "leave it out for the sandbox's own")
        # JSON has no infinity.
        seconds = timeout and min(timeout, 1e9)
        return Result.of((yield from self._call(tool, timeout=seconds, **arguments)))

    def _list(self, tool: str, **arguments: object) -> Steps[list[Json]]:
        objects, after = [], None
        while True:
            page = (yield from self._call(tool, **arguments, after=after, limit=PAGE))["structuredContent"]
            objects += page["objects"]
            if not (after := page["next"]):
                return objects

    def _inputs(self, prefix: str) -> Steps[list[Input]]:
        objects = yield from self._list("list_inputs", prefix=prefix)
        return [Input(one["url"], one["bytes"]) for one in objects]

    def _outputs(self) -> Steps[list[Output]]:
        objects = yield from self._list("list_outputs")
        return [Output(one["url"], one["bytes"], one["refused"]) for one in objects]

    def _deletes(self) -> Steps[list[Delete]]:
        answer = yield from self._call("list_outputs", limit=PAGE)
        listing = answer["structuredContent"]
        total = listing["total_deletes"]
        # Deletes have no second page, and a part of them must not pass for the whole.
        if total > len(listing["deletes"]):
            raise errors.Error(
                f"there are {total} deletes, and only {PAGE} can be listed",
                "pass hold=True, and read `receipt.deletes` before you release the run",
            )
        deletes = [Delete(one["url"], one["refused"]) for one in listing["deletes"]]
        return sorted(deletes, key=lambda delete: delete.url)

    def _work_files(self) -> Steps[list[WorkFile]]:
        answer = yield from self._call("list_outputs", limit=PAGE)
        return [WorkFile(one["path"], one["bytes"]) for one in answer["structuredContent"]["work_files"]]

    def _read(self, url: str) -> Steps[bytes]:
        pieces, etags, offset = [], set(), 0
        while offset is not None:
            piece = (yield from self._call("read_output", url=url, offset=offset, base64=True))[
                "structuredContent"
            ]
            pieces.append(base64.b64decode(piece["base64"]))
            etags.add(piece["etag"])
            if len(etags) > 1:
                raise errors.Error(f"{url} was written again while it was being read", "read it once more")
            offset = piece["next"]
        return b"".join(pieces)
