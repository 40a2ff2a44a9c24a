"""The ring model: what one step's gradient exchange asks of each NIC."""

from dataclasses import dataclass
from fractions import Fraction

from ndforge.catalogue.units import GB
from ndforge.plan.rounding import ceil_div

VALUE_BYTES = 2  # of a 16-bit gradient or activation
HEADROOM = Fraction(5, 4)
RCCL_SHARE = Fraction(9, 10)  # of what NCCL gets from a port

# GB/s of payload, one way, by line rate in Gb/s.
_SUSTAINED = {100: 12, 200: 24, 400: 48, 800: 95}


@dataclass(frozen=True, kw_only=True)
class JobLayout:
    """How a job's GPUs are split, and the NVLink domains (nodes or racks) that they fill."""

    gpus: int
    tensor: int
    pipeline: int
    zero: int
    micro_batches: int
    domain_gpus: int
    domain_nics: int

    @property
    def data(self) -> int:
        return self.gpus // (self.tensor * self.pipeline)

    @property
    def domains(self) -> int:
        return ceil_div(self.gpus, self.domain_gpus)

    @property
    def ring_nics(self) -> int:
        """A ring goes at the pace of the emptiest domain, whose idle GPUs' NICs are idle too."""
        return min(self.domain_nics, self.gpus // self.domains)

    @property
    def exchanges(self) -> int:
        """From ZeRO-2 on, gradients are sharded, so each micro-batch of a step exchanges them."""
        return self.micro_batches if self.zero >= 2 else 1

    def keeps_inside(self, group_gpus: int) -> bool:
        """Whether the domains can hold every group of this many GPUs without splitting one."""
        return self.domains * (self.domain_gpus // group_gpus) >= self.gpus // group_gpus

    def gpu_bytes(self, gradient_bytes: int) -> Fraction:
        """What each GPU sends in a step."""
        return self._stage_bytes(gradient_bytes) / self.tensor

    def nic_bytes(self, gradient_bytes: int) -> Fraction:
        """What each NIC sends in a step: nothing, if each pipeline stage is inside one domain.

        Tensor parallelism does not appear: it shrinks each ring's buffer by as much as it
        multiplies the rings that share the NICs.
        """
        if self.keeps_inside(self.gpus // self.pipeline):
            return Fraction(0)
        return self._stage_bytes(gradient_bytes) / self.ring_nics

    def _stage_bytes(self, gradient_bytes: int) -> Fraction:
        # An all-reduce is a reduce-scatter and an all-gather. ZeRO-3 gathers the weights twice.
        passes = self.exchanges * (3 if self.zero == 3 else 2)
        return Fraction(passes * (self.data - 1) * gradient_bytes, self.data * self.pipeline)


def sustained(line_gbps: int) -> Fraction:
    """Bytes a second that a port of this line rate sustains."""
    return Fraction(_SUSTAINED[line_gbps] * GB)


def required(bytes_per_nic: Fraction, step_seconds: Fraction, share: Fraction) -> Fraction:
    """Bytes a second that finish the exchange within `share` of a step, with headroom."""
    return HEADROOM * bytes_per_nic / (share * step_seconds)


def shortest_step(bytes_per_nic: Fraction, rate: Fraction, share: Fraction) -> Fraction:
    """The step, in seconds, whose `required` rate is just `rate`."""
    return HEADROOM * bytes_per_nic / (share * rate)
