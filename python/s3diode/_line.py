"""One connection to a control port, on which a thread carries out jobs in the order of their arrival."""

from __future__ import annotations

import contextlib
import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import TYPE_CHECKING, Any

from ._control import Control
from ._steps import T, settle

if TYPE_CHECKING:
    import http.client

#: The server closes a connection that has been idle for 30 seconds. A command is never sent twice, so it must
#: not be sent on a connection that may be closing.
MAX_IDLE_SECONDS = 20


class Line:
    """Cancelling a job's future hangs up if the job has begun, and the server then interrupts the request."""

    def __init__(self, control: Control) -> None:
        self.control = control
        #: Whether a job has been cancelled since its owner last cleared this.
        self.has_cancelled = False
        #: The garbage collector can close the line from a thread that holds this lock.
        self._lock = threading.RLock()
        self._jobs: deque[tuple[Future[Any], Callable[[], object]]] = deque()
        #: The future of the job that the thread has taken. There is a thread only while there are jobs.
        self._current: Future[Any] | None = None
        self._has_thread = False
        self._connection: http.client.HTTPConnection | None = None
        #: The connection forgets its socket when the server says that it will close.
        self._socket: socket.socket | None = None
        self._last_used = 0.0

    def submit(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        future.add_done_callback(self._hang_up_if_cancelled)
        with self._lock:
            self._jobs.append((future, job))
            if not self._has_thread:
                threading.Thread(target=self._work, name="s3diode", daemon=True).start()
                self._has_thread = True
        return future

    def fail_all(self, error: Exception) -> None:
        """Gives `error` to every job that has no outcome yet, and hangs up."""
        with self._lock:
            futures = [future for future, _ in self._jobs]
            if self._current is not None:
                futures.append(self._current)
        for future in futures:
            settle(future, error)
        with self._lock:
            self._hang_up()

    def close(self) -> None:
        """Closes the connection once the jobs have ended."""
        with self._lock:
            is_idle = not self._has_thread
        if is_idle:
            self._disconnect()
        else:
            self.submit(self._disconnect)

    def connection(self) -> http.client.HTTPConnection:
        """Returns an open connection for a new request. Only a job may call this."""
        if self._connection is not None and self._is_reusable(self._connection):
            return self._connection
        self._disconnect()
        connection = self.control._connect()
        with self._lock:
            self._connection = connection
            self._socket = connection.sock
            # There was no socket to shut while the connection was being made.
            if self._current is not None and self._current.done():
                raise CancelledError
        return connection

    def _is_reusable(self, connection: http.client.HTTPConnection) -> bool:
        if connection.sock is None or time.monotonic() - self._last_used > MAX_IDLE_SECONDS:
            return False
        # Between two requests, only a connection that has been closed has anything to read.
        with selectors.DefaultSelector() as selector:
            selector.register(connection.sock, selectors.EVENT_READ)
            return not selector.select(0)

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._jobs:
                    self._has_thread = False
                    return
                future, job = self._jobs.popleft()
                self._current = future
            outcome = None if future.done() else self._outcome_of(job)
            with self._lock:
                self._current = None
            settle(future, outcome)

    def _outcome_of(self, job: Callable[[], object]) -> object:
        try:
            with self.control._explaining_silence():
                outcome = job()
        except Exception as error:
            # The connection may be in the middle of a request.
            self._disconnect()
            return error
        self._last_used = time.monotonic()
        return outcome

    def _hang_up_if_cancelled(self, future: Future[Any]) -> None:
        if future.cancelled():
            with self._lock:
                self.has_cancelled = True
                if self._current is future:
                    self._hang_up()

    def _hang_up(self) -> None:
        """The caller has to hold the lock."""
        if self._socket is not None:
            # A TLS socket's own `shutdown` also turns its encryption off, while the job may still be sending.
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _disconnect(self) -> None:
        with self._lock:
            self._hang_up()
            connection = self._connection
            self._connection = None
            self._socket = None
        if connection is not None:
            connection.close()
