"""Does revenue hang on one product? It reads every sale, and can say only yes or no and a score."""

import json

import fsspec
import pandas as pd


def main() -> None:
    paths = fsspec.filesystem("s3").glob("s3://sales/*.csv")
    sales = pd.concat(pd.read_csv(f"s3://{path}") for path in paths)
    revenue = (sales["units"] * sales["unit_price"]).groupby(sales["product"]).sum()
    share = float(revenue.max() / revenue.sum())
    with fsspec.open("s3://results/verdict.json", "w") as verdict:
        json.dump({"score": round(share * 1023), "concentrated": share > 0.5}, verdict, indent=2)


if __name__ == "__main__":
    main()
