"""Moves files into and out of a local sandbox in pieces."""

from __future__ import annotations

import base64
import functools
import hashlib
import itertools
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import IO

from ._errors import Error
from ._files import Source, reading, write_all
from ._results import Upload
from ._server import Server
from ._steps import Blocking, Json, Steps, checked

#: How many pieces of an upload may be without an answer, so that both processes have work.
PIECES_AHEAD = 3
upload_numbers = itertools.count(1)


def upload(server: Server, name: str, data: Source) -> Steps[Upload]:
    number = next(upload_numbers)
    unanswered: deque[Future[Json]] = deque()
    with reading(data) as read:
        try:
            return (yield from send_pieces(server, number, name, read, unanswered))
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
