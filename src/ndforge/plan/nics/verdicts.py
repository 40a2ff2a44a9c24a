"""Which link carries a job, what to change when its own does not, and what this assumes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

from ndforge import words
from ndforge.catalogue import SIZES, lookup
from ndforge.catalogue.units import GB
from ndforge.plan import ring
from ndforge.plan.nics.hardware import LINK_NAMES, NDR, XDR, Server, Slot
from ndforge.plan.nics.traffic import MeasuredStep, RingTraffic, TensorTraffic
from ndforge.plan.ring import JobLayout
from ndforge.plan.rounding import at_least, at_most
from ndforge_node.findings import Finding, Status

_WORTH_UPGRADING = Fraction(35, 100)  # of a step, spent communicating
_HEALTHY = 0.7  # of a NIC's rate
_RAILS_PAY_OFF = 32  # nodes


@dataclass(frozen=True, kw_only=True)
class LinkOption:
    name: str
    line_gbps: int  # of all a NIC's ports
    pcie: str
    nic_gbs: float
    same_slot_gbs: float
    overprovision_ratio: float | None


def choices(node: Server) -> list[Server]:
    """The node as it is, and then with each faster link."""
    faster = (node.upgraded(gbps) for gbps in (NDR, XDR))
    return [node, *(each for each in faster if each.rate > node.rate)]


def compared(node: Server, need: Fraction) -> tuple[LinkOption, ...]:
    """Compare each choice with `need`, in bytes a second for each NIC."""
    return tuple(
        LinkOption(
            name=LINK_NAMES[each.line_gbps],
            line_gbps=each.nic_gbps,
            pcie=str(each.slot),
            nic_gbs=float(each.rate / GB),
            same_slot_gbs=float(replace(each, slot=node.slot).rate / GB),
            overprovision_ratio=float(each.nic_gbps * GB / (8 * need)) if need else None,
        )
        for each in choices(node)
    )


def slowest_sufficient(node: Server, need: Fraction, growth: Fraction) -> Server | None:
    """The slowest choice with room to grow, or else the slowest that is enough for now."""
    enough = [each for each in choices(node) if each.rate >= need]
    roomy = [each for each in enough if each.rate >= need * (1 + growth)]
    return next(iter(roomy + enough), None)


def rule_of_thumb(node: Server, need: Fraction, share: Fraction) -> Finding:
    message = f"~{_gbs(need)} a GPU, of the {_gbs(node.gpu_rate)} it has"
    if need <= node.gpu_rate:
        return Finding("nic-rule-of-thumb", Status.PASS, "rule of thumb", message)
    fix = f"communicate for at most {at_most(100 * share * node.gpu_rate / need)}% of a step"
    nics = math.ceil(need * node.gpus / node.rate)
    if nics <= node.gpus:
        fix += f", or fit {nics} NICs to a node"
    return Finding("nic-rule-of-thumb", Status.WARN, "rule of thumb", message, fix)


def gradients(
    node: Server, sent: Fraction, step: Fraction | None, share: Fraction, growth: Fraction
) -> Finding:
    def finding(status: Status, message: str, fix: str = "") -> Finding:
        return Finding("nic-gradients", status, "gradients", message, fix)

    link = LINK_NAMES[node.line_gbps]
    if not sent:
        return finding(Status.PASS, "none cross a NIC")
    shortest = ring.shortest_step(sent, node.rate, share)
    if step is None:
        message = f"{link} carries them in steps of {at_least(shortest)} s or more"
        return finding(Status.PASS, message)
    need = ring.required(sent, step, share)
    message = f"~{_gbs(need)} a NIC, of the {_gbs(node.rate)} that {link} gives"
    best = slowest_sufficient(node, need, growth)
    if need * (1 + growth) <= node.rate:
        return finding(Status.PASS, message)
    fix = f"lengthen the step to {at_least(shortest * (1 + growth))} s"
    if need <= node.rate:
        message = f"~{_gbs(need)} a NIC leaves {link} no room to grow {words.percent(growth)}"
    elif growth:
        fix += f" ({at_least(shortest)} s with no room to grow)"
    if best is None:
        return finding(Status.FAIL, f"~{_gbs(need)} a NIC is more than any link gives", fix)
    if best != node:
        fix += f",\nor use {LINK_NAMES[best.line_gbps]} in {best.slot} slots"
    return finding(Status.WARN, message, fix)


def measured_step(node: Server, measured: MeasuredStep, share: Fraction) -> Finding:
    def finding(status: Status, message: str, fix: str = "") -> Finding:
        return Finding("nic-measured-step", status, "measured step", message, fix)

    used = measured.achieved_share
    if used == 0:
        return finding(Status.PASS, "no gradients cross a NIC, so XDR would not help")
    if used is not None and used > 1:
        fix = "check the share, which must count communication that overlaps with compute"
        return finding(Status.WARN, f"it implies ~{words.percent(used)} of the NIC's rate", fix)
    if share <= _WORTH_UPGRADING:
        return finding(Status.PASS, f"{words.percent(share)} communication is not worth an upgrade")
    if used is not None and used < _HEALTHY:
        fix = "look for a slow node or link with `ndforge verify` before you pay for a faster one"
        return finding(Status.WARN, f"it uses only ~{words.percent(used)} of the NIC's rate", fix)
    message = f"{words.percent(share)} of it is communication"
    if measured.xdr_step_seconds < measured.step_seconds:
        fix = f"XDR in {node.upgraded(XDR).slot} slots makes it ~"
        return finding(Status.WARN, message, fix + words.duration(measured.xdr_step_seconds))
    longer = (1 - _WORTH_UPGRADING) / _WORTH_UPGRADING * share * Fraction(measured.step_seconds)
    fix = f"no link is faster; 35% takes a batch with {at_least(longer)} s of compute"
    return finding(Status.WARN, message, fix)


def bottlenecks(node: Server, layout: JobLayout) -> Iterator[Finding]:
    if node.slot.rate < node.ports_rate:
        message = f"holds a NIC to {_gbs(node.slot.rate)}, of its ports' {_gbs(node.ports_rate)}"
        slot = Slot.oldest_for(node.ports_rate)
        fix = f"the full rate takes {slot}" if slot else "use one port of each NIC, in Gen6 x16"
        yield Finding("nic-pcie", Status.WARN, f"PCIe {node.slot}", message, fix)
    if node.nics * node.ports < node.gpus and layout.gpus >= _RAILS_PAY_OFF * node.gpus:
        message = f"{node.gpus} GPUs share {words.counted(node.nics * node.ports, 'port')}"
        fix = f"from {_RAILS_PAY_OFF} nodes on, {node.gpus} NICs a node pay off in training"
        yield Finding("nic-rails", Status.WARN, "rails", message, fix)
    if not layout.keeps_inside(layout.tensor):
        smaller = (t for t in range(1, node.domain_gpus + 1) if layout.tensor % t == 0)
        most = max(filter(layout.keeps_inside, smaller))
        message = "each is split across nodes, and waits for the NICs"
        fix = f"use {most}-way tensor parallelism, and pipeline stages beyond that"
        yield Finding("nic-tensor-parallel", Status.WARN, "layers", message, fix)


def hardware_assumptions(node: Server, advised: Server | None) -> Iterator[str]:
    sustained = words.figure(ring.sustained(node.line_gbps) / GB)
    yield (
        f"Rates are one way, and GB is 10^9 bytes. A port of {node.line_gbps} Gb/s sustains "
        f"{sustained} GB/s, on a fabric that is not oversubscribed and with GPUDirect RDMA. Forced "
        "PCIe ACS would cost 30 to 50% of that."
    )
    if node.size is None:
        yield (
            f"ndforge knows no Azure size with {node.gpu} GPUs. They have no NVLink, and talk over "
            "PCIe. For inference, 1 or 2 dual-port 200 Gb/s NICs a server are enough."
        )
    else:
        yield f"Whatever was not given is as on {node.size}. Azure fixes each size's NICs."
        size = lookup(node.size)
        if size.ib_floor_gbps < size.ib_gbps == node.line_gbps:
            yield f"Some of Microsoft's sources give this size {size.ib_floor_gbps} Gb/s ports."
    if node.rccl:
        yield f"RCCL gets {words.percent(ring.RCCL_SHARE)} of what NCCL does; 85 to 95% is usual."
    if advised and advised.line_gbps > node.line_gbps:
        sizes = [size.name for size in SIZES.values() if size.ib_gbps == advised.line_gbps]
        yield f"On Azure, {LINK_NAMES[advised.line_gbps]} comes with {', '.join(sizes)}."


def job_assumptions(
    layout: JobLayout,
    share: Fraction,
    growth: Fraction,
    modelled: RingTraffic | None,
    tensor: TensorTraffic | None,
) -> Iterator[str]:
    yield (
        f"Communication takes {words.percent(share)} of a step (30% is typical, 40% bad), and "
        f"needs {words.figure(ring.HEADROOM)} times its bare rate. The rule of thumb is an average "
        "that knows nothing of the model or the step."
    )
    if modelled:
        often = "once" if layout.exchanges == 1 else f"{layout.exchanges:,} times"
        yield (
            f"{words.size(modelled.gradient_bytes)} of gradients (16-bit, unless their size was "
            f"given) are exchanged {often} a step, with ZeRO stage {layout.zero} and "
            f"{layout.data:,}-way data, {layout.tensor:,}-way tensor and {layout.pipeline:,}-way "
            "pipeline parallelism. Traffic between stages and between experts is left out."
        )
        yield (
            f"A link should have room for {words.percent(growth)} more. Size a shared cluster for "
            "its most demanding job."
        )
    if tensor:
        yield (
            "Activations are 16-bit. Each layer runs four tensor-parallel collectives in a forward "
            "pass, and four more in a backward pass."
        )


def _gbs(rate: Fraction) -> str:
    return f"{words.figure(rate / GB)} GB/s"
