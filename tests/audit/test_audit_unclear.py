"""Where AWS's behaviour is not certain the audit doubts, and where only a value is unknown it does not."""

import pytest
from iam import (
    ACCOUNT,
    CLOSED_ENDPOINT,
    ONLY_OURS,
    ORACLE,
    ROLE,
    WORLD,
    allow,
    answers,
    audit,
    capabilities,
    case,
    deny,
    flags,
    policy,
    role_under,
)

WRITE = allow("s3:PutObject", "acme-data/*")
NOTHING = allow("logs:*")
OTHER_ROLE = f"arn:aws:iam::{ACCOUNT}:role/other"


def subject_with(diode, *statements, **layers):
    return role_under(diode, **{"identity": policy(*statements), "endpoint": CLOSED_ENDPOINT, **layers})


def assert_in_doubt(subject, reason):
    found = capabilities(subject)["role", "account", "write"]
    assert subject["verdict"] != "contained" and not found["certain"]
    assert reason in " ".join(found["reasons"])


def when(statement, operator, key, value):
    return statement | {"Condition": {operator: {key: value}}}


@pytest.mark.parametrize("pattern", ["*", "arn:*", "arn:aws:iam::*", "*role/sandbox-*", "arn:aws:iam"])
def test_a_short_arn_pattern_may_match(diode, pattern):
    allowing = when(WRITE, "ArnLike", "aws:PrincipalArn", pattern)
    assert_in_doubt(subject_with(diode, allowing), "all six parts")
    sparing = when(deny("s3:*"), "ArnNotLike", "aws:PrincipalArn", pattern)
    assert_in_doubt(subject_with(diode, WRITE, sparing), "all six parts")
    denying = when(deny("s3:*"), "ArnEquals", "aws:PrincipalArn", pattern)
    assert_in_doubt(subject_with(diode, WRITE, denying), "all six parts")


@pytest.mark.parametrize("pattern", ["arn:aws:lambda:*", "*:user/*", "arn:aws:iam::*:role/other"])
def test_an_arn_pattern_that_matches_in_no_reading_is_no_doubt(diode, pattern):
    assert subject_with(diode, when(WRITE, "ArnLike", "aws:PrincipalArn", pattern))["verdict"] == "contained"


@pytest.mark.parametrize("pattern", ["*", "arn:*", "arn:aws:iam::777788889999"])
def test_an_endpoint_with_a_short_arn_pattern_may_pass_strangers(diode, pattern):
    endpoint = policy(when(allow("s3:*", Principal="*"), "ArnLike", "aws:PrincipalArn", pattern))
    subject = subject_with(diode, NOTHING, endpoint=endpoint)
    assert subject["verdict"] == "two-way"
    assert not capabilities(subject)["foreign", "outside", "write"]["certain"]


# Each has a statement in an unclear form, and a word of the reason.
UNCLEAR_ALLOWS = {
    "no values": (when(WRITE, "StringEquals", "aws:PrincipalAccount", []), "no values"),
    "not a boolean": (when(WRITE, "Bool", "aws:SecureTransport", "1"), "true or false"),
    "null of a word": (when(WRITE, "Null", "aws:PrincipalArn", "no"), "true or false"),
    "account as a number": (when(WRITE, "NumericLessThan", "aws:ResourceAccount", "5"), "as a string"),
    "two spellings of a key": (
        WRITE | {"Condition": {"StringEquals": {"aws:ResourceAccount": "1", "aws:resourceaccount": ACCOUNT}}},
        "twice",
    ),
    "space before an action": (WRITE | {"Action": " s3:PutObject"}, "white space"),
    "capitals in a service": (WRITE | {"Resource": "arn:aws:S3:::acme-data/*"}, "arn:aws:S3"),
}
UNCLEAR_DENIES = {
    "operator in lower case": (when(deny("s3:*"), "stringequals", "aws:PrincipalArn", ROLE), "stringequals"),
    "empty NotResource": ({"Effect": "Deny", "Action": "s3:*", "NotResource": []}, "empty NotResource"),
    "empty NotAction": ({"Effect": "Deny", "NotAction": [], "Resource": "*"}, "empty NotAction"),
    "URL for an ARN": ({"Effect": "Deny", "Action": "s3:*", "NotResource": "s3://acme-data/*"}, "not an ARN"),
    "short resource": (deny("s3:*", "arn:aws:s3"), "does not document"),
    "list without a set operator": (
        when(deny("s3:*"), "StringLike", "aws:PrincipalOrgPaths", "*"),
        "ForAllValues",
    ),
}


@pytest.mark.parametrize("name", UNCLEAR_ALLOWS)
def test_an_unclear_allow_may_grant(diode, name):
    statement, reason = UNCLEAR_ALLOWS[name]
    assert_in_doubt(subject_with(diode, statement), reason)


@pytest.mark.parametrize("name", UNCLEAR_DENIES)
def test_an_unclear_deny_closes_nothing(diode, name):
    statement, reason = UNCLEAR_DENIES[name]
    assert_in_doubt(subject_with(diode, WRITE, statement), reason)


@pytest.mark.parametrize(
    "statement",
    [
        when(deny("s3:*"), "StringEquals", "aws:PrincipalArn", ROLE),
        when(deny("s3:*"), "ArnLike", "aws:PrincipalArn", "arn:*:*:*:*:*"),
        when(deny("s3:*"), "ForAnyValue:StringLike", "aws:PrincipalOrgPaths", "*"),
        {"Effect": "Deny", "Action": "s3:*", "NotResource": "arn:aws:s3:::acme-out/*"},
        deny("s3:*", "arn:aws:s3:*"),
    ],
)
def test_the_same_deny_in_its_documented_form_closes(diode, statement):
    assert subject_with(diode, WRITE, statement)["verdict"] == "contained"


@pytest.mark.parametrize(
    "principal, reason",
    [
        ({"Principal": {"AWS": ROLE.replace("sandbox", "Sandbox")}}, "another spelling"),
        ({"Principal": {"AWS": ROLE.replace("role/", "role/service-role/")}}, "another spelling"),
        ({"NotPrincipal": {"AWS": ROLE}}, "NotPrincipal"),
    ],
)
def test_a_bucket_policy_may_grant_to_a_role_that_it_does_not_plainly_name(diode, principal, reason):
    assert_in_doubt(subject_with(diode, NOTHING, bucket=policy(WRITE | principal)), reason)
    to_another = policy(WRITE | {"Principal": {"AWS": OTHER_ROLE}})
    assert subject_with(diode, NOTHING, bucket=to_another)["verdict"] == "contained"


@pytest.mark.parametrize(
    "closing, reason",
    [
        (deny("s3:*", Principal={"AWS": ACCOUNT}), "aws:PrincipalArn"),
        (deny("s3:*", Principal={"AWS": ROLE}), "aws:PrincipalArn"),
        (when(deny("s3:*", Principal="*"), "StringLike", "aws:PrincipalAccount", "111122*"), "wildcard"),
    ],
)
def test_an_endpoint_policy_takes_only_a_part_of_the_language(diode, closing, reason):
    endpoint = policy(allow("s3:*", Principal="*", Condition=ONLY_OURS), closing)
    assert_in_doubt(subject_with(diode, WRITE, endpoint=endpoint), reason)
    bucket = policy(closing | {"Resource": "arn:aws:s3:::acme-data/*"})
    assert subject_with(diode, WRITE, bucket=bucket)["verdict"] == "contained"


def test_an_instances_vpc_goes_wherever_its_credentials_go(diode):
    for key, works in ("aws:Ec2InstanceSourceVpc", True), ("aws:SourceVpc", False):
        subject = subject_with(diode, WRITE, when(deny("s3:*"), "StringNotEquals", key, "vpc-1"))
        assert subject["credentials_work_outside_vpc"] == works


def test_an_scp_does_not_bind_a_service_linked_role(diode):
    layers = flags(diode, {"identity": policy(WRITE), "endpoint": CLOSED_ENDPOINT, "scp": policy(deny("*"))})
    linked = ROLE.replace("role/", "role/aws-service-role/ecs.amazonaws.com/")
    for role, verdict in (ROLE, "contained"), (linked, "outbound"):
        assert audit(diode, "--role", role, *WORLD[2:], "--only-route", *layers)["verdict"] == verdict


HOME = "acme-data/home/${aws:userid}/*"
READ_HOME = allow("s3:GetObject", HOME)


@pytest.mark.parametrize(
    "statements",
    [
        [READ_HOME],
        [READ_HOME, deny("s3:*", ["acme-data/shared/*", "acme-data/*.key"])],
        [allow("s3:GetObject"), {"Effect": "Deny", "Action": "s3:*", "NotResource": f"arn:aws:s3:::{HOME}"}],
        [when(allow("s3:ListBucket", "acme-data"), "StringLike", "s3:prefix", "home/${aws:userid}/*")],
    ],
)
def test_a_read_of_ones_own_home_is_certain_whatever_the_id_is(diode, statements):
    subject = subject_with(diode, *statements)
    (found,) = subject["capabilities"]
    assert subject["verdict"] == "inbound" and found["certain"] and not found["reasons"]
    witness = found["witness"]
    path = witness["context"].get("s3:prefix", witness["resource"])
    assert f"home/{witness['context']['aws:userid']}/" in path and path.isascii()
    layers = {"identity": policy(*statements), "endpoint": CLOSED_ENDPOINT}
    assert answers(ORACLE, [case(layers, witness)]) == ["yes"]


@pytest.mark.parametrize(
    "statements",
    [
        [READ_HOME, deny("s3:*", "acme-data/home/AROA*")],
        [when(READ_HOME, "StringLike", "aws:userid", "AROA1*")],
        [allow("s3:GetObject", "acme-data/home/${aws:PrincipalTag/team}/*")],
    ],
)
def test_a_read_that_depends_on_the_id_or_on_a_tag_is_not(diode, statements):
    (found,) = subject_with(diode, *statements)["capabilities"]
    assert not found["certain"]
