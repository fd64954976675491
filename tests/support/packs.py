"""A reader of the cache's packs, written from the description in crates/store/src/cache/pack.rs."""

import struct

HEADER = struct.Struct("<16s4I")
ROW = struct.Struct("<32s2I")


def packs(diode):
    return sorted(diode.own.glob("cache/v1/packs/*"))


def values(path, section):
    """The offset in the file and the length of each value of "objects" or "notes", by its key."""
    data = path.read_bytes()
    _, rows, value_bytes, note_rows, _ = HEADER.unpack_from(data)
    start = HEADER.size
    if section == "notes":
        start += rows * ROW.size + value_bytes
        rows = note_rows
    end = start + rows * ROW.size
    return {key.hex(): (end + offset, length) for key, offset, length in ROW.iter_unpack(data[start:end])}


def packed(diode):
    """The hash of every copy of every packed object."""
    return sorted(sha256 for path in packs(diode) for sha256 in values(path, "objects"))


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)
