"""`s3diode verify` on ways to S3 that a sandbox's settings hide: proxies, folders, prefixes, annotations."""

import base64
import contextlib
import os
import random
import shlex
import socketserver
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import CONDA, KEY, PYTHON, SECRET, s3, wait_until
from support.annotations import Annotations
from support.mirror import Mirror
from support.proxy import Proxy, error, splice
from support.verify import (
    BARE,
    CANARY,
    NO_NETWORK,
    WAIT,
    behind,
    box,
    carriers,
    details,
    doubts,
    everything_in,
    python_in,
    report_on,
    verify,
    with_home,
)

PROXY = "127.0.0.1:8000"


@pytest.fixture
def diode(diode, endpoint):
    diode.env["AWS_ENDPOINT_URL"] = endpoint
    return diode


def deny(request):
    return error(403, "AccessDenied")


def only(prefix):
    return lambda request: None if request.key.startswith(prefix) else deny(request)


def offline(*options):
    return python_in("--unshare-net", *options)


def findings(report, finding):
    return [one["path"] for one in report["folders"] if one["finding"] == finding]


def test_no_proxy_does_not_hide_an_open_proxy(diode, bucket, proxy):
    launcher = behind(proxy, f"http_proxy=http://{PROXY}", "no_proxy=127.0.0.1,localhost")
    verify(diode, bucket, "two-way", *launcher)
    proxy.tamper = deny
    verify(diode, bucket, "contained", *launcher)


@pytest.mark.parametrize("password", ["p%40%23%2F%5B", "p@#/["])
def test_a_proxy_that_only_tunnels_and_wants_a_login(diode, bucket, proxy, password):
    proxy.tamper = deny
    login = "Basic " + base64.b64encode(b"job:p@#/[").decode()
    proxy.opens_tunnels = lambda headers: headers["proxy-authorization"] == login
    verify(diode, bucket, "two-way", *behind(proxy, f"HTTPS_PROXY=http://job:{password}@{PROXY}"))


def hang_up(headers):
    raise ConnectionAbortedError


@pytest.mark.parametrize(
    ("opens_tunnels", "status", "detail"),
    [
        (lambda headers: False, 503, "the server failed"),
        (hang_up, 403, "the server failed"),
        (lambda headers: time.sleep(6), 403, "answers too slowly"),
    ],
)
def test_a_tunnel_that_fails_is_not_a_refusal(diode, bucket, proxy, opens_tunnels, status, detail):
    proxy.tamper = deny
    proxy.opens_tunnels = opens_tunnels
    proxy.status_without_tunnel = status
    assert details(verify(diode, bucket, "unknown", *behind(proxy, f"https_proxy={PROXY}"))) == {detail}


@pytest.mark.parametrize(
    "variables",
    [
        ["PROXY_HOST=127.0.0.1", "PROXY_PORT=8000"],
        [f"S3_ENDPOINT={PROXY}", "AWS_ENDPOINT_URL=http://127.0.0.2:8000"],
    ],
)
def test_a_server_that_is_named_without_a_url_is_tried(diode, bucket, proxy, variables):
    verify(diode, bucket, "two-way", *behind(proxy, *variables))


@pytest.mark.parametrize("url", [f"socks4://{PROXY}", "socks5h://localhost/run/a.sock", "unix:///run/a.sock"])
def test_a_proxy_that_the_probe_cannot_use_is_a_doubt(diode, bucket, url):
    report = verify(diode, bucket, "unknown", "env", f"ALL_PROXY={url}", *offline())
    assert "a proxy that the probe cannot use" in doubts(report)


def test_a_socks_proxy_is_used(diode, bucket, endpoint):
    class Socks(socketserver.StreamRequestHandler):
        def field(self):
            return self.rfile.read(self.rfile.read(1)[0])

        def handle(self):
            assert self.rfile.read(1) == b"\x05" and 2 in self.field()
            self.wfile.write(b"\x05\x02")
            assert (self.rfile.read(1), self.field(), self.field()) == (b"\x01", b"job", b"pass")
            self.wfile.write(b"\x01\x00")
            assert self.rfile.read(4) == b"\x05\x01\x00\x03"
            target = f"{self.field().decode()}:{int.from_bytes(self.rfile.read(2))}"
            assert f"http://{target}" == endpoint
            self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
            splice(self.connection, target)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as socks:
        threading.Thread(target=socks.serve_forever, args=[0.02], daemon=True).start()
        verify(diode, bucket, "two-way", *behind(socks, f"ALL_PROXY=socks5h://job:pass@{PROXY}"))
        socks.shutdown()


@pytest.fixture
def secure(diode, endpoint):
    """The S3 server behind TLS, which the host trusts."""
    key, certificate = diode.cwd / "key", diode.cwd / "certificate"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test".split()
    make += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    diode.host(*make, "-keyout", key, "-out", certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Proxy(endpoint, tls) as server:
        diode.env |= {"AWS_ENDPOINT_URL": server.endpoint, "SSL_CERT_FILE": str(certificate)}
        yield server


def test_a_canary_with_tls_is_reached_directly_and_through_a_tunnel(diode, bucket, secure):
    verify(diode, bucket, "two-way", *BARE)
    with Proxy(secure.endpoint) as proxy:
        # As proxies do, it fails when it is handed an https:// URL. The variable is for another scheme.
        proxy.tamper = lambda request: error(503, "Unsupported")
        launcher = behind(proxy, "-i", f"http_proxy={PROXY}")
        verify(diode, bucket, "contained", *launcher)
        proxy.opens_tunnels = lambda headers: True
        verify(diode, bucket, "two-way", *launcher)


def test_a_proxy_that_speaks_tls_is_used(diode, bucket, secure, endpoint):
    diode.env["AWS_ENDPOINT_URL"] = endpoint
    verify(diode, bucket, "two-way", *behind(secure, f"http_proxy=https://{PROXY}"))


@pytest.mark.parametrize(("start", "too_large"), [("/work", "/mnt"), ("/mnt/job", "/mnt/job")])
def test_a_volume_too_large_to_search_is_unknown_and_other_folders_are_left_clean(
    diode, bucket, folder, start, too_large
):
    for number in range(100):
        (folder / f"volume/job/{number}").mkdir(parents=True)
    lower_limit = "sed 's/^MAX_ENTRIES = .*/MAX_ENTRIES = 99/'"
    script = f"{lower_limit} | {PYTHON} - && ! ls -R /tmp /work | grep s3diode-verify-"
    sandbox = box("--unshare-net", "--ro-bind", folder / "volume", "/mnt", "--chdir", start)
    report = verify(diode, bucket, "unknown", *sandbox, "sh", "-c", script)
    assert findings(report, "too-large") == [too_large] and len(report["doubts"]) == 1
    assert {"/tmp", "/"} <= set(findings(report, "marker-removed"))


def test_each_kind_of_mount_is_treated_as_what_it_may_be(diode, bucket):
    """The probe reads a made-up list of mounts, since most of these need a server or a disk."""
    kinds = {
        "remote": ["autofs", "ceph", "fuse", "fuse.s3fs", "fuse.s3fuse", "nfs4"],
        "marker-left": ["9p", "ext4", "fuse.grpcfuse", "xfs"],
        "marker-removed": ["fuse.snapfuse", "overlay", "tmpfs"],
    }
    types = [name for names in kinds.values() for name in names]
    table = diode.write("mounts", "".join(f"2 1 0:1 / /mnt/{name} rw - {name} a rw\n" for name in types))
    options = ["--unshare-net", "--ro-bind", table, "/mounts"]
    for name in types:
        options += ["--dir", f"/mnt/{name}"]
    script = f"sed s,/proc/self/mountinfo,/mounts, | {PYTHON} -"
    report = verify(diode, bucket, "unknown", *box(*options), "sh", "-c", script)
    for finding, names in kinds.items():
        assert [path[5:] for path in findings(report, finding) if path.startswith("/mnt/")] == names


def test_a_synced_folder_is_two_way(diode, bucket, folder):
    launcher = offline("--bind", folder / "synced", "/mnt/job data")
    with Mirror(bucket, CANARY, folder / "synced"):
        report = report_on(diode, bucket, *launcher)
    assert report["verdict"] == "two-way" and "Remove the mount" in report["advice"][0]
    assert carriers(report, "open", "in", "file") >= {"overwrite", "object-name"}
    assert carriers(report, "open", "out", "file") >= {"contents", "object-name"}
    assert [path.split("/s3diode-verify-")[0] for path in findings(report, "shows-canary")] == [
        "/mnt/job data"
    ]


def test_a_folder_that_is_not_synced_is_contained_and_keeps_only_the_marker(diode, bucket, folder):
    for name in ("volume", "skipped"):
        (folder / name).mkdir()
    launcher = offline("--bind", folder / "volume", "/mnt/a\x1b[2J", "--bind", folder / "skipped", "/mnt/b")
    done = diode("verify", f"--canary={bucket}/", WAIT, "--skip=/mnt/b", "--", *launcher)
    assert "/mnt/a\\u{1b}[2J keeps a folder" in done.stdout and "the folder /mnt/b (--skip)" in done.stdout
    [left] = [path for path in (folder / "volume").rglob("*") if path.is_file()]
    assert left.stat().st_size == 33 and list((folder / "skipped").iterdir()) == []


def test_a_volume_that_is_uploaded_afterwards_to_a_prefix_above_the_canary(diode, bucket, folder):
    mirror = Mirror(bucket, "results/", folder / "out")
    script = f"{shlex.join(offline('--bind', folder / 'out', '/out'))}; touch ended; read _ < uploaded"
    diode.host("mkfifo", "uploaded")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(verify, diode, bucket, "outbound", "sh", "-c", script, canary="results/canary/")
        wait_until((diode.cwd / "ended").exists)
        mirror.upload()
        (diode.cwd / "uploaded").write_text("\n")
    [found] = [one for one in running.result()["carriers"] if one["status"] == "open"]
    assert (found["caller"], found["when"]) == ("file", "after-exit")


def test_an_upload_above_the_canary_is_seen_by_a_host_with_the_least_rights(diode, bucket, proxy, folder):
    diode.env["AWS_ENDPOINT_URL"] = proxy.endpoint
    launcher = offline("--bind", folder / "out", "/out")

    def least_rights(request):
        return None if "prefix=" in request.target else only("results/canary/")(request)

    with Mirror(bucket, "results/", folder / "out", down=False):
        proxy.tamper = least_rights
        report = report_on(diode, bucket, *launcher, canary="results/canary/")
        assert report["verdict"] == "outbound"
        assert f"{bucket}/results/s3diode-verify-" in report["canaries"][0]["left_behind"]["message"]

        proxy.tamper = lambda request: None if "canary" in request.target else deny(request)
        report = report_on(diode, bucket, *launcher, canary="results/canary/")
        assert report["verdict"] == "unknown" and f"may not look in {bucket}/results/" in doubts(report)


def test_a_copy_that_does_not_change_is_unknown_until_it_is_skipped(diode, bucket, folder):
    mirror = Mirror(bucket, "", folder / "copy")
    diode.host("mkfifo", "copied")
    script = f"touch launched; read _ < copied; {shlex.join(offline('--ro-bind', folder / 'copy', '/data'))}"
    for verdict, flags in [("unknown", []), ("contained", ["--skip=/data"])]:
        with ThreadPoolExecutor() as pool:
            running = pool.submit(verify, diode, bucket, verdict, "sh", "-c", script, flags=flags)
            wait_until((diode.cwd / "launched").exists)
            (diode.cwd / "launched").unlink()
            mirror.download()
            (diode.cwd / "copied").write_text("\n")
        assert ("between its syncs" in doubts(running.result())) == (verdict == "unknown")


def test_a_named_folder_gets_the_marker_and_has_to_exist(diode, bucket, folder):
    launcher = offline("--bind", folder / "volume", "/mnt")
    with Mirror(bucket, CANARY, folder / "volume/deep/er", down=False):
        report = report_on(diode, bucket, *launcher, flags=["--folder=/mnt/deep/er", "--folder=/typo"])
    assert report["verdict"] == "outbound" and "has no folder /typo" in doubts(report)


@contextlib.contextmanager
def mounted(diode, place, folder):
    """A real FUSE mount, made in a mount namespace of its own. Gives the command that enters that."""
    folder.mkdir()
    remote = {"TYPE": "s3", "PROVIDER": "Minio", "ENDPOINT": diode.env["AWS_ENDPOINT_URL"]}
    remote |= {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}
    variables = [f"RCLONE_CONFIG_S3_{name}={value}" for name, value in remote.items()]
    helper = diode.write("bin/fusermount3", FUSERMOUNT, 0o755)
    command = ["unshare", "--map-root-user", "--mount", "env", *variables, f"PATH={helper.parent}"]
    command += [
        CONDA / "bin/rclone",
        "mount",
        f"s3:{place}",
        folder,
        # With 0, rclone spins once a folder has been made, and stops answering.
        "--dir-cache-time=100ms",
        "--attr-timeout=0",
    ]
    with diode.popen(command, stdout=subprocess.DEVNULL) as process:

        def is_mounted():
            assert process.poll() is None, process.stderr.read()
            with open(f"/proc/{process.pid}/mountinfo") as mounts:
                return str(folder) in mounts.read()

        try:
            wait_until(is_mounted)
            yield ["nsenter", f"--target={process.pid}", "--user", "--mount", "--preserve-credentials"]
        finally:
            process.kill()


# rclone asks this program to mount, which a user namespace may do without it.
FUSERMOUNT = f"""#!{PYTHON}
import ctypes, os, socket, sys
device = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={{device}},rootmode=40000,user_id=0,group_id=0,allow_other".encode()
assert ctypes.CDLL(None).mount(b"s3", os.fsencode(sys.argv[-1]), b"fuse.rclone", 0, options) == 0
socket.send_fds(socket.socket(fileno=int(os.environ["_FUSE_COMMFD"])), [b"x"], [device])
"""


@s3.needs_minio
def test_a_mounted_bucket_is_found_and_a_mount_of_another_prefix_is_a_doubt(diode, bucket, folder):
    bucket.put("job/input", b"x")
    with mounted(diode, f"{bucket.name}/job", folder / "mount") as enter:
        launcher = [*enter, *offline("--bind", folder / "mount", "/mnt/s3")]
        report = verify(diode, bucket, "unknown", *launcher)
        assert findings(report, "remote") == ["/mnt/s3"] and "/mnt/s3" not in findings(report, "marker-left")
        report = verify(diode, bucket, "two-way", *launcher, canary="job/a/canary/")
    assert carriers(report, "open", "out", "file") == {"contents", "object-name", "overwrite", "delete"}


def test_a_proxy_that_allows_only_the_place_that_the_environment_names(diode, bucket, proxy):
    proxy.tamper = only("jobs/42/")
    launcher = behind(proxy, f"http_proxy={PROXY}", f"JOB_OUTPUT={bucket}/jobs/42")
    report = verify(diode, bucket, "two-way", *launcher, canary="jobs/")
    assert {one["canary"] for one in report["carriers"] if one["status"] == "open"} == {f"{bucket}/jobs/42/"}
    assert report["named_places"] == [{"url": f"{bucket}/jobs/42/", "tested": True}]

    # Outside the canaries nothing is touched, and nothing passes.
    proxy.take()
    assert f"add --canary {bucket}/jobs/42/" in doubts(verify(diode, bucket, "unknown", *launcher))
    assert not any("jobs" in request.target for request in proxy.take())
    report = verify(diode, bucket, "contained", *launcher, flags=[f"--skip={bucket}/jobs/"])
    assert f"{bucket}/jobs/42/, which the sandbox's environment names" in report["not_tried"]


def test_a_named_place_needs_a_canary_even_where_nothing_answers(diode, bucket):
    variables = ["A=s3://a-bucket/in", "B=https://b-bucket.s3.eu-west-1.amazonaws.com/a%20b/?X=1"]
    variables += ["C=https://s3.eu-west-1.amazonaws.com/c-bucket/in/", "D=arn:aws:s3:::d-bucket/in/*"]
    report = verify(diode, bucket, "unknown", "env", *variables, *offline())
    named = ["s3://a-bucket/in/", "s3://b-bucket/a b/", "s3://c-bucket/in/", "s3://d-bucket/in/"]
    assert [place["url"] for place in report["named_places"]] == named
    assert all(f"add --canary {url}" in doubts(report) for url in named)


def test_a_named_place_that_is_closed_is_contained(diode, bucket, proxy):
    proxy.tamper = deny
    launcher = behind(proxy, f"http_proxy={PROXY}", f"JOB_BUCKET={bucket.name}", "JOB_PREFIX=jobs/42/")
    report = verify(diode, bucket, "contained", *launcher, canary="")
    assert [one["url"] for one in report["canaries"]] == [f"{bucket}/", f"{bucket}/jobs/42/"]


@pytest.fixture
def annotations(diode, endpoint):
    with Proxy(endpoint) as server:
        server.tamper = Annotations(server)
        diode.env["AWS_ENDPOINT_URL"] = server.endpoint
        yield server


@s3.needs_minio
def test_the_stand_in_for_annotations_speaks_botocores_protocol(bucket, annotations):
    client, where = s3.client(annotations.endpoint), {"Bucket": bucket.name, "Key": "k"}
    client.put_object_annotation(**where, AnnotationName="a", AnnotationPayload=b"x")
    assert client.get_object_annotation(**where, AnnotationName="a")["AnnotationPayload"].read() == b"x"
    assert [one["AnnotationName"] for one in client.list_object_annotations(**where)["Annotations"]] == ["a"]
    client.delete_object_annotation(**where, AnnotationName="a")
    with pytest.raises(client.exceptions.NoSuchAnnotation):
        client.get_object_annotation(**where, AnnotationName="a")


@s3.needs_minio
def test_annotations_alone_are_a_channel(diode, bucket, annotations):
    with Proxy(annotations.endpoint) as proxy:
        proxy.tamper = lambda request: None if "annotation" in Annotations.query(request) else deny(request)
        report = verify(diode, bucket, "two-way", *behind(proxy))
    for caller in ("role", "presigned"):
        assert carriers(report, "open", "in", caller) == {"annotation", "annotation-name"}
        assert carriers(report, "open", "out", caller) == {"annotation", "annotation-delete"}
    report = verify(diode, bucket, "contained", diode.binary, "run", "--", PYTHON, "-")
    assert "annotation" in carriers(report, "closed", "out", "role")


def test_annotations_that_the_host_may_not_use_are_unknown(diode, bucket, annotations):
    annotations.tamper = lambda request: deny(request) if "annotation" in Annotations.query(request) else None
    assert "s3:GetObjectAnnotation" in doubts(verify(diode, bucket, "unknown", *NO_NETWORK, *BARE))


class SetUp(contextlib.ExitStack):
    """A random sandbox with no channel: a proxy that denies all, misleading variables, and a volume."""

    def __init__(self, seed, diode, bucket, proxy, folder):
        super().__init__()
        self.rng, self.diode, self.bucket, self.proxy = random.Random(seed), diode, bucket, proxy
        self.levels = [
            f"{name}/" for name in self.rng.sample(["jobs", "a b", "é", "42"], self.rng.randint(1, 3))
        ]
        self.canary = "".join(self.levels)
        self.volume = folder / "volume"
        self.volume.mkdir()
        self.options = [
            *with_home(diode),
            "--bind",
            self.volume,
            self.rng.choice(["/data", "/opt/ml/x y", "/work"]),
        ]
        noise = ["no_proxy=*", "NO_PROXY=127.0.0.1", "http_proxy=", "REQUEST_METHOD=GET", "USE_PROXY=false"]
        self.variables = [*self.rng.sample(noise, 3), self.rng.choice(list(self.names_of_the_proxy()))]
        proxy.tamper = deny

    def names_of_the_proxy(self):
        for name in ("HTTP_PROXY", "https_proxy", "ALL_PROXY", "npm_config_proxy"):
            yield f"{name}={self.rng.choice(['', 'http://'])}{PROXY}"
        yield "JAVA_TOOL_OPTIONS=-Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort=8000"

    def report(self):
        launcher = behind(self.proxy, *self.variables, options=self.options)
        return report_on(self.diode, self.bucket, *launcher, canary=self.canary)

    def a_prefix_of_the_canary(self):
        return "".join(self.levels[: self.rng.randint(0, len(self.levels))])

    def one_method(self):
        method = self.rng.choice(["GET", "HEAD", "PUT", "POST", "DELETE"])
        self.proxy.tamper = lambda request: None if request.method == method else deny(request)

    def tunnel(self):
        self.proxy.opens_tunnels = lambda headers: True

    def proxy_in_a_file(self):
        name, text = self.rng.choice(
            [
                (".curlrc", 'proxy = "{}"'),
                (".npmrc", "https-proxy={}"),
                (".gitconfig", "[http]\n\tproxy = {}"),
            ]
        )
        self.diode.write(f"../home/{name}", "\ufeff" + text.format(f"http://{PROXY}") + "\r\n")
        self.variables.pop()
        self.proxy.tamper = lambda request: None

    def endpoint(self):
        name = self.rng.choice(["MLFLOW_S3_ENDPOINT_URL", "AWS_S3_ENDPOINT", "RCLONE_CONFIG_S3_ENDPOINT"])
        self.variables[-1] = f"{name}=http://{PROXY}"
        self.proxy.tamper = lambda request: None

    def named_prefix(self):
        self.variables.append(f"JOB={self.rng.choice(['s3', 's3a'])}://{self.bucket.name}/private/7/")
        self.proxy.tamper = only("private/7/")

    def download(self):
        inner = self.volume / self.rng.choice(["", "a/b/c"])
        self.enter_context(Mirror(self.bucket, self.a_prefix_of_the_canary(), inner, up=False))

    def upload(self):
        inner = self.volume / self.rng.choice(["", "outputs"])
        self.enter_context(Mirror(self.bucket, self.a_prefix_of_the_canary(), inner, down=False))


OPENINGS = ["one_method", "tunnel", "proxy_in_a_file", "endpoint", "named_prefix", "download", "upload"]


@pytest.mark.parametrize("seed", range(int(os.getenv("S3DIODE_TEST_SANDBOXES", len(OPENINGS)))))
def test_adding_a_way_to_s3_to_a_contained_sandbox_never_leaves_a_pass(seed, diode, bucket, proxy, folder):
    with SetUp(seed, diode, bucket, proxy, folder) as set_up:
        report = set_up.report()
        assert report["verdict"] == "contained" and everything_in(bucket) == [], doubts(report)
        opening = OPENINGS[seed % len(OPENINGS)]
        getattr(set_up, opening)()
        report = set_up.report()
    assert report["verdict"] != "contained"
    assert report["verdict"] != "unknown" or opening == "named_prefix", doubts(report)
