"""`--update`: the code changes frozen objects, and the release applies the difference."""

import html.parser

import pytest
from support.bare import connect
from support.diode import PRELUDE
from support.places import BY_URL, NEW, OLD, Place, after, by_path, changes, commit, mutations, outcome, shell
from support.proxy import error
from support.serve import Signed, serve


@pytest.fixture
def place(place):
    place.change(OLD)
    return place


@pytest.fixture
def prefix(prefix):
    prefix.change(OLD)
    return prefix


def test_the_receipt_and_the_summary_say_what_was_added_replaced_and_deleted(diode, place):
    done = diode.run(place.update, code=BY_URL + "put('data/kept', b'old')")
    assert place.contents() == NEW
    receipt = diode.receipt
    assert [(one["url"], one["change"], one["released"]) for one in receipt["outputs"]] == [
        ("s3://data/added", "added", True),
        ("s3://data/kept", "unchanged", True),
        ("s3://data/sub/changed", "replaced", True),
    ]
    gone = f"{place.location}gone" if place.bucket else str(diode.cwd / "data/gone")
    assert receipt["deletes"] == [
        {"url": "s3://data/gone", "destination": gone, "bytes": 3, "released": True, "violation": None}
    ]
    assert (receipt["outbox"]["deletes"], receipt["inputs"]["objects"]) == (1, 3)
    assert [one["update"] for one in receipt["destinations"]] == [True]
    assert receipt == diode.json("runs", "show", receipt["run"])
    assert "1 added, 1 replaced, 1 unchanged" in done.stderr and gone in done.stderr
    assert "1 delete" in diode("runs", "list").stdout


def test_the_files_in_out_are_the_places_objects(diode, place):
    done = diode.run(place.update, command=shell(by_path("/out") + "; cat /out/kept; echo $S3DIODE_OUTPUT"))
    assert (done.stdout, place.contents()) == ("olds3://data/\n", NEW)
    assert [one["change"] for one in diode.receipt["outputs"]] == ["added", "replaced"]


def test_a_folder_is_updated_at_its_relative_path(anyone):
    place = Place(anyone)
    place.change(OLD)
    anyone.run("--update=./data", command=shell(by_path("data")))
    assert (place.contents(), anyone.receipt["work_files"]) == (NEW, [])


@pytest.mark.parametrize(
    "command, expected",
    [
        ("mv /out/sub /out/moved", {"sub/changed": None, "moved/changed": b"old"}),
        ("echo new >/out/tmp; mv /out/tmp /out/kept", {"kept": b"new\n"}),
        ("printf NEW >/tmp/f; touch -r /out/kept /tmp/f; cp -p /tmp/f /out/kept", {"kept": b"NEW"}),
        ("rm -r /out/*", dict.fromkeys(OLD)),
        ("touch /out/kept; cat /out/gone", {}),
    ],
)
def test_ordinary_file_commands_have_their_effect(diode, prefix, command, expected):
    diode.run(prefix.update, command=shell(command))
    assert prefix.contents() == after(OLD, expected)


def test_a_place_too_large_to_show_as_files_is_not_replaced_by_an_append(diode, place):
    place.change({"large": bytes(3 << 20)})
    before = place.contents()
    diode.run(place.update, "--max-work-size=4MiB", command=shell("echo row >>/out/kept"), status=123)
    assert (diode.receipt["reason"], place.contents()) == ("false-view", before)
    diode.run(place.update, "--max-work-size=4MiB", code=BY_URL)
    assert place.contents() == NEW | {"large": bytes(3 << 20)}


def test_an_empty_directory_in_the_way_is_not_blamed_on_another_writer(diode):
    (diode.cwd / "data/empty").mkdir(parents=True)
    done = diode.run("--update=data", code=changes({"a": b"a", "empty": b"b"}), status=None)
    assert diode.receipt["reason"] != "conflict"
    assert diode.files("data") == ({} if done.returncode else {"a": b"a", "empty": b"b"})


def test_a_failed_command_changes_nothing_until_it_is_released(diode, place):
    diode.run(place.update, code=BY_URL + "sys.exit(3)", status=3)
    assert place.contents() == OLD
    diode("gc")
    diode("runs", "release", diode.receipt["run"])
    assert place.contents() == NEW


def test_an_object_that_is_deleted_and_written_again_is_replaced(diode, place):
    code = changes({"kept": None}) + "assert s3('GET', 'data/kept').status == 404\n"
    code += "put('data/kept', b'new', If_None_Match='*')\n" + changes({"brief": b"x"})
    diode.run(place.update, code=code + changes({"brief": None, "never": None}))
    assert (place.contents(), diode.receipt["deletes"]) == (OLD | {"kept": b"new"}, [])


@pytest.mark.parametrize("kind", ["bucket", "missing folder", "empty folder"])
def test_a_place_may_start_with_nothing(diode, bucket, kind):
    place = Place(diode, bucket if kind == "bucket" else None)
    if kind == "empty folder":
        (diode.cwd / "data").mkdir()
    diode.run(place.update)
    for expected in (b"row\n", b"row\nrow\n"):
        diode.run(place.update, command=shell("echo row >>/out/log.csv"))
        assert place.contents() == {"log.csv": expected}


def test_a_single_key_is_added_replaced_and_deleted(diode, bucket):
    bucket.put("log.csv.bak", b"neighbour")
    flag, path = f"--update={bucket}/log.csv", f"{bucket.name}/log.csv"
    code = f"""
        assert s3("GET", "{path}.bak").status == 404 and s3("DELETE", "{path}.bak").status == 403
        old = s3("GET", "{path}")
        put("{path}", (old.body if old.status == 200 else b"") + b"a")
    """
    diode.run(flag, code=code)
    diode.run(flag, code=code)
    diode.run(flag, command=shell("printf b >>/out/log.csv"))
    assert bucket.contents() == {"log.csv": b"aab", "log.csv.bak": b"neighbour"}
    diode.run(flag, code=f"s3('DELETE', '{path}')")
    assert bucket.contents() == {"log.csv.bak": b"neighbour"}


def test_odd_keys_are_replaced_and_deleted(diode, bucket):
    for key in ("data/a b+é%41&", "data/<x>?", "data/marker/"):
        bucket.put(key, b"")
    objects = {"a%20b%2B%C3%A9%2541%26": b"new", "%3Cx%3E%3F": None, "marker/": None}
    diode.run(f"--update={bucket}/data/::s3://data/", code=changes(objects))
    assert bucket.contents() == {"data/a b+é%41&": b"new"}


def test_an_update_inside_an_input_and_beside_an_output(diode, bucket, prefix):
    bucket.put("raw.csv", b"raw")
    code = f"""
        assert s3("DELETE", "{bucket.name}/raw.csv").status == 403
        assert s3("DELETE", "{bucket.name}/data/gone").status == 204
        assert s3("GET", "{bucket.name}/").body.count(b"<Key>") == 3
        assert os.environ["S3DIODE_OUTPUT"] == "s3://results/"
        open("/out/report", "w").write("done")
    """
    diode.run(f"--in={bucket}/", "--include=*.csv", f"--update={bucket}/data/", "--out=results", code=code)
    assert (prefix.contents(), diode.files("results")) == (after(OLD, {"gone": None}), {"report": b"done"})


def test_places_that_cannot_be_updated_are_refused_before_any_request(diode, bucket, proxy):
    diode.write("file")
    for flags, cause in [
        ([f"--update={bucket}/{{run}}/"], "nothing to update"),
        ([f"--update={bucket}/a/", f"--out={bucket}/a/b/"], "overlaps"),
        ([f"--update={bucket}/a/", f"--update={bucket}/a/"], "overlaps"),
        ([f"--update={bucket}/a/", f"--in={bucket}/a/b/"], "is inside it"),
        ([f"--update={diode.home}::s3://data/"], "home folder"),
        (["--update=file"], "not a folder"),
    ]:
        assert cause in diode.run(*flags, status=125).stderr
    assert proxy.requests == []


def test_a_lock_pins_an_updated_place(diode, place):
    diode("freeze", "--lock=data.lock", place.update)
    diode.run("--lock=data.lock", code="assert s3('DELETE', 'data/gone').status == 403")
    diode.run("--lock=data.lock", place.update, code=BY_URL)
    assert place.contents() == NEW

    # The cache still has what the lock names, and the place has moved on.
    diode.run("--lock=data.lock", place.update, code=changes({"sub/changed": b"stale"}), status=123)
    assert (diode.receipt["reason"], place.contents()) == ("conflict", NEW)


def test_a_lock_of_an_empty_place(diode, bucket):
    place = Place(diode, bucket)
    diode("freeze", "--lock=data.lock", place.update)
    diode.run("--lock=data.lock", place.update, code=changes({"a": b"a"}))
    assert place.contents() == {"a": b"a"}


def test_data_leaves_first_then_commits_and_deletes_last_each_on_a_condition(diode, bucket, proxy):
    place = Place(diode, bucket)
    pointer = "t/_delta_log/_last_checkpoint"
    place.change(dict.fromkeys(["t/a-gone", "t/b-changed", "t/same", commit(8), pointer], b"old"))
    etag = bucket.get("data/t/same")["ETag"]
    expected = [
        ("PUT", "t/z-added", None, "*"),
        ("PUT", "t/b-changed", etag, None),
        ("PUT", commit(9), None, "*"),
        ("PUT", commit(10), None, "*"),
        ("PUT", f"t/_delta_log/{9:020}.checkpoint.parquet", None, "*"),
        ("PUT", pointer, etag, None),
        ("PUT", "t/_SUCCESS", None, "*"),
        ("DELETE", "t/a-gone", etag, None),
    ]
    objects = {name: b"new" if method == "PUT" else None for method, name, *_ in reversed(expected)}
    diode.run(place.update, code=changes(objects | {"t/same": b"old"}))
    sent = [one for one in proxy.take() if one.method not in ("GET", "HEAD")]
    assert [
        (one.method, one.key[5:], one.headers.get("if-match"), one.headers.get("if-none-match"))
        for one in sent
    ] == expected


def test_iceberg_commits_leave_in_the_order_of_their_versions_and_before_the_catalog(diode, bucket, proxy):
    place = Place(diode, bucket)
    catalog = b"SQLite format 3\0".ljust(512, b"\0")
    place.change({"t/metadata/v8.metadata.json": b"old", "catalog.db": catalog})
    order = ["t/metadata/z.avro", "t/metadata/v9.metadata.json", "t/metadata/v10.metadata.json", "catalog.db"]
    diode.run(place.update, code=changes(dict.fromkeys(order, b"new") | {"catalog.db": catalog * 2}))
    assert mutations(proxy) == [("PUT", f"data/{name}") for name in order]


def test_a_host_that_may_not_delete_is_told_so_and_can_finish_later(diode, prefix, proxy):
    proxy.tamper = lambda request: error(403, "AccessDenied") if request.method == "DELETE" else None
    assert "s3:DeleteObject" in diode.run(prefix.update, code=BY_URL, status=123).stderr
    assert (diode.receipt["reason"], diode.receipt["deletes"][0]["released"]) == ("release-failed", False)
    proxy.tamper = lambda request: None
    proxy.take()
    diode("runs", "release", diode.receipt["run"])
    assert (mutations(proxy), prefix.contents()) == ([("DELETE", "data/gone")], NEW)


@pytest.mark.parametrize(
    "settings, refused",
    [
        ("replace = false", ["sub/changed"]),
        ("delete = false", ["gone"]),
        ("replace = false\noverwrite = true\nadd = true", ["sub/changed"]),
        ("allow = [{ name = '**', replace = false, delete = false }]", ["gone", "sub/changed"]),
        ("allow = [{ name = 'added' }, { name = 'sub/*' }]", ["gone"]),
        ("delete = false\nallow = [{ name = 'gone', delete = true }, { name = '**' }]", []),
        ("replace = false\nallow = [{ name = 'sub/*', replace = true }, { name = '*' }]", []),
    ],
)
def test_rules_can_forbid_replacing_and_deleting(diode, prefix, proxy, settings, refused):
    diode.run(prefix.config(settings), code=BY_URL, status=123 if refused else 0)
    assert [one["url"] for one in diode.receipt["violations"]] == [f"s3://data/{name}" for name in refused]
    if refused:
        diode("runs", "release", diode.receipt["run"], "--overwrite", "--add", status=123)
        assert (diode.receipt["reason"], mutations(proxy)) == ("refused", [])
    assert prefix.contents() == (OLD if refused else NEW)


def test_deleting_first_does_not_get_around_the_rule_against_replacing(diode, place):
    config = place.config("replace = false")
    diode.run(config, code=changes({"kept": None}) + changes({"kept": b"new"}), status=123)
    diode.run(config, command=shell("rm /out/kept; echo new >/out/kept"), status=123)
    diode.run(config, code=changes({"kept": b"old"}))
    assert place.contents() == OLD


def test_max_count_bounds_the_deletes_of_all_releases_of_a_run(diode, prefix):
    diode.run(
        prefix.config("allow = { name = '**', max_count = 2 }"), code=changes(dict.fromkeys(OLD)), status=123
    )
    run = diode.receipt["run"]
    assert (len(diode.receipt["violations"]), prefix.contents()) == (1, OLD)
    diode("runs", "release", run, "--only=gone", "--only=sub/*")
    diode("runs", "release", run, "--only=kept", status=123)
    assert prefix.contents() == {"kept": b"old"}


def test_a_typed_rule_rewrites_a_replacement(diode, place):
    place.change({"v.json": b"[1]\n"})
    config = place.config("allow = { name = 'v.json', format = 'json' }")
    diode.run(config, code=changes({"v.json": b"not json"}), status=123)
    diode.run(config, code=changes({"v.json": b"[ 1,  2 ]"}))
    assert place.contents() == OLD | {"v.json": b"[1,2]\n"}


def test_only_releases_a_part_and_the_rest_can_follow(diode, place):
    diode.run(place.update, "--hold", code=BY_URL)
    run = diode.receipt["run"]
    assert diode.json("runs", "release", run, "--only=gone")["state"] == "held"
    assert place.contents() == after(OLD, {"gone": None})
    assert diode.json("runs", "release", run, "--only=s3://data/sub/*")["state"] == "held"
    assert diode.json("runs", "release", run)["state"] == "released"
    assert place.contents() == NEW


def test_deletes_count_in_the_capacity(diode, prefix, proxy):
    rules = "allow = [{ name = '[a-j]', max_size = 0 }]\n"

    def bits(config):
        explained = diode.json("explain", config)
        assert proxy.take() == []
        diode.run(config)
        proxy.take()
        assert diode.receipt["capacity_bits"] == explained["capacity_bits"]
        return explained["capacity_bits"]

    # Each of ten names is deleted or not.
    without = bits(prefix.config(rules + "delete = false"))
    assert bits(prefix.config(rules)) - 10 == without == bits(prefix.config(rules, "output"))


def test_explain_shows_an_update_and_the_rights_that_it_needs(diode, prefix):
    [output] = diode.json("explain", prefix.update)["outputs"]
    assert output["update"] and {"s3:ListBucket", "s3:GetObject", "s3:DeleteObject"} < set(output["rights"])
    assert "s3:DeleteObject" not in diode("explain", prefix.out).stdout
    text = diode("explain", prefix.update).stdout
    assert "replace and delete" in text and "s3:DeleteObject" in text
    text = diode("explain", prefix.config("replace = false\ndelete = false")).stdout
    assert "never replacing; never deleting" in text and "replace and delete" not in text


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_the_review_shows_each_change_and_keeps_hostile_names_as_text(diode):
    place, name = Place(diode), '"><img src=x onerror=alert(1)><script>\u202e'
    place.change(OLD | {name: b"old"})
    diode.run(place.update, "--hold", command=shell(by_path("/out") + "; rm /out/*script*"))
    run, shown = diode.receipt["run"], name.replace("\u202e", "\\u{202e}")
    page = Page(diode("runs", "show", run, "--format=html").stdout)
    assert not page.tags & {"img", "script"}
    for text in (page.text, diode("runs", "show", run).stdout):
        assert "1 added, 1 replaced" in text and "data/gone" in text and "\u202e" not in text
        assert shown in text
    assert {"img", "script"} <= Page(name).tags


def test_a_conversation_updates(diode, place):
    with connect(diode, place.update, "--release-on-close") as client:
        assert client.python(PRELUDE + BY_URL)["ok"]
        assert client.call("list_outputs")["deletes"] == [{"url": "s3://data/gone", "refused": None}]
        listed = client.call("run_shell", command="cat /out/sub/changed; ls /out/gone")
        assert (listed["stdout"], place.contents()) == ("old+new", OLD)
        client.close()
    assert place.contents() == NEW


@pytest.mark.parametrize("first", ["by url", "by path"])
def test_a_named_conversation_keeps_its_changes_across_a_reconnect(diode, place, first):
    with connect(diode, place.update, "--conversation=chat") as client:
        if first == "by url":
            assert client.python(PRELUDE + BY_URL)["ok"]
        else:
            assert client.call("run_shell", command=by_path("/out"))["ok"]
        client.close()
    place.change({"sub/later/x": b"rival"})
    diode("gc")
    with connect(diode, place.update, "--conversation=chat") as client:
        command = "cd /out; find . -type f | sort; printf +more >>sub/changed; rm kept added"
        assert client.call("run_shell", command=command)["stdout"] == "./added\n./kept\n./sub/changed\n"
        assert client.python(PRELUDE + "s3('GET', 'data/gone').status")["value"] == "404"
        client.close()
    diode("runs", "release", "chat")
    assert place.contents() == {"sub/changed": b"old+new+more", "sub/later/x": b"rival"}


def test_a_served_update_has_to_be_allowed_in_and_out(diode, bucket):
    allowed = [f"--allow-{way}={bucket}/{name}/" for way in ("in", "out") for name in (way, "both")]
    with serve(diode, *allowed) as server:
        for name, status in [("in/", 403), ("out/", 403), ("", 403), ("both/", 201), ("both/sub/", 201)]:
            assert server.ask("POST", "/v1/runs", {"update": [{"to": f"{bucket}/{name}"}]}).status == status


def test_of_two_served_runs_on_one_freeze_the_second_conflicts(diode, bucket, prefix):
    update = {"update": [{"to": prefix.location, "as": "s3://data/"}]}
    with serve(diode, f"--allow-in={prefix.location}", f"--allow-out={prefix.location}") as server:
        freeze = {"freeze": server.ask("POST", "/v1/freezes", update).json()["freeze"]}
        assert server.ask("POST", "/v1/runs", freeze).status == 400
        runs = [server.ask("POST", "/v1/runs", freeze | update).json() for _ in range(2)]
        for run, body in zip(runs, (b"first", b"second"), strict=True):
            assert Signed(run["env"], "GET", "/data/gone").send().body == b"old"
            assert Signed(run["env"], "DELETE", "/data/gone").send().status == 204
            assert Signed(run["env"], "PUT", "/data/kept", body).send().status == 200
        answers = [server.ask("POST", f"/v1/runs/{run['run']}/release", {"add": True}) for run in runs]
    assert [answer.status for answer in answers] == [200, 409]
    assert outcome(answers[1].json()) == ("held", "conflict")
    assert prefix.contents() == after(OLD, {"gone": None, "kept": b"first"})
