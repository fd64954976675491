"""A small synthetic shop data set for s3://shop-data/. Needs pyarrow and openpyxl."""
import csv
import io
import json
import random
import re
import zipfile
from datetime import date, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
from openpyxl import Workbook

START = datetime(2024, 3, 1)
ORDERS_PER_DAY = [270, 340, 320, 250, 260, 275, 285]  # 2,000 in all
TARGETS = {"North": 42000, "South": 36000, "East": 27000, "West": 26000}
PRICES = {"Backpack": 49.0, "Bottle": 14.5, "Headphones": 89.0, "Lamp": 32.0, "Mug": 9.5, "Notebook": 5.0}
MAX_QUANTITY = {"Consumer": 2, "Small Business": 4, "Enterprise": 7}
SCHEMA = pa.schema([
    ("order_id", pa.int64()), ("customer_id", pa.int64()), ("region", pa.string()),
    ("product", pa.string()), ("quantity", pa.int64()), ("price", pa.float64()),
    ("ts", pa.timestamp("us")),
])


def _targets_xlsx() -> bytes:
    wb = Workbook()
    wb.active.title = "targets"
    wb.active.append(["region", "target"])
    for row in TARGETS.items():
        wb.active.append(row)
    raw, out = io.BytesIO(), io.BytesIO()
    wb.save(raw)
    # openpyxl puts the current time in the zip entries and the document properties.
    with zipfile.ZipFile(raw) as src, zipfile.ZipFile(out, "w") as dst:
        for name in sorted(src.namelist()):
            data = src.read(name)
            if name == "docProps/core.xml":
                data = re.sub(rb"\d{4}-\d\d-\d\dT[\d:.]+Z", b"2024-03-01T00:00:00Z", data)
            dst.writestr(zipfile.ZipInfo(name, (2024, 3, 1, 0, 0, 0)), data)
    return out.getvalue()


def objects() -> dict[str, bytes]:
    rng = random.Random(42)
    out = {}

    segments = {c: rng.choices(list(MAX_QUANTITY), [6, 3, 1])[0] for c in range(1, 301)}
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["customer_id", "name", "segment", "signup_date"])
    for c, segment in segments.items():
        signup = date(2023, 1, 1) + timedelta(days=rng.randrange(420))
        writer.writerow([c, f"Customer {c:03d}", segment, signup.isoformat()])
    out["customers.csv"] = text.getvalue().encode()

    buyers = list(range(1, 286))  # the last fifteen customers never order
    activity = [rng.uniform(0.2, 3) for _ in buyers]
    order_id = 10000
    for day, count in enumerate(ORDERS_PER_DAY):
        rows = []
        for second in sorted(int(rng.triangular(0, 86399, 64800)) for _ in range(count)):
            order_id += 1
            c = rng.choices(buyers, activity)[0]
            product = rng.choices(list(PRICES), [2, 3, 1, 2, 4, 4])[0]
            rows.append({
                "order_id": order_id,
                "customer_id": c,
                "region": rng.choices(list(TARGETS), [33, 26, 23, 18])[0],
                "product": product,
                "quantity": rng.randint(1, MAX_QUANTITY[segments[c]]) * (8 if order_id % 397 == 0 else 1),
                "price": round(PRICES[product] * rng.uniform(0.85, 1.1), 2),
                "ts": START + timedelta(days=day, seconds=second),
            })
        buf = io.BytesIO()
        pq.write_table(pa.Table.from_pylist(rows, schema=SCHEMA), buf)
        out[f"sales/day={day + 1:02d}/part-0.parquet"] = buf.getvalue()

    events = []
    for _ in range(1200):
        c = rng.randint(1, 300)
        ts = START + timedelta(seconds=rng.randrange(7 * 86400 - 3600))
        for kind, goes_on in [("view", 0.45), ("add_to_cart", 0.5), ("checkout", 0)]:
            events.append({"customer_id": c, "kind": kind, "ts": ts.isoformat()})
            if rng.random() >= goes_on:
                break
            ts += timedelta(seconds=rng.randint(20, 900))
    events.sort(key=lambda e: (e["ts"], e["customer_id"]))
    out["events/events.jsonl"] = "".join(json.dumps(e) + "\n" for e in events).encode()

    out["targets.xlsx"] = _targets_xlsx()
    return out
