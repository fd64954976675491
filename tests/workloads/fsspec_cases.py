"""pandas, s3fs, matplotlib, xarray and Jupyter."""

import io
from pathlib import Path

from harness import (
    CSV,
    IN,
    MANY,
    SMALL,
    TOTAL,
    WEST,
    Lazy,
    big,
    case,
    eq,
    fsspec,
    local,
    pd,
    xr,
)


@case
def pandas_read_csv(out):
    eq(pd.read_csv(f"{IN}/sales.csv").amount.sum(), TOTAL)


@case
def pandas_read_parquet(out):
    eq(pd.read_parquet(f"{IN}/sales.parquet", columns=["amount"]).amount.sum(), TOTAL)


@case
def pandas_read_hive(out):
    eq(pd.read_parquet(f"{IN}/hive", filters=[("region", "=", "west")]).amount.sum(), WEST)


@case
def pandas_read_excel(out):
    eq(pd.read_excel(f"{IN}/book.xlsx").to_dict("list"), SMALL)


@case
def pandas_write_csv(out):
    pd.DataFrame(SMALL).to_csv(f"{out}/f.csv", index=False)
    eq(out.get("f.csv"), CSV)


@case
def pandas_write_excel(out):
    pd.DataFrame(SMALL).to_excel(f"{out}/f.xlsx", index=False)
    eq(pd.read_excel(io.BytesIO(out.get("f.xlsx"))).to_dict("list"), SMALL)


@case
def pandas_write_parquet(out):
    pd.DataFrame(SMALL).to_parquet(f"{out}/f.parquet")
    eq(out.amount(), 7)


@case
def pandas_write_partitioned(out):
    pd.DataFrame(SMALL).to_parquet(f"{out}/t", partition_cols=["region"])
    out.check_partitions()


@case
def pandas_read_back(out):
    pd.DataFrame(SMALL).to_csv(f"{out}/f.csv", index=False)
    eq(pd.read_csv(f"{out}/f.csv").to_dict("list"), SMALL)


@case
def s3fs_glob(out):
    eq(len(fsspec.filesystem("s3").glob(f"{IN}/logs/2024-*.csv")), 3)


@case
def s3fs_list_paged(out):
    eq(len(fsspec.filesystem("s3").ls(f"{IN}/many")), MANY)


@case
def s3fs_download_big(out):
    fsspec.filesystem("s3").get(f"{IN}/big.bin", "f")
    eq(Path("f").read_bytes(), big())


@case
def s3fs_upload_big(out):
    fsspec.filesystem("s3").put(local("f", big()), f"{out}/f")
    eq(out.get("f"), big())


@case
def s3fs_stream_big(out):
    with fsspec.open(f"{out}/f", "wb") as f:
        f.write(big())
    eq(out.get("f"), big())


@case
def s3fs_rename(out):
    fs = fsspec.filesystem("s3")
    fs.pipe(f"{out}/tmp", CSV)
    fs.mv(f"{out}/tmp", f"{out}/f")
    eq((out.names(), out.get("f")), (["f"], CSV))


@case
def s3fs_delete(out):
    fs = fsspec.filesystem("s3")
    fs.pipe({f"{out}/tmp": CSV, f"{out}/f": CSV})
    fs.rm(f"{out}/tmp")
    eq(out.names(), ["f"])


@case
def s3fs_append(out):
    for line in CSV.splitlines(keepends=True):
        with fsspec.open(f"{out}/f", "ab") as f:
            f.write(line)
    eq(out.get("f"), CSV)


@case
def matplotlib_write_png(out):
    from matplotlib.figure import Figure

    figure = Figure()
    figure.subplots().plot(SMALL["amount"])
    with fsspec.open(f"{out}/f.png", "wb") as f:
        figure.savefig(f, format="png")
    eq(Lazy("matplotlib.image").imread(io.BytesIO(out.get("f.png"))).shape, (480, 640, 4))


@case
def xarray_read_zarr(out):
    eq(int(xr.open_zarr(f"{IN}/cube.zarr").v.sum()), 4950)


@case
def xarray_write_zarr(out):
    xr.Dataset({"v": ("x", [1, 2, 4])}).to_zarr(f"{out}/z")
    for name in out.names():
        local(name, out.get(name))
    eq(xr.open_zarr("z", consolidated=True).v.values.tolist(), [1, 2, 4])


@case
def jupyter_read_csv(out):
    from jupyter_client.manager import run_kernel

    code = f"import pandas; assert pandas.read_csv('{IN}/sales.csv').amount.sum() == {TOTAL}"
    with run_kernel() as kernel:
        eq(kernel.execute_interactive(code, timeout=60)["content"]["status"], "ok")
