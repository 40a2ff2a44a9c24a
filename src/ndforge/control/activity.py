"""What would be lost with a node: its jobs, and uploads that are under way."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ndforge.arm.machines import Node
from ndforge.control import holds
from ndforge.control.cluster import Cluster
from ndforge.control.ports import Cause, Failure, Order, Request, UnreachableError
from ndforge.control.slurm import RequeueJob, Slurm
from ndforge.errors import InputError, NdforgeError
from ndforge.words import grouped, listed
from ndforge_node.slurm.client import SlurmJob

WhenBusy = Literal["refuse", "wait", "force"]

_POLL_SECONDS = 15
_JOB_END_SECONDS = 45  # Slurm gives a job 30 before it kills it


@dataclass(frozen=True)
class Processes:
    uploads: bool = False
    use_gpus: bool | None = False  # None if the GPUs cannot be asked
    unsent: tuple[str, ...] = ()  # folders of saves, which the batch template removes once sent


class ListProcesses(Request[Processes]):
    seconds = 45
    # The brackets keep pgrep's pattern from matching this script.
    script = """\
if pgrep -x azcopy || pgrep -f 'ndforge[-_]node checkpoint push'; then echo upload; fi
if [ -d /sys/class/kfd ]; then pids=$(ls /sys/class/kfd/kfd/proc)
else pids=$(timeout -s KILL 20 nvidia-smi --query-compute-apps=pid --format=csv,noheader)
fi || echo gpus-unread
if grep -qx '[0-9]\\+' <<<"$pids"; then echo gpus-used; fi
# A user's umask may hide the saves from other users.
$(sudo -n true 2>/dev/null && echo sudo -n) bash -c 'for save in "$1"/*/job-*/checkpoints/*/; do
  [ ! -d "$save" ] || printf "unsent=%q\\n" "${save%/}"
done' - "${NDFORGE_SCRATCH:-/scratch}"
"""

    def parse(self, output: bytes) -> Processes:
        lines = output.decode(errors="replace").splitlines()
        use_gpus = True if "gpus-used" in lines else None if "gpus-unread" in lines else False
        unsent = (line.removeprefix("unsent=") for line in lines if line.startswith("unsent="))
        return Processes("upload" in lines, use_gpus, tuple(unsent))


class TrySudo(Order):
    script = "true"


@dataclass(frozen=True)
class Activity:
    jobs: Sequence[SlurmJob] = ()
    uploads: bool = False
    uses_gpus: bool = False
    doubt: str = ""  # why there may be more work than this
    is_unseen: bool = False  # not even Slurm can say whether a job runs on it
    unsent: Sequence[str] = ()

    @property
    def is_busy(self) -> bool:
        return bool(self.jobs or self.uploads or self.uses_gpus)

    @property
    def is_idle(self) -> bool:
        return not (self.is_busy or self.doubt)

    @property
    def summary(self) -> str:
        work = [f"job {job.id} of {job.user}" for job in self.jobs]
        if self.uses_gpus and not self.jobs:
            work.append("a process on its GPUs")
        if self.uploads:
            work.append("an upload")
        return ", ".join(work)


def survey(cluster: Cluster, nodes: Sequence[Node]) -> dict[str, Activity]:
    jobs: dict[str, list[SlurmJob]] = {}
    slurms_problem = ""
    try:
        jobs = cluster.slurm.jobs_by_node() if cluster.slurm else {}
    except UnreachableError as error:
        slurms_problem = error.cause
    answers = cluster.ask_each(nodes, ListProcesses())

    def activity_of(node: Node) -> Activity:
        if node.power not in ("running", "unknown"):
            return Activity()
        found, doubt, is_unseen = answers[node.name], slurms_problem, bool(slurms_problem)
        if isinstance(found, Failure):
            doubt = doubt or found.problem
            is_unseen = is_unseen or found.cause is Cause.HEAD_UNREACHABLE
            is_unseen = is_unseen or cluster.slurm is None
            # The script may have seen an upload before a broken GPU made it hang.
            found = ListProcesses().parse(found.output)
        # A broken GPU is the usual cause of a repair, and Slurm then still knows the jobs.
        if found.use_gpus is None and cluster.slurm is None:
            doubt = doubt or "its GPUs cannot be asked"
        own_jobs = jobs.get(node.name, ())
        return Activity(
            own_jobs, found.uploads, bool(found.use_gpus), doubt, is_unseen, found.unsent
        )

    return {node.name: activity_of(node) for node in nodes}


def check(
    cluster: Cluster, nodes: Sequence[Node], when_busy: WhenBusy, *, strict: bool = False
) -> list[str]:
    """Raise now what `vacate` would raise later, or return the lines that the plan should add."""
    # Without sudo no node could be drained or tested, and no evidence saved.
    failure = cluster.ask(cluster.head(), TrySudo()) if cluster.inventory.head else None
    if failure and failure.cause is Cause.NO_SUDO:
        raise InputError(f"this needs root on the machines: {failure.problem}", fix=failure.fix)
    return _accept(cluster, survey(cluster, nodes), when_busy, strict)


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
        if when_busy != "force":
            fix = f"{error.fix}; --force goes on though jobs may start on {listed(nodes)}"
            raise UnreachableError(error.cause, fix=fix) from None
        cluster.say(f"Slurm cannot be told to keep jobs off {listed(nodes)}: {error.cause}")
    try:
        # A job may have started since the operator was asked.
        found = _await_idle(cluster, nodes) if when_busy == "wait" else survey(cluster, nodes)
        _accept(cluster, found, when_busy, strict)
    except NdforgeError:
        with contextlib.suppress(UnreachableError):
            holds.release(cluster, newly_held, purpose)
        raise
    if cluster.slurm and (jobs := {job for each in found.values() for job in each.jobs}):
        _evict(cluster, cluster.slurm, jobs, {node.name for node in nodes})


def _evict(cluster: Cluster, slurm: Slurm, jobs: set[SlurmJob], names: set[str]) -> None:
    """Requeue the jobs and wait for them: one that loses its node while it ends is never rerun."""
    for job in sorted(jobs, key=lambda job: job.id):
        cluster.say(f"Requeuing job {job.id} of {job.user}")
        slurm.ask(RequeueJob(job.id))
    for _ in cluster.polls(_JOB_END_SECONDS, 1):
        if not (occupied := slurm.jobs_by_node().keys() & names):
            return
    slurm.set_down(occupied)


def _await_idle(cluster: Cluster, nodes: Sequence[Node]) -> dict[str, Activity]:
    """Wait for the work to end. A busy node that stops answering still counts as busy."""
    busy: set[str] = set()
    while True:
        found = survey(cluster, nodes)
        now = {n for n, each in found.items() if each.is_busy or (n in busy and each.doubt)}
        if not now:
            return found
        if now != busy:
            cluster.say(f"Waiting for the work on {listed(sorted(now))} to end")
        busy = now
        cluster.clock.sleep(_POLL_SECONDS)


def described(found: Mapping[str, Activity], verb: str = "It cuts off") -> list[str]:
    """The lines of a plan that say what going on would do to this work."""
    busy = grouped({name: each.summary for name, each in found.items()})
    unsent = grouped({name: listed(each.unsent) for name, each in found.items()})
    doubts = grouped({name: each.doubt for name, each in found.items()})
    return [
        *(f"{verb} {work} on {names}." for work, names in busy),
        *(f"Not uploaded yet, and only on {names}: {saves}." for saves, names in unsent),
        *(f"Whether work runs on {names} cannot be told: {why}." for why, names in doubts),
    ]


def _accept(
    cluster: Cluster, found: Mapping[str, Activity], when_busy: WhenBusy, strict: bool
) -> list[str]:
    """Say what going on would do to the work that was found, or raise if that is not allowed."""
    strict = strict or any(each.is_unseen for each in found.values())
    busy = grouped({name: each.summary for name, each in found.items()})
    doubts = grouped({name: each.doubt for name, each in found.items()})
    if when_busy == "refuse" and busy:
        raise NdforgeError(
            "; ".join(f"{work} runs on {names}" for work, names in busy),
            fix="pass --wait to go on when it has ended, or --force to cut it off",
        )
    if when_busy != "force" and strict and doubts:
        raise UnreachableError(
            "; ".join(
                f"whether work runs on {names} cannot be told: {why}" for why, names in doubts
            ),
            fix="see `ndforge status`; if you are sure that none does, pass --force",
        )
    return described(found, "It waits for" if when_busy == "wait" else "It cuts off")
