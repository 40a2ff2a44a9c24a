"""The stock program: one cluster from the stack's `ndforge:` config."""

from pathlib import Path

import pulumi

from ndforge.engine.project import find_root
from ndforge.spec import ClusterSpec, aks_from_config, from_config, is_aks
from ndforge_components.aks_cluster import AksCluster
from ndforge_components.base import plain_errors
from ndforge_components.cluster import Cluster
from ndforge_components.live import stack_config

_NO_PUBLIC_ADDRESS = (
    "the head node has no public address: reach it from inside its network (VPN, peering or "
    "Azure Bastion), or list your own address in ndforge:sshFrom"
)


def stack_spec() -> ClusterSpec:
    """The spec in the running stack's config. Relative paths start beside Pulumi.yaml."""
    with plain_errors():
        return from_config(
            stack_config(),
            project=pulumi.get_project(),
            stack=pulumi.get_stack(),
            base=find_root(Path.cwd()) or Path.cwd(),
        )


def deploy_stack() -> Cluster | AksCluster:
    return _deploy_pools() if is_aks(stack_config()) else _deploy_cluster()


def _deploy_pools() -> AksCluster:
    with plain_errors():
        spec = aks_from_config(
            stack_config(), project=pulumi.get_project(), stack=pulumi.get_stack()
        )
    cluster = AksCluster("cluster", spec)
    pulumi.export("cluster", cluster.cluster_name)
    pulumi.export("resourceGroup", cluster.resource_group)
    pulumi.export("credentials", cluster.credentials)
    pulumi.export("pools", cluster.pools.pool_names)
    return cluster


def _deploy_cluster() -> Cluster:
    spec = stack_spec()
    cluster = Cluster("cluster", spec)
    for key, value in {
        "cluster": cluster.names.cluster,
        "resourceGroup": cluster.resource_group,
        "scaleSet": cluster.pool.scale_set.name,
        "size": spec.size,
        "nodes": spec.nodes,
        "headAddress": cluster.head.address,
        "ssh": cluster.ssh,
        "checkpointUrl": cluster.checkpoint_url,
        "dataUrl": cluster.data_url,
    }.items():
        pulumi.export(key, value)
    if not spec.head_is_public:
        pulumi.export("access", _NO_PUBLIC_ADDRESS)
    return cluster
