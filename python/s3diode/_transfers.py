"""Moves files into and out of a sandbox in pieces. Only this process opens the caller's files."""

from __future__ import annotations

import base64
import contextlib
import functools
import hashlib
import io
import itertools
import os
import shutil
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import IO

from ._errors import BadRequest, Error
from ._options import Path
from ._results import Upload
from ._server import Json, Server
from ._steps import Blocking, Steps, checked

#: A `str` is left out, because a text that was meant as the contents would name a file of the host.
Source = bytes | bytearray | memoryview | os.PathLike[str] | IO[bytes]
Target = Path | IO[bytes]
PIECE_BYTES = 1 << 20
#: How many pieces of an upload may be without an answer, so that both processes have work.
PIECES_AHEAD = 3
upload_numbers = itertools.count(1)


def upload(server: Server, name: Path, data: Source) -> Steps[Upload]:
    number = next(upload_numbers)
    unanswered: deque[Future[Json]] = deque()
    with reading(data) as read:
        try:
            return (yield from send_pieces(server, number, os.fspath(name), read, unanswered))
        except BaseException:
            for future in unanswered:
                future.cancel()
            # This frees the room that the pieces take in the work folder.
            server.request("s3diode/cancel_upload", {"upload": number})
            raise


def send_pieces(
    server: Server, number: int, name: str, read: Callable[[], bytes], unanswered: deque[Future[Json]]
) -> Steps[Upload]:
    offset = 0
    piece = yield Blocking(read)
    while True:
        # Only the read after a piece shows whether that piece is the last.
        following = (yield Blocking(read)) if piece else b""
        encoded = base64.b64encode(piece).decode()
        parameters = {"upload": number, "offset": offset, "base64": encoded, "last": not following}
        if offset == 0:
            parameters["path"] = name
        unanswered.append(server.request("s3diode/upload", parameters))
        if not following:
            break
        if len(unanswered) == PIECES_AHEAD:
            checked((yield unanswered[0]))
            unanswered.popleft()
        offset += len(piece)
        piece = following
    for future in unanswered:
        answer = checked((yield future))
    return Upload(answer["path"], answer["bytes"], answer["sha256"])


@contextlib.contextmanager
def reading(data: Source) -> Iterator[Callable[[], bytes]]:
    """Gives a function that returns the next piece of `data`, and an empty piece at the end."""
    if isinstance(data, bytes | bytearray | memoryview):
        view = memoryview(data).cast("B")
        pieces = (view[start : start + PIECE_BYTES] for start in range(0, len(view), PIECE_BYTES))
        yield lambda: bytes(next(pieces, b""))
    elif isinstance(data, os.PathLike):
        with open(data, "rb") as file:
            yield functools.partial(read_piece, file)
    elif hasattr(data, "read"):
        yield functools.partial(read_piece, data)
    else:
        raise BadRequest(
            f"an upload cannot be made from {type(data).__name__}",
            "give text as text.encode(), and a file as pathlib.Path(name) or as a binary file object",
        )


def read_piece(file: IO[bytes]) -> bytes:
    piece = file.read(PIECE_BYTES)
    # A file that does not block returns None when it has nothing yet, which must not pass for its end.
    if not isinstance(piece, bytes | bytearray):
        raise BadRequest("the file to upload does not give bytes", "open it with the mode 'rb'")
    return piece


def download(server: Server, path: Path, to: Target | None) -> Steps[bytes | None]:
    if to is None:
        buffer = io.BytesIO()
        yield from receive_pieces(server, os.fspath(path), buffer)
        return buffer.getvalue()
    if isinstance(to, str | os.PathLike):
        with replacing(to) as file:
            yield from receive_pieces(server, os.fspath(path), file)
    else:
        yield from receive_pieces(server, os.fspath(path), to)
    return None


def receive_pieces(server: Server, path: str, file: IO[bytes]) -> Steps[None]:
    digest = hashlib.sha256()

    def store(encoded: str) -> None:
        data = base64.b64decode(encoded)
        digest.update(data)
        write_all(file, data)

    changed = Error(f"{path} changed during its download", "stop its writer, and try again", "conflict")
    piece = checked((yield server.request("s3diode/download", {"path": path, "offset": 0})))
    etag = piece["etag"]
    while piece["next"] is not None:
        following = server.request("s3diode/download", {"path": path, "offset": piece["next"]})
        yield Blocking(functools.partial(store, piece["base64"]))
        piece = checked((yield following))
        if piece["etag"] != etag:
            raise changed
    yield Blocking(functools.partial(store, piece["base64"]))
    # An output has no hash here, because its ETag follows from its contents.
    if piece["sha256"] not in (None, digest.hexdigest()):
        raise changed


def write_all(file: IO[bytes], data: bytes) -> None:
    written = file.write(data)
    # A file without a buffer may take only a part.
    while isinstance(file, io.RawIOBase) and written != len(data):
        data = data[written:]
        written = file.write(data)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Gives a file that takes the place of `path` only if the block succeeds."""
    if os.path.exists(path) and not os.path.isfile(path):
        # A device or a FIFO must not be replaced, and opening a folder raises the right error.
        with open(path, "wb") as file:
            yield file
        return
    final = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(final), f".s3diode-{os.urandom(8).hex()}")
    try:
        with open(temporary, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(final, temporary)
            yield file
        os.replace(temporary, final)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)
