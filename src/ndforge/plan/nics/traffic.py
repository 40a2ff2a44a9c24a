"""What a job sends, given how it lies on the nodes."""

from dataclasses import dataclass, replace
from fractions import Fraction

from ndforge.catalogue.units import GB
from ndforge.plan import ring
from ndforge.plan.nics.hardware import XDR, Server
from ndforge.plan.ring import VALUE_BYTES, JobLayout


@dataclass(frozen=True, kw_only=True)
class RingTraffic:
    gradient_bytes: int
    data_parallel: int
    ring_nics: int
    gpu_bytes: int
    nic_bytes: int
    exchange_seconds: float
    shortest_step_seconds: float
    step_seconds: float | None
    required_gbs: float | None
    grown_gbs: float | None


@dataclass(frozen=True, kw_only=True)
class MeasuredStep:
    step_seconds: float
    achieved_gbs: float | None
    achieved_share: float | None
    xdr_step_seconds: float
    xdr_same_slot_step_seconds: float


@dataclass(frozen=True, kw_only=True)
class TensorTraffic:
    """One rank's part in one all-gather or reduce-scatter."""

    path: str  # NVLink, PCIe or NIC
    token_bytes: int
    collective_bytes: int | None
    collective_gbs: float | None


def ring_traffic(
    node: Server,
    layout: JobLayout,
    gradient_bytes: int,
    step: Fraction | None,
    share: Fraction,
    growth: Fraction,
) -> RingTraffic:
    sent, rate = layout.nic_bytes(gradient_bytes), node.rate
    required = None if step is None else ring.required(sent, step, share) / GB
    return RingTraffic(
        gradient_bytes=gradient_bytes,
        data_parallel=layout.data,
        ring_nics=layout.ring_nics,
        gpu_bytes=round(layout.gpu_bytes(gradient_bytes)),
        nic_bytes=round(sent),
        exchange_seconds=float(sent / rate),
        shortest_step_seconds=float(ring.shortest_step(sent, rate, share)),
        step_seconds=None if step is None else float(step),
        required_gbs=None if required is None else float(required),
        grown_gbs=None if required is None else float(required * (1 + growth)),
    )


def from_measured_step(
    node: Server, sent: Fraction | None, step: Fraction, share: Fraction
) -> MeasuredStep:
    """`sent` is None when it is not known, and then all of `share` is taken to be on the NICs."""

    def step_at(rate: Fraction) -> float:
        speedup = Fraction(1) if sent == 0 else max(Fraction(1), rate / node.rate)
        return float(step * (1 - share + share / speedup))

    achieved = None if sent is None else sent / (share * step)
    xdr = node.upgraded(XDR)
    return MeasuredStep(
        step_seconds=float(step),
        achieved_gbs=None if achieved is None else float(achieved / GB),
        achieved_share=None if achieved is None else float(achieved / node.rate),
        xdr_step_seconds=step_at(xdr.rate),
        xdr_same_slot_step_seconds=step_at(replace(xdr, slot=node.slot).rate),
    )


def tensor_traffic(
    node: Server, layout: JobLayout, hidden: int, batch_tokens: int | None, step: Fraction | None
) -> TensorTraffic:
    a_token = Fraction(layout.tensor - 1, layout.tensor) * hidden * VALUE_BYTES
    sent = None if batch_tokens is None else a_token * batch_tokens / layout.data
    inside = "NVLink" if node.nvlink else "PCIe"
    return TensorTraffic(
        path=inside if layout.keeps_inside(layout.tensor) else "NIC",
        token_bytes=round(a_token),
        collective_bytes=None if sent is None else round(sent),
        collective_gbs=float(sent / step / GB) if sent and step else None,
    )
