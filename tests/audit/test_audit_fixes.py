"""What `s3diode audit` says to do: severities, fixes, the summary in each format, and baselines."""

import json
import re
from html.parser import HTMLParser

import pytest
from iam import ACCOUNT, CLOSED_ENDPOINT, OPEN, ORG, ROLE, allow, audit, deny, places, policy
from iam.places import attribute, in_cloudformation, ref, resource, subject, template
from markdown_it import MarkdownIt

OURS = ["--account", ACCOUNT, "--own-bucket=acme-out"]
USE = allow(["s3:GetObject", "s3:PutObject"], "acme-*/*")
PARTNER = "444455556666"
RANKS = {"high": 3, "medium": 2, "low": 1, None: 0}
NAT = resource(
    "EC2::Route", RouteTableId=ref("Table"), DestinationCidrBlock="0.0.0.0/0", NatGatewayId="nat-1"
)


def box(kind="function", is_in_subnet=True, name="box"):
    return in_cloudformation(kind, is_in_subnet and ref("Subnet"), attribute("Role"), name)


def endpoint(**equals):
    conditions = {"StringEquals": {f"aws:{key}": value for key, value in equals.items()}}
    return policy(allow("s3:*", Principal="*", Condition=conditions))


@pytest.mark.parametrize(
    "document, severity",
    [
        (OPEN, "high"),
        (endpoint(PrincipalAccount=ACCOUNT), "high"),
        # A named partner does not hide that the other statement lets anyone in.
        (policy(*endpoint(ResourceAccount=PARTNER)["Statement"], *OPEN["Statement"]), "high"),
        (endpoint(ResourceAccount=PARTNER), "high"),
        (endpoint(PrincipalAccount=ACCOUNT, ResourceAccount=[ACCOUNT, PARTNER]), "medium"),
        (endpoint(PrincipalAccount=PARTNER), "medium"),
        (endpoint(PrincipalOrgID=ORG, ResourceOrgID=ORG), "medium"),
        (CLOSED_ENDPOINT, "low"),
        (policy(deny("*", Principal="*")), None),
    ],
)
def test_the_severity_says_who_can_be_at_the_other_end(diode, document, severity):
    for flags in [], ["--org", ORG]:
        found = subject(audit(diode, *OURS, *flags, stack=template(USE, endpoint=document, **box())))
        assert found["severity"] == severity and bool(found["fixes"]) == bool(severity)


def follow(fix, stack, kind):
    """Does to the template what a fix says, knowing nothing else about the finding."""
    resources = stack["Resources"]
    labels = re.findall(r"stack:\d+ \((\w+)\)", fix)
    if re.match(
        "change the network mode to VPC|attach the \\w+ to a VPC|set \\w+ to|launch it in a VPC", fix
    ):
        resources |= box(kind)
    elif fix.startswith("remove the"):
        del resources[labels[0]]
    elif account := re.search(r"aws:PrincipalAccount and aws:ResourceAccount are (\d+)", fix):
        if labels:
            document = endpoint(PrincipalAccount=account[1], ResourceAccount=account[1])
            resources[labels[0]]["Properties"]["PolicyDocument"] = document
    elif actions := re.match(r"take (s3:.*) away from the role", fix):
        for statement in resources[labels[0]]["Properties"]["Policies"][0]["PolicyDocument"]["Statement"]:
            statement["Action"] = [one for one in statement["Action"] if one not in actions[1].split(", ")]
    elif fix.startswith("use a custom interpreter"):
        resources[labels[0]]["Properties"]["Policies"] = []
    else:
        raise AssertionError(f"this fix does not say what to do: {fix}")


def severities_while_fixing(diode, stack, kind="function", name="box"):
    """Follows a subject's fixes and audits again, until it has none."""
    seen = []
    for _ in range(5):
        report = audit(diode, *OURS, "--org", ORG, stack=stack)
        found = [one for one in report["subjects"] if one["name"] == name]
        seen.append(found[0]["severity"] if found else None)
        if not found or not found[0]["fixes"]:
            break
        for fix in found[0]["fixes"]:
            follow(fix, stack, kind)
    assert report["verdict"] == "contained"
    assert all(RANKS[before] > RANKS[after] for before, after in zip(seen, seen[1:], strict=False)), seen
    return seen


@pytest.mark.parametrize("kind", [kind for kind in places.KINDS if kind != "task"])
def test_following_the_fixes_of_an_open_place_lowers_its_severity(diode, kind):
    assert severities_while_fixing(diode, template(USE, **box(kind, False)), kind) == ["high", "low", None]


def test_following_the_fixes_of_a_route_an_endpoint_or_a_right_lowers_the_severity(diode):
    def fixing(**how):
        return severities_while_fixing(diode, template(USE, **box(), **how))

    gateway = resource(
        "EC2::Route", RouteTableId=ref("Table"), DestinationIpv6CidrBlock="::/0", GatewayId="igw-1"
    )
    assert fixing(Out=NAT, Second=gateway, endpoint=OPEN) == ["high", "low", None]
    assert fixing(Out=NAT, endpoint=None) == ["high", None]
    assert fixing(endpoint=OPEN) == ["high", None]
    assert fixing(endpoint=endpoint(PrincipalOrgID=ORG, ResourceOrgID=ORG)) == ["medium", None]
    starter = template(allow("bedrock-agentcore:StartCodeInterpreterSession"), **box())
    assert severities_while_fixing(diode, starter, name="aws.codeinterpreter.v1") == ["high", None]


def test_the_report_starts_with_a_line_for_each_subject_and_advises_no_policy_where_none_helps(diode):
    stack = template(USE, **box(name="tight"), **box("interpreter", False, "open"))
    diode.write("stack", json.dumps(stack, indent=2))
    lines = diode("audit", *OURS, "stack", status=1).stdout.splitlines()
    assert lines[0].startswith("verdict: two-way.")
    assert lines[1] == "3 subjects: 1 high (any stranger), 1 low (only your own buckets), 1 contained."
    rows = [re.split(r"  +", line) for line in lines[3:6]]
    assert [row[:3] for row in rows] == [
        ["high", "two-way", "interpreter open"],
        ["low", "two-way", "function tight"],
        ["-", "contained", "endpoint Endpoint"],
    ]
    assert rows[0][3].startswith("change the network mode to VPC") and "s3:GetObject" in rows[1][3]
    assert not re.search("harden|role", " ".join(subject(audit(diode, *OURS, "stack"), "open")["fixes"]))
    assert len(diode("audit", *OURS, "stack", "--verbose", status=1).stdout.splitlines()) > len(lines)


class Page(HTMLParser):
    """The tags of a page, and the text of its tables' rows."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.rows, self.is_in_cell = set(), [], False
        self.feed(text)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self.is_in_cell = True

    def handle_endtag(self, tag):
        self.is_in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        if self.is_in_cell:
            self.rows[-1][-1] += data


@pytest.mark.parametrize("format", ["markdown", "html"])
def test_a_page_has_the_summary_and_keeps_hostile_names_as_text(diode, format):
    hostile = "<script>x</script> ![a](http://a.example) `` **b** <img src=x> &lt; \\"
    stack = template(
        allow("s3:*", f"acme/{hostile}\n```\n# a|b\x1b*"), **box(name=hostile), **box(name="a|b\n# c")
    )
    diode.write("stack", json.dumps(stack, indent=2))
    output = diode("audit", *OURS, "stack", "--verbose", "--format", format, status=1).stdout
    page = Page(MarkdownIt().enable("table").render(output) if format == "markdown" else output)
    assert not page.tags & {"script", "img", "a", "strong", "em"} and "\x1b" not in output
    assert page.rows[1][:3] == ["low", "two-way", f"function {hostile}"]
    assert [len(row) for row in page.rows] == [4] * 4 and page.rows[2][3].startswith("take s3:")


def test_a_baseline_accepts_what_it_has_and_nothing_worse(diode):
    def check(stack, status):
        return audit(diode, *OURS, "--baseline=base.json", status=status, **{"moved/stack.json": stack})

    stack = template(allow("s3:PutObject", "acme-out/a/*"), **box())
    diode.write("base.json", json.dumps(audit(diode, *OURS, stack=stack, status=1)))
    report = check({"Description": "Another file, with other lines."} | stack, 0)
    assert report["verdict"] == "outbound" and subject(report)["accepted"]
    assert "accepted" in diode("audit", *OURS, "stack", "--baseline=base.json").stdout.splitlines()[3]
    (run,) = json.loads(diode("audit", *OURS, "stack", "--baseline=base.json", "--format=sarif").stdout)[
        "runs"
    ]
    assert run["results"] and all(result["suppressions"] for result in run["results"])

    resources = stack["Resources"]
    for worse in [
        template(allow("s3:PutObject", "acme-out/*"), **box()),
        template(allow(["s3:PutObject", "s3:GetObject"], "acme-out/a/*"), **box()),
        {"Resources": resources | {"Out": NAT}},
        {"Resources": resources | box(name="second")},
        {"Resources": resources | {"Nested": resource("CloudFormation::Stack")}},
    ]:
        check(worse, 1)
    check({"Resources": resources | {"Job": resource("Glue::Job", Role=attribute("Role"))}}, 3)
    assert len(check(template(**box()), 0)["baseline"]["unused"]) == 1


def bucket_policy(*statements):
    return resource("S3::BucketPolicy", Bucket="acme-out", PolicyDocument=policy(*statements))


WRITE = allow("s3:PutObject", "acme-out/*")
ENCRYPTED = {"StringEquals": {"s3:x-amz-server-side-encryption": "aws:kms"}}
TO_THE_ROLE = {"Principal": {"AWS": ROLE}}
TO_THE_PARTNER = {"Principal": {"AWS": PARTNER}}
WITH_PARTNER = endpoint(PrincipalAccount=[ACCOUNT, PARTNER], ResourceAccount=ACCOUNT)


@pytest.mark.parametrize(
    "accepted, wider",
    [
        (template(WRITE | {"Condition": ENCRYPTED}), template(WRITE)),
        (template(WRITE, deny("s3:*", "acme-out/public/*")), template(WRITE)),
        (
            template(WRITE, endpoint=endpoint(PrincipalAccount=ACCOUNT, ResourceAccount=[ACCOUNT, PARTNER])),
            template(
                WRITE,
                endpoint=endpoint(PrincipalAccount=ACCOUNT, ResourceAccount=[ACCOUNT, PARTNER, "7" * 12]),
            ),
        ),
        (
            template(Grant=bucket_policy(allow("s3:PutObject", "acme-out/a/*", **TO_THE_ROLE))),
            template(Grant=bucket_policy(WRITE | TO_THE_ROLE)),
        ),
        (
            template(
                endpoint=WITH_PARTNER,
                Grant=bucket_policy(allow("s3:PutObject", "acme-out/a/*", **TO_THE_PARTNER)),
            ),
            template(endpoint=WITH_PARTNER, Grant=bucket_policy(WRITE | TO_THE_PARTNER)),
        ),
    ],
    ids=["condition", "deny", "endpoint", "bucket", "partner"],
)
def test_a_baseline_does_not_accept_a_wider_channel_of_the_same_severity(diode, accepted, wider):
    before = audit(diode, *OURS, stack={"Resources": accepted["Resources"] | box()}, status=1)
    diode.write("base.json", json.dumps(before))
    audit(diode, *OURS, "stack", "--baseline=base.json", status=0)
    after = audit(
        diode, *OURS, "--baseline=base.json", stack={"Resources": wider["Resources"] | box()}, status=1
    )
    assert subject(after)["severity"] == subject(before)["severity"] and not subject(after)["accepted"]


def test_an_id_stays_when_a_change_does_not_bear_on_its_subject(diode):
    def id_in(*statements, is_in_subnet=True, **more):
        stack = template(*statements, **box(is_in_subnet=is_in_subnet), **more)
        return subject(audit(diode, *OURS, stack=stack))["id"]

    first = id_in(WRITE, USE)
    assert id_in(USE | {"Action": USE["Action"][::-1], "Sid": "Renamed"}, allow("logs:*"), WRITE) == first
    assert (
        id_in(WRITE, USE, Grant=bucket_policy(WRITE | {"Principal": {"Service": "logs.amazonaws.com"}}))
        == first
    )
    assert id_in(WRITE, is_in_subnet=False) == id_in(
        allow("s3:PutObject", "acme-out/a/*"), is_in_subnet=False
    )


def test_a_baseline_accepts_a_doubt_only_by_its_subjects_id_and_until_its_day(diode):
    custom = resource("Custom::Seed", ServiceToken="arn:aws:sns:us-east-1:111122223333:topic")
    accepted = {
        "id": subject(audit(diode, *OURS, stack=template(**box(), Seed=custom), status=3), "Seed")["id"]
    }
    for entry, status in (accepted, 0), (accepted | {"until": "2020-01-01"}, 3), ({"id": "0" * 24}, 3):
        diode.write("base.json", json.dumps({"accepted": [entry]}))
        assert audit(diode, *OURS, "stack", "--baseline=base.json", status=status)["verdict"] == "unknown"
    diode.write("base.json", json.dumps(audit(diode, nothing={"Resources": {}}, status=3)))
    audit(diode, "nothing", "--baseline=base.json", status=3)


def test_a_baseline_does_not_accept_a_namesake_in_another_template(diode):
    stack = {"Resources": {"box": resource("BedrockAgentCore::BrowserCustom")}}
    diode.write("base.json", json.dumps(audit(diode, first=stack, status=1)))
    report = audit(diode, "first", "--baseline=base.json", second=stack, status=1)
    assert len({one["id"] for one in report["subjects"]}) == 2
