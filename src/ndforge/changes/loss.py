"""The one rule for giving nodes back, and its one wording, for scale sets and AKS pools."""

from collections.abc import Iterator
from dataclasses import dataclass

from ndforge.arm.properties import Properties, dig
from ndforge.words import counted
from ndforge_node.findings import Finding, Status

SCARCE = "the capacity may not return for weeks"


@dataclass(frozen=True)
class Resize:
    """A pool goes from `running` nodes to `wanted`. A rebuild keeps none of those that run."""

    running: int
    wanted: int
    rebuilds: bool = False

    @property
    def lost(self) -> int:
        return self.running if self.rebuilds else max(0, self.running - self.wanted)

    @property
    def added(self) -> int:
        return self.wanted - (self.running - self.lost)


def judge_shrink(pool: str, resize: Resize, allowed: int | None, fix: str) -> Iterator[Finding]:
    """A shrink is refused unless `allowed`, the pool's allowShrinkTo, covers it."""
    if allowed is not None:
        yield open_guard(pool, "allowShrinkTo", f"shrink to {counted(allowed)}")
    if not resize.lost:
        return
    message = (
        f"Azure has {counted(resize.running)} and the config says {resize.wanted}: this shrink "
        f"{giving_back(resize.lost)}; {SCARCE}"
    )
    if allowed is not None and allowed <= resize.wanted:
        yield Finding("shrink", Status.WARN, pool, message)
    else:
        yield Finding("shrink", Status.FAIL, pool, message, fix)


def open_guard(subject: str, key: str, loss: str) -> Finding:
    """Warn that a key which allows a loss is still set."""
    message = f"{key} is set, so `up` may {loss} without asking"
    return Finding("guard-open", Status.WARN, subject, message, "remove it after this change")


def capacity(scale_set: Properties | None) -> int:
    return int(dig(scale_set, "sku.capacity") or 0)


def giving_back(nodes: int) -> str:
    return f"gives {counted(nodes)} back to Azure and wipes {'its' if nodes == 1 else 'their'} NVMe"
