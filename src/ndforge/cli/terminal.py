"""Printing, for every command. Only a terminal gets wrapped lines, so that pipes can be grepped."""

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import TextIO

_STATUS = re.compile(r"(\x1b\[[\d;]+m)?(PASS|WARN|FAIL|UNKNOWN) ")
_COLOURED = re.compile(r"\x1b\[[\d;]+m[A-Z ]+\x1b\[0m")
_STATUS_WIDTH = 8
# What people copy is never broken: a command on a line of its own, after `run:`, or in backticks.
_COMMAND = re.compile(
    r"^\s*(az|cd|export|kubectl|ndforge|pulumi|rsync|--\S+) .*|(?<=run: ).*|`[^`]*`"
)
_COLUMNS = re.compile(r"\S  +\S")
_GLUE = "\ue000"  # stands for a space that must not end a line
_NARROWEST_TEXT = 24


def say(message: str = "") -> None:
    """Progress and advice go to stderr; stdout is for results."""
    print(fitted(message, sys.stderr), file=sys.stderr, flush=True)


def show(text: str) -> None:
    """Print a result that is meant for people."""
    print(fitted(text, sys.stdout), flush=True)


def is_terminal(stream: TextIO) -> bool:
    return getattr(stream, "rich_proxied_file", stream).isatty()  # as under a spinner


def wants_colour() -> bool:
    return is_terminal(sys.stdout) and not os.environ.get("NO_COLOR")


def fitted(text: str, stream: TextIO) -> str:
    if not is_terminal(stream):
        return text
    width = shutil.get_terminal_size().columns
    return "\n".join(_wrapped(line, width) for line in text.split("\n"))


def _wrapped(line: str, width: int) -> str:
    is_finding = _STATUS.match(line)
    if len(line) <= width or (_COLUMNS.search(line) and not is_finding):
        return line
    lead = re.match(r"\s*(- |fix: |error: )?", line)
    indent = _STATUS_WIDTH if is_finding else lead.end() if lead else 0
    glued = _COMMAND.sub(lambda command: command[0].replace(" ", _GLUE), line)
    # The colours of a finding's status take no room.
    status = coloured[0] if (coloured := _COLOURED.match(line)) else ""
    plain = re.sub(r"\x1b\[[\d;]+m", "", status)
    wrapped = f"\n{' ' * indent}".join(_broken(plain + glued[len(status) :], width, indent))
    return status + wrapped[len(plain) :].replace(_GLUE, " ")


def _broken(text: str, width: int, indent: int = 0) -> list[str]:
    """The lines after the first leave room for the indent."""
    first, *rest = textwrap.wrap(
        text, width, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False
    ) or [""]
    return [first, *(line[indent:] for line in rest)]


def table(rows: Sequence[Sequence[object]]) -> str:
    """Aligned columns that are never cut. In a narrow terminal the last one gives way."""
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    room = shutil.get_terminal_size().columns
    if not is_terminal(sys.stdout) or max(map(len, lines), default=0) <= room:
        return "\n".join(lines)
    start = sum(widths[:-1]) + 2 * (len(widths) - 1)
    is_beside = room - start >= _NARROWEST_TEXT
    indent = start if is_beside else 4
    fitting = []
    for line, (*_, last) in zip(lines, cells, strict=True):
        parts = _broken(last, room - indent)
        if is_beside:
            fitting.append((line[:start] + parts.pop(0)).rstrip())
        else:
            fitting.append(line[:start].rstrip())
        if is_beside or len(fitting) > 1:  # under its row, a heading would read as text
            fitting += (" " * indent + part for part in parts if part)
    return "\n".join(fitting)
