"""Monthly revenue as a table, a chart for each region, and a few words."""

import fsspec
import pandas as pd
from matplotlib.figure import Figure


def main() -> None:
    paths = fsspec.filesystem("s3").glob("s3://sales/*.csv")
    sales = pd.concat(pd.read_csv(f"s3://{path}") for path in paths)
    sales["month"] = sales["date"].str[:8] + "01"
    sales["revenue"] = sales["units"] * sales["unit_price"]
    revenue = sales.groupby(["region", "month"], as_index=False)["revenue"].sum()
    revenue.to_csv("s3://report/revenue.csv", index=False)

    for region, rows in revenue.groupby("region"):
        figure = Figure(figsize=(5, 2.5), layout="constrained")
        axes = figure.subplots()
        axes.bar(rows["month"].str[:7], rows["revenue"])
        axes.set_title(f"Revenue in the {region}")
        with fsspec.open(f"s3://report/charts/{region}.png", "wb") as chart:
            figure.savefig(chart, format="png")

    totals = revenue.groupby("region")["revenue"].sum()
    with fsspec.open("s3://report/summary.md", "w") as summary:
        summary.write(f"# Sales\n\nRevenue was {totals.sum():,}, and highest in the {totals.idxmax()}.\n")


if __name__ == "__main__":
    main()
