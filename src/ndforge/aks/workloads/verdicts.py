"""Judge workloads against pools: which pods run, and what the others must change."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ndforge import words
from ndforge.aks.workloads import advice
from ndforge.aks.workloads.nodes import FreeCapacity, KubernetesNode, PlacedWorkload, place
from ndforge.aks.workloads.objects import Manifests, Workload
from ndforge.aks.workloads.planned import planned_node, without_live_needs
from ndforge.aks.workloads.pods import PodNeeds, Taint
from ndforge.catalogue.mig.aks import SLICE_KEY
from ndforge.errors import InputError
from ndforge.plan.answer import Answer
from ndforge.plan.partitions.results import Slices
from ndforge.spec.aks_pool import WHOLE_GPU, Pool
from ndforge_node.findings import Finding, Status

Supply = Mapping[KubernetesNode, int]  # a node of each pool, and how many it has

ASSUMPTIONS = (
    "All workloads run at once, with the replicas in their manifests: no autoscaling, surge of a "
    "rollout or overlap of a CronJob's runs is counted. Slices never merge or substitute.",
    "Pods are placed after the manifests' DaemonSets, largest first, each on the emptiest node. "
    "The scheduler takes them as they come, so pods of unequal size may need more room. Volumes "
    "and priorities are not read.",
)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """One workload's pods. The last three say where it belongs, and what it needs there."""

    workload: str
    pods: int
    running: int
    pending: int
    requests: dict[str, int]  # of one pod's GPUs, as written
    pool: str | None
    resources: dict[str, int] | None
    toleration: dict[str, str] | None


@dataclass(frozen=True, kw_only=True)
class Judgement(Answer):
    workloads: tuple[Outcome, ...]
    slices: tuple[Slices, ...]


def judge(manifests: Manifests, pools: Sequence[Pool], *, stack: str) -> Judgement:
    """Judge the workloads on a stack's pools. `stack` is the name in the nodes' label."""
    require_gpus(manifests)
    supply = {planned_node(pool, pool.name, pool.labels(stack)): pool.nodes for pool in pools}
    return judge_on(manifests, supply)


def require_gpus(manifests: Manifests) -> None:
    if not manifests.findings and not any(each.pod.gpus for each in manifests.workloads):
        raise InputError(
            "no workload in the manifests asks for a GPU",
            fix="a container asks under resources.limits, as in `nvidia.com/gpu: 1`",
        )


def empty_nodes(supply: Supply) -> list[FreeCapacity]:
    return [FreeCapacity(node) for node, count in supply.items() for _ in range(count)]


def judge_on(manifests: Manifests, supply: Supply, *, once_changed: bool = False) -> Judgement:
    """With `once_changed`, pods are placed as they will be after the changes, which only warn."""
    nodes, rooms = list(supply), empty_nodes(supply)
    written = [without_live_needs(each, nodes) for each in manifests.workloads]
    homes = [_home(each.pod, nodes, once_changed) for each in written]
    running = [
        replace(each, pod=advice.adapted(each.pod, home)) if once_changed and home else each
        for each, home in zip(written, homes, strict=True)
    ]
    findings, outcomes = list(manifests.findings), []
    demand: Counter[tuple[KubernetesNode | None, str]] = Counter()
    for workload, home, placed in zip(written, homes, place(running, rooms), strict=True):
        if not workload.pod.gpus:
            continue
        outcomes.append(_outcome(workload, home, placed))
        findings += _findings(workload, home, placed, supply, rooms, once_changed)
        if home and advice.holds_its_size(workload.pod, home):
            for name, amount in advice.adapted(workload.pod, home).gpus.items():
                demand[home, name] += amount * placed.pending
        else:
            for name, size in advice.wanted_sizes(workload.pod).items():
                demand[None, size or name] += workload.pod.gpus[name] * placed.pending
    if outcomes and not any(each.status is Status.FAIL for each in findings):
        pods = words.counted(sum(each.pods for each in outcomes), "pod")
        message = f"none is pending on {words.counted(len(rooms))}"
        if once_changed and any(each.status is Status.WARN for each in findings):
            message += ", once changed"
        findings.append(Finding("mig-demand", Status.PASS, pods, message))
    return Judgement(
        workloads=tuple(outcomes),
        slices=tuple(_slices(supply, rooms, demand)),
        findings=tuple(findings),
        assumptions=ASSUMPTIONS,
    )


def _home(
    pod: PodNeeds, nodes: Sequence[KubernetesNode], any_will_do: bool
) -> KubernetesNode | None:
    """The pool that admits the pod, or else the one that it is nearest to."""
    if not pod.gpus:
        return None
    admitting = [] if any_will_do else [node for node in nodes if node.admits(pod)]
    return advice.nearest(pod, admitting or nodes)


def _outcome(workload: Workload, home: KubernetesNode | None, placed: PlacedWorkload) -> Outcome:
    taint = home.taints[0]._asdict() | {"operator": "Equal"} if home else None
    return Outcome(
        workload=str(workload.name),
        pods=placed.pods,
        running=placed.running.total(),
        pending=placed.pending,
        requests=workload.pod.gpus,
        pool=home.pool if home else None,
        resources=advice.adapted(workload.pod, home).gpus if home else None,
        toleration=taint,
    )


def _findings(
    workload: Workload,
    home: KubernetesNode | None,
    placed: PlacedWorkload,
    supply: Supply,
    rooms: Sequence[FreeCapacity],
    once_changed: bool,
) -> Iterator[Finding]:
    subject, pod = str(workload.name), workload.pod
    if home is None:
        yield Finding("mig-resource-name", Status.FAIL, subject, "no pool has GPUs", "add a pool")
        return
    status = Status.WARN if once_changed else Status.FAIL
    for change in advice.changes(pod, home):
        yield Finding(f"mig-{change.topic}", status, subject, change.problem, change.fix)
    if placed.pending and home.admits(placed.workload.pod):
        yield _pending(placed, home, rooms)
    yield from _any_slice(workload, home, list(supply))
    if pod.unjudged:
        message = f"its {', '.join(pod.unjudged)} could not be judged, and may keep it pending"
        fix = "check that against the nodes; the rest was judged without it"
        yield Finding("mig-unjudged", Status.UNKNOWN, subject, message, fix)


def _pending(
    placed: PlacedWorkload, home: KubernetesNode, rooms: Sequence[FreeCapacity]
) -> Finding:
    pod = placed.workload.pod
    lack = advice.shortage(pod, rooms)
    message = f"{placed.pending:,} of {placed.pods:,} pods stay pending for lack of {lack}"
    fix = f"add {words.counted(placed.nodes_to_add(home))} to pool {home.pool}"
    if placed.workload.count is None:
        fix = "another DaemonSet takes the room on each node: remove one, or ask for less"
    idle: Counter[tuple[KubernetesNode, str]] = Counter()
    for room in rooms:
        for name in room.node.slices:
            if name not in pod.gpus or not room.node.admits(pod):
                idle[room.node, name] += room.free[name]
    if idle := +idle:
        listed = (f"{n:,} {node.slices[name]} in {node.pool}" for (node, name), n in idle.items())
        message += f", while others are idle: {', '.join(listed)}"
        fix += _or_move(pod, home, list(idle))
    return Finding("mig-pending", Status.FAIL, str(placed.workload.name), message, fix)


def _or_move(
    pod: PodNeeds, home: KubernetesNode, idle: Sequence[tuple[KubernetesNode, str]]
) -> str:
    """Only slices that are at least as large are worth naming."""
    size = max(advice.slice_order(home.slices[name]) for name in pod.gpus)
    large = [(node, name) for node, name in idle if advice.slice_order(node.slices[name]) >= size]
    if not large:
        return ", or change the layout: the idle slices are smaller"
    node, name = min(large, key=lambda each: advice.slice_order(each[0].slices[each[1]]))
    tolerating = "".join(f", tolerating {t.key}={t.value}" for t in node.untolerated(pod))
    return f", or have some pods ask for {name} in {node.pool}{tolerating}"


def _any_slice(
    workload: Workload, home: KubernetesNode, nodes: Sequence[KubernetesNode]
) -> Iterator[Finding]:
    """`nvidia.com/gpu` is any size of slice, so something else must narrow it to one."""
    pod, resource = workload.pod, WHOLE_GPU["nvidia"]
    if resource not in pod.gpus or resource not in home.slices or SLICE_KEY in pod.selector:
        return
    sizes = sorted({node.slices[resource] for node in nodes if node.admits(pod)})
    tolerated = {each.value for each in pod.tolerations if each.key == SLICE_KEY} - {"mixed"}
    loose = len(tolerated) > 1 or pod.tolerates(Taint(SLICE_KEY, "any", "NoSchedule"))
    if len(sizes) > 1:
        message = f"its {resource} may be any of {', '.join(sizes)}"
    elif loose and not pod.selector and pod.affinity is None:
        message = "it tolerates several sizes of slice and selects none, so a new pool may take it"
    else:
        return
    fix = f'add the nodeSelector {{{SLICE_KEY}: "{home.slices[resource]}"}}, or the size it needs'
    yield Finding("mig-any-slice", Status.WARN, str(workload.name), message, fix)


def _slices(
    supply: Supply,
    rooms: Sequence[FreeCapacity],
    pending: Mapping[tuple[KubernetesNode | None, str], int],
) -> Iterator[Slices]:
    for node, count in supply.items():
        for name, size in sorted(node.slices.items(), key=lambda each: advice.slice_order(each[1])):
            offered, waiting = node.allocatable[name] * count, pending.get((node, name), 0)
            idle = sum(room.free[name] for room in rooms if room.node is node)
            yield Slices(
                profile=size,
                pool=node.pool,
                resource=name,
                demand=offered - idle + waiting,
                offered=offered,
                idle=idle,
                pending=waiting,
            )
    for (home, size), waiting in pending.items():
        if home is None and waiting:
            yield Slices(profile=size, demand=waiting, pending=waiting)
