"""Forty cells that a model wrote give the same files and figures in s3diode as in Jupyter beside MinIO."""

import base64
import contextlib
import hashlib
import io
import json
import os
import re
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path

import duckdb
import duckdb_extension_httpfs
import pytest
from jupyter_client.manager import KernelManager
from PIL import Image
from support import AWS_ENVIRONMENT, KEY, SECRET, s3
from support.diode import Diode
from support.notebook import open_notebook

pytestmark = [pytest.mark.slow, s3.needs_minio]

FOLDER = Path(__file__).parent / "cells"
CELLS = {path.stem: path.read_text() for path in sorted(FOLDER.glob("*.ipy"))}
RESULTS = "shop-results"
# s3diode saves each interactive figure under a name like this, where Jupyter sends the figure to a browser.
FIGURE_FILE = re.compile(r"figure-\d+\.html")
PLOTLY = "application/vnd.plotly.v1+json"
SECONDS_FOR_A_CELL = 600
# In this cell pyarrow makes directory markers, which s3diode never releases (docs/gateway.md).
CELL_WITH_MARKERS = "26_export_parquet"


@dataclass
class Outcome:
    """What is compared after each cell. Files are given by their hashes."""

    error: str | None
    objects: dict
    work_files: dict
    pictures: list
    charts: list


def digest(contents):
    return hashlib.sha256(contents).hexdigest()


def pixels(png):
    image = Image.open(io.BytesIO(png))
    return image.size, digest(image.convert("RGBA").tobytes())


def is_compared(path):
    """Python's compiled copy of a module holds the path and the time of its source."""
    return "__pycache__" not in path


def json_values_after(pattern, text, count):
    """The JSON values that follow the last match of a pattern, with commas between them."""
    *_, match = re.finditer(pattern, text)
    rest = text[match.end() :]
    values = []
    for _ in range(count):
        rest = rest.lstrip(", \n")
        value, end = json.JSONDecoder().raw_decode(rest)
        values.append(value)
        rest = rest[end:]
    return values


def chart_in(page):
    """The data and the layout of a plotly page, or the specification of an altair page."""
    if "Plotly.newPlot(" in page:
        return json_values_after(r'Plotly\.newPlot\(\s+"[\w-]+",', page, 2)
    return json_values_after(r'(const spec = |var spec = |\}\)\()(?=\{"(config|\$schema)")', page, 1)


def for_jupyter(code, folder):
    """Jupyter takes no comment above a cell magic, and must not write to this machine's own folders."""
    code = re.sub(r"\A#.*\n(?=%%)", "", code)
    code = code.replace('"/tmp/', f'"{folder}/tmp/')
    return code.replace('"/mnt/data', f'"{folder}/work')


@contextlib.contextmanager
def jupyter(folder, endpoint):
    """A client of a kernel whose S3 clients all reach MinIO, and whose pip has no index."""
    for name in ("home", "tmp", "work"):
        (folder / name).mkdir()
    home = folder / "home"
    [extension] = Path(duckdb_extension_httpfs.__file__).parent.rglob("httpfs.duckdb_extension")
    with duckdb.connect(config={"home_directory": str(home)}) as connection:
        connection.execute(f"SET extension_directory = '{home}/.duckdb/extensions'")
        connection.execute(f"SET secret_directory = '{home}/.duckdb/stored_secrets'")
        connection.execute(f"INSTALL '{extension}'; LOAD httpfs")
        connection.execute(
            f"CREATE PERSISTENT SECRET (TYPE s3, KEY_ID '{KEY}', SECRET '{SECRET}', URL_STYLE 'path', "
            f"USE_SSL false, ENDPOINT '{endpoint.removeprefix('http://')}')"
        )
    environment = {
        **AWS_ENVIRONMENT,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "PIP_NO_INDEX": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "HOME": str(home),
        "PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin",
        "LANG": "C.UTF-8",
    }
    manager = KernelManager(ip="127.0.0.1", connection_file=str(folder / "connection.json"))
    manager.start_kernel(cwd=folder / "work", env=environment)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(SECONDS_FOR_A_CELL)
        yield client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def run_in_jupyter(folder, endpoint):
    client = s3.client(endpoint)
    outcomes = {}
    with jupyter(folder, endpoint) as kernel:
        for name, code in CELLS.items():
            messages = []
            reply = kernel.execute_interactive(
                for_jupyter(code, folder), output_hook=messages.append, timeout=SECONDS_FOR_A_CELL
            )
            outcome = Outcome(reply["content"].get("ename"), {}, {}, [], [])
            for message in messages:
                assert message["msg_type"] != "error", (name, message["content"])
                shown = message["content"].get("data", {})
                if "image/png" in shown:
                    outcome.pictures.append(pixels(base64.b64decode(shown["image/png"])))
                elif PLOTLY in shown:
                    outcome.charts.append([shown[PLOTLY]["data"], shown[PLOTLY]["layout"]])
                elif "vegaEmbed" in shown.get("text/html", ""):
                    outcome.charts.append(chart_in(shown["text/html"]))
            outcome.objects = stored_objects(client)
            for path in (folder / "work").rglob("*"):
                if path.is_file() and is_compared(str(path)):
                    outcome.work_files[str(path.relative_to(folder / "work"))] = digest(path.read_bytes())
            outcomes[name] = outcome
    return outcomes


def stored_objects(client):
    return {key: digest(contents) for key, contents in s3.contents(client, RESULTS).items()}


def run_in_s3diode(diode):
    outcomes = {}
    flags = ["--in=s3://shop-data/", f"--out=s3://{RESULTS}/report/", "--release-on-close"]
    with open_notebook(diode, sys.executable, *flags) as notebook:
        for name, code in CELLS.items():
            cell = notebook.attempt(code)
            error = None if cell.ok else cell.text
            outcome = Outcome(error, {}, {}, [pixels(image) for image in cell.images], [])
            for file in cell.reply["work_files"]:
                if FIGURE_FILE.fullmatch(file["path"]):
                    page = notebook.read(file["path"]).decode()
                    outcome.charts.append(chart_in(page))
                    if "Plotly.newPlot(" not in page:
                        # s3diode also draws an altair chart, which Jupyter leaves to the browser.
                        outcome.pictures.pop()
            listing = notebook.call("list_outputs")
            for output in listing["objects"]:
                key = output["url"].removeprefix(f"s3://{RESULTS}/")
                outcome.objects[key] = digest(notebook.read(output["url"]))
            hashes = notebook.call("run_shell", command="find . -type f -exec sha256sum {} +")["stdout"]
            for line in hashes.splitlines():
                file_hash, _, path = line.partition("  ./")
                if is_compared(path) and not FIGURE_FILE.fullmatch(path):
                    outcome.work_files[path] = file_hash
            outcomes[name] = outcome
        notebook.close()
    return outcomes


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    """The cells name their buckets, so they get a server of their own."""
    with s3.server(tmp_path_factory.mktemp("minio")) as endpoint:
        client = s3.client(endpoint)
        client.create_bucket(Bucket="shop-data")
        client.create_bucket(Bucket=RESULTS)
        for key, contents in runpy.run_path(str(FOLDER / "seed.py"))["objects"]().items():
            client.put_object(Bucket="shop-data", Key=key, Body=contents)
        yield endpoint


@pytest.fixture(scope="module")
def expected(minio, tmp_path_factory):
    outcomes = run_in_jupyter(tmp_path_factory.mktemp("jupyter"), minio)
    client = s3.client(minio)
    for key in s3.keys(client, RESULTS):
        client.delete_object(Bucket=RESULTS, Key=key)
    return outcomes


@pytest.fixture(scope="module")
def found(expected, minio, binary, scratch):
    folder = scratch / "like-jupyter"
    folder.mkdir()
    return run_in_s3diode(Diode(binary, folder, minio))


def test_jupyter_gives_something_to_compare(expected):
    assert len(expected) == 40
    assert sum(len(outcome.pictures) for outcome in expected.values()) == 6
    assert sum(len(outcome.charts) for outcome in expected.values()) == 3
    assert len(expected["40_verify_outputs"].objects) > 10
    assert len(expected["40_verify_outputs"].work_files) > 10


def changes(before, after):
    return {name: after.get(name) for name in before | after if before.get(name) != after.get(name)}


def effect_of(name, outcomes):
    """A cell's outcome with only the files that it changed, so that one difference fails one test."""
    before = Outcome(None, {}, {}, [], [])
    for earlier in CELLS:
        if earlier < name:
            before = outcomes[earlier]
    after = outcomes[name]
    objects = changes(before.objects, after.objects)
    work_files = changes(before.work_files, after.work_files)
    return Outcome(after.error, objects, work_files, after.pictures, after.charts)


@pytest.mark.parametrize("name", [name for name in CELLS if name != CELL_WITH_MARKERS])
def test_a_cell_gives_what_it_gives_in_jupyter(expected, found, name):
    assert expected[name].error is None
    assert effect_of(name, found) == effect_of(name, expected)


def without_markers(objects):
    markers = [key for key in objects if key.endswith("/") and objects[key] == digest(b"")]
    return {key: objects[key] for key in objects if key not in markers}


def test_a_partitioned_export_differs_only_in_directory_markers(expected, found):
    in_jupyter = effect_of(CELL_WITH_MARKERS, expected)
    in_s3diode = effect_of(CELL_WITH_MARKERS, found)
    assert in_s3diode != in_jupyter
    in_jupyter.objects = without_markers(in_jupyter.objects)
    assert in_s3diode == in_jupyter


def test_the_release_leaves_the_bucket_as_jupyter_did(expected, found, minio):
    assert stored_objects(s3.client(minio)) == without_markers(expected["40_verify_outputs"].objects)
