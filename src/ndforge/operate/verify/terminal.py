"""The runs and the bandwidth curve as text."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from ndforge.control.fabric.runs import Run
from ndforge.control.fabric.stage_result import StageResult
from ndforge.operate.verify.results import Verification, company, detail, in_bytes, outcome

_MOST_PASSES_LISTED = 8  # in a round
_BAR_WIDTH = 24


def tables(result: Verification) -> list[list[list[str]]]:
    """The tables to print, each as rows of cells."""
    curves = [stage_result for stage_result in result.stage_results if stage_result.curve]
    found = [_runs(result.stage_results)] if result.stage_results else []
    return [*found, _curves(curves)] if curves else found


def _runs(stage_results: Sequence[StageResult]) -> list[list[str]]:
    fastest = max(run.gbs or 0 for stage_result in stage_results for run in stage_result.runs)
    rows = [["STAGE", "ROUND", "NODES", "GB/s", "", "RESULT"]]
    for stage_result in stage_results:
        for round_, runs in groupby(stage_result.runs, key=lambda run: run.round):
            cells = _round(stage_result, list(runs), fastest)
            rows += ([stage_result.stage.value, str(round_), *each] for each in cells)
    return rows


def _round(stage_result: StageResult, runs: Sequence[Run], fastest: float) -> Iterator[list[str]]:
    passes = sorted(run.gbs or 0 for run in runs if stage_result.passes(run))
    is_crowded = len(passes) > _MOST_PASSES_LISTED
    if is_crowded:
        span = f"{passes[0]:.0f} to {passes[-1]:.0f}"
        yield [f"{len(passes)} runs", span, _bar(passes[0], fastest), "pass"]
    for run in runs:
        if not (is_crowded and stage_result.passes(run)):
            figure = "-" if run.gbs is None else f"{run.gbs:.1f}"
            said = ": ".join(filter(None, (outcome(stage_result, run), detail(run))))
            yield [company(run), figure, _bar(run.gbs or 0, fastest), said]


def _curves(stage_results: Sequence[StageResult]) -> list[list[str]]:
    """The bars are of the last stage, which is the nearest to a job."""
    drawn = stage_results[-1].curve
    rows = [["MESSAGE", *(f"{each.stage.upper()} GB/s" for each in stage_results), ""]]
    for size in sorted({size for stage_result in stage_results for size in stage_result.curve}):
        figures = (f"{it.curve[size]:.1f}" if size in it.curve else "-" for it in stage_results)
        rows.append([in_bytes(size), *figures, _bar(drawn.get(size, 0), max(drawn.values()))])
    return rows


def _bar(value: float, most: float) -> str:
    return "#" * round(_BAR_WIDTH * value / most) if most else ""
