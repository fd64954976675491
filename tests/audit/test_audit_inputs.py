"""The formats that `s3diode audit` reads."""

import json
import urllib.parse

import pytest
from iam import ACCOUNT, CLOSED_ENDPOINT, OPEN, PINNED, ROLE, allow, audit, capabilities, policy, verdicts
from support import ROOT

WRITER = policy(allow("s3:PutObject", "acme-out/*"))
SERVICE = {"Service": "bedrock-agentcore.amazonaws.com"}
TRUST = policy({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": SERVICE})
STACK = (ROOT / "tests/iam/stack.yaml").read_text()
OPEN_INTERFACE = """  Open:
    Type: AWS::EC2::VPCEndpoint
    Properties: {VpcId: !Ref Vpc, VpcEndpointType: Interface, ServiceName: !Sub 'com.amazonaws.${A.B}.s3'}
"""
NAT = {"DestinationCidrBlock": "0.0.0.0/0", "NatGatewayId": "nat-1"}


def role(name="sandbox-exec", inline=(), attached=(), **more):
    return {
        "Arn": f"arn:aws:iam::{ACCOUNT}:role/{name}",
        "RolePolicyList": [{"PolicyName": "p", "PolicyDocument": document} for document in inline],
        "AttachedManagedPolicies": [{"PolicyArn": arn} for arn in attached],
        **more,
    }


def endpoints(document=CLOSED_ENDPOINT, service="s3", **more):
    endpoint = {
        "VpcEndpointId": "vpce-1",
        "VpcId": "vpc-1",
        "VpcEndpointType": "Gateway",
        "RouteTableIds": ["rtb-1"],
    }
    endpoint |= {"ServiceName": f"com.amazonaws.us-east-1.{service}", "PolicyDocument": json.dumps(document)}
    return {"VpcEndpoints": [endpoint | more]}


def tables(*routes, subnet="subnet-1"):
    known = [{"DestinationCidrBlock": "10.0.0.0/16", "GatewayId": "local"}, {"GatewayId": "vpce-1"}]
    table = {"RouteTableId": "rtb-1", "VpcId": "vpc-1", "Associations": [{"SubnetId": subnet}]}
    return {"RouteTables": [table | {"Routes": [*known, *routes]}]}


def interpreter(mode="VPC", subnets=("subnet-1",), **more):
    network = {"networkMode": mode} | ({"vpcConfig": {"subnets": subnets}} if mode == "VPC" else {})
    return {
        "codeInterpreterId": "tool-1",
        "name": "tool",
        "executionRoleArn": ROLE,
        "networkConfiguration": network,
    } | more


def test_an_account_dump_gives_each_role_the_policies_in_force(diode):
    own = f"arn:aws:iam::{ACCOUNT}:policy/own"
    encoded = urllib.parse.quote(json.dumps(WRITER))
    versions = [
        {"Document": policy(allow("*")), "IsDefaultVersion": False},
        {"Document": encoded, "IsDefaultVersion": True},
    ]
    reader = "arn:aws:iam::aws:policy/AmazonS3ReadOnlyAccess"
    session = f"arn:aws:sts::{ACCOUNT}:assumed-role/sandbox-exec/one"
    trusting = policy({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": session}})
    roles = [
        role("inline", [encoded]),
        role("own", attached=[own]),
        role("of-aws", attached=[reader]),
        role("other-service", attached=["arn:aws:iam::aws:policy/AmazonSQSFullAccess"]),
        role(
            "bounded", [policy(allow("s3:PutObject"))], PermissionsBoundary={"PermissionsBoundaryArn": reader}
        ),
        role("missing", attached=[own + "-2"]),
        role("newer", attached=["arn:aws:iam::aws:policy/NotYetWritten"]),
        role("trusting", AssumeRolePolicyDocument=trusting),
        role(),
    ]
    dump = {"RoleDetailList": roles, "Policies": [{"Arn": own, "PolicyVersionList": versions}]}
    report = audit(diode, "--all-roles", dump=dump, network=(endpoints(), tables()))
    assert verdicts(report) == {
        **dict.fromkeys(["inline", "own"], "outbound"),
        **dict.fromkeys(["other-service", "bounded", "trusting", "vpce-1"], "contained"),
        **dict.fromkeys(["missing", "newer"], "two-way"),
        "of-aws": "inbound",
        "sandbox-exec": "unknown",
    }
    for subject in report["subjects"]:
        assert all(
            one["certain"] != subject["name"].endswith(("missing", "newer"))
            for one in subject["capabilities"]
        )
    assert verdicts(audit(diode, "dump", "network", "--role=Bounded", status=0)) == {"bounded": "contained"}
    assert "such as bounded" in diode("audit", "dump", "--role=absent", status=2).stderr


@pytest.mark.parametrize(
    "document",
    [
        WRITER,
        WRITER | {"Statement": WRITER["Statement"][0]},
        {"RoleName": "sandbox-exec", "PolicyName": "p", "PolicyDocument": WRITER},
        {"PolicyVersion": {"Document": WRITER, "IsDefaultVersion": True}},
        {"Policy": json.dumps(policy(allow("s3:PutObject", "acme-out/*", Principal={"AWS": ROLE})))},
    ],
)
def test_a_policy_is_recognised_in_each_wrapping(diode, document):
    report = audit(diode, "--role", ROLE, wrapped=document, network=(endpoints(), tables()))
    assert verdicts(report) == {"sandbox-exec": "outbound"}


@pytest.mark.parametrize(
    "documents, verdict",
    [
        ((interpreter(), endpoints(), tables()), "contained"),
        ((interpreter("SANDBOX"), endpoints(), tables()), "two-way"),
        ((interpreter("PUBLIC", executionRoleArn=None),), "two-way"),
        ((interpreter(), endpoints(OPEN), tables()), "two-way"),
        ((interpreter(), endpoints(PolicyDocument=None), tables()), "two-way"),
        ((interpreter(), endpoints(), tables(NAT)), "two-way"),
        ((interpreter(), endpoints(), tables(NAT | {"State": "blackhole"})), "contained"),
        (
            (
                interpreter(),
                endpoints(),
                tables(),
                endpoints(OPEN, VpcEndpointType="Interface", VpcEndpointId="vpce-2"),
            ),
            "two-way",
        ),
        (
            (interpreter(), endpoints(), tables(), endpoints(OPEN, "dynamodb", VpcEndpointId="vpce-2")),
            "contained",
        ),
        (
            (interpreter(), endpoints(), tables(), endpoints(OPEN, "s3express", VpcEndpointId="vpce-2")),
            "unknown",
        ),
        (
            (
                interpreter(),
                endpoints(),
                tables({"DestinationCidrBlock": "0.0.0.0/0", "TransitGatewayId": "tgw-1"}),
            ),
            "unknown",
        ),
        ((interpreter(), endpoints()), "unknown"),
        ((interpreter(), tables()), "unknown"),
        ((interpreter(subnets=["subnet-1", "subnet-2"]), endpoints(), tables()), "unknown"),
        ((interpreter(filesystemConfigurations=[{}]), endpoints(), tables()), "unknown"),
        ((interpreter(), endpoints() | {"NextToken": "more"}, tables()), "unknown"),
    ],
)
def test_an_interpreter_is_followed_to_its_ways_out(diode, documents, verdict):
    report = audit(
        diode,
        "--own-bucket=acme-data",
        account=({"RoleDetailList": [role(inline=[policy(PINNED)])]}, *documents),
    )
    assert verdicts(report)["tool"] == verdict


@pytest.mark.parametrize("block, verdict", [("10.1.0.0/16", "contained"), ("52.216.0.0/15", "unknown")])
def test_only_route_does_not_vouch_for_a_public_route_in_the_inputs(diode, block, verdict):
    route = {"DestinationCidrBlock": block, "TransitGatewayId": "tgw-1"}
    account = {"RoleDetailList": [role()]}, interpreter(), endpoints(), tables(route)
    assert audit(diode, account=account)["verdict"] == "unknown"
    assert audit(diode, "account", "--only-route")["verdict"] == verdict


def test_a_role_that_is_known_by_name_may_have_any_path(diode):
    arn = ROLE.replace("role/", "role/service-role/")
    condition = {"StringEquals": {"aws:PrincipalArn": arn, "aws:ResourceAccount": ACCOUNT}}
    network = endpoints(policy(allow("s3:*", Principal="*", Condition=condition))), tables()
    output = {"RoleName": "sandbox-exec", "PolicyDocument": WRITER}
    assert audit(diode, "--account", ACCOUNT, role=output, network=network)["verdict"] == "unknown"
    assert audit(diode, "--role", arn, "role", "network")["verdict"] == "outbound"


def test_two_unknown_values_on_one_line_are_not_the_same(diode):
    first, second = ({"Fn::Select": [index, {"Ref": "Subnets"}]} for index in (0, 1))
    network = {"NetworkMode": "VPC", "VpcConfig": {"Subnets": [second]}}
    resources = {
        "A": ("EC2::SubnetRouteTableAssociation", {"SubnetId": first, "RouteTableId": "rtb-1"}),
        "Tool": ("BedrockAgentCore::CodeInterpreterCustom", {"NetworkConfiguration": network}),
    }
    template = {
        name: {"Type": f"AWS::{kind}", "Properties": more} for name, (kind, more) in resources.items()
    }
    report = audit(
        diode,
        "--account",
        ACCOUNT,
        stack=json.dumps({"Resources": template}),
        network=(endpoints(), tables()),
    )
    assert verdicts(report)["Tool"] == "unknown"


def test_a_terraform_resource_that_is_not_read_is_a_doubt(diode):
    state = {"format_version": "1.0", "values": {"root_module": {"resources": []}}}
    account = {"RoleDetailList": [role()]}, endpoints(), tables()
    assert audit(diode, state=state, account=account)["verdict"] == "contained"
    for kind in (
        "aws_cloudformation_stack",
        "aws_s3tables_table_policy",
        "awscc_s3express_bucket_policy",
        "helm_release",
    ):
        state["values"]["root_module"]["resources"] = [{"address": f"{kind}.a", "type": kind, "values": {}}]
        assert audit(diode, "account", state=state)["verdict"] == "unknown"


def test_a_terraform_plan_is_joined_through_its_modules(diode):
    report = audit(diode, ROOT / "tests/iam/terraform/plan.json", status=1)
    closed, leaky = report["subjects"][:2]
    assert (closed["name"], closed["verdict"], closed["read_scope"]) == (
        "closed",
        "contained",
        "version-pinned",
    )
    assert [one["resource"] for one in closed["capabilities"][0]["statements"]] == [
        "module.sandbox.data.aws_iam_policy_document.read",
        'module.network["closed"].aws_vpc_endpoint.s3',
    ]
    assert (leaky["name"], leaky["verdict"]) == ("leaky", "two-way")
    assert "NAT" in capabilities(leaky)["anonymous", "outside", "write"]["route"]


def test_a_value_that_a_plan_lacks_is_not_read_as_empty(diode):
    plan = json.loads((ROOT / "tests/iam/terraform/plan.json").read_text())
    module = plan["configuration"]["root_module"]["module_calls"]["sandbox"]["module"]
    (block,) = [one for one in module["resources"] if one["address"] == "aws_iam_policy.read"]
    block["expressions"]["policy"] = {"references": ["local.policy"]}
    closed = audit(diode, plan=plan)["subjects"][0]
    assert closed["verdict"] == "two-way"
    assert "aws_iam_policy.read.policy" in closed["capabilities"][0]["reasons"][0]


def test_a_terraform_state_is_joined_with_other_inputs(diode):
    state = json.loads((ROOT / "tests/iam/terraform/state.json").read_text())
    modules = state["values"]["root_module"]["child_modules"]
    values = {one["address"]: one["values"] for module in modules for one in module["resources"]}
    arn = values["module.sandbox.aws_iam_role.this"]["arn"]
    for name, verdict in ("closed", "contained"), ("leaky", "two-way"):
        subnet = values[f'module.network["{name}"].aws_subnet.private']["id"]
        report = audit(
            diode,
            "--own-bucket=acme-data",
            state=state,
            tool=interpreter(subnets=[subnet], executionRoleArn=arn),
        )
        assert verdicts(report)["tool"] == verdict


@pytest.mark.parametrize(
    "old, new, parameters, verdict",
    [
        ("", "", [], "contained"),
        ("", "", ["Mode=SANDBOX"], "two-way"),
        ("", "", ["Internet=yes"], "two-way"),
        ("", "", ["Actions=s3:GetObjectVersion,s3:GetObjectVersionTagging"], "inbound"),
        ("Default: 'no'", "Description: none", [], "two-way"),
        ("Default: 'no'", "Description: none", ["Internet=no"], "contained"),
        ("!Ref AWS::AccountId", "!ImportValue Account", [], "unknown"),
        ("RouteTableIds: [!Ref Table]", "RouteTableIds: []", [], "contained"),
        ("Resources:", "Transform: Macro\nResources:", [], "unknown"),
        # Each of these hides what a deployed stack may well have.
        ("s3:*\n            Resource: '*'", "s3:*\n            Resource: arn:aws:s3:::acme-*", [], "unknown"),
        ("Resources:\n", f"Resources:\n{OPEN_INTERFACE}", [], "two-way"),
        ("Resources:\n", "Resources:\n  Grant: {Type: 'AWS::S3Express::BucketPolicy'}\n", [], "unknown"),
        ("{VpcId: !Ref Vpc}", "{VpcId: vpc-1}", [], "unknown"),
    ],
)
def test_a_template_is_read_with_its_intrinsics(diode, old, new, parameters, verdict):
    assert old in STACK
    report = audit(diode, *(f"--parameter={one}" for one in parameters), stack=STACK.replace(old, new))
    assert verdicts(report)["tool"] == verdict


def test_a_cdk_template_is_read(diode):
    arn = {"Fn::Join": ["", [{"Fn::GetAtt": ["Data1A2B", "Arn"]}, "/*"]]}
    grant = policy({"Effect": "Allow", "Action": ["s3:GetObject*", "s3:PutObject"], "Resource": [arn]})
    managed = {"Fn::Join": ["", ["arn:", {"Ref": "AWS::Partition"}, ":iam::aws:policy/AmazonSQSFullAccess"]]}
    resources = {
        "Data1A2B": {"Type": "AWS::S3::Bucket"},
        "Role3C4D": {
            "Type": "AWS::IAM::Role",
            "Properties": {"AssumeRolePolicyDocument": TRUST, "ManagedPolicyArns": [managed]},
        },
        "Grant5E6F": {
            "Type": "AWS::IAM::Policy",
            "Properties": {"PolicyDocument": grant, "Roles": [{"Ref": "Role3C4D"}]},
        },
    }
    (subject,) = audit(diode, "--role=Role3C4D", template={"Resources": resources}, status=1)["subjects"]
    assert set(capabilities(subject)) == {("role", "account", "read"), ("role", "account", "write")}
    assert [one["prefix"] for one in subject["read_write_prefixes"]] == ["s3://data1a2b-generated/*"]
