"""What it costs to read the outputs of a held run through `serve`."""

from pathlib import Path

from support.serve import Signed


def held_run(server, bucket, outputs):
    run = server.client.create_run(outputs=f"{bucket}/out/{{run}}/::s3://out/")
    for number in range(outputs):
        assert Signed(run.env, "PUT", f"/out/{number}", b"%d" % number).send().status == 200
    run.seal()
    return run


def bytes_read(server):
    """`rchar` counts what read(2) and its kin have returned to all threads; see proc_pid_io(5)."""
    lines = Path(f"/proc/{server.process.pid}/io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)["rchar"])


def test_reading_all_outputs_of_two_runs_in_turns_is_linear_in_their_number(server, bucket):
    def cost_of_an_output(outputs):
        runs = [held_run(server, bucket, outputs) for _ in range(2)]
        digests = [run.receipt()["outbox"]["digest"] for run in runs]
        before = bytes_read(server)
        for number in range(outputs):
            for run, digest in zip(runs, digests, strict=True):
                assert run.read_output(f"s3://out/{number}", expect=digest) == b"%d" % number
        return (bytes_read(server) - before) / outputs

    assert cost_of_an_output(150) < 1.2 * cost_of_an_output(15)


def test_a_run_that_has_been_read_is_still_checked_at_each_read(server, diode, bucket):
    run = held_run(server, bucket, 2)

    def status(query):
        return server.ask("GET", f"/v1/runs/{run.id}/output?url=s3://out/{query}").status

    assert status("0") == 200
    assert status("2") == 404
    assert status(f"0&expect=sha256:{'0' * 64}") == 409
    diode("runs", "discard", run.id)
    assert status("0") == 410
