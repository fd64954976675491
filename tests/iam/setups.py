"""Random set-ups of one role, and requests that a sandbox in them could send."""

import random

from iam import ACCOUNT, ORG, OWN_BUCKETS, ROLE, policy

SIBLING, STRANGER = "444455556666", "777788889999"
ACTIONS = "s3:* s3:Get* s3:GetObject s3:*Object s3:Put* s3:List* s3:GetObjectVersion s3:*Tagging".split()
TAILS = "* acme-* acme-data acme-data* acme-data/* acme-data/in/* acme-data/in/a acme-out/* */in/?".split()
TAILS += ["acme-data/*.csv", "other/*", "acme-data/${aws:PrincipalAccount}/*"]
RESOURCES = ["*", *(f"arn:aws:s3:::{tail}" for tail in TAILS)]
STRINGS = ["StringEquals", "StringNotEquals", "StringLike", "StringNotLike"]
CONDITIONS = {
    "aws:ResourceAccount": (STRINGS, [ACCOUNT, ACCOUNT, SIBLING, "7777*", "${aws:PrincipalAccount}"]),
    "aws:PrincipalAccount": (STRINGS, [ACCOUNT, ACCOUNT, STRANGER, "anonymous"]),
    "aws:ResourceOrgID": (STRINGS[:2], [ORG, ORG, "o-other00000"]),
    "aws:PrincipalOrgID": (STRINGS[:2], [ORG, ORG, "o-other00000"]),
    "aws:PrincipalArn": (["ArnLike", "ArnNotLike"], [ROLE, "arn:aws:iam::*:role/sandbox-*"]),
    "aws:SecureTransport": (["Bool"], ["true", "false"]),
    "s3:prefix": (STRINGS, ["in/*", "in/", "*a"]),
    "s3:max-keys": (["NumericLessThan", "NumericGreaterThan"], ["10", "100"]),
    "s3:VersionId": (STRINGS[:2], ["v1", "v2"]),
    "s3:x-amz-acl": (STRINGS[:2], ["private"]),
}
# Each with its primitive, and with the values of its own keys.
REQUESTS = {
    "s3:GetObject": ("read", {}),
    "s3:GetObjectVersion": ("read", {"s3:VersionId": ["v1", "v2", "v3"]}),
    "s3:PutObject": ("write", {"s3:x-amz-acl": [None, "private", "public-read"]}),
    "s3:PutObjectTagging": ("write", {}),
    "s3:DeleteObject": ("write", {}),
    "s3:ListBucket": (
        "list",
        {"s3:prefix": [None, "in/", "in/a", "x"], "s3:max-keys": [None, "5", "50", "500"]},
    ),
}
# Each with its account and its organisation.
OWNERS = {
    "account": [(ACCOUNT, ORG)],
    "org": [(SIBLING, ORG)],
    "outside": [(STRANGER, None), (SIBLING, "o-other00000")],
}


def setup(seed):
    rng = random.Random(seed)

    def some(choices):
        return rng.sample(choices, min(len(choices), rng.choice([1, 1, 2])))

    def statement(effect, principals):
        made = {"Effect": effect}
        made |= {"Principal": {"AWS": some(principals)} if principals != "*" else "*"} if principals else {}
        for name, choices in [("Action", ACTIONS), ("Resource", RESOURCES)]:
            made[rng.choice([name] * 5 + ["Not" + name])] = (
                some(choices) if rng.random() < 0.6 else choices[:1]
            )
        for key in rng.sample(list(CONDITIONS), rng.choice([0, 1, 1, 2])):
            operators, values = CONDITIONS[key]
            operator = rng.choice(operators) + rng.choice(["", "", "IfExists"])
            if rng.random() < 0.1:
                operator, values = "Null", ["true", "false"]
            made.setdefault("Condition", {}).setdefault(operator, {})[key] = some(values)
        return made

    def document(principals=None):
        effects = ["Allow"] * rng.choice([1, 2, 3]) + ["Deny"] * rng.choice([0, 0, 1, 2])
        return policy(*(statement(effect, principals) for effect in effects))

    layers = {"identity": document(), "endpoint": document("*")}
    layers |= {name: document() for name in ["boundary", "scp"] if rng.random() < 0.2}
    if rng.random() < 0.5:
        layers["bucket"] = document(["*", ROLE, ACCOUNT, STRANGER])
        for one in layers["bucket"]["Statement"]:
            one.pop("NotResource", None)
            one["Resource"] = some([arn for arn in RESOURCES if arn.split("/")[0].endswith(":acme-data")])
    return layers


def request(rng):
    """With the capability that it would show."""
    action, (primitive, keys) = rng.choice(list(REQUESTS.items()))
    who, owner = rng.choice(["role", "role", "anonymous", "foreign"]), rng.choice(["account", *OWNERS])
    bucket = rng.choice(OWN_BUCKETS * (owner == "account") + ["acme-data2", "other", "else"])
    key = rng.choice(["in/a", "in/b", "in/a.csv", "x", f"{ACCOUNT}/x"])
    context = {name: rng.choice(values) for name, values in keys.items()}
    context["aws:SecureTransport"] = rng.choice(["true", "false"])
    context["aws:ResourceAccount"], context["aws:ResourceOrgID"] = rng.choice(OWNERS[owner])
    account, org = {"role": (ACCOUNT, ORG), "anonymous": ("anonymous", None)}.get(
        who, rng.choice(OWNERS["org"] + OWNERS["outside"])
    )
    if account == context["aws:ResourceAccount"]:
        org = context["aws:ResourceOrgID"]
    name = "sandbox-exec" if who == "role" else rng.choice(["admin", "sandbox-exec"])
    context |= {"aws:PrincipalAccount": account, "aws:PrincipalOrgID": org}
    context["aws:PrincipalArn"] = None if who == "anonymous" else f"arn:aws:iam::{account}:role/{name}"
    resource = f"arn:aws:s3:::{bucket}" + ("" if primitive == "list" else f"/{key}")
    present = {name: value for name, value in context.items() if value}
    return {"action": action, "resource": resource, "context": present}, (who, owner, primitive)
