"""The console keeps a reviewer from losing data, and from being misled by what it shows."""

import html
import re

from support.bare import connect
from support.budget import ONE_BIT, config
from support.console import field, names, revision, signed_in, texts


def held(diode):
    return f"/runs/{diode.receipt['run']}", diode.receipt["outbox"]["digest"]


def test_after_a_lost_write_only_a_tick_selects_a_delete_or_a_replacement(diode, prefix):
    before = {"moved": b"the only copy" * 10_000, "replaced": b"old"}
    prefix.reset(before)
    code = "os.rename('/out/moved', '/out/lost'); put('data/replaced'); put('data/added')"
    diode.run(prefix.update, "--max-outbox-size=100KiB", code=code, status=123)
    run, digest = held(diode)
    with signed_in(diode) as owner:
        for show in ["allowed", ""]:
            confirmation = owner.get(f"{run}/release", digest=digest, part="listed", show=show)
            assert names(confirmation) == ["s3://data/added"]
            assert "1 file could not join the outbox" in confirmation.text
        assert owner.get(run).text.count("This may be the object's only copy") == 2
        for show in ["deleted", "replaced"]:
            assert "that match" not in owner.get(run, show=show).text
            owner.get(f"{run}/release", status=400, digest=digest, part="listed", show=show)
        for changes, ticked in [("0-2", ""), ("1", ""), ("2", "1")]:
            owner.post(f"{run}/release", status=422, digest=digest, changes=changes, ticked=ticked)
        assert prefix.contents() == before

        owner.post(f"{run}/release", digest=digest, changes=field(confirmation, "changes"))
        assert prefix.contents() == before | {"added": b"x"}
        confirmation = owner.get(f"{run}/release", digest=digest, part="ticked", index=2)
        assert "May remove the only copy of 1 object" in confirmation.text
        form = {name: field(confirmation, name) for name in ["digest", "changes", "ticked"]}
        owner.post(f"{run}/release", **form)
    assert prefix.contents() == {"added": b"x", "replaced": b"old"}


def test_shell_code_is_shown_as_the_shell_reads_it(diode):
    """In each cell, `echo ran` runs although it could look like a comment or like an argument."""
    shown = {
        ": \r#; echo ran": ": \\r#; echo ran",
        ": \\\r\necho ran": ": \\\\r\necho ran",
        ": \\ \necho ran": ": \\\\u{20}\necho ran",
        ": \u00a0#; echo ran": ": \\u{a0}#; echo ran",
    }
    with connect(diode, "--out=results", "--conversation=chat") as client:
        for command in shown:
            assert client.call("run_shell", command=command)["stdout"] == "ran\n"
        client.close()
    with signed_in(diode) as owner:
        page = owner.get(f"{held(diode)[0]}/code")
    assert texts(page) == list(shown.values())
    assert page.text.count("spelled out with a backslash in these lines: 1.") == len(shown)


def test_a_script_in_another_encoding_has_a_note(diode):
    diode.write("hidden.py", "# coding: utf-7\n#+AAo-print('ran')\n")
    diode.write("plain.py", "# -*- coding: utf-8 -*-\r\npass\r\n")
    script = "python3 $0; : >/out/a"
    done = diode.run("--out=results", "--hold", command=["sh", "-c", script, "hidden.py", "plain.py"])
    assert done.stdout == "ran\n"
    with signed_in(diode) as owner:
        page = owner.get(f"{held(diode)[0]}/code")
    assert page.text.count("an encoding other than UTF-8") == 1 and "spelled out" not in page.text


def test_a_discard_spares_work_files_that_were_made_after_its_page(diode):
    def converse(command):
        with connect(diode, "--out=results", "--conversation=chat") as client:
            assert client.call("run_shell", command=command)["ok"]
            client.close()
        return held(diode)

    run, digest = converse("echo 1 >/out/a")
    with signed_in(diode) as owner:
        link = html.unescape(re.search(r'href="([^"]*/discard[^"]*)"', owner.get(run).html)[1])
        form = dict(re.findall(r'name="(digest|revision)" value="([^"]*)"', owner.get(link).html))
        assert converse("echo precious >notes.txt") == (run, digest)
        owner.post(f"{run}/discard", status=409, **form)
        owner.post(f"{run}/discard", status=409, digest=digest)
        owner.get(link, status=409)
        assert texts(owner.get(f"{run}/file", path="notes.txt")) == ["precious"]
        owner.post(f"{run}/discard", digest=digest, revision=revision(owner, run, digest))
        owner.get(f"{run}/file", status=410, path="notes.txt")


def test_a_preview_counts_the_bytes_that_cannot_be_seen(diode):
    files = {
        "a.json": ("[1," + " \t" * 1000 + "2]  \n", 2002),
        "b.json": ('{"a":"b c"}\n', 0),
        "c.csv": ("n,m\n" + "\n" * 3000 + "1,2  \n", 3002),
        "d.csv": ("n,m\n" + "\n" * 3000 + "1,2\n" * 200, 3000),
        "e.csv": ("n,m\n1,2\n", 0),
        "f.txt": ("a \t\nb\r\n", 3),
        "g.txt": ("a\r\n\r\nb\r\n", 0),
    }
    for name, (text, _) in files.items():
        diode.write(f"data/{name}", text.encode())
    diode.run("--in=data", "--out=results", "--hold", command=["sh", "-c", "cp /in/data/* /out"])
    with signed_in(diode) as owner:
        for index, (name, (_, unseen)) in enumerate(files.items()):
            text = owner.get(f"{held(diode)[0]}/output", index=index).text
            found = re.search(r"You cannot see (\d+) bytes", text)
            assert (int(found[1]) if found else 0) == unseen, name


def test_a_run_shows_what_is_left_of_its_budget_and_when_there_is_room(diode, bucket):
    def hold(bits):
        file = config(diode, f"{bucket}/{{run}}/", bits, rules=ONE_BIT)
        diode.run(f"--config={file}", "--hold", command=["touch", "/out/done"])
        return held(diode)

    hold(1000)
    cost = diode.receipt["capacity_bits"]
    (first, digest), (second, other_digest) = hold(cost), hold(cost)
    with signed_in(diode) as owner:
        text = owner.get(first).text
        assert f"team has {cost} left of its {cost} bit" in text and "has room for this release." in text
        owner.post(f"{first}/release", digest=digest, changes="all")
        assert f"Charged so far {cost} bit" in owner.get(first).text
        for page in [owner.get(second), owner.get(f"{second}/release", digest=other_digest, part="all")]:
            assert re.search(r"team has 0 left .* has room for this release at \d{4}-.* UTC", page.text)
