"""Reads the orders in data/, and writes results/totals.csv."""

from pathlib import Path

from salesreport.orders import read_orders
from salesreport.totals import by_region, write_totals

totals = by_region(read_orders(Path("data")))
results = Path("results")
results.mkdir(exist_ok=True)
write_totals(totals, results / "totals.csv")
print(f"{len(totals)} regions, {sum(totals.values())} in all")
