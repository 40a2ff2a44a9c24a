"""torch.distributed.checkpoint, and so torchtitan."""

from __future__ import annotations

import re
from pathlib import Path

from ndforge_node.jobs.trainers.base import Trainer, number_in

_FIRST_FILE = "__0_0.distcp"


class DistributedCheckpoint(Trainer):
    name = "dcp"

    def is_save(self, path: Path) -> bool:
        if re.fullmatch(r"step-[0-9]+", path.name):  # torchtitan's, which may still be empty
            return True
        return path.is_dir() and bool(_parts(path))

    def is_finished(self, save: Path) -> bool:
        """Rank 0 renames .metadata into place once every rank has written."""
        parts = _parts(save)
        return bool(parts) and all((part / ".metadata").exists() for part in parts)

    def reshards(self, save: Path) -> bool:
        return True


def _parts(save: Path) -> set[Path]:
    """A numbered folder may hold the model's and the optimizer's in folders of their own."""
    if (save / _FIRST_FILE).exists():
        return {save}
    inner = save.glob(f"*/{_FIRST_FILE}") if number_in(save.name) is not None else ()
    return {file.parent for file in inner if not re.search("[0-9]", file.parent.name)}
