"""A client for the control API of `s3diode serve`."""

from __future__ import annotations

import contextlib
import ipaddress
import json
import os
import urllib.parse
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import EllipsisType
from typing import TYPE_CHECKING, Any

from ._errors import BadRequest, ControlError, OutputNotFound, ReleaseFailed, ReleaseRefused
from ._results import Receipt

if TYPE_CHECKING:
    # Python 3.10 lacks this name. Type checkers know typing_extensions without it being installed.
    from typing_extensions import Self

#: A URL, or a table of the configuration file.
Place = str | Mapping[str, Any]
Places = Place | Iterable[Place]
#: The `outbox_digest` of the receipt that was reviewed. None is refused: it is the digest of an open run.
Expect = str | EllipsisType
#: Reasons for which a run is held although neither its caller nor the rules asked for that.
UNEXPECTED_HOLDS = ("timeout", "interrupted", "crashed", "cut-short", "false-view", "conflict")


class Client:
    """`url` can be any replica, or a service in front of them. Later requests go to the one that answered.

    With `follow=False` they go to `url` too, as they must through a forwarded port.
    `ca_file` has the certificate of a private CA. The token goes over plain HTTP only to the loopback
    address, unless `allow_plain` is set.
    """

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
        self._token = token.strip("\ufeff \t\r\n")
        self._ca_file = ca_file
        self._allow_plain = allow_plain
        self._timeout = timeout
        self._follow = follow
        if not all("!" <= one <= "~" for one in self._token):
            raise ControlError("the token is not one word of ASCII", "give the contents of --token-file")
        if is_plain_over_a_network(self.url) and not allow_plain:
            raise ControlError(
                f"{self.url} would carry the token over a network in clear",
                "use https://, or pass allow_plain=True if the network itself is encrypted",
            )

    def create_run(
        self,
        inputs: Places = (),
        outputs: Places = (),
        updates: Places = (),
        *,
        freeze: Freeze | None = None,
        ttl: int | str | None = None,
        source_address: str | None = None,
        limits: Mapping[str, int | str] | None = None,
        idempotency_key: str | None = None,
        hold: bool = False,
    ) -> Run:
        """With `hold`, the run is released only by `release(expect=…)`, and its `with` block seals it."""
        body = places(inputs, outputs, updates)
        body |= {"ttl": ttl, "source_address": source_address, "limits": limits}
        body["freeze"] = freeze and freeze.id
        if hold:
            body["hold"] = True
        body = {key: value for key, value in body.items() if value is not None}
        headers = {} if idempotency_key is None else {"Idempotency-Key": idempotency_key}
        made = (freeze.client if freeze else self)._json("POST", "/v1/runs", body, headers)
        return Run(self._at(made["control"]), made["run"], made["env"] or {}, hold)

    def freeze(
        self, inputs: Places = (), outputs: Places = (), updates: Places = (), *, ttl: int | str | None = None
    ) -> Freeze:
        """Inputs for many runs. `outputs` that are inside them are left out.

        Each run that uses the freeze has to name the same `updates`.
        """
        made = self._json("POST", "/v1/freezes", places(inputs, outputs, updates) | {"ttl": ttl})
        return Freeze(self._at(made["control"]), made["freeze"], made["inputs"]["digest"])

    def run(self, id: str) -> Run:
        """One that this replica has. Its `env` is empty."""
        return Run(self, id, {})

    def runs(self, state: str | None = None) -> list[Run]:
        query = urllib.parse.urlencode({"state": state} if state else {})
        return [self.run(one["run"]) for one in self._json("GET", f"/v1/runs?{query}")["runs"]]

    def _at(self, url: str) -> Client:
        if not self._follow:
            return self
        return Client(
            url, self._token, ca_file=self._ca_file, allow_plain=self._allow_plain, timeout=self._timeout
        )

    def _json(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Any:
        return json.loads(self._send(method, path, body, headers))

    def _send(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> bytes:
        """The token goes through no proxy, and follows no redirect."""
        import http.client
        import ssl

        url = urllib.parse.urlsplit(self.url)
        if url.scheme not in ("http", "https"):
            raise ControlError(
                f"{self.url} is not the URL of a server", "write it like https://10.0.0.5:7734"
            )
        sent = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": "application/json",
            **(headers or {}),
        }
        try:
            tls = ssl.create_default_context(cafile=self._ca_file) if url.scheme == "https" else None
        except OSError as cause:
            raise ControlError(
                f"cannot read the CA in {self._ca_file}: {cause}", "give a file with PEM certificates"
            ) from cause
        try:
            line = http.client.HTTPConnection(url.netloc, timeout=self._timeout)
            if tls is not None:
                line = http.client.HTTPSConnection(url.netloc, timeout=self._timeout, context=tls)
            with contextlib.closing(line):
                line.request(method, url.path + path, None if body is None else json.dumps(body), sent)
                answer = line.getresponse()
                data = answer.read()
        except ssl.SSLCertVerificationError as cause:
            raise ControlError(
                f"the certificate of {self.url} is not trusted: {cause.verify_message}",
                "give the certificate of its CA as ca_file, and use a name that it covers",
            ) from cause
        except (OSError, http.client.HTTPException) as cause:
            raise ControlError(
                f"no answer from {self.url}: {cause}", "check that it is the control port"
            ) from cause
        if answer.status >= 300:
            raise failure(answer.status, data)
        return data


@dataclass(frozen=True)
class Freeze:
    client: Client = field(repr=False)
    id: str
    digest: str

    def delete(self) -> None:
        """Open runs keep it."""
        self.client._send("DELETE", f"/v1/freezes/{urllib.parse.quote(self.id, safe='')}")


@dataclass(frozen=True)
class Run:
    """Leaving its `with` block releases it if it is still open. An exception or `hold` only seals it."""

    #: For the replica that owns it.
    client: Client = field(repr=False)
    id: str
    #: For the sandbox. It holds the run's secret key.
    env: dict[str, str] = field(repr=False)
    #: Whether this client created it with `hold`.
    hold: bool = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not None:
            # The caller's own exception is the one to see. A run that stays open is held when its time is up.
            with contextlib.suppress(ControlError):
                self.seal()
        elif (receipt := self.receipt()).state == "running":
            if self.hold:
                self.seal()
            else:
                self.release()
        elif receipt.state == "held" and receipt["reason"] in UNEXPECTED_HOLDS:
            cause = receipt["error"] or {}
            message = f"run {self.id} was cut short: {receipt['reason']}"
            if receipt["reason"] in ("false-view", "conflict"):
                message = f"run {self.id} is held: {cause.get('message', receipt['reason'])}"
            error = ReleaseFailed(message, cause.get("help") or "review it, then release it")
            error.receipt = receipt
            raise error

    @property
    def _path(self) -> str:
        return f"/v1/runs/{urllib.parse.quote(self.id, safe='')}"

    def receipt(self) -> Receipt:
        return Receipt(self.client._json("GET", self._path))

    def seal(self) -> Receipt:
        return Receipt(self.client._json("POST", f"{self._path}/seal"))

    def release(
        self,
        *,
        expect: Expect = ...,
        only: str | Iterable[str] | None = None,
        overwrite: bool = False,
        add: bool = False,
    ) -> Receipt:
        """It seals first, and is safe to repeat.

        With `expect` it releases nothing unless the run is sealed and has that digest.
        `add` releases beside other objects, although the code took the output to be empty.
        """
        globs = None if only is None else [only] if isinstance(only, str) else list(only)
        body = {"only": globs, "overwrite": overwrite, **expecting(expect)}
        if add:
            body["add"] = True
        return Receipt(self.client._json("POST", f"{self._path}/release", body))

    def delete(self, *, expect: Expect = ...) -> Receipt:
        query = urllib.parse.urlencode(expecting(expect))
        return Receipt(self.client._json("DELETE", f"{self._path}?{query}"))

    def list_outputs(self) -> dict[str, int]:
        """The size of each, by URL."""
        return {
            one["url"]: one["bytes"] for one in self.client._json("GET", f"{self._path}/outputs")["outputs"]
        }

    def read_output(self, url: str, *, expect: Expect = ...) -> bytes:
        query = urllib.parse.urlencode({"url": url, **expecting(expect)})
        try:
            return self.client._send("GET", f"{self._path}/output?{query}")
        except ControlError as error:
            if error.status == 404:
                raise OutputNotFound(error.message, error.help) from None
            raise


def is_plain_over_a_network(url: str) -> bool:
    parts = urllib.parse.urlsplit(url)
    if parts.scheme != "http" or parts.hostname == "localhost":
        return False
    try:
        return not ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return True


def expecting(digest: Expect) -> dict[str, str]:
    if digest is ...:
        return {}
    if not digest:
        raise BadRequest(
            "expect is empty, as the digest of an open run is", "seal the run, and review that receipt"
        )
    return {"expect": digest}


def places(inputs: Places, outputs: Places, updates: Places) -> dict[str, Any]:
    def tables(given: Places, key: str) -> list[dict[str, Any]]:
        each: Iterable[Place] = [given] if isinstance(given, str | Mapping) else given
        return [{key: one} if isinstance(one, str) else dict(one) for one in each]

    body = {"input": tables(inputs, "from"), "output": tables(outputs, "to")}
    # A server refuses a key that it does not know, and may be older than this client.
    if updated := tables(updates, "to"):
        body["update"] = updated
    return body


def failure(status: int, data: bytes) -> Exception:
    try:
        document = json.loads(data)
        cause = document["error"] if document["kind"] == "receipt" else document
        message, help = cause["message"], cause["help"]
    except (ValueError, LookupError, TypeError):
        document, message, help = (
            {},
            f"the server answered with status {status}",
            "check that it is the control port",
        )
    if document.get("kind") == "receipt":
        held = (ReleaseRefused if status == 422 else ReleaseFailed)(message, help)
        held.receipt = Receipt(document)
        return held
    error = ControlError(message, help)
    error.status = status
    return error
