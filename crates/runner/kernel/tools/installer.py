"""Runs pip or uv so that it installs into the layer, since the installation itself is read-only.

    installer.py pip|uv ARGUMENT...

The layer is a virtual environment that also sees the installation's packages. The start-up module puts the
layer's packages on the path of the installation's Python. This program runs with the code's own rights, so it
is no security boundary.
"""

from __future__ import annotations

import contextlib
import fcntl
import glob
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

# packages.rs and the start-up module have the same paths.
LAYERS = Path("/tmp/sandbox/packages")
SCRIPTS = LAYERS / "bin"
LAUNCHERS = "/.s3diode/bin"
WHEELS = Path("/.s3diode/wheels")
# This is a link if the host has mounted the environment that uv made for the project.
PROJECT_ENVIRONMENT = Path("/tmp/sandbox/work/.venv")

# The start-up module would send `python -m pip` back to this program. The first argument is a wheel to take
# pip from, or is empty. It replaces the current folder, whose files must not hide the modules that pip needs.
RUN_PIP = """
import sys
wheel = sys.argv.pop(1)
sys.path[:] = [folder for folder in [wheel, *sys.path] if folder]
import runpy
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""
# The file that marks a record as made by `Layer.add_stand_ins`.
STAND_IN = "S3DIODE_STAND_IN"
FETCHING_COMMANDS = {"add", "download", "install", "lock", "sync", "wheel"}
UV_PROJECT_COMMANDS = {"add", "export", "lock", "remove", "run", "sync", "tree"}
UV_OPTIONS_WITH_VALUES = {"--cache-dir", "--color", "--config-file", "--directory", "--project"}
UV_DESTINATIONS = {"--python", "-p", "--target", "-t", "--prefix"}


class Layer:
    """The layer of the Python that runs this program."""

    def __init__(self, packages: Path) -> None:
        self.packages = packages
        self.root = packages.parents[2]
        self.python = self.root / "bin/python"

    @staticmethod
    def find() -> Layer | None:
        """Returns None if this Python is in an environment that the code has made, which needs no layer."""
        for folder in map(Path, sys.path):
            if LAYERS in folder.parents and folder.name == "site-packages":
                return Layer(folder)
        return None

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Makes the layer if need be, and keeps other installers out of it meanwhile."""
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            # A package's build may start another installer, which must not wait for its own parent.
            if "S3DIODE_INSTALLING" not in os.environ:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            self.create()
            self.remove_stand_ins()
            yield
        finally:
            self.remove_stand_ins()
            self.publish()
            os.close(descriptor)

    def create(self) -> None:
        settings = self.root / "pyvenv.cfg"
        if settings.exists():
            return
        base = Path(sys.executable).resolve()
        self.python.parent.mkdir(exist_ok=True)
        for name in "python", "python3":
            with contextlib.suppress(FileExistsError):
                self.python.with_name(name).symlink_to(base)
        # Some distributions keep compiled packages in lib64.
        with contextlib.suppress(FileExistsError):
            (self.root / "lib64").symlink_to("lib")
        # The installation's own Python reads this file too, and has those folders already.
        condition = f"sys.prefix == {str(self.root)!a}"
        # In pip's isolated build of a package, the installation would hide the build's own requirements.
        condition += " and '/pip-build-env-' not in os.environ.get('PYTHONPATH', '')"
        folders = [folder for folder in sys.path if folder.endswith("-packages") and not is_in_layer(folder)]
        line = f"import os, site, sys; {condition} and list(map(site.addsitedir, {folders!a}))\n"
        (self.packages / "zz_s3diode_installation.pth").write_text(line)
        version = ".".join(map(str, sys.version_info[:3]))
        # The layer counts as made once this file is there, so it must never be there in part.
        draft = settings.with_suffix(".new")
        draft.write_text(f"home = {base.parent}\ninclude-system-site-packages = false\nversion = {version}\n")
        draft.rename(settings)

    def add_stand_ins(self) -> None:
        """Gives the layer a record of each of the installation's packages, for uv, which looks nowhere else.

        A record lists no file but its own, so uv can replace the package without touching the installation.
        """
        from importlib import metadata

        seen = set()
        folders = [folder for folder in sys.path if folder.endswith("-packages")]
        for package in metadata.distributions(path=folders):
            text = package.read_text("METADATA") or package.read_text("PKG-INFO") or ""
            found_name = re.search(r"^Name: *([\w.-]+)", text, re.MULTILINE)
            found_version = re.search(r"^Version: *([\w.+!]+)$", text, re.MULTILINE)
            if not found_name or not found_version:
                continue
            name = re.sub(r"[-_.]+", "_", found_name[1]).lower()
            if name in seen:
                continue
            seen.add(name)
            if is_in_layer(str(package.locate_file(""))):
                continue
            record = self.packages / f"{name}-{found_version[1]}.dist-info"
            files = {STAND_IN: "", "METADATA": text.partition("\n\n")[0] + "\n"}
            files["entry_points.txt"] = package.read_text("entry_points.txt") or ""
            files["RECORD"] = "".join(f"{record.name}/{file},,\n" for file in [*files, "RECORD"])
            record.mkdir()
            for file, contents in files.items():
                (record / file).write_text(contents, encoding="utf-8")

    def remove_stand_ins(self) -> None:
        for mark in list(self.packages.glob(f"*.dist-info/{STAND_IN}")):
            shutil.rmtree(mark.parent)

    def publish(self) -> None:
        """Puts the layer's scripts on PATH, and its DuckDB extensions where DuckDB looks."""
        SCRIPTS.mkdir(exist_ok=True)
        for link in list(SCRIPTS.iterdir()):
            if not link.exists():
                link.unlink(missing_ok=True)
        for script in self.python.parent.glob("*"):
            if script.name not in ("python", "python3"):
                with contextlib.suppress(FileExistsError):
                    (SCRIPTS / script.name).symlink_to(script)
        runpy.run_path(str(Path(__file__).with_name("duckdb_extensions.py")))


def is_in_layer(path: str) -> bool:
    return LAYERS in Path(path).parents


def find_pip() -> str | None:
    """Returns "" if this Python has pip, or else a wheel of pip, or else None."""
    from importlib.util import find_spec

    if find_spec("pip") is not None:
        return ""
    for folder in WHEELS, f"{sysconfig.get_path('stdlib')}/ensurepip/_bundled", "/usr/share/python-wheels":
        for wheel in glob.glob(f"{glob.escape(str(folder))}/pip-*.whl"):
            return wheel
    return None


def find_uv() -> str | None:
    folders = [folder for folder in os.get_exec_path() if folder != LAUNCHERS]
    return os.environ.get("S3DIODE_UV") or shutil.which("uv", path=os.pathsep.join(folders))


def run(command: list[str]) -> int:
    """Runs a command to its end, and returns its status as a shell would."""
    process = subprocess.Popen(command, env={**os.environ, "S3DIODE_INSTALLING": "1"})
    # An interrupt reaches the command too, and this program still has to tidy up after it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    status = process.wait()
    return status if status >= 0 else 128 - status


def pip(arguments: list[str]) -> int:
    wheel = find_pip()
    if wheel is None and find_uv():
        return uv(["pip", *arguments])
    if wheel is None:
        print(
            "pip: this Python has no pip; put a wheel of pip into the folder of --packages", file=sys.stderr
        )
        return 127
    layer = Layer.find()
    if layer is None:
        return run([sys.executable, "-c", RUN_PIP, wheel, *arguments])
    # The layer takes the place of the user's folder, which pip refuses in a virtual environment.
    arguments = [word for word in arguments if word != "--user"]
    with layer.in_use():
        return run([str(layer.python), "-c", RUN_PIP, wheel, *arguments])


def uv(arguments: list[str]) -> int:
    position = position_of_uv_command(arguments)
    command = "".join(arguments[position : position + 1])
    after = arguments[position + 1 :]
    program = find_uv()
    if program is None and command == "pip":
        return pip([word for word in after if word != "--system"])
    if program is None:
        print("uv: not found in the sandbox; use pip and python, or install uv beside them", file=sys.stderr)
        return 127
    start = [program, *arguments[: position + 1]]
    if command == "pip":
        return uv_pip(start, after)
    if command in UV_PROJECT_COMMANDS:
        return uv_in_project(start, after)
    os.execv(program, [program, *arguments])


def position_of_uv_command(arguments: list[str]) -> int:
    position = 0
    while position < len(arguments) and arguments[position].startswith("-"):
        position += 2 if arguments[position] in UV_OPTIONS_WITH_VALUES else 1
    return position


def has_own_environment() -> bool:
    """Whether uv would find a virtual environment that the code has made."""
    candidates = [folder / ".venv" for folder in (Path.cwd(), *Path.cwd().parents)]
    for candidate in candidates:
        if (candidate / "pyvenv.cfg").exists():
            return os.access(candidate / "lib", os.W_OK)
    return False


def uv_pip(start: list[str], arguments: list[str]) -> int:
    layer = Layer.find()
    if layer is None or (has_own_environment() and "--system" not in arguments):
        return run([*start, *arguments])
    arguments = [word for word in arguments if word != "--system"]
    options = {word.partition("=")[0] for word in arguments}
    if sys.executable in arguments:
        # A cell names its own Python with `--python {sys.executable}`.
        arguments = [str(layer.python) if word == sys.executable else word for word in arguments]
    elif options & UV_DESTINATIONS:
        return run([*start, *arguments])
    os.environ["VIRTUAL_ENV"] = str(layer.root)
    with layer.in_use():
        if "uninstall" not in arguments:
            layer.add_stand_ins()
        return run([*start, *arguments])


def uv_in_project(start: list[str], arguments: list[str]) -> int:
    """Runs a command such as `uv run`, with the layer in place of a new `.venv`."""
    is_run = start[-1] == "run"
    # A lock names the addresses of an index. With this option, uv seeks its versions among the wheels.
    command = [*start, "--no-index", *arguments]
    layer = Layer.find()
    if layer is not None and not has_own_environment() and "UV_PROJECT_ENVIRONMENT" not in os.environ:
        environment = layer.root
        if is_run and PROJECT_ENVIRONMENT.is_symlink():
            environment = Path(sys.prefix)
        if is_run and (PROJECT_ENVIRONMENT.is_symlink() or not WHEELS.exists()):
            # The environment is read-only or there is nothing to install from, so it is used as it is.
            os.environ.setdefault("UV_NO_SYNC", "1")
        os.environ["UV_PROJECT_ENVIRONMENT"] = str(environment)
        # If the project asked for another Python, uv would otherwise delete the layer and make a new one.
        os.environ.setdefault("UV_PYTHON", str(environment / "bin/python"))
        with layer.in_use():
            if not is_run:
                return run(command)
    if is_run:
        os.execv(command[0], command)
    return run(command)


def main() -> int:
    tool, *arguments = sys.argv[1:]
    try:
        status = uv(arguments) if tool == "uv" else pip(arguments)
    except OSError as error:
        print(f"{tool}: {error}", file=sys.stderr)
        return 1
    if status != 0 and FETCHING_COMMANDS.intersection(arguments):
        if WHEELS.exists():
            advice = f"only the wheels in the folder of --packages can be installed (see {WHEELS}/)"
        else:
            advice = "nothing can be downloaded; s3diode's --packages DIR offers the wheels in a folder"
        print(f"note: the sandbox has no network, so {advice}", file=sys.stderr)
    return status


sys.exit(main())
