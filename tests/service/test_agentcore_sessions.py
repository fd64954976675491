"""The life of a session of AgentCore's API, through unmodified boto3."""

import datetime
import re
import uuid

import pytest
from support import marker, wait_until
from support.agentcore import (
    INTERPRETER,
    TO_A_FOLDER,
    Session,
    client_of,
    refused,
    serve_interpreters,
    shared_server,
    signed_headers,
)
from support.disk import fill
from support.serve import send


@pytest.fixture(scope="module")
def service(binary, scratch, endpoint):
    configs = {INTERPRETER: TO_A_FOLDER, "other": "", "listed": ""}
    with shared_server(binary, scratch, endpoint, configs) as server:
        yield server


def test_a_stop_holds_the_outputs_until_an_operator_releases_them(anyone, bucket):
    bucket.put("in/a", b"input")
    config = f'[[input]]\nfrom = "{bucket}/in/"\n[[output]]\nto = "{bucket}/out/"\n'
    with serve_interpreters(anyone, {INTERPRETER: config}) as server:
        secret = marker()
        with Session(server.agentcore, name="report", sessionTimeoutSeconds=600) as session:
            assert re.fullmatch("[0-9a-zA-Z]{1,40}", session.id)
            described = session.get()
            assert described["status"] == "READY"
            assert described["name"] == "report"
            assert described["sessionTimeoutSeconds"] in (599, 600)
            assert described["createdAt"] == session.started["createdAt"]
            assert abs(described["createdAt"] - datetime.datetime.now(datetime.UTC)).total_seconds() < 600
            session.invoke("writeFiles", content=[{"path": "more", "text": " and more"}])
            session.shell(f"cat /in/*/in/a more > /out/{secret}")
            assert not session.invoke("removeFiles", paths=["more"])["isError"]

        assert session.get()["status"] == "TERMINATED"
        assert session.stop()["sessionId"] == session.id
        with refused("ResourceNotFoundException", 404):
            session.python("1")
        assert server.ask("GET", f"/v1/runs/{session.run}").json()["state"] == "held"
        assert list(bucket.contents()) == ["in/a"]

        assert server.ask("POST", f"/v1/runs/{session.run}/release").status == 200
        assert bucket.contents()[f"out/{secret}"] == b"input and more"
        assert session.get()["status"] == "TERMINATED"
        assert secret not in server.log_path.read_text()


def test_a_session_ends_at_its_timeout(service):
    with Session(service.agentcore, sessionTimeoutSeconds=1) as session:
        wait_until(lambda: session.get()["status"] == "TERMINATED")
        with refused("ResourceNotFoundException", 404):
            session.python("1")


def test_a_client_token_starts_one_session_even_across_a_restart(diode):
    token = str(uuid.uuid4())
    with serve_interpreters(diode, {INTERPRETER: ""}) as server:
        with Session(server.agentcore, clientToken=token) as first:
            assert Session(server.agentcore, clientToken=token).id == first.id
            with refused("ConflictException", 409):
                Session(server.agentcore, clientToken=token, name="another request")
    with serve_interpreters(diode, {INTERPRETER: ""}) as server:
        assert Session(server.agentcore, clientToken=token).id == first.id
        assert Session(server.agentcore).id != first.id


def test_sessions_are_listed_in_pages_and_by_status(service):
    def listed(**options):
        return service.agentcore.list_code_interpreter_sessions(codeInterpreterIdentifier="listed", **options)

    def ids(page):
        return [item["sessionId"] for item in page["items"]]

    assert listed()["items"] == []
    stopped = Session(service.agentcore, "listed", name="stopped")
    stopped.stop()
    with Session(service.agentcore, "listed") as second, Session(service.agentcore, "listed") as third:
        first_page = listed(maxResults=2)
        last_page = listed(maxResults=2, nextToken=first_page["nextToken"])
        assert "nextToken" not in last_page
        assert ids(first_page) + ids(last_page) == sorted([stopped.id, second.id, third.id], reverse=True)
        assert set(ids(listed(status="READY"))) == {second.id, third.id}
        (item,) = listed(status="TERMINATED")["items"]
        assert item["name"] == "stopped"
        assert item["lastUpdatedAt"] >= item["createdAt"]
    with refused("ValidationException", 400, "nextToken"):
        listed(nextToken="../x")
    with refused("ValidationException", 400, "maxResults"):
        listed(maxResults=101)


def test_a_session_belongs_to_one_interpreter(service):
    with Session(service.agentcore) as session:
        names = session.names
        for wrong in [
            {"codeInterpreterIdentifier": "other"},
            {"codeInterpreterIdentifier": "absent"},
            {"sessionId": "01JZABSENT"},
        ]:
            session.names = names | wrong
            for operation in [session.get, session.stop, lambda: session.python("1")]:
                with refused("ResourceNotFoundException", 404):
                    operation()
        session.names = names
        assert session.get()["status"] == "READY"


def test_a_full_replica_throttles_and_the_sdk_tries_again(diode):
    with serve_interpreters(diode, {INTERPRETER: ""}, "--max-conversations=1") as server:
        first = Session(server.agentcore)
        with refused("ThrottlingException", 429):
            Session(server.agentcore)

        def make_room(response, **_):
            if response[0].status_code == 429:
                first.stop()

        patient = client_of(server, attempts=5)
        patient.meta.events.register_first("needs-retry.bedrock-agentcore", make_room)
        assert Session(patient).started["ResponseMetadata"]["RetryAttempts"] >= 1


def test_a_full_disk_starts_no_session_and_loses_no_output(small):
    config = TO_A_FOLDER + '[limits]\nmax_outbox_size = "1MiB"\nmax_work_size = "1MiB"\n'
    with serve_interpreters(small, {INTERPRETER: config}, "--max-outbox-size=1MiB") as server:
        session = Session(server.agentcore)
        session.shell("printf kept > /out/a")
        fill(small)
        with refused("ThrottlingException", 429, "no room"):
            Session(server.agentcore)
        session.stop()
        (small.seen / "ballast").unlink()
        assert server.ask("POST", f"/v1/runs/{session.run}/release").status == 200
        assert small.files("results") == {"a": b"kept"}


def test_what_is_not_offered_is_refused_by_name(service):
    efs = "arn:aws:elasticfilesystem:us-west-2:111122223333"
    mount = {
        "accessPointArn": f"{efs}:access-point/fsap-0123456789abcdef0",
        "fileSystemArn": f"{efs}:file-system/fs-0123456789abcdef0",
        "mountPath": "/mnt/shared",
    }
    secret = {"secretArn": "arn:aws:secretsmanager:us-west-2:111122223333:secret:authority"}
    data = service.agentcore
    control = client_of(service, service="bedrock-agentcore-control")
    network = {"networkMode": "PUBLIC"}
    for name, ask in {
        "filesystemConfigurations": lambda: Session(
            data, filesystemConfigurations=[{"efsConfiguration": mount}]
        ),
        "certificates": lambda: Session(data, certificates=[{"location": {"secretsManager": secret}}]),
        "sessionId": lambda: data.invoke_code_interpreter(
            codeInterpreterIdentifier="other", name="listFiles"
        ),
        "/browsers/": lambda: data.start_browser_session(browserIdentifier="aws.browser.v1"),
        "/memories/": lambda: data.list_actors(memoryId="memory-0123456789"),
        "CreateCodeInterpreter": lambda: control.create_code_interpreter(
            name="a", networkConfiguration=network
        ),
        "ListCodeInterpreters": control.list_code_interpreters,
        "GetCodeInterpreter": lambda: control.get_code_interpreter(codeInterpreterId="other"),
        "DeleteCodeInterpreter": lambda: control.delete_code_interpreter(codeInterpreterId="other"),
    }.items():
        with refused("ValidationException", 400, name):
            ask()


@pytest.mark.parametrize(
    ("body", "reason", "words"),
    [
        (b'{"output": [{"to": "s3://elsewhere/"}]}', "FieldValidationFailed", "output"),
        (b'{"name": "a", "name": "b"}', "FieldValidationFailed", "duplicate"),
        (b'{"sessionTimeoutSeconds": 28801}', "FieldValidationFailed", "sessionTimeoutSeconds"),
        (b'{"clientToken": "short"}', "FieldValidationFailed", "clientToken"),
        (b'{"name": ', "CannotParse", "body"),
    ],
)
def test_a_wrong_body_starts_nothing(service, body, reason, words):
    path = "/code-interpreters/other/sessions/start"
    answer = send(service.control, "PUT", path, body, signed_headers(service, "PUT", path, body))
    assert answer.status == 400
    assert answer.headers["x-amzn-errortype"] == "ValidationException"
    assert answer.json()["reason"] == reason
    assert words in answer.json()["message"]
    assert service.agentcore.list_code_interpreter_sessions(codeInterpreterIdentifier="other")["items"] == []
