"""A pool's DaemonSets.

Each is named after the pool's Azure name and holds its own expectations. So when a pool gets a
successor, applying the new manifests leaves the old nodes watched and served as they were.
"""

from ndforge.aks.manifests import access, bundle
from ndforge.aks.manifests.documents import Document, Json, document, environment
from ndforge.aks.manifests.options import Options
from ndforge.machine.archive import agent_release
from ndforge.spec.aks_pool import NAME_LABEL, STACK_LABEL, Pool
from ndforge_node import imds
from ndforge_node.settings import STATE_DIR

_POOL_NAME = "ndforge/agentpool"
_NODE_ROOT = "/host"
_PLUGIN_SOCKETS = "/var/lib/kubelet/device-plugins"


def agent(stack: str, pool: Pool, options: Options) -> Document:
    arguments = [
        "agent",
        "--node=$(NODE_NAME)",
        f"--root={_NODE_ROOT}",
        f"--state-dir={STATE_DIR}",
        f"--imds={imds.DEFAULT_URL}",
        *bundle.gate_flags(pool, pool.gpus, [profile.name for profile in pool.layout]),
        *([f"--tolerate={','.join(options.tolerate)}"] if options.tolerate else []),
    ]
    container = {
        "name": "agent",
        "image": options.python_image,
        "command": [*bundle.COMMAND, *arguments],
        "env": [
            {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
            # Whatever the image says, NVIDIA's runtime must not make its start depend on a GPU.
            *environment({"NVIDIA_VISIBLE_DEVICES": "void"}),
        ],
        # No limits: a throttled or killed nvidia-smi would read as a failed GPU.
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}},
        # Nothing less opens GPUs that are allocated to other pods.
        "securityContext": {"privileged": True, "runAsUser": 0, "readOnlyRootFilesystem": True},
        "volumeMounts": [
            bundle.MOUNT,
            {"name": "state", "mountPath": str(STATE_DIR)},
            {
                "name": "node",
                "mountPath": _NODE_ROOT,
                "readOnly": True,
                "mountPropagation": "HostToContainer",  # the GPU Operator mounts its driver later
            },
        ],
    }
    pod = {
        "serviceAccountName": access.ACCOUNT,
        "hostNetwork": True,  # with AKS's IMDS restriction, no other pod gets Scheduled Events
        "dnsPolicy": "Default",
        "containers": [container],
        "volumes": [
            bundle.VOLUME,
            {"name": "state", "emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}},
            {"name": "node", "hostPath": {"path": "/", "type": "Directory"}},
        ],
    }
    return _daemon_set("agent", stack, pool, options, pod, {"ndforge/checksum": agent_release()})


def device_plugin(stack: str, pool: Pool, options: Options) -> Document:
    variables = {
        "MIG_STRATEGY": "single" if pool.layout else "none",
        # Otherwise a running pod loses its GPUs when the node's systemd reloads.
        "PASS_DEVICE_SPECS": "true",
        "NVIDIA_VISIBLE_DEVICES": "all",
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
        **({"NVIDIA_MIG_MONITOR_DEVICES": "all"} if pool.layout else {}),
    }
    container = {
        "name": "device-plugin",
        "image": options.plugin_image,
        "command": ["nvidia-device-plugin"],
        "env": environment(variables),
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
        "securityContext": {"privileged": True},  # for passing devices, and for reading MIG
        "volumeMounts": [{"name": "sockets", "mountPath": _PLUGIN_SOCKETS}],
    }
    pod = {
        "automountServiceAccountToken": False,
        "containers": [container],
        "volumes": [
            {"name": "sockets", "hostPath": {"path": _PLUGIN_SOCKETS, "type": "Directory"}}
        ],
    }
    return _daemon_set("device-plugin", stack, pool, options, pod, {})


def _daemon_set(
    role: str, stack: str, pool: Pool, options: Options, pod: Json, annotations: Json
) -> Document:
    selected = {"app.kubernetes.io/name": f"ndforge-{role}", _POOL_NAME: pool.name}
    metadata = {"labels": selected, **({"annotations": annotations} if annotations else {})}
    placement = {
        "nodeSelector": {NAME_LABEL: pool.name},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "system-node-critical",
    }
    spec = {
        "selector": {"matchLabels": selected},
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "25%"}},
        "template": {"metadata": metadata, "spec": placement | pod},
    }
    return document(
        "apps/v1",
        "DaemonSet",
        f"{role}-{pool.name}",
        namespace=options.namespace,
        labels={**selected, STACK_LABEL: stack},
        spec=spec,
    )
