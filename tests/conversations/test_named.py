"""Conversations without data, the work folder between connections, and ending a conversation from Python."""

import asyncio

import pytest
import s3diode
from support.bare import connect
from support.package import sandbox  # noqa: F401

# ruff: noqa: F811


def test_a_conversation_takes_an_empty_folder_and_keeps_it_frozen(sandbox, diode):
    (diode.cwd / "data").mkdir()
    listing = 'curl -sf "$AWS_ENDPOINT_URL/data?list-type=2"'
    for _ in range(2):
        with sandbox(inputs="./data", conversation="chat") as box:
            assert box.list_inputs() == [] and box.run_shell("ls -A /in").check().stdout == ""
            assert "<KeyCount>0<" in box.run_shell(listing).check().stdout
        diode.write("data/late")
    with pytest.raises(s3diode.StartError, match="matches none"):
        sandbox(inputs="./data", include="*.csv").start()


def test_the_whole_work_folder_is_back_after_a_reconnect(anyone):
    make = """
        mkdir -p many empty/inner; (cd many; seq 1100 | xargs touch); echo data >file
        ln -s ../file many/link; ln -s /usr/bin outside; ln -s nowhere broken
    """
    describe = "find . -printf '%p %y %l\\n' | sort; cat many/link"
    with connect(anyone, "--conversation=chat") as client:
        assert client.call("run_shell", command=make)["ok"]
        before = client.call("run_shell", command=describe)["stdout"]
        client.close()
    assert len(anyone.receipt["work_files"]) == 1101 and not anyone.receipt.get("unnamed_work_files")
    with connect(anyone, "--conversation=chat") as client:
        reply = client.call("run_shell", command=describe)
        assert reply["stdout"] == before and reply["work_files"] == [] and len(reply["notices"]) == 1


@pytest.mark.slow
def test_uploads_and_large_files_are_back_after_a_reconnect(sandbox):
    options = {"conversation": "chat", "limits": {"max_work_size": "300MiB"}}
    with sandbox(**options) as box:
        first = box.upload("first", b"1")
        box.run_shell("truncate -s 257M large; echo end >>large; ln large twin").check()
    with sandbox(**options) as box:
        second = box.upload("second", b"2")
        result = box.run_shell("cat first second; tail -c 4 large")
        # The hard link would come back as a copy, for which there is no room.
        assert result.stdout == "12end\n" and "the work file twin was not kept" in result.notices
    assert box.receipt.uploads == [vars(first), vars(second)]


def test_a_sandbox_releases_or_discards_its_conversation(sandbox, diode):
    with sandbox(outputs="./results", conversation="chat") as box:
        box.run_shell("echo 1 >/out/dropped; : >notes")
        assert box.discard().state == "discarded"
    with sandbox(outputs="./results", conversation="chat") as box:
        assert box.run_shell("echo 1 >/out/a; ls notes").exit_code != 0
    assert box.receipt.state == "held" and not diode.files("results")

    async def finish():
        async with sandbox(s3diode.AsyncSandbox, outputs="./results", conversation="chat") as later:
            await later.run_shell("echo 2 >/out/b")
        # The first sandbox has not seen what the later one wrote.
        with pytest.raises(s3diode.Error, match="digest"):
            box.release()
        assert not diode.files("results")
        return await later.release(), await later.release()

    assert [receipt.state for receipt in asyncio.run(finish())] == ["released"] * 2
    assert diode.files("results") == {"a": b"1\n", "b": b"2\n"}


def test_only_the_operator_releases_an_interrupted_conversation(sandbox, diode):
    with pytest.raises(KeyError), sandbox(outputs="./results", conversation="chat") as box:
        box.run_shell(": >/out/a")
        raise KeyError
    with pytest.raises(s3diode.ReleaseFailed):
        box.release()
    assert not diode.files("results")
    digest = s3diode.show("chat").outbox_digest
    assert s3diode.release("chat", expect=digest).state == "released"
    assert diode.files("results") == {"a": b""}


def test_a_conversation_is_ended_by_its_name(sandbox, diode):
    diode.write("c.toml", '[[output]]\nto = "./results"\nallow.name = "a"')
    with pytest.raises(s3diode.ReleaseRefused), sandbox(config="c.toml", conversation="chat") as box:
        box.run_shell(": >/out/a; : >/out/b")
        with pytest.raises(s3diode.Error, match="running"):
            s3diode.discard("chat")
    with pytest.raises(s3diode.ReleaseRefused) as refused:
        s3diode.release("chat")
    assert refused.value.code == "refused" and refused.value.receipt.state == "held"
    for wrong in ({"expect": None}, {"only": []}):
        with pytest.raises(s3diode.BadRequest):
            s3diode.release("chat", **wrong)
    assert s3diode.discard("chat").state == "discarded" and not diode.files("results")
    with pytest.raises(s3diode.Error, match="there is no run other") as missing:
        s3diode.discard("other")
    assert "runs list" in missing.value.help
    with pytest.raises(s3diode.Error):
        s3diode.discard("--state=held")
