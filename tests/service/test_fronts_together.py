"""The three fronts with several tenants, a budget and a restart."""

import json
import re
import signal

import pytest
from support.agentcore import Session, client_of, refused
from support.tenants import Caller, logged, serve_tenants, tenant, token_of

INTERPRETER = """
[conversations]
python = "/usr/bin/python3"
[[input]]
from = "shown"
[[output]]
to = "hosted/{run}/"
as = "s3://hosted/"
allow = { name = "done", max_size = 0 }
"""
MAY_RUN = ['interpreters = ["py"]', 'rights = ["run", "release"]']
BUDGET = 'budget = { bits = 50, period = "1d" }'


@pytest.fixture
def start(diode):
    diode.write("shown/a")
    diode.write("py.toml", INTERPRETER)
    tenants = [tenant("sales", *MAY_RUN, BUDGET), tenant("legal", *MAY_RUN)]
    return lambda: serve_tenants(diode, *tenants, flags=["--interpreter=py=py.toml"])


def mcp(caller, tool, **arguments):
    parameters = {"name": tool, "arguments": arguments}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": parameters}
    headers = {"accept": "application/json, text/event-stream", "content_type": "application/json"}
    answer = caller.ask("POST", "/mcp/py", body, **headers)
    *_, last = re.findall(rb"^data: (.+)$", answer.body, re.MULTILINE)
    return json.loads(last)["result"]["structuredContent"]


def shell(caller, run, code):
    return caller.ask("POST", f"/v1/runs/{run}/exec", {"language": "shell", "code": code})


def agentcore(server, name):
    return client_of(server, name, token_of(name))


def test_no_front_lets_a_tenant_into_the_conversation_of_another(start):
    with start() as server:
        sales, legal = Caller(server, "sales"), Caller(server, "legal")
        started = mcp(sales, "start_conversation")
        run, handle = started["run"], started["handle"]
        session = Session(agentcore(server, "sales"), "py")
        assert mcp(sales, "run_shell", handle=handle, command="echo secret > note")["ok"]

        assert shell(legal, run, "cat note").status == 404
        for method, route in ("GET", "files/note"), ("PUT", "files/note"), ("GET", "preview"):
            assert legal.ask(method, f"/v1/runs/{run}/{route}").status == 404
        assert legal.ask("POST", f"/v1/runs/{run}/abandon").status == 404
        for tool, arguments in ("run_shell", {"command": "cat note"}), ("end_conversation", {}):
            assert mcp(legal, tool, handle=handle, **arguments)["failure"]["kind"] == "not-found"
        owners_client, session.client = session.client, agentcore(server, "legal")
        for use in session.get, session.stop, lambda: session.shell("true"):
            with refused("ResourceNotFoundException", 404):
                use()
        assert session.client.list_code_interpreter_sessions(codeInterpreterIdentifier="py")["items"] == []

        # The control: the same requests work for the owner.
        session.client = owners_client
        assert session.shell("echo mine") == "mine\n"
        assert shell(sales, run, "cat note").json()["stdout"] == "secret\n"
        uses = [(line["tenant"], line["run"]) for line in logged(server, "audit") if line["action"] == "use"]
        assert uses == [("sales", run), ("sales", session.run)]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_each_front_goes_on_after_a_restart_and_the_budget_still_counts(diode, start, stop):
    write = "echo kept > note; touch /out/done"
    with start() as server:
        sales = Caller(server, "sales")
        started = mcp(sales, "start_conversation")
        assert mcp(sales, "run_shell", handle=started["handle"], command=write)["ok"]
        session = Session(agentcore(server, "sales"), "py")
        session.shell(write)
        server.process.send_signal(stop)
        server.process.wait(60)

    with start() as server:
        sales = Caller(server, "sales")
        session.client = agentcore(server, "sales")
        assert session.get()["status"] == "READY"
        assert session.shell("cat note") == "kept\n"
        assert mcp(sales, "run_shell", handle=started["handle"], command="cat note")["stdout"] == "kept\n"
        assert sales.release(started["run"]).json()["state"] == "released"
        assert sales.release(session.run).json()["reason"] == "budget"
    assert list(diode.files("hosted")) == [f"{started['run']}/done"]


def test_an_interpreters_input_does_not_show_a_tenants_token(diode):
    diode.write("shown/a")
    diode.write("shown/inner.txt", token_of("inner"))
    diode.write("py.toml", INTERPRETER)
    inner = tenant("inner", *MAY_RUN).replace("inner.token", "shown/inner.txt")
    (diode.cwd / "data").mkdir()
    with serve_tenants(diode, inner, flags=["--interpreter=py=py.toml"]) as server:
        caller = Caller(server, "inner")
        run = caller.create(interpreter="py")["run"]
        assert shell(caller, run, "ls /in/shown").json()["stdout"] == "a\n"


def test_a_reviewer_sees_tasks_and_removals_among_the_code(diode, start):
    with start() as server:
        session = Session(agentcore(server, "sales"), "py")
        session.shell("touch doomed")
        session.invoke("startCommandExecution", command="echo from-a-task")
        session.invoke("removeFiles", paths=["doomed"])
        session.stop()
    stored = (diode.own / "state/runs" / session.run / "code.jsonl").read_text()
    assert "echo from-a-task" in stored and "the caller removes" in stored
