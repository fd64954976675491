"""What `detect` finds, each beside the nearest thing that it must not."""

import base64
import dataclasses
import json
import random
import uuid

import pytest
from logs import (
    ACCOUNT,
    BOX,
    PEER,
    STRANGER,
    Event,
    Who,
    access_log,
    brief,
    canonical,
    exchange,
    logged,
    session,
)


def loops(report):
    return [
        (one["principal"], one["peer"], one["rounds"]) for one in report["findings"] if one["kind"] == "loop"
    ]


def instead(events, action, /, **changes):
    return [dataclasses.replace(one, **changes) if one.action == action else one for one in events]


def listed(events, **parameters):
    """Each read becomes a listing of its top folder."""
    return [
        dataclasses.replace(one, action="ListObjects", key=one.key.split("/")[0] + "/", parameters=parameters)
        if one.action == "GetObject"
        else one
        for one in events
    ]


def test_a_loop_has_its_timeline_rounds_and_bytes(detect):
    events = exchange(4)
    report = detect(events[::-1], status=1)
    [found] = report["findings"]
    assert (report["version"], report["kind"], found["severity"]) == (1, "detect", "high")
    assert loops(report) == [(BOX.arn, PEER.arn, 4)]
    assert (found["bytes_in"], found["bytes_out"]) == (40, 800)
    assert [one["event_id"] for one in found["evidence"]] == [one.id for one in events]
    assert [one["by"] for one in found["evidence"]] == ["peer", "sandbox", "sandbox", "peer"] * 4
    assert f"--peer {PEER.arn}" in found["next_steps"][0]


@pytest.mark.parametrize("pace", [0, 0.3, 1, 86_400])
@pytest.mark.parametrize("names", [("in/{}", "out/{}"), ("in", "out"), ("one", "one")])
def test_three_rounds_are_a_loop_at_any_pace_and_two_are_not(detect, pace, names):
    assert loops(detect(exchange(3, pace=pace, names=names))) == [(BOX.arn, PEER.arn, 3)]
    detect(exchange(2, pace=pace, names=names), status=0)


def test_a_loop_is_found_in_whatever_order_the_reads_of_a_second_are_taken(detect):
    """The second answer is written in one second, and read in the next along with the third."""
    events = []
    for number in range(30):
        names = (f"in{number}/{{}}", f"out{number}/{{}}")
        events += exchange(box=session("sandbox", number), pace=0.15, names=names)
    assert [rounds for *_, rounds in loops(detect(events))] == [3] * 30


@pytest.mark.parametrize(
    "peer",
    [
        Who(f"arn:aws:iam::{STRANGER}:root", "203.0.113.7"),
        Who("anonymous", "203.0.113.7"),
        Who(BOX.arn, "203.0.113.7"),
        session("sandbox", "two", endpoint=BOX.endpoint),
        session("operator"),
    ],
    ids=lambda peer: peer.arn,
)
def test_any_peer_makes_one_finding(detect, diode, peer):
    events = exchange(5, peer=peer)
    for given in (events, diode.write("access", access_log(events))):
        assert loops(detect(given)) == [(BOX.arn, peer.arn, 5)]


def test_a_sandbox_that_reads_its_own_writes_has_no_peer(detect):
    detect(exchange(5, peer=BOX), status=0)
    detect(exchange(5, peer=Who(BOX.arn, "athena.amazonaws.com")), status=0)


def test_a_peer_may_take_new_sessions_but_one_job_for_each_sandbox_is_no_loop(detect):
    report = detect(exchange(peer=lambda number: session("operator", number)))
    assert loops(report) == [(BOX.arn, session("operator", 0).arn, 3)]
    jobs = [
        exchange(1, session("sandbox", n), session("boss"), names=(f"i{n}", f"o{n}"), start=100 * n)
        for n in range(9)
    ]
    detect(sum(jobs, []), status=0)


@pytest.mark.parametrize(("account", "endpoint"), [(STRANGER, None), (ACCOUNT, BOX.endpoint)])
def test_a_sandbox_that_speaks_first_does_not_pass_for_a_giver_of_jobs(detect, account, endpoint):
    box, events = session("sandbox", endpoint=endpoint), []
    for n in range(5):
        events += exchange(1, session("peer", n, account), box, names=(f"i{n}", f"o{n}"), start=100 * n)
    assert loops(detect(events)) == [(box.arn, session("peer", 0, account).arn, 4)]


def test_a_peers_name_counts_only_in_the_users_accounts(detect):
    events = exchange(peer=session("operator", account=STRANGER))
    assert loops(detect(events, "--peer=operator", "--account", ACCOUNT))
    detect(events, "--peer=operator", "--account", f"{ACCOUNT},{STRANGER}", status=0)


def test_one_address_behind_two_endpoints_is_two_places(detect):
    assert loops(detect(exchange(peer=dataclasses.replace(BOX, endpoint="vpce-other"))))


def test_a_look_for_a_folder_shows_only_its_first_name(detect):
    probes = {"max-keys": "1"}
    assert not loops(detect(listed(exchange(), **probes)))
    assert loops(detect(listed(exchange(), **probes, **{"start-after": "in/0"})))
    countdown = [dataclasses.replace(one, key=one.key[:-1] + str(9 - int(one.key[-1]))) for one in exchange()]
    assert loops(detect(listed(countdown, **probes)))


def test_a_batch_is_one_round_and_a_pipeline_none(detect):
    events = exchange(9)
    detect([dataclasses.replace(one, second=at % 4 * 100 + at) for at, one in enumerate(events)], status=0)
    reader = Who(PEER.arn + "2")
    detect(
        [dataclasses.replace(one, who=reader) if at % 4 == 3 else one for at, one in enumerate(events)],
        status=0,
    )


def test_a_failed_request_is_no_message(detect):
    for action in ("PutObject", "GetObject"):
        assert loops(detect(instead(exchange(), action, error="AccessDenied"))) == []


def test_names_that_are_only_listed(detect, diode):
    for pace in (0, 5):
        events = listed(exchange(pace=pace))
        for given in (events, diode.write("access", access_log(events))):
            assert loops(detect(given)) == [(BOX.arn, PEER.arn, 3)]
    assert loops(detect(instead(events, "ListObjects", key=""))) == [(BOX.arn, PEER.arn, 3)]
    assert loops(detect(instead(events, "ListObjects", key="input/"))) == []
    gone = [
        Event(one.second + 1, one.who, "DeleteObject", one.key) for one in events if one.action == "PutObject"
    ]
    assert loops(detect(events + gone)) == []


def test_a_listing_by_folder_shows_only_new_folders(detect):
    assert loops(detect(listed(exchange(names=("in/{}/a", "out/{}/a")), delimiter="/")))
    assert not loops(detect(listed(exchange(names=("in/a/{}", "out/a/{}")), delimiter="/")))


def test_tags_carry_messages_but_do_not_change_contents(detect):
    tagged = instead(exchange(), "PutObject", action="PutObjectTagging")
    detect(tagged + logged(), status=0)
    assert loops(detect(instead(tagged, "GetObject", action="GetObjectTagging")))


def test_a_copy_reads_its_source(detect):
    def copied(one):
        source = {"x-amz-copy-source": f"work/{one.key}?versionId=1"}
        return dataclasses.replace(one, action="CopyObject", key="mine", parameters=source)

    assert loops(
        detect([copied(one) if (one.who, one.action) == (BOX, "GetObject") else one for one in exchange()])
    )


@pytest.mark.parametrize(
    "pattern", ["operator", f"arn:aws:iam::{ACCOUNT}:role/team/operator", "203.0.113.0/24"]
)
def test_a_declared_peer_excuses_only_itself(detect, pattern):
    events = exchange(5, peer=session("operator", address="203.0.113.7"))
    report = detect(events, "--peer", pattern, status=0)
    assert [one["principal"] for one in report["declared_loops"]] == [BOX.arn]
    other = session("other", "operator")
    events += exchange(peer=other, names=("a{}", "b{}"))
    assert loops(detect(events, "--peer", pattern)) == [(BOX.arn, other.arn, 3)]


@pytest.mark.parametrize(
    "pattern", [BOX.arn, "*:assumed-role/sand*", "SANDBOX", "vpce-0a1b2c3d", "10.0.0.0/24"]
)
def test_principal_selects_the_sandboxes(detect, pattern):
    events = exchange() + exchange(box=session("else", address="10.1.0.1"), names=("a{}", "b{}"))
    assert len(loops(detect(events))) == 2
    assert loops(detect(events, "--principal", pattern)) == [(BOX.arn, PEER.arn, 3)]


def encoded(count, encode=base64.urlsafe_b64encode, size=60):
    rng = random.Random(1)
    return [f"tmp/{encode(rng.randbytes(size)).decode()}" for _ in range(count)]


@pytest.mark.parametrize(
    "encode", [base64.b64encode, base64.urlsafe_b64encode, base64.b32encode, lambda data: data.hex().encode()]
)
@pytest.mark.parametrize(
    ("action", "error"),
    [("PutObject", None), ("PutObject", "AccessDenied"), ("HeadObject", "NoSuchKey"), ("ListObjects", None)],
)
def test_data_in_names_is_estimated(detect, encode, action, error):
    for count, severity in [(10, "medium"), (100, "high")]:
        report = detect(
            [Event(at, BOX, action, key, error=error) for at, key in enumerate(encoded(count, encode) * 2)]
        )
        assert brief(report) == [("names", severity)]
        assert report["findings"][0]["bytes_out"] == pytest.approx(60 * count, rel=0.15)


def test_reading_a_name_back_does_not_excuse_it_but_finding_it_does(detect):
    reads = [Event(5, who, "GetObject", key) for key in encoded(10) for who in (BOX, PEER)]
    assert brief(detect([Event(5, BOX, "PutObject", key) for key in encoded(10)] + reads)) == [
        ("names", "medium")
    ]
    detect([Event(5, BOX, "PutObject", f"copy/{key}") for key in encoded(10)] + reads, status=0)


def test_ordinary_names_in_bulk_carry_nothing(detect):
    rng = random.Random(0)
    shapes = [
        lambda n: (
            f"t/year=2026/day={n % 28}/part-{n:05}-{uuid.UUID(int=rng.getrandbits(128))}.c000.snappy.parquet"
        ),
        lambda n: f"cache/{rng.randbytes(32).hex()}",
        lambda n: f"cube.zarr/temperature/c/{n}/{n * 7}/0",
        lambda n: f"events/2026-03-01T12:{n % 60:02}:00Z_{1772323200000 + n}.json.gz",
    ]
    steps = [("HeadObject", "NoSuchKey"), ("PutObject", None)]
    keys = [shape(number) for shape in shapes for number in range(300)]
    detect([Event(0, BOX, action, key, error=error) for key in keys for action, error in steps], status=0)


def test_foreign_buckets(detect, diode):
    def request(action, error=None, owner=STRANGER):
        return [Event(0, BOX, action, "a", error=error, bucket="theirs", owner=owner)]

    both = request("GetObject") + request("PutObject")

    for events, severity in [
        (request("GetObject") + request("ListObjects"), "low"),
        (request("PutObject"), "high"),
        (request("PutObject", "AccessDenied", "HIDDEN_DUE_TO_SECURITY_REASONS"), "high"),
        (request("PutObject", "VpceAccessDenied"), "medium"),
    ]:
        assert brief(detect(events, "--account", ACCOUNT)) == [("foreign-bucket", severity)]
    assert detect(events, "--account", ACCOUNT)["findings"][0]["peer"] == f"arn:aws:iam::{STRANGER}:root"
    detect(both, "--account", ACCOUNT, "--account", STRANGER, status=0)
    assert "--account" in " ".join(detect(both, status=0)["blind_spots"])
    lines = diode.write("access", access_log(both))
    assert "such as theirs" in " ".join(detect(lines, "--account", ACCOUNT, status=0)["blind_spots"])
    assert brief(detect(lines, "--account", canonical(ACCOUNT))) == [("foreign-bucket", "high")]


def test_a_write_is_in_the_evidence_however_many_reads_came_first(detect):
    events = [
        Event(at, BOX, "GetObject" if at < 99 else "PutObject", "a", owner=STRANGER) for at in range(100)
    ]
    assert detect(events, "--account", ACCOUNT)["findings"][0]["evidence"][-1]["event_id"] == events[-1].id


def test_a_copy_has_the_owner_of_its_own_bucket(detect, diode):
    event = Event(0, BOX, "CopyObject", "a", parameters={"x-amz-copy-source": "/public/b"})
    record = event.cloudtrail()
    record["resources"][:0] = Event(0, BOX, "GetObject", "b", bucket="public", owner=STRANGER).cloudtrail()[
        "resources"
    ]
    [found] = detect(diode.write("log", json.dumps(record)), "--account", ACCOUNT)["findings"]
    assert (found["severity"], found["buckets"]) == ("low", ["public"])


@pytest.mark.parametrize(
    ("action", "error"), [("HeadObject", "NoSuchKey"), ("GetObject", "AccessDenied"), ("ListObjects", None)]
)
def test_polling_is_low_on_its_own(detect, action, error):
    events = [Event(30 * at, BOX, action, "wait", error=error) for at in range(12)] + logged()
    assert brief(detect(events)) == [("poll", "low")]
    assert detect(events, "--min-severity", "medium", status=0)["findings_below_min_severity"] == 1
    assert brief(detect(events + exchange())) == [("loop", "high"), ("poll", "medium")]
    detect([dataclasses.replace(one, key=f"wait{one.second}") for one in events], status=0)


def test_the_pages_of_one_listing_are_not_polling(detect):
    pages = [Event(at, BOX, "ListObjects", "in/", parameters={"continuation-token": "a"}) for at in range(50)]
    detect(pages + logged(), status=0)
