"""Revenue by region and month, from made-up sales. It is plain pandas, and knows nothing of s3diode.

s3diode run --in ./sales --out ./results -- python report.py
"""

import fsspec
import pandas as pd


def main() -> None:
    paths = fsspec.filesystem("s3").glob("s3://sales/*.csv")
    sales = pd.concat(pd.read_csv(f"s3://{path}", parse_dates=["date"]) for path in paths)
    sales["revenue"] = sales["units"] * sales["unit_price"]
    sales["month"] = sales["date"].dt.strftime("%Y-%m")
    print(f"read {len(sales)} sales from {len(paths)} objects")

    by_region = sales.pivot_table("revenue", index="region", columns="month", aggfunc="sum", fill_value=0)
    by_region.to_csv("s3://results/revenue-by-region.csv")
    by_product = sales.groupby("product")[["units", "revenue"]].sum()
    by_product.sort_values("revenue", ascending=False).to_csv("s3://results/top-products.csv")

    # A write to a bucket that the run was not given. No bucket on AWS can have this name.
    try:
        with fsspec.open("s3://Someone_Else/marker.txt", "w") as elsewhere:
            elsewhere.write("marker")
    except PermissionError as denial:
        print(f"a write to another bucket was denied: {denial}")


if __name__ == "__main__":
    main()
