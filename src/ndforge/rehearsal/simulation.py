"""A simulated cluster with one long job, as a `World` for the real repair loop.

Time jumps from one event to the next, so a thousand days take seconds.
"""

import contextlib
import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from ndforge.control.autorepair.bookkeeping import Outcome
from ndforge.control.autorepair.history import LADDER, Entry, History, Step
from ndforge.control.autorepair.limits import MINUTE
from ndforge.control.autorepair.loop import Loop
from ndforge.control.autorepair.policy import Decision
from ndforge.control.autorepair.view import Condition, Orders, Seen, View
from ndforge_node.findings import Finding

SAVE_EVERY, SAVE_SECONDS, START_UP = 30 * MINUTE, 20, 5 * MINUTE
REQUEUE_SECONDS = 20
STEP_SECONDS = {
    Step.REBOOT: 10 * MINUTE,
    Step.REDEPLOY: 20 * MINUTE,
    Step.START: 20 * MINUTE,
    Step.REPLACE: 25 * MINUTE,
}
TEST_SECONDS = 2 * MINUTE

_NO_HARDWARE = "Azure has no hardware"


@dataclass(frozen=True)
class Fault:
    words: str
    shows_after: float  # seconds until the job is stopped
    shows_as: Condition | None = None  # None if no node is at fault
    finding: Finding | None = None
    cure: Step = Step.TEST  # the lowest rung that mends it


@dataclass
class Node:
    name: str
    host: str
    state: Condition = Condition.IDLE
    fault: Fault | None = None


@dataclass
class Simulation:
    size: int  # of the job
    spares: int
    has_hardware: Callable[[], bool]
    answer_seconds: float = 0  # a person takes the loop's steps, but only after so long
    is_ideal: bool = False  # each fault is seen and mended at once
    say: Callable[[Entry], None] = lambda entry: None
    now: float = 0
    kept: float = 0  # seconds of training that no fault has taken back
    faults: int = 0
    _events: list[tuple[float, int, Callable[[], None]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._serials, self._hosts, self._names = (itertools.count(1) for _ in range(3))
        self.nodes = [self._new_node() for _ in range(self.size + self.spares)]
        self.loop = Loop(self)
        self._trains_from: float | None = None  # None while the job waits, hangs or is requeued
        self._is_queued, self._asleep_until = True, 0.0
        self._schedule()

    def at(self, time: float, event: Callable[[], None]) -> None:
        heapq.heappush(self._events, (time, next(self._serials), event))

    def run(self, until: float) -> None:
        while self.now < until:
            if self.loop.turn():
                continue
            # Ticks in which nothing can change are left out.
            is_calm = not (self._is_queued or any(node.fault for node in self.nodes))
            wakes = [time for time, _, _ in self._events[:1]]
            wake = min([until if is_calm else self._asleep_until, *wakes])
            tick = self.loop.limits.tick
            self._pass(max(1, math.ceil((wake - self.now) / tick)) * tick)
        self.kept += _trained(self.now - self._trains_from) if self._trains_from else 0

    def strike(self, node: Node, fault: Fault) -> None:
        if node.fault:
            return
        self.faults += 1
        self.say(Entry(self.now, "*", f"{node.name}: {fault.words}"))
        if is_in_the_job := node.state is Condition.WORKING:
            self._lose_what_is_unsaved()
        if self.is_ideal:
            self._trains_from = self.now + START_UP if is_in_the_job else self._trains_from
            return
        node.fault = fault if fault.shows_as else None
        self.at(self.now + fault.shows_after, partial(self._notice, node, is_in_the_job))

    def time(self) -> float:
        return self.now

    def look(self, history: History) -> View:
        orders = Orders("paused", "sleep") if self.now < self._asleep_until else Orders()
        return View(self.now, "replace", list(map(_seen, self.nodes)), orders, self._is_queued)

    def locked(self, words: str) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def save(self, history: History) -> None:
        """Nothing kills this loop."""

    def tell(self, entry: Entry) -> None:
        self.say(entry)

    def take(self, decision: Decision) -> Outcome:
        step, names = decision.step, {each.name for each in decision.nodes}
        nodes = [node for node in self.nodes if node.name in names]
        assert step
        if step is Step.REPLACE:
            return self._replace(nodes[0])
        if step not in (*LADDER, Step.START, Step.PAIR):
            return Outcome()  # the others cost the one job nothing
        self._pass(STEP_SECONDS.get(step, 0))
        moves = step in (Step.REDEPLOY, Step.START)
        if moves and not self.has_hardware():
            for node in nodes:
                node.state = Condition.OFF
            return Outcome(_NO_HARDWARE)
        rung = LADDER.index(Step.REDEPLOY if moves else Step.TEST if step is Step.PAIR else step)
        for node in nodes:
            node.host = self._new_host() if moves else node.host
            if node.fault and rung >= LADDER.index(node.fault.cure):
                node.fault = None
        self._test(nodes)
        return Outcome()

    def _replace(self, old: Node) -> Outcome:
        if not self.has_hardware():
            return Outcome(_NO_HARDWARE, was_refused=True)
        self._pass(STEP_SECONDS[Step.REPLACE])
        new = self._new_node()
        new.state = Condition.UNTESTED
        self.nodes = [*(node for node in self.nodes if node is not old), new]
        self._test([new])
        return Outcome(new_nodes={new.name: new.name})

    def _test(self, nodes: list[Node]) -> None:
        self._pass(TEST_SECONDS)
        # A person would not leave the only spare untested and drained, and then go to bed.
        has_neighbour = len(nodes) > 1 or any(self._in(Condition.IDLE)) or self.answer_seconds
        for node in nodes:
            passed = Condition.IDLE if has_neighbour else Condition.UNTESTED
            node.state = Condition.FAILED if node.fault else passed
        self._schedule()

    def _notice(self, node: Node, stops_the_job: bool) -> None:
        if node.fault and node.fault.shows_as:
            node.state = node.fault.shows_as
            if self.answer_seconds and self.now >= self._asleep_until:
                self._asleep_until = self.now + self.answer_seconds
        if stops_the_job or len(list(self._in(Condition.WORKING))) not in (0, self.size):
            self._lose_what_is_unsaved()
            for each in self._in(Condition.WORKING):
                each.state = Condition.IDLE
            self.at(self.now + REQUEUE_SECONDS, self._requeue)

    def _requeue(self) -> None:
        if self._is_queued or any(self._in(Condition.WORKING)):
            return
        self._is_queued = True
        self._schedule()
        if self._is_queued:
            self.say(Entry(self.now, "*", "the job waits for a healthy node"))

    def _schedule(self) -> None:
        idle = list(self._in(Condition.IDLE))
        if self._is_queued and len(idle) >= self.size:
            for node in idle[: self.size]:
                node.state = Condition.WORKING
            self._is_queued, self._trains_from = False, self.now + START_UP
            self.say(Entry(self.now, "*", "the job starts from its last save"))

    def _lose_what_is_unsaved(self) -> None:
        if self._trains_from is not None:
            saves = max(0, self.now - self._trains_from) // (SAVE_EVERY + SAVE_SECONDS)
            self.kept += saves * SAVE_EVERY
        self._trains_from = None

    def _pass(self, seconds: float) -> None:
        end = self.now + seconds
        while self._events and self._events[0][0] <= end:
            self.now, _, event = heapq.heappop(self._events)
            event()
        self.now = end

    def _in(self, state: Condition) -> Iterator[Node]:
        return (node for node in self.nodes if node.state is state)

    def _new_node(self) -> Node:
        return Node(f"gpu-{next(self._names):03}", self._new_host())

    def _new_host(self) -> str:
        return f"HOST{next(self._hosts):04}"


def _seen(node: Node) -> Seen:
    finding = node.fault and node.state.is_broken and node.fault.finding
    findings = [finding] if finding else []
    return Seen(node.name, node.name, node.state, node.host, findings)


def _trained(seconds: float) -> float:
    return max(0, seconds) * SAVE_EVERY / (SAVE_EVERY + SAVE_SECONDS)
