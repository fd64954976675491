"""pyarrow, polars, DuckDB and Delta Lake."""

from harness import (
    CSV,
    IN,
    MANY,
    ODD,
    ROWS,
    SMALL,
    TOTAL,
    WEST,
    Lazy,
    big,
    case,
    deltalake,
    ds,
    eq,
    need,
    pa,
    pafs,
    pl,
    pq,
)

# pyarrow (always by URI: only that route is known to read AWS_ENDPOINT_URL)


@case
def pyarrow_read_csv(out):
    eq(sum(ds.dataset(f"{IN}/sales.csv", format="csv").to_table()["amount"].to_pylist()), TOTAL)


@case
def pyarrow_read_parquet(out):
    eq(sum(pq.read_table(f"{IN}/sales.parquet", columns=["amount"])[0].to_pylist()), TOTAL)


@case
def pyarrow_read_hive(out):
    eq(ds.dataset(f"{IN}/hive", partitioning="hive").count_rows(ds.field("region") == "west"), ROWS // 4)


@case
def pyarrow_list_paged(out):
    fs, path = pafs.FileSystem.from_uri(f"{IN}/many")
    eq(len(fs.get_file_info(pafs.FileSelector(path))), MANY)


@case
def pyarrow_copy_big(out):
    pafs.copy_files(f"{IN}/big.bin", f"{out}/f")
    eq(out.get("f"), big())


@case
def pyarrow_write_parquet(out):
    pq.write_table(pa.table(SMALL), f"{out}/f.parquet")
    eq(out.amount(), 7)


@case
def pyarrow_write_partitioned(out):
    ds.write_dataset(
        pa.table(SMALL), f"{out}/t", format="parquet", partitioning=["region"], partitioning_flavor="hive"
    )
    out.check_partitions()


@case
def pyarrow_rename(out):
    fs, path = pafs.FileSystem.from_uri(str(out))
    with fs.open_output_stream(f"{path}/tmp") as f:
        f.write(CSV)
    fs.move(f"{path}/tmp", f"{path}/f")
    eq((out.names(), out.get("f")), (["f"], CSV))


# polars


@case
def polars_read_csv(out):
    eq(pl.read_csv(f"{IN}/sales.csv")["amount"].sum(), TOTAL)


@case
def polars_read_parquet(out):
    eq(pl.read_parquet(f"{IN}/sales.parquet", columns=["amount"])["amount"].sum(), TOTAL)


@case
def polars_read_hive(out):
    west = pl.scan_parquet(f"{IN}/hive/", hive_partitioning=True).filter(region="west")
    eq(west.select(pl.sum("amount")).collect().item(), WEST)


@case
def polars_glob(out):
    eq(pl.scan_csv(f"{IN}/logs/*.csv").collect()["amount"].sum(), 21)


@case
def polars_write_csv(out):
    pl.DataFrame(SMALL).write_csv(f"{out}/f.csv")
    eq(out.get("f.csv"), CSV)


@case
def polars_write_parquet(out):
    pl.DataFrame(SMALL).write_parquet(f"{out}/f.parquet")
    eq(out.amount(), 7)


@case
def polars_write_partitioned(out):
    pl.DataFrame(SMALL).write_parquet(f"{out}/t", partition_by="region")
    out.check_partitions()


@case
def polars_upload_big(out):
    pl.DataFrame({"b": [big()]}).write_ipc(f"{out}/f")
    eq(pl.read_ipc(out.get("f")).item(), big())


# DuckDB


def duck(sql):
    db = Lazy("duckdb").connect(config={"autoinstall_known_extensions": False})
    db.sql("load httpfs")
    if not db.sql("from duckdb_secrets() where secret_string like '%endpoint=%'").fetchall():
        need("DUCKDB_S3_ENDPOINT")
    return db.execute(sql).fetchone()[0]


DUCK_SMALL = "(from (values ('east', 1), ('west', 2), ('east', 4)) t(region, amount))"


@case
def duckdb_read_csv(out):
    eq(duck(f"select sum(amount) from '{IN}/sales.csv'"), TOTAL)


@case
def duckdb_read_parquet(out):
    eq(duck(f"select sum(amount) from '{IN}/sales.parquet'"), TOTAL)


@case
def duckdb_read_hive(out):
    eq(duck(f"select sum(amount) from '{IN}/hive/*/*.parquet' where region = 'west'"), WEST)


@case
def duckdb_glob_paged(out):
    eq(duck(f"select count(*) from glob('{IN}/many/*.txt')"), MANY)


@case
def duckdb_odd_keys(out):
    eq(duck(f"select list(content order by filename) from read_text('{IN}/odd/*')"), ODD)


@case
def duckdb_overwrite_csv(out):
    for source in ("(select 0)", DUCK_SMALL):
        duck(f"copy {source} to '{out}/f.csv'")
    eq(out.get("f.csv"), CSV)


@case
def duckdb_write_parquet(out):
    duck(f"copy {DUCK_SMALL} to '{out}/f.parquet'")
    eq(out.amount(), 7)


@case
def duckdb_write_partitioned(out):
    duck(f"copy {DUCK_SMALL} to '{out}/t' (format parquet, partition_by region)")
    out.check_partitions()


@case
def duckdb_upload_big(out):
    duck(f"copy (select repeat('x', 999) from range(100000)) to '{out}/f.csv' (header false)")
    eq(out.get("f.csv"), (b"x" * 999 + b"\n") * 100_000)


# Delta Lake


@case
def delta_read(out):
    eq(deltalake.DeltaTable(f"{IN}/delta").to_pandas().amount.sum(), 14)


@case
def delta_create(out):
    deltalake.write_deltalake(f"{out}/t", pa.table(SMALL))
    eq((out.amount(), f"t/_delta_log/{0:020}.json" in out.names()), (7, True))


@case
def delta_append(out):
    for _ in range(2):
        deltalake.write_deltalake(f"{out}/t", pa.table(SMALL), mode="append")
    eq((out.amount(), f"t/_delta_log/{1:020}.json" in out.names()), (14, True))
