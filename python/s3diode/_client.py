"""A client for the control API of `s3diode serve`."""

from __future__ import annotations

import contextlib
import urllib.parse
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ._async import AsyncRemoteSandbox
from ._control import Control, Expect, expecting, globs
from ._errors import ControlError, OutputNotFound, ReleaseFailed
from ._remote import NewConversation, Terms
from ._results import Receipt
from ._sandbox import RemoteSandbox

if TYPE_CHECKING:
    # Python 3.10 lacks these names. Type checkers know typing_extensions without it being installed.
    from typing_extensions import Self, Unpack

#: A URL, or a table of the configuration file.
Place = str | Mapping[str, Any]
Places = Place | Iterable[Place]
#: Reasons for which a run is held although neither its caller nor the rules asked for that.
UNEXPECTED_HOLDS = ("timeout", "interrupted", "crashed", "cut-short", "false-view", "conflict")


class Client(Control):
    """A client sends requests to the control port of `s3diode serve`.

    `url` can be any replica, or a service in front of the replicas. The later requests of a run go to the
    replica that created the run. With `follow=False` they go to `url` too, as they must through a forwarded
    port.

    `ca_file` has the certificate of a private CA. The token goes over plain HTTP only to the loopback
    address, unless `allow_plain` is set.
    """

    def sandbox(self, interpreter: str, **terms: Unpack[Terms]) -> RemoteSandbox:
        """Returns a sandbox that the server runs. Entering its block starts a conversation."""
        return RemoteSandbox(self, NewConversation.of(interpreter, terms))

    def async_sandbox(self, interpreter: str, **terms: Unpack[Terms]) -> AsyncRemoteSandbox:
        """This is `sandbox` for `async with`."""
        return AsyncRemoteSandbox(self, NewConversation.of(interpreter, terms))

    def join(self, id: str, *, control: str | None = None) -> RemoteSandbox:
        """Returns a sandbox for a conversation that is open. Leaving its block does not end the conversation.

        `id` and `control` are the attributes of the sandbox that started the conversation.
        """
        return RemoteSandbox(self._for_replica(control or self.url), id)

    def async_join(self, id: str, *, control: str | None = None) -> AsyncRemoteSandbox:
        """This is `join` for `async with`."""
        return AsyncRemoteSandbox(self._for_replica(control or self.url), id)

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
        """Freezes the inputs, and opens a run.

        With `hold`, the run is released only by `release(expect=…)`, and its `with` block only seals it.
        """
        body = places(inputs, outputs, updates)
        if ttl is not None:
            body["ttl"] = ttl
        if source_address is not None:
            body["source_address"] = source_address
        if limits is not None:
            body["limits"] = limits
        client = self
        if freeze is not None:
            body["freeze"] = freeze.id
            # Only the replica that made the freeze has it.
            client = freeze.client
        if hold:
            body["hold"] = True
        headers = {}
        if idempotency_key is not None:
            headers["Idempotency-Key"] = idempotency_key
        created = client._json("POST", "/v1/runs", body, headers)
        # `env` is null if an idempotency key has returned a run that is already sealed.
        env = created["env"] or {}
        return Run(self._for_replica(created["control"]), created["run"], env, hold)

    def freeze(
        self, inputs: Places = (), outputs: Places = (), updates: Places = (), *, ttl: int | str | None = None
    ) -> Freeze:
        """Freezes inputs for many runs to share. Any `outputs` inside the inputs are left out.

        Each run that uses the freeze has to name the same `updates`.
        """
        body = places(inputs, outputs, updates)
        body["ttl"] = ttl
        created = self._json("POST", "/v1/freezes", body)
        return Freeze(self._for_replica(created["control"]), created["freeze"], created["inputs"]["digest"])

    def run(self, id: str) -> Run:
        """Returns a handle for a run that this replica already has. The handle's `env` is empty."""
        return Run(self, id, {})

    def runs(self, state: str | None = None) -> list[Run]:
        """Lists the runs of this replica, or only those in `state`."""
        parameters = {"state": state} if state else {}
        listing = self._json("GET", f"/v1/runs?{urllib.parse.urlencode(parameters)}")
        return [self.run(entry["run"]) for entry in listing["runs"]]


@dataclass(frozen=True)
class Freeze:
    """A freeze holds frozen inputs on one replica, for several runs to share."""

    client: Client = field(repr=False)
    id: str
    digest: str

    def delete(self) -> None:
        """Deletes the freeze. The open runs that use it can still read their inputs."""
        self.client._send("DELETE", f"/v1/freezes/{urllib.parse.quote(self.id, safe='')}")


@dataclass(frozen=True)
class Run:
    """This is a handle for one run on a server.

    Leaving its `with` block releases the run if the run is still open. After an exception, or with `hold`,
    leaving the block only seals the run.
    """

    #: The client for the replica that has the run.
    client: Client = field(repr=False)
    id: str
    #: The environment variables for the sandbox. They include the run's secret key.
    env: dict[str, str] = field(repr=False)
    #: Whether this client created the run with `hold`.
    hold: bool = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not None:
            # The caller's own exception is the one to see. A run that stays open is held when its time is up.
            with contextlib.suppress(ControlError):
                self.seal()
            return
        receipt = self.receipt()
        if receipt.state == "running":
            if self.hold:
                self.seal()
            else:
                self.release()
        elif receipt.state == "held" and receipt["reason"] in UNEXPECTED_HOLDS:
            raise unexpected_hold(self.id, receipt)

    @property
    def _path(self) -> str:
        return f"/v1/runs/{urllib.parse.quote(self.id, safe='')}"

    def receipt(self) -> Receipt:
        """Fetches the run's receipt as it is now."""
        return Receipt(self.client._json("GET", self._path))

    def seal(self) -> Receipt:
        """Revokes the run's key, so that its outputs can no longer change, and holds the run."""
        return Receipt(self.client._json("POST", f"{self._path}/seal"))

    def release(
        self,
        *,
        expect: Expect = ...,
        only: str | Iterable[str] | None = None,
        overwrite: bool = False,
        add: bool = False,
    ) -> Receipt:
        """Seals the run if it is open, and releases it. The call is safe to repeat.

        With `expect`, nothing is released unless the run is already sealed and has that digest. `only` has
        the globs of the outputs to release. `add` releases beside other objects, although the code took the
        output to be empty.
        """
        body: dict[str, object] = {"only": globs(only), "overwrite": overwrite}
        body.update(expecting(expect))
        if add:
            body["add"] = True
        return Receipt(self.client._json("POST", f"{self._path}/release", body))

    def delete(self, *, expect: Expect = ...) -> Receipt:
        """Discards what the run has not released."""
        query = urllib.parse.urlencode(expecting(expect))
        return Receipt(self.client._json("DELETE", f"{self._path}?{query}"))

    def list_outputs(self) -> dict[str, int]:
        """Returns the size of each output, by the output's URL."""
        listing = self.client._json("GET", f"{self._path}/outputs")
        return {output["url"]: output["bytes"] for output in listing["outputs"]}

    def read_output(self, url: str, *, expect: Expect = ...) -> bytes:
        """Returns the bytes of one output."""
        query = urllib.parse.urlencode({"url": url, **expecting(expect)})
        try:
            return self.client._send("GET", f"{self._path}/output?{query}")
        except ControlError as error:
            # The status follows from the code `not-found`, and an older server sends only the status.
            if error.status == 404:
                raise OutputNotFound(error.message, error.help, error.code) from None
            raise


def places(inputs: Places, outputs: Places, updates: Places) -> dict[str, Any]:
    """Returns the fields of a request that name its places."""
    body = {"input": tables(inputs, "from"), "output": tables(outputs, "to")}
    # A server refuses a key that it does not know, and may be older than this client.
    if updated := tables(updates, "to"):
        body["update"] = updated
    return body


def tables(given: Places, url_key: str) -> list[dict[str, Any]]:
    """Writes each place as a table of the configuration file. A plain URL goes under `url_key`."""
    each: Iterable[Place] = [given] if isinstance(given, str | Mapping) else given
    written: list[dict[str, Any]] = []
    for place in each:
        if isinstance(place, str):
            written.append({url_key: place})
        else:
            written.append(dict(place))
    return written


def unexpected_hold(run_id: str, receipt: Receipt) -> ReleaseFailed:
    """Returns the exception for a run that is held for one of the `UNEXPECTED_HOLDS`."""
    reason = receipt["reason"]
    cause = receipt["error"] or {}
    if reason in ("false-view", "conflict"):
        message = f"run {run_id} is held: {cause.get('message', reason)}"
    else:
        message = f"run {run_id} was cut short: {reason}"
    help = cause.get("help") or "review it, then release it"
    error = ReleaseFailed(message, help, cause.get("code"))
    error.receipt = receipt
    return error
