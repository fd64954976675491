"""The console's lists, and the releases and discards that are made from them."""

import html
import re
import shutil

from support.bare import connect
from support.console import field, hold, names, revision, signed_in
from support.diode import writes
from support.disk import fill


def follow(visitor, answer, relation):
    return visitor.get(html.unescape(re.search(rf'rel="{relation}" href="([^"]*)"', answer.html)[1]))


def test_the_queue_has_pages_and_says_why_each_run_is_held(diode):
    with signed_in(diode) as owner:
        assert "Nothing is waiting" in owner.get().text
        hold(diode, writes(a=b"AKIA" + b"Z" * 16) + "\ns3('GET', 'other/a'); sys.exit(3)", status=3)
        text = owner.get().text
        assert "The command failed" in text and "1 warning" in text and "1 denied request" in text

        folder = diode.own / "state/runs" / diode.receipt["run"]
        for number in range(30):
            record = shutil.copytree(folder, folder.with_name(f"copy-{number}")) / "run.json"
            record.write_text(record.read_text().replace(folder.name, f"copy-{number}"))
        record.write_text("damaged")
        first = owner.get()
        second = follow(owner, first, "next")
        assert "1 to 25 of 30" in first.text and "Runs that cannot be read: 1" in first.text
        assert len(set(re.findall(r'/runs/([\w-]+)"', first.html + second.html))) == 30
        assert owner.get(page=10**30).status == 200 and "26 to 30" in owner.get(page=99).text


def test_a_part_is_exactly_what_was_selected(diode):
    """As globs, the first three names would match the others."""
    objects = {"*": b"1", "**": b"2", "{a,b}": b"3", "a": b"4", "b": b"5"}
    run, digest = hold(diode, writes(**objects))
    with signed_in(diode) as owner:
        listed = names(owner.get(run))
        ticked = [listed.index(f"s3://results/{name}") for name in ["*", "**", "{a,b}"]]
        confirmation = owner.get(f"{run}/release", digest=digest, part="ticked", index=ticked)
        assert "Release 3 changes?" in confirmation.text and "Stays held 2 changes" in confirmation.text

        # No missing or malformed selection stands for the whole run.
        for query in [
            {},
            {"part": "ticked"},
            {"part": "listed", "show": "x"},
            {"part": "ticked", "index": 5},
        ]:
            owner.get(f"{run}/release", status=400, digest=digest, **query)
        for changes in ["", "5", "0-5", "1.0", "0-1.1", "2-1", "-1", "*"]:
            owner.post(f"{run}/release", status=400, digest=digest, changes=changes)
        assert diode.files("results") == {}

        owner.post(f"{run}/release", digest=digest, changes=field(confirmation, "changes"))
        assert diode.files("results") == {"*": b"1", "**": b"2", "{a,b}": b"3"}
        assert "Released so far: 3 of 5" in owner.get(run).text and "partly released" in owner.get().text


def test_a_long_list_has_pages_and_what_is_refused_comes_first(diode):
    diode.write("c.toml", "[[output]]\nto = 'results'\nallow = { name = '*.txt' }")
    code = "for n in range(250): put(f'results/{n:03}.txt')\nput('results/100.exe'); put('results/z.exe')"
    run, digest = hold(diode, code, "--config=c.toml", status=None)
    with signed_in(diode) as owner:
        pages = [owner.get(run)]
        pages += [follow(owner, pages[0], "next"), owner.get(run, page=3)]
        listed = [name for page in pages for name in names(page)]
        assert listed[:2] == ["s3://results/100.exe", "s3://results/z.exe"] and len(set(listed)) == 252
        assert "Release all" not in pages[0].text and "Release what is allowed" in pages[0].text
        assert len(names(owner.get(run, search="/24"))) == 10
        assert "No change matches" in owner.get(run, search="*").text

        refusal = owner.get(f"{run}/release", status=422, digest=digest, part="all")
        assert "The rules refuse 2 objects" in refusal.text and 'name="changes"' not in refusal.html
        owner.post(f"{run}/release", status=422, digest=digest, changes="all")
        assert diode.files("results") == {}

        confirmation = owner.get(f"{run}/release", digest=digest, part="listed", show="allowed")
        assert field(confirmation, "changes") == "0-99.101-250" and "150 more" in confirmation.text
        owner.post(f"{run}/release", digest=digest, changes="0-99.101-250")
    assert sorted(diode.files("results")) == [f"{n:03}.txt" for n in range(250)]


def test_an_update_shows_what_is_added_replaced_and_deleted(diode, prefix):
    prefix.reset({"old": b"1", "gone": b"2", "kept": b"3"})
    script = "cd /out; echo new >old; rm gone; echo new >new"
    diode.run(prefix.update, "--hold", command=["sh", "-ec", script])
    run, digest = f"/runs/{diode.receipt['run']}", diode.receipt["outbox"]["digest"]
    with signed_in(diode) as owner:
        for show, name in [("added", "new"), ("replaced", "old"), ("deleted", "gone")]:
            [listed] = names(owner.get(run, show=show))
            assert listed.endswith(f"/{name}")
        assert "/kept" in owner.get(f"{run}/inputs").text
        confirmation = owner.get(f"{run}/release", digest=digest, part="listed", show="deleted")
        assert "Deletes 1 object" in confirmation.text
        owner.post(f"{run}/release", digest=digest, changes=field(confirmation, "changes"))
        assert prefix.contents() == {"old": b"1", "kept": b"3"}

        prefix.change({"old": b"another writer's"})
        owner.post(f"{run}/release", status=409, digest=digest, changes="all")
        assert "Another writer got there first" in owner.get(run).text
    assert prefix.contents() == {"old": b"another writer's", "kept": b"3"}


def test_a_destination_that_holds_the_name_needs_the_option(diode):
    diode.write("results/a", "there before")
    run, digest = hold(diode, writes(a=b"new"))
    with signed_in(diode) as owner:
        failed = owner.post(f"{run}/release", status=409, digest=digest, changes="all")
        assert "did not finish" in failed.text and "<details open>" in failed.html
        assert diode.files("results") == {"a": b"there before"}
        owner.post(f"{run}/release", digest=digest, changes="all", overwrite="on")
    assert diode.files("results") == {"a": b"new"}


def test_nothing_is_done_to_a_run_that_has_changed_since_it_was_shown(diode):
    def write(text):
        with connect(diode, "--out=results", "--conversation=chat") as client:
            assert client.call("run_shell", command=f"echo {text} >/out/a")["ok"]
            client.close()
        return diode.receipt["outbox"]["digest"]

    shown = write("reviewed")
    run = f"/runs/{diode.receipt['run']}"
    with signed_in(diode) as owner:
        links = re.findall(rf'href="({owner.base}{run}[^"]*)"', owner.get(run).html)
        assert len(links) > 5
        current = write("swapped")
        for link in links:
            assert "has changed since you opened it" in owner.get(html.unescape(link), status=409).text
        for decision in ["release", "discard"]:
            answer = owner.post(f"{run}/{decision}", status=409, digest=shown, changes="all")
            assert current not in answer.html
            owner.post(f"{run}/{decision}", status=400, changes="all")
        assert diode.files("results") == {} and diode.json("runs", "show", "chat")["state"] == "held"

        owner.post(f"{run}/release", digest=current, changes="all")
        assert "is released" in owner.post(f"{run}/discard", status=409, digest=current).text
    assert diode.files("results") == {"a": b"swapped\n"}


def test_runs_are_read_released_and_discarded_on_a_full_disk(small):
    released, dropped = (hold(small, writes(**{name: b"contents"})) for name in "ab")
    with signed_in(small) as owner:
        fill(small)
        assert "contents" in owner.get(f"{released[0]}/output", index=0).text
        owner.post(f"{released[0]}/release", digest=released[1], changes="all")
        fill(small)
        owner.post(f"{dropped[0]}/discard", digest=dropped[1], revision=revision(owner, *dropped))
        assert "Nothing is waiting" in owner.get().text
    assert small.files("results") == {"a": b"contents"}
