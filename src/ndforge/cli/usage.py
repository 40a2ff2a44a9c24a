"""`ndforge report` and `ndforge dashboard`"""

import contextlib
import json
import sys
import time
import webbrowser
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import typer

from ndforge.cli.common import JsonOption
from ndforge.cli.operating import on_cluster, printable
from ndforge.cli.terminal import say, show, table
from ndforge.errors import InputError
from ndforge.operate.session import Session
from ndforge.operate.usage import dashboard as serving
from ndforge.operate.usage import page, panels
from ndforge.operate.usage import report as reporting
from ndforge.operate.usage.ledger import Spender
from ndforge.operate.usage.report import WORDS, Report, gpu_hours_of, stamp
from ndforge.operate.usage.runs import Part
from ndforge.words import dollars, duration, percent
from ndforge_node.findings import render_text

SinceOption = Annotated[
    str, typer.Option(metavar="WHEN", help="Such as 12h, 30d or 2026-12-01, in UTC.")
]

_MOST_ROWS = 10
_LONGEST_NAME = 30
_REPORT_SECONDS = 300  # the dashboard's history is read this often, and its live part each time


@on_cluster
def report(
    cluster: Session,
    since: SinceOption = "30d",
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a row for each job.")] = False,
    html: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Also write it as a page with charts.")
    ] = None,
) -> None:
    """Show who used the GPUs, and what became of every paid hour."""
    if as_json and as_csv:
        raise InputError("--json and --csv contradict each other", fix="pass one of them")
    found = reporting.gather(cluster, reporting.since(since, time.time()), cluster.spec)
    if html:
        try:
            html.write_text(page.render(found), encoding="utf-8")
        except OSError as error:
            raise InputError(f"cannot write {html}: {error.strerror}", fix="name another") from None
        say(f"The page is in {html}")
    if as_json:
        print(json.dumps(reporting.as_json(found), indent=2))
    elif as_csv:
        print(reporting.as_csv(found), end="")
    else:
        show("\n\n".join(_paragraphs(found)))
    if found.findings:
        say(render_text(found.findings))
        raise typer.Exit(3)


@on_cluster
def dashboard(
    cluster: Session,
    since: SinceOption = "24h",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="On 127.0.0.1; 0 is any.")] = 0,
) -> None:
    """Open the report live, with a map of all GPUs and InfiniBand rails."""

    @lru_cache(maxsize=1)
    def history(period: float) -> Report:
        cluster.refresh()
        return reporting.gather(cluster, reporting.since(since, time.time()), cluster.spec)

    def render() -> str:
        return page.render(history(time.time() // _REPORT_SECONDS), panels.live(cluster))

    render()  # so that a cluster that cannot be reached ends the command
    server, address = serving.server(render, port)
    with server, contextlib.suppress(KeyboardInterrupt):
        print(address, flush=True)
        say("Only this machine can open that address. Ctrl-C ends it.")
        if sys.stdout.isatty():
            webbrowser.open(address)
        server.serve_forever()


def grafana() -> None:
    """Print a dashboard for Grafana, on the metrics that metricsRemoteWrite sends."""
    print(json.dumps(panels.for_grafana(), indent=2))


def _paragraphs(found: Report) -> Iterator[str]:
    book = found.ledger
    hours, whole = book.hours, sum(book.hours.values())

    def figures(gpu_hours: float) -> list[str]:
        usd = found.usd(gpu_hours)
        return [f"{gpu_hours:,.1f}", "-" if usd is None else dollars(usd)]

    def spenders(title: str, listed: Sequence[Spender]) -> Iterator[str]:
        rows = [
            [_short(f"{it.job} {it.name}".strip()), it.user or it.team, *figures(it.total)]
            for it in listed
        ]
        if rows:
            yield _first([title, "OF" * (title != "TEAM"), "GPU-HOURS", "COST"], rows)

    yield f"{found.cluster}, from {stamp(book.start)} to {stamp(book.end)}"
    parts = [[WORDS[p], *figures(hours[p]), percent(hours[p] / (whole or 1))] for p in Part]
    yield table([["", "GPU-HOURS", "COST", "SHARE"], *parts, ["Paid", *figures(whole), ""]])
    for title, listed in (("TEAM", book.teams), ("USER", book.users), ("JOB", book.jobs)):
        yield from spenders(title, listed)
    if stops := sorted(book.stops, key=gpu_hours_of, reverse=True):
        rows = [
            [stamp(it.time)[:16], it.run.job, figures(gpu_hours_of(it))[1], printable(it.cause)]
            for it in stops
        ]
        yield _first(["INTERRUPTED", "JOB", "COST", "CAUSE"], rows)
    if book.gaps:
        missing = duration(sum(last - first for first, last in book.gaps))
        yield f"Prometheus has no data for {missing} of this time."
    yield f"Costs are of the nodes alone, at {found.price_source}."


def _first(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rest = len(rows) - _MOST_ROWS
    more = f"\nand {rest:,} more, which --json and --html show" if rest > 0 else ""
    return table([heading, *rows[:_MOST_ROWS]]) + more


def _short(name: str) -> str:
    return printable(name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}...")
