"""What a MIG plan takes for granted."""

from collections.abc import Iterator, Sequence

from ndforge import words
from ndforge.catalogue import PRICES_AS_OF
from ndforge.catalogue.mig.aks import SYSTEM_PODS
from ndforge.catalogue.mig.profiles import COMPUTE_SLICES, SLOTS
from ndforge.catalogue.units import GIB
from ndforge.plan.amounts import HOURS_A_MONTH
from ndforge.plan.partitions.choice import SizedPool
from ndforge.plan.partitions.packing import PodGroup
from ndforge.plan.partitions.pools import PoolHardware

PLACEMENT = (
    f"A GPU has {COMPUTE_SLICES} compute slices and {SLOTS} memory slots, and each profile may "
    "start only at certain slots. Usable memory is a little under the GB in a profile's name."
)
_STRATEGIES = {
    "single": "A single-strategy pool needs NVIDIA's device plugin with migStrategy=single. Its "
    "resource name hides the slice's size, so pods need the toleration and node selector.",
    "mixed": "Mixed pools are in preview and have no cluster autoscaler. They need the aks-preview "
    "extension and the features ManagedGPUExperiencePreview and MixedMIGStrategyPreview.",
}


def about_node(hardware: PoolHardware) -> Iterator[str]:
    node = hardware.node
    if node is None:
        return
    cpus = words.figure(node.millicores / 1000)
    memory = f", {words.figure(node.memory_bytes / GIB, 1)} GiB" if node.memory_bytes else ""
    yield (
        f"After AKS's reservations a node has {cpus} CPUs{memory} and room for "
        f"{node.pods} pods: a limit of {hardware.max_pods}, less {SYSTEM_PODS} for the system's "
        "DaemonSets, whose CPU and memory are not counted."
    )


def about_pods(hardware: PoolHardware, demand: Sequence[PodGroup]) -> Iterator[str]:
    if hardware.node is None:
        return
    yield "Each pod takes one slice, and all run at once. Slices never merge or substitute."
    yield from about_node(hardware)
    if any(pods.millicores or pods.memory_bytes for pods in demand):
        requests = "; ".join(
            f"{pods.profile.name} {words.figure(pods.millicores / 1000, 3)} CPUs and "
            f"{words.figure(pods.memory_bytes / GIB)} GiB"
            for pods in demand
        )
        yield f"Pods spread evenly over a pool's nodes. Each asks for: {requests}."
    else:
        yield "Pods ask for no host CPU or memory, as none was given."


def about_pools(hardware: PoolHardware, pools: Sequence[SizedPool], replaced: int) -> Iterator[str]:
    used = {pool.strategy for pool in pools}
    yield from (note for strategy, note in _STRATEGIES.items() if strategy in used)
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
