"""Locks and named conversations whose inputs are on a stage."""

import json

import pytest
from support.bare import connect
from support.proxy import error
from support.s3 import needs_minio
from support.stage import (
    as_data,
    become_another_host,
    bucket_of,
    copied,
    data_seen,
    is_copy_of,
    sent_to,
    with_body,
)

pytestmark = needs_minio

LOCK = "--lock=inputs.lock"
PINNED = {"a": b"pinned", "empty": b""}


def fill(bucket):
    for name, body in PINNED.items():
        bucket.put(f"in/{name}", body, Metadata={"note": "pinned"})


def freeze(diode, bucket, *flags):
    diode("freeze", LOCK, as_data(bucket), *flags)
    return json.loads((diode.cwd / "inputs.lock").read_text())


def refusal(diode, *flags):
    done = diode.run(LOCK, *flags, command=["echo", "ran"], status=125)
    assert done.stdout == "" and "  help: " in done.stderr
    return done.stderr


def keep_versions(bucket):
    bucket.s3.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})


def replace_and_delete(bucket):
    bucket.put("in/a", b"later!")
    bucket.s3.delete_object(Bucket=bucket.name, Key="in/empty")


def test_a_second_host_runs_from_a_lock_without_the_source(diode, bucket, stage, proxy):
    fill(bucket)
    lock = freeze(diode, bucket, stage.flag)
    assert "sha256" not in lock["inputs"][0]["objects"][0]
    diode.run(as_data(bucket), stage.flag)
    assert diode.receipt["inputs"]["digest"] == lock["digest"] and copied(diode) == 0

    replace_and_delete(bucket)
    become_another_host(diode)
    proxy.take()
    assert data_seen(diode, LOCK, stage.flag, f"--lock-digest={lock['digest']}") == PINNED
    assert not sent_to(bucket, proxy.take())
    assert "--stage" in refusal(diode)

    # Bytes of the same size that take the copy's place are not the pinned ones.
    stage.overwrite_copies()
    assert "neither it nor the stage has the version" in refusal(diode, stage.flag)


@pytest.mark.parametrize("since", ["before the lock", "after the lock"])
def test_an_emptied_stage_is_filled_again_from_the_pinned_versions(diode, bucket, stage, since):
    if since == "before the lock":
        keep_versions(bucket)
    fill(bucket)
    # The lock needs the versions' ids although the stage already has the objects.
    diode.run(as_data(bucket), stage.flag)
    freeze(diode, bucket, stage.flag)
    keep_versions(bucket)
    replace_and_delete(bucket)
    stage.empty()
    assert data_seen(diode, LOCK, stage.flag) == PINNED and copied(diode) == 2


def test_a_host_that_may_not_list_finds_the_pinned_version_of_a_deleted_object(diode, bucket, stage, proxy):
    """Without s3:ListBucket, S3 answers 403 for a missing key, as botocore's model of HeadObject says."""

    def hide_missing_keys(request):
        response = proxy.forward(request)
        is_about_source = bucket_of(request) == bucket.name or is_copy_of(bucket, request)
        return error(403, "AccessDenied") if is_about_source and response.status == 404 else response

    keep_versions(bucket)
    fill(bucket)
    freeze(diode, bucket, stage.flag)
    bucket.s3.delete_object(Bucket=bucket.name, Key="in/a")
    stage.empty()
    proxy.tamper = hide_missing_keys
    assert data_seen(diode, LOCK, stage.flag) == PINNED


def forge_lock(diode, bucket, stage, proxy, size=6, note="pinned"):
    """Makes a lock that adds up, but is false about in/a. Its freeze is lied to, and has another stage."""

    def lie(request):
        response = proxy.forward(request)
        if request.method == "HEAD" and request.key == "in/a":
            response.headers |= {"content-length": str(size), "x-amz-meta-note": note}
            return response
        return with_body(response, response.body.replace(b"<Size>6<", b"<Size>%d<" % size))

    fill(bucket)
    proxy.tamper = lie
    freeze(diode, bucket, f"{stage.flag}other/", "--include=a")
    proxy.tamper = proxy.forward


@pytest.mark.parametrize("size", [0, 3])
def test_a_forged_lock_gives_no_object_that_the_source_never_had(diode, bucket, stage, proxy, size):
    forge_lock(diode, bucket, stage, proxy, size=size)
    assert "neither it nor the stage has the version" in refusal(diode, stage.flag)
    assert not stage.copies()


def test_an_edited_lock_is_refused_before_any_request(diode, bucket, stage, proxy):
    fill(bucket)
    lock = freeze(diode, bucket, stage.flag)
    lock["inputs"][0]["objects"][0]["etag"] = "0" * 32
    diode.write("inputs.lock", json.dumps(lock))
    proxy.take()
    assert "edited" in refusal(diode, stage.flag) and not proxy.take()


def test_the_metadata_of_a_forged_lock_reaches_no_other_run(diode, bucket, stage, proxy):
    forge_lock(diode, bucket, stage, proxy, note="edited")
    code = "print(s3('HEAD', 'data/a').headers['x-amz-meta-note'])"
    assert diode.run(LOCK, stage.flag, code=code).stdout == "edited\n"
    assert diode.run(as_data(bucket), stage.flag, code=code).stdout == "pinned\n"


def test_a_lock_with_hashes_is_downloaded_and_checked_in_spite_of_a_stage(diode, bucket, stage):
    fill(bucket)
    lock = freeze(diode, bucket)
    become_another_host(diode)
    assert "is downloaded and not staged" in diode.run(LOCK, stage.flag).stderr
    assert diode.receipt["inputs"]["digest"] == lock["digest"] and "stage" not in diode.receipt["inputs"]
    assert not stage.contents()

    # Taking the hashes out does not turn the lock into one of the same digest that rests on ETags.
    for one in lock["inputs"][0]["objects"]:
        del one["sha256"]
    diode.write("inputs.lock", json.dumps(lock))
    assert "digest" in refusal(diode, stage.flag)


def test_a_named_conversation_keeps_its_inputs_when_the_source_or_the_stage_loses_them(
    diode, bucket, stage, proxy
):
    fill(bucket)
    flags = [as_data(bucket), stage.flag, "--conversation=chat"]

    def seen():
        with connect(diode, *flags) as client:
            reply = client.call("run_shell", command="cd /in/data; ls; cat a")
            client.close()
        return reply["stdout"]

    assert seen() == "a\nempty\npinned"
    stage.overwrite_copies()
    assert seen() == "a\nempty\npinned"
    replace_and_delete(bucket)
    proxy.take()
    assert seen() == "a\nempty\npinned"
    assert not sent_to(bucket, proxy.take())
    assert "--stage" in diode("mcp", as_data(bucket), "--conversation=chat", status=125).stderr

    stage.empty()
    with connect(diode, *flags) as client:
        answer = client.ask("tools/call", name="run_shell", arguments={"command": "cat /in/data/a"})
        assert answer["isError"] and "later!" not in str(answer)
        assert "neither it nor the stage" in client.close(125)[1]
