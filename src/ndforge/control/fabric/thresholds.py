"""The speeds that a stage must reach."""

from dataclasses import dataclass

from ndforge.catalogue import Size
from ndforge.control.fabric.baselines import Baseline
from ndforge.control.fabric.stages import Stage
from ndforge.diagnose.readers.nccl_tests import FAULTY_SHARE, HEALTHY_SHARE, line_rate_gbs

KEEPING_UP = 0.90  # of a baseline, and of the other nodes


@dataclass(frozen=True)
class Thresholds:
    """Bus bandwidths in GB/s at the largest message. They are zero where none is known."""

    healthy: float = 0  # a slower run is a warning
    faulty: float = 0  # a slower run fails
    basis: str = ""  # where `faulty` comes from, in words


def thresholds_for(size: Size, stage: Stage, nodes: int, baseline: Baseline | None) -> Thresholds:
    """`nodes` is how many take part in one run."""
    thresholds = _of_the_catalogue(size, stage)
    figure = baseline and baseline.figure(stage, nodes)
    stored = figure and figure.curve[max(figure.curve)]
    if stored and (mark := KEEPING_UP * stored) > thresholds.faulty:
        basis = f"{KEEPING_UP:.0%} of the baseline's {stored:.0f}"
        return Thresholds(max(thresholds.healthy, mark), mark, basis)
    return thresholds


def _of_the_catalogue(size: Size, stage: Stage) -> Thresholds:
    if stage is Stage.ALONE:
        floor = size.all_reduce_floor_gbs
        return Thresholds(floor, floor, "the size's floor") if floor else Thresholds()
    if stage is Stage.RACKS:
        wire = size.ib_ports * size.ib_gbps / 8
        return Thresholds(wire, wire, "what InfiniBand could carry without NVLink")
    rate = line_rate_gbs(size)
    return Thresholds(
        HEALTHY_SHARE * rate, FAULTY_SHARE * rate, f"{FAULTY_SHARE:.0%} of the line rate"
    )
