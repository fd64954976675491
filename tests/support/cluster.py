"""Kubernetes with running pods, on one node."""

import json
import socket
import subprocess

from support import wait_until
from support.node import ADDRESS, CONTAINERD

API = f"https://{ADDRESS}:6443"
PODS = "10.244.0.0/24"
VOLUMES = 8

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{CONTAINERD}",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [ADDRESS],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "oomScoreAdj": 0,
    "failSwapOn": False,
    # The disk is the real machine's, whose other users must not get pods evicted or images removed.
    "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
    # How often a mounted Secret is updated.
    "syncFrequency": "5s",
}
NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {"type": "ptp", "ipam": {"type": "host-local", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}]}}
    ],
}


class Cluster:
    def __init__(self, node):
        self.node = node
        self.certificate = node.shared / "api.crt"
        self.kubeconfig = node.env["KUBECONFIG"]

    def start(self):
        self.start_control_plane()
        self.start_kubelet()
        self.node.wait_for("kubectl", "wait", "--for=condition=Ready", "node/node")
        for number in range(VOLUMES):
            self.add_volume(f"volume-{number}")

    def start_control_plane(self):
        node = self.node
        key = node.shared / "api.key"
        make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=api".split()
        make += ["-addext", f"subjectAltName=IP:{ADDRESS},IP:10.96.0.1"]
        subprocess.run([*make, "-keyout", key, "-out", self.certificate], check=True, capture_output=True)
        node.write("/etc/tokens", "admin,admin,1,system:masters\n")
        parts = {
            "cluster": {"server": API, "certificate-authority": str(self.certificate)},
            "user": {"token": "admin"},
            "context": {"cluster": "a", "user": "a"},
        }
        config = {f"{kind}s": [{"name": "a", kind: part}] for kind, part in parts.items()}
        node.write(self.kubeconfig, json.dumps(config | {"current-context": "a"}))

        node.daemon("etcd", "--data-dir=/var/lib/etcd", "--unsafe-no-fsync")
        node.daemon(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--bind-address={ADDRESS}",
            f"--advertise-address={ADDRESS}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={key}",
            "--token-auth-file=/etc/tokens",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=test",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--kubelet-preferred-address-types=InternalIP",
        )
        node.wait_for("kubectl", "get", "--raw=/readyz")
        alone = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        node.daemon("kube-scheduler", *alone)
        node.daemon("kube-controller-manager", *alone, f"--root-ca-file={self.certificate}")

    def start_kubelet(self):
        node = self.node
        client = f"--kubeconfig={self.kubeconfig}"
        node.write("/etc/cni/net.d/pods.conflist", json.dumps(NETWORK))
        node.write("/etc/kubelet.json", json.dumps(KUBELET))
        node.daemon("kubelet", client, "--config=/etc/kubelet.json", f"--node-ip={ADDRESS}")
        # With these at 0, kube-proxy leaves the kernel's settings for connection tracking alone.
        names = ["max-per-core", "tcp-timeout-established", "tcp-timeout-close-wait"]
        untouched = [f"--conntrack-{name}=0" for name in names]
        node.daemon("kube-proxy", client, "--proxy-mode=nftables", "--oom-score-adj=0", *untouched)
        zone = f"kubernetes cluster.local {{\nkubeconfig {self.kubeconfig}\nttl 1\n}}"
        node.write("/etc/Corefile", f"cluster.local {{\nbind {ADDRESS}\n{zone}\n}}\n")
        node.daemon("coredns", "-conf=/etc/Corefile")

    def add_volume(self, name):
        self.node.run("mkdir", f"/var/lib/{name}")
        anywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
        spec = {
            "capacity": {"storage": "100Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": f"/var/lib/{name}"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
        }
        self.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})

    def apply(self, manifest):
        self.node.run("kubectl", "apply", "--filename=-", input=json.dumps(manifest))


class Namespace:
    """A new namespace, which enforces a pod security standard."""

    def __init__(self, cluster, name, standard):
        self.node = cluster.node
        self.name = name
        labels = {"pod-security.kubernetes.io/enforce": standard}
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})

    def kubectl(self, *arguments, **options):
        return self.node.run("kubectl", f"--namespace={self.name}", *arguments, **options)

    def helm(self, *arguments, **options):
        return self.node.run("helm", f"--namespace={self.name}", *arguments, **options)

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "--output=json").stdout)

    def set_secret(self, name, data):
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}
        self.kubectl("apply", "--filename=-", input=json.dumps(secret))

    def wait_for_replicas(self):
        done = self.kubectl("rollout", "status", "statefulset/s3diode", "--timeout=5m", status=None)
        assert done.returncode == 0, self.kubectl("describe", "pods").stdout
        wait_until(self.service_answers)

    def service_answers(self):
        try:
            socket.create_connection((self.address_of("s3diode"), 7734), 1).close()
        except OSError:
            return False
        return True

    def address_of(self, name):
        """Of the service or a replica, by the first label of its name. Only pods use the cluster's DNS."""
        label = name.partition(".")[0]
        if label == "s3diode":
            return self.get("service", label)["spec"]["clusterIP"]
        return self.get("pod", label)["status"]["podIP"]
