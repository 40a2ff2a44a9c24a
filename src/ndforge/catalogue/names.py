"""Decode a VM size name by Azure's naming convention, whether or not the catalogue has it."""

import re
from dataclasses import dataclass

_NAME = re.compile(
    r"(?:standard_)?(?P<family>[a-z]{1,3})(?P<vcpus>\d+)(?:-(?P<active>\d+))?"
    r"(?P<features>[a-z]*?)(?P<labels>(?:_[a-z0-9]+)*?)(?:_?v(?P<version>\d+))?(?P<promo>_promo)?"
)
_ACCELERATOR = re.compile(r"[A-Z]{1,3}\d{1,4}[A-Z]?")
_AMD_ACCELERATOR = re.compile(r"MI\d+[A-Z]?|V[67]\d0")
_RACK_SCALE_ACCELERATOR = re.compile(r"(GB|VR)\d+")

_FAMILIES = {
    "ND": "GPU, for AI training",
    "NC": "GPU, for compute",
    "NCC": "GPU, confidential",
    "NV": "GPU, for visualization",
    "NG": "GPU, for gaming",
    "NP": "FPGA",
    "HB": "HPC, memory bandwidth",
    "HC": "HPC, dense compute",
    "HX": "HPC, extra memory",
    "A": "entry level",
    "B": "burstable",
    "D": "general purpose",
    "E": "memory optimized",
    "F": "compute optimized",
    "G": "memory and storage optimized",
    "H": "HPC",
    "L": "storage optimized",
    "M": "very large memory",
}
_FEATURES = {
    "a": "AMD processor",
    "b": "more remote storage bandwidth",
    "d": "local temporary disk",
    "e": "confidential (TDX)",
    "f": "flat vCPU to memory ratio",
    "i": "isolated: the whole host",
    "l": "low memory",
    "m": "the most memory of its series",
    "n": "network optimized",
    "o": "more local storage",
    "p": "Arm processor",
    "r": "RDMA (InfiniBand)",
    "s": "Premium SSD capable",
    "t": "tiny memory",
}


@dataclass(frozen=True)
class SizeName:
    family: str
    vcpus: int
    active_vcpus: int | None
    features: str
    labels: tuple[str, ...]
    version: int | None
    promo: bool = False

    def __str__(self) -> str:
        active = f"-{self.active_vcpus}" if self.active_vcpus else ""
        version = [f"v{self.version}"] if self.version else []
        promo = ["Promo"] if self.promo else []
        core = f"{self.family}{self.vcpus}{active}{self.features}"
        return "_".join(["Standard", core, *self.labels, *version, *promo])

    @property
    def rdma(self) -> bool:
        return "r" in self.features

    @property
    def has_gpus(self) -> bool:
        return self.family in {"ND", "NC", "NCC", "NV", "NG"}

    @property
    def accelerator(self) -> str | None:
        return next((label for label in self.labels if _ACCELERATOR.fullmatch(label)), None)

    @property
    def amd_gpus(self) -> bool:
        return bool(_AMD_ACCELERATOR.fullmatch(self.accelerator or ""))

    @property
    def rack_scale(self) -> bool:
        return bool(_RACK_SCALE_ACCELERATOR.fullmatch(self.accelerator or ""))

    @property
    def architecture(self) -> str:
        # The rack-scale sizes have Arm processors, but no `p` in their names.
        return "Arm64" if "p" in self.features or self.rack_scale else "x64"

    def explain(self) -> list[tuple[str, str]]:
        """Each part of the name, with its meaning."""
        parts = [
            (self.family, _FAMILIES.get(self.family) or _FAMILIES[self.family[0]]),
            (str(self.vcpus), "vCPUs"),
        ]
        if self.active_vcpus:
            parts.append((f"-{self.active_vcpus}", "vCPUs left active"))
        parts += [(letter, _FEATURES.get(letter, "undocumented")) for letter in self.features]
        for label in self.labels:
            parts.append((label, "accelerator" if label == self.accelerator else "variant"))
        if self.version:
            parts.append((f"v{self.version}", "generation"))
        return parts


def decode(name: str) -> SizeName | None:
    """Take a name in any letter case, with or without `Standard_`; None if it is no size name."""
    match = _NAME.fullmatch(re.sub(r"[\s_]+", "_", name.strip().lower()))
    if not match:
        return None
    family = match["family"].upper()
    if family not in _FAMILIES and family[0] not in _FAMILIES:
        return None
    return SizeName(
        family=family,
        vcpus=int(match["vcpus"]),
        active_vcpus=int(match["active"]) if match["active"] else None,
        features=match["features"],
        labels=tuple(match["labels"].upper().split("_")[1:]),
        version=int(match["version"]) if match["version"] else None,
        promo=bool(match["promo"]),
    )
