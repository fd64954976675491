"""A copy that was made from a lock has no metadata that another freeze may trust."""

from support.s3 import needs_minio
from support.stage import as_data, become_another_host, copied, sent_to

pytestmark = needs_minio


def test_only_the_first_freeze_asks_the_source_about_a_copy_from_a_lock(diode, bucket, stage, proxy):
    def note_and_requests():
        become_another_host(diode)
        proxy.take()
        code = "print(s3('HEAD', 'data/a').headers['x-amz-meta-note'])"
        note = diode.run(as_data(bucket), stage.flag, code=code).stdout.strip()
        return note, [one.method for one in sent_to(bucket, proxy.take()) if one.key == "in/a"]

    bucket.put("in/a", b"a", Metadata={"note": "first"})
    diode("freeze", "--lock=lock", as_data(bucket), stage.flag)
    stage.empty()
    diode.run("--lock=lock", stage.flag)
    assert note_and_requests() == ("first", ["HEAD"])
    assert note_and_requests() == ("first", []) and copied(diode) == 0

    bucket.put("in/a", b"a", Metadata={"note": "second"})
    assert note_and_requests()[0] == "second"
    report = diode.json("gc", stage.flag, "--keep-copies=0s")["stage"]
    assert report["unknown_objects"] == 0 and not stage.contents("stage/copies/")
