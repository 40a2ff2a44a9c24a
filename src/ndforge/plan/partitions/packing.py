"""How many nodes a pool needs, and how many pods a given number of nodes runs.

Pods are spread evenly, and the busiest node must fit. For CPU, and again for memory, that is the
node that gets every n-th pod when they are dealt out largest first. One placement meets both
bounds and every slice count at once, as the groups bounded form two nested families of sets.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ndforge.catalogue.mig.layouts import Layout
from ndforge.catalogue.mig.profiles import Profile
from ndforge.plan.rounding import ceil_div


@dataclass(frozen=True)
class PodGroup:
    """Like pods, each with one slice. The CPU and memory are one pod's requests."""

    profile: Profile
    count: int
    millicores: int = 0
    memory_bytes: int = 0


@dataclass(frozen=True)
class NodeCapacity:
    """What one node has for these pods."""

    gpus: int
    millicores: int
    memory_bytes: int
    pods: int


def by_profile(demand: Iterable[PodGroup]) -> Counter[Profile]:
    counts: Counter[Profile] = Counter()
    for pods in demand:
        counts[pods.profile] += pods.count
    return counts


def nodes_for_slices(node: NodeCapacity, layout: Layout, demand: Sequence[PodGroup]) -> int:
    """The layout must have each profile that is asked for."""
    wanted = by_profile(demand).items()
    return max((ceil_div(n, node.gpus * layout.count(profile)) for profile, n in wanted), default=1)


def nodes_for_host(node: NodeCapacity, demand: Sequence[PodGroup]) -> int:
    """Each pod must fit a node by itself."""
    counts = range(1, sum(pods.count for pods in demand) + 1)
    return 1 + bisect_left(counts, True, key=lambda nodes: not shortage(node, nodes, demand))


def shortage(node: NodeCapacity, nodes: int, demand: Sequence[PodGroup]) -> str | None:
    """What the busiest node runs out of, slices aside."""
    if _busiest(nodes, [(pods.millicores, pods.count) for pods in demand]) > node.millicores:
        return "cpu"
    if _busiest(nodes, [(pods.memory_bytes, pods.count) for pods in demand]) > node.memory_bytes:
        return "memory"
    return "pods" if sum(pods.count for pods in demand) > nodes * node.pods else None


def running(
    node: NodeCapacity, layout: Layout, nodes: int, demand: Sequence[PodGroup]
) -> Counter[Profile]:
    """Where the host runs short, the largest profiles are served first."""
    free = Counter({profile: layout.count(profile) * node.gpus * nodes for profile in set(layout)})
    admitted: list[PodGroup] = []

    def too_many(pods: PodGroup, count: int) -> bool:
        return shortage(node, nodes, [*admitted, replace(pods, count=count)]) is not None

    for pods in sorted(demand, key=lambda pods: pods.profile, reverse=True):
        counts = range(1, min(pods.count, free[pods.profile]) + 1)
        fitting = bisect_left(counts, True, key=partial(too_many, pods))
        admitted.append(replace(pods, count=fitting))
        free[pods.profile] -= fitting
    return by_profile(admitted)


def _busiest(nodes: int, requests: Iterable[tuple[int, int]]) -> int:
    load = dealt = 0
    for request, count in sorted(requests, reverse=True):
        load += request * (ceil_div(dealt + count, nodes) - ceil_div(dealt, nodes))
        dealt += count
    return load
