"""The docs point only at what exists."""

import re

from support import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]


def test_every_test_that_the_docs_name_exists():
    defined = {
        name
        for path in ROOT.glob("tests/test_*.py")
        for name in re.findall(r"def (test_\w+)", path.read_text())
    }
    named = {name for page in PAGES for name in re.findall(r"`(test_\w+)`", page.read_text())}
    assert named and named <= defined


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            headings = re.findall(
                r"^#+ (.*)", (page.parent / name if name else page).read_text(), re.MULTILINE
            )
            assert anchor in [
                "",
                *(re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings),
            ]
