"""A stage that may share a bucket with another place is refused before any request."""

import pytest
from support.s3 import needs_minio

STAGE = "--stage=s3://private/stage/"
ALIAS = "data-hrzrlukc5m36ft7okagglf3gmwluquse1b-s3alias"


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--in=s3://private/in/", STAGE], "shares its bucket with s3://private/in/"),
        (["--in=s3://PRIVATE/in/::s3://other/", STAGE], "shares its bucket"),
        (["--in=s3://data/", "--out=s3://private/out/", STAGE], "shares its bucket"),
        (["--update=s3://private/table/", STAGE], "shares its bucket"),
        ([f"--in=s3://{ALIAS}/in/", STAGE], "could lead to the stage's bucket"),
        (["--in=s3://data/", f"--stage=s3://{ALIAS}/"], "it is an access point"),
        (["--in=s3://data/", "--stage=s3://fast--use1-az4--x-s3/"], "directory bucket"),
    ],
)
def test_a_stage_that_may_share_a_bucket_is_refused(diode, proxy, flags, cause):
    assert cause in diode.run(*flags, status=125).stderr
    assert proxy.take() == []


def test_the_same_name_on_another_endpoint_is_refused(diode, proxy, endpoint):
    diode.write("c.toml", f'[[input]]\nfrom = "s3://private/in/"\nendpoint = "{endpoint}"')
    assert "shares its bucket" in diode.run("--config=c.toml", STAGE, status=125).stderr
    assert proxy.take() == []


def test_different_owners_show_that_an_access_point_is_another_bucket(diode):
    for owner, status in ("111122223333", 2), ("444455556666", 0):
        diode.write(
            "c.toml",
            '[stage]\nto = "s3://private/"\nexpected_owner = "111122223333"\n'
            f'[[input]]\nfrom = "s3://{ALIAS}/"\nexpected_owner = "{owner}"',
        )
        roles = [f"--{flag}=arn:aws:iam::111122223333:role/{flag}" for flag in ("role", "host-role")]
        done = diode("harden", "--config=c.toml", *roles, status=status)
        assert ("access point" in done.stderr) == bool(status)


@needs_minio
def test_the_inputs_of_a_lock_count_and_the_codes_own_names_do_not(diode, bucket, stage, proxy):
    bucket.put("in/a", b"a")
    diode("freeze", f"--in={bucket}/in/::{stage}/", stage.flag, "--lock=lock")
    proxy.take()
    assert "shares its bucket" in diode.run("--lock=lock", f"--stage={bucket}/stage/", status=125).stderr
    assert proxy.take() == []
    diode.run("--lock=lock", stage.flag)
