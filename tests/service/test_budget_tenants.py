"""A tenant's budget covers its served runs and its hosted conversations."""

import contextlib
import math
import time

from support import wait_until
from support.budget import ONE_BIT, account, charged, config, is_held_for_budget
from support.serve import Signed, serve

TOKEN = "the-token-of-the-tenant-sales"
TENANTS = """
[[tenant]]
name = "sales"
token_file = "sales.token"
rights = ["run", "review", "release"]
interpreters = ["py"]
budget = {{ bits = {bits}, period = "1d" }}

[[tenant.output]]
to = "{bucket}/out/"
"""


@contextlib.contextmanager
def as_tenant(diode, bucket, bits, interpreter_bits=None):
    """A function that posts a request as the tenant `sales`."""
    diode.write("sales.token", TOKEN)
    tenants = diode.write("tenants.toml", TENANTS.format(bits=bits, bucket=bucket))
    interpreter = config(diode, f"{bucket}/hosted/{{run}}/", interpreter_bits, rules=ONE_BIT)
    flags = [f"--tenants={tenants}", f"--interpreter=py={interpreter}", f"--allow-out={bucket}/out/"]
    with serve(diode, *flags) as server:
        yield lambda path, body: server.ask("POST", path, body, token=TOKEN)


def served(post, bucket):
    """A served run that has written one bit. Returns the path of its release."""
    output = {"to": f"{bucket}/out/{{run}}/", "as": "s3://out/", "allow": [{"name": "done", "max_size": 0}]}
    created = post("/v1/runs", {"output": [output]}).json()
    assert Signed(created["env"], "PUT", "/out/done").send().status == 200
    return f"/v1/runs/{created['run']}/release"


def test_a_served_run_gets_a_bound_and_is_charged_to_its_tenant(diode, bucket, proxy):
    with as_tenant(diode, bucket, 50) as post:
        unbounded = post("/v1/runs", {"output": [{"to": f"{bucket}/out/"}]})
        assert unbounded.status == 400 and "the whole budget tenant.sales" in unbounded.json()["message"]

        release = served(post, bucket)
        wait_until(lambda: time.time() % 1 < 0.5)
        asked = time.time()
        receipt = post(release, {}).json()
        # One bit for the object, and under 32 for the second of a century.
        assert receipt["capacity_bits"] == charged(diode, "tenant.sales") == 33
        assert account(receipt)["left_bits"] == 17
        assert proxy.take()[0].arrived >= math.ceil(asked)

        answer = post(served(post, bucket), {})
        assert answer.status == 422 and is_held_for_budget(answer.json())
        assert proxy.take() == []


def test_a_hosted_conversation_is_charged_to_its_tenant_and_its_interpreter(diode, bucket):
    with as_tenant(diode, bucket, 50, interpreter_bits=1000) as post:
        for status in 200, 422:
            run = post("/v1/runs", {"interpreter": "py"}).json()["run"]
            assert post(f"/v1/runs/{run}/release", {}).status == status
            assert (charged(diode, "tenant.sales"), charged(diode, "team")) == (33, 33)
