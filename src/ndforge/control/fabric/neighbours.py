"""Test nodes that are back from repair, or canaries, against nodes that are at work."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from ndforge.arm.machines import Node
from ndforge.control.cluster import Cluster
from ndforge.control.fabric import judges, reservation, uniformity
from ndforge.control.fabric.baselines import Baseline, Baselines, key_of
from ndforge.control.fabric.bench import bench_of, new_folder, unavailable, why_busy
from ndforge.control.fabric.isolation import Trial
from ndforge.control.fabric.stage_result import StageResult
from ndforge.control.fabric.stages import Stage
from ndforge.control.probe import probe
from ndforge.words import listed
from ndforge_node.checks.outcomes import passed, unknown, warned
from ndforge_node.findings import Finding, Status

_SPARE_NEIGHBOURS = 2  # a pair that shows how fast good nodes are


def against_neighbours(
    cluster: Cluster,
    nodes: Sequence[Node],
    *,
    baseline: Baseline | None = None,
    gives_way: bool = False,
) -> list[Finding]:
    """Test the nodes, and return at least one finding for each, with its name as the subject.

    The nodes have passed their gate. Under Slurm they take no user's job meanwhile, and a drained
    one stays drained for the same reason. `baseline` is used whatever its image and driver.
    With `gives_way`, any job that waits for nodes ends the test with an UnreachableError.
    """
    given = [node.name for node in nodes]
    if cluster.slurm:
        reservation.clear_leftovers(cluster.slurm, given)
    others = [node for node in cluster.inventory.nodes if node.name not in given]
    readings = probe(cluster, [*nodes, *others])
    others = [node for node in others if readings[node.name].passes_its_gate]
    traits = uniformity.of_fabric([*others, *nodes], readings, cluster.inventory.size)
    strays = [f for trait in traits for f in uniformity.judge(trait) if f.status is Status.FAIL]
    findings = [each for each in strays if each.subject in given]
    findings += [_untested(name, why) for name, why in why_busy(cluster, nodes).items()]
    out = {each.subject for each in (*strays, *findings)}
    subjects = [node for node in nodes if node.name not in out]
    if not subjects:
        return findings
    everyone = _line_up(cluster, subjects, [node for node in others if node.name not in out])
    key = key_of(cluster.inventory.size, subjects, readings)
    stored = baseline or Baselines(cluster.baselines_folder).find(key)
    return [*findings, *_test(cluster, subjects, everyone, stored, bool(baseline), gives_way)]


def _test(
    cluster: Cluster,
    subjects: Sequence[Node],
    everyone: Sequence[Node],
    baseline: Baseline | None,
    is_upgrade: bool,
    gives_way: bool,
) -> Iterator[Finding]:
    size, names = cluster.inventory.size, [node.name for node in subjects]
    held = {it.name: it.reason.text for it in cluster.in_slurm(subjects).values() if it.is_drained}
    with bench_of(cluster, everyone, new_folder(cluster), held=held, gives_way=gives_way) as bench:
        ready = [node.name for node in bench.nodes]
        trial = Trial(size, bench.measure, baseline)
        results = trial.up_to_pairs(ready, names) if set(ready) & set(names) else []
    has_fabric = size.rdma and len(cluster.inventory.nodes) > 1
    for name in names:
        if name in ready:
            yield from judge(name, results, names, has_fabric, is_upgrade=is_upgrade)
        else:
            yield _untested(name, "a job has started on it")


def judge(
    node: str,
    results: Sequence[StageResult],
    subjects: Sequence[str],
    has_fabric: bool,
    *,
    is_upgrade: bool = False,
) -> Iterator[Finding]:
    for result in results:
        if result.is_culprit(node):
            yield judges.blame(result, node)
            return
        if node in result.suspects:
            # If only canaries are slow, the new image fails, even if no one node can be blamed.
            is_ours = is_upgrade and set(result.suspects) <= set(subjects)
            for finding in judges.undecided(result, [node]):
                stands = is_ours or result.is_exposed(node) or finding.status is not Status.FAIL
                status = finding.status if stands else Status.UNKNOWN
                yield replace(finding, subject=node, status=status)
            return
        yield _cleared(result, node)
        lapses = judges.lapses(result, result.runs_of(node))
        yield from (replace(each, subject=node) for each in lapses)
    if has_fabric and results[-1].stage is not Stage.PAIRS:
        yield _untested(node, "no good neighbour is idle, so its fabric was not tried")


def _cleared(result: StageResult, node: str) -> Finding:
    best = max(filter(result.passes, result.runs_of(node)), key=lambda run: run.gbs or 0)
    partners = listed(other for other in best.nodes if other != node)
    measured = f"it reaches {best.gbs:.0f} GB/s {f'with {partners}' if partners else 'alone'}"
    if not best.gbs:
        return passed("nccl-bandwidth", node, "the test runs; one GPU has no link to time")
    if not result.thresholds.faulty:
        if len(result.good) > 1:
            return passed("nccl-bandwidth", node, f"{measured}, as its neighbours do")
        fix = "if that is right, run `ndforge verify --save-baseline`"
        return warned(judges.NO_MARK, node, f"{measured}, but no pass mark is known", fix)
    message = f"{measured}, {result.thresholds.healthy:.0f} or more expected"
    if best.gbs < result.thresholds.healthy:
        return warned("nccl-bandwidth", node, message, "`ndforge verify` compares it with all")
    return passed("nccl-bandwidth", node, message)


def _line_up(cluster: Cluster, subjects: Sequence[Node], others: Sequence[Node]) -> list[Node]:
    """Put each subject beside an idle neighbour, unless only the other subjects have its image."""
    taken = unavailable(cluster, others) if others else {}
    images = {node.image for node in subjects}
    idle = [node for node in others if node.name not in taken]
    idle.sort(key=lambda node: node.image not in images)  # NCCL refuses another release
    neighbours = idle[: len(subjects) + _SPARE_NEIGHBOURS]
    if not neighbours or neighbours[0].image not in images:
        return [*subjects, *neighbours]
    return [node for node in chain.from_iterable(zip_longest(subjects, neighbours)) if node]


def _untested(name: str, why: str) -> Finding:
    fix = f"run `ndforge node resume {name}` when it and another node are idle"
    return unknown("node-untested", name, f"not tested: {why}", fix)
