"""Judge an overview: what is wrong with each node and with the cluster, and what to run."""

from collections.abc import Iterator, Sequence

from ndforge.arm.machines import held
from ndforge.changes import guard
from ndforge.control import journal
from ndforge.control.inventory import Inventory
from ndforge.control.ports import Cause
from ndforge.control.probe import Reading
from ndforge.errors import NdforgeError
from ndforge.operate import repair_status
from ndforge.operate.overview import Overview, Row, SlurmView
from ndforge.placement import CLUSTER_TAG
from ndforge.words import counted
from ndforge_node.findings import Action, Finding, Status
from ndforge_node.slurm.client import Owner, SlurmNode

_SYNC = "run `ndforge node sync`"
_REPAIRS = {Action.RESET: "reboot", Action.REBOOT: "reboot", Action.REPLACE: "replace"}


def judge(overview: Overview) -> list[Finding]:
    # A fix says NODE where many nodes may get the same finding, so that it is printed only once.
    per_node = [finding for row in overview.rows for finding in _judge_node(row)]
    loop = repair_status.judge(overview.repair_loop) if overview.repair_loop else ()
    return [*per_node, *_judge_head(overview), *_judge_cluster(overview), *loop]


def _judge_node(row: Row) -> Iterator[Finding]:
    name = row.node.name
    yield _judge_power(row) or _judge_gate(row)
    yield from _judge_setup(name, row.reading)
    known = row.in_slurm
    is_agents = isinstance(known, SlurmNode) and known.reason.owner is Owner.AGENT
    is_explained = known is SlurmView.UNKNOWN or (is_agents and row.reading.objections)
    if row.node.is_running and not (row.is_scheduled or is_explained):
        yield _judge_drain(row)
    for event in row.maintenance:
        yield Finding("node-maintenance", Status.WARN, name, event)
    if row.needs_sync:
        yield Finding("stale-settings", Status.WARN, name, _stale(row.needs_sync), _SYNC)
    if row.needs_reimage:
        fix = "`ndforge node reimage NODE` brings it up to date, and wipes its disks"
        yield Finding("stale-image", Status.WARN, name, _stale(row.needs_reimage), fix)


def _judge_power(row: Row) -> Finding | None:
    node = row.node

    def finding(status: Status, message: str, fix: str) -> Finding:
        return Finding("node-power", status, node.name, message, fix)

    if node.failed_to_allocate:
        message = f"Azure has found no hardware for it: {node.problem or 'it gives no cause'}"
        return finding(
            Status.FAIL, message, "`ndforge resume` asks again; `ndforge resize` drops it"
        )
    if node.provisioning == "failed" and not row.reading.reached:
        message = f"Azure has failed to provision it: {node.problem or 'it gives no cause'}"
        return finding(Status.FAIL, message, "try `ndforge node redeploy NODE`, then `replace`")
    if node.power == "deallocated":
        return finding(Status.WARN, "it is deallocated", "`ndforge resume` starts it")
    if node.power == "stopped":
        return finding(Status.FAIL, "it is stopped, and bills", "`ndforge resume` starts it")
    return None


def _judge_gate(row: Row) -> Finding:
    name, reading = row.node.name, row.reading
    if failure := reading.failure:
        health = f"; to Azure it is {row.node.health}" if row.node.health else ""
        fix = failure.fix or "if that lasts, run `ndforge node reboot NODE`"
        fix = "" if failure.cause is Cause.HEAD_UNREACHABLE else fix
        return Finding("node-unreachable", Status.UNKNOWN, name, failure.problem + health, fix)
    if not reading.gate:
        fix = "`ndforge status --wait` waits for a node that is booting"
        return Finding("node-gate", Status.UNKNOWN, name, row.gate_reason, fix)
    # Maintenance ends by itself, and needs no repair.
    actions = {each.action for each in reading.objections if each.id != "maintenance"}
    repair = next((_REPAIRS[each] for each in reversed(_REPAIRS) if each in actions), None)
    fix = f"run `ndforge node {repair} {name}`" if repair else ""
    fix = fix or next((each.fix for each in reading.objections), "")
    return Finding("node-gate", row.gate, name, row.gate_reason or "its gate passes", fix)


def _judge_drain(row: Row) -> Finding:
    name, message = row.node.name, f"it takes no jobs: {row.slurm_reason or row.slurm}"
    if not (isinstance(row.in_slurm, SlurmNode) and row.in_slurm.is_responding):
        fix = f"if that lasts, see `ndforge ssh {name} journalctl -u ndforge-setup -u slurmd`"
        return Finding("node-drained", Status.UNKNOWN, name, message, fix)
    fix = f"`ndforge node resume {name}` tests it, and lifts the drain"
    return Finding("node-drained", Status.WARN, name, message, fix)


def _judge_setup(name: str, reading: Reading) -> Iterator[Finding]:
    for each in reading.setup:
        if each.status is not Status.PASS:
            message = f"{each.subject}: {each.message}"
            yield Finding("node-setup", each.status, name, message, each.fix)


def _judge_head(overview: Overview) -> Iterator[Finding]:
    head, reading = overview.inventory.head, overview.head
    if head is None or reading is None:
        return
    if failure := reading.failure:
        yield Finding("head-unreachable", Status.UNKNOWN, head.name, failure.problem, failure.fix)
    elif error := overview.slurm_error:
        yield Finding("slurm", Status.UNKNOWN, head.name, error.cause, error.fix)
    yield from _judge_setup(head.name, reading)
    if stale := overview.head_needs_sync:
        yield Finding("stale-settings", Status.WARN, head.name, _stale(stale), _SYNC)


def _judge_cluster(overview: Overview) -> Iterator[Finding]:
    name, nodes = overview.inventory.scale_set["name"], len(held(overview.inventory.nodes))
    if error := overview.manifest_error:
        message = f"{error.cause}, so a stale node would go unseen"
        yield Finding("stale-settings", Status.UNKNOWN, name, message, error.fix)
    if not overview.is_deployed_as_configured:
        message = "the config, or this ndforge's agent, is not the one that was deployed"
        fix = "run `ndforge up`, then `ndforge node sync`"
        yield Finding("not-deployed", Status.WARN, name, message, fix)
    if overview.spec and overview.spec.nodes != nodes:
        message = f"Azure has {counted(nodes)}, and the config says {overview.spec.nodes}"
        fix = "run `ndforge resize` with the number that you want"
        yield Finding("node-count", Status.WARN, name, message, fix)
    scale_set = overview.inventory.scale_set
    yield from guard.judge_placement(scale_set, grows=False)
    if CLUSTER_TAG not in (scale_set.get("tags") or {}):
        message = "its tags were replaced, and any note of an unfinished command went with them"
        yield Finding("tags-replaced", Status.WARN, name, message, "`ndforge up` puts them back")
    if not overview.rows:
        yield Finding("node-count", Status.PASS, name, "it has no nodes, so no GPU bills")
    yield from _judge_journal(name, overview.inventory)


def _judge_journal(name: str, inventory: Inventory) -> Iterator[Finding]:
    try:
        for entry in journal.unfinished(inventory):
            message = f"a `{entry.operation}` is under way, or was cut off"
            fix = f"if nobody is running it, finish it: {entry.command}"
            yield Finding("unfinished", Status.WARN, name, message, fix)
    except NdforgeError as error:
        yield Finding("unfinished", Status.UNKNOWN, name, error.cause, error.fix)


def _stale(parts: Sequence[str]) -> str:
    return f"stale: {', '.join(parts)}"
