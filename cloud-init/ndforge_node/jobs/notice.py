"""Get a save out of the trainer before maintenance, and decide when to stop it."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from typing import Any

from ndforge_node.jobs.nodes import NodeError, Nodes
from ndforge_node.jobs.reports import Reporter
from ndforge_node.jobs.saves import RunFolder, Save
from ndforge_node.jobs.trainers.base import Trainer
from ndforge_node.jobs.uploader import Uploader

log = logging.getLogger(__name__)

_SECONDS_WITHOUT_EVENT = 600  # for a signal that someone has sent by hand
_MARGIN_SECONDS = 10
_ASK_AGAIN_SECONDS = 3
_GRACE_SECONDS = 15  # after a save, for a trainer that is about to end by itself


class Hearing:
    """Which signal the trainer is to get."""

    def __init__(
        self, nodes: Nodes, folder: RunFolder, reporter: Reporter, chosen: str | None
    ) -> None:
        self._nodes, self._folder, self._reporter, self._chosen = nodes, folder, reporter, chosen

    @property
    def trainer(self) -> Trainer | type[Trainer]:
        return self._folder.trainer or Trainer  # until a save tells which it is, the defaults hold

    @property
    def signals(self) -> list[str]:
        return [self._chosen] if self._chosen else list(self.trainer.signals)

    def among(self, replies: list[Any]) -> str | None:
        """One that every rank handles. Any other would kill it."""
        if len({reply["ranks"] for reply in replies}) == 1 and replies[0]["ranks"]:
            for name in self.signals:
                if all(name in reply["handled"] for reply in replies):
                    return name
        return None

    def ask(self, then: Callable[[list[Any]], object] | None = None) -> list[Any]:
        """A question that fails, as while the controller restarts, must not end the training."""
        try:
            return self._nodes.call("listen", then, signals=self.signals)
        except (NodeError, OSError) as error:
            log.warning("the ranks could not be asked: %s", error)
            return []

    def check(self) -> None:
        replies = self.ask()
        if replies and all(reply["ranks"] for reply in replies) and not self.among(replies):
            self._reporter.report(
                "deaf",
                "the trainer handles no signal, so maintenance may cost the steps since its last "
                f"save; {self.trainer.how_to_save}",
            )


class Notice:
    def __init__(self, hearing: Hearing, uploader: Uploader, reporter: Reporter) -> None:
        self._hearing, self._uploader, self._reporter = hearing, uploader, reporter
        self._began = self._ask_at = time.time()
        self._deadline = self._began + _SECONDS_WITHOUT_EVENT
        self._saved_at = 0.0
        self.was_told = False

    def came_before(self, save: Save | None) -> bool:
        # In whole seconds, as some filesystems' times are no finer.
        return save is not None and save.time / 1e9 >= int(self._began)

    @property
    def _has_a_save(self) -> bool:
        return any(map(self.came_before, self._uploader.new))

    def should_stop(self) -> str | None:
        """Why the trainer is to be stopped now, if it is. Call this often."""
        if not self.was_told and time.time() >= self._ask_at:
            self._hearing.ask(self._answer)
            self._ask_at = time.time() + _ASK_AGAIN_SECONDS
        uploader, now = self._uploader, time.time()
        if now > self._deadline - _MARGIN_SECONDS:
            return "the notice has run out"
        if uploader.has_seen_the_last:
            return None
        if self._has_a_save:
            self._saved_at = self._saved_at or now
            return "it has saved" if now > self._saved_at + _GRACE_SECONDS else None
        if not self.was_told and self._regular_save_fits() is False:
            return "its next regular save would come too late"
        return None

    def _answer(self, replies: list[Any]) -> str | None:
        self._deadline = min(
            filter(None, (it["deadline"] for it in replies)), default=self._deadline
        )
        name, trainer = self._hearing.among(replies), self._hearing.trainer
        if name is None:
            self._reporter.report(
                "deaf-now",
                "maintenance is due and the trainer handles no signal, so it gets its next regular "
                f"save if that comes in time; {trainer.how_to_save}",
            )
        elif trainer.signal_is_risky and (self._has_a_save or self._regular_save_fits()):
            return None
        else:
            self.was_told = True
            log.info("told every rank to save and stop, by SIG%s", name)
        return name

    def _regular_save_fits(self) -> bool | None:
        """None while its interval is not known."""
        due = self._uploader.next_regular_save()
        return None if due is None else max(due, time.time()) < self._deadline - 3 * _MARGIN_SECONDS
