"""A sandbox's key belongs to the first address that signs with it, unless the request says otherwise."""

from concurrent.futures import ThreadPoolExecutor

from support.serve import Signed, serve


def status_from(env, host):
    return Signed(env, "GET", "/").send(source=(f"127.0.0.{host}", 0)).status


def test_a_key_is_bound_to_the_first_address_with_a_valid_signature(diode):
    with serve(diode) as server:
        run = server.client.create_run()
        assert status_from(run.env | {"AWS_SECRET_ACCESS_KEY": "wrong"}, 9) == 403
        assert [status_from(run.env, host) for host in (7, 8, 9, 7)] == [200, 403, 403, 200]
        reason = run.receipt()["denied_requests"]["requests"][0]["reason"]
        assert "127.0.0.8" in reason and "another address used it first" in reason
        assert status_from(server.client.create_run().env, 8) == 200

        for source_address, statuses in [("any", [200, 200, 200]), ("127.0.0.8/31", [403, 200, 200])]:
            env = server.client.create_run(source_address=source_address).env
            assert [status_from(env, host) for host in (7, 8, 9)] == statuses


def test_one_of_many_addresses_that_come_together_gets_the_key(diode):
    with serve(diode) as server, ThreadPoolExecutor(12) as pool:
        env = server.client.create_run().env
        statuses = pool.map(lambda host: status_from(env, host), range(2, 14))
        assert sorted(statuses) == [200] + [403] * 11
