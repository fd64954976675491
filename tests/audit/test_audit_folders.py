"""Folders as inputs of `s3diode audit`, and Terraform's source."""

import io
import json
import os
import shlex
import zipfile

import pytest
from iam import allow, audit, deny, policy
from support import ROOT

CLOSED = (ROOT / "tests/iam/stack.yaml").read_text()
OPEN = {
    "Resources": {
        "Open": {
            "Type": "AWS::BedrockAgentCore::CodeInterpreterCustom",
            "Properties": {"NetworkConfiguration": {"NetworkMode": "SANDBOX"}},
        }
    }
}
SOURCE = '# The network.\nresource "aws_vpc" "main" {\n  cidr_block = var.on ? "a" : "b"\n}\n'
EMPTY_STATE = json.dumps({"format_version": "1.0", "values": {"root_module": {"resources": []}}})


@pytest.fixture
def closed(diode):
    diode.write("infra/stack.yaml", CLOSED)
    assert audit(diode, "infra", status=0)["verdict"] == "contained"
    return diode


@pytest.mark.parametrize("name", ["a/b/open.json", "OPEN.TEMPLATE", "open", "open.json.new"])
def test_every_input_below_a_folder_is_read(closed, name):
    closed.write(f"infra/{name}", json.dumps(OPEN))
    report = audit(closed, "infra", status=1)
    assert f"infra/{name}" in [subject["defined_at"]["file"] for subject in report["subjects"]]


def test_links_are_followed_and_no_file_is_read_twice(closed):
    closed.write("elsewhere/open.json", json.dumps(OPEN))
    (closed.cwd / "infra/link").symlink_to("../elsewhere")
    (closed.cwd / "infra/loop").symlink_to(".")
    (closed.cwd / "infra/again.yaml").symlink_to("stack.yaml")
    report = audit(closed, "infra", "elsewhere", "infra/stack.yaml", status=1)
    names = [subject["name"] for subject in report["subjects"]]
    assert "Open" in names and len(names) == len(set(names))


def test_other_files_are_named_and_change_nothing(closed):
    saved = json.dumps(audit(closed, "infra"))
    others = {"README.md": "AWS::", "package.json": "{}", "LICENSE": "a: b: c", "baseline.json": saved}
    for name, text in others.items():
        closed.write(f"infra/{name}", text)
    for folder in "node_modules", ".terraform":
        closed.write(f"infra/{folder}/open.json", json.dumps(OPEN))
    os.mkfifo(closed.cwd / "infra/pipe.json")
    notes = " ".join(audit(closed, "infra", status=0)["notes"])
    assert all(f"infra/{name}" in notes for name in [*others, "node_modules/", ".terraform/", "pipe.json"])


def test_of_the_cdks_output_only_the_templates_are_read(closed):
    closed.write("infra/cdk.json", "{}")
    assert "cdk synth" in audit(closed, "infra", status=3)["doubts"][0]
    closed.write("infra/cdk.out/cdk.out", "{}")
    for name in "tree.json", "manifest.json", "Stack.assets.json", "asset.1a2b/data.json":
        closed.write(f"infra/cdk.out/{name}", '{"type": "AWS::S3::Bucket"}')
    audit(closed, "infra", status=0)
    closed.write("infra/cdk.out/Stack.template.json", json.dumps(OPEN))
    audit(closed, "infra", status=1)


@pytest.mark.parametrize(
    "name, content, words",
    [
        ("cut.json", json.dumps(OPEN)[:-9], "cannot be read"),
        ("routes.json", '{\n  "RouteTables": [', "cannot be read"),
        ("stack.yaml.j2", "{% if on %}\nResources: {A: {Type: AWS::IAM::Role}}", "cannot be read"),
        ("latin.yaml", b"Description: caf\xe9\n", "not UTF-8"),
        ("jobs.json", '{"jobs": [{"role": "arn:aws:iam::111122223333:role/a"}]}', "is about AWS"),
        ("deny.json", json.dumps(policy(deny("*"))), "--identity"),
        ("other/main.tf", SOURCE, "terraform -chdir=infra/other plan"),
        ("serverless.yml", "service: a", "serverless package"),
    ],
)
def test_a_file_that_might_be_an_input_is_a_doubt(closed, name, content, words):
    closed.write(f"infra/{name}", content)
    (doubt,) = audit(closed, "infra", status=3)["doubts"]
    assert f"infra/{name}" in doubt and words in doubt


def test_a_broken_link_is_a_doubt(closed):
    (closed.cwd / "infra/gone.json").symlink_to("nowhere")
    assert "gone.json" in audit(closed, "infra", status=3)["doubts"][0]


def test_a_policy_that_an_option_names_is_no_doubt_in_its_folder(closed):
    closed.write("infra/logs.json", json.dumps(policy(allow("logs:*"))))
    audit(closed, "infra", "--identity=infra/logs.json", status=0)


def test_a_plan_stands_for_the_source_beside_it_and_for_modules(closed):
    for name in "main.tf", "modules/vpc/main.tf":
        closed.write(f"infra/{name}", SOURCE)
    closed.write("infra/state.json", EMPTY_STATE)
    assert "infra/main.tf" in " ".join(audit(closed, "infra", status=0)["notes"])
    closed.write("infra/staging/main.tf", SOURCE)
    assert "infra/staging/main.tf" in audit(closed, "infra", status=3)["doubts"][0]


def test_a_folder_without_an_input_is_refused(diode):
    diode.write("empty/README.md")
    assert "no file that the audit can read" in diode("audit", "empty", status=2).stderr


@pytest.mark.parametrize(
    "name, given, tool",
    [
        ("main.tf", "main.tf", "terraform"),
        ("main.tf", ".", "terraform"),
        ("net/MAIN.TF", "net", "terraform -chdir=net"),
        ("net/main.tofu", "net/main.tofu", "tofu -chdir=net"),
        ("main.tf.json", "main.tf.json", "terraform"),
        ("pasted.txt", "pasted.txt", "terraform"),
    ],
)
def test_terraform_source_is_refused_with_the_commands_that_make_a_plan(diode, name, given, tool):
    diode.write(name, SOURCE)
    commands = f"{tool} init && {tool} plan -out=tfplan && {tool} show -json tfplan | s3diode audit -"
    assert f"`{commands}`" in diode("audit", given, status=2).stderr


def test_terraform_source_on_standard_input_is_recognised(diode):
    assert "terraform plan -out=tfplan" in diode("audit", "-", input=SOURCE, status=2).stderr


def test_a_binary_plan_is_refused_with_a_command_that_is_safe_to_paste(diode):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as plan:
        plan.writestr("tfplan", b"\x08\x03\xff")
    folder = "a'; $(touch b)"
    diode.write(f"{folder}/my.plan", archive.getvalue())
    command = diode("audit", f"{folder}/my.plan", status=2).stderr.split("`")[1]
    assert shlex.split(command)[:5] == ["terraform", f"-chdir={folder}", "show", "-json", "my.plan"]
