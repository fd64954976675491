"""Finds the city with the most in fares, and appends it to a table. It knows nothing of s3diode."""

import sys

import deltalake


def main() -> None:
    trips_url, answers_url = sys.argv[1:]
    table = deltalake.DeltaTable(trips_url)
    trips = table.to_pyarrow_table(columns=["city", "cents"])
    totals = trips.group_by("city").aggregate([("cents", "sum")])
    best = totals.sort_by([("cents_sum", "descending")]).slice(0, 1)
    deltalake.write_deltalake(answers_url, best, mode="append")
    print(f"{best['city'][0]} leads after {len(trips)} trips")


if __name__ == "__main__":
    main()
