"""What only `--isolation gvisor` does. The other files here run their tests on both back ends."""

import contextlib
import json
import os
import platform
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import s3diode
from support import PYTHON, RUNSC, descendants, is_alive, marker, wait_until
from support.bare import connect
from support.diode import python, resume
from support.images import Image, file, layer, link, python_layer, shell_layer

pytestmark = pytest.mark.skipif(not RUNSC.exists(), reason="runsc is not installed")

GVISOR = "--isolation=gvisor"


@pytest.fixture
def sandbox(diode, monkeypatch):
    for name, value in {**diode.env, "S3DIODE_BINARY": diode.binary}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(diode.cwd)
    return lambda **options: s3diode.Sandbox(**{"isolation": "gvisor", "python": PYTHON, **options})


def test_another_kernel_answers_and_the_receipt_says_so(anyone):
    assert anyone.run(GVISOR, command=["uname", "-r"]).stdout != platform.release() + "\n"
    assert anyone.receipt["isolation"] == "gvisor"
    assert "gVisor" in anyone("runs", "show", "last").stdout
    assert anyone.run(command=["uname", "-r"]).stdout == platform.release() + "\n"
    assert anyone.receipt["isolation"] == "bubblewrap"


def test_no_process_of_the_host_runs_the_codes_program(diode):
    def programs(*flags):
        with diode.paused(*flags, code="pause()") as run:
            paths = [f"/proc/{pid}/exe" for pid in descendants(run.pid)]
            return {os.readlink(path) for path in paths if os.path.exists(path)}

    assert not any("python" in program for program in programs(GVISOR))
    assert any("python" in program for program in programs())


def test_the_configuration_can_ask_for_it(diode):
    diode.write("s3diode.toml", 'isolation = "gVisor"')
    diode.run("--config=s3diode.toml")
    assert diode.receipt["isolation"] == "gvisor"
    assert "use one of: bubblewrap, gvisor" in diode.run("--isolation=docker", status=125).stderr


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "S3DIODE_RUNSC"),
        ("exit 0", "gVisor did not start"),
        ("echo flag provided but not defined: -host-uds >&2; exit 2", "20240729 or later"),
    ],
)
def test_asking_for_it_never_falls_back(anyone, bucket, proxy, script, cause):
    bucket.put("in/a", b"input")
    fake = anyone.cwd / "runsc"
    if script:
        anyone.write("runsc", f"#!/bin/sh\n{script}\n", 0o755)
    anyone.env["S3DIODE_RUNSC"] = str(fake)
    done = anyone.run(GVISOR, f"--in={bucket}/in/", command=["echo", "ran"], status=125)
    assert done.stdout == "" and cause in done.stderr
    assert proxy.requests == []

    [check] = [check for check in anyone.json("doctor", status=None)["checks"] if check["name"] == "gvisor"]
    assert check["status"] == "warning" and check["help"]


def test_doctor_reports_it(anyone):
    [check] = [check for check in anyone.json("doctor", status=None)["checks"] if check["name"] == "gvisor"]
    assert check["status"] == "ok" and "runsc version" in check["detail"]


def test_the_code_cannot_reach_runsc_or_inits_sockets(anyone):
    code = """
        print(os.listdir("/.s3diode/gvisor"))
        for number in os.listdir("/proc/1/fd"):
            path = f"/proc/1/fd/{number}"
            try:
                opened = os.open(path, os.O_RDWR | os.O_NONBLOCK)
            except OSError:
                continue
            import stat
            assert not stat.S_ISSOCK(os.fstat(opened).st_mode), path
    """
    assert anyone.run(GVISOR, code=code).stdout == "[]\n"


def test_output_is_whole_and_in_order_however_slowly_it_is_read(diode):
    code = """
        for number in range(40):
            print(str(number) * 100_000, file=(sys.stdout, sys.stderr)[number % 2])
        os.system("echo last > /dev/stdout")
    """
    expected = "".join(str(number) * 100_000 + "\n" for number in range(40)) + "last\n"
    assert diode.run(GVISOR, "--quiet", code=code, stderr=subprocess.STDOUT).stdout == expected


def test_large_bodies_pass_the_relay_whole_in_both_directions(diode):
    code = """
        import concurrent.futures, random
        def there_and_back(number):
            body = random.Random(number).randbytes(3_000_000)
            put(f"results/{number}", body)
            assert s3("GET", f"results/{number}").body == body
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            list(pool.map(there_and_back, range(16)))
    """
    diode.run(GVISOR, "--out=results", code=code)
    assert [len(body) for body in diode.files("results").values()] == [3_000_000] * 16


def test_threads_count_towards_the_limit_on_processes(diode):
    code = """
        import threading, time
        for _ in range(int(sys.argv[1])):
            threading.Thread(target=time.sleep, args=(int(sys.argv[2]),)).start()
    """
    diode.run(GVISOR, "--max-processes=20", command=[*python(code), "19", "1"])
    done = diode.run(GVISOR, "--max-processes=20", command=[*python(code), "20", "60"], status=137)
    assert "--max-processes" in done.stderr


def test_memory_that_no_process_maps_counts_too(diode):
    code = """
        import mmap, time
        shared = mmap.mmap(-1, 400 << 20)
        for start in range(0, len(shared), 1 << 20):
            shared[start : start + (1 << 20)] = bytes([1]) * (1 << 20)
            shared.madvise(mmap.MADV_DONTNEED, start, 1 << 20)
        time.sleep(60)
    """
    assert "--max-memory" in diode.run(GVISOR, "--max-memory=200MiB", code=code, status=137).stderr


def test_the_code_cannot_stop_init_by_a_descriptors_signal(diode):
    code = """
        import fcntl, signal, threading, time
        reader, writer = os.pipe()
        fcntl.fcntl(reader, fcntl.F_SETOWN, 1)
        try:
            fcntl.fcntl(reader, fcntl.F_SETSIG, signal.SIGSTOP)
            fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
        except PermissionError:
            print("refused")
        os.write(writer, b"x")
        for _ in range(60):
            threading.Thread(target=time.sleep, args=(60,)).start()
    """
    done = diode.run(GVISOR, "--max-processes=20", code=code, status=137)
    assert done.stdout == "refused\n" and "--max-processes" in done.stderr


@pytest.mark.parametrize(
    ("entries", "shown"),
    [
        ([file("zone", "TZif"), link("etc/localtime", "/zone")], "4"),
        ([file("etc/localtime", "x" * (2 << 20))], "none"),
        ([file("big", "x" * (2 << 20)), link("etc/localtime", "../big")], "none"),
    ],
)
def test_runsc_gets_no_large_time_zone_from_an_image(diode, entries, shown):
    Image(python_layer(), layer(*entries)).layout(diode.cwd / "image")
    code = (
        "import os; path = '/etc/localtime'; print(os.path.getsize(path) if os.path.exists(path) else 'none')"
    )
    size = ["python3", "-c", code]
    assert diode.run(GVISOR, "--image=./image", command=size).stdout == shown + "\n"
    assert diode.run("--image=./image", command=size).stdout != "none\n"


def test_no_output_may_hold_runsc(diode):
    (diode.cwd / "tools").mkdir()
    diode.env["S3DIODE_RUNSC"] = str(diode.write("tools/runsc", mode=0o755))
    assert "a program that runs on the host" in diode.run("--out=./tools", status=125).stderr


def test_a_file_that_a_killed_process_was_writing_is_not_released(diode):
    script = "cd results; echo whole > whole; (echo half; sleep 60) > half & sleep 0.3"
    diode.run(GVISOR, "--out=results", command=["sh", "-c", script], status=123)
    cut_short = {output["url"]: output.get("cut_short", False) for output in diode.receipt["outputs"]}
    assert cut_short == {"s3://results/half": True, "s3://results/whole": False}


def test_a_conversation_keeps_its_variables_and_survives_its_limits(diode, sandbox):
    diode.write("data/a", "input")
    with sandbox(inputs="./data", outputs="./results", limits={"max_memory": "400MiB"}) as box:
        box.run_python("kept = open('/in/data/a').read()").check()
        assert box.run_python("print('x' * 5); kept").stdout == "xxxxx\n"
        assert box.run_shell("echo out; echo err >&2; exit 3").exit_code == 3
        assert box.run_python("import time; time.sleep(60)", timeout=1).timed_out
        assert box.run_python("kept").value == "'input'"
        assert box.run_python("held = [b'x' * (1 << 20) + b'y' * n for n in range(2000)]").variables_lost
        box.run_shell("echo done > results/b").check()
    assert diode.files("results") == {"b": b"done\n"}


def guest_memory(process):
    """The id of the process that is gVisor's kernel, and that process's link to the guest's memory."""
    for pid in descendants(process.pid):
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"runsc-sandbox"):
                for path in Path(f"/proc/{pid}/fd").iterdir():
                    if os.readlink(path).startswith("/memfd:runsc-memory"):
                        return pid, path
    raise AssertionError("the run has no guest")


@pytest.mark.slow
def test_a_guest_that_stops_its_heartbeat_is_ended(diode):
    """The test suspends gVisor's kernel, since the code has no known way to stop the guest's init.

    The control is a run that began earlier, is just as idle, and outlives the wait.
    """
    with (
        diode.paused(GVISOR, code="pause(); print('alive')") as control,
        diode.paused(GVISOR, "--out=results", code="put('results/a'); pause()") as job,
        connect(diode, GVISOR) as client,
    ):
        assert client.python("1")["ok"]
        kernels = [guest_memory(process)[0] for process in (job, client.process)]
        for pid in kernels:
            os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: not any(map(is_alive, kernels)))

        _, said = job.communicate(timeout=60)
        assert job.returncode == 125 and "no longer being counted" in said
        answer = client.ask("tools/call", name="run_python", arguments={"code": "1"})
        assert "the sandbox has ended" in json.dumps(answer)
        assert resume(control) == "alive\n"
    assert diode.files("results") == {}


def test_a_conversation_ends_if_a_kill_does_not_free_its_memory(diode):
    """The test itself takes pages in the guest's memory, which no kill inside the guest gives back."""
    with connect(diode, GVISOR, "--max-memory=200MiB", "--out=results") as client:
        # The control: where the kill helps, the conversation goes on.
        assert client.python("import time; held = b'x' * (300 << 20); time.sleep(60)")["variables_lost"]
        assert client.python("open('/out/a', 'w').write('kept')")["ok"]

        kernel, memory = guest_memory(client.process)
        with open(memory, "r+b") as pages:
            os.posix_fallocate(pages.fileno(), 400 << 20, 220 << 20)
        wait_until(lambda: not is_alive(kernel))
        answer = client.ask("tools/call", name="run_python", arguments={"code": "1"})
        assert "the sandbox has ended" in json.dumps(answer)
        client.close(125)
    assert diode.files("results") == {}
    diode("runs", "release", "last")
    assert diode.files("results") == {"a": b"kept"}


def test_a_named_conversation_keeps_its_isolation(sandbox):
    with sandbox(conversation="chat") as box:
        box.run_python("1").check()
    with pytest.raises(s3diode.StartError, match="began with other isolation"):
        with sandbox(conversation="chat", isolation="bubblewrap") as box:
            box.run_python("1")


def test_it_runs_an_image_and_refuses_a_runsc_that_the_image_would_load(anyone):
    note = marker()
    Image(shell_layer(), python_layer()).layout(anyone.cwd / "image")
    flags = [GVISOR, "--image=./image", "--out=results"]
    code = f"import json, os; open('results/a', 'w').write('{note}'); print(json.dumps(os.uname().release))"
    done = anyone.run(*flags, command=["python3", "-c", code])
    assert json.loads(done.stdout) != platform.release()
    assert anyone.files("results") == {"a": note.encode()}

    anyone.env["S3DIODE_RUNSC"] = shutil.copy("/usr/bin/true", anyone.cwd / "runsc")
    assert "not a static program" in anyone.run(*flags, command=["python3"], status=125).stderr


def test_two_live_runs_share_no_futex(diode):
    futex = """
        import ctypes, mmap, platform, threading, time
        libc = ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_void_p
        path = next(line.split()[-1] for line in open("/proc/self/maps") if "/libc." in line)
        page = libc.mmap(None, 4096, mmap.PROT_READ, mmap.MAP_SHARED, os.open(path, os.O_RDONLY), 0)
        word = ctypes.c_int.from_address(page + 64)
        def futex(operation, value):
            number = {"x86_64": 202, "aarch64": 98}[platform.machine()]
            return libc.syscall(number, ctypes.byref(word), operation, value, None)
    """
    wait = "threading.Thread(target=futex, args=(0, word.value), daemon=True).start(); pause()"
    wake = "print(any(futex(1, 1) > 0 or time.sleep(0.05) for _ in range(40)))"

    def wakes(*flags):
        with diode.paused(*flags, code=f"{futex}\n        {wait}"):
            return diode.run(*flags, code=f"{futex}\n        {wake}").stdout

    assert wakes(GVISOR) == "False\n"
    assert wakes() == "True\n"
