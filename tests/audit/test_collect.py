"""`s3diode collect`: through the real AWS CLI against moto, and through a stand-in for its failures."""

import io
import json
import re
import signal
import stat
import tempfile
import types
import zipfile
from pathlib import Path

import boto3
import logs
import pytest
from support import PYTHON, ROOT, TOOLS, marker, processes_with, s3, wait_until
from support.diode import Diode
from support.proxy import Proxy, Response

MANAGER, HOME, AWAY = "123456789012", "us-east-1", "eu-west-1"
PASSWORD = marker()
AGENTCORE = "bedrock-agentcore-control"


def document(effect="Allow", action="s3:*", **more):
    statement = {"Effect": effect, "Action": action, **(more or {"Resource": "*"})}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


def reply(body):
    body = (body if isinstance(body, str) else json.dumps(body)).encode()
    return Response(200, {"content-length": str(len(body))}, body)


def front_of_moto(request):
    """An access key is an account's id. There are few regions, and what moto lacks is answered here."""
    account, region = re.search(r"Credential=(\w+)/\d+/([\w-]+)", request.headers["authorization"]).groups()
    request.headers["x-moto-account-id"] = account
    path = request.target.partition("?")[0].strip("/")
    if request.headers.get("x-amz-target") == "SageMaker.ListUserProfiles":
        return reply(
            {"UserProfiles": [{"DomainId": "d-1", "UserProfileName": "ann"}] if region == AWAY else []}
        )
    if request.headers.get("x-amz-target") == "SageMaker.DescribeUserProfile":
        arn = f"arn:aws:sagemaker:{region}:{account}:user-profile/d-1/ann"
        settings = {"ExecutionRole": f"arn:aws:iam::{account}:role/worker"}
        return reply(json.loads(request.body) | {"UserProfileArn": arn, "UserSettings": settings})
    if b"Action=DescribeRegions" in request.body:
        names = [HOME, AWAY] if account == MANAGER else [HOME]
        items = "".join(f"<item><regionName>{name}</regionName></item>" for name in names)
        return reply(f"<DescribeRegionsResponse><regionInfo>{items}</regionInfo></DescribeRegionsResponse>")
    for kind, field in [("code-interpreters", "codeInterpreter"), ("browsers", "browser")]:
        if path == kind:
            # The second page has the one that is not deleted.
            is_second = "nextToken" in request.target
            item = {f"{field}Id": "tool-0123456789", "status": "READY" if is_second else "DELETED"}
            page = {f"{field}Summaries": [item] if region == AWAY else []}
            return reply(page if is_second else page | {"nextToken": "next"})
        if path.startswith(f"{kind}/"):
            arn = f"arn:aws:bedrock-agentcore:{region}:{account}:{kind[:-1]}-custom/tool-0123456789"
            tool = {f"{field}Id": "tool-0123456789", f"{field}Arn": arn, "name": "tool", "status": "READY"}
            role = f"arn:aws:iam::{account}:role/worker"
            return reply(tool | {"executionRoleArn": role, "networkConfiguration": {"networkMode": "PUBLIC"}})
    return None


def build_organization(aws):
    organizations = aws("organizations")
    organizations.create_organization(FeatureSet="ALL")
    root = organizations.list_roots()["Roots"][0]["Id"]
    unit = organizations.create_organizational_unit(ParentId=root, Name="jobs")["OrganizationalUnit"]["Id"]
    created = organizations.create_account(AccountName="member", Email="member@example.com")
    member = created["CreateAccountStatus"]["AccountId"]
    organizations.move_account(AccountId=member, SourceParentId=root, DestinationParentId=unit)
    for kind, target, content in [
        ("SERVICE_CONTROL_POLICY", unit, document("Deny", "s3:DeleteBucket")),
        ("RESOURCE_CONTROL_POLICY", root, document("Deny", "s3:PutBucketAcl", Resource="*", Principal="*")),
    ]:
        organizations.enable_policy_type(RootId=root, PolicyType=kind)
        policy = organizations.create_policy(Content=content, Description="", Name=kind, Type=kind)
        organizations.attach_policy(PolicyId=policy["Policy"]["PolicySummary"]["Id"], TargetId=target)
    return [root, unit, member]


def build_sandboxes(aws):
    trust = document(action="sts:AssumeRole", Principal={"Service": "lambda.amazonaws.com"})
    role = aws("iam").create_role(RoleName="worker", AssumeRolePolicyDocument=trust)["Role"]["Arn"]
    aws("iam").put_role_policy(RoleName="worker", PolicyName="all", PolicyDocument=document())
    aws("iam").create_user(UserName="ann")
    start = document(action="bedrock-agentcore:StartCodeInterpreterSession")
    aws("iam").put_user_policy(UserName="ann", PolicyName="start", PolicyDocument=start)
    aws("iam").create_group(GroupName="team")
    start = document(action="bedrock-agentcore:StartBrowserSession")
    aws("iam").put_group_policy(GroupName="team", PolicyName="start", PolicyDocument=start)
    for name in ("acme-data", "acme-logs"):
        aws("s3").create_bucket(Bucket=name)
    grant = document(Resource="arn:aws:s3:::acme-data/*", Principal={"AWS": role})
    aws("s3").put_bucket_policy(Bucket="acme-data", Policy=grant)
    aws("cloudtrail").create_trail(Name="all", S3BucketName="acme-logs", IsMultiRegionTrail=True)
    resources = [{"Type": "AWS::S3::Object", "Values": ["arn:aws:s3:::acme-data/"]}]
    selectors = [{"ReadWriteType": "WriteOnly", "DataResources": resources}]
    aws("cloudtrail").put_event_selectors(TrailName="all", EventSelectors=selectors)

    with zipfile.ZipFile(code := io.BytesIO(), "w") as archive:
        archive.writestr("f.py", "")
    secrets, listed = {"PASSWORD": PASSWORD}, [{"name": "PASSWORD", "value": PASSWORD}]
    function = {"Runtime": "python3.13", "Handler": "f.f", "Code": {"ZipFile": code.getvalue()}}
    aws("lambda", AWAY).create_function(
        FunctionName="open", Role=role, Environment={"Variables": secrets}, Publish=True, **function
    )
    ecs = aws("ecs", AWAY)
    ecs.create_cluster(clusterName="jobs")
    container = {"name": "code", "image": "code", "memory": 64, "environment": listed}
    for _ in range(3):
        ecs.register_task_definition(family="job", taskRoleArn=role, containerDefinitions=[container])
    ecs.create_service(cluster="jobs", serviceName="old", taskDefinition="job:1", desiredCount=0)
    aws("sagemaker", AWAY).create_notebook_instance(
        NotebookInstanceName="notes", InstanceType="ml.t2.medium", RoleArn=role
    )
    aws("sagemaker", AWAY).create_model(
        ModelName="model", ExecutionRoleArn=role, PrimaryContainer={"Image": "a", "Environment": secrets}
    )
    machine = {"type": "LINUX_CONTAINER", "image": "a", "computeType": "BUILD_GENERAL1_SMALL"}
    aws("codebuild", AWAY).create_project(
        name="build",
        source={"type": "S3", "location": "acme-data/source.zip"},
        artifacts={"type": "NO_ARTIFACTS"},
        environment=machine | {"environmentVariables": listed},
        serviceRole=f"arn:aws:iam::{MANAGER}:role/service-role/build",
    )
    aws(AGENTCORE, AWAY).create_agent_runtime(
        agentRuntimeName="agent",
        agentRuntimeArtifact={"containerConfiguration": {"containerUri": "a"}},
        roleArn=role,
        networkConfiguration={"networkMode": "PUBLIC"},
        environmentVariables=secrets,
    )


@pytest.fixture(scope="module")
def collected(binary, scratch):
    """One collection of an organization's management account and of a member."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    with s3.server(folder, is_moto=True) as endpoint, Proxy(endpoint) as front:
        front.tamper = front_of_moto

        def aws(service, region=HOME):
            keys = {"aws_access_key_id": MANAGER, "aws_secret_access_key": "none"}
            return boto3.client(service, region, endpoint_url=front.endpoint, **keys)

        levels = build_organization(aws)
        build_sandboxes(aws)
        diode = Diode(binary, folder, front.endpoint)
        profiles = [("manager", MANAGER), ("member", levels[-1])]
        keys = "[profile {}]\naws_access_key_id={}\naws_secret_access_key=none\n"
        diode.write("../home/.aws/config", "".join(keys.format(*profile) for profile in profiles))
        script = f'#!/bin/sh\necho "$1 $2" >>calls\nexec {TOOLS}/test-venv/bin/aws "$@"\n'
        diode.env["PATH"] = f"{diode.write('bin/aws', script, 0o755).parent}:{diode.env['PATH']}"
        diode("collect", "--profile=manager", "--profile=member", "--out=all.json", timeout=1800)
    whole = json.loads((diode.cwd / "all.json").read_text())
    return types.SimpleNamespace(diode=diode, whole=whole, levels=levels)


def outputs(collection, command, account=MANAGER, **where):
    found = [one for one in collection["answers"] if (one["command"], one["account"]) == (command, account)]
    return [one["output"] for one in found if where.items() <= one.items()]


def test_every_region_of_every_profile_is_read(collected):
    whole = collected.whole
    assert (whole["version"], whole["kind"]) == (1, "collection")
    regions = {one["account"]: one["regions"] for one in whole["accounts"]}
    assert regions == {MANAGER: [AWAY, HOME], collected.levels[-1]: [HOME]}
    for command in (
        "describe-vpc-endpoints",
        "describe-route-tables",
        "describe-subnets",
        "describe-instances",
    ):
        assert len(outputs(whole, command)) == 2
    [details] = outputs(whole, "get-account-authorization-details", region=None)
    assert [role["RoleName"] for role in details["RoleDetailList"]] == ["worker"]
    assert outputs(whole, "list-buckets", collected.levels[-1])[0]["Buckets"] == []
    [policy] = [one for one in whole["answers"] if one["command"] == "get-bucket-policy"]
    assert policy["parameters"] == {"Bucket": "acme-data"} and "role/worker" in policy["output"]["Policy"]


def test_every_place_where_code_runs_is_read_without_its_secrets(collected):
    whole = collected.whole
    once = "get-code-interpreter get-browser get-agent-runtime list-functions describe-services"
    once += " describe-user-profile"
    for command in [*once.split(), "describe-notebook-instance", "describe-model", "batch-get-projects"]:
        assert len(outputs(whole, command, region=AWAY)) == 1, command
    revisions = [one["taskDefinition"]["revision"] for one in outputs(whole, "describe-task-definition")]
    assert revisions == [1, 3]
    assert PASSWORD not in json.dumps(whole)
    assert stat.S_IMODE((collected.diode.cwd / "all.json").stat().st_mode) == 0o600


def test_the_organizations_policies_and_the_trails_selectors_are_read(collected):
    whole, member = collected.whole, collected.levels[-1]
    asked = [one for one in whole["answers"] if one["command"] == "list-policies-for-target"]
    for kind in ("SERVICE_CONTROL_POLICY", "RESOURCE_CONTROL_POLICY"):
        own = [one["parameters"] for one in asked if one["account"] == member]
        assert [one["TargetId"] for one in own if one["Filter"] == kind] == collected.levels
    of_member = json.dumps(outputs(whole, "describe-policy", member))
    assert "s3:DeleteBucket" in of_member and "s3:PutBucketAcl" in of_member
    assert "s3:DeleteBucket" not in json.dumps(outputs(whole, "describe-policy"))
    [selectors] = outputs(whole, "get-event-selectors")
    assert selectors["EventSelectors"][0]["ReadWriteType"] == "WriteOnly"
    assert [status["IsLogging"] for status in outputs(whole, "get-trail-status")] == [False]


def test_audit_finds_every_open_sandbox_in_it(collected):
    report = collected.diode.json("audit", "all.json", status=1)
    kinds = {one["kind"] for one in report["subjects"] if one["verdict"] == "two-way"}
    assert kinds >= {"interpreter", "browser", "runtime", "function", "notebook", "model", "build"}
    assert not any("collection" in doubt for doubt in report["doubts"])
    # Only a user may start the one, and only a group the other.
    verdicts = {one["name"]: one["verdict"] for one in report["subjects"]}
    assert {verdicts["aws.codeinterpreter.v1"], verdicts["aws.browser.v1"]} <= {"two-way", "unknown"}


def test_detect_takes_its_sandboxes_and_the_trails_from_it(collected):
    worker = logs.session("worker", account=MANAGER)
    events = [
        logs.Event(0, worker, "GetObject", "in/a", bucket="acme-data", owner=MANAGER),
        logs.Event(9, worker, "PutObject", "out/a", bucket="acme-data", owner=MANAGER),
    ]
    trail = collected.diode.write("trail.json", logs.trail(events))
    report = collected.diode.json("detect", trail, "--collection=all.json", status=3)
    assert "role/worker" in json.dumps(report["seen"])
    assert any("acme-data" in doubt for doubt in report["doubts"])


def test_the_policy_in_the_docs_allows_every_call_and_only_reads(collected):
    [policy] = re.findall(r'```json\n(\{\n  "Version"[^`]*)```', (ROOT / "docs/collect.md").read_text())
    allowed = set(json.loads(policy)["Statement"][0]["Action"])
    assert all(re.match(r"[\w-]+:(Get|List|Describe|BatchGet)\w+$", action) for action in allowed)
    needed = set()
    for line in (collected.diode.cwd / "calls").read_text().splitlines():
        service, command = line.split()
        prefix = {"s3api": "s3", AGENTCORE: "bedrock-agentcore"}.get(service, service)
        needed.add(f"{prefix}:{command.title().replace('-', '')}".replace("ListBuckets", "ListAllMyBuckets"))
    assert needed - allowed == {"sts:GetCallerIdentity"}
    # moto's jobs end as soon as they start, and its tasks and domains need more set-up than they would show.
    unused = {"DescribeTasks", "DescribeDomain", "DescribeTrainingJob", "DescribeProcessingJob"}
    assert {action.split(":")[1] for action in allowed - needed} == unused


# In place of the AWS CLI. It answers from the first file of answers/PROFILE.REGION.COMMAND, PROFILE.COMMAND
# and COMMAND that exists, and runs that as a script.
STAND_IN = """#!/bin/sh
for word; do case $word in --profile=*) profile=${word#*=};; --region=*) region=${word#*=};; esac; done
echo "$*" >>calls
for name in "$profile.$region.$2" "$profile.$2" "$2"; do
    [ -e "answers/$name" ] && exec sh "answers/$name" "$@"
done
exec sh answers/any
"""
LISTS = """RoleDetailList Policies VpcEndpoints RouteTables Subnets Reservations Buckets Functions
trailList projects
codeInterpreterSummaries browserSummaries agentRuntimes runtimeEndpoints clusterArns serviceArns taskArns
taskDefinitionArns NotebookInstances UserProfiles
Domains Models TrainingJobSummaries ProcessingJobSummaries""".split()
# The listings whose output is kept.
OWN_LISTS = {
    "describe-vpc-endpoints": "VpcEndpoints",
    "describe-route-tables": "RouteTables",
    "describe-subnets": "Subnets",
    "describe-instances": "Reservations",
    "list-buckets": "Buckets",
    "list-functions": "Functions",
}


class StandIn:
    """An empty account with two regions, in no organization."""

    def __init__(self, diode):
        self.diode = diode
        diode.env["PATH"] = f"{diode.write('bin/aws', STAND_IN, 0o755).parent}:/usr/bin:/bin"
        self.answer("any", dict.fromkeys(LISTS, []))
        identity = {"UserId": "a", "Account": MANAGER, "Arn": f"arn:aws:iam::{MANAGER}:user/a"}
        self.answer("get-caller-identity", identity)
        self.answer("describe-regions", {"Regions": [{"RegionName": HOME}, {"RegionName": AWAY}]})
        self.fail("describe-organization", "AWSOrganizationsNotInUseException")

    def script(self, name, text):
        self.diode.write(f"answers/{name}", text)

    def answer(self, name, output):
        self.script(name, f"cat <<'END'\n{json.dumps(output)}\nEND\n")

    def fail(self, name, code, message="no"):
        self.script(name, f"echo 'An error occurred ({code}) when calling it: {message}' >&2; exit 254")

    def collect(self, *flags, status=0):
        self.done = self.diode("collect", *flags, status=status)
        return json.loads(self.done.stdout)

    def gaps(self, *flags):
        answers = self.collect(*flags, status=3)["answers"]
        return {(one["region"], one["command"]): one["error"] for one in answers if "error" in one}

    def calls(self, command):
        return [line for line in (self.diode.cwd / "calls").read_text().splitlines() if command in line]


@pytest.fixture
def aws(diode):
    return StandIn(diode)


def test_whichever_call_fails_is_a_gap(aws):
    aws.collect()
    commands = {line.split()[1] for line in aws.calls("")} - {"get-caller-identity"}
    assert len(commands) > 20 and len(aws.calls(f"--region={AWAY}")) == 18
    for command in sorted(commands):
        before = aws.diode.files("answers").get(command)
        aws.fail(command, "AccessDenied")
        assert {name for _, name in aws.gaps()} == {command}
        assert command in aws.done.stderr
        aws.script(command, before or "sh answers/any")


@pytest.mark.parametrize(
    "script",
    ["true", "echo '{\"clusterArns\": ['", "echo {}", "echo []", "kill -9 $$"]
    + ["""echo '{"clusterArns": [], "nextToken": "a"}'""", """echo '{"clusterArns": [1]}'"""],
)
def test_an_output_that_is_not_whole_is_a_gap(aws, script):
    aws.script(f".{AWAY}.list-clusters", script)
    assert list(aws.gaps()) == [(AWAY, "list-clusters")]


def test_audit_does_not_pass_a_collection_with_a_gap_or_one_that_is_cut_short(aws):
    def audit(text):
        return aws.diode("audit", "-", input=text, status=None).returncode

    trust = json.loads(document(action="sts:AssumeRole", Principal={"Service": "sagemaker.amazonaws.com"}))
    role = {"RoleName": "idle", "Arn": f"arn:aws:iam::{MANAGER}:role/idle", "AssumeRolePolicyDocument": trust}
    aws.answer("get-account-authorization-details", {"RoleDetailList": [role], "Policies": []})
    aws.answer(f".{HOME}.list-models", {"Models": [{"ModelName": "m"}]})
    model = {"ModelName": "m", "ModelArn": f"arn:aws:sagemaker:{HOME}:{MANAGER}:model/m"}
    aws.answer("describe-model", model | {"ExecutionRoleArn": role["Arn"], "EnableNetworkIsolation": True})
    for command, key in OWN_LISTS.items():
        aws.answer(command, {key: []})
    aws.collect()
    whole = aws.done.stdout
    assert audit(whole) == 0, aws.diode("audit", "-", input=whole, status=None)
    assert {audit(whole[: len(whole) * tenth // 10]) for tenth in range(10)} == {2}
    aws.fail(f".{AWAY}.list-functions", "AccessDenied")
    aws.collect(status=3)
    assert audit(aws.done.stdout) == 3


def test_regions_that_are_left_out_are_a_gap_unless_the_user_rules_them_out(aws):
    assert AWAY in aws.gaps(f"--region={HOME.upper()}")[None, "describe-regions"]
    [account] = aws.collect(f"--region={HOME}", "--no-other-regions")["accounts"]
    assert (account["regions"], account["regions_left_out"]) == ([HOME], [AWAY])
    assert aws.calls(f"--region={AWAY}") == []


def test_only_a_host_that_does_not_exist_is_a_service_that_a_region_lacks(aws):
    def collect_knowing(*hosts):
        """With no network, and names only from a file."""
        files = {"hosts": f"127.0.0.1 {' '.join(hosts)}\n", "nsswitch.conf": "hosts: files\n"}
        aws.diode.wrapper = ["bwrap", "--unshare-net", "--dev-bind", "/", "/"]
        for name, text in files.items():
            aws.diode.wrapper += ["--ro-bind", aws.diode.write(name, text), f"/etc/{name}"]
        return aws.collect(status=None)["accounts"][0]["not_offered"], aws.done.returncode

    ec2, agentcore = (f"{service}.{AWAY}.amazonaws.com" for service in ("ec2", AGENTCORE))
    said = f'Could not connect to the endpoint URL: "https://{agentcore}/code-interpreters"'
    aws.script(f".{AWAY}.list-code-interpreters", f"echo '{said}' >&2; exit 255")
    assert collect_knowing(ec2) == ([f"{AGENTCORE} in {AWAY}"], 0)
    assert collect_knowing(ec2, agentcore) == collect_knowing("localhost") == ([], 3)


def test_a_members_policies_are_read_with_a_profile_that_may(aws):
    aws.answer("describe-organization", {"Organization": {"MasterAccountId": "999999999999"}})
    aws.fail("list-parents", "AccessDeniedException")
    assert "--organization-profile" in aws.gaps()[None, "list-parents"]
    aws.answer("admin.list-parents", {"Parents": [{"Id": "r-1", "Type": "ROOT"}]})
    kinds = [{"Type": "SERVICE_CONTROL_POLICY", "Status": "ENABLED"}]
    aws.answer("admin.list-roots", {"Roots": [{"Id": "r-1", "PolicyTypes": kinds}]})
    answers = aws.collect("--organization-profile=admin")["answers"]
    asked = [one["parameters"] for one in answers if one["command"] == "list-policies-for-target"]
    assert asked == [{"Filter": "SERVICE_CONTROL_POLICY", "TargetId": level} for level in ("r-1", MANAGER)]
    assert {line.split()[0] for line in aws.calls("--profile=admin")} == {"sts", "organizations"}


def test_older_versions_that_can_still_run_are_kept(aws):
    latest = {"FunctionName": "f", "Role": "a", "Version": "$LATEST", "VpcConfig": {"SubnetIds": ["s"]}}
    versions = [latest, latest | {"Version": "3"}, *({"FunctionName": "f", "Version": n} for n in "12")]
    aws.answer("all", {"Functions": versions})
    aws.answer("latest", {"Functions": [latest]})
    aws.script("list-functions", 'case "$*" in *ALL*) sh answers/all;; *) sh answers/latest;; esac')
    aws.answer("list-agent-runtimes", {"agentRuntimes": [{"agentRuntimeId": "a"}]})
    aws.answer("get-agent-runtime", {"agentRuntimeVersion": "2"})
    aws.answer("list-agent-runtime-endpoints", {"runtimeEndpoints": [{"liveVersion": n} for n in "12"]})
    whole = aws.collect()
    kept = [
        one["Version"]
        for found in outputs(whole, "list-functions", region=HOME)
        for one in found["Functions"]
    ]
    assert sorted(kept) == ["$LATEST", "1"]
    older = {"agentRuntimeId": "a", "agentRuntimeVersion": "1"}
    assert len(outputs(whole, "get-agent-runtime", region=HOME, parameters=older)) == 1


def test_tasks_go_in_batches_and_a_failure_inside_a_success_is_a_gap(aws):
    aws.answer(f".{HOME}.list-clusters", {"clusterArns": ["c"]})
    aws.answer("list-tasks", {"taskArns": [str(number) for number in range(101)]})
    failures = [{"arn": "1", "reason": "MISSING"}]
    aws.answer("describe-tasks", {"tasks": [{"taskDefinitionArn": "job:7"}], "failures": failures})
    aws.collect()
    assert len(aws.calls("describe-tasks")) == 2 and len(aws.calls('"taskDefinition":"job:7"')) == 1
    aws.answer("describe-tasks", {"tasks": [], "failures": [{"arn": "1", "reason": "THROTTLED"}]})
    assert list(aws.gaps()) == [(HOME, "describe-tasks")]


def test_names_stay_text(aws):
    names = ["--debug", "file:///etc/passwd", "$(touch ran)\x1b[2J"]
    aws.answer("list-buckets", {"Buckets": [{"Name": name} for name in names]})
    aws.fail("get-bucket-policy", "AccessDenied", "\x1b[2J An error occurred (NoSuchBucketPolicy)")
    answers = aws.collect(status=3)["answers"]
    assert sorted(one["parameters"]["Bucket"] for one in answers if "error" in one) == sorted(names)
    assert all(" --cli-input-json {" in line for line in aws.calls("get-bucket-policy"))
    assert "\x1b" not in aws.done.stderr + aws.done.stdout and not (aws.diode.cwd / "ran").exists()


def test_no_more_calls_run_at_once_than_jobs(aws):
    aws.answer("empty", dict.fromkeys(LISTS, []))
    aws.script("any", "mkdir running || exit 1; sh answers/empty; rmdir running")
    aws.collect("--jobs=1")


def test_an_interrupted_collection_writes_nothing_and_leaves_no_call_running(aws):
    note = marker()
    aws.script("list-models", f"exec {PYTHON} -c 'import time; time.sleep(600)' {note}")
    for flags in ([], ["--out=all.json"]):
        with aws.diode.start("collect", *flags) as process:
            wait_until(lambda: processes_with(note))
            process.send_signal(signal.SIGTERM)
            stdout, stderr = process.communicate(timeout=60)
        assert (process.returncode, stdout) == (2, "") and "nothing was written" in stderr
        wait_until(lambda: not processes_with(note))
    assert not (aws.diode.cwd / "all.json").exists()


def test_bad_input_exits_2_with_the_next_step(aws):
    aws.fail("gone.get-caller-identity", "ExpiredToken")
    aws.diode.write("notes.txt", "mine")
    for flags, words in [
        (["--profile=fine", "--profile=gone"], "aws sso login"),
        (["--profile="], "empty"),
        (["--region=eu-west-9"], "spelling"),
        (["--region=$(x)"], "not a region"),
        (["--no-other-regions"], "--region"),
        (["--jobs=0"], "1 to 64"),
        (["--out=notes.txt"], "not a collection"),
        (["--out=no/such.json"], "folder"),
    ]:
        done = aws.diode("collect", *flags, status=2)
        assert words in done.stderr and done.stdout == ""
    aws.diode.env["PATH"] = str(aws.diode.home)
    assert "pip install awscli" in aws.diode("collect", status=2).stderr


def test_two_profiles_of_one_account_read_it_once_and_a_collection_can_be_replaced(aws):
    for _ in range(2):
        done = aws.diode("collect", "--profile=a", "--profile=b", "--out=all.json")
    assert "not again with b" in done.stderr
    assert {line.split()[0] for line in aws.calls("--profile=b")} == {"sts"}
