"""Clear the node for maintenance: drain it at once, and signal its jobs near the deadline."""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Sequence

from ndforge_node.events import Event
from ndforge_node.host import ToolError
from ndforge_node.slurm.admission import Admission
from ndforge_node.slurm.client import Client, SlurmJob

log = logging.getLogger(__name__)

# In a job's comment. As in sbatch's own --signal, B: means the batch shell and not the steps.
_OPT_IN = re.compile(r"\bndforge-signal=(B:)?(?:SIG)?(USR1|USR2|TERM|INT|HUP|URG)\b", re.IGNORECASE)
_SECONDS_WHEN_DUE = 1
_SECONDS_UNTIL_DUE = 15


class Evacuation:
    """It has a thread of its own, so that a slow controller delays no poll and no hook."""

    def __init__(self, slurm: Client, admission: Admission) -> None:
        self._slurm = slurm
        self._admission = admission
        self._notice: tuple[tuple[Event, ...], bool] = ((), False)
        self._changed = threading.Event()
        self._vacant_for: tuple[Event, ...] = ()
        self._signalled: set[tuple[str, str]] = set()
        self._complaint = ""

    def follow(self, events: Sequence[Event], *, due: bool) -> None:
        """Take the disruptive events that are listed now, and whether any is due."""
        if (notice := (tuple(events), due)) != self._notice:
            self._notice = notice
            self._changed.set()

    def is_vacant_for(self, event: Event) -> bool:
        """Whether the node was seen drained, and then without a job, since this event appeared."""
        return event in self._vacant_for

    def run(self) -> None:
        while True:
            events, due = self._notice
            pause = _SECONDS_WHEN_DUE if due else _SECONDS_UNTIL_DUE
            self._changed.wait(pause if events else None)
            self._changed.clear()
            self.step()

    def step(self) -> None:
        events, due = self._notice
        vacant = False
        if not due:
            self._signalled.clear()  # a postponed event needs a newer checkpoint
        try:
            self._admission.apply([event.summary for event in events])
            jobs = self._slurm.jobs() if events else []
            vacant = not jobs
            for job in jobs if due else ():
                self._signal(job)
        except ToolError as error:
            self._complain(error)
        self._vacant_for = events if vacant else ()

    def _signal(self, job: SlurmJob) -> None:
        run = (job.id, job.started)
        if run in self._signalled or not job.is_launched:
            return
        if not (wanted := _OPT_IN.search(job.comment)):
            log.warning("job %s has not asked for a signal, and runs until the deadline", job.id)
        else:
            target = ["--batch"] if wanted[1] else []
            try:
                self._slurm.run("scancel", f"--signal={wanted[2].upper()}", *target, job.id)
            except ToolError as error:
                self._complain(error)
                return
            log.info("sent %s to job %s", wanted[2], job.id)
        self._signalled.add(run)

    def _complain(self, error: Exception) -> None:
        if str(error) != self._complaint:
            log.warning("this will be tried again: %s", error)
        self._complaint = str(error)
