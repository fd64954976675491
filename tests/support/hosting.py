"""`s3diode serve --interpreter`, and its conversations through the bare control API."""

import concurrent.futures
import contextlib
import json
import re
import signal
import textwrap

from support import PYTHON, descendants, wait_until
from support.serve import TOKEN, serve


def interpreter(diode, text="", name="py", **settings):
    """Writes an interpreter's file, and returns its flag. `settings` are the keys of [conversations]."""
    lines = [f'isolation = "{diode.backend}"', textwrap.dedent(text), "[conversations]"]
    lines += [f"{key} = {json.dumps(value)}" for key, value in ({"python": PYTHON} | settings).items()]
    path = diode.write(f"{name}.toml", "\n".join(lines) + "\n")
    return f"--interpreter={name}={path}"


def places(source, destination):
    """An input that the code sees as s3://data/, and an output that it sees as s3://results/."""
    return f"""
        [[input]]
        from = "{source}"
        as = "s3://data/"
        [[output]]
        to = "{destination}"
        as = "s3://results/"
    """


def refusal(diode, *flags):
    """What the server says as it refuses to start."""
    token = diode.write("token", TOKEN)
    done = diode("serve", "--control=127.0.0.1:0", f"--token-file={token}", *flags, status=125, timeout=60)
    assert "listening" not in done.stderr
    return done.stderr


class Replica:
    """A server that a test can stop and start again. Each conversation is named by its run's id."""

    def __init__(self, diode, *flags):
        self.diode = diode
        self.flags = flags
        self.stack = contextlib.ExitStack()
        self.pool = concurrent.futures.ThreadPoolExecutor(80)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *details):
        self.stack.close()
        self.pool.shutdown()

    def start(self, *flags):
        self.server = self.stack.enter_context(serve(self.diode, *(flags or self.flags)))

    def stop(self, how=signal.SIGTERM):
        self.server.process.send_signal(how)
        assert self.server.process.wait(60) == (-how if how == signal.SIGKILL else 0)
        self.stack.close()

    def restart(self, how=signal.SIGTERM):
        self.stop(how)
        self.start()

    def ask(self, method, path, body=None, status=200):
        answer = self.server.ask(method, path, body)
        assert answer.status == status, answer.body
        return answer.json()

    def try_to_create(self, name="py"):
        return self.server.ask("POST", "/v1/runs", {"interpreter": name})

    def create(self, name="py"):
        return self.ask("POST", "/v1/runs", {"interpreter": name}, 201)["run"]

    def send(self, run, code, language="python"):
        body = {"language": language, "code": textwrap.dedent(code)}
        return self.server.ask("POST", f"/v1/runs/{run}/exec", body)

    def reply(self, run, code, language="python"):
        answer = self.send(run, code, language)
        assert answer.status == 200, answer.body
        return answer.json()

    def python(self, run, code):
        reply = self.reply(run, code)
        assert reply["ok"], reply
        return reply["value"]

    def shell(self, run, code):
        reply = self.reply(run, code, "shell")
        assert reply["ok"], reply
        return reply["stdout"]

    def begin_endless_cell(self, run, before=""):
        """Returns the future answer to a cell that has written s3://results/began, and then waits."""
        code = f"""
            import os, time, urllib.request as web
            {before}
            web.urlopen(web.Request(os.environ["AWS_ENDPOINT_URL"] + "/results/began", b"x", method="PUT"))
            time.sleep(600)
        """
        answer = self.pool.submit(self.send, run, code)
        wait_until(lambda: "s3://results/began" in self.outputs(run) or answer.done())
        assert not answer.done(), answer.result().body
        return answer

    def receipt(self, run):
        return self.ask("GET", f"/v1/runs/{run}")

    def held(self, run):
        """The receipt, once the run is held."""
        wait_until(lambda: self.receipt(run)["state"] == "held")
        return self.receipt(run)

    def outputs(self, run):
        return [output["url"] for output in self.ask("GET", f"/v1/runs/{run}/outputs")["outputs"]]

    def seal(self, run):
        return self.ask("POST", f"/v1/runs/{run}/seal")

    def release(self, run):
        return self.ask("POST", f"/v1/runs/{run}/release", {})

    def delete(self, run):
        return self.ask("DELETE", f"/v1/runs/{run}")

    def metric(self, name):
        text = self.server.ask("GET", "/metrics").body.decode()
        return float(re.search(rf"(?m)^s3diode_{re.escape(name)} (\S+)$", text)[1])

    def processes(self):
        return descendants(self.server.process.pid)


def names(diode):
    """The conversations that are open, and so pin a freeze."""
    return sorted(path.name for path in diode.own.glob("**/conversations/*"))
