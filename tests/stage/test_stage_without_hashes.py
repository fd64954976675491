"""The host has no hash of a staged input. No check that rests on hashes may pass for that reason."""

import gzip

from support.s3 import needs_minio
from support.stage import MIB, as_data

pytestmark = needs_minio


def test_a_copy_of_a_staged_input_still_holds_a_run_that_asks_for_that(diode, bucket, stage):
    bucket.put("in/a", b"private rows")
    diode.write("c.toml", '[[output]]\nto = "./results"\nhold_on = ["copy-of-input"]')
    flags = ["--config=c.toml", as_data(bucket), stage.flag]
    diode.run(*flags, code="put('results/a', s3('GET', 'data/a').body)", status=123)
    assert [warning["kind"] for warning in diode.receipt["outputs"][0]["warnings"]] == ["not-examined"]
    diode.run(*flags, code="put('results/a', b'2 rows')")
    assert diode.files("results") == {"a": b"2 rows"}


def test_a_stage_never_takes_away_the_files_of_an_updated_place(diode, prefix, stage):
    prefix.change({"n": b"41", "ballast": bytes(2 * MIB)})
    code = "put('data/n', b'%d' % (int(open('/out/n').read()) + 1))"
    diode.run(prefix.update, stage.flag, "--max-work-size=5MiB", code=code)
    assert prefix.contents()["n"] == b"42"

    diode.env.update(S3DIODE_CACHE_SIZE="1MiB", S3DIODE_HOME=str(diode.home / "other"))
    assert "within half of --max-work-size" in diode.run(prefix.update, stage.flag, status=125).stderr


def test_the_encoding_of_a_staged_object_that_is_moved_as_a_file_is_reported(diode, prefix, bucket, stage):
    prefix.change({"ballast": bytes(2 * MIB)})
    bucket.put("data/a", gzip.compress(b"rows"), ContentEncoding="gzip")
    code = "open('/out/b', 'wb').write(s3('GET', 'data/a').body); s3('DELETE', 'data/a')"
    diode.run(prefix.update, stage.flag, "--max-work-size=4MiB", "--hold", code=code)
    assert "content-encoding" in diode.receipt["outputs"][0]["dropped"]


def test_the_flag_keeps_the_configurations_settings_for_the_stage(diode, bucket, stage, proxy):
    bucket.put("in/a", b"a")
    diode.write("c.toml", f'[stage]\nto = "{stage.url}"\nexpected_owner = "111122223333"')
    diode.run("--config=c.toml", as_data(bucket), f"--stage={stage}/other/")
    to_stage = [request for request in proxy.take() if stage.name in request.target]
    assert {request.headers["x-amz-expected-bucket-owner"] for request in to_stage} == {"111122223333"}
    done = diode.run("--config=c.toml", as_data(bucket), "--stage=s3://elsewhere/", status=125)
    assert "names another bucket" in done.stderr
