"""What a freeze with some filters holds."""

import json


def frozen(diode, *flags):
    """The paths that the code would see, in order and with any duplicates."""
    diode("freeze", *flags, "--lock=lock")
    lock = json.loads((diode.cwd / "lock").read_text())
    paths = []
    for source in lock["inputs"]:
        paths += [source["as"].removeprefix("s3://") + entry["name"] for entry in source["objects"]]
    return sorted(paths)


def refusal(diode, *flags):
    return diode("freeze", *flags, "--lock=refused", status=125).stderr
