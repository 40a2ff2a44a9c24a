"""Save a run as the new baseline, and say when the stored one no longer applies."""

from collections.abc import Iterator
from dataclasses import fields, replace

from ndforge.control.fabric.baselines import Baseline, Baselines, Figure, Key
from ndforge.control.fabric.judges import NO_MARK
from ndforge.operate.verify.results import Verification
from ndforge_node.checks.outcomes import passed, unknown, warned
from ndforge_node.findings import Finding, Status

_ID = _SUBJECT = "baseline"


def judge_absence(key: Key, latest: Baseline | None) -> Iterator[Finding]:
    """`latest` is the size's newest baseline, where there is none for this key."""
    if latest:
        names = (each.name for each in fields(Key))
        both = ((name, getattr(latest.key, name), getattr(key, name)) for name in names)
        changes = "; ".join(f"{name} was {old}, is {new}" for name, old, new in both if old != new)
        fix = "when the cluster passes, save a new one with --save-baseline"
        yield warned(_ID, _SUBJECT, f"the stored one no longer applies: {changes}", fix)


def save(result: Verification, baselines: Baselines) -> Verification:
    """Save only a run that has passed. A missing pass mark does not count, as this makes one."""
    findings = [each for each in result.findings if each.id != NO_MARK]
    if result.key is None or any(f.status in (Status.FAIL, Status.UNKNOWN) for f in findings):
        fix = "mend what failed. To accept a slower cluster, delete the stored baseline first"
        where = f": {baselines.file(result.baseline.id)}" if result.baseline else ""
        refusal = unknown(_ID, _SUBJECT, "none was saved, as this run did not pass", fix + where)
        return replace(result, findings=[*result.findings, refusal])
    # A run of a few nodes must not drop the figures that took more.
    figures = dict(result.baseline.figures) if result.baseline else {}
    for stage_result in result.stage_results:
        nodes = max(len(run.nodes) for run in stage_result.runs)
        if stage_result.stage not in figures or nodes >= figures[stage_result.stage].nodes:
            figures[stage_result.stage.value] = Figure(nodes, stage_result.curve)
    file = baselines.save(Baseline(result.key, result.cluster, result.time, figures))
    kept = [each for each in findings if each.id != _ID]
    return replace(result, findings=[*kept, passed(_ID, _SUBJECT, f"saved as {file}")])
