"""`ndforge plan serve`"""

from collections.abc import Iterator
from itertools import groupby
from typing import NoReturn

import typer

from ndforge import words
from ndforge.catalogue import lookup
from ndforge.catalogue.units import GB
from ndforge.cli.common import JsonOption
from ndforge.cli.plan import model_options as shared
from ndforge.cli.plan.common import estimate_mark, option, planner_arguments, show
from ndforge.cli.terminal import table
from ndforge.errors import ArgumentError
from ndforge.plan import amounts
from ndforge.plan.models.model import BYTES_PER_VALUE, precision_named
from ndforge.plan.models.sources import load_model
from ndforge.plan.serving import planner
from ndforge.plan.serving.planner import ServingPlan
from ndforge.plan.serving.replicas import SizeOption

_LEGEND = (
    "TP: GPUs a replica. KV GB: a replica's room for its cache. SEQS: sequences that "
    "this holds. PER VM: replicas.\n"
    "Each GPU: # weights, = KV cache in use, . free, - reserve, > does not fit."
)


def serve(
    ctx: typer.Context,
    model: str | None = shared.MODEL,
    context: str | None = option("TOKENS", "The longest; the model's own if not given."),
    sequences: str = option("N", "Served at once, by all replicas together.", "1"),
    per_replica: str = option("N", "The fewest that one replica must hold.", "1"),
    precision: str | None = option("P", "Only 16-bit, fp8 or 4-bit weights."),
    kv_precision: str = option("P", "That of the KV cache.", "16-bit"),
    size: list[str] | None = shared.SIZES,
    tensor_parallel: str = option("N", "The GPUs of one replica.", "auto"),
    parameters: str | None = shared.PARAMETERS,
    weights: str | None = option("SIZE", "Their size, at --precision."),
    layers: str | None = shared.LAYERS,
    hidden: str | None = shared.HIDDEN,
    heads: str | None = shared.HEADS,
    kv_heads: str | None = shared.KV_HEADS,
    head_dim: str | None = shared.HEAD_DIM,
    gpu_memory: str = shared.GPU_MEMORY,
    reserve: str = shared.RESERVE,
    hourly_price: str | None = shared.PRICE,
    as_json: JsonOption = False,
) -> NoReturn:
    """Compare sizes for serving a model.

    \b
    ndforge plan serve --model llama-3.1-70b --context 32k --sequences 200
    """
    raw = {name: ctx.params[name] for name in (*shared.RAW_NUMBERS, "head_dim")}
    arguments = planner_arguments(ctx, without=("model", "weights", *raw))
    if weights is None:
        found = load_model(model, **raw)
    else:
        stored, named = _size(weights), precision and precision_named("precision", precision)
        if model is None and parameters is None:
            raw["parameters"] = round(stored / BYTES_PER_VALUE[named or "16-bit"])
        found = load_model(model, **raw).with_weights(stored, named)
    show(planner.serve(found, **arguments), _describe, as_json)


def _size(weights: str) -> int:
    size = amounts.size("weights", weights, most="50TB")
    if size < GB // 1000:
        raise ArgumentError("weights", weights, "no model is that small", fix="add a unit: 140GB")
    return size


def _describe(plan: ServingPlan) -> str:
    if plan.parameters is None or not plan.options:
        return ""
    count, cache = (estimate_mark(plan, key) for key in ("parameters", "kv_bytes_per_token"))
    sections = [
        f"{plan.model}: {count}{words.large(plan.parameters)} parameters, {plan.kind}\n"
        f"KV cache: {cache}{plan.kv_bytes_per_token:,} bytes a token, "
        f"{cache}{words.size(plan.kv_bytes_per_sequence)} a sequence of {plan.context_tokens:,}"
    ]
    own_first = sorted(plan.options, key=lambda each: each.precision != plan.precision)
    for precision, group in groupby(own_first, lambda each: each.precision):
        options = list(group)
        heading = f"{precision} weights: {count}{words.size(options[0].weights_bytes)}"
        sections.append(f"{heading}\n{_table(plan, options)}")
    sections.append(_LEGEND)
    if plan.recommended:
        sections.insert(0, "\n".join(_recommendation(plan, plan.recommended)))
    return "\n\n".join(sections)


def _table(plan: ServingPlan, options: list[SizeOption]) -> str:
    mark = "" if plan.exact else "~"
    rows: list[tuple[object, ...]] = [
        ("  SIZE", "TP", "KV GB", "SEQS", "PER VM", "VMS", "USD/HOUR", "EACH GPU")
    ]
    for each in options:
        name = f"{'*' if each == plan.recommended else ' '} {shared.short_name(each.size)}"
        split = each.split
        if split is None:
            rows.append((name, *"------", "too few GPUs"))
            continue
        price = f"{mark}{each.usd_per_hour:,.2f}" if each.usd_per_hour else "unknown"
        parts = {"#": split.weights_bytes_per_gpu, "=": split.kv_bytes_per_gpu}
        rows.append(
            (
                name,
                split.tensor_parallel,
                f"{mark}{split.kv_room_bytes / GB:,.1f}",
                f"{mark}{split.sequences_per_replica:,}",
                f"{split.replicas_per_vm:g}",
                f"{mark}{split.vms:,}" if each.fits else "-",
                price if each.fits else "-",
                shared.bar(each.gpu_memory_bytes, each.reserve_bytes, parts),
            )
        )
    return table(rows)


def _recommendation(plan: ServingPlan, best: SizeOption) -> Iterator[str]:
    assert best.split and best.split.replicas
    mark = "" if plan.exact else "~"
    yield f"* Recommended: {mark}{best.split.vms:,} x {best.size} ({lookup(best.size).gpu_summary})"
    yield (
        f"  {words.counted(best.split.replicas, 'replica')} in {best.precision}, on "
        f"{words.counted(best.split.tensor_parallel, 'GPU')} each, for "
        f"{words.counted(plan.sequences, 'sequence')} at once"
    )
    cost = "no list price"
    if best.usd_per_hour and best.usd_per_month:
        hour, month = words.dollars(best.usd_per_hour), words.dollars(best.usd_per_month)
        cost = f"{mark}{hour} an hour, {mark}{month} a month"
    yield f"  {cost}; quota for {mark}{best.vcpus:,} vCPUs"
    others = [
        f"TP {split.tensor_parallel}: {words.counted(split.vms, 'VM')}"
        for split in best.splits
        if split.vms and split != best.split
    ]
    if others:
        yield f"  Other splits: {', '.join(others)}"
    for note in plan.implies:
        yield f"  Note that {note}."
