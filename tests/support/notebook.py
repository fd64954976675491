"""A conversation in which a test runs cells, and reads all of each answer."""

import base64
import contextlib

from support.bare import HELLO, Bare


class Cell:
    """The answer to one cell."""

    def __init__(self, answer):
        self.reply = answer["structuredContent"]
        self.ok = self.reply["ok"]
        self.stdout = self.reply["stdout"]
        self.stderr = self.reply["stderr"]
        self.value = self.reply["value"]
        self.error = self.reply["error"]
        self.text = "\n".join(block["text"] for block in answer["content"] if block["type"] == "text")
        images = [block for block in answer["content"] if block["type"] == "image"]
        self.images = [base64.b64decode(block["data"]) for block in images]
        self.media_types = [block["mimeType"] for block in images]


class Notebook(Bare):
    def attempt(self, code, **arguments):
        return Cell(self.ask("tools/call", name="run_python", arguments={"code": code, **arguments}))

    def run(self, code):
        cell = self.attempt(code)
        assert cell.ok, cell.text
        return cell

    def read(self, url):
        """The whole of an output or a work file."""
        contents = b""
        while True:
            reply = self.call("read_output", url=url, offset=len(contents), base64=True)
            assert reply["kind"] == "output", reply
            contents += base64.b64decode(reply["base64"])
            if len(contents) == reply["bytes"]:
                return contents


@contextlib.contextmanager
def open_notebook(diode, python, *flags):
    with diode.start("mcp", "--python", python, "--receipt", diode.receipt_path, *flags) as process:
        notebook = Notebook(process)
        notebook.ask("initialize", **HELLO)
        notebook.send("notifications/initialized")
        yield notebook
