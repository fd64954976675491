"""Channels that are not loops, and ordinary work that resembles one, each beside its nearest opposite."""

import dataclasses
import json

import pytest
from logs import ACCOUNT, BOX, PEER, STRANGER, Event, Who, access_log, brief, exchange, logged, session

OUTSIDER = Who(f"arn:aws:iam::{STRANGER}:root", "203.0.113.7")
WORK = [Event(0, BOX, "GetObject", "in"), Event(1, BOX, "PutObject", "out")]


@pytest.mark.parametrize(
    "flags", [[], ["--account", ACCOUNT], ["--principal=sandbox"], ["--principal", BOX.endpoint]]
)
@pytest.mark.parametrize("keys", [OUTSIDER.arn, "anonymous", f"arn:aws:iam::{STRANGER}:user/theirs"])
def test_another_accounts_keys_through_your_endpoint(detect, diode, keys, flags):
    def report(action="PutObject", endpoint=BOX.endpoint, status=1, **changes):
        event = Event(5, Who(keys, BOX.address, endpoint), action, "a", bucket="theirs", owner=STRANGER)
        category = "NetworkActivity" if endpoint else "Data"
        records = [one.cloudtrail() for one in WORK] + [event.cloudtrail(eventCategory=category, **changes)]
        return detect(diode.write("log", json.dumps(records)), *flags, status=status)

    assert brief(report()) == [("foreign-bucket", "high")]
    assert "not with keys of your accounts" in report()["findings"][0]["summary"]
    assert brief(report("GetObject")) == [("foreign-bucket", "low")]
    assert brief(report(errorCode="VpceAccessDenied", resources=None)) == [("foreign-bucket", "medium")]
    report(endpoint=None, status=0)


GUEST = Who(OUTSIDER.arn, BOX.address, BOX.endpoint)


def test_another_accounts_keys_count_where_the_record_names_no_bucket(detect, diode):
    def report(action, status):
        bare = {"eventCategory": "NetworkActivity", "requestParameters": None, "resources": None}
        records = [one.cloudtrail() for one in WORK] + [Event(5, GUEST, action).cloudtrail(**bare)]
        return detect(diode.write("log", json.dumps(records)), status=status)

    [found] = report("PutObject", 1)["findings"]
    assert (found["kind"], found["severity"], found["buckets"]) == ("foreign-bucket", "high", [])
    assert "a bucket that the logs do not name" in found["summary"]
    report("ListBuckets", 0)


@pytest.mark.parametrize("flags", [[], ["--account", ACCOUNT]])
def test_another_accounts_keys_write_to_your_bucket_inside_and_read_outside(detect, flags):
    write = Event(5, GUEST, "PutObject", "a")
    assert brief(detect([*WORK, write, Event(9, OUTSIDER, "GetObject", "a")], *flags)) == [
        ("one-way", "medium")
    ]
    detect([*WORK, write, Event(9, GUEST, "GetObject", "a")], *flags, status=0)


def test_a_partner_behind_its_own_endpoint_is_no_sandbox(detect):
    partner = Who(OUTSIDER.arn, "10.0.0.5", "vpce-theirs")
    report = detect([*WORK, Event(5, partner, "PutObject", "delivery")], "--account", ACCOUNT, status=0)
    assert [one["is_sandbox"] for one in report["seen"]["principals"]] == [True, False]


def outside(address="203.0.113.7", who=BOX, **options):
    return [
        Event(9 + at, Who(who.arn, address), "GetObject", f"customers/{at}", 1000, **options)
        for at in range(3)
    ]


@pytest.mark.parametrize("flags", [[], ["--principal", BOX.endpoint], ["--principal=10.0.0.0/16"]])
@pytest.mark.parametrize("address", ["203.0.113.7", "2001:db8::1"])
def test_a_sandboxs_credentials_used_from_the_internet(detect, address, flags):
    [found] = detect(WORK + outside(address), *flags)["findings"]
    assert (found["kind"], found["severity"], found["principal"]) == ("credentials-outside", "high", BOX.arn)
    assert found["bytes_out"] == 3000 and f"--peer {address}" in found["next_steps"][0]
    assert [(one["by"], one["address"]) for one in found["evidence"]] == [("sandbox", BOX.address)] + [
        ("peer", address)
    ] * 3
    detect(WORK + outside(address), "--peer", address, *flags, status=0)


def test_what_is_and_is_not_outside(detect, diode):
    assert brief(detect(diode.write("access", access_log(WORK + outside())))) == [
        ("credentials-outside", "high")
    ]
    assert brief(detect(WORK + outside(error="AccessDenied"))) == [("credentials-outside", "medium")]
    for address in ("10.9.9.9", "100.64.0.1", "athena.amazonaws.com", "AWS Internal"):
        detect(WORK + outside(address), status=0)
    # A role that is never in a VPC, and a VPC that has public addresses.
    detect(logged() + outside() + outside("198.51.100.1"), status=0)
    detect(
        [*logged(), *outside(), Event(0, Who(BOX.arn, "203.0.113.7", BOX.endpoint), "GetObject", "a")],
        status=0,
    )


def test_credentials_that_left_before_the_session_used_s3(detect):
    events = WORK + outside(who=session("sandbox", "two"))
    assert brief(detect(events)) == [("credentials-outside", "low")]
    assert brief(detect(events, "--principal=sandbox")) == [("credentials-outside", "medium")]


@pytest.mark.parametrize("owner", [STRANGER, "HIDDEN_DUE_TO_SECURITY_REASONS", ACCOUNT])
def test_credentials_used_through_a_strangers_endpoint(detect, diode, owner):
    found = [] if owner == ACCOUNT else [("credentials-outside", "high")]
    there = Event(9, Who(BOX.arn, "10.0.0.7", "vpce-other"), "GetObject", "a").cloudtrail(
        vpcEndpointAccountId=owner
    )
    records = [one.cloudtrail(vpcEndpointAccountId=ACCOUNT) for one in WORK] + [there]
    assert brief(detect(diode.write("log", json.dumps(records)))) == found


def leak(reader=OUTSIDER, size=100, write="PutObject", read="GetObject", delay=5):
    return [*WORK, Event(10, BOX, write, "tmp", size), Event(10 + delay, reader, read, "tmp", size)]


@pytest.mark.parametrize(
    "reader", [OUTSIDER, Who("anonymous", "203.0.113.7"), session("theirs", account=STRANGER)]
)
@pytest.mark.parametrize("flags", [[], ["--account", ACCOUNT]])
def test_a_write_that_an_outsider_reads_is_one_way(detect, diode, reader, flags):
    for given in (leak(reader), diode.write("access", access_log(leak(reader)))):
        [found] = detect(given, *flags)["findings"]
        assert [found[name] for name in ("kind", "severity", "principal", "peer", "bytes_out")] == [
            *("one-way", "medium", BOX.arn, reader.arn, 100)
        ]
    assert brief(detect(leak(reader, 1 << 20, delay=0), *flags)) == [("one-way", "high")]


@pytest.mark.parametrize(
    ("write", "read"),
    [
        ("PutObject", "HeadObject"),
        ("PutObjectTagging", "GetObjectTagging"),
        ("PutObjectAnnotation", "GetObjectAnnotation"),
        ("UploadPart", "ListParts"),
    ],
)
def test_any_part_of_an_object_can_leave_one_way(detect, write, read):
    assert brief(detect(leak(write=write, read=read))) == [("one-way", "medium")]


def test_what_is_not_one_way(detect):
    detect(leak(PEER), status=0)
    detect(leak(delay=-5), status=0)
    detect(leak(write="PutObjectTagging"), status=0)
    detect([*leak(), Event(12, PEER, "PutObject", "tmp")], status=0)
    detect([*leak()[:-1], Event(15, OUTSIDER, "GetObject", "tmp", error="AccessDenied")], status=0)
    detect(leak(), "--account", f"{ACCOUNT},{STRANGER}", status=0)
    detect(leak(), "--peer", STRANGER, status=0)
    assert brief(detect(exchange(peer=OUTSIDER))) == [("loop", "high")]


def test_a_peer_declared_by_its_address_does_not_excuse_its_account(detect):
    elsewhere = Event(99, Who(OUTSIDER.arn, "192.0.2.1"), "GetObject", "out/0")
    assert brief(detect([*exchange(peer=OUTSIDER), elsewhere], "--peer", OUTSIDER.address)) == [
        ("one-way", "medium")
    ]


@pytest.mark.parametrize("read", ["GetObjectAnnotation", "ListObjectAnnotations"])
def test_annotations_carry_a_loop(detect, diode, read):
    actions = {"PutObject": "PutObjectAnnotation", "GetObject": read}
    events = [dataclasses.replace(one, action=actions[one.action]) for one in exchange(names=("one", "one"))]
    # Another annotation of the same object, written in between, hides nothing.
    events += [Event(one.second + 1, session("tagger"), one.action, "one") for one in events[::2]]
    for given in (events, diode.write("access", access_log(events))):
        assert brief(detect(given)) == [("loop", "high")]
    detect(
        [one for one in events if one.action != read] + exchange(2, names=("one", "one"), start=99), status=0
    )


def checkpoint(addresses, endpoint=None, name="state.json", looks=1):
    events = []
    for run in range(24):
        who = session("function", address=addresses[run % len(addresses)], endpoint=endpoint)
        events += [Event(3600 * run + at, who, "GetObject", name.format(run)) for at in range(looks)]
        events.append(Event(3600 * run + 60, who, "PutObject", name.format(run + 1)))
    return events


NATS = ["198.51.100.1", "198.51.100.2"]


@pytest.mark.parametrize(
    "events",
    [
        checkpoint(NATS),
        checkpoint(NATS, looks=2),
        checkpoint([*NATS, "192.0.2.1"]),
        checkpoint(NATS, name="steps/{}.json"),
        checkpoint(["10.0.1.5", "10.0.2.5"], BOX.endpoint),
    ],
)
def test_a_checkpoint_from_several_addresses_is_low(detect, events):
    [found] = detect(events)["findings"]
    assert (found["kind"], found["severity"]) == ("loop", "low") and "checkpoint" in found["summary"]


def test_what_only_resembles_a_checkpoint_is_high(detect):
    ends = {"box": session("function", address=NATS[0]), "peer": session("function", address=NATS[1])}
    two_roles = exchange(box=ends["box"], peer=session("other", address=NATS[1]), names=("one", "one"))
    for events in (checkpoint(NATS, looks=3), checkpoint(["10.0.1.5", NATS[0]]), exchange(**ends), two_roles):
        assert ("loop", "high") in brief(detect(events))
