"""The s3diode command, run as one user in a folder and a home of its own."""

import contextlib
import itertools
import json
import os
import subprocess
import textwrap
from subprocess import PIPE

from support import AWS_ENVIRONMENT, PYTHON

# Bare requests start far faster than any S3 library, and say exactly what is sent.
PRELUDE = """\
import http.client, os, sys
ADDRESS = ("127.0.0.1", int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]))
def s3(method, path, body=None, **headers):
    connection = http.client.HTTPConnection(*ADDRESS)
    connection.request(method, "/" + path, body, {k.replace("_", "-"): v for k, v in headers.items()})
    answer = connection.getresponse()
    answer.body = answer.read()
    connection.close()
    return answer
def put(path, body=b"x", **headers):
    answer = s3("PUT", path, body, **headers)
    assert answer.status == 200, answer.body
def pause():
    print("paused", flush=True)
    sys.stdin.readline()
"""


def python(code):
    return [PYTHON, "-c", PRELUDE + textwrap.dedent(code)]


def writes(**objects):
    return "\n".join(f"put('results/{name}', {body!r})" for name, body in objects.items())


class Diode:
    # The `backend` fixture sets these for each test.
    backend = "bubblewrap"
    runsc = None

    def __init__(self, binary, folder, endpoint, user=None):
        self.binary, self.user = binary, user
        self.cwd, self.home, self.own = folder / "project", folder / "home", folder / "s3diode"
        self.receipt_path = folder / "receipt.json"
        self.cwd.mkdir()
        self.home.mkdir()
        self.give(folder, self.cwd, self.home)
        # Wrappers such as a seccomp filter go in front of the command.
        self.wrapper = []
        self.env = {
            **AWS_ENVIRONMENT,
            "AWS_ENDPOINT_URL": endpoint,
            "HOME": str(self.home),
            "S3DIODE_HOME": str(self.own),
            "PATH": "/usr/local/bin:/usr/bin:/bin" if user else os.environ["PATH"],
        }
        if self.runsc:
            self.env["S3DIODE_RUNSC"] = self.runsc

    def with_backend(self, command):
        """Adds --isolation to a command line that starts a sandbox."""
        words = list(map(str, command))
        for index, pair in enumerate(itertools.pairwise(words)):
            if self.backend != "bubblewrap" and pair in [
                (str(self.binary), "run"),
                (str(self.binary), "mcp"),
            ]:
                return [*words[: index + 2], f"--isolation={self.backend}", *words[index + 2 :]]
        return words

    def give(self, *paths):
        for path in paths if self.user else []:
            os.chown(path, self.user, self.user, follow_symlinks=False)

    def write(self, name, data="x", mode=0o644):
        path = self.cwd / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        path.chmod(mode)
        self.give(path, *(folder for folder in path.parents if folder.is_relative_to(self.cwd)))
        return path

    def files(self, name):
        root = self.cwd / name
        return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}

    def popen(self, command, **options):
        is_disabled = self.env.get("AWS_EC2_METADATA_DISABLED") == "true"
        is_mocked = self.env.get("AWS_EC2_METADATA_SERVICE_ENDPOINT", "").startswith("http://127.0.0.1:")
        assert is_disabled or is_mocked, "the command could reach the real metadata address"
        identity = {"user": self.user, "group": self.user, "extra_groups": []} if self.user else {}
        defaults = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "text": True, "cwd": self.cwd}
        return subprocess.Popen(
            self.with_backend(command), env=self.env, **{**defaults, **identity, **options}
        )

    def host(self, *command, status=0, input=None, timeout=120, **options):
        """Runs a command without any protection, as controls do."""
        with self.popen(command, **options) as process:
            try:
                stdout, stderr = process.communicate(input, timeout)
            finally:
                process.kill()
        assert status in (None, process.returncode), f"exit {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def __call__(self, *arguments, **options):
        return self.host(*self.wrapper, self.binary, *arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--format", "json", **options).stdout)

    def run(self, *flags, code=None, command=("true",), **options):
        command = command if code is None else python(code)
        return self("run", "--receipt", self.receipt_path, *flags, "--", *command, **options)

    @contextlib.contextmanager
    def start(self, *arguments, **options):
        with self.popen([*self.wrapper, self.binary, *arguments], **options) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextlib.contextmanager
    def paused(self, *flags, code):
        """A run whose code has reached `pause()`. `resume` lets it go on."""
        with self.start("run", "--receipt", self.receipt_path, *flags, "--", *python(code)) as process:
            assert process.stdout.readline() == "paused\n", process.communicate()
            yield process

    @property
    def receipt(self):
        return json.loads(self.receipt_path.read_text())


def resume(process, status=0):
    stdout, stderr = process.communicate("\n", 120)
    assert process.returncode == status, f"exit {process.returncode}\n{stdout}\n{stderr}"
    return stdout
