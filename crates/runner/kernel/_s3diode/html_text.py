"""Reads the text and the embedded pictures out of HTML. Each row of a table becomes a line."""

from __future__ import annotations

import re
from html.parser import HTMLParser

# Parsing is slow, and a reply has room for far less text than this much HTML holds.
MAX_HTML_CHARACTERS = 5 << 20
HIDDEN = {"script", "style", "title", "template"}
BLOCKS = set("blockquote br caption dd details div dt h1 h2 h3 h4 h5 h6 hr li p pre summary table tr".split())
CELLS = {"td", "th"}
EMBEDDED_PICTURE = re.compile(r"data:image/(?:png|jpe?g);base64,")


class Page(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[list[str]] = [[]]
        # The PNG and JPEG files in base64.
        self.pictures: list[str] = []
        self.is_cut = False
        self.is_hidden = False
        self.is_preformatted = False
        self.is_in_cell = False
        self.link = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag in ("tr", "table"):
            self.is_in_cell = False
        if tag in BLOCKS:
            self.end_line()
        if tag in HIDDEN:
            self.is_hidden = True
        elif tag in CELLS:
            self.is_in_cell = True
            self.add_words(" | ")
        elif tag == "pre":
            self.is_preformatted = True
        elif tag == "li":
            self.add_words("- ")
        elif tag == "a":
            self.link = attributes.get("href") or ""
        elif tag == "img":
            source = attributes.get("src") or ""
            prefix = EMBEDDED_PICTURE.match(source)
            if prefix:
                self.pictures.append(source[prefix.end() :])
            self.add_words(attributes.get("alt") or "")

    def handle_endtag(self, tag: str) -> None:
        if tag in HIDDEN:
            self.is_hidden = False
        elif tag in CELLS:
            self.is_in_cell = False
        elif tag == "tr":
            self.is_in_cell = False
            self.add_words(" |")
        elif tag == "pre":
            self.is_preformatted = False
        elif tag == "a" and self.link and not self.link.startswith(("#", "data:")):
            self.add_words(f" ({self.link})")
        if tag in BLOCKS:
            self.end_line()

    def handle_data(self, data: str) -> None:
        if self.is_hidden:
            return
        if self.is_preformatted:
            self.lines[-1].append(data)
        else:
            self.add_words(data)

    def add_words(self, words: str) -> None:
        """Adds text in which, as in a browser, any run of white space counts as one space."""
        line = self.lines[-1]
        words = re.sub(r"\s+", " ", words)
        if not line or line[-1].endswith(" "):
            words = words.lstrip()
        if words:
            line.append(words)

    def end_line(self) -> None:
        if self.is_in_cell:
            self.add_words(" ")
        elif self.lines[-1]:
            self.lines.append([])

    def text(self) -> str:
        return "\n".join("".join(line).rstrip() for line in self.lines if line)


def read_html(html: str) -> Page:
    page = Page()
    page.feed(html[:MAX_HTML_CHARACTERS])
    page.is_cut = len(html) > MAX_HTML_CHARACTERS
    if not page.is_cut:
        page.close()
    return page
