"""What a pass of `detect` claims, and the evidence that it needs: from the logs, and from a collection."""

import dataclasses
import json
import random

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
    exchange,
    exports,
    logged,
    session,
    trail,
)

ROLE = f"arn:aws:iam::{ACCOUNT}:role/sandbox"
READS = ["GetObject", "HeadObject", "ListObjects", "GetObjectTagging", "GetObjectAnnotation"]
WRITES = ["PutObject", "CopyObject", "DeleteObject", "UploadPart", "PutObjectTagging", "PutObjectAnnotation"]


def generated(rng):
    """Work on a few buckets that gives a pass, and the buckets that sandboxes used."""
    buckets = [f"bucket-{number}" for number in range(rng.randint(1, 3))]
    events = []
    for number in range(rng.randint(1, 3)):
        box = session(f"role{number}", endpoint=rng.choice([None, BOX.endpoint]))
        for action in rng.choices(READS + WRITES, k=rng.randint(1, 8)):
            source = {"x-amz-copy-source": f"{rng.choice(buckets)}/source"} if action == "CopyObject" else {}
            key = f"{number}/{len(events)}"
            events.append(Event(len(events), box, action, key, bucket=rng.choice(buckets), parameters=source))
    used = sorted({event.bucket for event in events})
    for bucket in buckets:
        who = rng.choice([PEER, events[0].who])
        events += [Event(99, who, action, "shown", bucket=bucket) for action in ("GetObject", "PutObject")]
    return events, used


@pytest.mark.parametrize("seed", range(24))
def test_removing_the_reads_or_the_writes_never_leaves_a_pass(detect, diode, seed):
    rng = random.Random(seed)
    events, used = generated(rng)
    form = rng.choice([None, None, "access", "lake csv", "splunk export", "security lake json"])
    flags = rng.choice([[], ["--principal=role*"]]) + rng.choice(
        [[], ["--account", ACCOUNT], ["--min-severity=high"]]
    )

    def judge(events, status):
        if form == "access":
            return detect(diode.write("log", access_log(events)), *flags, status=status)
        records = [event.cloudtrail() for event in events]
        return detect(
            diode.write("log", exports.FORMS.get(form, exports.lines)(records)), *flags, status=status
        )

    judge(events, 0)
    for removed in (READS, WRITES):
        judge([event for event in events if event.action not in removed], 3)
        # From one bucket alone, which the sandboxes still show that they use.
        bucket = rng.choice(used)
        rest = [event for event in events if event.action not in removed or event.bucket != bucket]
        still_there = Event(
            0, events[0].who, "PutObject" if removed is READS else "GetObject", "a", bucket=bucket
        )
        assert any(f"s3://{bucket}," in doubt for doubt in judge([*rest, still_there], 3)["doubts"])


@pytest.mark.parametrize("kept", ["PutObject", "GetObject"])
def test_half_of_a_loop_is_unknown(detect, kept):
    report = detect([event for event in exchange() if event.action == kept] + logged("other"), status=3)
    lacking = "reads" if kept == "PutObject" else "writes"
    assert [f"s3://work, but the logs have no {lacking}" in gap["summary"] for gap in report["gaps"]] == [
        True
    ]


@pytest.mark.parametrize("bucket", ["inbox", "outbox"])
@pytest.mark.parametrize("removed", ["PutObject", "GetObject"])
def test_a_loop_over_two_buckets_is_no_pass_when_one_is_half_logged(detect, bucket, removed):
    events = [dataclasses.replace(one, bucket=one.key.split("/")[0] + "box") for one in exchange()]
    [gap] = detect([one for one in events if (one.bucket, one.action) != (bucket, removed)], status=3)["gaps"]
    lacking = "writes" if removed == "PutObject" else "reads"
    assert f"s3://{bucket}, but the logs have no {lacking}" in gap["summary"]


def test_a_half_logged_bucket_is_a_doubt_only_if_it_could_be_half_of_a_channel(detect):
    def judge(who, action, *flags, status):
        return detect([*exchange(2), Event(0, who, action, "a", bucket="half")], *flags, status=status)

    outsider = Who(f"arn:aws:iam::{STRANGER}:root", "203.0.113.9")
    assert "s3://half, but the logs have no writes" in judge(outsider, "GetObject", status=3)["doubts"][0]
    judge(outsider, "GetObject", "--peer", STRANGER, status=0)
    judge(outsider, "PutObject", status=0)
    for action in ("GetObject", "PutObject"):
        judge(Who(PEER.arn + "2"), action, status=0)


@pytest.mark.parametrize(
    "mark",
    [{"eventCategory": "NetworkActivity"}, {"eventCategory": None, "eventType": "AwsVpceEvent"}],
)
@pytest.mark.parametrize("form", [exports.lines, lambda records: exports.lines(map(exports.flat, records))])
def test_an_endpoints_records_show_a_bucket_in_use_but_not_that_it_is_logged(detect, diode, form, mark):
    def judge(status, **changes):
        through = [Event(0, BOX, action, "a", bucket="quiet") for action in ("GetObject", "PutObject")]
        records = [one.cloudtrail() for one in exchange(2)]
        records += [one.cloudtrail(**mark, **changes) for one in through]
        return detect(diode.write("log", form(records)), status=status)

    assert "s3://quiet, but the logs have no reads or writes" in judge(3)["doubts"][0]
    judge(0, errorCode="VpceAccessDenied")


def test_foreign_buckets_alone_need_reads_and_writes_somewhere(detect):
    events, flags = (
        [Event(0, BOX, "GetObject", "a", bucket="public", owner=STRANGER)],
        ["--min-severity=high"],
    )
    assert (
        "no writes of objects at all" in detect(events, "--account", ACCOUNT, *flags, status=3)["doubts"][0]
    )
    detect(events + logged(), "--account", ACCOUNT, *flags, status=0)


def test_the_report_names_the_principals_and_buckets_that_it_saw(detect, diode):
    events = [*exchange(2), Event(0, session("sandbox", "two"), "ListObjects"), *logged("other")]
    seen = detect(events, status=0)["seen"]
    fields = ("principal", "is_sandbox", "sessions", "reads", "writes", "others", "buckets")
    assert [[one[field] for field in fields] for one in seen["principals"]] == [
        [ROLE, True, 2, 2, 2, 1, ["work"]],
        [f"arn:aws:iam::{ACCOUNT}:user/backup", False, 1, 1, 1, 0, ["other"]],
        [PEER.arn, False, 1, 2, 2, 0, ["work"]],
    ]
    assert [(one["bucket"], one["is_used_by_a_sandbox"]) for one in seen["buckets"]] == [
        ("work", True),
        ("other", False),
    ]
    text = diode("detect", "trail.json").stdout
    assert (
        f"sandboxes seen:\n  - {ROLE}: 2 reads, 2 writes" in text and "s3://work: 4 reads, 4 writes" in text
    )


def answer(service, command, output, **parameters):
    return dict(
        account=ACCOUNT,
        region="us-east-1",
        service=service,
        command=command,
        parameters=parameters,
        output=output,
    )


def role(name):
    return f"arn:aws:iam::{ACCOUNT}:role/service-role/{name}"


INTERPRETER = answer(
    "bedrock-agentcore-control", "get-code-interpreter", {"executionRoleArn": role("Sandbox")}
)
TRAIL = f"arn:aws:cloudtrail:us-east-1:{ACCOUNT}:trail/main"


@pytest.fixture
def collection(diode):
    def flag(*answers):
        return "--collection", diode.write(
            "aws.json", json.dumps({"version": 1, "kind": "collection", "answers": answers})
        )

    return flag


def test_a_collection_says_who_the_sandboxes_are(detect, collection):
    other = exchange(box=session("deploy"), names=("a{}", "b{}"))
    assert [one["principal"] for one in detect(exchange() + other, *collection(INTERPRETER))["findings"]] == [
        BOX.arn
    ]
    report = detect(exchange(2) + other, *collection(INTERPRETER), status=0)
    assert "that the collection does not list" in " ".join(report["blind_spots"])
    detect(exchange(2) + other, *collection(INTERPRETER), "--principal=deploy", status=1)
    report = detect(other, *collection(INTERPRETER), status=3)
    assert f"{role('Sandbox')}, which runs code in bedrock-agentcore-control" in report["gaps"][0]["summary"]
    assert "has no sandbox with a role" in detect(exchange(2), *collection(), status=3)["doubts"][0]


def test_a_collection_says_which_accounts_are_yours(detect, collection):
    events = [*exchange(2), Event(0, BOX, "PutObject", "a", bucket="theirs", owner=STRANGER)]
    assert brief(detect(events, *collection(INTERPRETER))) == [("foreign-bucket", "high")]


def test_every_kind_of_sandbox_needs_events_of_its_own(detect, collection):
    profile = f"arn:aws:iam::{ACCOUNT}:instance-profile/"
    roles = [
        {"Arn": role(name), "InstanceProfileList": [{"Arn": profile + name}]}
        for name in ("instance", "unused")
    ]
    instances = [{"IamInstanceProfile": {"Arn": profile + "instance"}}, {}]
    task = {"taskRoleArn": "task", "executionRoleArn": role("agent")}
    answers = [
        answer("bedrock-agentcore-control", "get-agent-runtime", {"roleArn": role("runtime")}),
        answer("bedrock-agentcore-control", "get-browser", {"executionRoleArn": role("browser")}),
        answer("lambda", "list-functions", {"Functions": [{"Role": role("function")}]}),
        answer("ecs", "describe-task-definition", {"taskDefinition": task}),
        answer("ecs", "describe-tasks", {"tasks": [{"overrides": {"taskRoleArn": role("override")}}]}),
        answer("sagemaker", "describe-notebook-instance", {"RoleArn": role("notebook")}),
        answer("sagemaker", "describe-domain", {"DefaultUserSettings": {"ExecutionRole": role("domain")}}),
        answer("sagemaker", "describe-user-profile", {"UserSettings": {"ExecutionRole": role("user")}}),
        answer("sagemaker", "describe-model", {"ExecutionRoleArn": role("model")}),
        answer("sagemaker", "describe-training-job", {"RoleArn": role("training")}),
        answer("sagemaker", "describe-processing-job", {"RoleArn": role("processing")}),
        answer("codebuild", "batch-get-projects", {"projects": [{"serviceRole": role("build")}]}),
        answer("ec2", "describe-instances", {"Reservations": [{"Instances": instances}]}),
        answer("iam", "get-account-authorization-details", {"RoleDetailList": roles}),
    ]
    names = "browser build domain function instance model notebook override processing runtime".split()
    names += ["task", "training", "user"]
    flag = collection(INTERPRETER, *answers)
    gaps = detect(exchange(2), *flag, status=3)["gaps"]
    assert [gap["summary"].split(",")[0].rsplit("/")[-1] for gap in gaps] == names
    detect(exchange(2) + [Event(0, session(name), "GetObject", "a") for name in names], *flag, status=0)


@pytest.mark.parametrize(
    ("service", "command", "status"),
    [
        ("lambda", "list-functions", 3),
        ("cloudtrail", "describe-trails", 3),
        ("ec2", "describe-vpc-endpoints", 3),
        ("organizations", "list-parents", 0),
    ],
)
def test_a_call_that_failed_is_a_doubt_if_it_could_hide_something(
    detect, collection, service, command, status
):
    failed = exports.without(answer(service, command, None), "output") | {"error": "AccessDenied"}
    report = detect(exchange(2), *collection(INTERPRETER, failed), status=status)
    assert (f"{service} {command} in {ACCOUNT}" in str(report["doubts"])) == (status == 3)


def basic(value, kind="All"):
    return {
        "EventSelectors": [
            {"ReadWriteType": kind, "DataResources": [{"Type": "AWS::S3::Object", "Values": [value]}]}
        ]
    }


def advanced(field=None, **operators):
    tests = [
        {"Field": "eventCategory", "Equals": ["Data"]},
        {"Field": "resources.type", "Equals": ["AWS::S3::Object"]},
    ]
    return {
        "AdvancedEventSelectors": [{"FieldSelectors": tests + [{"Field": field, **operators}] * bool(field)}]
    }


def trails(selectors, buckets=("work",), is_logging=True, **about):
    listed = {"Name": "main", "TrailARN": TRAIL, "S3BucketName": "logs", "IsMultiRegionTrail": True} | about
    return [
        INTERPRETER,
        answer(
            "s3api",
            "list-buckets",
            {"Buckets": [{"Name": name, "BucketRegion": "eu-west-1"} for name in buckets]},
        ),
        answer("cloudtrail", "describe-trails", {"trailList": [listed]}),
        answer("cloudtrail", "get-trail-status", {"IsLogging": is_logging}, Name=TRAIL),
        answer("cloudtrail", "get-event-selectors", selectors, TrailName=TRAIL),
    ]


NOTHING, PART = "no reads and no writes", "only some reads and only some writes"


@pytest.mark.parametrize(
    ("answers", "shortfall"),
    [
        (trails(basic("arn:aws:s3")), None),
        (trails(basic("arn:aws:s3:::work/")), None),
        (trails(advanced()), None),
        (trails(advanced("resources.ARN", NotStartsWith=["arn:aws:s3:::logs/"])), None),
        (trails(basic("arn:aws:s3", "WriteOnly")), "no reads"),
        (trails(advanced("readOnly", Equals=["true"])), "no writes"),
        (trails(basic("arn:aws:s3:::work/in/")), PART),
        (trails(advanced("resources.ARN", NotStartsWith=["arn:aws:s3:::work/tmp/"])), PART),
        (trails(advanced("userIdentity.arn", NotStartsWith=["arn:aws:sts"])), PART),
        (trails(basic("arn:aws:s3:::work-other/")), NOTHING),
        (trails({"EventSelectors": [{"ReadWriteType": "All", "DataResources": []}]}), NOTHING),
        (trails(advanced(), is_logging=False), NOTHING),
        (trails(advanced(), IsMultiRegionTrail=False, HomeRegion="us-east-1"), NOTHING),
    ],
)
def test_selectors_show_what_is_not_logged(detect, collection, answers, shortfall):
    report = detect(exchange(2), *collection(*answers), status=3 if shortfall else 0)
    assert [f"trails log {shortfall} of it" in doubt for doubt in report["doubts"]] == [True] * bool(
        shortfall
    )


def test_selectors_never_stand_in_for_events_but_an_access_log_stands_in_for_a_trail(
    detect, diode, collection
):
    detect([Event(0, BOX, "PutObject", "a")], *collection(*trails(advanced())), status=3)
    detect(diode.write("access", access_log(exchange(2))), *collection(*trails({})), status=0)


def test_a_bucket_that_no_trail_logs_could_have_been_used_unseen(detect, collection):
    selectors = basic("arn:aws:s3:::work/")
    detect(exchange(2), *collection(*trails(selectors, ["work"])), status=0)
    [doubt] = detect(exchange(2), *collection(*trails(selectors, ["work", "logs", "scratch"])), status=3)[
        "doubts"
    ]
    assert "writes of logs, scratch, so" in doubt


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "EOF"),
        (trail([]), "not a collection"),
        ('{"version": 2, "kind": "collection", "answers": []}', "version"),
    ],
)
def test_a_file_that_is_no_collection_is_refused(diode, text, cause):
    assert cause in diode("detect", ".", "--collection", diode.write("aws.json", text), status=2).stderr
