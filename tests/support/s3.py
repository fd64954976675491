"""A real S3 server on the loopback."""

import contextlib
import json
import socket
import subprocess
import warnings

import boto3
import botocore.config
import botocore.exceptions
import pytest

from support import CONDA, KEY, SECRET, TOOLS, marker, wait_until

IS_MINIO = (CONDA / "bin/minio").exists()
needs_minio = pytest.mark.skipif(not IS_MINIO, reason="moto does not check requests or answer as S3 does")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def client(endpoint, **config):
    config = botocore.config.Config(retries={"total_max_attempts": 1}, proxies={}, **config)
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    return boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", config=config, **keys)


@contextlib.contextmanager
def server(folder, is_moto=False, host="127.0.0.1"):
    port = free_port()
    if IS_MINIO and not is_moto:
        addresses = ["--address", f"{host}:{port}", "--console-address", f"127.0.0.1:{free_port()}"]
        command = [CONDA / "bin/minio", "server", "--quiet", *addresses, folder / "data"]
    else:
        if not is_moto:
            warnings.warn("moto stands in for S3, and checks no signatures", stacklevel=1)
        command = [TOOLS / "moto/bin/moto_server", "--host", host, "--port", str(port)]
    environment = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    endpoint = f"http://{host}:{port}"

    def answers():
        assert process.poll() is None, (folder / "log").read_text()
        with contextlib.suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return client(endpoint).list_buckets()

    with open(folder / "log", "wb") as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        wait_until(answers)
        yield endpoint
    finally:
        process.kill()
        process.wait()


class Bucket:
    """A new bucket, reached directly and not through the proxy."""

    def __init__(self, s3):
        self.s3, self.name = s3, marker()
        s3.create_bucket(Bucket=self.name)

    def __str__(self):
        return f"s3://{self.name}"

    def put(self, key, body, **options):
        self.s3.put_object(Bucket=self.name, Key=key, Body=body, **options)

    def make_public(self):
        resources = [f"arn:aws:s3:::{self.name}{tail}" for tail in ("", "/*")]
        statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
        policy = {"Version": "2012-10-17", "Statement": [statement]}
        self.s3.put_bucket_policy(Bucket=self.name, Policy=json.dumps(policy))

    def get(self, key):
        return self.s3.get_object(Bucket=self.name, Key=key)

    def contents(self, prefix=""):
        return contents(self.s3, self.name, prefix)


def keys(s3, bucket, prefix=""):
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    return [entry["Key"] for page in pages for entry in page.get("Contents", [])]


def contents(s3, bucket, prefix=""):
    return {key: s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys(s3, bucket, prefix)}
