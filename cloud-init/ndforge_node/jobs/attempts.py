"""How a job has spent its time. The notes go in its comment, which slurmdbd keeps with the job."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

MARK = "ndforge-attempts="
DONE, MAINTENANCE, HANG, CRASH = "done", "maintenance", "hang", "crash"

_FORMAT = 1
_MOST = 10  # Slurm allows a comment 1,024 bytes
_NOTE = re.compile(rf"\b{MARK}{_FORMAT}(\+?)((?:;(?:\d{{1,10}},){{5}}[a-z]*)+)")


class Attempt(NamedTuple):
    """One start of the trainer. Times are in seconds since 1970, and 0 until they have come."""

    began: int
    trains: int = 0
    saved: int = 0  # when its newest stored save was written
    saving: int = 0  # seconds for which its GPUs have stood still for saves
    ended: int = 0
    cause: str = ""


def note(attempts: Sequence[Attempt]) -> str:
    kept = (";" + ",".join(map(str, each)) for each in attempts[-_MOST:])
    return f"{_FORMAT}{'+' * (len(attempts) > _MOST)}{''.join(kept)}"


def parse(comment: str) -> tuple[list[Attempt], bool]:
    """The attempts, and whether earlier ones were dropped."""
    if not (found := _NOTE.search(comment)):
        return [], False
    rows = (each.split(",") for each in found[2].split(";")[1:])
    return [Attempt._make([*map(int, row[:-1]), row[-1]]) for row in rows], bool(found[1])
