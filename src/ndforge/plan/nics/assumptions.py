"""What a NIC plan assumes."""

from collections.abc import Iterator
from fractions import Fraction

from ndforge import words
from ndforge.catalogue import SIZES, lookup
from ndforge.catalogue.units import GB
from ndforge.plan import ring
from ndforge.plan.nics.hardware import LINK_NAMES, Server
from ndforge.plan.nics.traffic import RingTraffic, TensorTraffic
from ndforge.plan.ring import RCCL_SHARE, JobLayout


def on_hardware(node: Server, advised: Server | None) -> Iterator[str]:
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
        yield f"RCCL gets {words.percent(RCCL_SHARE)} of what NCCL does; 85 to 95% is usual."
    if advised and advised.line_gbps > node.line_gbps:
        sizes = [size.name for size in SIZES.values() if size.ib_gbps == advised.line_gbps]
        yield f"On Azure, {LINK_NAMES[advised.line_gbps]} comes with {', '.join(sizes)}."


def on_job(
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
