"""The tenants file: its mistakes have a line and a fix, and the manual's example works."""

import re

from support import ROOT
from support.serve import TOKEN, serve
from support.tenants import FOLDERS, Caller, put, team, tenant, token_of, write_tenants

# The first three lines are those of `tenant`.
OUTPUT = ["[[tenant.output]]", 'to = "s3://results/a/"']
MISTAKES = [
    ("", 1, "tenant = []"),
    ("[[tenants]]", 1, 'did you mean "tenant"'),
    ('[[tenant]]\nname = "a"', 1, "add token_file"),
    (tenant("a", "right = []"), 4, 'did you mean "rights"'),
    (tenant("a", 'rights = ["admin"]'), 4, "run, review, release"),
    (tenant("a", "rights = []"), 4, "is empty"),
    (tenant("a", "max_runs = 1"), 4, "belongs in [tenant.limits]"),
    (tenant("a", *OUTPUT, "overwrite = true"), 6, "belongs in [[tenant]]"),
    (tenant("a", *OUTPUT, "delete = false"), 6, "without update = true"),
    (tenant("a", *OUTPUT, "update = true"), 5, "not under the tenant's inputs"),
    (tenant("a", *OUTPUT, "allow = []"), 6, "is empty"),
    (tenant("a", *OUTPUT, 'allow = [{name = "a", schema = "none.json"}]'), 6, "none.json"),
    (tenant("a", *OUTPUT, "[[tenant.output]]", 'to = "s3://results/a/b/"'), 7, "overlaps"),
    (tenant("a", "[tenant.limits]", "max_runs = -1"), 5, "out of range"),
    (tenant("a", "[tenant.limits]", "ttl = 0"), 5, "cannot be zero"),
    (tenant("a", 'hold = "yes"'), 4, "not a boolean"),
    (tenant("a", 'inputs = ["s3://other/"]'), 4, "not under --allow-in"),
    (tenant("a", 'inputs = ["s3://data/a"]'), 4, "end it with a slash"),
    (tenant("a", 'inputs = ["./data"]'), 4, "is s3://data/"),
    (tenant("a", 'inputs = ["s3://data/../"]'), 4, "inputs"),
    (tenant("a", 'interpreters = ["none"]'), 4, "no interpreter none"),
    (tenant("a", 'reviews = ["default"]'), 4, "needs the right review"),
    (tenant("a", 'rights = ["run", "review"]', 'reviews = ["default"]'), 5, "cannot go with the right run"),
    (tenant("a", 'rights = ["review"]', 'reviews = ["b"]'), 5, "not a tenant"),
    (tenant("a") + tenant("a"), 5, "earlier tenant"),
    (tenant("default"), 2, "--token-file"),
    (tenant("A"), 2, "lower-case"),
    (tenant("a") + '[[tenant]]\nname = "b"\ntoken_file = "a.token"', 6, "b and a have the same token"),
    ('[[tenant]]\nname = "a"\ntoken_file = "token"', 3, "a and default have the same token"),
    ('[[tenant]]\nname = "a"\ntoken_file = "none"', 3, "cannot read the token"),
    ('[[tenant]]\nname = "a"\ntoken_file = "three"', 3, "nor two lines"),
    ('[[tenant]]\nname = "a"\ntoken_file = "comment"', 3, "no comments"),
    ('[[tenant]]\nname = "a"\ntoken_file = "data/a/a"', 3, "where runs reach it"),
    ('[[tenant]]\nname = "a"\ntoken_file = "results/link"', 3, "where runs reach it"),
]


def start(diode, *flags):
    addresses = ["--listen=127.0.0.1:0", "--control=127.0.0.1:0", "--token-file=token"]
    return diode("serve", *addresses, *flags, status=125, timeout=30).stderr


def test_each_mistake_in_the_tenants_file_has_its_line_and_its_fix(diode):
    diode.write("token", TOKEN)
    diode.write("three", "\n".join(letter * 16 for letter in "abc"))
    diode.write("comment", f"#{'a' * 16}\n{'b' * 16}\n")
    (diode.cwd / "results").mkdir()
    (diode.cwd / "results/link").symlink_to("../a.token")
    for text, line, words in MISTAKES:
        said = start(diode, *write_tenants(diode, text)).replace('\\"', '"')
        assert f"tenants.toml:{line}:" in said and words in said, (text, said)


def test_the_tenants_file_cannot_be_where_a_run_could_replace_it(diode):
    diode.write("token", TOKEN)
    diode.write("results/tenants.toml", "tenant = []")
    assert "where runs reach it" in start(diode, *FOLDERS, "--tenants=results/tenants.toml")
    with serve(diode, "--tenants=results/tenants.toml") as server:
        assert server.client.runs() == []


def test_files_from_windows_are_read(diode):
    flags = write_tenants(diode, team("a"))
    diode.write("tenants.toml", team("a").replace("\n", "\r\n").encode("utf-16"))
    diode.write("a.token", f"{'x' * 16}\r\n\r\n{token_of('a')}\r\n".encode("utf-8-sig"))
    with serve(diode, *flags) as server:
        assert Caller(server, "a").try_create().status == 201


def test_the_example_in_the_page_on_tenants(anyone):
    (example,) = re.findall(r"```toml\n([^`]*)```", (ROOT / "docs/tenants.md").read_text())
    with serve(anyone, *write_tenants(anyone, example)) as server:
        sales = Caller(server, "sales")
        security = Caller(server, "security")
        plain = sales.written("a.csv", input=[{"from": "s3://data/sales/"}])
        assert sales.release(plain).status == 200

        run = sales.create()
        # The example key of AWS's documentation.
        put(run, "a.csv", b"AKIAIOSFODNN7EXAMPLE")
        held = sales.release(run["run"])
        assert held.status == 409 and list(anyone.files("results")) == [f"sales/{plain}/a.csv"]
        assert security.release(run["run"], expect=held.json()["outbox"]["digest"]).status == 200
    assert len(anyone.files("results")) == 2
