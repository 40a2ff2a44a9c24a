"""The nodes of pools that need not exist yet, and what cannot be known of them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ndforge.aks.workloads.nodes import KubernetesNode
from ndforge.aks.workloads.objects import Workload
from ndforge.aks.workloads.pods import Taint, is_gpu
from ndforge.catalogue.mig import aks
from ndforge.catalogue.mig.aks import SLICE_KEY
from ndforge.spec.aks_pool import NAME_LABEL, Pool

# Labels that AKS, an operator or a stack that is not yet written may add.
_SET_BY_OTHERS = re.compile(
    r"(.*\.)?(kubernetes\.io|k8s\.io|azure\.com|nvidia\.com|amd\.com)/.*"
    r"|ndforge/(stack|pool)|metadata\.name"
)
_UNKNOWN_MEMORY = 2**60


def planned_node(pool: Pool, name: str, labels: Mapping[str, str]) -> KubernetesNode:
    memory = _UNKNOWN_MEMORY
    if pool.memory_bytes:
        memory = aks.allocatable_memory(pool.memory_bytes, pool.max_pods)
    by_aks = {
        NAME_LABEL: name,
        "agentpool": name,
        "accelerator": pool.vendor,
        "kubernetes.azure.com/accelerator": pool.vendor,
        "kubernetes.azure.com/mode": "user",
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": pool.size,
    }
    return KubernetesNode(
        name=name,
        labels={**by_aks, **labels},
        taints=(Taint(SLICE_KEY, labels[SLICE_KEY], "NoSchedule"),),
        allocatable={
            "cpu": aks.allocatable_millicores(pool.vcpus),
            "memory": memory,
            "pods": pool.max_pods - aks.SYSTEM_PODS,
            **pool.resources,
        },
    )


def without_live_needs(workload: Workload, nodes: Sequence[KubernetesNode]) -> Workload:
    """Drop the needs that only a live node could answer, and list them in `unjudged`."""
    pod = workload.pod
    keys = {*pod.selector, *(each.key for term in pod.affinity or () for each in term)}
    labels = sorted(
        key
        for key in keys
        if _SET_BY_OTHERS.fullmatch(key) and not any(key in node.labels for node in nodes)
    )
    known = {r: n for r, n in pod.requests.items() if is_gpu(r) or r in ("cpu", "memory", "pods")}
    resources = [name for name in pod.requests if name not in (*known, "ephemeral-storage")]
    if "memory" in known and any(
        node.allocatable["memory"] == _UNKNOWN_MEMORY and not node.untolerated(pod)
        for node in nodes
    ):
        resources.append("memory")
    pod = replace(
        pod,
        requests=known,
        selector={key: value for key, value in pod.selector.items() if key not in labels},
        affinity=pod.affinity
        and tuple(tuple(each for each in term if each.key not in labels) for term in pod.affinity),
        unjudged=(
            *pod.unjudged,
            *(f"need of the label {key}" for key in labels),
            *(f"request of {name}" for name in resources),
        ),
    )
    return replace(workload, pod=pod)
