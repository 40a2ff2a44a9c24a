"""What AKS calls a layout and its slices, and what it keeps of a node for itself."""

from collections import Counter
from typing import Literal

from ndforge.catalogue.mig.layouts import Layout, uniform
from ndforge.catalogue.mig.profiles import Gpu, Profile
from ndforge.catalogue.units import MIB

Strategy = Literal["single", "mixed"]

SLICE_KEY = "ndforge/slice"  # both a label and a taint, as on a stack's pools
MOST_POOL_NODES, MOST_CLUSTER_NODES = 1000, 5000
LEAST_MAX_PODS, MOST_MAX_PODS = 30, 250  # a pool, even of one node, needs room for 30 pods
DEFAULT_MAX_PODS = 110
SYSTEM_PODS = 10  # an allowance for the DaemonSets on each node
_EVICTION_THRESHOLD = 100 * MIB


def profile_name(profile: Profile) -> str | None:
    """The value for `gpuInstanceProfile` or `migProfiles`; None if AKS has none."""
    return None if profile.media or profile.double_memory else f"MIG{profile.compute}g"


def offered(gpu: Gpu) -> list[Profile]:
    return [profile for profile in gpu.profiles if profile_name(profile)]


def smallest_holding(gpu: Gpu, profiles: Layout) -> Profile:
    """The smallest profile of AKS with as much compute and memory as any of these."""
    return next(
        candidate
        for candidate in offered(gpu)
        if all(candidate.compute >= p.compute and candidate.slots >= p.slots for p in profiles)
    )


def strategy_for(layout: Layout) -> Strategy:
    """A single-strategy pool names one profile, and AKS fills each GPU with it."""
    return "single" if layout == uniform(layout[0]) else "mixed"


def resource_name(profile: Profile, strategy: Strategy) -> str:
    """The name of the resource that a pod requests to get this profile."""
    if strategy == "single":
        return "nvidia.com/gpu"
    return f"nvidia.com/mig-{profile.name.replace('+', '.')}"


def resources(layout: Layout, strategy: Strategy, gpus: int) -> dict[str, int]:
    """The resources that one node advertises, with their counts."""
    return {resource_name(p, strategy): n * gpus for p, n in Counter(layout).items()}


def slice_label(layout: Layout, strategy: Strategy) -> str:
    """The value of a pool's `SLICE_KEY` label and taint. A label cannot hold a plus sign."""
    return layout[0].name.replace("+", ".") if strategy == "single" else strategy


def pool_name(layout: Layout, strategy: Strategy) -> str:
    """At most 12 letters and digits. It follows the layout, as a new layout needs a new pool."""
    if strategy == "mixed":
        return "mig" + "".join(str(profile.compute) for profile in layout)
    profile = layout[0]
    suffix = "me" if profile.media else "x2" if profile.double_memory else ""
    return f"mig{profile.compute}g{suffix}"


def layout_flags(layout: Layout, strategy: Strategy) -> str | None:
    """The flags for `az aks nodepool add`; None if AKS cannot build the layout."""
    names = [name for name in map(profile_name, layout) if name]
    if len(names) < len(layout):
        return None
    if strategy == "single":
        return f"--gpu-instance-profile {names[0]}"
    return (
        f"--enable-managed-gpu=true --gpu-mig-strategy Mixed --gpu-mig-profiles {' '.join(names)}"
    )


def allocatable_millicores(vcpus: int) -> int:
    """AKS's table runs from 140 millicores at 4 cores to 740 at 64; this extends its line."""
    return 1000 * vcpus - (100 + 10 * vcpus)


def allocatable_memory(memory_bytes: int, max_pods: int) -> int:
    """The bytes left for pods, by the reservation rule of AKS 1.29 and later."""
    reserved = min((20 * max_pods + 50) * MIB, memory_bytes // 4)
    return memory_bytes - reserved - _EVICTION_THRESHOLD
