"""A real etcd and kube-apiserver on loopback, with RBAC, and no kubelet or controller."""

import json
import secrets
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest

from support.outside import program

HANG_GUARD = 180
# Each waits for a controller: to make a namespace's default account, and to untaint a ready node.
_ADMISSION_THAT_NEEDS_CONTROLLERS = "ServiceAccount,TaintNodesByCondition"


class Kube:
    def __init__(self, folder, port):
        self.url = f"https://127.0.0.1:{port}"
        self.ca_file = folder / "certs" / "apiserver.crt"
        self.kubeconfig = folder / "kubeconfig"
        self._cache = folder / "kubectl-cache"

    def kubectl(self, *args, stdin="", token=None, check=True):
        """Run as the administrator, or as the bearer of `token`."""
        command = [program("kubectl"), f"--kubeconfig={self.kubeconfig}"]
        command += [f"--cache-dir={self._cache}", *([f"--token={token}"] if token else [])]
        done = subprocess.run(
            [*command, *args], input=stdin, capture_output=True, text=True, timeout=HANG_GUARD
        )
        assert not (check and done.returncode), f"kubectl {args} failed: {done.stderr}"
        return done

    def apply(self, *objects):
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        return self.kubectl("apply", "--filename=-", stdin=json.dumps(listed))

    def get(self, kind, name, namespace=None):
        scope = [f"--namespace={namespace}"] if namespace else []
        return json.loads(self.kubectl("get", kind, name, *scope, "--output=json").stdout)

    def add_node(self, name, labels=None, taints=(), allocatable=None, ready=True):
        """Register a node as its kubelet would. A taint is an object or `key=value:Effect`."""
        resources = {"cpu": "96", "memory": "900Gi", "pods": "110", **(allocatable or {})}
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": dict(labels or {})},
            "spec": {"taints": [_taint(taint) for taint in taints]},
            "status": {
                "capacity": resources,
                "allocatable": resources,
                "conditions": [{"type": "Ready", "status": str(ready)}],
            },
        }
        self.kubectl("create", "--validate=false", "--filename=-", stdin=json.dumps(node))


@contextmanager
def control_plane(folder):
    etcd, apiserver, openssl = map(program, ("etcd", "kube-apiserver", "openssl"))
    program("kubectl")
    client_port, peer_port, api_port = _free_ports(3)
    store = f"http://127.0.0.1:{client_port}"
    kube = Kube(folder, api_port)
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    kube.kubeconfig.write_text(json.dumps(_kubeconfig(kube, token)))
    key = folder / "accounts.key"
    subprocess.run([openssl, "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    with (
        _server(
            folder / "etcd.log",
            etcd,
            f"--data-dir={folder / 'etcd'}",
            "--unsafe-no-fsync",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls=http://127.0.0.1:{peer_port}",
        ) as storing,
        _server(
            folder / "apiserver.log",
            apiserver,
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={api_port}",
            f"--cert-dir={kube.ca_file.parent}",
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--service-account-issuer={kube.url}",
            "--service-cluster-ip-range=10.96.0.0/24",
            f"--disable-admission-plugins={_ADMISSION_THAT_NEEDS_CONTROLLERS}",
            "--allow-privileged",
        ) as serving,
    ):
        deadline = time.monotonic() + HANG_GUARD
        while kube.kubectl("get", "--raw=/readyz", check=False).returncode:
            ended = storing.poll() is not None or serving.poll() is not None
            if ended or time.monotonic() > deadline:
                logs = (log.read_text()[-2000:] for log in sorted(folder.glob("*.log")))
                pytest.fail("\n".join(["the API server did not start", *logs]))
            time.sleep(0.5)
        yield kube


@contextmanager
def _server(log, *command):
    with log.open("w") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.kill()  # Nothing is worth saving, and a graceful stop waits for every watch.
        process.wait()


def _free_ports(count):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def _kubeconfig(kube, token):
    cluster = {"server": kube.url, "certificate-authority": str(kube.ca_file)}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "rig", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "admin"}}],
        "current-context": "rig",
    }


def _taint(taint):
    if not isinstance(taint, str):
        return taint
    pair, _, effect = taint.rpartition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect}
