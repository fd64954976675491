"""A glob's fixed prefixes narrow the listing, and the freeze is the same as after a full listing."""

import random
import re
import urllib.parse
from xml.sax.saxutils import escape

import pytest
from support.directory_bucket import DirectoryBucket, ok
from support.filters import frozen, refusal
from support.proxy import error

LAKE = "--in=s3://lake/in/::s3://data/"


def query_of(request):
    return dict(urllib.parse.parse_qsl(request.target.partition("?")[2]))


def listed(proxy):
    """The prefix of each listing request since the last call."""
    return sorted(query_of(request)["prefix"] for request in proxy.take() if request.is_listing)


def lake(names, page=3):
    """A bucket of empty objects with short pages.

    It follows botocore's model of ListObjectsV2: the members Prefix, StartAfter and ContinuationToken.
    """
    keys = sorted(f"in/{name}" for name in names)

    def tamper(request):
        if not request.is_listing:
            return ok(etag='"e"')
        query = query_of(request)
        after = query.get("continuation-token", query.get("start-after", ""))
        rest = [key for key in keys if key.startswith(query["prefix"]) and key > after]
        entry = "<Contents><Key>{}</Key><Size>0</Size><ETag>e</ETag>"
        entry += "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        body = "".join(entry.format(escape(key)) for key in rest[:page])
        body += f"<IsTruncated>{str(len(rest) > page).lower()}</IsTruncated>"
        if len(rest) > page:
            body += f"<NextContinuationToken>{escape(rest[page - 1])}</NextContinuationToken>"
        return ok(f"<ListBucketResult>{body}</ListBucketResult>".encode())

    return tamper


def includes(*globs):
    return [f"--include={glob}" for glob in globs]


def seen(names):
    return sorted(f"data/{name}" for name in names)


def test_only_the_fixed_prefixes_are_listed(diode, bucket, proxy):
    names = ["a/x1", "a/y", "b/x2", "day=28/p", "day=29/p", "day=29/q", "odd +*é/p"]
    for name in names:
        bucket.put(f"in/{name}", b"x")
    source = f"--in={bucket}/in/::s3://data/"
    for flags, prefixes, chosen in [
        ([], [""], names),
        (["--exclude=a"], [""], names[2:]),
        (includes("day=29/*"), ["day=29/"], ["day=29/p", "day=29/q"]),
        (includes("{a,b}/x*"), ["a/x", "b/x"], ["a/x1", "b/x2"]),
        (includes("a/x*", "./a/", "a/y"), ["a/"], ["a/x1", "a/y"]),
        (includes("a/y", "day=2[8]/p"), ["a/y", "day=2"], ["a/y", "day=28/p"]),
        (includes(r"odd +\*é/?"), ["odd +*é/"], ["odd +*é/p"]),
        (includes("a/y", "*/q"), [""], ["a/y", "day=29/q"]),
        (includes("{a//x,../y,a/y}"), None, ["a/y"]),
        ([*includes("day=29/*"), "--exclude=*/q"], ["day=29/"], ["day=29/p"]),
    ]:
        assert frozen(diode, source, *flags) == seen(chosen), flags
        asked = listed(proxy)
        assert prefixes is None or asked == [f"in/{prefix}" for prefix in prefixes], flags


def test_many_prefixes_are_merged(diode, proxy):
    names = [f"{kind}/{number:03}" for kind in ("eu", "uk", "us") for number in range(200)]
    proxy.tamper = lake(names, page=1000)
    chosen = [*names[:40], names[-1]]
    assert frozen(diode, LAKE, *includes(*chosen)) == seen(chosen)
    assert listed(proxy) == ["in/eu/00", "in/eu/01", "in/eu/02", "in/eu/03", "in/us/199"]
    # The alternatives of this glob could never all be written out.
    assert frozen(diode, LAKE, "--include={eu/000," + "{x,y}" * 200 + "}") == ["data/eu/000"]
    assert len(listed(proxy)) <= 32


def test_a_long_narrow_listing_is_split_within_its_prefix(diode, proxy):
    diode.env["S3DIODE_SORTED_LISTINGS"] = "1"
    names = [f"d{day}/{number:03}" for day in (1, 2, 3) for number in range(60)]
    proxy.tamper = lake(names)
    assert frozen(diode, LAKE, "--include=d{1,3}/*") == seen(names[:60] + names[120:])
    splits = [query for query in map(query_of, proxy.take()) if "start-after" in query]
    assert {query["prefix"] for query in splits} == {"in/d1/", "in/d3/"}
    assert all(query["start-after"].startswith(query["prefix"]) for query in splits)


def test_a_directory_bucket_is_asked_only_for_folders(diode, proxy):
    directory = proxy.tamper = DirectoryBucket()
    for name in "a/x1", "a/y", "b/x2", "top":
        directory.put(f"in/{name}", b"x")
    source = f"--in={directory}/in/::s3://data/"
    assert frozen(diode, source, *includes("a/x*", "a/y")) == seen(["a/x1", "a/y"])
    assert listed(proxy) == ["in/a/"]
    assert frozen(diode, source, *includes("a/x*", "top")) == seen(["a/x1", "top"])
    assert set(listed(proxy)) == {"in/"}


def test_a_policy_may_allow_only_the_narrow_prefix_or_only_the_whole(diode, proxy):
    """A policy's condition on s3:prefix is checked against the prefix of each listing request."""
    answer = lake(["day=28/p", "day=29/p", "day=30/p"])

    def allow(pattern):
        def tamper(request):
            if request.is_listing and not re.fullmatch(pattern, query_of(request)["prefix"]):
                return error(403, "AccessDenied")
            return answer(request)

        proxy.tamper = tamper

    allow("in/day=29/.*")
    assert frozen(diode, LAKE, "--include=day=29/*") == ["data/day=29/p"]
    assert 'with the prefix "in/"' in refusal(diode, LAKE)
    assert 'with the prefix "in/day=28/"' in refusal(diode, LAKE, "--include=day={28,29}/*")
    assert "cannot check that 'day=28'" in refusal(diode, LAKE, "--include=day=29/*", "--exclude=day=28")
    allow("in/|in/day=29/")
    assert frozen(diode, LAKE, "--include=day={28,29}/*") == ["data/day=28/p", "data/day=29/p"]


def test_a_server_that_ignores_the_prefix_fails_the_freeze(diode, proxy):
    answer = lake(["a/1", "b/1"])

    def tamper(request):
        request.target = re.sub("prefix=[^&]*", "prefix=in/", request.target)
        return answer(request)

    proxy.tamper = tamper
    assert "outside the prefix" in refusal(diode, LAKE, "--include={a,b}/*")


def test_an_error_counts_objects_only_after_a_full_listing(diode, place):
    place.change(dict.fromkeys(["a/1", "a/2", "b/1"], b"x"))
    source = f"--in={place.location}"
    assert "matches none of its 3 objects" in refusal(diode, source, "--include=**/*.csv")
    for glob in "a/*.csv", "c/*":
        assert f"'{glob}' matches none of its objects" in refusal(diode, source, f"--include={glob}")


@pytest.mark.parametrize("anyone", ["user"], indirect=True)
def test_a_subfolder_that_cannot_match_is_not_entered(anyone):
    for name in "a.csv", "open/b.csv", "shut/c.csv":
        anyone.write(f"data/{name}")
    (anyone.cwd / "data/shut").chmod(0)
    try:
        assert "cannot list" in refusal(anyone, "--in=data", "--include=*/*.csv")
        assert frozen(anyone, "--in=data", "--include=*.csv") == ["data/a.csv"]
        assert frozen(anyone, "--in=data", "--include=open/**") == ["data/open/b.csv"]
        for glob in "shut", "shut/", "sh*/**":
            assert frozen(anyone, "--in=data", f"--exclude={glob}") == ["data/a.csv", "data/open/b.csv"]
    finally:
        (anyone.cwd / "data/shut").chmod(0o755)


FOLDERS = ["a", "ab", "b", "é", "è", "a,b", "{a}", "a*"]
FILES = ["x", "x1", "y.csv", "[z]"]


def literal(text):
    return re.sub(r"[*?\[\]{},\\]", r"\\\g<0>", text), re.escape(text)


def part_of_glob(chance, part):
    """A glob that matches this part of a name, and a regular expression that means the same."""
    glob, regex = literal(part)
    first_glob, first_regex = literal(part[0])
    other_glob, other_regex = literal(chance.choice(FOLDERS + FILES))
    return chance.choice(
        [
            (glob, regex),
            (glob, regex),
            ("*", "[^/]*"),
            (f"{first_glob}*", f"{first_regex}[^/]*"),
            (f"{{{other_glob},{glob}}}", f"({other_regex}|{regex})"),
            (f"{{{glob},{{q,{other_glob}}}/b}}", f"({regex}|(q|{other_regex})/b)"),
            (f"{{[a,x],{glob}}}", f"([a,x]|{regex})"),
        ]
    )


def glob_for(chance, name):
    """A glob that matches this name, and a regular expression that means the same."""
    parts = [part_of_glob(chance, part) for part in name.split("/")]
    shape = chance.random()
    if shape < 0.2 and len(parts) > 1:
        parts[1:] = [(chance.choice(["**", ""]), ".*")]
    elif shape < 0.3 and len(parts) > 1:
        parts[-1] = (f"**/{parts[-1][0]}", f"(.*/)?{parts[-1][1]}")
    return "/".join(glob for glob, _ in parts), "/".join(regex for _, regex in parts)


@pytest.mark.parametrize("kind", ["bucket", "directory bucket", "folder"])
def test_the_freeze_is_a_full_listing_with_the_filter_applied(diode, proxy, kind):
    chance = random.Random(kind)
    paths = [[*chance.choices(FOLDERS, k=chance.randint(0, 3)), chance.choice(FILES)] for _ in range(70)]
    names = sorted({"/".join(path) for path in paths})
    source = LAKE
    if kind == "bucket":
        proxy.tamper = lake(names, page=10)
    elif kind == "folder":
        source = "--in=data"
        for name in names:
            diode.write(f"data/{name}")
    else:
        proxy.tamper = DirectoryBucket()
        source = f"--in={proxy.tamper}/in/::s3://data/"
        for name in names:
            proxy.tamper.put(f"in/{name}", b"")

    for _ in range(12):
        wanted = [glob_for(chance, name) for name in chance.sample(names, chance.choice([0, 1, 2, 5, 40]))]
        if len(wanted) == 40:
            wanted = [literal(name) for name in chance.sample(names, 40)]
        unwanted = []
        for name in chance.sample(names, chance.randint(0, 2)):
            parts = name.split("/")
            unwanted.append(glob_for(chance, "/".join(parts[: chance.randint(1, len(parts))])))
        expected = []
        for name in names:
            is_included = not wanted or any(re.fullmatch(regex, name) for _, regex in wanted)
            if is_included and not any(re.fullmatch(f"{regex}(/.*)?", name) for _, regex in unwanted):
                expected.append(name)
        flags = [f"--include={glob}" for glob, _ in wanted] + [f"--exclude={glob}" for glob, _ in unwanted]
        if expected:
            assert frozen(diode, source, *flags) == seen(expected), flags
        else:
            assert "leave no object" in refusal(diode, source, *flags), flags
