"""Rows from squeue and sacct that no user can forge.

A job's name or comment may hold line breaks and any delimiter. So each field ends in a mark that
is drawn anew for each call.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

TIMES_AS_NUMBERS = {"SLURM_TIME_FORMAT": "%s"}


def new_mark() -> str:
    return f"@{os.urandom(6).hex()}@"


def squeue(fields: Sequence[str], mark: str) -> tuple[str, ...]:
    return ("squeue", "--all", "--noheader", "--Format=" + ",".join(f"{f}:{mark}" for f in fields))


def parse(output: str, mark: str, width: int) -> list[list[str]]:
    cells = [cell.strip() for cell in output.split(mark)[:-1]]
    return [cells[at : at + width] for at in range(0, len(cells) - width + 1, width)]


def gpus_in(tres: str) -> int:
    """Slurm lists GPUs by type, and in all if it is told to count them."""
    counts = re.findall(r"gres/gpu(:[^=]+)?=(\d+)", tres)
    return max((int(count) for _, count in counts), default=0)
