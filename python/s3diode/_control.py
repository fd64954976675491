"""Sends requests to the control port of `s3diode serve`, and turns its refusals into exceptions."""

from __future__ import annotations

import contextlib
import ipaddress
import json
import os
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping
from types import EllipsisType
from typing import TYPE_CHECKING, Any

from ._errors import BadRequest, ControlError, Error, ReleaseFailed, ReleaseRefused
from ._results import Receipt

if TYPE_CHECKING:
    import http.client
    import ssl

    # Python 3.10 lacks this name. Type checkers know typing_extensions without it being installed.
    from typing_extensions import Self

#: The `outbox_digest` of the receipt that was reviewed, or `...` to expect no particular digest. None is
#: refused, because None is what the receipt of an open run has as its digest.
Expect = str | EllipsisType


class Control:
    """One control port, with the token and the trust that go with it."""

    def __init__(
        self,
        url: str,
        token: str,
        *,
        ca_file: str | os.PathLike[str] | None = None,
        allow_plain: bool = False,
        timeout: float = 3600,
        follow: bool = True,
    ) -> None:
        self.url = url.rstrip("/")
        # A token that was read from a file may have a byte order mark and a line break.
        self._token = token.strip("\ufeff \t\r\n")
        self._ca_file = ca_file
        self._allow_plain = allow_plain
        self._timeout = timeout
        self._follow = follow
        self._tls: ssl.SSLContext | None = None
        if not all("!" <= character <= "~" for character in self._token):
            raise ControlError("the token is not one word of ASCII", "give the contents of --token-file")
        if is_plain_over_a_network(self.url) and not allow_plain:
            raise ControlError(
                f"{self.url} would carry the token over a network in clear",
                "use https://, or pass allow_plain=True if the network itself is encrypted",
            )

    def _for_replica(self, url: str) -> Self:
        """Returns the client for the later requests of a run or a freeze that the replica at `url` has."""
        if not self._follow:
            return self
        replica = type(self)(
            url, self._token, ca_file=self._ca_file, allow_plain=self._allow_plain, timeout=self._timeout
        )
        replica._tls = self._tls
        return replica

    def __getstate__(self) -> dict[str, Any]:
        # A TLS context cannot be pickled, and the next request makes another.
        return {**self.__dict__, "_tls": None}

    def _json(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Any:
        return json.loads(self._send(method, path, body, headers))

    def _send(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> bytes:
        """Sends one request on a new connection, and returns the body of a successful answer."""
        text = None if body is None else json.dumps(body)
        with self._explaining_silence(), contextlib.closing(self._connect()) as connection:
            connection.request(method, self._target(path), text, self._headers(headers))
            return successful(connection.getresponse()).read()

    def _target(self, path: str) -> str:
        return urllib.parse.urlsplit(self.url).path + path

    def _headers(self, more: Mapping[str, str] | None = None) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json", **(more or {})}

    def _connect(self) -> http.client.HTTPConnection:
        """`http.client` uses no proxy and follows no redirect, so the token goes only to `self.url`."""
        # This module is slow to import, and a program that only uses `Sandbox` does not need it.
        import http.client

        url = urllib.parse.urlsplit(self.url)
        if url.scheme == "http":
            connection = http.client.HTTPConnection(url.netloc, timeout=self._timeout)
        elif url.scheme == "https":
            connection = http.client.HTTPSConnection(url.netloc, timeout=self._timeout, context=self._trust())
        else:
            raise ControlError(
                f"{self.url} is not the URL of a server", "write it like https://10.0.0.5:7734"
            )
        try:
            connection.connect()
        except BaseException:
            connection.close()
            raise
        return connection

    def _trust(self) -> ssl.SSLContext:
        """Reading the system's certificates is slow, so it is done once. A `ca_file` is read each time,
        because it may have been replaced."""
        import ssl

        if self._ca_file is None:
            if self._tls is None:
                self._tls = ssl.create_default_context()
            return self._tls
        try:
            return ssl.create_default_context(cafile=self._ca_file)
        except OSError as cause:
            raise ControlError(
                f"cannot read the CA in {self._ca_file}: {cause}", "give a file with PEM certificates"
            ) from cause

    @contextlib.contextmanager
    def _explaining_silence(self) -> Iterator[None]:
        """Turns a failure of the network into a `ControlError` that has no status."""
        import http.client
        import ssl

        try:
            yield
        except ssl.SSLCertVerificationError as cause:
            raise ControlError(
                f"the certificate of {self.url} is not trusted: {cause.verify_message}",
                "give the certificate of its CA as ca_file, and use a name that it covers",
            ) from cause
        except (OSError, http.client.HTTPException) as cause:
            raise ControlError(
                f"no answer from {self.url}: {cause}", "check that it is the control port"
            ) from cause


def successful(answer: http.client.HTTPResponse) -> http.client.HTTPResponse:
    """Returns an answer whose body is still to be read, or raises the exception for its status."""
    if answer.status >= 300:
        raise failure(answer.status, answer.read())
    return answer


def is_plain_over_a_network(url: str) -> bool:
    parts = urllib.parse.urlsplit(url)
    if parts.scheme != "http" or parts.hostname == "localhost":
        return False
    try:
        return not ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        # The host is a name, which may stand for any address.
        return True


def expecting(digest: Expect) -> dict[str, str]:
    """Returns the `expect` field of a request, or no field if the caller gave no digest."""
    if digest is ...:
        return {}
    if not digest:
        raise BadRequest(
            "expect is empty, as the digest of an open run is", "seal the run, and review that receipt"
        )
    return {"expect": digest}


def globs(only: str | Iterable[str] | None) -> list[str] | None:
    if only is None:
        return None
    if isinstance(only, str):
        return [only]
    return list(only)


def failure(status: int, data: bytes) -> Error:
    """Returns the exception for an answer that is no success.

    The answer is an `error` document, or the receipt of a run that was sealed and not released.
    """
    try:
        document = json.loads(data)
        is_receipt = document["kind"] == "receipt"
        cause = document["error"] if is_receipt else document
        message = cause["message"]
        help = cause["help"]
        code = cause.get("code")
    except (ValueError, LookupError, TypeError):
        # Something other than the control API has answered.
        is_receipt = False
        message = f"the server answered with status {status}"
        help = "check that it is the control port"
        code = None
    if is_receipt:
        # The status follows from the code `refused`, and an older server sends only the status.
        kind = ReleaseRefused if status == 422 else ReleaseFailed
        held = kind(message, help, code)
        held.receipt = Receipt(document)
        return held
    error = ControlError(message, help, code)
    error.status = status
    return error
