"""Delta logs that are written without a library, so that they can have any feature and any fault.

Source: PROTOCOL.md of the Delta Lake project, on actions, checkpoints and the format of deletion vectors.
"""

import base64
import io
import json
import string
import struct
import uuid
import zlib

from support.diode import PRELUDE

SIDECAR_CHECKPOINT = "checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json"
LIST = """
import json
print(json.dumps(sorted(
    os.path.relpath(os.path.join(folder, name), "/in/data")
    for folder, _, names in os.walk("/in/data") for name in names
)))
"""
LIST_IN_A_CONVERSATION = PRELUDE + LIST


def log(version, ending="json"):
    return f"_delta_log/{version:020}.{ending}"


def lines(*actions):
    return "".join(json.dumps(action) + "\n" for action in actions).encode()


def start(features=(), configuration=None, **column_metadata):
    """The protocol and the metadata of a table with the one column n."""
    protocol = {"minReaderVersion": 1, "minWriterVersion": 2}
    if features:
        protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
        protocol |= {"readerFeatures": features, "writerFeatures": features}
    column = {"name": "n", "type": "long", "nullable": True, "metadata": column_metadata}
    metadata = {
        "id": str(uuid.UUID(int=1)),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": [column]}),
        "partitionColumns": [],
        "configuration": configuration or {},
        "createdTime": 1,
    }
    return {"protocol": protocol}, {"metaData": metadata}


def add(path, size=1, **more):
    fields = {"partitionValues": {}, "size": size, "modificationTime": 1, "dataChange": True}
    return {"add": {"path": path, **fields, **more}}


def remove(path):
    return {"remove": {"path": path, "deletionTimestamp": 1, "dataChange": True}}


def overwritten(versions):
    """The objects of a table in which each version replaces the one data file of the version before."""
    objects = {log(0): lines(*start(), add("0.parquet")), "0.parquet": b"0"}
    for version in range(1, versions):
        objects[log(version)] = lines(remove(f"{version - 1}.parquet"), add(f"{version}.parquet"))
        objects[f"{version}.parquet"] = b"%d" % version
    return objects


def parquet(table, **options):
    import pyarrow.parquet

    out = io.BytesIO()
    pyarrow.parquet.write_table(table, out, **options)
    return out.getvalue()


def numbers(*values, column="n"):
    import pyarrow as pa

    return parquet(pa.table({column: pa.array(values, pa.int64())}))


def sidecar(*actions):
    import pyarrow as pa

    fields = {"path": pa.string(), "partitionValues": pa.map_(pa.string(), pa.string()), "size": pa.int64()}
    fields |= {"modificationTime": pa.int64(), "dataChange": pa.bool_()}
    return parquet(pa.Table.from_pylist(list(actions), pa.schema({"add": pa.struct(fields)})))


def checkpoint_with_sidecar(version, path, size):
    reference = {"sidecar": {"path": path, "sizeInBytes": size, "modificationTime": 1}}
    return lines({"checkpointMetadata": {"version": version}}, *start(["v2Checkpoint"]), reference)


def deletion_vector(folder, row):
    """The name, the contents and the descriptor of a file whose vector deletes this one row."""
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + struct.pack("<IIHHIH", 12346, 1, 0, 0, 16, row)
    contents = b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    name = uuid.uuid4()
    base85 = string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
    z85 = string.digits + string.ascii_lowercase + string.ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#"
    encoded = base64.b85encode(name.bytes).decode().translate(str.maketrans(base85, z85))
    descriptor = {"storageType": "u", "pathOrInlineDv": folder + encoded, "offset": 1}
    descriptor |= {"sizeInBytes": len(bitmap), "cardinality": 1}
    return f"{folder}/deletion_vector_{name}.bin", contents, descriptor


def table_flags(place, version=None):
    spelled = f"{place.location}::s3://data/"
    return [f"--table={spelled}"] if version is None else ["--table-at", spelled, str(version)]


def frozen_names(place, version=None):
    return set(json.loads(place.diode.run(*table_flags(place, version), code=LIST).stdout))
