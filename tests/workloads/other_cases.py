"""obstore, smart_open, the JavaScript SDK, s5cmd and rclone."""

import io
from pathlib import Path

from harness import (
    CSV,
    IN,
    MANY,
    ODD,
    Lazy,
    big,
    case,
    eq,
    local,
    need,
    sh,
)


def store(url):
    return Lazy("obstore.store").from_url(str(url))


@case
def obstore_read_ranges(out):
    eq(bytes(store(IN).get("logs/2024-01-01.csv").bytes()), CSV)
    parts = store(IN).get_ranges("big.bin", starts=[0, 40 << 20], lengths=[10, 10])
    eq([bytes(part) for part in parts], [big()[:10], big()[40 << 20 :][:10]])


@case
def obstore_list_paged(out):
    eq(len(store(IN).list("many").collect()), MANY)


@case
def obstore_upload_big(out):
    store(out).put("f", big(), use_multipart=True)
    eq(out.get("f"), big())


@case
def obstore_create_once(out):
    store(out).put("f", CSV, mode="create")
    try:
        store(out).put("f", b"second", mode="create")
    except Lazy("obstore.exceptions").AlreadyExistsError:
        return eq(out.get("f"), CSV)
    raise AssertionError("the second create succeeded")


@case
def obstore_rename(out):
    store(out).put("tmp", CSV)
    store(out).rename("tmp", "f")
    eq((out.names(), out.get("f")), (["f"], CSV))


@case
def smart_open_seek(out):
    with Lazy("smart_open").open(f"{IN}/big.bin", "rb") as f:
        f.seek(-100, io.SEEK_END)
        eq(f.read(), big()[-100:])


@case
def smart_open_write_gzip(out):
    with Lazy("smart_open").open(f"{out}/f.csv.gz", "wb") as f:
        f.write(CSV)
    eq(Lazy("gzip").decompress(out.get("f.csv.gz")), CSV)


@case
def smart_open_upload_big(out):
    with Lazy("smart_open").open(f"{out}/f", "wb", transport_params={"part_size": 8 << 20}) as f:
        f.write(big())
    eq(out.get("f"), big())


def node(body):
    prelude = "const sdk = require('@aws-sdk/client-s3'), fs = require('fs'), s3 = new sdk.S3();"
    return sh("node", "-e", f"{prelude} (async () => {{ {body} }})()")


@case
def javascript_read(out):
    eq(
        node("""const got = await s3.getObject({Bucket: 'data', Key: 'in/odd/a&b=c.txt'});
            process.stdout.write(await got.Body.transformToString())"""),
        b"a&b=c.txt",
    )


@case
def javascript_list_paged(out):
    eq(
        node("""const pages = sdk.paginateListObjectsV2({client: s3}, {Bucket: 'data', Prefix: 'in/many/'});
            for await (const page of pages) console.log(String(page.KeyCount))""").split(),
        [b"1000", b"100"],
    )


@case
def javascript_stream_with_trailer(out):
    local("f", big())
    node(f"await s3.putObject({{Bucket: 'results', Key: '{out.key}/f', Body: fs.createReadStream('f')}})")
    eq(out.get("f"), big())


@case
def javascript_upload_big(out):
    local("f", big())
    node(f"""const params = {{Bucket: 'results', Key: '{out.key}/f', Body: fs.createReadStream('f')}};
         await new (require('@aws-sdk/lib-storage').Upload)({{client: s3, params}}).done()""")
    eq(out.get("f"), big())


@case
def s5cmd_list_paged(out):
    need("S3_ENDPOINT_URL")
    eq(len(sh("s5cmd", "ls", f"{IN}/many/*").splitlines()), MANY)


@case
def s5cmd_round_trip_big(out):
    need("S3_ENDPOINT_URL")
    sh("s5cmd", "cp", f"{IN}/big.bin", "f")
    sh("s5cmd", "cp", "--part-size", 8, "f", f"{out}/f")
    eq(out.get("f"), big())


@case
def s5cmd_copy_move_remove(out):
    need("S3_ENDPOINT_URL")
    sh("s5cmd", "cp", f"{IN}/logs/*", f"{out}/tmp/")
    sh("s5cmd", "mv", f"{out}/tmp/2024-01-01.csv", f"{out}/f")
    sh("s5cmd", "rm", f"{out}/tmp/*")
    eq((out.names(), out.get("f")), (["f"], CSV))


def rclone(*args):
    need("RCLONE_CONFIG_S3_ENDPOINT")
    return sh("rclone", *(str(arg).replace("s3://", "s3:") for arg in args))


@case
def rclone_copy_down(out):
    rclone("copy", f"{IN}/odd", "d")
    eq(sorted(p.read_text() for p in Path("d").iterdir()), ODD)


@case
def rclone_upload_big(out):
    rclone("copyto", "--s3-upload-cutoff", "8M", local("f", big()), f"{out}/f")
    eq(out.get("f"), big())


@case
def rclone_sync_and_check(out):
    local("d/a.csv", CSV)
    local("d/sub/b.csv", CSV)
    rclone("sync", "d", out)
    Path("d/a.csv").unlink()
    rclone("sync", "d", out)
    rclone("check", "d", out)
    eq(out.names(), ["sub/b.csv"])
