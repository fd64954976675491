"""MCP over streamable HTTP, with the official client and with bare requests.

The specification's version 2026-07-28 has no sessions, and asks for explicit handles (SEP-2567). The client's
mode "legacy" speaks 2025-11-25, which begins with `initialize`.
"""

import asyncio
import base64
import contextlib
import json
import re
import signal

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client
from support import ROOT, marker, processes_with, wait_until
from support.remote import MIB, connect, hosting, service  # noqa: F401
from support.serve import TOKEN

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
PLAIN_TOOLS = {"run_python", "run_shell", "list_inputs", "list_outputs", "read_output"}
HEADERS = {"accept": "application/json, text/event-stream", "content_type": "application/json"}
both_eras = pytest.mark.parametrize("mode", ["auto", "legacy"])


@pytest.fixture
def server(service):  # noqa: F811
    return service


@contextlib.asynccontextmanager
async def official(server, mode="auto", **headers):
    headers["Authorization"] = f"Bearer {TOKEN}"
    async with httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
        transport = streamable_http_client(f"{server.client.url}/mcp/plain", http_client=http)
        async with mcp.Client(transport, mode=mode) as client:
            assert (client.protocol_version >= "2026-07-28") == (mode == "auto")
            yield client


def message(method, id=1, **parameters):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": parameters}


def outcome(answer):
    *_, last = re.findall(rb"^data: (.+)$", answer.body, re.MULTILINE)
    return json.loads(last)


def call(server, tool, interpreter="plain", headers=None, **arguments):
    body = message("tools/call", name=tool, arguments=arguments)
    answer = server.ask("POST", f"/mcp/{interpreter}", body, **HEADERS, **(headers or {}))
    return outcome(answer)["result"]["structuredContent"]


@pytest.fixture
def started(server):
    started = call(server, "start_conversation")
    yield started
    server.client.run(started["run"]).delete()


@both_eras
def test_the_official_client_works_across_connections_and_the_application_releases(server, mode):
    async def converse():
        async with official(server, mode) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert set(tools) == PLAIN_TOOLS | {"start_conversation", "end_conversation"}
            assert all("handle" in tools[name].input_schema["required"] for name in PLAIN_TOOLS)
            assert "s3://results/" in tools["run_python"].description
            assert str(server.diode.cwd) not in str(tools) + client.instructions
            started = await client.call_tool("start_conversation")
            handle = started.structured_content["handle"]
            assert handle in started.content[0].text
            await client.call_tool(
                "run_python", {"handle": handle, "code": "x = open('/in/data/a.txt').read()"}
            )

        async with official(server, mode) as client:

            async def use(tool, **arguments):
                return await client.call_tool(tool, {"handle": handle, **arguments})

            code = f"open('/out/a', 'w').write(x); from IPython.display import Image; display(Image({PNG!r}))"
            drawn = await use("run_python", code=code)
            assert [base64.b64decode(one.data) for one in drawn.content if one.type == "image"] == [PNG]
            assert (await use("run_shell", command="exit 3")).is_error
            assert len((await use("list_inputs")).structured_content["objects"]) == 3
            assert (await use("list_outputs")).structured_content["total"] == 1
            assert (await use("read_output", url="/out/a")).structured_content["text"] == "aaa"
            assert not (await use("end_conversation")).is_error
            assert (await use("run_shell", command=":")).structured_content["failure"]["kind"] == "ended"
        return started.structured_content["run"]

    run = server.client.run(asyncio.run(converse()))
    assert (run.receipt().state, server.released(run.id)) == ("held", {})
    assert (run.release().state, server.released(run.id)) == ("released", {"a": b"aaa"})


@both_eras
def test_progress_comes_while_a_command_runs_and_cancelling_interrupts_it(server, started, mode):
    name = marker()

    async def converse():
        async with official(server, mode) as client:
            messages = asyncio.Queue()

            async def on_progress(progress, total, text):
                await messages.put(text)

            arguments = {"handle": started["handle"], "command": f"echo early; sleep 999; : {name}"}
            task = asyncio.create_task(
                client.call_tool("run_shell", arguments, progress_callback=on_progress)
            )
            assert await asyncio.wait_for(messages.get(), 60) == "stdout:\nearly\n"
            assert processes_with(name)
            task.cancel()
            await asyncio.to_thread(wait_until, lambda: not processes_with(name))

    asyncio.run(converse())
    refused = server.ask("POST", f"/v1/runs/{started['run']}/release")
    assert (refused.status, refused.json()["reason"]) == (409, "interrupted")


@pytest.mark.parametrize("version", ["2025-03-26", "2025-06-18"])
def test_an_older_client_cancels_only_its_own_call(server, started, version):
    def initialize():
        hello = message(
            "initialize", protocolVersion=version, capabilities={}, clientInfo={"name": "t", "version": "1"}
        )
        answer = server.ask("POST", "/mcp/plain", hello, **HEADERS)
        assert outcome(answer)["result"]["protocolVersion"] == version
        return HEADERS | {"mcp_session_id": answer.getheader("mcp-session-id")}

    def cancel(headers, id):
        notification = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}
        assert server.ask("POST", "/mcp/plain", notification, **headers).status == 202

    def sleep(headers, id, timeout):
        name = marker()
        arguments = {"handle": started["handle"], "command": f"sleep 999; : {name}", "timeout": timeout}
        body = message("tools/call", id, name="run_shell", arguments=arguments)
        answer = connect(server, "POST", "/mcp/plain", body, **headers).getresponse()
        wait_until(lambda: processes_with(name))
        return answer, name

    own, other = initialize(), initialize()
    answer, name = sleep(own, 7, 999)
    for headers, id in (other, 7), (HEADERS, 7), (own, 8):
        cancel(headers, id)
    assert server.ask("GET", "/healthz").status == 200 and processes_with(name)
    cancel(own, 7)
    assert b"the call was cancelled" in answer.read()
    wait_until(lambda: not processes_with(name))
    # Hanging up cancels too.
    answer, name = sleep(own, 8, 999)
    answer.close()
    wait_until(lambda: not processes_with(name))


def test_only_the_whole_handle_opens_a_conversation(server, started):
    run, secret = started["handle"].split("_")
    without_handle = server.client.sandbox("plain").start()
    other = call(server, "start_conversation")
    stored = server.client.run(run).receipt()["interpreter"]["handle"]
    assert run == started["run"] and len(bytes.fromhex(secret)) == 16
    wrong = [
        run,
        f"{run}_",
        secret,
        f"{run}_{secret[:-1]}",
        f"{run}_{stored}",
        f"{other['run']}_{secret}",
        "",
    ]
    wrong += [f"{without_handle.id}_", f"none_{secret}", f"../{run}_{secret}"]
    failures = [call(server, "run_shell", handle=handle, command=": >mark")["failure"] for handle in wrong]
    failures.append(
        call(server, "run_shell", "ruled", handle=started["handle"], command=": >mark")["failure"]
    )
    failures.append(call(server, "end_conversation", handle=run)["failure"])
    assert failures[0]["kind"] == "not-found" and all(failure == failures[0] for failure in failures)
    assert call(server, "run_shell", handle=started["handle"], command="test ! -e mark")["ok"]
    kept = server.log_path.read_bytes() + b"".join(server.diode.files(server.diode.own / "state").values())
    assert stored.encode() in kept and secret.encode() not in kept
    without_handle.discard()
    server.client.run(other["run"]).delete()


def test_no_tool_releases_or_takes_a_place(server, started):
    handle = started["handle"]
    for tool, arguments in [
        ("start_conversation", {"input": "s3://other/"}),
        ("end_conversation", {"handle": handle, "release": True}),
        ("run_shell", {"handle": handle, "command": ":", "env": {}}),
        ("run_shell", {"command": ":"}),
    ]:
        assert call(server, tool, **arguments)["failure"]["kind"] == "bad-request"
    for body in (
        message("tools/call", name="release", arguments={"handle": handle}),
        message("s3diode/upload"),
    ):
        assert "error" in outcome(server.ask("POST", "/mcp/plain", body, **HEADERS))


@both_eras
def test_the_application_can_fix_the_conversation(server, mode):
    async def converse(handle):
        async with official(server, mode, **{"S3diode-Handle": handle}) as client:
            assert {tool.name for tool in (await client.list_tools()).tools} == PLAIN_TOOLS
            assert not (await client.call_tool("run_shell", {"command": "cp given /out/a"})).is_error
            assert (await client.call_tool("run_shell", {"command": ":", "handle": handle})).is_error
            for tool in "start_conversation", "end_conversation":
                with pytest.raises(mcp.MCPError, match="no such tool"):
                    await client.call_tool(tool)

    with server.client.sandbox("plain", handle=True) as box:
        box.upload("given", b"1")
        asyncio.run(converse(box.handle))
        assert box.handle not in str(box.receipt)
    assert server.released(box.id) == {"a": b"1"}


def test_the_example_in_the_docs(server):
    (example,) = re.findall(r"```python\n([^`]*)```", (ROOT / "docs/mcp-http.md").read_text())
    names = {}
    exec(example, names)

    async def agent(tools):
        await tools.call_tool("run_shell", {"command": "printf 1 >/out/a"})

    receipt = asyncio.run(names["answer"](server.client.url, TOKEN, "plain", agent))
    assert server.released(receipt.run) == {"a": b"1"}


def test_what_the_transport_refuses(server, started):
    def status(method="POST", path="/mcp/plain", body=None, **more):
        return server.ask(method, path, body or message("tools/list"), **HEADERS | more).status

    assert status() == status(path="/mcp/plain/") == status(host="interpreter.example") == 200
    assert status(token=None) == status(token=started["handle"]) == 401
    assert [status(origin=one) for one in ("https://page.example", "null", server.client.url)] == [403] * 3
    assert (status(path="/mcp/none"), status("GET"), status("DELETE")) == (404, 405, 405)
    assert (status(s3diode_handle=""), status(mcp_protocol_version="1999-01-01")) == (400, 400)
    assert (status(accept="text/html"), status(content_type="text/plain")) == (406, 415)
    assert 400 <= status(body=b"[") < 500 and status(body=b" " * (32 * MIB + 1)) == 413
    code = "#" * (4 * MIB - 2) + "\n7"
    assert call(server, "run_python", handle=started["handle"], code=code)["value"] == "7"


def test_a_new_server_knows_the_handle(diode):
    with hosting(diode) as server:
        started = call(server, "start_conversation")
        call(server, "run_shell", handle=started["handle"], command="printf 1 >/out/a")
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
    with hosting(diode) as server:
        assert call(server, "end_conversation", handle=started["handle"] + "0")["kind"] == "failure"
        assert call(server, "end_conversation", handle=started["handle"])["kind"] == "ended"
        assert server.client.run(started["run"]).list_outputs() == {"s3://results/a": 1}
