"""Swap nodes for new ones. The new node comes first, as a node given back may not return."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from dataclasses import replace as changed
from typing import Literal

from ndforge import placement
from ndforge.arm.errors import ArmError
from ndforge.arm.machines import Node
from ndforge.changes.loss import SCARCE, giving_back
from ndforge.changes.loss import capacity as capacity_of
from ndforge.control import activity, holds, node_names
from ndforge.control.activity import WhenBusy
from ndforge.control.cluster import Cluster
from ndforge.control.node_names import InstanceIds
from ndforge.control.ports import Agree, JournalEntry, UnreachableError
from ndforge.control.repairs import evidence
from ndforge.control.repairs.readmission import passing, readmit
from ndforge.control.sizing import capacity
from ndforge.control.upgrade_state import refuse_while_untried
from ndforge.errors import InputError, NdforgeError
from ndforge.words import counted, listed
from ndforge_node.findings import Finding, Status

OPERATION = "replace"
NEW = "new, and not tested yet"  # the purpose of a hold
Keep = Literal["old", "new"] | None

_OLD = "being replaced"
_VM_ID_LENGTH = 8  # enough to tell a VM from a later one with the same instance id


@dataclass(frozen=True)
class ReplaceOptions:
    nodes: Sequence[str]
    delete_first: bool = False
    when_busy: WhenBusy = "refuse"
    preflight: capacity.PreflightMode = "enforce"
    usd_per_node_hour: float | None = None  # in place of the list price
    keep: Keep = None  # settles a replacement that has no verdict


@dataclass(frozen=True)
class _Swap:
    """The journal's entry. All else is read from Azure, so a rerun can take over at any point."""

    marks: Mapping[str, str]  # the start of each old node's VM id, by instance id
    kept: str  # the instance ids of the nodes that stay
    delete_first: bool
    passed: Sequence[str] = field(default_factory=list)  # instance ids

    def old(self, cluster: Cluster) -> list[Node]:
        nodes = cluster.inventory.nodes
        return [n for n in nodes if self.marks.get(n.instance_id) == n.vm_id[:_VM_ID_LENGTH]]

    def new(self, cluster: Cluster) -> list[Node]:
        old, not_kept = self.old(cluster), InstanceIds(self.kept).others(cluster.inventory.nodes)
        return [node for node in not_kept if node not in old]

    def unproven(self, cluster: Cluster) -> list[Node]:
        return [node for node in self.new(cluster) if node.instance_id not in self.passed]

    def superseded(self, cluster: Cluster) -> list[Node]:
        """One old node for each new one that has passed."""
        old, proven = self.old(cluster), len(self.new(cluster)) - len(self.unproven(cluster))
        return old[: max(0, len(old) - (len(self.marks) - proven))]

    def missing(self, cluster: Cluster) -> int:
        return max(0, len(self.marks) - len(self.new(cluster)))

    def has_begun(self, cluster: Cluster) -> bool:
        inventory = cluster.inventory
        untouched = len(self.old(cluster)) == len(self.marks) and not self.new(cluster)
        return not untouched or capacity_of(inventory.scale_set) != len(inventory.nodes)

    def record(self, cluster: Cluster) -> None:
        cluster.journal.write(JournalEntry(OPERATION, self.command, asdict(self)))

    @property
    def command(self) -> str:
        flags = " --delete-first" if self.delete_first else ""
        return f"ndforge node replace {' '.join(self.marks)}{flags}"


def replace(cluster: Cluster, options: ReplaceOptions, agree: Agree) -> list[Finding]:
    cluster.refuse_while("resize")
    swap = _take_over(cluster, options, agree) or _begin(cluster, options, agree)
    if swap.delete_first:
        _retire(cluster, swap.old(cluster), options.when_busy)
    refusal, findings = None, list[Finding]()
    if options.keep == "old":
        _retire(cluster, swap.unproven(cluster), options.when_busy)
    elif options.keep == "new":
        swap = _accept(cluster, swap, swap.new(cluster))
    else:
        if missing := swap.missing(cluster):
            cluster.say(f"Asking Azure for {counted(missing)}")
            refusal = capacity.add(cluster, missing, hold=NEW)
        swap, findings = _test(cluster, swap)
    is_short = bool(swap.missing(cluster)) and not options.keep
    if swap.old(cluster):  # else a bad node is still better than none, as a repair may mend it
        findings = _give_back_failed(cluster, swap, findings)
    _retire(cluster, swap.superseded(cluster), options.when_busy)
    with contextlib.suppress(UnreachableError):
        holds.release(cluster, swap.old(cluster), _OLD)
    findings += [*capacity.forget_absent(cluster), *_outcome(cluster, swap, options)]
    if is_short:
        findings.append(_shortfall(cluster, swap, refusal))
    if not (swap.old(cluster) and swap.unproven(cluster)):
        cluster.journal.close(OPERATION)
    return findings


def is_of(entry: JournalEntry, vm_id: str) -> bool:
    """Whether it is the note of a replacement of this one VM."""
    marks = entry.facts.get("marks", {}) if entry.operation == OPERATION else {}
    return list(marks.values()) == [vm_id[:_VM_ID_LENGTH]]


def _begin(cluster: Cluster, options: ReplaceOptions, agree: Agree) -> _Swap:
    if options.keep:
        raise InputError("no replacement is unfinished", fix="leave out --keep")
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
    cluster.refresh()  # the wait may have taken days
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
    # An older note has `tested`, which does not say who passed.
    swap = _Swap(**{key: value for key, value in entry.facts.items() if key != "tested"})
    if not swap.has_begun(cluster):
        cluster.journal.close(OPERATION)
        return None
    names = node_names.expand(*options.nodes)
    named = (node for name in names for node in capacity.nodes_named(cluster, name))
    if any(node.instance_id not in swap.marks for node in named):
        cluster.refuse_while(OPERATION)
    with contextlib.suppress(UnreachableError):  # at once, as they may be about to join
        holds.hold(cluster, swap.unproven(cluster), NEW, overwrite=False)
    capacity.await_changes(cluster, swap.new(cluster))
    going = swap.old(cluster)
    if options.keep == "old":
        going = [*swap.unproven(cluster), *swap.superseded(cluster)]
    loss = [f"It {giving_back(len(going))}: {listed(going)}."] if going else []
    agree([f"This finishes `{entry.command}`, which has not ended yet.", *loss])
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
    return [
        f"This adds and tests {counted(len(old))}, meanwhile for {cost}.",
        f"If that passes, it {loss}.",
    ]


def _test(cluster: Cluster, swap: _Swap) -> tuple[_Swap, list[Finding]]:
    unproven = swap.unproven(cluster)
    if not unproven:
        return swap, []
    findings = readmit(cluster, unproven, [NEW])
    findings += [capacity.added(n, "") for n in unproven if n.provisioning == "failed"]
    return _accept(cluster, swap, passing(unproven, findings)), findings


def _accept(cluster: Cluster, swap: _Swap, nodes: Sequence[Node]) -> _Swap:
    """Record which nodes passed, so that a rerun does not retest one that is running jobs."""
    passed = dict.fromkeys([*swap.passed, *(node.instance_id for node in nodes)])
    swap = changed(swap, passed=list(passed))
    swap.record(cluster)
    return swap


def _give_back_failed(cluster: Cluster, swap: _Swap, findings: Sequence[Finding]) -> list[Finding]:
    names = {each.subject for each in findings if each.status is Status.FAIL}
    failed = [node for node in swap.unproven(cluster) if node.name in names]
    if failed:
        evidence.save_and_announce(cluster, failed)
        capacity.give_back(cluster, failed)
    # Advice on a node that is gone would mislead.
    gone = {node.name for node in failed}
    return [
        changed(each, message=f"{each.message}, so it was given back", fix="run this again")
        if each.subject in gone and each.status is Status.FAIL
        else each
        for each in findings
        if each.subject not in gone or each.status is Status.FAIL
    ]


def _retire(cluster: Cluster, old: Sequence[Node], when_busy: WhenBusy) -> None:
    if old:
        activity.vacate(cluster, old, _OLD, when_busy)
        capacity.give_back(cluster, old)


def _outcome(cluster: Cluster, swap: _Swap, options: ReplaceOptions) -> Iterator[Finding]:
    old, unproven = swap.old(cluster), swap.unproven(cluster)
    for node in swap.new(cluster):
        if node not in unproven:
            yield capacity.added(node, "it has taken the place of an old node")
    if old and unproven:
        extra = capacity.price(cluster, len(unproven), options.usd_per_node_hour)
        message = f"{listed(unproven)} has no verdict, so both stay, for an extra {extra}"
        fix = f"`{swap.command}` tests again; with --keep old or --keep new it settles this"
        yield Finding("unfinished", Status.UNKNOWN, listed(old), message, fix)
    elif old:
        yield Finding(
            "node-kept", Status.WARN, listed(old), "it is kept, as no new node has passed"
        )


def _shortfall(cluster: Cluster, swap: _Swap, refusal: ArmError | None) -> Finding:
    message, missing = f"Azure gave fewer than {counted(len(swap.marks))}", swap.missing(cluster)
    fix = "try again later, or try `ndforge node redeploy`; --delete-first risks the node"
    if not swap.old(cluster):
        message += f", so the cluster is {counted(missing)} short"
        fix = f"`ndforge resize {len(cluster.inventory.nodes) + missing}` asks again"
    return capacity.shortfall(cluster, message, refusal, fix)
