"""A verification as one page."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files

from ndforge.control.fabric.runs import Run
from ndforge.control.fabric.stage_result import StageResult
from ndforge.operate import pages
from ndforge.operate.verify import charts
from ndforge.operate.verify.results import LEFT_OUT, Verification, company, detail, outcome
from ndforge.words import counted
from ndforge_node.findings import Finding, Status, worst

_MOST_ROWS_OPEN = 10
_SIGNS = {"pass": "✓", "warn": "!", "unknown": "?", "fail": "✕", LEFT_OUT: "·"}


def render(result: Verification) -> str:
    verdict = worst(result.findings).value
    style = files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    body = "\n".join([f"<h1>{escape(result.cluster)} {_badge(verdict)}</h1>", *_sections(result)])
    return pages.page(f"{result.cluster}: {verdict}", style, body)


def _sections(result: Verification) -> Iterator[str]:
    yield _facts(result)
    yield "<h2>Nodes</h2>"
    yield from _nodes(result)
    yield "<h2>Findings</h2>"
    findings = sorted(result.findings, key=lambda finding: -finding.status.severity)
    problems = [_finding(each) for each in findings if each.status is not Status.PASS]
    passes = [_finding(each) for each in findings if each.status is Status.PASS]
    rest = problems[_MOST_ROWS_OPEN:]
    yield _table((), problems[:_MOST_ROWS_OPEN] if rest else problems + passes)
    if rest:
        yield pages.folded(
            f"{len(rest)} more, and {len(passes)} that pass", _table((), rest + passes)
        )
    if any(stage_result.curve for stage_result in result.stage_results):
        yield "<h2>Bandwidth curve</h2>"
        yield charts.curves(result)
        yield "<h2>Every run</h2>"
        yield "<p>A run left of the upright line is slow. One with no result lies at zero.</p>"
        yield charts.spread(result.stage_results)
    for stage_result in result.stage_results:
        yield f"<h2>{stage_result.stage.label.capitalize()}</h2>"
        yield from _runs(stage_result)


def _facts(result: Verification) -> str:
    facts = {"Verified": result.time, "Size": f"{len(result.nodes)} x {result.size.name}"}
    if key := result.key:
        facts |= {"Image": key.image, "Driver": key.driver, "Test": key.settings}
    stored = result.baseline
    facts["Baseline"] = (
        f"{stored.id}, from {stored.cluster} at {stored.saved}" if stored else "none"
    )
    items = (f"<dt>{name}</dt><dd>{escape(value)}</dd>" for name, value in facts.items())
    return f"<dl>{''.join(items)}</dl>"


def _nodes(result: Verification) -> Iterator[str]:
    """Host names differ only at their end, so a tile shows that."""
    prefix = result.nodes[0].rpartition("-")[0] if result.nodes else ""
    counts = Counter(result.verdicts.values())
    tally = (f"{_badge(kind)} {counts[kind]}" for kind in reversed(_SIGNS) if kind in counts)
    names = f"Names start with <code>{escape(prefix)}-</code>" if prefix else ""
    yield f'<p class="tally">{"".join(f"<span>{each}</span>" for each in [*tally, names])}</p>'
    yield '<ul class="nodes">'
    for node, verdict in result.verdicts.items():
        title = escape(f"{node}: {result.left_out.get(node, verdict)}")
        short = escape(node.removeprefix(f"{prefix}-"))
        yield f'<li class="{_class(verdict)}" title="{title}">{_SIGNS[verdict]} {short}</li>'
    yield "</ul>"


def _finding(finding: Finding) -> list[str]:
    fix = f'<div class="fix">{_prose(finding.fix)}</div>' if finding.fix else ""
    subject = f'<b>{escape(finding.subject)}</b><div class="fix">{escape(finding.id)}</div>'
    return [_badge(finding.status.value), subject, _prose(finding.message) + fix]


def _runs(stage_result: StageResult) -> Iterator[str]:
    fastest = max(max(run.gbs or 0, stage_result.slow_under) for run in stage_result.runs) or 1

    def cells(run: Run) -> list[str]:
        kind, share = outcome(stage_result, run), (run.gbs or 0) / fastest
        bar = f'<div class="bar"><div class="{kind}" style="width:{share:.1%}"></div></div>'
        figure = "" if run.gbs is None else f"{run.gbs:.1f}"
        said = f"{_badge(kind)} {escape(detail(run))}"
        return [str(run.round), escape(company(run)), figure, bar, said]

    heads = ("Round", "Nodes", "GB/s", "", "Result")
    bad = [run for run in stage_result.runs if not stage_result.passes(run)]
    good = [run for run in stage_result.runs if stage_result.passes(run)]
    if len(stage_result.runs) <= _MOST_ROWS_OPEN:
        yield _table(heads, map(cells, stage_result.runs))
        return
    for runs, said in ((bad, "did not pass"), (good, "passed")):
        if runs:
            is_open = runs is bad and len(runs) <= _MOST_ROWS_OPEN
            table = _table(heads, map(cells, runs))
            yield pages.folded(f"{counted(len(runs), 'run')} {said}", table, is_open=is_open)


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return pages.table(heads, rows, "runs" if heads else "findings")


def _badge(kind: str) -> str:
    return f'<span class="badge {_class(kind)}">{kind}</span>'


def _class(kind: str) -> str:
    return kind.replace(" ", "-")


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))
