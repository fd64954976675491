"""The console in Chromium, with hostile names and contents, and with a hostile page on another port."""

import contextlib
import http.server
import shutil
import struct
import threading
import urllib.parse
import zlib

import pytest
from playwright.sync_api import sync_playwright
from support import PYTHON
from support.console import hold, review
from support.diode import PRELUDE, writes
from support.serve import TOKEN, serve

ATTACK = "\"'></pre></td></table><script>window.ran=1</script><img src=fetched.png onerror=window.ran=1>"
HIDDEN = "\u202e\x1b\U000e0041"


@pytest.fixture(scope="module")
def browser():
    """Chromium that can reach only 127.0.0.1."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "Chromium is not on PATH; scripts/test installs it"
    rules = "MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        flags = [f"--host-resolver-rules={rules}", "--disable-quic", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        yield browser
        browser.close()


@contextlib.contextmanager
def new_page(browser, **options):
    with browser.new_context(**options) as context:
        yield context.new_page()


def sign_in(page, console):
    page.goto(console.link)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("heading", name="Held runs").wait_for()


def png():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 3, 1, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(4))) + chunk(b"IEND", b"")


def hold_hostile_run(diode):
    name = urllib.parse.quote(ATTACK.replace("/", "") + "\u202e" + "x" * 100, safe="")
    objects = {
        "chart.png": png() + ATTACK.encode(),
        "image.svg": f"<svg xmlns='http://www.w3.org/2000/svg' onload='window.ran=1'>{ATTACK}</svg>".encode(),
        "page.html": (ATTACK + HIDDEN).encode(),
        "table.csv": f"{ATTACK[1:]},b\n{ATTACK[1:]}{HIDDEN},{'x' * 300}\n".encode(),
        name: b"\0",
    }
    code = f"# {ATTACK}{HIDDEN}\n{PRELUDE}{writes(**objects)}\ns3('GET', 'other/{name}')\n"
    code += f"open({urllib.parse.unquote(name)!r}, 'w').write({ATTACK!r})"
    diode.write("job.py", code)
    diode.write("data/" + ATTACK.replace("/", ""))
    diode.write("c.toml", "[[output]]\nto = 'results'\nallow = { name = '[a-z]*' }")
    diode.run("--config=c.toml", "--in=data", command=[PYTHON, "job.py", ATTACK + HIDDEN], status=123)


def test_every_page_is_inert_and_fits_a_phone(diode, browser):
    hold_hostile_run(diode)
    # Escaping has to be enough by itself, so the policy is turned off.
    options = {"bypass_csp": True, "viewport": {"width": 375, "height": 700}}
    with review(diode) as console, new_page(browser, **options) as page:
        sign_in(page, console)
        requests = []
        page.on("request", lambda request: requests.append(request))
        waiting, seen, shown, widths = [console.url], set(), "", []
        while waiting:
            url = waiting.pop()
            if url in seen or "/download" in url:
                continue
            seen.add(url)
            page.goto(url)
            assert page.evaluate("window.ran") is None and page.locator("script, svg, iframe").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= 375, url
            assert page.locator("h1").count() == 1 and not set(HIDDEN) & set(page.content())
            shown += page.inner_text("body")
            widths += page.evaluate("[...document.images].map(image => image.naturalWidth)")
            waiting += page.evaluate("[...document.querySelectorAll('main a')].map(link => link.href)")
        visited = {urllib.parse.urlsplit(url).path.rpartition("/")[2] for url in seen}
        assert visited >= {"code", "inputs", "denied", "files", "file", "output", "release", "discard"}
        assert widths == [3] and "<svg xmlns" in shown and ATTACK + "\\u{202e}\\u{1b}\\u{e0041}" in shown
        assert all(request.is_navigation_request() or request.url.startswith("data:") for request in requests)

        page.goto(f"{console.url}/runs/{diode.receipt['run']}")
        page.get_by_role("link", name="page.html").click()
        with page.expect_download() as download:
            page.get_by_role("link", name="Download").click()
        assert download.value.suggested_filename == "page.html.untrusted"


@pytest.mark.parametrize("has_policy", [True, False])
def test_the_policy_stops_what_escaping_might_miss(diode, browser, has_policy):
    def inject(route):
        answer = route.fetch()
        route.fulfill(response=answer, body=answer.text().replace("</main>", ATTACK))

    with review(diode) as console, new_page(browser, bypass_csp=not has_policy) as page:
        page.route(console.link, inject)
        page.goto(console.link)
        assert page.evaluate("window.ran") == (None if has_policy else 1)
        assert page.evaluate("getComputedStyle(document.body).marginTop") == "0px"


def test_a_review_with_the_keyboard_and_without_scripts(diode, browser):
    run, _ = hold(diode, writes(a=b"1", b=b"2", c=b"3"))
    with review(diode) as console, new_page(browser, java_script_enabled=False) as page:

        def press(role, name, key="Enter"):
            page.get_by_role(role, name=name).press(key)

        sign_in(page, console)
        press("link", diode.receipt["run"])
        press("checkbox", "s3://results/b", "Space")
        press("button", "Release the ticked changes")
        press("button", "Release 1 change")
        page.get_by_text("Released so far: 1 of 3").wait_for()
        assert diode.files("results") == {"b": b"2"}
        press("link", "Discard")
        press("button", "Discard the run")
        press("link", "Back to the queue")
        page.get_by_text("Nothing is waiting").wait_for()
        press("button", "Sign out")
        page.get_by_text("not signed in").wait_for()
        assert page.goto(console.url + run).status == 401 and page.context.cookies() == []
    assert diode.json("runs", "show", "last")["state"] == "discarded"


@contextlib.contextmanager
def other_origin(text):
    """Another user's server on loopback. Gives its URL, and the headers that it has received."""
    received = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(str(self.headers))
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


@pytest.mark.parametrize("kind", ["review", "serve"])
def test_a_page_on_another_port_can_neither_release_nor_frame(diode, browser, kind):
    """The other page is given every secret of the form, and its request carries the cookie."""
    with contextlib.ExitStack() as stack:
        page = stack.enter_context(new_page(browser))
        if kind == "review":
            run, _ = hold(diode, writes(a=b"1\n"))
            console = stack.enter_context(review(diode))
            url = console.url + run
            sign_in(page, console)
            assert page.goto(url.replace("127.0.0.1", "rebound.test")).status == 421
            page.goto(url)
        else:
            config = diode.write("sales.toml", "[[output]]\nto = 'results'")
            server = stack.enter_context(serve(diode, f"--interpreter=sales={config}"))
            run = server.ask("POST", "/v1/runs", {"interpreter": "sales"}).json()["run"]
            server.ask("POST", f"/v1/runs/{run}/exec", {"language": "shell", "code": "echo 1 >/out/a"})
            server.ask("POST", f"/v1/runs/{run}/seal")
            url = f"http://{server.control}/console/runs/{run}"
            page.goto(url)
            page.get_by_label("Token").fill(TOKEN)
            page.get_by_label("Token").press("Enter")
        page.get_by_role("link", name="Release all").click()
        page.get_by_role("button", name="Release 1 change").wait_for()
        confirmation = page.url
        assert page.evaluate("document.cookie") == ""
        form = page.locator("main form").inner_html()
        forgery = f'<form method="post" action="{url}/release">{form}</form><iframe src="{url}"></iframe>'

        with other_origin(forgery) as (other, received):
            page.goto(other)
            assert "Waiting for a decision" not in page.frames[1].content()
            with page.expect_response(f"{url}/release") as answer:
                page.get_by_role("button", name="Release 1 change").click()
            assert answer.value.status == 403 and "s3diode-" in answer.value.request.all_headers()["cookie"]
            assert received and not any("s3diode-" in headers for headers in received)
        assert diode.files("results") == {}

        # The control: the same form works from the console's own page.
        page.goto(confirmation)
        page.get_by_role("button", name="Release 1 change").click()
        page.get_by_role("heading", name="Released", exact=True).wait_for()
    assert diode.files("results") == {"a": b"1\n"}
