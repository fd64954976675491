"""The audit's answers over all requests, against labelled cases and against iam-simulate."""

import json
import os
import random

from iam import (
    ACCOUNT,
    CLOSED_ENDPOINT,
    ORACLE,
    allow,
    answers,
    audit,
    capabilities,
    case,
    flags,
    policy,
    role_under,
    setups,
    verdicts,
)
from support import ROOT

# Written for this project, and model-labelled.
LABELLED = json.loads((ROOT / "tests/iam/labelled.json").read_text())
SETUPS = int(os.getenv("S3DIODE_TEST_SETUPS", 40))


def facts(subject):
    for one in subject["capabilities"]:
        caller = one["caller"].replace("foreign", "foreign_creds")
        if caller == "role":
            yield f"role_{one['primitive']}"
            yield from ["role_put_object"] * ("s3:PutObject" in one["actions"])
        yield from [f"{caller}_outside_account"] * (one["owner"] != "account")
        yield from [f"{caller}_outside_org"] * (one["owner"] == "outside")


def assert_allowed(witnesses):
    refused = [
        (answer, one)
        for answer, one in zip(answers(ORACLE, witnesses), witnesses, strict=True)
        if answer != "yes"
    ]
    assert witnesses and not refused, f"{len(refused)}, such as {min(map(json.dumps, refused), key=len)}"


def test_the_labelled_cases_give_their_answers_with_witnesses_that_iam_simulate_allows(diode):
    witnesses = []
    for name, labelled in LABELLED.items():
        subject = role_under(diode, **labelled["policies"])
        assert set(facts(subject)) == set(labelled["true"]), name
        assert subject["read_scope"] == labelled["read_scope"], name
        assert (subject["verdict"] == "contained") == (name == "version-pinned"), name
        assert all(one["certain"] for one in subject["capabilities"]), name
        witnesses += [case(labelled["policies"], one["witness"]) for one in subject["capabilities"]]
    assert_allowed(witnesses)


def test_on_random_policies_it_misses_no_request_and_makes_none_up(diode):
    witnesses, unreported, reported, uncertain = [], [], 0, 0
    for seed in range(SETUPS):
        layers, rng = setups.setup(seed), random.Random(seed)
        found = capabilities(role_under(diode, **layers))
        witnesses += [case(layers, one["witness"]) for one in found.values() if one["certain"]]
        uncertain += sum(not one["certain"] for one in found.values())
        for request, capability in (setups.request(rng) for _ in range(150)):
            if capability in found and request["action"] in found[capability]["actions"]:
                reported += 1
            else:
                unreported.append(case(layers, request))
    assert_allowed(witnesses)
    missed = [
        (answer, one)
        for answer, one in zip(answers(ORACLE, unreported), unreported, strict=True)
        if answer != "no"
    ]
    assert not missed, f"{len(missed)}, such as {min(map(json.dumps, missed), key=len)}"
    assert reported > len(unreported) / 10 and uncertain < len(witnesses) / 10
    print(
        f"{len(witnesses)} witnesses, {uncertain} uncertain, {len(unreported)} requests that must be denied"
    )


def test_among_many_buckets_each_role_is_found_on_those_that_it_reaches(diode):
    def arn(name):
        return f"arn:aws:iam::{ACCOUNT}:role/path/{name}"

    def only_for(pattern):
        return {"Principal": "*", "Condition": {"ArnLike": {"aws:PrincipalArn": pattern}}}

    # How the policy of the bucket of each name lets the role of that name write.
    grants = {
        "by-arn": {"Principal": {"AWS": arn("by-arn")}},
        "by-session": {"Principal": {"AWS": f"arn:aws:sts::{ACCOUNT}:assumed-role/by-session/one"}},
        "by-condition": only_for(arn("by-condition")),
        "by-pattern": only_for(arn("by-pat*")),
        "by-account": {"Principal": {"AWS": ACCOUNT}},
    }
    # What the identity policy of the role of each name allows. All of these buckets have policies.
    resources = {"exact": "by-account/a", "start": "by-acc*", "inner": "by-?ccount/*", "end": "*count/a"}
    roles = [{"Arn": arn(name)} for name in grants]
    for name, resource in resources.items():
        inline = {"PolicyDocument": policy(allow("s3:PutObject", resource))}
        roles.append({"Arn": arn(name), "RolePolicyList": [inline]})
    buckets = [
        {"Policy": json.dumps(policy(allow("s3:PutObject", f"{name}/*", **grant)))}
        for name, grant in grants.items()
    ]
    endpoint = flags(diode, {"endpoint": CLOSED_ENDPOINT})
    report = audit(
        diode, "--all-roles", "--only-route", *endpoint, dump=({"RoleDetailList": roles}, *buckets)
    )
    assert verdicts(report) == {**dict.fromkeys([*grants, *resources], "outbound"), "by-account": "contained"}
    for subject in report["subjects"]:
        name = subject["name"].rpartition("/")[2]
        for one in subject["capabilities"]:
            bucket = name if name in grants else "by-account"
            assert one["witness"]["resource"].startswith(f"arn:aws:s3:::{bucket}/")
