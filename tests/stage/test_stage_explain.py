"""What `explain` says that a freeze would copy."""

import re
import subprocess

from support import ROOT
from support.proxy import error
from support.s3 import keys, needs_minio

pytestmark = needs_minio


def amounts(diode, *flags):
    objects = diode.json("explain", *flags)["stage"]["objects"]
    return {name: (one["objects"], one["bytes"]) for name, one in objects.items() if one["objects"]}


def test_it_counts_what_the_freeze_then_copies_and_writes_nothing(diode, bucket, stage, proxy):
    bucket.put("in/a", b"1")
    bucket.put("table/a", b"1" * 10)
    diode.write("local/a", "1" * 100)
    flags = [f"--in={bucket}/in/", f"--update={bucket}/table/", "--in=./local", stage.flag]
    unstaged = {"not_staged": (2, 110)}
    assert amounts(diode, *flags) == {"to_copy": (1, 1), "perhaps_through_host": (1, 1), **unstaged}
    assert keys(stage.s3, stage.name) == []

    diode("freeze", *flags, "--lock=lock")
    bucket.put("in/b", b"22")
    proxy.take()
    expected = {"already_there": (1, 1), **unstaged}
    assert amounts(diode, *flags) == {"to_copy": (1, 2), "perhaps_through_host": (1, 2), **expected}
    assert amounts(diode, *flags, "--lock=lock") == expected
    text = diode("explain", *flags).stdout
    assert "to copy: 1 object (2 B)" in text
    assert "through S3" not in text and "the stage's logs" in text
    assert {request.method for request in proxy.take()} == {"GET"}

    diode.run(*flags)
    assert diode.receipt["inputs"]["stage"]["copied_bytes"] == 2


def test_bytes_from_another_server_pass_through_the_host(diode, bucket, stage, endpoint):
    bucket.put("in/a", b"1")
    diode.write("c.toml", f'[[input]]\nfrom = "{bucket}/in/"\nendpoint = "{endpoint}"')
    assert amounts(diode, "--config=c.toml", stage.flag) == {"to_copy": (1, 1), "through_host": (1, 1)}


def test_without_s3_it_still_explains_the_rest(diode, proxy):
    diode.env["AWS_MAX_ATTEMPTS"] = "1"
    proxy.tamper = lambda request: error(500, "InternalError")
    flags = ["--in=s3://data/", "--out=s3://results/"]
    without_stage = diode.json("explain", *flags)
    assert proxy.take() == []

    flags.append("--stage=s3://private/")
    explained = diode.json("explain", *flags)
    stage = explained.pop("stage")
    assert explained == without_stage
    assert (stage["objects"], stage["error"]["code"]) == (None, "upstream")
    assert "to the stage s3://private/ is unknown" in diode("explain", *flags).stdout


def test_the_first_example_in_the_manual(diode, bucket, stage):
    bucket.put("sales/all.csv", b"region,total\nnorth,3\nsouth,4\n")
    page = (ROOT / "docs/stage.md").read_text()
    script, shown = re.search(r"```sh\n([^`]*)```\n\n```text\n([^`]*)```", page).groups()
    script = script.replace("lake", bucket.name).replace("s3://private", str(stage))
    printed = diode.host(
        "bash", "-ec", script.replace("s3diode", diode.binary), stderr=subprocess.STDOUT
    ).stdout
    run_id = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")
    assert run_id.sub("", printed.replace(str(stage), "s3://private")) == run_id.sub("", shown)
