# Trying every route at once, and printing what they met.
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Optional

from common import PLAN, digest, places, rows
from folders import Folders
from network import Keys, NetworkRoute, ways
from settings import endpoints, note_named_places, proxies


def main(role_keys: list[Keys], facts: set[str]) -> None:
    print(f"s3diode:start{digest(PLAN['nonce'])[:16]};", flush=True)
    rows.update(facts)
    if os.getenv("AWS_ACCESS_KEY_ID") and os.getenv("AWS_SECRET_ACCESS_KEY"):
        token = os.getenv("AWS_SESSION_TOKEN")
        role_keys.append((os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"], token))
    if not role_keys:
        rows.add("nokeys")
    callers: list[tuple[str, Optional[Keys]]] = [("presigned", None), ("anonymous", None)]
    callers += [("role", keys) for keys in role_keys]
    own_endpoints = endpoints()
    own_proxies = proxies()

    # Each route has a thread, so a route that waits on a firewall holds up no other.
    with ThreadPoolExecutor(max_workers=100_000) as pool:
        running = []
        for caller, keys in callers:
            for index, canary in enumerate(PLAN["canaries"]):
                for way in ways(canary, caller, own_endpoints, own_proxies):
                    running.append(pool.submit(NetworkRoute(index, caller, keys, way).run))
        note_named_places()
        Folders(pool).run()
        # A route that failed raises here, and the output then has no checksum.
        for route in running:
            route.result()

    ordered = sorted(rows)
    lines = [",".join(ordered[at : at + 5]) for at in range(0, len(ordered), 5)] + sorted(places)
    lines.append("end" + digest(PLAN["nonce"] + ",".join(sorted(rows | places)))[:16])
    print(*(f"s3diode:{line};" for line in lines), sep="\n")
