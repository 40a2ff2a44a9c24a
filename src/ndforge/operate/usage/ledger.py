"""Account for every paid GPU-hour. This does no I/O.

Prometheus knows how many GPUs were there in each minute, and what the free ones were doing.
slurmdbd knows the jobs to the second. What neither can tell is unknown.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from ndforge.operate.usage import runs
from ndforge.operate.usage.runs import Part, Stop
from ndforge.operate.usage.sources import Records, Run
from ndforge_node.monitoring import queue
from ndforge_node.site import NO_TEAM

STEP = 60
HOUR = 3600

Hours = defaultdict[Part, float]  # of one GPU
Census = Mapping[str, float]  # GPUs by their use

_COLUMNS = (HOUR // 12, HOUR // 4, HOUR, 3 * HOUR, 6 * HOUR, 24 * HOUR, 7 * 24 * HOUR)
_MOST_COLUMNS = 125
_FREE = {queue.IDLE: Part.IDLE, queue.REPAIR: Part.REPAIR, queue.SILENT: Part.UNKNOWN}


def no_hours() -> Hours:
    return defaultdict(float)


@dataclass
class Spender:
    """A job, a user or a team."""

    name: str
    user: str = ""
    team: str = ""
    job: str = ""
    hours: Hours = field(default_factory=no_hours)

    @property
    def total(self) -> float:
        return sum(self.hours.values())


@dataclass(frozen=True)
class Ledger:
    start: int
    end: int
    column_seconds: int
    columns: Sequence[Hours]  # the time line
    jobs: Sequence[Spender]
    stops: Sequence[Stop]
    gaps: Sequence[tuple[int, int]]

    @property
    def hours(self) -> Hours:
        return _sum(self.columns)

    @property
    def teams(self) -> list[Spender]:
        return self._grouped(lambda job: (job.team, ""))

    @property
    def users(self) -> list[Spender]:
        return self._grouped(lambda job: (job.user, job.team))

    def _grouped(self, key: Callable[[Spender], tuple[str, str]]) -> list[Spender]:
        groups = defaultdict(list)
        for job in self.jobs:
            groups[key(job)].append(job.hours)
        summed = (Spender(name, team=team, hours=_sum(it)) for (name, team), it in groups.items())
        return sorted(summed, key=lambda each: -each.total)


def account(
    start: int, end: int, censuses: Mapping[int, Census], records: Records, gpus_now: int
) -> Ledger:
    """`censuses` are by the start of each minute. `start` is the start of one too."""
    width = next((it for it in _COLUMNS if (end - start) / it <= _MOST_COLUMNS), _COLUMNS[-1])
    columns: list[Hours] = [no_hours() for _ in range(start, end, width)]
    jobs: dict[str, Spender] = {}
    for run in records.runs:
        job = jobs.setdefault(run.job, Spender(run.name, run.user, run.team or NO_TEAM, run.job))
        for first, last, part, share in runs.stretches(run, end):
            first, last = max(first, start, run.start), min(last, end)
            while first < last:
                column = int(first - start) // width
                upto = min(last, start + (column + 1) * width)
                hours = (upto - first) * share * run.gpus / HOUR
                columns[column][part] += hours
                job.hours[part] += hours
                first = upto

    minutes = range(start, end, STEP)
    in_jobs = _gpu_seconds(records.runs, start, end)
    gaps = _gaps(minutes, censuses, end)
    assumed = _bridged(gaps, censuses, gpus_now)
    for index, minute in enumerate(minutes):
        census = censuses.get(minute) or {queue.SILENT: assumed[minute]}
        seconds = min(STEP, end - minute)
        has_jobs = any(in_jobs[max(0, index - 2) : index + 1])
        for part, free in _free(census, seconds, in_jobs[index], has_jobs).items():
            columns[(minute - start) // width][part] += free / HOUR

    spenders = sorted((job for job in jobs.values() if job.total), key=lambda job: -job.total)
    ended = runs.stops(records.runs, records.drains, end)
    stops = [each for each in ended if start <= each.time < end + 60]  # with the minute under way
    return Ledger(start, end, width, columns, spenders, sorted(stops, key=lambda s: s.time), gaps)


def _free(census: Census, seconds: int, in_jobs: float, has_jobs: bool) -> dict[Part, float]:
    """The GPU-seconds of one minute that no job had."""
    left = max(0, sum(census.values()) * seconds - in_jobs)
    shares = {part: census.get(use, 0) * seconds for use, part in _FREE.items()}
    seen = sum(shares.values())
    parts = {part: each * min(1, left / seen) if seen else 0 for part, each in shares.items()}
    # The rest were seen in a job. It has ended within this minute, or slurmdbd has missed it.
    parts[Part.IDLE if has_jobs else Part.UNKNOWN] += max(0, left - seen)
    return parts


def _gpu_seconds(all_runs: Iterable[Run], start: int, end: int) -> list[float]:
    """In jobs, for each minute. It takes one pass over the runs, however long they are."""
    count = -((start - end) // STEP)
    changes, partial = [0] * (count + 1), [0] * (count + 1)
    for run in all_runs:
        first, last = max(run.start, start), min(run.end or end, end)
        for time, sign in ((first, 1), (last, -1)) if first < last else ():
            minute, into = divmod(time - start, STEP)
            changes[minute] += sign * run.gpus
            partial[minute] -= sign * run.gpus * into
    return [gpus * STEP + part for gpus, part in zip(accumulate(changes), partial, strict=True)]


def _gaps(minutes: range, censuses: Mapping[int, Census], end: int) -> list[tuple[int, int]]:
    gaps: list[tuple[int, int]] = []
    for minute in minutes:
        if not censuses.get(minute):
            first = gaps.pop()[0] if gaps and gaps[-1][1] == minute else minute
            gaps.append((first, min(minute + STEP, end)))
    return gaps


def _bridged(
    gaps: Sequence[tuple[int, int]], censuses: Mapping[int, Census], gpus_now: int
) -> dict[int, float]:
    """In a gap the cluster is taken to be as large as at the larger of its two ends."""
    assumed: dict[int, float] = {}
    for first, last in gaps:
        before, after = censuses.get(first - STEP, {}), censuses.get(last, {"": gpus_now})
        gpus = max(sum(before.values()), sum(after.values()))
        assumed |= dict.fromkeys(range(first, last, STEP), gpus)
    return assumed


def _sum(all_hours: Iterable[Hours]) -> Hours:
    total = no_hours()
    for hours in all_hours:
        for part, each in hours.items():
            total[part] += each
    return total
