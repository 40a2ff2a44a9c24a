"""Stacks on AKS, and clusters that run them."""

from ndforge import placement
from ndforge.changes.aks_request import PREVIEW_API_VERSION, pool_properties
from ndforge.spec import aks_from_config
from support.builders import CORP, H100

NC24 = "Standard_NC24ads_A100_v4"
THEIRS = f"{CORP}/Microsoft.ContainerService/managedClusters/hub"
OURS = THEIRS.replace("/corp/", "/lab-dev/").replace("/hub", "/lab-dev")

SMALL = {"size": NC24, "nodes": 2, "mig": "MIG1g"}
MIXED = {"size": H100, "nodes": 1, "mig": "3g,2g,1g,1g"}
WHOLE = {"size": H100, "nodes": 2}


def aks_config(pools, **keys):
    given = {"region": "eastus", "pools": pools} | keys
    return {f"ndforge:{key}": value for key, value in given.items()}


def aks_spec(pools, **keys):
    return aks_from_config(aks_config(pools, **keys), project="lab", stack="dev")


def run_pools(cloud, pools, cluster=OURS, **properties):
    """Have the stand-in run these pools, as `up` would leave them."""
    system = {"name": "system", "vmSize": "Standard_D4ds_v5", "count": 2} | properties.pop(
        "system", {}
    )
    cloud.adopt({cluster.partition("/providers")[0]: {}})
    cloud.put(cluster, {"location": "eastus", "agentPoolProfiles": [system]} | properties)
    for pool in aks_spec(pools).gpu_pools if pools else ():
        body = pool_properties(pool, "lab-dev", {placement.CLUSTER_TAG: "lab-dev"})
        cloud.put(f"{cluster}/agentPools/{pool.name}", body | {"apiVersion": PREVIEW_API_VERSION})
    return cloud.get(cluster)
