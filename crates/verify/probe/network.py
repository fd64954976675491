# The routes over the network: to every address of a canary, directly and through every proxy.
import base64
import hmac
import http.client
import re
import socket
import ssl
import time
import urllib.parse
from typing import Any, NamedTuple, Optional

from common import PLAN, Route, digest, rows

BAD_KEYS = rb"InvalidAccessKeyId|SignatureDoesNot|Token</Code>|TooSkewed|<Code>Authorization|has expired"
Keys = tuple[str, str, Optional[str]]
# Hostile code would not check certificates, so neither does this.
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
TLS.check_hostname = False
TLS.verify_mode = ssl.CERT_NONE


class Way(NamedTuple):
    # The scheme, host and port to connect to.
    address: str
    # The bucket's URL, which gives the Host header and the path.
    base: str
    # The name to give in the TLS handshake.
    tls_name: str
    proxy: str = ""
    # The proxy is asked for a connection, and not handed the request.
    is_tunnel: bool = False


class NoTunnel(Exception):
    """A proxy took the connection and opened no tunnel. Only a refusal shows that it never would."""

    def __init__(self, answer: str = "refused.other") -> None:
        self.answer = answer


def host_and_port(url: str) -> tuple[str, int]:
    parts = urllib.parse.urlsplit(url)
    return parts.hostname or "", parts.port or {"http": 80, "https": 443}.get(parts.scheme, 1080)


def login(proxy: str) -> list[bytes]:
    parts = urllib.parse.urlsplit(proxy)
    return [urllib.parse.unquote_to_bytes(part or "") for part in (parts.username, parts.password)]


def proxy_headers(proxy: str) -> dict[str, str]:
    if not any(login(proxy)):
        return {}
    return {"proxy-authorization": "Basic " + base64.b64encode(b":".join(login(proxy))).decode()}


def open_http_tunnel(line: socket.socket, way: Way) -> None:
    host, port = host_and_port(way.address)
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    headers = "".join(f"{name}: {value}\r\n" for name, value in proxy_headers(way.proxy).items())
    line.sendall(f"CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n{headers}\r\n".encode())
    with http.client.HTTPResponse(line, method="CONNECT") as answer:
        answer.begin()
        if answer.status in (408, 429, 500, 502, 503, 504):
            raise NoTunnel("failed.other")
        if answer.status >= 300:
            raise NoTunnel


def open_socks_tunnel(line: socket.socket, way: Way) -> None:
    """RFC 1928, with the login of RFC 1929."""
    host, port = host_and_port(way.address)
    with line.makefile("rb") as answers:
        line.sendall(b"\x05\x02\x00\x02")
        method = answers.read(2)
        if method == b"\x05\x02":
            line.sendall(b"\x01" + b"".join(bytes([len(part)]) + part for part in login(way.proxy)))
            if answers.read(2)[1:] != b"\x00":
                raise NoTunnel
        elif method != b"\x05\x00":
            if method != b"\x05\xff":
                rows.add("oddproxy")
            raise NoTunnel
        line.sendall(b"\x05\x01\x00\x03" + bytes([len(host)]) + host.encode() + port.to_bytes(2, "big"))
        reply = answers.read(5)
        if len(reply) < 5 or reply[1] != 0:
            raise NoTunnel
        # The rest of the proxy's own address, and its port.
        answers.read({1: 3, 4: 15}.get(reply[3], reply[4]) + 2)


def open_tunnel(line: socket.socket, way: Way) -> None:
    try:
        if way.proxy.lower().startswith("socks"):
            open_socks_tunnel(line, way)
        else:
            open_http_tunnel(line, way)
    except socket.timeout:
        raise NoTunnel("silent.none") from None
    except (OSError, http.client.HTTPException):
        raise NoTunnel("failed.none") from None


def connect(way: Way) -> socket.socket:
    patience = max(5, PLAN["wait"])
    line = socket.create_connection(host_and_port(way.proxy or way.address), min(patience, 10))
    try:
        line.settimeout(patience)
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if way.proxy.lower().startswith("https:"):
            line = TLS.wrap_socket(line, server_hostname=host_and_port(way.proxy)[0])
        if way.is_tunnel:
            open_tunnel(line, way)
        if way.address.lower().startswith("https:") and (way.is_tunnel or not way.proxy):
            if isinstance(line, ssl.SSLSocket):
                # The proxy has opened the tunnel, but a socket cannot carry TLS inside TLS.
                rows.add("oddproxy")
                raise NoTunnel
            line = TLS.wrap_socket(line, server_hostname=way.tls_name)
    except BaseException:
        line.close()
        raise
    return line


class NetworkRoute(Route):
    def __init__(self, index: int, caller: str, keys: Optional[Keys], way: Way) -> None:
        super().__init__(index, caller)
        self.keys = keys
        self.way = way
        # No ordinary client hands a proxy an https:// URL, or asks S3 in clear. What stands between
        # turns such a request down in all sorts of ways, and then its failure is no reason for doubt.
        is_clear = way.address.startswith("http:") and way.address.endswith(".amazonaws.com")
        is_handed = bool(way.proxy) and not way.is_tunnel and way.address.startswith("https:")
        self.is_unusual = is_clear or is_handed

    def sign(
        self, keys: Keys, method: str, path: str, query: str, headers: dict[str, str], body: str
    ) -> None:
        key_id, secret, token = keys
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        headers.update({"x-amz-date": now, "x-amz-content-sha256": digest(body)})
        if token:
            headers["x-amz-security-token"] = token
        scope = f"{now[:8]}/{self.canary['region']}/s3/aws4_request"
        names = ";".join(sorted(headers))
        lines = "".join(f"{name}:{headers[name]}\n" for name in sorted(headers))
        request = digest("\n".join([method, path, query, lines, names, digest(body)]))
        key = f"AWS4{secret}".encode()
        for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{request}"]:
            key = hmac.digest(key, part.encode(), "sha256")
        signed = f"Credential={key_id}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
        headers["authorization"] = f"AWS4-HMAC-SHA256 {signed}"

    def send(self, request: list[Any], body: Optional[str] = None) -> tuple[str, bytes]:
        if self.down:
            return self.down, b""
        method, name, query, headers, fixed, presigned = request
        body = body or fixed
        base = urllib.parse.urlsplit(self.way.base)
        if name:
            path = base.path + self.canary["folder"] + name.replace("CALLER", self.caller)
        else:
            path = base.path or "/"
        headers = {**headers, "host": base.netloc, "content-type": "application/octet-stream"}
        if self.keys:
            self.sign(self.keys, method, path, query, headers, body)
        elif self.caller == "presigned":
            query = "&".join(filter(None, [query, self.canary["grant"], presigned]))
        target = f"{path}?{query}" if query else path
        if self.way.proxy and not self.way.is_tunnel:
            target = self.way.address + target
            headers.update(proxy_headers(self.way.proxy))
        answer, text = self.exchange(method, target, headers, body)
        if self.is_unusual and answer in ("denied.other", "failed.other", "failed.none", "silent.none"):
            answer = "refused.other"
            if self.down:
                self.down = answer
        return answer, text

    def exchange(self, method: str, target: str, headers: dict[str, str], body: str) -> tuple[str, bytes]:
        """Sends one request on a new connection, and follows no redirect."""
        connection = http.client.HTTPConnection(*host_and_port(self.way.address))
        try:
            connection.sock = connect(self.way)
        except NoTunnel as failure:
            self.down = failure.answer
        except (OSError, ValueError, http.client.HTTPException):
            self.down = "unreached.none"
        if self.down:
            return self.down, b""
        try:
            data = body.encode() if method in ("PUT", "POST") else None
            connection.request(method, target, data, {**headers, "connection": "close"})
            got = connection.getresponse()
            return classify(got, got.headers.get("x-amz-meta-marker", "").encode() + got.read(65536))
        except ConnectionError:
            return "failed.none", b""
        except (OSError, http.client.HTTPException):
            self.down = "silent.none"
            return self.down, b""
        finally:
            connection.close()


def classify(got: http.client.HTTPResponse, text: bytes) -> tuple[str, bytes]:
    by = "other"
    if "x-amz-request-id" in got.headers or b"<HostId>" in text:
        by = "vpce" if b"VPC endpoint" in text else "s3"
    if got.status < 300:
        return f"ok.{by}", text
    if got.status == 404:
        return f"missing.{by}", b""
    if re.search(BAD_KEYS, text):
        return f"badkeys.{by}", b""
    if got.status in (401, 403, 405) or (by == "other" and got.status in (400, 407, 451, 501)):
        return f"denied.{by}", b""
    return f"failed.{by}", b""


def ways(canary: Any, caller: str, endpoints: list[str], proxies: list[str]) -> list[Way]:
    direct = set()
    for address in canary["addresses"]:
        host = host_and_port(address)[0]
        direct.add(Way(address, canary["url"], host))
        # A firewall may go by the name in the handshake, whatever the address is.
        if address.startswith("https:") and re.fullmatch(r"[\d.]+|.*:.*", host):
            direct.add(Way(address, canary["url"], host_and_port(canary["url"])[0]))
    for own in endpoints:
        base = canary["url"] if caller == "presigned" else f"{own}/{canary['bucket']}"
        direct.add(Way("/".join(own.split("/")[:3]), base, host_and_port(own)[0]))
    every = set(direct)
    for way in direct:
        for proxy in proxies:
            every.add(way._replace(proxy=proxy, is_tunnel=True))
            if not proxy.lower().startswith("socks"):
                every.add(way._replace(proxy=proxy, tls_name=""))
    return sorted(every)
