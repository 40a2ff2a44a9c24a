"""Pools, and the Kubernetes objects that live on them."""

from ndforge.aks.workloads.planned import planned_node
from ndforge.spec.aks import AksPoolSpec
from ndforge.spec.aks_pool import NAME_LABEL

GPU, SLICE = "nvidia.com/gpu", "ndforge/slice"
MIG_1G, MIG_2G, MIG_3G = (f"nvidia.com/mig-{name}" for name in ("1g.10gb", "2g.20gb", "3g.40gb"))
NC24 = "Standard_NC24ads_A100_v4"  # one GPU, 24 CPUs


def pool(key, mig=None, nodes=1, size=NC24, **settings):
    return AksPoolSpec(size=size, nodes=nodes, mig=mig, **settings).pool(key)


def node(name, of, stack, **allocatable):
    """As the kubelet and the device plugin of that pool would register it."""
    labels = {**of.labels(stack), NAME_LABEL: of.name}
    has = dict(planned_node(of, of.name, labels).allocatable)
    has = {key: str(n) for key, n in (has | {"cpu": f"{has['cpu']}m"} | allocatable).items()}
    key, value, effect = of.taint.replace("=", ":").split(":")
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": [{"key": key, "value": value, "effect": effect}]},
        "status": {
            "capacity": has,
            "allocatable": has,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def container(limits, name="main", **fields):
    return {"name": name, "image": "example", "resources": {"limits": limits}, **fields}


def pod_spec(limits, *slices, **fields):
    tolerations = [{"key": SLICE, "value": each, "effect": "NoSchedule"} for each in slices]
    return {"containers": [container(limits)], "tolerations": tolerations, **fields}


def affinity(key, operator, *values):
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"nodeAffinity": required}


def controller(name, spec, replicas=1, kind="Deployment", **metadata):
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, **metadata},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": template,
        },
    }


def owned_by(kind, name, uid="0"):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": True}
    return {"ownerReferences": [owner]}


def pod(name, spec, **metadata):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **metadata}, "spec": spec}
