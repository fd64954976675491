"""Tokens, the tenants file and certificates change without a restart."""

import contextlib
import http.client
import os
import ssl
import subprocess

from support import marker, wait_until
from support.serve import TOKEN, Server, Signed, serve
from support.tenants import (
    FOLDERS,
    Caller,
    awaiting,
    logged,
    replace,
    serve_tenants,
    team,
    tenant,
    token_of,
    write_tenants,
)

NEW = "a-new-token-of-some-length"


def mount(diode, folder, **files):
    """Updates a folder as the kubelet does: each file is a link through `..data`, which one rename switches.

    The steps are those of `AtomicWriter.Write` in Kubernetes' pkg/volume/util/atomic_writer.go.
    """
    version = f"..{marker()}"
    root = diode.cwd / folder
    for name, text in files.items():
        diode.write(f"{folder}/{version}/{name}", text)
        if not (root / name).is_symlink():
            (root / name).symlink_to(f"..data/{name}")
    (root / "..data_tmp").symlink_to(version)
    os.replace(root / "..data_tmp", root / "..data")
    return version


def works(server, token):
    return server.ask("GET", "/v1/runs", token=token).status == 200


def test_tokens_rotate_and_stop_working_on_open_connections(anyone):
    old = token_of("a")
    mount(anyone, "secret", a=old)
    with serve_tenants(anyone, team("a").replace("a.token", "secret/a")) as server:
        run = Caller(server, "a").create()["run"]
        with contextlib.closing(http.client.HTTPConnection(server.control, timeout=60)) as line:

            def status(token):
                line.request("GET", f"/v1/runs/{run}", headers={"authorization": f"Bearer {token}"})
                answer = line.getresponse()
                answer.read()
                return answer.status

            assert [status(token) for token in (old, NEW, TOKEN)] == [200, 401, 200]
            first_socket = line.sock
            mount(anyone, "secret", a=f"{old}\n{NEW}\n")
            wait_until(lambda: status(NEW) == 200)
            assert status(old) == 200

            mount(anyone, "secret", a=NEW)
            anyone.write("token", TOKEN[::-1])
            wait_until(lambda: status(old) == 401 and status(TOKEN) == 401)
            assert status(NEW) == 200 and status(TOKEN[::-1]) == 200 and line.sock is first_socket


def test_a_broken_file_keeps_its_old_state_and_holds_up_no_other(diode):
    with serve_tenants(diode, team("a"), team("b"), team("c"), team("d")) as server:
        replace(diode, "tenants.toml", team("a") + f'token = "{NEW}')
        diode.write("a.token", "")
        replace(diode, "b.token", token_of("a"))
        (diode.cwd / "c.token").unlink()
        replace(diode, "d.token", NEW)
        broken = {"tenants.toml", "a.token", "b.token", "c.token"}
        wait_until(lambda: {line["file"] for line in logged(server, "reload failed")} == broken)
        wait_until(lambda: works(server, NEW))
        assert not works(server, token_of("d"))
        for name in "abc":
            assert Caller(server, name).create()["tenant"] == name
        assert NEW not in server.log_path.read_text() and "token-of" not in server.log_path.read_text()

        diode.write("e.token", token_of("e"))
        replace(diode, "tenants.toml", team("b") + tenant("e"))
        wait_until(lambda: works(server, token_of("e")))
        assert not works(server, NEW) and not works(server, token_of("c"))


def test_a_changed_schema_is_reloaded(diode):
    diode.write("schema.json", '{"const": 1}')
    rules = [
        "[[tenant.output]]",
        'to = "s3://results/a/{run}/"',
        'allow = {name = "a", schema = "schema.json"}',
    ]
    with serve_tenants(diode, tenant("a", *rules)) as server:

        def schema():
            run = Caller(server, "a").create()
            Caller(server, "a").discard(run["run"])
            return run["destinations"][0]["allow"][0]["schema"]

        assert schema() == {"const": 1}
        replace(diode, "schema.json", '{"const": 2}')
        wait_until(lambda: schema() == {"const": 2})


def test_a_rotated_token_stays_out_of_the_inputs(diode):
    write_tenants(diode, team("a"))
    mount(diode, "data/secret", token=TOKEN)
    addresses = ["--listen=127.0.0.1:0", "--control=127.0.0.1:0", "--token-file=data/secret/token"]
    with started(diode, "serve", *addresses, *FOLDERS) as server:
        version = mount(diode, "data/secret", token=TOKEN, other="x")
        env = Caller(server, "default").create(input=[{"from": "s3://data/"}])["env"]
        reads = [Signed(env, "GET", f"/data/secret/{version}/{name}").send() for name in ("other", "token")]
        assert [read.status for read in reads] == [200, 404]


@contextlib.contextmanager
def started(diode, *arguments):
    log_path = diode.cwd / "log"
    with open(log_path, "w") as log, diode.start(*arguments, stderr=log) as process:
        server = Server(process, log_path)
        server.control = server.wait_for("listening")["control"]
        server.wait_for("ready")
        yield server


def new_pair(diode):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test".split()
    subprocess.run([*make, "-keyout", "k", "-out", "c"], cwd=diode.cwd, check=True, capture_output=True)
    return {"crt": (diode.cwd / "c").read_text(), "key": (diode.cwd / "k").read_text()}


def test_the_certificates_of_both_ports_rotate(diode):
    first = new_pair(diode)
    second = new_pair(diode)
    mount(diode, "tls", **first)
    flags = [
        "--tls-cert=tls/crt",
        "--tls-key=tls/key",
        "--control-tls-cert=tls/crt",
        "--control-tls-key=tls/key",
    ]
    with serve(diode, *flags, scheme="https") as server:

        def shown():
            addresses = [address.split(":") for address in (server.data, server.control)]
            return {ssl.get_server_certificate((host, int(port))) for host, port in addresses}

        assert shown() == {first["crt"]}
        with awaiting(server, "reload failed", "tls/crt"):
            mount(diode, "tls", crt=second["crt"], key=first["key"])
        assert shown() == {first["crt"]}
        mount(diode, "tls", **second)
        wait_until(lambda: shown() == {second["crt"]})
