"""Freezing, releasing and updating in a directory bucket. The mock names its source."""

import sys

import pytest
from support.diode import resume
from support.directory_bucket import DirectoryBucket
from support.places import BY_URL, NEW, OLD, changes, commit, outcome
from support.proxy import error

NAMES = [f"{number:02}" for number in range(50)]


@pytest.fixture
def directory(proxy):
    proxy.tamper = DirectoryBucket()
    return proxy.tamper


def test_an_unsorted_listing_is_frozen_whole_and_shown_in_order(diode, directory):
    diode.env["S3DIODE_SORTED_LISTINGS"] = "1"
    for name in NAMES:
        directory.put(f"in/{name}", name.encode())
    directory.put("inner", b"outside the prefix")
    code = """
        import re
        keys = re.findall("<Key>(.*?)<", s3("GET", "data?list-type=2").body.decode())
        print(*[s3("GET", "data/" + key).body.decode() for key in keys])
    """
    done = diode.run(f"--in={directory}/in/::s3://data/", "--requester-pays", code=code)
    assert done.stdout.split() == NAMES


def test_a_lock_pins_a_single_key_by_its_contents(diode, directory):
    directory.put("in/a", b"a")
    diode("freeze", f"--in={directory}/in/a", "--lock=lock")
    diode("gc")
    directory.put("in/a", b"a")
    done = diode.run("--lock=lock", code=f"print(s3('GET', '{directory.name}/in/a').body)")
    assert done.stdout == "b'a'\n"


def test_a_release_sends_small_empty_and_large_objects_and_can_be_repeated(diode, directory, proxy):
    small = {"a": b"a", "empty": b"", f"_delta_log/{0:020}.json": b"{}"}
    code = changes(small) + "put('data/large', b'l' * (9 << 20))"
    diode.run(f"--out={directory}/out/::s3://data/", code=code)
    written = small | {"large": b"l" * (9 << 20)}
    assert directory.contents() == {f"out/{name}": body for name, body in written.items()}
    proxy.take()
    diode.run(f"--out={directory}/out/::s3://data/", code=changes({"a": b"a"}))
    assert {request.method for request in proxy.requests} <= {"GET", "HEAD"}


def test_an_update_adds_replaces_and_deletes(diode, directory):
    for name, body in OLD.items():
        directory.put(name, body)
    diode.run(f"--update={directory}/::s3://data/", code=BY_URL)
    assert directory.contents() == NEW


def test_an_update_is_held_after_another_writer_and_sends_nothing_while_it_runs(diode, directory, proxy):
    directory.put("a", b"old")
    with diode.paused(f"--update={directory}/::s3://data/", code=changes({"a": b"new"}) + "pause()") as run:
        assert {request.method for request in proxy.take()} == {"GET"}
        directory.put("a", b"other")
        resume(run, status=123)
    assert (outcome(diode.receipt), directory.contents()) == (("held", "conflict"), {"a": b"other"})


def test_no_table_is_started_inside_another(diode, directory):
    directory.put(commit(7), b"{}")
    code = changes({f"_delta_log/{0:020}.json": b"{}"})
    done = diode.run(f"--out={directory}/t/day=1/::s3://data/", code=code, status=123)
    assert "inside the one that has" in done.stderr


def test_boto3_uses_the_buckets_own_name_in_the_sandbox(diode, directory):
    directory.put("in/a", b"a")
    code = f"""if True:
        import boto3
        s3 = boto3.client("s3")
        body = s3.get_object(Bucket="{directory.name}", Key="in/a")["Body"].read()
        s3.put_object(Bucket="{directory.name}", Key="out/b", Body=body + b"b")
    """
    diode.run(f"--in={directory}/in/", f"--out={directory}/out/", command=[sys.executable, "-c", code])
    assert directory.contents() == {"in/a": b"a", "out/b": b"ab"}


@pytest.mark.parametrize(("mode", "flag", "status"), [(None, "--in", 125), ("ReadOnly", "--out", 123)])
def test_a_denial_names_create_session(diode, directory, mode, flag, status):
    directory.mode = mode
    diode.run(f"{flag}={directory}/x/::s3://data/", code=changes({"a": b"a"}), status=status)
    assert "S3 answered 403 AccessDenied" in diode.receipt["error"]["message"]
    arn = f"arn:aws:s3express:REGION:ACCOUNT:bucket/{directory.name}"
    assert f"s3express:CreateSession on {arn}" in diode.receipt["error"]["help"]


def test_a_throttled_session_is_asked_for_again(diode, directory, proxy):
    diode.env["AWS_MAX_ATTEMPTS"] = "1"
    directory.put("in/a", b"a")
    refusals = [error(503, "SlowDown")] * 3
    proxy.tamper = lambda request: refusals.pop() if refusals else directory(request)
    diode.run(f"--in={directory}/in/")
    assert ["session" in request.target for request in proxy.requests[:5]] == [True] * 4 + [False]


def test_a_large_object_never_loses_its_content_encoding(diode, directory):
    code = "put('data/large', b'l' * (9 << 20), Content_Encoding='gzip')"
    done = diode.run(f"--out={directory}/out/::s3://data/", code=code, status=123)
    assert "takes no Content-Encoding" in done.stderr and directory.contents() == {}


def test_no_answer_points_to_the_region(diode, directory, proxy):
    def hang_up(request):
        raise ConnectionAbortedError

    diode.env["AWS_MAX_ATTEMPTS"] = "1"
    proxy.tamper = hang_up
    assert "the directory bucket's region" in diode.run(f"--in={directory}/in/", status=125).stderr


def test_verify_refuses_a_canary_there(diode, directory, proxy):
    done = diode("verify", f"--canary={directory}/canary/", "--", "true", status=2)
    assert "general purpose bucket" in done.stderr and proxy.requests == []
