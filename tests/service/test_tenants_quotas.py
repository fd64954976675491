"""A tenant gets no more than its quotas, however it asks, and takes nothing from other tenants."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from support import wait_until
from support.serve import Signed, serve
from support.tenants import ALL_RIGHTS, Caller, says, serve_tenants, team, write_tenants

INPUT = {"input": [{"from": "s3://data/a/"}]}


def test_requests_that_come_together_get_exactly_the_quota(diode):
    with serve_tenants(diode, team("a", limits=["max_runs = 3", "max_freezes = 2"]), team("b")) as server:
        a = Caller(server, "a")
        for route, key, quota in [("/v1/runs", "run", 3), ("/v1/freezes", "freeze", 2)]:
            # A freeze that fails has to give its part of the quota back.
            for _ in range(quota):
                nothing = {"input": [{"from": "s3://data/a/", "include": ["none"]}]}
                assert a.ask("POST", route, nothing).status in (400, 404)
            with ThreadPoolExecutor(16) as pool:
                asked = [pool.submit(a.ask, "POST", route, INPUT) for _ in range(16)]
            answers = [one.result() for one in asked]
            assert Counter(answer.status for answer in answers) == {201: quota, 429: 16 - quota}
            assert Caller(server, "b").ask("POST", route, {"input": [{"from": "s3://data/b/"}]}).status == 201

            made = next(answer.json()[key] for answer in answers if answer.status == 201)
            assert a.ask("DELETE", f"{route}/{made}").status == 200
            assert a.ask("POST", route, INPUT).status == 201
            refused = a.ask("POST", route, INPUT)
            assert says(refused, 429, f"max_{key}s of {quota}") and refused.getheader("retry-after")


def test_held_runs_count_until_they_end_and_after_a_crash(diode):
    flags = write_tenants(diode, team("a", ALL_RIGHTS, limits=["max_runs = 1", "max_held_runs = 2"]))
    with serve(diode, *flags) as server:
        a = Caller(server, "a")
        expired = a.create(ttl="100ms")["run"]
        wait_until(lambda: a.ask("GET", f"/v1/runs/{expired}").json()["state"] == "held")
        crashed = a.written()
    with serve(diode, *flags) as server:
        a = Caller(server, "a")
        assert says(a.try_create(), 429, "max_held_runs of 2")
        assert a.release(crashed).status == 200
        a.seal(a.written())
        assert a.try_create().status == 429
        diode("runs", "discard", expired)
        assert a.try_create().status == 201


def test_a_run_has_its_tenants_limits_and_never_more_than_the_servers(diode):
    limits = ['ttl = "10m"', "max_outbox_size = 4", "max_outbox_objects = 1000000"]
    with serve_tenants(diode, team("a", limits=limits), team("b")) as server:
        a = Caller(server, "a")
        b = Caller(server, "b")
        for body in [{"ttl": "11m"}, {"limits": {"max_outbox_size": 5}}]:
            assert says(a.try_create(**body), 400, "the tenant's limits")
            assert b.try_create(**body).status == 201
        assert a.try_create(limits={"max_outbox_objects": 20001}).status == 400
        own = a.create()
        assert Signed(own["env"], "PUT", "/out/a", b"12345").send().status >= 400
        assert Signed(own["env"], "PUT", "/out/a", b"1234").send().status == 200
        assert own["expires"] < b.create(ttl="11m")["expires"]
