"""`serve --interpreter` needs no other flag, and the guide to it prints what it shows."""

import contextlib
import re
import shutil
import signal
import stat
from pathlib import Path

from support import ROOT, marker, wait_until
from support.serve import Server

STEP = re.compile(r"^```sh\n(.*?)^```\n\n```text\n(.*?)^```\n", re.DOTALL | re.MULTILINE)
RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")
GUIDE = ROOT / "docs/guides/host-an-interpreter.md"


@contextlib.contextmanager
def started(diode, script):
    """The server picks a free port. It replaces the shell, so that signals reach it."""
    log = diode.cwd / f"{marker()}.log"
    command = ["bash", "-ec", f"exec {script.strip()} --control=127.0.0.1:0"]
    with open(log, "w") as stderr, diode.popen(command, stderr=stderr) as process:
        try:
            yield Server(process, log)
        finally:
            process.kill()


def copy_examples(diode):
    for name in ("sales", "interpreter"):
        shutil.copytree(ROOT / "examples" / name, diode.cwd / name, ignore=shutil.ignore_patterns("results"))
    diode.give(*diode.cwd.rglob("*"))
    diode.cwd /= "interpreter"
    diode.env["PATH"] = f"{Path(diode.binary).parent}:/usr/bin:/bin"


def test_the_guide_to_hosting_an_interpreter(anyone):
    copy_examples(anyone)
    del anyone.env["S3DIODE_HOME"]
    (start, shown_log), *steps = STEP.findall(GUIDE.read_text())
    with started(anyone, start) as server:
        server.wait_for("ready")
        address = server.wait_for("listening")["control"]

        def as_here(text):
            return text.replace("/home/you", str(anyone.home)).replace("127.0.0.1:7734", address)

        for line in as_here(shown_log).splitlines():
            assert re.search(".*".join(map(re.escape, line.split("..."))), server.log_path.read_text())
        done = anyone.host("bash", "-ec", as_here("".join(script for script, _ in steps)))
        shown = "".join(output for _, output in steps)
        assert RUN_ID.sub("RUN", done.stdout) == RUN_ID.sub("RUN", shown)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0
    assert [Path(name).name for name in anyone.files("results")] == ["units.csv"]
    assert re.search(r"--control <ADDR>[^[]*\[default:\s+127.0.0.1:7734\]", anyone("serve", "--help").stdout)


def test_the_servers_own_token_is_private_and_lasts(anyone):
    copy_examples(anyone)
    command = "s3diode serve --interpreter sales=sales.toml"
    tokens = []
    for _ in range(2):
        with started(anyone, command) as server:
            server.wait_for("ready")
            server.control = server.wait_for("listening")["control"]
            file = Path(server.wait_for("token file")["file"])
            token = file.read_text().strip()
            tokens.append(token)
            assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]
            assert server.ask("GET", "/v1/runs").status == 401
            run = server.ask("POST", "/v1/runs", {"interpreter": "sales"}, token).json()["run"]
            command_to_read = {"language": "shell", "code": f"cat {file} || echo absent"}
            reply = server.ask("POST", f"/v1/runs/{run}/exec", command_to_read, token).json()
            assert reply["stdout"] == "absent\n"
            assert token not in server.log_path.read_text()
            server.process.terminate()
            wait_until(lambda: server.process.poll() == 0)
    assert tokens[0] == tokens[1] and len(tokens[0]) == 64
    assert [path.name for path in file.parent.glob("token*")] == ["token"]


def test_a_server_that_other_hosts_reach_makes_no_token(diode):
    copy_examples(diode)
    flags = ["--interpreter=sales=sales.toml", "--control=:0", "--allow-plain-control"]
    assert "without --token-file" in diode("serve", *flags, status=125).stderr
    assert list(diode.own.rglob("token*")) == []
