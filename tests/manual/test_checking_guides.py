"""The guides to checking an account and to running a fleet print what they show."""

import io
import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import boto3
from support import PYTHON, ROOT, s3, wait_until
from support.diode import Diode
from support.proxy import Proxy, Response
from support.verify import box

ACCOUNT = "111122223333"
REGION = "us-east-1"
# A block of commands, and the block with their output if one follows directly.
STEP = re.compile(r"^```(?:sh|python)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
# What differs from one run to the next.
VARYING = [
    re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}"),
    re.compile(r"sha256:[0-9a-f]{64}"),
]


def steps_of(guide):
    """Each step is a block of commands, and the output that the guide shows for it."""
    return STEP.findall((ROOT / "docs/guides" / guide).read_text())


def assert_shows(shown, printed):
    """In the guides, `...` stands for any lines if it is alone on its line, and otherwise for part of one."""
    for varying in VARYING:
        shown = varying.sub("VARIES", shown)
        printed = varying.sub("VARIES", printed)
    pattern = ""
    for line in shown.splitlines():
        if line.strip() == "...":
            pattern += r"(?:.*\n)*"
        else:
            pattern += ".*".join(map(re.escape, line.split("..."))) + "\n"
    assert re.fullmatch(pattern, printed), f"the guide shows:\n{shown}\nbut the output is:\n{printed}"


def put_commands_on_the_path(diode):
    """`s3diode` is the binary under test, and `aws` and `python` are those of the tests."""
    commands = diode.cwd.parent / "bin"
    commands.mkdir()
    (commands / "s3diode").symlink_to(diode.binary)
    diode.env["PATH"] = f"{commands}:{Path(sys.executable).parent}:{diode.env['PATH']}"


def answer(body):
    return Response(200, {"content-length": str(len(body))}, body.encode())


def front_of_moto(request):
    """Makes moto the guide's account, with one region, and answers the listings that moto lacks."""
    request.headers["x-moto-account-id"] = ACCOUNT
    if b"Action=DescribeRegions" in request.body:
        regions = f"<regionInfo><item><regionName>{REGION}</regionName></item></regionInfo>"
        return answer(f"<DescribeRegionsResponse>{regions}</DescribeRegionsResponse>")
    if request.headers.get("x-amz-target") == "SageMaker.ListUserProfiles":
        return answer('{"UserProfiles": []}')
    path = request.target.partition("?")[0].strip("/")
    if path == "code-interpreters":
        return answer('{"codeInterpreterSummaries": []}')
    if path == "browsers":
        return answer('{"browserSummaries": []}')
    return None


def policy(**statement):
    return json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **statement}]})


def build_the_account(endpoint):
    """The account that the guide describes. It returns the id of the S3 endpoint."""

    def aws(service):
        return boto3.client(service, REGION, endpoint_url=endpoint)

    aws("s3").create_bucket(Bucket="acme-data")
    trust = policy(Action="sts:AssumeRole", Principal={"Service": "lambda.amazonaws.com"})
    role = aws("iam").create_role(RoleName="code-interpreter", AssumeRolePolicyDocument=trust)["Role"]
    rights = policy(Action=["s3:GetObject", "s3:PutObject"], Resource="arn:aws:s3:::acme-data/*")
    aws("iam").put_role_policy(RoleName="code-interpreter", PolicyName="data", PolicyDocument=rights)

    ec2 = aws("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="10.0.3.0/24")["Subnet"]["SubnetId"]
    table = ec2.create_route_table(VpcId=vpc)["RouteTable"]["RouteTableId"]
    ec2.associate_route_table(RouteTableId=table, SubnetId=subnet)
    group = ec2.create_security_group(GroupName="analyst", Description="analyst", VpcId=vpc)["GroupId"]
    s3_endpoint = ec2.create_vpc_endpoint(
        VpcId=vpc,
        VpcEndpointType="Gateway",
        ServiceName=f"com.amazonaws.{REGION}.s3",
        RouteTableIds=[table],
        PolicyDocument=policy(Principal="*", Action="*", Resource="*"),
    )

    with zipfile.ZipFile(code := io.BytesIO(), "w") as archive:
        archive.writestr("analyst.py", "")
    aws("lambda").create_function(
        FunctionName="analyst",
        Role=role["Arn"],
        Runtime="python3.13",
        Handler="analyst.main",
        Code={"ZipFile": code.getvalue()},
        VpcConfig={"SubnetIds": [subnet], "SecurityGroupIds": [group]},
    )
    return s3_endpoint["VpcEndpoint"]["VpcEndpointId"]


def test_the_guide_to_checking_an_account(binary, folder):
    with s3.server(folder, is_moto=True) as endpoint, Proxy(endpoint) as front:
        front.tamper = front_of_moto
        s3_endpoint = build_the_account(front.endpoint)
        diode = Diode(binary, folder, front.endpoint)
        put_commands_on_the_path(diode)
        shutil.copytree(ROOT / "examples/detect", diode.cwd / "examples/detect")
        # This sandbox keeps the host's network and keys, so it can reach the bucket.
        launcher = f'#!/bin/sh\nexec {shlex.join(box())} env PATH={Path(PYTHON).parent} "$@"\n'
        diode.write("start-sandbox", launcher, 0o755)

        statuses = []
        for script, shown in steps_of("check-an-account.md"):
            script = script.replace("vpce-0a1b2c3d", s3_endpoint)
            done = diode.host("bash", "-ec", script, status=None, stderr=subprocess.STDOUT, timeout=1800)
            assert_shows(shown, done.stdout)
            statuses.append(done.returncode)

        assert statuses == [0, 1, 0, 1, 1]
        assert s3.keys(boto3.client("s3", endpoint_url=front.endpoint), "acme-data") == []


def test_the_guide_to_running_a_fleet(diode):
    put_commands_on_the_path(diode)
    diode.env["PYTHONPATH"] = str(ROOT / "python")
    shutil.copytree(ROOT / "examples/sales", diode.cwd / "sales")
    shutil.copy(ROOT / "examples/report.py", diode.cwd)
    (start, shown_log), *python_steps = steps_of("run-a-fleet.md")
    log = diode.cwd / "log"

    def has_started():
        assert server.poll() is None, log.read_text()
        return log.read_text().count("\n") >= len(shown_log.splitlines())

    # The server picks free ports. It replaces the shell, so that the signal below reaches it.
    start = re.sub(r":773[34]", ":0", start).replace("s3diode serve", "exec s3diode serve")
    with open(log, "w") as stderr, diode.popen(["bash", "-ec", start], stderr=stderr) as server:
        try:
            wait_until(has_started)
            listening = json.loads(log.read_text().splitlines()[0])
            addresses = {"127.0.0.1:7733": listening["data"], "127.0.0.1:7734": listening["control"]}

            def with_real_ports(text):
                return re.sub(r"127\.0\.0\.1:773[34]\b", lambda found: addresses[found[0]], text)

            assert_shows(with_real_ports(shown_log), log.read_text())
            program = "".join(code for code, _ in python_steps)
            shown = "".join(output for _, output in python_steps)
            done = diode.host("python", "-uc", with_real_ports(program), timeout=600)
            assert_shows(with_real_ports(shown), done.stdout)

            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
        finally:
            server.kill()

    released = sorted(Path(name).name for name in diode.files("results"))
    assert released == ["revenue-by-region.csv"] * 2 + ["top-products.csv"] * 2
