"""One account's world, ways to write its policies, and iam-simulate as the judge of a request."""

import json
import os
import subprocess

from support import ROOT, TOOLS

ACCOUNT, ORG = "111122223333", "o-acme000001"
ROLE = f"arn:aws:iam::{ACCOUNT}:role/sandbox-exec"
OWN_BUCKETS = ["acme-data", "acme-out"]
WORLD = ["--role", ROLE, "--org", ORG, *(word for name in OWN_BUCKETS for word in ("--own-bucket", name))]
ORACLE = ["node", ROOT / "tests/iam/oracle.js"]


def allow(action, resource="*", **elements):
    resources = [resource] if isinstance(resource, str) else resource
    arns = [one if one == "*" or one.startswith("arn:") else f"arn:aws:s3:::{one}" for one in resources]
    return {"Effect": "Allow", "Action": action, "Resource": arns, **elements}


def deny(*arguments, **elements):
    return allow(*arguments, **elements) | {"Effect": "Deny"}


def policy(*statements):
    return {"Version": "2012-10-17", "Statement": list(statements)}


OPEN = policy(allow("*", Principal="*"))
ONLY_OURS = {"StringEquals": {"aws:ResourceAccount": ACCOUNT, "aws:PrincipalAccount": ACCOUNT}}
CLOSED_ENDPOINT = policy(allow("s3:*", Principal="*", Condition=ONLY_OURS))
PINNED = allow("s3:GetObjectVersion", "acme-data/in/a", Condition={"StringEquals": {"s3:VersionId": "v1"}})


def answers(command, cases):
    lines = "".join(json.dumps(case) + "\n" for case in cases)
    environment = {"PATH": os.environ["PATH"], "NODE_PATH": str(TOOLS / "js/node_modules")}
    output = subprocess.check_output(command, input=lines, text=True, env=environment)
    return [json.loads(line) for line in output.splitlines()]


def flags(diode, layers):
    """Writes each layer's policy to a file. `bucket` is that of acme-data."""
    names = {"bucket": "--bucket-policy=acme-data=", "endpoint": "--endpoint-policy="}
    for name, document in layers.items():
        diode.write(f"{name}.json", json.dumps(document, indent=2))
    return [names.get(name, f"--{name}=") + f"{name}.json" for name in layers]


def audit(diode, *flags, status=None, **files):
    """Each file is a document, several in a tuple, or text."""
    for name, content in files.items():
        documents = content if isinstance(content, tuple) else [content]
        text = "\n".join(one if isinstance(one, str) else json.dumps(one, indent=2) for one in documents)
        diode.write(name, text)
    return diode.json("audit", *files, *flags, status=status)


def role_under(diode, *more, status=None, **layers):
    """The role's subject, where the endpoint is its only route."""
    (subject,) = audit(diode, *WORLD, "--only-route", *flags(diode, layers), *more, status=status)["subjects"]
    return subject


def verdicts(report):
    return {subject["name"].rpartition("/")[2]: subject["verdict"] for subject in report["subjects"]}


def capabilities(subject):
    return {(one["caller"], one["owner"], one["primitive"]): one for one in subject["capabilities"]}


def case(layers, request):
    """A request, in the form of a witness, with the policies that bear on it. Others allow all they can."""
    context = request["context"]
    caller, owner = context.get("aws:PrincipalArn"), context["aws:ResourceAccount"]
    made = {**request, "owner": owner}
    if "endpoint" in layers:
        made["endpoint"] = [layers["endpoint"]]
    if caller:
        made |= {"caller": caller, "identity": [policy(allow("*"))]}
    if caller == ROLE:
        made["identity"] = [layers["identity"]]
        made |= {"boundary": [layers["boundary"]]} if "boundary" in layers else {}
        made |= {"scps": [[layers["scp"]]]} if "scp" in layers else {}
    if owner != ACCOUNT:
        made["bucket"] = [policy(allow("s3:*", Principal="*"))]
    elif "bucket" in layers and request["resource"].split("/")[0] == "arn:aws:s3:::acme-data":
        made["bucket"] = [layers["bucket"]]
    if owner == ACCOUNT and "rcp" in layers:
        made["rcps"] = [layers["rcp"]]
    return made
