"""Builds OCI images offline, from entries and from this machine's own programs.

    image = Image(python_layer(), layer(file("etc/motd", "hello")), env=["GREETING=hello"])
    image.layout(folder)

The formats are those of the OCI Image Format Specification 1.1. This file needs only the standard library.
"""

import functools
import gzip
import hashlib
import io
import json
import os
import platform
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
INDEX = "application/vnd.oci.image.index.v1+json"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"
SYSTEM_PATH = "/usr/bin:/bin"
TOOLS = ["sh", "cat", "env", "find", "ls", "stat"]
# The parts of Python's standard library that are large, and that no job needs.
UNNEEDED = re.compile(r"test|idlelib|tkinter|lib2to3|ensurepip|pydoc_data|config-.*|(site|dist)-packages")


def entry(name, kind, data=b"", **fields):
    info = tarfile.TarInfo(name)
    info.type = kind
    info.size = len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def file(name, data="", mode=0o644, **fields):
    return entry(name, tarfile.REGTYPE, data.encode() if isinstance(data, str) else data, mode=mode, **fields)


def folder(name, mode=0o755):
    return entry(name, tarfile.DIRTYPE, mode=mode)


def link(name, target):
    return entry(name, tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return entry(name, tarfile.LNKTYPE, linkname=str(target))


def layer(*entries):
    """A tar archive with exactly these entries, in this order."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def host_entries(paths):
    """Copies of these files at the same paths, with the libraries that they need and the links on the way."""
    paths = [Path(path) for path in paths]
    programs = [path for path in paths if ".so" in path.name or path.parent.name == "bin"]
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    entries = {}

    def add(path):
        for step in [*reversed(path.parents), path]:
            if step.is_symlink():
                entries[step] = link(str(step)[1:], os.readlink(step))
                target = os.path.normpath(step.parent / os.readlink(step))
                return add(target / path.relative_to(step))
        if path.is_file() and path not in entries:
            found = path.stat()
            entries[path] = file(
                str(path)[1:], path.read_bytes(), found.st_mode & 0o777, mtime=int(found.st_mtime)
            )

    for path in [*paths, *map(Path, set(re.findall(r"(/\S+) \(0x", listing)))]:
        add(path)
    return [entries[path] for path in sorted(entries)]


@functools.cache
def shell_layer():
    """/bin/sh and a few tools."""
    return layer(*host_entries(["/bin/sh", *(shutil.which(tool, path=SYSTEM_PATH) for tool in TOOLS)]))


@functools.cache
def python_layer(python="/usr/bin/python3"):
    """A Python with its standard library, at the paths that it has on this machine."""
    ask = [python, "-c", "import sysconfig; print(sysconfig.get_path('stdlib'))"]
    library = subprocess.run(ask, capture_output=True, text=True, check=True).stdout.strip()
    paths = [python]
    for parent, folders, names in os.walk(library):
        folders[:] = [name for name in folders if not UNNEEDED.fullmatch(name)]
        paths += [os.path.join(parent, name) for name in names if ".opt-" not in name]
    return layer(*host_entries(paths))


def digest_of(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def fast_gzip(data):
    return gzip.compress(data, compresslevel=1, mtime=0)


class Blobs:
    """A document with all that it refers to. `descriptor` is that of the document."""

    def __init__(self):
        self.blobs = {}

    def add(self, media_type, contents):
        data = contents if isinstance(contents, bytes) else json.dumps(contents).encode()
        self.blobs[digest_of(data)] = data
        return {"mediaType": media_type, "digest": digest_of(data), "size": len(data)}

    @property
    def digest(self):
        return self.descriptor["digest"]

    def files(self):
        """The names and contents of a layout's files."""
        return layout_files({"latest": self})

    def layout(self, path):
        """Writes a layout folder, and returns its path."""
        return write_files(path, self.files())

    def archive(self):
        """The bytes of an OCI archive."""
        return archive_of(self.files())


class Image(Blobs):
    """`compress` turns a layer into its blob, and `config` replaces fields of the configuration."""

    def __init__(self, *layers, env=(f"PATH={SYSTEM_PATH}",), compress=None, **config):
        super().__init__()
        self.layers = layers
        self.config = {
            "architecture": ARCHITECTURE,
            "os": "linux",
            "config": {"Env": list(env)},
            "rootfs": {"type": "layers", "diff_ids": [digest_of(data) for data in layers]},
            **config,
        }
        self.manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "config": self.add(CONFIG, self.config)}
        self.manifest["layers"] = []
        for data in layers:
            stored = compress(data) if compress else data
            suffix = {b"\x1f\x8b": "+gzip", b"\x28\xb5": "+zstd"}.get(stored[:2], "")
            self.manifest["layers"].append(self.add(LAYER + suffix, stored))
        self.descriptor = self.add(MANIFEST, self.manifest)
        self.descriptor["platform"] = {key: self.config[key] for key in ("architecture", "os")}

    def change_manifest(self, **fields):
        self.manifest.update(fields)
        self.descriptor = self.add(MANIFEST, self.manifest)
        return self

    def docker_save(self):
        """The bytes of an archive as Docker wrote it before version 25, with a link for a repeated layer."""
        config = self.manifest["config"]["digest"]
        config_name = config.removeprefix("sha256:") + ".json"
        names = [f"{number}/layer.tar" for number in range(len(self.layers))]
        entries = [file(config_name, self.blobs[config])]
        for name, data in zip(names, self.layers, strict=True):
            first = names[self.layers.index(data)]
            entries.append(file(name, data) if name == first else link(name, f"../{first}"))
        listing = [{"Config": config_name, "RepoTags": ["app:latest"], "Layers": names}]
        return layer(*entries, file("manifest.json", json.dumps(listing)))


class Index(Blobs):
    def __init__(self, *members):
        super().__init__()
        for member in members:
            self.blobs.update(member.blobs)
        manifests = [member.descriptor for member in members]
        self.descriptor = self.add(INDEX, {"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests})


def layout_files(by_name):
    files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}
    manifests = []
    for name, member in by_name.items():
        manifests.append({**member.descriptor, "annotations": {"org.opencontainers.image.ref.name": name}})
        for digest, data in member.blobs.items():
            files["blobs/" + digest.replace(":", "/")] = data
    files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": manifests}).encode()
    return files


def archive_of(files):
    return layer(*(file(name, data) for name, data in files.items()))


def write_files(path, files):
    for name, data in files.items():
        target = Path(path, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(data)
    return Path(path)
