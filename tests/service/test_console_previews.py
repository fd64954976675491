"""What the console shows of a file, and what it says that it leaves out."""

import datetime
import io
import os
import random

import pyarrow as pa
import pyarrow.parquet as pq
from support import descendants, peak_memory
from support.console import review, signed_in, table, texts


def parquet(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **options)
    return file.getvalue()


def hold_files(diode, files):
    """Holds a run that has written these files. Gives its path, and each file's index."""
    for name, contents in files.items():
        diode.write(f"data/{name}", contents)
    diode.run(
        "--in=data", "--out=results", "--hold", command=["sh", "-c", "cp /in/data/* /out && echo note >n.txt"]
    )
    return f"/runs/{diode.receipt['run']}", {name: index for index, name in enumerate(sorted(files))}


def test_text_tables_and_json(diode):
    json = '{"a":1,"a":[],"n":1.00000000000000000001,"s":"x\\",{ y","o":{"k":[1,2]}}'
    files = {
        "long.txt": "line\n" * 8000,
        "long.csv": "n,m\n" + "1,2\n" * 101,
        "whole.csv": 'n,m\n"1",2\n',
        "one.json": json,
        "deep.json": "[" * 10_000 + "]" * 10_000,
        "empty": "",
        "blob.exe": b"\0\1",
    }
    run, index = hold_files(diode, files)
    with signed_in(diode) as owner:
        page = {name: owner.get(f"{run}/output", index=index[name]) for name in files}
        assert "Only the first 32 KiB of 39.1 KiB" in page["long.txt"].text
        assert "Only the first 100 rows" in page["long.csv"].text and len(table(page["long.csv"])) == 101
        assert table(page["whole.csv"]) == [["n", "m"], ["1", "2"]] and "Only" not in page["whole.csv"].text
        assert texts(owner.get(f"{run}/output", index=index["whole.csv"], view="text")) == ['n,m\n"1",2']
        # The repeated key and the long number would not survive a parser.
        assert texts(page["one.json"])[0].splitlines()[:5] == [
            "{",
            '  "a": 1,',
            '  "a": [],',
            '  "n": 1.00000000000000000001,',
            '  "s": "x\\",{ y",',
        ]
        assert texts(page["deep.json"]) == [files["deep.json"]]
        assert "no text" in page["empty"].text and "no preview" in page["blob.exe"].text

        for name, saved_as in [("blob.exe", "blob.exe.untrusted"), ("whole.csv", "whole.csv")]:
            download = owner.get(f"{run}/output/download", index=index[name])
            assert download.body == (diode.cwd / "data" / name).read_bytes()
            assert download.getheader("content-disposition") == f'attachment; filename="{saved_as}"'
            assert download.getheader("content-type") == "application/octet-stream"
        assert texts(owner.get(f"{run}/file", path="n.txt")) == ["note"]
        assert owner.get(f"{run}/file/download", path="n.txt").body == b"note\n"
        owner.get(f"{run}/file", status=404, path="../run.json")
        owner.get(f"{run}/output", status=404, index=len(files))

        # A change after the part that a preview shows is noticed too.
        [blob] = [
            path for path in diode.own.glob("state/runs/*/outbox/blobs/*") if path.stat().st_size == 40_000
        ]
        blob.write_text("line\n" * 7999 + "LINE\n")
        assert "has changed" in owner.get(f"{run}/output", status=500, index=index["long.txt"]).text


def test_parquet(diode):
    noon = datetime.datetime(2026, 1, 2, 12, tzinfo=datetime.UTC)
    plain = {"n": [1, None], "<b>": ["é\u202e", ""], "at": [noon, noon], "list": [[1, 2], []]}
    files = {
        f"{codec}.parquet": parquet(plain, compression=codec)
        for codec in ["snappy", "zstd", "gzip", "brotli"]
    }
    wide = {f"c{number}": range(300) for number in range(60)} | {"c0": ["x" * 5000] * 300}
    files["wide"] = parquet(wide, row_group_size=30)
    run, index = hold_files(diode, files)
    with signed_in(diode) as owner:
        for name in files.keys() - {"wide"}:
            page = owner.get(f"{run}/output", index=index[name])
            heading, *rows = table(page)
            assert heading[:2] == ["n (Int64)", "<b> (Utf8)"] and "Only" not in page.text
            assert rows == [
                ["1", "é\\u{202e}", "2026-01-02T12:00:00Z", "[1, 2]"],
                ["null", "", "2026-01-02T12:00:00Z", "[]"],
            ]
        page = owner.get(f"{run}/output", index=index["wide"])
        assert table(page)[100][:2] == ["x" * 200 + "…", "99"]
        for words in ["first 100 of 300 rows", "first 50 of 60 columns", "Long values are cut"]:
            assert words in page.text
    assert "n (Int64)" in diode("runs", "show", "last", "--format=html").stdout


def test_a_large_parquet_file_says_which_columns_were_not_read(diode):
    columns = {"first": range(66), "blob": [os.urandom(1 << 20) for _ in range(66)], "last": range(66)}
    file = parquet(columns, compression="none", use_dictionary=False, write_statistics=False)
    run, _ = hold_files(diode, {"large": file})
    with signed_in(diode) as owner:
        page = owner.get(f"{run}/output", index=0)
    assert table(page)[66] == ["65", "(not read)", "65"] and "first 56 MiB" in page.text


def test_hostile_parquet_ends_only_its_own_process(diode):
    # A dictionary of one 10 MiB value becomes 1,000 MiB in the first 100 rows.
    bomb = pa.DictionaryArray.from_arrays([0] * 100, ["x" * (10 << 20)])
    files = {"bomb": parquet({"a": bomb}, compression="zstd", dictionary_pagesize_limit=1 << 30)}
    files["cut"] = b"PAR1\0"
    # The footer's first num_rows is the file's own. Thrift writes 300 as d8 04, and 82 00 stands for 1.
    honest = parquet({"s": ["a"] * 300}, store_schema=False)
    footer = len(honest) - 8 - int.from_bytes(honest[-8:-4], "little")
    files["modest"] = honest[:footer] + honest[footer:].replace(b"\x16\xd8\x04", b"\x16\x82\x00", 1)
    assert pq.read_metadata(io.BytesIO(files["modest"])).num_rows == 1
    sound = parquet(
        {"n": range(50), "s": [[str(n)] for n in range(50)]}, compression="none", store_schema=False
    )
    dice = random.Random(1)
    for number in range(20):
        damaged = bytearray(sound)
        for _ in range(4):
            damaged[dice.randrange(4, len(sound) - 8)] = dice.randrange(256)
        files[f"damaged-{number}"] = damaged
    run, index = hold_files(diode, files)
    with review(diode) as console:
        owner = console.visitor().sign_in(console.secret)
        page = {name: owner.get(f"{run}/output", index=index[name]) for name in files}
        assert peak_memory(console.process.pid) < 300 << 20 and descendants(console.process.pid) == []
    assert "more than the limit of 768 MiB of memory" in page["bomb"].text
    assert "no preview of this Parquet file" in page["cut"].text
    assert "of 300 rows are shown" in page["modest"].text
    assert all("Parquet file" in answer.text for answer in page.values())


def test_parquet_is_sent_only_to_a_process_that_has_confined_itself(diode):
    hold_files(diode, {"a": parquet({"n": [1]})})
    trace = diode.cwd / "trace"
    diode.wrapper = ["strace", "-f", "-o", trace, "--trace=execve,seccomp,read"]
    diode("runs", "show", "last", "--format=html")
    lines = trace.read_text().splitlines()
    [child] = [line.split()[0] for line in lines if "/.s3diode/parquet" in line and "execve" in line]
    calls = [line for line in lines if line.split()[0] == child]
    [confined] = [number for number, call in enumerate(calls) if "SECCOMP_SET_MODE_FILTER" in call]
    assert confined < min(number for number, call in enumerate(calls) if "PAR1" in call)
