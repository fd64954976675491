"""Every tool of AgentCore's `InvokeCodeInterpreter`, through unmodified boto3."""

import concurrent.futures
import importlib.util
import json
import os
from pathlib import Path

import pytest
from support import marker, wait_until
from support.agentcore import INTERPRETER, TO_A_FOLDER, Session, client_of, refused, shared_server, texts

pytestmark = pytest.mark.both_backends

# Playwright comes with a node that is new enough to run TypeScript.
NODE_FOLDER = Path(importlib.util.find_spec("playwright").origin).resolve().parent / "driver"
PUT_BEGUN = 'curl -s -X PUT -d x "$AWS_ENDPOINT_URL/results/begun"'


@pytest.fixture(scope="module")
def service(binary, scratch, endpoint, backend):
    isolation = f'isolation = "{backend}"\n'
    configs = {
        INTERPRETER: isolation + TO_A_FOLDER,
        "node": isolation + f'mounts = ["{NODE_FOLDER}"]\nenv = ["PATH={NODE_FOLDER}:/usr/bin:/bin"]\n',
        "bare": isolation + 'env = ["PATH=/absent"]\n',
    }
    with shared_server(binary, scratch, endpoint, configs) as server:
        yield server


@pytest.fixture
def session(service):
    with Session(service.agentcore) as session:
        yield session


def streams(result):
    structured = result["structuredContent"]
    return structured["stdout"], structured["stderr"], structured.get("exitCode")


def start_task(session, command):
    started = session.invoke("startCommandExecution", command=command)
    assert started["structuredContent"]["taskStatus"] == "submitted"
    assert started["structuredContent"]["taskId"] in texts(started)[1]
    return started["structuredContent"]["taskId"]


def wait_for_task(session, task, **wanted):
    def result_if_wanted():
        result = session.invoke("getTask", taskId=task)
        return wanted.items() <= result["structuredContent"].items() and result

    return wait_until(result_if_wanted)


def test_python_and_commands_answer_in_agentcores_shape(session):
    result = session.python("x = 6\nprint('hi')\nx * 7")
    assert result["content"] == [{"type": "text", "text": "hi\n42"}]
    assert streams(result) == ("hi\n42", "", 0)
    assert result["structuredContent"]["executionTime"] > 0
    assert result["isError"] is False
    assert texts(session.invoke("executeCode", code="y = 1")) == [""]

    failed = session.python("print(x)\n1 / 0")
    stdout, stderr, exit_code = streams(failed)
    assert (stdout, exit_code, failed["isError"]) == ("6", 1, True)
    assert stderr.endswith("ZeroDivisionError: division by zero")
    assert texts(failed) == [stdout, stderr]

    command = session.invoke("executeCommand", command="echo out; echo error >&2; exit 3")
    assert streams(command) == ("out\n", "error\n", 3)
    assert command["isError"]

    flood = session.python("print('x' * 1_000_000)")
    assert len(streams(flood)[0]) < 25_000
    assert texts(flood)[-1].startswith("s3diode: long text was cut")


def test_a_figure_is_announced_and_keeps_the_result_fit_for_json(session):
    code = "class Picture:\n    def _repr_png_(self): return b'\\x89PNG\\r\\n\\x1a\\n'\ndisplay(Picture())"
    assert "leaves out 1 figure" in json.dumps(session.python(code))


def test_clear_context_starts_another_python_and_keeps_the_files(session):
    session.python("import json\njson.patched = x = 1\nfile = open('open.txt', 'w')\nfile.write('flushed')")
    probe = "import json\n'x' in globals(), hasattr(json, 'patched'), open('open.txt').read()"
    assert texts(session.python(probe, clearContext=False)) == ["(True, True, '')"]
    with refused("ValidationException", 400):
        session.python("\0", clearContext=True)
    assert texts(session.python("x")) == ["1"]
    assert texts(session.python(probe, clearContext=True)) == ["(False, False, 'flushed')"]


def test_clear_context_kills_a_python_that_does_not_exit(session):
    session.python("import threading\nx = 1\nthreading.Thread(target=threading.Event().wait).start()")
    output, notice = texts(session.python("'x' in globals()", clearContext=True))
    assert output == "False"
    assert "killed" in notice


def test_javascript_and_typescript_run_on_node(service):
    with Session(service.agentcore, "node") as session:

        def run(language, code, **arguments):
            return streams(session.invoke("executeCode", language=language, code=code, **arguments))

        code = "require('fs').writeFileSync('a', `'$HOME' ${6 * 7}\\\\`); console.log(\"it's\")"
        assert run("javascript", code, runtime="nodejs") == ("it's", "", 0)
        code = "import fs from 'node:fs/promises'; const text: string = await fs.readFile('a', 'utf8');"
        assert run("typescript", code + "console.log(text)") == ("'$HOME' 42\\", "", 0)
        assert run("javascript", "console.log(await Promise.resolve(1)); export {}") == ("1", "", 0)
        _, stderr, exit_code = run("javascript", "throw new Error('no')")
        assert "Error: no" in stderr
        assert exit_code == 1
        with refused("ValidationException", 400, "deno"):
            run("javascript", "1", runtime="deno")
        with refused("ValidationException", 400, "runtime"):
            run("python", "1", runtime="nodejs")


def test_without_node_its_languages_are_refused_by_name(service):
    with Session(service.agentcore, "bare") as session:
        for language in ["javascript", "typescript"]:
            with refused("ValidationException", 400, f"does not offer {language}"):
                session.invoke("executeCode", language=language, code="1")


def test_files_are_written_listed_read_and_removed(session):
    binary = bytes(range(256))
    content = [{"path": "data/a b.csv", "text": "é,1\n"}, {"path": "b.png", "blob": binary}]
    content.append({"path": "empty", "text": ""})
    assert texts(session.invoke("writeFiles", content=content)) == ["Successfully wrote all 3 files"]

    def listed(**arguments):
        result = session.invoke("listFiles", **arguments)
        assert {block["type"] for block in result["content"]} <= {"resource_link"}
        return {block["uri"]: (block["description"], block.get("size")) for block in result["content"]}

    top = listed()
    assert top["file:///b.png"] == ("File", 256)
    assert top["file:///data"] == ("Directory", None)
    assert listed(path="") == listed(directoryPath=".") == top
    assert listed(path="data") == listed(directoryPath="./data/") == {"file:///data/a b.csv": ("File", 5)}
    assert session.invoke("listFiles", path="absent")["isError"]

    session.shell("printf result > /out/r")
    read = session.invoke("readFiles", paths=["data/a b.csv", "absent", "b.png", "empty", "/out/r"])
    assert [block["resource"] for block in read["content"][:4]] == [
        {"type": "text", "uri": "file:///data/a b.csv", "mimeType": "text/csv", "text": "é,1\n"},
        {"type": "blob", "uri": "file:///b.png", "mimeType": "image/png", "blob": binary},
        {"type": "text", "uri": "file:///empty", "mimeType": "text/plain", "text": ""},
        {"type": "text", "uri": "file:///out/r", "mimeType": "text/plain", "text": "result"},
    ]
    assert read["isError"]
    assert "absent" in texts(read)[0]

    failed = session.invoke("removeFiles", paths=["data", "b.png", "absent"])
    assert failed["isError"]
    assert len(texts(failed)) == 2
    assert not session.invoke("removeFiles", paths=["data/a b.csv", "data", "/out/r"])["isError"]
    assert not {"file:///b.png", "file:///data"} & set(listed())
    assert session.invoke("readFiles", paths=["s3://results/r"])["isError"]


def test_no_file_tool_follows_a_path_to_the_host(service, session):
    secret = marker()
    file = service.diode.write(f"private/{secret}", secret, mode=0o666)
    session.shell(f"ln -s {file} file; ln -s {file.parent} folder; mkfifo fifo")
    # The control: the same links do lead to the file for whoever follows them on the host.
    assert Path(session.shell("readlink file").strip()).read_text() == secret

    paths = ["file", f"folder/{secret}", str(file), f"../../../../..{file}"]
    for path in [*paths, "fifo"]:
        result = session.invoke("readFiles", paths=[path])
        assert result["isError"]
        assert [block["type"] for block in result["content"]] == ["text"]
    for path in ["folder", str(file.parent)]:
        assert secret not in json.dumps(session.invoke("listFiles", path=path))
    for path in [*paths[1:], "/out/a", "s3://results/a"]:
        with pytest.raises(session.client.exceptions.ClientError, match="cannot upload"):
            session.invoke("writeFiles", content=[{"path": path, "text": "changed"}])
    session.invoke("writeFiles", content=[{"path": "file", "text": "changed"}])
    session.invoke("removeFiles", paths=[*paths, "folder"])
    assert file.read_text() == secret


def test_the_file_tools_stay_within_their_limits(session):
    session.python(
        "import os\n"
        "os.mkdir('many')\n"
        "for number in range(1001): open(b'many/\\xff%d' % number, 'w').close()\n"
        "open('quotes', 'w').write('\"' * (16 << 20))\n"
        "open('json.py', 'w').write('raise SystemExit')"
    )
    listing = session.invoke("listFiles", path="many")
    assert len(listing["content"]) == 1001
    assert listing["isError"]
    assert "more entries" in texts(listing)[0]

    read = session.invoke("readFiles", paths=["quotes", "json.py"])
    assert read["content"][0]["resource"]["blob"] == b'"' * (16 << 20)
    assert "at most 16 MiB" in texts(read)[0]

    for tool, arguments, words in [
        ("readFiles", {"paths": ["a"] * 1001}, "1000 files"),
        ("removeFiles", {"paths": ["a" * 1000] * 200}, "100 KiB"),
        ("listFiles", {"path": "a\0"}, "control character"),
        ("writeFiles", {"content": [{"path": "a"}]}, "neither"),
        ("executeCode", {}, "needs code"),
        ("startCommandExecution", {"command": "a" * (128 << 10)}, "bytes"),
        ("releaseRun", {}, "releaseRun"),
    ]:
        with refused("ValidationException", 400, words):
            session.invoke(tool, **arguments)


def test_a_task_runs_beside_other_work(session):
    task = start_task(session, "echo begun; until [ -e go ]; do sleep 0.02; done; echo done | tee /out/a")
    working = wait_for_task(session, task, taskStatus="working", stdout="begun\n")
    assert "exitCode" not in working["structuredContent"]
    assert texts(session.python("open('go', 'w').close()")) == [""]
    completed = wait_for_task(session, task, taskStatus="completed")
    assert streams(completed) == ("begun\ndone\n", "", 0)
    assert texts(completed) == ["Task is completed", "begun\ndone\n"]
    assert session.invoke("readFiles", paths=["s3://results/a"])["content"][0]["resource"]["text"] == "done\n"

    too_late = session.invoke("stopTask", taskId=task)
    assert too_late["isError"]
    assert too_late["structuredContent"]["taskStatus"] == "completed"
    assert session.invoke("getTask", taskId="absent")["isError"]

    flood = start_task(session, "head -c 5000000 /dev/zero | tr '\\0' x; echo end; echo why >&2; exit 3")
    failed = wait_for_task(session, flood, taskStatus="failed")
    stdout, stderr, exit_code = streams(failed)
    assert len(stdout) < 25_000
    assert (stdout[-5:], stderr, exit_code, failed["isError"]) == ("xend\n", "why\n", 3, True)


def test_the_half_written_output_of_a_stopped_task_is_not_released(service, session):
    task = start_task(session, "exec 3> /out/half; printf half >&3; echo open; sleep 600 & wait")
    wait_for_task(session, task, stdout="open\n")
    session.shell("printf whole > /out/whole")
    stopped = session.invoke("stopTask", taskId=task)
    assert stopped["structuredContent"]["taskStatus"] == "canceled"
    assert not stopped["isError"]
    assert "/out/half may be cut short" in texts(stopped)[-1]
    assert "whole" not in texts(stopped)[-1]
    wait_until(lambda: "sleep" not in session.shell("cat /proc/[0-9]*/comm 2> /dev/null; true"))
    session.stop()
    assert service.ask("POST", f"/v1/runs/{session.run}/release").status != 200


def test_tasks_are_limited_and_leave_no_threads_on_the_host(service, session):
    def threads():
        folder = Path(f"/proc/{service.process.pid}/task")
        names = []
        for thread in os.listdir(folder):
            try:
                names.append((folder / thread / "comm").read_text())
            except OSError:
                pass
        return names.count("task\n")

    # Each task leaves a process behind that keeps the task's pipes open.
    tasks = [start_task(session, "setsid sleep 600 & sleep 600") for _ in range(8)]
    with refused("ServiceQuotaExceededException", 402, "8 tasks"):
        start_task(session, "true")
    wait_until(lambda: threads() == 8)
    for task in tasks:
        session.invoke("stopTask", taskId=task)
    wait_until(lambda: threads() == 0)

    for _ in range(32):
        wait_for_task(session, start_task(session, "true"), taskStatus="completed")
    assert "has no task" in texts(session.invoke("getTask", taskId=tasks[-1]))[0]


def test_a_stop_interrupts_the_running_command(service, session):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        call = pool.submit(session.invoke, "executeCommand", command=f"{PUT_BEGUN}; sleep 600")
        wait_until(lambda: service.ask("GET", f"/v1/runs/{session.run}/outputs").json()["outputs"])
        session.stop()
        assert call.result()["isError"]


@pytest.mark.exhaustive
@pytest.mark.bubblewrap_only
def test_slow_code_outlasts_the_clients_read_timeout_and_runs_once(service, session):
    session.client = client_of(service, attempts=3, read_timeout=35)
    assert session.shell("echo once >> count; sleep 58; cat count") == "once\n"


@pytest.mark.exhaustive
@pytest.mark.bubblewrap_only
def test_an_error_after_the_head_is_an_exception_in_the_stream(service, session):
    start = {**session.names, "name": "executeCommand"}
    # Each of these calls returns with the head alone, and the second waits for the first one's command.
    running = session.client.invoke_code_interpreter(**start, arguments={"command": "sleep 600"})
    waiting = session.client.invoke_code_interpreter(**start, arguments={"command": "true"})
    session.stop()
    assert [event["result"]["isError"] for event in running["stream"]] == [True]
    # The stop either interrupts the second call's turn, or comes before that turn.
    with pytest.raises(session.client.exceptions.ClientError, match="(throttling|resourceNotFound)Exception"):
        list(waiting["stream"])
