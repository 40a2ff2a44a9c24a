"""What a cluster runs in Azure and what that costs, whatever a stack's state says."""

from collections.abc import Sequence
from dataclasses import dataclass

from ndforge.arm import ids
from ndforge.arm.machines import held
from ndforge.arm.properties import Properties, dig
from ndforge.operate.fleet import Fleet
from ndforge.placement import CLUSTER_TAG
from ndforge.preflight.cost import cost_of
from ndforge.preflight.plan import Vms
from ndforge.words import counted, listed


@dataclass(frozen=True)
class Item:
    """A scale set, a head, an AKS cluster or one of its GPU pools."""

    live: Properties
    words: str = ""  # for what bills, if anything does
    billed: Vms | None = None
    nodes: int = 0  # that there are to lose
    unallocated: int = 0

    @property
    def id(self) -> str:
        return str(self.live["id"])


def read(fleet: Fleet, aks: str = "") -> list[Item]:
    return _on_aks(fleet, aks) if aks else [*_scale_set(fleet), *_head(fleet), *_repairer(fleet)]


def describe(items: Sequence[Item], own_rate: float | None) -> str:
    billing = [item.words for item in items if item.words]
    if not billing:
        return "No machine bills."
    costs = [cost_of(item.billed, own_rate) for item in items if item.billed]
    text = f"Running and billing: {'; '.join(billing)}."
    if known := [cost for cost in costs if cost]:
        hourly = sum(cost.usd_per_hour for cost in known)
        more = " at least" if len(known) < len(costs) else ""
        return f"{text} The nodes cost{more} ${hourly:,.2f} an hour, at {known[0].source}."
    return f"{text} The nodes' size has no list price." if costs else text


def _scale_set(fleet: Fleet) -> list[Item]:
    live = fleet.find(fleet.scale_set_id)
    if live is None:
        return []
    nodes = fleet.nodes()
    billing = [node for node in nodes if node.bills]
    counts = len(held(nodes)), sum(node.failed_to_allocate for node in nodes)
    if not billing:
        return [Item(live, "", None, *counts)]
    size, is_spot = dig(live, "sku.name"), dig(live, "virtualMachineProfile.priority") == "Spot"
    words = f"{counted(len(billing))} of {size} ({listed(billing)})"
    return [Item(live, words, Vms(size, len(billing), is_spot), *counts)]


def _head(fleet: Fleet) -> list[Item]:
    live = fleet.find(fleet.head_id)
    head = live and fleet.head()
    return [Item(live, f"the head {head.name}" if head.bills else "")] if live and head else []


def _repairer(fleet: Fleet) -> list[Item]:
    live = fleet.find(fleet.repairer_id)
    return [Item(live, f"the repair loop's VM {live['name']}")] if live else []


def _on_aks(fleet: Fleet, name: str) -> list[Item]:
    """A cluster that was brought is its owner's, so only our pools in it count."""
    cluster = fleet.find(f"{fleet.group_id}/providers/{ids.AKS_CLUSTER}/{name}")
    items = []
    for pool in dig(cluster, "agentPoolProfiles") or ():
        if dig(pool, f"tags.{CLUSTER_TAG}") == fleet.names.cluster:
            live = {**pool, "id": f"{dig(cluster, 'id')}/agentPools/{pool['name']}"}
            nodes = Vms(pool["vmSize"], int(pool.get("count") or 0))
            words = f"{counted(nodes.count)} of {nodes.size} (the pool {pool['name']})"
            items.append(Item(live, words, nodes, nodes.count) if nodes.count else Item(live))
    if cluster and dig(cluster, f"tags.{CLUSTER_TAG}") == fleet.names.cluster:
        items.append(Item(cluster, f"the AKS cluster {name}"))
    return items
