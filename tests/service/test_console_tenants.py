"""What each tenant can do in the console, and when its session ends."""

from support import wait_until
from support.console import Visitor, revision, tenant_of
from support.tenants import ALL_RIGHTS, Caller, put, replace, serve_tenants, team, tenant, token_of


def test_rights_visibility_and_rotation(diode):
    reader = tenant("reader", 'rights = ["review"]', 'reviews = ["a"]')
    with serve_tenants(diode, team("a", ALL_RIGHTS), team("b", ALL_RIGHTS), team("c"), reader) as server:
        created = Caller(server, "a").create()
        for name in "ab":
            put(created, name)
        run = f"/runs/{created['run']}"
        digest = Caller(server, "a").ask("POST", f"/v1{run}/seal").json()["outbox"]["digest"]

        Visitor(server.control, "/console").post("/sign-in", status=403, secret=token_of("c"))
        owner, other, reader = (tenant_of(server, token_of(name)) for name in ["a", "b", "reader"])
        assert run not in other.get().html and "but not release them" in reader.get(run).text
        for page in ["", "/code", "/inputs", "/files", "/output/download?index=0"]:
            other.get(run + page, status=404)
            reader.get(run + page)
        for decision in ["release", "discard"]:
            other.post(f"{run}/{decision}", status=404, digest=digest, changes="all")
            seen = revision(reader, run, digest)
            reader.post(f"{run}/{decision}", status=403, digest=digest, changes="all", revision=seen)
        assert diode.files("results") == {}

        owner.post(f"{run}/release", digest=digest, changes="0")
        [line] = [
            line for line in server.log() if (line.get("action"), line.get("result")) == ("release", "ok")
        ]
        assert line["tenant"] == "a" and line["reviewed"] and line["partial"]

        replace(diode, "a.token", "another-token-of-the-tenant-a\n")
        wait_until(lambda: owner.send("GET", "").status == 401)
        other.get()
