"""PyTorch Lightning, and NeMo on it. A save is a file, or a folder if it is sharded."""

from __future__ import annotations

import itertools
import pickletools
import re
import zipfile
from pathlib import Path
from typing import Any

from ndforge_node.jobs.trainers.base import Trainer


class Lightning(Trainer):
    name = "lightning"
    signals = ("TERM",)
    how_to_save = "give it ModelCheckpoint(save_on_exception=True), or regular saves more often"
    # It handles SIGTERM whether or not it will save, and calls a collective inside the handler.
    signal_is_risky = True
    keeps_best_saves = True

    def is_save(self, path: Path) -> bool:
        return path.suffix == ".ckpt"

    def is_finished(self, save: Path) -> bool:
        # DeepSpeed's strategy writes `latest` last, and FSDP's meta.pt.
        return "pytorch-lightning_version" in _first_values(save) or (save / "latest").exists()

    def reshards(self, save: Path) -> bool:
        return not (save / "latest").exists()

    def step(self, save: Path) -> int | None:
        if "global_step" in (values := _first_values(save)):
            return int(values[values.index("global_step") + 1])
        named = re.search(r"step=([0-9]+)", save.name)
        return int(named[1]) if named else None


def _first_values(save: Path) -> list[Any]:
    """The pickle is only scanned, never run. A zip file that is cut short has no index."""
    file = save / "meta.pt" if save.is_dir() else save
    try:
        with zipfile.ZipFile(file) as archive:
            name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(name) as pickle:
                codes = itertools.islice(pickletools.genops(pickle), 100)
                return [
                    value
                    for code, value, _ in codes
                    if "PUT" not in code.name and value is not None
                ]
    except (OSError, StopIteration, ValueError, zipfile.BadZipFile):
        return []
