"""Appends one month of made-up sales to a Delta table. It knows nothing of s3diode.

s3diode run --in ./sales --update ./lake -- python append.py 2026-01
"""

import sys

import deltalake
import pandas as pd

TABLE = "s3://lake/sales"


def main() -> None:
    month = sys.argv[1]
    sales = pd.read_csv(f"s3://sales/{month}.csv")
    deltalake.write_deltalake(TABLE, sales, mode="append")
    table = deltalake.DeltaTable(TABLE)
    print(f"version {table.version()} has {table.count()} rows")


if __name__ == "__main__":
    main()
