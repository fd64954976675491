"""Tables that the formats' own Python libraries write."""

import json
import sys
from pathlib import Path

from support import KEY, SECRET

READERS = Path(__file__).with_name("table_readers.py")


def rows(*values, **more):
    import pyarrow as pa

    return pa.table({"n": pa.array(values, pa.int64()), **more})


def delta_options(endpoint):
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    return {**keys, "aws_endpoint": endpoint, "aws_region": "us-east-1", "allow_http": "true"}


def iceberg_catalog(endpoint, warehouse):
    from pyiceberg.catalog.memory import InMemoryCatalog

    settings = {"s3.endpoint": endpoint, "s3.region": "us-east-1"}
    settings |= {"s3.access-key-id": KEY, "s3.secret-access-key": SECRET}
    catalog = InMemoryCatalog("lake", warehouse=str(warehouse), **settings)
    catalog.create_namespace("db")
    return catalog


def new_iceberg(catalog, location, **properties):
    name = location.rpartition("/")[2]
    return catalog.create_table(f"db.{name}", rows().schema, location=location, properties=properties)


def file_name(table):
    return table.metadata_location.rpartition("/")[2]


def direct(diode, *command):
    """Runs a command on the S3 server itself."""
    diode.env["AWS_ALLOW_HTTP"] = "true"
    return diode.host(*command)


def read_directly(diode, reads):
    done = direct(diode, sys.executable, READERS, *reads)
    print(done.stderr)
    return json.loads(done.stdout)


def read_frozen(diode, flags, reads):
    script = diode.write(READERS.name, READERS.read_bytes())
    done = diode.run(*flags, command=[sys.executable, script.name, *reads], timeout=600)
    print(done.stderr)
    return json.loads(done.stdout)
