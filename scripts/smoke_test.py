"""Checks that a built s3diode works on this system: smoke_test.py BINARY VERSION

Run it with a Python that has the s3diode package. It needs no S3 server and no AWS account.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import s3diode

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
TOKEN = "token-of-the-smoke-test"


def command(*arguments: str | Path) -> list[str | Path]:
    return [s3diode.find_binary(), *arguments]


def run(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command(*arguments), input="", capture_output=True, text=True, timeout=120)


def check_version(version: str) -> None:
    done = run("--version")
    assert done.stdout == f"s3diode {version}\n", f"expected version {version}: {done}"


def check_audit_and_detect() -> None:
    """Both examples have a channel, which is exit status 1."""
    audit = run("audit", EXAMPLES / "audit/stack.yaml")
    assert audit.returncode == 1 and "two-way" in audit.stdout, audit
    detect = run("detect", EXAMPLES / "detect", "--format=json")
    assert detect.returncode == 1 and json.loads(detect.stdout)["result"] == "findings", detect


def check_serve() -> None:
    Path("token").write_text(TOKEN)
    addresses = ["--listen=127.0.0.1:0", "--control=127.0.0.1:0"]
    serve = command("serve", *addresses, "--token-file=token", "--allow-out=s3://results/")
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            log = {}
            while "ready" not in log:
                line = server.stderr.readline()
                assert line.startswith("{"), f"serve did not start: {line}"
                event = json.loads(line)
                log[event["message"]] = event
            client = s3diode.Client(f"http://{log['listening']['control']}", TOKEN)
            assert client.create_run().delete().state == "discarded"
        finally:
            server.kill()


def check_sandbox() -> None:
    Path("data").mkdir()
    Path("data/a").write_text("input")
    done = run("run", "--in=./data", "--out=./job", "--", "cp", "/in/data/a", "/out/copy")
    assert done.returncode == 0 and Path("job/copy").read_text() == "input", done
    with s3diode.Sandbox(inputs="./data", outputs="./conversation") as box:
        box.run_shell("cp /in/data/a /out/copy").check()
    assert Path("conversation/copy").read_text() == "input"


def check_sandbox_is_refused() -> None:
    for done in run("run", "--", "touch", "ran"), run("mcp"):
        assert done.returncode != 0 and "Linux" in done.stderr, done
    assert not Path("ran").exists()


def main(binary: Path, version: str) -> None:
    with tempfile.TemporaryDirectory() as folder, socket.socket() as unused_port:
        os.chdir(folder)
        # No check needs S3. If a request is sent anyway, it goes to a port where nothing listens.
        unused_port.bind(("127.0.0.1", 0))
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(
            AWS_ACCESS_KEY_ID="smoke-test",
            AWS_SECRET_ACCESS_KEY="smoke-test",
            AWS_REGION="us-east-1",
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{unused_port.getsockname()[1]}",
            AWS_EC2_METADATA_DISABLED="true",
            S3DIODE_BINARY=str(binary),
            S3DIODE_HOME=f"{folder}/home",
        )
        check_version(version)
        check_audit_and_detect()
        check_serve()
        if sys.platform == "linux":
            check_sandbox()
        else:
            check_sandbox_is_refused()
    print(f"{binary} works")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2])
