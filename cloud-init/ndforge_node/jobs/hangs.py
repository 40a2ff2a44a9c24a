"""Watch a running trainer for a hang, and gather the evidence when there is one."""

from __future__ import annotations

import logging
import os
import stat
import threading
import time
from pathlib import Path

from ndforge_node.jobs import stacks
from ndforge_node.jobs.activity import Activity, Gpu
from ndforge_node.jobs.nodes import Nodes
from ndforge_node.jobs.progress import SAMPLES, Progress, Stall, is_working
from ndforge_node.jobs.reports import Reporter
from ndforge_node.jobs.stacks import Rank
from ndforge_node.jobs.timesheet import Timesheet
from ndforge_node.jobs.uploader import Uploader

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 60


class HangWatch:
    """For one start of the trainer. With a patience of 0 it does nothing."""

    def __init__(
        self,
        nodes: Nodes,
        uploader: Uploader,
        reporter: Reporter,
        patience: int,
        restarts: bool,
        timesheet: Timesheet,
    ) -> None:
        self._timesheet = timesheet
        self._nodes, self._uploader, self._reporter = nodes, uploader, reporter
        self._patience, self._restarts = patience, restarts
        self._progress = Progress(nodes.count, patience, time.monotonic())
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._check_at, self._has_reported = 0.0, False
        self.has_blamed = False

    def __enter__(self) -> HangWatch:
        if self._patience:
            threading.Thread(target=self._sample, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def is_hung(self) -> bool:
        """Whether the trainer is to be restarted. Any stall is reported, once."""
        now = time.monotonic()
        if not self._patience or now < self._check_at:
            return False
        self._check_at = now + self._patience / SAMPLES
        with self._lock:
            self._progress.note_job(now, _output_bytes(), next(reversed(self._uploader.new), None))
            stall = self._progress.stall(now)
        if stall is None:
            self._has_reported = False
            return False
        if self._has_reported and (stall.doubts or not self._restarts):
            return False
        ranks = self._dump()
        if any(rank.moves for rank in ranks):
            stall = stall._replace(doubts=(*stall.doubts, "its stacks still change"))
            self._check_at = now + self._patience
        restarts, odd = self._restarts and not stall.doubts, stacks.odd_ones(ranks)
        if restarts or not self._has_reported:
            self._report(stall, ranks, odd, restarts)
        if restarts and len({rank.node for rank in odd}) == 1:
            self.has_blamed = bool(self._nodes.gather("blame", _ANSWER_SECONDS, name=odd[0].node))
        return restarts

    def _sample(self) -> None:
        """One long step, as Slurm allows a job only 40,000."""
        every = self._patience / SAMPLES
        while not self._stopped.wait(every):
            with self._nodes.stream("activity", every=every) as samples:
                for name, (when, gpus, *counters) in samples:
                    if self._stopped.is_set():
                        break
                    activity = Activity(when, gpus and [Gpu(*it) for it in gpus], *counters)
                    if any(map(is_working, activity.gpus or ())):
                        self._timesheet.note_work(time.time(), every)
                    with self._lock:
                        self._progress.note_node(time.monotonic(), name, activity)
            self._stopped.wait(self._patience / 2)  # it has broken off, and may again

    def _dump(self) -> list[Rank]:
        ranks: dict[tuple[str, int], Rank] = {}
        for node, row in self._nodes.gather("stacks", _ANSWER_SECONDS):
            rank = ranks.setdefault((node, row["rank"]), Rank(row["rank"], node))
            if "frame" in row:
                rank.threads.setdefault(row["thread"], []).append(row["frame"])
            else:
                rank.moves, rank.problem = row["moves"], row["problem"]
        return list(ranks.values())

    def _report(self, stall: Stall, ranks: list[Rank], odd: list[Rank], restarts: bool) -> None:
        found = "no rank stands out"
        if odd:
            where = f"in {odd[0].stack[0]}" if odd[0].stack else "with no stack"
            found = f"the odd one out is {stacks.named(odd)}, {where}"
        elif not any(rank.stack for rank in ranks):
            found = f"there are no stacks: {ranks[0].problem if ranks else 'no rank answered'}"
        summary = f"the job has made no progress for {stall.seconds:.0f} s; {found}"
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        file = Path(f"hang-{os.environ['SLURM_JOB_ID']}-{stamp}.txt").absolute()
        try:
            text = "".join(f"{line}\n" for line in stacks.render(ranks, summary))
            file.write_text(text, errors="replace")
            kept = f"The stacks are in {file}"
        except OSError as error:
            kept = f"The stacks could not be saved: {error}"
        why = " and ".join(stall.doubts) or "--on-hang is report"
        outcome = "It is stopped" if restarts else f"It is left running, as {why}"
        self._reporter.forget("hang")
        self._reporter.report("hang", f"{summary}. {outcome}. {kept}")
        self._has_reported = True


def _output_bytes() -> int | None:
    """srun writes the ranks' output where the runner's goes."""
    files = [os.fstat(descriptor) for descriptor in (1, 2)]
    return sum(it.st_size for it in files) if stat.S_ISREG(files[0].st_mode) else None
