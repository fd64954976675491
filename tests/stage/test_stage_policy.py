"""A freeze refuses a stage that is open.

MinIO takes few of AWS's policies and has no ACLs, so the proxy gives those. Its answers follow
GetBucketPolicy and GetBucketAcl in botocore's model of S3.
"""

import json

import pytest
from iam import ACCOUNT, allow, deny, policy
from support.proxy import Response, error
from support.s3 import needs_minio
from support.stage import sent_to

pytestmark = needs_minio

OTHER = "444455556666"
HOST = f"arn:aws:iam::{ACCOUNT}:role/host"
GROUPS = "http://acs.amazonaws.com/groups/global"
WHOLE = ["BUCKET", "BUCKET/*"]


def answer(proxy, query, response):
    """Has the proxy answer each request for this subresource of a bucket."""
    if isinstance(response, str):
        response = Response(200, {"content-length": str(len(response))}, response.encode())
    proxy.tamper = lambda request: response if f"?{query}" in request.target else None


def acl(grantee, permission):
    kind = "Group" if "<URI>" in grantee else "CanonicalUser"
    return (
        "<AccessControlPolicy><Owner><ID>own</ID></Owner><AccessControlList><Grant>"
        f'<Grantee xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:type="{kind}">{grantee}'
        f"</Grantee><Permission>{permission}</Permission></Grant></AccessControlList></AccessControlPolicy>"
    )


@pytest.fixture
def finding(diode, bucket, stage):
    """What `explain` finds, which asks as a freeze does and needs no sandbox."""
    bucket.put("in/a", b"a")

    def find(owner=ACCOUNT):
        diode.write(
            "c.toml", f'[stage]\nto = "{stage.url}"\n' + (f'expected_owner = "{owner}"' if owner else "")
        )
        found = diode.json("explain", f"--in={bucket}/in/", "--config=c.toml")["stage"]
        if found["error"]:
            assert found["error"]["code"] == "forbidden", found
            return "open"
        return found["policy"]

    return find


def test_a_stage_that_has_become_public_is_refused_before_any_write(anyone, bucket, stage, proxy):
    bucket.put("in/a", b"a")
    flags = [f"--in={bucket}/in/", stage.flag]
    anyone.run(*flags)
    assert anyone.receipt["inputs"]["stage"]["policy"] == "none"

    stage.make_public()
    bucket.put("in/b", b"b")
    proxy.take()
    for url in stage.url, f"{stage}/without-a-key/":
        done = anyone.run(f"--in={bucket}/in/", f"--stage={url}", status=125)
        assert "allows s3:GetObject to callers without credentials" in done.stderr
    assert {request.method for request in sent_to(stage, proxy.take())} == {"GET"}


def test_minios_own_form_of_a_policy_is_understood(finding, stage):
    for prefix, expected in ("public/", "private"), ("stage/copies/", "open"):
        document = policy(allow("s3:GetObject", f"{stage.name}/{prefix}*", Principal="*")) | {"ID": "mine"}
        stage.s3.put_bucket_policy(Bucket=stage.name, Policy=json.dumps(document))
        assert '"ID"' in stage.s3.get_bucket_policy(Bucket=stage.name)["Policy"]
        assert finding() == expected


def to(principal, action="s3:*", resource=WHOLE, **elements):
    return allow(
        action, resource, Principal=principal if principal == "*" else {"AWS": principal}, **elements
    )


def listing(prefix):
    return to("*", "s3:ListBucket", "BUCKET", Condition={"StringLike": {"s3:prefix": prefix}})


def only_if(operator, key, value):
    return {"Condition": {operator: {key: value}}}


POLICIES = {
    "another account": ("open", [to(OTHER, "s3:PutObject")]),
    "another account's role": ("open", [to(f"arn:aws:iam::{OTHER}:role/a", "s3:GetObjectVersion")]),
    "the own account": ("private", [to([ACCOUNT, HOST])]),
    "changing the policy": ("open", [to(OTHER, "s3:PutBucketPolicy", "BUCKET")]),
    "reading a setting": ("private", [to("*", "s3:GetBucketLocation", "BUCKET")]),
    "listing another prefix": ("private", [listing("public/*")]),
    "listing the stage": ("open", [listing("stage/copies/*")]),
    "listing above the stage": ("open", [listing("st")]),
    "all but the host": ("open", [allow("s3:*", WHOLE, NotPrincipal={"AWS": HOST})]),
    "a header": ("open", [to("*", **only_if("StringEquals", "aws:Referer", "secret"))]),
    "a network": ("open", [to("*", **only_if("StringEquals", "aws:SourceVpce", "vpce-1"))]),
    "an organisation": ("open", [to("*", **only_if("StringEquals", "aws:PrincipalOrgID", "o-1"))]),
    "a condition on the account": (
        "private",
        [to("*", **only_if("StringEquals", "aws:PrincipalAccount", ACCOUNT))],
    ),
    "a deny of all but the host": ("private", [to("*"), deny("s3:*", WHOLE, NotPrincipal={"AWS": HOST})]),
    "a deny of plain HTTP": (
        "open",
        [to("*"), deny("s3:*", WHOLE, Principal="*", **only_if("Bool", "aws:SecureTransport", "false"))],
    ),
}


def test_which_policies_are_open(finding, stage, proxy):
    found = {}
    for name, (_, statements) in POLICIES.items():
        answer(proxy, "policy", json.dumps(policy(*statements)).replace("BUCKET", stage.name))
        found[name] = finding()
    assert found == {name: expected for name, (expected, _) in POLICIES.items()}


def test_without_a_known_owner_only_a_second_account_is_surely_another(finding, stage, proxy):
    for accounts, expected in ([OTHER], "unknown"), ([ACCOUNT, OTHER], "open"):
        answer(proxy, "policy", json.dumps(policy(to(accounts))).replace("BUCKET", stage.name))
        assert finding(owner=None) == expected


def test_the_policy_that_harden_writes_passes_and_closes_an_open_one(diode, finding, stage, proxy):
    diode("harden", stage.flag, f"--host-role={HOST}", f"--role=arn:aws:iam::{ACCOUNT}:role/sandbox")
    document = json.loads(diode.files("hardened")[f"bucket-{stage.name}.json"])
    answer(proxy, "policy", json.dumps(document))
    assert finding(owner=None) == "private"
    document["Statement"].append(to("*"))
    answer(proxy, "policy", json.dumps(document).replace("BUCKET", stage.name))
    assert finding() == "private"


def test_which_acls_are_open(finding, proxy):
    for grantee, permission, expected in [
        (f"<URI>{GROUPS}/AllUsers</URI>", "READ", "open"),
        (f"<URI>{GROUPS}/AuthenticatedUsers</URI>", "WRITE", "open"),
        ("<ID>other</ID>", "WRITE_ACP", "open"),
        ("<ID>own</ID>", "FULL_CONTROL", "none"),
    ]:
        answer(proxy, "acl", acl(grantee, permission))
        assert finding() == expected


def test_a_policy_that_cannot_be_read_gives_a_notice_and_a_failure_stops_the_run(
    diode, finding, bucket, stage, proxy
):
    flags = [f"--in={bucket}/in/", stage.flag]
    answer(proxy, "policy", error(403, "AccessDenied"))
    assert f"cannot tell whether the stage {stage.url} is private" in diode.run(*flags).stderr
    assert diode.receipt["inputs"]["stage"]["policy"] == "unknown"
    for query, response in [
        ("policy", error(501, "NotImplemented")),
        ("policy", "<ListBucketResult/>"),
        ("acl", error(403, "AccessDenied")),
    ]:
        answer(proxy, query, response)
        assert finding() == "unknown"

    diode.env["AWS_MAX_ATTEMPTS"] = "1"
    answer(proxy, "policy", error(500, "InternalError"))
    assert "500" in diode.run(*flags, status=125).stderr


def test_an_action_that_aws_does_not_have_counts_as_open(finding, stage):
    """With this action, MinIO tells anyone of each read of the bucket."""
    document = policy(allow("s3:ListenBucketNotification", stage.name, Principal="*"))
    stage.s3.put_bucket_policy(Bucket=stage.name, Policy=json.dumps(document))
    assert finding() == "open"
