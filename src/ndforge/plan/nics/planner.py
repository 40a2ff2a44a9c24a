"""`nic`: apply the rule of thumb, and the ring model if there is a model to apply it to."""

from dataclasses import dataclass
from fractions import Fraction

from ndforge.catalogue.units import GB
from ndforge.errors import ArgumentError
from ndforge.plan import amounts, ring
from ndforge.plan.amounts import Amount
from ndforge.plan.answer import Answer
from ndforge.plan.models.sources import ModelLike
from ndforge.plan.nics import traffic, verdicts
from ndforge.plan.nics.hardware import LINK_NAMES, Server, usual_server, with_overrides
from ndforge.plan.nics.traffic import MeasuredStep, RingTraffic, TensorTraffic
from ndforge.plan.nics.verdicts import LinkOption
from ndforge.plan.payloads import Payload, payload_of
from ndforge.plan.ring import VALUE_BYTES, JobLayout

_TYPICAL_SHARE = "30%"


@dataclass(frozen=True, kw_only=True)
class NicPlan(Answer):
    gpu: str
    size: str | None
    gpus: int
    node_gpus: int
    nics: int
    ports: int
    link: str
    pcie: str
    pcie_gbs: float
    nic_gbs: float
    gpu_gbs: float
    domain_gpus: int
    domain_nics: int
    domain_line_gbps: int
    aggregate_gbs: float
    aggregate_gbps: float
    communication_share: float
    rule_of_thumb_gbs: float
    recommended_link: str | None  # None when no link is fast enough
    recommended_pcie: str | None
    recommended_by: str  # ring or rule-of-thumb
    links: tuple[LinkOption, ...]
    ring: RingTraffic | None
    measured: MeasuredStep | None
    tensor: TensorTraffic | None


def nic(
    *,
    gpu: str | None = None,
    size: str | None = None,
    gpus: Amount | None = None,
    nodes: Amount | None = None,
    model: ModelLike | None = None,
    parameters: Amount | None = None,
    gradient_size: Amount | None = None,
    tensor_parallel: Amount = 1,
    pipeline: Amount = 1,
    zero: Amount = 0,
    micro_batches: Amount = 1,
    step: Amount | None = None,
    batch_tokens: Amount | None = None,
    tokens_per_second: Amount | None = None,
    share: Amount | None = None,
    growth: Amount = "20%",
    measured_step: Amount | None = None,
    hidden: Amount | None = None,
    node_gpus: Amount | None = None,
    nics: Amount | None = None,
    ports: Amount | None = None,
    link: str | int | None = None,
    pcie: str | int | None = None,
) -> NicPlan:
    """Size the network of `gpus` GPUs, on H100 nodes unless `gpu` or `size` names others.

    A model or `gradient_size` adds the ring model, which is judged against `step`, or against
    `batch_tokens` at `tokens_per_second`. `share` is the part of a step spent communicating.
    """
    node = with_overrides(usual_server(gpu, size), node_gpus, nics, ports, link, pcie)
    if nodes is not None:
        if gpus is not None:
            raise ArgumentError("nodes", nodes, "the GPUs are given too", fix="give one of them")
        gpus = amounts.count("nodes", nodes, most="1M") * node.gpus
    gradients = payload_of("gradient_size", gradient_size, model, parameters, VALUE_BYTES)
    if gradients and gpus is None:
        raise ArgumentError("gpus", "missing", "the ring model needs it", fix="give the job's GPUs")
    layout = _layout(node, gpus, tensor_parallel, pipeline, zero, micro_batches)
    batch = amounts.length.optional("batch_tokens", batch_tokens)
    target = _step(step, batch, tokens_per_second)
    if measured_step is not None and share is None:
        fix = "give the part of that step that a profile shows as communication"
        raise ArgumentError("share", "missing", "a measured step needs it", fix=fix)
    busy = amounts.share("share", _TYPICAL_SHARE if share is None else share)
    margin = amounts.share("growth", growth, zero=True)

    rule = ring.sustained(node.line_gbps) * busy * ring.HEADROOM
    sent = modelled = measured = None
    if gradients:
        sent = layout.nic_bytes(gradients.size)
        modelled = traffic.ring_traffic(node, layout, gradients.size, target, busy, margin)
    elif layout.domains == 1 and (gpus is not None or layout.data < layout.gpus):
        sent = Fraction(0)  # whatever the model is

    need, room, method = rule * node.gpus / node.nics, Fraction(0), "rule-of-thumb"
    if sent is None:
        findings = [verdicts.rule_of_thumb(node, rule, busy)]
    else:
        findings = [verdicts.gradients(node, sent, target, busy, margin)]
        if target or not sent:
            need = ring.required(sent, target, busy) if target else sent
            room, method = margin, "ring"
    findings += gradients.warnings("nic-model") if gradients else ()
    if measured_step is not None:
        taken = amounts.seconds("measured_step", measured_step, most="1d")
        measured = traffic.from_measured_step(node, sent, taken, busy)
        findings.append(verdicts.measured_step(node, measured, busy))
    width = _width(hidden, gradients, layout)
    tensor = traffic.tensor_traffic(node, layout, width, batch, target) if width else None
    best = verdicts.slowest_sufficient(node, need, room)

    return NicPlan(
        gpu=node.gpu,
        size=node.size,
        gpus=layout.gpus,
        node_gpus=node.gpus,
        nics=node.nics,
        ports=node.ports,
        link=LINK_NAMES[node.line_gbps],
        pcie=str(node.slot),
        pcie_gbs=float(node.slot.rate / GB),
        nic_gbs=float(node.rate / GB),
        gpu_gbs=float(node.gpu_rate / GB),
        domain_gpus=node.domain_gpus,
        domain_nics=layout.domain_nics,
        domain_line_gbps=layout.domain_nics * node.nic_gbps,
        aggregate_gbs=float(layout.gpus * node.gpu_rate / GB),
        aggregate_gbps=float(layout.gpus * node.gpu_rate * 8 / GB),
        communication_share=float(busy),
        rule_of_thumb_gbs=float(rule / GB),
        recommended_link=None if best is None else LINK_NAMES[best.line_gbps],
        recommended_pcie=None if best is None else str(best.slot),
        recommended_by=method,
        links=verdicts.compared(node, need),
        ring=modelled,
        measured=measured,
        tensor=tensor,
        findings=(*findings, *verdicts.bottlenecks(node, layout)),
        assumptions=(
            *verdicts.hardware_assumptions(node, best),
            *verdicts.job_assumptions(layout, busy, margin, modelled, tensor),
        ),
        estimates=(
            *(("gradient_bytes", "gpu_bytes") if gradients and not gradients.exact else ()),
            *("nic_gbs", "gpu_gbs", "same_slot_gbs", "aggregate_gbs", "aggregate_gbps"),
            *("rule_of_thumb_gbs", "overprovision_ratio", "nic_bytes", "exchange_seconds"),
            *("shortest_step_seconds", "required_gbs", "grown_gbs", "achieved_gbs"),
            *("achieved_share", "xdr_step_seconds", "xdr_same_slot_step_seconds"),
        ),
    )


def _width(hidden: Amount | None, gradients: Payload | None, layout: JobLayout) -> int | None:
    """The hidden size, if it is known and there is tensor-parallel traffic to count."""
    if hidden is None:
        model = gradients.model if gradients and layout.tensor > 1 else None
        return model.hidden if model and not model.shape_caveat else None
    if layout.tensor == 1:
        problem = "only tensor parallelism sends activations"
        raise ArgumentError("hidden", hidden, problem, fix="give a tensor parallelism of 2 or more")
    return amounts.count("hidden", hidden, most="1M")


def _layout(
    node: Server,
    gpus: Amount | None,
    tensor_parallel: Amount,
    pipeline: Amount,
    zero: Amount,
    micro_batches: Amount,
) -> JobLayout:
    tensor = amounts.count("tensor_parallel", tensor_parallel, most=1024)
    stages = amounts.count("pipeline", pipeline, most=1024)
    replica = tensor * stages
    if gpus is None:
        count = replica if replica > 1 else node.domain_gpus
    else:
        count = amounts.count("gpus", gpus, most="10M")
    if count % replica:
        problem = f"a copy of the model takes {replica:,}"
        fix = f"give a multiple, such as {(count // replica + 1) * replica:,}"
        raise ArgumentError("gpus", gpus, problem, fix=fix)
    return JobLayout(
        gpus=count,
        tensor=tensor,
        pipeline=stages,
        zero=amounts.count("zero", zero, most=3, zero=True),
        micro_batches=amounts.count("micro_batches", micro_batches, most=100_000),
        domain_gpus=node.domain_gpus,
        domain_nics=node.nics * node.domain_nodes,
    )


def _step(step: Amount | None, batch: int | None, speed: Amount | None) -> Fraction | None:
    if speed is None:
        return amounts.seconds.optional("step", step, most="1d")
    if step is not None:
        problem = "tokens a second set the step too"
        raise ArgumentError("step", step, problem, fix="give one or the other")
    if batch is None:
        fix = "give the tokens in a global batch, such as 4M"
        raise ArgumentError("batch_tokens", "missing", "tokens a second need it", fix=fix)
    return batch / amounts.number("tokens_per_second", speed, most="1T")
