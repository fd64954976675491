# Only with --ask-metadata: the role's credentials from the sandbox's own metadata service.
import json
import os
import urllib.request
from typing import Optional


def ask(url: str, headers: dict[str, str], method: str = "GET") -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, None, headers, method=method), timeout=3) as answer:
        return str(answer.read(65536).decode())


def role_document() -> Optional[str]:
    full, relative = (os.getenv(f"AWS_CONTAINER_CREDENTIALS_{kind}_URI") for kind in ("FULL", "RELATIVE"))
    if full or relative:
        token = os.getenv("AWS_CONTAINER_AUTHORIZATION_TOKEN")
        if "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE" in os.environ:
            with open(os.environ["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]) as file:
                token = file.read().strip()
        return ask(full or f"http://169.254.170.2{relative}", {"Authorization": token} if token else {})
    named = os.getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT")
    if not named and os.getenv("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        return None
    root, headers = (named or "http://169.254.169.254").rstrip("/") + "/latest", {}
    try:
        token = ask(f"{root}/api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"}, "PUT")
        headers = {"X-aws-ec2-metadata-token": token}
    except OSError:
        pass  # Version 1 needs no token.
    roles = f"{root}/meta-data/iam/security-credentials/"
    return ask(roles + ask(roles, headers).split()[0], headers)


def from_metadata() -> tuple[list[tuple[str, str, Optional[str]]], set[str]]:
    try:
        document = role_document()
        if document is None:
            return [], {"metadataoff"}
        role = json.loads(document)
        return [(role["AccessKeyId"], role["SecretAccessKey"], role.get("Token"))], set()
    except (OSError, ValueError, LookupError):
        return [], {"metadatanone"}
