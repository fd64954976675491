"""The inputs of the cases, put into a real S3 server."""

import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import CSV, MANY, ODD, REGIONS, ROWS, SMALL, big, boto3, deltalake, local, pa, pd, xr


def seed():
    rng = random.Random(0)
    sales = pd.DataFrame(
        {
            "id": range(ROWS),
            "region": REGIONS * (ROWS // 4),
            "amount": [i % 997 for i in range(ROWS)],
            "note": [rng.randbytes(16).hex() for _ in range(ROWS)],
        }
    )
    s3 = boto3.client("s3")
    for bucket in ("data", "results"):
        s3.create_bucket(Bucket=bucket)
    with tempfile.TemporaryDirectory() as tmp:
        root = Path(tmp)
        sales.to_csv(root / "sales.csv", index=False)
        sales.to_parquet(root / "sales.parquet", index=False, row_group_size=50_000)
        sales.to_parquet(
            root / "hive", index=False, partition_cols=["region"], basename_template="part-{i}.parquet"
        )
        pd.DataFrame(SMALL).to_excel(root / "book.xlsx", index=False)
        for _ in range(2):
            deltalake.write_deltalake(root / "delta", pa.table(SMALL), mode="append")
        xr.Dataset({"v": ("x", list(range(100)))}).to_zarr(
            root / "cube.zarr", encoding={"v": {"chunks": (25,)}}
        )
        local(root / "big.bin", big())
        for day in (1, 2, 3):
            local(root / f"logs/2024-01-0{day}.csv", CSV)
        for i in range(MANY):
            local(root / f"many/{i:04}.txt", b"%d" % i)
        for name in ODD:
            local(root / "odd" / name, name.encode())

        def put(path):
            s3.put_object(Bucket="data", Key=f"in/{path.relative_to(root)}", Body=path.read_bytes())

        with ThreadPoolExecutor(8) as pool:
            count = len(list(pool.map(put, filter(Path.is_file, root.rglob("*")))))
    print(f"seeded {count} objects")
