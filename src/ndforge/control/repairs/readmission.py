"""A node's way back to work: it boots, passes its gate, and keeps up with a good neighbour."""

import math
from collections.abc import Collection, Mapping, Sequence

from ndforge.arm.machines import Node
from ndforge.control import holds
from ndforge.control.cluster import Cluster
from ndforge.control.fabric.baselines import Baseline
from ndforge.control.fabric.neighbours import against_neighbours
from ndforge.control.ports import Cause, UnreachableError
from ndforge.control.probe import Reading, probe
from ndforge.words import grouped, listed
from ndforge_node.findings import Finding, Status, worst
from ndforge_node.slurm.client import FAILED_TEST, SlurmNode

FAILED, UNTESTED = FAILED_TEST, "not tested yet"
# Setup may take 20 minutes, and a boot's first gate waits up to 15 for drivers and links.
BOOT_SECONDS = 40 * 60
_HEAD_BOOT_SECONDS = 120
_MAINTENANCE = "maintenance"
_PING_SECONDS = 30
_POLL_SECONDS = 5
_LIST_SECONDS = 15  # Azure allows about ten listings of a scale set a minute
_GOOD = (Status.PASS, Status.WARN)


def readmit(
    cluster: Cluster,
    nodes: Sequence[Node],
    purposes: Collection[str],
    *,
    baseline: Baseline | None = None,
) -> list[Finding]:
    """Test the nodes and release those that pass. Each finding has a node's name as its subject.

    `purposes` are the caller's own holds. The hold of another command, such as an upgrade, stays.
    """
    findings = examine(cluster, nodes, baseline=baseline)
    return findings + _release_or_hold(cluster, cluster.current(nodes), findings, purposes)


def examine(
    cluster: Cluster, nodes: Sequence[Node], *, baseline: Baseline | None = None
) -> list[Finding]:
    """Wait for the nodes' gates, and test those that pass against a neighbour."""
    findings = await_gates(cluster, nodes)
    fit = passing(cluster.current(nodes), findings)
    if not fit:
        return findings
    cluster.say(f"Testing {listed(fit)} against a good neighbour")
    try:
        return findings + against_neighbours(cluster, fit, baseline=baseline)
    except UnreachableError as error:
        return findings + [_undecided(node.name, error.cause, error.fix) for node in fit]


def passing(nodes: Sequence[Node], findings: Sequence[Finding]) -> list[Node]:
    return [n for n in nodes if worst(f for f in findings if f.subject == n.name) in _GOOD]


def await_gates(
    cluster: Cluster, nodes: Sequence[Node], seconds: float = BOOT_SECONDS
) -> list[Finding]:
    """Wait until all nodes have a verdict or the time is up, and return a finding for each."""
    said: list[tuple[str, str]] = []
    present: list[Node] = []
    listed_at = -math.inf
    for passed in cluster.polls(seconds, _POLL_SECONDS):
        are_up = present and all(node.is_running and node.address for node in present)
        if not are_up and passed - listed_at >= _LIST_SECONDS:
            cluster.refresh_nodes()
            present, listed_at = cluster.current(nodes), passed
        readings = probe(cluster, present)
        in_slurm = cluster.slurm_nodes_if_up() if cluster.slurm else None
        awaited = {n.name: _awaited(readings[n.name], in_slurm, n.name) for n in present}
        hopeful = [n for n in present if not _is_hopeless(n, readings[n.name])]
        waits = grouped({node.name: awaited[node.name] for node in hopeful})
        if not waits or has_no_way_in(cluster, passed):
            break
        if waits != said:
            said = waits
            cluster.say("; ".join(f"Waiting for {names}: {why}" for why, names in waits))
    gone = [node for node in nodes if not cluster.current([node])]
    return [
        *(_verdict(node.name, readings[node.name], awaited[node.name]) for node in present),
        *(Finding("node-power", Status.FAIL, n.name, "Azure no longer lists it") for n in gone),
    ]


def has_no_way_in(cluster: Cluster, seconds_passed: float) -> bool:
    """A head that has never let us in is waited for only as long as it may still be booting."""
    refusal = None if cluster.shell.has_reached_head else cluster.connect()
    if refusal is None:
        return False
    return refusal.cause is not Cause.NOT_UP_YET or seconds_passed >= _HEAD_BOOT_SECONDS


def _is_hopeless(node: Node, reading: Reading) -> bool:
    if reading.failure and reading.failure.cause is Cause.HOST_KEY_CHANGED:
        return True
    return node.power in ("stopped", "deallocated") or node.provisioning == "failed"


def _awaited(reading: Reading, in_slurm: Mapping[str, SlurmNode] | None, name: str) -> str:
    """What the node is still waiting for, in words. It is empty once the node can be judged."""
    if reading.failure:
        return reading.failure.problem
    if not reading.gate:
        return "its gate has no verdict yet"
    # A restart is itself a Scheduled Event, which Azure goes on listing for about ten minutes.
    if _is_only_under_maintenance(reading):
        return "Azure still lists its maintenance as under way"
    if in_slurm is None or reading.objections:
        return ""
    if worst(reading.setup) not in _GOOD:
        stuck = [each.message for each in reading.setup if each.status is Status.FAIL]
        return f"its setup is stuck: {stuck[0]}" if stuck else "it is still being set up"
    slurm_node = in_slurm.get(name)
    if slurm_node is None or not slurm_node.is_responding:
        return "Slurm has not heard from it"
    return "it is about to take jobs" if slurm_node.is_booting else ""


def _is_only_under_maintenance(reading: Reading) -> bool:
    """Whether the gate objects only to events that have started, or are over by now."""
    objections = {(each.id, each.status) for each in reading.objections}
    have_started = all(each.status == "Started" for each in reading.events if each.disrupts)
    return objections == {(_MAINTENANCE, Status.FAIL)} and have_started


def _verdict(name: str, reading: Reading, awaited: str) -> Finding:
    if awaited:
        return _undecided(name, awaited, reading.failure.fix if reading.failure else "")
    if objections := reading.objections:
        message = "; ".join(f"{each.subject}: {each.message}" for each in objections)
        if all(each.id == _MAINTENANCE for each in objections):  # no fault of the node's
            return _undecided(name, message, f"afterwards, run `ndforge node resume {name}`")
        fix = f"see `ndforge node logs {name}`; if a reboot has not helped, redeploy or replace it"
        return Finding("node-gate", worst(objections), name, message, fix)
    return Finding("node-gate", Status.PASS, name, "its gate passes")


def _undecided(name: str, why: str, fix: str) -> Finding:
    fix = fix or f"see `ndforge status`, then run `ndforge node resume {name}`"
    return Finding("node-untested", Status.UNKNOWN, name, f"not tested: {why}", fix)


def _release_or_hold(
    cluster: Cluster, nodes: Sequence[Node], findings: Sequence[Finding], purposes: Collection[str]
) -> list[Finding]:
    passed, own = passing(nodes, findings), (*purposes, FAILED, UNTESTED)
    if cluster.slurm is None:
        message = "without Slurm nothing keeps work off it, and `hostfile` goes by its gate alone"
        fix = "name the other nodes to `ndforge hostfile`"
        return [
            Finding("node-drained", Status.WARN, n.name, message, fix)
            for n in nodes
            if n not in passed
        ]
    failed = {each.subject for each in findings if each.status is Status.FAIL}
    try:
        holds.release(cluster, passed, *own)
        out = [node for node in nodes if node not in passed]
        holds.hold(cluster, out, UNTESTED, overwrite=False)  # any that Slurm was not told of
        ours = holds.held_for(cluster, out, *own)
        holds.hold(cluster, [node for node in ours if node.name in failed], FAILED)
        holds.hold(cluster, [node for node in ours if node.name not in failed], UNTESTED)
        return judge_scheduling(cluster, nodes)
    except UnreachableError as error:
        return [_undecided(node.name, error.cause, error.fix) for node in passed]


def judge_scheduling(cluster: Cluster, nodes: Sequence[Node]) -> list[Finding]:
    """Say of each node whether Slurm gives it jobs."""
    for _ in cluster.polls(_PING_SECONDS, 1):
        known = cluster.in_slurm(nodes)
        if not any(each.awaits_ping for each in known.values()):
            break
    return [_judge_scheduling(node.name, known.get(node)) for node in nodes]


def _judge_scheduling(name: str, slurm_node: SlurmNode | None) -> Finding:
    if slurm_node and slurm_node.takes_jobs:
        return Finding("node-drained", Status.PASS, name, "it takes jobs")
    fix = "it takes jobs by itself once it is up, and its gate passes"
    if slurm_node and slurm_node.is_kept_out:
        fix = f"`ndforge node resume {name}` tests it again, and lifts the drain"
    reason = slurm_node.reason.text if slurm_node else "it has not joined Slurm"
    return Finding("node-drained", Status.WARN, name, f"it takes no jobs: {reason}", fix)
