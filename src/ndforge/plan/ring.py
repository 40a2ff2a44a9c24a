"""The ring model: what one step's gradient exchange asks of each NIC."""

from fractions import Fraction

from ndforge.catalogue.units import GB

HEADROOM = Fraction(5, 4)
RCCL_SHARE = Fraction(9, 10)  # of what NCCL gets from a port

# GB/s of payload, one way, by line rate in Gb/s.
_SUSTAINED = {100: 12, 200: 24, 400: 48, 800: 95}
LINE_RATES = tuple(_SUSTAINED)


def bytes_per_nic(
    gradient_bytes: int | Fraction,
    *,
    data_parallel: int,
    pipeline: int = 1,
    nics: int,
    zero: int = 0,
) -> Fraction:
    """What each of an NVLink domain's `nics` sends in a step, if the job spans several domains.

    Tensor parallelism does not appear: it shrinks each ring's buffer by as much as it
    multiplies the rings that share the NICs.
    """
    # An all-reduce is a reduce-scatter and an all-gather. ZeRO-3 gathers the weights twice.
    passes = 3 if zero == 3 else 2
    return passes * Fraction(data_parallel - 1, data_parallel) * gradient_bytes / (pipeline * nics)


def ring_nics(gpus: int, *, domain_gpus: int, domain_nics: int) -> int:
    """A ring goes at the pace of the emptiest domain, whose idle GPUs' NICs are idle too."""
    return min(domain_nics, gpus // -(-gpus // domain_gpus))


def keeps_inside(group_gpus: int, *, gpus: int, domain_gpus: int) -> bool:
    """Whether a job's NVLink domains can hold every group of this many GPUs whole."""
    return -(-gpus // domain_gpus) * (domain_gpus // group_gpus) >= gpus // group_gpus


def sustained(line_gbps: int) -> Fraction:
    """Bytes a second that a port of one of the `LINE_RATES` keeps up."""
    return Fraction(_SUSTAINED[line_gbps] * GB)


def required(bytes_per_nic: Fraction, *, step_seconds: Fraction, share: Fraction) -> Fraction:
    """Bytes a second that finish the exchange within `share` of a step, with headroom."""
    return HEADROOM * bytes_per_nic / (share * step_seconds)


def shortest_step(bytes_per_nic: Fraction, *, rate: Fraction, share: Fraction) -> Fraction:
    """The step, in seconds, whose `required` rate is just `rate`."""
    return HEADROOM * bytes_per_nic / (share * rate)
