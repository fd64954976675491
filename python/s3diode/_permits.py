"""A semaphore that threads and tasks can both wait for, because each wait is a future."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError


class Permits:
    def __init__(self, count: int) -> None:
        self._lock = threading.RLock()
        self._free = count
        self._waiting: deque[Future[None]] = deque()

    @contextlib.contextmanager
    def request(self) -> Iterator[Future[None]]:
        """Gives a future that is settled once the block has a permit. The end of the block returns it."""
        permit: Future[None] = Future()
        with self._lock:
            self._waiting.append(permit)
            self._hand_out()
        try:
            yield permit
        finally:
            # Only a future that has not been given a permit can be cancelled.
            if not permit.cancel():
                with self._lock:
                    self._free += 1
                    self._hand_out()

    def _hand_out(self) -> None:
        while self._free and self._waiting:
            with contextlib.suppress(InvalidStateError):
                self._waiting.popleft().set_result(None)
                self._free -= 1
