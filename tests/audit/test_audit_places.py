"""The subject of `s3diode audit` is the place where code runs, and no such place is passed over."""

import json
import random

import pytest
from iam import ACCOUNT, CLOSED_ENDPOINT, OPEN, PINNED, ROLE, allow, audit, capabilities, deny, places, policy
from iam.places import attribute, in_cloudformation, ref, resource, subject, template
from support import ROOT

WRITE = allow("s3:PutObject", "acme-out/*")
OURS = ["--account", ACCOUNT, "--own-bucket=acme-data", "--own-bucket=acme-out"]
CLOSED = in_cloudformation("interpreter", ref("Subnet"), attribute("Role"), "closed")
NAT = resource(
    "EC2::Route", RouteTableId=ref("Table"), DestinationCidrBlock="0.0.0.0/0", NatGatewayId="nat-1"
)
START = "bedrock-agentcore:StartCodeInterpreterSession"
BUILT_IN = "arn:aws:bedrock-agentcore:eu-west-1:aws:code-interpreter/aws.codeinterpreter.v1"
OWN_SPELLING = places.arn("bedrock-agentcore", "code-interpreter/*")


def role(*statements, service="lambda", **more):
    policies = [{"PolicyName": "p", "PolicyDocument": policy(*statements)}]
    return resource("IAM::Role", AssumeRolePolicyDocument=places.trust(service), Policies=policies, **more)


def check_follows(kind, make):
    """`make` audits the place, in the subnet or not, with a role that has these statements."""
    found = subject(make(True))
    assert (found["kind"], found["role"], found["verdict"]) == (kind.split("/")[0], ROLE, "contained")
    assert subject(make(True, WRITE))["verdict"] == "outbound"
    return subject(make(False))


@pytest.mark.parametrize("kind", places.KINDS)
def test_each_kind_is_followed_in_cloudformation_and_in_awscc(diode, kind):
    def resources(is_in_subnet, *statements):
        box = in_cloudformation(kind, is_in_subnet and ref("Subnet"), attribute("Role"))
        return template(*statements, **box)

    outside = check_follows(kind, lambda *how: audit(diode, *OURS, stack=resources(*how)))
    # A task always has a subnet, and nothing shows where this one leads.
    assert outside["verdict"] == ("unknown" if kind == "task" else "two-way")
    if kind != "function/sam":

        def in_awscc(*how):
            report = audit(diode, *OURS, state=places.in_awscc(resources(*how)["Resources"]))
            for one in report["subjects"]:
                one["name"] = one["name"].rpartition(".")[2]
            return report

        assert check_follows(kind, in_awscc)["verdict"] == outside["verdict"]


@pytest.mark.parametrize("kind", places.CLI_KINDS)
@pytest.mark.parametrize("is_collection", [False, True])
def test_each_kind_is_followed_in_the_clis_output(diode, kind, is_collection):
    def make(is_in_subnet, *statements):
        calls = [places.roles_in_cli(*statements), *places.network_in_cli()]
        calls += places.in_cli(kind, is_in_subnet and "subnet-1")
        collection = places.collection(*(places.answer(*call) for call in calls))
        return audit(diode, *OURS, account=collection if is_collection else places.outputs(*calls))

    is_always_in_a_subnet = kind.startswith(("task", "instance"))
    assert check_follows(kind, make)["verdict"] == ("unknown" if is_always_in_a_subnet else "two-way")


def test_each_kind_is_followed_through_a_terraform_plan(diode):
    report = audit(diode, ROOT / "tests/iam/terraform/places.json", status=1)
    found = {one["defined_at"]["resource"]: one for one in report["subjects"]}
    closed = [one for name, one in found.items() if name.endswith(".closed") and one["kind"] != "endpoint"]
    kinds = {kind.split("/")[0] for kind in places.KINDS} - {"job"}
    assert {one["kind"] for one in closed} == kinds
    assert {(one["role"], one["verdict"]) for one in closed} == {
        ("arn:aws:iam::000000000000:role/sandbox-exec", "contained")
    }
    assert {one["verdict"] for name, one in found.items() if name.endswith(".open")} == {"two-way"}
    assert {one["kind"] for name, one in found.items() if name.endswith(".open")} == kinds
    assert (found["aws_glue_job.other"]["kind"], found["aws_glue_job.other"]["verdict"]) == (
        "resource",
        "unknown",
    )
    assert found["terraform_data.script"]["kind"] == "helper"


def test_an_awscc_plan_names_subnets_and_security_groups_in_one_expression(diode):
    def entry(kind, name, values, unknown):
        common = {"address": f"{kind}.{name}", "mode": "managed", "type": kind, "name": name}
        return common | {"change": {"after": values, "after_unknown": {"id": True} | unknown}}

    def verdict(*references):
        tool = "awscc_bedrockagentcore_code_interpreter_custom"
        network = {"network_configuration": {"network_mode": "VPC", "vpc_config": {}}}
        unknown = {"network_configuration": {"vpc_config": {"subnets": True, "security_groups": True}}}
        changes = [
            entry("awscc_ec2_vpc", "a", {}, {}),
            entry("awscc_ec2_subnet", "a", {}, {"vpc_id": True}),
            entry("awscc_ec2_security_group", "a", {}, {}),
            entry(tool, "a", {"name": "box"} | network, unknown),
        ]
        blocks = [
            {
                "address": "awscc_ec2_subnet.a",
                "expressions": {"vpc_id": {"references": ["awscc_ec2_vpc.a.id"]}},
            },
            {"address": f"{tool}.a", "expressions": {"network_configuration": {"references": references}}},
        ]
        plan = {"resource_changes": changes, "configuration": {"root_module": {"resources": blocks}}}
        return audit(diode, plan=plan)["verdict"]

    assert verdict("awscc_ec2_subnet.a.id", "awscc_ec2_security_group.a.id") == "contained"
    assert verdict("awscc_ec2_subnet.a.id", "local.more_subnets") == "unknown"
    assert verdict("awscc_ec2_security_group.a.id") == "unknown"


def test_a_vpc_that_is_shown_to_have_no_way_out_is_contained(diode):
    def verdict(*flags, **more):
        return audit(diode, *flags, stack=template(allow("s3:*"), endpoint=None, **CLOSED | more))["verdict"]

    assert verdict() == "contained"
    assert verdict(Out=NAT) == "two-way"
    peer = resource(
        "EC2::Route", RouteTableId=ref("Table"), DestinationCidrBlock="10.9.0.0/16", TransitGatewayId="t"
    )
    assert verdict(Out=peer) == "unknown"
    assert verdict(Table=resource("EC2::RouteTable", VpcId="vpc-1")) == "unknown"
    elsewhere = in_cloudformation("interpreter", "subnet-1", attribute("Role"), "closed")
    assert verdict("--only-route", **elsewhere) != "contained"


def test_a_bare_role_whose_credentials_work_outside_needs_only_route(diode):
    everything = template(allow("s3:*Object"), endpoint=policy(deny("*", Principal="*")))
    found = subject(audit(diode, stack=everything, status=3), "sandbox-exec")
    assert found["credentials_work_outside_vpc"] and "outside the VPC" in found["doubts"][0]
    assert audit(diode, "stack", "--only-route")["verdict"] == "contained"
    elsewhere = deny("s3:*", Condition={"StringNotEquals": {"aws:SourceVpce": ref("Endpoint")}})
    assert audit(diode, *OURS, stack=template(PINNED))["verdict"] == "unknown"
    assert audit(diode, *OURS, stack=template(PINNED, elsewhere))["verdict"] == "contained"


def test_a_closed_place_does_not_hide_a_role_that_runs_elsewhere(diode):
    def names(other):
        report = audit(diode, *OURS, stack=template(Other=other, **CLOSED))
        return report["verdict"], [one["kind"] for one in report["subjects"]]

    assert names(role(PINNED)) == ("unknown", ["interpreter", "role", "endpoint"])
    assert names(role(allow("logs:*"))) == ("contained", ["interpreter", "endpoint"])
    assert "1 role with no right on S3" in " ".join(audit(diode, *OURS, "stack")["notes"])
    for service in "airflow", "eks-fargate-pods", "bedrock", "not-yet-launched":
        assert names(role(WRITE, service=service)) == ("outbound", ["interpreter", "role", "endpoint"])
    assert names(role(WRITE, service="logs.us-east-1")) == ("contained", ["interpreter", "endpoint"])
    assert names(role(WRITE, service="cloudtrail")) == ("contained", ["interpreter", "endpoint"])
    assert "1 role" in " ".join(audit(diode, *OURS, "stack")["notes"])
    assert audit(diode, *OURS, "stack", "--all-roles")["verdict"] == "outbound"


@pytest.mark.parametrize(
    "other, tools",
    [
        (role(allow(START, BUILT_IN)), ["aws.codeinterpreter.v1"]),
        (role(allow("bedrock-agentcore:*")), ["aws.codeinterpreter.v1", "aws.browser.v1"]),
        (role(allow("bedrock-agentcore:StartB*", "arn:aws:bedrock-agentcore:us-*:*:*")), ["aws.browser.v1"]),
        (
            role(allow(START, Condition={"StringEquals": {"aws:PrincipalTag/a": "b"}})),
            ["aws.codeinterpreter.v1"],
        ),
        (
            role(ManagedPolicyArns=["arn:aws:iam::aws:policy/BedrockAgentCoreFullAccess"]),
            ["aws.codeinterpreter.v1", "aws.browser.v1"],
        ),
        (
            resource("IAM::User", Policies=[{"PolicyDocument": policy(allow(START))}]),
            ["aws.codeinterpreter.v1"],
        ),
        (role(allow(START, places.arn("bedrock-agentcore", "code-interpreter-custom/*"))), []),
        (role(allow(START, OWN_SPELLING)), ["aws.codeinterpreter.v1"]),
        (role(allow(START, OWN_SPELLING), deny(START, "arn:aws:bedrock-agentcore:*:aws:*")), []),
        (role(allow(START), deny(START, "arn:aws:bedrock-agentcore:*:aws:*")), []),
    ],
)
def test_the_right_to_start_a_built_in_tool_makes_it_a_subject(diode, other, tools):
    report = audit(diode, *OURS, stack=template(Other=other, **CLOSED), status=int(bool(tools)))
    found = [one for one in report["subjects"] if one["name"].startswith("aws.")]
    assert [one["name"] for one in found] == tools
    assert all(one["severity"] == "high" and "use a custom" in one["fixes"][0] for one in found)


UNFOLLOWED = [
    resource("Glue::Job", Role=attribute("Role")),
    resource("StepFunctions::StateMachine", RoleArn={"Fn::ImportValue": "role"}),
    resource("Future::Thing", Settings=[{"RunAs": {"Fn::Sub": "${Role.Arn}"}}]),
    resource("Future::Thing", RunAs=ROLE),
    resource("Cloud9::EnvironmentEC2"),
    resource("Custom::Anything", ServiceToken=places.arn("lambda", "function:f")),
    {"Type": "Acme::Sandbox::Box"},
]


@pytest.mark.parametrize("other", UNFOLLOWED, ids=lambda other: other["Type"])
def test_a_resource_that_may_run_code_and_is_not_followed_is_a_doubt(diode, other):
    report = audit(diode, *OURS, stack=template(Other=other, **CLOSED), status=3)
    assert other["Type"] in subject(report, "Other")["doubts"][0]
    assert subject(report, "closed")["verdict"] == "contained"
    audit(diode, *OURS, "stack", "--role=Role", status=3)


def test_a_resource_that_only_mentions_a_role_is_no_doubt(diode):
    grant = policy(
        {"Effect": "Allow", "Action": "*", "Resource": "*", "Principal": {"AWS": attribute("Role")}}
    )
    others = {
        "Queue": resource("SQS::QueuePolicy", PolicyDocument=grant),
        "Topic": resource("SNS::Topic", Tags=[{"Key": "role", "Value": ref("Role")}]),
        "Log": resource("EC2::FlowLog", DeliverLogsPermissionArn=attribute("Role")),
        "Never": resource("Glue::Job", Role=attribute("Role")) | {"Condition": "No"},
    }
    audit(
        diode,
        *OURS,
        stack=template(**CLOSED, **others) | {"Conditions": {"No": {"Fn::Equals": [1, 2]}}},
        status=0,
    )


def test_a_deployment_helper_is_not_called_a_sandbox_unless_something_else_calls_it(diode):
    variables = {"Variables": {"USER_ON_EVENT_FUNCTION_ARN": attribute("Handler")}}
    helper = {
        "HelperRole": role(allow("s3:*")),
        "Handler": resource("Lambda::Function", Role=attribute("HelperRole")),
        "Framework": resource("Lambda::Function", Role=attribute("HelperRole"), Environment=variables),
        "Empty": resource("Custom::S3AutoDeleteObjects", ServiceToken=attribute("Framework")),
    }
    report = audit(diode, *OURS, stack=template(**CLOSED, **helper), status=3)
    assert [(one["kind"], one["name"]) for one in report["subjects"] if one["verdict"] != "contained"] == [
        ("helper", "Empty")
    ]
    assert "sandbox:" not in diode("audit", *OURS, "stack", status=3).stdout
    assert subject(audit(diode, *OURS, "stack", "--role=HelperRole"), "Handler")["severity"] == "high"

    url = resource("Lambda::Url", TargetFunctionArn=attribute("Handler"))
    found = subject(audit(diode, *OURS, stack=template(**CLOSED, **helper, Url=url)), "Handler")
    assert (found["kind"], found["severity"]) == ("function", "high")

    function = {
        "FunctionArn": places.arn("lambda", "function:App-CustomS3AutoDeleteObjectsCust-a"),
        "Role": ROLE,
    }
    (found,) = audit(diode, account={"Functions": [function]}, status=3)["subjects"]
    assert found["kind"] == "helper"


@pytest.mark.parametrize(
    "properties, attributes, verdict",
    [
        ({}, {}, "contained"),
        (
            {"Policies": ["AWSLambdaBasicExecutionRole", {"SQSPollerPolicy": {"QueueName": "q"}}]},
            {},
            "contained",
        ),
        ({"Policies": "AmazonS3ReadOnlyAccess"}, {}, "inbound"),
        ({"Policies": [{"S3ReadPolicy": {"BucketName": ref("Data")}}]}, {}, "inbound"),
        ({"Policies": [{"S3WritePolicy": {"BucketName": ref("Data")}}]}, {}, "outbound"),
        ({"Policies": [{"NotYetWrittenPolicy": {}}]}, {}, "two-way"),
        ({"Policies": policy(WRITE)}, {}, "outbound"),
        ({"VpcConfig": ref("AWS::NoValue")}, {}, "two-way"),
        ({"VpcConfig": {"SubnetIds": ["subnet-elsewhere"]}}, {}, "unknown"),
        ({}, {"IgnoreGlobals": ["VpcConfig"]}, "two-way"),
        ({}, {"Connectors": {"C": {"Properties": {"Destination": {"Id": "Data"}}}}}, "unknown"),
    ],
)
def test_a_function_of_sam_has_its_globals_and_its_policies(diode, properties, attributes, verdict):
    stack = template(
        box=resource("Serverless::Function", **properties) | attributes, Data=resource("S3::Bucket")
    )
    stack["Transform"] = "AWS::Serverless-2016-10-31"
    stack["Globals"] = {"Function": {"VpcConfig": {"SubnetIds": [ref("Subnet")]}}}
    assert subject(audit(diode, *OURS, stack=stack))["verdict"] == verdict


def test_a_policy_reaches_the_role_that_sam_generates(diode):
    function = resource("Serverless::Function", VpcConfig={"SubnetIds": [ref("Subnet")]})
    grant = resource("IAM::Policy", Roles=[ref("boxRole")], PolicyDocument=policy(WRITE))
    (found,) = capabilities(subject(audit(diode, *OURS, stack=template(box=function, Grant=grant)))).values()
    assert found["certain"] and found["outbound"]


MAYBE = {"Fn::If": ["Undecided", {"SubnetIds": [ref("Subnet")]}, ref("AWS::NoValue")]}
OUTSIDE = {"SubnetId": "subnet-elsewhere", "DeviceIndex": 1}


@pytest.mark.parametrize(
    "kind, label, change, verdict",
    [
        ("function", "box", {"VpcConfig": MAYBE}, "two-way"),
        ("function", "box", {"VpcConfig": {"SubnetIds": []}}, "two-way"),
        ("function", "box", {"FileSystemConfigs": [{"Arn": "x"}]}, "unknown"),
        ("function", "box", {"Role": {"Fn::ImportValue": "role"}}, "two-way"),
        ("browser", "box", {"RecordingConfig": {"Enabled": True}}, "unknown"),
        (
            "runtime",
            "box",
            {"FilesystemConfigurations": [{"EfsAccessPoint": {"MountPath": "/a"}}]},
            "unknown",
        ),
        ("build", "box", {"Environment": {"Fleet": {"FleetArn": "x"}}}, "unknown"),
        ("notebook", "box", {"DirectInternetAccess": "Enabled"}, "two-way"),
        ("model", "box", {"VpcConfig": ref("AWS::NoValue"), "EnableNetworkIsolation": True}, "contained"),
        ("model", "box", {"PrimaryContainer": {"Mode": "MultiModel"}}, "unknown"),
        ("job", "box", {"NetworkConfig": {"EnableNetworkIsolation": True}}, "unknown"),
        ("task", "box", {"TaskDefinition": "other:1"}, "two-way"),
        (
            "task",
            "boxDefinition",
            {"Volumes": [{"EFSVolumeConfiguration": {"FilesystemId": "x"}}]},
            "unknown",
        ),
        ("task", "box", {"NetworkConfiguration": ref("AWS::NoValue")}, "unknown"),
        ("instance", "box", {"NetworkInterfaces": [OUTSIDE]}, "unknown"),
        ("instance", "box", {"NetworkInterfaces": [{"NetworkInterfaceId": "eni-1"}]}, "unknown"),
        ("instance", "box", {"IamInstanceProfile": "other"}, "two-way"),
        ("instance/group", "box", {"InstanceId": "i-1", "LaunchTemplate": ref("AWS::NoValue")}, "two-way"),
        (
            "instance/group",
            "boxTemplate",
            {"LaunchTemplateData": {"NetworkInterfaces": [OUTSIDE]}},
            "unknown",
        ),
    ],
)
def test_a_setting_that_may_open_a_closed_place_is_seen(diode, kind, label, change, verdict):
    stack = template(**in_cloudformation(kind, ref("Subnet"), attribute("Role")))
    stack["Resources"][label]["Properties"] |= change
    assert subject(audit(diode, *OURS, stack=stack))["verdict"] == verdict


def test_a_part_that_is_declared_by_itself_is_joined_to_its_place(diode):
    second = {
        "Second": resource("EC2::NetworkInterface", SubnetId="subnet-elsewhere"),
        "Plug": resource(
            "EC2::NetworkInterfaceAttachment", InstanceId=ref("box"), NetworkInterfaceId=ref("Second")
        ),
    }
    instance = in_cloudformation("instance", ref("Subnet"), ref("Role"))
    assert subject(audit(diode, *OURS, stack=template(**instance, **second)))["verdict"] == "unknown"

    user = resource(
        "SageMaker::UserProfile", DomainId=ref("box"), UserSettings={"ExecutionRole": attribute("Own")}
    )
    domain = in_cloudformation("domain", ref("Subnet"), attribute("Role"))
    report = audit(diode, *OURS, stack=template(**domain, User=user, Own=role(WRITE)))
    assert (subject(report)["verdict"], subject(report, "User")["verdict"]) == ("contained", "outbound")

    for kind in "SageMaker::Space", "SageMaker::App":
        audit(diode, *OURS, stack=template(**domain, Inside=resource(kind, DomainId=ref("box"))), status=0)
        report = audit(
            diode, *OURS, stack=template(**domain, Outside=resource(kind, DomainId="d-1")), status=1
        )
        assert "its domain is not in the inputs" in " ".join(subject(report, "Outside")["doubts"])

    alone = resource("ECS::TaskDefinition", NetworkMode="awsvpc")
    assert "no service" in subject(audit(diode, *OURS, stack=template(box=alone), status=3))["doubts"][0]


def contained_template(rng):
    endpoint = rng.choice([None, CLOSED_ENDPOINT, policy(deny("*", Principal="*"))])
    statements = rng.choice([[], [PINNED], [allow("logs:*")]])
    resources = {}
    for number, kind in enumerate(rng.sample(places.KINDS, rng.randint(1, 3))):
        resources |= in_cloudformation(kind, ref("Subnet"), attribute("Role"), f"closed{number}")
    return template(*statements, endpoint=endpoint, **resources)


def open_sandbox(rng):
    """Resources that add a sandbox whose code can use S3 freely, or may."""
    own_role = {"OpenRole": role(*rng.choice([[], [allow("s3:*")]]))}
    its_role = rng.choice([attribute("Role"), attribute("OpenRole"), ROLE, {"Fn::ImportValue": "role"}])
    way = rng.choice(["none", "none", "nat", "endpoint", "imported", "built-in", "unfollowed", "disguised"])
    if way == "built-in":
        return {
            "OpenRole": role(
                allow(START, rng.choice(["*", BUILT_IN])), service=rng.choice(["ec2", "bedrock"])
            )
        }
    if way == "unfollowed":
        return {"Open": rng.choice(UNFOLLOWED)}
    if way == "disguised":
        helper = resource("Custom::LogRetention", ServiceToken=attribute("Open"))
        return own_role | in_cloudformation("function", None, its_role, "Open") | {"Helper": helper}
    network = {
        "OpenSubnet": resource("EC2::Subnet", VpcId=ref("Vpc")),
        "OpenTable": resource("EC2::RouteTable", VpcId=ref("Vpc")),
        "OpenLink": resource(
            "EC2::SubnetRouteTableAssociation", SubnetId=ref("OpenSubnet"), RouteTableId=ref("OpenTable")
        ),
    }
    exits = {
        "nat": resource("EC2::Route", **NAT["Properties"] | {"RouteTableId": ref("OpenTable")}),
        "endpoint": resource(
            "EC2::VPCEndpoint",
            VpcId=ref("Vpc"),
            ServiceName="com.amazonaws.us-east-1.s3",
            RouteTableIds=[ref("OpenTable")],
            PolicyDocument=OPEN,
        ),
    }
    subnet = {"none": None, "imported": {"Fn::ImportValue": "subnet"}}.get(way, ref("OpenSubnet"))
    box = in_cloudformation(rng.choice(places.KINDS), subnet, its_role, "Open")
    if rng.random() < 0.3:
        box["Open"]["Condition"] = "Undecided"
    return own_role | box | (network | {"Exit": exits[way]} if way in exits else {})


def test_adding_an_open_sandbox_to_a_contained_template_never_leaves_a_pass(diode):
    for seed in range(60):
        rng = random.Random(seed)
        stack = contained_template(rng)
        assert audit(diode, *OURS, stack=stack)["verdict"] == "contained", seed
        for _ in range(3):
            resources = list((stack["Resources"] | open_sandbox(rng)).items())
            rng.shuffle(resources)
            diode.write("opened", json.dumps({"Resources": dict(resources)}))
            assert diode("audit", *OURS, "opened", status=None).returncode in (1, 3), seed
        # So it is if the sandbox comes in another file, in another format.
        calls = places.in_cli(rng.choice(places.CLI_KINDS), None)
        assert audit(diode, *OURS, "stack", other=places.outputs(*calls))["verdict"] != "contained", seed
