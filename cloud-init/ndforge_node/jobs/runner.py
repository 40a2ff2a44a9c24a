"""Start the trainer, watch it, and decide what its end means: done, again, requeue or fail."""

from __future__ import annotations

import logging
import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ndforge_node.checkpoint import history
from ndforge_node.jobs.attempts import CRASH, DONE, HANG, MAINTENANCE
from ndforge_node.jobs.hangs import HangWatch
from ndforge_node.jobs.keeper import FINAL, PARTIAL, Keeper
from ndforge_node.jobs.launch import Launch
from ndforge_node.jobs.nodes import NodeError
from ndforge_node.jobs.notice import Hearing, Notice
from ndforge_node.jobs.private import PrivateKeeper
from ndforge_node.jobs.reports import Reporter
from ndforge_node.jobs.saves import Save
from ndforge_node.jobs.slurm_job import SlurmJob
from ndforge_node.jobs.timesheet import Timesheet
from ndforge_node.jobs.uploader import RETRY_SECONDS, Uploader
from ndforge_node.storage.base import DataError

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.05
_START_UP_SECONDS = 600  # by then a trainer that has not saved should still have its handler
_UPLOAD_TRIES = 3
_BLAME_SECONDS = 15  # for the blamed node to drain itself


class Requeue(Exception):  # noqa: N818
    """The job is to go back to the queue, for this reason."""


@dataclass(frozen=True)
class Policy:
    signal: str | None
    retries: int
    gate_wait: int
    keep_every: int | None
    warn_minutes: int
    hang_seconds: int
    restarts_hung: bool
    expects_saves: bool


class Ending(NamedTuple):
    code: int
    was_stopped: bool  # or asked to stop, so that 0 does not mean finished
    was_hung: bool = False


@dataclass
class Runner:
    job: SlurmJob
    keeper: Keeper
    launch: Launch
    policy: Policy
    reporter: Reporter
    has_notice: Callable[[], bool]

    def run(self) -> int:
        retries, verify = self.policy.retries, False
        timesheet = Timesheet(self.job.note_attempts)
        while True:
            resumed = self.keeper.prepare(verify=verify)
            if self.has_notice():
                raise Requeue("a notice came before training began")
            uploader = Uploader(self.keeper, self.reporter, resumed, self.policy.keep_every)
            patience, restarts = self.policy.hang_seconds, self.policy.restarts_hung
            watch = HangWatch(
                self.keeper.nodes, uploader, self.reporter, patience, restarts, timesheet
            )
            timesheet.begin(lambda: self.keeper.stored)
            with uploader, watch:
                code, was_stopped, was_hung = self._train(resumed, uploader, watch)
                ended = time.time()
            if uploader.fault:
                raise uploader.fault
            self._persist(uploader.store_what_is_new, will_resume=was_stopped or code != 0)
            is_done = code == 0 and (not was_stopped or uploader.has_seen_the_last)
            cause = HANG if was_hung else MAINTENANCE if was_stopped else CRASH
            timesheet.end(DONE if is_done else cause, ended)
            if is_done:
                return self._finish()
            self._persist(lambda: self.keeper.store_outputs(PARTIAL), will_resume=True)
            self.keeper.clean_up()
            self.job.count_hangs(was_hung + (0 if uploader.has_progressed else self.job.hangs))
            if was_stopped or self.has_notice():
                raise Requeue("maintenance is due")
            if was_hung:
                if self.job.hangs > self.policy.retries:
                    self.reporter.report("failed", "it keeps hanging with no new save; giving up")
                    return code
                # The gate has had minutes to find a fault already.
                if wait_for_a_fault(self.job, _BLAME_SECONDS if watch.has_blamed else 0):
                    raise Requeue("a node is at fault, or is to be tested")
                continue
            log.info("the trainer exited with %d", code)
            if wait_for_a_fault(self.job, self.policy.gate_wait):
                raise Requeue("a node is at fault")
            # Without progress, the save that it was given may be what it died of.
            verify = not uploader.has_progressed
            retries = retries if verify else self.policy.retries
            if not retries:
                self.reporter.report("failed", f"the trainer keeps exiting with {code}; giving up")
                return code
            retries -= 1
            log.info("the nodes are healthy, so it starts again; %d more after this", retries)

    def _train(self, resumed: Save | None, uploader: Uploader, watch: HangWatch) -> Ending:
        keeper, folder = self.keeper, self.keeper.folder
        resume = str(keeper.resume_path(resumed)) if resumed else ""
        log.info(f"resuming from {resumed.path}" if resumed else "there is no checkpoint yet")
        variables = {"CHECKPOINT_DIR": str(folder.path), "RESUME_FROM": resume}
        hearing = Hearing(keeper.nodes, folder, self.reporter, self.policy.signal)
        notice, check_at = None, time.time() + _START_UP_SECONDS
        argv = self.launch.argv(keeper.nodes, folder.path, resume)
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, env=os.environ | variables) as srun:
            try:
                while srun.poll() is None and not uploader.fault:
                    time.sleep(_TICK_SECONDS)
                    if self.has_notice():
                        notice = notice or Notice(hearing, uploader, self.reporter)
                        if why := notice.should_stop():
                            log.info("stopping the trainer, as %s", why)
                            return Ending(1, was_stopped=True)
                    elif watch.is_hung():
                        return Ending(1, was_stopped=False, was_hung=True)
                    elif check_at and (uploader.new or time.time() > check_at):
                        check_at = 0
                        hearing.check()
                    self._warn_if_nothing_is_stored(uploader)
            finally:
                srun.terminate()  # at which it kills every task
        if not (notice and notice.was_told):
            return Ending(srun.returncode % 256, was_stopped=False)
        if not notice.came_before(folder.newest()):
            advice = hearing.trainer.how_to_save
            self.reporter.report("no-save", f"the trainer ended without a save; {advice}")
        return Ending(srun.returncode % 256, was_stopped=True)

    def _warn_if_nothing_is_stored(self, uploader: Uploader) -> None:
        minutes = self.policy.warn_minutes
        if minutes and time.time() > uploader.stored_at + 60 * minutes:
            self.reporter.report(
                "nothing-stored",
                f"no save has been stored for {minutes} minutes, and a failed node would lose "
                f"that work; see that the trainer saves in {self.keeper.folder.path}",
            )

    def _finish(self) -> int:
        keeper = self.keeper
        has_outputs = self._persist(lambda: keeper.store_outputs(FINAL), will_resume=False)
        if has_outputs:
            history.keep(keeper.outputs.storage, FINAL)
            log.info("the outputs are safe")
        if keeper.stored:
            history.keep(keeper.saves.storage, keeper.stored.name)
        keeper.clean_up()
        if not (has_outputs or keeper.stored):
            message = f"the trainer wrote nothing in {keeper.folder.path}, so nothing is stored"
            self.reporter.report("nothing", message)
            return int(self.policy.expects_saves)
        log.info("the run is finished")
        return 0

    def _persist(self, store: Callable[[], object], *, will_resume: bool) -> object:
        """On a node's disk this is the only copy, and no maintenance is approved while we run."""
        tries = 0
        while True:
            try:
                return store()
            except (DataError, NodeError, OSError) as error:
                folder, tries = self.keeper.folder.path, tries + 1
                message = f"what is in {folder} could not be uploaded: {error}"
                self.reporter.report("last-upload", message)
                if tries >= _UPLOAD_TRIES and not isinstance(self.keeper, PrivateKeeper):
                    if will_resume:
                        return None
                    raise
                time.sleep(RETRY_SECONDS)


def wait_for_a_fault(job: SlurmJob, seconds: int) -> bool:
    log.info("waiting up to %d s to see whether a node is at fault", seconds)
    deadline = time.monotonic() + seconds
    while not job.has_a_node_out():
        if time.monotonic() >= deadline:
            return False
        time.sleep(min(3, seconds))
    return True
