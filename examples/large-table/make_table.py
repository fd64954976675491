"""Writes a Delta table of made-up trips, of about 170 MB, to the URL that it is given."""

import random
import sys

import deltalake
import pyarrow as pa

CITIES = ["Accra", "Lima", "Oslo", "Pune"]
MONTHS = 12
TRIPS_A_MONTH = 14_000
# The recorded route makes up most of a row, and a question about fares never reads it.
ROUTE_BYTES = 1024


def trips(month: int) -> pa.Table:
    choose = random.Random(month)
    return pa.table(
        {
            "month": [month] * TRIPS_A_MONTH,
            "city": choose.choices(CITIES, k=TRIPS_A_MONTH),
            "cents": choose.choices(range(300, 9000), k=TRIPS_A_MONTH),
            "route": [choose.randbytes(ROUTE_BYTES) for _ in range(TRIPS_A_MONTH)],
        }
    )


def main() -> None:
    for month in range(1, MONTHS + 1):
        deltalake.write_deltalake(sys.argv[1], trips(month), mode="append")


if __name__ == "__main__":
    main()
