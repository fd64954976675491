"""boto3 and the AWS CLI."""

from pathlib import Path

from harness import CSV, IN, MANY, ODD, TOTAL, big, boto3, case, eq, fetch, local, pd, sh

# boto3


@case
def boto3_read_csv(out):
    body = boto3.client("s3").get_object(Bucket="data", Key="in/sales.csv")["Body"]
    eq(pd.read_csv(body).amount.sum(), TOTAL)


@case
def boto3_missing_key(out):
    s3 = boto3.client("s3")
    try:
        s3.get_object(Bucket="data", Key="in/absent")
    except s3.exceptions.NoSuchKey:
        return
    raise AssertionError("no NoSuchKey")


@case
def boto3_list_paged(out):
    pages = list(
        boto3.client("s3")
        .get_paginator("list_objects_v2")
        .paginate(Bucket="data", Prefix="in/", Delimiter="/", PaginationConfig={"PageSize": 3})
    )
    eq(
        [p["Prefix"] for page in pages for p in page.get("CommonPrefixes", [])],
        [f"in/{d}/" for d in ("cube.zarr", "delta", "hive", "logs", "many", "odd")],
    )
    eq(
        [o["Key"] for page in pages for o in page.get("Contents", [])],
        [f"in/{f}" for f in ("big.bin", "book.xlsx", "sales.csv", "sales.parquet")],
    )


@case
def boto3_resource_list(out):
    eq(len(list(boto3.resource("s3").Bucket("data").objects.filter(Prefix="in/many/"))), MANY)


@case
def boto3_odd_keys(out):
    objects = boto3.resource("s3").Bucket("data").objects.filter(Prefix="in/odd/")
    eq([o.get()["Body"].read().decode() for o in objects], ODD)


@case
def boto3_download_big(out):
    boto3.client("s3").download_file("data", "in/big.bin", "f")
    eq(Path("f").read_bytes(), big())


@case
def boto3_upload_big(out):
    boto3.client("s3").upload_file(local("f", big()), "results", f"{out.key}/f")
    eq(out.get("f"), big())


@case
def boto3_overwrite(out):
    for body in (b"draft", CSV):
        boto3.client("s3").put_object(Bucket="results", Key=f"{out.key}/f", Body=body)
    eq(out.get("f"), CSV)


@case
def boto3_read_back(out):
    obj = boto3.resource("s3").Object("results", f"{out.key}/f")
    obj.put(Body=CSV)
    eq(obj.get()["Body"].read(), CSV)


@case
def boto3_rename(out):
    bucket = boto3.resource("s3").Bucket("results")
    bucket.put_object(Key=f"{out.key}/tmp", Body=CSV)
    bucket.copy({"Bucket": "results", "Key": f"{out.key}/tmp"}, f"{out.key}/f")
    bucket.Object(f"{out.key}/tmp").delete()
    eq((out.names(), out.get("f")), (["f"], CSV))


@case
def boto3_copy_input(out):
    boto3.client("s3").copy({"Bucket": "data", "Key": "in/big.bin"}, "results", f"{out.key}/f")
    eq(out.get("f"), big())


@case
def boto3_presigned_get(out):
    where = {"Bucket": "data", "Key": "in/logs/2024-01-01.csv"}
    eq(fetch(boto3.client("s3").generate_presigned_url("get_object", where)), CSV)


@case
def boto3_presigned_put(out):
    where = {"Bucket": "results", "Key": f"{out.key}/f", "ContentType": "text/csv"}
    url = boto3.client("s3").generate_presigned_url("put_object", where)
    fetch(url, data=CSV, method="PUT", headers={"Content-Type": "text/csv"})
    eq(out.get("f"), CSV)


# AWS CLI (whichever `aws` is on PATH)


@case
def aws_ls(out):
    eq(len(sh("aws", "s3", "ls", f"{IN}/many/").splitlines()), MANY)


@case
def aws_download_big(out):
    sh("aws", "s3", "cp", f"{IN}/big.bin", "f")
    eq(Path("f").read_bytes(), big())


@case
def aws_upload_big(out):
    sh("aws", "s3", "cp", local("f", big()), f"{out}/f")
    eq(out.get("f"), big())


@case
def aws_sync_down(out):
    sh("aws", "s3", "sync", f"{IN}/odd", "d")
    eq(sorted(p.read_text() for p in Path("d").iterdir()), ODD)


@case
def aws_sync_up(out):
    local("d/a.csv", CSV)
    local("d/sub/b.csv", CSV)
    sh("aws", "s3", "sync", "d", out)
    eq((out.names(), out.get("sub/b.csv")), (["a.csv", "sub/b.csv"], CSV))


@case
def aws_rename(out):
    sh("aws", "s3", "cp", local("f", CSV), f"{out}/tmp")
    sh("aws", "s3", "mv", f"{out}/tmp", f"{out}/f")
    eq((out.names(), out.get("f")), (["f"], CSV))


@case
def aws_copy_input(out):
    sh("aws", "s3", "cp", f"{IN}/big.bin", f"{out}/f")
    eq(out.get("f"), big())


@case
def aws_presigned_get(out):
    eq(fetch(sh("aws", "s3", "presign", f"{IN}/logs/2024-01-01.csv").decode().strip()), CSV)
