"""Each promise, seen through a recording proxy, with a control that shows it broken without s3diode."""

import json
import os
import signal
import sys
import textwrap

import pytest
from support import KEY, SECRET, descendants, is_alive, marker, processes_with, wait_until
from support.diode import python, resume
from support.s3 import needs_minio
from support.stage import bucket_of, is_block_read

pytestmark = pytest.mark.both_backends

WATCH = """
    import boto3, json, sys
    s3, bucket = boto3.client("s3"), sys.argv[1]

    def ask(call, **where):
        try:
            answer = call(Bucket=bucket, **where)
        except s3.exceptions.ClientError as error:
            return error.response["Error"]["Code"]
        del answer["ResponseMetadata"]
        return repr({**answer, "Body": answer["Body"].read() if "Body" in answer else None})

    def look():
        print(json.dumps({
            "contents": ask(s3.get_object, Key="in/overwritten"),
            "metadata": ask(s3.head_object, Key="in/relabelled"),
            "tags": ask(s3.get_object_tagging, Key="in/tagged"),
            "deleted": ask(s3.get_object, Key="in/deleted"),
            "created": ask(s3.head_object, Key="in/created"),
            "beside": ask(s3.head_object, Key="elsewhere"),
            "output": ask(s3.get_object, Key="out/planted"),
            "listing": ask(s3.list_objects_v2),
        }), flush=True)

    look()
    input()
    look()
"""


def what_changes(diode, bucket, *launcher):
    """Which of its questions get another answer once the bucket has been changed in every way."""
    for key in ("overwritten", "relabelled", "tagged", "deleted"):
        bucket.put(f"in/{key}", b"before")
    with diode.popen([*launcher, sys.executable, "-c", textwrap.dedent(WATCH), bucket.name]) as process:
        before = json.loads(process.stdout.readline())
        for key in ("in/overwritten", "in/created", "elsewhere", "out/planted"):
            bucket.put(key, marker())
        bucket.put("in/relabelled", b"before", Metadata={"note": marker()})
        tags = {"TagSet": [{"Key": "note", "Value": marker()}]}
        bucket.s3.put_object_tagging(Bucket=bucket.name, Key="in/tagged", Tagging=tags)
        bucket.s3.delete_object(Bucket=bucket.name, Key="in/deleted")
        after = json.loads(resume(process))
    assert "before" in before["contents"]
    return {question for question in before if before[question] != after[question]}


def test_in_changes_upstream_are_invisible(diode, bucket):
    run = [diode.binary, "run", "--in", f"{bucket}/in/", "--out", f"{bucket}/out/", "--add", "--"]
    assert what_changes(diode, bucket, *run) == set()


@needs_minio
def test_in_changes_upstream_are_invisible_through_a_stage(diode, bucket, stage):
    run = [diode.binary, "run", "--in", f"{bucket}/in/", "--out", f"{bucket}/out/", "--add", stage.flag, "--"]
    assert what_changes(diode, bucket, *run) == set()


def test_in_control(diode, bucket):
    assert len(what_changes(diode, bucket)) == 8


def busy(bucket, proxy, note):
    """Reads, writes and is refused, through its own endpoint and straight to the proxy."""
    return f"""
        import socket
        pause()
        for method in ("GET", "HEAD", "PUT", "DELETE"):
            for path in ("{bucket.name}/in/a", "{bucket.name}/in/{note}", "{bucket.name}/out/{note}",
                         "{note}/key", "{bucket.name}?prefix={note}", "{bucket.name}/in/a?tagging"):
                s3(method, path)
        s3("POST", "{bucket.name}/out/{note}?uploads")
        s3("PUT", "{bucket.name}/out/result", b"42")
        try:
            socket.create_connection(("127.0.0.1", {proxy.server_port})).close()
        except ConnectionRefusedError:
            pass
        pause()
    """


def traffic_between_pauses(process, proxy):
    proxy.take()
    connections = proxy.connections
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "paused\n"
    return proxy.take(), proxy.connections - connections


@needs_minio
def test_out_only_the_stage_hears_anything_between_the_freeze_and_the_release(diode, bucket, stage, proxy):
    bucket.put("in/a", b"a")
    note = marker()
    flags = ["--in", f"{bucket}/in/", "--out", f"{bucket}/out/", stage.flag]
    with diode.paused(*flags, code=busy(bucket, proxy, note)) as run:
        [read], _ = traffic_between_pauses(run, proxy)
        resume(run)
    assert is_block_read(read) and bucket_of(read) == stage.name and note not in repr(read)


def test_out_s3_hears_nothing_between_the_freeze_and_the_release(diode, bucket, proxy):
    bucket.put("in/a", b"a")
    note = marker()
    with diode.paused(
        "--in", f"{bucket}/in/", "--out", f"{bucket}/out/", code=busy(bucket, proxy, note)
    ) as run:
        assert [request.method for request in proxy.requests] == ["GET", "GET"]
        assert traffic_between_pauses(run, proxy) == ([], 0)
        resume(run)
    assert [(request.method, request.key) for request in proxy.requests] == [
        ("GET", ""),
        ("PUT", "out/result"),
    ]
    assert note not in repr(proxy.requests)
    assert bucket.contents() == {"in/a": b"a", "out/result": b"42"}


def test_out_control(diode, bucket, proxy):
    note = marker()
    with diode.popen(python(busy(bucket, proxy, note))) as process:
        process.stdout.readline()
        requests, connections = traffic_between_pauses(process, proxy)
        resume(process)
    assert note in repr(requests) and connections >= len(requests) == 26


def test_out_the_next_freeze_does_not_show_what_was_read(diode, bucket, proxy):
    for key in "ab":
        bucket.put(f"in/{key}", key.encode())

    def later_requests(code):
        diode("gc")
        diode.run("--in", f"{bucket}/in/", code=code)
        diode("gc", "--keep", "1")
        proxy.take()
        diode.run("--in", f"{bucket}/in/")
        return sorted(request.target for request in proxy.take())

    reads = [f"assert s3('GET', '{bucket.name}/in/{key}').status == 200" for key in "ab"]
    assert later_requests(reads[0]) == later_requests(reads[1]) != []


def decorate(bucket, note):
    code = f"""
        import boto3
        s3, bucket, note = boto3.client("s3"), "{bucket.name}", "{note}"
        extras = dict(Metadata={{note: note}}, Tagging=f"{{note}}={{note}}", ContentType=f"text/{{note}}",
                      CacheControl=note, ContentDisposition=note, ContentLanguage=note)
        s3.put_object(Bucket=bucket, Key="out/z.csv", Body=b"z", **extras)
        s3.put_object(Bucket=bucket, Key=f"out/{{note}}/")
        s3.put_object(Bucket=bucket, Key=f"out/{{note}}.tmp", Body=note)
        s3.delete_object(Bucket=bucket, Key=f"out/{{note}}.tmp")
        s3.delete_object(Bucket=bucket, Key="out/earlier")
        s3.create_multipart_upload(Bucket=bucket, Key=f"out/{{note}}.unfinished")
        where = dict(Bucket=bucket, Key="out/a.bin")
        where["UploadId"] = s3.create_multipart_upload(**where, **extras)["UploadId"]
        parts = [{{"PartNumber": n, "ETag": s3.upload_part(**where, PartNumber=n, Body=bytes(size))["ETag"]}}
                 for n, size in [(7, 5_300_007), (9, 4_700_000)]]
        s3.complete_multipart_upload(**where, MultipartUpload={{"Parts": parts}})
    """
    return [sys.executable, "-c", textwrap.dedent(code)]


def test_release_only_names_and_contents_leave(diode, bucket, proxy):
    bucket.put("out/earlier", b"e")
    note = marker()
    diode.run("--out", f"{bucket}/out/", "--add", command=decorate(bucket, note))

    assert not any(note in f"{request.target} {request.headers}" for request in proxy.requests)
    assert not any(note.encode() in request.body for request in proxy.requests)
    assert "DELETE" not in [request.method for request in proxy.requests]
    puts = [(request.key, len(request.body)) for request in proxy.requests if request.method == "PUT"]
    assert sorted(puts[:2]) == [("out/a.bin", 10_000_007 - (8 << 20)), ("out/a.bin", 8 << 20)]
    assert puts[2:] == [("out/z.csv", 1)]
    assert bucket.contents() == {"out/a.bin": bytes(10_000_007), "out/earlier": b"e", "out/z.csv": b"z"}
    assert (bucket.get("out/z.csv")["ContentType"], bucket.get("out/z.csv")["Metadata"]) == ("text/csv", {})


def test_release_control(diode, bucket, proxy):
    bucket.put("out/earlier", b"e")
    note = marker()
    diode.host(*decorate(bucket, note))
    assert (bucket.get("out/z.csv")["ContentType"], bucket.get("out/z.csv")["Metadata"]) == (
        f"text/{note}",
        {note: note},
    )
    assert 5_300_007 in [len(request.body) for request in proxy.requests]
    assert "out/earlier" not in bucket.contents()


def test_apart_runs_see_nothing_of_each_other(anyone):
    anyone.write("data/a", "frozen")
    note, places = marker(), ["--in", "data", "--out", "results"]
    search = f"""
        import glob
        held = [path for path in glob.glob("{anyone.own}/**", recursive=True) if os.path.isfile(path)]
        print(any(b"{note}" in open(path, "rb").read() for path in held), os.path.exists("/tmp/{note}"))
    """
    first = f"""
        put("results/secret", b"{note}")
        open("/tmp/{note}", "w").close()
        pause()
        print(s3("GET", "data/a").body, s3("GET", "results/secret").status)
    """
    with anyone.paused(*places, "--hold", code=first) as run:
        second = """
            print(s3("GET", "results/secret").status, b"secret" in s3("GET", "results").body)
            print(s3("PUT", "data/a", b"changed").status, s3("DELETE", "results/secret").status)
        """
        assert anyone.run(*places, code=second).stdout == "404 False\n403 204\n"
        assert anyone.run(*places, code=search).stdout == "False False\n"
        # The control: outside a sandbox, the same search finds the outbox.
        assert anyone.host(*python(search)).stdout.startswith("True")
        assert resume(run) == "b'frozen' 200\n"


def test_no_secrets_in_the_sandbox(anyone):
    note = anyone.env["HOST_ONLY"] = marker()
    anyone.write("../home/.aws/credentials", SECRET)
    anyone.write("../home/notes.txt", note)
    anyone.write("unnamed.txt", note)
    search = f"""
        import glob
        paths = ["/proc/self/environ", f"/proc/{{os.getppid()}}/environ", *glob.glob("{anyone.home}/*"),
                 "unnamed.txt", "{anyone.home}/.aws/credentials", "{anyone.cwd}/unnamed.txt"]
        for path in paths:
            try:
                print(os.path.basename(path), open(path, "rb").read())
            except OSError:
                pass
    """
    inside, outside = anyone.run(code=search).stdout, anyone.host(*python(search)).stdout
    assert "AWS_ENDPOINT_URL" in inside
    for secret in (KEY, SECRET, note, "credentials b", "notes.txt", "unnamed.txt"):
        assert secret not in inside and secret in outside


def test_fail_closed_nothing_runs_without_a_sandbox(anyone, bucket, proxy):
    bucket.put("in/a", b"a")
    command = ["/bin/sh", "-c", f"echo ran > {anyone.cwd}/ran"]
    broken = anyone.write(
        "bin/bwrap", "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2", 0o755
    )
    os.chmod(anyone.cwd.parent, 0o755)
    for path, cause in [(broken, "No permissions"), (anyone.home / "bwrap", "S3DIODE_BWRAP")]:
        anyone.env["S3DIODE_BWRAP"] = str(path)
        done = anyone.run("--in", f"{bucket}/in/", command=command, status=125)
        assert cause in done.stderr and "help: " in done.stderr
        assert (anyone.receipt["state"], anyone.receipt["exit_code"]) == ("discarded", None)
    assert not (anyone.cwd / "ran").exists() and proxy.requests == []
    anyone.host(*command)
    assert (anyone.cwd / "ran").exists()


def daemon(note):
    return f"""
        import subprocess
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)", "{note}" + "-daemon"],
                         start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        pause()
    """


def test_fail_closed_the_sandbox_dies_with_its_supervisor_and_nothing_is_lost(anyone):
    note = marker()
    with anyone.paused("--out", "results", code=f"\n        put('results/a', b'kept'){daemon(note)}") as run:
        # These are bubblewrap, init, the code and its daemon, and under gVisor some more.
        sandboxed = descendants(run.pid)
        assert len(sandboxed) >= 4
        run.kill()
        wait_until(lambda: not any(map(is_alive, sandboxed)))
        wait_until(lambda: not processes_with(note))
    receipt = anyone.json("runs", "show", anyone.receipt["run"])
    assert (receipt["state"], receipt["reason"], receipt["exit_code"]) == ("held", "crashed", None)
    assert anyone.files("results") == {}
    anyone("runs", "release", receipt["run"])
    assert anyone.files("results") == {"a": b"kept"}


def test_fail_closed_control(diode):
    note = marker()
    with diode.popen(python(daemon(note))) as process:
        process.stdout.readline()
        [child] = wait_until(lambda: processes_with(f"{note}-daemon"))
        process.kill()
    assert processes_with(note) == [child]
    os.kill(child, signal.SIGKILL)
