"""What one conversation or tenant can take from the others, and what a repeated request does."""

import concurrent.futures
import contextlib
import http.client
import json
import re
import select
import tempfile
from pathlib import Path

import pytest
import s3diode
from support import marker, processes_with, wait_until
from support.agentcore import Session, client_of, refused, signed_headers
from support.diode import Diode
from support.remote import MIB, PLACES
from support.tenants import ALL_RIGHTS, Caller, logged, serve_tenants, tenant, token_of

BOTH = 'interpreters = ["plain", "held"]'
MCP_HEADERS = {"accept": "application/json, text/event-stream", "content_type": "application/json"}
INVOKE = "/code-interpreters/plain/tools/invoke"


@pytest.fixture(scope="module")
def server(binary, scratch, endpoint):
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        diode = Diode(binary, Path(name), endpoint)
        diode.env["PATH"] = "/usr/bin:/bin"
        diode.write("plain.toml", PLACES)
        diode.write("held.toml", "hold = true\n" + PLACES)
        tenants = [
            tenant("first", BOTH, 'rights = ["run", "release"]'),
            tenant("second", BOTH),
            tenant("careful", BOTH, ALL_RIGHTS, "hold = true"),
            tenant("reader", 'rights = ["review"]'),
        ]
        flags = ["--interpreter=plain=plain.toml", "--interpreter=held=held.toml"]
        with serve_tenants(diode, *tenants, flags=flags) as server:
            server.diode = diode
            yield server


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def session_of(server, name, **config):
    return Session(client_of(server, name, token_of(name), **config), "plain")


def sandbox_of(server, name, interpreter, **terms):
    return s3diode.Client(server.client.url, token_of(name)).sandbox(interpreter, **terms)


def announce(server, stack, name, path, length):
    """Sends only a head. The status is 100 if the server asks for the body."""
    connection = stack.enter_context(
        contextlib.closing(http.client.HTTPConnection(server.control, timeout=60))
    )
    headers = {
        "authorization": f"Bearer {token_of(name)}",
        "content-length": length,
        "expect": "100-continue",
    }
    connection.request("POST", path, headers=headers)
    with connection.sock.makefile("rb") as answer:
        return int(answer.readline().split()[1])


def tool(server, name, tool_name, **arguments):
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    body["params"] = {"name": tool_name, "arguments": arguments}
    answer = Caller(server, name).ask("POST", "/mcp/plain", body, **MCP_HEADERS)
    if answer.status != 200:
        return answer.status
    *_, last = re.findall(rb"^data: (.+)$", answer.body, re.MULTILINE)
    return json.loads(last)["result"]["structuredContent"]


def send_command(server, stack, session, command, call_id, padding=0):
    """Sends an invocation as the tenant `default`. As botocore does, it adds the call's id after signing."""
    body = json.dumps({"name": "executeCommand", "arguments": {"command": command}}).encode() + b" " * padding
    headers = signed_headers(server, "POST", INVOKE, body, {"x-amzn-code-interpreter-session-id": session.id})
    connection = stack.enter_context(
        contextlib.closing(http.client.HTTPConnection(server.control, timeout=60))
    )
    connection.request("POST", INVOKE, body, {**headers, "amz-sdk-invocation-id": call_id})
    return connection


def occupy(server, stack, run, name):
    """Takes the conversation's turn until the returned connection is closed."""
    word = marker()
    connection = stack.enter_context(
        contextlib.closing(http.client.HTTPConnection(server.control, timeout=60))
    )
    body = json.dumps({"language": "shell", "code": f"sh -c 'sleep 999; : {word}'"})
    connection.request("POST", f"/v1/runs/{run}/exec", body, {"authorization": f"Bearer {token_of(name)}"})
    wait_until(lambda: processes_with(word))
    return connection


def test_exec_is_checked_before_its_body_is_asked_for(server, stack):
    path = f"/v1/runs/{stack.enter_context(session_of(server, 'first')).run}/exec"
    assert announce(server, stack, "reader", path, MIB) == 403
    assert announce(server, stack, "second", path, MIB) == 404
    assert [announce(server, stack, "first", path, 100) for _ in range(65)] == [100] * 64 + [429]


def test_bodies_are_bounded_for_a_conversation_and_for_its_tenant_on_all_fronts(server):
    with contextlib.ExitStack() as stack:
        full, other = (stack.enter_context(session_of(server, "first")) for _ in range(2))
        path = f"/v1/runs/{full.run}/exec"
        content = [{"path": "a", "blob": bytes(MIB)}]
        assert [announce(server, stack, "first", path, 32 * MIB) for _ in range(5)] == [100] * 4 + [429]
        with refused("ThrottlingException", 429, full.run):
            full.invoke("writeFiles", content=content)
        assert full.shell("echo small") == "small\n"
        assert not other.invoke("writeFiles", content=content)["isError"]

        statuses = [announce(server, stack, "first", "/mcp/plain", 32 * MIB) for _ in range(5)]
        assert statuses == [100] * 4 + [429]
        with refused("ThrottlingException", 429, "the tenant first"):
            other.invoke("writeFiles", content=content)
        with session_of(server, "second") as of_another_tenant:
            assert not of_another_tenant.invoke("writeFiles", content=content)["isError"]

    def has_room_again():
        with contextlib.ExitStack() as stack:
            return all(announce(server, stack, "first", "/mcp/plain", 32 * MIB) == 100 for _ in range(8))

    wait_until(has_room_again)


def test_an_invocation_that_waits_after_a_hang_up_counts_against_its_session_alone(server, stack):
    session = stack.enter_context(session_of(server, "default"))
    path = f"/v1/runs/{session.run}/exec"
    occupy(server, stack, session.run, "default")
    assert [announce(server, stack, "default", path, 31 * MIB) for _ in range(4)] == [100] * 4
    # The session has room for one of these two. The other is refused, which shows that the first is waiting.
    attempts = [send_command(server, stack, session, ":", marker(), 3 * MIB) for _ in range(2)]
    ready, _, _ = select.select([attempt.sock for attempt in attempts], [], [], 15)
    assert [attempt.getresponse().status for attempt in attempts if attempt.sock in ready] == [429]
    for attempt in attempts:
        attempt.close()
    assert send_command(server, stack, session, ":", marker(), 3 * MIB).getresponse().status == 429
    with session_of(server, "default") as other:
        assert send_command(server, stack, other, ":", marker(), 3 * MIB).getresponse().status == 200


def test_an_mcp_call_counts_against_its_conversation_until_it_ends(server, stack):
    started = tool(server, "second", "start_conversation")
    path = f"/v1/runs/{started['run']}/exec"
    word = marker()
    arguments = {"handle": started["handle"], "command": f"sh -c 'sleep 999; : {word}'"}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    call["params"] = {"name": "run_shell", "arguments": arguments}
    headers = {**MCP_HEADERS, "authorization": f"Bearer {token_of('second')}"}
    headers["content-type"] = headers.pop("content_type")
    with contextlib.closing(http.client.HTTPConnection(server.control, timeout=60)) as connection:
        connection.request("POST", "/mcp/plain", json.dumps(call) + " " * MIB, headers)
        wait_until(lambda: processes_with(word))
        assert [announce(server, stack, "second", path, 32 * MIB) for _ in range(4)] == [100] * 3 + [429]
    wait_until(lambda: announce(server, stack, "second", path, 32 * MIB) == 100)


def test_mcp_refuses_long_code_and_large_trees_without_waiting_for_the_turn(server, stack):
    started = tool(server, "second", "start_conversation")
    occupy(server, stack, started["run"], "second")
    failure = tool(server, "second", "run_shell", handle=started["handle"], command="#" * MIB)["failure"]
    assert failure["kind"] == "bad-request" and "bytes" in failure["message"]
    assert tool(server, "second", "run_shell", handle=started["handle"], command=[0] * 10_001) == 413
    assert tool(server, "second", "run_shell", handle="x", command='\\",' * 10_001)["kind"] == "failure"


def test_boto3_sends_a_command_again_and_it_runs_once(server, stack):
    """botocore's endpoint.py makes one invocation id for a call, and handlers.py adds it to each attempt."""
    session = stack.enter_context(session_of(server, "default"))
    turn = occupy(server, stack, session.run, "default")
    patient = session.client
    session.client = client_of(server, attempts=10, read_timeout=1)
    sent = []

    def note(request, **_):
        sent.append(request.headers["amz-sdk-invocation-id"])
        assert b"amz-sdk-invocation-id" not in request.headers["Authorization"]
        if len(sent) == 3:
            turn.close()

    session.client.meta.events.register("before-send", note)
    assert session.shell("echo x >>count; cat count") == "x\n"
    assert len(sent) >= 3 and len(set(sent)) == 1
    session.client = patient
    assert session.shell("echo x >>count; cat count") == "x\nx\n"


def test_a_late_repeat_gets_the_result_or_a_conflict(server, stack):
    session = stack.enter_context(session_of(server, "default"))
    command = "echo x >>count; cat count"

    def attempt(call_id, command=command):
        answer = send_command(server, stack, session, command, call_id).getresponse()
        return answer.status, answer.getheader("x-amzn-errortype"), answer.read()

    first = attempt("one")
    assert first[0] == 200 and attempt("one") == first
    assert b"other body" in attempt("one", "echo other body")[2]
    for _ in range(8):
        session.shell("seq 99999; seq 99999 >&2")
    assert attempt("one")[:2] == (409, "ConflictException")
    assert session.shell("cat count") == "x\n"
    with session_of(server, "default") as other:
        assert send_command(server, stack, other, command, "one").getresponse().status == 200


def test_an_attempt_that_was_throttled_runs_when_it_is_repeated(server, stack):
    session = stack.enter_context(session_of(server, "default"))

    def attempt():
        return send_command(server, stack, session, "echo x >>count", "one").getresponse().status

    with contextlib.ExitStack() as requests:
        for _ in range(64):
            announce(server, requests, "default", f"/v1/runs/{session.run}/exec", 100)
        assert attempt() == 429
    wait_until(lambda: attempt() == 200)
    assert session.shell("cat count") == "x\n"


@pytest.mark.parametrize("terms", [{}, {"hold": True}])
@pytest.mark.parametrize(("name", "interpreter"), [("default", "held"), ("careful", "plain")])
def test_python_claims_no_review_that_its_caller_has_not_made(server, name, interpreter, terms):
    with sandbox_of(server, name, interpreter, **terms) as box:
        box.run_shell(": >/out/a")
    with pytest.raises(s3diode.ReleaseFailed, match="needs a review"):
        box.release()
    with pytest.raises(s3diode.ReleaseFailed):
        box.release(expect="sha256:" + "0" * 64)
    assert not server.diode.files(f"results/{box.id}")
    assert box.release(expect=box.receipt.outbox_digest).state == "released"


def test_a_tenant_that_may_not_review_releases_what_it_has_held_itself(server):
    with sandbox_of(server, "first", "plain", hold=True) as box:
        box.run_shell(": >/out/a")
    assert box.receipt.state == "held" and not server.diode.files(f"results/{box.id}")
    assert box.release().state == "released"
    assert {line["reviewed"] for line in audited(server, box.id, "release")} == {False}


def audited(server, run, action):
    return [line for line in logged(server, "audit") if line.get("run") == run and line["action"] == action]


def test_ending_a_conversation_many_times_logs_one_seal(server):
    started = tool(server, "second", "start_conversation")
    session = session_of(server, "second")

    def end(_):
        session.stop()
        return tool(server, "second", "end_conversation", handle=started["handle"])["kind"]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(end, range(8))) == ["ended"] * 8
    # The log keeps its order, so this line comes after all those of the ends.
    Caller(server, "second").ask("GET", f"/v1/runs/{session.run}")
    wait_until(lambda: audited(server, session.run, "read-receipt"))
    assert [len(audited(server, run, "seal")) for run in (started["run"], session.run)] == [1, 1]


def test_another_tenants_damaged_run_is_like_one_that_does_not_exist(server):
    started = tool(server, "first", "start_conversation")
    tool(server, "first", "end_conversation", handle=started["handle"])
    (folder,) = (path for path in server.diode.own.rglob(started["run"]) if path.is_dir())
    (folder / "outputs.json").write_text("{")
    names = {"codeInterpreterIdentifier": "plain", "sessionId": started["run"].replace("-", "X")}
    with refused("InternalServerException", 500):
        client_of(server, "first", token_of("first")).get_code_interpreter_session(**names)
    assert tool(server, "second", "list_outputs", handle=started["handle"])["failure"]["kind"] == "not-found"
    with refused("ResourceNotFoundException", 404):
        client_of(server, "second", token_of("second")).get_code_interpreter_session(**names)
