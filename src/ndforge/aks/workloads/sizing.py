"""Plan MIG pools for workloads: their slices are the planner's demand."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ndforge.aks.workloads import advice
from ndforge.aks.workloads.nodes import KubernetesNode, place
from ndforge.aks.workloads.objects import Manifests, Workload
from ndforge.aks.workloads.planned import planned_node, without_live_needs
from ndforge.aks.workloads.verdicts import Outcome, empty_nodes, judge_on, require_gpus
from ndforge.catalogue.mig import aks
from ndforge.catalogue.mig.aks import MOST_CLUSTER_NODES, SLICE_KEY
from ndforge.catalogue.mig.layouts import uniform
from ndforge.catalogue.mig.profiles import Gpu, Profile
from ndforge.catalogue.units import MIB
from ndforge.errors import InputError
from ndforge.plan.partitions import arguments
from ndforge.plan.partitions.choice import SizedPool
from ndforge.plan.partitions.planner import empty_plan, mig
from ndforge.plan.partitions.pools import PoolHardware
from ndforge.plan.partitions.results import MigPlan
from ndforge.spec.aks_pool import WHOLE_GPU, Pool
from ndforge_node.findings import Finding, Status

_MOST_SLICES = 100_000


@dataclass(frozen=True, kw_only=True)
class WorkloadPlan(MigPlan):
    workloads: tuple[Outcome, ...] = ()


def plan(
    manifests: Manifests, *, size: str, layout: str | Iterable[str] | None = None, **options: Any
) -> WorkloadPlan:
    """Find the pools for the workloads; or with a `layout`, judge them on it as they are written.

    `options` are those of `ndforge.plan.mig`, less the demand and the pods' requests.
    """
    require_gpus(manifests)
    host = _hardware(size, options)
    refusals = [_refusal(each, host) for each in manifests.workloads]
    served = [each for each, no in zip(manifests.workloads, refusals, strict=True) if not no]
    demand = _demand(served, host.size.gpu)
    if layout is None:
        manifests = Manifests(tuple(served), (*manifests.findings, *filter(None, refusals)))
        if not demand:
            empty = WorkloadPlan(**vars(empty_plan(host, (), one_slice_each=False)))
            assumptions = ("Only pods that name a size of slice are planned for.",)
            return replace(
                empty, findings=manifests.findings, assumptions=assumptions, estimates=()
            )
    ask = partial(mig, size=size, layout=layout, grow=partial(_grown, host, served), **demand)
    pools = ask(**options)
    if not pools.pools:
        return replace(WorkloadPlan(**vars(pools)), findings=(*pools.findings, *manifests.findings))
    if layout is not None and options.get("nodes") is None:
        [(node, least)] = _supply(host, pools).items()
        fitting = _residents(manifests.workloads, [node])[node]
        options["nodes"] = min(_fewest(node, fitting, least), MOST_CLUSTER_NODES)
        pools = ask(**options)
    verdict = judge_on(manifests, _supply(host, pools), once_changed=layout is None)
    return replace(
        WorkloadPlan(**vars(pools)),
        workloads=verdict.workloads,
        slices=verdict.slices,
        findings=(*pools.findings, *verdict.findings),
        assumptions=(*verdict.assumptions, *pools.assumptions),
    )


def _hardware(name: str, options: dict[str, Any]) -> PoolHardware:
    size = arguments.read_size(name)
    size = arguments.with_overrides(size, options.get("gpus"), options.get("host_memory"), None)
    max_pods = arguments.read_max_pods(options.get("max_pods", aks.DEFAULT_MAX_PODS))
    return PoolHardware(size, max_pods, arguments.node_for(size, max_pods, ()))


def _node_of(host: PoolHardware, sized: SizedPool) -> KubernetesNode:
    name = aks.pool_name(sized.layout, sized.strategy)
    pool = Pool(
        key=name,
        size=host.size.name,
        nodes=sized.nodes,
        gpus=host.size.gpus or 0,
        vcpus=host.size.vcpus,
        memory_bytes=host.size.memory_bytes,
        kind=sized.strategy,
        layout=sized.layout,
        max_pods=host.max_pods,
    )
    return planned_node(pool, name, {SLICE_KEY: aks.slice_label(sized.layout, sized.strategy)})


def _supply(host: PoolHardware, planned: MigPlan) -> dict[KubernetesNode, int]:
    supply = {}
    for pool in planned.pools:
        layout = arguments.read_layout(host.size.gpu, pool.layout)
        supply[_node_of(host, SizedPool(layout, pool.strategy, pool.nodes))] = pool.nodes
    return supply


def _profiles(workload: Workload, gpu: Gpu) -> Counter[Profile]:
    """One pod's slices."""
    slices: Counter[Profile] = Counter()
    for name, size in advice.wanted_sizes(workload.pod).items():
        slices[gpu.profile(size or name)] += workload.pod.gpus[name]
    return slices


def _refusal(workload: Workload, host: PoolHardware) -> Finding | None:
    """Why no MIG pool of this size can be planned for it."""
    subject, sizes = str(workload.name), advice.wanted_sizes(workload.pod)
    for name, size in sizes.items():
        if size == "whole" or name == WHOLE_GPU["amd"]:
            message = "it takes whole GPUs, so it is left out of the plan"
            fix = "give it a pool without MIG"
            return Finding("mig-whole-gpu", Status.WARN, subject, message, fix)
        if size is None and name == WHOLE_GPU["nvidia"]:
            message = f"it asks for {name} and names no size of slice, so it is not counted"
            example = f"{SLICE_KEY}={host.size.gpu.profiles[0].name}"
            fix = f"have it tolerate {example}, or another profile, or `whole` for a whole GPU"
            return Finding("mig-uncounted", Status.UNKNOWN, subject, message, fix)
        try:
            host.size.gpu.profile(size or name)
        except InputError as error:
            message = f"it asks for {size or name}, but {error.cause}"
            fix = " ".join(error.fix.split())
            return Finding("mig-resource-name", Status.FAIL, subject, message, fix)
    for profile, count in _profiles(workload, host.size.gpu).items():
        node = _node_of(host, SizedPool(uniform(profile), "single", 1))
        pod = without_live_needs(workload, [node]).pod
        on_host = {name: n for name, n in pod.requests.items() if name not in pod.gpus}
        alone = replace(pod, requests=on_host | {WHOLE_GPU["nvidia"]: count})
        for change in advice.changes(advice.adapted(alone, node), node):
            message = "one pod asks for more than a node has"
            return Finding("mig-pod-too-large", Status.FAIL, subject, message, change.fix)
    return None


def _demand(workloads: Sequence[Workload], gpu: Gpu) -> dict[str, Any]:
    """Slices by profile, with their mean share of the host: a floor for `_grown` to build on."""
    slices: Counter[str] = Counter()
    cpu: Counter[str] = Counter()
    memory: Counter[str] = Counter()
    for each in workloads:
        profiles = _profiles(each, gpu)
        for profile, per_pod in profiles.items():
            taken = per_pod * (each.count or 0)
            slices[profile.name] += taken
            for total, name in ((cpu, "cpu"), (memory, "memory")):
                total[profile.name] += each.pod.requests.get(name, 0) // profiles.total() * taken
    if slices.total() > _MOST_SLICES:
        raise InputError(
            f"the workloads ask for {slices.total():,} slices, over the limit of {_MOST_SLICES:,}",
            fix="check their replicas and parallelism",
        )
    # A DaemonSet needs a pool too, and so does what is scaled to zero.
    slices |= Counter(slices.keys())
    if not slices:
        return {}
    return {
        "demand": slices,
        "pod_cpu": {name: f"{cpu[name] // n}m" for name, n in slices.items()},
        "pod_memory": {name: memory[name] // n // MIB * MIB for name, n in slices.items()},
    }


def _grown(
    host: PoolHardware, workloads: Sequence[Workload], pools: Sequence[SizedPool]
) -> list[SizedPool] | None:
    """Add nodes until the real pods fit; None if these pools can never hold them.

    The planner counts single slices of mean size, but a pod's slices must share a node.
    """
    nodes = [_node_of(host, pool) for pool in pools]
    residents = _residents(workloads, nodes)
    split = len(pools) > 1 and not all(
        any(set(_profiles(each, host.size.gpu)) <= set(pool.layout) for pool in pools)
        for each in workloads
    )
    if split or residents[None]:
        return None
    return [
        replace(pool, nodes=_fewest(node, residents[node], pool.nodes))
        for node, pool in zip(nodes, pools, strict=True)
    ]


def _residents(
    workloads: Sequence[Workload], nodes: Sequence[KubernetesNode]
) -> dict[KubernetesNode | None, list[Workload]]:
    """Each workload, changed to suit its pool. Under None are those that no pool serves."""
    residents: dict[KubernetesNode | None, list[Workload]] = {node: [] for node in (*nodes, None)}
    for written in workloads:
        each = without_live_needs(written, nodes)
        if not each.pod.gpus:
            for node in nodes:
                residents[node].append(each)
            continue
        home = advice.nearest(each.pod, nodes)
        pod = advice.adapted(each.pod, home) if home else each.pod
        serves = home and home.admits(pod) and advice.holds_its_size(each.pod, home)
        residents[home if serves else None].append(replace(each, pod=pod))
    return residents


def _fewest(node: KubernetesNode, workloads: Sequence[Workload], least: int) -> int:
    def enough(count: int) -> bool:
        placed = place(workloads, empty_nodes({node: count}))
        return not any(each.pending for each in placed if each.workload.count is not None)

    most = least
    while most <= MOST_CLUSTER_NODES:
        if enough(most):
            return least + bisect_left(range(least, most), True, key=enough)
        most *= 2
    return least  # No cluster is large enough, and the verdict says what stays pending.
