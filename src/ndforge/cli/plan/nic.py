"""`ndforge plan nic`."""

from collections.abc import Iterator
from typing import NoReturn

import typer

from ndforge import words
from ndforge.cli.common import JsonOption
from ndforge.cli.plan import model_options as shared
from ndforge.cli.plan.common import estimate_mark, option, planner_arguments, show
from ndforge.cli.terminal import table
from ndforge.plan.nics import planner
from ndforge.plan.nics.planner import NicPlan

_Row = tuple[str, str]


def nic(
    ctx: typer.Context,
    gpu: str | None = option("GPU", "H100 (the default), H200, GB200, MI300X, L40S and others."),
    size: str | None = option("SIZE", "An Azure size, in place of a GPU."),
    gpus: str | None = option("N", "The job's GPUs."),
    nodes: str | None = option("N", "Or its nodes."),
    model: str | None = shared.MODEL,
    parameters: str | None = shared.PARAMETERS,
    gradient_size: str | None = option("BYTES", "All gradients, in place of a model."),
    tensor_parallel: str = option("N", "GPUs that share a layer.", "1"),
    pipeline: str = option("N", "Pipeline stages.", "1"),
    zero: str = option("STAGE", "The ZeRO stage; FSDP is 3.", "0"),
    micro_batches: str = option("N", "In a step; they count from ZeRO 2 on.", "1"),
    step: str | None = option("TIME", "The step time to reach."),
    batch_tokens: str | None = option("TOKENS", "The global batch, such as 4M."),
    tokens_per_second: str | None = option("N", "The whole job's target, in place of a step."),
    share: str | None = option("SHARE", "The part of a step spent communicating; 30% if unset."),
    growth: str = option("SHARE", "Room to leave for later jobs.", "20%"),
    measured_step: str | None = option("TIME", "A real step, to work back from with its share."),
    hidden: str | None = option("N", "The hidden size, if there is no config to give it."),
    node_gpus: str | None = option("N", "GPUs in a node of your own."),
    nics: str | None = option("N", "NICs in that node."),
    ports: str | None = option("N", "Ports on each NIC: 1 or 2."),
    link: str | None = option("LINK", "Each port: EDR, HDR, NDR, XDR or 200G."),
    pcie: str | None = option("SLOT", "Each NIC's slot, such as gen4x8."),
    as_json: JsonOption = False,
) -> NoReturn:
    """Work out the bandwidth that each GPU needs, and whether NDR or XDR gives it.

    \b
    ndforge plan nic --model 70B --gpus 1000 --step 2s
    """
    show(planner.nic(**planner_arguments(ctx)), _describe, as_json)


def _describe(plan: NicPlan) -> str:
    rows = [*_needs(plan), *_measured(plan), *_tensor(plan), *_hardware(plan)]
    links = [("Link", "Line", "Slot", "A NIC gives", f"In {plan.pcie}", "Line / need")] + [
        (
            link.name,
            f"{link.line_gbps:,} Gb/s",
            link.pcie,
            _gbs(link.nic_gbs),
            _gbs(link.same_slot_gbs),
            f"~{words.figure(link.overprovision_ratio)}" if link.overprovision_ratio else "-",
        )
        for link in plan.links
    ]
    return "\n\n".join([_headline(plan), table(rows), table(links)])


def _headline(plan: NicPlan) -> str:
    job = words.counted(plan.gpus, f"{plan.gpu} GPU")
    ring = plan.ring
    if plan.recommended_by == "ring" and not (ring and ring.nic_bytes):
        return f"The gradients of {job} cross no NIC"
    if plan.gpus <= plan.domain_gpus:
        job = f"{plan.gpu} GPUs"  # no count was given
    if plan.measured and plan.recommended_by != "ring":
        now, then = plan.measured.step_seconds, plan.measured.xdr_step_seconds
        change = f"cut to ~{words.duration(then)}" if then < now else "no shorter"
        return f"With XDR, a step of {words.duration(now)} on {job} is {change}"
    if ring and ring.required_gbs is None:
        shortest = words.duration(ring.shortest_step_seconds)
        return f"{plan.link} is enough for {job} if a step takes ~{shortest} or more"
    method = "the ring model" if ring else "the rule of thumb"
    if plan.recommended_link is None:
        return f"No link is fast enough for {job}, by {method}"
    if plan.recommended_link == plan.link and plan.recommended_pcie == plan.pcie:
        return f"{plan.link} is enough to train on {job}, by {method}"
    link = f"{plan.recommended_link} in {plan.recommended_pcie} slots"
    return f"Use {link} to train on {job}, by {method}"


def _needs(plan: NicPlan) -> Iterator[_Row]:
    yield "Rule of thumb", f"{_gbs(plan.rule_of_thumb_gbs)} a GPU"
    ring = plan.ring
    if ring is None:
        yield "Ring model", "needs --model and --gpus"
        return
    if ring.step_seconds and ring.required_gbs and ring.grown_gbs:
        need = f"{_gbs(ring.required_gbs)} a NIC for a step of {words.duration(ring.step_seconds)}"
        yield "Ring model", f"{need}; {_gbs(ring.grown_gbs)} with growth"
    elif ring.nic_bytes:
        yield "Ring model", "needs --step, or --batch-tokens and --tokens-per-second, for a rate"
    sent = f"a GPU sends {estimate_mark(plan, 'gpu_bytes')}{words.size(ring.gpu_bytes)}"
    if ring.nic_bytes:
        sent += f", and a NIC ~{words.size(ring.nic_bytes)} in ~"
        yield "Each step", sent + words.duration(ring.exchange_seconds)
        yield "Shortest step", f"~{words.duration(ring.shortest_step_seconds)} on {plan.link}"
    else:
        yield "Each step", f"{sent}, and a NIC nothing"


def _measured(plan: NicPlan) -> Iterator[_Row]:
    if (measured := plan.measured) is None:
        return
    step = words.duration(measured.step_seconds)
    if measured.achieved_gbs and measured.achieved_share:
        step += f": {_gbs(measured.achieved_gbs)} a NIC, ~{words.percent(measured.achieved_share)}"
        step += " of its rate"
    yield "Measured step", step
    faster = f"~{words.duration(measured.xdr_step_seconds)}"
    if measured.xdr_same_slot_step_seconds > measured.xdr_step_seconds:
        faster += f", or ~{words.duration(measured.xdr_same_slot_step_seconds)} in {plan.pcie}"
    yield "With XDR", faster


def _tensor(plan: NicPlan) -> Iterator[_Row]:
    if (tensor := plan.tensor) is None:
        return
    parts = [f"{tensor.token_bytes:,} B a token"]
    if tensor.collective_bytes:
        parts.append(f"{words.size(tensor.collective_bytes)} a step")
    if tensor.collective_gbs:
        parts.append(f"{words.figure(tensor.collective_gbs)} GB/s")
    yield "Tensor parallel", f"{', '.join(parts)} a rank and collective, over {tensor.path}"


def _hardware(plan: NicPlan) -> Iterator[_Row]:
    cards = words.counted(plan.nics, f"{'dual-port ' if plan.ports == 2 else ''}{plan.link} NIC")
    yield "Node", f"{words.counted(plan.node_gpus, 'GPU')}, {cards}: {_gbs(plan.gpu_gbs)} a GPU"
    if plan.domain_gpus > plan.node_gpus:
        line = words.figure(plan.domain_line_gbps / 1000)
        yield "Rack", f"{plan.domain_gpus} GPUs on NVLink, {plan.domain_nics} NICs: {line} Tb/s"
    yield "PCIe", f"{plan.pcie}: {words.figure(plan.pcie_gbs)} GB/s"
    total = words.figure(plan.aggregate_gbps / 1000, 3)
    yield "All GPUs", f"{_gbs(plan.aggregate_gbs)}, or ~{total} Tb/s"


def _gbs(rate: float) -> str:
    return f"~{words.figure(rate)} GB/s"
