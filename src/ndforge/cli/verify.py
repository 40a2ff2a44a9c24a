"""`ndforge verify`"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from ndforge.cli.common import JsonOption
from ndforge.cli.operating import on_cluster, optional_nodes, report
from ndforge.cli.terminal import say, table
from ndforge.control.fabric import bench
from ndforge.control.fabric.baselines import Baselines
from ndforge.control.fabric.runs import Run
from ndforge.control.fabric.stage_result import StageResult
from ndforge.errors import InputError
from ndforge.operate.session import Session
from ndforge.operate.verify import baseline_saving, whole
from ndforge.operate.verify.report import render
from ndforge.operate.verify.results import company, detail, in_bytes, outcome

_MOST_PASSES_LISTED = 8  # in a round
_BAR_WIDTH = 24


@on_cluster
def verify(
    cluster: Session,
    nodes: Annotated[list[str] | None, optional_nodes("Only these nodes.")] = None,
    deep: Annotated[
        bool, typer.Option("--deep", help="Also run Azure's node health checks.")
    ] = False,
    save_baseline: Annotated[
        bool, typer.Option("--save-baseline", help="If it passes, keep its figures as the mark.")
    ] = False,
    baselines: Annotated[
        Path | None,
        typer.Option(
            envvar="NDFORGE_BASELINES", file_okay=False, help="A team's folder of baselines."
        ),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Where to write the report.")
    ] = None,
    time_limit: Annotated[
        int, typer.Option(min=1, max=3600, metavar="SECONDS", help="For one run of the test.")
    ] = bench.SECONDS_A_RUN,
    as_json: JsonOption = False,
) -> None:
    """Prove the fabric on idle nodes, and name any slow one."""
    if html and not html.parent.is_dir():
        raise InputError(f"--html is {html}, whose folder does not exist", fix="create it first")
    store, folder = Baselines(baselines or cluster.baselines_folder), bench.new_folder(cluster)
    named = cluster.pick(nodes) if nodes else []
    result = whole.verify(cluster, named, store, folder, deep=deep, seconds=time_limit)
    if save_baseline:
        result = baseline_saving.save(result, store)
    elif result.stage_results and not result.baseline:
        say("No baseline applies; --save-baseline keeps a passing run as one")
    file = _write(html or folder / "report.html", render(result))
    if result.stage_results and not as_json:
        print(table(_runs(result.stage_results)), end="\n\n")
        if measured := [each for each in result.stage_results if each.curve]:
            print(table(_curves(measured)), end="\n\n")
    report(result.findings, as_json, **result.as_json(), report=file)


def _write(file: Path, page: str) -> str | None:
    """A report that cannot be written must not cost the verdict."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page, encoding="utf-8")
    except OSError as error:
        say(f"The report cannot be written to {file}: {error.strerror}")
        return None
    say(f"The report is in {file}")
    return str(file)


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
