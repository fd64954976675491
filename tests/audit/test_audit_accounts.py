"""`s3diode audit` on several regions and accounts together, and on the file from `s3diode collect`."""

import json
from urllib.parse import quote

import pytest
from iam import ACCOUNT, CLOSED_ENDPOINT, OPEN, ORG, ROLE, allow, audit, capabilities, deny, policy
from iam.places import (
    answer,
    attribute,
    collection,
    in_cli,
    in_cloudformation,
    network_in_cli,
    outputs,
    ref,
    roles_in_cli,
    subject,
    template,
)

OTHER = "444455556666"
OTHERS_ROLE = ROLE.replace(ACCOUNT, OTHER)
WRITE = allow("s3:PutObject", "acme-out/*")
FULL = policy(allow("*"))


def account(*statements, endpoint=CLOSED_ENDPOINT):
    """The answers for a function in a closed VPC."""
    calls = [roles_in_cli(*statements), *network_in_cli(endpoint=endpoint), *in_cli("function", "subnet-1")]
    return [answer(*call) for call in calls]


def other_account(*statements):
    endpoint = json.loads(json.dumps(CLOSED_ENDPOINT).replace(ACCOUNT, OTHER))
    network = network_in_cli(2, endpoint=endpoint, owner=OTHER)
    return [
        roles_in_cli(*statements, role=OTHERS_ROLE),
        *network,
        *in_cli("function", "subnet-2", OTHERS_ROLE),
    ]


def functions(report):
    return {one["account"]: one["verdict"] for one in report["subjects"] if one["kind"] == "function"}


def organization(*levels, kind="SERVICE_CONTROL_POLICY", manager=OTHER):
    """Each level is a list of policies."""
    described = {"Organization": {"Id": ORG, "MasterAccountId": manager}}
    answers = [answer("organizations", "describe-organization", described)]
    for level, documents in enumerate(levels):
        ids = [f"p-{level}{number}" for number in range(len(documents))]
        listed = {"Policies": [{"Id": name} for name in ids]}
        answers.append(
            answer("organizations", "list-policies-for-target", listed, TargetId=f"ou-{level}", Filter=kind)
        )
        for name, document in zip(ids, documents, strict=True):
            described = {"Policy": {"PolicySummary": {"Id": name}, "Content": json.dumps(document)}}
            answers.append(answer("organizations", "describe-policy", described, PolicyId=name))
    return answers


def test_the_outputs_of_two_regions_may_each_have_the_accounts_roles(diode):
    def region(number, name, endpoint):
        roles = roles_in_cli(WRITE)
        roles[2]["RoleDetailList"][0]["RoleLastUsed"] = {"Region": name}
        return outputs(
            roles,
            *network_in_cli(number, name, endpoint),
            *in_cli("function", f"subnet-{number}", region=name),
        )

    report = audit(diode, east=region(1, "us-east-1", CLOSED_ENDPOINT), west=region(2, "us-west-2", OPEN))
    east, west = (one for one in report["subjects"] if one["kind"] == "function")
    assert (east["severity"], east["routes"], west["severity"]) == ("low", ["the endpoint vpce-1"], "high")
    assert capabilities(east)["role", "account", "write"]["certain"]


def test_the_endpoints_of_one_region_do_not_stand_for_anothers(diode):
    east = [
        answer(*call) for call in [roles_in_cli(), *network_in_cli(endpoint=policy(deny("*", Principal="*")))]
    ]
    west = [
        *in_cli("function", "subnet-2", region="us-west-2"),
        *network_in_cli(2, "us-west-2", endpoint=None),
    ]
    west = [answer(*call, region="us-west-2") for call in west]
    audit(diode, file=collection(*east, *west), status=0)
    assert (
        "vpc-2 may have endpoints" in subject(audit(diode, file=collection(*east, *west[:-1])))["doubts"][0]
    )
    loose = tuple(one["output"] for one in east + west[:-1])
    assert "vpc-2 may have endpoints" in subject(audit(diode, file=loose))["doubts"][0]


def test_a_shared_vpc_may_have_endpoints_that_only_its_owner_sees(diode):
    for owner, status in (ACCOUNT, 0), (OTHER, 3):
        calls = [roles_in_cli(), *network_in_cli(endpoint=None, owner=owner), *in_cli("function", "subnet-1")]
        audit(diode, file=collection(*(answer(*call) for call in calls)), status=status)


def test_two_accounts_keep_their_roles_of_one_name_apart(diode):
    expected = {ACCOUNT: "contained", OTHER: "outbound"}
    theirs = other_account(WRITE)
    both = collection(*account(), *(answer(*call, account=OTHER) for call in theirs))
    assert functions(audit(diode, both=both)) == expected
    assert functions(audit(diode, "both", "--role", ROLE, status=0)) == {ACCOUNT: "contained"}
    assert functions(audit(diode, "both", "--role=sandbox-exec")) == expected
    assert "none of the accounts" in diode("audit", "both", "--role=absent", status=2).stderr
    ours = tuple(one["output"] for one in account())
    assert functions(audit(diode, ours=ours, theirs=outputs(*theirs))) == expected


def test_a_file_that_names_no_account_goes_with_its_folder_or_is_a_doubt(diode):
    grant = {"Policy": json.dumps(policy(allow("s3:PutObject", "acme-out/*", Principal="*")))}
    files = {"a/all.json": collection(*account()), "b/all.json": outputs(*other_account())}
    audit(diode, **files, status=0)
    assert functions(audit(diode, *files, **{"a/grant.json": grant})) == {
        ACCOUNT: "outbound",
        OTHER: "contained",
    }
    assert functions(audit(diode, "a", "b")) == {ACCOUNT: "outbound", OTHER: "contained"}
    assert "which of the accounts" in audit(diode, *files, grant=grant, status=3)["doubts"][0]
    assert functions(audit(diode, *files, "grant", "--account", OTHER)) == {
        ACCOUNT: "contained",
        OTHER: "outbound",
    }


def test_a_bucket_of_another_account_in_the_inputs_is_no_strangers(diode):
    only_the_role = {"ArnEquals": {"aws:PrincipalArn": ROLE}}
    ours = account(WRITE, endpoint=policy(WRITE | {"Principal": "*", "Condition": only_the_role}))
    listing = answer("s3api", "list-buckets", {"Buckets": [{"Name": "acme-out"}]}, account=OTHER)
    assert subject(audit(diode, file=collection(*ours)))["severity"] == "high"
    assert subject(audit(diode, file=collection(*ours, listing)))["severity"] == "medium"


def test_of_two_definitions_of_a_role_either_may_be_in_force(diode):
    files = {
        "one": template(WRITE, deny("s3:*"), endpoint=None),
        "other": template(allow("logs:*"), endpoint=None),
    }
    report = audit(diode, "--own-bucket=acme-out", **files, status=1)
    assert "is defined at one:" in report["notes"][0]
    assert not any(one["certain"] for one in report["subjects"][0]["capabilities"])


@pytest.mark.parametrize(
    "above, verdict",
    [
        (organization([FULL], [FULL]), "outbound"),
        (organization([FULL, policy(deny("s3:Put*"))], [FULL]), "contained"),
        # Every level has to allow.
        (organization([FULL], [policy(allow("ec2:*"))]), "contained"),
        (organization([FULL], [policy(allow("ec2:*")), policy(allow("s3:*"))]), "outbound"),
        (organization([FULL], [policy(allow("ec2:*")), FULL])[:-1], "outbound"),
        (organization([policy(deny("s3:*"))], manager=ACCOUNT), "outbound"),
        (
            organization([OPEN, policy(deny("s3:*", Principal="*"))], kind="RESOURCE_CONTROL_POLICY"),
            "contained",
        ),
        (organization([OPEN], kind="RESOURCE_CONTROL_POLICY"), "outbound"),
        (
            [
                *organization([policy(allow("ec2:*"))]),
                answer("organizations", "list-parents", error="denied"),
            ],
            "outbound",
        ),
    ],
)
def test_the_collections_scps_and_rcps_bind(diode, above, verdict):
    assert subject(audit(diode, file=collection(*account(WRITE), *above)))["verdict"] == verdict


def test_the_collection_gives_the_organisation_and_each_buckets_policy(diode):
    of_org = {"StringEquals": {"aws:ResourceOrgID": ORG, "aws:PrincipalAccount": ACCOUNT}}
    answers = account(WRITE, endpoint=policy(allow("s3:*", Principal="*", Condition=of_org))) + organization()
    assert capabilities(subject(audit(diode, file=collection(*answers))))["role", "org", "write"]["certain"]
    closing = {"Policy": json.dumps(policy(deny("s3:*", Principal="*")))}
    audit(
        diode,
        file=collection(*answers, answer("s3api", "get-bucket-policy", closing, Bucket="acme-out")),
        status=0,
    )


@pytest.mark.parametrize(
    "more, status",
    [
        (answer("lambda", "list-functions", error="AccessDenied", region="eu-west-1"), 3),
        (answer("lambda", "list-functions", error="AccessDenied", account=OTHER), 3),
        (answer("lambda", "list-functions", {"Functions": [], "NextMarker": "more"}), 3),
        (answer("future", "list-things", {"things": [1]}), 3),
        (answer("organizations", "describe-organization", error="AccessDenied"), 0),
        (answer("cloudtrail", "describe-trails", {"trailList": []}), 0),
        (answer("ec2", "describe-regions", {"Regions": []}), 0),
        (answer("sts", "get-caller-identity", {"UserId": "a", "Account": ACCOUNT, "Arn": ROLE}), 0),
    ],
)
def test_a_call_that_could_hide_a_sandbox_rules_out_a_pass(diode, more, status):
    assert bool(audit(diode, file=collection(*account(), more), status=status)["doubts"]) == bool(status)


@pytest.mark.parametrize(
    "destination",
    [
        {"DestinationCidrBlock": "0.0.0.0/0"},
        {"DestinationIpv6CidrBlock": "::/0"},
        {"DestinationPrefixListId": "pl-1"},
    ],
)
def test_a_route_to_a_firewalls_endpoint_may_lead_to_s3(diode, destination):
    network = network_in_cli(routes=[destination | {"GatewayId": "vpce-firewall"}])
    firewall = {
        "VpcEndpointId": "vpce-firewall",
        "VpcId": "vpc-1",
        "VpcEndpointType": "GatewayLoadBalancer",
        "ServiceName": "com.amazonaws.vpce.us-east-1.vpce-svc-1",
    }
    network[-1][2]["VpcEndpoints"].append(firewall)
    calls = outputs(roles_in_cli(), *network, *in_cli("function", "subnet-1"))
    found = subject(audit(diode, "--only-route", file=calls, status=3))
    assert found["fixes"][0].startswith("remove the route at")


def test_a_route_to_a_gateway_endpoint_is_no_doubt(diode):
    network = network_in_cli(routes=[{"DestinationPrefixListId": "pl-1", "GatewayId": "vpce-1"}])
    audit(diode, file=outputs(roles_in_cli(), *network, *in_cli("function", "subnet-1")), status=0)


@pytest.mark.parametrize("flag, verdict", [(True, "unknown"), (None, "unknown"), (False, "contained")])
def test_a_deployed_runtime_may_have_a_gateway_that_aws_manages(diode, flag, verdict):
    runtime = answer(*in_cli("runtime", "subnet-1")[0])
    runtime["output"]["createdAt"] = "2026-01-01T00:00:00Z"
    if flag is not None:
        runtime["output"]["networkConfiguration"]["networkModeConfig"]["requireServiceS3Endpoint"] = flag
    found = subject(audit(diode, file=collection(*account()[:-1], runtime)))
    assert found["verdict"] == verdict
    assert ("requireServiceS3Endpoint" in " ".join(found["fixes"])) == (verdict == "unknown")


def test_a_deny_in_an_older_collection_gives_no_pass(diode):
    def made(day, *scps):
        return collection(*account(WRITE), *organization(scps)) | {"collected_at": f"2026-01-{day}T00:00:00Z"}

    older = made(10, FULL, policy(deny("s3:*")))
    audit(diode, older=older, copy=older, status=0)
    assert "different times" in audit(diode, "older", newer=made(20, FULL), status=3)["doubts"][0]


@pytest.mark.parametrize("encode", [dict, json.dumps, lambda document: quote(json.dumps(document))])
@pytest.mark.parametrize("service, verdict", [("airflow", "outbound"), ("config", "contained")])
def test_a_collected_role_counts_unless_its_service_is_known_to_run_no_code(diode, encode, service, verdict):
    call = roles_in_cli(WRITE, role=f"{ROLE}-2", service=service)
    (detail,) = call[2]["RoleDetailList"]
    detail["AssumeRolePolicyDocument"] = encode(detail["AssumeRolePolicyDocument"])
    assert audit(diode, file=collection(*account(), answer(*call)))["verdict"] == verdict


def test_an_older_version_of_a_runtime_is_a_subject_too(diode):
    latest = answer(*in_cli("runtime", "subnet-1")[0])
    older = answer(*in_cli("runtime", None)[0], agentRuntimeVersion="1")
    report = audit(diode, file=collection(*account(), latest, older), status=1)
    assert subject(report, "box:1")["severity"] == "high"


@pytest.mark.parametrize(
    "document, cause",
    [
        (collection() | {"version": 2}, "not of version 1"),
        ({"version": 1, "kind": "collection"}, "answers is missing"),
        (collection(answer("iam", "x", {}, account="1")), "12 digits"),
        (collection(answer("iam", "x")), "output is missing"),
    ],
)
def test_a_malformed_collection_is_refused(diode, document, cause):
    diode.write("file", json.dumps(document))
    assert cause in diode("audit", "file", status=2).stderr


def test_an_empty_collection_is_no_pass(diode):
    audit(diode, file=collection(), status=3)


def test_an_export_leads_from_one_template_to_another(diode):
    def verdict(network, **more):
        network["Outputs"] = {
            "A": {"Value": ref("Subnet"), "Export": {"Name": "subnet"}},
            "B": {"Value": attribute("Role"), "Export": {"Name": "role"}},
        }
        app = in_cloudformation("function", {"Fn::ImportValue": "subnet"}, {"Fn::ImportValue": "role"})
        return subject(audit(diode, "--account", ACCOUNT, app={"Resources": app}, network=network, **more))[
            "verdict"
        ]

    assert verdict(template()) == "contained"
    assert verdict(template(WRITE)) == "outbound"
    assert verdict(template(endpoint=OPEN)) == "two-way"
    second = {"Resources": {}, "Outputs": {"A": {"Value": "subnet-2", "Export": {"Name": "subnet"}}}}
    assert verdict(template(), second=second) == "unknown"
