"""harden's policies for directory buckets, as iam-simulate sees them.

The action, its resource and the key s3express:SessionMode are those of CreateSession in botocore's model.
"""

import json

import pytest
from iam import ACCOUNT, ROLE, allow, policy
from test_harden import HOST, STRANGER, ask, check, harden

DATA, OUT, LAKE = (f"{name}--use1-az4--x-s3" for name in ("data", "out", "lake"))
PLACES = [f"--in=s3://{DATA}/in/", f"--out=s3://{OUT}/out/", f"--update=s3://{LAKE}/t/"]


def session(layers, bucket, mode, caller=ROLE, owner=ACCOUNT):
    case = ask(layers, "", "", caller, owner, s3express_SessionMode=mode)
    resource = f"arn:aws:s3express:us-east-1:{owner}:bucket/{bucket}"
    return case | {"action": "s3express:CreateSession", "resource": resource}


def test_each_layer_alone_gives_the_role_the_narrowest_session(diode):
    _, written = harden(diode, *PLACES)
    allowed, denied = [], []
    for data, out, lake in [
        [{"identity": [written["role"]]}] * 3,
        [{"endpoint": [written["endpoint-s3express"]]}] * 3,
        [{"bucket": [written[f"bucket-{name}"]]} for name in (DATA, OUT, LAKE)],
    ]:
        allowed += [session(data, DATA, "ReadOnly"), session(out, OUT, "ReadWrite")]
        denied += [session(data, DATA, "ReadWrite"), session(lake, LAKE, "ReadOnly")]
    denied.append(session({"identity": [written["role"]]}, DATA, "ReadOnly", owner=STRANGER))
    check(allowed, denied)
    assert "arn:aws:s3:::" not in json.dumps(written)


def test_the_host_writes_only_where_it_releases(diode):
    _, written = harden(diode, *PLACES)

    def as_host(bucket, mode):
        layers = {"identity": [written["host"]], "bucket": [written[f"bucket-{bucket}"]]}
        return session(layers, bucket, mode, caller=HOST)

    allowed = [as_host(DATA, "ReadOnly"), as_host(OUT, "ReadWrite"), as_host(LAKE, "ReadWrite")]
    check(allowed, [as_host(DATA, "ReadWrite")])


@pytest.mark.parametrize(("flag", "channel"), [("--in", "in: "), ("--out", "both ways: ")])
def test_it_says_what_a_session_leaves_open(diode, flag, channel):
    summary, _ = harden(diode, f"{flag}=s3://{DATA}/x/")
    [still_open] = summary["still_open"]
    assert still_open.startswith(channel) and DATA in still_open
    assert any("cannot be narrowed to a prefix" in note for note in summary["notes"])
    assert summary["audit"]["verdict"] == "unknown"


def test_an_updated_place_keeps_the_role_out_of_its_whole_bucket(diode):
    summary, written = harden(diode, f"--in=s3://{LAKE}/in/", f"--update=s3://{LAKE}/t/")
    check([], [session({"identity": [written["role"], policy(allow("*"))]}, LAKE, "ReadOnly")])
    assert any("move those to another bucket" in note for note in summary["notes"])


def test_another_accounts_bucket_gets_a_grant(diode):
    config = diode.write("c.toml", f"[[input]]\nfrom = 's3://{DATA}/'\nexpected_owner = '{STRANGER}'")
    summary, written = harden(diode, f"--config={config}")
    layers = {"identity": [written["role"]], "bucket": [written[f"bucket-{DATA}"]]}
    check(
        [session(layers, DATA, "ReadOnly", owner=STRANGER)],
        [session(layers, DATA, "ReadWrite", owner=STRANGER)],
    )
    assert summary["still_open"][0].startswith("both ways: ")


def test_both_kinds_of_bucket_go_together_and_no_file_is_left_over(diode):
    general = "--out=s3://acme-out/results/"
    _, written = harden(diode, PLACES[0], general)
    role = {"identity": [written["role"]]}
    check([session(role, DATA, "ReadOnly"), ask(role, "PutObject", "acme-out/results/a")], [])
    resources = json.loads(diode.files("hardened")["s3diode.template"])["Resources"].values()
    kinds = {one["Properties"].get("Bucket"): one["Type"] for one in resources}
    assert (kinds[DATA], kinds["acme-out"]) == ("AWS::S3Express::BucketPolicy", "AWS::S3::BucketPolicy")
    _, written = harden(diode, general)
    assert sorted(written) == ["bucket-acme-out", "endpoint", "host", "role"]


def test_an_access_point_of_a_directory_bucket_is_refused(diode):
    done = diode("harden", "--role", ROLE, "--in=s3://point--use1-az4--xa-s3/", status=2)
    assert "name the bucket itself" in done.stderr
