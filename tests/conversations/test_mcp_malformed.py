"""`s3diode mcp` answers what it cannot read, and holds a run whose connection broke.

The error codes are those of the JSON-RPC 2.0 specification, section 5.1.
"""

import json
import socket

import pytest
from support import PYTHON
from support.bare import HELLO, connect

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
WRITE = "open('/out/a', 'w').close()"


def request(method, number, **parameters):
    """The id comes last, after whatever is wrong with the parameters."""
    return json.dumps({"jsonrpc": "2.0", "method": method, "params": parameters, "id": number}).encode()


def cell(number, code):
    return request("tools/call", number, name="run_python", arguments={"code": code})


def answers_to(client, line):
    """A ping follows the line, so a missing answer shows without any waiting."""
    client.process.stdin.buffer.write(line + b"\n")
    client.send("ping")
    answers = []
    while (answer := json.loads(client.process.stdout.readline())).get("id") != client.id:
        answers.append((answer.get("id"), answer["error"]["code"]))
    return answers


def test_each_malformed_request_gets_an_error_and_the_conversation_goes_on(diode):
    too_long = b'{"jsonrpc":"2.0","id":105,"method":"ping","params":{"a":"%s"}}' % (b"x" * (33 << 20))
    with connect(diode) as client:
        client.python("kept = 7")
        for line, number, code in [
            (b"not json", None, PARSE_ERROR),
            (cell(100, "'\ud800'"), 100, PARSE_ERROR),
            (cell("text", "'\udc00'"), "text", PARSE_ERROR),
            (cell(101, "'?'").replace(b"?", b"\xff"), 101, PARSE_ERROR),
            (b'{"jsonrpc":"2.0","id":102,"method":"tools/call","params":{', 102, PARSE_ERROR),
            (cell(103, "DEEP").replace(b'"DEEP"', b"[" * 10_000 + b"]" * 10_000), 103, PARSE_ERROR),
            (b'{"jsonrpc":"2.0","id":104}', 104, INVALID_REQUEST),
            (too_long, 105, INVALID_REQUEST),
            (b'{"jsonrpc":"1.0","id":106,"method":"ping"}', 106, INVALID_REQUEST),
            (b'{"jsonrpc":"2.0","id":[],"method":"ping"}', None, INVALID_REQUEST),
            (b'{"jsonrpc":"2.0","method":1}', None, INVALID_REQUEST),
            (b"[]", None, INVALID_REQUEST),
            (b"x" * (33 << 20), None, INVALID_REQUEST),
        ]:
            assert answers_to(client, line) == [(number, code)], line[:100]
        assert client.python("kept")["value"] == "7"
        client.close()


def test_blank_lines_notifications_and_responses_get_no_answer(diode):
    with connect(diode) as client:
        for line in [
            b"",
            b" \r",
            b'{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"reason":"\\ud800"}}',
            b'{"jsonrpc":"2.0","method":"$/unknown","params":[1]}',
            b'{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"\\ud800"}}',
        ]:
            assert answers_to(client, line) == [], line


def test_an_input_that_ends_inside_a_message_holds_the_run(diode):
    with connect(diode, "--out=results") as client:
        assert client.python(WRITE)["ok"]
        client.process.stdin.write('{"jsonrpc":"2.0","id":9,"method":"tools/ca')
        [answer], _ = client.close(status=130)
    assert (answer["id"], answer["error"]["code"]) == (9, PARSE_ERROR)
    assert diode.receipt["state"] == "held" and diode.files("results") == {}


@pytest.mark.parametrize("is_reset", [False, True])
def test_a_read_error_is_not_a_client_that_left_in_good_order(diode, is_reset):
    """On Linux, closing a Unix socket that has unread data makes its peer's read fail with ECONNRESET."""
    ours, theirs = socket.socketpair()
    flags = ["--python", PYTHON, "--receipt", diode.receipt_path, "--out=results"]
    with ours, theirs, diode.start("mcp", *flags, stdin=theirs) as process:
        for line in request("initialize", 1, **HELLO), cell(2, WRITE):
            ours.sendall(line + b"\n")
            assert "result" in json.loads(process.stdout.readline())
        if is_reset:
            theirs.sendall(b"unread")
        ours.close()
        process.communicate(timeout=60)
    if is_reset:
        assert (process.returncode, diode.receipt["state"], diode.files("results")) == (130, "held", {})
    else:
        assert (process.returncode, diode.files("results")) == (0, {"a": b""})
