"""Which baseline applies to some nodes, and when a run may become the new one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace

from ndforge.catalogue import Size
from ndforge.control.cluster import Cluster
from ndforge.control.fabric import stages
from ndforge.control.fabric.baselines import Baseline, Baselines, Figure, Key
from ndforge.control.fabric.judges import NO_MARK
from ndforge.control.inventory import Node
from ndforge.control.probe import Reading, probe
from ndforge.operate.verify.results import Verification
from ndforge_node.checks.outcomes import passed, unknown, warned
from ndforge_node.findings import Finding, Status

_ID = _SUBJECT = "baseline"


def find_baseline(cluster: Cluster, nodes: Sequence[Node]) -> Baseline | None:
    """The stored one for the image and driver that these nodes have now, if they agree."""
    readings = probe(cluster, nodes)
    reached = [node for node in nodes if readings[node.name].reached]
    key = key_of(cluster.inventory.size, reached, readings)
    return Baselines().load(key.id) if key else None


def load_baseline(baseline_id: str) -> Baseline | None:
    """By `Baseline.id`, whatever the nodes run by now."""
    return Baselines().load(baseline_id)


def key_of(size: Size, nodes: Sequence[Node], readings: Mapping[str, Reading]) -> Key | None:
    match list({(node.image.lower(), readings[node.name].driver) for node in nodes}):
        case [(image, driver)] if image and driver:
            return Key(size.name, image, driver, stages.settings(size))
    return None


def judge_absence(key: Key, latest: Baseline | None) -> Iterator[Finding]:
    """`latest` is the size's newest baseline, where there is none for this key."""
    if latest:
        names = (each.name for each in fields(Key))
        both = ((name, getattr(latest.key, name), getattr(key, name)) for name in names)
        changes = "; ".join(f"{name} was {old}, is {new}" for name, old, new in both if old != new)
        fix = "when the cluster passes, save a new one with --save-baseline"
        yield warned(_ID, _SUBJECT, f"the stored one no longer applies: {changes}", fix)


def save(result: Verification, baselines: Baselines) -> Verification:
    """Only from a passing run. That no mark is known yet is no obstacle: this makes one."""
    findings = [each for each in result.findings if each.id != NO_MARK]
    if result.key is None or any(f.status in (Status.FAIL, Status.UNKNOWN) for f in findings):
        fix = "mend what failed. To accept a slower cluster, delete the stored baseline first"
        where = f": {baselines.file(result.baseline.id)}" if result.baseline else ""
        refusal = unknown(_ID, _SUBJECT, "none was saved, as this run did not pass", fix + where)
        return replace(result, findings=[*result.findings, refusal])
    # A run of a few nodes must not drop the figures that took more.
    figures = dict(result.baseline.figures) if result.baseline else {}
    for standing in result.standings:
        nodes = max(len(run.nodes) for run in standing.runs)
        if standing.stage not in figures or nodes >= figures[standing.stage].nodes:
            figures[standing.stage.value] = Figure(nodes, standing.curve)
    file = baselines.save(Baseline(result.key, result.cluster, result.time, figures))
    kept = [each for each in findings if each.id != _ID]
    return replace(result, findings=[*kept, passed(_ID, _SUBJECT, f"saved as {file}")])
