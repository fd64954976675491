"""The search for a table above a destination fails closed. The errors are from S3's list of error codes."""

import pytest
from support.places import commit, mutations, outcome
from support.proxy import Response, error

NEW_TABLE = f"put('new/_delta_log/{0:020}.json')"


def page(inside):
    body = f"<ListBucketResult>{inside}</ListBucketResult>".encode()
    return Response(200, {"content-length": str(len(body))}, body)


def answer_above(proxy, response):
    def tamper(request):
        if request.is_listing and "day" not in request.target:
            return response

    proxy.tamper = tamper


FAILURES = {
    "a fault": error(500, "InternalError"),
    "expired credentials": error(400, "ExpiredToken"),
    "a bad signature": error(403, "SignatureDoesNotMatch"),
    "a web proxy's refusal": Response(403, {"content-length": "2"}, b"no"),
    "no end": page("<IsTruncated>true</IsTruncated>"),
    "a foreign key": page("<IsTruncated>false</IsTruncated><Contents><Key>other</Key></Contents>"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_listing_that_fails_holds_the_run(diode, bucket, proxy, failure):
    diode.env["AWS_MAX_ATTEMPTS"] = "1"
    answer_above(proxy, FAILURES[failure])
    done = diode.run(f"--out={bucket}/t/day=1/::s3://new/", code=NEW_TABLE, status=123)
    assert f"cannot look for a table's log in {bucket}/_delta_log/" in done.stderr
    assert (outcome(diode.receipt), mutations(proxy)) == (("held", "release-failed"), [])
    answer_above(proxy, None)
    diode("runs", "release", diode.receipt["run"])
    assert list(bucket.contents()) == [commit(0, "t/day=1")]


def test_a_denied_listing_is_passed_over(diode, bucket, proxy):
    answer_above(proxy, error(403, "AccessDenied"))
    diode.run(f"--out={bucket}/t/day=1/::s3://new/", code=NEW_TABLE)
    assert list(bucket.contents()) == [commit(0, "t/day=1")]


def test_a_log_is_found_on_a_later_page(diode, bucket, proxy):
    first = page("<IsTruncated>true</IsTruncated><NextContinuationToken>2</NextContinuationToken>")
    second = page(f"<IsTruncated>false</IsTruncated><Contents><Key>{commit(3)}</Key></Contents>")

    def tamper(request):
        if "prefix=t%2F_delta_log" in request.target:
            return second if "continuation-token=2" in request.target else first

    proxy.tamper = tamper
    done = diode.run(f"--out={bucket}/t/day=1/::s3://new/", code=NEW_TABLE, status=123)
    assert "inside the one that has" in done.stderr


def test_a_local_folder_that_cannot_be_read_holds_the_run(diode):
    diode.write("lake/other")
    (diode.cwd / "lake/_delta_log").symlink_to("_delta_log")
    done = diode.run("--out=lake/day=1/::s3://new/", code=NEW_TABLE, status=123)
    assert "cannot look for a table's log in" in done.stderr
    assert not (diode.cwd / "lake/day=1/_delta_log").exists()


def test_a_closed_folder_and_a_file_with_a_logs_name_are_passed_over(anyone):
    anyone.write("lake/metadata")
    (anyone.cwd / "lake/_delta_log").mkdir(mode=0)
    anyone.run("--out=lake/day=1/::s3://new/", code=NEW_TABLE)
    (anyone.cwd / "lake/_delta_log").rmdir()
    assert list(anyone.files("lake/day=1")) == [f"_delta_log/{0:020}.json"]
