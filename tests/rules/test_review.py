"""What `runs show` gives a reviewer, and its page in a real browser."""

import base64
import io
import os
import shutil

import pytest
from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright
from support.diode import writes


def test_outputs_come_with_types_and_warnings_that_stop_nothing(diode):
    diode.write("data/customers.csv", "a,b\n1,2\n")
    key_id, encoded = "AKIA" + "Z" * 16, base64.b64encode(b"a message that hides in a name").decode()
    objects = {
        "copy.bin": b"a,b\n1,2\n",
        "log.txt": f"id={key_id}".encode(),
        encoded: b"",
        "t.parquet": b"PAR1\0",
    }
    diode.run("--in=data", "--out=results", "--hold", code=writes(**objects))
    outputs = diode.json("runs", "show", diode.receipt["run"])["outputs"]
    assert [(one["type"], [warning["kind"] for warning in one["warnings"]]) for one in outputs] == [
        ("empty", ["encoded-name"]),
        ("text", ["copy-of-input"]),
        ("text", ["credential"]),
        ("parquet", ["not-examined"]),
    ]
    text = diode("runs", "show", diode.receipt["run"]).stdout
    assert (
        "copy of the input s3://data/customers.csv" in text and "AWS access key" in text and "parquet" in text
    )
    assert key_id not in text.partition("started")[2]
    diode("runs", "release", diode.receipt["run"])
    assert diode.files("results") == objects


def test_what_has_changed_on_disk_is_neither_shown_nor_released(diode):
    diode.write("c.toml", "[[output]]\nto = 'results'\nallow = { name = 'v', format = 'json' }")
    diode.run("--config=c.toml", "--hold", code=writes(v=b"1"))
    run = diode.receipt["run"]
    next(diode.own.glob("state/runs/*/outbox/canonical-*")).write_text("2\n")
    for command, status in [
        (["show", run, "--format=html"], 125),
        (["cat", run, "s3://results/v"], 125),
        (["release", run], 123),
    ]:
        assert "has changed" in diode("runs", *command, status=status).stderr
    assert diode.files("results") == {}


@pytest.fixture
def page():
    """Chromium with no way to any network: every name and address fails to resolve."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "Chromium is not on PATH; scripts/test installs it"
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        yield browser.new_page()
        browser.close()


ATTACK = "\"'></pre></td></table><script>window.ran=1</script><img src=fetched.png onerror=window.ran=1>"


def visit(page, path):
    """Whether the page ran a script of its own, and what else it asked for."""
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri(), wait_until="networkidle")
    return page.evaluate("window.ran"), [
        url for url in requests if not url.startswith(("data:", path.as_uri()))
    ]


def test_the_page_previews_everything_and_runs_nothing(diode, page):
    chart = io.BytesIO()
    Figure(figsize=(1, 0.5)).savefig(chart, format="png")
    svg = f"<svg xmlns='http://www.w3.org/2000/svg' onload='window.ran=1'>{ATTACK}</svg>"
    objects = {
        "chart.png": chart.getvalue() + ATTACK.encode(),
        "fake.png": svg.encode(),
        "long.txt": b"line\n" * 8000,
        "page.html": f"GIF8\U000e0100\u202e\x1b{ATTACK}".encode(),
        "table.csv": f"name,value\n=1+1,{ATTACK[1:]}\n".encode() + b"a,b\n" * 200,
        "%22%3E%3Cimg%20src=fetched.png%20onerror=window.ran=1%3E": b"\0",
    }
    diode.write("c.toml", "[[output]]\nto = 'results'\nallow = { name = '{[a-z],_}*' }")
    code = writes(**objects) + "\ns3('GET', 'other/%3Cscript%3Ewindow.ran=1%3C/script%3E')"
    diode.run("--config=c.toml", code=code, status=123)
    html = diode("runs", "show", diode.receipt["run"], "--format=html").stdout

    # Escaping has to be enough by itself, so the page is also tried without its policy.
    bare = "\n".join(line for line in html.splitlines() if "Content-Security-Policy" not in line)
    for text in (bare, html):
        assert visit(page, diode.write("review.html", text)) == (None, [])
        assert page.locator("script, svg, iframe, object").count() == 0
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [100]
    assert page.locator("section table tr").count() == 101
    assert page.locator("section table tr").nth(1).locator("td").all_inner_texts() == ["=1+1", ATTACK[1:]]
    shown = page.inner_text("body")
    for words in (
        svg,
        "GIF8\\u{e0100}\\u{202e}\\u{1b}" + ATTACK,
        "first 100 rows",
        "first 32 KiB",
        "not re-encoded",
        "no preview",
    ):
        assert words in shown
    assert "<img src" in page.inner_text("#violations") and "<script>" in page.inner_text("#denied")
    assert all(output["sha256"] in shown for output in diode.receipt["outputs"])

    # The controls: the same text runs where it is not escaped, unless the policy is there.
    assert visit(page, diode.write("policy.html", html + ATTACK))[0] is None
    ran, requests = visit(page, diode.write("neither.html", bare + ATTACK))
    assert ran == 1 and os.path.basename(requests[0]) == "fetched.png"


def test_a_released_run_still_has_a_page(diode):
    diode.run("--out=results", code=writes(a=b"a"))
    html = diode("runs", "show", diode.receipt["run"], "--format=html").stdout
    assert "s3://results/a" in html and "<section" not in html
