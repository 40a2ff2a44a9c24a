"""`ndforge plan serve`"""

from collections.abc import Iterator
from itertools import groupby
from typing import Annotated, NoReturn

from ndforge import words
from ndforge.catalogue.units import GB
from ndforge.cli.plan import model_options as shared
from ndforge.cli.plan.common import (
    JsonOption,
    ModelOption,
    ParametersOption,
    naming_flags,
    show,
)
from ndforge.cli.plan.flags import Flag
from ndforge.cli.terminal import table
from ndforge.plan import amounts, serving
from ndforge.plan.amounts import AmountError
from ndforge.plan.models import BYTES_PER_VALUE, load_model, precision_named
from ndforge.plan.serving import Option, ServingPlan

_LEGEND = (
    "TP: GPUs a replica. KV GB: a replica's room for its cache. SEQS: sequences that this holds.\n"
    "Each GPU: # weights, = KV cache in use, . free, - reserve, > does not fit."
)


def serve(
    model: ModelOption = None,
    context: Annotated[
        str | None, Flag("TOKENS", "The longest; the model's own if not given.")
    ] = None,
    sequences: Annotated[str, Flag("N", "Served at once, by all replicas together.")] = "1",
    per_replica: Annotated[str, Flag("N", "The fewest that one replica must hold.")] = "1",
    precision: Annotated[str | None, Flag("P", "Only 16-bit, fp8 or 4-bit weights.")] = None,
    kv_precision: Annotated[str, Flag("P", "That of the KV cache.")] = "16-bit",
    size: shared.Sizes = None,
    tensor_parallel: Annotated[str, Flag("N", "The GPUs of one replica.")] = "auto",
    parameters: ParametersOption = None,
    weights: Annotated[str | None, Flag("SIZE", "In place of a model, at --precision.")] = None,
    layers: shared.Layers = None,
    hidden: shared.Hidden = None,
    heads: shared.Heads = None,
    kv_heads: shared.KvHeads = None,
    head_dim: shared.HeadDim = None,
    gpu_memory: shared.GpuMemory = "reported",
    reserve: shared.Reserve = "10%",
    hourly_price: shared.Price = None,
    as_json: JsonOption = False,
) -> NoReturn:
    """Compare sizes for serving a model.

    For example: ndforge plan serve --model llama-3.1-70b --context 32k --sequences 200
    """
    with naming_flags():
        found = load_model(
            model,
            parameters=parameters
            if weights is None
            else _counted(weights, precision, model or parameters),
            layers=layers,
            hidden=hidden,
            heads=heads,
            kv_heads=kv_heads,
            head_dim=head_dim,
        )
        plan = serving.serve(
            found,
            context=context,
            sequences=sequences,
            per_replica=per_replica,
            precision=precision,
            kv_precision=kv_precision,
            size=size,
            tensor_parallel=tensor_parallel,
            gpu_memory=gpu_memory,
            reserve=reserve,
            hourly_price=hourly_price,
        )
    show(plan, _describe, as_json)


def _counted(weights: str, precision: str | None, model: str | None) -> int:
    if model is not None:
        fix = "leave it out, and say how the weights are stored with --precision"
        raise AmountError("weights", weights, "the model's parameters settle that", fix=fix)
    size = amounts.size("weights", weights, most="50TB")
    if size < GB // 1000:
        raise AmountError("weights", weights, "no model is that small", fix="add a unit: 140GB")
    return round(size / BYTES_PER_VALUE[precision_named("precision", precision or "16-bit")])


def _describe(plan: ServingPlan) -> str:
    count, cache = ("~" * (key in plan.estimates) for key in ("parameters", "kv_bytes_per_token"))
    sections = [
        f"{plan.model}: {count}{words.large(plan.parameters)} parameters, {plan.kind}\n"
        f"KV cache: {cache}{plan.kv_bytes_per_token:,} bytes a token, "
        f"{cache}{words.size(plan.kv_bytes_per_sequence)} a sequence of {plan.context_tokens:,}"
    ]
    for precision, group in groupby(plan.options, lambda each: each.precision):
        options = list(group)
        heading = f"{precision} weights: {count}{words.size(options[0].weights_bytes)}"
        sections.append(f"{heading}\n{_table(plan, options)}")
    sections.append(_LEGEND)
    if plan.recommended:
        sections.append("\n".join(_recommendation(plan, plan.recommended)))
    return "\n\n".join(sections)


def _table(plan: ServingPlan, options: list[Option]) -> str:
    mark = "" if plan.exact else "~"
    rows: list[tuple[object, ...]] = [
        ("  SIZE", "TP", "KV GB", "SEQS", "REPLICAS/VM", "VMS", "USD/HOUR", "EACH GPU")
    ]
    for each in options:
        name = f"{'*' if each == plan.recommended else ' '} {shared.short_name(each.size)}"
        split = each.split
        if split is None:
            rows.append((name, *"------", "too few GPUs in its NVLink domain"))
            continue
        parts = {"#": split.weights_bytes_per_gpu, "=": split.kv_bytes_per_gpu}
        rows.append(
            (
                name,
                split.tensor_parallel,
                f"{mark}{split.kv_room_bytes / GB:,.1f}",
                f"{mark}{split.sequences_per_replica:,}",
                f"{split.replicas_per_vm:g}",
                f"{mark}{split.vms:,}" if each.fits else "-",
                f"{mark}{each.usd_per_hour:,.2f}"
                if each.usd_per_hour
                else "unknown"
                if each.fits
                else "-",
                shared.bar(each.gpu_memory_bytes, each.reserve_bytes, parts),
            )
        )
    return table(rows)


def _recommendation(plan: ServingPlan, best: Option) -> Iterator[str]:
    assert best.split and best.split.replicas
    mark = "" if plan.exact else "~"
    yield f"* Recommended: {mark}{best.split.vms:,} x {best.size} ({shared.gpus_of(best.size)})"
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
