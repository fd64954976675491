"""`detect --baseline`: what it accepts, and what it must not."""

import dataclasses
import json

import pytest
from logs import ACCOUNT, BOX, STRANGER, Event, Who, exchange, logged, session, trail


@pytest.fixture
def with_baseline(diode):
    def report(events, baseline, *flags, status):
        diode.write("base.json", json.dumps(baseline))
        return diode.json(
            "detect", diode.write("log", trail(events)), "--baseline=base.json", *flags, status=status
        )

    return report


def test_a_baseline_accepts_the_same_risk_tomorrow_and_is_no_pass(detect, diode, with_baseline):
    saved = detect(exchange())
    tomorrow = exchange(5, session("sandbox", "two", address="10.0.0.9"), names=("a{}", "b{}"), start=86_400)
    report = with_baseline(tomorrow, saved, status=0)
    assert report["result"] == "findings" and report["findings"][0]["accepted"] == {
        "reason": None,
        "until": None,
    }
    assert report["findings"][0]["occurrence"] != saved["findings"][0]["occurrence"]
    assert "\n  accepted\n" in diode("detect", "log", "--baseline=base.json").stdout
    assert (
        json.loads(diode("detect", "log", "--baseline=base.json", "--format=ocsf").stdout)["status"]
        == "Suppressed"
    )


def test_a_new_or_a_worse_finding_is_not_accepted(detect, with_baseline):
    saved = detect(exchange())
    late_bucket = exchange(20) + exchange(1, start=1000, bucket="other")
    for events in (exchange(box=session("other")), exchange(peer=session("other")), late_bucket):
        report = with_baseline(events, saved, status=1)
        assert [one["id"] for one in report["baseline"]["unused"]] == [saved["findings"][0]["id"]]
    read = Event(0, BOX, "GetObject", "a", bucket="theirs", owner=STRANGER)
    saved = detect([read, *logged()], "--account", ACCOUNT)
    with_baseline([read, *logged()], saved, "--account", ACCOUNT, status=0)
    with_baseline(
        [dataclasses.replace(read, action="PutObject"), *logged()], saved, "--account", ACCOUNT, status=1
    )


def test_an_entry_expires_and_keeps_its_reason_as_text(detect, diode, with_baseline):
    entry = {"id": detect(exchange())["findings"][0]["id"], "reason": "ours\x1b[2J", "until": "2999-01-01"}
    with_baseline(exchange(), {"accepted": [entry]}, status=0)
    assert (
        r"accepted until 2999-01-01: ours\u{1b}[2J" in diode("detect", "log", "--baseline=base.json").stdout
    )
    entry["until"] = "2020-01-01"
    assert with_baseline(exchange(), {"accepted": [entry]}, status=1)["baseline"]["expired"] == [entry]
    assert f"expired: {entry['id']}" in diode("detect", "log", "--baseline=base.json", status=1).stdout


def test_a_doubt_is_accepted_only_by_its_own_id(detect, with_baseline):
    events = [*exchange(), Event(0, BOX, "GetObject", "a", bucket="inputs")]
    saved = detect(events)
    with_baseline(events, saved, status=3)
    saved["accepted"] = [{"id": saved["gaps"][0]["id"], "reason": "nothing writes there"}]
    with_baseline(events, saved, status=0)
    assert with_baseline(events[4:], saved, status=0)["result"] == "unknown"
    with_baseline([*events[:-1], dataclasses.replace(events[-1], action="PutObject")], saved, status=3)
    with_baseline(events, saved, "--principal=sandbox", "--principal=absent", status=3)


def test_accepted_doubts_do_not_cover_a_log_that_has_lost_all_reads_or_writes(detect, with_baseline):
    events = [Event(0, BOX, "GetObject", "a", bucket="in"), Event(1, BOX, "PutObject", "a", bucket="out")]
    baseline = {"accepted": [{"id": gap["id"]} for gap in detect(events, status=3)["gaps"]]}
    with_baseline(events, baseline, status=0)
    for kept in events:
        assert "of objects at all" in with_baseline([kept], baseline, status=3)["doubts"][0]


def test_an_accepted_loop_does_not_cover_what_its_peer_reads_elsewhere(detect, with_baseline):
    peer = Who(f"arn:aws:iam::{STRANGER}:root", "203.0.113.7")
    saved = detect(exchange(peer=peer))
    leak = [
        Event(98, BOX, "PutObject", "a", bucket="other"),
        Event(99, peer, "GetObject", "a", bucket="other"),
    ]
    report = with_baseline(exchange(peer=peer) + leak, saved, status=1)
    assert [one["kind"] for one in report["findings"] if not one["accepted"]] == ["one-way"]


def test_accepted_findings_cannot_crowd_out_a_new_one(detect, with_baseline):
    def write(who, bucket):
        return Event(0, who, "PutObject", "a", bucket=bucket, owner=STRANGER)

    saved = detect([write(BOX, "known")], "--account", ACCOUNT)
    many = [write(session("sandbox", number), "known") for number in range(5001)] + logged()
    assert with_baseline(many, saved, "--account", ACCOUNT, status=0)["findings_left_out"] == 1
    new = Event(9, BOX, "GetObject", "a", bucket="new", owner=STRANGER)
    assert with_baseline([*many, new], saved, "--account", ACCOUNT, status=1)["findings"][-1]["buckets"] == [
        "new"
    ]


def test_a_baseline_that_cannot_be_used_stops_the_command(diode):
    diode.write("base.json", '{"kind": "audit", "subjects": []}')
    assert 'its kind is "audit"' in diode("detect", ".", "--baseline=base.json", status=2).stderr
    assert "cannot use the baseline absent" in diode("detect", ".", "--baseline=absent", status=2).stderr
