"""Bring the history up to date with what was seen and what was done. This does no I/O."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ndforge.control.autorepair.history import CLUSTER, LADDER, Case, History, Step
from ndforge.control.autorepair.limits import DAY, HOUR, Limits
from ndforge.control.autorepair.view import Condition, Mode, Seen, View
from ndforge.words import counted, duration
from ndforge_node.findings import Action, Finding

News = tuple[str, str]  # a subject, and what there is to say of it

_NEEDS_A_CASE = (Condition.OFF, Condition.UNTESTED)
# Azure's own runbook for these sizes goes straight to another host for them.
_OUTLAST_A_REBOOT = (79, 95)
_LEMON = 2  # earlier faults of one host


@dataclass(frozen=True)
class Outcome:
    """What the next look at the cluster would not show of a step."""

    problem: str = ""  # why it came to nothing
    was_refused: bool = False  # it is certain that Azure has changed nothing
    new_nodes: Mapping[str, str] = field(default_factory=dict)  # names, by VM id
    bad_new_nodes: int = 0
    news: Sequence[News] = ()


def note(history: History, view: View, limits: Limits) -> list[News]:
    _forget(history, view, limits)
    news = list(_reset(history, view))
    for node in view.nodes:
        news += _follow(history, view, node, limits)
    for vm_id in history.cases.keys() - {node.vm_id for node in view.nodes}:
        news.append((history.cases.pop(vm_id).name, "it is gone"))
        history.failing.pop(vm_id, None)
    if not view.is_replacing:
        history.replacing = None
    history.breaker = history.breaker or _why_to_trip(history, view, limits)
    return news


def begin(history: History, step: Step, nodes: Sequence[Seen], now: float) -> None:
    """From here on the step counts as taken, even if its reply is lost or the loop is killed."""
    for node in nodes:
        if step is Step.CHECK:
            history.check_due[node.vm_id] = now + HOUR
        if not (case := history.cases.get(node.vm_id)):
            continue
        if step in LADDER[1:] and not history.replacing:
            history.repairs.append((now, node.vm_id))
        if step is Step.REPLACE:
            history.replacing = node.vm_id, node.name
        elif step in LADDER:
            case.rung = LADDER.index(step) + 1
        case.is_handed_over = step is Step.HAND_OVER


def end(
    history: History,
    step: Step,
    nodes: Sequence[Seen],
    outcome: Outcome,
    now: float,
    limits: Limits,
) -> None:
    history.bad_new_nodes += outcome.bad_new_nodes
    for vm_id, name in outcome.new_nodes.items():
        history.cases[vm_id] = Case(name, now, "it is new", is_new=True)
    for node in nodes:
        if step is Step.CHECK and not outcome.problem:
            history.check_due[node.vm_id] = now + limits.check_every
        if not (case := history.cases.get(node.vm_id)):
            continue
        if outcome.was_refused and step in LADDER[1:]:
            case.rung = LADDER.index(step)
            for last in [each for each in history.repairs if each[1] == node.vm_id][-1:]:
                history.repairs.remove(last)
        if outcome.problem:
            pause = min(limits.first_pause * 2 ** min(case.setbacks, 10), limits.longest_pause)
            case.setbacks += 1
            case.undecided_tests += step is Step.PAIR
            case.problem, case.not_before = outcome.problem, now + pause
        elif step is not Step.FINISH:
            case.setbacks, case.problem, case.not_before = 0, "", 0


def _forget(history: History, view: View, limits: Limits) -> None:
    now = view.time
    history.repairs = [each for each in history.repairs if now - each[0] < DAY]
    history.failing = {
        vm_id: since
        for vm_id, since in history.failing.items()
        if now - since < DAY or vm_id in history.cases
    }
    history.faults = {
        host: recent
        for host, times in history.faults.items()
        if (recent := [time for time in times if now - time < limits.host_memory])
    }
    first = now + limits.check_every
    history.check_due = {n.vm_id: history.check_due.get(n.vm_id, first) for n in view.nodes}


def _reset(history: History, view: View) -> Iterator[News]:
    known, history.reset = history.reset, view.orders.reset
    if known in (None, view.orders.reset):
        return
    history.breaker, history.bad_new_nodes = "", 0
    history.repairs.clear()
    # The person has seen these, so they must not trip the breaker again.
    history.failing = dict.fromkeys(history.failing, view.time - HOUR)
    for case in history.cases.values():
        case.rung = case.setbacks = case.undecided_tests = case.not_before = 0
        case.is_handed_over = False
    yield CLUSTER, f"{view.orders.by} has reset the breaker and the caps"


def _follow(history: History, view: View, node: Seen, limits: Limits) -> Iterator[News]:
    now, case = view.time, history.cases.get(node.vm_id)
    if node.condition.is_serving:
        if case:
            yield from _close(history, node, case, now)
        if node.faults:
            history.failing.setdefault(node.vm_id, now)
        return
    if case is None:
        if not (node.condition.is_broken or node.condition in _NEEDS_A_CASE):
            return
        case = history.cases[node.vm_id] = Case(node.name, now)
    if node.condition is Condition.SILENT:
        case.silent_since = case.silent_since or now
    else:
        case.silent_since = None
        if node.condition is not Condition.OFF:
            case.was_empty = not node.occupied
    if node.condition is Condition.OFF and not case.cause:
        case.cause = "it was evicted"
        yield node.name, case.cause
    if node.condition.is_broken and not case.may_come_back(now, limits.silence):
        yield from _count_fault(history, view, node, case)


def _count_fault(history: History, view: View, node: Seen, case: Case) -> Iterator[News]:
    history.failing.setdefault(node.vm_id, view.time)
    history.bad_new_nodes += case.is_new
    case.is_new = False
    host = node.host or case.host or node.vm_id
    times = history.faults.setdefault(host, [])
    if host != case.host:
        case.host, case.cause = host, _cause(node)
        yield node.name, f"{case.cause}{_on_host(history, node)}"
        times.append(view.time)
    first = _first_rung(node, len(times) - 1, view.mode)
    case.rung = max(case.rung, LADDER.index(first))


def _first_rung(node: Seen, earlier_faults: int, mode: Mode) -> Step:
    """The first step that the fault does not rule out."""
    if earlier_faults >= _LEMON or any(each.action is Action.REPLACE for each in node.faults):
        return Step.REDEPLOY
    if mode == "replace" and any(map(_outlasts_a_reboot, node.faults)):
        return Step.REDEPLOY
    lasts = any(each.facts.get("persistent") or each.facts.get("gpu_lost") for each in node.faults)
    may_pass = node.condition is Condition.FAULTY and not (lasts or earlier_faults)
    return Step.TEST if may_pass else Step.REBOOT


def _outlasts_a_reboot(fault: Finding) -> bool:
    facts = fault.facts
    return facts.get("xid") in _OUTLAST_A_REBOOT or facts.get("cause") in ("off-bus", "nvswitch")


def _close(history: History, node: Seen, case: Case, now: float) -> Iterator[News]:
    del history.cases[node.vm_id]
    history.failing.pop(node.vm_id, None)
    if case.is_new:
        history.bad_new_nodes = 0
    if case.cause:
        where = _on_host(history, node) if node.host != case.host else ""
        after = "" if case.is_new else f", after {duration(round(now - case.since))}"
        yield node.name, f"it takes jobs{after}{where}"


def _cause(node: Seen) -> str:
    if node.faults:
        return "; ".join(f"{each.subject}: {each.message}" for each in node.faults[:3])
    return "it does not answer" if node.condition is Condition.SILENT else "it has failed a test"


def _on_host(history: History, node: Seen) -> str:
    earlier = len(history.faults.get(node.host, ()))
    record = f", which has had {counted(earlier, 'fault')} lately" if earlier else ""
    return f" (on the host {node.host}{record})" if node.host else ""


def _why_to_trip(history: History, view: View, limits: Limits) -> str:
    recent = sum(view.time - since < limits.together_within for since in history.failing.values())
    if recent >= limits.together(len(view.nodes)):
        return f"{recent} nodes failed within {duration(limits.together_within)}"
    if history.bad_new_nodes >= limits.bad_new_nodes:
        return f"{history.bad_new_nodes} new nodes in a row were bad too"
    return ""
