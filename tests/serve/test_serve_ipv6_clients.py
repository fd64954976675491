"""Unmodified S3 clients, with nothing but a run's `env`, on a data port that has an IPv6 address."""

import json
import os
import sys
from pathlib import Path

import pytest
from support import CONDA, TOOLS, s3
from support.diode import Diode
from support.serve import serve
from support.workloads import CASES, WORKLOADS, is_installed

pytestmark = pytest.mark.slow

INSTALL_HTTPFS = """import duckdb, duckdb_extension_httpfs as extension, pathlib
duckdb.install_extension(str(*pathlib.Path(extension.__path__[0]).rglob("httpfs.duckdb_extension")))"""


def first_case_of_each_client():
    cases = {}
    for case in filter(is_installed, CASES):
        cases.setdefault(case.split("_")[0], case)
    return list(cases.values())


def test_each_client_works_over_ipv6(binary, folder):
    (folder / "store").mkdir()
    with s3.server(folder / "store") as endpoint:
        diode = Diode(binary, folder, endpoint)
        diode.host(sys.executable, WORKLOADS, "seed", timeout=600)
        with serve(diode, "--allow-in=s3://data/", "--allow-out=s3://results/", host="[::1]") as server:
            run = server.client.create_run("s3://data/in/", "s3://results/out/")
            variables = run.env | {
                "HOME": diode.home,
                "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}:{CONDA}/bin",
                "NODE_PATH": TOOLS / "js/node_modules",
            }
            python = ["env", "-i", *(f"{name}={value}" for name, value in variables.items()), sys.executable]
            diode.host(*python, "-c", INSTALL_HTTPFS)
            cases = first_case_of_each_client()
            done = diode.host(*python, WORKLOADS, "run", *cases, timeout=1200)
            failures = {case: why for case, why in json.loads(done.stdout).items() if why}
            assert not failures, "\n".join(f"{case}: {why}" for case, why in failures.items())
            assert run.release().state == "released"
