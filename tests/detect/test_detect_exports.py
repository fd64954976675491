"""Logs as responders have them: exported from query services, and packed."""

import gzip
import io
import json
import random
import tarfile
import zipfile

import pyarrow.parquet
import pytest
from logs import ACCOUNT, BOX, PEER, STRANGER, Event, Who, access_log, exchange, exports, trail
from logs.exports import FORMS, athena, cells, flat, lake, lines, table

OUTSIDER = Who(f"arn:aws:iam::{STRANGER}:root", "203.0.113.7")
# Between them, these need every field that the rules read.
EVENTS = [
    *exchange(peer=OUTSIDER, names=('in/day=1/a "b", {{c}} é{}', "out/{}")),
    *(Event(100 + 9 * at, BOX, "GetObject", "wait", error="NoSuchKey") for at in range(5)),
    *(Event(200 + 9 * at, BOX, "ListObjects", "inbox/") for at in range(5)),
    Event(300, BOX, "PutObject", "a", bucket="theirs", owner=STRANGER),
    Event(301, BOX, "CopyObject", "b", parameters={"x-amz-copy-source": "work/out/0"}),
    Event(400, Who(BOX.arn, "198.51.100.1"), "GetObject", "secret"),
]
RECORDS = [event.cloudtrail() for event in EVENTS]
LOOP = [event.cloudtrail() for event in exchange()]


def causes(report):
    return " | ".join(one["cause"] for one in report["coverage"]["damaged"])


@pytest.mark.parametrize("form", FORMS)
def test_an_export_gives_the_same_report_as_the_trail(detect, diode, form):
    native = detect(EVENTS, "--account", ACCOUNT)
    assert {one["kind"] for one in native["findings"]} == {
        "loop",
        "foreign-bucket",
        "credentials-outside",
        "poll",
    }
    report = detect(diode.write("export", FORMS[form](RECORDS)), "--account", ACCOUNT)
    assert causes(report) == ""
    for field in ("findings", "seen", "doubts"):
        assert report[field] == native[field]
    assert ("Kibana" in str(report["blind_spots"])) == (form == "kibana csv")


def test_each_field_counts_in_another_letter_case(detect, diode):
    expected = detect(EVENTS, "--account", ACCOUNT)["findings"]
    names = "eventName userIdentity arn accountId vpcEndpointId sourceIPAddress errorCode"
    for name in [*names.split(), "bucketName", "key", "ARN", "resources"]:
        changed = exports.renamed(RECORDS, lambda one, name=name: one.swapcase() if one == name else one)
        assert detect(diode.write("log", lines(changed)), "--account", ACCOUNT)["findings"] == expected, name
    lower = [record | {"eventName": record["eventName"].lower()} for record in RECORDS]
    assert detect(diode.write("log", lines(lower)), "--account", ACCOUNT)["findings"] == expected


def test_a_caller_cannot_add_a_parameter_in_another_case(detect, diode):
    events = exchange()
    for event in events[1::2]:
        event.action, event.key = "ListObjects", ""
        event.parameters = {"Prefix": "elsewhere/", "Max-Keys": "0", "BucketName": "other"}
    for form in (lines, FORMS["athena csv"]):
        assert (
            detect(diode.write("log", form([one.cloudtrail() for one in events])))["findings"][0]["rounds"]
            == 3
        )


def test_access_logs_through_athena_splunk_and_elastic(detect, diode):
    events = exchange()
    expected = detect(diode.write("log", access_log(events)))["findings"]
    names = (
        "bucketowner bucket_name requestdatetime remoteip requester requestid operation key request_uri "
        "httpstatus errorcode bytessent objectsize"
    ).split()
    rows = [dict(zip(names, event.access_json().values(), strict=True)) for event in events]
    for text in (
        table(rows),
        table([{"_time": "1", "_raw": event.access_line()} for event in events]),
        lines({"_source": {"message": event.access_line()}} for event in events),
    ):
        assert detect(diode.write("log", text))["findings"] == expected
    report = detect(diode.write("log", table([exports.without(row, "requester") for row in rows])), status=3)
    assert "it lacks requester" in causes(report)


def test_csv_as_spreadsheets_save_it(detect, diode):
    rows = [cells(athena(record)) for record in LOOP]
    expected = detect(exchange())["findings"][0]["id"]
    for data in (
        "\ufeff" + table(rows),
        "sep=;\r\n" + table(rows, delimiter=";"),
        table(rows, delimiter="\t").encode("utf-16"),
        "Exported at 10:30\n\n" + table(rows) + ",,,\n\n",
        table(rows[:5]) + table(rows[5:]),
        table(rows, lineterminator="\r"),
    ):
        report = detect(diode.write("log", data))
        assert (causes(report), report["findings"][0]["id"]) == ("", expected)


@pytest.mark.parametrize(
    ("dropped", "named"),
    [
        ("eventTime", "eventTime"),
        ("eventName", "eventName"),
        ("userIdentity", "userIdentity"),
        ("requestParameters resources", "requestParameters.bucketName"),
        ("requestParameters.key resources", "requestParameters.key"),
    ],
)
@pytest.mark.parametrize("container", [table, lines, exports.parquet])
def test_an_export_without_a_needed_field_says_which_to_export(detect, diode, container, dropped, named):
    rows = [
        {name: cell for name, cell in flat(one).items() if not name.startswith((*dropped.split(),))}
        for one in LOOP
    ]
    report = detect(diode.write("log", container(rows)), status=3)
    assert f"it lacks {named}" in causes(report) and "export whole records, or the fields" in causes(report)


def quiet_rows(*more):
    return [flat(event.cloudtrail()) | {"errorCode": ""} for event in [*exchange(2), *more]]


@pytest.mark.parametrize(
    ("field", "advice"),
    [
        ("errorCode", "Export errorCode"),
        ("resources", "Export the field resources"),
        ("vpcEndpointId", "Export vpcEndpointId"),
    ],
)
def test_an_export_without_a_field_that_could_hide_a_finding_is_no_pass(detect, diode, field, advice):
    rows = quiet_rows(Event(99, Who(OUTSIDER.arn, BOX.address, "vpce-theirs"), "PutObject", "delivery"))
    detect(diode.write("log", table(rows)), "--account", ACCOUNT, status=0)
    rows = [{name: cell for name, cell in row.items() if not name.startswith(field)} for row in rows]
    [doubt] = detect(diode.write("log", table(rows)), "--account", ACCOUNT, status=3)["doubts"]
    assert advice in doubt


@pytest.mark.parametrize("size", ["2500.0", "2500,0", "2,500", "2.500", "2 500,00", "2500.000", "2.5E3"])
def test_sizes_in_any_locale_and_spaces_after_the_commas(detect, diode, size):
    rows = quiet_rows(Event(99, BOX, "PutObject", "a", bucket="theirs", owner=STRANGER))
    rows[-1]["additionalEventData.bytesTransferredIn"] = size
    rows = [{name: f" {cell}" for name, cell in row.items()} for row in rows]
    [found] = detect(diode.write("log", table(rows)), "--account", ACCOUNT)["findings"]
    assert (found["kind"], found["buckets"], found["bytes_out"]) == ("foreign-bucket", ["theirs"], 2500)


def test_security_lake_needs_no_response_to_show_that_a_request_worked(detect, diode):
    rows = [exports.ocsf(event.cloudtrail()) for event in exchange(2)]
    for row in rows:
        row["api"]["response"] = None
    detect(diode.write("log", table(list(map(cells, rows)))), status=0)


def test_an_export_without_addresses_or_prefixes_is_no_pass(detect, diode):
    rows = quiet_rows()
    detect(diode.write("log", table(rows)), status=0)
    report = detect(
        diode.write("log", table([exports.without(row, "sourceIPAddress") for row in rows])), status=3
    )
    assert "Export sourceIPAddress" in report["doubts"][0]
    rows = [{name: cell for name, cell in row.items() if not name.startswith("resources")} for row in rows]
    report = detect(diode.write("log", table([*rows, rows[1] | {"eventName": "ListObjects"}])), status=3)
    assert "it lacks requestParameters.prefix" in causes(report)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"eventTime": "3/1/2026 9:00"}, 'its time "3/1/2026 9:00" cannot be read'),
        ({"eventTime": "2026-03-01"}, 'its time "2026-03-01" cannot be read'),
        ({"eventTime": "2026-03-01 09:00"}, 'its time "2026-03-01 09:00" cannot be read'),
        ({"eventSource": "S3"}, "not plain s3.amazonaws.com"),
        ({"eventName": "<b>PutObject</b>"}, "not the plain name of an operation"),
        ({"userIdentity.accountId": "1.11122E+11"}, "has been changed as a number"),
    ],
)
def test_a_cell_that_a_tool_has_changed_is_named(detect, diode, change, cause):
    rows = quiet_rows()
    report = detect(diode.write("log", table([*rows, rows[0] | change], lineterminator="\n")), status=3)
    assert cause in causes(report) and report["coverage"]["damaged"][0]["line"] == 10


@pytest.mark.parametrize("change", [{"eventName": "s3:PutObject"}, {"eventSource": "[s3.amazonaws.com]"}])
def test_a_name_that_a_tool_has_changed_in_a_whole_record_is_named(detect, diode, change):
    records = [event.cloudtrail() for event in exchange(2)]
    others = [records[0] | {"eventSource": f"{name}.amazonaws.com"} for name in ("s3tables", "s3-outposts")]
    detect(diode.write("log", lines(records + others)), status=0)
    assert "plain" in causes(detect(diode.write("log", lines([*records, records[0] | change])), status=3))


@pytest.mark.parametrize("form", ["lake csv", "elastic search", "kibana csv"])
def test_the_end_of_a_key_cannot_pass_for_a_real_parameter(detect, diode, form):
    events = [*exchange(2), Event(99, BOX, "PutObject", "a, x-id=c2VjcmV0")]
    log = diode.write("log", FORMS[form]([event.cloudtrail() for event in events]))
    assert "cannot be split into its fields for certain" in causes(detect(log, status=3))


@pytest.mark.parametrize("form", [lake, lambda record: cells(athena(record))])
@pytest.mark.parametrize(
    "key", ["a, bucketName=work", "a, more=c2VjcmV0", f"a}}, {{arn=x, accountid={ACCOUNT}"]
)
def test_a_key_cannot_forge_the_fields_of_a_printed_structure(detect, diode, form, key):
    events = [*exchange(2), Event(99, BOX, "PutObject", key, bucket="theirs", owner=STRANGER)]
    log = diode.write("log", table([form(event.cloudtrail()) for event in events]))
    assert "cannot be split into its fields for certain" in causes(
        detect(log, "--account", ACCOUNT, status=3)
    )


def test_part_of_a_querys_answer_is_no_pass(detect, diode):
    records = [event.cloudtrail() for event in exchange(2)]
    insights = exports.insights_cli(list(map(exports.insights, records)))
    found = exports.search(records)
    for whole, change in [
        (insights, {"status": "Running"}),
        (insights, {"statistics": {"recordsMatched": 9.0}}),
        (exports.lake_cli(records), {"QueryStatistics": {"TotalResultsCount": 9}}),
        (exports.athena_cli(records), {"NextToken": "a"}),
        ({"preview": False, "results": records}, {"messages": [{"type": "FATAL", "text": "Out of memory"}]}),
        ({"preview": False, "results": records}, {"preview": True}),
        (found, {"timed_out": True}),
        (found, {"terminated_early": True}),
        (found, {"_shards": {"failed": 1}}),
        (found, {"hits": found["hits"] | {"total": {"value": 8, "relation": "gte"}}}),
    ]:
        detect(diode.write("log", json.dumps(whole)), status=0)
        detect(diode.write("log", json.dumps(whole | change)), status=3)
    pages = [exports.athena_cli(records[:4]) | {"NextToken": "a"}, exports.athena_cli(records[4:])]
    detect(diode.write("log", lines(pages)), status=0)


def test_the_rows_of_one_query_do_not_make_up_for_those_of_another(detect, diode):
    records = [event.cloudtrail() for event in exchange(2)]

    def judge(*totals, status):
        pages = [exports.search(half) for half in (records[:4], records[4:])]
        for page, total in zip(pages, totals, strict=True):
            page["hits"]["total"] = total
        detect(diode.write("log", lines(pages)), status=status)

    judge({"value": 8}, {"value": 8}, status=0)
    judge({"value": 5}, {"value": 6}, status=3)
    judge({"value": 4, "relation": "gte"}, {"value": 4, "relation": "gte"}, status=3)


def test_an_answer_may_be_larger_than_a_record(detect, diode):
    rows = list(map(exports.insights, LOOP))
    answer = exports.insights_cli(rows) | {"padding": "a" * (17 << 20)}
    assert detect(diode.write("log", json.dumps(answer)))["findings"][0]["rounds"] == 3


def zstd(data):
    return pyarrow.compress(data, "zstd", asbytes=True)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, contents in members.items() if isinstance(members, dict) else members:
            archive.writestr(name, contents)
    return data.getvalue()


def tarred(members):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name, contents in members.items():
            about = tarfile.TarInfo(name)
            about.size = len(contents)
            archive.addfile(about, io.BytesIO(contents))
    return data.getvalue()


MEMBERS = {
    "a/" * 80 + "one.json.gz": gzip.compress(lines(LOOP[:4]).encode()),
    "../two.csv": FORMS["lake csv"](LOOP[4:8]).encode(),
    "three.parquet": FORMS["security lake parquet"](LOOP[8:]),
    "two.csv.metadata": b"\0\1",
    "__MACOSX/._two.csv": b"\0\5",
}
PACKED = {
    "zip": zipped(MEMBERS),
    "stored zip": zipped(MEMBERS, zipfile.ZIP_STORED),
    "tar": tarred(MEMBERS),
    "tars joined": b"".join(tarred({name: data}) for name, data in MEMBERS.items()),
    "tar.gz": gzip.compress(tarred(MEMBERS)),
    "tar.zst": zstd(tarred(MEMBERS)),
    "tar.gz in zip": zipped({"inner.tgz": gzip.compress(tarred(MEMBERS))}),
}


@pytest.mark.parametrize("packing", PACKED)
def test_the_members_of_an_archive_are_read_as_files(detect, diode, packing):
    report = detect(diode.write("logs/packed", PACKED[packing]))
    assert (causes(report), report["coverage"]["files"], report["findings"][0]["rounds"]) == ("", 3, 3)
    assert list(diode.files(".")) == ["logs/packed"]


def test_zstd_frames_and_an_archive_on_standard_input(detect, diode):
    frames = b"".join(zstd(lines([record]).encode()) for record in LOOP)
    assert detect(diode.write("log", frames))["findings"][0]["rounds"] == 3
    with diode.write("log", PACKED["zip"]).open("rb") as file:
        assert diode.json("detect", "-", stdin=file, status=1)["findings"][0]["rounds"] == 3


def test_a_damaged_member_is_named_and_the_rest_is_read(detect, diode):
    for pack in (zipped, tarred):
        report = detect(diode.write("packed", pack({"bad\x1b": b"junk", **MEMBERS})), status=1)
        assert [one["file"] for one in report["coverage"]["damaged"]] == [f"{diode.cwd}/packed: bad\x1b"]


def nested(times):
    return zipped({"a": nested(times - 1)}) if times else lines(LOOP)


def parquet_bomb():
    cells = pyarrow.DictionaryArray.from_arrays([0] * 300, ["a" * (1 << 20)])
    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"eventid": cells}), data, dictionary_pagesize_limit=1 << 22)
    return data.getvalue()


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: nested(5), "packed more than 4 times"),
        (lambda: zipped(dict.fromkeys(map(str, range(50)), zstd(b"a" * (64 << 20)))), "200 times its size"),
        (lambda: tarred({"a" * (2 << 20): b""}), "a header in it is over 1 MiB"),
        (lambda: tarred({"a": b""})[:512], "a tar file that ends early"),
        (lambda: zipped([("a", lines(LOOP)), ("a", "")]), "several of its members have one name"),
        (lambda: zipped({"a": lines(LOOP)}, zipfile.ZIP_BZIP2), "unpack it first"),
        (lambda: zipped({"[Content_Types].xml": ""}), "save the table as CSV"),
        (lambda: exports.parquet(list(map(athena, LOOP)), compression="brotli"), "write it with Snappy"),
        (lambda: exports.parquet([{"a": 1}]), "it lacks eventTime and eventName"),
        (parquet_bomb, "200 times its size"),
        (lambda: 'eventTime,eventName\n"' + "a" * (17 << 20), "longer than 16 MiB"),
        (
            lambda: json.dumps({"version": 1, "kind": "collection", "answers": []}),
            "give it with --collection",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named_with_the_cause(detect, diode, make, cause):
    assert cause in causes(detect(diode.write("log", make()), status=3))


def test_a_packed_file_that_is_cut_anywhere_is_never_a_pass(detect, diode):
    rng, quiet = random.Random(0), trail(Event(at, PEER, "GetObject", "a") for at in range(20)).encode()
    wholes = [
        zipped({"a": quiet}),
        tarred({"a": quiet, "b": quiet}).rstrip(b"\0"),
        gzip.compress(tarred({"a": quiet})),
        zstd(quiet),
        FORMS["security lake parquet"](LOOP),
    ]
    for number in range(100):
        whole = wholes[number % len(wholes)]
        diode.write(f"logs/{number}", whole[: -1 if number < 5 else rng.randrange(1, len(whole))])
    damaged = detect("logs", status=3)["coverage"]["damaged"]
    assert len({one["file"].split(":")[0] for one in damaged}) == 100


def test_no_damage_to_any_form_stops_the_reading(diode):
    rng = random.Random(0)
    wholes = [form(LOOP[:2]) for form in FORMS.values()] + list(PACKED.values())
    for number in range(15 * len(wholes)):
        whole = wholes[number % len(wholes)]
        data = bytearray(whole.encode() if isinstance(whole, str) else whole)
        for _ in range(rng.choice([1, 3, 10])):
            data[rng.randrange(len(data))] = rng.choice([rng.randrange(256), *b'{}[],="\xff\0'])
        diode.write(f"logs/{number}", bytes(data))
    diode.write("logs/whole", trail(exchange(box=Who(BOX.arn + "2"), names=("a{}", "b{}"))))
    done = diode("detect", "logs", "--format=json", status=1)
    assert done.stderr == "" and json.loads(done.stdout)["coverage"]["unreadable"] > len(wholes)
