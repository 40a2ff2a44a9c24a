"""What a job sends, given how it lies on the nodes."""

from dataclasses import dataclass, replace
from fractions import Fraction

from ndforge.catalogue.units import GB
from ndforge.plan import ring
from ndforge.plan.nics.hardware import XDR, Node

VALUE_BYTES = 2


@dataclass(frozen=True, kw_only=True)
class Layout:
    node: Node
    gpus: int
    tensor: int
    pipeline: int
    zero: int
    micro_batches: int

    @property
    def data(self) -> int:
        return self.gpus // (self.tensor * self.pipeline)

    @property
    def domains(self) -> int:
        return -(-self.gpus // self.node.domain_gpus)

    @property
    def ring_nics(self) -> int:
        nics = self.node.nics * self.node.domain_nodes
        return ring.ring_nics(self.gpus, domain_gpus=self.node.domain_gpus, domain_nics=nics)

    def keeps_inside(self, group_gpus: int) -> bool:
        return ring.keeps_inside(group_gpus, gpus=self.gpus, domain_gpus=self.node.domain_gpus)

    @property
    def exchanges(self) -> int:
        """In a step. Sharded gradients cannot wait on a GPU for the last micro-batch."""
        return self.micro_batches if self.zero >= 2 else 1

    def gpu_bytes(self, gradient_bytes: int) -> Fraction:
        return self._sent(Fraction(gradient_bytes, self.tensor), nics=1)

    def nic_bytes(self, gradient_bytes: int) -> Fraction:
        if self.keeps_inside(self.gpus // self.pipeline):
            return Fraction(0)
        return self._sent(Fraction(gradient_bytes), nics=self.ring_nics)

    def _sent(self, buffer: Fraction, nics: int) -> Fraction:
        return self.exchanges * ring.bytes_per_nic(
            buffer, data_parallel=self.data, pipeline=self.pipeline, nics=nics, zero=self.zero
        )


@dataclass(frozen=True, kw_only=True)
class Ring:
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
class Measured:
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
    layout: Layout,
    gradient_bytes: int,
    *,
    step: Fraction | None,
    share: Fraction,
    growth: Fraction,
) -> Ring:
    sent, rate = layout.nic_bytes(gradient_bytes), layout.node.rate
    required = None if step is None else ring.required(sent, step_seconds=step, share=share) / GB
    return Ring(
        gradient_bytes=gradient_bytes,
        data_parallel=layout.data,
        ring_nics=layout.ring_nics,
        gpu_bytes=round(layout.gpu_bytes(gradient_bytes)),
        nic_bytes=round(sent),
        exchange_seconds=float(sent / rate),
        shortest_step_seconds=float(ring.shortest_step(sent, rate=rate, share=share)),
        step_seconds=None if step is None else float(step),
        required_gbs=None if required is None else float(required),
        grown_gbs=None if required is None else float(required * (1 + growth)),
    )


def back_solve(node: Node, sent: Fraction | None, step: Fraction, share: Fraction) -> Measured:
    """`sent` is None when it is not known, and then all of `share` is taken to be on the NICs."""

    def step_at(rate: Fraction) -> float:
        speedup = Fraction(1) if sent == 0 else max(Fraction(1), rate / node.rate)
        return float(step * (1 - share + share / speedup))

    achieved = None if sent is None else sent / (share * step)
    xdr = node.upgraded(XDR)
    return Measured(
        step_seconds=float(step),
        achieved_gbs=None if achieved is None else float(achieved / GB),
        achieved_share=None if achieved is None else float(achieved / node.rate),
        xdr_step_seconds=step_at(xdr.rate),
        xdr_same_slot_step_seconds=step_at(replace(xdr, slot=node.slot).rate),
    )


def tensor_traffic(
    layout: Layout, hidden: int, batch_tokens: int | None, step: Fraction | None
) -> TensorTraffic:
    a_token = Fraction(layout.tensor - 1, layout.tensor) * hidden * VALUE_BYTES
    sent = None if batch_tokens is None else a_token * batch_tokens / layout.data
    inside = "NVLink" if layout.node.nvlink else "PCIe"
    return TensorTraffic(
        path=inside if layout.keeps_inside(layout.tensor) else "NIC",
        token_bytes=round(a_token),
        collective_bytes=None if sent is None else round(sent),
        collective_gbs=float(sent / step / GB) if sent and step else None,
    )
