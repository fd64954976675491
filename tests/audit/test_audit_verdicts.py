"""What `s3diode audit` concludes from one role's policies."""

import pytest
from iam import (
    ACCOUNT,
    CLOSED_ENDPOINT,
    OPEN,
    PINNED,
    ROLE,
    WORLD,
    allow,
    audit,
    capabilities,
    deny,
    flags,
    policy,
    role_under,
)

WRITE = allow("s3:PutObject", "acme-out/*")


def behind_the_endpoint(diode, *statements, status=None, **layers):
    return role_under(diode, status=status, identity=policy(*statements), endpoint=CLOSED_ENDPOINT, **layers)


def versions(operator, value):
    return PINNED | {"Condition": {operator: {"s3:VersionId": value}}}


@pytest.mark.parametrize(
    "statement, verdict, read_scope",
    [
        (allow("logs:PutLogEvents"), "contained", "none"),
        (PINNED, "contained", "version-pinned"),
        (allow("s3:GetBucketLocation", "acme-data"), "contained", "none"),
        # Whether a bucket of some name exists is a message.
        (allow("s3:GetBucketLocation", "acme-*"), "inbound", "none"),
        (versions("StringEquals", "null"), "inbound", "exact-keys"),
        (versions("StringLike", "v*"), "inbound", "exact-keys"),
        (versions("StringNotEquals", "v1"), "inbound", "exact-keys"),
        (versions("StringEqualsIfExists", "v1") | {"Action": "s3:GetObject*"}, "inbound", "exact-keys"),
        (PINNED | {"Action": "s3:GetObjectVersionTagging"}, "inbound", "exact-keys"),
        (allow("S3:getobject", "acme-data/in/a"), "inbound", "exact-keys"),
        (allow("s3:GetObject", "acme-data/in/?"), "inbound", "open"),
        (allow("s3:ListBucket", "acme-data"), "inbound", "none"),
        (allow("s3:ListAllMyBuckets"), "inbound", "none"),
        (WRITE, "outbound", "none"),
        (allow("s3:DeleteObject", "acme-out/a"), "outbound", "none"),
        (allow("s3:PutObjectAnnotation", "acme-out/a"), "outbound", "none"),
        (allow("s3:UpdateObjectEncryption", "acme-out/a"), "outbound", "none"),
        (allow("s3:*Object", "acme-out/*"), "two-way", "open"),
        (
            {"Effect": "Allow", "NotAction": "iam:*", "NotResource": "arn:aws:s3:::secret/*"},
            "two-way",
            "open",
        ),
    ],
)
def test_a_grant_gives_its_verdict(diode, statement, verdict, read_scope):
    subject = behind_the_endpoint(diode, statement, status=int(verdict != "contained"))
    assert (subject["verdict"], subject["read_scope"]) == (verdict, read_scope)
    assert all(one["certain"] for one in subject["capabilities"])


def test_contained_needs_an_endpoint_that_is_the_only_route(diode):
    role, endpoint = flags(diode, {"identity": policy(PINNED), "endpoint": CLOSED_ENDPOINT})
    for arguments in [[role], [role, "--only-route"], [role, endpoint]]:
        (subject,) = audit(diode, *WORLD, *arguments, status=3)["subjects"]
        assert subject["verdict"] == "unknown" and subject["doubts"]
    assert audit(diode, *WORLD, role, endpoint, "--only-route", status=0)["verdict"] == "contained"


def test_a_read_of_a_strangers_bucket_is_two_way(diode):
    only_the_role = policy(allow("s3:*", Principal="*", Condition={"ArnEquals": {"aws:PrincipalArn": ROLE}}))
    subject = role_under(diode, identity=policy(allow("s3:GetObject", "acme-data*")), endpoint=only_the_role)
    found = capabilities(subject)["role", "outside", "read"]
    assert subject["verdict"] == "two-way" and found["outbound"]
    assert found["witness"]["resource"].split("/")[0] != "arn:aws:s3:::acme-data"
    # Even a request that S3 denies is in the stranger's log.
    subject = role_under(diode, identity=policy(PINNED), endpoint=only_the_role)
    assert subject["verdict"] == "unknown" and "aws:ResourceAccount" in subject["doubts"][0]


def test_an_endpoint_that_passes_another_accounts_credentials_is_in_doubt(diode):
    only_our_buckets = allow(
        "s3:*", Principal="*", Condition={"StringEquals": {"aws:ResourceAccount": ACCOUNT}}
    )
    subject = role_under(diode, identity=policy(PINNED), endpoint=policy(only_our_buckets), status=3)
    assert "CloudTrail" in subject["doubts"][0]


def test_a_bucket_that_leaves_it_to_access_points_is_in_doubt(diode):
    own = {"StringEquals": {"s3:DataAccessPointAccount": ACCOUNT}}
    bucket = policy(allow("s3:*", ["acme-data", "acme-data/*"], Principal="*", Condition=own))
    subject = behind_the_endpoint(diode, allow("logs:*"), bucket=bucket, status=3)
    assert "access points" in subject["doubts"][0]
    only_the_bucket = policy(CLOSED_ENDPOINT["Statement"][0] | {"Resource": "arn:aws:s3:::acme-data/*"})
    role_under(diode, identity=policy(PINNED), bucket=bucket, endpoint=only_the_bucket, status=0)


def test_it_finds_the_one_key_that_many_denies_leave(diode):
    key = "acme-out/" + "ab" * 20
    denies = [deny("s3:PutObject", f"acme-out/{'?' * length}") for length in range(1, 40)]
    denies += [deny("s3:PutObject", [f"acme-out/{'?' * 41}*", "acme-out/b*", "*aa*", "*bb*"])]
    others = {"Effect": "Deny", "Action": "s3:*", "NotResource": f"arn:aws:s3:::{key[:-6]}*bab?b"}
    found = capabilities(behind_the_endpoint(diode, WRITE, *denies, others))["role", "account", "write"]
    assert found["certain"] and found["witness"]["resource"].startswith(f"arn:aws:s3:::{key[:-6]}")
    closing = deny("s3:PutObject", "acme-out/a*b")
    assert behind_the_endpoint(diode, WRITE, *denies, others, closing)["verdict"] == "contained"


@pytest.mark.parametrize("layer", ["boundary", "scp", "rcp", "bucket"])
def test_each_layer_can_close_a_channel(diode, layer):
    write = allow("s3:PutObject", "acme-data/*")
    closing = (
        policy(allow("s3:Get*"))
        if layer in ("boundary", "scp")
        else policy(write | {"Effect": "Deny", "Principal": "*"})
    )
    assert behind_the_endpoint(diode, write)["verdict"] == "outbound"
    assert behind_the_endpoint(diode, write, **{layer: closing})["verdict"] == "contained"


def test_a_bucket_policy_grants_by_itself(diode):
    grant = policy(allow("s3:PutObject", "acme-data/drop/*", Principal={"AWS": ROLE}))
    (found,) = behind_the_endpoint(diode, allow("logs:*"), bucket=grant)["capabilities"]
    assert [(one["layer"], one["file"]) for one in found["statements"]] == [
        ("bucket", "bucket.json"),
        ("endpoint", "endpoint.json"),
    ]


@pytest.mark.parametrize(
    "condition, reason",
    [
        ({"StringSoundsLike": {"s3:prefix": "a"}}, "StringSoundsLike"),
        ({"StringEquals": {"aws:PrincipalTag/team": "a"}}, "aws:PrincipalTag/team"),
        ({"StringEquals": {"aws:SourceVpce": "vpce-1"}}, "aws:SourceVpce"),
        ({"StringEquals": {"aws:NotYetInvented": "a"}}, "aws:NotYetInvented"),
        ({"StringEquals": {"aws:ResourceAccount": "<my-account>"}}, "<my-account>"),
    ],
)
def test_what_cannot_be_decided_makes_an_allow_possible_and_a_deny_ineffective(diode, condition, reason):
    for statements in [WRITE | {"Condition": condition}], [WRITE, deny("s3:*", Condition=condition)]:
        (found,) = behind_the_endpoint(diode, *statements, status=1)["capabilities"]
        assert not found["certain"] and reason in found["reasons"][0]


def test_a_key_that_the_code_chooses_protects_nothing(diode):
    condition = {"StringLike": {"aws:UserAgent": "our-tool/*"}, "StringEquals": {"s3:x-amz-acl": "private"}}
    (found,) = behind_the_endpoint(diode, WRITE | {"Condition": condition})["capabilities"]
    assert found["certain"] and found["witness"]["context"]["aws:UserAgent"].startswith("our-tool/")


def test_policies_too_tangled_to_decide_are_not_contained(diode):
    # Each Deny doubles the states, and the last closes all that is allowed.
    tangle = [deny("s3:PutObject", f"acme-out/*a{'?' * 30}{letter}") for letter in "bc"]
    closing = [deny("s3:PutObject", "acme-out/*?z")]
    subject = behind_the_endpoint(diode, allow("s3:PutObject", "acme-out/?*z"), *tangle, *closing, status=1)
    (found,) = subject["capabilities"]
    assert not found["certain"] and "too many ways" in found["reasons"][0]
    assert (
        behind_the_endpoint(diode, allow("s3:PutObject", "acme-out/?*z"), *closing)["verdict"] == "contained"
    )


def test_an_action_that_is_not_in_the_catalogue_is_a_channel(diode):
    subject = behind_the_endpoint(diode, allow("s3:TeleportObject", "acme-out/*"))
    assert subject["verdict"] == "two-way"
    assert all("not in the catalogue" in one["reasons"][0] for one in subject["capabilities"])


@pytest.mark.parametrize(
    "action, resource, family",
    [
        ("s3:GetObject", f"arn:aws:s3:us-east-1:{ACCOUNT}:accesspoint/in/object/*", "access-points"),
        ("s3express:CreateSession", "*", "s3express"),
        ("s3tables:GetTableData", "*", "s3tables"),
        ("s3vectors:PutVectors", "*", "s3vectors"),
        ("s3files:*", "*", "s3files"),
        ("sts:AssumeRole", f"arn:aws:iam::{ACCOUNT}:role/other", "sts:AssumeRole"),
    ],
)
def test_a_grant_beyond_plain_buckets_rules_out_contained(diode, action, resource, family):
    subject = behind_the_endpoint(diode, allow(action, resource), status=3)
    assert [one["family"] for one in subject["other_grants"]] == [family]


def test_it_names_the_prefixes_that_are_both_readable_and_writable(diode):
    reads = allow("s3:GetObject", ["acme-data/*", "acme-out/logs/*"])
    writes = allow("s3:PutObject", ["acme-data/tmp/*", "acme-data/sealed/*", "acme-out/results/*"])
    subject = behind_the_endpoint(diode, reads, writes, deny("s3:GetObject", "acme-data/sealed/*"))
    assert [one["prefix"] for one in subject["read_write_prefixes"]] == ["s3://acme-data/tmp/*"]


def test_it_says_whether_the_credentials_work_outside_the_vpc(diode):
    elsewhere = deny("s3:*", Condition={"StringNotEquals": {"aws:SourceVpce": "vpce-1"}})
    for statements, works in ([WRITE], True), ([WRITE, elsewhere], False):
        subject = role_under(
            diode, "--vpc-endpoint=vpce-1", identity=policy(*statements), endpoint=CLOSED_ENDPOINT
        )
        assert subject["credentials_work_outside_vpc"] == works and subject["capabilities"][0]["certain"]


def test_an_endpoint_is_a_subject_without_a_role(diode):
    def verdict(document):
        (subject,) = audit(
            diode, "--only-route", "--account", ACCOUNT, *flags(diode, {"endpoint": document})
        )["subjects"]
        assert subject["kind"] == "endpoint"
        return subject["verdict"]

    unsigned_pass = {"StringEqualsIfExists": {"aws:PrincipalOrgID": "o-acme000001"}}
    assert (
        verdict(OPEN) == verdict(policy(allow("s3:*", Principal="*", Condition=unsigned_pass))) == "two-way"
    )
    assert verdict(CLOSED_ENDPOINT) == "unknown"
    assert verdict(policy(deny("*", Principal="*"))) == "contained"
