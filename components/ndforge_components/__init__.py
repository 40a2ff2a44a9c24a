"""Pulumi components for an ND-series training cluster. Each works alone; `Cluster` joins them."""

from ndforge_components.aks_cluster import AksCluster
from ndforge_components.aks_pools import AksGpuPools
from ndforge_components.cluster import Cluster
from ndforge_components.head import HeadNode
from ndforge_components.home import Home
from ndforge_components.identity import BlobRole, Identity
from ndforge_components.network import Network
from ndforge_components.pool import GpuPool
from ndforge_components.program import deploy_stack, stack_spec
from ndforge_components.storage import Storage
from ndforge_components.storage_endpoint import StorageEndpoint
from ndforge_components.vm import munge_key

__all__ = [
    "AksCluster",
    "AksGpuPools",
    "BlobRole",
    "Cluster",
    "GpuPool",
    "HeadNode",
    "Home",
    "Identity",
    "Network",
    "Storage",
    "StorageEndpoint",
    "deploy_stack",
    "munge_key",
    "stack_spec",
]
