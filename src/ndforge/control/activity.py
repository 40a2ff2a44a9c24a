"""What would be lost with a node: its jobs, and uploads that are under way."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ndforge.control import holds
from ndforge.control.cluster import Cluster
from ndforge.control.errors import UnreachableError
from ndforge.control.inventory import Node
from ndforge.control.slurm import Job, Slurm
from ndforge.errors import InputError, NdforgeError
from ndforge.operate.access.reply import BEHIND_THE_HEAD, NEEDS_SUDO, Reply
from ndforge.words import grouped, listed

WhenBusy = Literal["refuse", "wait", "force"]

_POLL_SECONDS = 15
_JOB_END_SECONDS = 45  # Slurm gives a job 30 before it kills it
# The brackets keep the pattern from matching this script.
_SCRIPT = """\
if pgrep -x azcopy || pgrep -f 'ndforge[-_]node checkpoint push'; then echo upload; fi
if [ -d /sys/class/kfd ]; then pids=$(ls /sys/class/kfd/kfd/proc)
else pids=$(timeout -s KILL 20 nvidia-smi --query-compute-apps=pid --format=csv,noheader)
fi || echo gpus-unread
if grep -qx '[0-9]\\+' <<<"$pids"; then echo gpus-used; fi
"""


@dataclass(frozen=True)
class Activity:
    jobs: Sequence[Job] = ()
    uploads: bool = False
    uses_gpus: bool = False
    doubt: str = ""  # why there may be more
    is_unseen: bool = False  # the doubt is no fault of the node's: the head or Slurm is silent

    @property
    def is_busy(self) -> bool:
        return bool(self.jobs or self.uploads or self.uses_gpus)

    @property
    def is_idle(self) -> bool:
        return not (self.is_busy or self.doubt)

    @property
    def summary(self) -> str:
        work = [f"job {job.id} of {job.user}" for job in self.jobs]
        work += ["a process on its GPUs"] * (self.uses_gpus and not self.jobs)
        return ", ".join([*work, *["an upload"] * self.uploads])


def survey(cluster: Cluster, nodes: Sequence[Node]) -> dict[str, Activity]:
    jobs: list[Job] = []
    doubt = ""
    try:
        jobs = cluster.slurm.jobs() if cluster.slurm else []
    except UnreachableError as error:
        doubt = error.cause
    replies = cluster.ssh.each(nodes, _SCRIPT, seconds=45)
    return {
        node.name: _activity(node, jobs, replies[node.name], doubt, cluster.slurm is not None)
        for node in nodes
    }


def _activity(node: Node, jobs: list[Job], reply: Reply, doubt: str, has_slurm: bool) -> Activity:
    if node.power not in ("running", "unknown"):
        return Activity()
    words = reply.text.split()
    # A broken GPU is the usual cause for repair, and Slurm then still knows the jobs.
    unread = "its GPUs cannot be asked" if "gpus-unread" in words and not has_slurm else ""
    own = [job for job in jobs if node.name in job.nodes]
    is_unseen = bool(doubt) or reply.problem == BEHIND_THE_HEAD
    doubt = doubt or reply.problem or unread
    return Activity(own, "upload" in words, "gpus-used" in words, doubt, is_unseen)


def check(
    cluster: Cluster, nodes: Sequence[Node], when_busy: WhenBusy, *, strict: bool = False
) -> list[str]:
    """Before asking: refuse now what `vacate` would refuse, or give lines for the plan."""
    _require_sudo(cluster)
    found = survey(cluster, nodes)
    _refuse(found, when_busy, strict or _must_see(cluster, found, when_busy))
    verb = "It waits for" if when_busy == "wait" else "It cuts off"
    return [
        *(f"{verb} {work} on {names}." for work, names in _work(found)),
        *(f"Whether work runs on {names} cannot be told: {why}." for why, names in _doubts(found)),
    ]


def vacate(
    cluster: Cluster,
    nodes: Sequence[Node],
    purpose: str,
    when_busy: WhenBusy,
    *,
    strict: bool = False,
) -> None:
    """Hold the nodes, and return once nothing is known to run on them.

    `strict` also refuses nodes that cannot be asked. A refusal leaves no new hold behind.
    """
    newly_held: list[Node] = []
    try:
        newly_held = holds.hold(cluster, nodes, purpose, overwrite=False)
    except UnreachableError as error:
        if when_busy != "force" and cluster.ssh.has_reached_head:
            fix = f"{error.fix}; --force goes on though jobs may start on {listed(nodes)}"
            raise UnreachableError(error.cause, fix=fix) from None
        cluster.say(f"Slurm cannot be told to keep jobs off {listed(nodes)}: {error.cause}")
    try:
        # A job may have started since the operator was asked.
        found = _settled(cluster, nodes) if when_busy == "wait" else survey(cluster, nodes)
        _refuse(found, when_busy, strict or _must_see(cluster, found, when_busy))
    except NdforgeError:
        with contextlib.suppress(UnreachableError):
            holds.release(cluster, newly_held, purpose)
        raise
    if cluster.slurm and (jobs := {job for each in found.values() for job in each.jobs}):
        _evict(cluster, cluster.slurm, jobs, {node.name for node in nodes})


def _evict(cluster: Cluster, slurm: Slurm, jobs: set[Job], names: set[str]) -> None:
    """A job whose node goes away while it is ending would be left completing, and never rerun."""
    for job in sorted(jobs, key=lambda job: job.id):
        cluster.say(f"Requeuing job {job.id} of {job.user}")
        slurm.requeue(job)
    for _ in cluster.polls(_JOB_END_SECONDS, 1):
        if not (occupied := {name for job in slurm.jobs() for name in job.nodes & names}):
            return
    slurm.set_down(occupied)


def _settled(cluster: Cluster, nodes: Sequence[Node]) -> dict[str, Activity]:
    """A node that was busy and then stops answering may be busy still."""
    busy: set[str] = set()
    while True:
        found = survey(cluster, nodes)
        now = {n for n, each in found.items() if each.is_busy or (n in busy and each.doubt)}
        if not now:
            return found
        if now != busy:
            cluster.say(f"Waiting for the work on {listed(sorted(now))} to end")
        busy = now
        cluster.sleep(_POLL_SECONDS)


def _require_sudo(cluster: Cluster) -> None:
    """Without it no node could be drained or tested, and no evidence saved."""
    head = cluster.inventory.head
    if head and (reply := cluster.ssh.run(head, "true", root=True)).fix == NEEDS_SUDO:
        raise InputError(f"this needs root on the machines: {reply.problem}", fix=reply.fix)


def _must_see(cluster: Cluster, found: Mapping[str, Activity], when_busy: WhenBusy) -> bool:
    """Going on blind is for a head that is down, once the operator has been told so."""
    if not any(each.is_unseen for each in found.values()):
        return False
    if when_busy == "wait" or cluster.ssh.has_reached_head:
        return True
    refusal = cluster.ssh.connect()
    if refusal and refusal.is_turned_away and when_busy != "force":
        raise UnreachableError(f"the head does not let you in: {refusal.problem}", fix=refusal.fix)
    return refusal is None


def _refuse(found: Mapping[str, Activity], when_busy: WhenBusy, strict: bool) -> None:
    if when_busy == "refuse" and (busy := _work(found)):
        raise NdforgeError(
            "; ".join(f"{work} runs on {names}" for work, names in busy),
            fix="pass --wait to go on when it has ended, or --force to cut it off",
        )
    if when_busy != "force" and strict and (doubts := _doubts(found)):
        raise UnreachableError(
            "; ".join(
                f"whether work runs on {names} cannot be told: {why}" for why, names in doubts
            ),
            fix="see `ndforge status`; if you are sure that none does, pass --force",
        )


def _work(found: Mapping[str, Activity]) -> list[tuple[str, str]]:
    return grouped({name: each.summary for name, each in found.items()})


def _doubts(found: Mapping[str, Activity]) -> list[tuple[str, str]]:
    return grouped({name: each.doubt for name, each in found.items()})
