"""The speeds that a stage must reach."""

from dataclasses import dataclass

from ndforge.catalogue import Size
from ndforge.control.fabric.baselines import Baseline
from ndforge.control.fabric.stages import Stage
from ndforge.diagnose.readers.nccl_tests import FAULTY_SHARE, HEALTHY_SHARE, line_rate_gbs

KEEPING_UP = 0.90  # of a baseline, and of the other nodes


@dataclass(frozen=True)
class Marks:
    """In GB/s of bus bandwidth at the largest message. Zero where none is known."""

    healthy: float = 0  # under it warns
    faulty: float = 0  # under it fails
    basis: str = ""  # of `faulty`, in words


def marks_for(size: Size, stage: Stage, nodes: int, baseline: Baseline | None) -> Marks:
    """`nodes` is how many take part in one run."""
    marks = _of_the_catalogue(size, stage)
    stored = baseline.gbs(stage, nodes) if baseline else None
    if stored and (mark := KEEPING_UP * stored) > marks.faulty:
        basis = f"{KEEPING_UP:.0%} of the baseline's {stored:.0f}"
        return Marks(max(marks.healthy, mark), mark, basis)
    return marks


def _of_the_catalogue(size: Size, stage: Stage) -> Marks:
    if stage is Stage.ALONE:
        floor = size.all_reduce_floor_gbs
        return Marks(floor, floor, "the size's floor") if floor else Marks()
    if stage is Stage.RACKS:
        wire = size.ib_ports * size.ib_gbps / 8
        return Marks(wire, wire, "what InfiniBand could carry without NVLink")
    rate = line_rate_gbs(size)
    return Marks(HEALTHY_SHARE * rate, FAULTY_SHARE * rate, f"{FAULTY_SHARE:.0%} of the line rate")
