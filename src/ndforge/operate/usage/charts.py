"""The page's charts. They are plain elements, which take their colours from its style."""

import time
from collections.abc import Iterable, Mapping
from html import escape

from ndforge.operate.usage.ledger import HOUR, Hours, Ledger
from ndforge.operate.usage.panels import Live
from ndforge.operate.usage.report import WORDS
from ndforge.operate.usage.runs import Part
from ndforge.words import figure, percent

_TICKS = 5
_MOST_NAMED = 40  # beyond this a node's name shows only under the pointer

Cell = tuple[float | None, str]  # how full it is, if that is known, and what to say of it


def time_line(book: Ledger) -> str:
    """The GPUs in each part, on average over each column's time."""
    starts = range(book.start, book.end, book.column_seconds)
    means = [
        {part: hours[part] * HOUR / min(book.column_seconds, book.end - start) for part in Part}
        for start, hours in zip(starts, book.columns, strict=True)
    ]
    most = max(sum(mean.values()) for mean in means) or 1

    def column(start: int, mean: Mapping[Part, float]) -> str:
        said = (f"{WORDS[part]}: {figure(gpus, 1)}" for part, gpus in mean.items() if gpus > 0.05)
        title = escape("\n".join([_when(start), *said]))
        parts = (
            f'<i class="{p}" style="height:{it / most:.2%}"></i>' for p, it in mean.items() if it
        )
        return f'<div title="{title}">{"".join(parts)}</div>'

    times = (book.start + (book.end - book.start) * n / (_TICKS - 1) for n in range(_TICKS))
    return (
        f'<div class="faint">{figure(most, 0)} GPUs</div>'
        f'<div class="line" role="img" aria-label="GPUs by their use, over time">'
        f"{''.join(map(column, starts, means))}</div>"
        f'<div class="ticks">{"".join(f"<span>{_when(each)}</span>" for each in times)}</div>'
    )


def bar(hours: Hours, most: float) -> str:
    parts = (
        f'<i class="{part}" style="width:{hours[part] / most:.2%}" title="{WORDS[part]}"></i>'
        for part in Part
        if hours[part]
    )
    return f'<div class="bar">{"".join(parts)}</div>'


def gpu_map(live: Live) -> str:
    def cells(node: str) -> Iterable[Cell]:
        for number in map(str, range(live.gpus_per_node)):
            if gpu := live.gpus[node].get(number):
                owner = f", job {gpu.job} of {gpu.user}" if gpu.job else ""
                yield gpu.busy, f"GPU {number}: {percent(gpu.busy)} busy{owner}"
            else:
                yield None, f"GPU {number}: no reading"

    return _map({node: cells(node) for node in live.gpus}, "kept", "idle to fully busy")


def rail_map(live: Live) -> str:
    rails = sorted({rail for sent in live.rails.values() for rail in sent}) or ["rails"]

    def cells(node: str) -> Iterable[Cell]:
        for rail in rails:
            sent = live.rails[node].get(rail)
            words = "no reading" if sent is None else f"{figure(sent / 1e9, 1)} GB/s sent"
            yield None if sent is None else sent / live.rail_bytes, f"{rail}: {words}"

    scale = f"silent to {figure(live.rail_bytes / 1e9)} GB/s sent"
    return _map({node: cells(node) for node in live.rails}, "saving", scale)


def _map(nodes: Mapping[str, Iterable[Cell]], tone: str, scale: str) -> str:
    """A tile for each node, with a cell for each of its devices."""
    is_named = len(nodes) <= _MOST_NAMED

    def tile(node: str, cells: Iterable[Cell]) -> str:
        name = f"<span>{escape(node.rpartition('-')[2])}</span>" if is_named else ""
        devices = "".join(_cell(full, f"{node} {said}") for full, said in cells)
        return f"<li>{name}<div>{devices}</div></li>"

    key = "".join(_cell(full / 4, "") for full in range(5))
    return (
        f'<div class="map {tone}{" named" * is_named}">'
        f"<ul>{''.join(map(tile, nodes, nodes.values()))}</ul>"
        f"<p>{key} {scale} &emsp;{_cell(None, '')} no reading</p></div>"
    )


def _cell(full: float | None, said: str) -> str:
    look = 'class="unknown"' if full is None else f'style="--full:{min(full, 1):.0%}"'
    return f'<i {look} title="{escape(said)}"></i>'


def _when(moment: float) -> str:
    return time.strftime("%b %d %H:%M", time.gmtime(moment))
