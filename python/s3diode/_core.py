"""The operations that `Sandbox` and `AsyncSandbox` share. `_steps.py` says what form an operation has."""

from __future__ import annotations

import base64
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import _errors as errors
from . import _runs as runs
from ._feed import Feed
from ._options import Options, Paths, flags
from ._results import Delete, Input, Output, Receipt, Result, WorkFile
from ._server import Json, Server
from ._steps import Callback, Steps, checked

if TYPE_CHECKING:
    # Python 3.10 lacks this name. Type checkers know typing_extensions without it being installed.
    from typing_extensions import Unpack

#: A function that gets each piece of a stream while its command runs.
OnOutput = Callable[[str], object] | None
#: The most objects that one call asks for in a listing.
PAGE = 10_000
#: JSON has no infinity, so a longer timeout is sent as this many seconds.
LONGEST_TIMEOUT = 1e9


class Core:
    def __init__(
        self, inputs: Paths = (), outputs: Paths = (), updates: Paths = (), **options: Unpack[Options]
    ) -> None:
        self._flags = flags(inputs, outputs, updates, options)
        self._overwrite = options.get("overwrite", False)
        self._add = options.get("add", False)
        self._server: Server | None = None
        self._receipt: Receipt | None = None

    @property
    def receipt(self) -> Receipt:
        """Returns the run's receipt. Until the sandbox is closed, it has only the run's id and its state."""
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
            # The first call is answered only once the inputs are frozen and the sandbox is up.
            yield from self._call("list_inputs", limit=1)
        except errors.SandboxEnded:
            status = self._end(in_good_order=False)
            cause = self._cause(status)
            raise errors.StartError(cause["message"], cause.get("help"), cause.get("code")) from None
        except BaseException:
            self._end(in_good_order=False)
            raise

    def _close(self, release: bool) -> None:
        if not self._server:
            return
        status = self._end(release)
        if release and status != 0:
            raise runs.release_error(self._receipt or Receipt(), self._cause(status))

    def _release(self) -> Receipt:
        """Closes the sandbox, and releases the run unless it is held for more than its name or `hold`."""
        self._close(release=True)
        receipt = self.receipt
        if receipt.state == "released":
            return receipt
        if receipt["reason"] != "hold":
            unexplained = {"message": f"its reason is {receipt['reason']}"}
            raise runs.release_error(receipt, receipt["error"] or unexplained)
        try:
            # The digest keeps out what another connection has written since this one ended.
            self._receipt = runs.release(
                receipt.run, expect=receipt.outbox_digest or "", overwrite=self._overwrite, add=self._add
            )
        except errors.ReleaseError as error:
            self._receipt = error.receipt
            raise
        return self._receipt

    def _discard(self) -> Receipt:
        self._close(release=False)
        if self.receipt.state != "discarded":
            self._receipt = runs.discard(self.receipt.run)
        return self.receipt

    def _end(self, in_good_order: bool) -> int:
        """Ends the process, keeps its last receipt, and returns its exit status."""
        server = self._open_server()
        self._server = None
        self._finalizer.detach()
        status, self._receipt = server.end(in_good_order)
        return status

    def _cause(self, status: int) -> Json:
        """Returns the error in the last receipt, or a stand-in if the process was killed and left none."""
        receipt = self._receipt or Receipt()
        unexplained = {
            "message": f"s3diode exited with {status}",
            "help": "what it printed is in the log of the logger `s3diode`, at the level INFO",
        }
        return receipt.get("error") or unexplained

    def _open_server(self) -> Server:
        if not self._server:
            raise errors.SandboxEnded("the sandbox is not open", "use it inside its `with` block")
        return self._server

    def _call(self, tool: str, **arguments: object) -> Steps[Json]:
        """Calls an MCP tool, and returns its whole answer. A `failure` document becomes an exception."""
        answer: Json = yield self._open_server().call(tool, **arguments)
        checked(answer["structuredContent"])
        return answer

    def _call_with_output(self, tool: str, arguments: Json, callbacks: dict[str, OnOutput]) -> Steps[Json]:
        """Like `_call`, and meanwhile passes each piece of a stream to the callback for that stream."""
        feed = Feed()
        future = self._open_server().request("tools/call", {"name": tool, "arguments": arguments}, feed.add)
        future.add_done_callback(feed.wake)
        try:
            while True:
                # Every piece comes before the answer, so the take after the answer gets the last pieces.
                was_done = future.done()
                pieces, news = feed.take()
                for stream, text in pieces:
                    if (callback := callbacks[stream]) is not None:
                        yield Callback(callback, text)
                if was_done:
                    break
                if not future.done():
                    yield news
        except BaseException:
            future.cancel()
            raise
        answer = future.result()
        checked(answer["structuredContent"])
        return answer

    def _document(self, tool: str, **arguments: object) -> Steps[Json]:
        """Calls an MCP tool, and returns only the JSON document in its answer."""
        answer = yield from self._call(tool, **arguments)
        document: Json = answer["structuredContent"]
        return document

    def _run(
        self, tool: str, timeout: float | None, on_stdout: OnOutput, on_stderr: OnOutput, **arguments: str
    ) -> Steps[Result]:
        if timeout is not None:
            # This form of the comparison also refuses NaN.
            if not timeout > 0:
                raise errors.BadRequest(
                    "a timeout has to be above zero", "leave it out for the sandbox's own"
                )
            timeout = min(timeout, LONGEST_TIMEOUT)
        if on_stdout is None and on_stderr is None:
            answer = yield from self._call(tool, timeout=timeout, **arguments)
        else:
            callbacks = {"stdout": on_stdout, "stderr": on_stderr}
            answer = yield from self._call_with_output(tool, {"timeout": timeout, **arguments}, callbacks)
        return Result.of(answer)

    def _list(self, tool: str, **arguments: object) -> Steps[list[Json]]:
        """Collects the objects from every page of a listing."""
        objects = []
        after = None
        while True:
            page = yield from self._document(tool, **arguments, after=after, limit=PAGE)
            objects += page["objects"]
            after = page["next"]
            if not after:
                return objects

    def _inputs(self, prefix: str) -> Steps[list[Input]]:
        objects = yield from self._list("list_inputs", prefix=prefix)
        return [Input(entry["url"], entry["bytes"]) for entry in objects]

    def _outputs(self) -> Steps[list[Output]]:
        objects = yield from self._list("list_outputs")
        return [Output(entry["url"], entry["bytes"], entry["refused"]) for entry in objects]

    def _deletes(self) -> Steps[list[Delete]]:
        listing = yield from self._document("list_outputs", limit=PAGE)
        total = listing["total_deletes"]
        # Deletes have no second page, and a part of them must not pass for the whole.
        if total > len(listing["deletes"]):
            raise errors.Error(
                f"there are {total} deletes, and only {PAGE} can be listed",
                "pass hold=True, and read `receipt.deletes` before you release the run",
            )
        deletes = [Delete(entry["url"], entry["refused"]) for entry in listing["deletes"]]
        return sorted(deletes, key=lambda delete: delete.url)

    def _work_files(self) -> Steps[list[WorkFile]]:
        listing = yield from self._document("list_outputs", limit=PAGE)
        return [WorkFile(file["path"], file["bytes"]) for file in listing["work_files"]]

    def _read(self, url: str) -> Steps[bytes]:
        """Reads an output piece by piece. Every piece has to be of the same version of the output."""
        pieces = []
        etags = set()
        offset = 0
        while offset is not None:
            piece = yield from self._document("read_output", url=url, offset=offset, base64=True)
            pieces.append(base64.b64decode(piece["base64"]))
            etags.add(piece["etag"])
            if len(etags) > 1:
                raise errors.Error(f"{url} was written again while it was being read", "read it once more")
            offset = piece["next"]
        return b"".join(pieces)
