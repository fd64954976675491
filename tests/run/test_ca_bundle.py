"""AWS_CA_BUNDLE and a profile's ca_bundle, as botocore's `configprovider.py` and `endpoint.py` read them."""

import hashlib
import json
import os
import ssl
import subprocess

import pytest
import test_credentials
from support import KEY, SECRET
from support.diode import writes
from support.proxy import Proxy
from test_credentials import ISSUED, ROLE, START_URL, issue, job, write_profile

signers = test_credentials.signers

KEYS = f"aws_access_key_id={KEY}\naws_secret_access_key={SECRET}\n"
NOT_X509 = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


def certify(folder, name, *more):
    make = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}".split()
    make += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *more]
    subprocess.run(make, check=True, capture_output=True, cwd=folder)
    return folder / f"{name}.pem"


@pytest.fixture
def authority(diode):
    return certify(diode.cwd, "authority")


@pytest.fixture
def secure(diode, proxy, authority):
    """The endpoint of every service, with a certificate from the private authority."""
    signed = ["-CA", "authority.pem", "-CAkey", "authority.key", "-addext", "basicConstraints=CA:FALSE"]
    certificate = certify(diode.cwd, "server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, diode.cwd / "server.key")
    with Proxy(proxy.endpoint, tls) as secure:
        diode.env |= {"AWS_ENDPOINT_URL": secure.endpoint, "AWS_MAX_ATTEMPTS": "1"}
        yield secure


@pytest.mark.parametrize("setting", ["variable", "default", "AWS_PROFILE", "configuration"])
def test_the_bundle_is_trusted_for_the_freeze_and_the_release(diode, bucket, secure, authority, setting):
    bucket.put("in/a", b"a")
    flags = [f"--in={bucket}/in/", f"--out={bucket}/out/::s3://results/"]
    diode.run(*flags, status=125)
    assert secure.requests == []
    if setting == "variable":
        diode.env["AWS_CA_BUNDLE"] = str(authority)
    elif setting == "default":
        diode.write("../home/.aws/config", "[default]\nca_bundle = ~/../project/authority.pem\n")
    else:
        write_profile(diode, f"{KEYS}ca_bundle={authority}")
    if setting == "AWS_PROFILE":
        diode.env["AWS_PROFILE"] = "job"
    if setting == "configuration":
        flags = [job(diode, bucket)]
    diode.run(*flags, code=writes(b=b"b"))
    assert bucket.contents("out/") == {"out/b": b"b"}


def test_the_variable_replaces_the_profiles_and_the_systems_authorities(diode, bucket, secure, authority):
    bucket.put("in/a", b"a")
    diode.env["SSL_CERT_FILE"] = str(authority)
    diode.write("../home/.aws/config", f"[default]\nca_bundle={authority}\n")
    diode.run(f"--in={bucket}/in/")
    secure.take()
    diode.env["AWS_CA_BUNDLE"] = str(certify(diode.cwd, "other"))
    assert "certificate" in diode.run(f"--in={bucket}/in/", status=125).stderr
    assert secure.requests == []


@pytest.mark.parametrize("is_named_by_place", [False, True])
@pytest.mark.parametrize("service", ["sts", "sso"])
def test_the_bundle_is_trusted_for_credentials(
    diode, bucket, proxy, signers, secure, authority, service, is_named_by_place
):
    secure.tamper = issue
    diode.env |= {"AWS_ENDPOINT_URL_S3": proxy.endpoint, "AWS_PROFILE": "job"}
    del diode.env["AWS_ACCESS_KEY_ID"], diode.env["AWS_SECRET_ACCESS_KEY"]
    cached = json.dumps({"accessToken": "sso-token", "expiresAt": ISSUED["Expiration"]})
    diode.write(f"../home/.aws/sso/cache/{hashlib.sha1(START_URL.encode()).hexdigest()}.json", cached)
    settings = {
        "sts": f"role_arn={ROLE}\nsource_profile=base",
        "sso": f"sso_start_url={START_URL}\nsso_region=us-east-1\nsso_account_id=1\nsso_role_name=host",
    }
    write_profile(diode, f"{settings[service]}\nca_bundle={authority}")
    diode.run(job(diode, bucket) if is_named_by_place else f"--in={bucket}/in/")
    assert (len(secure.requests), signers) == (1, {("ISSUED", "us-east-1")})


def test_a_bundle_leaves_the_web_proxy_in_use(diode, bucket, secure, authority):
    bucket.put("in/a", b"a")
    tunnels = []
    with Proxy(secure.endpoint) as web_proxy:
        web_proxy.opens_tunnels = lambda headers: tunnels.append(headers) or True
        diode.env |= {"AWS_CA_BUNDLE": str(authority), "HTTPS_PROXY": web_proxy.endpoint}
        diode.run(f"--in={bucket}/in/")
    assert len(tunnels) == secure.connections > 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_bundle_joined_from_windows_files_works(diode, bucket, secure, authority, encoding):
    bucket.put("in/a", b"a")
    files = [certify(diode.cwd, "other"), authority]
    joined = b"".join(file.read_text().replace("\n", "\r\n").encode(encoding) for file in files)
    diode.env["AWS_CA_BUNDLE"] = str(diode.write("bundle.pem", joined))
    diode.run(f"--in={bucket}/in/")
    assert secure.requests


FAULTS = {
    "No such file": lambda path, good: None,
    "it has no certificate": lambda path, good: path.touch(),
    "it is over 4 MiB": lambda path, good: path.write_text(good + "\n" * (4 << 20)),
    "is not UTF-8": lambda path, good: path.write_bytes(ssl.PEM_cert_to_DER_cert(good)),
    "certificate 2 is not valid PEM": lambda path, good: path.write_text(good + good[:200]),
    "certificate 2 is not valid X.509": lambda path, good: path.write_text(good + NOT_X509),
    "it is not a regular file": lambda path, good: os.mkfifo(path),
}


@pytest.mark.parametrize("flag", ["--in", "--out"])
@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_bundle_is_named_and_nothing_is_sent(diode, bucket, proxy, authority, flag, cause):
    path = diode.cwd / "bundle.pem"
    FAULTS[cause](path, authority.read_text())
    diode.env["AWS_CA_BUNDLE"] = str(path)
    done = diode.run(f"{flag}={bucket}/data/", code="print('ran')", status=125)
    assert f'cannot use the CA bundle "{path}"' in done.stderr and cause in done.stderr
    assert "set AWS_CA_BUNDLE to" in diode.receipt["error"]["help"]
    assert (done.stdout, proxy.connections) == ("", 0)


def test_an_empty_setting_is_an_error_only_for_work_on_s3(diode, bucket):
    diode.write("../home/.aws/config", "[default]\nca_bundle=\n")
    assert 'ca_bundle in the profile "default"' in diode.run(f"--in={bucket}/in/", status=125).stderr
    diode.run("--out=results")
