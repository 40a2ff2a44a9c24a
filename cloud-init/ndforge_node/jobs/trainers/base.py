"""What the runner must know of a trainer: its signal, its saves and how it resumes."""

from __future__ import annotations

import os
import re
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

_DEEPEST = 4  # as in lightning_logs/version_0/checkpoints/last.ckpt


class Trainer(ABC):
    name = ""
    signals: tuple[str, ...] = ("USR1", "TERM")  # it gets the first that every rank handles
    how_to_save = "give it a handler for SIGUSR1 that makes it save and exit"
    # If so, a regular save that is due in time is better than the signal.
    signal_is_risky = False
    # If so, the saves that it has kept at its end are results, and are stored as outputs.
    keeps_best_saves = False

    @abstractmethod
    def is_save(self, path: Path) -> bool:
        """Finished or not."""

    @abstractmethod
    def is_finished(self, save: Path) -> bool: ...

    def step(self, save: Path) -> int | None:
        """Saves that have none are ordered by time."""
        return number_in(save.name)

    def pointers(self, save: Path) -> dict[str, str]:
        """The text, by name, of the files beside it that say that it is the newest."""
        return {}

    def resume_from(self, save: Path) -> Path:
        return save

    def reshards(self, save: Path) -> bool:
        """Whether another number of ranks can go on from it."""
        return False

    def is_last(self, save: Path) -> bool:
        """Whether it says that training is complete."""
        return False

    def saves(self, folder: Path, depth: int = _DEEPEST) -> Iterator[Path]:
        try:
            with os.scandir(folder) as found:
                entries = [it for it in found if it.name[0] != "." and not it.is_symlink()]
        except (FileNotFoundError, NotADirectoryError):
            return
        for entry in entries:
            if self.is_save(Path(entry.path)):
                yield Path(entry.path)
            elif depth > 1 and entry.is_dir():
                yield from self.saves(Path(entry.path), depth - 1)


def number_in(name: str) -> int | None:
    """Only a lone number is sure to be a step: in loss-0.3-step-9 it would take a guess."""
    numbers = re.findall(r"[0-9]+", name)
    return int(numbers[0]) if len(numbers) == 1 else None


def shape_of(name: str) -> str:
    return re.sub(r"[0-9]+", "0", name)


def text_of(file: Path) -> str:
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return ""


def are_whole(save: Path, pattern: str) -> bool:
    """torch.save writes a zip file, whose index comes last."""
    return all(map(zipfile.is_zipfile, save.glob(pattern)))
