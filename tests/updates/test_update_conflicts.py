"""An update against other writers, crashes and lost answers: nothing of anyone's is lost."""

import contextlib
import itertools
import threading

import pytest
from support.diode import Diode, python, resume
from support.places import BY_URL, NEW, OLD, Place, after, by_path, changes, commit, mutations, outcome, shell
from support.proxy import error

CONFLICT = ("held", "conflict")
APPEND = "put('data/log.csv', s3('GET', 'data/log.csv').body + {!r})\n".format


def held(place, before, code):
    """The id of a run that waits for its release."""
    place.reset(before)
    place.diode.run(place.update, "--hold", code=code)
    return place.diode.receipt["run"]


def release(diode, run, *flags, status=0):
    return diode.json("runs", "release", run, *flags, status=status)


def is_write(request):
    return request.method in ("PUT", "POST", "DELETE")


def as_aws_would(proxy, bucket, request):
    """MinIO ignores If-Match on a delete, and on a put if the key is missing."""
    if etag := request.headers.get("if-match"):
        found = bucket.s3.list_objects_v2(Bucket=bucket.name, Prefix=request.key).get("Contents", [])
        if not found or found[0]["Key"] != request.key:
            return error(404, "NoSuchKey")
        if found[0]["ETag"] != etag:
            return error(412, "PreconditionFailed")
    return proxy.forward(request)


@pytest.mark.parametrize(
    "rival",
    [
        {"added": b"rival"},
        {"added": b"new"},
        {"sub/changed": b"OLD"},
        {"sub/changed": b"old+new"},
        {"sub/changed": None},
        {"gone": b"OLD"},
        {"beside-a-delete": b"rival"},
    ],
    ids=str,
)
def test_a_writer_that_came_first_holds_the_run_whatever_the_flags(diode, place, proxy, rival):
    place.change(OLD)
    with diode.paused(place.update, "--overwrite", code="pause()" + BY_URL) as process:
        place.change(rival)
        resume(process, 123)
    assert outcome(diode.receipt) == CONFLICT and next(iter(rival)) in diode.receipt["error"]["message"]
    if "beside-a-delete" not in rival:
        assert outcome(release(diode, diode.receipt["run"], "--overwrite", "--add", status=123)) == CONFLICT
    assert (mutations(proxy), place.contents()) == ([], after(OLD, rival))


def test_a_writer_of_other_objects_is_no_conflict(diode, place):
    run = held(place, OLD, "s3('GET', 'data?list-type=2')" + BY_URL)
    # Writing the same bytes again changes nothing either.
    rival = {"kept": b"rival", "other/part.parquet": b"rival"}
    place.change(rival | {"sub/changed": b"old", "gone": b"old"})
    release(diode, run)
    assert place.contents() == NEW | rival


def test_a_file_changed_by_path_conflicts_too(diode, place):
    place.change(OLD)
    diode.run(place.update, "--hold", command=shell(by_path("/out")))
    place.change({"sub/changed": b"OLD"})
    assert outcome(release(diode, diode.receipt["run"], status=123)) == CONFLICT
    assert place.contents() == OLD | {"sub/changed": b"OLD"}


@pytest.mark.parametrize(
    "code, rival",
    [
        ("s3('HEAD', 'data/locks/x')", "locks/x"),
        ("s3('DELETE', 'data/day=2/x')", "day=2/x"),
        ("s3('GET', 'data?list-type=2&prefix=day%3D1/')", "day=1/rival.parquet"),
    ],
)
def test_an_object_that_the_code_took_to_be_missing_has_to_stay_so(diode, prefix, code, rival):
    run = held(prefix, OLD, code + "\nput('data/day=1/ours.parquet')")
    prefix.change({rival: b"rival"})
    assert outcome(release(diode, run, status=123)) == CONFLICT
    assert prefix.contents() == OLD | {rival: b"rival"}


def test_a_commit_does_not_go_behind_a_later_one(diode, prefix):
    run = held(prefix, {commit(0): b"old"}, changes({"t/ours.parquet": b"ours", commit(1): b"ours"}))
    prefix.reset({commit(12): b"rival"})
    assert outcome(release(diode, run, "--add", status=123)) == CONFLICT
    assert prefix.contents() == {commit(12): b"rival"}


def test_a_link_that_appears_in_a_folder_is_not_followed(diode):
    place = Place(diode)
    run = held(place, OLD, changes({"sub/changed": None, "sub/added": b"new"}))
    diode.host("sh", "-c", "mv data/sub outside; ln -s ../outside data/sub")
    release(diode, run, "--add", status=123)
    assert diode.files("outside") == {"changed": b"old"}


# What is there, what the run does, and what the other writer does.
RACES = {
    "a table's next commit": (
        {commit(0): b"old", "t/old.parquet": b"old"},
        {"t/a.parquet": b"ours", "t/b.parquet": b"ours", commit(1): b"ours", "t/old.parquet": None},
        {commit(1): b"rival", "t/rival.parquet": b"rival"},
    ),
    "a replacement": (OLD, {"added": b"ours", "kept": b"ours", "gone": None}, {"kept": b"rival"}),
    "a replacement of what is deleted": (OLD, {"added": b"ours", "kept": b"ours"}, {"kept": None}),
    "an addition": (OLD, {"a": b"ours", "b": b"ours", "kept": b"ours"}, {"b": b"rival"}),
    "a delete": (OLD, {"added": b"ours", "gone": None}, {"gone": b"rival"}),
}


@pytest.mark.parametrize("race", RACES)
def test_a_writer_between_any_two_requests_finds_the_place_as_it_left_it(diode, bucket, prefix, proxy, race):
    before, ours, rival = RACES[race]
    contested = f"data/{next(iter(rival))}"
    run = held(prefix, before, changes(ours))
    for moment in itertools.count():
        numbers, is_too_late = itertools.count(), threading.Event()

        def interfere(request, moment=moment, numbers=numbers, is_too_late=is_too_late):
            if next(numbers) == moment and not is_too_late.is_set():
                prefix.change(rival)
            response = as_aws_would(proxy, bucket, request)
            if is_write(request) and request.key == contested and response.status < 300:
                is_too_late.set()
            return response

        proxy.tamper = interfere
        receipt = release(diode, run, status=None)
        if is_too_late.is_set():
            break
        assert (outcome(receipt), prefix.contents()) == (CONFLICT, after(before, rival)), moment
        assert not any(
            one["released"] or one.get("maybe_released") for one in receipt["outputs"] + receipt["deletes"]
        )
        prefix.reset(before)
    assert moment > 2 and (receipt["state"], prefix.contents()) == ("released", after(before, ours))


def test_what_a_reader_may_already_need_stays_after_a_conflict(diode, prefix, proxy):
    ours = {"t/a.parquet": b"ours", commit(1): b"ours", commit(2): b"ours", "t/old.parquet": None}
    before = {commit(0): b"old", "t/old.parquet": b"old"}
    run = held(prefix, before, changes(ours))

    def interfere(request):
        if (request.method, request.key) == ("PUT", f"data/{commit(2)}"):
            prefix.change({commit(2): b"rival"})

    proxy.tamper = interfere
    receipt = release(diode, run, status=123)
    assert outcome(receipt) == CONFLICT
    assert [one["released"] for one in receipt["outputs"] + receipt["deletes"]] == [True, False, True, False]
    assert prefix.contents() == before | {"t/a.parquet": b"ours", commit(1): b"ours", commit(2): b"rival"}


def test_a_conflict_among_many_uploads_takes_back_all_of_them(diode, prefix, proxy):
    run = held(prefix, OLD, changes({f"part-{n:03}": b"ours" for n in range(40)}))

    def interfere(request):
        if (request.method, request.key) == ("PUT", "data/part-020"):
            prefix.change({"part-020": b"rival"})

    proxy.tamper = interfere
    assert outcome(release(diode, run, status=123)) == CONFLICT
    assert prefix.contents() == OLD | {"part-020": b"rival"}


def test_a_large_replacement_is_completed_on_a_condition(diode, bucket, prefix, proxy):
    run = held(prefix, OLD, "put('data/kept', bytes(9 << 20))")
    proxy.tamper = lambda request: prefix.change({"kept": b"rival"}) if request.method == "PUT" else None
    assert outcome(release(diode, run, status=123)) == CONFLICT
    assert prefix.contents() == OLD | {"kept": b"rival"}
    assert "Uploads" not in bucket.s3.list_multipart_uploads(Bucket=bucket.name, Prefix="data/kept")


def side_by_side(place, folder, has_own_hosts, programs):
    """The exit statuses of runs that have all frozen the place before any of them is released."""
    diode, waiting = place.diode, []
    with contextlib.ExitStack() as stack:
        for number, code in enumerate(programs):
            runner = diode
            if has_own_hosts:
                (folder / str(number)).mkdir()
                runner = Diode(diode.binary, folder / str(number), diode.env["AWS_ENDPOINT_URL"])
                runner.cwd = diode.cwd
            command = ["run", place.update, "--", *python(code + "pause()")]
            waiting.append(stack.enter_context(runner.start(*command)))
        for process in waiting:
            assert process.stdout.readline() == "paused\n"
        for process in waiting:
            print(file=process.stdin, flush=True)
        return [process.wait(60) for process in waiting]


@pytest.mark.parametrize("has_own_hosts", [False, True])
def test_runs_side_by_side_never_lose_a_row(diode, place, folder, has_own_hosts):
    place.change({"log.csv": b""})
    rows = [b"a\n", b"b\n", b"b\n"]
    statuses = side_by_side(place, folder, has_own_hosts, map(APPEND, rows))
    assert sorted(statuses) == [0, 123, 123]
    for row, status in zip(rows, statuses, strict=True):
        if status:
            diode.run(place.update, code=APPEND(row))
    assert sorted(place.contents()["log.csv"].splitlines(True)) == rows


@pytest.mark.parametrize("has_own_hosts", [False, True])
def test_runs_side_by_side_never_double_a_partition(place, folder, has_own_hosts):
    place.change({"day=1/old.parquet": b"rows"})
    names = ["a", "b", "c"]
    programs = [changes({"day=1/old.parquet": None, f"day=1/{name}.parquet": b"rows"}) for name in names]
    statuses = side_by_side(place, folder, has_own_hosts, programs)
    # Runs on different hosts can each see the other's file, and all give way.
    winners = [name for name, status in zip(names, statuses, strict=True) if status != 123]
    assert len(winners) == 1 or (has_own_hosts and not winners)
    assert list(place.contents()) == [f"day=1/{name}.parquet" for name in winners or ["old"]]


TABLE = {commit(0): b"old", "t/old.parquet": b"old", "t/_delta_log/_last_checkpoint": b"old"}
# In the order of the release.
OVERWRITE = {
    "t/new.parquet": b"new",
    commit(1): b"new",
    "t/_delta_log/_last_checkpoint": b"new",
    "t/old.parquet": None,
}


def kill_at(diode, proxy, run, moment, has_arrived, meanwhile=lambda request: None):
    """Kills a release at its request of that number. It says whether there was one."""
    numbers, started, killed = itertools.count(), threading.Event(), threading.Event()

    def kill(request):
        meanwhile(request)
        if next(numbers) == moment or killed.is_set():
            if has_arrived and not killed.is_set():
                proxy.forward(request)
            started.wait(60)
            killed.set()
            process.kill()
            return error(500, "InternalError")

    proxy.tamper = kill
    with diode.start("runs", "release", run) as process:
        started.set()
        process.wait(60)
    proxy.tamper = lambda request: None
    return killed.is_set()


@pytest.mark.parametrize("has_arrived", [False, True])
def test_a_release_that_is_killed_at_any_request_is_valid_and_can_be_repeated(
    diode, prefix, proxy, has_arrived
):
    steps = list(OVERWRITE.items())
    valid = [after(TABLE, dict(steps[:done])) for done in range(len(steps) + 1)]
    for moment in itertools.count():
        run = held(prefix, TABLE, changes(OVERWRITE))
        if not kill_at(diode, proxy, run, moment, has_arrived):
            break
        receipt, contents = diode.json("runs", "show", run), prefix.contents()
        assert receipt["state"] == "held" and contents in valid
        for one in receipt["outputs"] + receipt["deletes"]:
            name = one["url"].removeprefix("s3://data/")
            assert one.get("maybe_released") or one["released"] == (contents.get(name) == OVERWRITE[name])
        assert (release(diode, run)["state"], prefix.contents()) == ("released", valid[-1]), moment
    assert moment > len(steps)


def test_a_release_that_is_killed_while_it_takes_back_its_objects_stays_a_conflict(diode, prefix, proxy):
    def interfere(request):
        if (request.method, request.key) == ("PUT", f"data/{commit(1)}"):
            prefix.change({commit(1): b"rival"})

    for moment in itertools.count(3):
        run = held(prefix, TABLE, changes(OVERWRITE))
        if not kill_at(diode, proxy, run, moment, True, interfere):
            break
        assert release(diode, run, status=123)["state"] == "held"
        contents = prefix.contents()
        assert contents.pop("t/new.parquet", b"new") == b"new" and contents == TABLE | {commit(1): b"rival"}

        # Were the other commit gone, ours must not arrive without its data.
        prefix.change({commit(1): None})
        release(diode, run)
        assert prefix.contents() == after(TABLE, OVERWRITE)
    assert moment > 5


def test_a_killed_release_to_a_folder_leaves_whole_files_and_can_be_repeated(diode):
    place = Place(diode)
    before = {f"old-{n:03}": b"old" for n in range(100)}
    ours = {f"new-{n:03}": b"new" for n in range(100)} | dict.fromkeys(before) | {"old-000": b"new"}
    run = held(place, before, changes(ours))
    with diode.start("runs", "release", run) as process:
        while process.poll() is None and not (diode.cwd / "data/new-000").exists():
            pass
        process.kill()
        process.wait()
    contents = place.contents()
    assert all(contents.get(name) in (before.get(name), body) for name, body in ours.items())
    assert (release(diode, run)["state"], place.contents()) == ("released", after(before, ours))


def test_a_repeat_after_a_crash_does_not_undo_a_later_writer(diode, prefix, proxy):
    run = held(prefix, {"log.csv": b"old\n"}, APPEND(b"ours\n"))
    assert kill_at(diode, proxy, run, 1, True)
    diode.run(prefix.update, code=APPEND(b"later\n"))
    receipt = release(diode, run, status=123)
    assert outcome(receipt) == CONFLICT and receipt["outputs"][0]["maybe_released"]
    assert prefix.contents() == {"log.csv": b"old\nours\nlater\n"}


def test_a_row_that_was_never_sent_is_not_mistaken_for_another_runs_same_row(diode, prefix, proxy):
    run = held(prefix, {"a": b"", "log.csv": b""}, "put('data/a')\n" + APPEND(b"row\n"))
    assert kill_at(diode, proxy, run, 1, False)
    diode.run(prefix.update, code=APPEND(b"row\n"))
    assert outcome(release(diode, run, status=123)) == CONFLICT


@pytest.mark.parametrize("name", OVERWRITE)
@pytest.mark.parametrize("failure", [(500, "InternalError"), (400, "BadRequest")], ids=["retried", "final"])
def test_a_write_whose_answer_is_lost_counts_once(diode, prefix, proxy, name, failure):
    run, lost = held(prefix, TABLE, changes(OVERWRITE)), []

    def lose(request):
        if is_write(request) and request.key == f"data/{name}" and not lost:
            lost.append(proxy.forward(request))
            return error(*failure)

    proxy.tamper = lose
    if failure[0] == 400:
        receipt = release(diode, run, status=123)
        [one] = [one for one in receipt["outputs"] + receipt["deletes"] if one["url"].endswith(name)]
        assert (receipt["reason"], one["maybe_released"]) == ("release-failed", True)
    assert (release(diode, run)["state"], prefix.contents()) == ("released", after(TABLE, OVERWRITE))
    assert lost[0].status < 300


def test_data_stays_if_a_commit_whose_answer_was_lost_may_name_it(diode, prefix, proxy):
    """The catalog has taken our change, and another writer has built on it before the retry."""
    catalog = b"SQLite format 3\0".ljust(512, b"\0")
    ours = {
        "t/data/new.parquet": b"new",
        "t/metadata/00001-a.metadata.json": b"new",
        "catalog.db": catalog * 2,
    }
    run, lost = held(prefix, {"catalog.db": catalog}, changes(ours)), []

    def lose(request):
        if (request.method, request.key) == ("PUT", "data/catalog.db") and not lost:
            lost.append(proxy.forward(request))
            prefix.change({"catalog.db": catalog * 3})
            return error(500, "InternalError")

    proxy.tamper = lose
    assert outcome(release(diode, run, status=123)) == CONFLICT
    assert prefix.contents() == ours | {"catalog.db": catalog * 3}
