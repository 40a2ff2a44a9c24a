"""Turn a stage's runs into findings. A node is named only where nothing else can be at fault."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from ndforge.catalogue import Size
from ndforge.control.fabric.runs import Run
from ndforge.control.fabric.stage_result import StageResult
from ndforge.control.fabric.stages import Stage
from ndforge.control.fabric.thresholds import KEEPING_UP
from ndforge.words import counted, listed
from ndforge_node.checks.outcomes import failed, passed, unknown, warned
from ndforge_node.findings import Action, Finding, Status

NO_MARK = "nccl-mark"

_SHARED_CAUSE = "drain nothing yet: check what they share, such as the image and NCCL's settings"
_THE_SWITCHES = "look at `ndforge-node rails` during a job, and ask Azure support about the fabric"


def judge(result: StageResult, size: Size) -> Iterator[Finding]:
    culprits = [node for node in result.suspects if result.is_culprit(node)]
    yield from (blame(result, node) for node in culprits)
    yield from undecided(result, [node for node in result.suspects if node not in culprits])
    if result.good:
        yield _sum_up(result, size)
        yield from _near_misses(result)
        yield from lapses(result, result.runs)
    yield from _warnings(result)


def repair(node: str, action: Action) -> str:
    """The fix for a node that is at fault."""
    remedy = f"run `ndforge node replace {node}`"
    if action is not Action.REPLACE:
        remedy = f"if `ndforge node reboot {node}` does not help, {remedy}"
    return f"{remedy}; under Slurm, `ndforge node drain {node}` keeps jobs off it meanwhile"


def blame(result: StageResult, node: str) -> Finding:
    faults = (f for run in result.runs_of(node) for f in run.faults if f.subject == node)
    if fault := next(faults, None):
        fix = f"{fault.fix}; {repair(node, Action.REBOOT)}"
        return replace(fault, fix=fix, action=Action.REBOOT)
    runs = result.evidence(node)
    partners = list(dict.fromkeys(other for run in runs for other in run.nodes if other != node))
    company = f"with good nodes ({listed(partners)})" if partners else "alone"
    if any(run.wrong for run in runs):
        message = f"some of its sums are wrong {company}"
        return failed("nccl-wrong", node, message, Action.REPLACE, repair(node, Action.REPLACE))
    if speeds := [run.gbs for run in runs if run.gbs is not None]:
        message = f"it reaches {max(speeds):.0f} GB/s {company}, {_shortfall(result)}"
        return failed("nccl-bandwidth", node, message, Action.REBOOT, repair(node, Action.REBOOT))
    return _test_error(node, f"the test breaks when it runs {company}", runs)


def undecided(result: StageResult, nodes: Sequence[str]) -> Iterator[Finding]:
    """Report each kind of trouble among the suspects that cannot be blamed one by one."""
    subject, among = result.stage.label, set(nodes)
    runs = [run for run in result.runs if among.intersection(run.nodes)]
    # A run with a culprit in it says nothing of the others.
    runs = [run for run in runs if not any(map(result.is_culprit, run.nodes))]

    def who(some: Sequence[Run]) -> str:
        names = [node for node in nodes if any(node in run.nodes for run in some)]
        return f"all {len(names)} nodes" if len(names) == len(result.nodes) > 2 else listed(names)

    if faulty := [run for run in runs if run.faults]:
        fault = faulty[0].faults[0]
        message = f"{fault.message}, on {who(faulty)}"
        yield failed(fault.id, subject, message, Action.IGNORE, f"{_SHARED_CAUSE}; {fault.fix}")
    if wrong := [run for run in runs if run.wrong]:
        message = f"some sums are wrong on {who(wrong)}; cannot tell which node is at fault"
        yield failed("nccl-wrong", subject, message, Action.IGNORE, _way_forward(result, nodes))
    if slow := [run for run in runs if run.is_sound]:
        speed = median(run.gbs or 0 for run in slow)
        message = f"{speed:.0f} GB/s on {who(slow)}, {_shortfall(result)}"
        message += "; cannot tell which node is slow, if any one is"
        fix = _way_forward(result, nodes)
        yield failed("nccl-bandwidth", subject, message, Action.IGNORE, fix)
    if broken := [run for run in runs if run.error and not run.faults]:
        yield _test_error(subject, f"the test breaks on {who(broken)}", broken)
    if unmet := [node for node in nodes if not any(node in run.nodes for run in runs)]:
        message = f"cannot tell how fast {listed(unmet)} can be: no good partner was free"
        yield unknown("nccl-bandwidth", subject, message, "run `ndforge verify` on them again")


def lapses(result: StageResult, runs: Sequence[Run]) -> Iterator[Finding]:
    """Report the bad ones among `runs`, although other runs have cleared all their nodes."""
    good, subject = set(result.good), result.stage.label
    for run in runs:
        if result.passes(run) or not good.issuperset(run.nodes):
            continue
        names, again = listed(run.nodes), f"run `ndforge verify` on them again{_see(run)}"
        if run.wrong or run.faults:
            kind = run.faults[0].id if run.faults else "nccl-wrong"
            what = run.faults[0].message if run.faults else "some sums were wrong"
            yield failed(kind, subject, f"in one run of {names}: {what}", Action.IGNORE, again)
        elif run.error:
            yield warned("nccl-error", subject, f"one run of {names} broke: {run.error}", again)
        elif result.stage is Stage.PAIRS:
            message = f"{names} reached {run.gbs:.0f} GB/s together, but each keeps up with another"
            yield warned("nccl-bandwidth", subject, message, f"if it repeats, {_THE_SWITCHES}")


def _sum_up(result: StageResult, size: Size) -> Finding:
    subject, thresholds = result.stage.label, result.thresholds
    count = counted(len(result.good))
    if result.stage is Stage.ALONE and size.gpus == 1:
        return passed("nccl-bandwidth", subject, f"it runs on {count}; one GPU has no link to time")
    measured = f"{result.typical:.0f} GB/s on {count}"
    if not thresholds.faulty:
        message = f"{measured}, but no pass mark is known for {size.name}"
        return unknown(NO_MARK, subject, message, "if that is right, pass --save-baseline")
    message = f"{measured}, {thresholds.healthy:.0f} or more expected"
    if result.is_marginal:
        message += "; cannot tell which node is slow, if any one is"
        return warned("nccl-bandwidth", subject, message, _way_forward(result, result.good))
    return passed("nccl-bandwidth", subject, message)


def _near_misses(result: StageResult) -> Iterator[Finding]:
    for node in result.good if result.stage is Stage.ALONE else ():
        if (best := result.best[node]) < (mark := result.thresholds.faulty):
            message = f"it reaches {best:.0f} GB/s alone, just under {mark:.0f}"
            fix = f"if it repeats, try `ndforge node reboot {node}`"
            yield warned("nccl-bandwidth", node, f"{message} ({result.thresholds.basis})", fix)


def _warnings(result: StageResult) -> Iterator[Finding]:
    """Report one warning of each id, as a setting that draws one does so on every node."""
    notes = [note for run in result.runs if run.is_sound for note in run.notes]
    for finding_id in dict.fromkeys(note.id for note in notes):
        alike = [note for note in notes if note.id == finding_id]
        names = listed(dict.fromkeys(note.subject for note in alike))
        message = f"{alike[0].message}, on {names}"
        yield replace(alike[0], status=Status.WARN, subject=result.stage.label, message=message)


def _shortfall(result: StageResult) -> str:
    thresholds, limit = result.thresholds, result.slow_under
    if result.is_slow_throughout or thresholds.faulty >= limit:
        return f"under {thresholds.faulty:.0f} ({thresholds.basis})"
    return f"under {limit:.0f} ({KEEPING_UP:.0%} of the others' {result.typical:.0f})"


def _way_forward(result: StageResult, nodes: Sequence[str]) -> str:
    if result.stage is Stage.TOGETHER:
        return f"the pairs are fine, so {_THE_SWITCHES}"
    if result.stage is Stage.RACKS:
        return "check nvidia-imex on these nodes, then run `ndforge verify` on half of them"
    if result.stage is Stage.PAIRS and len(result.nodes) == 2:
        return "it takes a third node to tell; compare `ndforge node logs` of the two"
    if len(nodes) < len(result.nodes) and result.good:
        return "run `ndforge verify` again on these and as many good nodes"
    return _SHARED_CAUSE


def _test_error(subject: str, what: str, runs: Sequence[Run]) -> Finding:
    fix = f"this is no verdict on the hardware; mend the cause and run it again{_see(runs[-1])}"
    return unknown("nccl-error", subject, f"{what}: {runs[-1].error}", fix)


def _see(run: Run) -> str:
    return f"; the output is in {run.log}" if run.log else ""
