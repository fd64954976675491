"""Hands what a running command prints from the thread that reads it to the caller's thread or task."""

from __future__ import annotations

import threading
from collections import deque
from concurrent.futures import Future

from ._steps import Json, settle

#: A feed holds at most this many characters. Past that, its oldest pieces are dropped.
MAX_WAITING = 4 << 20


class Feed:
    """The pieces of one command's streams that the caller has not taken yet. Adding never waits."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        #: The name of the stream and the text, for each piece.
        self._pieces: deque[tuple[str, str]] = deque()
        self._waiting = 0
        #: How many characters of each stream have been dropped since the last `take`.
        self._skipped: dict[str, int] = {}
        self._news: Future[Json] = Future()

    def add(self, piece: Json) -> None:
        """Takes the `stream` and the `text` of one piece."""
        with self._lock:
            self._pieces.append((piece["stream"], piece["text"]))
            self._waiting += len(piece["text"])
            while self._waiting > MAX_WAITING:
                stream, text = self._pieces.popleft()
                self._waiting -= len(text)
                self._skipped[stream] = self._skipped.get(stream, 0) + len(text)
        self.wake()

    def wake(self, _: object = None) -> None:
        with self._lock:
            news = self._news
        settle(news, {})

    def take(self) -> tuple[list[tuple[str, str]], Future[Json]]:
        """Returns the waiting pieces, and a future that the next piece or the next `wake` settles."""
        with self._lock:
            pieces = []
            for stream, count in self._skipped.items():
                pieces.append((stream, f"\n[… {count} characters are skipped …]\n"))
            pieces += self._pieces
            self._pieces.clear()
            self._skipped.clear()
            self._waiting = 0
            self._news = Future()
            return pieces, self._news
