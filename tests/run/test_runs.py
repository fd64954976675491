"""Held runs, `gc`, `doctor`, and what is printed."""

import json
import os
import pty
import stat

import pytest
from support.diode import python, resume


def hold(diode, code="put('results/a.txt', b'held')"):
    diode.run("--out", "results", "--hold", code=code)
    return diode.receipt["run"]


def test_a_held_run_can_be_read_and_then_released_from_anywhere(diode):
    run = hold(diode)
    assert (diode.receipt["state"], diode.receipt["reason"], diode.files("results")) == ("held", "hold", {})
    assert [(one["run"], one["state"]) for one in diode.json("runs", "list")["runs"]] == [(run, "held")]
    assert run in diode("runs", "list").stdout and "s3://results/a.txt" in diode("runs", "show", run).stdout
    for url in ("s3://results/a.txt", diode.cwd / "results/a.txt"):
        assert diode("runs", "cat", run, url).stdout == "held"
    assert "holds no" in diode("runs", "cat", run, "s3://results/b", status=125).stderr

    diode("runs", "release", run, cwd=diode.home)
    assert diode.files("results") == {"a.txt": b"held"}
    for command in (["discard", run], ["cat", run, "s3://results/a.txt"]):
        assert "is released" in diode("runs", *command, status=125).stderr


def test_a_discarded_run_keeps_its_receipt_and_nothing_else(diode):
    run = hold(diode, "put('results/a', b'con' + b'tents')")
    for _ in range(2):
        receipt = diode.json("runs", "discard", run)
        assert (receipt["state"], receipt["outputs"][0]["released"]) == ("discarded", False)
    assert "is discarded" in diode("runs", "release", run, status=123).stderr
    assert not any(b"contents" in path.read_bytes() for path in diode.own.rglob("*") if path.is_file())
    assert diode.files("results") == {}


def test_a_failed_command_is_held_with_its_status(diode):
    done = diode.run("--out", "results", code="put('results/a'); sys.exit(7)", status=7)
    assert (diode.receipt["state"], diode.receipt["exit_code"], diode.files("results")) == ("held", 7, {})
    assert f"s3diode runs release {diode.receipt['run']}" in done.stderr


def test_a_live_run_is_left_alone(diode):
    diode.write("data/a", "pinned")
    code = "put('results/a'); pause(); print(s3('GET', 'data/a').body)"
    with diode.paused("--in", "data", "--out", "results", code=code) as process:
        run = diode.receipt["run"]
        assert diode.receipt["state"] == diode.json("runs", "show", run)["state"] == "running"
        for command in ("release", "discard"):
            assert "is running" in diode("runs", command, run, status=125).stderr
        collected = diode.json("gc", "--keep-receipts", "0s")
        assert (collected["live_runs"], collected["cache"]["objects"]) == (1, 0)
        assert resume(process) == "b'pinned'\n"
    assert diode.json("gc")["cache"] == {"objects": 1, "bytes": 6, "kept_bytes": 0}


def test_gc_removes_old_receipts_and_spares_held_runs(diode):
    diode.run()
    held = hold(diode)
    assert diode.json("gc")["receipts_removed"] == 0
    assert "1 old receipt" in diode("gc", "--keep-receipts", "0s").stdout
    assert [one["run"] for one in diode.json("runs", "list")["runs"]] == [held]
    diode("runs", "release", held)
    assert diode.files("results") == {"a.txt": b"held"}


def test_a_damaged_or_newer_run_hides_no_other_and_is_not_removed(diode):
    runs = [hold(diode) for _ in range(3)]
    damaged, newer = (diode.own / "state/runs" / run / "run.json" for run in runs[:2])
    damaged.write_text("{")
    newer.write_text(json.dumps({**json.loads(newer.read_text()), "version": 99}))
    done = diode("runs", "list", status=125)
    assert runs[2] in done.stdout and "damaged" in done.stderr and "upgrade" in done.stderr
    assert diode.json("gc", "--keep-receipts", "0s")["unreadable_runs"] == 2
    assert len(list(diode.own.glob("state/runs/*/outbox"))) == 3


@pytest.mark.parametrize("run", ["20260101-000000-00000000", "../cache", ""])
def test_an_unknown_run_is_an_error(diode, run):
    for command in ("show", "release", "discard"):
        assert "s3diode runs list" in diode("runs", command, run, status=125).stderr


def test_state_and_cache_follow_xdg_and_are_private(diode):
    del diode.env["S3DIODE_HOME"]
    diode.env["XDG_CACHE_HOME"] = str(diode.home / "xdg")
    diode.write("data/a")
    diode.run("--in", "data", "--out", "results", "--hold", code="put('results/a')", umask=0)
    for root in (diode.home / ".local/state/s3diode", diode.home / "xdg/s3diode"):
        paths = [root, *root.rglob("*")]
        assert len(paths) > 5 and not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths)


def test_hostile_names_and_output_stay_text(diode):
    name = "%1B%5D0;x%07%0Aerror:%20%E2%80%AE%C2%9B"
    code = f"put('results/{name}', b'\\x1b[2J'); s3('GET', 'other/{name}'); print('\\x1b[2J')"
    done = diode.run("--out", "results", "--hold", code=code)
    run, url = diode.receipt["run"], diode.receipt["outputs"][0]["url"]
    assert url == "s3://results/\x1b]0;x\x07\nerror: \u202e\x9b"
    printed = [done.stderr, diode.receipt_path.read_text()]
    printed += [diode("runs", *command).stdout for command in (["list"], ["show", run])]
    for text in printed:
        assert not any(active in text for active in ("\x1b", "\x07", "\u202e", "\x9b", "\nerror:"))

    # A pipe gets the bytes as they are, and a terminal does not.
    assert done.stdout == "\x1b[2J\n" and diode("runs", "cat", run, url).stdout == "\x1b[2J"
    for arguments in (["runs", "cat", run, url], ["run", "--", *python("print('\\x1b[2J')")]):
        ours, theirs = pty.openpty()
        with open(ours, "rb", 0) as terminal, open(theirs, "wb", 0) as stdout:
            diode(*arguments, stdout=stdout)
            assert terminal.read(100).startswith(b"\\u{1b}[2J")


def test_a_reader_that_has_gone_is_no_crash(diode):
    run = hold(diode)
    for command in (["list"], ["show", run], ["cat", run, "s3://results/a.txt"]):
        gone, pipe = os.pipe()
        os.close(gone)
        with open(pipe, "wb") as stdout:
            assert diode("runs", *command, stdout=stdout).stderr == ""


def test_usage_errors_exit_125(diode):
    for flags in (["true"], ["--timeout", "soon", "--", "true"], ["--max-memory", "0", "--", "true"], ["--"]):
        assert "error: " in diode("run", *flags, status=125).stderr
    assert "--max-outbox-size" in diode("run", "--help").stdout


def test_doctor_tries_a_sandbox(anyone, proxy):
    report = anyone.json("doctor")
    assert (report["version"], report["kind"], report["ok"], proxy.requests) == (1, "doctor", True, [])
    assert {check["name"]: check["status"] for check in report["checks"]}["sandbox"] == "ok"


def test_doctor_names_the_fix_when_user_namespaces_are_blocked(anyone):
    anyone.wrapper = ["bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/"]
    anyone.wrapper += ["--uid", "1000", "--gid", "1000"]
    report = anyone.json("doctor", status=1)
    [failed] = [check for check in report["checks"] if check["status"] == "failed"]
    assert failed["name"] == "sandbox" and "user namespaces" in failed["help"]
    done = anyone.run(command=["echo", "ran"], status=125)
    assert done.stdout == "" and failed["help"] in done.stderr
