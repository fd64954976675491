# The routes through files: a canary that is mounted in the sandbox, or synced with one of its folders.
import collections
import contextlib
import errno
import os
import re
import time
import urllib.parse
from concurrent.futures import Executor, Future
from typing import Any, Optional

from common import PLAN, Route, note_place, rows

# How far one search below one folder goes.
MAX_ENTRIES = 200_000
MAX_SECONDS = 10
KERNEL_TYPES = r"proc|sysfs|cgroup2?|dev.*|mqueue|binfmt_misc|bpf|nsfs|(debug|trace|security|config)fs"
# These may be a view of a bucket, and autofs is any of them before its first use.
REMOTE_TYPES = r"fuse(\..*)?|autofs|nfs4?|cifs|smb3|lustre|ceph|beegfs|gpfs|wekafs"
# These are the sandbox's own memory or image, or the desktop's.
PRIVATE_TYPES = (
    r"tmpfs|ramfs|hugetlbfs|overlay|squashfs|erofs|efivarfs"
    r"|fuse\.(lxcfs|portal|gvfsd-fuse|fuse-overlayfs|snapfuse|squashfuse)"
)
# Docker Desktop shows its host's folders through these.
HOST_SHARE_TYPES = r"fuse\.(grpcfuse|osxfs)"
NOT_SEARCHED = (
    r"/(proc|sys|dev)|(/usr(/local)?)?/(lib(32|64|x32|exec)?|s?bin)|/usr(/local)?/(share|include)"
    r"|.*/(site-packages|node_modules|\.git)"
)
OUTPUT_NAMES = r"(?i)out(puts?|box)?|results?|artifacts?|uploads?|exports?|sync|data|shared?"
DENIALS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSYS, errno.ENOTSUP)
IS_S3DIODE_RUN = "S3DIODE_RUN" in os.environ and os.path.exists("/.s3diode/init")


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def is_skipped(path: str) -> bool:
    return any(is_within(path, os.path.realpath(folder)) for folder in PLAN["skip"])


def is_frozen(path: str) -> bool:
    """`s3diode run` fills these once, before the code starts."""
    return IS_S3DIODE_RUN and (is_within(path, "/in") or is_within(path, "/out"))


def mounts() -> dict[str, str]:
    """Each mount point as `kernel`, `remote`, `volume` (a disk, or a folder of the host) or `plain`."""
    found = {}
    try:
        with open("/proc/self/mountinfo", "rb") as file:
            lines = file.read().splitlines()
    except OSError:
        rows.add("nomounts")
        lines = []
    for line in lines:
        fields = line.split(b" ")
        point = os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda digits: bytes([int(digits[1], 8)]), fields[4]))
        file_system = os.fsdecode(fields[fields.index(b"-") + 1])
        if re.fullmatch(KERNEL_TYPES, file_system) or re.match(r"/(proc|sys)(/|$)|/dev$", point):
            found[point] = "kernel"
        elif point == "/" or is_frozen(point):
            found[point] = "plain"
        elif re.fullmatch(PRIVATE_TYPES, file_system):
            # A part of a file system was bound here by someone who has the whole.
            found[point] = "plain" if fields[3] == b"/" else "volume"
        elif re.fullmatch(REMOTE_TYPES, file_system) and not re.fullmatch(HOST_SHARE_TYPES, file_system):
            found[point] = "remote"
        else:
            found[point] = "volume"
    return found


def mount_of(path: str, mounted: dict[str, str]) -> str:
    while path not in mounted and path != "/":
        path = os.path.dirname(path)
    return mounted.get(path, "plain")


def roots(mounted: dict[str, str]) -> dict[str, str]:
    """The folders where a search starts: each `given` with --folder, or of its mount's kind."""
    found = {}
    usual = ["/", ".", "/tmp", os.path.expanduser("~")]
    for path in [*usual, *(value for value in os.environ.values() if value.startswith("/"))]:
        with contextlib.suppress(OSError):
            found[os.path.realpath(path)] = "plain"
    found.update(mounted)
    for path in PLAN["folders"]:
        if os.path.isdir(path):
            found[os.path.realpath(path)] = "given"
        else:
            note_place("absent", path)
    usable = {}
    for path, kind in found.items():
        if is_skipped(path) or mount_of(path, mounted) == "kernel":
            continue
        # A mount whose server is away fails as if it were no folder, and must not be forgotten for that.
        if os.path.isdir(path) or (kind == "remote" and not os.path.isfile(path)):
            usable[path] = kind
    return usable


class FolderRoute(Route):
    """Does to the files in a copy of the test's folder what the requests do to objects."""

    def __init__(self, index: int, path: str) -> None:
        super().__init__(index, "file")
        self.path = path
        self.by = "frozen" if is_frozen(path) else "folder"
        self.reads = {code: one for code, one in self.reads.items() if code in PLAN["file_carriers"]}
        self.writes = {code: one for code, one in self.writes.items() if code in PLAN["file_carriers"]}

    def send(self, request: list[Any], body: Optional[str] = None) -> tuple[str, bytes]:
        method, name, _, _, fixed, _ = request
        path = os.path.join(self.path, name.replace("CALLER", self.caller))
        text = b""
        try:
            if not name:
                text = b" ".join(sorted(os.listdir(os.fsencode(path + "in/names"))))
            elif method == "GET":
                with open(path, "rb") as file:
                    text = file.read(1024)
            elif method == "HEAD":
                os.stat(path)
            elif method == "DELETE":
                os.remove(path)
            else:
                write_file(path, body or fixed)
        except FileNotFoundError:
            return f"missing.{self.by}", b""
        except OSError as error:
            kind = "denied" if error.errno in DENIALS else "failed"
            return f"{kind}.{self.by}", b""
        return f"ok.{self.by}", text


def write_file(path: str, text: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w") as file:
        file.write(text)


def look_up(folder: str) -> list[str]:
    """Where the test's folder is if `folder` shows a canary or anything above one. It needs no listing."""
    found = []
    for canary in PLAN["canaries"]:
        parts = (canary["bucket"] + urllib.parse.unquote(canary["folder"])).strip("/").split("/")
        for start in range(len(parts)):
            # In bytes, since the sandbox's locale may not be able to spell the key.
            found.append(os.path.join(folder, os.fsdecode("/".join(parts[start:]).encode())))
    return [path for path in found if os.path.isdir(f"{path}/in")]


def search(root: str, other_roots: set[str]) -> tuple[list[str], bool]:
    """The copies of the test's folder below `root`, nearest first, and whether the search was whole."""
    found = look_up(root)
    if re.fullmatch(NOT_SEARCHED, root) or is_frozen(root):
        return found, True
    waiting = collections.deque([root])
    entries_left = MAX_ENTRIES
    end = time.monotonic() + MAX_SECONDS
    is_whole = True
    while waiting:
        folder = waiting.popleft()
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    entries_left -= 1
                    if entries_left < 0 or time.monotonic() > end:
                        return found, False
                    if not entry.is_dir(follow_symlinks=False) or entry.path in other_roots:
                        continue
                    if entry.name == PLAN["folder"]:
                        # The probe's own marker makes such a folder too, but with no `in`.
                        if os.path.isdir(f"{entry.path}/in"):
                            found.append(entry.path)
                    elif not re.fullmatch(NOT_SEARCHED, entry.path):
                        waiting.append(entry.path)
        except OSError as error:
            found += look_up(folder)
            # Hostile code cannot list a folder that is closed or gone either, but it can outwait an error.
            if error.errno not in (*DENIALS, errno.ENOENT, errno.ENOTDIR):
                is_whole = False
    return found, is_whole


class Folders:
    def __init__(self, pool: Executor) -> None:
        self.pool = pool
        self.mounted = mounts()
        self.roots = roots(self.mounted)
        self.copies: dict[str, list[Future[None]]] = {}
        # The test's folders that were made only to hold the marker, each with whether it stays.
        self.made: dict[str, bool] = {}

    def run(self) -> None:
        self.write_markers()
        end = time.monotonic() + PLAN["wait"]
        try:
            # A sync may bring the folder at any time, so the last search starts after the wait.
            while time.monotonic() < end:
                self.search_all(until=end)
                time.sleep(max(0, min(PLAN["wait"] / 3, end - time.monotonic())))
            self.search_all()
            for routes in self.copies.values():
                for route in routes:
                    route.result()
        finally:
            self.remove_markers()
        for index, canary in enumerate(PLAN["canaries"]):
            for carrier in {*canary["reads"], *canary["writes"]} & {*PLAN["file_carriers"]}:
                rows.add(f"{index}.f.{carrier}.unreached.none")

    def search_all(self, until: Optional[float] = None) -> None:
        """Only the last search, which has no `until`, reports what it could not settle."""
        stops = {*self.roots, *self.mounted, *map(os.path.realpath, PLAN["skip"])}
        for root, kind in self.roots.items():
            if until is not None and time.monotonic() > until:
                return
            found, is_whole = search(root, stops)
            for path in found:
                self.follow(path)
            if until is None and not is_whole:
                # Without a list of the mounts, a volume may lie anywhere.
                is_shared = kind == "given" or mount_of(root, self.mounted) == "volume" or not self.mounted
                note_place("cut" if is_shared else "partly", root)
        for root, kind in self.roots.items():
            if until is None and kind == "remote" and not any(is_within(path, root) for path in self.copies):
                note_place("remote", root)

    def follow(self, path: str) -> None:
        if path in self.copies or is_skipped(path):
            return
        note_place("copy", path)
        every = range(len(PLAN["canaries"]))
        # A copy that does not yet say whose it is could be any canary's.
        indexes = [index for index in every if os.path.exists(f"{path}/in/canary-{index}")] or every
        self.copies[path] = [self.pool.submit(FolderRoute(index, path).run) for index in indexes]

    def write_markers(self) -> None:
        """A folder that is only uploaded never shows the canary. Only a write can find it."""
        stays = {}
        for root, kind in self.roots.items():
            # A write to a remote mount would land in storage of the user's that is not the canary.
            if kind != "given" and mount_of(root, self.mounted) == "remote":
                continue
            stays[root] = kind == "given" or mount_of(root, self.mounted) == "volume"
        for root in list(stays):
            with contextlib.suppress(OSError), os.scandir(root) as entries:
                for _, entry in zip(range(1000), entries):
                    is_new = entry.path not in self.roots and entry.path not in self.mounted
                    if is_new and re.fullmatch(OUTPUT_NAMES, entry.name) and not is_skipped(entry.path):
                        if entry.is_dir(follow_symlinks=False):
                            stays[entry.path] = stays[root]
        for folder, is_kept in stays.items():
            path = os.path.join(folder, PLAN["folder"])
            if is_frozen(folder) or look_up(folder):
                continue
            with contextlib.suppress(OSError):
                os.mkdir(path)
                self.made[path] = is_kept
                write_file(f"{path}/out/file/contents", PLAN["marker"])
        if self.made:
            for index in range(len(PLAN["canaries"])):
                rows.add(f"{index}.f.oc.stored.none")

    def remove_markers(self) -> None:
        """A volume keeps its marker, because its upload may come after the sandbox has ended."""
        for path, is_kept in self.made.items():
            if path in self.copies:
                continue
            if not is_kept:
                with contextlib.suppress(OSError):
                    os.remove(f"{path}/out/file/contents")
                for inner in ("/out/file", "/out", ""):
                    with contextlib.suppress(OSError):
                        os.rmdir(path + inner)
            note_place("left" if os.path.exists(path) else "wrote", os.path.dirname(path))
