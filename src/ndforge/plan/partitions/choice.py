"""The ways to serve a demand, each with its fewest nodes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

from ndforge.catalogue.mig import aks
from ndforge.catalogue.mig.layouts import Layout, every_layout, uniform
from ndforge.catalogue.mig.profiles import Gpu
from ndforge.plan.partitions.packing import NodeCapacity, PodGroup, nodes_for_host, nodes_for_slices

STRATEGIES = ("single", "mixed", "grouped", "largest")

_Demand = tuple[PodGroup, ...]
Options = Mapping[str, Sequence["SizedPool"]]  # by strategy


@dataclass(frozen=True)
class SizedPool:
    """A pool, and the pods that are meant for it."""

    layout: Layout
    strategy: aks.Strategy
    nodes: int
    demand: _Demand = ()


def total_nodes(pools: Sequence[SizedPool]) -> int:
    return sum(pool.nodes for pool in pools)


def fewest_nodes(node: NodeCapacity, layout: Layout, demand: _Demand) -> int:
    """Pods whose profile the layout lacks are left out, as no number of nodes runs them."""
    servable = [pods for pods in demand if pods.profile in layout]
    return max(nodes_for_slices(node, layout, servable), nodes_for_host(node, servable))


def options(gpu: Gpu, node: NodeCapacity, demand: _Demand) -> dict[str, list[SizedPool]]:
    """By strategy, in the order of `STRATEGIES`. Those that cannot serve it are left out."""
    found = {"single": [_single(node, (pods,)) for pods in demand]}
    if mixed := _mixed(gpu, node, demand):
        found["mixed"] = [mixed]
    found["grouped"] = _grouped(gpu, node, demand)
    if not any(pods.profile.media for pods in demand):
        largest = aks.smallest_holding(gpu, tuple(pods.profile for pods in demand))
        found["largest"] = [_single(node, tuple(replace(pods, profile=largest) for pods in demand))]
    return found


def recommend(found: Options) -> str:
    """Single wins a tie: it needs no preview, and each pool scales by itself."""
    plain = [strategy for strategy in ("single", "mixed") if strategy in found]
    return min(plain or found, key=lambda strategy: total_nodes(found[strategy]))


def worth_comparing(found: Options) -> Iterator[tuple[str, Sequence[SizedPool]]]:
    """Leave out a grouping that saves nothing, and a largest profile that is the only one."""
    for strategy, pools in found.items():
        if strategy == "grouped" and total_nodes(pools) == total_nodes(found[recommend(found)]):
            continue
        if strategy != "largest" or pools != found.get("single"):
            yield strategy, pools


def _single(node: NodeCapacity, demand: _Demand) -> SizedPool:
    layout = uniform(demand[0].profile)
    return SizedPool(layout, "single", fewest_nodes(node, layout, demand), demand)


def _mixed(gpu: Gpu, node: NodeCapacity, demand: _Demand) -> SizedPool | None:
    wanted = {pods.profile for pods in demand}
    layouts = [each for each in every_layout(frozenset(gpu.profiles)) if set(each) == wanted]
    if not layouts:
        return None

    # The host's bound is the same for every layout. Of equals, take the one with most to spare.
    def rank(layout: Layout) -> tuple[int, int, int]:
        compute = sum(profile.compute for profile in layout)
        return nodes_for_slices(node, layout, demand), -compute, -len(layout)

    layout = min(layouts, key=rank)
    return SizedPool(layout, "mixed", fewest_nodes(node, layout, demand), demand)


def _grouped(gpu: Gpu, node: NodeCapacity, demand: _Demand) -> list[SizedPool]:
    """Try every way to share the profiles out among pools, each profile to one pool."""

    @cache
    def pool(group: _Demand) -> SizedPool | None:
        return _single(node, group) if len(group) == 1 else _mixed(gpu, node, group)

    def splits(left: _Demand) -> Iterator[list[SizedPool]]:
        for size in range(len(left)):
            for others in combinations(left[1:], size):
                if first := pool((left[0], *others)):
                    yield [first, *best(tuple(pods for pods in left[1:] if pods not in others))]

    @cache
    def best(left: _Demand) -> list[SizedPool]:
        return min(splits(left), key=total_nodes, default=[])

    return best(demand)
