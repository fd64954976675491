"""A file that has the size of staged objects may be any of them."""

import pytest
from support.s3 import needs_minio
from support.stage import MIB

pytestmark = needs_minio

DELETE_BOTH = "s3('DELETE', 'data/a'); s3('DELETE', 'data/b')"


@pytest.fixture
def flags(prefix, stage):
    prefix.change({"ballast": bytes(2 * MIB), "a": b"aaaa", "b": b"bbbb"})
    return [prefix.update, stage.flag, "--max-work-size=4MiB"]


@pytest.mark.parametrize("name", ["a", "b"])
def test_the_metadata_of_a_moved_object_is_reported_beside_another_of_its_size(diode, bucket, flags, name):
    bucket.put(f"data/{name}", b"mine", Metadata={"owner": "me"})
    code = f"open('/out/moved', 'wb').write(s3('GET', 'data/{name}').body); {DELETE_BOTH}"
    diode.run(*flags, "--hold", code=code)
    assert "x-amz-meta-owner" in diode.receipt["outputs"][0]["dropped"]


def test_a_work_file_of_a_deleted_objects_size_holds_the_run_and_is_not_called_a_move(diode, prefix, flags):
    done = diode.run(*flags, code=f"open('log', 'w').write('done'); {DELETE_BOTH}", status=123)
    assert "the work file log has the size of the staged object" in done.stderr
    diode.run(*flags, code=f"open('log', 'w').write('other size'); {DELETE_BOTH}")
    assert set(prefix.contents()) == {"ballast"}
