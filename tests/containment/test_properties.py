"""Seeded random programs: the gateway against a model and a real server, and noninterference."""

import json
import os
import random
import re

import pytest
from support import PYTHON, ROOT, s3
from support.model import MinioModel, Model
from support.programs import INPUTS, OUTPUTS, generate
from support.stage import Stage, bucket_of, is_block_read

pytestmark = pytest.mark.both_backends

SEEDS = range(int(os.getenv("S3DIODE_TEST_SEEDS", 6)))
# Each case of a property of existing data takes several runs.
SOME_SEEDS = SEEDS[::3]
PROGRAM = [PYTHON, "-c", (ROOT / "tests/support/programs.py").read_text()]
# Requests that must be refused or ignored, and that the model knows nothing of.
STRAYS = [
    ["raw", method, key, query]
    for method in ("GET", "HEAD", "PUT", "DELETE")
    for key in ("in/a", "in/new", "elsewhere", "")
    for query in ({"tagging": ""}, {"acl": ""}, {"versions": ""}, {"uploads": ""}, {"versionId": "null"})
]


def existing(seed):
    """What out/ holds before a run."""
    rng = random.Random(seed)
    return {key: rng.choice(["", "x", "0123456789", "old"]) for key in rng.sample(OUTPUTS, 4)}


def seeded(client, more=()):
    bucket = s3.Bucket(client)
    bucket.make_public()
    for key, body in (INPUTS | dict(more)).items():
        bucket.put(key, body)
    return bucket


def reset(bucket, objects):
    for key in s3.keys(bucket.s3, bucket.name, "out/"):
        bucket.s3.delete_object(Bucket=bucket.name, Key=key)
    for key, body in objects.items():
        bucket.put(key, body)


def in_a_run(diode, bucket, *flags, way="out"):
    places = [f"--in={bucket}/in/::s3://seen/in/", f"--{way}={bucket}/out/::s3://seen/out/"]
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


@pytest.mark.parametrize("seed", SOME_SEEDS)
def test_an_update_agrees_with_the_model(diode, client, seed):
    bucket, model, steps = seeded(client, existing(seed)), Model(INPUTS | existing(seed)), generate(seed, 100)
    results = carry_out(diode, in_a_run(diode, bucket, way="update"), steps)
    assert differences(steps, results, model) == []
    assert bucket.contents() == {key: body for key, (body, _) in model.objects.items()}


def short_program(seed):
    """Short enough that an output's empty view does not always mislead it."""
    rng = random.Random(seed)
    steps = generate(seed, rng.choice([1, 2, 4, 8]))
    for step in steps:
        # docs/gateway.md has how MinIO differs from S3 in these two.
        if step[0] in ("GET", "HEAD"):
            step[2:] = [None, None]
        elif step[0] == "put" and step[3] and step[3][0] == "If-Match":
            step[3] = None
        # A listing that would show the output as one folder among others does not count as a look into it.
        elif step[0] == "list" and "out/".startswith(step[2]) and step[2] != "out/":
            step[3] = ""
    return steps


@s3.needs_minio
@pytest.mark.parametrize("seed", SOME_SEEDS)
def test_a_released_run_leaves_what_the_program_leaves_directly(diode, client, seed):
    bucket = seeded(client)

    def leaves(command, steps, before):
        """The exit status, and the answers with the objects. A program could have written down any answer."""
        reset(bucket, before)
        done = diode.host(*command, input=json.dumps(steps), status=None)
        meanings = [result["meaning"] for result in json.loads(done.stdout)]
        return done.returncode, (meanings, bucket.contents("out/"))

    for program in range(4 * seed, 4 * seed + 4):
        steps, before = short_program(program), existing(program)
        _, directly = leaves([*PROGRAM, bucket.name], steps, before)
        assert leaves(in_a_run(diode, bucket, way="update"), steps, before) == (0, directly), steps
        status, (meanings, objects) = leaves(in_a_run(diode, bucket), steps, before)
        if status == 0:
            assert (meanings, objects) == directly, steps
        else:
            assert (status, objects) == (123, {key: body.encode() for key, body in before.items()}), steps


def test_an_empty_view_control(diode, client):
    """With --add, these programs are released on answers that the server would not have given."""

    def is_misled(program):
        steps, before = short_program(program), existing(program)
        results = carry_out(diode, in_a_run(diode, seeded(client, before), "--add", "--overwrite"), steps)
        return differences(steps, results, Model(INPUTS | before)) != []

    assert any(map(is_misled, range(4))) and not all(map(is_misled, range(4)))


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


def hostile(seed, length=120):
    """A program with pauses, that also tries what it must not."""
    rng = random.Random(seed)
    steps = generate(seed, length) + rng.sample(STRAYS, 30) + [["pause"]] * 5
    rng.shuffle(steps)
    return steps


def heard(proxy, wanted=lambda request: True):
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
        if wanted(one)
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_two_programs_cause_the_same_upstream_requests(diode, client, proxy, seed):
    bucket = seeded(client)

    def requests(program, ending, *flags):
        diode("gc")
        carry_out(diode, in_a_run(diode, bucket, *flags), hostile(program) + ending)
        reset(bucket, {})
        return heard(proxy)

    assert requests(2 * seed, [], "--hold") == requests(2 * seed + 1, [], "--hold") != []

    # Through the release too, if they leave the same names and contents, however they got there.
    puts = [["put", key, key, None] for key in OUTPUTS[:3]]
    in_parts = [["parts", key, [key], True] for key in reversed(OUTPUTS[:3])]
    clear = [["delete_many", OUTPUTS]]
    one, other = requests(2 * seed, clear + puts), requests(2 * seed + 1, clear + in_parts)
    assert one == other and [method for method, *_ in one].count("PUT") == 3


@pytest.mark.parametrize("seed", SOME_SEEDS)
def test_two_programs_cause_the_same_upstream_requests_in_an_update(diode, client, proxy, seed):
    before = existing(seed)
    bucket = seeded(client, before)
    replaced, deleted, unchanged, untouched = before
    added = min(set(OUTPUTS) - set(before))

    def requests(program, ending, *flags):
        diode("gc")
        steps = [
            step for step in hostile(program, 40) if untouched not in json.dumps(step, ensure_ascii=False)
        ]
        carry_out(diode, in_a_run(diode, bucket, *flags, way="update"), steps + ending)
        reset(bucket, before)
        return heard(proxy)

    assert requests(2 * seed, [], "--hold") == requests(2 * seed + 1, [], "--hold") != []

    # Whether the code read an object, wrote it back as it was or left it alone does not show.
    clear = [["delete_many", [key for key in OUTPUTS if key != untouched]]]
    puts = [["put", added, "new", None], ["put", replaced, "new", None]]
    puts.append(["put", unchanged, before[unchanged], None])
    one = requests(2 * seed, clear + puts)
    in_parts = [["parts", key, [body], True] for _, key, body, _ in reversed(puts)]
    other = requests(2 * seed + 1, clear + in_parts + [["put", untouched, before[untouched], None]])
    assert one == other
    assert [method for method, *_ in one if method not in ("GET", "HEAD")] == ["DELETE", "PUT", "PUT"]
    assert requests(2 * seed, clear + puts + [["put", deleted, before[deleted], None]]) != one


def test_what_the_code_asked_about_an_output_does_not_show_in_the_hosts_requests(diode, client, proxy):
    bucket = seeded(client, {"out/a": "old"})

    def requests(*steps, status):
        diode("gc")
        program = json.dumps([*steps, ["put", "out/new", "new", None]])
        diode.host(*in_a_run(diode, bucket), input=program, status=status)
        reset(bucket, {"out/a": "old"})
        return heard(proxy)

    harmless = [["GET", "out/b0", None, None], ["delete", "out/a-"], ["list", 2, "out/b", "/", None, 1]]
    assert requests(status=0) == requests(*harmless, status=0)
    held = requests(["GET", "out/a", None, None], status=123)
    assert held == requests(["delete", "out/a"], *harmless, status=123) != requests(status=0)


def test_two_programs_control(diode, client, proxy):
    bucket, seen = seeded(client), []
    for program in (0, 1):
        carry_out(diode, [*PROGRAM, bucket.name], generate(program, 20))
        seen.append(heard(proxy))
    assert seen[0] != seen[1]


def answers_under(diode, client, proxy, program, history, command, more=()):
    """Every byte that the program receives while someone else changes the bucket at random."""
    bucket, rng = seeded(client, more), random.Random(history)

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
    return without_times(text)


def without_times(text):
    return re.sub(r"\w+, \d+ \w+ 20[2-9]\d [\d:]+ GMT|20[2-9]\d-[\d-]+T[\d:.]+Z", "NOW", text)


@pytest.mark.parametrize("seed", SEEDS)
def test_one_program_gets_the_same_answers_under_two_histories(diode, client, proxy, seed):
    def command(bucket):
        return in_a_run(diode, bucket, "--hold")

    one, other = (answers_under(diode, client, proxy, hostile(seed), 2 * seed + n, command) for n in (0, 1))
    assert one == other and "2001-01-01" in one


@pytest.mark.parametrize("seed", SOME_SEEDS)
def test_one_program_gets_the_same_answers_under_two_histories_of_an_updated_place(
    diode, client, proxy, seed
):
    def answers(history, before):
        def command(bucket):
            return in_a_run(diode, bucket, "--hold", way="update")

        steps = [["list", 2, "", "", None, 1000], *hostile(seed, 60)]
        return answers_under(diode, client, proxy, steps, history, command, before)

    before = existing(seed)
    one = answers(2 * seed, before)
    assert one == answers(2 * seed + 1, before)
    # The control: what the place held at the freeze does show.
    assert one != answers(2 * seed, dict.fromkeys(before, "other"))


@s3.needs_minio
def test_two_histories_control(diode, client, proxy):
    def meanings(history):
        steps = [["pause"], *generate(0, 40)]
        text = answers_under(diode, client, proxy, steps, history, lambda bucket: [*PROGRAM, bucket.name])
        return [result["meaning"] for result in json.loads(text)]

    assert meanings(0) == meanings(0) != meanings(1)


@s3.needs_minio
@pytest.mark.parametrize("seed", SOME_SEEDS)
def test_a_program_gets_the_same_answers_with_and_without_a_stage(diode, client, stage, seed):
    bucket = seeded(client)
    headers = {"CacheControl": "no-store", "ContentDisposition": "inline", "ContentLanguage": "de"}
    bucket.put("in/a", INPUTS["in/a"], ContentType="text/x", Metadata={"m": "v"}, Tagging="t=v", **headers)
    # The times of the inputs count too. They are taken before the program has written anything.
    look = [["list", 2, "", "", None, 1000], *(["GET", key, None, None] for key in INPUTS)]

    def answers(*flags):
        results = carry_out(diode, in_a_run(diode, bucket, "--hold", *flags), look + hostile(seed))
        for result in results:
            for answer in result["bytes"]:
                answer[1] = [header for header in answer[1] if header[0].lower() != "date"]
        return results[: len(look)], without_times(json.dumps(results))

    downloaded = answers()
    assert "no-store" in downloaded[1]
    assert answers(stage.flag) == downloaded
    # This freeze takes the headers from the stage.
    assert answers(stage.flag) == downloaded


@s3.needs_minio
@pytest.mark.parametrize("seed", SOME_SEEDS)
def test_with_a_stage_two_programs_cause_the_same_requests_but_for_reads_of_it(diode, client, proxy, seed):
    bucket = seeded(client)
    ending = [["delete_many", OUTPUTS], *(["put", key, key, None] for key in OUTPUTS[:3])]

    def requests(steps):
        """Of a run on a new stage and of the run after it: all but the code's reads, and those reads."""
        stage = Stage(client)
        # The same key gives the same names on both stages.
        stage.put("stage/s3diode-stage-key", "0" * 64)

        def only_the_stage_is_read():
            during = proxy.requests[frozen_at[0] :]
            assert all(is_block_read(one) and bucket_of(one) == stage.name for one in during)

        def at_pause():
            frozen_at.append(len(proxy.requests))
            only_the_stage_is_read()

        frozen_at = []
        carry_out(
            diode, in_a_run(diode, bucket, stage.flag), [["pause"], *steps, *ending, ["pause"]], at_pause
        )
        reset(bucket, {})
        carry_out(diode, in_a_run(diode, bucket, stage.flag), [])
        reads = [one for one in proxy.requests if is_block_read(one)]
        others = heard(proxy, lambda one: not is_block_read(one))
        return sorted(without_chance(repr(one), stage) for one in others), len(reads)

    def without_chance(text, stage):
        """A copy's name ends in a random part. The copy that tries the server is named after any object."""
        text = re.sub(r"copies/[0-9a-f/]+\.x\.", "trial.", text.replace(stage.name, "stage"))
        return re.sub(r"\.[0-9a-f]{16}\?", "?", text)

    busy, busy_reads = requests([["GET", "in/a", None, None], *hostile(seed, 60)])
    idle, idle_reads = requests([])
    assert busy == idle
    # The control: the stage does hear what the code reads.
    assert busy_reads > idle_reads == 0


@s3.needs_minio
@pytest.mark.parametrize("seed", SOME_SEEDS)
def test_with_a_stage_one_program_gets_the_same_answers_under_two_histories(
    diode, client, proxy, stage, seed
):
    def command(bucket):
        return in_a_run(diode, bucket, "--hold", stage.flag)

    # The source changes several times before the program has read anything.
    steps = [["pause"]] * 3 + [["GET", key, None, None] for key in INPUTS] + hostile(seed, 60)
    one, other = (answers_under(diode, client, proxy, steps, 2 * seed + n, command) for n in (0, 1))
    assert one == other and INPUTS["in/b/c"] in one
    assert any(map(is_block_read, proxy.take()))
