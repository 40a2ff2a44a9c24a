"""The options that `serve` and `train` share, and how both show a GPU's memory."""

from collections.abc import Mapping
from typing import Annotated

from ndforge import catalogue
from ndforge.cli.plan.common import (
    option,
)

Layers = Annotated[str | None, option("N", "Raw numbers: the layers.")]
Hidden = Annotated[str | None, option("N", "Raw numbers: the hidden size.")]
Heads = Annotated[str | None, option("N", "Raw numbers: the attention heads.")]
KvHeads = Annotated[str | None, option("N", "Raw numbers: the key-value heads.")]
HeadDim = Annotated[str | None, option("N", "Raw numbers: the width of a head.")]
Sizes = Annotated[list[str] | None, option("SIZE", "Consider only this size; may repeat.")]
GpuMemory = Annotated[str, option("BASIS", "reported, nominal, or a size such as 141GB.")]
Reserve = Annotated[str, option("SHARE", "Of each GPU, for the runtime.")]
Price = Annotated[str | None, option("USD", "Your own price of one VM of --size.")]

RAW_NUMBERS = ("parameters", "layers", "hidden", "heads", "kv_heads")  # for `load_model`
BAR_WIDTH = 20


def short_name(size: str) -> str:
    return size.removeprefix("Standard_")


def gpus_of(name: str) -> str:
    size = catalogue.lookup(name)
    return f"{size.gpus} x {size.gpu} {size.gpu_memory_gb} GB"


def bar(total: int, reserve: int, parts: Mapping[str, int]) -> str:
    """`parts` maps a character to its bytes. What is free is dots; an overflow ends in `>`."""
    usable = round(BAR_WIDTH * (total - reserve) / total)
    cells, spent = "", 0
    for character, size in parts.items():
        spent += size
        end = min(round(BAR_WIDTH * spent / total), BAR_WIDTH)
        cells += character * max(end - len(cells), 1)
    if spent > total - reserve:
        return f"[{cells[:BAR_WIDTH]:-<{BAR_WIDTH}}>"
    return f"[{cells[:usable].ljust(usable, '.'):-<{BAR_WIDTH}}]"
