"""The report's two charts, as inline SVG that takes its colours from the page."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

from ndforge.control.fabric.stage_result import StageResult
from ndforge.operate.verify.results import Verification, company, in_bytes, outcome

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 900, 130, 30, 16, 44
_ROW_HEIGHT, _CURVE_HEIGHT = 44, 280
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, without chance


@dataclass(frozen=True)
class _Axis:
    """An axis of GB/s, from zero to a round figure."""

    ticks: Sequence[float]
    start: float
    end: float

    @classmethod
    def up_to(cls, most: float, start: float, end: float) -> "_Axis":
        most = max(most, 1)
        unit = 10 ** math.floor(math.log10(most / 6))
        step = next(unit * each for each in (1, 2, 5, 10) if most / (unit * each) <= 6)
        return cls([step * n for n in range(math.ceil(most / step) + 1)], start, end)

    def at(self, gbs: float) -> float:
        return round(self.start + (self.end - self.start) * gbs / self.ticks[-1], 1)


def spread(stage_results: Sequence[StageResult]) -> str:
    """A dot for each run, in a row for each round."""
    rows = [(it, n) for it in stage_results for n in sorted({run.round for run in it.runs})]
    figures = [max(run.gbs or 0, it.slow_under) for it in stage_results for run in it.runs]
    axis = _Axis.up_to(max(figures), _LEFT, _WIDTH - _RIGHT)
    floor = _TOP + _ROW_HEIGHT * len(rows)
    parts = [_text((_LEFT + _WIDTH) / 2, floor + 38, "bus bandwidth at the largest message, GB/s")]
    for tick in axis.ticks:
        x = axis.at(tick)
        parts += [_line(x, _TOP, x, floor, "grid"), _text(x, floor + 18, f"{tick:g}")]
    for number, (stage_result, round_) in enumerate(rows):
        parts += _row(stage_result, round_, axis, _TOP + _ROW_HEIGHT * (number + 0.5))
    return _svg("The speed of every run", floor + _BOTTOM, parts)


def _row(stage_result: StageResult, round_: int, axis: _Axis, middle: float) -> Iterator[str]:
    yield _text(_LEFT - 14, middle + 4, f"{stage_result.stage}, round {round_}", "end")
    reach = _ROW_HEIGHT / 2 - 4
    if stage_result.slow_under:
        x = axis.at(stage_result.slow_under)
        yield _line(x, middle - reach, x, middle + reach, "limit")
    runs = [run for run in stage_result.runs if run.round == round_]
    for number, run in enumerate(runs):
        y = middle + ((number * _GOLDEN + 0.5) % 1 - 0.5) * (2 * reach - 8)
        said = "no result" if run.gbs is None else f"{run.gbs:.1f} GB/s"
        place = f'cx="{axis.at(run.gbs or 0)}" cy="{y:.1f}" r="{5 if len(runs) < 20 else 3}"'
        title = f"<title>{escape(company(run))}: {said}</title>"
        yield f'<circle class="{outcome(stage_result, run)}" {place}>{title}</circle>'


def curves(result: Verification) -> str:
    """Bandwidth against message size: a line for each stage, and a dashed one for its baseline."""
    # Each line has its CSS classes, its name and its curve.
    lines = [(it.stage.value, it.stage.value, it.curve) for it in result.stage_results]
    for it in result.stage_results:
        lines.append((f"{it.stage} stored", f"{it.stage}, baseline", result.stored_curve(it)))
    lines = [(kind, name, curve) for kind, name, curve in lines if curve]
    sizes = sorted({size for *_, curve in lines for size in curve})
    floor, left = _TOP + _CURVE_HEIGHT, _LEFT / 2
    axis = _Axis.up_to(max(max(curve.values()) for *_, curve in lines), floor, _TOP)
    octaves = math.log2(sizes[-1] / sizes[0]) or 1

    def x_of(size: int) -> float:
        return round(left + (_WIDTH - _RIGHT - left) * math.log2(size / sizes[0]) / octaves, 1)

    parts = [_text((left + _WIDTH) / 2, floor + 38, "message size")]
    parts += [_text(x_of(size), floor + 18, in_bytes(size)) for size in sizes]
    for tick in axis.ticks:
        y = axis.at(tick)
        label = f"{tick:g} GB/s" if tick == axis.ticks[-1] else f"{tick:g}"
        parts += [_line(left, y, _WIDTH - _RIGHT, y, "grid"), _text(left - 6, y + 4, label, "end")]
    for number, (kind, name, curve) in enumerate(lines):
        points = " ".join(f"{x_of(size)},{axis.at(gbs)}" for size, gbs in sorted(curve.items()))
        y = _TOP + 20 * (number + 1)
        label = f"{name}: {curve[max(curve)]:.0f} GB/s"
        parts += [
            f'<polyline class="curve {kind}" points="{points}"/>',
            _line(left + 16, y, left + 46, y, f"curve {kind}"),
            _text(left + 54, y + 4, label, "start"),
        ]
    return _svg("Bus bandwidth by message size", floor + _BOTTOM, parts)


def _svg(title: str, height: float, parts: Sequence[str]) -> str:
    opening = f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{title}">'
    return "\n".join(['<div class="scroll">', opening, *parts, "</svg></div>"])


def _line(x1: float, y1: float, x2: float, y2: float, kind: str) -> str:
    return f'<line class="{kind}" x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
