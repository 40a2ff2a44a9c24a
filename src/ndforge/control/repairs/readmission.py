"""A node's way back to work: it boots, passes its gate, and keeps up with a good neighbour."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from ndforge.control import holds
from ndforge.control.cluster import Cluster
from ndforge.control.errors import UnreachableError
from ndforge.control.inventory import Node
from ndforge.control.probe import Reading, probe
from ndforge.control.slurm import Record
from ndforge.words import grouped, listed
from ndforge_node.findings import Finding, Status, worst
from ndforge_node.slurm.admission import BOOTING, is_someone_elses

if TYPE_CHECKING:
    from ndforge.control.fabric.baselines import Baseline

FAILED, UNTESTED = "failed its test", "not tested yet"
# Setup may take 20 minutes, and a boot's first gate waits up to 15 for drivers and links.
BOOT_SECONDS = 40 * 60
_HEAD_BOOT_SECONDS = 120
_MAINTENANCE = "maintenance"
_PING_SECONDS = 30
_POLL_SECONDS = 5
_GOOD = (Status.PASS, Status.WARN)


def readmit(
    cluster: Cluster,
    nodes: Sequence[Node],
    purposes: Collection[str],
    *,
    baseline: "Baseline | None" = None,
) -> list[Finding]:
    """Findings for each node, with its name as the subject. Only a node that passes is released.

    `purposes` are the caller's own. A hold of another command, such as an upgrade, stays.
    """
    findings = examine(cluster, nodes, baseline=baseline)
    return findings + _settle(cluster, cluster.current(nodes), findings, purposes)


def examine(
    cluster: Cluster, nodes: Sequence[Node], *, baseline: "Baseline | None" = None
) -> list[Finding]:
    from ndforge.control.fabric.neighbours import against_neighbours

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
    """One finding for each node, once all have a verdict or the time is up."""
    said: list[tuple[str, str]] = []
    present: list[Node] = []
    for passed in cluster.polls(seconds, _POLL_SECONDS):
        if not (present and all(node.is_running and node.address for node in present)):
            cluster.refresh()
            present = cluster.current(nodes)
        readings, records = probe(cluster, present), _records(cluster)
        awaited = {n.name: _awaited(readings[n.name], records, n.name) for n in present}
        hopeful = [n for n in present if not (readings[n.name].is_impostor or _is_off(n))]
        waits = grouped({node.name: awaited[node.name] for node in hopeful})
        if not waits or _has_no_way_in(cluster, passed):
            break
        if waits != said:
            said = waits
            cluster.say("; ".join(f"Waiting for {names}: {why}" for why, names in waits))
    gone = [node for node in nodes if not cluster.current([node])]
    return [
        *(_verdict(node.name, readings[node.name], awaited[node.name]) for node in present),
        *(Finding("node-power", Status.FAIL, n.name, "Azure no longer lists it") for n in gone),
    ]


def _has_no_way_in(cluster: Cluster, seconds_passed: float) -> bool:
    """A head that has never let us in gets just the time to boot, and only if it may be booting."""
    refusal = None if cluster.ssh.has_reached_head else cluster.ssh.connect()
    may_be_booting = refusal and re.search("(?i)connection|starting", refusal.problem)
    return bool(refusal) and not (may_be_booting and seconds_passed < _HEAD_BOOT_SECONDS)


def _is_off(node: Node) -> bool:
    return node.power in ("stopped", "deallocated") or node.provisioning == "failed"


def _records(cluster: Cluster) -> Mapping[str, Record] | None:
    try:
        return cluster.slurm.nodes() if cluster.slurm else None
    except UnreachableError:
        return {}


def _awaited(reading: Reading, records: Mapping[str, Record] | None, name: str) -> str:
    if not reading.reached:
        return reading.problem
    if not reading.gate:
        return "its gate has no verdict yet"
    # A restart is itself a Scheduled Event, which Azure goes on listing for about ten minutes.
    if reading.objections and all(map(_is_event_under_way, reading.objections)):
        return "Azure still lists its maintenance as under way"
    if records is None or reading.objections:
        return ""
    if worst(reading.setup) not in _GOOD:
        stuck = [each.message for each in reading.setup if each.status is Status.FAIL]
        return f"its setup is stuck: {stuck[0]}" if stuck else "it is still being set up"
    record = records.get(name)
    if record is None or "not_responding" in record.state:
        return "Slurm has not heard from it"
    is_joining = record.is_drained and record.reason.startswith(BOOTING)
    return "it is about to take jobs" if is_joining else ""


def _is_event_under_way(finding: Finding) -> bool:
    return finding.id == _MAINTENANCE and " is started" in finding.message


def _verdict(name: str, reading: Reading, awaited: str) -> Finding:
    if awaited:
        return _undecided(name, awaited, reading.fix)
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


def _settle(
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
        return standings(cluster, nodes)
    except UnreachableError as error:
        return [_undecided(node.name, error.cause, error.fix) for node in passed]


def standings(cluster: Cluster, nodes: Sequence[Node]) -> list[Finding]:
    """Whether Slurm gives each node jobs."""
    for _ in cluster.polls(_PING_SECONDS, 1):
        records = cluster.slurm.nodes() if cluster.slurm else {}
        # Slurm counts a resumed node as silent until it has answered a ping.
        own = (records[node.name] for node in nodes if node.name in records)
        if not any(re.match("idle.*not_responding", r.state) and not r.is_drained for r in own):
            break
    return [_standing(node.name, records.get(node.name)) for node in nodes]


def _standing(name: str, record: Record | None) -> Finding:
    if record and not re.search("down|drain|fail|not_responding", record.state):
        return Finding("node-drained", Status.PASS, name, "it takes jobs")
    fix = "it takes jobs by itself once it is up, and its gate passes"
    if record and is_someone_elses(record):
        fix = f"`ndforge node resume {name}` tests it again, and lifts the drain"
    reason = record.reason if record else "it has not joined Slurm"
    return Finding("node-drained", Status.WARN, name, f"it takes no jobs: {reason}", fix)
