"""The IAM evaluator against iam-simulate, which is run as an outside tool."""

import json
import os

from iam import ORACLE, answers
from iam.cases import generate
from support import BINARY

REQUESTS = int(os.getenv("S3DIODE_TEST_REQUESTS", 5000))
EVALUATOR = BINARY.parent / "examples/evaluate"


def test_it_decides_as_iam_simulate_does():
    cases = [generate(seed) for seed in range(REQUESTS)]
    ours, theirs = answers([EVALUATOR], cases), answers(ORACLE, cases)
    compared = zip(ours, theirs, cases, strict=True)
    differences = [(one, other, case) for one, other, case in compared if one not in (other, "maybe")]
    assert not differences, f"{len(differences)} differ, such as {min(map(json.dumps, differences), key=len)}"
    assert REQUESTS / 5 < ours.count("yes") < REQUESTS * 4 / 5
    # Where AWS's guide leaves the answer open, ours has to say so, and that has to stay rare.
    assert ours.count("maybe") < REQUESTS / 50
    print({answer: ours.count(answer) for answer in ("yes", "no", "maybe")})
