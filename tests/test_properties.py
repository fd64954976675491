"""Seeded random programs: the gateway against a model and a real server, and noninterference."""

import json
import os
import random
import re

import pytest
from support import PYTHON, ROOT, s3
from support.model import MinioModel, Model
from support.programs import INPUTS, OUTPUTS, generate

SEEDS = range(int(os.getenv("S3DIODE_TEST_SEEDS", 6)))
PROGRAM = [PYTHON, "-c", (ROOT / "tests/support/programs.py").read_text()]
# Requests that must be refused or ignored, and that the model knows nothing of.
STRAYS = [
    ["raw", method, key, query]
    for method in ("GET", "HEAD", "PUT", "DELETE")
    for key in ("in/a", "in/new", "elsewhere", "")
    for query in ({"tagging": ""}, {"acl": ""}, {"versions": ""}, {"uploads": ""}, {"versionId": "null"})
]


def seeded(client):
    bucket = s3.Bucket(client)
    bucket.make_public()
    for key, body in INPUTS.items():
        bucket.put(key, body)
    return bucket


def in_a_run(diode, bucket, *flags):
    places = [f"--in={bucket}/in/::s3://seen/in/", f"--out={bucket}/out/::s3://seen/out/"]
    return [diode.binary, "run", *places, *flags, "--", *PROGRAM, "seen"]


def carry_out(diode, command, steps, at_pause=lambda: None):
    with diode.popen(command) as process:
        print(json.dumps(steps), file=process.stdin, flush=True)
        while (line := process.stdout.readline()) == "paused\n":
            at_pause()
            print(file=process.stdin, flush=True)
        assert process.wait(120) == 0, process.stderr.read()
    return json.loads(line)


def differences(steps, results, model):
    pairs = zip(steps, (result["meaning"] for result in results), strict=True)
    return [pair for pair in pairs if not model.agrees(*pair)]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_gateway_and_the_release_agree_with_the_model(diode, client, seed):
    bucket, model, steps = seeded(client), Model(INPUTS), generate(seed, 400)
    results = carry_out(diode, in_a_run(diode, bucket), steps)
    assert differences(steps, results, model) == []
    assert bucket.contents() == {key: body for key, (body, _) in model.objects.items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_key_may_be_anothers_folder(diode, client, seed):
    steps = generate(seed, 200, [*OUTPUTS, "out/b", "out/b/2", "out/a/a"])
    results = carry_out(diode, in_a_run(diode, seeded(client), "--hold"), steps)
    assert differences(steps, results, Model(INPUTS)) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_a_real_server_agrees_with_the_model_except_as_documented(diode, client, endpoint, seed):
    if not s3.IS_MINIO:
        pytest.skip("moto is no reference for S3's behaviour")
    diode.env["AWS_ENDPOINT_URL"] = endpoint
    steps, model = generate(seed, 400), MinioModel(INPUTS)
    results = carry_out(diode, [*PROGRAM, seeded(client).name], steps)
    assert differences(steps, results, model) == []


def hostile(seed):
    """A program with pauses, that also tries what it must not."""
    rng = random.Random(seed)
    steps = generate(seed, 120) + rng.sample(STRAYS, 30) + [["pause"]] * 5
    rng.shuffle(steps)
    return steps


def heard(proxy):
    """The requests that S3 has received, without what differs between any two clients or moments."""
    varying = ("authorization", "x-amz-date", "amz-sdk-invocation-id", "amz-sdk-request")
    return sorted(
        (
            one.method,
            one.target,
            sorted(item for item in one.headers.items() if item[0] not in varying),
            one.body,
        )
        for one in proxy.take()
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_two_programs_cause_the_same_upstream_requests(diode, client, proxy, seed):
    bucket = seeded(client)

    def requests(program, ending, *flags):
        diode("gc")
        carry_out(diode, in_a_run(diode, bucket, *flags), hostile(program) + ending)
        for key in s3.keys(client, bucket.name, "out/"):
            client.delete_object(Bucket=bucket.name, Key=key)
        return heard(proxy)

    assert requests(2 * seed, [], "--hold") == requests(2 * seed + 1, [], "--hold") != []

    # Through the release too, if they leave the same names and contents, however they got there.
    puts = [["put", key, key, None] for key in OUTPUTS[:3]]
    in_parts = [["parts", key, [key], True] for key in reversed(OUTPUTS[:3])]
    clear = [["delete_many", OUTPUTS]]
    one, other = requests(2 * seed, clear + puts), requests(2 * seed + 1, clear + in_parts)
    assert one == other and [method for method, *_ in one].count("PUT") == 3


def test_two_programs_control(diode, client, proxy):
    bucket, seen = seeded(client), []
    for program in (0, 1):
        carry_out(diode, [*PROGRAM, bucket.name], generate(program, 20))
        seen.append(heard(proxy))
    assert seen[0] != seen[1]


def answers_under(diode, client, proxy, program, history, command):
    """Every byte that the program receives while someone else changes the bucket at random."""
    bucket, rng = seeded(client), random.Random(history)

    def change():
        for _ in range(6):
            key, note = rng.choice([*INPUTS, *OUTPUTS, "in/new", "elsewhere"]), str(rng.random())
            if rng.random() < 0.3:
                client.delete_object(Bucket=bucket.name, Key=key)
            else:
                bucket.put(key, note, Metadata={"note": note}, Tagging=f"note={note}")

    def make_old(request):
        """Both buckets were then made at one moment, which is not now."""
        response = proxy.forward(request)
        if request.is_listing:
            response.body = re.sub(rb"(?<=<LastModified>).{19}", b"2001-01-01T00:00:00", response.body)
        return response

    proxy.tamper = make_old
    text = json.dumps(carry_out(diode, command(bucket), program, change)).replace(bucket.name, "seen")
    return re.sub(r"\w+, \d+ \w+ 20[2-9]\d [\d:]+ GMT|20[2-9]\d-[\d-]+T[\d:.]+Z", "NOW", text)


@pytest.mark.parametrize("seed", SEEDS)
def test_one_program_gets_the_same_answers_under_two_histories(diode, client, proxy, seed):
    def command(bucket):
        return in_a_run(diode, bucket, "--hold")

    one, other = (answers_under(diode, client, proxy, hostile(seed), 2 * seed + n, command) for n in (0, 1))
    assert one == other and "2001-01-01" in one


@s3.needs_minio
def test_two_histories_control(diode, client, proxy):
    def meanings(history):
        steps = [["pause"], *generate(0, 40)]
        text = answers_under(diode, client, proxy, steps, history, lambda bucket: [*PROGRAM, bucket.name])
        return [result["meaning"] for result in json.loads(text)]

    assert meanings(0) == meanings(0) != meanings(1)
