"""What S3 and a caller can see of a hosted conversation's budget."""

from support.budget import ONE_BIT, account
from support.hosting import Replica, interpreter, refusal
from support.tenants import Caller, tenant, write_tenants


def budget(bits):
    return f"budget = {{ name = 'team', bits = {bits}, period = '1d' }}\n"


def test_a_release_that_sends_nothing_does_not_end_a_shared_freeze(diode, bucket, proxy):
    bucket.put("log/lines", b"")
    update = f'[[update]]\nto = "{bucket}/log/"\n[limits]\nmax_outbox_size = "1 MiB"'
    # A release costs about 337 million bits, most of them for names, so the budget has room for one.
    flags = [interpreter(diode, budget(500_000_000) + update), interpreter(diode, update, name="free")]
    with Replica(diode, *flags) as replica:
        for status in 200, 422, 422:
            run = replica.create()
            replica.shell(run, "echo line >> /out/lines")
            replica.ask("POST", f"/v1/runs/{run}/release", {}, status)
            if status == 422:
                proxy.take()
                replica.delete(replica.create())
                assert proxy.take() == []
        # The control: the release that was charged has ended the sharing.
        assert replica.metric("freeze_seconds_count") == 2

        replica.release(replica.create("free"))
        proxy.take()
        replica.create("free")
        assert proxy.take() == []


def test_an_interpreter_that_cannot_fit_its_budget_stops_the_start(diode):
    # A release of `run` would cost under 20 bits, and that of a hosted conversation costs 33.
    output = f'[[output]]\nto = "results"\n{ONE_BIT}'
    assert "could send 33 bits" in refusal(diode, interpreter(diode, budget(32) + output))
    with Replica(diode, interpreter(diode, budget(33) + output)) as replica:
        run = replica.create()
        before = account(replica.receipt(run))
        replica.restart()
        assert account(replica.receipt(run)) == before and before["left_bits"] is None
        assert account(replica.seal(run))["left_bits"] == 33


def test_nothing_is_frozen_for_a_conversation_that_cannot_fit_its_tenants_budget(diode, bucket, proxy):
    bucket.put("in/a", b"x")
    flag = interpreter(
        diode, f'[[input]]\nfrom = "{bucket}/in/"\n[[output]]\nto = "{bucket}/out/"\n{ONE_BIT}'
    )
    tenants = [
        tenant(
            name, 'rights = ["run"]', 'interpreters = ["py"]', f'budget = {{ bits = {bits}, period = "1d" }}'
        )
        for name, bits in [("poor", 32), ("rich", 33)]
    ]
    with Replica(diode, flag, *write_tenants(diode, *tenants)) as replica:
        assert Caller(replica.server, "poor").try_create(interpreter="py").status == 400
        assert proxy.take() == []
        Caller(replica.server, "rich").create(interpreter="py")
        assert proxy.take()
