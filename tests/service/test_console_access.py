"""Who gets into the review console, and which requests it refuses."""

import http.client
import signal
import socket
import ssl

import pytest
from support import wait_until
from support.console import OWN_PAGE, Visitor, hold, review, revision, tenant_of
from support.diode import writes
from support.serve import TOKEN, Signed, control_tls, serve

PAGES = "/code /inputs /denied /files /output?index=0 /output/download?index=0 /release /discard".split()


def test_the_link_works_once_and_nobody_else_gets_anything(anyone):
    run, digest = hold(anyone, writes(a=b"the contents"))
    with review(anyone) as console:
        assert console.address.startswith("127.0.0.1:")
        other = console.visitor()
        for path in ["", run, *(run + page for page in PAGES)]:
            assert "not signed in" in other.get(path, status=401).text
        other.post(f"{run}/release", status=401, digest=digest, changes="all")
        for guess in ["", "0" * 32, console.secret[:-1]]:
            other.post("/sign-in", status=401, secret=guess)
        # The cookie is limited to the console's path, so no answer may give that path away.
        for path in ["/", "/console", "/favicon.ico"]:
            answer = Visitor(console.address, "").get(path, status=404)
            assert console.base not in answer.html + str(answer.headers)

        # A program that previews the link does not use it up.
        other.get("/sign-in", secret=console.secret)
        owner = console.visitor().sign_in(console.secret)
        assert owner.set_cookie.split("; ")[1:] == [f"Path={console.base}", "HttpOnly", "SameSite=Strict"]
        assert "has been used" in other.post("/sign-in", status=401, secret=console.secret).text
        assert "the contents" in owner.get(f"{run}/output", index=0).text

        # After DNS rebinding, a request has the other site's name, even if it had the cookie.
        for host in ["rebound.test", "127.0.0.1.rebound.test:80", "localhost.rebound.test"]:
            assert console.base not in owner.get(run, status=421, headers={"host": host}).html
        owner.get(run, headers={"host": "localhost:1234"})

        owner.post(f"{run}/release", digest=digest, changes="all")
        console.process.send_signal(signal.SIGINT)
        assert console.process.wait(60) == 0
    assert anyone.files("results") == {"a": b"the contents"}


def test_a_decision_needs_the_consoles_origin_and_the_sessions_token(diode):
    run, digest = hold(diode, writes(a=b"a"))
    with review(diode) as console:
        owner = console.visitor().sign_in(console.secret)
        own_origin = {"origin": f"http://{console.address}"}
        forged = [
            {},
            {"origin": "null"},
            {"origin": "http://127.0.0.1:1"},
            {"sec-fetch-site": "same-site"} | own_origin,
            {"sec-fetch-site": "cross-site"},
            {"sec-fetch-site": "none"},
        ]
        for path in [f"{run}/release", f"{run}/discard", "/sign-out"]:
            for headers in forged:
                owner.post(path, status=403, headers=headers, digest=digest, changes="all")
            for token in ["", "0" * 32]:
                owner.post(path, status=403, csrf=token, digest=digest, changes="all")
        # Another page can link to the console, but cannot embed it.
        owner.get(run, status=403, headers={"sec-fetch-site": "same-site", "sec-fetch-dest": "image"})
        owner.get(run, headers={"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"})
        owner.get(f"{run}/release", digest=digest, part="all", changes="all", csrf=owner.csrf)
        owner.get(f"{run}/discard", digest=digest, csrf=owner.csrf)
        assert diode.json("runs", "show", "last")["state"] == "held"

        # The control: a browser that sends no Sec-Fetch-Site is known by its Origin.
        owner.post(f"{run}/release", headers=own_origin, digest=digest, changes="all")
    assert diode.files("results") == {"a": b"a"}


def test_a_session_ends_after_its_time(diode):
    with review(diode, "--sign-out-after=1ms") as console:
        visitor = console.visitor()
        cookie = visitor.post("/sign-in", secret=console.secret).getheader("set-cookie")
        visitor.cookie = cookie.partition(";")[0]
        wait_until(lambda: visitor.send("GET", "").status == 401)


def test_a_port_that_is_taken_is_reported(diode):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in diode("review", "--port", taken.getsockname()[1], status=125).stderr


def test_sessions_on_the_control_port(server):
    visitor = Visitor(server.control, "/console")
    for path in ["", "/", "/runs/20260101-000000-00000000"]:
        assert "Token" in visitor.get(path, status=401).text
    for wrong in ["", TOKEN + "x", "é\n"]:
        assert "token is wrong" in visitor.post("/sign-in", status=401, secret=wrong).text
    visitor.post("/sign-in", status=403, headers={"origin": "http://127.0.0.1:1"}, secret=TOKEN)
    visitor.post("/sign-in", status=400, secret="x" * 20_000)
    for run, location in [("abc-1", "/console/runs/abc-1"), ("//elsewhere.test", "/console")]:
        assert visitor.post("/sign-in", secret=TOKEN, run=run).getheader("location") == location

    first, second = tenant_of(server), tenant_of(server)
    assert "Secure" not in first.set_cookie and TOKEN not in first.set_cookie + first.get().html
    # The cookie opens only the console, and a token belongs to one session.
    assert server.ask("GET", "/v1/runs", token=None, cookie=first.cookie).status == 401
    first.post("/sign-out", status=403, csrf=second.csrf)
    assert "Max-Age=0" in first.post("/sign-out").getheader("set-cookie")
    first.get(status=401)

    for _ in range(63):
        visitor.post("/sign-in", secret=TOKEN)
    second.get()
    visitor.post("/sign-in", secret=TOKEN)
    second.get(status=401)
    assert TOKEN not in server.log_path.read_text()

    behind_proxy = OWN_PAGE | {"origin": "https://console.test"}
    assert visitor.sign_in(TOKEN, behind_proxy).set_cookie.endswith("; Secure")
    for answer in [visitor.get(), visitor.get("/nothing", status=404), second.get(status=401)]:
        policy = answer.getheader("content-security-policy")
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "script" not in policy and answer.getheader("cache-control") == "no-store"


def test_the_cookie_is_secure_under_tls(diode):
    flags, certificate = control_tls(diode, "127.0.0.1")
    with serve(diode, *flags) as server:
        context = ssl.create_default_context(cafile=certificate)
        line = http.client.HTTPSConnection(server.control, timeout=60, context=context)
        line.request("POST", "/console/sign-in", f"secret={TOKEN}", OWN_PAGE)
        assert line.getresponse().getheader("set-cookie").endswith("; Secure")
        line.close()


@pytest.mark.parametrize("decision", ["release", "discard"])
def test_a_tenant_decides_on_served_runs_and_sees_no_others(server, diode, bucket, decision):
    job, job_digest = hold(diode, writes(a=b"a"))
    served = server.client.create_run(inputs=f"{bucket}/in/", outputs=f"{bucket}/out/::s3://out/", hold=True)
    for name in ["a", "b"]:
        assert Signed(served.env, "PUT", f"/out/{name}", name.encode() * 9).send().status == 200
    tenant = tenant_of(server)
    run = f"/runs/{served.id}"
    assert "Still running" in tenant.get(run).text and served.id in tenant.get(state="running").text
    tenant.post(f"{run}/discard", status=409, digest="")

    digest = served.seal()["outbox"]["digest"]
    queue = tenant.get()
    assert run in queue.html and job not in queue.html
    tenant.get(job, status=404)
    tenant.post(f"{job}/{decision}", status=404, digest=job_digest, changes="all")
    assert f"{bucket}/in/a" in tenant.get(f"{run}/inputs").text
    assert "never seen the code" in tenant.get(f"{run}/code").text
    assert "bbbbbbbbb" in tenant.get(f"{run}/output", index=1, digest=digest).text

    tenant.post(f"{run}/release", digest=digest, changes="1")
    assert bucket.contents("out/") == {"out/b": b"b" * 9}
    tenant.post(f"{run}/{decision}", digest=digest, changes="all", revision=revision(tenant, run, digest))
    assert len(bucket.contents("out/")) == {"release": 2, "discard": 1}[decision]
    assert served.id in tenant.get(state={"release": "released", "discard": "discarded"}[decision]).text
    tenant.get(f"{run}/output", status=410, index=0)
