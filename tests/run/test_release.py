"""Releasing to S3 and to folders, and the receipt."""

import hashlib
import json
import random
import signal
import threading

import pytest
from support.diode import writes
from support.proxy import Response, error


def out(bucket):
    return f"--out={bucket}/out/::s3://results/"


def puts(proxy):
    return [request.key for request in proxy.take() if request.method == "PUT"]


def released(receipt):
    return {output["url"].rpartition("/")[2]: output["released"] for output in receipt["outputs"]}


def test_the_receipt_says_what_went_in_and_out(diode, bucket):
    bucket.put("in/a", b"12345")
    place = f"{bucket}/{{run}}/::s3://results/"
    done = diode.run(
        "--in", f"{bucket}/in/", "--out", place, code="put('results/a.csv'); s3('PUT', 'other/k')"
    )
    receipt = diode.receipt
    run = receipt["run"]
    expected = {
        "version": 1,
        "kind": "receipt",
        "isolation": "bubblewrap",
        "state": "released",
        "exit_code": 0,
        "violations": [],
        "outputs": [
            {
                "url": "s3://results/a.csv",
                "destination": f"{bucket}/{run}/a.csv",
                "bytes": 1,
                "sha256": hashlib.sha256(b"x").hexdigest(),
                "released": True,
                "format": None,
                "type": "text",
                "violation": None,
                "warnings": [],
            }
        ],
    }
    assert {name: receipt[name] for name in expected} == expected
    assert (receipt["inputs"]["objects"], receipt["inputs"]["bytes"]) == (1, 5)
    assert receipt["inputs"]["digest"].startswith("sha256:") and receipt["capacity_bits"] > 8 * 16 * 2**30
    assert receipt["denied_requests"]["count"] == 1
    assert receipt == diode.json("runs", "show", run)
    assert bucket.contents(run) == {f"{run}/a.csv": b"x"}
    assert f"{bucket}/{run}/a.csv" in done.stderr and "PutObject s3://other/k" in done.stderr
    assert list(diode.own.glob("state/runs/*/outbox")) == []


def test_a_receipt_that_cannot_be_written_stops_the_run_before_it_starts(diode):
    done = diode("run", "--receipt", "missing/r.json", "--", "echo", "ran", status=125)
    assert done.stdout == "" and done.stderr.count("cannot write the receipt") == 1


def test_the_receipt_can_go_to_a_stream(diode):
    done = diode("run", "--quiet", "--receipt", "/dev/stderr", "--", "true")
    assert json.loads(done.stderr)["state"] == "released"


def test_several_outputs_of_each_kind(diode, bucket):
    places = [f"{bucket}/prefix/", f"{bucket}/one.csv", "local/{run}::s3://here/"]
    code = f"""
        for path in ("{bucket.name}/prefix/a%20b/%C3%A9%2B", "{bucket.name}/one.csv", "here/deep/er/c"):
            put(path, b"")
        assert s3("PUT", "{bucket.name}/one.csv.bak").status == 403
    """
    diode.run(*(f"--out={place}" for place in places), code=code)
    assert bucket.contents() == {"one.csv": b"", "prefix/a b/é+": b""}
    assert diode.files("local") == {f"{diode.receipt['run']}/deep/er/c": b""}


def test_a_large_object_goes_in_parts_and_never_replaces_another(diode, bucket, proxy):
    code = "import random; put('results/big', random.Random(1).randbytes(20 << 20))"
    diode.run(out(bucket), code=code)
    assert puts(proxy) == ["out/big"] * 3
    assert bucket.contents() == {"out/big": random.Random(1).randbytes(20 << 20)}

    bucket.s3.delete_object(Bucket=bucket.name, Key="out/big")
    proxy.tamper = lambda request: bucket.put("out/big", b"rival") if request.method == "PUT" else None
    diode.run(out(bucket), code=code, status=123)
    assert bucket.contents() == {"out/big": b"rival"}
    assert "Uploads" not in bucket.s3.list_multipart_uploads(Bucket=bucket.name, Prefix="out/big")


@pytest.mark.parametrize("kind", ["bucket", "folder"])
def test_the_same_contents_count_as_released_and_others_need_overwrite(diode, bucket, proxy, kind):
    place = out(bucket) if kind == "bucket" else "--out=results"

    def there():
        return {key[4:]: body for key, body in bucket.contents().items()} | diode.files("results")

    diode.run(place, code=writes(b=b"one"))
    proxy.take()
    diode.run(place, code=writes(b=b"one"))
    assert (released(diode.receipt), puts(proxy)) == ({"b": True}, [])

    done = diode.run(place, code=writes(a=b"new", b=b"two"), status=123)
    assert "--overwrite" in done.stderr and there() == {"b": b"one"}
    assert (diode.receipt["state"], diode.receipt["exit_code"]) == ("held", 0)
    diode("runs", "release", diode.receipt["run"], status=123)
    diode("runs", "release", diode.receipt["run"], "--overwrite")
    assert there() == {"a": b"new", "b": b"two"}
    diode.run(place, "--overwrite", code=writes(b=b"three"))
    assert there() == {"a": b"new", "b": b"three"}


def test_a_failed_release_does_not_forget_what_an_earlier_one_sent(diode, bucket, proxy):
    diode.run(out(bucket), "--hold", "--overwrite", code=writes(a=b"one", b=b"two"))
    run = diode.receipt["run"]
    diode("runs", "release", run, "--only=b")
    # With --overwrite, b is to be sent again, and never gets its turn because a fails before it.
    proxy.tamper = lambda request: error(403, "AccessDenied") if request.method == "PUT" else None
    done = diode("runs", "release", run, "--format=json", status=123)
    assert bucket.contents() == {"out/b": b"two"}
    assert released(json.loads(done.stdout)) == {"a": False, "b": True}


def test_a_writer_that_comes_between_the_look_and_the_put_wins(diode, bucket, proxy):
    proxy.tamper = lambda request: bucket.put("out/a", b"rival") if request.method == "PUT" else None
    diode.run(out(bucket), code=writes(a=b"ours"), status=123)
    assert bucket.contents() == {"out/a": b"rival"}


def test_a_host_that_may_only_write_can_release(diode, bucket, proxy):
    proxy.tamper = lambda request: None if request.method == "PUT" else error(403, "AccessDenied")
    diode.run(out(bucket), code=writes(a=b"a"))
    assert bucket.contents() == {"out/a": b"a"}


@pytest.mark.parametrize("count", [3, 60])
def test_commit_markers_leave_last(diode, bucket, proxy, count):
    data = [f"t/part-{n:02}" for n in range(count)]
    markers = ["t/_delta_log/0.json", "t/_delta_log/1.json", "_SUCCESS"]
    diode.run(out(bucket), code=writes(**dict.fromkeys(reversed(data + markers), b"x")))
    order = [key[4:] for key in puts(proxy)]
    assert order[count:] == markers
    assert (order if count == 3 else sorted(order[:count]))[:count] == data


def test_a_large_object_does_not_appear_before_those_ahead_of_it(diode, bucket, proxy):
    parts_of_b = threading.Semaphore(0)

    def refuse_a_once_b_is_sent(request):
        if request.method == "PUT" and request.key == "out/b":
            answer = proxy.forward(request)
            parts_of_b.release()
            return answer
        if request.method == "PUT" and request.key == "out/a":
            assert parts_of_b.acquire(timeout=60) and parts_of_b.acquire(timeout=60)
            return error(403, "AccessDenied")

    proxy.tamper = refuse_a_once_b_is_sent
    diode.run(out(bucket), code="put('results/a'); put('results/b', bytes(9 << 20))", status=123)
    assert sorted(puts(proxy)) == ["out/a", "out/b", "out/b"]
    assert bucket.contents() == {}
    assert "Uploads" not in bucket.s3.list_multipart_uploads(Bucket=bucket.name, Prefix="out/b")


def test_a_failed_release_is_held_and_can_be_repeated(diode, bucket, proxy):
    proxy.tamper = lambda request: error(403, "AccessDenied") if request.key == "out/b" else None
    done = diode.run(out(bucket), code=writes(a=b"a", b=b"b", c=b"c", _SUCCESS=b""), status=123)
    assert f"s3:PutObject on arn:aws:s3:::{bucket.name}/out/*" in done.stderr
    assert (diode.receipt["state"], diode.receipt["reason"]) == ("held", "release-failed")
    assert released(diode.receipt) == {"_SUCCESS": False, "a": True, "b": False, "c": False}
    assert list(bucket.contents()) == ["out/a"]

    proxy.tamper = lambda request: None
    proxy.take()
    for expected in (["out/b", "out/c", "out/_SUCCESS"], []):
        receipt = diode.json("runs", "release", diode.receipt["run"])
        assert (receipt["state"], puts(proxy)) == ("released", expected)
        assert all(released(receipt).values())


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_release_that_is_cut_short_is_held_with_what_had_left(diode, bucket, proxy, how):
    diode.run(out(bucket), "--hold", code=writes(a=b"a", b=b"b"))
    run, reached, over = diode.receipt["run"], threading.Event(), threading.Event()

    def stall(request):
        if (request.method, request.key) == ("PUT", "out/b"):
            reached.set()
            over.wait(60)
            return error(500, "InternalError")

    proxy.tamper = stall
    with diode.start("runs", "release", run) as release:
        assert reached.wait(60)
        assert diode.json("runs", "show", run)["state"] == "releasing"
        assert "in another process" in diode("runs", "discard", run, status=125).stderr
        release.send_signal(how)
        assert release.wait(60) in (-signal.SIGKILL, 128 + signal.SIGTERM)
    over.set()
    receipt = diode.json("runs", "show", run)
    assert (receipt["state"], released(receipt)) == ("held", {"a": True, "b": False})
    proxy.tamper = lambda request: None
    diode("runs", "release", run)
    assert bucket.contents() == {"out/a": b"a", "out/b": b"b"}


def test_a_run_for_another_server_is_not_sent_to_aws(diode, bucket):
    diode.run(out(bucket), "--hold", code=writes(a=b"a"))
    endpoint = diode.env.pop("AWS_ENDPOINT_URL")
    # Without credentials no request could be made even if the check were missing.
    del diode.env["AWS_ACCESS_KEY_ID"], diode.env["AWS_SECRET_ACCESS_KEY"]
    assert f"AWS_ENDPOINT_URL={endpoint}" in diode("runs", "release", diode.receipt["run"], status=123).stderr


def test_a_key_that_is_too_long_at_its_destination_holds_everything(diode, bucket, proxy):
    place = f"--out={bucket}/{'p/' * 100}::s3://results/"
    diode.run(place, code=writes(**{"a": b"a", "k" * 900: b"b"}), status=123)
    assert (diode.receipt["reason"], len(diode.receipt["violations"]), proxy.requests) == ("refused", 1, [])


def test_a_held_copy_that_was_changed_never_leaves(diode, bucket):
    diode.run(out(bucket), "--hold", code=writes(a=b"true"))
    [blob] = diode.own.glob("state/runs/*/outbox/blobs/*")
    blob.write_bytes(b"fake")
    assert "has changed" in diode("runs", "release", diode.receipt["run"], status=123).stderr
    assert bucket.contents() == {}


def test_a_folder_is_never_written_through_a_link(diode):
    diode.write("outside/kept", "kept")
    (diode.cwd / "results").mkdir()
    (diode.cwd / "results/sub").symlink_to("../outside")
    (diode.cwd / "results/file").symlink_to("../outside/kept")
    diode.run("--out=results", "--overwrite", code=writes(**{"file": b"new", "sub/kept": b"new"}), status=123)
    assert diode.files("outside") == {"kept": b"kept"}


def test_a_local_output_cannot_reach_what_is_guarded(diode):
    for place, cause in [
        (diode.home, "home folder"),
        (diode.own, "state"),
        (diode.home / ".config", "credentials"),
    ]:
        assert cause in diode.run("--out", f"{place}::s3://results/", status=125).stderr
    assert "the receipt" in diode("run", "--out=.", "--receipt=r.json", "--", "true", status=125).stderr


def test_a_server_that_just_says_ok_has_not_released_anything(diode, bucket, proxy):
    proxy.tamper = lambda request: Response(200, {"content-length": "6"}, b"<html>")
    assert "no ETag" in diode.run(out(bucket), "--overwrite", code=writes(a=b"a"), status=123).stderr
    assert (diode.receipt["state"], released(diode.receipt)) == ("held", {"a": False})


def test_the_receipt_names_the_server_that_got_the_release(diode, bucket, endpoint):
    diode.env["AWS_ENDPOINT_URL"] = diode.env["AWS_ENDPOINT_URL"].replace("//", "//user:password@")
    diode.run(out(bucket), "--hold", code=writes(a=b"a"))
    assert "password" not in diode.receipt_path.read_text()
    diode.env["AWS_ENDPOINT_URL"] = endpoint
    assert "--new-endpoint" in diode("runs", "release", diode.receipt["run"], status=123).stderr
    assert bucket.contents() == {}
    diode("runs", "release", diode.receipt["run"], "--new-endpoint")
    assert diode.json("runs", "show", diode.receipt["run"])["destinations"][0]["endpoint"] == endpoint


def test_a_usage_error_replaces_an_earlier_receipt_and_nothing_else(diode):
    diode.run()
    diode.run("--timeout=5x", status=125)
    assert (diode.receipt["state"], diode.receipt["reason"]) == ("discarded", "not-started")
    script = diode.write("job.sh", "true")
    diode("run", "--receipt", "job.sh", status=125)
    diode("run", "--receipt", "job.sh", "--", "sh", "job.sh", status=125)
    assert script.read_text() == "true"


def test_a_replaced_file_stays_private(diode):
    private = diode.write("results/a", "old", 0o600)
    diode.run("--out=results", "--overwrite", code=writes(a=b"new"))
    assert (private.read_text(), private.stat().st_mode & 0o777) == ("new", 0o600)
