"""The `code` of the Python package's exceptions."""

from concurrent.futures import Future

import pytest
import s3diode
from support import PYTHON, wait_until
from support.serve import Signed, serve


@pytest.fixture(autouse=True)
def environment(diode, monkeypatch):
    for name, value in {**diode.env, "S3DIODE_BINARY": diode.binary}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(diode.cwd)


@pytest.fixture
def client(diode, bucket):
    with serve(diode, f"--allow-in={bucket}/", f"--allow-out={bucket}/out/") as server:
        yield server.client


def output(bucket, **more):
    return {"to": f"{bucket}/out/{{run}}/", "as": "s3://out/", **more}


def test_a_sandbox_takes_the_code_from_the_receipt(diode):
    with pytest.raises(s3diode.StartError) as not_started:
        s3diode.Sandbox(timeout="soon").start()
    assert not_started.value.code == "invalid"

    diode.write("c.toml", '[[output]]\nto = "./results"\nallow.name = "a"')
    with pytest.raises(s3diode.ReleaseRefused) as refused:
        with s3diode.Sandbox(config="c.toml", python=PYTHON) as box:
            box.run_shell(": >/out/b").check()
    assert refused.value.code == "refused"


def test_a_sandbox_takes_the_code_from_a_failure_document(monkeypatch):
    failure = {"kind": "failed", "code": "io", "message": "the disk failed", "help": None}
    answer = Future()
    answer.set_result({"structuredContent": {"failure": failure}})
    with s3diode.Sandbox(python=PYTHON) as box:
        monkeypatch.setattr(box._server, "call", lambda tool, **arguments: answer)
        with pytest.raises(s3diode.Error, match="the disk failed") as failed:
            box.list_outputs()
    assert failed.value.code == "io"


def test_what_the_package_itself_raises_has_no_code():
    with s3diode.Sandbox(python=PYTHON) as box:
        with pytest.raises(s3diode.CommandFailed) as failed:
            box.run_shell("false").check()
        with pytest.raises(s3diode.BadRequest) as refused:
            box.run_shell("true", timeout=0)
    assert failed.value.code is None
    assert refused.value.code is None


def test_a_missing_input_is_not_a_missing_output(client, bucket):
    with pytest.raises(s3diode.ControlError) as no_input:
        client.create_run(f"{bucket}/mistyped/")
    assert no_input.value.status == 404
    assert no_input.value.code == "not-found"

    run = client.create_run(outputs=output(bucket))
    with pytest.raises(s3diode.OutputNotFound) as no_output:
        run.read_output("s3://out/none")
    assert no_output.value.code == "not-found"


def test_a_client_takes_the_code_from_the_receipt_of_a_held_run(client, bucket):
    run = client.create_run(outputs=output(bucket, allow=[{"name": "a"}]))
    assert Signed(run.env, "PUT", "/out/b", b"x").send().status == 200
    with pytest.raises(s3diode.ReleaseRefused) as refused:
        run.release()
    assert refused.value.code == "refused"

    run = client.create_run(outputs=output(bucket), hold=True)
    assert Signed(run.env, "PUT", "/out/a", b"x").send().status == 200
    with pytest.raises(s3diode.ReleaseFailed) as unreviewed:
        run.release()
    assert unreviewed.value.code == "conflict"


def test_leaving_the_block_of_an_expired_run_gives_the_code_in_its_receipt(client, bucket):
    run = client.create_run(outputs=output(bucket), ttl="500ms")
    wait_until(lambda: run.receipt()["reason"] == "timeout")
    with pytest.raises(s3diode.ReleaseFailed) as expired, run:
        pass
    assert expired.value.code == expired.value.receipt["error"]["code"]
