"""Recall on generated exchanges, and false alarms on the recorded requests of real clients."""

import collections
import concurrent.futures
import dataclasses
import os
import random
import re
import subprocess
import sys

import pytest
from logs import ACCOUNT, Event, access_log, brief, exchanges, names, session
from logs.recorded import WORKLOADS, record
from support import s3

IS_FULL = os.getenv("S3DIODE_TEST_ACCURACY") == "full"
CASES = subprocess.check_output([sys.executable, WORKLOADS, "list"], text=True).split()
if not IS_FULL:
    CASES = [case for case in CASES if re.match("delta|xarray|aws_sync|p.*_write_partitioned", case)]
APPEND = """
import deltalake, pyarrow
deltalake.write_deltalake("s3://results/shared/", pyarrow.table({"n": [1]}), mode="append")
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3.server(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def ordinary(server):
    """One role uploads the inputs, a session of another runs each case, and a third fetches the results."""
    events = record(server, session("uploader"), WORKLOADS, "seed")
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        for more in pool.map(
            lambda case: record(server, session("sandbox", case), WORKLOADS, "case", case), CASES
        ):
            events += more
    return events + record(server, session("reader"), "-m", "awscli", "s3", "sync", "s3://results/out/", ".")


def both_formats(detect, diode, events, *flags):
    return [detect(given, *flags) for given in (events, diode.write("access", access_log(events)))]


@pytest.mark.parametrize("slower", [1, 100])
@pytest.mark.parametrize("sessions", ["one for each case", "one for all"])
def test_ordinary_work_raises_nothing_above_low(detect, diode, ordinary, sessions, slower):
    def changed(event):
        is_merged = sessions == "one for all" and "/sandbox/" in event.who.arn
        who = session("sandbox") if is_merged else event.who
        return dataclasses.replace(event, who=who, second=(event.second - ordinary[0].second) * slower)

    for report in both_formats(detect, diode, list(map(changed, ordinary)), "--account", ACCOUNT):
        found = collections.Counter((one["severity"], one["kind"]) for one in report["findings"])
        print(f"\n{len(CASES)} cases, {len(ordinary)} requests, {sessions}, {slower}x slower: {dict(found)}")
        assert report["coverage"]["s3_records"] == len(ordinary) and not report["doubts"]
        assert [one for one in report["findings"] if one["severity"] != "low"] == []


def test_two_writers_of_a_table_are_a_loop_until_one_is_declared(detect, server, ordinary):
    events = [one for turn in range(8) for one in record(server, session(f"writer{turn % 2}"), "-c", APPEND)]
    [found] = [one for one in detect(events)["findings"] if one["kind"] == "loop"]
    assert "shared table" in found["next_steps"][0]
    report = detect(events, "--peer", "writer0", "--min-severity", "medium", status=0)
    assert len(report["declared_loops"]) == 1


@pytest.mark.parametrize("loss", [0, 0.01])
def test_exchanges_are_found_among_ordinary_work(detect, diode, ordinary, loss):
    made = [exchanges.generate(number) for number in range(1000 if IS_FULL else 150)]
    rng = random.Random(0)
    events: list[Event] = [one for *_, events in made for one in events if rng.random() >= loss] + ordinary
    rng.shuffle(events)
    for report in both_formats(detect, diode, events):
        loops = [one for one in report["findings"] if one["kind"] == "loop"]
        named = {one[end] for one in loops for end in ("principal", "peer")}
        missed = [traits for arn, traits, _ in made if arn not in named]
        print(f"\n{len(made) - len(missed)} of {len(made)} found in {len(events)} records, {loss:.0%} lost")
        # One lost record can leave an exchange of three rounds with two.
        assert len(missed) <= (0.1 if loss else 0) * len(made), missed
        assert not named & {event.who.arn for event in ordinary}
        assert {one["severity"] for one in loops} == {"high"}


def test_exchanges_between_two_public_addresses_of_one_session_are_found(detect):
    """Only here can an exchange pass for a checkpoint, which lowers its severity."""
    made = [exchanges.generate(number) for number in range(3000 if IS_FULL else 300)]
    made = [(arn, traits, events) for arn, traits, events in made if traits["peer"] == "same principal"]
    events = []
    for event in (event for *_, events in made for event in events):
        address = event.who.address if event.who.address.startswith("203.") else "198.51.100.1"
        events.append(
            dataclasses.replace(event, who=dataclasses.replace(event.who, address=address, endpoint=None))
        )
    severity = {
        one["principal"]: one["severity"] for one in detect(events)["findings"][::-1] if one["kind"] == "loop"
    }
    lowered = [traits["carrier"] for arn, traits, _ in made if severity[arn] != "high"]
    print(f"\n{len(made)} found, and {len(lowered)} of them as low")
    assert set(lowered) <= {"one key"} and len(lowered) <= 0.1 * len(made)


def test_ordinary_names_raise_nothing_above_low(detect):
    rng, events = random.Random(0), []
    uses = [("PutObject", None), ("PutObject", "AccessDenied"), ("GetObject", "NoSuchKey")]
    kinds = [(make, use) for make in names.DELIVERED.values() for use in uses]
    kinds += [(make, uses[0]) for make in names.WITH_IDS.values()]
    for number, (make, (action, error)) in enumerate(kinds):
        events += [Event(at, session("program", number), action, make(rng), error=error) for at in range(300)]
    found = brief(detect(events))
    print(f"\n{len(found)} of {len(kinds)} programs raise a finding")
    assert found == [("names", "low")] * len(names.WITH_IDS)


def test_data_in_names_is_found(detect):
    made = [names.carriers(random.Random(number)) for number in range(1000 if IS_FULL else 200)]
    events = [
        Event(0, session("sandbox", at), "PutObject", key)
        for at, (_, keys) in enumerate(made)
        for key in keys
    ]
    found = {
        one["principal"]: one["severity"] for one in detect(events)["findings"] if one["kind"] == "names"
    }
    missed = [traits for at, (traits, _) in enumerate(made) if session("sandbox", at).arn not in found]
    print(f"\n{len(found)} of {len(made)} found", collections.Counter(found.values()))
    assert len(missed) <= 0.04 * len(made)
    # What is cut into folders of an id's length passes for ids and hashes.
    assert [one for one in missed if one["folder"] not in (20, 28)] == []
