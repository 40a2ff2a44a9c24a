"""Split a job's time into what became of it, by the notes that the job runner has left."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import zip_longest
from typing import NamedTuple

from ndforge.control import node_names
from ndforge.operate.usage.sources import Drain, Run
from ndforge_node.jobs import attempts
from ndforge_node.jobs.attempts import CRASH, DONE, HANG, MAINTENANCE, Attempt
from ndforge_node.slurm.client import HOLD_PREFIX


class Part(StrEnum):
    """What became of a paid hour."""

    KEPT = "kept"
    START_UP = "start_up"
    SAVING = "saving"
    LOST = "lost"
    OTHER = "other_jobs"
    REPAIR = "repair"
    IDLE = "idle"
    UNKNOWN = "unknown"


_CAUSES = {HANG: "a hang", CRASH: "the trainer failed", MAINTENANCE: "maintenance"}
_BY_STATE = {
    "REQUEUED": "it was requeued",
    "NODE_FAIL": "a node failed",
    "PREEMPTED": "it was preempted",
    "TIMEOUT": "its time limit",
    "OUT_OF_MEMORY": "it ran out of memory",
}
_OF_A_BOOT = ("ndforge: verdict:", "First Registration")
# A drain explains an interruption if it comes so long before it, or after it.
_DRAIN_BEFORE, _DRAIN_AFTER = 15 * 60, 3 * 60


class Stretch(NamedTuple):
    start: float
    end: float
    part: Part
    share: float = 1  # of this time; saves are known by their sum, and so are spread evenly


@dataclass(frozen=True)
class Stop:
    """An interruption. Its lengths are in seconds."""

    run: Run
    time: float
    cause: str
    lost: float
    restart: float  # until the job trained again, or 0 if it has not


def stretches(run: Run, now: float) -> Iterator[Stretch]:
    end = run.end or now
    if attempts.MARK not in run.comment:
        yield Stretch(run.start, end, Part.OTHER)
        return
    noted, has_dropped = _attempts_of(run, end)
    if not noted:  # it has not got past staging its data
        yield Stretch(run.start, end, Part.START_UP)
        return
    yield Stretch(run.start, noted[0].began, Part.OTHER if has_dropped else Part.START_UP)
    ends = [*(each.began for each in noted[1:]), end]
    for attempt, until in zip(noted, ends, strict=True):
        yield from _split(attempt, until, is_running=run.end is None and until == end)


def _attempts_of(run: Run, end: float) -> tuple[list[Attempt], bool]:
    """A comment outlasts a requeue, and its user can edit it. So it counts only within the run."""
    noted, has_dropped = attempts.parse(run.comment)
    return sorted(each for each in noted if run.start - 1 <= each.began <= end), has_dropped


def _split(attempt: Attempt, until: float, *, is_running: bool) -> Iterator[Stretch]:
    def within(time: float, earliest: float) -> float:
        return min(max(time, earliest), until)

    stop = within(attempt.ended or until, attempt.began)
    never = attempt.began if attempt.cause == DONE else stop
    trains = min(within(attempt.trains or never, attempt.began), stop)
    keeps_all = attempt.cause == DONE or (is_running and not attempt.ended)
    kept = stop if keeps_all else min(within(attempt.saved, trains), stop)
    saving = min(1, attempt.saving / (kept - trains)) if kept > trains else 0
    yield Stretch(attempt.began, trains, Part.START_UP)
    yield Stretch(trains, kept, Part.KEPT, 1 - saving)
    yield Stretch(trains, kept, Part.SAVING, saving)
    yield Stretch(kept, stop, Part.LOST)
    # After an orderly end the runner only uploads. After any other it waits to learn the cause.
    yield Stretch(stop, until, Part.SAVING if attempt.cause in (DONE, MAINTENANCE) else Part.LOST)


def stops(runs: Sequence[Run], drains: Sequence[Drain], now: float) -> Iterator[Stop]:
    by_job, by_node = defaultdict(list), defaultdict(list)
    for run in sorted(runs, key=lambda run: run.start):
        by_job[run.job].append(run)
    for drain in sorted(drains, key=lambda drain: drain.time):
        if not drain.reason.startswith(_OF_A_BOOT):
            by_node[drain.node].append(drain)
    for of_job in by_job.values():
        for run, after in zip_longest(of_job, of_job[1:]):
            yield from _stops_of(run, after, by_node, now)


def _stops_of(
    run: Run, after: Run | None, drains: Mapping[str, Sequence[Drain]], now: float
) -> Iterator[Stop]:
    end = run.end or now
    noted, later = (
        _attempts_of(run, end)[0],
        _attempts_of(after, after.end or now)[0] if after else [],
    )
    if not noted and run.state in _BY_STATE:
        restart = after.start - end if after else 0
        yield Stop(run, end, _drained(run, end, drains) or _BY_STATE[run.state], 0, restart)
    for attempt, following in zip_longest(noted, noted[1:]):
        cause = _CAUSES.get(attempt.cause) or _BY_STATE.get(run.state)
        if attempt.cause == DONE or not cause:
            continue
        until, time = following.began if following else end, attempt.ended or end
        parts = _split(attempt, until, is_running=False)
        lost = sum(each.end - each.start for each in parts if each.part is Part.LOST)
        again = following or next(iter(later), None)
        restart = max(0, (again.trains or again.began) - until) if again else 0
        drained = "" if following else _drained(run, time, drains)
        yield Stop(run, time, drained or cause, lost, restart)


def _drained(run: Run, time: float, drains: Mapping[str, Sequence[Drain]]) -> str:
    near = []
    for of_node in filter(None, map(drains.get, node_names.expand(run.nodes))):
        at = bisect_left(of_node, time - _DRAIN_BEFORE, key=lambda drain: drain.time)
        near += [each for each in of_node[at : at + 1] if each.time <= time + _DRAIN_AFTER]
    if not near:
        return ""
    first = min(near, key=lambda drain: drain.time)
    return f"{first.node}: {first.reason.removeprefix(HOLD_PREFIX).removeprefix('ndforge: ')}"
