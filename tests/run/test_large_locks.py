"""A start from a lock of many objects, whose manifest the cache keeps in binary form."""

import json
import shutil

import pytest
from support.packs import overwrite, packs
from test_packs import assert_reads, damage, write_files

# The cache keeps the manifest of a lock with this many objects.
COUNT = 1000


@pytest.fixture
def bodies(diode):
    bodies = write_files(diode, count=COUNT)
    diode("freeze", "--in=./data", "--lock=lock")
    return bodies


def parsed(diode):
    return list(diode.own.glob("cache/v1/parsed/*"))


def is_parsed_anew(diode, *flags):
    """A start that has to parse the lock stores the manifest again."""
    before = {(path, path.stat().st_mtime_ns) for path in parsed(diode)}
    diode.run("--lock=lock", *flags)
    return {(path, path.stat().st_mtime_ns) for path in parsed(diode)} != before


def refusal(diode, *flags):
    return diode.run("--lock=lock", *flags, status=125).stderr


def test_a_start_opens_no_file_for_each_object_and_shows_what_the_lock_has(diode, bodies):
    assert len(parsed(diode)) == 1 and not is_parsed_anew(diode)
    log = diode.cwd / "trace"
    diode.wrapper = ["strace", "-f", "-b", "execve", "-qq", "-y", "-o", log]
    diode.run("--lock=lock")
    diode.wrapper = []
    assert 0 < log.read_text().count("/s3diode/cache") < 200

    code = "print(s3('GET', 'data?list-type=2').body, s3('HEAD', 'data/0500').getheaders()[:5])"
    shown = diode.run("--lock=lock", code=code).stdout
    inputs = diode.receipt["inputs"]
    assert inputs["digest"] == json.loads((diode.cwd / "lock").read_text())["digest"]
    parsed(diode)[0].unlink()
    assert diode.run("--lock=lock", code=code).stdout == shown and diode.receipt["inputs"] == inputs
    assert len(parsed(diode)) == 1
    assert_reads(diode, bodies, "--lock=lock")


def test_an_edited_lock_is_refused(diode, bodies):
    text = (diode.cwd / "lock").read_text()
    for old, new in [
        ('"0999","size":40', '"0999","size":39'),
        ('"0500"', '"0500x"'),
        ('"as":"s3://data/"', '"as":"s3://other/"'),
        ('"digest": "sha256:', '"digest": "sha256:0'),
    ]:
        assert old in text
        diode.write("lock", text.replace(old, new))
        assert "edited" in refusal(diode)
    diode.write("lock", text)
    assert "--lock-digest asks for" in refusal(diode, f"--lock-digest={'0' * 64}")


def test_a_lock_may_not_hold_what_lies_in_an_output(diode):
    write_files(diode, "data/out", count=COUNT)
    diode("freeze", "--in=./data", "--lock=lock")
    assert parsed(diode) and "may not be an input" in refusal(diode, "--out=./data/out")


def test_a_lock_cannot_read_what_was_packed_from_another_place(diode, bodies):
    shutil.rmtree(diode.cwd / "data")
    (diode.cwd / "data").mkdir()
    # The control: a lock of their own place reads the objects from the cache.
    assert_reads(diode, bodies, "--lock=lock")
    diode.write("public/a")
    diode.write("lock", (diode.cwd / "lock").read_text().replace('"./data"', '"./public"'))
    for _ in range(2):
        assert "no longer has" in refusal(diode)


def test_a_damaged_manifest_or_object_is_noticed_before_the_code_starts(diode, bodies):
    [path] = parsed(diode)
    whole = path.read_bytes()
    etag = whole.index(b"data/0500") + len("data/0500")
    for offset in 0, 48, 64, whole.index(b"octet"), etag - 1, etag, len(whole) - 56, len(whole) - 3:
        overwrite(path, offset, bytes([whole[offset] ^ 1]))
        diode.run("--lock=lock")
        assert path.read_bytes() == whole
    path.write_bytes(whole[:-56])
    damage(diode, bodies[700])
    assert_reads(diode, bodies, "--lock=lock")
    damage(diode, bodies[701])
    assert_reads(diode, bodies, "--lock=lock")
    assert not is_parsed_anew(diode)


def test_the_notice_of_a_file_of_secrets_is_given_at_every_start(diode):
    write_files(diode, count=COUNT)
    diode.write("data/.env")
    diode("freeze", "--in=./data", "--include=0*", "--include=.env", "--lock=lock")
    lock = (diode.cwd / "lock").read_text()
    diode.write("lock", lock.replace('["0*",".env"]', '["*"]'))
    assert "often hold secrets" in diode.run("--lock=lock").stderr


def test_the_manifest_goes_with_its_freeze(diode, bodies):
    diode("gc", "--keep=1GiB")
    assert len(parsed(diode)) == 1
    diode("gc")
    assert parsed(diode) == [] and packs(diode) == []
    assert is_parsed_anew(diode) and not is_parsed_anew(diode) and packs(diode)
