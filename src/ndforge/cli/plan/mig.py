"""`ndforge plan mig`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from ndforge import words
from ndforge.catalogue.mig.aks import DEFAULT_MAX_PODS
from ndforge.catalogue.mig.layouts import spell
from ndforge.catalogue.mig.profiles import SLOTS
from ndforge.cli.common import JsonOption
from ndforge.cli.plan.common import option, planner_arguments, show
from ndforge.cli.terminal import table
from ndforge.errors import InputError
from ndforge.plan.partitions import planner
from ndforge.plan.partitions.arguments import read_max_pods
from ndforge.plan.partitions.results import MigPlan, PlannedPool, Slices

if TYPE_CHECKING:
    from ndforge.aks.workloads.verdicts import Judgement, Outcome

_SLOT_WIDTH = 9
_STRATEGIES = {
    "single": "a single-strategy pool for each profile",
    "mixed": "one mixed pool",
    "grouped": "the profiles grouped into pools",
    "largest": "every pod on the largest profile",
}


def mig(
    ctx: typer.Context,
    size: str | None = option("S", "A VM size with A100, H100 or H200 GPUs."),
    layout: list[str] | None = option("P,P", "One GPU's profiles, such as 3g,2g,2x1g."),
    demand: list[str] | None = option("P=N", "Pods that run at once on each profile."),
    workloads: list[str] | None = option(
        "PATH", "Manifests to take the demand from: files, folders or -."
    ),
    stack: str | None = typer.Option(
        None, "--stack", "-s", help="Judge the workloads on this stack's pools."
    ),
    nodes: str | None = option("N", "Judge the layout on this many nodes."),
    strategy: str | None = option(
        "NAME", "single, mixed, grouped or largest, in place of the choice."
    ),
    pod_cpu: list[str] | None = option("N", "A pod's CPU request: 2, 500m or 2,3g=8."),
    pod_memory: list[str] | None = option("SIZE", "A pod's host memory: 16Gi or 16Gi,3g=64Gi."),
    max_pods: str = option("N", "A node's limit of pods.", str(DEFAULT_MAX_PODS)),
    replacing: str | None = option(
        "N", "Nodes in the pool being replaced; by default, as in the plan."
    ),
    gpus: str | None = option("N", "GPUs in a size that the catalogue lacks."),
    host_memory: str | None = option("SIZE", "The memory of such a size."),
    hourly_price: str | None = option("USD", "Your own price of one node."),
    write_stack: str | None = option("NAME", "Save the answer as a new stack."),
    region: str | None = option("REGION", "For the stack."),
    zone: str | None = option("ZONE", "For the stack."),
    as_json: JsonOption = False,
) -> NoReturn:
    """Check a MIG layout, or find the AKS pools that serve a demand on the fewest nodes.

    \b
    ndforge plan mig --size ND96isr_H100_v5 --demand 1g=40 2g=12 3g=10
    """
    pods: dict[str, Any] = {"demand": demand, "pod_cpu": pod_cpu, "pod_memory": pod_memory}
    others = ("workloads", "stack", "max_pods", "write_stack", "region", "zone")
    pools = planner_arguments(ctx, without=(*pods, *others))
    pools["layout"] = layout
    settings = {"region": region, "zone": zone}
    if write_stack is None:
        _refuse(settings, "there is no stack to put it in", "add --write-stack NAME")
    if workloads is None:
        _refuse({"stack": stack}, "there are no workloads to judge", "add --workloads FILE")
    else:
        _refuse(pods, "the workloads say what the pods ask for", "drop --workloads")
    if workloads and stack is not None:
        limit = None if max_pods == str(DEFAULT_MAX_PODS) else max_pods
        unused = pools | {"max_pods": limit, "write_stack": write_stack}
        _refuse(unused, "the stack says what the pools are", "drop --stack")
        show(_judge_on_stack(workloads, stack), _describe_judgement, as_json)
    if size is None:
        raise InputError("--size is needed", fix="give one, such as --size ND96isr_H100_v5")
    if workloads is None:
        plan = planner.mig(**pools, **pods, max_pods=max_pods)
    else:
        from ndforge.aks import workloads as manifests

        plan = manifests.plan(manifests.read(*workloads), **pools, max_pods=max_pods)
    saved = None
    if write_stack is not None:
        from ndforge.cli.plan.saving import save_pools

        saved = save_pools(write_stack, plan, settings, max_pods=read_max_pods(max_pods))
    show(plan, _describe, as_json, stack_file=saved)


def _refuse(flags: Mapping[str, object], reason: str, remedy: str) -> None:
    for name, value in flags.items():
        if value is not None:
            flag = f"--{name.replace('_', '-')}"
            raise InputError(f"{flag} is given, but {reason}", fix=f"{remedy}, or leave {flag} out")


def _judge_on_stack(paths: Sequence[str], stack: str) -> "Judgement":
    from ndforge.aks import workloads
    from ndforge.cli.stacks import open_aks

    spec = open_aks(stack)
    return workloads.judge(workloads.read(*paths), spec.gpu_pools, stack=str(spec.name))


def _describe(plan: MigPlan) -> str:
    blocks = [
        _summary(plan),
        _workloads(getattr(plan, "workloads", ())),
        _slices(plan.slices),
        *map(_pool, plan.pools),
        _alternatives(plan),
    ]
    return "\n\n".join(block for block in blocks if block)


def _describe_judgement(judgement: "Judgement") -> str:
    return f"{_workloads(judgement.workloads)}\n\n{_slices(judgement.slices)}".strip()


def _workloads(outcomes: Sequence["Outcome"]) -> str:
    rows = [
        (
            each.workload,
            f"{each.pods:,}",
            f"{each.pending:,}",
            each.pool or "-",
            ", ".join(f"{n} {name}" for name, n in (each.resources or {}).items()) or "-",
            "{key}={value}".format_map(each.toleration) if each.toleration else "-",
        )
        for each in outcomes
    ]
    heading = ("WORKLOAD", "PODS", "PENDING", "POOL", "MUST ASK FOR", "MUST TOLERATE")
    return table([heading, *rows]) if rows else ""


def _summary(plan: MigPlan) -> str:
    machine = f"{plan.size} ({f'{plan.gpus} x ' if plan.gpus else ''}{plan.gpu})"
    if plan.nodes is None or plan.strategy is None:
        return f"No plan for {machine}\nProfiles: {', '.join(plan.profiles)}"
    how = _STRATEGIES[plan.strategy] if len(plan.pools) > 1 or plan.strategy == "largest" else ""
    family = f" of {plan.quota_family}" if plan.quota_family else ""
    rows = [
        ("Pools", how or f"one {plan.pools[0].strategy}-strategy pool"),
        ("Quota", f"{plan.vcpus:,} vCPUs{family}"),
        ("Peak quota", f"{plan.replacement_peak_vcpus:,} vCPUs while it replaces an old pool"),
    ]
    if plan.usd_per_hour and plan.usd_per_month:
        hour, month = words.dollars(plan.usd_per_hour), words.dollars(plan.usd_per_month)
        rows.append(("Cost", f"~{hour} an hour, ~{month} a month"))
    return f"{words.counted(plan.nodes)} of {machine}\n{table(rows)}"


def _slices(slices: Sequence[Slices]) -> str:
    rows = [
        (
            row.profile,
            *(f"{count:,}" for count in (row.demand, row.offered, row.idle, row.pending)),
            row.resource or "-",
            row.pool or "-",
        )
        for row in slices
    ]
    heading = ("PROFILE", "DEMAND", "OFFERED", "IDLE", "PENDING", "RESOURCE", "POOL")
    return table([heading, *rows]) if rows else ""


def _pool(pool: PlannedPool) -> str:
    limit = f", limited by {pool.limited_by}" if pool.limited_by else ""
    lines = [f"Pool {pool.name}: {pool.strategy}, {words.counted(pool.nodes)}{limit}"]
    lines += _slots(pool)
    lines += [f"each node has {n} {name}" for name, n in (pool.resources or {}).items()]
    lines += [f"nodeSelector: {{{key}: {value}}}" for key, value in pool.node_selector.items()]
    lines.append(f"pods must tolerate {pool.taint}")
    lines += _command(pool.az_flags) if pool.az_flags else ["AKS cannot create this layout."]
    return "\n  ".join(lines)


def _slots(pool: PlannedPool) -> Iterator[str]:
    cells = dict.fromkeys(range(SLOTS), "unused".center(_SLOT_WIDTH - 1))
    for instance in pool.placement:
        for slot in range(instance.start + 1, instance.start + instance.slots):
            del cells[slot]
        cells[instance.start] = instance.profile.center(instance.slots * _SLOT_WIDTH - 1)
    yield "".join(str(slot).ljust(_SLOT_WIDTH) for slot in range(SLOTS)).rstrip()
    yield f"|{'|'.join(cells.values())}|"


def _command(flags: tuple[str, ...]) -> list[str]:
    """Lines break only before a flag."""
    lines = ["az aks nodepool add --resource-group GROUP --cluster-name CLUSTER"]
    for flag in re.split(" (?=--)", " ".join(flags)):
        if len(lines[-1]) + len(flag) < 75:
            lines[-1] += f" {flag}"
        else:
            lines[-1] += " \\"
            lines.append(f"  {flag}")
    return lines


def _alternatives(plan: MigPlan) -> str:
    rows = [("STRATEGY", "NODES", "VCPUS", "AN HOUR", "POOLS (NODES: LAYOUT)")]
    for way in plan.alternatives:
        cost = f"~{words.dollars(way.usd_per_hour)}" if way.usd_per_hour else "-"
        totals = (way.strategy, f"{way.nodes:,}", f"{way.vcpus:,}", cost)
        for pool in way.pools:
            rows.append((*totals, f"{pool.nodes:,}: {spell(pool.layout)}"))
            totals = ("", "", "", "")
    return table(rows) if plan.alternatives else ""
