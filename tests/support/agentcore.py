"""`s3diode serve` with interpreters, and boto3's client for AgentCore pointed at it."""

import contextlib
import tempfile
from pathlib import Path

import boto3
import botocore.auth
import botocore.awsrequest
import botocore.config
import botocore.credentials
import botocore.exceptions
import pytest

from support.diode import Diode
from support.serve import TOKEN, serve

INTERPRETER = "aws.codeinterpreter.v1"
TO_A_FOLDER = '[[output]]\nto = "results"\nas = "s3://results/"\n'
AWS = boto3.Session("default", TOKEN, region_name="us-west-2")


def client_of(server, tenant="default", token=TOKEN, attempts=1, service="bedrock-agentcore", **config):
    retries = {"mode": "standard", "total_max_attempts": attempts}
    return AWS.client(
        service,
        endpoint_url=f"http://{server.control}",
        aws_access_key_id=tenant,
        aws_secret_access_key=token,
        config=botocore.config.Config(retries=retries, proxies={}, **config),
    )


@contextlib.contextmanager
def serve_interpreters(diode, configs, *flags):
    """`configs` has the text of each interpreter's file by its name."""
    for index, (name, text) in enumerate(configs.items()):
        path = diode.write(f"interpreter{index}.toml", text)
        flags = [*flags, f"--interpreter={name}={path}"]
    with serve(diode, *flags) as server:
        server.diode = diode
        server.agentcore = client_of(server)
        yield server


@contextlib.contextmanager
def shared_server(binary, scratch, endpoint, configs):
    """A server for all the tests of one file."""
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        with serve_interpreters(Diode(binary, Path(name), endpoint), configs) as server:
            yield server


class Session:
    def __init__(self, client, interpreter=INTERPRETER, **options):
        self.client = client
        self.started = client.start_code_interpreter_session(codeInterpreterIdentifier=interpreter, **options)
        self.id = self.started["sessionId"]
        self.run = self.id.replace("X", "-")
        self.names = {"codeInterpreterIdentifier": interpreter, "sessionId": self.id}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def get(self):
        return self.client.get_code_interpreter_session(**self.names)

    def stop(self):
        return self.client.stop_code_interpreter_session(**self.names)

    def invoke(self, tool, **arguments):
        answer = self.client.invoke_code_interpreter(**self.names, name=tool, arguments=arguments)
        assert answer["sessionId"] == self.id
        (event,) = answer["stream"]
        return event["result"]

    def python(self, code, **arguments):
        return self.invoke("executeCode", language="python", code=code, **arguments)

    def shell(self, command):
        """What a command that succeeds has printed."""
        result = self.invoke("executeCommand", command=command)
        assert not result["isError"], result
        return result["structuredContent"]["stdout"]


def texts(result):
    return [block["text"] for block in result["content"] if block["type"] == "text"]


@contextlib.contextmanager
def refused(exception, status, words=""):
    with pytest.raises(botocore.exceptions.ClientError) as raised:
        yield
    response = raised.value.response
    assert response["Error"]["Code"] == exception, response
    assert response["ResponseMetadata"]["HTTPStatusCode"] == status
    assert words in response["Error"]["Message"]


def signed_headers(server, method, path, body=b"", headers=None, token=TOKEN, service="bedrock-agentcore"):
    """The headers that botocore would send, for a request that a test can then alter."""
    request = botocore.awsrequest.AWSRequest(method, f"http://{server.control}{path}", headers, body)
    credentials = botocore.credentials.Credentials("default", token)
    botocore.auth.SigV4Auth(credentials, service, "us-west-2").add_auth(request)
    return dict(request.headers)
