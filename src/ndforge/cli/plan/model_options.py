"""The flags for a model and its GPUs, and how `serve` and `train` show a GPU's memory."""

from collections.abc import Mapping

from ndforge.cli.plan.common import option

MODEL = option("MODEL", "A config.json or its folder, a preset such as llama-3.1-70b, or 70B.")
PARAMETERS = option("N", "The parameter count, alone or in place of the model's.")
LAYERS = option("N", "Raw numbers: the layers.")
HIDDEN = option("N", "Raw numbers: the hidden size.")
HEADS = option("N", "Raw numbers: the attention heads.")
KV_HEADS = option("N", "Raw numbers: the key-value heads.")
HEAD_DIM = option("N", "Raw numbers: the width of a head.")
SIZES = option("SIZE", "Consider only this size; may repeat.")
GPU_MEMORY = option("BASIS", "reported, nominal, or a size such as 141GB.", "reported")
RESERVE = option("SHARE", "Of each GPU, for the runtime.", "10%")
PRICE = option("USD", "Your own price of one VM of --size.")

RAW_NUMBERS = ("parameters", "layers", "hidden", "heads", "kv_heads")  # for `load_model`
BAR_WIDTH = 10


def short_name(size: str) -> str:
    return size.removeprefix("Standard_")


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
