"""What the two ways to keep saves, on the shared filesystem and on each node's disk, share."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ndforge_node.checkpoint import history
from ndforge_node.checkpoint.history import Commit
from ndforge_node.checkpoint.manifest import Manifest
from ndforge_node.jobs.nodes import Nodes
from ndforge_node.jobs.saves import RunFolder, Save
from ndforge_node.storage.base import DataError, Storage

OUTPUTS = "outputs"  # below a run's store, with an order and a pruning of its own
FINAL, PARTIAL = "final", "partial"
OUTPUTS_KEPT = 2


@dataclass(frozen=True)
class Store:
    address: str  # for the nodes; it may hold a SAS
    storage: Storage


@dataclass
class Keeper(ABC):
    folder: RunFolder
    nodes: Nodes
    saves: Store
    outputs: Store
    start: str
    keep: int
    makes_folder: bool = True
    stored: Save | None = None  # the newest save that is known to be in storage

    @abstractmethod
    def prepare(self, *, verify: bool) -> Save | None:
        """Get the folder ready for the trainer, and return the save that it is to resume from."""

    @abstractmethod
    def resume_path(self, save: Save) -> Path: ...

    @abstractmethod
    def store(self, save: Save) -> None: ...

    @abstractmethod
    def store_outputs(self, name: str) -> bool:
        """All in the folder that is no save. False if there is nothing."""

    def can_reshard(self) -> bool:
        """Whether the trainer is known to load its newest save on another number of nodes."""
        return False

    def clean_up(self) -> None:  # noqa: B027 - not every way leaves something behind
        """Once everything is stored."""

    def _stored_here(self) -> str | None:
        """The path of the newest stored save, unless it has been written to since."""
        is_same = (
            self.stored and self.folder.describe(self.folder.path / self.stored.path) == self.stored
        )
        return self.stored.path if self.stored and is_same else None

    def _whole(self) -> Iterator[tuple[Commit, Manifest]]:
        return history.whole(self.saves.storage, history.read(self.saves.storage))

    def _newest_outputs(self) -> tuple[Commit, Manifest] | None:
        return next(history.whole(self.outputs.storage, history.read(self.outputs.storage)), None)

    def _refuse_to_start_anew(self) -> None:
        if history.read(self.saves.storage):
            raise DataError("every checkpoint is damaged; to start anew, use another --job-name")

    def _new_attempt(self, name: str) -> list[str]:
        return [name, f"{self.start}+{os.urandom(4).hex()}"]
