"""An upload in parts that loses a race.

botocore's model of CompleteMultipartUpload says, for If-Match and If-None-Match, that after a 409
ConditionalRequestConflict the client starts a new upload and sends each part again.
"""

import pytest
from support.places import outcome
from support.proxy import error

RACE = error(409, "ConditionalRequestConflict")
LARGE = bytes(range(256)) * (9 << 12)
WRITE_LARGE = "put('data/large', bytes(range(256)) * (9 << 12))"


def is_completion(request):
    return request.method == "POST" and "uploadId" in request.target


def answer_completions(proxy, *answers):
    """Each answer is a function of the request. Later completions reach the server."""
    left = list(answers)
    proxy.tamper = lambda request: left.pop(0)(request) if is_completion(request) and left else None


def lose(request):
    return RACE


def unfinished(bucket):
    return bucket.s3.list_multipart_uploads(Bucket=bucket.name, Prefix="data/large").get("Uploads", [])


@pytest.mark.parametrize("condition", ["if-none-match", "if-match"])
def test_the_upload_starts_anew_with_the_same_condition(prefix, proxy, condition):
    if condition == "if-match":
        prefix.change({"large": b"old"})
    answer_completions(proxy, lose, lose)
    prefix.diode.run(prefix.update, code=WRITE_LARGE)
    completions = list(filter(is_completion, proxy.requests))
    assert len({request.target for request in completions}) == 3
    assert len({request.headers[condition] for request in completions}) == 1
    assert prefix.contents() == {"large": LARGE} and unfinished(prefix.bucket) == []


def test_an_upload_that_always_loses_starts_three_times(prefix, proxy):
    answer_completions(proxy, *[lose] * 4)
    prefix.diode.run(prefix.out, code=WRITE_LARGE, status=123)
    assert len(list(filter(is_completion, proxy.requests))) == 3
    assert prefix.contents() == {} and unfinished(prefix.bucket) == []


def test_the_winners_object_is_not_taken_for_this_runs(prefix, proxy):
    def lose_to_the_same_bytes(request):
        prefix.change({"large": LARGE})
        return RACE

    answer_completions(proxy, lose_to_the_same_bytes, lambda request: error(412, "PreconditionFailed"))
    prefix.diode.run(prefix.update, code=WRITE_LARGE, status=123)
    assert outcome(prefix.diode.receipt) == ("held", "conflict")
    assert len(list(filter(is_completion, proxy.requests))) == 2


def test_a_new_start_remembers_that_an_earlier_try_may_have_succeeded(prefix, proxy):
    def succeed_unheard(request):
        assert proxy.forward(request).status == 200
        return error(500, "InternalError")

    answer_completions(proxy, succeed_unheard, lose, lambda request: error(412, "PreconditionFailed"))
    prefix.diode.run(prefix.update, code=WRITE_LARGE)
    assert prefix.contents() == {"large": LARGE}
    assert len(list(filter(is_completion, proxy.requests))) == 3
