"""What each Azure GPU size has, and what any size name says about itself."""

from ndforge.catalogue.names import SizeName, decode
from ndforge.catalogue.sizes import (
    GPU_REGIONS,
    HPC_IMAGE,
    PRICES_AS_OF,
    SIZES,
    Size,
    find,
    lookup,
    nearest,
    refuse_unrentable,
    require_region,
    unknown_size,
)

__all__ = [
    "GPU_REGIONS",
    "HPC_IMAGE",
    "PRICES_AS_OF",
    "SIZES",
    "Size",
    "SizeName",
    "decode",
    "find",
    "lookup",
    "nearest",
    "refuse_unrentable",
    "require_region",
    "unknown_size",
]
