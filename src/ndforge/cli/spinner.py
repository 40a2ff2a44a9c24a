"""A spinner and a clock on stderr, while a command waits for Azure, Pulumi or a machine."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ndforge.cli.terminal import is_terminal

if TYPE_CHECKING:
    from rich.progress import Progress

_shown: list["Progress"] = []


def display() -> "Progress":
    """What is printed meanwhile goes above it.

    Give it one task. While rich's display changes its height, a print can leave old lines behind.
    """
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
    from rich.table import Column

    return Progress(
        SpinnerColumn(),
        TimeElapsedColumn(table_column=Column(min_width=7)),
        TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
        console=Console(stderr=True, highlight=False, soft_wrap=True),
        transient=True,
        expand=True,
        redirect_stdout=is_terminal(sys.stdout),
        disable=not is_terminal(sys.stderr),
    )


@contextmanager
def spinning(label: str) -> Iterator[None]:
    if not is_terminal(sys.stderr):
        yield
        return
    with display() as progress:
        progress.add_task(label)
        _shown.append(progress)
        try:
            yield
        finally:
            _shown.clear()


@contextmanager
def paused() -> Iterator[None]:
    """For a question, or for progress that is shown in another way."""
    hidden = _shown.pop() if _shown else None
    if hidden:
        hidden.stop()
    try:
        yield
    finally:
        if hidden:
            hidden.start()
            _shown.append(hidden)
