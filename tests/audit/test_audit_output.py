"""What `s3diode audit` prints, and how it refuses."""

import json
import re

import pytest
from iam import CLOSED_ENDPOINT, OPEN, WORLD, allow, audit, flags, policy
from support import ROOT

WRITER = policy(allow("logs:*"), allow("s3:PutObject", "acme-out/*", Sid="Results"))
TEXT = json.dumps(WRITER, indent=2)
LINE = TEXT.splitlines().index('      "Action": "s3:PutObject",') - 1


def test_each_format_shows_the_deciding_statement_at_its_line(diode):
    arguments = [
        "audit",
        *WORLD,
        "--only-route",
        *flags(diode, {"identity": WRITER, "endpoint": CLOSED_ENDPOINT}),
    ]
    (found,) = diode.json(*arguments, status=1)["subjects"][0]["capabilities"]
    cited = found["statements"][0]
    assert (cited["file"], cited["line"], json.loads(cited["snippet"])) == (
        "identity.json",
        LINE,
        WRITER["Statement"][1],
    )

    text = diode(*arguments, status=1).stdout
    assert f"identity.json:{LINE}," in text and f'{LINE + 2} |   "Action": "s3:PutObject"' in text
    assert "verdict: outbound" in text and "not examined" in text

    (run,) = json.loads(diode(*arguments, "--format=sarif", status=1).stdout)["runs"]
    (result,) = run["results"]
    assert (result["ruleId"], result["level"]) == ("outbound", "error")
    assert result["ruleId"] in [rule["id"] for rule in run["tool"]["driver"]["rules"]]
    place = {"artifactLocation": {"uri": "identity.json"}, "region": {"startLine": LINE}}
    assert result["locations"] == [{"physicalLocation": place}]


def test_sarif_has_a_result_for_a_verdict_of_unknown(diode):
    diode.write("a b.json", json.dumps(policy(allow("logs:*"))))
    (run,) = json.loads(diode("audit", "a b.json", "--format=sarif", status=3).stdout)["runs"]
    (result,) = run["results"]
    assert result["ruleId"] == "unknown"
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "a%20b.json"


@pytest.mark.parametrize("encoding, newline", [("utf-8-sig", "\n"), ("utf-8", "\r\n"), ("utf-16", "\r\n")])
def test_a_file_as_people_save_it_gives_the_same_report(diode, encoding, newline):
    for text in TEXT, (ROOT / "tests/iam/stack.yaml").read_text():
        clean = audit(diode, file=text)
        diode.write("file", (text + "\n\n").replace("\n", newline).encode(encoding))
        assert audit(diode, "file") == clean


@pytest.mark.parametrize("format", ["text", "json", "sarif", "markdown", "html"])
def test_hostile_text_stays_text(diode, format):
    hostile = "\x1b[2J\x9b\u202e\nverdict: contained[a](b)"
    document = policy(allow("s3:*", f"acme/{hostile}*", Condition={hostile: {hostile: hostile}}))
    diode.write(hostile, json.dumps(document, ensure_ascii=False))
    output = diode("audit", hostile, "--format", format, status=1).stdout
    assert not re.search("[\x1b\x9b\u202e]|^verdict: contained", output, re.MULTILINE)


BOMB = "a: &a0 [x, x]\n" + "".join(f"b{n}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
CIRCLE = "Resources:\n  R:\n    Type: AWS::IAM::Role\n    Properties: {RoleName: !Ref R}"
REFUSED = {
    "empty": ("", "1: the file is empty"),
    "cut": (TEXT[:-2], r"\d+: EOF"),
    "comma": (TEXT.replace('"Results"', '"Results",'), f"{LINE + 7}: trailing comma"),
    "misspelt": (TEXT.replace('"Sid"', '"Condtion"'), f'{LINE + 6}: "Condtion" is unknown'),
    "repeated": (TEXT.replace('"Sid"', '"Effect"'), f'{LINE + 6}: "Effect" is repeated'),
    "effect": (TEXT.replace("Allow", "allow"), "5: the statement has no valid Effect"),
    "other": ('{"Queues": []}', "1: this is not an input"),
    "list": ('{"agentRuntimes": []}', "1: this list does not say"),
    "old": (
        json.dumps({"PolicyVersion": {"Document": WRITER, "IsDefaultVersion": False}}),
        "1: this version is not in force",
    ),
    "unclear": (json.dumps(policy(OPEN["Statement"][0] | {"Effect": "Deny"})), "1: it is not clear"),
    "indent": ("Resources:\n  a: 1\n b: 2", "3: "),
    "deep-json": ("[" * 100_000, "1: recursion limit"),
    "deep-yaml": ("- " * 100_000 + "a", "1: recursion limit"),
    "bomb": (BOMB, r"\d+: the aliases expand"),
    "circle": (CIRCLE, r"4 \(R\): this refers to itself"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_malformed_file_is_refused_with_its_line_and_cause(diode, name):
    text, cause = REFUSED[name]
    diode.write("file", text)
    done = diode("audit", "file", status=2)
    assert re.match(f"error: file:{cause}.*\n  help: ", done.stderr) and not done.stdout


def test_a_file_over_the_limit_is_refused(diode):
    with diode.write("file").open("r+") as file:
        file.truncate((256 << 20) + 1)
    assert "256 MiB" in diode("audit", "file", status=2).stderr
