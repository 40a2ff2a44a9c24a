"""The report as one page. With live readings it is the dashboard."""

from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files

from ndforge.operate import pages
from ndforge.operate.usage import charts
from ndforge.operate.usage.ledger import Spender
from ndforge.operate.usage.panels import Live
from ndforge.operate.usage.report import WORDS, Report, gpu_hours_of, stamp
from ndforge.operate.usage.runs import Part
from ndforge.words import counted, dollars, duration, figure, percent

REFRESH_SECONDS = 30

_MOST_ROWS = 15


def render(report: Report, live: Live | None = None) -> str:
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    title = f"{report.cluster}: where the money goes"
    body = "\n".join([f"<h1>{escape(title)}</h1>", *_sections(report, live)])
    return pages.page(title, style, body, refresh=REFRESH_SECONDS if live else None)


def _sections(report: Report, live: Live | None) -> Iterator[str]:
    book = report.ledger
    hours, whole = book.hours, sum(book.hours.values())
    about = f"{report.size}, from {_when(book.start)} to {_when(book.end)} UTC."
    about += f" Costs are of the nodes alone, at {report.price_source}."
    yield f"<p>{escape(about)}</p>"
    for each in report.findings:
        yield f'<p class="problem">{escape(f"{each.subject} cannot be read: {each.message}")}</p>'
    tiles = {
        "paid": _cost(report, whole),
        "GPU-hours": figure(whole, 0 if whole > 100 else 2),
        "became training that was kept": percent(hours[Part.KEPT] / whole) if whole else "-",
        "interruptions": figure(len(book.stops)),
    }
    yield f'<ul class="tiles">{"".join(f"<li><b>{v}</b>{k}</li>" for k, v in tiles.items())}</ul>'
    if live:
        yield from ("<h2>GPUs now</h2>", charts.gpu_map(live))
        if live.rail_bytes:
            yield from ("<h2>InfiniBand now</h2>", charts.rail_map(live))
    yield from ("<h2>Every paid hour</h2>", charts.time_line(book))
    rows = (
        [
            f'<i class="{part}"></i>{WORDS[part]}',
            f"{hours[part]:,.1f}",
            _cost(report, hours[part]),
            percent(hours[part] / whole) if whole else "-",
        ]
        for part in Part
    )
    yield pages.table(("", "GPU-hours", "Cost", "Share"), rows, "parts")
    if book.gaps:
        missing = duration(sum(last - first for first, last in book.gaps))
        yield f"<p>Prometheus has no data for {missing}, in {counted(len(book.gaps), 'gap')}.</p>"
    for title, spenders in (("Teams", book.teams), ("Users", book.users), ("Jobs", book.jobs)):
        if spenders:
            yield from (f"<h2>{title}</h2>", _spenders(report, spenders))
    if book.stops:
        yield from ("<h2>Interruptions</h2>", _stops(report))


def _spenders(report: Report, spenders: Sequence[Spender]) -> str:
    def cells(each: Spender) -> list[str]:
        whose = ", ".join(filter(None, (each.job and f"job {each.job}", each.user, each.team)))
        return [
            f'{escape(each.name)} <span class="faint">{escape(whose)}</span>',
            f"{each.total:,.1f}",
            _cost(report, each.total),
            charts.bar(each.hours, spenders[0].total),
        ]

    return _long_table(("", "GPU-hours", "Cost", ""), list(map(cells, spenders)), "spenders")


def _stops(report: Report) -> str:
    rows = [
        [
            _when(each.time),
            escape(f"{each.run.job} of {each.run.user}"),
            escape(each.cause),
            duration(round(each.lost)),
            duration(round(each.restart)) if each.restart else "-",
            _cost(report, gpu_hours_of(each)),
        ]
        for each in reversed(report.ledger.stops)
    ]
    return _long_table(("Time", "Job", "Cause", "Work lost", "Restart", "Cost"), rows, "stops")


def _long_table(heads: Sequence[str], rows: Sequence[Sequence[str]], kind: str) -> str:
    first, rest = pages.table(heads, rows[:_MOST_ROWS], kind), rows[_MOST_ROWS:]
    return first + (
        pages.folded(f"{len(rest):,} more", pages.table((), rest, kind)) if rest else ""
    )


def _cost(report: Report, gpu_hours: float) -> str:
    usd = report.usd(gpu_hours)
    return "-" if usd is None else dollars(usd)


def _when(time: float) -> str:
    return stamp(time)[:16].replace("T", " ")
