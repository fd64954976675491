"""The sources of credentials in botocore's `create_credential_resolver`, without a place's `profile`.

The mocks follow botocore's models of Sign-In, SSO OIDC, SSO and STS, and its `LoginProvider`,
`ContainerProvider` and `InstanceMetadataFetcher`. Each listens on the loopback.
"""

import hashlib
import json
import subprocess

import pytest
import test_credentials
from support.diode import writes
from support.proxy import Response, error
from test_credentials import ISSUED, ROLE, START_URL, answer, issue, job, process

signers = test_credentials.signers
issuer = test_credentials.issuer

SESSION = "arn:aws:iam::111122223333:user/dev"
LOGIN = f"login_session={SESSION}"
PAST = "2020-01-01T00:00:00Z"
KEYS = "aws_access_key_id = ISSUED\naws_secret_access_key = issued-secret\n"
ROLES_PATH = "/latest/meta-data/iam/security-credentials/"
SELECTIONS = ["default", "AWS_PROFILE", "AWS_DEFAULT_PROFILE", "configuration"]


def issue_more(request):
    """Also answers as Sign-In, as SSO OIDC and as an instance's metadata service."""
    if request.target == "/v1/token":
        keys = {"accessKeyId": "RENEWED", "secretAccessKey": "secret", "sessionToken": "token"}
        renewed = {"accessToken": keys, "tokenType": "aws_sigv4", "expiresIn": 900, "refreshToken": "second"}
        return answer(json.dumps(renewed))
    if request.target == "/token":
        return answer(json.dumps({"accessToken": "renewed-sso-token", "expiresIn": 3600}))
    if request.target == "/latest/api/token":
        return answer("session", **{"x-aws-ec2-metadata-token-ttl-seconds": "21600"})
    if request.target == ROLES_PATH:
        return answer("host")
    if request.target == f"{ROLES_PATH}host":
        return answer(json.dumps(ISSUED | {"Code": "Success", "Token": ISSUED["SessionToken"]}))
    if request.target.startswith("/latest/"):
        return error(404, "NotFound")
    return issue(request)


@pytest.fixture(autouse=True)
def without_keys(diode, issuer):
    del diode.env["AWS_ACCESS_KEY_ID"], diode.env["AWS_SECRET_ACCESS_KEY"]
    issuer.tamper = issue_more
    diode.env["AWS_ENDPOINT_URL_SIGNIN"] = issuer.endpoint
    diode.env["AWS_ENDPOINT_URL_SSO_OIDC"] = issuer.endpoint
    diode.env["BOTO_CONFIG"] = str(diode.home / "no-boto")
    # The mock opens no tunnel, so a client that overlooked its endpoint would still not reach AWS.
    diode.env["HTTPS_PROXY"] = issuer.endpoint


def use_instance(diode, issuer):
    diode.env["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = issuer.endpoint
    del diode.env["AWS_EC2_METADATA_DISABLED"]


def select(diode, bucket, selection, settings, others=""):
    """Writes a profile, chooses it, and returns the flags for a run with an input and an output."""
    heading = "default" if selection == "default" else "profile job"
    diode.write("../home/.aws/config", f"{others}\n[{heading}]\n{settings}\n")
    if selection == "configuration":
        return [job(diode, bucket)]
    if selection != "default":
        diode.env[selection] = "job"
    return [f"--in={bucket}/in/", f"--out={bucket}/out/::s3://results/"]


def log_in(diode, expires=ISSUED["Expiration"], folder="../home/.aws/login/cache"):
    """Writes what `aws login` leaves in its cache."""
    key = subprocess.check_output("openssl ecparam -name prime256v1 -genkey -noout".split(), text=True)
    keys = {"accessKeyId": "ISSUED", "secretAccessKey": "secret", "sessionToken": "token"}
    token = {
        "accessToken": keys | {"accountId": "111122223333", "expiresAt": expires},
        "tokenType": "aws_sigv4",
        "refreshToken": "first",
        "clientId": "arn:aws:signin:::devtools/same-device",
        "dpopKey": key,
    }
    return diode.write(f"{folder}/{hashlib.sha256(SESSION.encode()).hexdigest()}.json", json.dumps(token))


def end_session(issuer):
    body = json.dumps({"error": "TOKEN_EXPIRED", "message": "The refresh token has expired."}).encode()
    headers = {"content-length": str(len(body)), "x-amzn-errortype": "AccessDeniedException"}
    issuer.tamper = lambda request: Response(401, headers, body)


def keys_used(signers):
    return {key for key, _ in signers}


@pytest.mark.parametrize("selection", SELECTIONS)
def test_a_login_session_signs_the_freeze_and_the_release(diode, bucket, issuer, signers, selection):
    log_in(diode)
    diode.run(*select(diode, bucket, selection, LOGIN), code=writes(b=b"b"))
    assert bucket.contents("out/") == {"out/b": b"b"}
    assert (keys_used(signers), issuer.requests) == ({"ISSUED"}, [])


@pytest.mark.parametrize("selection", SELECTIONS)
def test_a_login_sessions_old_keys_are_renewed_and_saved(diode, bucket, issuer, signers, selection):
    cache = log_in(diode, expires=PAST)
    diode.run(*select(diode, bucket, selection, LOGIN), code=writes(b=b"b"))
    [request] = issuer.requests
    assert json.loads(request.body)["refreshToken"] == "first" and "dpop" in request.headers
    assert (keys_used(signers), json.loads(cache.read_text())["refreshToken"]) == ({"RENEWED"}, "second")


@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("state", ["expired", "logged out", "damaged"])
def test_a_login_session_that_has_ended_names_aws_login(diode, bucket, issuer, proxy, selection, state):
    end_session(issuer)
    cache = log_in(diode, expires=PAST)
    if state == "logged out":
        cache.unlink()
    if state == "damaged":
        cache.write_text("{")
    done = diode.run(*select(diode, bucket, selection, LOGIN), code="print('ran')", status=125)
    name = "default" if selection == "default" else "job"
    assert f"`aws login --profile {name}`" in diode.receipt["error"]["help"]
    assert (done.stdout, proxy.requests) == ("", [])


def test_a_freeze_names_the_login_behind_a_role(diode, bucket, issuer, signers):
    role = f"role_arn={ROLE}\nsource_profile=console"
    select(diode, bucket, "AWS_PROFILE", role, others=f"[profile console]\n{LOGIN}")
    log_in(diode)
    diode.run(f"--in={bucket}/in/")
    assert b"Action=AssumeRole" in issuer.requests[0].body
    log_in(diode, expires=PAST)
    end_session(issuer)
    assert "`aws login --profile console`" in diode.run(f"--in={bucket}/in/", status=125).stderr


def test_a_role_that_wants_an_mfa_code_names_the_way_around(diode, bucket, issuer):
    issuer.tamper = lambda request: error(403, "AccessDenied")
    role = f"role_arn={ROLE}\nsource_profile=base\nmfa_serial=arn:aws:iam::111122223333:mfa/dev"
    flags = select(diode, bucket, "configuration", role, others=f"[profile base]\n{KEYS}")
    assert "export-credentials --profile job" in diode.run(*flags, status=125).stderr


@pytest.mark.parametrize("variable", ["AWS_LOGIN_CACHE_DIRECTORY", "AWS_CREDENTIAL_FILE", "BOTO_CONFIG"])
def test_credentials_that_a_variable_names_cannot_be_mounted(diode, variable):
    diode.env[variable] = str(diode.write("keys/inside/file").parent)
    assert "the host's credentials" in diode.run("--mount=keys", status=125).stderr


@pytest.mark.parametrize("selection", ["default", "AWS_PROFILE", "configuration"])
@pytest.mark.parametrize("way", ["keys", "role", "instance's role", "sso session", "process"])
def test_a_profile_works_however_it_is_chosen(diode, bucket, issuer, signers, selection, way):
    stale = {"accessToken": "old", "expiresAt": PAST, "refreshToken": "refresh", "region": "us-east-1"}
    stale |= {"clientId": "id", "clientSecret": "secret", "registrationExpiresAt": ISSUED["Expiration"]}
    diode.write(f"../home/.aws/sso/cache/{hashlib.sha1(b'corp').hexdigest()}.json", json.dumps(stale))
    others = f"[sso-session corp]\nsso_region=us-east-1\nsso_start_url={START_URL}\n"
    others += "[profile base]\naws_access_key_id=BASE\naws_secret_access_key=base-secret\n"
    if way == "instance's role":
        use_instance(diode, issuer)
    settings = {
        "keys": KEYS,
        "role": f"role_arn={ROLE}\nsource_profile=base",
        "instance's role": f"role_arn={ROLE}\ncredential_source=Ec2InstanceMetadata",
        "sso session": "sso_session=corp\nsso_account_id=1\nsso_role_name=host",
        "process": process(diode),
    }
    diode.run(*select(diode, bucket, selection, settings[way], others))
    assert keys_used(signers) == {"ISSUED"}
    if way == "sso session":
        assert issuer.requests[-1].headers["x-amz-sso_bearer_token"] == "renewed-sso-token"


@pytest.mark.parametrize(
    "source",
    ["environment", "shared file", "web identity", "ec2 file", "boto file", "container", "instance"],
)
def test_each_source_outside_the_config_file_works(diode, bucket, proxy, issuer, signers, source):
    token = str(diode.write("token", "from-the-file"))
    if source == "environment":
        diode.env |= {"AWS_ACCESS_KEY_ID": "ISSUED", "AWS_SECRET_ACCESS_KEY": "s", "AWS_SESSION_TOKEN": "t"}
    elif source == "shared file":
        diode.write("../home/.aws/credentials", f"[default]\n{KEYS}")
    elif source == "web identity":
        diode.env |= {"AWS_WEB_IDENTITY_TOKEN_FILE": token, "AWS_ROLE_ARN": ROLE}
    elif source == "ec2 file":
        diode.env["AWS_CREDENTIAL_FILE"] = str(diode.write("ec2", "AWSAccessKeyId=ISSUED\r\nAWSSecretKey=s"))
    elif source == "boto file":
        text = f"[Other]\naws_access_key_id = WRONG\n[Credentials]\n#aws_access_key_id = WRONG\n{KEYS}"
        diode.env["BOTO_CONFIG"] = str(diode.write("boto", text))
    elif source == "container":
        diode.env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{issuer.endpoint}/container"
        diode.env["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"] = token
    else:
        use_instance(diode, issuer)
    diode.run(f"--in={bucket}/in/")
    assert keys_used(signers) == {"ISSUED"}
    if source == "container":
        assert issuer.requests[0].headers["authorization"] == "from-the-file"


def test_a_boto_file_comes_after_a_profile_and_before_a_container(diode, bucket, issuer, signers):
    diode.env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{issuer.endpoint}/container"

    def key_with(boto):
        signers.clear()
        diode.env["BOTO_CONFIG"] = str(diode.write("boto", f"[Credentials]\n{boto}"))
        diode.run(f"--in={bucket}/in/")
        return keys_used(signers)

    assert key_with("") == {"ISSUED"}
    assert key_with(KEYS.replace("ISSUED", "BOTO")) == {"BOTO"}
    select(diode, bucket, "default", KEYS.replace("ISSUED", "PROFILE"))
    assert key_with(KEYS.replace("ISSUED", "BOTO")) == {"PROFILE"}


@pytest.mark.parametrize("variable", ["AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_CREDENTIAL_FILE"])
def test_a_mistyped_variable_never_selects_the_containers_role(diode, bucket, issuer, proxy, variable):
    diode.env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{issuer.endpoint}/container"
    diode.write("../home/.aws/config", "[default]\nregion=us-east-1\n")
    diode.env[variable] = "mistyped"
    assert "mistyped" in diode.run(f"--in={bucket}/in/", status=125).stderr
    assert (issuer.requests, proxy.requests) == ([], [])
