"""Deallocate a cluster's machines, and start them again.

Neither keeps a record. Each acts on the power states that Azure lists and on the holds that Slurm
lists, so one that was cut off is finished by running it again.
"""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from ndforge.arm.errors import ArmError
from ndforge.arm.machines import Head, Machine, Node
from ndforge.arm.properties import Properties, dig
from ndforge.changes.loss import SCARCE, giving_back
from ndforge.control import activity, holds
from ndforge.control.activity import WhenBusy
from ndforge.control.cluster import Cluster
from ndforge.control.inventory import Inventory
from ndforge.control.ports import Agree, Cause, Failure, UnreachableError
from ndforge.control.probe import Probe
from ndforge.control.repairs.readmission import await_gates
from ndforge.control.sizing.capacity import await_changes
from ndforge.control.slurm import ListNodes
from ndforge.errors import NdforgeError
from ndforge.placement import CLUSTER_TAG
from ndforge.spec.site_values import AZURE_FILES
from ndforge.words import counted, grouped, listed
from ndforge_node.findings import Finding, Status
from ndforge_node.slurm.client import PAUSED

PURPOSE = PAUSED

_POLL_SECONDS = 5
_HEAD_BOOT_SECONDS = 300
_WHILE_BOOTING = (Cause.NOT_UP_YET, Cause.SCRIPT_FAILED)  # sinfo fails until slurmctld is up
_BILLS_BY_TYPE = {
    "microsoft.compute/disks": "this disk bills for its size",
    "microsoft.compute/virtualmachines": "the repair loop's VM bills by the hour",
    "microsoft.network/publicipaddresses": "this public address bills by the hour",
    "microsoft.network/natgateways": "this NAT gateway bills by the hour",
    "microsoft.network/privateendpoints": "this private endpoint bills by the hour",
    "microsoft.network/privatednszones": "this DNS zone bills by the month",
}


def pause(cluster: Cluster, agree: Agree, when_busy: WhenBusy, *, with_head: bool) -> list[Finding]:
    await_changes(cluster, cluster.inventory.machines)
    nodes = [node for node in cluster.inventory.nodes if _is_allocated(node)]
    head = cluster.inventory.head
    head = head if with_head and head and _is_allocated(head) else None
    if nodes or head:
        work = activity.check(cluster, nodes, when_busy, strict=True) if nodes else []
        _check_head(cluster, head, "force" if when_busy == "wait" else when_busy)
        agree([*_plan(nodes, head), *work])
    _keep_off(cluster)
    if nodes:
        activity.vacate(cluster, nodes, PURPOSE, when_busy, strict=True)
        cluster.say(f"Deallocating {listed(nodes)}")
        cluster.azure.deallocate(nodes)
    if head:
        _check_head(cluster, head, when_busy)
        cluster.say(f"Deallocating {head.name}")
        cluster.azure.deallocate_head()
    inventory = cluster.refresh()
    return [_judge_paused(cluster, head), *_still_bills(inventory, cluster.azure.contents())]


def resume(cluster: Cluster, configured_nodes: int | None) -> list[Finding]:
    await_changes(cluster, cluster.inventory.machines)
    head = cluster.inventory.head
    # Nodes bill by the minute, so they wait until there is a head to reach them through.
    if head and not head.is_running:
        cluster.say(f"Starting {head.name}")
        cluster.azure.start_head()
        cluster.refresh()
    off = [node for node in cluster.inventory.nodes if not (node.is_running or node.is_leaving)]
    refusal = None
    if off:
        cluster.say(f"Starting {listed(off)}")
        try:
            cluster.azure.start(off)
        except ArmError as error:
            refusal = error
    running = [node for node in cluster.refresh().nodes if node.is_running]
    findings = list(_judge_resumed(cluster, refusal, configured_nodes))
    started = {node.vm_id for node in off}
    try:
        if head and not head.is_running:
            _await_head(cluster)
        # Each node's own gate lets it in, so one slow node keeps no other waiting.
        started |= {node.vm_id for node in holds.release(cluster, running, PURPOSE)}
        if back := [node for node in running if node.vm_id in started]:
            findings += await_gates(cluster, back)
            cluster.say("The nodes are on other hosts now: `ndforge verify` proves the fabric.")
        findings += _others_drains(cluster, running)
    except UnreachableError as error:
        message = f"whether the nodes take jobs again cannot be told: {error.cause}"
        fix = "run `ndforge resume` again once `ndforge status` reaches the head"
        findings.append(Finding("not-checked", Status.UNKNOWN, cluster.names.cluster, message, fix))
    return findings


def _keep_off(cluster: Cluster) -> None:
    """Hold the nodes that are off already, or the repair loop would start them."""
    if off := [node for node in cluster.inventory.nodes if not node.bills]:
        with contextlib.suppress(UnreachableError):  # then the loop does nothing either
            holds.hold(cluster, off, PURPOSE, overwrite=False)
            holds.hold(cluster, holds.held_for(cluster, off, "start", "redeploy"), PURPOSE)


def _is_allocated(machine: Machine) -> bool:
    return machine.bills and machine.provisioning != "deleting"


def _plan(nodes: Sequence[Node], head: Head | None) -> Iterator[str]:
    if nodes:
        yield f"This {giving_back(len(nodes))}: {listed(nodes)}."
        yield f"Push what you need of the scratch first. Mind that {SCARCE}."
    if head:
        yield f"It deallocates {head.name}, so nobody can log in. Its disks and the queue stay."


def _check_head(cluster: Cluster, head: Head | None, when_busy: WhenBusy) -> None:
    """Refuse, or wait, while someone uploads data from the head."""
    while head and head.is_running and when_busy != "force":
        found = cluster.ask(head, activity.ListProcesses())
        if isinstance(found, Failure):
            raise UnreachableError(
                f"whether an upload runs on {head.name} cannot be told: {found.problem}",
                fix="if you are sure that none does, pass --force",
            )
        if not found.uploads:
            return
        if when_busy == "refuse":
            raise NdforgeError(
                f"an upload runs on {head.name}",
                fix="pass --wait to go on when it has ended, or --force to cut it off",
            )
        cluster.clock.sleep(_POLL_SECONDS)


def _judge_paused(cluster: Cluster, head: Head | None) -> Finding:
    inventory, name = cluster.inventory, cluster.names.cluster
    if left := [m for m in (inventory.machines if head else inventory.nodes) if _is_allocated(m)]:
        message = f"Azure has not deallocated {listed(left)}, which may still bill"
        return Finding("paused", Status.FAIL, name, message, "run `ndforge pause` again")
    message = f"{counted(len(inventory.nodes))} deallocated; `ndforge resume` starts them"
    return Finding("paused", Status.PASS, name, message)


def _judge_resumed(
    cluster: Cluster, error: ArmError | None, wanted: int | None
) -> Iterator[Finding]:
    nodes, name = cluster.inventory.nodes, cluster.names.cluster
    off = {
        node.name: node.problem or (error.cause if error else f"it is {node.power}")
        for node in nodes
        if not node.is_running
    }
    message = f"{len(nodes) - len(off)} of {counted(len(nodes))} running"
    if not off:
        yield Finding("resumed", Status.PASS, name, message)
    else:
        fix = "`ndforge resume` tries the rest again; those that run bill until `ndforge pause`"
        yield Finding("resumed", Status.FAIL, name, message, fix)
    for why, names in grouped(off):
        yield Finding("not-started", Status.FAIL, names, why, error.fix if error else "")
    if wanted and wanted > len(nodes):
        message = f"the config says {counted(wanted)}, and a deleted node cannot be started"
        yield Finding("nodes-missing", Status.WARN, name, message, f"`ndforge resize {wanted}`")


def _await_head(cluster: Cluster) -> None:
    """Azure reports the head as started before sshd and the controller answer."""
    for _ in cluster.polls(_HEAD_BOOT_SECONDS, _POLL_SECONDS):
        head = cluster.head()
        answer = cluster.ask(head, ListNodes()) if cluster.slurm else cluster.ask(head, Probe())
        if not (isinstance(answer, Failure) and answer.cause in _WHILE_BOOTING):
            return


def _others_drains(cluster: Cluster, nodes: Sequence[Node]) -> Iterator[Finding]:
    for node, slurm_node in cluster.in_slurm(nodes).items():
        if slurm_node.is_kept_out:
            message = f"it stays drained: {slurm_node.reason.text}"
            fix = f"`ndforge node resume {node.name}` lifts that"
            yield Finding("node-drained", Status.WARN, node.name, message, fix)


def _still_bills(inventory: Inventory, contents: Iterable[Properties]) -> Iterator[Finding]:
    """`contents` lists the resource group, which may hold other people's resources too."""
    if head := inventory.head:
        if head.power != "deallocated":
            yield _bills(
                head.name, f"this {head.size} bills by the hour", "`pause --head` stops it"
            )
        yield _bills(head.name, "its OS disk bills for its size")
    nodes = inventory.scale_set["name"]
    if count := len(inventory.nodes):
        size = f" of {inventory.os_disk_gb} GB" if inventory.os_disk_gb else ""
        yield _bills(nodes, f"Azure keeps and bills {counted(count, 'OS disk')}{size}")
    cluster = inventory.tags.get(CLUSTER_TAG)
    for each in contents:
        words = _BILLS_BY_TYPE.get(each["type"].lower())
        is_ours = dig(each, "tags") and each["tags"].get(CLUSTER_TAG) == cluster
        if words and is_ours and not (head and each["name"] in (head.name, head.disk)):
            yield _bills(each["name"], words)
    yield _bills("storage", "checkpoints and data bill for what is stored")
    if inventory.tags.get("ndforge-home") == AZURE_FILES:
        yield _bills("home", "the share bills for its whole size")
    if count:
        message = f"they still use {count * inventory.size.vcpus} vCPUs of quota, and no hardware"
        yield Finding("quota-in-use", Status.WARN, nodes, message)


def _bills(subject: str, message: str, fix: str = "") -> Finding:
    return Finding("still-bills", Status.WARN, subject, message, fix)
