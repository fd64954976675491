"""Where the host's credentials and its first region come from.

The mocks follow botocore's models of STS and SSO, its `credentials.py`, and the IMDSv2 client of the
crate aws-config. Each listens on the loopback.
"""

import hashlib
import json
import re
import signal

import pytest
from support import wait_until
from support.diode import writes
from support.proxy import Proxy, Response, error
from support.serve import serve
from support.verify import BARE, verify

ROLE = "arn:aws:iam::111122223333:role/host"
ISSUED = {
    "AccessKeyId": "ISSUED",
    "SecretAccessKey": "issued-secret",
    "SessionToken": "issued-token",
    "Expiration": "2099-01-01T00:00:00Z",
}
START_URL = "https://sso.invalid/start"
REGION_PATH = "/latest/meta-data/placement/region"


def answer(body, **headers):
    return Response(200, {"content-length": str(len(body)), **headers}, body.encode())


def issue(request):
    """Answers as STS, as SSO and as a container's credentials service."""
    if request.target.startswith("/federation/credentials"):
        keys = {name[0].lower() + name[1:]: value for name, value in ISSUED.items()}
        return answer(json.dumps({"roleCredentials": keys | {"expiration": 4070908800000}}))
    if request.target == "/container":
        return answer(json.dumps(ISSUED | {"Token": ISSUED["SessionToken"]}))
    action = re.search(r"Action=(\w+)", request.body.decode())[1]
    fields = "".join(f"<{name}>{value}</{name}>" for name, value in ISSUED.items())
    result = f"<{action}Result><Credentials>{fields}</Credentials></{action}Result>"
    return answer(f"<{action}Response>{result}</{action}Response>")


@pytest.fixture
def issuer(diode, endpoint):
    with Proxy(endpoint) as issuer:
        issuer.tamper = issue
        diode.env["AWS_ENDPOINT_URL_STS"] = issuer.endpoint
        diode.env["AWS_ENDPOINT_URL_SSO"] = issuer.endpoint
        yield issuer


@pytest.fixture
def signers(bucket, proxy):
    """Lets any key use the bucket, and collects the key and the region of each signature."""
    bucket.make_public()
    bucket.put("in/a", b"a")
    seen = set()

    def unsign(request):
        if authorization := request.headers.pop("authorization", None):
            seen.add(re.search(r"Credential=([^/]+)/\d+/([^/]+)/", authorization).groups())
        request.headers.pop("x-amz-security-token", None)

    proxy.tamper = unsign
    return seen


def write_profile(diode, settings):
    others = "[profile base]\naws_access_key_id=BASE\naws_secret_access_key=base-secret\n"
    others += f"[profile middle]\nrole_arn={ROLE}\nsource_profile=base\n"
    diode.write("../home/.aws/config", f"{others}[profile job]\n{settings}\n")


def process(diode, **changes):
    """A `credential_process` that adds a line to the file `calls` each time."""
    printed = diode.write("issued.json", json.dumps(ISSUED | {"Version": 1} | changes))
    return f"credential_process=echo >> {diode.cwd}/calls && cat {printed}"


def job(diode, bucket, profile="job"):
    text = f"""
        [[input]]
        from = "{bucket}/in/"
        profile = "{profile}"
        [[output]]
        to = "{bucket}/out/"
        as = "s3://results/"
        profile = "{profile}"
    """
    return f"--config={diode.write('c.toml', text)}"


def output_only(diode, bucket):
    text = f"[[output]]\nto = '{bucket}/out/'\nas = 's3://results/'\nprofile = 'job'"
    return f"--config={diode.write('c.toml', text)}"


@pytest.mark.parametrize(
    ("way", "calls"),
    [
        ("role", 1),
        ("two roles", 2),
        ("role from the environment", 1),
        ("role from a container", 2),
        ("web identity", 1),
        ("sso", 1),
        ("process", 0),
    ],
)
def test_a_places_profile_gets_credentials_in_each_way(diode, bucket, issuer, signers, way, calls):
    token = diode.write("token", "web-token")
    cached = json.dumps({"accessToken": "sso-token", "expiresAt": ISSUED["Expiration"]})
    diode.write(f"../home/.aws/sso/cache/{hashlib.sha1(START_URL.encode()).hexdigest()}.json", cached)
    diode.env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{issuer.endpoint}/container"
    profiles = {
        "role": f"role_arn={ROLE}\nsource_profile=base",
        "two roles": f"role_arn={ROLE}\nsource_profile=middle",
        "role from the environment": f"role_arn={ROLE}\ncredential_source=Environment",
        "role from a container": f"role_arn={ROLE}\ncredential_source=EcsContainer",
        "web identity": f"role_arn={ROLE}\nweb_identity_token_file={token}",
        "sso": f"sso_start_url={START_URL}\nsso_region=us-east-1\nsso_account_id=1\nsso_role_name=host",
        "process": process(diode),
    }
    write_profile(diode, profiles[way])
    diode.run(job(diode, bucket), code=writes(b=b"b"))
    assert bucket.contents("out/") == {"out/b": b"b"}
    assert signers == {("ISSUED", "us-east-1")}
    # The check, the freeze and the release share what was loaded once.
    assert len(issuer.requests) == calls


def test_a_role_is_assumed_in_the_profiles_region(diode, bucket, issuer, signers):
    del diode.env["AWS_DEFAULT_REGION"]
    write_profile(diode, f"role_arn={ROLE}\nsource_profile=base\nexternal_id=agreed\nregion=eu-west-3")
    diode.run(job(diode, bucket))
    [request] = issuer.requests
    assert re.search(r"Credential=BASE/\d+/eu-west-3/sts/", request.headers["authorization"])
    assert b"ExternalId=agreed" in request.body


def test_verify_assumes_the_role_of_its_profile(diode, bucket, issuer, signers):
    write_profile(diode, f"role_arn={ROLE}\nsource_profile=base")
    verify(diode, bucket, "two-way", *BARE, flags=[f"--profile={bucket.name}=job"])
    assert issuer.requests and ("ISSUED", "us-east-1") in signers


def test_a_mistyped_profile_never_falls_back_to_other_credentials(diode, bucket, issuer, proxy):
    diode.env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{issuer.endpoint}/container"
    write_profile(diode, process(diode))
    done = diode.run(job(diode, bucket, profile="jbo"), status=125)
    assert 'the profile "jbo" gives no credentials' in done.stderr
    assert (issuer.requests, proxy.requests) == ([], [])


@pytest.mark.parametrize("flags", [[], ["--hold"]])
def test_without_credentials_for_an_output_the_code_does_not_run(diode, bucket, proxy, flags):
    del diode.env["AWS_ACCESS_KEY_ID"], diode.env["AWS_SECRET_ACCESS_KEY"]
    done = diode.run(f"--out={bucket}/out/", *flags, code="print('ran')", status=125)
    assert f"{bucket}/out/: no AWS credentials could be loaded" in done.stderr
    assert (done.stdout, proxy.requests) == ("", [])
    # A local output needs none.
    assert diode.run("--out=results", code="print('ran')").stdout == "ran\n"


def test_a_denied_role_stops_the_run_before_any_input_is_listed(diode, bucket, issuer, proxy):
    bucket.put("in/a", b"a")
    body = "<ErrorResponse><Error><Code>AccessDenied</Code><Message>No.</Message></Error></ErrorResponse>"
    issuer.tamper = lambda request: Response(403, {"content-length": str(len(body))}, body.encode())
    write_profile(diode, f"role_arn={ROLE}\nsource_profile=base")
    done = diode.run(output_only(diode, bucket), f"--in={bucket}/in/", code="print('ran')", status=125)
    assert 'the profile "job" gives no credentials' in done.stderr and "AccessDenied" in done.stderr
    assert (done.stdout, proxy.requests, diode.receipt["error"]["code"]) == ("", [], "upstream")


@pytest.mark.parametrize(("expiration", "calls"), [("2099-01-01T00:00:00Z", 1), ("2020-01-01T00:00:00Z", 2)])
def test_the_release_uses_the_checked_credentials_unless_they_have_expired(
    diode, bucket, proxy, signers, expiration, calls
):
    write_profile(diode, process(diode, Expiration=expiration))
    with diode.paused(output_only(diode, bucket), code=writes(b=b"b") + "\npause()") as run:
        assert ((diode.cwd / "calls").read_text(), proxy.requests) == ("\n", [])
        process(diode, AccessKeyId="RENEWED")
        run.communicate("\n", 120)
    assert (diode.cwd / "calls").read_text() == "\n" * calls
    assert signers == {("ISSUED" if calls == 1 else "RENEWED", "us-east-1")}
    assert bucket.contents("out/") == {"out/b": b"b"}


def test_a_signal_ends_the_wait_for_credentials(diode, bucket):
    started = diode.cwd / "started"
    write_profile(diode, f"credential_process=touch {started} && while test -e {started}; do sleep 0.1; done")
    with diode.start("run", output_only(diode, bucket), "--", "true") as run:
        wait_until(started.exists)
        run.send_signal(signal.SIGTERM)
        assert run.wait(60) == 128 + signal.SIGTERM
    started.unlink()


def test_serve_opens_no_run_until_it_has_credentials_and_then_loads_them_once(diode, bucket, issuer, proxy):
    del diode.env["AWS_ACCESS_KEY_ID"], diode.env["AWS_SECRET_ACCESS_KEY"]
    write_profile(diode, f"role_arn={ROLE}\nsource_profile=base")
    diode.env["AWS_PROFILE"] = "job"
    body = {"output": [{"to": f"{bucket}/out/"}]}
    with serve(diode, f"--allow-out={bucket}/out/") as server:
        issuer.tamper = lambda request: error(403, "AccessDenied")
        assert server.ask("POST", "/v1/runs", body).status == 502
        issuer.tamper = issue
        issuer.take()
        assert [server.ask("POST", "/v1/runs", body).status for _ in range(3)] == [201] * 3
        assert (len(issuer.requests), proxy.requests) == (1, [])


@pytest.fixture
def instance(diode, endpoint):
    """A metadata service, on a host that has no region set.

    Every test's environment disables the metadata service. This fixture alone enables it, and only
    together with the mock's address, which the SDK then uses in place of the real address.
    """

    def metadata(request):
        if (request.method, request.target) == ("PUT", "/latest/api/token"):
            return answer("session", **{"x-aws-ec2-metadata-token-ttl-seconds": "21600"})
        if request.target == REGION_PATH and request.headers["x-aws-ec2-metadata-token"] == "session":
            return answer(instance.region) if instance.region else error(404, "NotFound")
        return error(404, "NotFound")

    with Proxy(endpoint) as instance:
        instance.region = "us-gov-west-1"
        instance.tamper = metadata
        diode.env["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = instance.endpoint
        del diode.env["AWS_EC2_METADATA_DISABLED"], diode.env["AWS_DEFAULT_REGION"]
        yield instance


def regions(signers):
    return {region for _, region in signers}


def test_with_no_region_set_the_instance_is_asked_once(diode, bucket, signers, instance):
    write_profile(diode, process(diode))
    diode.run(output_only(diode, bucket), f"--in={bucket}/in/", code=writes(b=b"b"))
    assert len(signers) == 2 and regions(signers) == {"us-gov-west-1"}
    assert [request.target for request in instance.requests].count(REGION_PATH) == 1


@pytest.mark.parametrize("region", [None, "<html>a.example/</html>"])
def test_an_instance_that_names_no_region_leaves_us_east_1(diode, bucket, signers, instance, region):
    instance.region = region
    diode.run(f"--in={bucket}/in/")
    assert instance.requests and regions(signers) == {"us-east-1"}


@pytest.mark.parametrize(
    ("variables", "profile", "region"),
    [
        ({"AWS_EC2_METADATA_DISABLED": "true"}, "", "us-east-1"),
        ({"AWS_REGION": "eu-west-3"}, "", "eu-west-3"),
        ({}, "region=eu-north-1", "eu-north-1"),
    ],
)
def test_the_instance_is_not_asked_if_that_is_disabled_or_a_region_is_set(
    diode, bucket, signers, instance, variables, profile, region
):
    diode.env |= variables
    diode.write("../home/.aws/config", f"[default]\n{profile}\n")
    diode.run(f"--in={bucket}/in/")
    assert (instance.connections, regions(signers)) == (0, {region})


def test_work_that_needs_no_bucket_does_not_ask_the_instance(diode, instance):
    diode.write("data/a")
    diode("doctor")
    diode.run("--in=data", "--out=results")
    assert instance.connections == 0
