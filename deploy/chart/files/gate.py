"""An init container that ends only once the pod's NetworkPolicy is shown to be in force.

Some network plugins let a new pod through until its policy has arrived. So this waits until addresses
that any pod without the policy reaches are blocked, while the gateway answers: a network that is not
up yet blocks everything, and shows nothing. IPv4 and IPv6 have separate firewall rules, so each
family that the pod has needs an address of its own.
"""

import errno
import ipaddress
import os
import pathlib
import socket
import sys
import time
import urllib.parse

Address = tuple[str, int]
# One lost packet must not open the gate.
ROUNDS_IN_A_ROW = 3
CONNECT_SECONDS = 1
# How a firewall's rejection shows. Any other error is this container's own, and no evidence.
REJECTIONS = (errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.EACCES, errno.EPERM)


def parse(text: str) -> Address:
    """A sandbox has no DNS, so a name would look blocked from the start."""
    try:
        parts = urllib.parse.urlsplit(text if "://" in text else f"//{text}")
        if parts.port:
            address = ipaddress.ip_address(parts.hostname or "")
            # A connection to an IPv4-mapped address, such as ::ffff:10.0.0.1, travels over IPv4.
            return str(getattr(address, "ipv4_mapped", None) or address), parts.port
    except ValueError:
        pass
    sys.exit(f"error: {text!r} is not an IP address with a port\n  help: write 10.0.0.1:443 or [fd00::1]:443")


def known_addresses() -> list[Address]:
    if os.getenv("MUST_BE_BLOCKED", "").strip(", "):
        return [parse(text) for text in os.environ["MUST_BE_BLOCKED"].replace(",", " ").split()]
    # The kubelet gives every pod the address of the API server.
    host = os.getenv("KUBERNETES_SERVICE_HOST", "")
    port = os.getenv("KUBERNETES_SERVICE_PORT", "443")
    return [parse(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")]


def kernel_table(name: str) -> list[list[str]]:
    """A kernel without IPv6 has no table for it."""
    path = pathlib.Path("/proc/net", name)
    if not path.exists():
        return []
    return [line.split() for line in path.read_text().splitlines()]


def families_of_pod() -> set[str]:
    """Loopback and link-local addresses do not count, since a pod of either family has them."""
    families = set()
    for interface, *_ in kernel_table("route")[1:]:
        if interface != "lo":
            families.add("IPv4")
    for digits, *_ in kernel_table("if_inet6"):
        address = ipaddress.IPv6Address(int(digits, 16))
        if not address.is_loopback and not address.is_link_local:
            families.add("IPv6")
    return families


def check_every_family_is_tested(known: list[Address]) -> None:
    tested = {"IPv6" if ":" in host else "IPv4" for host, _ in known}
    for family in sorted(families_of_pod() - tested):
        sys.exit(
            f"error: the code is not started: the pod has {family}, but no {family} address to test\n"
            "  help: set MUST_BE_BLOCKED to an IPv4 and an IPv6 address that pods without the label reach"
        )


def state_of(address: Address) -> str:
    try:
        socket.create_connection(address, CONNECT_SECONDS).close()
    except TimeoutError:
        return "blocked"
    except OSError as error:
        return "blocked" if error.errno in REJECTIONS else f"not testable ({error.strerror})"
    return "reachable"


def objection(gateway: Address, known: list[Address]) -> str | None:
    """The gateway is asked before and after, so the network was up while the others failed."""
    steps = [(gateway, "reachable"), *((address, "blocked") for address in known), (gateway, "reachable")]
    for address, wanted in steps:
        state = state_of(address)
        if state != wanted:
            return f"port {address[1]} of {address[0]} is {state}, and has to be {wanted}"
    return None


def main() -> None:
    gateway = parse(os.getenv("AWS_ENDPOINT_URL", ""))
    known = known_addresses()
    end = time.monotonic() + float(os.getenv("GATE_SECONDS", "120"))
    rounds = 0
    while rounds < ROUNDS_IN_A_ROW:
        check_every_family_is_tested(known)
        reason = objection(gateway, known)
        rounds = 0 if reason else rounds + 1
        if reason and time.monotonic() > end:
            sys.exit(
                f"error: the code is not started: {reason}\n"
                "  help: check the pod's s3diode/sandbox label, and that the plugin enforces NetworkPolicy"
            )
        time.sleep(0.1)
    print("the network policy is in force")


main()
