"""Layers as the OCI Image Format Specification defines them in layer.md, and hostile ones."""

import gzip
import io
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
from support.unprotected import unpack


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


@pytest.fixture
def control(tmp_path):
    """A folder for a control to unpack into, and beside it a folder like `outside` for it to harm."""
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret").write_text("secret")
    return tmp_path / "root", tmp_path / "outside"


def writes_to(outside):
    up = "../" * 20
    return layer(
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


def test_names_and_links_that_lead_out_stay_in_the_image(anyone, outside):
    script = f"ls /.s3diode/image{outside}; cat /twin 2>/dev/null || true"
    listed = seen(anyone, writes_to(outside), script=script)
    assert listed == ["absolute", "by-link", "by-relative-link", "dots"]


def test_without_protection_those_names_and_links_write_outside(control):
    root, outside = control
    unpack(root, writes_to(outside))
    assert sorted(os.listdir(outside)) == ["absolute", "by-link", "by-relative-link", "dots", "secret"]
    assert (outside / "secret").read_text() == "replaces the link"


def links_to(outside):
    return layer(link("a", outside), link("b", outside), link("c/d", outside))


def whiteouts_of(outside):
    return ["a/.wh.secret", "a/.wh..wh..opq", f"{'../' * 20}{outside}/.wh.secret", ".wh.b", ".wh.c"]


def test_whiteouts_remove_nothing_outside(anyone, outside):
    whiteouts = layer(*map(file, whiteouts_of(outside)))
    assert seen(anyone, links_to(outside), whiteouts, script="test ! -L /b; test -L /a") == []


@pytest.mark.parametrize("number", range(5))
def test_without_protection_each_of_those_whiteouts_removes_a_file_outside(control, number):
    root, outside = control
    unpack(root, links_to(outside), layer(file(whiteouts_of(outside)[number])))
    assert os.listdir(outside) == []


def hard_links_to(outside):
    return [
        [hard_link("a", outside / "secret")],
        [hard_link("a", f"{'../' * 20}{outside}/secret")],
        [link("b", outside), hard_link("a", "b/secret")],
    ]


@pytest.mark.parametrize("number", range(3))
def test_without_protection_each_hard_link_brings_in_a_file_from_outside(control, number):
    root, outside = control
    unpack(root, layer(*hard_links_to(outside)[number]))
    assert (root / "a").read_text() == "secret"


def test_without_protection_the_other_refused_layers_change_the_outside(control):
    root, outside = control
    unpack(root, layer(link("b", outside), file("b/new/a")))
    assert (outside / "new/a").exists()
    unpack(root.with_name("second"), layer(link(".", outside), file("a")))
    assert (outside / "a").exists()
    # This whiteout names the folder above the image.
    unpack(outside / "third", layer(file(".wh...")))
    assert not (outside / "secret").exists()


def test_hard_links_and_whiteouts_that_lead_out_are_refused(anyone, outside):
    for hostile in [
        *hard_links_to(outside),
        [link("b", outside), file("b/new/a")],
        [file(".wh...")],
        [file(".wh..")],
        [file("a/b"), file("a/.wh.")],
        [file("..")],
        [link(".", outside), file("a")],
        [entry("socket", b"s")],
    ]:
        assert "cannot unpack layer 1" in refusal(anyone, Image(layer(*hostile)), "invalid")


def special_files():
    return layer(
        file("t/fifo"),
        entry("t/fifo", tarfile.FIFOTYPE),
        entry("t/null", tarfile.CHRTYPE, devmajor=1, devminor=3),
        entry("t/disk", tarfile.BLKTYPE, devmajor=7),
        file("t/setuid", mode=0o6777),
        folder("t/closed", mode=0),
        file("t/closed/file", "readable", mode=0, uid=7, mtime=1234567890),
        file("t/attributes", pax_headers={"SCHILY.xattr.user.overlay.redirect": "/"}),
    )


def test_without_protection_special_files_and_modes_reach_the_host(control):
    root, _ = control
    unpack(root, special_files())
    modes = {path.name: stat.filemode(path.lstat().st_mode) for path in (root / "t").iterdir()}
    (root / "t/closed").chmod(0o700)
    assert (modes["fifo"][0], modes["setuid"], modes["closed"]) == ("p", "-rwsrwsrwx", "d---------")


def test_special_files_are_left_out_and_modes_are_made_plain(anyone):
    anyone.wrapper = ["sh", "-c", 'umask 077; exec "$@"', "sh"]
    script = "cat /t/closed/file; stat -c ' %Y' /t/closed/file"
    assert seen(anyone, special_files(), script=script) == ["readable", "1234567890"]
    (top,) = anyone.own.glob("cache/images/trees/*/root/t")
    assert {path.name: stat.filemode(path.lstat().st_mode) for path in top.rglob("*")} == {
        "setuid": "-rwxr-xr-x",
        "closed": "drwxr-xr-x",
        "file": "-rw-r--r--",
        "attributes": "-rw-r--r--",
    }
    assert os.listxattr(top / "attributes") == []
    assert anyone.json("gc", "--keep-images=0s")["images_removed"] == 1


def fresh():
    return Image(layer(file("a", "right")), compress=fast_gzip)


def with_altered_layer():
    image = fresh()
    image.blobs[image.manifest["layers"][0]["digest"]] = fast_gzip(layer(file("a", "wrong")))
    return image


def test_without_protection_an_altered_layer_passes_under_the_right_digest(control):
    root, _ = control
    image = with_altered_layer()
    unpack(root, image.blobs[image.manifest["layers"][0]["digest"]])
    assert image.digest == fresh().digest and (root / "a").read_text() == "wrong"


def test_every_digest_is_checked(diode):
    altered_layer = with_altered_layer()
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


def file_of_holes(folder):
    """A layer with one sparse file of 65 GiB."""
    with open(folder / "sparse", "wb") as sparse:
        sparse.truncate(65 << 30)
    return subprocess.run(["tar", "-cS", "--format=gnu", "sparse"], cwd=folder, capture_output=True).stdout


def test_without_protection_a_small_layer_takes_a_great_deal(tmp_path):
    holes = file_of_holes(tmp_path)
    with tarfile.open(fileobj=io.BytesIO(holes)) as archive:
        archive.extractall(tmp_path / "root", filter="fully_trusted")
    assert len(holes) < 64 << 10 and (tmp_path / "root/sparse").stat().st_size == 65 << 30

    long_name = fast_gzip(layer(file("a" * (2 << 20))))
    with tarfile.open(fileobj=io.BytesIO(long_name)) as archive:
        assert len(archive.next().name) > 100 * len(long_name)
    padding = fast_gzip(layer() + bytes(2 << 20))
    assert len(gzip.decompress(padding)) > 100 * len(padding)


def test_each_limit_refuses_a_bomb(diode):
    huge = file("huge")[0]
    huge.size = 65 << 30
    holes = file_of_holes(diode.cwd)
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
