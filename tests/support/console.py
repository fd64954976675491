"""The review console: starting it, and a visitor that is no browser and so can send anything."""

import contextlib
import html
import re
import urllib.parse

from support.serve import TOKEN, send

OWN_PAGE = {"sec-fetch-site": "same-origin"}


class Visitor:
    def __init__(self, address, base):
        self.address, self.base = address, base
        self.cookie = self.csrf = ""

    def send(self, method, path, body=None, headers=None):
        """`path` is below the console's base, unless it starts with the base."""
        path = path if path.startswith(self.base) else self.base + path
        answer = send(self.address, method, path, body, {"cookie": self.cookie} | (headers or {}))
        answer.html = answer.body.decode(errors="replace")
        main = answer.html.partition("<main")[2].partition(">")[2]
        answer.text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())
        return answer

    def get(self, path="", /, status=200, headers=None, **query):
        path += "?" + urllib.parse.urlencode(query, doseq=True) if query else ""
        answer = self.send("GET", path, None, headers)
        assert answer.status == status, (answer.status, answer.text or answer.body)
        return answer

    def post(self, path, status=303, headers=OWN_PAGE, **fields):
        answer = self.send("POST", path, urllib.parse.urlencode({"csrf": self.csrf} | fields), headers)
        assert answer.status == status, (answer.status, answer.text or answer.body)
        return answer

    def sign_in(self, secret, headers=OWN_PAGE):
        self.set_cookie = self.post("/sign-in", headers=headers, secret=secret).getheader("set-cookie")
        self.cookie = self.set_cookie.partition(";")[0]
        self.csrf = field(self.get(), "csrf")
        return self


class Review:
    """A running `s3diode review`."""

    def __init__(self, process):
        self.process = process
        self.link = process.stdout.readline().strip()
        assert self.link, process.communicate()
        link = urllib.parse.urlsplit(self.link)
        self.address, self.base = link.netloc, link.path.removesuffix("/sign-in")
        self.url = f"http://{self.address}{self.base}"
        self.secret = link.query.removeprefix("secret=")

    def visitor(self):
        return Visitor(self.address, self.base)


@contextlib.contextmanager
def review(diode, *flags):
    with diode.start("review", *flags) as process:
        yield Review(process)


@contextlib.contextmanager
def signed_in(diode):
    with review(diode) as console:
        yield console.visitor().sign_in(console.secret)


def tenant_of(server, token=TOKEN):
    return Visitor(server.control, "/console").sign_in(token)


def field(answer, name):
    return html.unescape(re.search(rf'name="{name}" value="([^"]*)"', answer.html)[1])


def revision(visitor, run, digest):
    """What the form that discards the run has beside its digest."""
    return field(visitor.get(f"{run}/discard", digest=digest), "revision")


def names(answer):
    """The names in a list of changes or of files."""
    found = re.findall(r'<p class="name"[^>]*>(.*?)</p>', answer.html)
    return [html.unescape(re.sub(r"<[^>]*>", "", name)) for name in found]


def texts(answer):
    """The contents of the page's blocks of code or of text."""
    blocks = re.findall(r"<pre[^>]*>\n(.*?)</pre>", answer.html, re.DOTALL)
    return [html.unescape(re.sub(r"</?span>", "", block)).removesuffix("\n") for block in blocks]


def table(answer):
    rows = re.findall(r"<tr>(.*?)</tr>", answer.html)
    return [[html.unescape(cell) for cell in re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row)] for row in rows]


def hold(diode, code, *flags, status=0):
    """Runs a job that is held, and gives its path in the console and its digest."""
    diode.run(*(flags or ["--out=results"]), "--hold", code=code, status=status)
    return f"/runs/{diode.receipt['run']}", diode.receipt["outbox"]["digest"]
