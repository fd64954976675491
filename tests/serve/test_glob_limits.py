"""The limit on a run's globs, which bounds the memory that one request can take."""

import json

from support import peak_memory

MAX_GLOBS = 5000


def globs(count):
    return [f"**/*{number}*.csv" for number in range(count)]


def create(server, bucket, *includes, **more):
    inputs = []
    for number, include in enumerate(includes):
        inputs.append({"from": f"{bucket}/in/", "as": f"s3://in{number}/", "include": ["a", *include]})
    return server.ask("POST", "/v1/runs", {"input": inputs, **more})


def test_too_many_globs_are_refused_before_they_are_compiled(server, bucket):
    before = peak_memory(server.process.pid)
    answer = create(server, bucket, globs(50_000))
    assert 400 <= answer.status < 500 and b"50000 globs, and the limit is 5000" in answer.body
    assert peak_memory(server.process.pid) - before < 100 << 20


def test_the_limit_is_on_all_inputs_and_rules_together(server, bucket):
    half = globs(MAX_GLOBS // 2)
    assert b"match none" in create(server, bucket, half, half).body
    output = {"to": f"{bucket}/out/", "allow": [{"name": "*.csv"}]}
    assert b"5001 globs" in create(server, bucket, half, half, output=[output]).body


def test_a_few_long_globs_are_refused(server, bucket):
    assert b"128 KiB" in create(server, bucket, ["*a" * 500] * 200).body


def test_exact_names_do_not_count_and_take_little_memory(server, bucket):
    before = peak_memory(server.process.pid)
    assert b"match none" in create(server, bucket, [f"x/{number}.csv" for number in range(50_000)]).body
    assert peak_memory(server.process.pid) - before < 60 << 20


def test_the_limit_holds_for_flags_and_locks_too(diode):
    diode.write("data/1.csv")
    many = globs(MAX_GLOBS + 1)
    assert "5001 globs" in diode.run("--in=data", *[f"--include={glob}" for glob in many], status=125).stderr
    diode("freeze", "--in=data", "--lock=inputs.lock")
    lock = json.loads((diode.cwd / "inputs.lock").read_text())
    lock["inputs"][0]["include"] = many
    diode.write("inputs.lock", json.dumps(lock))
    assert "5001 globs" in diode.run("--lock=inputs.lock", status=125).stderr


def test_exact_names_and_globs_choose_together(diode):
    for name in "a", "ab", "b.csv", "c/a", "c/d", "e/f":
        diode.write(f"data/{name}")
    chosen = [f"--include={pattern}" for pattern in ("./a", "c/d", "*.csv", "e/")]
    found = diode.run("--in=data", *chosen, command=["find", "/in/data", "-type", "f", "-printf", "%P\n"])
    assert sorted(found.stdout.split()) == ["a", "b.csv", "c/d", "e/f"]
