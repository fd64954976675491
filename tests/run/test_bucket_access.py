"""Unsigned requests, requester pays and the addressing style.

The header `x-amz-request-payer` is from botocore's model of S3, and the styles and their place in a
profile are from its `configprovider.py`.
"""

import json
import urllib.parse

import pytest
from support.diode import writes
from support.proxy import error

PAYER = "x-amz-request-payer"


def config(diode, text):
    return f"--config={diode.write('c.toml', text)}"


def is_signed(request):
    return "authorization" in request.headers or "X-Amz-Signature" in request.target


@pytest.fixture
def public(bucket):
    bucket.make_public()
    bucket.put("in/a", b"a")
    return bucket


@pytest.mark.parametrize("how", ["flag", "key", "lock"])
def test_a_public_input_needs_no_credentials(diode, public, proxy, how):
    del diode.env["AWS_ACCESS_KEY_ID"], diode.env["AWS_SECRET_ACCESS_KEY"]
    flags = [f"--in={public}/in/", "--no-sign-request"]
    if how == "key":
        flags = [config(diode, f"[[input]]\nfrom = '{public}/in/'\nno_sign_request = true")]
    if how == "lock":
        diode("freeze", *flags, "--lock=inputs.lock")
        diode("gc")
        proxy.take()
        flags = ["--lock=inputs.lock", "--no-sign-request"]
    assert diode.run(*flags, code=f"print(s3('GET', '{public.name}/in/a').body)").stdout == "b'a'\n"
    assert proxy.requests and not any(map(is_signed, proxy.requests))


@pytest.mark.parametrize("is_locked", [False, True])
def test_outputs_and_updates_stay_signed_and_only_they_pay(diode, public, proxy, is_locked):
    public.put("table/a", b"a")
    inputs = f"--in={public}/in/"
    update = f"--update={public}/table/"
    if is_locked:
        diode("freeze", inputs, update, "--lock=inputs.lock")
        diode("gc")
        proxy.take()
        inputs = "--lock=inputs.lock"
    flags = [inputs, update, f"--out={public}/out/::s3://results/", "--no-sign-request", "--requester-pays"]
    diode.run(*flags, code=writes(b=b"b"))
    kinds = {
        ("in/" in urllib.parse.unquote(request.target), is_signed(request), PAYER in request.headers)
        for request in proxy.requests
    }
    assert kinds == {(True, False, False), (False, True, True)}


@pytest.mark.parametrize("how", ["flag", "key"])
def test_every_request_accepts_the_charges_also_in_a_later_release(diode, bucket, proxy, how):
    bucket.put("table/old", b"old")
    proxy.tamper = lambda request: (
        None if request.headers.get(PAYER) == "requester" else error(403, "AccessDenied")
    )
    update = f"--update={bucket}/table/::s3://results/"
    diode.run(update, status=125)
    proxy.take()
    flags = [update, "--requester-pays"]
    if how == "key":
        text = f"[[update]]\nto = '{bucket}/table/'\nas = 's3://results/'\nrequester_pays = true"
        flags = [config(diode, text)]
    diode.run(*flags, "--hold", code="put('results/big', bytes(9 << 20)); s3('DELETE', 'results/old')")
    diode("runs", "release", diode.receipt["run"])
    assert list(bucket.contents()) == ["table/big"]
    assert {"GET", "PUT", "POST", "DELETE"} <= {request.method for request in proxy.requests}
    # S3 ignores the header unless the signature covers it.
    assert all(PAYER in request.headers["authorization"] for request in proxy.requests)


@pytest.fixture
def styles(diode, public, proxy):
    """A server that takes both styles, and the set of those that it has seen.

    The server is also the host's HTTP proxy, so that no bucket's host name has to be resolved.
    """
    server = f"localhost:{proxy.server_port}"
    diode.env |= {"AWS_ENDPOINT_URL": f"http://{server}", "HTTP_PROXY": proxy.endpoint}
    seen = set()

    def to_path_style(request):
        host = request.headers["host"]
        request.target = request.target.removeprefix(f"http://{host}")
        seen.add({server: "path", f"{public.name}.{server}": "virtual"}[host])
        if host != server:
            request.target = f"/{public.name}{request.target}"
        request.headers["host"] = server
        del request.headers["authorization"]

    proxy.tamper = to_path_style
    return seen


@pytest.mark.parametrize(
    ("key", "flag", "profile", "style"),
    [
        (None, None, None, "path"),
        ("virtual", None, None, "virtual"),
        (None, "virtual", None, "virtual"),
        (None, None, "virtual", "virtual"),
        ("path", "virtual", "virtual", "path"),
        (None, "auto", "virtual", "path"),
    ],
)
def test_the_style_is_the_keys_or_the_flags_or_the_profiles(diode, public, styles, key, flag, profile, style):
    setting = f"addressing_style = '{key}'" if key else ""
    text = f"[[input]]\nfrom = '{public}/in/'\n{setting}\n"
    text += f"[[output]]\nto = '{public}/out/'\nas = 's3://results/'\n{setting}"
    flags = [f"--addressing-style={flag}"] if flag else []
    if profile:
        diode.write("../home/.aws/config", f"[default]\ns3 =\n  addressing_style = {profile}\n")
    diode.run(config(diode, text), *flags, "--hold", code=writes(b=b"b"))
    diode("runs", "release", diode.receipt["run"])
    assert public.contents("out/") == {"out/b": b"b"}
    assert styles == {style}


def test_a_lock_neither_keeps_nor_supplies_these_settings(diode, public, proxy):
    diode("freeze", f"--in={public}/in/", "--requester-pays", "--addressing-style=path", "--lock=inputs.lock")
    text = (diode.cwd / "inputs.lock").read_text()
    assert json.loads(text)["inputs"][0]["access"] == {}
    edited = text.replace('"access":{}', '"access":{"requester_pays":true,"no_sign_request":true}')
    assert edited != text
    diode.write("inputs.lock", edited)
    diode("gc")
    proxy.take()
    diode.run("--lock=inputs.lock")
    assert [(is_signed(request), PAYER in request.headers) for request in proxy.requests] == [(True, False)]


def test_a_request_may_set_none_of_them(server, bucket, proxy):
    places = {"input": {"from": f"{bucket}/in/"}, "output": {"to": f"{bucket}/out/"}}
    places["update"] = places["output"]
    settings = {"no_sign_request": True, "requester_pays": True, "addressing_style": "virtual"}
    for kind, place in places.items():
        for key, value in settings.items():
            answer = server.ask("POST", "/v1/runs", {kind: [place | {key: value}]})
            assert answer.status == 400 and f"{key} cannot be part of a request" in answer.body.decode()
    assert proxy.requests == []


def test_a_setting_that_cannot_work_is_refused(diode, proxy):
    diode.write("data/a")
    bucket_input = "[[input]]\nfrom = 's3://data/'\n"
    for text, flags, cause in [
        ("[[output]]\nto = 's3://data/'\nno_sign_request = true", [], "[[input]]"),
        ("[[update]]\nto = 's3://data/'\nno_sign_request = true", [], "[[input]]"),
        (f"{bucket_input}no_sign_request = true\nprofile = 'dev'", [], "cannot go with"),
        (f"{bucket_input}no_sign_request = true\nrequester_pays = true", [], "cannot go with"),
        (f"{bucket_input}requester_pays = 'yes'", [], "is not a boolean"),
        (f"{bucket_input}addressing_style = 'host'", [], "auto, path, virtual"),
        ("[[input]]\nfrom = 'data'\nrequester_pays = true", [], "local folder"),
        (bucket_input, ["--addressing-style=host"], "auto, path, virtual"),
        ("", ["--in=data", "--out=s3://results/", "--no-sign-request"], "has no input to apply to"),
    ]:
        assert cause in diode.run(config(diode, text), *flags, status=125).stderr
    assert proxy.requests == []


def test_a_denial_of_an_unsigned_request_does_not_blame_the_credentials(diode, bucket):
    bucket.put("in/a", b"private")
    done = diode.run(f"--in={bucket}/in/", "--no-sign-request", status=125)
    assert "to a request without credentials" in done.stderr
    assert "check that the place is public" in done.stderr
