"""The policies that `s3diode harden` writes, as iam-simulate and the audit see them."""

import hashlib
import json
import re

import pytest
from iam import ACCOUNT, ORACLE, ROLE, allow, answers, policy
from support.s3 import needs_minio

ENDPOINT, STRANGER = "vpce-0123456789abcdef0", "777788889999"
PLACES = ["--in=s3://acme-data/inputs/", "--out=s3://acme-out/{run}/results/"]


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
    assert answers(ORACLE, allowed + denied) == ["yes"] * len(allowed) + ["no"] * len(denied)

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
