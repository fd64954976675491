"""--exclude, and the filters for one input alone."""

import json

import pytest
from support import PYTHON
from support.bare import connect
from support.filters import frozen, refusal
from support.package import sandbox  # noqa: F401
from support.serve import s3_of

# ruff: noqa: F811

NAMES = ["a.csv", "b.csv", "secret.csv", "secret/deep/k", "secret/k", "sub/secret/k"]
FIND = ["sh", "-c", "cd /in && find . -type f | cut -c3- | LC_ALL=C sort"]


def fill(place):
    place.change(dict.fromkeys(NAMES, b"x"))
    return f"--in={place.location}::s3://data/"


def without(*names):
    return [f"data/{name}" for name in NAMES if name not in names]


@pytest.fixture
def data(diode):
    for name in NAMES:
        diode.write(f"data/{name}")
    diode.write("more/c.csv")
    diode.write("more/d.txt")


def test_the_code_cannot_reach_what_is_excluded(anyone, bucket, proxy):
    for name in "a", "secret/k":
        bucket.put(f"in/{name}", b"x")
    bucket.put("in/secret/", b"")
    code = """
        listing = s3("GET", "data?list-type=2").body
        print(s3("GET", "data/secret/k").status, b"secret" in listing, sorted(os.listdir("/in/data")))
    """
    source = f"--in={bucket}/in/::s3://data/"
    assert anyone.run(source, "--exclude=secret", code=code).stdout == "404 False ['a']\n"
    assert [request.key for request in proxy.take() if not request.is_listing] == ["in/a"]
    assert anyone.run(source, code=code).stdout == "200 True ['a', 'secret']\n"


def test_a_glob_that_matches_a_folder_excludes_all_of_it(diode, place):
    source = fill(place)
    for glob in "secret", "secret/", "./secret", "secret/*", "secret/**", "s?cret", "{secret/,none}":
        assert frozen(diode, source, f"--exclude={glob}") == without("secret/k", "secret/deep/k"), glob
    assert frozen(diode, source, "--exclude=**/secret") == ["data/a.csv", "data/b.csv", "data/secret.csv"]
    said = diode("freeze", source, "--exclude=secret", "--lock=lock").stderr
    assert "sub/secret/k is frozen" in said and "**/" in said


def test_an_exclude_wins_over_an_include(diode, place):
    source = fill(place)
    flags = ["--include=a.csv", "--include=b.csv", "--include=secret/k"]
    assert frozen(diode, source, *flags, "--exclude=b.csv", "--exclude=secret") == ["data/a.csv"]
    assert "'secret/x' matches none" in refusal(
        diode, source, *flags, "--include=secret/x", "--exclude=secret"
    )
    assert "leave no object" in refusal(diode, source, "--include=secret/*", "--exclude=secret")


def test_an_exclude_that_matches_nothing_is_an_error(diode, place):
    source = fill(place)
    for typo in "secert", "Secret/", "/secret", "data/secret", "k", "":
        said = refusal(diode, source, "--exclude=b.csv", f"--exclude={typo}")
        assert f"the exclude '{typo}' matches none" in said
    # A match counts although the listing has skipped it.
    for glob in "secret", "**/deep/k":
        assert frozen(diode, source, "--include=a.*", f"--exclude={glob}") == ["data/a.csv"]
    assert "'secert' matches none" in refusal(diode, source, "--include=a.*", "--exclude=secert")
    assert frozen(diode, source, "--exclude=s*", "--exclude=secret/k") == ["data/a.csv", "data/b.csv"]


def test_an_exclude_lets_no_secret_in(diode, data):
    diode.write("data/.env")
    diode.write("more/.env")
    assert frozen(diode, "--in=data", "--exclude=.env") == without()
    assert frozen(diode, "--in=data", "--include=**", "--include=.env", "--exclude=.env") == without()
    paths = frozen(diode, "--in=data", "--update=more", "--exclude=.env")
    assert "more/c.csv" in paths and "more/.env" not in paths
    paths = frozen(diode, "--in=data", "--in=more", "--include-for", "data", ".env")
    assert paths == ["data/.env", "more/c.csv", "more/d.txt"]


def test_a_link_to_an_excluded_file_is_left_out(diode, data):
    (diode.cwd / "data/link").symlink_to("secret/k")
    (diode.cwd / "data/chain").symlink_to("link")
    (diode.cwd / "data/alias").symlink_to("secret")
    assert {"data/link", "data/chain"} < set(frozen(diode, "--in=data"))
    assert frozen(diode, "--in=data", "--exclude=secret") == without("secret/k", "secret/deep/k")
    assert "link is left out" in diode("freeze", "--in=data", "--exclude=secret", "--lock=lock").stderr
    # Excluding a link to a folder would not keep that folder's files away.
    assert "matches none" in refusal(diode, "--in=data", "--exclude=alias")
    outer = ["--in=data", "--include-for", "data", "link"]
    assert "s3://data/link" in refusal(diode, *outer, "--in=data/secret", "--exclude-for", "data/secret", "k")


def test_an_excluded_object_cannot_come_in_through_another_place(diode, place):
    source = fill(place)
    inner = f"{place.location.rstrip('/')}/secret/::s3://inner/"
    for flag in "--in", "--update":
        said = refusal(diode, source, f"{flag}={inner}", "--exclude=secret/k")
        assert "would see it as s3://inner/k" in said
    both = ["--exclude-for", "s3://data/", "secret/k", "--exclude-for", "s3://inner/", "k"]
    assert frozen(diode, source, f"--in={inner}", *both) == [*without("secret/k"), "inner/deep/k"]


def test_updates_and_tables_are_not_narrowed(diode, data):
    flags = ["--in=data", "--update=more", "--exclude=*.csv"]
    assert "more/c.csv" in frozen(diode, *flags)
    assert "c.csv is frozen although" in diode("freeze", *flags, "--lock=lock").stderr
    explained = diode.json("explain", "--in=data", "--table=more", "--include=*", "--exclude=a.csv")
    filters = [(source["include"], source["exclude"]) for source in explained["inputs"]]
    assert filters == [(["*"], ["a.csv"]), ([], [])]
    for place in "--update=more", "--table=more":
        assert "has no input" in refusal(diode, place, "--exclude=c.csv")
        assert "has no input" in refusal(diode, place, "--include=c.csv")
    assert "is a table" in refusal(diode, "--table=more", "--exclude-for", "more", "c.csv")
    for key in "include", "exclude":
        diode.write("c.toml", f'[[input]]\nfrom = "more"\ntable = true\n{key} = "c.csv"')
        assert "cannot narrow a table" in refusal(diode, "--config=c.toml")


def test_a_mount_or_a_project_cannot_show_what_is_excluded(diode, data):
    flags = ["--in=data", "--exclude=secret"]
    for shown in "--mount=.", "--mount=data", "--mount=data/secret/k", "--project=data":
        assert "could show the code" in diode.run(*flags, shown, status=125).stderr
    diode.run(*flags, "--mount=data/sub", "--mount=more")
    assert diode.run(*flags, "--project=.", command=["ls", "data"]).stdout.split() == [*NAMES[:3], "sub"]


def test_flags_add_to_the_globs_of_a_configuration(diode, data):
    diode.write("c.toml", '[[input]]\nfrom = "data"\ninclude = "*.csv"\nexclude = "secret*"')
    assert frozen(diode, "--config=c.toml") == ["data/a.csv", "data/b.csv"]
    assert frozen(diode, "--config=c.toml", "--exclude=b.csv") == ["data/a.csv"]
    assert frozen(diode, "--config=c.toml", "--exclude-for", "./data/", "b.csv") == ["data/a.csv"]
    assert "has an include" in refusal(diode, "--config=c.toml", "--include-for", "data", "**")
    assert "without secret* and b.csv" in diode("explain", "--config=c.toml", "--exclude=b.csv").stdout


def test_a_filter_for_one_input_leaves_the_others_alone(diode, data):
    both = ["--in=data", "--in=more"]
    own = ["--include-for", "data", "a.csv", "--include-for", "s3://data/", "sub/"]
    assert frozen(diode, *both, *own) == ["data/a.csv", "data/sub/secret/k", "more/c.csv", "more/d.txt"]
    assert frozen(diode, *both, *own, "--include=*.txt") == ["data/a.csv", "data/sub/secret/k", "more/d.txt"]
    assert frozen(diode, *both, "--exclude-for", "more", "*.csv") == [*without(), "more/d.txt"]
    assert frozen(diode, *both, "--exclude=*.txt") == [*without(), "more/c.csv"]
    assert "'*.txt' matches none" in refusal(diode, *both, "--exclude-for", "data", "*.txt")
    for flag in "--include-for", "--exclude-for":
        assert "the inputs data, more" in refusal(diode, *both, flag, "date", "a.csv")
    twice = ["--in=more::s3://one/", "--in=more::s3://two/", "--include-for"]
    assert "more than one" in refusal(diode, *twice, "more", "c.csv")
    assert frozen(diode, *twice, "more::s3://one/", "c.csv") == ["one/c.csv", "two/c.csv", "two/d.txt"]


def test_a_lock_keeps_its_excludes_and_takes_no_others(diode, data):
    frozen(diode, "--in=data")
    whole = json.loads((diode.cwd / "lock").read_text())
    assert "exclude" not in whole["inputs"][0]
    flags = ["--lock=lock", "--in=data", "--exclude=s*"]
    assert "without the exclude 's*'" in diode.run(*flags, status=125).stderr
    assert "has no input" in diode.run("--lock=lock", "--exclude=s*", status=125).stderr
    whole["inputs"][0]["exclude"] = ["s*"]
    diode.write("lock", json.dumps(whole))
    assert "which is excluded" in diode.run(*flags, status=125).stderr

    frozen(diode, "--in=data", "--exclude=s*")
    for given in flags[:1], flags[:2], flags:
        assert diode.run(*given, command=FIND).stdout.split() == ["data/a.csv", "data/b.csv"]
        assert diode.json("explain", *given)["inputs"][0]["exclude"] == ["s*"]
        assert "could show the code" in diode.run(*given, "--mount=data", status=125).stderr


def test_harden_does_not_pass_over_an_exclude(diode, prefix):
    source = fill(prefix)
    harden = ["harden", source, "--exclude=secret", "--role=arn:aws:iam::111122223333:role/sandbox"]
    assert "read the excluded objects" in diode(*harden).stdout
    frozen(diode, source)
    assert "without the exclude" in diode(*harden, "--lock=lock", status=2).stderr
    frozen(diode, source, "--exclude=secret")
    assert "excluded objects" not in diode(*harden, "--lock=lock").stdout


def test_a_conversation_is_told_of_its_excludes_and_keeps_them(diode, data):
    flags = ["--conversation=chat", "--in=data"]
    for exclude in ["--exclude=secret"], []:
        with connect(diode, *flags, *exclude) as client:
            notes = " ".join(client.call("list_inputs", prefix="s3://data/secret/")["notes"])
            assert "'secret' are left out" in notes and "Nothing with this prefix" in notes
            assert "'secret' are left out" in json.dumps(client.ask("tools/list"))
            client.close()
    with diode.start("mcp", "--python", PYTHON, *flags, "--exclude=a.csv") as process:
        said = "".join(process.communicate(timeout=60))
    assert "began with other inputs" in said


def test_python_has_the_same_filters(sandbox, diode, data):
    diode.write("more/-old")
    options = {
        "exclude": "b.csv",
        "include_for": {"data": ["*.csv", "sub/"]},
        "exclude_for": {diode.cwd / "more": ["-old", "*.txt"], "data": "s*"},
    }
    with sandbox(inputs=["data", "more"], **options) as box:
        assert box.run_shell(FIND[2]).check().stdout.split() == ["data/a.csv", "more/c.csv"]
    with pytest.raises(ValueError, match="no glob"):
        sandbox(inputs="data", include_for={"data": []}).start()


def test_a_request_can_exclude(server, bucket):
    bucket.put("in/secret/k", b"x")

    def create(exclude):
        return server.ask("POST", "/v1/runs", {"input": [{"from": f"{bucket}/in/", "exclude": exclude}]})

    environment = json.loads(create("secret").body)["env"]
    listed = s3_of(environment).list_objects_v2(Bucket=bucket.name)["Contents"]
    assert [entry["Key"] for entry in listed] == ["in/a"]
    assert b"'secert' matches none" in create(["secret", "secert"]).body
    assert b"5001 globs" in create([f"{number}*" for number in range(5001)]).body
