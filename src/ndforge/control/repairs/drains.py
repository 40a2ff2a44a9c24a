"""An operator's own drains."""

import getpass
from collections.abc import Sequence
from dataclasses import replace

from ndforge.control import holds
from ndforge.control.cluster import Cluster
from ndforge.control.inventory import Node
from ndforge.control.repairs import readmission
from ndforge.control.slurm import Slurm
from ndforge.errors import InputError
from ndforge_node.findings import Finding, Status
from ndforge_node.slurm.admission import is_someone_elses


def drain(cluster: Cluster, nodes: Sequence[Node], reason: str) -> list[Finding]:
    """For as long as the operator likes. Running jobs go on."""
    slurm = _scheduler(cluster)
    records = slurm.nodes()
    kept = {n.name for n in nodes if n.name in records and holds.is_operators(records[n.name])}
    fresh = [node.name for node in nodes if node.name not in kept]
    # The agent would take a reason that starts with ndforge for its own, and lift it.
    slurm.expect_all(fresh, f"drained by {getpass.getuser()}: {reason}")
    records, jobs = slurm.nodes(), slurm.jobs()
    findings = []
    for node in nodes:
        running = ", ".join(job.id for job in jobs if node.name in job.nodes)
        message = f"drained{' already' * (node.name in kept)}: {records[node.name].reason}"
        message += f"; job {running} runs on" if running else ""
        findings.append(Finding("node-drained", Status.PASS, node.name, message))
    return findings


def resume(cluster: Cluster, nodes: Sequence[Node], *, test: bool) -> list[Finding]:
    """Lift anyone's drain. The node's own gate has the last word."""
    records = _scheduler(cluster).nodes()
    drained = [n for n in nodes if n.name in records and is_someone_elses(records[n.name])]
    findings = readmission.examine(cluster, drained) if test and drained else []
    holds.hand_to_gate(cluster, readmission.passing(drained, findings) if test else drained)
    # Where no finding says why a node is still out, its drain must fail the command.
    explained = {each.subject for each in findings if each.status.exit_code}
    return findings + [
        replace(each, status=Status.FAIL)
        if each.status is Status.WARN and each.subject not in explained
        else each
        for each in readmission.standings(cluster, nodes)
    ]


def _scheduler(cluster: Cluster) -> Slurm:
    if cluster.slurm is None:
        raise InputError(
            "this cluster has no Slurm, so nothing starts jobs on a node or keeps them off it",
            fix="leave the node out of your hostfile",
        )
    return cluster.slurm
