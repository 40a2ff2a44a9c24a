"""A trainer that the user describes by flags."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ndforge_node.jobs.trainers.base import Trainer


class Described(Trainer):
    name = "described"

    def __init__(self, pattern: str, mark: str | None) -> None:
        self._pattern, self._mark = pattern, mark

    def saves(self, folder: Path, depth: int = 0) -> Iterator[Path]:
        return filter(self.is_save, folder.glob(self._pattern))

    def is_save(self, path: Path) -> bool:
        """Of those that the pattern matches."""
        return not path.is_symlink()

    def is_finished(self, save: Path) -> bool:
        """Without a mark, a save must get its name only once it is whole."""
        return self._mark is None or any(save.glob(self._mark))
