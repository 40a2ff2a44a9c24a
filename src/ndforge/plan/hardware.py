"""The sizes that `serve` and `train` choose among: their usable memory and their drawbacks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from ndforge import catalogue, words
from ndforge.catalogue import Size
from ndforge.catalogue.units import GB, MIB
from ndforge.errors import ArgumentError
from ndforge.plan import amounts
from ndforge.plan.amounts import Amount

Sizes = str | Sequence[str] | None


@dataclass(frozen=True)
class Memory:
    """How much of a GPU a plan may fill."""

    basis: str | int  # reported, nominal, or bytes
    reserve: Fraction

    @classmethod
    def read(cls, gpu_memory: Amount, reserve: Amount) -> "Memory":
        share = amounts.share("reserve", reserve, zero=True)
        if share == 1:
            fix = "give less, like 10%"
            raise ArgumentError("reserve", reserve, "that leaves nothing", fix=fix)
        if (word := str(gpu_memory).strip().lower()) in ("reported", "nominal"):
            return cls(word, share)
        try:
            total = amounts.size("gpu_memory", gpu_memory, most="10TB")
        except ArgumentError as error:
            fix = "give reported, nominal, or a size such as 141GB"
            raise ArgumentError("gpu_memory", gpu_memory, error.problem, fix=fix) from None
        if total < GB:
            fix = "add a unit, as in 141GB"
            raise ArgumentError("gpu_memory", gpu_memory, "no GPU is that small", fix=fix)
        return cls(total, share)

    def total(self, size: Size) -> int:
        if isinstance(self.basis, int):
            return self.basis
        if self.basis == "reported" and size.gpu_memory_mib:
            return size.gpu_memory_mib * MIB
        return size.gpu_memory_gb * GB

    def usable(self, size: Size) -> Fraction:
        return self.total(size) * (1 - self.reserve)

    @property
    def assumption(self) -> str:
        basis = {
            "reported": "what its driver reports (GB300: its label)",
            "nominal": "its label",
        }.get(str(self.basis)) or words.size(int(self.basis))
        return (
            f"A GB is 10^9 bytes. A GPU's memory is {basis}, and {words.percent(self.reserve)} of "
            "it is kept for the runtime and its buffers."
        )


def sizes_named(given: Sizes) -> list[Size]:
    """Look up the named sizes, or return the whole catalogue if none is named."""
    listed = [given] if isinstance(given, str) else given or ()
    names = [name for item in listed for name in item.split(",") if name.strip()]
    return list(dict.fromkeys(map(catalogue.lookup, names)) or catalogue.SIZES.values())


def advisable(sizes: Sequence[Size]) -> Sequence[Size]:
    """Today's models are made for bfloat16, so the V100 is recommended only if named alone."""
    return [size for size in sizes if size.bfloat16] or sizes


def implications(size: Size) -> Iterator[str]:
    """Say what a user should know before choosing this size."""
    if size.gpu_vendor == "amd":
        yield (
            "it runs ROCm, not CUDA: images, kernels and RCCL in place of NCCL must be built for it"
        )
    if size.architecture == "Arm64":
        yield "its hosts are Arm64: every image and wheel must be built for that"
    if size.rack_nodes:
        yield f"it comes in whole racks of {size.rack_nodes} VMs, and is experimental here"
    if not size.bfloat16:
        yield "it has no bfloat16 or FP8, and current PyTorch builds leave it out"
    if not size.rdma:
        yield "it has no InfiniBand, so one job cannot grow past one VM"
