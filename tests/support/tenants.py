"""`s3diode serve --tenants` over the local folders ./data and ./results."""

import contextlib
import os
import re

from support import marker, wait_until
from support.serve import TOKEN, Signed, serve

FOLDERS = ["--allow-in=data", "--allow-out=results"]
ALL_RIGHTS = 'rights = ["run", "review", "release"]'


def token_of(name):
    return TOKEN if name == "default" else f"token-of-the-tenant-{name}"


def tenant(name, *lines):
    return "\n".join(["[[tenant]]", f'name = "{name}"', f'token_file = "{name}.token"', *lines, ""])


def team(name, *lines, output=(), limits=()):
    """A tenant that reads s3://data/NAME/ and writes under s3://results/NAME/."""
    places = [f'inputs = ["s3://data/{name}/"]', "[[tenant.output]]", f'to = "s3://results/{name}/"']
    return tenant(name, *lines, *places, *output, "[tenant.limits]", *limits)


def write_tenants(diode, *tenants):
    """Writes the tenants file, and a token and an input for each tenant. Returns the server's flags."""
    text = "".join(tenants)
    for name in re.findall(r'token_file = "(\w+)\.token"', text):
        if not (diode.cwd / f"{name}.token").exists():
            diode.write(f"{name}.token", token_of(name) + "\n")
            diode.write(f"data/{name}/a", f"input of {name}")
    replace(diode, "tenants.toml", text)
    return [*FOLDERS, "--tenants=tenants.toml"]


def replace(diode, name, text):
    os.replace(diode.write(marker(), text), diode.cwd / name)


@contextlib.contextmanager
def serve_tenants(diode, *tenants, flags=()):
    with serve(diode, *write_tenants(diode, *tenants), *flags) as server:
        yield server


def logged(server, message):
    return [line for line in server.log() if line["message"] == message]


@contextlib.contextmanager
def awaiting(server, message, file):
    """Waits at its end until the server has logged the message about this file once more."""

    def count():
        return sum(line["file"].endswith(file) for line in logged(server, message))

    before = count()
    yield
    wait_until(lambda: count() > before)


def change_tenants(server, diode, *tenants):
    with awaiting(server, "reloaded", "tenants.toml"):
        write_tenants(diode, *tenants)


class Caller:
    """The control API with one tenant's token."""

    def __init__(self, server, name):
        self.server = server
        self.name = name

    def ask(self, method, path, body=None, **headers):
        return self.server.ask(method, path, body, token=token_of(self.name), **headers)

    def output(self, **more):
        return {"to": f"s3://results/{self.name}/{{run}}/", "as": "s3://out/", **more}

    def try_create(self, **body):
        return self.ask("POST", "/v1/runs", body or {"output": [self.output()]})

    def create(self, **body):
        answer = self.try_create(**body)
        assert answer.status == 201, answer.body
        return answer.json()

    def written(self, name="a", data=b"x", **body):
        """The id of an open run that has one output."""
        run = self.create(**({"output": [self.output()]} | body))
        put(run, name, data)
        return run["run"]

    def seal(self, run):
        """Seals the run, and returns its digest."""
        answer = self.ask("POST", f"/v1/runs/{run}/seal")
        assert answer.status == 200, answer.body
        return answer.json()["outbox"]["digest"]

    def release(self, run, **body):
        return self.ask("POST", f"/v1/runs/{run}/release", body)

    def read(self, run, url="s3://out/a"):
        return self.ask("GET", f"/v1/runs/{run}/output?url={url}")

    def discard(self, run):
        return self.ask("DELETE", f"/v1/runs/{run}")

    def runs(self):
        return {one["run"]: one for one in self.ask("GET", "/v1/runs").json()["runs"]}


def put(run, name, data=b"x"):
    assert Signed(run["env"], "PUT", f"/out/{name}", data).send().status == 200


def says(answer, status, words):
    return answer.status == status and words in answer.body.decode()
