"""The requests of real clients, recorded by a proxy and turned into events."""

import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.parse
from pathlib import Path

from support import CONDA, KEY, ROOT, SECRET, TOOLS
from support.proxy import Proxy

from logs import Event

WORKLOADS = ROOT / "tests/workloads"


def action(request, key, query):
    is_copy = "x-amz-copy-source" in request.headers
    if not key:
        of_get = "ListMultipartUploads" if "uploads" in query else "ListObjects"
        return {"GET": of_get, "HEAD": "HeadBucket", "PUT": "CreateBucket", "POST": "DeleteObjects"}[
            request.method
        ]
    if "uploadId" in query:
        part = "UploadPartCopy" if is_copy else "UploadPart"
        names = {"PUT": part, "GET": "ListParts", "POST": "CompleteMultipartUpload"}
        return names.get(request.method, "AbortMultipartUpload")
    if "uploads" in query:
        return "CreateMultipartUpload"
    return "CopyObject" if is_copy else request.method.title() + "Object" + "Tagging" * ("tagging" in query)


def event(second, who, request, response):
    path, _, query = request.target.partition("?")
    bucket, _, key = urllib.parse.unquote(path)[1:].partition("/")
    query = dict(urllib.parse.parse_qsl(query, keep_blank_values=True))
    error = None
    if response.status >= 300:
        code = re.search(rb"<Code>(\w+)", response.body)
        error = code[1].decode() if code else "NoSuchKey" if response.status == 404 else "Failed"
    given = query | request.headers
    kept = {
        name: given[name]
        for name in ("delimiter", "continuation-token", "x-amz-copy-source")
        if name in given
    }
    size = len(request.body or response.body)
    name = action(request, key, query)
    return Event(second, who, name, key or query.get("prefix", ""), size, error, bucket, parameters=kept)


def set_up_duckdb(home, port):
    """It needs its extension, and the bucket in the path."""
    import duckdb
    import duckdb_extension_httpfs

    folders = {
        "extension_directory": f"{home}/.duckdb/extensions",
        "secret_directory": f"{home}/.duckdb/stored_secrets",
    }
    with duckdb.connect(config=folders | {"autoinstall_known_extensions": False}) as db:
        [extension] = Path(duckdb_extension_httpfs.__file__).parent.rglob("httpfs.duckdb_extension")
        db.sql(f"install '{extension}'; load httpfs")
        place = f"endpoint '127.0.0.1:{port}', url_style 'path', use_ssl false"
        db.sql(f"create persistent secret (type s3, key_id '{KEY}', secret '{SECRET}', {place})")


def record(endpoint, who, *arguments):
    """Runs Python with these arguments. The times are the clock's."""
    events = []
    with Proxy(endpoint) as proxy, tempfile.TemporaryDirectory() as folder:

        def note(request):
            response = proxy.forward(request)
            events.append(event(time.time() % 1e7, who, request, response))
            proxy.take()
            return response

        proxy.tamper = note
        settings = {
            "AWS_ENDPOINT_URL": proxy.endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "S3_ENDPOINT_URL": proxy.endpoint,
            "RCLONE_CONFIG_S3_TYPE": "s3",
            "RCLONE_CONFIG_S3_PROVIDER": "Other",
            "RCLONE_CONFIG_S3_ENV_AUTH": "true",
            "RCLONE_CONFIG_S3_ENDPOINT": proxy.endpoint,
            "HOME": folder,
            "NODE_PATH": str(TOOLS / "js/node_modules"),
            "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}:{CONDA}/bin",
        }
        if arguments[-1].startswith("duckdb"):
            set_up_duckdb(Path(folder), proxy.server_port)
        done = subprocess.run(
            [sys.executable, *arguments],
            env=os.environ | settings,
            cwd=folder,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0 and events, (arguments, done.stderr[-2000:])
    return events
