"""Look at the real cluster: Azure's list, Slurm's states, and the nodes that are out of service."""

from collections.abc import Mapping, Sequence

from ndforge.arm.machines import Node
from ndforge.control import activity, journal
from ndforge.control.activity import Activity
from ndforge.control.autorepair import board
from ndforge.control.autorepair.history import History, Step
from ndforge.control.autorepair.view import Condition, Mode, Seen, View
from ndforge.control.cluster import Cluster
from ndforge.control.ports import Cause, Request, UnreachableError
from ndforge.control.probe import Reading, probe
from ndforge.control.repairs.readmission import FAILED, UNTESTED
from ndforge.control.sizing import pause, replace
from ndforge.control.slurm import ListJobs
from ndforge.words import listed
from ndforge_node.findings import Action, Finding, Status
from ndforge_node.slurm.client import Owner, SlurmNode
from ndforge_node.snapshot import KVP_POOL, physical_host

LENT = "to be the neighbour in a test"
STEP_HOLDS = (Step.REBOOT, Step.REDEPLOY, Step.START)  # each is also the purpose of its hold

_LONGEST_NAME = 63
_MAINTENANCE = "maintenance"
_NO_ANSWER = (Cause.NOT_UP_YET, Cause.NO_CONNECTION, Cause.TIMED_OUT)


class ReadHost(Request[str]):
    script = f"head -c 1000000 {KVP_POOL}; true"

    def parse(self, output: bytes) -> str:
        return (physical_host(output.decode(errors="replace")) or "")[:_LONGEST_NAME]


def look(cluster: Cluster, mode: Mode, history: History, settle: float) -> View:
    inventory, now = cluster.refresh(), cluster.clock.time()
    if cluster.slurm is None:
        raise UnreachableError("the cluster has no Slurm")
    orders = cluster.slurm.ask(board.Read([board.ORDERS])).orders
    in_slurm, jobs = cluster.slurm.nodes(), cluster.slurm.ask(ListJobs())
    nodes = [node for node in inventory.nodes if not node.is_leaving]

    def serves(node: Node) -> bool:
        return node.is_running and node.name in in_slurm and in_slurm[node.name].takes_jobs

    out = [node for node in nodes if not serves(node)]
    readings = probe(cluster, out)
    work = activity.survey(cluster, out) if out else {}
    hosts = cluster.ask_each([n for n in nodes if n in out or n.vm_id in history.cases], ReadHost())

    def seen(node: Node) -> Seen:
        known, reading = in_slurm.get(node.name), readings.get(node.name, Reading())
        if serves(node):
            is_free = in_slurm[node.name].is_free
            condition = Condition.IDLE if is_free else Condition.WORKING
        else:
            has_case = node.vm_id in history.cases
            condition = _condition(node, known, reading, has_case, is_spot=inventory.is_spot)
        return Seen(
            node.name,
            node.vm_id,
            condition,
            host if isinstance(host := hosts.get(node.name), str) else "",
            _faults(reading),
            _occupied(work.get(node.name, Activity()), condition),
            known.why_out if known else "it has not joined Slurm",
        )

    def is_fresh(node: Seen) -> bool:
        case = history.cases.get(node.vm_id)
        return node.condition.is_broken and (case is None or now - case.since < 2 * settle)

    # The cap on drains keeps most failing nodes in service, so the breaker has to ask them all.
    if any(is_fresh(seen(node)) for node in out):
        readings |= probe(cluster, [node for node in nodes if node not in out])
    is_replacing, taken = _claims(cluster, history, in_slurm)
    jobs_wait = any(job.waits_for_nodes for job in jobs)
    return View(now, mode, list(map(seen, nodes)), orders, jobs_wait, is_replacing, taken)


def _condition(
    node: Node, known: SlurmNode | None, reading: Reading, has_case: bool, *, is_spot: bool
) -> Condition:
    """For a node that takes no jobs."""
    if known is None or known.owner is Owner.OPERATOR:
        return Condition.NOT_OURS
    hold, is_mid_step = known.hold, has_case and known.hold in STEP_HOLDS
    had_notice = _MAINTENANCE in known.reason.checks and hold is None
    if hold == LENT:
        return Condition.LENT
    if is_mid_step and node.is_changing:
        return Condition.MID_STEP
    if node.power == "deallocated" or node.failed_to_allocate:
        # An eviction is announced. A node that a person has deallocated stays so.
        is_ours = (is_spot and had_notice) or (is_mid_step and hold != Step.REBOOT)
        return Condition.OFF if is_ours and not node.is_changing else Condition.NOT_OURS
    if is_mid_step:
        return Condition.MID_STEP
    is_coming = known.is_booting or had_notice or node.is_changing or not node.is_running
    if is_coming or hold not in (None, FAILED, UNTESTED, replace.NEW):
        return Condition.NOT_OURS
    if reading.failure:
        is_silent = reading.failure.cause in _NO_ANSWER and not known.is_responding
        return Condition.SILENT if is_silent else Condition.NOT_OURS
    if hold == FAILED:
        return Condition.FAILED
    if _faults(reading) and known.is_drained:
        return Condition.FAULTY
    return Condition.UNTESTED if hold else Condition.NOT_OURS


def _faults(reading: Reading) -> Sequence[Finding]:
    """A check that could not run says nothing of the node, and maintenance ends by itself."""
    failed = (each for each in reading.gate if each.status is Status.FAIL)
    return [f for f in failed if f.id != _MAINTENANCE and f.action not in (None, Action.IGNORE)]


def _occupied(work: Activity, condition: Condition) -> str:
    if work.is_busy:
        return f"{work.summary} runs on it"
    if work.unsent:
        return f"only it has the save {listed(work.unsent)}"
    is_unknown = work.is_unseen or (work.doubt and condition is not Condition.SILENT)
    return f"what runs on it cannot be told: {work.doubt}" if is_unknown else ""


def _claims(
    cluster: Cluster, history: History, in_slurm: Mapping[str, SlurmNode]
) -> tuple[bool, str]:
    """Whether a replacement of ours is unfinished, and why the cluster is someone else's."""
    old = history.replacing[0] if history.replacing else None
    entries = journal.unfinished(cluster.inventory)
    others = [each for each in entries if not (old and replace.is_of(each, old))]
    taken = f"`{others[0].command}` has not finished" if others else ""
    if any(each.hold == pause.PURPOSE for each in in_slurm.values()):
        taken = "the cluster is paused"
    return len(others) < len(entries), taken
