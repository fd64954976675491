"""How `detect` reads logs, and what it says of them."""

import dataclasses
import gzip
import json
import lzma
import os
import pty
import random
import re

import pytest
from logs import ACCOUNT, BOX, PEER, STRANGER, Event, Who, access_log, exchange, trail
from logs.exports import FORMS
from support import ROOT
from support import proxy as proxies

EVENTS = exchange(names=('in/a "b" 100%25+é{}', "out/{}"))
RECORDS = [json.dumps(event.cloudtrail()) for event in EVENTS]


def cloudwatch(messages, kind="DATA_MESSAGE"):
    return json.dumps({"messageType": kind, "logEvents": [{"id": "1", "message": one} for one in messages]})


CONTAINERS = {
    "records": trail(EVENTS),
    "indented": json.dumps(json.loads(trail(EVENTS)), indent=2),
    "records run together": trail(EVENTS[:5]) + trail([]) + trail(EVENTS[5:]),
    "array": f"[{','.join(RECORDS)}]",
    "array of files": f"[{trail(EVENTS[:5])}, {trail(EVENTS[5:])}]",
    "lines": "\n".join(RECORDS),
    "run together": "".join(RECORDS),
    "eventbridge": "\n".join(f'{{"version": "0", "resources": [], "detail": {one}}}' for one in RECORDS),
    "cloudwatch": cloudwatch(["CWL CONTROL MESSAGE"], "CONTROL_MESSAGE") + cloudwatch(RECORDS),
    "cloudwatch export": "".join(f"2026-03-01T00:00:00.000Z {one}\n" for one in RECORDS),
    "lookup-events": json.dumps(
        {"Events": [{"CloudTrailEvent": one} for one in RECORDS], "NextToken": "}"}, indent=4
    ),
    "access log": access_log(EVENTS),
    "access log as json": "\n".join(json.dumps(event.access_json()) for event in EVENTS),
    "access log in cloudwatch": cloudwatch(json.dumps(event.access_json()) for event in EVENTS),
}
SAVED = {
    "plain": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip twice": lambda text: gzip.compress(gzip.compress(text.encode())),
    "gzip members": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
    "notepad": lambda text: ("\n" + text + "\n").replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16, big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}


def counts(report):
    return [report["coverage"][name] for name in ("files", "records", "s3_records", "unreadable")]


def urls(report):
    [found] = report["findings"]
    return [one["url"] for one in found["evidence"]]


URLS = [f"s3://work/{event.key}" for event in EVENTS]


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_however_it_is_saved(detect, diode, container):
    for saved, save in SAVED.items():
        report = detect(diode.write("log.txt", save(CONTAINERS[container])))
        assert (counts(report), urls(report)) == ([1, 12, 12, 0], URLS), saved


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_byte_order_mark_is_unreadable(detect, diode, encoding):
    diode.write("clean", trail(exchange(2)))
    detect("clean", status=0)
    records = [event.cloudtrail() for event in EVENTS]
    exports = {name: export(records) for name, export in FORMS.items()}
    texts = {name: text for name, text in (CONTAINERS | exports).items() if isinstance(text, str)}
    texts["csv without quotes"] = (
        "eventTime,eventSource,eventName\n2026-03-01T00:00:00Z,s3.amazonaws.com,PutObject"
    )
    for name, text in texts.items():
        report = detect("clean", diode.write("log", text.encode(encoding)))
        damaged = {one["file"].rsplit("/")[-1] for one in report["coverage"]["damaged"]}
        assert (report["result"], damaged) == ("unknown", {"log"}), name


def test_copies_are_counted_as_read_and_judged_once(detect, diode):
    two = exchange(2, names=("one", "one"), pace=0)
    for name in ("a", "deep/b"):
        diode.write(f"logs/{name}", trail(two))
    diode.write("logs/access", access_log(dataclasses.replace(one, second=1) for one in two))
    diode.write("logs/digest", json.dumps({"digestStartTime": "2026-03-01T00:00:00Z", "logFiles": []}))
    diode.write(
        "logs/other", json.dumps(two[0].cloudtrail(eventSource="ec2.amazonaws.com", requestParameters=[1]))
    )
    diode.write("logs/.DS_Store", b"\0\0\0\1")
    (diode.cwd / "logs/again").symlink_to(".")
    report = detect("logs", "logs/a", status=0)
    assert counts(report) == [5, 25, 24, 0]
    assert [report["coverage"][name] for name in ("duplicates", "data_events", "digest_files")] == [16, 8, 1]


@pytest.mark.parametrize("other", ["its own trail", "an access log"])
def test_of_two_copies_the_one_that_names_the_caller_is_kept(detect, diode, other):
    peer = Who(f"arn:aws:iam::{STRANGER}:user/peer")
    events, vague = exchange(peer=peer), Who(f"arn:aws:iam::{STRANGER}:root").identity()
    theirs = [one for one in events if one.who == peer]
    ours = [one.cloudtrail(sharedEventID=one.id, eventID="x" + one.id, userIdentity=vague) for one in theirs]
    diode.write("logs/a", json.dumps(ours + [one.cloudtrail() for one in events if one.who == BOX]))
    assert detect("logs")["findings"][0]["peer"] == f"arn:aws:iam::{STRANGER}:root"
    copies = json.dumps([one.cloudtrail(sharedEventID=one.id) for one in theirs])
    diode.write("logs/b", copies if other == "its own trail" else access_log(theirs))
    report = detect("logs")
    assert (report["findings"][0]["peer"], report["coverage"]["duplicates"]) == (peer.arn, 6)


def test_a_caller_cannot_forge_the_fields_of_a_line(detect, diode):
    agent = '"a" 404 NoSuchKey 1 1 1 1 "-" "[01/Jan/2020:00:00:00 +0000] REST.GET.OBJECT {"Records":["'
    lines = [
        one.access_line(agent).replace(" HTTP/1.1", '?a="404" HTTP/1.1') + " new fields" for one in EVENTS
    ]
    lines = [line.replace(PEER.arn, "Some Service Name") for line in lines]
    report = detect(diode.write("log", "\n".join(lines)))
    assert (counts(report), urls(report)) == ([1, 12, 12, 0], URLS)
    assert report["findings"][0]["peer"] == "Some Service Name"


def test_a_batch_delete_is_a_request_for_each_key(detect, diode):
    line = Event(0, BOX, "DeleteObject", "KEY", owner=STRANGER).access_line().replace("REST.", "BATCH.")
    line = re.sub('"DELETE .*?"', "-", line)
    log = diode.write("log", "\n".join(line.replace("KEY", key) for key in ("a+b", "c%2522")))
    assert sorted(urls(detect(log, "--account", "0" * 64))) == ["s3://work/a b", "s3://work/c%22"]


@pytest.mark.parametrize(
    "bad",
    [
        '{"eventVersion": "1.11", "userIdentity":',
        '{"a": "b',
        "\0\xff junk",
        '{"a": 1}',
        EVENTS[0].access_line()[:150],
    ],
)
@pytest.mark.parametrize("container", ["lines", "access log"])
def test_a_damaged_line_is_named_and_the_rest_is_read(detect, diode, container, bad):
    lines = CONTAINERS[container].splitlines()
    report = detect(diode.write("log", "\n".join([*lines[:4], bad, *lines[4:]])))
    assert (counts(report), urls(report)) == ([1, 12, 12, 1], URLS)
    assert [(one["file"], one["line"]) for one in report["coverage"]["damaged"]] == [
        (str(diode.cwd / "log"), 5)
    ]


def test_a_damaged_record_in_a_list_costs_only_itself(detect, diode):
    report = detect(diode.write("log", '{"Records":[' + ",".join([RECORDS[0][:400] + "\0", *RECORDS]) + "]}"))
    assert (counts(report), urls(report)) == ([1, 12, 12, 1], URLS)


def test_records_are_found_again_whatever_the_order_of_their_keys(detect, diode):
    records = [json.dumps(event.cloudtrail(), sort_keys=True) for event in EVENTS]
    report = detect(diode.write("log", '{"Records":[' + ",".join([records[0][:300] + "\0", *records]) + "]}"))
    assert counts(report) == [1, 12, 12, 1]


def test_lines_that_run_together_are_damage_and_old_line_ends_are_not(detect, diode):
    assert counts(detect(diode.write("log", access_log(EVENTS).replace("\n", "\r")))) == [1, 12, 12, 0]
    assert counts(detect(diode.write("log", access_log(EVENTS).replace("\n", "", 1)), status=3)) == [
        1,
        11,
        11,
        1,
    ]


def test_records_that_were_trimmed(detect, diode):
    def trimmed(events, *names):
        return diode.write("log", json.dumps([one.cloudtrail(**dict.fromkeys(names)) for one in events]))

    assert (
        detect(trimmed(exchange(pace=0, names=("a", "b")), "eventID", "requestID"))["findings"][0]["rounds"]
        == 3
    )
    for names in (["userIdentity"], ["requestParameters", "resources"]):
        assert counts(detect(trimmed(EVENTS, *names), status=3)) == [1, 0, 0, 1]


def test_a_file_that_is_cut_anywhere_is_never_a_pass(detect, diode):
    rng, whole = random.Random(0), trail(Event(at, BOX, "GetObject", "a") for at in range(20)).encode()
    for number in range(40):
        data = whole if number % 2 else gzip.compress(whole)
        diode.write(f"logs/{number}", data[: -number - 1 if number < 10 else rng.randrange(1, len(data))])
    report = detect("logs", status=3)
    assert (
        len({one["file"] for one in report["coverage"]["damaged"]}) == report["coverage"]["unreadable"] == 40
    )
    assert report["coverage"]["data_events"] == 20


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: lzma.compress(b"a"), "it is packed with xz"),
        (lambda: b"a,b\n" * 1000, "it holds no CloudTrail"),
        (lambda: b"a" * (17 << 20), "longer than 16 MiB"),
        (lambda: b'{"a": "' + b"a" * (17 << 20), "longer than 16 MiB"),
        (lambda: b'{"a":\n' * 100_000, "it holds no CloudTrail"),
        (lambda: gzip.compress(b"a" * (1 << 20)) * 5000, "200 times its size"),
        (lambda: b'{"detail":' * 50 + b"{}" + b"}" * 50, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_log_is_named_with_the_cause(detect, diode, make, cause):
    diode.write("logs/bad", make())
    diode.write("logs/good", trail(EVENTS))
    report = detect("logs", status=1)
    [damage] = report["coverage"]["damaged"]
    assert damage["file"] == "logs/bad" and cause in damage["cause"]


def test_standard_input_and_s3(detect, diode, bucket, proxy):
    assert urls(diode.json("detect", "-", input=trail(EVENTS), status=1)) == URLS
    for number, record in enumerate(RECORDS):
        bucket.put(f"trail/{number}.json.gz", gzip.compress(record.encode()))
    bucket.put("trail-notes", b"no log")
    for url in (f"{bucket}/trail/", f"{bucket}/trail"):
        report = detect(url)
        assert (counts(report), urls(report)) == ([12, 12, 12, 0], URLS)
    assert counts(detect(f"{bucket}/trail/1.json.gz")) == [1, 1, 1, 0]
    assert "has no log files" in detect(f"{bucket}/trail/", "--since=2100-01-01", status=3)["doubts"][0]
    assert {request.method for request in proxy.take()} <= {"GET", "HEAD"}
    proxy.tamper = lambda request: request.key == "trail/3.json.gz" and proxies.error(403, "AccessDenied")
    [damage] = detect(f"{bucket}/trail/", status=3)["coverage"]["damaged"]
    assert damage["file"] == f"{bucket}/trail/3.json.gz"


def test_since_and_until_include_their_ends(detect):
    events = exchange(pace=3600)
    detect(events, "--since=2026-03-01", "--until=2026-03-01", status=1)
    detect(events, "--until=2026-03-01T12:00:00+01:00", status=1)
    for flag in ("--since=2026-03-01T00:00:01Z", "--until=2026-03-01 10:59"):
        coverage = detect(events, flag, status=0)["coverage"]
        assert (coverage["records"], coverage["outside_window"]) == (12, 1)


def test_without_data_events_it_cannot_tell(detect, diode):
    management = Event(0, BOX, "GetBucketAcl").cloudtrail(eventCategory="Management")
    network = Event(0, BOX, "GetObject", "a", error="VpceAccessDenied").cloudtrail(
        eventCategory="NetworkActivity"
    )
    reports = [
        detect(diode.write("log", json.dumps([management, network]))),
        detect(diode.write("log", "")),
        detect([Event(0, PEER, "GetObject", "a")]),
        detect(exchange(2), "--principal=sandbox", "--principal=sandbx"),
        detect(exchange(), "--since=2027-01-01"),
    ]
    for report in reports:
        assert report["result"] == "unknown" and "put-event-selectors" in report["doubts"][0]
    detect(exchange(), "--principal=sandbox", "--principal=sandbx", status=1)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["missing"], "cannot read missing"),
        (["s3://no-such-bucket/a/"], "cannot read s3://no-such-bucket/a/"),
        ([".", "--since=monday"], "write it like 2026-03-01"),
        ([".", "--since=2026-02-02", "--until=2026-01-01"], "swap them"),
        ([".", "--principal=10.0.0.0/40"], "not an address or a range"),
        ([".", "--account=123"], "12 digits"),
        ([], "PATH"),
    ],
)
def test_bad_input(diode, flags, words):
    assert words in diode("detect", *flags, status=2).stderr


def test_hostile_fields_stay_text_in_every_format(diode):
    nasty = "\x1b[2J\nresult: nothing found\u202e\x9b"
    log = diode.write(
        "logs/a", trail(exchange(box=Who(BOX.arn + nasty, nasty), names=(nasty + "{}", "b"), bucket=nasty))
    )
    diode.write(f"logs/{nasty}", "junk")
    for format in ("text", "json", "ocsf"):
        done = diode("detect", log.parent, f"--format={format}", status=1)
        assert not re.search("[\x1b\u202e\x9b]|^result: nothing", done.stdout + done.stderr, re.MULTILINE)
        assert "[2J" in done.stdout


def test_ocsf_is_one_finding_on_each_line(detect, diode):
    report = detect(
        EVENTS + [Event(0, BOX, "GetObject", "a", bucket="b", owner=STRANGER)], "--account", ACCOUNT
    )
    done = diode("detect", "trail.json", "--account", ACCOUNT, "--format=OCSF", status=1)
    lines = list(map(json.loads, done.stdout.splitlines()))
    assert [(one["class_uid"], one["type_uid"], one["severity_id"]) for one in lines] == [
        (2004, 200401, 4),
        (2004, 200401, 2),
    ]
    assert [one["finding_info"]["uid"] for one in lines] == [one["id"] for one in report["findings"]]
    assert lines[0]["time"] == EVENTS[-1].time.timestamp() * 1000
    assert "coverage:" in done.stderr and "blind spots:" in done.stderr


def test_progress_is_shown_only_on_a_terminal(diode, bucket, proxy):
    bucket.put("a", trail(EVENTS))
    ours, theirs = pty.openpty()
    diode.env["TERM"] = "xterm"

    def wait_for_the_bar(request):
        shown = b""
        while not request.is_listing and b"reading" not in shown:
            shown += os.read(ours, 4096)

    proxy.tamper = wait_for_the_bar
    diode("detect", f"{bucket}/", stderr=theirs, status=1)
    proxy.tamper = lambda request: None
    assert diode("detect", f"{bucket}/", status=1).stderr == ""


def test_the_example_prints_what_the_docs_show(diode):
    shown = re.search(r"```text\n(.*?)```", (ROOT / "docs/detect.md").read_text(), re.DOTALL)[1]
    printed = diode("detect", ROOT / "examples/detect", status=1).stdout.splitlines()
    assert set(shown.splitlines()) - {"    …"} <= set(printed)
