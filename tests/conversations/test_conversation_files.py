"""The files of a conversation: beside the URLs, across connections, and when they are cut short."""

import contextlib
import itertools

import pytest
from support import marker, processes_with, wait_until
from support.bare import connect
from support.diode import PRELUDE

OUT, UPDATE, NAMED = "--out=./results", "--update=./results", "--conversation=chat"
SMALL = ["--max-work-size=1MiB", "--max-memory=200MiB"]


@contextlib.contextmanager
def talk(diode, *flags, status=0):
    with connect(diode, *flags) as client:
        client.first = cell(client, PRELUDE + "import gzip, mmap, subprocess, time")
        yield client
        client.summary = client.close(status)[1]


def cell(client, code):
    reply = client.python(code)
    assert reply["ok"], reply
    return reply


def shell(client, command):
    reply = client.call("run_shell", command=command)
    assert reply["ok"], reply
    return reply["stdout"]


def refused(client):
    return [one["url"] for one in client.call("list_outputs")["objects"] if one["refused"]]


def start(client, code):
    """Returns once the cell has run `code`, and leaves it waiting."""
    token = marker()
    waiting = f"{code}\nsubprocess.run(['sh', '-c', 'sleep 999; : {token}'])"
    client.send("tools/call", name="run_python", arguments={"code": waiting})
    wait_until(lambda: processes_with(token))


def cancel(client, code):
    start(client, code)
    client.send("notifications/cancelled", requestId=client.id)


@pytest.mark.parametrize("path", ["/out", "results"])
def test_the_files_and_the_urls_of_an_update_stay_in_step(anyone, path):
    for name in "abcd":
        anyone.write(f"results/{name}", "0")
    with talk(anyone, UPDATE) as client:
        cell(client, "put('results/a', b'01'); s3('DELETE', 'results/b')")
        assert shell(client, f"cd {path}; ls; printf 2 >>a; printf 1 >>c; rm d") == "a\nc\nd\n"
        cell(client, "put('results/c', s3('GET', 'results/c').body + b'2')")
        cell(client, "assert s3('GET', 'results/d').status == 404")
        assert shell(client, "cat /out/* results/*") == "012" * 4
        listed = client.call("list_outputs")
        assert [one["url"] for one in listed["deletes"]] == ["s3://results/b", "s3://results/d"]
        assert listed["refused"] == 0
    assert anyone.files("results") == {"a": b"012", "c": b"012"}


@pytest.mark.parametrize("place", [OUT, UPDATE])
@pytest.mark.parametrize("first", ["put('results/log', b'1')", "open('results/log', 'w').write('1')"])
def test_an_append_in_out_keeps_what_an_earlier_cell_wrote_another_way(diode, place, first):
    with talk(diode, place) as client:
        cell(client, first)
        shell(client, "printf 2 >>/out/log")
    assert diode.files("results") == {"log": b"12"}


@pytest.mark.parametrize("is_put_right", [False, True])
def test_a_change_in_both_folders_in_one_cell_is_refused(diode, is_put_right):
    diode.write("results/a", "0")
    with talk(diode, UPDATE, status=0 if is_put_right else 123) as client:
        reply = cell(client, "open('/out/a', 'a').write('1'); open('results/a', 'a').write('2')")
        assert "results/a" in " ".join(reply["notices"])
        cell(client, "1")
        assert refused(client) == ["s3://results/a"]
        if is_put_right:
            shell(client, "printf both >results/a")
            assert refused(client) == []
    assert diode.files("results") == {"a": b"both" if is_put_right else b"0"}


@pytest.mark.parametrize("place, name", [(UPDATE, "frozen"), (UPDATE, "new"), (OUT, "new")])
def test_an_append_never_replaces_an_object_that_is_too_large_to_be_a_file(diode, place, name):
    diode.write("results/frozen", "0")
    with talk(diode, place, *SMALL, status=123) as client:
        cell(client, f"put('results/{name}', bytes(2 << 20))")
        shell(client, f"printf 1 >>/out/{name}")
    assert diode.files("results") == {"frozen": b"0"}


def test_a_file_that_is_open_when_its_url_is_written_does_not_undo_that(diode):
    diode.write("results/a", "0")
    with talk(diode, UPDATE, status=123) as client:
        cell(client, "file = open('/out/a', 'a')")
        cell(client, "put('results/a', b'url')")
        cell(client, "file.write('1'); file.close()")
    assert diode.files("results") == {"a": b"0"}


def test_a_file_that_is_open_does_not_undo_a_change_at_its_other_path(diode):
    with talk(diode, OUT, NAMED) as client:
        shell(client, "printf 0 >/out/a")
    with talk(diode, OUT, NAMED, status=123) as client:
        cell(client, "file = open('/out/a', 'a')")
        shell(client, "printf 1 >>results/a")
        cell(client, "file.write('2'); file.close()")


def test_a_deleted_file_of_an_update_can_come_back(diode):
    diode.write("results/a", "0"), diode.write("results/b", "0")
    with talk(diode, UPDATE) as client:
        shell(client, "mv /out/a /tmp/a; printf 1 >>/out/b; printf n >/out/new")
        shell(client, "mv /tmp/a /out/a; rm /out/b /out/new")
        assert shell(client, "ls results") == "a\n"
    assert diode.files("results") == {"a": b"0"}


def test_every_write_through_a_mapping_is_seen(anyone):
    anyone.write("results/a", "000")
    with talk(anyone, UPDATE) as client:
        cell(client, "file = open('/out/a', 'r+b'); mapped = mmap.mmap(file.fileno(), 0); mapped[0] = 49")
        # A file that changed within a tick of the clock would be read again in any case.
        cell(client, "time.sleep(0.1)")
        cell(client, "mapped[1] = 50; mapped.flush()")
        seen = client.call("read_output", url="/out/a")["text"]
        cell(client, "mapped[2] = 51")
    assert (seen, anyone.files("results")) == ("120", {"a": b"123"})


def test_the_first_reply_says_that_a_place_is_too_large_to_show(diode):
    diode.write("results/big", bytes(600_000))
    with talk(diode, UPDATE, *SMALL) as client:
        assert "--max-work-size" in " ".join(client.first["notices"])
        cell(client, "assert len(s3('GET', 'results/big').body) == 600_000")
        cell(client, "put('results/new', b'n')")
    assert diode.files("results") == {"big": bytes(600_000), "new": b"n"}


@pytest.mark.parametrize("path", ["/out", "results"])
def test_files_are_back_after_a_reconnect(anyone, path):
    with talk(anyone, OUT, NAMED) as client:
        shell(client, f"cd {path}; mkdir d; echo 1 >d/findings.md; echo 1 >draft; echo 1 >same; echo 1 >old")
        cell(client, "put('results/by-url', b'1\\n'); put('results/gone-by-url')")
    with talk(anyone, OUT, NAMED) as client:
        assert "new connection" in " ".join(client.first["notices"])
        shell(client, f"cd {path}; echo 2 >>d/findings.md; echo 2 >>by-url; rm draft gone-by-url; mv old new")
    with talk(anyone, OUT, NAMED) as client:
        assert shell(client, f"cd {path}; ls; echo 3 >>d/findings.md") == "by-url\nd\nnew\nsame\n"
    anyone("runs", "release", "chat")
    expected = {"d/findings.md": b"1\n2\n3\n", "by-url": b"1\n2\n", "same": b"1\n", "new": b"1\n"}
    assert anyone.files("results") == expected and "lost_files" not in anyone.receipt


def test_an_update_goes_on_after_a_reconnect(anyone, bucket):
    for name in "abcd":
        bucket.put(f"lake/{name}", b"0")
    flags = [f"--update={bucket}/lake/::s3://lake/", NAMED]
    with talk(anyone, *flags) as client:
        shell(client, "cd /out; printf 1 >>a; printf 1 >>b; rm c")
    with talk(anyone, *flags) as client:
        assert shell(client, "cd /out; ls; printf 2 >>a; rm b; printf 2 >>d") == "a\nb\nd\n"
    anyone("runs", "release", "chat")
    assert bucket.contents() == {"lake/a": b"012", "lake/d": b"02"}


def test_files_are_back_beside_objects_too_large_to_show(diode):
    with talk(diode, OUT, NAMED, *SMALL) as client:
        cell(client, "put('results/big', bytes(2 << 20)); open('/out/own', 'wb').write(bytes(700_000))")
    with talk(diode, OUT, NAMED, *SMALL) as client:
        assert "--max-work-size" in " ".join(client.first["notices"])
        shell(client, "printf 1 >>/out/own")
    diode("runs", "release", "chat")
    assert diode.files("results") == {"big": bytes(2 << 20), "own": bytes(700_000) + b"1"}


def test_a_reconnect_without_room_for_the_files_fails_and_loses_nothing(diode):
    with talk(diode, OUT, NAMED) as client:
        shell(client, "head -c 2000000 /dev/zero >/out/a; echo 1 >notes")
    with connect(diode, OUT, NAMED, *SMALL) as client:
        failure = client.python("1")["failure"]
        assert "--max-work-size" in failure["help"]
        assert failure["code"] == "limit"
        client.close(125)
    assert diode("runs", "cat", "chat", "notes").stdout == "1\n"
    diode("runs", "release", "chat")
    assert diode.files("results") == {"a": bytes(2000000)}


def crash(diode, process, *unsaved):
    def is_noted():
        notes = [path.read_text() for path in diode.own.glob("state/runs/*/unsaved.json")]
        return all(f'"{path}"' in "".join(notes) for path in unsaved)

    wait_until(is_noted)
    process.kill()
    process.wait()


def test_the_receipt_names_what_a_crash_lost(anyone):
    with talk(anyone, OUT, NAMED) as client:
        shell(client, "echo 1 >kept; echo 1 >/out/log")
    lost = ["/out/log", "notes", "results/new"]
    with connect(anyone, OUT, NAMED) as client:
        cell(client, "import subprocess; open('/out/saved', 'w').write('1'); open('notes', 'w').write('1')")
        start(client, "open('/out/log', 'a').write('2'); open('results/new', 'w').write('2')")
        crash(anyone, client.process, *lost)
    assert sorted(anyone.json("runs", "show", "chat")["lost_files"]) == lost
    for form in "text", "html":
        assert "results/new" in anyone("runs", "show", "chat", "--format", form).stdout
    with talk(anyone, OUT, NAMED) as client:
        assert "a crash lost changes to /out/log" in client.first["notices"]
        assert shell(client, "cat kept /out/log /out/saved") == "1\n1\n1"
    assert sorted(anyone.json("runs", "release", "chat")["lost_files"]) == lost
    assert anyone.files("results") == {"log": b"1\n", "saved": b"1"}


def test_a_crash_between_commands_loses_nothing_of_out(diode):
    with connect(diode, OUT, NAMED) as client:
        shell(client, "echo 1 >/out/a; echo 1 >/out/b")
        shell(client, "rm /out/b")
        crash(diode, client.process)
    assert "lost_files" not in diode.json("runs", "release", "chat")
    assert diode.files("results") == {"a": b"1\n"}


def test_the_receipt_names_what_the_crash_of_a_job_lost(diode):
    with diode.paused(OUT, code="open('/out/a', 'w').write('1'); open('notes', 'w').close(); pause()") as job:
        crash(diode, job, "/out/a", "notes")
    assert diode.json("runs", "show", diode.receipt["run"])["lost_files"] == ["/out/a", "notes"]


HALF = "open('/out/a', 'w').write('half')"


def time_out(client, tool, **arguments):
    """On a busy machine the time can run out before the command has made its file."""
    for seconds in 0.2, 2, 20:
        assert client.call(tool, timeout=seconds, **arguments)["timed_out"]
        if client.call("run_shell", command="test -e /out/a")["ok"]:
            return


def by_timeout(client):
    time_out(client, "run_python", code=f"{HALF}; time.sleep(99)")


def by_shell_timeout(client):
    time_out(client, "run_shell", command="(printf half; sleep 99) >/out/a")


def by_signal(client):
    client.call("run_shell", command="sh -c 'printf half; kill -9 $$' >/out/a")


def by_cancel(client):
    cancel(client, HALF)


def by_memory_limit(client):
    client.python(f"{HALF}; hog = b'x' * (400 << 20); time.sleep(99)")


def by_death_with_buffered_data(client):
    cell(client, "file = open('/out/a', 'w'); file.write('half')")
    client.python("os._exit(1)")


def by_no_space(client):
    assert not client.python("open('/out/a', 'wb').write(bytes(2 << 20))")["ok"]


def by_ignored_no_space(client):
    shell(client, "head -c 2000000 /dev/zero >/out/a 2>/dev/null; true")


def by_no_space_that_is_freed(client):
    shell(client, "head -c 600000 /dev/zero | tee /out/temporary >/out/a; rm /out/temporary")


CUTS = [
    by_timeout,
    by_shell_timeout,
    by_signal,
    by_cancel,
    by_memory_limit,
    by_death_with_buffered_data,
    by_no_space,
    by_ignored_no_space,
    by_no_space_that_is_freed,
]


def check_held(diode):
    receipt = diode.receipt
    assert (receipt["state"], receipt["reason"]) == ("held", "cut-short")
    assert [one["url"] for one in receipt["outputs"] if one.get("cut_short")] == ["s3://results/a"]
    assert "cut short" in diode("runs", "release", receipt["run"], status=123).stderr
    assert not diode.files("results")


@pytest.mark.parametrize("cut", CUTS)
def test_a_file_that_is_cut_short_holds_a_conversation(diode, cut):
    with talk(diode, OUT, *SMALL, status=123) as client:
        shell(client, "printf whole >/out/b")
        cut(client)
        shell(client, "cat /out/a >/dev/null")
        assert refused(client) == ["s3://results/a"]
    assert "cut short" in client.summary
    check_held(diode)
    diode("runs", "release", diode.receipt["run"], "--only=b")
    assert diode.files("results") == {"b": b"whole"}


REPAIRS = {"printf whole >/out/a": {"a": b"whole"}, "rm /out/a": {}}


@pytest.mark.parametrize("cut, repair", list(zip(CUTS, itertools.cycle(REPAIRS))))
def test_writing_it_again_or_removing_it_lifts_the_hold(diode, cut, repair):
    with talk(diode, OUT, *SMALL) as client:
        cut(client)
        shell(client, repair)
        assert refused(client) == []
    assert diode.files("results") == REPAIRS[repair]


@pytest.mark.parametrize("cut, repair", list(zip(CUTS[1:], itertools.cycle(REPAIRS))))
def test_a_named_conversation_remembers_what_was_cut_short(diode, cut, repair):
    flags = [OUT, NAMED, *SMALL]
    with talk(diode, *flags, status=123) as client:
        cut(client)
        cell(client, "1")
    check_held(diode)
    with talk(diode, *flags, status=123) as client:
        assert refused(client) == ["s3://results/a"]
    check_held(diode)
    with talk(diode, *flags) as client:
        shell(client, repair)
    diode("runs", "release", "chat")
    assert diode.files("results") == REPAIRS[repair]


def test_the_reply_says_what_was_cut_short_and_a_write_by_url_puts_it_right(diode):
    with talk(diode, OUT) as client:
        reply = client.python("open('results/a', 'w').write('half'); os._exit(1)")
        assert "/a may be cut short" in " ".join(reply["notices"])
        cell(client, PRELUDE + "put('results/a', b'whole')")
    assert diode.files("results") == {"a": b"whole"}


@pytest.mark.parametrize("command", ["chmod 600 /out/a", "mv /out/a /out/b", "mv results/a results/b"])
def test_a_file_that_is_only_moved_or_given_a_mode_is_still_cut_short(diode, command):
    with talk(diode, OUT, status=123) as client:
        by_signal(client)
        shell(client, command)
    assert diode.receipt["reason"] == "cut-short"


def test_a_file_that_is_moved_after_a_reconnect_is_still_cut_short(diode):
    with talk(diode, OUT, NAMED, status=123) as client:
        by_signal(client)
    with talk(diode, OUT, NAMED, status=123) as client:
        shell(client, "mv /out/a /out/b")
        assert refused(client) == ["s3://results/b"]


@pytest.mark.parametrize(
    "before, interrupted",
    [
        ("file = open('/out/a', 'w')", "file.write('half')"),
        ("file = gzip.open('/out/a', 'wt'); file.flush()", "file.write('half')"),
        (
            "file = open('/out/a', 'w+b'); file.truncate(8); mapped = mmap.mmap(file.fileno(), 0)\n"
            "mapped[:2] = b'ha'; time.sleep(0.1)",
            "mapped[2:4] = b'lf'",
        ),
    ],
    ids=["buffered", "compressed", "mapped"],
)
def test_an_interrupt_cuts_short_a_file_whose_data_is_still_in_memory(diode, before, interrupted):
    with talk(diode, OUT, status=123) as client:
        cell(client, before)
        cancel(client, interrupted)
        cell(client, "1")
    check_held(diode)


@pytest.mark.parametrize("flags", [[], [NAMED]])
def test_a_writer_in_the_background_at_the_end_holds_a_conversation(anyone, flags):
    with talk(anyone, OUT, *flags, status=123) as client:
        shell(client, "(printf half; sleep 999) >/out/a & until test -s /out/a; do :; done")
    check_held(anyone)


def test_a_named_conversation_that_is_stopped_in_a_command_is_not_released_later(diode):
    with talk(diode, OUT, NAMED, status=143) as client:
        start(client, HALF)
        client.process.terminate()
        client.process.wait(60)
    with talk(diode, OUT, NAMED, status=123):
        pass
    check_held(diode)


@pytest.mark.parametrize(
    "opener, tidying", [("open", "file.close()"), ("gzip.open", "file.close()"), ("gzip.open", "del file")]
)
def test_closing_a_file_is_not_writing_it_again(diode, opener, tidying):
    with talk(diode, OUT, status=123) as client:
        cancel(client, f"file = {opener}('/out/a', 'wt'); file.write('half')")
        cell(client, tidying)
    check_held(diode)


def test_a_file_that_an_interrupted_cell_left_open_can_be_written_again(diode):
    with talk(diode, OUT) as client:
        cancel(client, "old = open('/out/a', 'w'); old.write('half')")
        cell(client, "with open('/out/a', 'w') as new: new.write('whole')")
    assert diode.files("results") == {"a": b"whole"}


def test_a_cut_short_update_leaves_the_old_file(diode):
    diode.write("results/a", "old and whole")
    with talk(diode, UPDATE, status=123) as client:
        by_signal(client)
        cell(client, "1")
    assert diode.receipt["reason"] == "cut-short" and diode.files("results") == {"a": b"old and whole"}


def test_whole_files_are_released_whatever_else_went_wrong(anyone):
    anyone.write("results/frozen", "whole")
    with talk(anyone, UPDATE, *SMALL) as client:
        cell(client, "open('/out/early', 'w').write('whole')")
        client.python("open('notes', 'w').write('half'); time.sleep(99)", timeout=0.3)
        client.python("os._exit(1)")
        client.python("open('/out/error', 'w').write('whole'); 1 / 0")
        client.call("run_shell", command="printf whole >/out/status; exit 1")
        client.call("run_shell", command="set -o pipefail; yes whole | head -c 5 >/out/pipe")
        shell(client, "(printf whole >/out/background) & wait; sleep 999 </out/early &")
        cell(client, "unclosed = open('/out/unclosed', 'w'); unclosed.write('whole')")
    names = ["frozen", "early", "error", "status", "pipe", "background", "unclosed"]
    assert anyone.files("results") == dict.fromkeys(names, b"whole")
