"""Whether a pod can run on a node, and how many of a workload's pods a set of nodes holds."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ndforge.aks.workloads.objects import Workload
from ndforge.aks.workloads.pods import PodNeeds, Taint, is_gpu
from ndforge.catalogue.mig.aks import SLICE_KEY
from ndforge.plan.rounding import ceil_div
from ndforge.spec.aks_pool import NAME_LABEL, POOL_LABEL

MIG_PREFIX = "nvidia.com/mig-"


@dataclass(frozen=True, kw_only=True, eq=False)
class KubernetesNode:
    """A live node, or any node of a pool that is only planned."""

    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    allocatable: Mapping[str, int]

    @property
    def pool(self) -> str:
        return self.labels.get(POOL_LABEL) or self.labels.get(NAME_LABEL) or self.name

    @property
    def slices(self) -> dict[str, str]:
        """The size behind each of its GPU resources: a profile, or `whole`."""
        unnamed = self.labels.get(SLICE_KEY, "whole")
        return {
            name: name.removeprefix(MIG_PREFIX) if name.startswith(MIG_PREFIX) else unnamed
            for name, amount in self.allocatable.items()
            if amount and is_gpu(name)
        }

    def untolerated(self, pod: PodNeeds) -> list[Taint]:
        return [t for t in self.taints if t.effect != "PreferNoSchedule" and not pod.tolerates(t)]

    def unselected(self, pod: PodNeeds) -> list[str]:
        return [key for key, value in pod.selector.items() if self.labels.get(key) != value]

    def meets_affinity(self, pod: PodNeeds) -> bool:
        if pod.affinity is None:
            return True
        labels = {**self.labels, "metadata.name": self.name}
        return any(all(each.holds(labels) for each in term) for term in pod.affinity)

    def admits(self, pod: PodNeeds) -> bool:
        """Whether the pod could run here if nothing else did."""
        return (
            not lacking(self.allocatable, pod)
            and not self.untolerated(pod)
            and not self.unselected(pod)
            and self.meets_affinity(pod)
        )


def lacking(free: Mapping[str, int], pod: PodNeeds) -> list[str]:
    return [name for name, amount in pod.requests.items() if free.get(name, 0) < amount]


class FreeCapacity:
    """What is still free on a node."""

    def __init__(self, node: KubernetesNode) -> None:
        self.node, self.free = node, Counter(node.allocatable)

    def holds(self, pod: PodNeeds) -> int:
        return max(min(self.free[name] // amount for name, amount in pod.requests.items()), 0)

    def take(self, pod: PodNeeds, times: int = 1) -> None:
        self.free.subtract({name: amount * times for name, amount in pod.requests.items()})


@dataclass(frozen=True)
class PlacedWorkload:
    workload: Workload
    running: Counter[KubernetesNode]
    pending: int

    @property
    def pods(self) -> int:
        return self.running.total() + self.pending

    def nodes_to_add(self, node: KubernetesNode) -> int:
        """How many more such nodes would hold the pending pods."""
        return ceil_div(self.pending, FreeCapacity(node).holds(self.workload.pod))


def place(workloads: Iterable[Workload], rooms: Sequence[FreeCapacity]) -> list[PlacedWorkload]:
    """Place the pods: DaemonSets first, then pods with the fewest nodes to choose from, the
    largest first. The answer keeps the workloads' order."""
    listed = list(workloads)
    nodes = {room.node for room in rooms}
    admitting = [{node for node in nodes if node.admits(each.pod)} for each in listed]

    def turn(index: int) -> tuple[int, ...]:
        pod = listed[index].pod
        size = (sum(pod.gpus.values()), pod.requests.get("cpu", 0), pod.requests.get("memory", 0))
        return (listed[index].count is not None, len(admitting[index]), *(-part for part in size))

    placed = {
        index: _spread(listed[index], [room for room in rooms if room.node in admitting[index]])
        for index in sorted(range(len(listed)), key=turn)
    }
    return [placed[index] for index in range(len(listed))]


def _spread(workload: Workload, rooms: Sequence[FreeCapacity]) -> PlacedWorkload:
    """Like the scheduler, give each pod the emptiest node."""
    pod, everywhere = workload.pod, workload.count is None
    wanted = len(rooms) if workload.count is None else workload.count
    spaces = (min(room.holds(pod), 1) if everywhere else room.holds(pod) for room in rooms)
    emptiest = sorted((-space, index) for index, space in enumerate(spaces) if space)
    shares: Counter[int] = Counter()
    while emptiest and wanted:
        space, index = heapq.heappop(emptiest)
        shares[index] += 1
        wanted -= 1
        if space + 1:
            heapq.heappush(emptiest, (space + 1, index))
    running: Counter[KubernetesNode] = Counter()
    for index, share in shares.items():
        rooms[index].take(pod, share)
        running[rooms[index].node] += share
    return PlacedWorkload(workload, running, wanted)
