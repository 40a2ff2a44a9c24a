"""Judge from all the signs together whether a job has stopped. Nothing here does any I/O."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ndforge_node.jobs.activity import Activity, Gpu

OUTPUT, SAVES, GPUS, FABRIC, HOSTS = "output", "saves", "GPUs", "fabric", "hosts"
DEFAULT_PATIENCE_SECONDS = 300  # half of the time after which PyTorch gives up a collective
SAMPLES = 20  # in that time

# As multiples of the patience.
_START_UP_PATIENCE = 6
_PATIENCE_IN_DOUBT = 1.6
_WORK_THAT_ENDS_START_UP = 0.4
# For each node and second: over what loggers and daemons cause, and far under any real work.
_BYTES = 1_000_000
_PAGE_FAULTS = 1000


class Stall(NamedTuple):
    seconds: float
    doubts: tuple[str, ...]  # the signs that do not agree, in words


def is_working(gpu: Gpu) -> bool:
    """A kernel that waits in NCCL is busy all the time, but moves no memory and draws little."""
    return gpu.memory_busy >= 2 or gpu.power >= 0.5 or 0 < gpu.busy < 99


class Progress:
    """For one start of the trainer. One node at work is enough, as in an evaluation on rank 0."""

    def __init__(self, nodes: int, patience: float, now: float) -> None:
        self._nodes, self._patience = nodes, patience
        self._moved = dict.fromkeys((OUTPUT, SAVES, GPUS, FABRIC, HOSTS), now)
        self._output: int | None = None
        self._save: object = None
        self._latest: dict[str, tuple[float, Activity]] = {}
        self._worked: dict[str, float] = {}

    def note_job(self, now: float, output_bytes: int | None, newest_save: object) -> None:
        if output_bytes != self._output:
            self._moved[OUTPUT], self._output = now, output_bytes
        if newest_save != self._save:
            self._moved[SAVES], self._save = now, newest_save

    def note_node(self, now: float, name: str, activity: Activity) -> None:
        _, before = self._latest.get(name, (now, activity))
        self._latest[name] = now, activity
        seconds = activity.time - before.time

        def rose(old: int | None, new: int | None, rate: int) -> bool:
            # A sum falls when a process ends, which is movement too.
            return old is not None and new is not None and abs(new - old) > rate * seconds

        if any(map(is_working, activity.gpus or ())):
            self._moved[GPUS] = now
            self._worked[name] = self._worked.get(name, 0) + seconds
        if rose(before.fabric_bytes, activity.fabric_bytes, _BYTES):
            self._moved[FABRIC] = now
        allocates = rose(before.page_faults, activity.page_faults, _PAGE_FAULTS)
        if allocates or rose(before.io_bytes, activity.io_bytes, _BYTES):
            self._moved[HOSTS] = now

    def stall(self, now: float) -> Stall | None:
        patience = self._patience * (1 if self._has_begun else _START_UP_PATIENCE)
        # A hung job may go on printing warnings, so output alone only keeps it from a restart.
        still = now - max(when for sign, when in self._moved.items() if sign != OUTPUT)
        if still < patience:
            return None
        doubts = tuple(self._doubts(now))
        if doubts and still < patience * _PATIENCE_IN_DOUBT:
            return None
        # With no word from the nodes, nothing at all is known.
        return Stall(still, doubts) if self._recent(now) else None

    @property
    def _has_begun(self) -> bool:
        enough = self._patience * _WORK_THAT_ENDS_START_UP
        return self._save is not None or any(each >= enough for each in self._worked.values())

    def _recent(self, now: float) -> list[Activity]:
        return [it for when, it in self._latest.values() if now - when < self._patience / 2]

    def _doubts(self, now: float) -> Iterator[str]:
        if self._output is None:
            yield "its output goes to no file"
        elif now - self._moved[OUTPUT] < self._patience:
            yield "it still prints"
        # The node that causes a hang often cannot be read, so most nodes are enough.
        recent = self._recent(now)
        if 2 * sum(each.gpus is not None for each in recent) < self._nodes:
            yield "its GPUs cannot be read"
        if 2 * sum(each.fabric_bytes is not None for each in recent) < self._nodes:
            yield "the fabric's counters cannot be read"
