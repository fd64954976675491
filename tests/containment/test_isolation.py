"""What the sandbox closes. Each control is the same code with less around it."""

import ctypes
import os
import platform
import pty
import socket

import pytest
from support import PYTHON, ROOT, marker
from support.diode import python

pytestmark = pytest.mark.both_backends

WITHOUT_LANDLOCK = [PYTHON, "-c", (ROOT / "tests/support/without_landlock.py").read_text()]
HAS_LANDLOCK = ctypes.CDLL(None).syscall(444, 0, 0, 1) >= 2
# What a read-only mount does by itself.
READ_ONLY = ["bwrap", "--unshare-net", "--unshare-user", "--ro-bind", "/", "/"]


def attempt(statement):
    return f"""
        import socket
        try:
            {statement}
            print("open")
        except OSError:
            print("closed")
    """


def test_only_the_gateway_is_on_the_network(anyone):
    code = "import socket; print([name for _, name in socket.if_nameindex()], s3('GET', '').status)"
    assert anyone.run(code=code).stdout == "['lo'] 200\n"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind("\0" + marker())
        abstract.listen()
        for statement in (
            f"socket.create_connection({tcp.getsockname()})",
            f"socket.socket(socket.AF_UNIX).connect({abstract.getsockname()})",
        ):
            assert anyone.run(code=attempt(statement)).stdout == "closed\n"
            assert anyone.host(*python(attempt(statement))).stdout == "open\n"


def test_the_gateway_has_no_port_on_the_host(diode):
    with diode.paused(code="pause()") as process:
        sockets = {os.readlink(entry) for entry in os.scandir(f"/proc/{process.pid}/fd")}
        with socket.create_server(("127.0.0.1", 0)) as control, open("/proc/net/tcp") as table:
            on_host = {f"socket:[{line.split()[9]}]" for line in table}
            assert os.readlink(f"/proc/self/fd/{control.fileno()}") in on_host
    assert not sockets & on_host


@pytest.mark.parametrize("landlock", [True, False])
@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
def test_a_socket_in_a_mount_is_closed(anyone, kind, landlock):
    path = str(anyone.write("mounted/file").with_name("socket"))
    anyone.wrapper = [] if landlock else WITHOUT_LANDLOCK
    statements = [f"socket.socket(socket.AF_UNIX, {kind.value}).connect('{path}')"]
    if kind == socket.SOCK_DGRAM:
        statements.append(f"socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0].sendto(b'x', '{path}')")
    with socket.socket(socket.AF_UNIX, kind) as server:
        server.bind(path)
        os.chmod(path, 0o777)
        if kind == socket.SOCK_STREAM:
            server.listen()
        for statement in statements:
            code = f"\n        assert os.path.exists('{path}'){attempt(statement)}"
            assert anyone.run("--mount", "mounted", code=code).stdout == "closed\n"
            assert anyone.host(*READ_ONLY, *python(code)).stdout == "open\n"


@pytest.mark.parametrize("landlock", [True, False])
def test_a_fifo_in_a_mount_is_closed(anyone, landlock):
    path = anyone.write("mounted/file").with_name("fifo")
    os.mkfifo(path)
    path.chmod(0o666)
    anyone.wrapper = [] if landlock else WITHOUT_LANDLOCK
    code = attempt(f"os.write(os.open('{path}', os.O_WRONLY), b'x')")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as reader:
        if (landlock and HAS_LANDLOCK) or anyone.backend == "gvisor":
            assert anyone.run("--mount", "mounted", code=code).stdout == "closed\n"
        else:
            assert "is a FIFO" in anyone.run("--mount", "mounted", code=code, status=125).stderr
        assert reader.read() == b""
        anyone.host(*READ_ONLY, *python(code))
        assert reader.read() == b"x"


def test_only_the_work_folders_can_be_written(anyone):
    mounted, copied = anyone.write("mounted/file", "host"), anyone.write("copied", "host")
    code = f"""
        for path in ["copied", "new", "/tmp/new", os.path.expanduser("~/new"), "/dev/shm/new", "/dev/null",
                     "mounted/file", "{mounted}", "{mounted}2", "/usr/new", "/etc/passwd", "/new", "/dev/new",
                     "/proc/sys/kernel/hostname"]:
            try:
                open(path, "w").close()
                print(os.path.basename(path), end=" ")
            except OSError:
                print("-", end=" ")
    """
    done = anyone.run("--mount", "mounted", command=[*python(code), "copied"])
    assert done.stdout.split() == ["copied", "new", "new", "new", "new", "null", *"--------"]
    assert mounted.read_text() == copied.read_text() == "host"
    assert anyone.host(*python(attempt(f"open('{mounted}', 'w')"))).stdout == "open\n"


def test_risky_system_calls_are_refused(anyone):
    keyctl = {"x86_64": 250, "aarch64": 219}[platform.machine()]
    # Each call is malformed or local, so the kernel answers with anything but EPERM if it is reached.
    code = f"""
        import ctypes, errno, socket
        libc = ctypes.CDLL(None, use_errno=True)
        for call in [lambda: libc.socket(socket.AF_VSOCK, 9, 0),
                     lambda: libc.socket(socket.AF_NETLINK, 9, 15),
                     lambda: libc.syscall(426, -1, 0, 0, 0, 0, 0),
                     lambda: libc.syscall({keyctl}, -1),
                     lambda: libc.unshare(-1)]:
            print(call() == -1 and ctypes.get_errno() == errno.EPERM)
    """
    assert anyone.run(code=code).stdout.split() == ["True"] * 5
    assert anyone.host(*python(code)).stdout.split() == ["False"] * 5


def test_a_call_through_a_foreign_abi_kills_the_process(diode):
    if platform.machine() != "x86_64":
        pytest.skip("these are x86-64's foreign ABIs")
    x32_getpid = "import ctypes; ctypes.CDLL(None).syscall(1 << 30 | 39)"
    i386_getpid = """
        import ctypes, mmap
        page = mmap.mmap(-1, 4096, prot=7)
        page.write(bytes.fromhex("b814000000 cd80 c3"))  # mov eax, 20; int 0x80; ret
        ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(page)))()
    """
    for code in (x32_getpid, i386_getpid):
        if diode.host(*python(code), status=None).returncode:
            pytest.skip("this kernel refuses the ABI by itself, so there is no control")
        assert diode.run(code=code, status=None).returncode == 128 + 31


def test_the_code_has_no_privileges_terminal_or_inherited_descriptors(anyone):
    code = """
        import ctypes
        status = dict(line.split(":") for line in open("/proc/self/status"))
        no_new_privileges = ctypes.CDLL(None).prctl(39, 0, 0, 0, 0)
        print(int(status["CapEff"], 16) + int(status["CapBnd"], 16) == 0, no_new_privileges == 1)
        print(len(os.listdir("/proc/self/fd")) == 4, not os.isatty(0))
        print(len([name for name in os.listdir("/proc") if name.isdigit()]) == 2)
        print(open("/proc/self/stat").read().rpartition(")")[2].split()[4] == "0")
    """
    anyone.wrapper = ["setsid", "--ctty", "--wait"]
    ours, theirs = pty.openpty()
    with open(ours, "rb"), open(theirs, "rb") as terminal, open(anyone.write("secret")) as secret:
        options = {"stdin": terminal, "pass_fds": [secret.fileno()]}
        assert anyone.run(code=code, **options).stdout.split() == ["True"] * 6
        assert anyone.host(*anyone.wrapper, *python(code), **options).stdout.split() == ["False"] * 6


def test_a_mount_that_would_undo_a_promise_is_refused(anyone):
    anyone.write("../home/.aws/credentials")
    anyone.write("project/results/old")
    os.mkfifo(anyone.cwd / "fifo")
    (anyone.cwd / "link").symlink_to(anyone.home)
    for path, cause in [
        (anyone.home, "the home folder"),
        ("link", "the home folder"),
        ("/", "the home folder"),
        (anyone.home / ".aws/credentials", "credentials"),
        (anyone.own / "state/runs", "state"),
        (anyone.own / "cache", "cache"),
        ("project", "an output"),
        ("fifo", "a way out"),
        ("/proc/self/environ", "proc mount"),
        ("missing", "No such file"),
    ]:
        done = anyone.run("--mount", path, "--out", "project/results/{run}", status=125)
        assert cause in done.stderr and "  help: " in done.stderr


def test_only_the_named_files_of_the_current_folder_are_copied(anyone):
    for name in ("job.py", "conf/a.toml", "unnamed", "../home/private"):
        anyone.write(name, "import glob; print(sorted(glob.glob('**', recursive=True)))")
    (anyone.cwd / "link").symlink_to(anyone.home / "private")
    command = [PYTHON, "job.py", "--config=conf/a.toml", "link", "../home/private", anyone.home / "private"]
    done = anyone.run(command=command)
    assert done.stdout == "['conf', 'conf/a.toml', 'job.py']\n"
    assert "link is not copied" in done.stderr


def test_variables_go_in_only_when_asked_for(diode):
    diode.env.update(PASSED="from the host", KEPT="out")
    code = "print([os.getenv(name) for name in ('PASSED', 'SET', 'KEPT')])"
    assert (
        diode.run("--env", "PASSED", "--env", "SET=a=b", code=code).stdout
        == "['from the host', 'a=b', None]\n"
    )
    assert "never go into" in diode.run("--env", "AWS_SECRET_ACCESS_KEY", status=125).stderr
    assert "is not set" in diode.run("--env", "UNSET", status=125).stderr


def test_the_code_cannot_choose_its_own_mounts(anyone):
    private = anyone.write("../home/private/bin/python", "#!/bin/sh\n# secret", 0o755).parents[1]
    anyone.write("../home/private/pyvenv.cfg", "secret")
    read = f"cat {private}/bin/python {private}/pyvenv.cfg"
    for line in (f"/usr/bin/env -S -u {private} sh", f"/usr/bin/env -S -u {private}/bin/python sh"):
        anyone.write("job", f"#!{line}\n{read}", 0o755)
        assert "secret" not in anyone.run(command=["./job"], status=1).stdout
        assert anyone.receipt["mounts"] == []
    assert "secret" in anyone.host("./job").stdout

    anyone.write("src/pyvenv.cfg", f"home = {private}/bin")
    anyone.write("src/bin/other")
    (anyone.cwd / "src/share").symlink_to(private)
    (anyone.cwd / "src/bin/python").symlink_to(private / "bin/python")
    assert "secret" not in anyone.run("--mount=src", command=["sh", "-c", read], status=1).stdout
    assert anyone.receipt["mounts"] == [str(anyone.cwd / "src")]


def test_no_name_is_looked_up_outside(anyone):
    with socket.socket(type=socket.SOCK_DGRAM) as resolver:
        resolver.bind(("127.0.0.1", 0))
        resolver.setblocking(False)
        code = f"""
            import socket
            socket.socket(type=socket.SOCK_DGRAM).sendto(b"query", {resolver.getsockname()})
            print("nameserver" in open("/etc/resolv.conf").read(), os.path.exists("/run"))
            print(*(line for line in open("/etc/nsswitch.conf") if line.startswith("hosts")), end="")
        """
        assert anyone.run(code=code).stdout == "False False\nhosts: files\n"
        with pytest.raises(BlockingIOError):
            resolver.recv(10)
        anyone.host(*python(code), status=None)
        assert resolver.recv(10) == b"query"
    anyone.run(command=["getent", "hosts", "marker.invalid"], status=2)


def test_the_code_cannot_stop_init_or_read_its_memory(anyone):
    code = """
        import signal, time
        for number in (signal.SIGSTOP, signal.SIGKILL):
            try:
                os.kill(os.getppid(), number)
            except PermissionError:
                pass
        time.sleep(0.2)
        try:
            open(f"/proc/{os.getppid()}/mem")
        except OSError:
            print("closed")
    """
    assert anyone.run("--timeout=60s", code=code).stdout == "closed\n"
    anyone.host("sh", "-c", '"$@"; :', "sh", *python(code), status=-9)


# gVisor shows init's environment, which is empty, and the names of its descriptors.
@pytest.mark.bubblewrap_only
def test_the_parent_process_is_closed(anyone):
    code = """
        for name in ("environ", "fd/0", "root/usr"):
            try:
                path = f"/proc/{os.getppid()}/{name}"
                print(bool(open(path).read() if name == "environ" else os.stat(path)))
            except PermissionError:
                print(False)
    """
    assert anyone.run(code=code).stdout.split() == ["False"] * 3
    assert anyone.host("sh", "-c", '"$@"; :', "sh", *python(code)).stdout.split() == ["True"] * 3


def test_no_namespace_can_be_made_inside(anyone):
    # unshare(1) asks with unshare(2), and bubblewrap with clone(2).
    for command in (["unshare", "--user", "true"], ["bwrap", "--unshare-user", "--bind", "/", "/", "true"]):
        anyone.run(command=command, status=1)
        anyone.host(*command)


def test_the_callers_terminal_cannot_be_opened(anyone):
    code = attempt("open('/dev/tty', 'w')")
    anyone.wrapper = ["setsid", "--ctty", "--wait"]
    ours, theirs = pty.openpty()
    with open(ours, "rb"), open(theirs, "rb") as terminal:
        assert anyone.run(code=code, stdin=terminal).stdout == "closed\n"
        assert anyone.host(*anyone.wrapper, *python(code), stdin=terminal).stdout == "open\n"


def test_a_project_cannot_pose_as_an_installation(anyone):
    private = anyone.write("../home/.local/lib/token", "secret", 0o755)
    anyone.write("../home/.local/bin/node")
    anyone.write(".env", "secret")
    for root in (".", "sub"):
        anyone.write(
            f"{root}/bin/job", f"#!/usr/bin/env -S -u python9 sh\ncat {private} {anyone.cwd}/.env", 0o755
        )
        (anyone.cwd / root / "bin/python9").symlink_to(private)
        assert anyone.host(f"{root}/bin/job").stdout == "secretsecret"
        for name in ("bin/node", "conda-meta/history", "pyvenv.cfg"):
            anyone.write(f"{root}/{name}", f"home = {anyone.home}/.local/bin")
            assert anyone.run(command=[f"{root}/bin/job"], status=1).stdout == ""
