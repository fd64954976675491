"""Layers as the OCI Image Format Specification defines them in layer.md, and hostile ones."""

import os
import stat
import subprocess
import tarfile

import pytest
from support import marker
from support.images import (
    Image,
    Index,
    digest_of,
    entry,
    fast_gzip,
    file,
    folder,
    hard_link,
    layer,
    link,
    shell_layer,
)


def run(diode, image, script="true", **options):
    image.layout(diode.cwd / "image")
    return diode.run("--image=./image", command=["sh", "-ec", script], **options)


def seen(diode, *layers, script):
    return run(diode, Image(shell_layer(), *layers), script).stdout.split()


def refusal(diode, image, code):
    """The message with which the image is refused. Nothing of it stays in the cache."""
    run(diode, image, status=125)
    assert diode.receipt["error"]["code"] == code, diode.receipt["error"]
    assert not list(diode.own.glob("cache/images/trees/*"))
    return diode.receipt["error"]["message"]


@pytest.fixture
def outside(anyone):
    """A folder of the host that s3diode could write to, and that no layer may change."""
    secret = anyone.write("outside/secret", marker())
    before = secret.stat()
    yield secret.parent
    assert os.listdir(secret.parent) == ["secret"]
    assert (secret.stat().st_ctime_ns, secret.stat().st_nlink) == (before.st_ctime_ns, 1)


def test_later_layers_replace_and_remove_what_earlier_ones_have(diode):
    names = ["gone", "kept", "tree/a/b", "opaque/old", "opaque/sub/old", "to-folder", "to-file/a", "same"]
    lower = layer(*(file(f"t/{name}", "old") for name in names), hard_link("t/twin", "t/same"))
    upper = layer(
        file("t/.wh.gone"),
        file("t/.wh.tree"),
        file("t/.wh.never-there"),
        file("t/opaque/sub/early"),
        file("t/opaque/.wh..wh..opq"),
        file("t/opaque/late"),
        folder("t/to-folder"),
        file("./t/to-file"),
        file("t/same", "new"),
        file("t/.wh.same"),
    )
    script = "cd /t; find . -mindepth 1 -printf '%P:%y '; cat same twin"
    assert sorted(seen(diode, lower, upper, script=script)) == [
        "kept:f",
        "newold",
        "opaque/late:f",
        "opaque/sub/early:f",
        "opaque/sub:d",
        "opaque:d",
        "same:f",
        "to-file:f",
        "to-folder:d",
        "twin:f",
    ]


def test_names_and_links_that_lead_out_stay_in_the_image(anyone, outside):
    up = "../" * 20
    writes = layer(
        file(f"{up}{outside}/dots"),
        file(f"{outside}/absolute"),
        link("absolute-link", outside),
        file("absolute-link/by-link"),
        link("relative-link", f"{up}{outside}"),
        file("relative-link/by-relative-link"),
        link("last", outside / "secret"),
        hard_link("twin", "last"),
        file("last", "replaces the link"),
    )
    listed = seen(anyone, writes, script=f"ls /.s3diode/image{outside}; cat /twin 2>/dev/null || true")
    assert listed == ["absolute", "by-link", "by-relative-link", "dots"]


def test_the_control_shows_that_such_a_layer_escapes_a_plain_unpacker(diode):
    outside = diode.write("outside/secret").parent
    with tarfile.open(diode.write("layer.tar", layer(link("a", outside), file("a/planted")))) as archive:
        archive.extractall(diode.cwd / "plain", filter="fully_trusted")
    assert (outside / "planted").exists()


def test_whiteouts_remove_nothing_outside(anyone, outside):
    links = layer(link("a", outside), link("b", outside), link("c/d", outside))
    whiteouts = ["a/.wh.secret", "a/.wh..wh..opq", f"{'../' * 20}{outside}/.wh.secret", ".wh.b", ".wh.c"]
    assert seen(anyone, links, layer(*map(file, whiteouts)), script="test ! -L /b; test -L /a") == []


def test_hard_links_and_whiteouts_that_lead_out_are_refused(anyone, outside):
    for hostile in [
        [hard_link("a", outside / "secret")],
        [hard_link("a", f"{'../' * 20}{outside}/secret")],
        [link("b", outside), hard_link("a", "b/secret")],
        [link("b", outside), file("b/new/a")],
        [file(".wh...")],
        [file(".wh..")],
        [file("a/b"), file("a/.wh.")],
        [file("..")],
        [link(".", outside), file("a")],
        [entry("socket", b"s")],
    ]:
        assert "cannot unpack layer 1" in refusal(anyone, Image(layer(*hostile)), "invalid")


def test_special_files_are_left_out_and_modes_are_made_plain(anyone):
    anyone.wrapper = ["sh", "-c", 'umask 077; exec "$@"', "sh"]
    entries = layer(
        file("t/fifo"),
        entry("t/fifo", tarfile.FIFOTYPE),
        entry("t/null", tarfile.CHRTYPE, devmajor=1, devminor=3),
        entry("t/disk", tarfile.BLKTYPE, devmajor=7),
        file("t/setuid", mode=0o6777),
        folder("t/closed", mode=0),
        file("t/closed/file", "readable", mode=0, uid=7, mtime=1234567890),
        file("t/attributes", pax_headers={"SCHILY.xattr.user.overlay.redirect": "/"}),
    )
    script = "cat /t/closed/file; stat -c ' %Y' /t/closed/file"
    assert seen(anyone, entries, script=script) == ["readable", "1234567890"]
    (top,) = anyone.own.glob("cache/images/trees/*/root/t")
    assert {path.name: stat.filemode(path.lstat().st_mode) for path in top.rglob("*")} == {
        "setuid": "-rwxr-xr-x",
        "closed": "drwxr-xr-x",
        "file": "-rw-r--r--",
        "attributes": "-rw-r--r--",
    }
    assert os.listxattr(top / "attributes") == []
    assert anyone.json("gc", "--keep-images=0s")["images_removed"] == 1


def test_every_digest_is_checked(diode):
    def fresh():
        return Image(layer(file("a", "right")), compress=fast_gzip)

    altered_layer = fresh()
    altered_layer.blobs[altered_layer.manifest["layers"][0]["digest"]] = fast_gzip(layer(file("a", "wrong")))
    cut_layer = fresh()
    cut_layer.blobs[cut_layer.manifest["layers"][0]["digest"]] = fast_gzip(layer(file("a", "right")))[:30]
    altered_config = fresh()
    digest = altered_config.manifest["config"]["digest"]
    altered_config.blobs[digest] = altered_config.blobs[digest].replace(b"/usr/bin", b"/opt/bin")
    altered_manifest = fresh()
    altered_manifest.blobs[altered_manifest.digest] += b" "
    altered_index = Index(fresh())
    altered_index.blobs[altered_index.digest] += b" "
    wrong_diff_id = Image(layer(file("a")), rootfs={"type": "layers", "diff_ids": [digest_of(b"")]})
    for image in altered_layer, cut_layer, altered_config, altered_manifest, altered_index, wrong_diff_id:
        assert "do not match the digest" in refusal(diode, image, "invalid")


def test_each_limit_refuses_a_bomb(diode):
    huge = file("huge")[0]
    huge.size = 65 << 30
    with open(diode.cwd / "sparse", "wb") as sparse:
        sparse.truncate(65 << 30)
    holes = subprocess.run(
        ["tar", "-cS", "--format=gnu", "sparse"], cwd=diode.cwd, capture_output=True
    ).stdout
    deep = "d/" * 100
    nested = Image(layer())
    for _ in range(5):
        nested = Index(nested)
    claims_much = Image(layer())
    claims_much.change_manifest(layers=[{**claims_much.manifest["layers"][0], "size": 2**64 - 1}])
    for image, message in [
        (Image(huge.tobuf(tarfile.GNU_FORMAT)), "more than 64 GiB"),
        (Image(holes), "more than 64 GiB"),
        (claims_much, "more than 64 GiB"),
        (Image(layer(file("a" * (2 << 20))), compress=fast_gzip), "of headers"),
        (Image(layer() + bytes(2 << 20), compress=fast_gzip), "padding"),
        (Image(layer(file("a/" * 2500))), "4095 bytes"),
        (Image(layer(folder(deep), link("short", deep), folder(f"short/{deep}"))), "128 deep"),
        (Image(*[layer()] * 257), "256 layers"),
        (Image(layer()).change_manifest(padding="x" * (4 << 20)), "larger than 4 MiB"),
        (Image(layer(), env=["A=" + "x" * (64 << 10)]), "variables"),
        (nested, "4 indexes"),
    ]:
        assert message in refusal(diode, image, "limit")

    run(diode, Image(layer(file("bin/sh", mode=0o755), *(file(f"f{n}") for n in range(1000)))), status=125)
    assert "more than 1000 entries" in diode.receipt["error"]["message"]
