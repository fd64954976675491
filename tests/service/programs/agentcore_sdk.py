"""A program for AgentCore's own SDK, which knows nothing of s3diode."""

import os

import botocore.exceptions
from bedrock_agentcore.tools.code_interpreter_client import CodeInterpreter, code_session


def output(response):
    (event,) = response["stream"]
    assert not event["result"]["isError"], event
    return event["result"]["structuredContent"]["stdout"]


client = CodeInterpreter("us-west-2")
for made in [client.data_plane_client, client.control_plane_client]:
    assert made.meta.endpoint_url == os.environ["AWS_ENDPOINT_URL_BEDROCK_AGENTCORE"]

session = client.start(name="by hand")
assert client.get_session()["status"] == "READY"
assert [item["sessionId"] for item in client.list_sessions(status="READY")["items"]] == [session]
client.upload_file("data/sales.csv", "3\n4\n")
client.upload_files([{"path": "a.bin", "content": b"\xff\0"}, {"path": "b.txt", "content": "b"}])
assert output(client.execute_code("total = sum(map(int, open('data/sales.csv')))\ntotal")) == "7"
assert output(client.execute_command("cat b.txt")) == "b"
assert client.download_file("a.bin") == b"\xff\0"
assert client.download_files(["a.bin", "b.txt"]) == {"/a.bin": b"\xff\0", "/b.txt": "b"}
try:
    raise AssertionError(client.download_file("absent"))
except FileNotFoundError:
    pass
client.clear_context()
assert output(client.execute_code("'total' in globals()")) == "False"
try:
    raise AssertionError(client.list_code_interpreters())
except botocore.exceptions.ClientError as error:
    assert "does not offer ListCodeInterpreters" in str(error)
client.stop()
assert client.get_session("aws.codeinterpreter.v1", session)["status"] == "TERMINATED"

with code_session("us-west-2") as client:
    output(client.invoke("executeCommand", {"command": "printf sdk > /out/answer"}))
    print(client.session_id)
