"""AKS in the stand-in: a cluster's pools, and what AKS is documented to refuse of them."""

import re
from collections.abc import Iterator
from typing import Any

from ndforge import catalogue
from ndforge.arm import ids
from ndforge.arm.properties import Properties, dig
from ndforge.rehearsal.market import Market
from ndforge.rehearsal.refusals import RefusalError, check_allocation, check_unchanged
from ndforge.rehearsal.state import Resources, children

_FIXED = (
    "vmSize",
    "gpuInstanceProfile",
    "gpuProfile",
    "availabilityZones",
    "maxPods",
    "osDiskSizeGB",
    "vnetSubnetID",
)
_FIRST_WITH_PROFILES = "2026-07-02-preview"
_MIXED_NEEDS = {"managedgpuexperiencepreview", "mixedmigstrategypreview"}
# Compute slices and memory slots. A GPU has 7 and 8.
_PROFILES = {"MIG1g": (1, 1), "MIG2g": (2, 2), "MIG3g": (3, 4), "MIG4g": (4, 4), "MIG7g": (7, 8)}


def admit(new: dict[str, Any], resources: Resources, market: Market) -> None:
    """Check a cluster or a pool before it is stored. A cluster's inline pools are stored here."""
    if new["type"] == ids.AKS_POOL:
        cluster = resources[new["id"].lower().rpartition("/agentpools/")[0]]
        new["location"] = cluster.get("location", "")
        _check_pool(new, resources, market)
    elif new["type"] == ids.AKS_CLUSTER:
        for profile in new.pop("agentPoolProfiles", ()):
            pool_id = f"{new['id']}/agentPools/{profile['name']}"
            old = resources.get(pool_id.lower(), {})
            if not old and new["id"].lower() in resources:
                raise RefusalError(400, "BadRequest", "A new agent pool was introduced.")
            pool = old | profile
            pool.update(id=pool_id, type=ids.AKS_POOL, location=new["location"])
            _check_pool(pool, resources, market)
            resources[pool_id.lower()] = pool


def templated(deployment: Properties) -> Iterator[tuple[str, Properties]]:
    """The ids and properties of the pools that a template's deployment writes."""
    group = deployment["id"].partition("/providers/")[0]
    for pool in dig(deployment, "template.resources") or ():
        if pool["type"] == ids.AKS_POOL:
            cluster, name = pool["name"].split("/")
            yield f"{group}/providers/{ids.AKS_CLUSTER}/{cluster}/agentPools/{name}", pool


def pools_of(cluster: Properties, resources: Resources) -> list[Properties]:
    """List a cluster's pools as the stable API does, which leaves out managed GPUs."""
    hidden = ("id", "type", "location", "gpuProfile")
    return [
        {"provisioningState": "Succeeded"} | {k: v for k, v in pool.items() if k not in hidden}
        for pool in children(cluster["id"], "agentPools", resources)
    ]


def _check_pool(pool: dict[str, Any], resources: Resources, market: Market) -> None:
    version = pool.pop("apiVersion", "")
    if not re.fullmatch("[a-z][a-z0-9]{0,11}", pool["name"]):
        raise RefusalError(400, "InvalidParameter", f"{pool['name']} cannot name an agent pool.")
    old = resources.get(pool["id"].lower())
    check_unchanged(_FIXED, old, pool, status=400)
    if problem := _mig_problem(pool, version, market):
        raise RefusalError(400, "InvalidParameter", problem)
    check_allocation(pool, old, resources, market)


def _mig_problem(pool: Properties, version: str, market: Market) -> str | None:
    single, listed = pool.get("gpuInstanceProfile"), dig(pool, "gpuProfile.nvidia.migProfiles")
    profiles = listed or ([single] if single else [])
    size, name = catalogue.find(pool["vmSize"]), catalogue.decode(pool["vmSize"])
    gpu = size.gpu if size else name and (name.accelerator or "A100")
    unregistered = _MIXED_NEEDS.intersection(map(str.lower, market.scenario.unregistered))
    if not profiles:
        return None
    if gpu not in ("A100", "H100", "H200"):
        return f"{pool['vmSize']} does not support multi-instance GPUs."
    if not set(profiles) <= _PROFILES.keys():
        return f"{profiles} are not GPU instance profiles."
    if listed and (single or not version.endswith("-preview") or version < _FIRST_WITH_PROFILES):
        return f"migProfiles needs {_FIRST_WITH_PROFILES} or later, and no gpuInstanceProfile."
    if listed and unregistered:
        return f"The feature {min(unregistered)} is not registered."
    compute, memory = map(sum, zip(*map(_PROFILES.__getitem__, profiles), strict=True))
    return f"{profiles} do not fit one GPU." if compute > 7 or memory > 8 else None
