"""Templates as CloudFormation's own tools take them, with the AWS CLI's loader as the judge."""

import json

import pytest
from awscli.customizations.cloudformation.yamlhelper import yaml_parse
from iam import audit

# An interpreter in a VPC whose only way out is an endpoint that denies everything.
CLOSED = """\
Parameters:
  Internet: {Type: String, Default: 'false'}
Conditions:
  HasInternet: !Equals [!Ref Internet, 'true']
Resources:
  Vpc: {Type: 'AWS::EC2::VPC'}
  Subnet: {Type: 'AWS::EC2::Subnet', Properties: {VpcId: !Ref Vpc}}
  Table: {Type: 'AWS::EC2::RouteTable', Properties: {VpcId: !Ref Vpc}}
  Link:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Properties: {SubnetId: !Ref Subnet, RouteTableId: !Ref Table}
  Nat:
    Type: AWS::EC2::Route
    Condition: HasInternet
    Properties: {RouteTableId: !Ref Table, DestinationCidrBlock: 0.0.0.0/0, NatGatewayId: nat-1}
  Endpoint:
    Type: AWS::EC2::VPCEndpoint
    Properties:
      VpcId: !Ref Vpc
      ServiceName: com.amazonaws.us-east-1.s3
      RouteTableIds: [!Ref Table]
      PolicyDocument: {Statement: [{Effect: Deny, Principal: '*', Action: '*', Resource: '*'}]}
  Role:
    Type: AWS::IAM::Role
    Properties:
      Policies:
        - PolicyName: logs
          PolicyDocument:
            Statement:
              - Effect: Allow
                Action: logs:PutLogEvents
                Resource: '*'
  Tool:
    Type: AWS::BedrockAgentCore::CodeInterpreterCustom
    Properties:
      Name: tool
      ExecutionRoleArn: !GetAtt Role.Arn
      NetworkConfiguration:
        VpcConfig: {Subnets: [!Ref Subnet]}
        NetworkMode: VPC
"""
DENY = "{Statement: [{Effect: Deny, Principal: '*', Action: '*', Resource: '*'}]}"
ALLOW = '"Statement": [{"Effect": "Allow", "Principal": "*", "Action": "*", "Resource": "*"}]'
MODE = "        NetworkMode: VPC\n"
AS_JSON = json.dumps(yaml_parse(CLOSED), indent=2)


def changed(old, new, text=CLOSED):
    assert text.count(old) == 1
    return text.replace(old, new)


ACCEPTED = {
    "as it is": (CLOSED, "contained"),
    "closing quote at the margin": (changed(DENY, f"'{{\n  {ALLOW}\n}}'"), "two-way"),
    "flow map at the margin": (changed(DENY, f"{{\n{ALLOW}\n}}"), "two-way"),
    "closing bracket under its key": (changed("[!Ref Table]", "[\n        !Ref Table\n      ]"), "contained"),
    "tab in a quoted scalar": (CLOSED + 'Description: "one\n\ttwo"\n', "contained"),
    "merge key": (changed(MODE, "        <<: {NetworkMode: SANDBOX}\n"), "two-way"),
    "own key over a merged one": (changed(MODE, MODE + "        <<: {NetworkMode: SANDBOX}\n"), "contained"),
    "earlier merged map over a later one": (
        "Metadata: {A: &open {NetworkMode: PUBLIC}}\n"
        + changed(MODE, "        <<: [*open, {NetworkMode: VPC}]\n"),
        "two-way",
    ),
    "block scalar at the very end": (changed(MODE, "        NetworkMode: |\n          VPC"), "contained"),
    "null key": (CLOSED + "Metadata: {null: a, 1: b}\n", "contained"),
    "JSON with a trailing comma": (changed('"VPC"\n', '"SANDBOX",\n', AS_JSON), "two-way"),
    "JSON with a comment": (changed('"VPC"\n', '"VPC" # closed\n', AS_JSON), "contained"),
    "JSON with a line break in a string": (changed('"logs"', '"lo\ngs"', AS_JSON), "contained"),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_a_template_that_the_aws_cli_takes_means_the_same_to_the_audit(diode, name):
    text, verdict = ACCEPTED[name]
    assert audit(diode, stack=text)["verdict"] == verdict
    assert audit(diode, stack=yaml_parse(text))["verdict"] == verdict


@pytest.mark.parametrize("word, verdict", [("True", "two-way"), ("yes", "two-way"), ("Off", "contained")])
def test_a_boolean_of_yaml_1_1_is_true_or_false(diode, word, verdict):
    text = changed("Default: 'false'", f"Default: {word}")
    assert audit(diode, stack=text)["verdict"] == verdict
    assert audit(diode, stack=yaml_parse(text))["verdict"] == verdict


def test_an_id_that_yaml_takes_for_an_octal_number_is_not_known(diode):
    text = changed("Default: 'false'", "Default: 012345670123").replace("'true'", "'1402433619'")
    assert yaml_parse(text)["Parameters"]["Internet"]["Default"] == 1402433619
    assert audit(diode, stack=text)["verdict"] != "contained"


@pytest.mark.parametrize(
    "text",
    [
        CLOSED + "Outputs:\n  Id: {Description: one, Description: two, Value: !Ref Tool}\n",
        CLOSED + "Description: one\nDescription: two\n",
        changed("      Name: tool\n", "      Name: tool\n      Description: a\n      Description: b\n"),
        changed("Resources:\n", "Resources:\n  Queue: {Type: 'AWS::SQS::Queue', Properties: {A: 1, A: 2}}\n"),
        changed("Action: logs:PutLogEvents", "Action: logs:PutLogEvents\n                Action: sqs:*"),
        changed("Effect: Deny,", "Sid: a, Sid: b, Effect: Deny,"),
        changed(MODE, MODE + MODE),
        changed('"Name": "tool",', '"Name": "tool", "Description": "a", "Description": "b",', AS_JSON),
    ],
    ids=["output", "top", "property", "other type", "other service", "sid", "same value", "json"],
)
def test_a_repeated_key_that_does_not_matter_changes_nothing(diode, text):
    assert audit(diode, stack=text, status=0)["verdict"] == "contained"


# Each has a line of the closed template, and another value for its key that would open it.
OPENING = {
    "NetworkMode": (MODE, "        NetworkMode: SANDBOX\n"),
    "VpcConfig": (
        "        VpcConfig: {Subnets: [!Ref Subnet]}\n",
        "        VpcConfig: {Subnets: [subnet-1]}\n",
    ),
    "ExecutionRoleArn": ("      ExecutionRoleArn: !GetAtt Role.Arn\n", "      ExecutionRoleArn: other\n"),
    "PolicyDocument": (f"      PolicyDocument: {DENY}\n", "      PolicyDocument: !Ref AWS::NoValue\n"),
    "Effect": ("Effect: Deny, ", "Effect: Allow, "),
    "Default": (", Default: 'false'", ", Default: 'true'"),
    "Internet": ("  Internet: {Type: String, Default: 'false'}\n", "  Internet: {Type: String}\n"),
    "HasInternet": ("  HasInternet: !Equals [!Ref Internet, 'true']\n", "  HasInternet: !Equals [a, a]\n"),
    "Type": ("    Type: AWS::EC2::VPCEndpoint\n", "    Type: AWS::SQS::Queue\n"),
    "Action": ("                Action: logs:PutLogEvents\n", "                Action: s3express:*\n"),
    "Resources": (CLOSED[CLOSED.index("Resources:") :], "Resources: {Queue: {Type: 'AWS::SQS::Queue'}}\n"),
}


@pytest.mark.parametrize("key", OPENING)
def test_a_repeated_key_that_matters_is_never_a_pass(diode, key):
    closed, opening = OPENING[key]
    for both in closed + opening, opening + closed:
        report = audit(diode, stack=changed(closed, both))
        assert report["verdict"] != "contained"
        assert any(f'"{key}" is repeated' in doubt for doubt in report["doubts"])


@pytest.mark.parametrize(
    "text, cause",
    [
        (changed('"NetworkMode"', '// closed\n"NetworkMode"', AS_JSON), "key must be a string"),
        ('{"RouteTables": [], "RouteTables": [{}]}', '"RouteTables" is repeated'),
        ('{"RouteTables": [],}', "trailing comma"),
        (changed(MODE, "        <<: VPC\n"), "only a map can be merged"),
    ],
    ids=["comment", "repeat", "comma", "merge"],
)
def test_what_those_tools_would_not_read_is_still_refused(diode, text, cause):
    diode.write("file", text)
    assert cause in diode("audit", "file", status=2).stderr
