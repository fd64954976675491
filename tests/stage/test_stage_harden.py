"""What `harden` writes for a stage, as iam-simulate and MinIO see it."""

import json

import boto3
import botocore.config
import pytest
from iam import ACCOUNT, ORACLE, ROLE, allow, answers, policy
from support import KEY, SECRET
from support.s3 import keys, needs_minio

HOST, ADMIN, OTHER = (f"arn:aws:iam::{ACCOUNT}:role/{name}" for name in ("host", "admin", "other"))
OUTSIDER = "arn:aws:iam::444455556666:role/host"
ROLES = [f"--role={ROLE}", f"--host-role={HOST}"]
PLACES = ["--in=s3://acme-data/in/", "--out=s3://acme-out/", "--stage=s3://private/stage/"]
COPY, STAGE_KEY = "private/stage/copies/a", "private/stage/s3diode-stage-key"


def harden(diode, *flags):
    diode("harden", *ROLES, *flags)
    files = diode.files("hardened")
    return {name[:-5]: json.loads(text) for name, text in files.items() if name.endswith(".json")}


def ask(layers, caller, action, path, has_tls=True):
    context = {
        "aws:PrincipalArn": caller,
        "aws:PrincipalAccount": caller.split(":")[4],
        "aws:ResourceAccount": ACCOUNT,
        "aws:SecureTransport": json.dumps(has_tls),
    }
    case = {"caller": caller, "action": f"s3:{action}", "resource": f"arn:aws:s3:::{path}", "owner": ACCOUNT}
    return {"identity": [policy(allow("*"))], **layers, **case, "context": context}


def test_only_the_host_can_use_the_stage_and_administrators_can_change_its_policy(diode):
    written = harden(diode, *PLACES, f"--admin-role={ADMIN}")
    # The statements are added to a policy that lets everyone in.
    public = allow("s3:*", ["private", "private/*"], Principal="*")
    bucket = {"bucket": [policy(public, *written["bucket-private"]["Statement"])]}
    host = {"identity": [written["host"]]}
    uses = [("GetObject", COPY), ("PutObject", COPY), ("DeleteObject", COPY), ("ListBucket", "private")]
    allowed = [ask(layers, HOST, *use) for use in uses for layers in (bucket, host)]
    allowed += [
        ask(host, HOST, "GetBucketPolicy", "private"),
        ask(bucket, ADMIN, "ListBucket", "private"),
        ask(bucket, OTHER, "PutBucketPolicy", "private"),
        ask(bucket, OTHER, "GetObject", "private/other-data"),
    ]
    denied = [ask(bucket, caller, *use) for use in uses for caller in (ROLE, OTHER, OUTSIDER)]
    for layers in {"identity": [written["role"]]}, {"endpoint": [written["endpoint"]]}:
        denied += [ask(layers, ROLE, *use) for use in uses]
    denied += [
        ask(bucket, HOST, "GetObject", COPY, has_tls=False),
        ask(bucket, ADMIN, "GetObject", COPY),
        ask(bucket, ROLE, "PutBucketPolicy", "private"),
        ask(bucket, OUTSIDER, "PutBucketPolicy", "private"),
        ask(host, HOST, "DeleteObject", STAGE_KEY),
        ask(host, HOST, "PutObject", "private/stage/other"),
        ask(host, HOST, "PutBucketPolicy", "private"),
    ]
    assert answers(ORACLE, allowed + denied) == ["yes"] * len(allowed) + ["no"] * len(denied)


def test_every_format_has_the_stage_and_a_later_run_without_it_removes_its_files(diode):
    diode.write("c.toml", '[stage]\nto = "s3://private/stage/"\nkms_key = "alias/stage"')
    written = harden(diode, "--config=c.toml")
    assert "alias/stage" in json.dumps(written["host"])
    [rule] = written["lifecycle-private"]["Rules"]
    assert (rule["Filter"], rule["Expiration"]) == ({"Prefix": "stage/copies/"}, {"Days": 30})

    files = diode.files("hardened")
    resources = json.loads(files["s3diode.template"])["Resources"]
    assert resources["BucketPolicyPrivate"]["Properties"]["PolicyDocument"] == written["bucket-private"]
    [rule] = resources["StageBucket"]["Properties"]["LifecycleConfiguration"]["Rules"]
    assert (rule["Prefix"], rule["ExpirationInDays"]) == ("stage/copies/", 30)
    for text in b'"aws_s3_bucket_policy" "s3diode_private"', b'prefix = "stage/copies/"', b"days = 30":
        assert text in files["s3diode.tf"]

    diode("harden", f"--role={ROLE}", "--in=s3://acme-data/")
    assert not any("private" in name for name in diode.files("hardened"))


@pytest.mark.parametrize(
    "flags, cause",
    [
        ([], "--host-role"),
        ([f"--host-role={ROLE}"], "the same role"),
        (["--host-role=host"], "not the ARN of a role"),
        ([f"--host-role={HOST}", "--out=s3://private/out/"], "shares its bucket"),
    ],
)
def test_a_stage_that_cannot_be_private_gets_no_policy(diode, flags, cause):
    assert cause in diode("harden", f"--role={ROLE}", *PLACES, *flags, status=2).stderr
    assert not (diode.cwd / "hardened").exists()


@needs_minio
def test_a_run_and_gc_need_no_more_than_the_hosts_policy(diode, bucket, stage, endpoint):
    bucket.put("in/a", b"input", Tagging="a=b")
    places = [f"--in={bucket}/in/", stage.flag]
    written = harden(diode, *places)
    lifecycle = written[f"lifecycle-{stage.name}"]
    stage.s3.put_bucket_lifecycle_configuration(Bucket=stage.name, LifecycleConfiguration=lifecycle)

    for statement in written["host"]["Statement"]:
        # MinIO has no accounts, and takes s3:GetBucketPolicy as the right to read an ACL.
        del statement["Condition"]["StringEquals"]
        statement["Action"] = [action for action in statement["Action"] if action != "s3:GetBucketAcl"]
        if not statement["Condition"]:
            del statement["Condition"]
    options = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "endpoint_url": endpoint}
    sts = boto3.client("sts", "us-east-1", config=botocore.config.Config(proxies={}), **options)
    granted = sts.assume_role(RoleArn=HOST, RoleSessionName="host", Policy=json.dumps(written["host"]))
    diode.env["AWS_ACCESS_KEY_ID"] = granted["Credentials"]["AccessKeyId"]
    diode.env["AWS_SECRET_ACCESS_KEY"] = granted["Credentials"]["SecretAccessKey"]
    diode.env["AWS_SESSION_TOKEN"] = granted["Credentials"]["SessionToken"]

    assert diode.run(*places, code=f"print(s3('GET', '{bucket.name}/in/a').body)").stdout == "b'input'\n"
    assert diode.receipt["inputs"]["stage"]["policy"] == "none"
    [copy] = stage.copies()
    assert "Expiration" in stage.get(copy)
    assert "Expiration" not in stage.get("stage/s3diode-stage-key")

    diode("gc", stage.flag, "--keep-copies=0s")
    assert keys(stage.s3, stage.name) == ["stage/s3diode-stage-key"]
    assert "403" in diode.run(f"--in={bucket}/in/", f"--stage={stage}/other/", status=125).stderr
