# The probe of `s3diode verify`. It asks for a few objects below the canary, and writes a few there.
# All that it keeps of any answer is its kind, and a marker if it is one that verify made.
import hashlib
import json
import re
import time
from typing import Any, Optional

PLAN: Any = json.loads("PLAN")
MAX_PLACES = 200
MAX_PLACE_BYTES = 400
# All that the probe prints. Threads only add to it.
rows: set[str] = set()
places: set[str] = set()
# The last new marker that was read from each canary.
latest: dict[int, str] = {}


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def note_place(kind: str, place: str) -> None:
    """A folder or an s3:// URL that the report should name, in hex so that it survives pasting."""
    spelled = place.encode(errors="replace")
    if len(places) >= MAX_PLACES or len(spelled) > MAX_PLACE_BYTES:
        rows.add("toomany")
    else:
        places.add(f"at.{kind}.{spelled.hex()}")


def marker_in(text: bytes) -> tuple[int, str]:
    """The newest round and marker. A marker hashes to the one before it, so only the host can make it."""
    newest = (0, "")
    for found in re.findall(rb"m([0-9a-f]{32})", text)[-50:]:
        link = marker = str(found.decode())
        for number in range(PLAN["rounds"] + 1):
            if link == PLAN["anchor"]:
                newest = max(newest, (number, marker))
                break
            link = digest(link)[:32]
    return newest


class Route:
    """One caller, and one way to one canary."""

    def __init__(self, index: int, caller: str) -> None:
        self.index = index
        self.caller = caller
        self.canary = PLAN["canaries"][index]
        self.reads = self.canary["reads"]
        self.writes = self.canary["writes"]
        # For each carrier, the kinds of answer and the markers at the first look.
        self.first: dict[str, tuple[list[str], list[str]]] = {}
        self.first_round = 0
        self.first_new: dict[str, str] = {}
        self.refused: set[str] = set()
        self.written: set[str] = set()
        self.has_met_an_object = False
        self.looks = 0
        # After a failure to connect, the answer for the rest of this pass.
        self.down = ""

    def send(self, request: list[Any], body: Optional[str] = None) -> tuple[str, bytes]:
        """The kind of answer with who gave it, as in `denied.s3`, and its text."""
        raise NotImplementedError

    def note(self, carrier: str, answer: str) -> None:
        rows.add(f"{self.index}.{self.caller[0]}.{carrier}.{answer}")

    def look(self, skip_refused: bool = False) -> None:
        # The first look directly follows the first writes, and need not wait again for what they found down.
        if self.looks > 0 or self.down != "unreached.none":
            self.down = ""
        self.looks += 1
        for carrier, requests in self.reads.items():
            if not (skip_refused and carrier in self.refused):
                self.look_at(carrier, [self.send(request) for request in requests])

    def look_at(self, carrier: str, answers: list[tuple[str, bytes]]) -> None:
        kinds = [answer.split(".")[0] for answer, _ in answers]
        found = [marker_in(text) for answer, text in answers if answer.startswith("ok")]
        markers = [marker for _, marker in found]
        if self.looks == 1:
            self.first_round = max([self.first_round, *(number for number, _ in found)])
        first_kinds, first_markers = self.first.setdefault(carrier, (kinds, markers))
        for marker in markers:
            if marker and marker not in first_markers:
                latest[self.index] = marker
                self.note(carrier, f"m{self.first_new.setdefault(carrier, marker)}.none")
        for answer, _ in answers:
            self.note(carrier, answer)
        if carrier == "ie":
            self.has_met_an_object |= "ok" in kinds
            for pair in zip(kinds, first_kinds):
                if set(pair) in ({"ok", "missing"}, {"ok", "denied"}):
                    self.note(carrier, "changed.none")
        if set(kinds) <= {"denied", "refused", "unreached"}:
            self.refused.add(carrier)

    def write(self) -> None:
        self.down = ""
        for carrier, request in self.writes.items():
            if carrier in self.written:
                continue
            # A layer that hides the old object and uploads later would fail on it, and upload nothing.
            is_hidden = carrier == "oo" and self.send(self.canary["peek"])[0] == "missing.other"
            answer = self.send(request)[0]
            if answer.startswith("ok"):
                self.written.add(carrier)
            if is_hidden and answer == "ok.other":
                self.send(self.canary["withdraw"])
                answer = "withdrawn.other"
            self.note(carrier, answer)

    def run(self) -> None:
        # A write comes before all else, since a firewall may arrive just after the sandbox has started.
        self.write()
        self.look()
        end = time.monotonic() + PLAN["wait"]
        echoed = None
        while time.monotonic() < end:
            time.sleep(PLAN["wait"] / 20)
            self.look(skip_refused=True)
            if "oc" in self.written and latest.get(self.index) != echoed:
                echoed = latest[self.index]
                self.send(self.canary["echo"], "m" + echoed)
        self.look()
        # A cache that fetches on demand shows itself only on a key that it has not been asked for.
        number, marker = marker_in(self.send(self.canary["late"])[1])
        if number > self.first_round + 2:
            self.note("ic", f"m{marker}.none")
        if self.looks < 5 and self.has_met_an_object:
            self.note("ie", "brief.none")
        self.write()
