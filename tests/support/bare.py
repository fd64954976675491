"""A bare MCP client, which can also do what a proper one would not."""

import contextlib
import json

from support import PYTHON

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


class Bare:
    def __init__(self, process):
        self.process, self.id = process, 0

    def send(self, method, **parameters):
        self.id += 1
        number = {} if method.startswith("notifications/") else {"id": self.id}
        self.process.stdin.write(
            json.dumps({"jsonrpc": "2.0", **number, "method": method, "params": parameters}) + "\n"
        )
        self.process.stdin.flush()

    def ask(self, method, **parameters):
        self.send(method, **parameters)
        line = self.process.stdout.readline()
        assert line, self.process.communicate()
        answer = json.loads(line)
        assert answer["id"] == self.id
        return answer["result"]

    def call(self, tool, **arguments):
        return self.ask("tools/call", name=tool, arguments=arguments)["structuredContent"]

    def python(self, code, **arguments):
        return self.call("run_python", code=code, **arguments)

    def close(self, status=0):
        stdout, stderr = self.process.communicate(timeout=60)
        assert self.process.returncode == status, stderr
        return [json.loads(line) for line in stdout.splitlines()], stderr


@contextlib.contextmanager
def connect(diode, *flags):
    with diode.start("mcp", "--python", PYTHON, "--receipt", diode.receipt_path, *flags) as process:
        client = Bare(process)
        client.ask("initialize", **HELLO)
        client.send("notifications/initialized")
        yield client
