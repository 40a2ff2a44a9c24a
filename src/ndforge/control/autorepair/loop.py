"""One turn of the loop. The real cluster and the simulated one are both a `World` to it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from ndforge.control.autorepair import bookkeeping
from ndforge.control.autorepair.bookkeeping import Outcome
from ndforge.control.autorepair.history import CLUSTER, Entry, History
from ndforge.control.autorepair.limits import Limits
from ndforge.control.autorepair.policy import Decision, decide
from ndforge.control.autorepair.view import View
from ndforge.errors import NdforgeError

_LOG_LINES = 1000
_LONGEST_MESSAGE = 500
DRY_RUN = "dry run"


class World(Protocol):
    def time(self) -> float: ...

    def look(self, history: History) -> View:
        """Raise NdforgeError unless both Azure and Slurm have answered."""

    def locked(self, words: str) -> AbstractContextManager[object]: ...
    def take(self, decision: Decision) -> Outcome: ...
    def save(self, history: History) -> None: ...
    def tell(self, entry: Entry) -> None: ...


@dataclass
class Loop:
    world: World
    history: History = field(default_factory=History)
    limits: Limits = field(default_factory=Limits)
    doing: str = ""
    since: float = 0

    def turn(self) -> bool:
        """Return whether a step was taken, after which the next may be due at once."""
        try:
            decision, may_act = self._decide()
            if may_act:
                with self.world.locked(decision.words):
                    # Whoever had the lock may have changed the cluster since we looked.
                    decision, may_act = self._decide()
                    if may_act:
                        return self._take(decision)
        except NdforgeError as error:
            self._wait({**self.history.said, CLUSTER: f"it does nothing for now: {error.cause}"})
        finally:
            self.world.save(self.history)
        return False

    @property
    def for_a_person(self) -> list[str]:
        cases, most = list(self.history.cases.values()), self.limits.undecided_tests
        names = [case.name for case in cases if case.is_handed_over or case.undecided_tests >= most]
        return [*names, CLUSTER] if self.history.breaker else names

    def _decide(self) -> tuple[Decision, bool]:
        view = self.world.look(self.history)
        for subject, message in bookkeeping.note(self.history, view, self.limits):
            self._log(subject, message)
        decision = decide(view, self.history, self.limits)
        is_dry = view.orders.state == "dry-run"
        may_act = bool(decision.step) and not is_dry
        if is_dry:
            self._wait({**decision.waits, DRY_RUN: f"it would {decision.words or 'do nothing'}"})
        elif not may_act:
            self._wait(decision.waits)
        return decision, may_act

    def _take(self, decision: Decision) -> bool:
        step, nodes, history = decision.step, decision.nodes, self.history
        assert step
        self._wait(decision.waits)
        bookkeeping.begin(history, step, nodes, self.world.time())
        self.world.save(history)
        self._log(CLUSTER, f"it will now {decision.words}")
        self.doing, self.since = decision.words, self.world.time()
        try:
            outcome = self.world.take(decision)
        finally:
            self.doing = ""
        bookkeeping.end(history, step, nodes, outcome, self.world.time(), self.limits)
        for subject, message in outcome.news:
            self._log(subject, message)
        if outcome.problem:
            self._log(CLUSTER, f"that came to nothing: {outcome.problem}")
        return not outcome.problem

    def _wait(self, waits: Mapping[str, str]) -> None:
        for subject, why in waits.items():
            if self.history.said.get(subject) != why:
                self._log(subject, why)
        self.history.said = dict(waits)

    def _log(self, subject: str, message: str) -> None:
        entry = Entry(self.world.time(), subject, message[:_LONGEST_MESSAGE])
        self.history.log = [*self.history.log[1 - _LOG_LINES :], entry]
        self.world.tell(entry)
