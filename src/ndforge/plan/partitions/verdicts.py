"""The findings and assumptions of `mig`."""

from collections.abc import Iterator, Sequence

from ndforge import words
from ndforge.catalogue import PRICES_AS_OF
from ndforge.catalogue.mig import aks
from ndforge.catalogue.mig.layouts import Layout, every_layout, spell, why_not
from ndforge.catalogue.mig.profiles import COMPUTE_SLICES, SLOTS, Gpu
from ndforge.catalogue.mig.sizes import MigSize
from ndforge.catalogue.units import GIB
from ndforge.plan.amounts import HOURS_A_MONTH
from ndforge.plan.partitions.choice import Options, SizedPool, fewest_nodes, recommend, total_nodes
from ndforge.plan.partitions.packing import NodeCapacity, PodGroup
from ndforge.plan.partitions.pools import PoolHardware
from ndforge.plan.partitions.results import Slices
from ndforge.plan.rounding import ceil_div
from ndforge_node.findings import Finding, Status

PLACEMENT_ASSUMPTION = (
    f"A GPU has {COMPUTE_SLICES} compute slices and {SLOTS} memory slots, and each profile may "
    "start only at certain slots. Usable memory is a little under the GB in a profile's name."
)
_STRATEGY_ASSUMPTIONS = {
    "single": "A single-strategy pool needs NVIDIA's device plugin with migStrategy=single. Its "
    "resource name hides the slice's size, so pods need the toleration and node selector.",
    "mixed": "Mixed pools are in preview and have no cluster autoscaler. They need the aks-preview "
    "extension and the features ManagedGPUExperiencePreview and MixedMIGStrategyPreview.",
}


def size_is_listed(size: MigSize) -> Iterator[Finding]:
    if not size.listed:
        message = "AKS's table of MIG sizes omits it"
        fix = "its GPU has MIG, so try a pool of one node before you rely on it"
        yield Finding("mig-size-unlisted", Status.WARN, size.name, message, fix)


def invalid_layout(layout: Layout, nearest: Sequence[Layout]) -> Finding:
    fix = "\n".join(["the nearest valid layouts are", *(f"  {spell(near)}" for near in nearest)])
    return Finding("mig-layout", Status.FAIL, spell(layout), why_not(layout), fix=fix)


def valid_layout(gpu: Gpu, pool: SizedPool) -> Iterator[Finding]:
    layout = pool.layout
    yield Finding("mig-layout", Status.PASS, spell(layout), "every instance can be placed")
    fuller = [
        other
        for other in every_layout(frozenset({*layout, *aks.offered(gpu)}))
        if len(other) > len(layout) and all(other.count(p) >= layout.count(p) for p in layout)
    ]
    if fuller and pool.strategy == "mixed":
        unused = COMPUTE_SLICES - sum(profile.compute for profile in layout)
        message = f"it leaves {unused} of {COMPUTE_SLICES} compute slices unused"
        fullest = max(fuller, key=len)
        fix = f"{spell(fullest)} costs the same"
        yield Finding("mig-unused", Status.WARN, "layout", message, fix)


def aks_can_build(gpu: Gpu, pools: Sequence[SizedPool]) -> Iterator[Finding]:
    for profile in sorted({profile for pool in pools for profile in pool.layout}):
        if aks.profile_name(profile) is None:
            stand_in = aks.smallest_holding(gpu, (profile,)).name
            loss = "without the media engines" if profile.media else "which has the same memory"
            message = "NVIDIA allows it, but AKS cannot create it"
            fix = f"use {stand_in}, {loss}, or partition with NVIDIA's GPU Operator"
            yield Finding("mig-not-on-aks", Status.WARN, profile.name, message, fix)
    for pool in pools:
        if pool.nodes > aks.MOST_POOL_NODES:
            parts = ceil_div(pool.nodes, aks.MOST_POOL_NODES)
            message = f"{pool.nodes:,} nodes; an AKS pool holds {aks.MOST_POOL_NODES:,}"
            fix = f"use {parts:,} pools, and at most {aks.MOST_CLUSTER_NODES:,} nodes a cluster"
            name = aks.pool_name(pool.layout, pool.strategy)
            yield Finding("mig-pool-size", Status.WARN, name, message, fix)


def pods_fit_a_node(node: NodeCapacity, demand: Sequence[PodGroup]) -> Iterator[Finding]:
    for pods in demand:
        over = []
        if pods.millicores > node.millicores:
            over.append(f"{words.figure(node.millicores / 1000, 3)} CPUs")
        if pods.memory_bytes > node.memory_bytes:
            over.append(f"{node.memory_bytes // GIB:,} GiB")
        if over:
            message = "one pod asks for more than a node has"
            fix = f"ask for at most {' and '.join(over)}, or use a larger size"
            yield Finding("mig-pod-too-large", Status.FAIL, pods.profile.name, message, fix)


def no_such_plan(strategy: str, found: Options, *, split: bool = False) -> Finding:
    why = {
        "mixed": "no layout holds all these profiles on one GPU",
        "largest": "no larger profile stands in for +me",
    }
    message = "some pod's slices would be on no one node" if split else why[strategy]
    fix = _instead(found) if found else "have each pod ask for fewer slices, or for one profile"
    return Finding("mig-strategy", Status.FAIL, strategy, message, fix=fix)


def demand_is_met(
    node: NodeCapacity, pools: Sequence[SizedPool], slices: Sequence[Slices], found: Options
) -> Iterator[Finding]:
    for row in slices:
        if row.pending and not row.offered:
            message = f"the layout has none, so {row.pending:,} stay pending on any number of nodes"
            yield Finding("mig-pending", Status.FAIL, row.profile, message, fix=_instead(found))
        elif row.pending:
            [pool] = pools  # only a given layout leaves pods pending
            needed = words.counted(fewest_nodes(node, pool.layout, pool.demand))
            lack = "room on the host" if row.idle else "slices"
            message = f"{row.pending:,} of {row.demand:,} pods stay pending for lack of {lack}"
            fix = f"this layout needs {needed}"
            yield Finding("mig-pending", Status.FAIL, row.profile, message, fix=fix)
    if any(row.pending for row in slices):
        return
    nodes = total_nodes(pools)
    pods = words.counted(sum(row.demand for row in slices), "pod")
    yield Finding("mig-demand", Status.PASS, pods, f"none is pending on {words.counted(nodes)}")
    yield from fewer_nodes(pools, found)


def fewer_nodes(pools: Sequence[SizedPool], found: Options) -> Iterator[Finding]:
    least = min(found, key=lambda strategy: total_nodes(found[strategy]), default=None)
    if least and total_nodes(found[least]) < total_nodes(pools):
        message = f"this strategy needs only {words.counted(total_nodes(found[least]))}"
        fix = f"plan the demand alone with --strategy {least} to see its pools"
        yield Finding("mig-fewer-nodes", Status.WARN, least, message, fix)


def pod_assumptions(
    hardware: PoolHardware, demand: Sequence[PodGroup], *, one_slice_each: bool
) -> Iterator[str]:
    node = hardware.node
    if node is None:
        return
    if one_slice_each:
        yield "Each pod takes one slice, and all run at once. Slices never merge or substitute."
    cpus = words.figure(node.millicores / 1000)
    memory = f", {words.figure(node.memory_bytes / GIB, 1)} GiB" if node.memory_bytes else ""
    yield (
        f"After AKS's reservations a node has {cpus} CPUs{memory} and room for {node.pods} pods: "
        f"a limit of {hardware.max_pods}, less {aks.SYSTEM_PODS} for the system's "
        "DaemonSets, whose CPU and memory are not counted."
    )
    if not one_slice_each:
        return
    if any(pods.millicores or pods.memory_bytes for pods in demand):
        requests = "; ".join(
            f"{pods.profile.name} {words.figure(pods.millicores / 1000, 3)} CPUs and "
            f"{words.figure(pods.memory_bytes / GIB)} GiB"
            for pods in demand
        )
        yield f"Pods spread evenly over a pool's nodes. Each asks for: {requests}."
    else:
        yield "Pods ask for no host CPU or memory, as none was given."


def pool_assumptions(
    hardware: PoolHardware, pools: Sequence[SizedPool], replaced: int
) -> Iterator[str]:
    used = {pool.strategy for pool in pools}
    yield from (note for strategy, note in _STRATEGY_ASSUMPTIONS.items() if strategy in used)
    if hardware.size.gpus is None:
        yield "The size's number of GPUs was not given, so a node's resources are not counted."
    yield (
        "A pool's layout cannot change. The peak quota holds this plan beside an old pool of "
        f"{words.counted(replaced)} of the same size, with no surge for upgrades."
    )
    if hardware.size.usd_per_hour is None:
        yield "ndforge has no price for this size."
    else:
        yield (
            f"A node costs {words.dollars(hardware.size.usd_per_hour)} an hour, for "
            f"{HOURS_A_MONTH} hours a month. Unless given, it is the list price of {PRICES_AS_OF}."
        )


def _instead(found: Options) -> str:
    best = recommend(found)
    nodes = words.counted(total_nodes(found[best]))
    if best == "mixed":
        return f"the layout {spell(found[best][0].layout)} serves the demand on {nodes}"
    if best != "single":
        return f"--strategy {best} serves the demand on {nodes}"
    return f"a single-strategy pool for each profile serves the demand on {nodes}"
