"""AgentCore's clients, MCP and tenants behind a replica that does not have their conversations."""

import json
import re

import pytest
from support.agentcore import Session, client_of, refused, texts
from support.serve import TOKEN
from support.tenants import Caller, tenant, token_of
from test_peers import RUN, beside, recorder, replica

TENANTS = ["sales", "legal"]


def with_tenants(diode):
    for name in TENANTS:
        diode.write(f"{name}.token", token_of(name))
    text = "".join(tenant(name, 'interpreters = ["a"]') for name in TENANTS)
    return f"--tenants={diode.write('tenants.toml', text)}"


@pytest.fixture
def replicas(diode):
    second = beside(diode, "b")
    with replica(diode, 0, with_tenants(diode)) as owner:
        with replica(second, 0, with_tenants(second), f"--peer=http://{owner.control}") as other:
            yield owner, other


def test_a_session_of_agentcore_is_reached_through_another_replica(replicas):
    owner, other = replicas
    session = Session(client_of(owner, "sales", token_of("sales")), "a")
    session.python("count = 1")
    session.client = client_of(other, "sales", token_of("sales"))
    assert texts(session.python("print(count + 1)"))[0].strip() == "2"
    session.invoke("writeFiles", content=[{"path": "large", "blob": bytes(1 << 20)}])
    assert session.shell("wc -c <large").strip() == str(1 << 20)
    assert session.get()["status"] == "READY"

    # The replica now remembers the owner, and still tells another tenant nothing.
    with refused("ResourceNotFoundException", 404):
        client_of(other, "legal", token_of("legal")).get_code_interpreter_session(**session.names)
    answers = [Caller(other, "legal").ask("GET", f"/v1/runs/{run}") for run in (session.run, RUN)]
    assert answers[0].status == 404
    assert answers[0].body.replace(session.run.encode(), RUN.encode()) == answers[1].body

    session.stop()
    assert Caller(owner, "sales").ask("GET", f"/v1/runs/{session.run}").json()["state"] == "held"
    owner.process.kill()
    owner.process.wait()
    with refused("ThrottlingException", 429, "cannot be reached"):
        session.get()


def test_a_handle_of_mcp_works_through_another_replica(replicas):
    def call(server, tool, headers, **arguments):
        parameters = {"name": tool, "arguments": arguments}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": parameters}
        types = {"accept": "application/json, text/event-stream", "content_type": "application/json"}
        answer = Caller(server, "sales").ask("POST", "/mcp/a", body, **types, **headers)
        *_, last = re.findall(rb"^data: (.+)$", answer.body, re.MULTILINE)
        return json.loads(last)["result"]["structuredContent"]

    owner, other = replicas
    handle = call(owner, "start_conversation", {})["handle"]
    assert call(other, "run_shell", {}, handle=handle, command="echo kept >note")["ok"]
    assert call(other, "run_shell", {"s3diode_handle": handle}, command="cat note")["stdout"] == "kept\n"
    wrong = call(other, "run_shell", {}, handle=handle + "0", command="cat note")
    assert wrong["failure"]["kind"] == "not-found"


def test_only_a_signed_invocation_is_forwarded_and_the_sdk_does_not_repeat_it(diode):
    invocation = {"codeInterpreterIdentifier": "a", "sessionId": RUN.replace("-", "X"), "name": "executeCode"}
    with recorder() as peer, replica(diode, 0, f"--peer={peer.url}") as server:
        with refused("AccessDeniedException", 403):
            client_of(server, token="a-wrong-token-of-some-length").invoke_code_interpreter(**invocation)
        assert peer.questions + peer.requests == []

        peer.answer = lambda request: request.rfile.read(int(request.headers["Content-Length"]))
        with refused("ConflictException", 409, "may have taken effect"):
            client_of(server, attempts=3).invoke_code_interpreter(**invocation)
        # The token lets the owner charge the body to its tenant's memory.
        assert [request.headers["S3diode-Forwarded-Token"] for request in peer.requests] == [TOKEN]
