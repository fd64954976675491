"""Who may call AgentCore's API, and what a caller without a tenant's token can cost the server."""

import contextlib
import datetime
import http.client
import socket
from pathlib import Path

import botocore.auth
import pytest
from support import wait_until
from support.agentcore import (
    INTERPRETER,
    Session,
    client_of,
    refused,
    serve_interpreters,
    shared_server,
    signed_headers,
)
from support.serve import TOKEN, send

LIST = f"/code-interpreters/{INTERPRETER}/sessions/list"
INVOKE = f"/code-interpreters/{INTERPRETER}/tools/invoke"
SESSION_HEADER = "x-amzn-code-interpreter-session-id"
MAX_BODY_BYTES = 128 << 20


@pytest.fixture(scope="module")
def service(binary, scratch, endpoint):
    with shared_server(binary, scratch, endpoint, {INTERPRETER: ""}) as server:
        yield server


def list_sessions(client, interpreter=INTERPRETER):
    return client.list_code_interpreter_sessions(codeInterpreterIdentifier=interpreter)


def connect(server):
    host, _, port = server.control.rpartition(":")
    return socket.create_connection((host, int(port)), timeout=60)


def head_of_a_forged_request(server, length):
    headers = signed_headers(server, "POST", LIST, token="not-the-token") | {"content-length": length}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"POST {LIST} HTTP/1.1\r\nhost: {server.control}\r\n{lines}\r\n".encode()


def test_an_unknown_tenant_gets_the_answer_of_a_wrong_secret(service):
    answers = []
    for keys in [
        {"token": "not-the-token"},
        {"tenant": "absent"},
        {"tenant": "absent", "token": "no tenant's token"},
    ]:
        client = client_of(service, **keys)
        for interpreter in [INTERPRETER, "absent"]:
            with pytest.raises(client.exceptions.AccessDeniedException) as raised:
                list_sessions(client, interpreter)
            answers.append(raised.value.response["Error"])
    assert all(answer == answers[0] for answer in answers)
    # This is the secret of the checks that only take time.
    with refused("AccessDeniedException", 403):
        list_sessions(client_of(service, token="no tenant's token"))
    assert "items" in list_sessions(service.agentcore)


def test_the_signature_covers_all_that_decides_a_request(service):
    body = b'{"name": "listFiles"}'
    with Session(service.agentcore) as session:
        named = {SESSION_HEADER: session.id}
        good = signed_headers(service, "POST", INVOKE, body, named)
        assert send(service.control, "POST", INVOKE, body, good).status == 200

        unsigned_body = named | {"X-Amz-Content-SHA256": "UNSIGNED-PAYLOAD"}
        for path, sent_body, headers in [
            (INVOKE, body + b" ", good),
            (LIST, body, good),
            (INVOKE + "?a=b", body, good),
            (INVOKE, body, good | {SESSION_HEADER: "another"}),
            (INVOKE, body, good | {"host": "another"}),
            (INVOKE, body, signed_headers(service, "POST", INVOKE, body) | named),
            (INVOKE, body, signed_headers(service, "POST", INVOKE, body, unsigned_body)),
            (INVOKE, body, signed_headers(service, "POST", INVOKE, body, named, service="s3")),
            (INVOKE, body, named | {"authorization": f"Bearer {TOKEN}"}),
            (INVOKE, body, named),
        ]:
            answer = send(service.control, "POST", path, sent_body, headers)
            assert answer.status == 403, headers
            assert answer.headers["x-amzn-errortype"] == "AccessDeniedException"


def test_a_signature_opens_no_other_route(service):
    with Session(service.agentcore) as session:
        path = f"/v1/runs/{session.run}/release"
        answer = send(service.control, "POST", path, b"", signed_headers(service, "POST", path))
        assert answer.status == 400
        assert session.get()["status"] == "READY"


def test_an_escaped_path_is_signed_with_its_escapes_encoded_again(service):
    with refused("ResourceNotFoundException", 404, "arn:aws:a b/ü"):
        list_sessions(service.agentcore, "arn:aws:a b/ü")


@pytest.mark.parametrize(("minutes", "status"), [(-7, 403), (7, 403), (-2, 200), (2, 200)])
def test_a_signature_is_good_for_five_minutes(service, monkeypatch, minutes, status):
    then = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=minutes)
    monkeypatch.setattr(botocore.auth, "get_current_datetime", lambda: then)
    answer = send(service.control, "POST", LIST, b"", signed_headers(service, "POST", LIST))
    assert answer.status == status
    assert answer.headers["x-amzn-errortype"] == {200: None, 403: "InvalidSignatureException"}[status]


def test_a_body_over_the_limit_is_refused_before_it_is_sent(service):
    with connect(service) as line:
        line.sendall(head_of_a_forged_request(service, MAX_BODY_BYTES + 1))
        answer = http.client.HTTPResponse(line)
        answer.begin()
        assert answer.status == 400
        assert b"128 MiB" in answer.read()


def has_been_read(line):
    """Whether the kernel holds no byte at either end of a connection."""
    port = f":{line.getsockname()[1]:04X}"
    rows = [row.split() for row in Path("/proc/net/tcp").read_text().splitlines()]
    return all(row[4] == "00000000:00000000" for row in rows if port in row[1] or port in row[2])


def test_unauthenticated_bodies_have_a_bounded_share_and_cannot_keep_a_tenant_out(service):
    content = [{"path": "large", "blob": bytes(1 << 20)}]
    with Session(service.agentcore) as session:
        session.client = client_of(service)
        assert not session.invoke("writeFiles", content=content)["isError"]
        with connect(service) as line:
            line.sendall(head_of_a_forged_request(service, MAX_BODY_BYTES) + bytes(MAX_BODY_BYTES - 1))
            wait_until(lambda: has_been_read(line))
            session.client = client_of(service)
            with refused("ThrottlingException", 429):
                session.invoke("writeFiles", content=content)
            assert not session.invoke("writeFiles", content=content)["isError"]
            assert "items" in list_sessions(client_of(service))


def test_a_signed_connection_outlasts_a_flood_of_unauthenticated_ones(diode):
    # With this limit, the control port keeps 32 unauthenticated connections.
    diode.wrapper = ["prlimit", "--nofile=1024:1024"]
    with serve_interpreters(diode, {INTERPRETER: ""}) as server, contextlib.ExitStack() as stack:

        def status_on(line, token):
            line.request("POST", LIST, b"", signed_headers(server, "POST", LIST, token=token))
            answer = line.getresponse()
            answer.read()
            return answer.status

        signed = stack.enter_context(
            contextlib.closing(http.client.HTTPConnection(server.control, timeout=20))
        )
        forged = stack.enter_context(
            contextlib.closing(http.client.HTTPConnection(server.control, timeout=20))
        )
        assert status_on(signed, TOKEN) == 200
        assert status_on(forged, "not-the-token") == 403
        for _ in range(64):
            stack.enter_context(connect(server))
        assert forged.sock.recv(1) == b""
        assert status_on(signed, TOKEN) == 200
