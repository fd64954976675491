"""The Python package, set up to start the command under test."""

import pytest
import s3diode

from support import PYTHON


@pytest.fixture
def sandbox(diode, monkeypatch):
    """Makes a sandbox that has the folder and the environment of `diode`."""
    for name, value in {**diode.env, "S3DIODE_BINARY": diode.binary}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(diode.cwd)

    def make(form=s3diode.Sandbox, **options):
        return form(python=PYTHON, **options)

    return make
