"""The docs point only at what exists, and the README and the page on updates print what they show."""

import re
import shutil
import subprocess

import pytest
from support import ROOT
from test_checking_guides import put_commands_on_the_path

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]
# A block of shell commands, directly followed by a block with their output.
EXAMPLE = re.compile(r"```sh\n([^`]*)```\n\n```text\n([^`]*)```")
RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")


def test_every_test_that_the_docs_name_exists():
    defined = {
        name
        for path in ROOT.glob("tests/*/test_*.py")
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


@pytest.fixture
def check_examples(diode, bucket):
    """Runs a page's examples in order, and gives their exit statuses. A last line of `...` matches any."""
    put_commands_on_the_path(diode)

    def check(page):
        statuses = []
        for script, shown in EXAMPLE.findall((ROOT / page).read_text()):
            script = script.replace("s3://lake", str(bucket))
            done = diode.host("bash", "-ec", script, status=None, stderr=subprocess.STDOUT)
            printed = done.stdout.replace(str(bucket), "s3://lake").replace(str(diode.cwd), "/home/you")
            printed = RUN_ID.sub("RUN", printed)
            shown = RUN_ID.sub("RUN", shown)
            if shown.endswith("\n...\n"):
                assert printed.startswith(shown.removesuffix("...\n")), printed
            else:
                assert printed == shown
            statuses.append(done.returncode)
        return statuses

    return check


def test_the_runs_in_the_readme(check_examples, diode, bucket):
    shutil.copytree(ROOT / "examples/sales", diode.cwd / "examples/sales")
    bucket.put("sales/all.csv", b"region,total\nnorth,3\nsouth,4\nnorth,3\n")
    assert check_examples("README.md") == [0, 0]
    assert list(diode.files("examples/results")) == ["units.csv"]
    assert bucket.contents() == {"sales/all.csv": b"region,total\nnorth,3\nsouth,4\n"}


def test_the_examples_in_the_guide_to_updates(check_examples, diode):
    assert check_examples("docs/updates.md") == [0, 0, 123]
    assert diode.files("notes") == {"log.txt": b"monday\ntuesday\n", "final.txt": b"draft\n"}


def test_the_rules_in_the_guide_to_updates(diode, bucket):
    (rules,) = re.findall(r"```toml\n([^`]*)```", (ROOT / "docs/updates.md").read_text())
    config = diode.write("s3diode.toml", rules.replace("s3://lake", str(bucket)))
    bucket.put("sales/day=1/a.parquet", b"old")
    bucket.put("sales/index.json", b"old")

    def run(script, status):
        diode.run("--config", config, command=["sh", "-ec", f"cd /out; {script}"], status=status)

    for forbidden in ["printf new > day=1/a.parquet", "rm day=1/a.parquet", "rm index.json"]:
        run(forbidden, 123)
        assert diode.receipt["reason"] == "refused"
    run("printf new > day=1/b.parquet; printf new > index.json", 0)
    assert bucket.contents() == {
        "sales/day=1/a.parquet": b"old",
        "sales/day=1/b.parquet": b"new",
        "sales/index.json": b"new",
    }
