"""Reads orders from CSV files."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path


@dataclass(frozen=True)
class Order:
    region: str
    amount: Decimal


def read_orders(folder: Path) -> Iterator[Order]:
    for path in sorted(folder.glob("*.csv")):
        with path.open(newline="") as file:
            for row in csv.DictReader(file):
                yield Order(row["region"], Decimal(row["amount"]))
