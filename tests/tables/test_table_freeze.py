"""Which objects `--table` freezes, with a lock, in a conversation, in `serve`, and beside other writers."""

import json

import pytest
import s3diode
from delta_logs import LIST, LIST_IN_A_CONVERSATION, add, frozen_names, lines, log, overwritten, table_flags
from lakes import file_name, iceberg_catalog, new_iceberg, rows
from support import PYTHON
from support.bare import HELLO, Bare
from support.package import sandbox  # noqa: F401
from support.places import Place
from support.serve import s3_of, serve


def snapshot(version):
    return {f"{version}.parquet", *(log(earlier) for earlier in range(version + 1))}


def failure(diode, *flags):
    return diode.run(*flags, status=125).stderr


def test_one_live_file_of_twenty_is_frozen(anyone, bucket):
    for place in Place(anyone, bucket), Place(anyone):
        place.change(overwritten(20))
        done = anyone.run(*table_flags(place), code=LIST)
        assert set(json.loads(done.stdout)) == snapshot(19)
        assert "data/ is frozen at Delta version 19" in done.stderr
        assert anyone.receipt["inputs"]["tables"] == [
            {"url": "s3://data/", "format": "delta", "version": "19"}
        ]


def test_nothing_that_leads_past_a_named_version_is_frozen(place):
    later = [log(2, "crc"), log(0, f"{2:020}.compacted.json"), "_delta_log/_sidecars/later.parquet"]
    place.change(
        overwritten(3) | dict.fromkeys(later, b"") | {"_delta_log/_last_checkpoint": b'{"version": 2}'}
    )
    assert frozen_names(place, 1) == snapshot(1)
    assert "has no version 3" in failure(place.diode, *table_flags(place, 3))
    assert "whose versions are numbers" in failure(place.diode, *table_flags(place, "main"))
    place.change({"0.parquet": None})
    assert 'needs the file "0.parquet"' in failure(place.diode, *table_flags(place, 0))


def test_a_version_whose_earlier_commits_have_expired_is_refused(prefix):
    prefix.change(overwritten(2))
    # The commit defines a whole table, so only its number shows that earlier files may be live too.
    prefix.change({log(0): None, log(1): overwritten(1)[log(0)]})
    assert "neither the first commit nor a checkpoint" in failure(prefix.diode, *table_flags(prefix, 1))


def test_a_log_that_takes_several_reads_and_answers(diode):
    place = Place(diode)
    objects = overwritten(1)
    for version in range(1, 41):
        names = [f"{version}/{number}.parquet" for number in range(8)]
        objects |= {log(version): lines(*map(add, names)), **dict.fromkeys(names, b"")}
    place.change(objects | {"dead.parquet": b""})
    assert frozen_names(place) == set(objects)


def test_mistakes_are_explained(diode, prefix):
    prefix.change({"a.csv": b"x"})
    assert "not a Delta or Iceberg table" in failure(diode, *table_flags(prefix))
    assert "end it with a slash" in failure(diode, f"--table={prefix.bucket}/data")
    prefix.change(overwritten(2))
    config = diode.write("c.toml", f"[[input]]\nfrom = '{prefix.location}'\ntable = true\ninclude = ['*']")
    assert "cannot narrow a table" in failure(diode, f"--config={config}")
    around = failure(diode, "--table-at", prefix.location, "0", f"--in={prefix.bucket}/")
    assert "give one of them another URL" in around
    both = ["--table-at", f"{prefix.location}::s3://old/", "0", *table_flags(prefix)]
    diode.run(*both, command=["test", "-f", "/in/old/0.parquet", "-a", "-f", "/in/data/1.parquet"])


def on_request(proxy, is_the_one, action, number=1):
    """Calls `action` just before the request of this number among those that match."""
    seen = []

    def tamper(request):
        if is_the_one(request):
            seen.append(request)
            if len(seen) == number:
                return action(request)

    proxy.tamper = tamper


@pytest.mark.parametrize("number", [1, 2], ids=["before it is parsed", "before it is fetched"])
def test_metadata_that_is_rewritten_during_the_freeze_gives_one_snapshot(prefix, proxy, number):
    prefix.change(overwritten(2) | {"other.parquet": b"x"})
    rewritten = {log(1): overwritten(2)[log(1)].replace(b"1.parquet", b"other.parquet")}
    on_request(
        proxy, lambda request: request.key == f"data/{log(1)}", lambda _: prefix.change(rewritten), number
    )
    assert frozen_names(prefix) == {log(0), log(1), "other.parquet"}


@pytest.mark.parametrize("flag, fetch, frozen", [("--table", 2, 2), ("--in", 1, 1)])
def test_the_frozen_commit_is_the_one_that_was_parsed_last(prefix, proxy, flag, fetch, frozen):
    """The control is --in, which keeps the one changing object as it was before the last listing."""
    prefix.change(overwritten(1))
    numbers = []

    def tamper(request):
        reads = sum(one.key == f"data/{log(0)}" for one in proxy.requests)
        is_fetch = request.key == f"data/{log(0)}" and reads == fetch
        if is_fetch or (request.is_listing and len(numbers) == 1):
            numbers.append(len(numbers) + 1)
            prefix.change({log(0): overwritten(1)[log(0)] + lines({"commitInfo": {"n": numbers[-1]}})})

    proxy.tamper = tamper
    done = prefix.diode.run(f"{flag}={prefix.location}::s3://data/", command=["cat", f"/in/data/{log(0)}"])
    assert json.loads(done.stdout.splitlines()[-1]) == {"commitInfo": {"n": frozen}}


def test_a_commit_and_a_vacuum_during_the_freeze_give_the_new_snapshot(prefix, proxy):
    prefix.change(overwritten(2))
    later = overwritten(3)
    commit = {log(2): later[log(2)], "2.parquet": b"2", "1.parquet": None}
    on_request(proxy, lambda request: request.key == "data/1.parquet", lambda _: prefix.change(commit))
    done = prefix.diode.run(*table_flags(prefix), code=LIST)
    assert set(json.loads(done.stdout)) == snapshot(2)
    assert "Delta version 2" in done.stderr and "Delta version 1" not in done.stderr


def test_a_listing_that_has_a_commit_but_not_its_data_is_made_again(prefix, proxy):
    prefix.change(overwritten(1) | {log(1): lines(add("late.parquet"))})

    def answer_and_then_write(request):
        answer = proxy.forward(request)
        prefix.change({"late.parquet": b"x"})
        return answer

    on_request(proxy, lambda request: request.is_listing, answer_and_then_write)
    assert frozen_names(prefix) == {log(0), log(1), "0.parquet", "late.parquet"}


def test_a_lock_pins_the_snapshot_and_needs_no_request(diode, prefix, proxy):
    prefix.change(overwritten(2))
    diode("freeze", *table_flags(prefix), "--lock=t.lock")
    prefix.change(overwritten(3))
    proxy.take()
    for flags in [], table_flags(prefix):
        assert set(json.loads(diode.run("--lock=t.lock", *flags, code=LIST).stdout)) == snapshot(1)
    assert proxy.take() == []
    assert "not for these inputs" in failure(diode, "--lock=t.lock", *table_flags(prefix, 0))
    assert "only the table's current snapshot" in diode("explain", "--lock=t.lock").stdout


def test_a_named_conversation_keeps_its_snapshot(prefix, sandbox):  # noqa: F811
    prefix.change(overwritten(2))
    spelled = f"{prefix.location}::s3://data/"
    for _ in range(2):
        box = sandbox(tables=spelled, updates=spelled, conversation="c").start()
        assert set(json.loads(box.run_python(LIST_IN_A_CONVERSATION).stdout)) == snapshot(1)
        box.close(release=False)
        prefix.change(overwritten(3))
    with pytest.raises(s3diode.StartError, match="began with other inputs"):
        sandbox(tables={spelled: 2}, updates=spelled, conversation="c").start()
    with sandbox(tables={spelled: 0}) as box:
        assert {one.url.removeprefix("s3://data/") for one in box.list_inputs()} == snapshot(0)


def test_the_model_and_the_operator_are_told(diode, prefix):
    prefix.change(overwritten(2))
    flags = table_flags(prefix, 1)
    assert "only the table's version 1" in diode("explain", *flags).stdout
    with diode.start("mcp", "--python", PYTHON, *flags) as process:
        instructions = Bare(process).ask("initialize", **HELLO)["instructions"]
    assert "s3://data/ holds only the table's version 1" in instructions


def test_a_request_names_a_table(diode, prefix):
    prefix.change(overwritten(3))
    with serve(diode, f"--allow-in={prefix.location}") as server:
        for version, more in [(2, {}), (1, {"table_version": 1})]:
            run = server.client.create_run({"from": prefix.location, "table": True, **more})
            listing = s3_of(run.env).list_objects_v2(Bucket=prefix.bucket.name)["Contents"]
            assert {entry["Key"].removeprefix("data/") for entry in listing} == snapshot(version)


def frozen_file(diode, *flags):
    done = diode.run(*flags)
    return diode.receipt["inputs"]["tables"][0]["metadata_file"].removeprefix("metadata/"), done.stderr


def test_the_current_iceberg_file_is_never_guessed(diode, bucket, endpoint):
    catalog, url = iceberg_catalog(endpoint, bucket), f"{bucket}/t/"
    table = new_iceberg(catalog, f"{bucket}/t")
    first = file_name(table)
    assert frozen_file(diode, f"--table={url}")[0] == first
    table.append(rows(1))
    current = file_name(table)

    failed_commit = "t/metadata/00001-failed.metadata.json"
    bucket.put(failed_commit, b"{}")
    refusal = failure(diode, f"--table={url}")
    assert current in refusal and "00001-failed" in refusal
    assert frozen_file(diode, "--table-at", url, current)[0] == current
    bucket.s3.delete_object(Bucket=bucket.name, Key=failed_commit)
    assert "no snapshot, branch or tag" in failure(diode, "--table-at", url, "absent")

    catalog.drop_table("db.t")
    again = file_name(new_iceberg(catalog, f"{bucket}/t"))
    refusal = failure(diode, f"--table={url}")
    assert current in refusal and again in refusal

    bucket.put("t/metadata/version-hint.text", again + "\n")
    refusal = failure(diode, f"--table={url}")
    assert current in refusal and again in refusal


@pytest.mark.parametrize("spelling", ["file://{}/lake/t", "lake/t"])
def test_a_local_iceberg_table(diode, endpoint, monkeypatch, spelling):
    monkeypatch.chdir(diode.cwd)
    table = new_iceberg(iceberg_catalog(endpoint, "lake"), spelling.format(diode.cwd))
    table.append(rows(1))
    table.overwrite(rows(2))
    names = json.loads(diode.run("--table=lake/t::s3://data/", code=LIST).stdout)
    (task,) = table.scan().plan_files()
    assert [name for name in names if name.startswith("data/")] == [task.file.file_path.partition("/t/")[2]]
