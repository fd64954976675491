"""`serve` on a disk that has little or no free space, and its restarts there."""

import pytest
from support.disk import fill, free_bytes
from support.serve import Signed, serve

# The lists of this many outputs are longer than the spare files that an open run has for them.
MANY = 200


def replica(small, bucket, outbox="1MiB"):
    return serve(small, f"--allow-out={bucket}/out/", f"--max-outbox-size={outbox}")


def create(server, bucket, key):
    return server.client.create_run(outputs=f"{bucket}/out/::s3://out/", idempotency_key=key)


def write(run, objects):
    for number in range(objects):
        assert Signed(run.env, "PUT", f"/out/{number}", b"x").send().status == 200


@pytest.mark.parametrize("ending", ["delete", "release"])
def test_a_run_that_cannot_be_sealed_is_listed_and_keeps_its_key_after_a_restart(small, bucket, ending):
    with replica(small, bucket) as server:
        first = create(server, bucket, "key")
        write(first, MANY)
        fill(small)

    with replica(small, bucket) as server:
        assert [run.id for run in server.client.runs("held")] == [first.id]
        run = create(server, bucket, "key")
        assert run.id == first.id
        receipt = run.receipt()
        assert (receipt.state, receipt["reason"], receipt["never_sealed"]) == ("held", "crashed", True)
        assert receipt["outbox"]["digest"] is None and "No space" in receipt["error"]["message"]
        for method, route in [("POST", "seal"), ("POST", "release"), ("GET", "outputs")]:
            answer = server.ask(method, f"/v1/runs/{run.id}/{route}")
            assert (answer.status, answer.json()["code"]) == (500, "io")
        assert bucket.contents() == {}

        if ending == "delete":
            assert run.delete().state == "discarded"
            assert free_bytes(small) > 0
        else:
            (small.seen / "ballast").unlink()
            assert "never_sealed" not in run.release()
            assert len(bucket.contents()) == MANY
        assert create(server, bucket, "key").id == first.id


@pytest.mark.parametrize(("ending", "state"), [("seal", "held"), ("delete", "discarded")])
def test_a_record_that_has_outgrown_its_spare_file_is_stored_with_its_counts(small, bucket, ending, state):
    with replica(small, bucket) as server:
        run = create(server, bucket, "key")
        write(run, 1)
        fill(small)
        for number in range(100):
            assert Signed(run.env, "PUT", f"/elsewhere/{number}{'x' * 900}").send().status == 403
        assert getattr(run, ending)().state == state
    with replica(small, bucket) as server:
        receipt = create(server, bucket, "key").receipt()
    assert (receipt["run"], receipt.state, receipt["denied_requests"]["count"]) == (run.id, state, 100)
    assert 0 < len(receipt["denied_requests"]["requests"]) < 100


def test_a_run_is_refused_unless_there_is_room_for_its_record_beside_its_outbox(small, bucket):
    with replica(small, bucket, outbox="1KiB") as server:
        fill(small, leave=32 << 10)
        answer = server.ask("POST", "/v1/runs", {"output": [{"to": f"{bucket}/out/"}]})
        assert (answer.status, answer.json()["code"]) == (503, "unavailable")
        assert list((small.seen / "s3diode/state/runs").iterdir()) == []
