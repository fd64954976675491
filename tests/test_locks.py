"""`freeze --lock` and `run --lock`."""

import difflib
import json
import os
import shutil

import pytest
from support.diode import Diode


def answers(diode, path, *flags):
    code = f"got = s3('GET', '{path}'); del got.headers['date']; print(got.body, got.headers)"
    return diode.run("--lock=inputs.lock", *flags, code=code).stdout


def freeze(diode, *flags):
    diode("freeze", "--lock=inputs.lock", *flags)
    return (diode.cwd / "inputs.lock").read_text()


def refusal(diode, *flags):
    done = diode.run("--lock=inputs.lock", *flags, command=["echo", "ran"], status=125)
    assert done.stdout == "" and "  help: " in done.stderr
    return done.stderr


@pytest.fixture
def elsewhere(diode, folder):
    """Another machine: a copy of the project at another path, with an empty cache."""

    def move():
        (folder / "elsewhere").mkdir()
        other = Diode(diode.binary, folder / "elsewhere", diode.env["AWS_ENDPOINT_URL"])
        shutil.copytree(diode.cwd, other.cwd, dirs_exist_ok=True, copy_function=shutil.copyfile)
        shutil.rmtree(diode.cwd)
        return other

    return move


def test_a_lock_is_stable_and_changes_by_a_line_for_an_object(diode, bucket):
    for name in "abc":
        bucket.put(f"in/{name}", name)
        diode.write(name)
    flags = [f"--in={bucket}/in/", "--in=.::s3://here/"]
    first = freeze(diode, *flags)
    diode("gc")
    assert freeze(diode, *flags) == first and str(diode.cwd) not in first
    assert (json.loads(first)["version"], json.loads(first)["kind"]) == (1, "lock")
    bucket.put("in/b", "changed")
    added = [
        line
        for line in difflib.ndiff(first.splitlines(), freeze(diode, *flags).splitlines())
        if line[0] == "+"
    ]
    assert len(added) == 2 and '"digest"' in added[0] and '"name":"b"' in added[1]


def test_a_run_from_a_lock_never_lists_and_sees_nothing_new(diode, bucket, proxy):
    bucket.put("in/a", b"pinned")
    lock = json.loads(freeze(diode, f"--in={bucket}/in/"))
    bucket.put("in/new", b"new")
    proxy.take()
    assert "NoSuchKey" in answers(diode, f"{bucket.name}/in/new") and proxy.take() == []
    assert diode.receipt["inputs"]["digest"] == lock["digest"]
    diode("gc")
    assert "pinned" in answers(diode, f"{bucket.name}/in/a")
    assert [(request.method, request.key) for request in proxy.take()] == [("GET", "in/a")]


def test_a_version_gives_the_same_answer_on_another_machine(diode, bucket, elsewhere):
    bucket.s3.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})
    bucket.put("in/a", b"pinned", Metadata={"note": "old"})
    diode.run(f"--in={bucket}/in/")
    assert bucket.get("in/a")["VersionId"] in freeze(diode, f"--in={bucket}/in/")
    here = answers(diode, f"{bucket.name}/in/a")
    bucket.put("in/a", b"newer!", Metadata={"note": "new"})
    bucket.s3.delete_object(Bucket=bucket.name, Key="in/a")
    assert answers(elsewhere(), f"{bucket.name}/in/a") == here and "old" in here


def test_an_object_from_before_versioning_is_found_too(diode, bucket, elsewhere):
    bucket.put("in/a", b"pinned")
    bucket.s3.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})
    freeze(diode, f"--in={bucket}/in/")
    bucket.put("in/a", b"newer!")
    assert "pinned" in answers(elsewhere(), f"{bucket.name}/in/a")


def test_without_versions_the_bytes_have_to_be_the_same(diode, bucket, elsewhere):
    bucket.put("in/a", b"pinned")
    freeze(diode, f"--in={bucket}/in/")
    here, other = answers(diode, f"{bucket.name}/in/a"), elsewhere()
    for body in (b"newer!", b"longer than before", None):
        bucket.put("in/a", body) if body else bucket.s3.delete_object(Bucket=bucket.name, Key="in/a")
        assert "in/a: it no longer has the bytes that the lock pins" in refusal(other)
    bucket.put("in/a", b"pinned", Metadata={"message": "new"})
    assert answers(other, f"{bucket.name}/in/a") == here


def test_a_folder_moves_with_its_lock_even_through_windows(diode, elsewhere):
    os.utime(diode.write("data/sub/é", "pinned"), (0, 1_000_000_000))
    diode.write("inputs.lock", freeze(diode, "--in=data").replace("\n", "\r\n").encode("utf-16"))
    here, other = answers(diode, "data/sub/%C3%A9"), elsewhere()
    assert answers(other, "data/sub/%C3%A9") == here and "2001" in here
    other("gc")
    other.write("data/sub/é", "edited")
    assert "no longer has" in refusal(other)


def test_a_lock_has_to_be_for_the_runs_inputs(diode, bucket):
    for key in ("in/a", "in/out/old", "other/b"):
        bucket.put(key, b"x")
    config = diode.write("c.toml", f"[[input]]\nfrom = '{bucket}/in/'\n[[output]]\nto = '{bucket}/in/out/'")
    assert "old" not in freeze(diode, "--config", config)
    answers(diode, "", "--config", config)
    assert "it lacks" in refusal(diode, "--config", config, f"--in={bucket}/other/")
    assert "it lacks" in refusal(diode, f"--in={bucket}/in/", "--include=b")
    freeze(diode, f"--in={bucket}/in/", f"--in={bucket}/other/")
    assert "also has" in refusal(diode, f"--in={bucket}/in/")
    assert "may not be an input" in refusal(diode, f"--out={bucket}/in/out/")


def test_a_damaged_lock_is_refused_and_a_failed_freeze_keeps_the_old_one(diode):
    diode.write("data/a")
    diode.write("data/b")
    lock = freeze(diode, "--in=data")
    diode("freeze", "--lock=inputs.lock", "--in=missing", status=125)
    assert "not a lock" in diode("freeze", "--lock=data/a", "--in=data", status=125).stderr
    assert (diode.cwd / "inputs.lock").read_text() == lock
    for text, cause in [
        (lock[:-20], "s3diode freeze"),
        (lock.replace('"version": 1', '"version": 2'), "upgrade"),
        ("\n".join(line for line in lock.splitlines() if '"name":"a"' not in line), "edited"),
    ]:
        diode.write("inputs.lock", text)
        assert cause in refusal(diode)
