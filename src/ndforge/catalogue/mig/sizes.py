"""The VM sizes on which AKS offers MIG, with or without an entry in the catalogue."""

import difflib
from dataclasses import dataclass

from ndforge import catalogue
from ndforge.catalogue.mig.profiles import GPUS, Gpu, MigError
from ndforge.catalogue.sizes import MIG_SIZES_LISTED_BY_AKS, SAME_GPU_AS, Size

_USE_ANOTHER = "use an A100, H100 or H200 size, such as NC24ads_A100_v4 or ND96isr_H100_v5"


@dataclass(frozen=True, kw_only=True)
class MigSize:
    """The optional fields are known only for sizes with a full entry in the catalogue."""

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
        return self.name in MIG_SIZES_LISTED_BY_AKS


def mig_size(name: str) -> MigSize:
    """Take a name in any letter case, with or without `Standard_`."""
    catalogue.refuse_unrentable(name)
    if size := catalogue.find(name):
        gpu = _mig_gpu(size)
        if gpu is None:
            raise _no_mig(name, f"AKS offers no MIG on its {size.gpu} GPUs")
        return MigSize(
            name=size.name,
            gpu=gpu,
            vcpus=size.vcpus,
            gpus=size.gpus,
            memory_bytes=size.memory_bytes,
            family=size.family,
            usd_per_hour=size.usd_per_hour,
        )
    decoded = catalogue.decode(name[:100])
    if decoded and (gpu := _mig_gpu(SAME_GPU_AS.get(str(decoded)))):
        return MigSize(name=str(decoded), gpu=gpu, vcpus=decoded.vcpus)
    if decoded and decoded.version and not decoded.has_gpus:  # "H100" decodes too, as an H size
        raise _no_mig(name, "it has no GPU")
    raise _no_mig(name, "this is not a size on which AKS offers MIG", _guess(name))


def _mig_gpu(size: Size | None) -> Gpu | None:
    return GPUS.get((size.gpu, size.gpu_memory_gb)) if size else None


def _guess(name: str) -> str | None:
    typed = name[:100].strip().lower().removeprefix("standard_")
    names = (*MIG_SIZES_LISTED_BY_AKS, *SAME_GPU_AS)
    known = {each.lower().removeprefix("standard_"): each for each in names}
    by_gpu = catalogue.nearest(typed, similarity=0.85)
    if by_gpu and _mig_gpu(by_gpu):
        return by_gpu.name
    return next((known[key] for key in difflib.get_close_matches(typed, known, 1, 0.85)), None)


def _no_mig(name: str, problem: str, guess: str | None = None) -> MigError:
    return MigError(name, problem, fix=f"did you mean {guess}?" if guess else _USE_ANOTHER)
