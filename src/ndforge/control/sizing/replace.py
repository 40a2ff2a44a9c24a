"""Swap nodes for new ones. The new node comes first, as a node given back may not return."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from dataclasses import replace as changed

from ndforge import placement
from ndforge.arm.errors import ArmError
from ndforge.changes.loss import SCARCE, giving_back
from ndforge.changes.loss import capacity as capacity_of
from ndforge.control import activity, holds, journal, node_names
from ndforge.control.activity import WhenBusy
from ndforge.control.cluster import Cluster
from ndforge.control.errors import UnreachableError
from ndforge.control.image_versions import drift_warning
from ndforge.control.inventory import Node
from ndforge.control.repairs import evidence
from ndforge.control.repairs.readmission import readmit
from ndforge.control.sizing import capacity, quota_check
from ndforge.control.sizing.capacity import Agree, Ids
from ndforge.control.upgrade.image_plan import refuse_while_untried
from ndforge.errors import NdforgeError
from ndforge.words import counted, listed
from ndforge_node.findings import Finding

OPERATION = "replace"

_OLD, _NEW = "being replaced", "new, and not tested yet"
_MARK = 8  # characters of a VM's id, which tell it from a later VM with its instance id


@dataclass(frozen=True)
class Request:
    nodes: Sequence[str]
    delete_first: bool = False
    when_busy: WhenBusy = "refuse"
    preflight: quota_check.Mode = "enforce"


@dataclass(frozen=True)
class _Swap:
    """What the journal keeps. All else is read from Azure, so it holds after any interruption."""

    marks: Mapping[str, str]  # of the old nodes, by instance id
    kept: str
    delete_first: bool
    tested: Sequence[str] = field(default_factory=list)  # instance ids

    def old(self, cluster: Cluster) -> list[Node]:
        nodes = cluster.inventory.nodes
        return [node for node in nodes if self.marks.get(node.instance_id) == node.vm_id[:_MARK]]

    def new(self, cluster: Cluster) -> list[Node]:
        old = self.old(cluster)
        return [node for node in Ids(self.kept).others(cluster.inventory.nodes) if node not in old]

    def missing(self, cluster: Cluster) -> int:
        return max(0, len(self.marks) - len(self.new(cluster)))

    def has_begun(self, cluster: Cluster) -> bool:
        inventory = cluster.inventory
        untouched = len(self.old(cluster)) == len(self.marks) and not self.new(cluster)
        return not untouched or capacity_of(inventory.scale_set) != len(inventory.nodes)

    def note(self, cluster: Cluster) -> None:
        flags = " --delete-first" * self.delete_first
        command = f"ndforge node replace {' '.join(self.marks)}{flags}"
        journal.write(cluster.fleet, journal.Entry(OPERATION, command, asdict(self)))


def replace(cluster: Cluster, request: Request, agree: Agree) -> list[Finding]:
    journal.refuse_while(cluster.inventory, "resize")
    swap = _resumed(cluster, request, agree) or _begun(cluster, request, agree)
    if swap.delete_first:
        _retire(cluster, swap.old(cluster), request.when_busy)
    refusal = None
    if missing := swap.missing(cluster):
        cluster.say(f"Asking Azure for {counted(missing)}")
        refusal = capacity.add(cluster, missing, hold=_NEW)
    findings = _test(cluster, swap)
    old = swap.old(cluster)
    _retire(cluster, old[: max(0, len(old) - swap.missing(cluster))], request.when_busy)
    with contextlib.suppress(UnreachableError):
        holds.release(cluster, swap.old(cluster), _OLD)
    findings += [*capacity.forget_absent(cluster), *_outcome(cluster, swap, refusal)]
    journal.close(cluster.fleet, OPERATION)
    return findings


def _begun(cluster: Cluster, request: Request, agree: Agree) -> _Swap:
    capacity.await_changes(cluster, [])
    old = cluster.pick(request.nodes)
    more = 0 if request.delete_first else len(old)
    capacity.refuse_while_paused(cluster)
    refuse_while_untried(cluster)
    _require_one_fabric(cluster, more)
    warnings = [
        *quota_check.require(cluster, more, request.preflight),
        *drift_warning(cluster.inventory),
    ]
    notes = activity.check(cluster, old, request.when_busy)
    agree([*warnings, *_plan(cluster, old, delete_first=request.delete_first), *notes])
    evidence.announce(cluster, evidence.save(cluster, old))
    if request.when_busy != "force":  # no job is cut off before it has to be
        activity.vacate(cluster, old, _OLD, request.when_busy)
    # That may have taken days, and two commands at once would each take the new node for theirs.
    journal.refuse_while(cluster.refresh(), "resize", OPERATION)
    if request.when_busy == "wait":
        quota_check.require(cluster, more, request.preflight)
    marks = {node.instance_id: node.vm_id[:_MARK] for node in old}
    kept = Ids.of(node for node in cluster.inventory.nodes if node.instance_id not in marks)
    swap = _Swap(marks, kept.text, request.delete_first)
    swap.note(cluster)
    return swap


def _resumed(cluster: Cluster, request: Request, agree: Agree) -> _Swap | None:
    entry = journal.find(cluster.inventory, OPERATION)
    if entry is None:
        return None
    swap = _Swap(**entry.facts)
    if not swap.has_begun(cluster):
        journal.close(cluster.fleet, OPERATION)
        return None
    names = (name for text in request.nodes for name in node_names.expand(text))
    named = (node for name in names for node in capacity.answer_to(cluster, name))
    if any(node.instance_id not in swap.marks for node in named):
        journal.refuse_while(cluster.inventory, OPERATION)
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


def _plan(cluster: Cluster, old: Sequence[Node], *, delete_first: bool) -> list[str]:
    loss = f"{giving_back(len(old))}: {listed(old)}"
    if delete_first:
        return [f"This first {loss}.", f"Then it asks Azure for as many, and {SCARCE}."]
    cost = capacity.price(cluster, len(old))
    return [
        f"This adds and tests {counted(len(old))}, meanwhile for {cost}.",
        f"Then it {loss}.",
    ]


def _test(cluster: Cluster, swap: _Swap) -> list[Finding]:
    """Noted, as a node that has passed may be running jobs by the time of another run."""
    new = swap.new(cluster)
    untested = [node for node in new if node.instance_id not in swap.tested]
    if not untested:
        return []
    findings = readmit(cluster, untested, [_NEW])
    changed(swap, tested=[node.instance_id for node in new]).note(cluster)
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
