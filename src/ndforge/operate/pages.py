"""What the HTML reports share. Each is one file that needs no network and runs no script."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def page(title: str, style: str, body: str, *, refresh: int | None = None) -> str:
    shared = files(__package__).joinpath("pages.css").read_text(encoding="utf-8")
    again = f'<meta http-equiv="refresh" content="{refresh}">\n' if refresh else ""
    return f"""\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
{again}<title>{escape(title)}</title>
<style>
{shared}{style}</style>
{body}
</html>
"""


def table(heads: Sequence[str], rows: Iterable[Sequence[str]], kind: str) -> str:
    """The cells are HTML already."""
    head = f"<tr>{''.join(f'<th>{each}</th>' for each in heads)}</tr>" if heads else ""
    lines = (f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return "\n".join(
        [f'<div class="scroll"><table class="{kind}">{head}', *lines, "</table></div>"]
    )


def folded(summary: str, content: str, *, is_open: bool = False) -> str:
    return f"<details{' open' if is_open else ''}><summary>{summary}</summary>{content}</details>"
