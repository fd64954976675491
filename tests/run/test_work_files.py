"""The work folder: files that stay with a run, and local places at their relative paths."""

import html
import json
import os
import shlex
import sys
import time

import pytest
from support import PYTHON, marker
from support.bare import connect
from support.diode import resume

DAY = 24 * 3600


def sh(script):
    return ["sh", "-ec", script]


def named(receipt):
    return {file["path"]: file["kept"] for file in receipt["work_files"]}


def cat(diode, path, run=None, **options):
    return diode("runs", "cat", run or diode.receipt["run"], path, **options)


def archive(diode):
    return diode.own / "state/work" / diode.receipt["run"]


def make_old(path, days):
    os.utime(path, (time.time() - days * DAY,) * 2)


def test_a_work_file_is_named_and_kept_but_never_sent(anyone, bucket, proxy):
    secret = marker()
    script = f"printf {secret} >{secret}.txt; mkdir -p d/e; : >d/e/empty; echo a >/out/a; echo b >/tmp/b"
    done = anyone.run(f"--out={bucket}/out/", command=sh(script))
    assert anyone.receipt["state"] == "released" and anyone.receipt["work_files"] == [
        {"path": "d/e/empty", "bytes": 0, "kept": True},
        {"path": f"{secret}.txt", "bytes": len(secret), "kept": True},
    ]
    assert f"{secret}.txt" in done.stderr and f"runs cat {anyone.receipt['run']}" in done.stderr
    assert cat(anyone, f"{secret}.txt").stdout == cat(anyone, f"./{secret}.txt").stdout == secret
    assert cat(anyone, "d/e/empty").stdout == "" and "holds no" in cat(anyone, "d", status=125).stderr
    for form in "text", "json", "html":
        assert f"{secret}.txt" in anyone("runs", "show", anyone.receipt["run"], "--format", form).stdout
    assert bucket.contents() == {"out/a": b"a\n"} and secret not in repr(proxy.take())
    assert not anyone.files(".")


def test_a_run_without_work_files_says_nothing_of_them(diode):
    diode.write("job.py", "import helper, os; open('brief', 'w').close(); os.remove('brief')")
    diode.write("helper.py", "")
    done = diode.run(command=[PYTHON, "job.py", "helper.py"])
    assert diode.receipt["work_files"] == [] and "work folder" not in done.stderr
    assert not archive(diode).exists()


@pytest.mark.parametrize("ending, status", [("exit 3", 3), ("kill -9 $$", 137)])
def test_work_files_outlive_a_command_that_fails(diode, ending, status):
    done = diode.run(command=sh(f"echo half >debug.log; {ending}"), status=status)
    assert "debug.log" in done.stderr and cat(diode, "debug.log").stdout == "half\n"


def test_quiet_does_not_hide_a_work_file(diode):
    done = diode.run("--quiet", "--out=./results", command=sh("echo a >/out/a; echo b >summary.xlsx"))
    assert "summary.xlsx" in done.stderr


def test_a_file_that_was_copied_in_is_kept_only_if_it_changed(anyone):
    names = ["read", "appended", "same-size", "removed", "d/renamed"]
    for name in names:
        anyone.write(name, "old")
    script = """
        cat read; printf er >>appended; rm removed; mv d/renamed moved
        touch -r same-size /tmp/time; printf new >same-size; touch -r /tmp/time same-size
    """
    anyone.run(command=[*sh(script), "sh", *names])
    kept = {path: cat(anyone, path).stdout for path in named(anyone.receipt)}
    assert kept == {"appended": "older", "same-size": "new", "moved": "old"}
    assert anyone.files(".") == dict.fromkeys(names, b"old")


def test_a_file_over_the_size_limit_is_named_but_not_kept(diode):
    done = diode.run(command=sh("truncate -s 257M big; truncate -s 1T huge; mkdir d; echo a >d/small"))
    assert named(diode.receipt) == {"big": False, "huge": False, "d/small": True}
    assert "not kept  big" in done.stderr and "too large" in cat(diode, "big", status=125).stderr
    assert cat(diode, "d/small").stdout == "a\n" and archive(diode).stat().st_size < 1000


@pytest.mark.parametrize("files", [1500, 21_000])
def test_among_too_many_files_those_near_the_top_are_kept(diode, files):
    done = diode.run(command=sh(f"echo a >result; mkdir lib; cd lib; seq {files} | xargs touch"))
    assert diode.receipt["unnamed_work_files"] and len(diode.receipt["work_files"]) == 1000
    assert "others that are not kept" in done.stderr and len(done.stderr.splitlines()) < 25
    assert "result" in done.stderr and cat(diode, "result").stdout == "a\n"


def test_old_work_files_go_unless_their_run_is_held(diode):
    runs = {}
    for name, flags, days in ("recent", [], 6), ("held", ["--hold"], 8), ("old", [], 8):
        diode.run("--out=./{run}", *flags, command=sh("echo a >/out/a; echo b >notes"))
        make_old(archive(diode), days)
        runs[name] = diode.receipt["run"]
    # Any later run clears them away.
    diode.run()
    assert "removed" in cat(diode, "notes", runs["old"], status=125).stderr
    assert named(diode.json("runs", "show", runs["old"])) == {"notes": False}
    diode("gc")
    assert cat(diode, "notes", runs["recent"]).stdout == cat(diode, "notes", runs["held"]).stdout == "b\n"
    diode("gc", "--keep-receipts=0s")
    assert [path.name for path in diode.own.glob("state/work/*")] == [runs["held"]]


def test_the_oldest_work_files_go_once_all_take_too_much_room(diode):
    archives = []
    for days in 3, 2, 1:
        diode.run(command=sh("echo a >notes"))
        archives.append((archive(diode), days))
    for path, days in archives:
        os.truncate(path, 900 << 20)
        make_old(path, days)
    diode("gc")
    assert [path.exists() for path, _ in archives] == [False, True, True]


def test_a_discard_removes_the_work_files(diode):
    secret = marker()
    diode.write("job.sh", f"echo a >/out/a; echo {secret} >notes")
    diode.run("--out=./results", "--hold", command=["sh", "job.sh"])
    assert named(diode.json("runs", "discard", diode.receipt["run"])) == {"notes": False}
    cat(diode, "notes", status=125)
    assert not any(secret.encode() in path.read_bytes() for path in diode.own.rglob("*") if path.is_file())


def test_a_damaged_copy_is_an_error(diode):
    diode.run(command=sh("echo contents >notes"))
    os.truncate(archive(diode), archive(diode).stat().st_size - 1)
    assert cat(diode, "notes", status=125).stdout == ""


def test_odd_names_are_kept_and_shown_as_inert_text(anyone):
    names = ["\x1b[2Jclear", "a\ns3diode: run is fine", "<script>alert(1)<", "\u202egpj.exe", "é ü", "-x"]
    names += ["x" * 255, "..a", ".s3diode-x", "s3:/results/a"]
    code = f"""
        os.makedirs("s3:/results")
        for name in {names!r}:
            open(name, "wb").write(name.encode())
    """
    done = anyone.run(code=code)
    run = anyone.receipt["run"]
    assert named(anyone.receipt) == dict.fromkeys(names, True)
    for name in names:
        assert anyone("runs", "cat", "--", run, name).stdout == name
    page = anyone("runs", "show", run, "--format=html").stdout
    for text in done.stderr, anyone("runs", "show", run).stdout, page:
        assert "\x1b" not in text and "\u202e" not in text and "\ns3diode: run is fine" not in text
    assert "<script" not in page and "<script>alert(1)" in html.unescape(page.partition("Work files")[2])


@pytest.mark.parametrize(
    "script",
    [
        r"echo a >$(printf '\377')",
        "for n in $(seq 99); do mkdir a-long-name; cd a-long-name; done; echo a >a",
    ],
)
def test_a_file_that_cannot_be_named_is_still_announced(diode, script):
    done = diode.run(command=sh(f"echo a >plain; {script}"))
    assert named(diode.receipt) == {"plain": True} and diode.receipt["unnamed_work_files"]
    assert "not kept" in done.stderr


def test_a_file_that_its_owner_may_not_read_is_kept_or_announced(anyone):
    anyone.run(command=sh("echo a >shut; mkdir d; echo b >d/inner; chmod 0 shut d"))
    files = named(anyone.receipt)
    assert "shut" in files and ("d/inner" in files or anyone.receipt["unnamed_work_files"])
    cat(anyone, "shut", status=0 if files["shut"] else 125)


def test_links_and_fifos_give_nothing_of_the_host(anyone):
    secret = anyone.write("private/secret", marker())
    links = f"ln -s {secret} file; ln -s {secret.parent} folder; mkfifo fifo; echo a >plain"
    with connect(anyone) as client:
        assert client.call("run_shell", command=links)["work_files"] == [{"path": "plain", "bytes": 2}]
        for path in "file", "folder/secret", "fifo", str(secret), f"../../..{secret}", "", ".":
            assert client.call("read_output", url=path)["failure"]["kind"] == "not-found"
        client.close()
    assert named(anyone.receipt) == {"plain": True}
    assert secret.read_bytes() not in archive(anyone).read_bytes()


def test_a_full_state_disk_loses_no_work_file_unannounced(diode):
    folder = diode.own / "state"
    folder.mkdir(parents=True)
    job = sh("echo a >/out/a; head -c 2000000 /dev/zero >big")
    run = shlex.join([diode.binary, "run", "--receipt=receipt.json", "--out=./results", "--", *job])
    script = f"{run}; ls -A {folder}/work"
    done = diode.host("bwrap", "--dev-bind", "/", "/", "--size", 10**6, "--tmpfs", folder, "sh", "-c", script)
    receipt = json.loads((diode.cwd / "receipt.json").read_text())
    assert named(receipt) == {"big": False} and "space" in done.stderr and done.stdout == ""
    assert receipt["state"] == "released" and diode.files("results") == {"a": b"a\n"}


def test_runs_side_by_side_keep_their_own_files(anyone):
    code = "assert os.listdir() == []; open('notes', 'w').write({!r}); pause()"
    with anyone.paused(code=code.format("first")) as first:
        first_run = anyone.receipt["run"]
        with anyone.paused(code=code.format("second")) as second:
            second_run = anyone.receipt["run"]
            anyone("gc", "--keep-receipts=0s")
            resume(second)
        resume(first)
    assert [cat(anyone, "notes", run).stdout for run in (first_run, second_run)] == ["first", "second"]
    anyone.run(code="assert os.listdir() == []")


def test_each_reply_names_the_files_that_its_command_changed(anyone):
    with connect(anyone, "--out=./results") as client:
        answer = client.ask("tools/call", name="run_shell", arguments={"command": "echo a >a; echo b >b"})
        assert answer["structuredContent"]["work_files"] == [{"path": name, "bytes": 2} for name in "ab"]
        assert '"a", "b"' in answer["content"][0]["text"]
        assert client.python("open('a').read(); open('results/c', 'w').close()")["work_files"] == []
        assert client.python("open('b', 'a').write('more'); 1 / 0")["work_files"] == [
            {"path": "b", "bytes": 6}
        ]
        assert client.call("run_shell", command="rm a")["work_files"] == []
        listed = client.call("list_outputs")
        assert listed["work_files"] == [{"path": "b", "bytes": 6}] and len(listed["objects"]) == 1
        assert client.call("read_output", url="b")["text"] == "b\nmore"
        assert client.call("read_output", url="./b", offset=2)["text"] == "more"
        here = client.call("run_shell", command="pwd")["stdout"].strip()
        assert client.call("read_output", url=f"{here}/b").get("text") == "b\nmore"
        assert client.call("read_output", url="results/c")["bytes"] == 0
        assert client.call("read_output", url="a")["failure"]["kind"] == "not-found"
        assert " b\n" in client.close()[1]
    assert named(anyone.receipt) == {"b": True} and anyone.files("results") == {"c": b""}


def test_work_files_are_back_after_a_reconnect(anyone):
    with connect(anyone, "--conversation=chat") as client:
        client.call("run_shell", command="mkdir d; echo 1 >d/log; echo 1 >gone; truncate -s 1T big")
        client.call("run_shell", command="echo 'echo ran' >tool; chmod +x tool")
        client.close()
    assert cat(anyone, "d/log", "chat").stdout == "1\n"
    with connect(anyone, "--conversation=chat") as client:
        reply = client.call("run_shell", command="echo 2 >>d/log; rm gone; ./tool")
        assert reply["work_files"] == [{"path": "d/log", "bytes": 4}]
        assert "the work file big was not kept" in reply["notices"]
        client.close()
    assert named(anyone.receipt) == {"d/log": True, "tool": True}
    assert cat(anyone, "d/log", "chat").stdout == "1\n2\n" and reply["stdout"] == "ran\n"
    with connect(anyone, "--conversation=other") as client:
        assert client.call("run_shell", command="ls -A")["stdout"] == ""


@pytest.mark.parametrize(
    "place, path",
    [
        ("./results", "results"),
        ("results/", "results"),
        ("./reports/2026/daily", "reports/2026/daily"),
        ("./results::s3://other/name/", "results"),
        ("./real/../results", "results"),
        ("CWD/results", "results"),
        ("./link", "link"),
        ("./link/below", "link/below"),
    ],
)
def test_a_local_output_is_at_its_relative_path(anyone, place, path):
    anyone.write("real/.keep")
    (anyone.cwd / "link").symlink_to("real")
    script = f"echo a >{path}/a.csv; mkdir {path}/d; echo b >{path}/d/b; echo c >/out/c; echo d >beside"
    anyone.run("--out=" + place.replace("CWD", str(anyone.cwd)), command=sh(script))
    released = anyone.files(path)
    released.pop(".keep", None)
    assert released == {"a.csv": b"a\n", "d/b": b"b\n", "c": b"c\n"}
    assert named(anyone.receipt) == {"beside": True}


def test_every_local_output_has_its_path_and_its_run_id(diode, bucket):
    script = "echo a >/out/a; cd runs/*/; echo b >b; cd ../..; echo c >more/c; echo d >runs/d"
    diode.run(f"--out={bucket}/out/", "--out=./runs/{run}", "--out=./more", command=sh(script))
    assert diode.files(".") == {f"runs/{diode.receipt['run']}/b": b"b\n", "more/c": b"c\n"}
    assert bucket.contents() == {"out/a": b"a\n"} and named(diode.receipt) == {"runs/d": True}


def test_an_output_outside_the_current_folder_has_no_relative_path(diode):
    diode.run("--out=../elsewhere", command=sh("ls -A; mkdir elsewhere; echo a >elsewhere/a"))
    assert named(diode.receipt) == {"elsewhere/a": True} and not diode.files("../elsewhere")


def test_the_folder_of_an_output_can_be_made_again(anyone):
    code = """
        import shutil
        shutil.rmtree("results")
        os.mkdir("staging")
        open("staging/a", "w").write("a")
        os.rename("staging", "results")
    """
    anyone.run("--out=./results", code=code)
    assert anyone.files("results") == {"a": b"a"} and anyone.receipt["work_files"] == []


@pytest.mark.parametrize("swap", ["ln -s {private} results", "echo data >results"])
def test_what_takes_the_place_of_an_outputs_folder_is_not_released(anyone, swap):
    secret = anyone.write("private/secret", marker())
    script = "rmdir results; " + swap.format(private=secret.parent)
    anyone.run("--out=./results", command=sh(script), status=123)
    assert anyone.receipt["outputs"] == [] and not anyone.files("results")


def test_two_files_for_one_name_hold_the_run(diode):
    done = diode.run("--out=./results", command=sh("echo 1 >/out/a; echo 2 >results/a"), status=123)
    assert "results/a" in done.stderr and "same URL" in done.stderr and not diode.files("results")


def test_a_file_can_be_copied_from_the_relative_path_to_out(diode):
    diode.run("--out=./results", command=sh("echo 1 >results/a; cp results/a /out/a"))
    assert diode.files("results") == {"a": b"1\n"}


def test_files_at_the_relative_path_meet_the_rules(diode):
    diode.write("c.toml", '[[output]]\nto = "./results"\nallow = [{name = "*.csv"}]')
    diode.run("--config=c.toml", command=sh("echo a >results/a.csv; echo b >results/b"), status=123)
    assert [one["url"] for one in diode.receipt["violations"]] == ["s3://results/b"]


def test_an_append_to_an_earlier_result_does_not_replace_it(diode):
    diode.run("--out=./results", command=sh("echo 1 >>results/log"))
    diode.run("--out=./results", command=sh("echo 2 >>results/log"), status=123)
    assert diode.files("results") == {"log": b"1\n"}


OLD = {"a": b"a\n", "d/b": b"b\n", "d/e/c": b"c\n"}
MAPPED = "import numpy; m = numpy.memmap('a', mode='r+'); m[0] = 65; m.flush()"
EDITS = {
    "read": ("cat a d/b d/e/c", OLD),
    "touch": ("touch a; chmod 600 d/b", OLD),
    "edit": ("sed -i s/a/A/ a; echo n >new", {**OLD, "a": b"A\n", "new": b"n\n"}),
    "append": ("echo more >>d/b", {**OLD, "d/b": b"b\nmore\n"}),
    "rename": ("mv d f; mv a f/b", {"f/b": b"a\n", "f/e/c": b"c\n"}),
    "remove": ("rm a", {"d/b": b"b\n", "d/e/c": b"c\n"}),
    "rmtree": ("rm -r d", {"a": b"a\n"}),
    "mmap": (shlex.join([sys.executable, "-c", MAPPED]), {**OLD, "a": b"A\n"}),
}


@pytest.mark.parametrize("path", ["/out", "lake"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_updated_folder_is_there_as_files(diode, path, edit):
    for name, body in OLD.items():
        diode.write(f"lake/{name}", body)
    script, expected = EDITS[edit]
    diode.write("job.sh", f"cd {path}; {script}")
    # Python as the command brings numpy into the sandbox.
    code = "import subprocess, sys; subprocess.check_call(['sh', '-e', sys.argv[1]])"
    diode.run("--update=./lake", command=[sys.executable, "-c", code, "job.sh"])
    assert diode.files("lake") == expected and diode.receipt["work_files"] == []
    assert {one["url"][10:] for one in diode.receipt["deletes"]} == OLD.keys() - expected.keys()


def test_an_updated_bucket_is_in_out_and_only_the_difference_is_sent(anyone, bucket, proxy):
    for name, body in OLD.items():
        bucket.put(f"lake/{name}", body)
    anyone.run(f"--update={bucket}/lake/", command=sh("cd /out; echo more >>a; rm d/b; cp d/e/c new"))
    assert bucket.contents() == {"lake/a": b"a\nmore\n", "lake/d/e/c": b"c\n", "lake/new": b"c\n"}
    assert {one.key for one in proxy.take() if one.method == "PUT"} == {"lake/a", "lake/new"}


def test_an_update_beside_an_output_is_in_out_under_its_url(anyone, bucket):
    bucket.put("lake/a", b"a\n")
    script = f"echo more >>/out/{bucket.name}/lake/a; echo r >/out/r"
    anyone.run("--out=./results", f"--update={bucket}/lake/", command=sh(script))
    assert bucket.contents() == {"lake/a": b"a\nmore\n"} and anyone.files("results") == {"r": b"r\n"}


def test_removing_the_whole_of_an_updated_folder_deletes_its_files(anyone):
    for name, body in OLD.items():
        anyone.write(f"lake/{name}", body)
    anyone.run("--update=./lake", command=sh("rm -r lake; mkdir lake; echo n >lake/new"))
    assert anyone.files("lake") == {"new": b"n\n"}


def test_a_file_of_an_update_that_the_command_names_is_the_same_file(diode):
    diode.write("lake/a", "a\n")
    diode.run("--update=./lake", command=[*sh('echo more >>"$0"'), "lake/a"])
    assert diode.files("lake") == {"a": b"a\nmore\n"}


@pytest.mark.parametrize(
    "code",
    [
        "open('/out/a', 'a').write('1'); open('lake/a', 'a').write('2')",
        "put('lake/a', b'new'); open('lake/a', 'a').write('1')",
        "open('lake/a', 'a').write('1'); put('lake/a', b'new')",
        "os.remove('lake/a'); os.symlink('b', 'lake/a')",
    ],
)
def test_a_change_that_cannot_be_applied_holds_an_update(diode, code):
    diode.write("lake/a", "old")
    assert "lake/a" in diode.run("--update=./lake", code=code, status=123).stderr
    assert diode.files("lake") == {"a": b"old"}


def test_a_change_by_url_is_not_undone_by_the_untouched_file(diode):
    diode.write("lake/a", "old"), diode.write("lake/b", "old")
    diode.run("--update=./lake", code="put('lake/a', b'new'); s3('DELETE', 'lake/b')")
    assert diode.files("lake") == {"a": b"new"}


def test_a_place_too_large_to_show_is_never_taken_for_empty(diode):
    before = {"big": bytes(600_000), "log": b"1\n"}
    for name, body in before.items():
        diode.write(f"lake/{name}", body)
    flags = ["--update=./lake", "--max-work-size=1MiB"]
    assert "--max-work-size" in diode.run(*flags, code="os.listdir('lake')", status=1).stderr
    for name in "log", "new":
        diode.run(*flags, code=f"open('/out/{name}', 'a').write('2')", status=123)
    assert diode.files("lake") == before
    # Code that lists /out would find nothing and succeed, so even a released run has to say so.
    done = diode.run(*flags, code="put('lake/log', s3('GET', 'lake/log').body + b'2')")
    assert diode.files("lake") == {**before, "log": b"1\n2"} and diode.receipt["work_files"] == []
    assert "--max-work-size" in done.stderr


def test_a_folder_marker_does_not_keep_a_place_from_being_shown(diode, bucket):
    for key, body in {"lake/": b"", "lake/d/": b"", "lake/d/a": b"a\n"}.items():
        bucket.put(key, body)
    diode.run(f"--update={bucket}/lake/", command=sh("echo more >>/out/d/a"))
    assert bucket.contents()["lake/d/a"] == b"a\nmore\n" and diode.receipt["deletes"] == []


@pytest.mark.parametrize("path", ["/out", "results"])
def test_a_full_folder_holds_a_run_whose_command_ignores_the_error(anyone, path):
    flags = ["--out=./results", "--max-work-size=1MiB"]
    done = anyone.run(*flags, command=sh(f"head -c 2000000 /dev/zero >{path}/a || true"), status=123)
    assert anyone.receipt["reason"] == "cut-short" and "cut short" in done.stderr
    anyone("runs", "release", anyone.receipt["run"], status=123)
    assert not anyone.files("results")
    # The control: a file that only nearly fills the folder is whole.
    anyone.run(*flags, command=sh(f"head -c 1000000 /dev/zero >{path}/a"))
    assert anyone.files("results") == {"a": bytes(1000000)}
