"""`ndforge plan train`"""

from collections.abc import Iterator
from typing import Annotated, NoReturn

import typer

from ndforge import words
from ndforge.cli.common import JsonOption
from ndforge.cli.plan import model_options as shared
from ndforge.cli.plan.common import (
    ModelOption,
    ParametersOption,
    estimate_mark,
    option,
    planner_arguments,
    show,
)
from ndforge.cli.plan.saving import save_cluster
from ndforge.cli.terminal import table
from ndforge.errors import InputError
from ndforge.plan.models.sources import load_model
from ndforge.plan.training import planner
from ndforge.plan.training.clusters import ClusterOption
from ndforge.plan.training.planner import TrainingPlan

_STACK_FLAGS = ("write_stack", "region", "zone", "ssh_key", "ssh_from", "node_limit")


def train(
    ctx: typer.Context,
    model: ModelOption = None,
    size: shared.Sizes = None,
    nodes: Annotated[str | None, option("N", "Judge this many, not the fewest.")] = None,
    zero: Annotated[str, option("STAGE", "ZeRO 0 to 3; FSDP is 3.")] = "3",
    tensor_parallel: Annotated[str, option("N", "Or auto, for the fewest nodes.")] = "1",
    pipeline: Annotated[str, option("N", "Its stages, or auto.")] = "1",
    sequence: Annotated[str | None, option("TOKENS", "4,096 if not given.")] = None,
    micro_batch: Annotated[str, option("N", "Sequences that a replica runs at once.")] = "1",
    recompute: Annotated[
        bool, typer.Option(help="Recompute activations in the backward pass.")
    ] = True,
    batch_tokens: Annotated[str | None, option("TOKENS", "The global batch of one step.")] = None,
    tokens: Annotated[str | None, option("N", "The run's length, for its time and cost.")] = None,
    deadline: Annotated[str | None, option("TIME", "Add nodes to end in it, such as 30d.")] = None,
    utilisation: Annotated[str, option("SHARE", "Of the GPUs' peak arithmetic.")] = "40%",
    tokens_per_gpu_second: Annotated[str | None, option("N", "A measured speed.")] = None,
    share: Annotated[str, option("SHARE", "Of a step, for the gradients.")] = "30%",
    parameters: ParametersOption = None,
    layers: shared.Layers = None,
    hidden: shared.Hidden = None,
    heads: shared.Heads = None,
    kv_heads: shared.KvHeads = None,
    gpu_memory: shared.GpuMemory = "reported",
    reserve: shared.Reserve = "10%",
    hourly_price: shared.Price = None,
    write_stack: Annotated[str | None, option("NAME", "Save the answer as a new stack.")] = None,
    region: Annotated[str | None, option("REGION", "For the stack.")] = None,
    zone: Annotated[str | None, option("ZONE", "For the stack.")] = None,
    ssh_key: Annotated[str | None, option("FILE", "For the stack: your public key.")] = None,
    ssh_from: Annotated[list[str] | None, option("CIDR", "For the stack; may repeat.")] = None,
    node_limit: Annotated[str | None, option("N", "For the stack, if Azure raised it.")] = None,
    as_json: JsonOption = False,
) -> NoReturn:
    """Size a training cluster, and save it as a stack.

    \b
    ndforge plan train --model llama-3.1-70b --tokens 20B --deadline 14d
    """
    raw = {name: ctx.params[name] for name in shared.RAW_NUMBERS}
    arguments = planner_arguments(ctx, without=("model", *raw, *_STACK_FLAGS))
    plan = planner.train(load_model(model, **raw), **arguments)
    settings = {
        "region": region,
        "zone": zone,
        "sshPublicKey": ssh_key,
        "sshFrom": ",".join(ssh_from or ()),
        "nodeLimit": node_limit,
    }
    if write_stack is None and any(settings.values()):
        raise InputError(
            "a region, zone, key or limit is given, but no stack to put it in",
            fix="add --write-stack NAME, or leave it out",
        )
    saved = None if write_stack is None else save_cluster(write_stack, plan, settings)
    show(plan, _describe, as_json, stack_file=saved)


def _describe(plan: TrainingPlan) -> str:
    mark = estimate_mark(plan, "parameters")
    sections = [
        f"{plan.model}: {mark}{words.large(plan.parameters)} parameters, "
        f"{mark}{words.size(plan.state_bytes)} of weights, gradients and optimizer state"
    ]
    if plan.options and len(plan.options) + len(plan.unfit) > 1:
        sections.append(_sizes(plan))
    if plan.recommended:
        sections += [table(list(_details(plan, plan.recommended, mark))), _stages(plan, mark)]
    return "\n\n".join(sections)


def _bar(cluster: ClusterOption) -> str:
    parts = {"#": cluster.state_bytes_per_gpu, "=": cluster.activation_bytes_per_gpu}
    return shared.bar(cluster.gpu_memory_bytes, cluster.reserve_bytes, parts)


def _sizes(plan: TrainingPlan) -> str:
    timed = bool(plan.options[0].duration_seconds)
    pace = ("TIME", "USD") if timed else ("TOKENS/S", "USD/HOUR")
    rows: list[tuple[object, ...]] = [("  SIZE", "NODES", "DP x TP x PP", *pace, "EACH GPU")]
    for each in plan.options:
        speed = words.duration(each.duration_seconds) if each.duration_seconds else None
        cost = f"~{each.total_usd:,.0f}" if each.total_usd else f"{each.usd_per_hour or 0:,.2f}"
        rows.append(
            (
                f"{'*' if each == plan.recommended else ' '} {shared.short_name(each.size)}",
                f"{each.nodes:,}",
                f"{each.data_parallel} x {each.tensor_parallel} x {each.pipeline}",
                f"~{speed or words.figure(each.tokens_per_second, 0)}",
                cost if each.usd_per_hour else "unknown",
                _bar(each),
            )
        )
    if not plan.unfit:
        return table(rows)
    return f"{table(rows)}\n  {words.counted(len(plan.unfit), 'other size')} cannot run it."


def _details(plan: TrainingPlan, best: ClusterOption, mark: str) -> Iterator[tuple[str, str]]:
    yield "Cluster", f"{best.nodes:,} x {best.size} ({shared.gpus_of(best.size)} each)"
    yield (
        "Layout",
        f"{best.data_parallel:,} data x {best.tensor_parallel} tensor x {best.pipeline} pipeline "
        f"parallel, ZeRO-{plan.zero}",
    )
    if leaner := plan.leaner:
        fewer = words.counted(leaner.nodes)
        yield "", f"--tensor-parallel {leaner.tensor_parallel} needs only {fewer}"
    yield (
        "Each GPU",
        f"{_bar(best)} # state {mark}{words.size(best.state_bytes_per_gpu)}, "
        f"= activations ~{words.size(best.activation_bytes_per_gpu)}, - reserve",
    )
    yield (
        "Quota",
        f"{best.quota_vcpus:,} vCPUs of {best.quota_family or 'its family'}, and the head's",
    )
    yield (
        "Step",
        f"{best.batch_tokens:,} tokens in ~{words.duration(best.step_seconds)}: "
        f"~{words.figure(best.tokens_per_second, 0)} a second",
    )
    if best.duration_seconds:
        yield "Run", f"~{words.duration(best.duration_seconds)}, if nothing interrupts it"
    if best.usd_per_hour:
        total = f", ~{words.dollars(best.total_usd)} in all" if best.total_usd else ""
        yield "Cost", f"{words.dollars(best.usd_per_hour)} an hour{total}"
    for note in plan.implies:
        yield "Note", note


def _stages(plan: TrainingPlan, mark: str) -> str:
    rows: list[tuple[object, ...]] = [("ZERO", "STATE A GPU", "FITS", "FEWEST NODES")]
    for stage in plan.stages:
        state = f"{mark}{words.size(stage.state_bytes_per_gpu)}"
        rows.append(
            (stage.zero, state, "yes" if stage.fits else "no", stage.fewest_nodes or "none")
        )
    return table(rows)
