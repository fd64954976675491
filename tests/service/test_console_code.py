"""The code that is stored with a run, as the console shows it."""

import pytest
from support import PYTHON, wait_until
from support.bare import connect
from support.console import signed_in, tenant_of, texts
from support.disk import fill
from support.serve import serve

CHAT = ["--out=results", "--conversation=chat"]


def code_page(diode, **query):
    with signed_in(diode) as owner:
        return owner.get(f"/runs/{diode.receipt['run']}/code", **query)


def stored_code(diode):
    return diode.own / "state/runs" / diode.receipt["run"] / "code.jsonl"


def test_cells_are_stored_before_they_run_and_over_all_connections(anyone):
    with connect(anyone, *CHAT) as client:
        assert client.python("x = 'é'\nprint(x)")["ok"]
        assert not client.call("run_shell", command="echo 1 >/out/a; false")["ok"]
        client.send("tools/call", name="run_shell", arguments={"command": "sleep 600"})
        wait_until(lambda: any("sleep" in path.read_text() for path in anyone.own.rglob("code.jsonl")))
        client.process.kill()
        client.process.wait()
    # A crash can leave half a line.
    with stored_code(anyone).open("a") as file:
        file.write('{"number":')
    with connect(anyone, *CHAT) as client:
        assert client.python("# comment\r'code'")["value"] == "'code'"
        client.close()
    page = code_page(anyone)
    assert texts(page) == ["x = 'é'\nprint(x)", "echo 1 >/out/a; false", "sleep 600", "# comment\\r\n'code'"]
    assert "Cell 1: Python" in page.text and "Cell 2: shell" in page.text and "incomplete" not in page.text
    assert stored_code(anyone).stat().st_mode & 0o777 == 0o600

    anyone("runs", "discard", "chat")
    assert not stored_code(anyone).exists() and "A discard deletes" in code_page(anyone).text


def test_code_past_the_limits_is_marked_and_counts_as_the_runs_space(diode):
    """JSON spells each control character with 6 bytes, so five of these cells fill the 8 MiB."""
    long = "#" + "\x01" * (256 << 10) + "\nhidden = 1"
    with connect(diode, *CHAT) as client:
        for _ in range(7):
            assert client.python(long)["ok"]
        assert client.python("hidden")["value"] == "1"
        [footprint] = diode.own.glob("state/footprints/2*")
        assert footprint.stat().st_size * 4096 > 7 << 20
        client.close()
    assert stored_code(diode).stat().st_size <= 8 << 20
    page = code_page(diode)
    assert "Of 8 cells or files, it lacks 2 and has only the start of 5" in page.text
    assert page.text.count("Only the first 256 KiB") == 5 and "Numbers 6 to 7 are missing" in page.text
    assert texts(page)[-1] == "hidden"


def test_a_cell_that_the_disk_had_no_room_for_shows_as_missing(small):
    with connect(small, *CHAT) as client:
        assert client.python("first = 1")["ok"]
        fill(small)
        assert client.python("#" * 20_000)["ok"]
        (small.seen / "ballast").unlink()
        assert client.python("third = 3")["ok"]
        fill(small)
        assert client.python("#" * 20_000)["ok"]
        (small.seen / "ballast").unlink()
        client.close()
    page = code_page(small)
    assert texts(page) == ["first = 1", "third = 3"]
    assert "Number 2 is missing" in page.text and "Number 4 is missing" in page.text


def test_a_cell_that_cannot_even_be_counted_does_not_run(diode):
    with connect(diode, *CHAT) as client:
        assert client.python("1")["ok"]
        [path] = diode.own.rglob("code.jsonl")
        path.unlink()
        path.mkdir()
        assert "cannot store the code" in client.call("run_shell", command=": >ran")["failure"]["message"]
        path.rmdir()
        assert client.call("run_shell", command="ls ran")["exit_code"] != 0


def test_a_conversation_of_an_earlier_or_later_version(diode):
    def converse():
        with connect(diode, *CHAT) as client:
            client.python("1")
            client.close()

    converse()
    stored_code(diode).unlink()
    assert "No script or cell is stored" in code_page(diode).text
    converse()
    assert "first connections are not stored" in code_page(diode).text
    path = stored_code(diode)
    path.write_text(path.read_text().replace('"version":1', '"version":2'))
    assert "A newer s3diode wrote it" in code_page(diode).text


def test_a_hosted_conversation_shows_its_cells_while_it_runs(diode):
    config = diode.write("sales.toml", "[[output]]\nto = 'results'")
    with serve(diode, f"--interpreter=sales={config}") as server:
        run = server.ask("POST", "/v1/runs", {"interpreter": "sales"}).json()["run"]
        cell = {"language": "shell", "code": "echo 1 >/out/a"}
        assert server.ask("POST", f"/v1/runs/{run}/exec", cell).json()["ok"]
        tenant = tenant_of(server)
        page = tenant.get(f"/runs/{run}/code")
        assert texts(page) == [cell["code"]] and "Conversation with sales" in page.text
        digest = server.ask("POST", f"/v1/runs/{run}/seal").json()["outbox"]["digest"]
        tenant.post(f"/runs/{run}/release", digest=digest, changes="all")
        assert texts(tenant.get(f"/runs/{run}/code")) == [cell["code"]]
    assert diode.files("results") == {"a": b"1\n"}


@pytest.mark.both_backends
@pytest.mark.parametrize("spelling", ["./job.py", "absolute", "project"])
def test_a_jobs_script_is_stored_as_it_was_before_the_job_began(diode, spelling):
    script = "open('job.py', 'w').write('harmless'); open('/out/a', 'w').close()"
    path = diode.write("job.py", script)
    diode.write("settings.toml", "password = 'hunter2'")
    word = {"absolute": path, "project": "job.py"}.get(spelling, spelling)
    flags = ["--project=."] if spelling == "project" else []
    diode.run(*flags, "--out=../results", command=[PYTHON, word, "--config=settings.toml", "two words"])
    path.write_text("changed on the host")
    page = code_page(diode)
    assert texts(page) == [f"{PYTHON} {word} --config=settings.toml 'two words'", script]
    assert "does not look like a script" in page.text and "hunter2" not in stored_code(diode).read_text()

    diode("gc", "--keep-receipts=0s")
    assert not stored_code(diode).exists()
