"""The head's metrics: what each GPU is used for, each job's saves, and the repair loop."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ndforge_node.host import Host, ToolError
from ndforge_node.jobs import attempts
from ndforge_node.monitoring import rows
from ndforge_node.monitoring.exposition import Sample
from ndforge_node.site import REPAIR_FOLDER, Site
from ndforge_node.slurm.client import OWN_WAITS, PAUSED, Client, SlurmNode

JOB, IDLE, REPAIR, SILENT = "job", "idle", "repair", "silent"


class Job(NamedTuple):
    id: str
    state: str
    reason: str
    user: str
    nodes: str
    started: str
    tres: str
    comment: str


_FIELDS = ("JobID", "State", "Reason", "UserName", "NumNodes", "StartTime", "tres-alloc", "Comment")


def samples(host: Host, site: Site) -> Iterator[Sample]:
    assert site.monitoring
    if site.repair_key:
        yield from _repair_loop(Path(REPAIR_FOLDER, "report.json"))
    mark = rows.new_mark()
    try:
        nodes = Client(host).nodes()
        listed = host.run(*rows.squeue(_FIELDS, mark), timeout=20, env=rows.TIMES_AS_NUMBERS)
    except ToolError:
        yield Sample("slurm_up", 0)
        return
    yield Sample("slurm_up", 1)
    jobs = [Job(*row) for row in rows.parse(listed, mark, len(_FIELDS))]
    billing = [node for node in nodes.values() if _may_bill(node, site.monitoring.is_spot)]
    yield from _uses(billing, jobs, site.monitoring.usd_per_node_hour)
    for job in jobs:
        if job.state == "RUNNING" and attempts.MARK in job.comment and job.started.isdecimal():
            saves = (each.saved for each in attempts.parse(job.comment)[0])
            saved = max(int(job.started), *saves, 0)
            yield Sample(
                "job_saved_timestamp_seconds", saved, {"slurm_job": job.id, "user": job.user}
            )


def addresses(nodes: Mapping[str, SlurmNode]) -> dict[str, str]:
    """Of the nodes to scrape, by name. One that is silent may be so only to Slurm."""
    known = (node for node in nodes.values() if node.address and node.hold != PAUSED)
    return {node.name: node.address for node in known}


def _may_bill(node: SlurmNode, is_spot: bool) -> bool:
    is_off = node.hold == PAUSED or (is_spot and "maintenance" in node.reason.checks)
    return node.is_responding or not is_off


def _uses(nodes: Sequence[SlurmNode], jobs: Sequence[Job], price: float | None) -> Iterator[Sample]:
    gpus = {node.name: sum(map(int, re.findall(r"gpu:[^:]+:(\d+)", node.gres))) for node in nodes}
    each = max(gpus.values(), default=0)  # a node that is yet to register has none listed
    uses = Counter({JOB: sum(rows.gpus_in(job.tres) for job in jobs if job.state == "RUNNING")})
    for node in nodes:
        if not node.states.isdisjoint(("allocated", "mixed")) or node.takes_jobs:
            uses[IDLE] += each
        elif node.is_responding or node.is_drained:
            uses[IDLE if node.hold == PAUSED else REPAIR] += each
        else:
            yield Sample("gpus", each, {"use": SILENT, "of": node.name})
    uses[IDLE] = max(0, uses[IDLE] - uses[JOB])
    serving = sum(node.takes_jobs for node in nodes)
    waiting = (j for j in jobs if j.state == "PENDING" and not re.search(OWN_WAITS, j.reason))
    # Healthy nodes wait for a repair too, if a job could start but for the ones that are out.
    is_blocked = any(serving < int(job.nodes.partition("-")[0]) <= len(nodes) for job in waiting)
    if is_blocked:
        uses[REPAIR] += uses.pop(IDLE)
    yield from (Sample("gpus", uses[use], {"use": use}) for use in (JOB, IDLE, REPAIR))
    idle = 0 if is_blocked else sum(node.is_free for node in nodes)
    yield Sample("nodes", len(nodes))
    yield Sample("idle_nodes", idle)
    if price:
        yield Sample("idle_usd_per_hour", idle * price)
    yield from (Sample("node_answers", 1, {"node": n.name}) for n in nodes if n.is_responding)


def _repair_loop(file: Path) -> Iterator[Sample]:
    try:
        posted, report = file.stat().st_mtime, json.loads(file.read_bytes())["content"]
        doing, subjects = report["doing"], report["for_a_person"]
    except (KeyError, OSError, TypeError, ValueError):
        posted, doing, subjects = 0, "", []
    yield Sample("repair_report_timestamp_seconds", posted)
    yield Sample("repair_at_work", bool(doing))
    yield from (Sample("repair_needs_a_person", 1, {"subject": each}) for each in set(subjects))
