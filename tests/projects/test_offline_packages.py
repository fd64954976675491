"""pip and uv in the sandbox, with and without `--packages`."""

import sys
from pathlib import Path

import pytest
from support import PYTHON
from support.bare import connect
from support.wheels import copy_uv, environment, wheel

VERSIONS = "import extra, old; print(extra.VERSION, old.VERSION)"


@pytest.fixture(scope="module")
def uv(scratch):
    return copy_uv(scratch / "uv-for-packages")


def prepare(diode, uv=None):
    """`extra` is a wheel that needs `base`, which is only installed. `old` has a newer wheel."""
    wheels = diode.cwd / "my wheels"
    wheel(wheels, "extra", requires=["base"])
    wheel(wheels, "old", "2.0")
    installed = [wheel(diode.home, "base"), wheel(diode.home, "old")]
    python = environment(diode, diode.cwd / "env", *installed)
    if uv:
        python.with_name("uv").hardlink_to(uv)
    return python, f"--packages={wheels}"


def run_shell(diode, python, script, *flags, **options):
    command = [python, "-c", "import os, sys; os.execlp('sh', 'sh', '-ec', sys.argv[1])", script]
    return diode.run(*flags, command=command, **options)


@pytest.mark.parametrize("installer", ["pip", "uv pip"])
def test_it_installs_into_a_private_layer_that_wins_over_the_installation(anyone, uv, installer):
    python, flag = prepare(anyone, uv)
    script = f"{installer} install -q extra 'old>=2'; python -c '{VERSIONS}'; extra-cli"
    assert run_shell(anyone, python, script, flag).stdout == "1.0 2.0\nextra 1.0\n"
    assert anyone.receipt["work_files"] == []
    code = "import old; print(old.VERSION); import extra"
    assert anyone.run(flag, command=[python, "-c", code], status=1).stdout == "1.0\n"


def test_a_running_kernel_imports_at_once_also_on_the_systems_python(diode):
    wheel(diode.cwd / "wheels", "extra")
    install = (
        "import subprocess, sys\nsubprocess.check_call([sys.executable, '-m', 'pip', 'install', 'extra'])"
    )
    with connect(diode, "--packages=wheels") as client:
        assert "`pip install` works" in str(client.ask("tools/list"))
        assert not client.python("import extra")["ok"]
        reply = client.python(install + "\nimport extra; extra.VERSION")
        assert reply["value"] == "'1.0'", reply


@pytest.mark.parametrize("installer", ["python -m pip", "uv pip"])
def test_without_the_flag_only_what_is_installed_satisfies(diode, uv, installer):
    python, _flag = prepare(diode, uv)
    script = f"{installer} install -q base; echo satisfied; {installer} install extra"
    done = run_shell(diode, python, script, status=1)
    assert done.stdout.startswith("satisfied\n")
    assert done.stderr.count("--packages DIR") == 1 and "Retrying" not in done.stderr


def test_pip_as_the_command_and_uv_pip_without_uv(diode):
    wheel(diode.cwd / "wheels", "extra")
    done = diode.run("--packages=wheels", command=["/usr/bin/pip", "install", "--user", "extra"])
    assert "Successfully installed extra-1.0" in done.stdout
    done = run_shell(diode, PYTHON, "uv pip install -q --system extra; extra-cli", "--packages=wheels")
    assert done.stdout == "extra 1.0\n"


def test_an_environment_that_the_code_makes_gets_the_packages_itself(diode, uv):
    python, flag = prepare(diode, uv)
    script = (
        "cd /tmp; uv venv -q; uv pip install -q old; .venv/bin/old-cli; python -c 'import old; old.main()'"
    )
    assert run_shell(diode, python, script, flag).stdout == "old 2.0\nold 1.0\n"


BACKEND = """
import old, shutil
def build_wheel(folder, *_, **__):
    assert old.VERSION == "2.0"
    return shutil.copy("built-1.0-py3-none-any.whl", folder).rpartition("/")[2]
"""


def test_a_project_is_built_with_its_own_requirements_and_not_the_installations(diode):
    python, flag = prepare(diode)
    settings = '[build-system]\nrequires = ["old>=2"]\nbuild-backend = "backend"\nbackend-path = ["."]'
    diode.write("app/pyproject.toml", settings)
    diode.write("app/backend.py", BACKEND)
    wheel(diode.cwd / "app", "built")
    done = run_shell(diode, python, "pip install -q .; built-cli", flag, "--project=app")
    assert done.stdout == "built 1.0\n"


def test_the_folder_must_exist_and_no_output_may_reach_it(diode):
    assert "there is no such folder" in diode.run("--packages=missing", status=125).stderr
    wheel(diode.cwd / "results/wheels", "extra")
    assert "it contains a mount" in diode.run("--packages=results/wheels", "--out=results", status=125).stderr


def test_every_duckdb_extension_package_is_provided(diode):
    import duckdb

    def extension(name):
        files = {f"duckdb_extension_{name}/extensions/v{duckdb.__version__}/{name}.duckdb_extension": name}
        return wheel(diode.cwd / "wheels", f"duckdb_extension_{name}", files=files)

    stand_in = wheel(diode.home, "duckdb", duckdb.__version__)
    python = environment(diode, diode.cwd / "env", stand_in, extension("excel"), extension("spatial"))
    extension("fts")
    script = (
        "cat ~/.duckdb/extensions/*/*/*; echo; pip install -q duckdb-extension-fts; cat ~/.duckdb/*/*/*/*"
    )
    assert run_shell(diode, python, script, "--packages=wheels").stdout == "excelspatial\nexcelftsspatial"


def test_duckdb_loads_an_extension_from_packages_that_the_host_does_not_search(diode):
    """An image's packages are like these, which are only on PYTHONPATH."""
    [packages] = Path(sys.prefix).glob("lib/*/site-packages")
    code = "import duckdb; duckdb.sql('load httpfs'); print('loaded')"
    command = [Path(sys.executable).resolve(), "-c", code]
    assert (
        diode.run(f"--mount={packages}", f"--env=PYTHONPATH={packages}", command=command).stdout == "loaded\n"
    )
