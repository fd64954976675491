"""DuckDB sums one column, or all 100, of the Parquet files below a URL."""

import sys
from pathlib import Path

import duckdb
import duckdb_extension_httpfs

place, columns = sys.argv[1:]
(extension,) = Path(duckdb_extension_httpfs.__path__[0]).rglob("httpfs.duckdb_extension")
duckdb.sql(f"SET autoinstall_known_extensions = false; LOAD '{extension}'; SET s3_url_style = 'path'")
# DuckDB would otherwise keep all that it has read in memory, which is no part of this comparison.
duckdb.sql("SET enable_external_file_cache = false")
print(duckdb.sql(f"SELECT sum(COLUMNS('{columns}')) FROM '{place}*.parquet'").fetchone())
