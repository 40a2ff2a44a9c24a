"""`ndforge verify`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ndforge.cli.common import JsonOption
from ndforge.cli.operating import on_cluster, report
from ndforge.cli.terminal import say, table
from ndforge.errors import InputError

if TYPE_CHECKING:
    from ndforge.operate.session import Session


@on_cluster
def verify(
    cluster: "Session",
    nodes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NODE...]", help="Only these nodes.", show_default=False),
    ] = None,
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
    ] = 300,
    as_json: JsonOption = False,
) -> None:
    """Prove the fabric on idle nodes, and name any slow one."""
    from ndforge.control.fabric import bench
    from ndforge.control.fabric.baselines import Baselines
    from ndforge.operate.verify import baseline_saving, terminal, whole
    from ndforge.operate.verify.report import render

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
    if not as_json:
        for rows in terminal.tables(result):
            print(table(rows), end="\n\n")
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
