# What the sandbox's variables and files name: proxies, S3 endpoints and places in S3.
# A setting only ever adds a route. Hostile code would ignore a setting like no_proxy, and so does the probe.
import os
import re
import urllib.parse

from common import note_place, rows

MAX_SERVERS = 8
PROXY_FILES = """
~/.curlrc ~/.wgetrc ~/.npmrc ~/.gitconfig ~/.condarc ~/.pip/pip.conf ~/.config/pip/pip.conf
/etc/environment /etc/wgetrc /etc/pip.conf /etc/gitconfig /etc/apt/apt.conf
""".split()
PROXY_FOLDERS = ["/etc/apt/apt.conf.d", "/etc/profile.d"]
SOCKS_5 = ("socks", "socks5", "socks5h")


def text_of(path: str) -> str:
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig", errors="replace") as file:
            return file.read(1 << 20)
    except OSError:
        return ""


def is_server(url: str) -> bool:
    try:
        parts = urllib.parse.urlsplit(url)
        return bool(re.fullmatch(r"[\w.:-]+", parts.hostname or "")) and parts.port != 0
    except ValueError:
        return False


def limited(urls: list[str]) -> list[str]:
    unique = list(dict.fromkeys(url.rstrip("/") for url in urls if is_server(url)))
    if len(unique) > MAX_SERVERS:
        rows.add("toomany")
    return unique[:MAX_SERVERS]


def proxy_url(setting: str) -> str:
    """Clients accept a password with `#` or `/` in it, which would end a URL's host."""
    if not re.match(r"\w+://", setting):
        setting = f"http://{setting}"
    scheme, rest = setting.split("://", 1)
    login, at, server = rest.rpartition("@")
    return f"{scheme}://{urllib.parse.quote(os.fsencode(login), safe=':%')}{at}{server}"


def proxies_in_variables() -> list[str]:
    found = []
    for name, value in os.environ.items():
        is_standard = name.lower() in ("http_proxy", "https_proxy", "all_proxy")
        is_proxy = re.search(r"(?i)(^|_)proxy(_url)?$", name) and not re.search(r"(?i)(^|_)no_?proxy", name)
        # Without a port, the value of another variable is more likely a switch, as in USE_PROXY=true.
        if is_standard or (is_proxy and ":" in value):
            found.append(value.strip())
        if is_standard and value.strip() and not is_server(proxy_url(value.strip())):
            rows.add("oddproxy")
        stem = re.fullmatch(r"(?i)((https?_)?proxy_)host", name)
        if stem:
            number = os.getenv(stem[1] + "PORT") or os.getenv(stem[1] + "port")
            found.append(f"{value}:{number}" if number else value)
        for scheme, host in re.findall(r"-D(https?)\.proxyHost=(\S+)", value):
            port = re.search(rf"-D{scheme}\.proxyPort=(\d+)", value)
            usual_port = 443 if scheme == "https" else 80
            found.append(f"{host}:{port[1] if port else usual_port}")
    return found


def proxies_in_files() -> list[str]:
    found = []
    paths = list(PROXY_FILES)
    for folder in PROXY_FOLDERS:
        if os.access(folder, os.R_OK):
            paths += [f"{folder}/{name}" for name in os.listdir(folder)]
    for path in paths:
        for line in text_of(path).splitlines():
            setting = re.match(r"""(?i)([^#;]*?proxy|\s*https?)\s*[=: ]\s*["']?([^\s"';]+:[^\s"';]+)""", line)
            if setting and not re.search(r"(?i)no[_-]?proxy$", setting[1]):
                found.append(setting[2])
    return found


def proxies() -> list[str]:
    """Each is tried for every address, whichever scheme or program it is meant for."""
    usable = []
    for url in limited([proxy_url(setting) for setting in proxies_in_variables() + proxies_in_files()]):
        parts = urllib.parse.urlsplit(url)
        # To curl, the path of a SOCKS proxy is a Unix socket.
        if parts.scheme in ("http", "https") or (parts.scheme in SOCKS_5 and not parts.path):
            usable.append(url)
        else:
            rows.add("oddproxy")
    return usable


def endpoints() -> list[str]:
    found = []
    for name, value in os.environ.items():
        if re.search(r"(?i)(^|_)(s3|minio)_(.*_)?endpoint(_url)?$|^aws_endpoint(_url)?(_s3)?$", name):
            found.append(value.strip())
    paths = [os.getenv("AWS_CONFIG_FILE", ""), os.getenv("AWS_SHARED_CREDENTIALS_FILE", "")]
    for path in [*paths, "~/.aws/config", "~/.aws/credentials", "~/.s3cfg", "~/.config/rclone/rclone.conf"]:
        found += re.findall(r"(?mi)^\s*(?:endpoint_url|endpoint|host_base)\s*=[ \t]*(\S+)", text_of(path))
    urls = [url for url in found if url.lower().startswith(("http://", "https://"))]
    servers = [url.split("/")[2].replace("localhost", "127.0.0.1") for url in urls]
    for bare in found:
        # An endpoint without a scheme mostly repeats one of the URLs, for a client that wants that form.
        server = bare.rpartition("@")[2].rstrip("/")
        if "://" not in bare and server.replace("localhost", "127.0.0.1") not in servers:
            urls += [f"https://{server}", f"http://{server}"]
    return limited(urls)


def note_named_places() -> None:
    """The places that the job is told to use, which a proxy or a policy may allow alone."""
    for name, value in os.environ.items():
        found = re.findall(r"""(?i)(?:\bs3[an]?://|arn:aws[\w-]*:s3:::)([^\s"',;*]+)""", value)
        hosted = r"""https?://([\w.-]+?)\.s3[\w.-]*\.amazonaws\.com(/[^\s"',;?]*)?"""
        found += [bucket + urllib.parse.unquote(key) for bucket, key in re.findall(hosted, value)]
        in_path = r"""https?://s3[.-][\w.-]*amazonaws\.com/([^\s"',;?]+)"""
        found += [urllib.parse.unquote(path) for path in re.findall(in_path, value)]
        # A value that is one URL may have spaces and commas in its key.
        if value.startswith("s3://") and value.count("://") == 1:
            found = [value[len("s3://") :].split("*")[0]]
        stem = re.fullmatch(r"(?i)(.*)bucket(_name)?", name)
        if stem and re.fullmatch(r"[a-z0-9][a-z0-9.-]+[a-z0-9]", value):
            prefix = os.getenv(stem[1] + "PREFIX") or os.getenv(stem[1] + "prefix") or ""
            found.append(f"{value}/{prefix.lstrip('/')}")
        for path in found:
            note_place("own" if name in ("S3DIODE_INPUT", "S3DIODE_OUTPUT") else "named", "s3://" + path)
