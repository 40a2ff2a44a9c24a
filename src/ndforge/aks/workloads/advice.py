"""What a pod must change to run on a node, in the words of its manifest."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ndforge import words
from ndforge.aks.workloads.nodes import MIG_PREFIX, FreeCapacity, KubernetesNode, lacking
from ndforge.aks.workloads.pods import PodNeeds, Toleration, is_gpu
from ndforge.catalogue.mig.aks import SLICE_KEY
from ndforge.catalogue.units import GIB

_PROFILE = re.compile(r"(\d{1,2})g\.(\d{1,3})gb", re.ASCII)
_WHOLE = (10**6, 10**6)
_SMALLER = 2  # ranks after the same size, 0, and a larger one, 1


@dataclass(frozen=True)
class Change:
    topic: Literal["resource-name", "toleration", "selector", "pod-too-large"]
    problem: str
    fix: str


def named_slice(pod: PodNeeds) -> str | None:
    """The one size that a pod's selector, affinity or tolerations ask for, if they do."""
    required = {
        value
        for term in pod.affinity or ()
        for each in term
        if (each.key, each.operator) == (SLICE_KEY, "In")
        for value in each.values
    }
    tolerated = {each.value for each in pod.tolerations if each.key == SLICE_KEY}
    for named in ({pod.selector.get(SLICE_KEY)}, required, {pod.product_slice}, tolerated):
        if len(sizes := named - {None, "", "mixed"}) == 1:
            return sizes.pop()
    return None


def wanted_sizes(pod: PodNeeds) -> dict[str, str | None]:
    """The size of slice behind each GPU resource of the pod; None if the pod names none."""
    return {
        name: name.lower().removeprefix(MIG_PREFIX)
        if name.lower().startswith(MIG_PREFIX)
        else named_slice(pod)
        for name in pod.gpus
    }


def slice_order(size: str | None) -> tuple[int, int]:
    """Order slices by memory, then compute. Any other name counts as a whole GPU."""
    profile = _PROFILE.match(size or "")
    return (int(profile[2]), int(profile[1])) if profile else _WHOLE


def renames(pod: PodNeeds, node: KubernetesNode) -> dict[str, str]:
    """The node's resource for each of the pod's: the same, else one of that size, else the next
    larger, else the largest."""
    offered = node.slices

    def closest(size: str | None) -> str:
        return min(offered, key=lambda resource: _distance(size, offered[resource]))

    sizes = wanted_sizes(pod) if offered else {}
    return {name: name if name in offered else closest(size) for name, size in sizes.items()}


def _distance(wanted: str | None, offered: str) -> tuple[int, ...]:
    has, needs = slice_order(offered), slice_order(wanted)
    if has[0] >= needs[0] and has[1] >= needs[1]:
        return (wanted != offered, *has)
    return (_SMALLER, -has[0], -has[1])


def holds_its_size(pod: PodNeeds, node: KubernetesNode) -> bool:
    """Whether the node has a slice at least as large as each that the pod names."""
    sizes = wanted_sizes(pod)
    return all(
        not sizes[old] or _distance(sizes[old], node.slices[new])[0] < _SMALLER
        for old, new in renames(pod, node).items()
    )


def adapted(pod: PodNeeds, node: KubernetesNode) -> PodNeeds:
    """The pod, once it has made the changes for this node."""
    names = renames(pod, node)
    requests: Counter[str] = Counter()
    for name, amount in pod.requests.items():
        requests[names.get(name, name)] += amount
    tolerations = tuple(Toleration(*taint) for taint in node.taints)
    return replace(pod, requests=requests, tolerations=tolerations, selector={}, affinity=None)


def nearest(pod: PodNeeds, nodes: Iterable[KubernetesNode]) -> KubernetesNode | None:
    """The node that comes closest to the pod's size of slice, and then needs fewest changes."""
    sizes = wanted_sizes(pod)

    def rank(node: KubernetesNode) -> tuple[object, ...]:
        new = renames(pod, node)
        gaps = {name: _distance(sizes[name], node.slices[new[name]]) for name in new}
        misses = sorted((gap for name, gap in gaps.items() if sizes[name]), reverse=True)
        too_large = bool(lacking(node.allocatable, adapted(pod, node)))
        effort = (len(node.untolerated(pod)), len(changes(pod, node)))
        return too_large, misses, effort, sorted(gaps.values())

    return min((node for node in nodes if node.slices or not pod.gpus), key=rank, default=None)


def changes(pod: PodNeeds, node: KubernetesNode) -> list[Change]:
    """Empty if the node admits the pod. The node has GPUs if the pod asks for any."""
    return [*_names(pod, node), *_tolerations(pod, node), *_labels(pod, node), *_size(pod, node)]


def _names(pod: PodNeeds, node: KubernetesNode) -> Iterator[Change]:
    sizes, offered = wanted_sizes(pod), node.slices
    for old, new in renames(pod, node).items():
        if old in offered:
            continue
        fix = f"ask for {new} in place of {old}"
        if sizes[old] and slice_order(offered[new]) < slice_order(sizes[old]):
            fix += f" if {_described(offered[new])} is enough; or add a pool with its size"
        elif offered[new] != sizes[old] and not new.startswith(MIG_PREFIX):
            fix += f"; there it is {_described(offered[new])}"
        problem = f"it asks for {old}, but pool {node.pool} offers {', '.join(offered)}"
        yield Change("resource-name", problem, fix)


def _described(size: str) -> str:
    return "a whole GPU" if size == "whole" else f"a {size} slice"


def _tolerations(pod: PodNeeds, node: KubernetesNode) -> Iterator[Change]:
    for taint in node.untolerated(pod):
        problem = f"it does not tolerate {taint.key}={taint.value}, the taint of pool {node.pool}"
        others = [each.value for each in pod.tolerations if each.key == taint.key and each.value]
        value = f'operator: Equal, value: "{taint.value}"' if taint.value else "operator: Exists"
        toleration = f"{{key: {taint.key}, {value}, effect: {taint.effect}}}"
        fix = f"add the toleration {toleration}"
        if others:
            fix = f"replace its toleration of {', '.join(others)} with {toleration}"
        if taint.key == SLICE_KEY and (size := named_slice(pod)) and not holds_its_size(pod, node):
            fix += f", if less than {_described(size)} is enough"
        yield Change("toleration", problem, fix)


def _labels(pod: PodNeeds, node: KubernetesNode) -> Iterator[Change]:
    for key in node.unselected(pod):
        problem = f"it selects {key}={pod.selector[key]}, which pool {node.pool} lacks"
        fix = f"remove {key} from its nodeSelector, or give the pool that label"
        if key in node.labels:
            fix = f'set its nodeSelector to {{{key}: "{node.labels[key]}"}}'
        yield Change("selector", problem, fix)
    if not node.meets_affinity(pod):
        terms = ([each for each in t if not each.holds(node.labels)] for t in pod.affinity or ())
        unmet = min(terms, key=len, default=[])
        needs = " and ".join(map(str, unmet)) or "an empty term"
        has = ", ".join(f"{r.key}={node.labels[r.key]}" for r in unmet if r.key in node.labels)
        problem = f"its node affinity needs {needs}, which pool {node.pool} does not meet"
        yield Change("selector", problem, f"let it accept {has}" if has else "remove that rule")


def _size(pod: PodNeeds, node: KubernetesNode) -> Iterator[Change]:
    if over := lacking(node.allocatable, adapted(pod, node)):
        most = " and ".join(_amount(name, node.allocatable.get(name, 0)) for name in over)
        problem = f"one pod asks for more than a node of pool {node.pool} has"
        yield Change("pod-too-large", problem, f"ask for at most {most}, or use a larger size")


def _amount(resource: str, amount: int) -> str:
    if resource == "cpu":
        return f"{words.figure(amount / 1000, 3)} CPUs"
    return f"{amount // GIB:,} GiB" if resource == "memory" else f"{amount:,} {resource}"


def shortage(pod: PodNeeds, rooms: Sequence[FreeCapacity]) -> str:
    """What the nodes that admit a pod have run out of."""
    lacks = [lacking(room.free, pod) for room in rooms if room.node.admits(pod)]
    with_slices = [names for names in lacks if not any(map(is_gpu, names))]
    names = sorted({name for names in with_slices or lacks for name in names})
    named = names if with_slices else list(filter(is_gpu, names))
    together = " on one node" if sum(pod.gpus.values()) > 1 else ""
    return " and ".join(named) + together if named else "nodes"
