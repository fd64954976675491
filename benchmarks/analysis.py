"""One question each for pandas, polars and DuckDB, on 200 Parquet files of 10,000 rows."""

import sys
from pathlib import Path

import duckdb
import duckdb_extension_httpfs
import numpy as np
import pandas as pd
import polars as pl

if sys.argv[1] == "make":
    random = np.random.default_rng(0)
    for day in range(200):
        columns = {
            name: random.integers(1, most, 10_000)
            for name, most in [("shop", 50), ("item", 5000), ("cents", 99_999)]
        }
        pd.DataFrame({"day": day, **columns}).to_parquet(f"{sys.argv[2]}{day:03}.parquet")
    sys.exit()

sales, out = sys.argv[1:]
by_shop = pd.read_parquet(sales).groupby("shop")["cents"].sum()
by_shop.to_csv(f"{out}shops.csv")

by_item = pl.scan_parquet(f"{sales}*.parquet").group_by("item").agg(pl.col("cents").sum()).collect()
by_item.write_parquet(f"{out}items.parquet")

(extension,) = Path(duckdb_extension_httpfs.__path__[0]).rglob("httpfs.duckdb_extension")
duckdb.sql(f"SET autoinstall_known_extensions = false; LOAD '{extension}'; SET s3_url_style = 'path'")
by_day = duckdb.sql(f"SELECT day, sum(cents) AS cents FROM '{sales}*.parquet' GROUP BY day").df()
by_day.to_csv(f"{out}days.csv")

print(by_shop.sum(), by_item["cents"].sum(), by_day["cents"].sum())
