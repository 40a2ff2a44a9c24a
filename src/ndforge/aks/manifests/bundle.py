"""What a pod needs to run the agent: its code, and the flags that describe the pool to its gate.

The code is one zip file in a ConfigMap, which a stock Python runs as it is.
"""

import base64
from collections.abc import Sequence

from ndforge import catalogue
from ndforge.aks.manifests.documents import Document, Json, document
from ndforge.machine import archive
from ndforge.spec.aks_pool import Pool

_NAME = "ndforge-agent"
_FOLDER = "/opt/ndforge"
_FILE = "agent.zip"

COMMAND = ("python3", "-I", "-u", f"{_FOLDER}/{_FILE}")
VOLUME: Json = {"name": _NAME, "configMap": {"name": _NAME}}
MOUNT: Json = {"name": _NAME, "mountPath": _FOLDER, "readOnly": True}


def config_map(namespace: str | None) -> Document:
    data = {_FILE: base64.b64encode(archive.for_kubernetes()).decode()}
    return document("v1", "ConfigMap", _NAME, namespace=namespace, binaryData=data)


def ib_ports(pool: Pool) -> int:
    size = catalogue.find(pool.size)
    return size.ib_ports if size and pool.fabric else 0


def gate_flags(pool: Pool, gpus: int, partitions: Sequence[str]) -> list[str]:
    """No scratch and no topology file: AKS's nodes have neither."""
    size = catalogue.find(pool.size)
    flags = [f"--gpu-vendor={pool.vendor}", f"--gpus={gpus}"]
    if partitions:
        flags.append(f"--mig={','.join(partitions)}")
    # MIG turns the links off. With no number they are not queried, and the fabric still is.
    if size and not (partitions and size.nvlinks):
        flags.append(f"--nvlinks={size.nvlinks}")
    if size and ib_ports(pool):
        flags += [f"--ib-ports={size.ib_ports}", f"--ib-rate={size.ib_floor_gbps}"]
    return flags
