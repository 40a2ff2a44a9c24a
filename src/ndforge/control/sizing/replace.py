"""Swap nodes for new ones. The new node comes first, as a node given back may not return."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from dataclasses import replace as changed

from ndforge import placement
from ndforge.arm.errors import ArmError
from ndforge.changes.loss import SCARCE, giving_back
from ndforge.changes.loss import capacity as capacity_of
from ndforge.control import activity, holds, node_names
from ndforge.control.activity import WhenBusy
from ndforge.control.cluster import Cluster
from ndforge.control.inventory import Node
from ndforge.control.node_names import InstanceIds
from ndforge.control.ports import Agree, JournalEntry, UnreachableError
from ndforge.control.repairs import evidence
from ndforge.control.repairs.readmission import readmit
from ndforge.control.sizing import capacity
from ndforge.control.upgrade_state import refuse_while_untried
from ndforge.errors import NdforgeError
from ndforge.words import counted, listed
from ndforge_node.findings import Finding

OPERATION = "replace"

_OLD, _NEW = "being replaced", "new, and not tested yet"
_VM_ID_LENGTH = 8  # enough to tell a VM from a later one with the same instance id


@dataclass(frozen=True)
class ReplaceOptions:
    nodes: Sequence[str]
    delete_first: bool = False
    when_busy: WhenBusy = "refuse"
    preflight: capacity.PreflightMode = "enforce"
    usd_per_node_hour: float | None = None  # in place of the list price


@dataclass(frozen=True)
class _Swap:
    """The journal's entry. All else is read from Azure, so a rerun can take over at any point."""

    marks: Mapping[str, str]  # the start of each old node's VM id, by instance id
    kept: str  # the instance ids of the nodes that stay
    delete_first: bool
    tested: Sequence[str] = field(default_factory=list)  # instance ids

    def old(self, cluster: Cluster) -> list[Node]:
        nodes = cluster.inventory.nodes
        return [n for n in nodes if self.marks.get(n.instance_id) == n.vm_id[:_VM_ID_LENGTH]]

    def new(self, cluster: Cluster) -> list[Node]:
        old, not_kept = self.old(cluster), InstanceIds(self.kept).others(cluster.inventory.nodes)
        return [node for node in not_kept if node not in old]

    def missing(self, cluster: Cluster) -> int:
        return max(0, len(self.marks) - len(self.new(cluster)))

    def has_begun(self, cluster: Cluster) -> bool:
        inventory = cluster.inventory
        untouched = len(self.old(cluster)) == len(self.marks) and not self.new(cluster)
        return not untouched or capacity_of(inventory.scale_set) != len(inventory.nodes)

    def record(self, cluster: Cluster) -> None:
        flags = " --delete-first" if self.delete_first else ""
        command = f"ndforge node replace {' '.join(self.marks)}{flags}"
        cluster.journal.write(JournalEntry(OPERATION, command, asdict(self)))


def replace(cluster: Cluster, options: ReplaceOptions, agree: Agree) -> list[Finding]:
    cluster.refuse_while("resize")
    swap = _take_over(cluster, options, agree) or _begin(cluster, options, agree)
    if swap.delete_first:
        _retire(cluster, swap.old(cluster), options.when_busy)
    refusal = None
    if missing := swap.missing(cluster):
        cluster.say(f"Asking Azure for {counted(missing)}")
        refusal = capacity.add(cluster, missing, hold=_NEW)
    findings = _test(cluster, swap)
    old = swap.old(cluster)
    _retire(cluster, old[: max(0, len(old) - swap.missing(cluster))], options.when_busy)
    with contextlib.suppress(UnreachableError):
        holds.release(cluster, swap.old(cluster), _OLD)
    findings += [*capacity.forget_absent(cluster), *_outcome(cluster, swap, refusal)]
    cluster.journal.close(OPERATION)
    return findings


def _begin(cluster: Cluster, options: ReplaceOptions, agree: Agree) -> _Swap:
    capacity.await_changes(cluster, [])
    old = cluster.pick(options.nodes)
    more = 0 if options.delete_first else len(old)
    capacity.refuse_while_paused(cluster)
    refuse_while_untried(cluster)
    _require_one_fabric(cluster, more)
    warnings = capacity.require_room(cluster, more, options.preflight)
    notes = activity.check(cluster, old, options.when_busy)
    agree([*warnings, *_plan(cluster, old, options), *notes])
    evidence.save_and_announce(cluster, old)
    if options.when_busy != "force":  # no job is cut off before it has to be
        activity.vacate(cluster, old, _OLD, options.when_busy)
    # The wait may have taken days, and two commands at once would both claim the new node.
    cluster.refresh()
    cluster.refuse_while("resize", OPERATION)
    if options.when_busy == "wait":
        capacity.require_room(cluster, more, options.preflight)
    marks = {node.instance_id: node.vm_id[:_VM_ID_LENGTH] for node in old}
    kept = InstanceIds.of(node for node in cluster.inventory.nodes if node.instance_id not in marks)
    swap = _Swap(marks, kept.text, options.delete_first)
    swap.record(cluster)
    return swap


def _take_over(cluster: Cluster, options: ReplaceOptions, agree: Agree) -> _Swap | None:
    entry = cluster.unfinished(OPERATION)
    if entry is None:
        return None
    swap = _Swap(**entry.facts)
    if not swap.has_begun(cluster):
        cluster.journal.close(OPERATION)
        return None
    names = node_names.expand(*options.nodes)
    named = (node for name in names for node in capacity.nodes_named(cluster, name))
    if any(node.instance_id not in swap.marks for node in named):
        cluster.refuse_while(OPERATION)
    with contextlib.suppress(UnreachableError):  # at once, as they may be about to join
        untested = [node for node in swap.new(cluster) if node.instance_id not in swap.tested]
        holds.hold(cluster, untested, _NEW, overwrite=False)
    capacity.await_changes(cluster, swap.new(cluster))
    old = swap.old(cluster)
    loss = [f"It {giving_back(len(old))}: {listed(old)}."] if old else []
    agree([f"This finishes `{entry.command}`, which was cut off.", *loss])
    capacity.clear_failed(cluster, swap.new(cluster))
    return swap


def _require_one_fabric(cluster: Cluster, more: int) -> None:
    inventory = cluster.inventory
    declared = inventory.tags.get(placement.NODE_LIMIT_TAG, "")
    limit = int(declared) if declared.isdecimal() else placement.NODE_LIMIT
    free = limit - len(inventory.nodes)
    if inventory.scale_set.get("singlePlacementGroup") and more > max(free, 0):
        fewer = f"replace {counted(free)} at a time, or " if free > 0 else ""
        raise NdforgeError(
            f"one placement group holds {limit} nodes, so it has no room for {more} more",
            fix=f"{fewer}pass --delete-first, though {SCARCE}",
        )


def _plan(cluster: Cluster, old: Sequence[Node], options: ReplaceOptions) -> list[str]:
    loss = f"{giving_back(len(old))}: {listed(old)}"
    if options.delete_first:
        return [f"This first {loss}.", f"Then it asks Azure for as many, and {SCARCE}."]
    cost = capacity.price(cluster, len(old), options.usd_per_node_hour)
    return [f"This adds and tests {counted(len(old))}, meanwhile for {cost}.", f"Then it {loss}."]


def _test(cluster: Cluster, swap: _Swap) -> list[Finding]:
    """Record which nodes were tested, so that a rerun does not retest one that is running jobs."""
    new = swap.new(cluster)
    untested = [node for node in new if node.instance_id not in swap.tested]
    if not untested:
        return []
    findings = readmit(cluster, untested, [_NEW])
    changed(swap, tested=[node.instance_id for node in new]).record(cluster)
    return findings


def _retire(cluster: Cluster, old: Sequence[Node], when_busy: WhenBusy) -> None:
    if old:
        activity.vacate(cluster, old, _OLD, when_busy)
        capacity.give_back(cluster, old)


def _outcome(cluster: Cluster, swap: _Swap, refusal: ArmError | None) -> list[Finding]:
    new, old, missing = swap.new(cluster), swap.old(cluster), swap.missing(cluster)
    findings = [capacity.added(node, "it has taken the place of an old node") for node in new]
    if not missing:
        return findings
    message = f"Azure gave {len(new)} of {counted(len(swap.marks))}"
    if old:
        message += f", so {listed(old)} {'is' if len(old) == 1 else 'are'} kept"
        fix = "try again later, or try `ndforge node redeploy`; --delete-first risks the node"
    else:
        message += f", so the cluster is {counted(missing)} short"
        fix = f"`ndforge resize {len(cluster.inventory.nodes) + missing}` asks again"
    return [*findings, capacity.shortfall(cluster, message, refusal, fix)]
