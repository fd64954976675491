"""The Python package: updated places, work files, and runs that are held to keep the result true."""

import asyncio

import pytest
import s3diode
from support import PYTHON, ROOT
from support.diode import PRELUDE
from support.serve import s3_of, serve

BEFORE = {"table/kept": b"1", "table/log": b"a", "table/old": b"22"}
AFTER = {"table/kept": b"1", "table/log": b"ab", "table/new": b"x"}
CHANGE = """
put('table/log', s3('GET', 'table/log').body + b'b')
put('table/new')
assert s3('DELETE', 'table/old').status == 204
"""
LOOK_THEN_WRITE = "s3('GET', 'table?list-type=2'); put('table/new')"


@pytest.fixture(autouse=True)
def environment(diode, monkeypatch):
    for name, value in {**diode.env, "S3DIODE_BINARY": diode.binary}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(diode.cwd)


@pytest.fixture
def table(bucket):
    """A place that already holds objects. The code knows it as s3://table/."""
    for key, body in BEFORE.items():
        bucket.put(key, body)
    return f"{bucket}/table/::s3://table/"


@pytest.fixture
def control(diode, bucket):
    with serve(diode, f"--allow-in={bucket}/table/", f"--allow-out={bucket}/table/") as server:
        yield server.client


def change_through(run):
    s3 = s3_of(run.env)
    log = s3.get_object(Bucket="table", Key="log")["Body"].read()
    s3.put_object(Bucket="table", Key="log", Body=log + b"b")
    s3.put_object(Bucket="table", Key="new", Body=b"x")
    s3.delete_object(Bucket="table", Key="old")


def test_an_update_adds_replaces_and_deletes(bucket, table):
    with s3diode.Sandbox(updates=table, python=PYTHON) as box:
        box.run_python(PRELUDE + CHANGE).check()
        assert [output.url for output in box.list_outputs()] == ["s3://table/log", "s3://table/new"]
        assert box.list_deletes() == [s3diode.Delete("s3://table/old", None)]
        assert box.read_output("s3://table/log") == b"ab"
        assert bucket.contents() == BEFORE
    assert bucket.contents() == AFTER
    assert [output["change"] for output in box.receipt.outputs] == ["replaced", "added"]
    (delete,) = box.receipt.deletes
    assert delete["url"] == "s3://table/old"
    assert delete["released"]


def test_the_example_in_the_docs(bucket, capsys):
    bucket.put("events/log.csv", b"x\n1\n1\n")
    example = (ROOT / "docs/python.md").read_text().partition("```py\n")[2].partition("```")[0]
    exec(example.replace("s3://lake", str(bucket)), {"s3diode": s3diode})
    assert capsys.readouterr().out == "['replaced']\n"
    assert bucket.contents() == {"events/log.csv": b"x\n1\n"}


def test_the_async_form_updates_a_folder(diode):
    diode.write("table/log", "a")
    diode.write("table/old")

    async def work():
        async with s3diode.AsyncSandbox(updates=[diode.cwd / "table"], python=PYTHON) as box:
            result = await box.run_python(PRELUDE + CHANGE + "open('notes', 'w').write('n')")
            assert result.check().work_files == [s3diode.WorkFile("notes", 1)]
            assert await box.list_deletes() == [s3diode.Delete("s3://table/old", None)]
            assert await box.list_work_files() == result.work_files
            assert await box.read_output("notes") == b"n"

    asyncio.run(work())
    assert diode.files("table") == {"log": b"ab", "new": b"x"}


def test_a_forbidden_delete_is_listed_and_refused(diode, bucket, table):
    diode.write("c.toml", f'[[update]]\nto = "{bucket}/table/"\nas = "s3://table/"\ndelete = false')
    with pytest.raises(s3diode.ReleaseRefused, match="s3://table/old"):
        with s3diode.Sandbox(config="c.toml", python=PYTHON) as box:
            box.run_python(PRELUDE + CHANGE).check()
            (delete,) = box.list_deletes()
            assert delete.refused
    assert bucket.contents() == BEFORE


def test_deletes_are_listed_in_full_or_not_at_all(diode, monkeypatch):
    names = [f"{number:04}" for number in range(150)]
    for name in names:
        diode.write(f"table/{name}")
    with s3diode.Sandbox(updates="./table", python=PYTHON, hold=True) as box:
        box.run_python(PRELUDE + f"for name in {names}: s3('DELETE', 'table/' + name)").check()
        assert [delete.url for delete in box.list_deletes()] == [f"s3://table/{name}" for name in names]
        monkeypatch.setattr("s3diode._core.PAGE", 100)
        with pytest.raises(s3diode.Error, match="150 deletes"):
            box.list_deletes()
    assert len(box.receipt.deletes) == 150


def test_work_files_are_named_and_read_but_not_released(diode):
    with s3diode.Sandbox(outputs="./results", python=PYTHON) as box:
        first = box.run_python("import os; open('big', 'wb').write(os.urandom(4 << 20))")
        assert first.work_files == [s3diode.WorkFile("big", 4 << 20)]
        second = box.run_shell("mkdir sub; echo a >sub/a; cp big /out/copy")
        assert second.work_files == [s3diode.WorkFile("sub/a", 2)]
        assert box.run_python("1").work_files == []
        assert box.list_work_files() == first.work_files + second.work_files
        assert box.read_output("sub/a") == b"a\n"
        big = box.read_output("big")
        with pytest.raises(s3diode.OutputNotFound):
            box.read_output("absent")
    assert diode.files("results") == {"copy": big}
    assert [file["path"] for file in box.receipt.work_files] == ["big", "sub/a"]


def test_a_false_view_raises_unless_the_caller_adds(bucket, table):
    with pytest.raises(s3diode.ReleaseFailed, match="--update") as held:
        with s3diode.Sandbox(outputs=table, python=PYTHON) as box:
            box.run_python(PRELUDE + LOOK_THEN_WRITE).check()
    assert held.value.receipt["reason"] == "false-view"
    assert bucket.contents() == BEFORE

    with s3diode.Sandbox(outputs=table, python=PYTHON, add=True) as box:
        box.run_python(PRELUDE + LOOK_THEN_WRITE).check()
    assert bucket.contents() == BEFORE | {"table/new": b"x"}


def test_a_conflict_raises(bucket, table):
    with pytest.raises(s3diode.ReleaseFailed) as held:
        with s3diode.Sandbox(updates=table, python=PYTHON) as box:
            box.run_python(PRELUDE + CHANGE).check()
            bucket.put("table/log", b"theirs")
    assert held.value.receipt["reason"] == "conflict"
    assert bucket.contents() == BEFORE | {"table/log": b"theirs"}


def test_a_run_that_only_deletes_is_released_or_raises(bucket, table):
    delete = PRELUDE + "s3('DELETE', 'table/old')"
    with pytest.raises(s3diode.ReleaseFailed) as held:
        with s3diode.Sandbox(updates=table, python=PYTHON) as box:
            box.run_python(delete).check()
            bucket.put("table/old", b"theirs")
    assert held.value.receipt["reason"] == "conflict"

    with s3diode.Sandbox(updates=table, python=PYTHON) as box:
        box.run_python(delete).check()
    assert set(bucket.contents()) == {"table/kept", "table/log"}


def test_a_file_that_was_cut_short_raises(diode):
    code = "import time; file = open('/out/a', 'w'); file.write('half'); time.sleep(99)"
    with pytest.raises(s3diode.ReleaseFailed, match="results/a") as held:
        with s3diode.Sandbox(outputs="./results", python=PYTHON) as box:
            assert box.run_python(code, timeout=0.5).timed_out
    assert held.value.receipt["reason"] == "cut-short"
    assert not diode.files("results")


def test_a_served_run_updates(control, bucket, table):
    with control.create_run(updates=table) as run:
        change_through(run)
        assert bucket.contents() == BEFORE
    assert bucket.contents() == AFTER
    assert [delete["url"] for delete in run.receipt().deletes] == ["s3://table/old"]


def test_a_served_update_can_use_a_freeze(control, bucket, table):
    freeze = control.freeze(updates=table)
    with pytest.raises(s3diode.ControlError, match="different updates"):
        control.create_run(freeze=freeze)
    with control.create_run(updates=table, freeze=freeze) as run:
        change_through(run)
    assert bucket.contents() == AFTER


def test_a_served_update_takes_rules(control, bucket, table):
    with pytest.raises(s3diode.ReleaseRefused):
        with control.create_run(updates={"to": table, "replace": False}) as run:
            change_through(run)
    assert bucket.contents() == BEFORE


def test_a_served_conflict_raises_from_the_release_and_from_the_block(control, bucket, table):
    run = control.create_run(updates=table)
    change_through(run)
    bucket.put("table/log", b"theirs")
    with pytest.raises(s3diode.ReleaseFailed) as held:
        run.release()
    assert held.value.receipt["reason"] == "conflict"
    with pytest.raises(s3diode.ReleaseFailed, match="is held"), run:
        pass
    assert bucket.contents() == BEFORE | {"table/log": b"theirs"}


def test_a_served_false_view_raises_until_the_caller_adds(control, bucket, table):
    with pytest.raises(s3diode.ReleaseFailed) as held:
        with control.create_run(outputs=table) as run:
            s3 = s3_of(run.env)
            s3.list_objects_v2(Bucket="table")
            s3.put_object(Bucket="table", Key="new", Body=b"x")
    assert held.value.receipt["reason"] == "false-view"
    with pytest.raises(s3diode.ReleaseFailed, match="is held"), run:
        pass
    assert bucket.contents() == BEFORE

    assert run.release(add=True).state == "released"
    assert bucket.contents() == BEFORE | {"table/new": b"x"}
