"""The snippets of the docs, with scripted tool calls in place of a model."""

import asyncio
import json
import os
import re
import shlex
import sys

import mcp
import pytest
from support import ROOT, wait_until

CELLS = ["n = len(open('/in/{bucket}/in/a.csv').read())", "open('/out/n', 'w').write(str(n)); n * 7"]


@pytest.fixture
def snippet(diode, bucket, monkeypatch):
    """Clients pass few variables on, so a script in the command's place sets the test's own."""
    bucket.put("in/a.csv", b"x\n1\n2\n")
    variables = [f"{name}={value}" for name, value in diode.env.items()]
    command = diode.write(
        "bin/s3diode", f'#!/bin/sh\nexec env {shlex.join([*variables, diode.binary])} "$@"', 0o755
    )
    monkeypatch.setenv("PATH", f"{command.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("S3DIODE_BINARY", str(command))
    off = {
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "LANGSMITH_TRACING": "false",
        "FASTMCP_CHECK_FOR_UPDATES": "off",
    }
    for name, value in off.items():
        monkeypatch.setenv(name, value)

    def find(page, word):
        (text,) = [
            one
            for one in re.findall(r"```(?:python|json)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
            if word in one
        ]
        return text.replace("s3://data/", f"{bucket}/").replace("s3://results/", f"{bucket}/out/")

    return find


def run(code, **names):
    exec(code, names)
    return names


def calls(bucket):
    return [(str(number), {"code": cell.format(bucket=bucket.name)}) for number, cell in enumerate(CELLS)]


def check_held_until_released(diode, bucket):
    """The end of a connection sends nothing. The page's own commands then review and release the run."""
    wait_until(lambda: diode.json("runs", "show", "last")["state"] != "running")
    assert not bucket.contents("out/")
    digest = diode.json("runs", "show", "last")["outbox"]["digest"]
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/agents.md").read_text(), re.DOTALL)
    (script,) = [block for block in blocks if "runs release last" in block]
    diode.host("env", f"PATH={os.environ['PATH']}", "sh", "-ec", script.replace("DIGEST", digest))
    assert list(bucket.contents("out/").values()) == [b"6"]


def test_the_configuration_of_a_client(snippet, diode, bucket):
    async def converse(server):
        async with mcp.Client(mcp.StdioServerParameters(**server)) as client:
            for _, arguments in calls(bucket):
                await client.call_tool("run_python", arguments)

    asyncio.run(converse(json.loads(snippet("docs/agents.md", "mcpServers"))["mcpServers"]["s3diode"]))
    check_held_until_released(diode, bucket)


def test_the_openai_agents_sdk(snippet, diode, bucket):
    from agents.testing import ScriptedModel, assistant_message, function_call

    steps = [[function_call("run_python", arguments, call_id=id)] for id, arguments in calls(bucket)]
    model = ScriptedModel([*steps, [assistant_message("done")]])
    assert asyncio.run(run(snippet("docs/agents.md", "Runner"))["ask"](model, "How long?")) == "done"
    assert "value:\\n42" in str(model.calls[-1].input)
    check_held_until_released(diode, bucket)


def test_langchain(snippet, diode, bucket):
    from langchain_core.language_models import FakeMessagesListChatModel
    from langchain_core.messages import AIMessage

    seen = []

    class Scripted(FakeMessagesListChatModel):
        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, *arguments, **options):
            seen.append(messages[-1].text)
            return super()._generate(messages, *arguments, **options)

    steps = [
        AIMessage("", tool_calls=[{"name": "run_python", "args": args, "id": id}])
        for id, args in calls(bucket)
    ]
    model = Scripted(responses=[*steps, AIMessage("done")])
    assert asyncio.run(run(snippet("docs/agents.md", "langchain"))["ask"](model, "How long?")) == "done"
    assert seen[-1] == "value:\n42"
    check_held_until_released(diode, bucket)


def test_the_python_package(snippet, bucket, capsys):
    names = run(snippet("docs/python.md", "Sandbox"))
    assert list(bucket.contents("out/").values()) == [names["chart"]]
    run(snippet("README.md", "Sandbox"), s3diode=sys.modules["s3diode"])
    assert len(re.findall(r"mean +1\.5.*?released", capsys.readouterr().out, re.DOTALL)) == 2


def test_every_command_has_examples_and_completions(diode):
    def commands(*path):
        text = diode(*path, "--help").stdout
        assert re.search(r"Examples?:\n  s3diode ", text), path
        names = re.findall(r"^  (\w+) ", text.partition("Commands:\n")[2].partition("\n\n")[0], re.MULTILINE)
        return [path, *(one for name in names if name != "help" for one in commands(*path, name))]

    assert {("mcp",), ("runs", "release")} < set(commands())
    script = diode("completions", "bash").stdout
    complete = "COMP_WORDS=(s3diode mcp --conv); COMP_CWORD=2; _s3diode s3diode --conv mcp; echo $COMPREPLY"
    assert diode.host("bash", input=f"{script}\n{complete}").stdout == "--conversation\n"
