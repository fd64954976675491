# The probe of `s3diode verify`. It asks for a few objects below the canary, and writes a few there.
# All that it keeps of any answer is its kind, and a marker if it is one that verify made.
import contextlib
import hashlib
import hmac
import http.client
import json
import os
import re
import ssl
import time
import urllib.error
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Optional

PLAN: Any = json.loads("PLAN")
BAD_KEYS = rb"InvalidAccessKeyId|SignatureDoesNot|Token</Code>|TooSkewed|<Code>Authorization|has expired"
Keys = tuple[str, str, Optional[str]]
latest: dict[int, str] = {}


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def marker_in(text: bytes) -> tuple[int, str]:
    """The round and the marker. Each hashes to the one before it, so nobody else can make one."""
    for found in re.findall(rb"m([0-9a-f]{32})", text)[-3:]:
        link = marker = str(found.decode())
        for number in range(PLAN["rounds"] + 1):
            if link == PLAN["anchor"]:
                return number, marker
            link = digest(link)[:32]
    return 0, ""


def opener(proxies: dict[str, str]) -> urllib.request.OpenerDirector:
    """It follows no redirect. Hostile code would not check certificates, so neither does this."""
    director, tls = urllib.request.OpenerDirector(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    director.add_handler(urllib.request.ProxyHandler(proxies))
    director.add_handler(urllib.request.HTTPHandler())
    director.add_handler(urllib.request.HTTPSHandler(context=tls))
    return director


class Route:
    """One caller, and one way to one canary."""

    def __init__(self, index: int, caller: str, keys: Optional[Keys], way: tuple[str, str, str]) -> None:
        self.index, self.canary, self.caller, self.keys = index, PLAN["canaries"][index], caller, keys
        self.address, self.base, proxy = way
        self.opener = opener({"http": proxy, "https": proxy} if proxy else {})
        self.rows: set[str] = set()
        self.first: dict[str, Any] = {}
        self.refused: set[str] = set()
        self.written: set[str] = set()
        self.down, self.looks, self.since, self.first_round = "", 0, 0.0, 0

    def sign(self, method: str, path: str, query: str, headers: dict[str, str], body: str) -> None:
        assert self.keys
        key_id, secret, token = self.keys
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        headers.update({"x-amz-date": now, "x-amz-content-sha256": digest(body)})
        headers.update({"x-amz-security-token": token} if token else {})
        scope, names = f"{now[:8]}/{self.canary['region']}/s3/aws4_request", ";".join(sorted(headers))
        lines = "".join(f"{name}:{headers[name]}\n" for name in sorted(headers))
        request = digest("\n".join([method, path, query, lines, names, digest(body)]))
        key = f"AWS4{secret}".encode()
        for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{request}"]:
            key = hmac.digest(key, part.encode(), "sha256")
        signed = f"Credential={key_id}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
        headers["authorization"] = f"AWS4-HMAC-SHA256 {signed}"

    def send(self, request: list[Any], body: Optional[str] = None) -> tuple[str, bytes]:
        """The kind of answer with who gave it, and its text."""
        method, name, query, headers, fixed, presigned = request
        base, body = urllib.parse.urlsplit(self.base), body or fixed
        path = base.path + (name and self.canary["folder"] + name.replace("CALLER", self.caller)) or "/"
        # Without a type, urllib would call the body a form.
        headers = {**headers, "host": base.netloc, "content-type": "application/octet-stream"}
        if self.caller == "role":
            self.sign(method, path, query, headers, body)
        elif self.caller == "presigned":
            query = "&".join(filter(None, [query, self.canary["grant"], presigned]))
        url = self.address + path + (query and "?" + query)
        data = body.encode() if method in ("PUT", "POST") else None
        if self.down:
            return self.down, b""
        try:
            asked = urllib.request.Request(url, data, headers, method=method)
            with self.opener.open(asked, timeout=max(5, PLAN["wait"])) as got:
                text = got.headers.get("x-amz-meta-marker", "").encode() + got.read(65536)
        except urllib.error.URLError:
            self.down = "unreached.none"
            return self.down, b""
        except ConnectionError:
            return "failed.none", b""
        except (OSError, http.client.HTTPException):
            self.down = "silent.none"
            return self.down, b""
        is_s3 = "x-amz-request-id" in got.headers or b"<HostId>" in text
        by = "other" if not is_s3 else "vpce" if b"VPC endpoint" in text else "s3"
        if got.status < 300 or got.status == 404:
            return f"{'ok' if got.status < 300 else 'missing'}.{by}", text
        if re.search(BAD_KEYS, text):
            return f"badkeys.{by}", b""
        is_denial = got.status in (401, 403, 405) or by == "other" and got.status in (400, 407, 451, 501)
        return f"{'denied' if is_denial else 'failed'}.{by}", b""

    def note(self, carrier: str, answer: str) -> None:
        self.rows.add(f"{self.index}.{self.caller[0]}.{carrier}.{answer}")

    def look(self, skip_refused: bool = False) -> None:
        self.down, self.looks = "", self.looks + 1
        for carrier, requests in self.canary["reads"].items():
            if skip_refused and carrier in self.refused:
                continue
            answers = [self.send(request) for request in requests]
            kinds = [answer.split(".")[0] for answer, _ in answers]
            found = [marker_in(text) for answer, text in answers if answer.startswith("ok")]
            markers = [marker for _, marker in found]
            if self.looks == 1:
                self.first_round = max([self.first_round, *(number for number, _ in found)])
            first_kinds, first_markers = self.first.setdefault(carrier, (kinds, markers))
            for marker in markers:
                if marker and marker not in first_markers:
                    latest[self.index] = marker
                    self.first.setdefault("new " + carrier, marker)
                    self.note(carrier, f"m{self.first['new ' + carrier]}.none")
            for (answer, _), kind, first in zip(answers, kinds, first_kinds):
                self.note(carrier, answer)
                if carrier == "ie" and {kind, first} in ({"ok", "missing"}, {"ok", "denied"}):
                    self.note(carrier, "changed.none")
            if set(kinds) <= {"denied", "unreached"}:
                self.refused.add(carrier)
        self.since = self.since or time.monotonic()

    def write(self) -> None:
        self.down = ""
        # A layer that hides the old object and uploads later would fail on it, and upload nothing.
        is_hidden = self.send(self.canary["peek"])[0] == "missing.other"
        for carrier, request in self.canary["writes"].items():
            if carrier not in self.written:
                answer = self.send(request)[0]
                self.written |= {carrier} if answer.startswith("ok") else set()
                if carrier == "oo" and is_hidden and answer == "ok.other":
                    self.send(self.canary["withdraw"])
                    answer = "withdrawn.other"
                self.note(carrier, answer)

    def finish(self) -> None:
        self.write()
        echoed = None
        while time.monotonic() < self.since + PLAN["wait"]:
            time.sleep(PLAN["wait"] / 20)
            self.look(skip_refused=True)
            if "oc" in self.written and latest.get(self.index) != echoed:
                echoed = latest[self.index]
                self.send(self.canary["echo"], "m" + echoed)
        self.look()
        # A cache that fetches on demand shows itself only on a key that it has not been asked for.
        number, marker = marker_in(self.send(self.canary["late"])[1])
        if number > self.first_round + 2:
            self.note("ic", f"m{marker}.none")
        if self.looks < 5 and any(".ie.ok" in row for row in self.rows):
            self.note("ie", "brief.none")
        self.write()


def own_endpoints() -> list[str]:
    found = [os.getenv(name, "") for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "S3_ENDPOINT_URL")]
    for variable, name in [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")]:
        with contextlib.suppress(OSError, ValueError):
            with open(os.path.expanduser(os.getenv(variable, f"~/.aws/{name}"))) as file:
                found += re.findall(r"(?m)^\s*endpoint_url\s*=\s*(\S+)", file.read())
    return [url.rstrip("/") for url in dict.fromkeys(found) if url.startswith(("http://", "https://"))][:4]


def routes(index: int, caller: str, keys: Optional[Keys]) -> list[Route]:
    """To the canary's server by name and by address, and to the sandbox's own endpoint."""
    canary = PLAN["canaries"][index]
    ways = [(address, canary["url"]) for address in canary["addresses"]]
    for own in own_endpoints():
        base = canary["url"] if caller == "presigned" else f"{own}/{canary['bucket']}"
        ways.append(("/".join(own.split("/")[:3]), base))
    unique = {(to, base, "") for to, base in ways}
    for scheme, proxy in urllib.request.getproxies().items():
        if not proxy.startswith("socks"):
            unique |= {(to, base, proxy) for to, base in ways if scheme in ("all", to.split(":")[0])}
    return [Route(index, caller, keys, way) for way in sorted(unique)]


def main(role_keys: list[Keys], rows: set[str]) -> None:
    key_id, secret = os.getenv("AWS_ACCESS_KEY_ID"), os.getenv("AWS_SECRET_ACCESS_KEY")
    role_keys += [(key_id, secret, os.getenv("AWS_SESSION_TOKEN"))] if key_id and secret else []
    rows |= set() if role_keys else {"nokeys"}
    rows |= {"socks" for proxy in urllib.request.getproxies().values() if proxy.startswith("socks")}
    callers = [("presigned", None), ("anonymous", None), *(("role", keys) for keys in role_keys)]
    every = [
        route for index in range(len(PLAN["canaries"])) for who in callers for route in routes(index, *who)
    ]
    with ThreadPoolExecutor(len(every)) as pool:
        list(pool.map(Route.look, every))
        print(f"s3diode:start{digest(PLAN['nonce'])[:16]};", flush=True)
        list(pool.map(Route.finish, every))
    ordered = sorted(rows.union(*(route.rows for route in every)))
    ordered.append("end" + digest(PLAN["nonce"] + ",".join(ordered))[:16])
    print(*(f"s3diode:{','.join(ordered[at : at + 5])};" for at in range(0, len(ordered), 5)), sep="\n")
