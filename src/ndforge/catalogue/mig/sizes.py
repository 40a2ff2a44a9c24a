"""The VM sizes on which AKS offers MIG, with or without an entry in the catalogue."""

import difflib
from dataclasses import dataclass

from ndforge import catalogue
from ndforge.catalogue.mig.profiles import GPUS, Gpu
from ndforge.plan.amounts import GIB, AmountError

# The table in AKS's overview of MIG strategies (2026-11). It names each size's series, which
# gives the GPU's memory.
_LISTED = {
    f"Standard_{name}": GPUS[gpu]
    for gpu, names in {
        ("A100", 40): "ND96asr_v4 ND112asr_A100_v4 ND120asr_A100_v4",
        ("A100", 80): "NC24ads_A100_v4 NC48ads_A100_v4 NC96ads_A100_v4 ND96amsr_A100_v4 "
        "ND112amsr_A100_v4 ND120amsr_A100_v4 ND96ams_A100_v4 ND96ams_v4",
        ("H100", 80): "ND96isr_H100_v5 ND96is_H100_v5 ND92isr_H100_v5 ND92is_H100_v5 "
        "ND100isr_H100_v5 ND100is_H100_v5 ND46s_H100_v5 ND50s_H100_v5",
        ("H100", 94): "NC40ads_H100_v5 NC80adis_H100_v5",
    }.items()
    for name in names.split()
}
# Azure/AgentBaker prepares these for MIG too, but neither the table nor the catalogue has them.
_KNOWN = _LISTED | {"Standard_ND48s_H100_v5": GPUS["H100", 80]}
_USE_ANOTHER = "use an A100, H100 or H200 size, such as NC24ads_A100_v4 or ND96isr_H100_v5"


@dataclass(frozen=True, kw_only=True)
class MigSize:
    """What is None is known only for the sizes in the catalogue."""

    name: str
    gpu: Gpu
    vcpus: int
    gpus: int | None = None
    memory_bytes: int | None = None
    family: str | None = None
    usd_per_hour: float | None = None

    @property
    def listed(self) -> bool:
        """Whether AKS's table of MIG sizes has it."""
        return self.name in _LISTED


def mig_size(name: str) -> MigSize:
    """Take a name in any letter case, with or without `Standard_`."""
    catalogue.refuse_unrentable(name)
    if size := catalogue.find(name):
        gpu = GPUS.get((size.gpu, size.gpu_memory_gb))
        if gpu is None:
            raise _no_mig(name, f"AKS offers no MIG on its {size.gpu} GPUs")
        return MigSize(
            name=size.name,
            gpu=gpu,
            vcpus=size.vcpus,
            gpus=size.gpus,
            memory_bytes=size.memory_gib * GIB,
            family=size.family,
            usd_per_hour=size.usd_per_hour,
        )
    decoded = catalogue.decode(name[:100])
    if decoded and str(decoded) in _KNOWN:
        return MigSize(name=str(decoded), gpu=_KNOWN[str(decoded)], vcpus=decoded.vcpus)
    if decoded and decoded.version and not decoded.has_gpus:  # "H100" decodes too, as an H size
        raise _no_mig(name, "it has no GPU")
    raise _no_mig(name, "this is not a size on which AKS offers MIG", _guess(name))


def _guess(name: str) -> str | None:
    typed = name[:100].strip().lower().removeprefix("standard_")
    known = {known.lower().removeprefix("standard_"): known for known in _KNOWN}
    by_gpu = catalogue.nearest(typed, similarity=0.85)
    if by_gpu and (by_gpu.gpu, by_gpu.gpu_memory_gb) in GPUS:
        return by_gpu.name
    return next((known[key] for key in difflib.get_close_matches(typed, known, 1, 0.85)), None)


def _no_mig(name: str, problem: str, guess: str | None = None) -> AmountError:
    return AmountError(
        "size", name, problem, fix=f"did you mean {guess}?" if guess else _USE_ANOTHER
    )
