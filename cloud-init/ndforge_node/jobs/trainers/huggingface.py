"""The Hugging Face Trainer, and so TRL and others that build on it."""

from __future__ import annotations

import contextlib
import json
import re
from pathlib import Path
from typing import Any

from ndforge_node.jobs.trainers.base import Trainer, are_whole, text_of


class HuggingFace(Trainer):
    name = "hf"
    signals = ("TERM", "USR1")
    how_to_save = "set enable_jit_checkpoint=True in its TrainingArguments"

    def is_save(self, path: Path) -> bool:
        return bool(re.fullmatch(r"checkpoint-[0-9]+", path.name))

    def is_finished(self, save: Path) -> bool:
        """Rank 0 writes the state last, and does not wait for the others' random states."""
        if not _state(save) or (save / "checkpoint-is-incomplete.txt").exists():
            return False
        return are_whole(save, "rng_state*.pth")

    def reshards(self, save: Path) -> bool:
        return not any(save.glob("global_step*"))  # DeepSpeed's, with a file for each rank

    def is_last(self, save: Path) -> bool:
        state = _state(save)
        return bool(state.get("global_step", 0) >= state.get("max_steps", 0) > 0)


def _state(save: Path) -> dict[str, Any]:
    with contextlib.suppress(TypeError, ValueError):
        return dict(json.loads(text_of(save / "trainer_state.json")))
    return {}
