"""A stand-in for a network plugin: it turns NetworkPolicies into nftables rules on the node.

It follows https://kubernetes.io/docs/concepts/services-networking/network-policies/ for selectors and TCP
ports, and has no `ipBlock`. The node can always reach its pods. Pods cannot reach the node unless their
policy allows everything, because the node's address stands for S3 and the API server here.
"""

import contextlib
import http.client
import json
import ssl
import threading
import time

from support.cluster import API, PODS

# The plugin enforces nothing.
NONE = "none"
# A new pod is closed until its policy has arrived.
STRICT = "strict"
# A new pod is open until `delay` seconds after its first container has started. EKS's plugin starts
# pods open too, unless NETWORK_POLICY_ENFORCING_MODE is strict.
LATE = "late"


def selects(selector, thing):
    labels = thing["metadata"].get("labels", {})
    for expression in selector.get("matchExpressions", []):
        assert expression["operator"] == "In"
        if labels.get(expression["key"]) not in expression["values"]:
            return False
    return selector.get("matchLabels", {}).items() <= labels.items()


def has_started(pod):
    status = pod["status"]
    containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    return any("waiting" not in container["state"] for container in containers)


class PolicyStandIn:
    def __init__(self, cluster):
        self.node = cluster.node
        self.tls = ssl.create_default_context(cafile=cluster.certificate)
        self.mode = STRICT
        self.delay = 0
        self.starts = {}
        self.applied = None
        self.turn = threading.Lock()
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self.keep_applying, daemon=True)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.thread.join()

    @contextlib.contextmanager
    def being(self, mode, delay=0):
        self.delay = delay
        self.mode = mode
        self.apply()
        try:
            yield
        finally:
            self.mode = STRICT
            self.apply()

    def keep_applying(self):
        with self.node.on_its_network():
            while not self.stopping.wait(0.3):
                self.apply()

    def apply(self):
        with self.turn:
            rules = self.rules()
            if rules != self.applied:
                self.node.run("nft", "-f", "-", input=rules)
                self.applied = rules

    def items(self, path):
        host = API.removeprefix("https://")
        with contextlib.closing(http.client.HTTPSConnection(host, context=self.tls)) as line:
            line.request("GET", path, headers={"Authorization": "Bearer admin"})
            return json.load(line.getresponse())["items"]

    def is_due(self, pod):
        if self.mode != LATE:
            return self.mode == STRICT
        if not has_started(pod):
            return False
        start = self.starts.setdefault(pod["metadata"]["uid"], time.monotonic())
        return time.monotonic() - start > self.delay

    def rules(self):
        self.namespaces = self.items("/api/v1/namespaces")
        self.policies = self.items("/apis/networking.k8s.io/v1/networkpolicies")
        self.pods = []
        for pod in self.items("/api/v1/pods"):
            if "podIP" in pod["status"] and pod["status"]["phase"] in ("Pending", "Running"):
                self.pods.append(pod)
        chains = ""
        for direction, own, other in [("egress", "saddr", "daddr"), ("ingress", "daddr", "saddr")]:
            lines = []
            for pod in filter(self.is_due, self.pods):
                for allowed in self.allowed(pod, direction, other):
                    lines.append(f"ip {own} {pod['status']['podIP']} {allowed} return")
                lines.append(f"ip {own} {pod['status']['podIP']} drop")
            if self.mode == STRICT:
                lines.append(f"ip {own} {PODS} drop")
            chains += f"chain {direction} {{ {''.join(line + '; ' for line in lines)} }}\n"
        for hook, jumps in [("forward", "jump egress; jump ingress"), ("input", "jump egress")]:
            chains += f"chain {hook} {{ type filter hook {hook} priority 0; "
            chains += f"ct state established,related accept; iifname lo accept; {jumps}; }}\n"
        return f"table ip policies\ndelete table ip policies\ntable ip policies {{\n{chains}}}\n"

    def allowed(self, pod, direction, other):
        """The matches for what may pass. A pod that no policy selects gets one that matches everything."""
        policies = []
        for policy in self.policies:
            is_near = policy["metadata"]["namespace"] == pod["metadata"]["namespace"]
            spec = policy["spec"]
            if is_near and direction.title() in spec["policyTypes"] and selects(spec["podSelector"], pod):
                policies.append(policy)
        if not policies:
            yield ""
        for policy in policies:
            for rule in policy["spec"].get(direction, []):
                ports = ", ".join(str(port["port"]) for port in rule["ports"])
                for peer in rule["to" if direction == "egress" else "from"]:
                    for address in self.addresses(peer, policy["metadata"]["namespace"]):
                        yield f"ip {other} {address} tcp dport {{ {ports} }}"

    def addresses(self, peer, own_namespace):
        assert "ipBlock" not in peer
        names = [own_namespace]
        if "namespaceSelector" in peer:
            chosen = [one for one in self.namespaces if selects(peer["namespaceSelector"], one)]
            names = [one["metadata"]["name"] for one in chosen]
        for pod in self.pods:
            if pod["metadata"]["namespace"] in names and selects(peer.get("podSelector", {}), pod):
                yield pod["status"]["podIP"]
