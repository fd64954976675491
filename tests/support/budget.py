"""Configurations that have a budget, and the ledgers of their accounts."""

import json

# An output without rules can send 8 bits for each byte of the outbox's 16 GiB, and under 2% more. Its
# releases do not wait for a whole second, which keeps the tests short.
OUTBOX_BITS = 8 << 34
ONE_BIT = "allow = { name = 'done', max_size = 0 }"


def room_for(releases):
    """The bits of a budget that has room for this many releases without rules, and no more."""
    return releases * OUTBOX_BITS + OUTBOX_BITS // 2


def config(diode, to, bits, *, name="team", period="1d", rules="", file="budget.toml"):
    """Writes a configuration whose output is s3://data/, and returns its path. `bits` may be None."""
    budget = f"budget = {{ name = '{name}', bits = {bits}, period = '{period}' }}" if bits else ""
    return diode.write(file, f"{budget}\n[[output]]\nto = '{to}'\nas = 's3://data/'\n{rules}\n")


def ledger(diode, name="team"):
    return diode.own / "state/budgets" / name / "ledger.json"


def charged(diode, name="team"):
    return sum(entry["bits"] for entry in json.loads(ledger(diode, name).read_text())["charges"])


def redate(diode, seconds, name="team"):
    """Moves every charge by this many seconds, as though the clock had moved the other way."""
    path = ledger(diode, name)
    stored = json.loads(path.read_text())
    for entry in stored["charges"]:
        entry["first"] += seconds
        entry["last"] += seconds
    path.write_text(json.dumps(stored))


def account(document):
    """The only account of a receipt or an explanation."""
    [only] = document["budget"]["accounts"]
    return only


def is_held_for_budget(receipt, code="refused"):
    return (receipt["state"], receipt["reason"], receipt["error"]["code"]) == ("held", "budget", code)
