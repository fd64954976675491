"""Works out the totals, and writes them as CSV."""

import csv
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path

from salesreport.orders import Order


def by_region(orders: Iterable[Order]) -> dict[str, Decimal]:
    totals: dict[str, Decimal] = defaultdict(Decimal)
    for order in orders:
        totals[order.region] += order.amount
    return totals


def write_totals(totals: dict[str, Decimal], path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["region", "total"])
        writer.writerows(sorted(totals.items()))
