"""uv and dbt on a project."""

import pytest
from support import TOOLS
from support.wheels import copy_uv, environment, wheel

PYPROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = {}\n'
NEEDS_A_BUILD = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
LOCK = """version = 1
requires-python = ">=3.9"
[[package]]
name = "app"
version = "1"
source = { virtual = "." }
dependencies = [{ name = "extra" }]
[package.metadata]
requires-dist = [{ name = "extra" }]
[[package]]
name = "extra"
version = "1.0"
source = { registry = "https://index.invalid/simple" }
wheels = [{ url = "https://files.invalid/extra-1.0-py3-none-any.whl" }]
"""


@pytest.fixture(scope="module")
def uv(scratch):
    return copy_uv(scratch / "uv-for-projects")


def test_uv_run_needs_only_the_project(anyone, uv):
    anyone.write("pyproject.toml", PYPROJECT.format([]) + NEEDS_A_BUILD)
    anyone.write("src/app/__init__.py", "NAME = 'app'")
    anyone.write("main.py", "import app; print(app.NAME)")
    assert anyone.run("--project=.", command=[uv, "run", "main.py"]).stdout == "app\n"
    assert anyone.receipt["work_files"] == []


def test_uv_run_uses_the_projects_environment_with_its_editable_installs(anyone, uv):
    anyone.write("pyproject.toml", PYPROJECT.format(["extra"]) + NEEDS_A_BUILD)
    anyone.write("members/lib/member.py", "")
    anyone.write("main.py", "import extra, member; print(extra.VERSION, member.__file__)")
    editable = wheel(anyone.home, "app", files={"app.pth": f"{anyone.cwd}/members/lib\n"})
    environment(anyone, anyone.cwd / ".venv", wheel(anyone.home, "extra"), editable)
    done = anyone.run("--project=.", command=[uv, "run", "main.py"])
    assert done.stdout == "1.0 /tmp/sandbox/work/members/lib/member.py\n"


def test_uv_run_installs_the_locked_versions_from_the_packages(diode, uv):
    diode.write("pyproject.toml", PYPROJECT.format(["extra"]))
    diode.write("uv.lock", LOCK)
    wheel(diode.cwd / "wheels", "extra", "1.0")
    wheel(diode.cwd / "wheels", "extra", "2.0")
    done = diode.run("--project=.", "--packages=wheels", command=[uv, "run", "extra-cli"])
    assert done.stdout == "extra 1.0\n"


@pytest.mark.slow
def test_dbt_builds_models_from_an_input(diode):
    dbt = TOOLS / "dbt/bin/dbt"
    if not dbt.exists():
        pytest.skip("there is no dbt; scripts/test --all installs it")
    diode.write("dbt_project.yml", "name: shop\nprofile: shop\nflags: {send_anonymous_usage_stats: false}")
    diode.write("profiles.yml", "shop: {target: dev, outputs: {dev: {type: duckdb, path: shop.duckdb}}}")
    diode.write("data/orders.csv", "amount\n1\n2\n")
    diode.write("models/orders.sql", "select * from 's3://data/orders.csv'")
    config = "{{ config(materialized='external', location='results/total.csv') }}"
    diode.write("models/total.sql", config + " select sum(amount) as total from {{ ref('orders') }}")
    diode.run("--project=.", "--in=./data", "--out=./results", command=[dbt, "run"])
    assert diode.files("results") == {"total.csv": b"total\n3\n"}
