"""The runs and the bandwidth curve as text."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from ndforge.control.fabric.runs import Run
from ndforge.control.fabric.stage_result import Standing
from ndforge.operate.verify.results import Verification, company, detail, in_bytes, outcome

_MOST_PASSES_LISTED = 8  # in a round
_BAR_WIDTH = 24


def tables(result: Verification) -> list[list[list[str]]]:
    """Each as rows of cells."""
    curves = [standing for standing in result.standings if standing.curve]
    found = [_runs(result.standings)] if result.standings else []
    return [*found, _curves(curves)] if curves else found


def _runs(standings: Sequence[Standing]) -> list[list[str]]:
    fastest = max(run.gbs or 0 for standing in standings for run in standing.runs)
    rows = [["STAGE", "ROUND", "NODES", "GB/s", "", "RESULT"]]
    for standing in standings:
        for round_, runs in groupby(standing.runs, key=lambda run: run.round):
            cells = _round(standing, list(runs), fastest)
            rows += ([standing.stage.value, str(round_), *each] for each in cells)
    return rows


def _round(standing: Standing, runs: Sequence[Run], fastest: float) -> Iterator[list[str]]:
    passes = sorted(run.gbs or 0 for run in runs if standing.passes(run))
    is_crowded = len(passes) > _MOST_PASSES_LISTED
    if is_crowded:
        span = f"{passes[0]:.0f} to {passes[-1]:.0f}"
        yield [f"{len(passes)} runs", span, _bar(passes[0], fastest), "pass"]
    for run in runs:
        if not (is_crowded and standing.passes(run)):
            figure = "-" if run.gbs is None else f"{run.gbs:.1f}"
            said = ": ".join(filter(None, (outcome(standing, run), detail(run))))
            yield [company(run), figure, _bar(run.gbs or 0, fastest), said]


def _curves(standings: Sequence[Standing]) -> list[list[str]]:
    """The bars are of the last stage, which is the nearest to a job."""
    drawn = standings[-1].curve
    rows = [["MESSAGE", *(f"{each.stage.upper()} GB/s" for each in standings), ""]]
    for size in sorted({size for standing in standings for size in standing.curve}):
        figures = (f"{it.curve[size]:.1f}" if size in it.curve else "-" for it in standings)
        rows.append([in_bytes(size), *figures, _bar(drawn.get(size, 0), max(drawn.values()))])
    return rows


def _bar(value: float, most: float) -> str:
    return "#" * round(_BAR_WIDTH * value / most) if most else ""
