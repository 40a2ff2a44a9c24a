"""Printing, for every command."""

import os
import sys
from collections.abc import Sequence


def say(message: str = "") -> None:
    """Progress and advice go to stderr; stdout is for results."""
    print(message, file=sys.stderr, flush=True)


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def table(rows: Sequence[Sequence[object]]) -> str:
    """Aligned columns that are never wrapped or cut, so that names can be copied and grepped."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, map(str, row), widths)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)
