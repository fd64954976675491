"""The policies that `s3diode harden` writes, as iam-simulate and the audit see them."""

import hashlib
import json
import re

import boto3
import botocore.config
import pytest
from iam import ACCOUNT, ORACLE, ROLE, allow, answers, audit, capabilities, policy
from support import KEY, SECRET
from support.s3 import needs_minio

ENDPOINT, STRANGER = "vpce-0123456789abcdef0", "777788889999"
HOST = f"arn:aws:iam::{ACCOUNT}:role/host"
PLACES = ["--in=s3://acme-data/inputs/", "--out=s3://acme-out/{run}/results/"]
UPDATE = "--update=s3://acme-data/table/"
UPDATE_RIGHTS = ["GetObject", "PutObject", "AbortMultipartUpload", "DeleteObject"]


def harden(diode, *flags):
    summary = diode.json("harden", "--role", ROLE, *flags)
    files = diode.files("hardened")
    assert sorted(summary["files"]) == sorted(f"hardened/{name}" for name in files)
    return summary, {name[:-5]: json.loads(text) for name, text in files.items() if name.endswith(".json")}


def ask(layers, action, path, caller=ROLE, owner=ACCOUNT, **keys):
    context = {"aws:PrincipalArn": caller, "aws:ResourceAccount": owner, "aws:SourceVpce": ENDPOINT}
    context |= {name.replace("_", ":"): value for name, value in keys.items()}
    case = {"caller": caller, "action": f"s3:{action}", "resource": f"arn:aws:s3:::{path}", "owner": owner}
    others = {"bucket": [policy(allow("s3:*", Principal="*"))]} if owner != ACCOUNT else {}
    return {"identity": [policy(allow("*"))], **others, **layers, **case, "context": context}


def check(allowed, denied):
    assert answers(ORACLE, allowed + denied) == ["yes"] * len(allowed) + ["no"] * len(denied)


def lock(diode, names, version):
    """Of a bucket on AWS, where versions have 32 characters."""
    for name in names:
        diode.write(f"data/{name}")
    diode("freeze", "--in=./data", "--lock=lock")
    document = json.loads((diode.cwd / "lock").read_text())
    (place,) = document["inputs"]
    place["from"] = "s3://acme-data/inputs/"
    for one in place["objects"]:
        one["version_id"] = version(one["name"])
    diode.write("lock", json.dumps(document))
    return "--lock=lock"


def version_of(name):
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def test_each_layer_alone_allows_the_work_and_nothing_else(diode):
    summary, written = harden(diode, *PLACES, "--vpc-endpoint", ENDPOINT)
    role, endpoint = {"identity": [written["role"]]}, {"endpoint": [written["endpoint"]]}
    allowed, denied = [], []
    for data, out in [
        (role, role),
        (endpoint, endpoint),
        [{"bucket": [written[f"bucket-acme-{name}"]]} for name in ("data", "out")],
    ]:
        allowed += [
            ask(data, "GetObject", "acme-data/inputs/a"),
            ask(data, "ListBucket", "acme-data", s3_prefix="inputs/2026/"),
            ask(out, "PutObject", "acme-out/1/results/a"),
        ]
        denied += [
            ask(data, "GetObject", "acme-data/secret"),
            ask(data, "PutObject", "acme-data/inputs/a"),
            ask(data, "GetObjectTagging", "acme-data/inputs/a"),
            ask(data, "ListBucket", "acme-data", s3_prefix="secret/"),
            ask(data, "ListBucket", "acme-data"),
            ask(out, "GetObject", "acme-out/1/results/a"),
            ask(out, "PutObject", "acme-out/a"),
            ask(out, "ListBucket", "acme-out"),
        ]
    denied += [
        ask(layers, "PutObject", "acme-out/1/results/a", owner=STRANGER) for layers in (role, endpoint)
    ]
    denied += [ask(endpoint, "PutObject", "acme-out/1/results/a", caller=ROLE + "2")]
    denied += [ask(role, "PutObject", "acme-out/1/results/a", aws_SourceVpce="vpce-2")]
    check(allowed, denied)

    (subject,) = summary["audit"]["subjects"]
    assert subject["verdict"] == "two-way" and not subject["read_write_prefixes"]
    assert subject["credentials_work_outside_vpc"] is False
    assert [line.split(":")[0] for line in summary["still_open"]] == ["in", "out"]


def test_the_hosts_policy_is_what_a_run_needs(diode):
    host = {"identity": [harden(diode, *PLACES)[1]["host"]]}
    needed = [ask(host, action, "acme-data/inputs/a") for action in ("GetObject", "GetObjectVersion")]
    needed += [
        ask(host, action, "acme-out/1/results/a")
        for action in ("PutObject", "GetObject", "AbortMultipartUpload")
    ]
    needed += [ask(host, "ListBucket", "acme-data", s3_prefix="inputs/")]
    assert answers(ORACLE, [*needed, ask(host, "PutObject", "acme-data/inputs/a")]) == ["yes"] * 6 + ["no"]


def test_the_host_lists_its_outputs_and_nothing_beside_them(diode):
    places = [PLACES[1], "--out=s3://acme-out/one.csv", "--out=s3://whole/"]
    host = {"identity": [harden(diode, *places)[1]["host"]]}
    allowed = [ask(host, "ListBucket", "acme-out", s3_prefix=prefix) for prefix in ("1/results/", "one.csv")]
    allowed += [ask(host, "ListBucket", "whole")]
    denied = [ask(host, "ListBucket", "acme-out", s3_prefix=prefix) for prefix in ("", "1/", "one.csv.bak")]
    denied += [
        ask(host, "ListBucket", "whole", owner=STRANGER),
        ask(host, "DeleteObject", "acme-out/1/results/a"),
    ]
    check(allowed, denied)


def test_the_host_may_update_a_place_and_nothing_beside_it(diode):
    _, written = harden(diode, UPDATE, "--vpc-endpoint", ENDPOINT)
    layers = {"identity": [written["host"]], "bucket": [written["bucket-acme-data"]]}

    def host(action, path, **keys):
        return ask(layers, action, path, caller=HOST, aws_SourceVpce="vpce-2", **keys)

    allowed = [host(action, "acme-data/table/a") for action in UPDATE_RIGHTS]
    allowed += [host("ListBucket", "acme-data", s3_prefix="table/")]
    denied = [host(action, "acme-data/table2/a") for action in UPDATE_RIGHTS]
    denied += [
        host(action, "acme-data/table/a")
        for action in ("GetObjectVersion", "DeleteObjectVersion", "PutObjectAcl", "PutObjectTagging")
    ]
    denied += [
        host("ListBucket", "acme-data", s3_prefix="table"),
        host("DeleteObject", "acme-data/table/a", owner=STRANGER),
    ]
    check(allowed, denied)


@pytest.mark.parametrize(
    "others, verdict",
    [([], "contained"), (["--in=s3://acme-data/"], "inbound"), (["--out=s3://acme-data/{run}/"], "outbound")],
)
def test_each_layer_alone_keeps_the_role_from_an_updated_place(diode, others, verdict):
    summary, written = harden(diode, UPDATE, *others)
    each_layer = [
        {"identity": [written["role"], policy(allow("*"))]},
        {"endpoint": [written["endpoint"]]},
        {"bucket": [written["bucket-acme-data"]]},
    ]
    actions = [*UPDATE_RIGHTS, "GetObjectVersion"]
    check([], [ask(layers, action, "acme-data/table/a") for layers in each_layer for action in actions])
    # AWS refuses a policy with an empty list.
    assert "[]" not in json.dumps(written)

    (subject,) = summary["audit"]["subjects"]
    assert subject["verdict"] == verdict and not subject["read_write_prefixes"]
    assert summary["host_only"] == ["s3://acme-data/table/"]
    text = diode("harden", "--role", ROLE, UPDATE, *others).stdout
    assert "a role that cannot read or write:\n  - s3://acme-data/table/" in text
    assert "only `s3diode run` can update s3://acme-data/table/ safely" in text


def test_an_updated_place_in_a_lock_is_not_an_input_of_the_role(diode):
    locked = lock(diode, ["a"], version_of)
    _, written = harden(diode, locked, "--update=s3://acme-data/inputs/")
    role = {"identity": [written["role"]]}
    host = {"identity": [written["host"]]}
    pinned = {"action": "GetObjectVersion", "path": "acme-data/inputs/a", "s3_VersionId": version_of("a")}
    check([ask(host, **pinned), ask(host, "DeleteObject", "acme-data/inputs/a")], [ask(role, **pinned)])
    assert (
        "it lacks s3://acme-data/table/" in diode("harden", "--role", ROLE, locked, UPDATE, status=2).stderr
    )


def test_only_the_host_gets_the_key_of_an_updated_place(diode):
    update = f'[[update]]\nto = "s3://theirs/t/"\nkms_key = "alias/t"\nexpected_owner = "{STRANGER}"'
    diode.write("s3diode.toml", update)
    _, written = harden(diode, "--config=s3diode.toml")
    assert [name for name, document in written.items() if "kms:" in json.dumps(document)] == ["host"]
    assert {one["Effect"] for one in written["bucket-theirs"]["Statement"]} == {"Deny"}
    host = {"identity": [written["host"]]}
    check([ask(host, "PutObject", "theirs/t/a", owner=STRANGER)], [ask(host, "PutObject", "theirs/t/a")])


@pytest.mark.parametrize(
    "flag, cause",
    [
        ("--in=s3://acme-data/table/a/", "inside the updated place"),
        ("--in=s3://acme-data/table/", "inside the updated place"),
        ("--out=s3://acme-data/table/{run}/", "overlaps the output"),
        ("--out=s3://acme-data/", "overlaps the output"),
        ("--update=s3://acme-out/{run}/", "nothing to update"),
    ],
)
def test_an_update_that_a_run_would_refuse_gets_no_policy(diode, flag, cause):
    assert cause in diode("harden", "--role", ROLE, UPDATE, flag, status=2).stderr
    assert not (diode.cwd / "hardened").exists()


def credentials_under(document, endpoint):
    """Temporary ones of the test's MinIO, which allow only what this policy does."""
    for statement in document["Statement"]:
        # MinIO has no accounts.
        conditions = statement.pop("Condition")
        assert list(conditions.pop("StringEquals")) == ["aws:ResourceAccount"]
        if conditions:
            statement["Condition"] = conditions
    sts = boto3.client(
        "sts",
        endpoint_url=endpoint,
        region_name="us-east-1",
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        config=botocore.config.Config(proxies={}),
    )
    granted = sts.assume_role(RoleArn=HOST, RoleSessionName="host", Policy=json.dumps(document))[
        "Credentials"
    ]
    return {
        "AWS_ACCESS_KEY_ID": granted["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": granted["SecretAccessKey"],
        "AWS_SESSION_TOKEN": granted["SessionToken"],
    }


@needs_minio
def test_a_real_run_needs_no_more_than_the_hosts_policy(diode, bucket, endpoint):
    for key in "in/a", "table/replaced", "table/deleted":
        bucket.put(key, b"old")
    places = [f"--in={bucket}/in/", f"--out={bucket}/out/", f"--update={bucket}/table/"]
    diode.env |= credentials_under(harden(diode, *places)[1]["host"], endpoint)
    code = f"""
        assert s3("GET", "{bucket.name}?list-type=2&prefix=out/").status == 200
        for key in "out/a", "table/added", "table/replaced":
            put("{bucket.name}/" + key, b"new")
        assert s3("DELETE", "{bucket.name}/table/deleted").status == 204
    """
    diode.run(*places, code=code)
    assert bucket.contents() == {
        "in/a": b"old",
        "out/a": b"new",
        "table/added": b"new",
        "table/replaced": b"new",
    }
    assert "s3:ListBucket" in diode.run(f"--in={bucket}/", status=125).stderr


@needs_minio
def test_a_lock_of_versions_is_contained_and_one_without_is_not(diode, bucket):
    for verdict, scope in ("inbound", "exact-keys"), ("contained", "version-pinned"):
        bucket.put("in/a", verdict.encode())
        diode("freeze", "--in", f"{bucket}/in/", "--lock=lock")
        summary, _ = harden(diode, "--lock=lock")
        (subject,) = summary["audit"]["subjects"]
        assert (subject["verdict"], subject["read_scope"]) == (verdict, scope)
        assert bool(summary["still_open"]) == (verdict != "contained")
        bucket.s3.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})


@pytest.mark.parametrize("count, verdict", [(200, "contained"), (1200, "contained"), (2500, "inbound")])
def test_a_large_lock_stays_within_the_limits_and_says_what_it_gave_up(diode, count, verdict):
    names = [f"part-{number:05}.parquet" for number in range(count)]
    summary, written = harden(diode, lock(diode, names, version_of))
    roles = [document for name, document in written.items() if name.startswith("role")]
    assert len(roles) <= 10 and all(len(json.dumps(one, separators=",:")) <= 6144 for one in roles)
    assert len(diode.files("hardened")["endpoint.json"]) <= 20480
    assert summary["audit"]["verdict"] == verdict
    assert any("too large" in note for note in summary["notes"]) == (count > 200)
    layers = {"identity": roles, "endpoint": [written["endpoint"]], "bucket": [written["bucket-acme-data"]]}
    reads = [
        ask(layers, "GetObjectVersion", f"acme-data/inputs/{name}", s3_VersionId=version_of(name))
        for name in names[::99] + names[-1:]
    ]
    assert set(answers(ORACLE, reads)) == {"yes"}


def test_a_key_is_never_a_pattern_or_terraform_code(diode):
    summary, written = harden(
        diode, lock(diode, ["*", "${file(x)}", '%{if}"\nPOLICY', "ü<"], lambda name: None)
    )
    assert summary["audit"]["subjects"][0]["read_scope"] == "exact-keys"
    module = diode.files("hardened")["s3diode.tf"].decode()
    assert module.isascii() and not re.search(r"(?<!\$)\$\{|%\{", module)
    documents = [
        json.loads(text.replace("$${", "${"))
        for text in re.findall(r"<<-POLICY\n(.*?)\n  POLICY\n", module, re.DOTALL)
    ]
    assert sorted(map(json.dumps, documents)) == sorted(map(json.dumps, written.values()))


def template_in(diode):
    text = diode.files("hardened")["s3diode.template"].decode()
    template = json.loads(text)
    documents = [one["Properties"]["PolicyDocument"] for one in template["Resources"].values()]
    return text, template, [json.loads(one) if isinstance(one, str) else one for one in documents]


def same_policies(some, others):
    return sorted(map(json.dumps, some)) == sorted(map(json.dumps, others))


@pytest.mark.parametrize("count", [0, 3, 1400])
def test_the_audit_reads_the_template_back_and_finds_the_same(diode, count):
    places = [lock(diode, [f"part-{number}" for number in range(count)], version_of)] if count else PLACES
    summary, written = harden(diode, *places)
    text, template, documents = template_in(diode)
    assert same_policies(documents, written.values())
    assert any("--s3-bucket" in note for note in summary["notes"]) == (len(text) > 51200) == (count == 1400)
    attached = {name for name, one in template["Resources"].items() if "Roles" in one["Properties"]}
    assert attached and all(name.startswith("RolePolicy") for name in attached)

    report = audit(
        diode,
        "hardened/s3diode.template",
        f"--role={ROLE}",
        "--only-route",
        role={"RoleDetailList": [{"Arn": ROLE}]},
    )
    (read_back,) = report["subjects"]
    (expected,) = summary["audit"]["subjects"]
    assert read_back["verdict"] == expected["verdict"] == ("contained" if count else "two-way")
    assert read_back["read_scope"] == expected["read_scope"]
    assert capabilities(read_back).keys() == capabilities(expected).keys()


def test_the_template_leaves_out_what_cloudformation_cannot_change(diode):
    diode.write("s3diode.toml", f'[[input]]\nfrom = "s3://theirs/a"\nexpected_owner = "{STRANGER}"')
    buckets = ["--in=s3://acme-data/", "--out=s3://acme.data/"]
    summary, written = harden(diode, "--config=s3diode.toml", *buckets, "--vpc-endpoint", ENDPOINT)
    names = ["role", "host", "bucket-acme-data", "bucket-acme.data"]
    assert same_policies(template_in(diode)[2], [written[name] for name in names])
    assert any(f"modify-vpc-endpoint --vpc-endpoint-id {ENDPOINT}" in note for note in summary["notes"])


def test_a_key_is_never_a_dynamic_reference_of_cloudformation(diode):
    keys = ["{{resolve:secretsmanager:a}}", "{{{resolve:ssm:a}}", "${AWS::Region}", "ü😀"]
    _, written = harden(diode, lock(diode, keys, lambda name: None))
    text, _, documents = template_in(diode)
    assert text.isascii() and "{{" not in text
    assert same_policies(documents, written.values())


def test_reads_and_writes_are_kept_apart(diode):
    summary, _ = harden(diode, "--in=s3://acme-data/", "--out=s3://acme-data/out/")
    assert summary["audit"]["subjects"][0]["read_write_prefixes"] == []
    refused = diode("harden", "--role", ROLE, "--in=s3://acme-data/a/b/", "--out=s3://acme-data/a/", status=2)
    assert "inside the output" in refused.stderr


def test_another_accounts_bucket_is_a_channel_that_no_policy_closes(diode):
    diode.write("s3diode.toml", f'[[input]]\nfrom = "s3://theirs/a"\nexpected_owner = "{STRANGER}"')
    text = diode("harden", "--role", ROLE, "--config=s3diode.toml").stdout
    assert "verdict: two-way" in text and "reads each request in its log" in text


def test_it_replaces_its_own_files_and_no_others(diode):
    harden(diode, *PLACES)
    assert "bucket-acme-out" not in harden(diode, PLACES[0])[1]
    diode.write("hardened/role.json", "mine")
    assert "did not write" in diode("harden", "--role", ROLE, *PLACES, status=2).stderr
    assert diode.files("hardened")["role.json"] == b"mine"
