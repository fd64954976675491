"""What a command prints reaches its caller while the command runs."""

import asyncio
import json
import re
import time

import pytest
import s3diode
from support import marker, peak_memory, processes_with, wait_until
from support.bare import connect
from support.package import sandbox  # noqa: F401

# ruff: noqa: F811


class Enough(Exception):
    pass


def start(client, command, **arguments):
    arguments["command"] = command
    client.send("tools/call", name="run_shell", arguments=arguments, _meta={"progressToken": "token"})


def finish(client):
    """The progress notifications up to the answer, and the answer."""
    notifications = []
    while "id" not in (message := json.loads(client.process.stdout.readline())):
        assert message["method"] == "notifications/progress"
        notifications.append(message["params"])
    return notifications, message["result"]


def text_of(notifications):
    return "".join(notification["_meta"]["s3diode/output"]["text"] for notification in notifications)


@pytest.mark.parametrize(
    "method, endless",
    [("run_python", "import time; print('early'); time.sleep(600)"), ("run_shell", "echo early; sleep 600")],
)
def test_a_callback_hears_a_running_command_and_can_interrupt_it(sandbox, method, endless):
    def stop(text):
        raise Enough(text)

    with sandbox(timeout=60) as box:
        with pytest.raises(Enough, match="early"):
            getattr(box, method)(endless, on_stdout=stop)
        assert box.run_python("1").value == "1"
    assert box.receipt.state == "released"


def test_the_pieces_add_up_to_each_stream(sandbox):
    # The pause falls inside a character.
    command = r"printf 'a\303'; sleep 0.3; printf '\251\n'; echo error >&2; seq 3000"
    out, err, awaited = [], [], []

    async def collect(text):
        await asyncio.sleep(0)
        awaited.append(text)

    async def work():
        async with sandbox(s3diode.AsyncSandbox) as box:
            return await box.run_shell(command, on_stdout=collect)

    with sandbox() as box:
        result = box.run_shell(command, on_stdout=out.append, on_stderr=err.append)
        assert result == box.run_shell(command) == asyncio.run(work())
        with pytest.raises(s3diode.BadRequest, match="AsyncSandbox"):
            box.run_shell("echo a", on_stdout=collect)
    assert "".join(out) == "".join(awaited) == result.stdout and result.stdout.startswith("aé\n1\n")
    assert err == ["error\n"]


def test_progress_needs_a_token_and_is_inert(anyone):
    command = r"printf 's3diode: \033]52;c;x\007\342\200\256\377\r\342\202'"
    with connect(anyone) as client:
        # `ask` fails if anything comes before the answer.
        plain = client.ask("tools/call", name="run_shell", arguments={"command": command})
        start(client, command)
        notifications, answer = finish(client)
    assert answer == plain and "\x1b]52" in answer["structuredContent"]["stdout"]
    assert text_of(notifications) == "s3diode: \\u{1b}]52;c;x\\u{7}\\u{202e}\\xff\r\\xe2\\x82"
    for number, notification in enumerate(notifications, 1):
        assert (notification["progressToken"], notification["progress"]) == ("token", number)
        label, text = notification["message"].split("\n")
        assert label == "stdout:" and text.isprintable()


def test_a_flood_is_thinned_to_a_bounded_rate(diode):
    with connect(diode) as client:
        client.python("1")
        before = peak_memory(client.process.pid)
        began = time.monotonic()
        start(client, "yes €uro | head -c 210000000; echo end")
        notifications, _ = finish(client)
        assert len(notifications) <= (time.monotonic() - began) / 0.05 + 1
        assert peak_memory(client.process.pid) - before < 64 << 20
    assert all(
        len(text_of([one]).encode()) < 257 << 10 and len(one["message"]) < 2100 for one in notifications
    )
    text = text_of(notifications)
    gap = r"\n\[… (\d+) bytes are skipped …\]\n"
    skipped = sum(map(int, re.findall(gap, text)))
    assert skipped + len(re.sub(gap, "", text).encode()) == 210_000_004
    assert text.endswith("end\n") and "\\x" not in text


def test_a_client_that_does_not_read_delays_no_timeout(diode):
    word = marker()
    with connect(diode) as client:
        start(client, f"yes {word}", timeout=2)
        wait_until(lambda: processes_with(word))
        wait_until(lambda: not processes_with(word))
        notifications, answer = finish(client)
        assert answer["structuredContent"]["timed_out"] and word in text_of(notifications)


def test_a_slow_callback_delays_no_timeout_and_loses_the_oldest_text(sandbox, monkeypatch):
    monkeypatch.setattr("s3diode._feed.MAX_WAITING", 300_000)
    word = marker()
    pieces = []

    def dawdle(text):
        pieces.append(text)
        wait_until(lambda: not processes_with(word))

    with sandbox() as box:
        assert box.run_shell(f"yes {word}", timeout=3, on_stdout=dawdle).timed_out
    assert any("characters are skipped" in piece for piece in pieces)


def test_the_last_pieces_and_the_answer_reach_a_client_that_has_closed_its_end(diode):
    with connect(diode) as client:
        start(client, "echo first; sleep 0.2; echo last")
        messages, _ = client.close()
    assert text_of(message["params"] for message in messages[:-1]) == "first\nlast\n"
    assert messages[-1]["result"]["structuredContent"]["ok"]
