"""What to do next. It is a pure function of what is seen, what is remembered, and the limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ndforge.control.autorepair.history import CLUSTER, LADDER, Case, History, Step
from ndforge.control.autorepair.limits import Limits
from ndforge.control.autorepair.view import Condition, Seen, View
from ndforge.words import duration, listed

_PARTNERS = 2  # with a third node, a slow pair shows which of the two is at fault
_WORDS = {
    Step.TEST: "test {} again",
    Step.REBOOT: "reboot {}",
    Step.REDEPLOY: "redeploy {} to another host",
    Step.REPLACE: "add a node, test it, and then delete {}",
    Step.START: "start {}",
    Step.FINISH: "wait for Azure to finish with {}, and test it",
    Step.HAND_OVER: "hand {} over to a person",
    Step.PAIR: "run the neighbour test on {}",
    Step.BORROW: "drain {}, to be the neighbour in a test",
    Step.GIVE_BACK: "give {} back to the queue",
    Step.CHECK: "run the daily test on {}",
}
# A node that only needs a test may be all that a job waits for, so the quick steps come first.
_BY_URGENCY = (Step.PAIR, Step.HAND_OVER, Step.TEST, Step.START, *LADDER[1:])


@dataclass(frozen=True)
class Decision:
    step: Step | None = None
    nodes: Sequence[Seen] = ()
    waits: Mapping[str, str] = field(default_factory=dict)  # why, by subject

    @property
    def words(self) -> str:
        return _WORDS[self.step].format(listed(self.nodes)) if self.step else ""


def decide(view: View, history: History, limits: Limits) -> Decision:
    if view.orders.state == "paused":
        return Decision(waits={CLUSTER: f"{view.orders.by} has paused the loop"})
    if view.taken:
        return Decision(waits={CLUSTER: view.taken})
    waits, wanted = {}, {step: list[Seen]() for step in _BY_URGENCY}
    for node in view.nodes:
        if case := history.cases.get(node.vm_id):
            step = _next_step(node, case, view, history, limits)
            if isinstance(step, Step):
                wanted.setdefault(step, []).append(node)
            elif step:
                waits[node.name] = step
    if history.breaker:
        waits[CLUSTER] = f"the breaker has tripped: {history.breaker}"

    # What is under way ends even after the breaker has tripped, so that no second node bills.
    if history.replacing:
        vm_id, name = history.replacing
        if vm_id in history.cases and view.time < history.cases[vm_id].not_before:
            return Decision(waits=waits)
        return Decision(Step.REPLACE, [Seen(name, vm_id, Condition.FAILED)], waits)
    if Step.FINISH in wanted:
        return Decision(Step.FINISH, wanted[Step.FINISH], waits)
    untested, lent = wanted.pop(Step.PAIR), view.of(Condition.LENT)
    if lent and (history.breaker or not untested):
        return Decision(Step.GIVE_BACK, lent, waits)
    if history.breaker:
        return Decision(waits=waits)

    partners = [node for node in lent if not node.occupied]
    if untested and (view.of(Condition.IDLE) or len(untested) + len(partners) > 1):
        return Decision(Step.PAIR, [*untested, *partners], waits)
    waits |= {node.name: "it waits for an idle neighbour to be tested with" for node in untested}
    for step, nodes in wanted.items():
        if nodes:
            return Decision(step, nodes[: _batch(step, view, history, limits)], waits)
    # In a full queue a node goes from one job to the next, and no neighbour would ever be idle.
    working = view.of(Condition.WORKING)
    if untested and view.jobs_wait and working and not lent:
        is_disputed = any(history.cases[node.vm_id].undecided_tests for node in untested)
        return Decision(Step.BORROW, working[: _PARTNERS if is_disputed else 1], waits)
    idle = view.of(Condition.IDLE)
    is_due = any(history.check_due[node.vm_id] <= view.time for node in idle)
    if is_due and not view.jobs_wait:
        return Decision(Step.CHECK, idle, waits)
    return Decision(waits=waits)


def _next_step(node: Seen, case: Case, view: View, history: History, limits: Limits) -> Step | str:
    """The step, or why the node waits. That is empty if it is not worth telling."""
    if node.condition is Condition.NOT_OURS:
        return f"it is left alone: {node.reason}"
    if node.condition is Condition.MID_STEP:
        return Step.FINISH
    if node.occupied:
        return f"it is not empty: {node.occupied}"
    if node.condition is Condition.UNTESTED and case.undecided_tests >= limits.undecided_tests:
        return f"it needs a person, as its tests decide nothing: {case.problem}"
    if view.time < case.not_before:
        return f"it is tried again later: {case.problem}"
    if node.condition is Condition.UNTESTED:
        return Step.PAIR
    if node.condition is Condition.OFF:
        return Step.START
    if case.may_come_back(view.time, limits.silence):
        return f"it does not answer, and is given {duration(limits.silence)}"
    if view.time - case.since < limits.settle:
        return ""
    if why := _beyond_the_loop(node, case, view):
        return f"it needs a person, as {why}" if case.is_handed_over else Step.HAND_OVER
    step = LADDER[case.rung]
    return step if step is Step.TEST else _cap(node, view, history, limits) or step


def _beyond_the_loop(node: Seen, case: Case, view: View) -> str:
    if LADDER[case.rung] in (Step.TEST, Step.REBOOT):
        return ""
    if view.mode == "reboot":
        return "a reboot does not mend it, and autoRepair allows no more"
    if node.condition is Condition.SILENT and not case.was_empty:
        return "it may hold an unsent save, which another host would not have"
    return ""


def _cap(node: Seen, view: View, history: History, limits: Limits) -> str:
    if sum(vm_id == node.vm_id for _, vm_id in history.repairs) >= limits.repairs_of_a_node:
        return f"it has had its {limits.repairs_of_a_node} repairs of a day"
    if len(history.repairs) >= (most := limits.repairs_a_day(len(view.nodes))):
        return f"the cluster has had its {most} repairs of a day"
    return ""


def _batch(step: Step, view: View, history: History, limits: Limits) -> int:
    if step in (Step.START, Step.HAND_OVER):  # neither can cost anything that is not lost already
        return len(view.nodes)
    if step is Step.REPLACE:
        return 1
    left = limits.repairs_a_day(len(view.nodes)) - len(history.repairs)
    return max(1, min(limits.at_once(len(view.nodes)), left))
