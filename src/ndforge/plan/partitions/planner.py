"""`mig`: judge a layout, or find the pools for a demand."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ndforge.catalogue.mig import aks, layouts
from ndforge.catalogue.mig.layouts import Layout
from ndforge.errors import ArgumentError, InputError
from ndforge.plan import amounts
from ndforge.plan.amounts import HOURS_A_MONTH, Amount
from ndforge.plan.partitions import arguments, choice, verdicts
from ndforge.plan.partitions.arguments import PerProfile
from ndforge.plan.partitions.choice import SizedPool
from ndforge.plan.partitions.packing import NodeCapacity, PodGroup
from ndforge.plan.partitions.pools import PoolHardware
from ndforge.plan.partitions.results import MigPlan
from ndforge_node.findings import Finding

# Grows pools until they hold the pods behind a demand; None if no number of nodes would.
Grow = Callable[[Sequence[SizedPool]], list[SizedPool] | None]


def mig(
    *,
    size: str,
    layout: str | Iterable[str] | None = None,
    demand: PerProfile | None = None,
    nodes: Amount | None = None,
    strategy: str | None = None,
    pod_cpu: PerProfile | None = None,
    pod_memory: PerProfile | None = None,
    max_pods: Amount = aks.DEFAULT_MAX_PODS,
    replacing: Amount | None = None,
    gpus: Amount | None = None,
    host_memory: Amount | None = None,
    hourly_price: Amount | None = None,
    grow: Grow | None = None,
) -> MigPlan:
    """Check one GPU's `layout`, plan pools for a `demand` of pods per profile, or judge both.

    `demand`, `pod_cpu` and `pod_memory` take `{"1g": 40, "2g": 12}` or `"1g=40,2g=12"`. The last
    two also take one value for all pods. `replacing` is the number of nodes in the old pool.
    `grow` is for `ndforge.aks.workloads`, whose pods may take several slices each.
    """
    vm = arguments.read_size(size)
    if layout is None and demand is None:
        fix = "give --layout 3g,2g,1g,1g or --demand 1g=40,2g=12, or both"
        raise InputError("there is no layout to check and no demand to plan for", fix=fix)
    if layout is None and nodes is not None:
        problem = "it judges a layout, and none is given"
        raise ArgumentError("nodes", nodes, problem, fix="give a layout, or leave it out")
    for name, given in (("pod_cpu", pod_cpu), ("pod_memory", pod_memory)):
        if demand is None and given is not None:
            raise ArgumentError(name, "given", "there are no pods", fix="give a demand too")
    strategy = _read_strategy(strategy, has_layout=layout is not None)
    asked = None if layout is None else arguments.read_layout(vm.gpu, layout)
    pods = () if demand is None else arguments.read_demand(vm.gpu, demand, pod_cpu, pod_memory)
    fixed = amounts.count.optional("nodes", nodes, most=aks.MOST_CLUSTER_NODES)
    old = amounts.count.optional("replacing", replacing, most=aks.MOST_CLUSTER_NODES, zero=True)
    limit = arguments.read_max_pods(max_pods)
    vm = arguments.with_overrides(vm, gpus, host_memory, hourly_price)
    node = arguments.node_for(vm, limit, pods) if pods else None
    hardware = PoolHardware(vm, limit, node)

    plan = empty_plan(hardware, pods, one_slice_each=grow is None)
    if node and (too_large := list(verdicts.pods_fit_a_node(node, pods))):
        return _with_findings(plan, too_large)
    found = by_slices = choice.options(vm.gpu, node, pods) if node else {}
    if grow:
        found = {way: grown for way in found if (grown := grow(found[way]))}
    compared = (hardware.alternative(*way) for way in choice.worth_comparing(found))
    plan = replace(plan, alternatives=tuple(compared))

    if asked is None:
        strategy = strategy or choice.recommend(found or by_slices)
        if strategy not in found:
            refusal = verdicts.no_such_plan(strategy, found, split=strategy in by_slices)
            return _with_findings(plan, [refusal])
        pools = found[strategy]
    elif layouts.place(asked) is None:
        nearest = layouts.nearest(asked, [*aks.offered(vm.gpu), *asked])
        plan = replace(plan, nearest_layouts=tuple(tuple(p.name for p in n) for n in nearest))
        return _with_findings(plan, [verdicts.invalid_layout(asked, nearest)])
    else:
        pools = [_given_pool(asked, strategy, fixed, node, pods)]
        strategy = pools[0].strategy
        plan = _with_findings(plan, verdicts.valid_layout(vm.gpu, pools[0]))

    plan = _with_pools(plan, hardware, strategy, pools, old)
    if grow:
        plan = _with_findings(plan, verdicts.fewer_nodes(pools, found))
    elif node:
        plan = _with_findings(plan, verdicts.demand_is_met(node, pools, plan.slices, found))
    return _with_findings(plan, verdicts.aks_can_build(vm.gpu, pools))


def _read_strategy(given: str | None, *, has_layout: bool) -> str | None:
    allowed = choice.STRATEGIES[:2] if has_layout else choice.STRATEGIES
    strategy = None if given is None else given.strip().lower()
    if strategy is not None and strategy not in allowed:
        problem = f"{'a layout has' if has_layout else 'there is'} no such strategy"
        raise ArgumentError("strategy", given, problem, fix=f"choose from {', '.join(allowed)}")
    return strategy


def _given_pool(
    layout: Layout,
    strategy: str | None,
    nodes: int | None,
    node: NodeCapacity | None,
    pods: tuple[PodGroup, ...],
) -> SizedPool:
    if strategy == "single":
        if len(set(layout)) > 1:
            problem = "such a pool has one profile, and the layout has several"
            raise ArgumentError("strategy", strategy, problem, fix="use mixed")
        layout = layouts.uniform(layout[0])
    nodes = nodes or (choice.fewest_nodes(node, layout, pods) if node else 1)
    kind = "mixed" if strategy == "mixed" else aks.strategy_for(layout)
    return SizedPool(layout, kind, nodes, pods)


def empty_plan(
    hardware: PoolHardware, pods: Sequence[PodGroup], *, one_slice_each: bool
) -> MigPlan:
    size = hardware.size
    notes = verdicts.pod_assumptions(hardware, pods, one_slice_each=one_slice_each)
    estimates = ["usd_per_hour", "usd_per_month"] if size.usd_per_hour else []
    if len({(each.millicores, each.memory_bytes) for each in pods}) > 1:
        estimates += ["nodes", "vcpus", "pending"]  # Unequal pods may pack better or worse.
    return MigPlan(
        size=size.name,
        gpu=size.gpu.name,
        gpus=size.gpus,
        profiles=tuple(profile.name for profile in size.gpu.profiles),
        quota_family=size.family,
        findings=tuple(verdicts.size_is_listed(size)),
        assumptions=(verdicts.PLACEMENT_ASSUMPTION, *notes),
        estimates=tuple(estimates),
    )


def _with_pools(
    plan: MigPlan,
    hardware: PoolHardware,
    strategy: str,
    pools: Sequence[SizedPool],
    old: int | None,
) -> MigPlan:
    chosen = hardware.alternative(strategy, pools)
    replaced = chosen.nodes if old is None else old
    return replace(
        plan,
        strategy=strategy,
        nodes=chosen.nodes,
        vcpus=chosen.vcpus,
        replacement_peak_vcpus=chosen.vcpus + replaced * hardware.size.vcpus,
        usd_per_hour=chosen.usd_per_hour,
        usd_per_month=hardware.usd(chosen.nodes, HOURS_A_MONTH),
        pools=chosen.pools,
        slices=tuple(row for pool in pools for row in hardware.slices(pool)),
        assumptions=(*plan.assumptions, *verdicts.pool_assumptions(hardware, pools, replaced)),
    )


def _with_findings(plan: MigPlan, findings: Iterable[Finding]) -> MigPlan:
    return replace(plan, findings=(*plan.findings, *findings))
