"""An output looks empty to the code. A run that this has misled is held, and any other is released."""

import json
import re
import sys

import pytest
from support import CONDA
from support.bare import connect
from support.diode import PRELUDE
from support.places import changes, commit, mutations, outcome, shell
from support.proxy import error
from support.serve import Signed, serve

OLD = {"day=1/old.parquet": b"old", "log.csv": b"old"}
NEW = {"new": b"new"}
LIST = "s3('GET', 'data?list-type=2')\n"
LOOKS = {
    "list": LIST,
    "list version 1": "s3('GET', 'data')",
    "list a folder": "s3('GET', 'data?list-type=2&prefix=day%3D1/&delimiter=/')",
    "list the folders": "s3('GET', 'data?list-type=2&prefix=d&delimiter=/')",
    "list one": "s3('GET', 'data?list-type=2&prefix=day%3D1/&delimiter=/&max-keys=1')",
    "list a name": "s3('GET', 'data?list-type=2&prefix=log.csv')",
    "list after": "s3('GET', 'data?list-type=2&start-after=e')",
    "get": "s3('GET', 'data/log.csv')",
    "head": "s3('HEAD', 'data/log.csv')",
    "copy": "s3('PUT', 'data/copy', x_amz_copy_source='data/log.csv')",
    "write if it matches": "s3('PUT', 'data/log.csv', b'x', If_Match='\"0\"')",
    "delete": "s3('DELETE', 'data/log.csv')",
    "write and delete": "put('data/log.csv'); s3('DELETE', 'data/log.csv')",
    "delete many": """
import base64, hashlib
body = b"<Delete><Object><Key>log.csv</Key></Object></Delete>"
assert s3("POST", "data?delete", body, Content_MD5=base64.b64encode(hashlib.md5(body).digest())).status == 200
""",
}


def assert_held(place, proxy, *flags, **what):
    """Gives the message of a run that is held for a false view, having changed nothing."""
    before = place.contents()
    proxy.take()
    done = place.diode.run(*flags, status=123, **what)
    assert outcome(place.diode.receipt) == ("held", "false-view")
    assert (mutations(proxy), place.contents()) == ([], before)
    assert "--update" in done.stderr and "{run}" in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    "place, look",
    [*(("bucket", look) for look in LOOKS), *(("folder", look) for look in ("list", "head", "delete"))],
    indirect=["place"],
)
def test_a_look_that_the_destination_would_have_answered_otherwise_holds_the_run(diode, place, proxy, look):
    code = LOOKS[look] + "\n" + changes(NEW)
    diode.run(place.out, code=code)
    assert place.contents() == NEW

    place.reset(OLD)
    message = assert_held(place, proxy, place.out, code=code)
    assert "--add" in message and any(name in message for name in OLD)
    diode("runs", "release", diode.receipt["run"], "--overwrite", status=123)
    diode("runs", "release", diode.receipt["run"], "--add")
    assert place.contents() == OLD | NEW


def test_new_names_go_beside_old_ones_if_every_answer_was_true(diode, place):
    place.change(OLD)
    code = """
        s3("HEAD", "data/new"); s3("GET", "data/log"); s3("HEAD", "data/day=1")
        s3("GET", "data?list-type=2&prefix=day%3D2/")
        s3("GET", "data?list-type=2&start-after=log.csv")
        s3("GET", "data?list-type=2&max-keys=0")
        s3("DELETE", "data/other")
        put("data/tmp"); s3("GET", "data/tmp"); s3("DELETE", "data/tmp")
        put("data/new", b"new", If_None_Match="*")
    """
    diode.run(place.out, code=code)
    assert place.contents() == OLD | NEW


@pytest.mark.parametrize("old, pages, is_held", [("a0", 1, True), ("c0", 1, False), ("c0", 2, True)])
def test_only_the_pages_that_the_code_read_count(diode, place, old, pages, is_held):
    place.change({old: b"old"})
    code = changes(dict.fromkeys("abcdef", b"x"))
    code += f"""
import re, urllib.parse
token = ""
for _ in range({pages}):
    body = s3("GET", "data?list-type=2&max-keys=2" + token).body.decode()
    token = "&continuation-token=" + urllib.parse.quote(re.search("<NextContinuationToken>(.*?)<", body)[1])
"""
    diode.run(place.out, code=code, status=123 if is_held else 0)
    assert len(place.contents()) == (1 if is_held else 7)


def test_an_object_on_a_late_page_of_the_hosts_listing_counts(diode, prefix, proxy):
    prefix.change(OLD)

    def one_on_a_page(request):
        if request.is_listing:
            # Only a request without a signature can be changed.
            request.target = re.sub(r"&max-keys=\d+", "", request.target) + "&max-keys=1"
            del request.headers["authorization"]
            pages.append(request)

    pages = []
    prefix.bucket.make_public()
    proxy.tamper = one_on_a_page
    assert_held(prefix, proxy, prefix.out, code=LOOKS["head"] + "\n" + changes(NEW))
    assert len(pages) > 1


def test_a_listing_from_above_counts_only_if_it_reaches_into_the_output(diode, bucket, prefix, proxy):
    prefix.change(OLD)
    flag, write = f"--out={prefix.location}", f"; put('{bucket.name}/data/new', b'new')"
    assert_held(prefix, proxy, flag, code=f"s3('GET', '{bucket.name}?list-type=2')" + write)
    diode.run(flag, code=f"s3('GET', '{bucket.name}?list-type=2&delimiter=/')" + write)
    assert prefix.contents() == OLD | NEW


def test_a_listing_of_the_output_without_its_slash_is_a_look(diode, bucket, prefix, proxy):
    """`aws s3 ls s3://bucket/data` sends this, and fails if it finds nothing."""
    flag = f"--out={prefix.location}"
    code = f"s3('GET', '{bucket.name}?list-type=2&prefix=data&delimiter=/'); put('{bucket.name}/data/new')"
    diode.run(flag, code=code)
    prefix.reset(OLD)
    assert_held(prefix, proxy, flag, code=code)


def test_a_runs_own_objects_do_not_hold_the_repeat_of_a_failed_release(diode, prefix, proxy):
    def lose_the_answer(request):
        if (request.method, request.key) == ("PUT", "data/b"):
            proxy.forward(request)
            return error(400, "BadRequest")

    objects = dict.fromkeys(["a", "b", commit(0)], b"new")
    proxy.tamper = lose_the_answer
    diode.run(prefix.out, code=LIST + "s3('HEAD', 'data/b')\n" + changes(objects), status=123)
    proxy.tamper = lambda request: None
    diode("runs", "release", diode.receipt["run"])
    assert prefix.contents() == objects


def test_a_directory_marker_is_not_data(diode, prefix):
    prefix.change({"": b"", "sub/": b""})
    diode.run(prefix.out, code=LIST + changes(NEW))


def test_a_run_that_only_deletes_in_an_output_is_held(diode, place, proxy):
    place.change(OLD)
    assert "deleted" in assert_held(place, proxy, place.out, code=LOOKS["delete"])


@pytest.mark.parametrize("look", ["s3('GET', 'data/log.csv')", "put('data/log.csv', If_None_Match='*')"])
def test_overwrite_does_not_replace_what_the_code_took_to_be_missing(diode, place, proxy, look):
    place.change(OLD)
    code = look + "\n" + changes({"log.csv": b"only today's row"})
    assert_held(place, proxy, place.out, "--overwrite", code=code)
    diode.run(place.out, "--overwrite", "--add", code=code)
    assert place.contents() == OLD | {"log.csv": b"only today's row"}


def test_a_run_that_lists_can_be_repeated_and_can_overwrite_its_own_names(diode, place, proxy):
    diode.run(place.out, code=LIST + changes({"a": b"one"}) + LIST)
    proxy.take()
    diode.run(place.out, code=LIST + changes({"a": b"one"}) + LIST)
    assert mutations(proxy) == []
    for body in (b"two", b"longer"):
        assert "--overwrite" in diode.run(place.out, code=LIST + changes({"a": body}), status=123).stderr
    diode.run(place.out, "--overwrite", code=LIST + changes({"a": None}) + changes({"a": b"two"}))
    assert place.contents() == {"a": b"two"}
    assert_held(place, proxy, place.out, "--overwrite", code=LIST + changes({"b": b"two"}))


def test_an_append_that_happens_to_write_the_same_bytes_is_no_repeat(diode, place, proxy):
    code = "old = s3('GET', 'data/log.csv'); put('data/log.csv', old.body * (old.status == 200) + b'row')"
    diode.run(place.out, code=code)
    assert_held(place, proxy, place.out, code=code)


def test_a_single_key_that_the_code_looked_for(diode, bucket, prefix, proxy):
    prefix.change({"log.csv.bak": b"neighbour"})
    path, flags = f"{bucket.name}/data/log.csv", [f"--out={prefix.location}log.csv", "--overwrite"]
    code = f"s3('GET', '{path}'); s3('GET', '{bucket.name}?list-type=2'); put('{path}')"
    diode.run(*flags, code=code)
    assert_held(prefix, proxy, *flags, code=code)


def test_one_misled_output_holds_the_others(diode, prefix, proxy):
    prefix.change(OLD)
    assert_held(prefix, proxy, "--out=results", prefix.out, code=LIST + "put('results/a')")
    assert diode.files("results") == {}


def test_the_destination_is_judged_as_it_is_at_the_release(diode, place):
    diode.run(place.out, "--hold", code=LIST + changes(NEW | {"other": b"new"}))
    run = diode.receipt["run"]
    place.change(OLD)
    for flags in ([], ["--only=new"]):
        assert outcome(diode.json("runs", "release", run, *flags, status=123)) == ("held", "false-view")
    place.reset({})
    diode("runs", "release", run, "--only=new")
    assert outcome(diode.json("runs", "release", run)) == ("released", None)


def test_add_can_be_given_before_the_run(diode, place):
    place.change(OLD)
    diode.run(place.out, "--add", code=LIST + changes({"a": b"a"}))
    diode.run(place.config("add = true", "output"), code=LIST + changes({"b": b"b"}))
    assert diode.receipt["destinations"][0]["add"]
    diode.run(place.out, "--add", code=changes({"log.csv": b"not without --overwrite"}), status=123)
    assert place.contents() == OLD | {"a": b"a", "b": b"b"}


@pytest.mark.parametrize(
    "place, root, extension",
    [("bucket", "/out", "parquet"), ("folder", "/out", "snappy.orc"), ("folder", "data", "avro")],
    indirect=["place"],
)
def test_a_file_that_would_join_a_data_set_counts_as_a_look(diode, place, proxy, root, extension):
    def write(folder, name, text="x"):
        return shell(f"mkdir -p {root}/{folder}; printf {text} >{root}/{folder}/{name}")

    for command in [write("day=1", f"a.{extension}")] * 2 + [write("day=2", f"b.{extension}")]:
        diode.run(place.out, command=command)
    diode.run(place.out, command=write("day=1", "notes.csv"))
    diode.run(place.out, "--overwrite", command=write("day=1", f"a.{extension}", "y"))

    message = assert_held(place, proxy, place.out, "--overwrite", command=write("day=1", f"b.{extension}"))
    assert "--add" in message and f"day=1/a.{extension}" in message
    diode("runs", "release", diode.receipt["run"], "--add")
    assert len(place.contents()) == 4


def test_a_data_sets_file_that_is_written_by_url_needs_no_guess(diode, place):
    place.change(OLD)
    diode.run(place.out, code=changes({"day=1/new.parquet": b"new"}))


ICEBERG = "t/metadata/{:05}-{}.metadata.json".format
TABLES = {
    "a Delta commit": (commit(0), commit(0)),
    "a later Delta commit": (commit(3), commit(3)),
    "Delta, first commits expired": (commit(12), commit(0)),
    "Delta, only a checkpoint": (f"t/_delta_log/{10:020}.checkpoint.parquet", commit(0)),
    "Delta, behind the table": (commit(12), commit(5)),
    "Delta in Delta": (commit(0), commit(0, "t/day=1")),
    "an Iceberg commit": (ICEBERG(2, "a"), ICEBERG(2, "a")),
    "Iceberg with a catalog": (ICEBERG(0, "a"), ICEBERG(0, "b")),
    "Iceberg without a catalog": ("t/metadata/v7.metadata.json", "t/metadata/v1.metadata.json"),
    "Delta in Iceberg": (ICEBERG(4, "a"), commit(0, "t/data")),
    "Iceberg in Delta": (commit(4), ICEBERG(0, "a")),
}


@pytest.mark.parametrize(
    "place, case",
    [*(("bucket", case) for case in TABLES), ("folder", "a Delta commit"), ("folder", "Delta in Iceberg")],
    indirect=["place"],
)
def test_no_flag_replaces_a_commit_or_starts_a_table_inside_another(diode, place, proxy, case):
    old, new = TABLES[case]
    place.change({old: b"old"})
    # Of the same size, so that only the contents tell.
    objects = {"t/new.bin": b"new", new: b"new"}
    assert "--overwrite" not in assert_held(place, proxy, place.out, code=changes(objects))
    diode("runs", "release", diode.receipt["run"], "--overwrite", "--add", status=123)
    assert (mutations(proxy), place.contents()) == ([], {old: b"old"})

    place.reset({commit(0, "t2"): b"old"})
    diode("runs", "release", diode.receipt["run"])
    diode.run(place.out, code=changes(objects))
    assert place.contents() == objects | {commit(0, "t2"): b"old"}


@pytest.mark.parametrize(
    "old, objects",
    [
        (commit(3), {commit(3): b"new"}),
        (ICEBERG(2, "a"), {ICEBERG(2, "a"): b"new"}),
        (commit(12), {commit(0): b"new"}),
        (commit(12), {commit(12): None, commit(0): b"new"}),
        (commit(0), {commit(0, "t/day=1"): b"new"}),
        (commit(0), {"t/day=1/metadata/00000-a.metadata.json": b"new"}),
    ],
)
def test_an_update_keeps_a_tables_history_too(diode, prefix, proxy, old, objects):
    prefix.change({old: b"old"})
    diode.run(prefix.update, "--overwrite", "--add", code=changes(NEW | objects), status=123)
    assert (diode.receipt["reason"], mutations(proxy), prefix.contents()) == ("refused", [], {old: b"old"})


def test_a_commit_is_not_replaced_as_a_file_or_as_a_single_key(diode, bucket, prefix, proxy):
    prefix.change({commit(0): b"old"})
    command = shell(f"mkdir -p /out/t/_delta_log; printf new >/out/{commit(0)}")
    assert_held(prefix, proxy, prefix.out, "--overwrite", "--add", command=command)
    for narrow in (commit(0), "t/_delta_log/"):
        flag, code = f"--out={prefix.location}{narrow}", f"put('{bucket.name}/data/{commit(0)}')"
        assert_held(prefix, proxy, flag, "--overwrite", "--add", code=code)


def test_a_commit_that_appears_during_the_release_is_not_overwritten(diode, prefix, proxy):
    proxy.tamper = lambda request: prefix.change({commit(0): b"rival"}) if request.method == "PUT" else None
    diode.run(prefix.out, "--overwrite", "--add", code=changes({commit(0): b"ours"}), status=123)
    assert prefix.contents() == {commit(0): b"rival"}


def test_a_host_that_may_not_list_releases_only_what_cannot_depend_on_it(diode, bucket, prefix, proxy):
    proxy.tamper = lambda request: error(403, "AccessDenied") if request.is_listing else None
    assert_held(prefix, proxy, prefix.out, command=shell("echo >/out/a.parquet"))
    for look in ("list", "head", "delete"):
        message = assert_held(prefix, proxy, prefix.out, code=LOOKS[look] + "\n" + changes(NEW))
        assert "s3:ListBucket" in message and "--add" in message
    diode("runs", "release", diode.receipt["run"], "--add")
    diode.run(prefix.out, code=changes({"blind": b"new"}))
    assert prefix.contents() == NEW | {"blind": b"new"}

    table = changes({commit(0): b"new"})
    assert "s3:ListBucket" in diode.run(prefix.out, "--add", "--overwrite", code=table, status=123).stderr
    assert commit(0) not in prefix.contents()
    diode.run(f"--out={bucket}/{{run}}/::s3://data/", code=LIST + table)
    assert "s3:ListBucket" in diode.run(prefix.update, status=125).stderr


def test_a_conversation_remembers_its_looks_across_a_crash(diode, place):
    place.change(OLD)
    with connect(diode, place.out, "--conversation=chat") as client:
        assert client.python(PRELUDE + LIST)["ok"]
    with connect(diode, place.out, "--conversation=chat") as client:
        assert client.python(PRELUDE + changes(NEW))["ok"]
        client.close()
    assert outcome(diode.json("runs", "release", "chat", status=123)) == ("held", "false-view")
    assert place.contents() == OLD


@pytest.mark.parametrize("flags, status", [([], 123), (["--add"], 0)])
def test_the_end_of_a_conversation_is_held_too(diode, place, flags, status):
    place.change(OLD)
    with connect(diode, place.out, "--release-on-close", *flags) as client:
        assert client.python(PRELUDE + LIST + changes(NEW))["ok"]
        client.close(status)
    assert place.contents() == (OLD if status else OLD | NEW)


def test_a_served_run_answers_409_until_the_caller_adds(diode, prefix):
    prefix.change(OLD)
    with serve(diode, f"--allow-out={prefix.location}") as server:
        run = server.ask("POST", "/v1/runs", {"output": [{"to": prefix.location, "as": "s3://data/"}]}).json()
        assert Signed(run["env"], "GET", "/data/log.csv").send().status == 404
        assert Signed(run["env"], "PUT", "/data/new", b"new").send().status == 200
        answer = server.ask("POST", f"/v1/runs/{run['run']}/release")
        assert (answer.status, outcome(answer.json()), prefix.contents()) == (
            409,
            ("held", "false-view"),
            OLD,
        )
        assert server.ask("POST", f"/v1/runs/{run['run']}/release", {"add": True}).status == 200
    assert prefix.contents() == OLD | NEW


# Each client writes one object, in an output of its own, and has no wish to know what else is there.
CLIENTS = {
    "boto3": "import boto3; boto3.client('s3').upload_file('/tmp/f', *url[5:].split('/', 1))",
    "pandas-csv": "import pandas; pandas.DataFrame(rows).to_csv(url)",
    "pandas-parquet": "import pandas; pandas.DataFrame(rows).to_parquet(url)",
    "pyarrow": "import pyarrow.parquet; pyarrow.parquet.write_table(pyarrow.table(rows), url)",
    "polars": "import polars; polars.DataFrame(rows).write_parquet(url)",
    "duckdb-csv": "import duckdb; duckdb.sql(f\"copy (select {value}) to '{url}' (format csv)\")",
    "duckdb-parquet": "import duckdb; duckdb.sql(f\"copy (select {value}) to '{url}' (format parquet)\")",
    "aws": "call(sys.executable, '-m', 'awscli', 's3', 'cp', '/tmp/f', url)",
    "s5cmd": f"call('{CONDA}/bin/s5cmd', 'cp', '/tmp/f', url)",
    "rclone": f"call('{CONDA}/bin/rclone', 'copyto', '--no-check-dest', '/tmp/f', url.replace('//', ''))",
}
WRITE_WITH_EACH = """
import json, subprocess, sys
bucket, value, clients = sys.argv[1:]
rows = {"value": [value]}
open("/tmp/f", "w").write(value)
def call(*command):
    subprocess.run(command, check=True)
for name, code in json.loads(clients).items():
    url = f"{bucket}/{name}/new"
    exec(code)
"""
HAS_CONDA_CLIENTS = (CONDA / "bin/rclone").exists()


def test_real_clients_write_beside_old_objects_repeat_and_overwrite(diode, bucket):
    clients = {name: code for name, code in CLIENTS.items() if HAS_CONDA_CLIENTS or str(CONDA) not in code}
    flags = [f"--mount={CONDA}"] if HAS_CONDA_CLIENTS else []
    for name in clients:
        bucket.put(f"{name}/old.parquet", b"old")
        flags.append(f"--out={bucket}/{name}/")

    def write(value, *more):
        command = [sys.executable, "-c", WRITE_WITH_EACH, bucket, value, json.dumps(clients)]
        diode.run(*flags, *more, command=command)
        return bucket.contents()

    first, repeated, overwritten = write(1), write(1), write(2, "--overwrite")
    assert first == repeated
    assert {key for key in first if first[key] != overwritten[key]} == {f"{name}/new" for name in clients}


@pytest.mark.skipif(not HAS_CONDA_CLIENTS, reason="rclone comes from conda-forge")
def test_rclone_looks_before_it_writes_and_so_needs_add_to_overwrite(diode, prefix, proxy):
    prefix.change(OLD)
    flags = [prefix.out, "--overwrite", f"--mount={CONDA}"]
    command = shell(f"printf new >/tmp/f; {CONDA}/bin/rclone copyto /tmp/f s3:data/log.csv")
    assert_held(prefix, proxy, *flags, command=command)
    diode("runs", "release", diode.receipt["run"], "--add")
    assert prefix.contents() == OLD | {"log.csv": b"new"}


@pytest.mark.parametrize("flag", ["--out", "--update"])
@pytest.mark.parametrize("kind", ["bucket", "folder"])
@pytest.mark.parametrize("log", [commit(12), ICEBERG(3, "a")])
def test_no_table_is_started_in_a_place_that_lies_inside_one(diode, bucket, flag, kind, log):
    root = str(bucket) if kind == "bucket" else "lake"
    if kind == "bucket":
        bucket.put(log, b"old")
    else:
        diode.write(f"lake/{log}", "old")
    code = f"put('new/_delta_log/{0:020}.json')"
    done = diode.run(f"{flag}={root}/t/day=1/::s3://new/", "--add", "--overwrite", code=code, status=123)
    assert "inside the one that has" in done.stderr
    assert bucket.contents() | diode.files("lake") == {log: b"old"}
    # Beside the table, the same run is released.
    diode.run(f"{flag}={root}/t2/day=1/::s3://new/", code=code)
