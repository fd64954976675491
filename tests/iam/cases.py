"""Random requests with random policies, in the part of the language that iam-simulate has as AWS does."""

import random

HOME, AWAY = "111122223333", "444455556666"
ROLE, USER = f"arn:aws:iam::{HOME}:role/exec", f"arn:aws:iam::{HOME}:user/dev"
PRINCIPALS = ["*", ROLE, USER, HOME, AWAY, f"arn:aws:iam::{HOME}:root", f"arn:aws:iam::{HOME}:role/other"]
ACTIONS = ["*", "s3:*", "s3:Get*", "S3:getobject", "s3:*Object", "s3:P?tObject", "s3:List*", "sqs:*"]
KEYS = ["in/a", "in/red/a", "in/A", "out/a:b", "red"]
TAILS = "* data data* data/* data/in/* data/in/? */a data/*:b d?ta/red other/*".split()
TAILS += ["data/in/${aws:PrincipalTag/team}/*", "data/${aws:PrincipalTag/team, 'red'}"]
RESOURCES = ["*", *(f"arn:aws:s3:::{tail}" for tail in TAILS)]
ORDERS = ["Equals", "NotEquals", "LessThan", "LessThanEquals", "GreaterThan", "GreaterThanEquals"]
STRINGS = [f"String{word}{test}" for word in ("", "Not") for test in ("Equals", "EqualsIgnoreCase", "Like")]
WORDS = ["red", "RED", "blue", "r*", "?ed", "${aws:PrincipalTag/team}"]
TIMES = ["2026-01-01T00:00:00Z", "2026-06-01T12:00:00Z", "2027-01-01T00:00:00Z"]
ARNS = [
    ROLE,
    USER,
    "arn:aws:iam::*:role/*",
    "arn:*:*:*:*:*",
    f"arn:aws:iam::{AWAY}:*",
    "arn:aws:iam::*:????/exec",
]
# For each key: its operators, the values in policies, and the values in requests.
CONDITIONS = {
    "aws:PrincipalTag/team": (STRINGS, WORDS[:5], ["red", "blue"]),
    "aws:SourceVpce": (STRINGS, WORDS, ["red", "Red", "blue"]),
    "aws:CalledVia": (STRINGS, WORDS, [["red"], ["red", "blue"], ["green", "Red"]]),
    "aws:PrincipalArn": (["ArnEquals", "ArnLike", "ArnNotEquals", "ArnNotLike"], ARNS, [ROLE, USER]),
    "aws:MultiFactorAuthAge": (
        [f"Numeric{order}" for order in ORDERS],
        ["9", "10", "10.5"],
        ["9", "10", "100"],
    ),
    "aws:CurrentTime": ([f"Date{order}" for order in ORDERS], TIMES, TIMES),
    "aws:SecureTransport": (["Bool"], ["true", "false"], ["true", "false"]),
    "aws:SourceIp": (
        ["IpAddress", "NotIpAddress"],
        # To iam-simulate, no address is in 0.0.0.0/0.
        ["192.0.2.0/24", "192.0.2.7/32", "128.0.0.0/1", "2001:db8::/32"],
        ["192.0.2.7", "192.0.2.200", "198.51.100.1", "2001:db8::1"],
    ),
}


def generate(seed):
    rng = random.Random(seed)

    def some(choices):
        return rng.choice(choices) if rng.random() < 0.5 else rng.sample(choices, 2)

    def condition():
        block = {}
        for key in rng.sample(list(CONDITIONS), rng.choice([1, 1, 2])):
            operators, values, found = CONDITIONS[key]
            operator = rng.choice(operators) + rng.choice(["", "", "IfExists"])
            if isinstance(found[0], list):
                operator = rng.choice(["ForAllValues:", "ForAnyValue:"]) + operator
            if rng.random() < 0.1:
                operator, values = "Null", ["true", "false"]
            block.setdefault(operator, {})[rng.choice([key, key.lower()])] = some(values)
        return block

    def statement(effect, principals):
        made = {"Effect": effect, "Action": "s3:*", "Resource": "*"}
        for name, choices in [("Action", ACTIONS), ("Resource", RESOURCES)]:
            if rng.random() < 0.4:
                del made[name]
                made[rng.choice([name, name, "Not" + name])] = some(choices)
        if principals == ["*"]:
            made["Principal"] = "*"
        elif principals:
            made[rng.choice(["Principal"] * 5 + ["NotPrincipal"])] = {"AWS": some(principals)}
        return made | ({"Condition": condition()} if effect == "Deny" or rng.random() < 0.4 else {})

    def policy(principals=None, effects=None):
        effects = effects or ["Allow"] * rng.choice([1, 2]) + ["Deny"] * (rng.random() < 0.3)
        return {"Version": "2012-10-17", "Statement": [statement(effect, principals) for effect in effects]}

    def rcp():
        """AWS takes neither NotAction nor an Action of `*` in one."""
        made = policy(["*"], ["Deny"])
        made["Statement"][0].pop("NotAction", None)
        made["Statement"][0]["Action"] = some(ACTIONS[1:])
        return made

    caller = rng.choice([ROLE, ROLE, USER, None])
    action = rng.choice(["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:ListBucket"])
    case = {
        "action": action,
        "resource": "arn:aws:s3:::data" + ("" if action == "s3:ListBucket" else "/" + rng.choice(KEYS)),
        "owner": rng.choice([HOME, HOME, AWAY]),
        "context": {key: rng.choice(found) for key, (*_, found) in CONDITIONS.items() if rng.random() < 0.7},
    }
    layers = {
        "bucket": (0.7, lambda: [policy(PRINCIPALS)]),
        "endpoint": (0.3, lambda: [policy(["*"])]),
        "rcps": (0.15, lambda: [rcp()]),
    }
    if caller:
        case["caller"] = caller
        layers["identity"] = (0.8, lambda: [policy() for _ in range(rng.choice([1, 2]))])
        layers["boundary"] = (0.3, lambda: [policy()])
        layers["scps"] = (0.2, lambda: [[policy() for _ in range(rng.choice([1, 2]))] for _ in range(2)])
    return case | {name: make() for name, (chance, make) in layers.items() if rng.random() < chance}
