"""A table's metadata can pull in nothing from outside its place, and cannot take s3diode down."""

import gzip
import json
import zlib

import delta_logs
import pytest
from delta_logs import SIDECAR_CHECKPOINT, add, frozen_names, lines, log, overwritten, start, table_flags
from lakes import file_name, iceberg_catalog, new_iceberg, rows
from support import descendants, peak_memory
from support.serve import serve

MIB = 1 << 20


def refusal(place):
    return place.diode.run(*table_flags(place), status=125).stderr


def assert_stayed_inside(proxy):
    requests = proxy.take()
    assert requests and all(one.is_listing or one.key.startswith("data/_delta_log/") for one in requests)


def outside_paths(prefix, proxy):
    prefix.bucket.put("secret", b"x")
    prefix.bucket.put("data-2/secret", b"x")
    return [
        f"{prefix.bucket}/secret",
        f"{prefix.bucket}/data-2/secret",
        f"{prefix.location}../secret",
        "s3://another-bucket/data/0.parquet",
        f"file://{prefix.diode.write('secret')}",
        f"{proxy.endpoint}/{prefix.bucket.name}/secret?X-Amz-Signature=0",
    ]


def test_a_live_file_outside_the_place_is_named_and_not_requested(prefix, proxy):
    prefix.change(overwritten(1))
    for path in [*outside_paths(prefix, proxy), "../secret", "%2E%2E/secret", "/secret"]:
        prefix.change({log(1): lines(add(path))})
        assert f'"{path}", which is outside the place' in refusal(prefix)
        assert_stayed_inside(proxy)
    prefix.change({log(1): lines(add("absent.parquet"))})
    assert '"absent.parquet", which is not among' in refusal(prefix)
    assert_stayed_inside(proxy)

    # The control: an absolute URL is followed if it stays in the place, and a dead file may be anywhere.
    inside = add(f"s3a://{prefix.bucket.name}/data/absolute%20file")
    prefix.change({log(1): lines(add("../secret"), inside), log(2): lines(delta_logs.remove("../secret"))})
    prefix.change({"absolute file": b"x"})
    assert "absolute file" in frozen_names(prefix)


def test_a_sidecar_or_a_deletion_vector_outside_the_place(prefix, proxy):
    sidecar = delta_logs.sidecar(add("0.parquet"))
    prefix.change(
        {"0.parquet": b"x", "_delta_log/_sidecars/s.parquet": sidecar, log(1): lines(add("0.parquet"))}
    )

    def point_at(path):
        prefix.change({log(1, SIDECAR_CHECKPOINT): delta_logs.checkpoint_with_sidecar(1, path, len(sidecar))})

    same_key = "s3://another-bucket/table/_delta_log/_sidecars/s.parquet"
    for path in [*outside_paths(prefix, proxy)[-2:], same_key, "../../../secret"]:
        point_at(path)
        assert "outside the place" in refusal(prefix)
        assert_stayed_inside(proxy)
    point_at(f"{prefix.location}_delta_log/_sidecars/s.parquet")
    assert "0.parquet" in frozen_names(prefix)

    vector = {
        "storageType": "p",
        "pathOrInlineDv": f"{prefix.bucket}/secret",
        "sizeInBytes": 1,
        "cardinality": 1,
    }
    prefix.reset({"a": b"x", log(0): lines(*start(["deletionVectors"]), add("a", deletionVector=vector))})
    proxy.take()
    assert f'"{prefix.bucket}/secret", which is outside' in refusal(prefix)
    assert_stayed_inside(proxy)


def test_a_local_log_cannot_name_what_an_input_leaves_out(diode):
    diode.write("data/.env")
    diode.write("data/out/earlier")
    (diode.cwd / "data/link").symlink_to(diode.write("secret"))
    for name in ".env", "out/earlier", "link":
        diode.write(f"data/{log(0)}", lines(*start(), add(name)))
        done = diode.run("--table=data", "--out=data/out", status=125)
        assert f'"{name}", which is not among' in done.stderr


def test_iceberg_files_outside_the_place(prefix, proxy, endpoint):
    bucket = prefix.bucket
    elsewhere = {"write.data.path": f"{bucket}/elsewhere"}
    table = new_iceberg(iceberg_catalog(endpoint, bucket), f"{bucket}/data", **elsewhere)
    table.append(rows(1))
    assert f'"{bucket}/elsewhere/' in refusal(prefix)

    name = f"metadata/{file_name(table)}"
    metadata = json.loads(prefix.contents()[name])
    metadata["location"] = str(bucket)
    for path in outside_paths(prefix, proxy):
        metadata["snapshots"][0]["manifest-list"] = path
        prefix.change({name: json.dumps(metadata).encode()})
        assert f'"{path}", which is outside the place' in refusal(prefix)
    assert all(one.is_listing or one.key.startswith("data/metadata/") for one in proxy.take())


def avro_long(number):
    number, encoded = number << 1, b""
    while number > 127:
        number, encoded = number >> 7, encoded + bytes([number & 127 | 128])
    return encoded + bytes([number])


def avro_bomb():
    """One deflated block of 4 GiB. Source: "Object Container Files" in Avro's specification."""
    packer = zlib.compressobj(wbits=-15)
    block = (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)) * 4096 + packer.flush()
    texts = [b"avro.schema", b'"long"', b"avro.codec", b"deflate"]
    header = b"Obj\1" + avro_long(2) + b"".join(avro_long(len(text)) + text for text in texts) + b"\0"
    return header + bytes(16) + avro_long(1) + avro_long(len(block)) + block + bytes(16)


@pytest.mark.parametrize("bomb", ["avro", "gzip"])
def test_serve_outlives_a_bomb(diode, prefix, endpoint, bomb):
    table = new_iceberg(iceberg_catalog(endpoint, prefix.bucket), f"{prefix.bucket}/data")
    table.append(rows(1))
    good = prefix.contents()
    if bomb == "avro":
        # The process's limit follows that of s3diode, and a lower limit is reached sooner.
        diode.env.update(TOKIO_WORKER_THREADS="2", RAYON_NUM_THREADS="2", MALLOC_ARENA_MAX="1")
        diode.wrapper = ["prlimit", f"--as={1024 * MIB}"]
        prefix.change({table.current_snapshot().manifest_list.removeprefix(prefix.location): avro_bomb()})
    else:
        prefix.change({f"metadata/{file_name(table)}": gzip.compress(bytes(MIB)) * 4096})
    request = {"input": [{"from": prefix.location, "table": True}]}
    with serve(diode, f"--allow-in={prefix.location}") as server:
        answer = server.ask("POST", "/v1/runs", request)
        assert answer.status == 413, answer.body
        assert (b"of memory" if bomb == "avro" else b"unpacks to more than") in answer.body
        assert peak_memory(server.process.pid) < 200 * MIB
        assert not descendants(server.process.pid)
        prefix.change(good)
        assert server.ask("POST", "/v1/runs", request).status == 201


def test_damaged_and_oversized_metadata(diode):
    diode.write(f"data/{log(0)}", b'{"add": [')
    assert "Delta log cannot be read" in diode.run("--table=data", status=125).stderr
    with diode.write(f"data/{log(0, 'checkpoint.parquet')}", b"PAR1").open("r+b") as checkpoint:
        assert "Delta log cannot be read" in diode.run("--table=data", status=125).stderr
        checkpoint.truncate(513 * MIB)
    assert "is larger than 512 MiB" in diode.run("--table=data", status=125).stderr


def test_the_process_that_parses_is_confined(diode, prefix, proxy):
    prefix.change(overwritten(1))
    seen = []

    def look(request):
        if not request.is_listing and not seen:
            (child,) = descendants(process.pid)
            seen.append([open(f"/proc/{child}/{name}").read() for name in ("status", "limits", "cmdline")])

    proxy.tamper = look
    with diode.start("freeze", *table_flags(prefix), "--lock=t.lock") as process:
        assert process.wait(120) == 0
    ((status, limits, command),) = seen
    assert command.startswith("/.s3diode/table\0")
    assert "Seccomp:\t2" in status and "Threads:\t1" in status
    assert f"Max address space {2048 * MIB}" in " ".join(limits.split())
