"""The loss of nodes, in one wording, so that operators learn to look for it."""

from ndforge.arm.properties import Properties, dig
from ndforge.words import counted

SCARCE = "the capacity may not return for weeks"


def capacity(scale_set: Properties) -> int:
    return int(dig(scale_set, "sku.capacity") or 0)


def giving_back(nodes: int) -> str:
    return f"gives {counted(nodes)} back to Azure and wipes {'its' if nodes == 1 else 'their'} NVMe"
