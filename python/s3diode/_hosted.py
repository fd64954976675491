"""The requests for one conversation that a server hosts. Each method is a job for a `Line`."""

from __future__ import annotations

import contextlib
import json
import urllib.parse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from . import _errors as errors
from ._control import successful
from ._core import OnPiece
from ._files import PIECE_BYTES
from ._line import Line
from ._steps import Json

if TYPE_CHECKING:
    import http.client

#: The exception that `Sandbox` raises for each error code. Any other code stays a `ControlError`.
EXCEPTIONS: dict[str | None, type[errors.Error]] = {
    "gone": errors.SandboxEnded,
    "not-found": errors.SandboxEnded,
    "invalid": errors.BadRequest,
    "limit": errors.BadRequest,
    "conflict": errors.BadRequest,
}


def run_path(run: str) -> str:
    return f"/v1/runs/{urllib.parse.quote(run, safe='')}"


@contextlib.contextmanager
def as_a_sandbox_fails() -> Iterator[None]:
    try:
        yield
    except errors.ControlError as error:
        if error.code not in EXCEPTIONS:
            raise
        raise EXCEPTIONS[error.code](error.message, error.help, error.code) from None


class Requests:
    def __init__(self, line: Line, run: str) -> None:
        self.line = line
        self._path = run_path(run)
        #: The upload or the download that is under way.
        self._sending: http.client.HTTPConnection
        self._receiving: http.client.HTTPResponse

    def _ask(self, method: str, route: str, body: Json | None = None) -> http.client.HTTPResponse:
        control = self.line.control
        data = None if body is None else json.dumps(body, ensure_ascii=False).encode(errors="replace")
        connection = self.line.connection()
        # A server that refuses a long body may close the connection before all of it has been sent.
        with contextlib.suppress(ConnectionError):
            connection.request(method, control._target(self._path + route), data, control._headers())
        return successful(connection.getresponse())

    def command(self, language: str, code: str, timeout: float | None, on_piece: OnPiece | None) -> Json:
        """Returns the `reply` document. The answer is always streamed, so that no proxy finds it idle."""
        body = {"language": language, "code": code, "timeout": timeout, "stream": True}
        with as_a_sandbox_fails(), self._ask("POST", "/exec", body) as answer:
            for line in answer:
                if not line.endswith(b"\n"):
                    break
                document: Json = json.loads(line)
                if document["kind"] == "printed" and on_piece is not None:
                    on_piece(document)
                elif document["kind"] == "error":
                    raise errors.ControlError(document["message"], document["help"], document["code"])
                elif document["kind"] == "reply":
                    # The connection can be used again only after the end of the body.
                    answer.read()
                    self.line.has_cancelled = False
                    return document
        raise ConnectionError("the answer ended before the command's reply")

    def listing(self, route: str, parameters: dict[str, object]) -> Json:
        given = {name: value for name, value in parameters.items() if value is not None}
        query = urllib.parse.urlencode(given, errors="replace")
        with as_a_sandbox_fails():
            document: Json = json.load(self._ask("GET", f"{route}?{query}"))
        return document

    def begin_upload(self, name: str) -> None:
        if not name:
            raise errors.BadRequest("an upload needs a name", "give a path such as data/sales.csv", "invalid")
        control = self.line.control
        self._sending = self.line.connection()
        self._sending.putrequest("PUT", control._target(self._path + file_route(name)))
        more = {"Content-Type": "application/octet-stream", "Transfer-Encoding": "chunked"}
        for header, value in control._headers(more).items():
            self._sending.putheader(header, value)
        self._sending.endheaders()

    def send_piece(self, piece: bytes) -> Json | None:
        """An empty piece ends the upload, and returns its document. Without that piece, no file is made."""
        try:
            self._sending.send(b"%x\r\n%b\r\n" % (len(piece), piece))
        except TimeoutError:
            raise
        except OSError:
            # The server has stopped reading, and its answer says why.
            self._answer_to_upload()
            raise
        return None if piece else self._answer_to_upload()

    def _answer_to_upload(self) -> Json:
        with as_a_sandbox_fails():
            document: Json = json.load(successful(self._sending.getresponse()))
        return document

    def begin_download(self, path: str) -> None:
        with as_a_sandbox_fails():
            try:
                self._receiving = self._ask("GET", file_route(path))
            except ConnectionError as cause:
                # The server can break off a download before the head of its answer has left.
                raise self._broken_off(path) from cause
            except errors.ControlError as error:
                if error.code == "conflict":
                    raise errors.Error(error.message, error.help, error.code) from None
                if error.code == "not-found" and self._is_running():
                    raise errors.OutputNotFound(error.message, error.help, error.code) from None
                raise

    def receive_piece(self, path: str) -> bytes:
        """Returns the next piece, which is empty only after the last byte of the file."""
        import http.client

        try:
            piece = self._receiving.read(PIECE_BYTES)
        except (ConnectionError, http.client.IncompleteRead) as cause:
            raise self._broken_off(path) from cause
        # When `read` is given a size, it does not report a body that ends before its Content-Length.
        if not piece and self._receiving.length:
            raise self._broken_off(path)
        return piece

    def _broken_off(self, path: str) -> errors.Error:
        """HTTP has no way to say why a body has ended early, so this goes by the state of the run."""
        if not self._is_running():
            return errors.SandboxEnded(f"the conversation has ended during the download of {path}")
        return errors.Error(
            f"{path} changed during its download, or the connection broke",
            "stop its writer, and try again",
            "conflict",
        )

    def _is_running(self) -> bool:
        with as_a_sandbox_fails():
            return bool(self.line.control._json("GET", self._path)["state"] == "running")


def file_route(path: str) -> str:
    """Slashes are encoded too, so that no proxy merges them or resolves a `..`."""
    return f"/files/{urllib.parse.quote(path, safe='', errors='replace')}"
