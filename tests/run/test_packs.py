"""A freeze of many small objects, which the cache keeps in packs."""

import hashlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from support import wait_until
from support.bare import connect
from support.diode import resume
from support.machine import machine
from support.packs import HEADER, ROW, overwrite, packed, packs, values
from support.serve import Signed
from test_stalled_freeze import disk_bytes, finish, stalled

MIB = 1 << 20
# A freeze packs its small objects once it has to fetch 256 of them.
COUNT = 300
HASH_ALL = ["sh", "-c", "cat /in/data/* | sha256sum"]


def sha256(body):
    return hashlib.sha256(body).hexdigest()


def write_files(diode, folder="data", size=40, count=COUNT):
    bodies = [os.urandom(size // 2).hex().encode() for _ in range(count)]
    diode.write(f"{folder}/0000")
    for number, body in enumerate(bodies):
        (diode.cwd / f"{folder}/{number:04}").write_bytes(body)
    return bodies


def assert_reads(diode, bodies, *flags):
    assert diode.run(*flags, command=HASH_ALL).stdout.split()[0] == sha256(b"".join(bodies))


def damage(diode, body):
    for path in packs(diode):
        if found := values(path, "objects").get(sha256(body)):
            overwrite(path, found[0], b"!")


def put_objects(bucket):
    bodies = [f"object {number}".encode() for number in range(COUNT)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: bucket.put(f"in/{n:04}", bodies[n], Metadata={"n": str(n)}), range(COUNT)))
    return bodies


def fetched(proxy):
    return sorted(request.key for request in proxy.take() if not request.is_listing)


def test_small_files_share_a_pack_and_are_read_in_every_way(anyone):
    bodies = write_files(anyone)
    edges = {"empty": b"", "largest": b"a" * (32 << 10), "too-large": b"b" * ((32 << 10) + 1)}
    for name, body in edges.items():
        anyone.write(f"data/{name}", body)
    code = """
        for name in "0007", "empty", "largest", "too-large":
            assert s3("GET", f"data/{name}").body == open(f"/in/data/{name}", "rb").read()
        put("results/range", s3("GET", "data/0007", Range="bytes=3-9").body)
        put("results/copy", None, x_amz_copy_source="data/0008")
    """
    anyone.run("--in=./data", "--out=./results", code=code)
    assert anyone.files("results") == {"range": bodies[7][3:10], "copy": bodies[8]}
    [single] = anyone.own.glob("cache/v1/objects/*/*")
    assert single.name == sha256(edges["too-large"])

    before = packs(anyone)
    assert_reads(anyone, [*bodies, *edges.values()], "--in=./data")
    assert packs(anyone) == before and len(packed(anyone)) == COUNT + 2


def test_an_update_sees_packed_files_in_its_folder(diode):
    bodies = write_files(diode)
    diode.run("--update=./data", command=["sh", "-c", "cat data/0001 >>data/0002"])
    assert diode.files("data")["0002"] == bodies[2] + bodies[1] and packs(diode)


def test_copies_in_place_of_fuse_come_from_the_pack(binary, folder, proxy):
    with machine(binary, folder, proxy.endpoint, "root-copies") as host:
        assert_reads(host, write_files(host), "--in=./data")
        assert packs(host)


def test_a_changed_file_is_noticed_even_if_its_times_stay(diode):
    bodies = write_files(diode)
    array = numpy.memmap(diode.cwd / "data/0005", mode="r+")
    for text in b"one", b"two":
        array[:3] = list(text)
        bodies[5] = text + bodies[5][3:]
        assert_reads(diode, bodies, "--in=./data")
    assert len(packed(diode)) == COUNT


def test_a_file_that_cannot_be_read_is_named(anyone):
    write_files(anyone)
    anyone.write("data/0123", mode=0)
    if anyone.user is None and os.geteuid() == 0:
        anyone.wrapper = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    assert "data/0123" in anyone("freeze", "--in=./data", "--lock=lock", status=125).stderr


def test_objects_from_a_bucket_are_fetched_again_only_if_their_copy_or_note_is_damaged(
    diode, bucket, proxy, server
):
    bucket.s3.delete_object(Bucket=bucket.name, Key="in/a")
    bodies = put_objects(bucket)
    place = f"--in={bucket}/in/::s3://data/"

    def is_cached():
        """Some servers list whole seconds, and an object is not remembered within its second."""
        diode("gc")
        diode("freeze", place, "--lock=lock")
        return len(values(packs(diode)[0], "notes")) == COUNT

    wait_until(is_cached)
    lock = (diode.cwd / "lock").read_text()
    proxy.take()

    def fetched_again(*flags):
        diode("freeze", *flags, "--lock=again")
        return fetched(proxy)

    assert fetched_again(place) == [] and (diode.cwd / "again").read_text() == lock
    assert fetched_again(place, "--include=0042") == []

    damage(diode, bodies[3])
    assert fetched_again(place) == ["in/0003"]

    # Two rows of notes swap their values, and a third note names other metadata.
    [path] = packs(diode)
    data = path.read_bytes()
    _, rows, value_bytes, *_ = HEADER.unpack_from(data)
    first = HEADER.size + rows * ROW.size + value_bytes + 32
    second = first + ROW.size
    overwrite(path, first, data[second : second + 8])
    overwrite(path, second, data[first : first + 8])
    overwrite(path, data.index(b'"x-amz-meta-n","100"'), b'"x-amz-meta-n","101"')
    again = fetched_again(place)
    assert "in/0100" in again and len(again) <= 3 and (diode.cwd / "again").read_text() == lock
    assert fetched_again(place) == []
    run = server.client.create_run(f"{bucket}/in/::s3://data/")
    diode("gc")
    assert Signed(run.env, "GET", "/data/0123").send().body == bodies[123] and fetched(proxy) == []


DAMAGES = {
    "object": lambda path: overwrite(path, min(values(path, "objects").values())[0], b"!"),
    "rows": lambda path: overwrite(path, HEADER.size, os.urandom(50 * ROW.size)),
    "header": lambda path: overwrite(path, 16, b"\xff" * 8),
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zeros": lambda path: path.write_bytes(bytes(path.stat().st_size)),
}


@pytest.mark.parametrize("kind", DAMAGES)
def test_a_damaged_pack_is_mended_by_the_next_freeze(diode, kind):
    bodies = write_files(diode)
    diode("freeze", "--in=./data", "--lock=lock")
    DAMAGES[kind](*packs(diode))
    diode.run("--lock=lock")
    shutil.rmtree(diode.cwd / "data")
    (diode.cwd / "data").mkdir()
    diode("gc", "--keep=1GiB")
    assert_reads(diode, bodies, "--lock=lock")


def test_an_eviction_keeps_the_whole_one_of_two_copies(diode):
    bodies = write_files(diode)
    diode.run("--in=./data")
    shutil.copytree(diode.cwd / "data", diode.cwd / "copy")
    with diode.paused("--in=./copy::s3://data/", code=f"pause(); os.execvp('sh', {HASH_ALL})") as live:
        older, later = packs(diode)
        overwrite(older, values(older, "objects")[sha256(bodies[1])][0], b"!")
        overwrite(later, values(later, "objects")[sha256(bodies[2])][0], b"!")
        diode("gc")
        assert packed(diode) == sorted(map(sha256, bodies))
        assert resume(live).split()[0] == sha256(b"".join(bodies))


READS = {
    "get": "print(s3('GET', 'data/0001').status == 500)",
    "copy": "print(s3('PUT', 'results/copy', x_amz_copy_source='data/0001').status == 500)",
    "file": "print(os.system('cat /in/data/0001') != 0)",
}


@pytest.mark.parametrize("read", READS)
def test_a_packed_object_that_changes_during_a_run_is_not_served(diode, read):
    bodies = write_files(diode)
    code = f"put('results/a', s3('GET', 'data/0000').body); pause(); {READS[read]}"
    with diode.paused("--in=./data", "--out=./results", code=code) as run:
        damage(diode, bodies[1])
        assert resume(run, 125) == "True\n"
    assert diode.receipt["state"] == "held" and "s3://data/0001 changed" in diode.receipt["error"]["message"]


def test_dead_objects_give_their_space_back_while_a_run_reads_their_pack(diode):
    bodies = write_files(diode, size=8000)
    diode.run("--in=./data")
    code = f"s3('GET', 'data/0000'); pause(); os.execvp('sh', {HASH_ALL})"
    with diode.paused("--in=./data", "--include=00?0", code=code) as live:
        freed = diode.json("gc")["cache"]
        assert freed == {"objects": COUNT - 10, "bytes": (COUNT - 10) * 8000, "kept_bytes": 10 * 8000}
        assert disk_bytes(diode) < 200_000
        assert resume(live).split()[0] == sha256(b"".join(bodies[:100:10]))
    diode("gc")
    assert packs(diode) == []


def test_a_few_objects_that_stay_do_not_keep_their_whole_pack_within_the_cap(diode):
    diode.env["S3DIODE_CACHE_SIZE"] = "5MiB"
    kept = write_files(diode, size=10_000)[0]
    for _ in range(3):
        diode.run("--in=./data")
        assert 3_000_000 < disk_bytes(diode) <= 5 * MIB and sha256(kept) in packed(diode)
        first = (diode.cwd / "data/0000").rename(diode.cwd / "first")
        write_files(diode, size=10_000)
        first.rename(diode.cwd / "data/0000")


def test_inputs_that_do_not_fit_are_offered_a_stage(diode):
    write_files(diode, size=4000)
    os.truncate(diode.write("huge/a"), 8 << 40)
    assert "--stage s3://private/prefix/" in diode.run("--in=./huge", status=125).stderr
    diode.env["S3DIODE_CACHE_SIZE"] = "1MiB"
    assert "--stage s3://private/prefix/" in diode.run("--in=./data", status=125).stderr


def test_runs_side_by_side_read_their_own_bytes_while_gc_runs_again_and_again(diode):
    bodies = write_files(diode, count=400)

    def read(digits):
        chosen = [body for number, body in enumerate(bodies) if str(number % 10) in digits]
        for _ in range(3):
            done = diode("run", "--in=./data", f"--include=*[{digits}]", "--", *HASH_ALL)
            assert done.stdout.split()[0] == sha256(b"".join(chosen))

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read, digits) for digits in ("0123456", "3456789", "0123456789")]
        while not all(reader.done() for reader in readers):
            diode("gc")
    for reader in readers:
        reader.result()


@pytest.mark.parametrize("then", ["goes on", "is killed"])
def test_the_pack_of_a_freeze_under_way_stays_until_that_freeze_ends(diode, bucket, proxy, then):
    # These fill one pack, and leave a few objects in memory.
    bodies = write_files(diode, size=30_000)
    bucket.put("slow/a", os.urandom(MIB))
    arguments = ["run", "--in=./data", f"--in={bucket}/slow/", "--", *HASH_ALL]
    with stalled(diode, proxy, "slow/a", *arguments) as process:
        wait_until(lambda: packs(diode))
        assert diode.json("gc")["cache"]["objects"] == 0
        if then == "goes on":
            process.go_on.set()
            assert finish(process).split()[0] == sha256(b"".join(bodies))
        else:
            process.kill()
            process.wait()
    diode("gc")
    assert disk_bytes(diode) < 100_000


def test_a_full_disk_neither_loses_nor_hides_packed_inputs(small):
    bodies = write_files(small, size=4000)
    small.env["XDG_CACHE_HOME"] = str(small.disk)
    del small.env["S3DIODE_HOME"]
    small.run("--in=./data")
    with small.paused("--in=./data", "--include=00*", code="pause()") as live:
        for _ in range(2):
            small.host("sh", "-c", f"cat /dev/zero >>{small.disk}/ballast", status=1)
            assert_reads(small, bodies[:100], "--in=./data", "--include=00*")
        resume(live)


@pytest.mark.parametrize("form", ["packs", "files"])
def test_a_conversation_keeps_its_inputs_although_their_source_has_gone(diode, form):
    """An earlier s3diode stored each object as a file, as a freeze of a few objects still does."""
    bodies = write_files(diode)
    if form == "files":
        diode.run("--in=./data", "--include=0[01]*")
    for _ in range(2):
        with connect(diode, "--in=./data", "--conversation=chat") as client:
            reply = client.call("run_shell", command=HASH_ALL[-1])
            assert reply["stdout"].split()[0] == sha256(b"".join(bodies))
            client.close()
        assert bool(packs(diode)) == (form == "packs")
        write_files(diode)
        diode.run("--in=./data")
        diode("gc")


def test_the_cap_holds_after_an_earlier_version_has_counted_the_cache_without_its_packs(diode):
    diode.env["S3DIODE_CACHE_SIZE"] = "5MiB"
    write_files(diode, size=10_000)
    diode.run("--in=./data")
    # This is what an eviction by that version does to a cache that has only packs.
    cache = diode.own / "cache/v1"
    for path in cache.glob("incoming/*"):
        path.unlink()
    header = (cache / "usage").read_text().rpartition(" ")[0]
    (cache / "usage").write_text(f"{header} {0:020}\n")

    diode.write("large/a", os.urandom(3 * MIB))
    diode.run("--in=./large")
    assert disk_bytes(diode) <= 5 * MIB
