"""A bubblewrap that is too old is refused by its version, with a fix other than the same package again.

The stand-in answers as bubblewrap.c does at the tag v0.6.1, which Ubuntu 22.04 ships.
"""

import pytest

OLD = """#!/bin/sh
[ "$1" = --version ] && echo "bubblewrap {version}" && exit
echo "bwrap: Unknown option --disable-userns" >&2
exit 1
"""


def use(diode, version):
    # Root starts bubblewrap under an unused user id.
    diode.cwd.parent.chmod(0o755)
    diode.env["S3DIODE_BWRAP"] = str(diode.write("bwrap", OLD.format(version=version), 0o755))


def check_of_bubblewrap(diode):
    checks = diode.json("doctor", status=1)["checks"]
    [check] = [check for check in checks if check["name"] == "bubblewrap"]
    return check


@pytest.mark.parametrize("version", ["0.6.1", "0.7.0"])
def test_doctor_and_run_name_the_version_and_the_fix(anyone, version):
    use(anyone, version)
    check = check_of_bubblewrap(anyone)
    assert check["status"] == "failed"
    done = anyone.run(command=["echo", "ran"], status=125)
    assert done.stdout == ""
    for said in str(check), done.stderr:
        assert f"bubblewrap {version}" in said and "too old" in said
        assert "conda-forge" in said and "S3DIODE_BWRAP" in said and "apt-get" not in said


@pytest.mark.parametrize("version", ["0.8.0", "0.10.0", "1.0"])
def test_versions_are_compared_as_numbers(diode, version):
    use(diode, version)
    assert check_of_bubblewrap(diode)["status"] == "ok"
