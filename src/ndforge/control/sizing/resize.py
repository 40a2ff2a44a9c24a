"""Change the number of nodes, and keep the stack's config and state in step with it."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ndforge.changes.loss import SCARCE, giving_back
from ndforge.control import activity, holds, journal, node_names
from ndforge.control.activity import WhenBusy
from ndforge.control.cluster import Cluster
from ndforge.control.errors import UnreachableError
from ndforge.control.image_versions import drift_warning
from ndforge.control.inventory import Node
from ndforge.control.sizing import capacity, quota_check, shrink_selection
from ndforge.control.sizing.capacity import Agree, Ids
from ndforge.errors import InputError, NdforgeError
from ndforge.words import counted, listed
from ndforge_node.findings import Finding, Status

OPERATION = "resize"
NODES_KEY = "ndforge:nodes"

_RIVALS = ("replace", "image")
_LEAVING = "leaving in a resize"


class Stack(Protocol):
    def set_key(self, key: str, value: int | str) -> None: ...
    def adopt(self, key: str, value: int | str, resource_id: str) -> None: ...


@dataclass(frozen=True)
class Request:
    nodes: int
    remove: Sequence[str] = ()
    when_busy: WhenBusy = "refuse"
    preflight: quota_check.Mode = "enforce"


def resize(cluster: Cluster, stack: Stack, request: Request, agree: Agree) -> list[Finding]:
    journal.refuse_while(cluster.inventory, *_RIVALS)
    earlier = _take_over(cluster)
    more = request.nodes - len(cluster.inventory.nodes)
    named = _named(cluster, request, -more, tolerant=earlier is not None or not more)
    findings = _grow(cluster, stack, request, agree, earlier) if more > 0 else []
    if more < 0:
        _shrink(cluster, stack, request, agree, named, earlier or Ids())
    elif not more:
        _release(cluster, earlier)
    if more <= 0:
        findings += capacity.forget_absent(cluster)
    # Closed first, or the note would be read into the state as one of the stack's own tags.
    journal.close(cluster.fleet, OPERATION)
    nodes = len(cluster.inventory.nodes)
    stack.adopt(NODES_KEY, nodes, cluster.fleet.scale_set_id)
    message = f"it has {counted(nodes)}, and {NODES_KEY} says so"
    return [*findings, Finding("node-count", Status.PASS, cluster.names.scale_set, message)]


def _take_over(cluster: Cluster) -> Ids | None:
    """Let a resize that was cut off come to rest. Gives the nodes that it meant to give back."""
    entry = journal.find(cluster.inventory, OPERATION)
    if entry is None:
        capacity.await_changes(cluster, [])
        return None
    if "before" in entry.facts:
        before = Ids(entry.facts["before"])
        capacity.await_changes(cluster, before.others(cluster.inventory.nodes))
        capacity.clear_failed(cluster, before.others(cluster.inventory.nodes))
    capacity.await_changes(cluster, [])
    return Ids(entry.facts.get("leaving", ""))


def _named(cluster: Cluster, request: Request, fewer: int, *, tolerant: bool) -> list[Node]:
    """`tolerant` passes over names of nodes that an earlier run may have deleted."""
    names = [name for text in request.remove for name in node_names.expand(text)]
    if tolerant and (absent := [name for name in names if not capacity.answer_to(cluster, name)]):
        cluster.say(f"There is no node {listed(absent)}; an earlier run may have deleted it")
        names = [name for name in names if name not in absent]
    named = cluster.pick(names) if names else []
    if len(named) > max(fewer, 0):
        have = len(cluster.inventory.nodes)
        raise InputError(
            f"without {listed(named)} there would be {counted(have - len(named))}, "
            f"not {request.nodes}",
            fix=f"resize to {have - len(named)}; to swap a node, use `ndforge node replace`",
        )
    return named


def _grow(
    cluster: Cluster, stack: Stack, request: Request, agree: Agree, earlier: Ids | None
) -> list[Finding]:
    before = cluster.inventory.nodes
    more = request.nodes - len(before)
    capacity.refuse_while_paused(cluster)
    warnings = [
        *quota_check.require(cluster, more, request.preflight),
        *drift_warning(cluster.inventory),
    ]
    cost = capacity.price(cluster, more)
    agree([*warnings, f"This adds {counted(more)} to the {len(before)} there are, for {cost}."])
    _require_unchanged(cluster)
    stack.set_key(NODES_KEY, request.nodes)
    _release(cluster, earlier)
    _note(cluster, request, before=Ids.of(before).text)
    cluster.say(f"Asking Azure for {counted(more)}")
    refusal = capacity.add(cluster, more)
    new = Ids.of(before).others(cluster.inventory.nodes)
    booting = "it is booting; follow it with `ndforge status --wait`, then run `ndforge verify`"
    findings = [capacity.added(node, booting) for node in new]
    if len(new) < more:
        message = f"Azure gave {len(new)} of {counted(more)}"
        fix = refusal.fix if refusal else "try again"
        findings.append(capacity.shortfall(cluster, message, refusal, fix))
    return findings


def _shrink(
    cluster: Cluster,
    stack: Stack,
    request: Request,
    agree: Agree,
    named: Sequence[Node],
    earlier: Ids,
) -> None:
    nodes = cluster.inventory.nodes
    fewer, others = len(nodes) - request.nodes, [node for node in nodes if node not in named]
    notes = activity.check(cluster, named, request.when_busy) if named else []
    chosen = shrink_selection.choose(
        shrink_selection.gather(cluster, others) if fewer > len(named) else [],
        fewer - len(named),
        earlier.among(others),
        on_trust=request.when_busy == "force",
    )
    leaving = [*named, *(each.node for each in chosen)]
    agree(
        [
            f"This {giving_back(fewer)}; {SCARCE}:",
            *(f"  {node.name} (named)" for node in named),
            *(f"  {each.node.name} ({each.state})" for each in chosen),
            *notes,
        ]
    )
    _release(cluster, Ids.of(node for node in earlier.among(nodes) if node not in leaving))
    _note(cluster, request, leaving=Ids.of(leaving).text)
    try:
        _vacate(cluster, named, chosen, request.when_busy)
        _require_unchanged(cluster)
        # Before the delete: should that be cut off, `up` refuses to shrink rather than regrows.
        stack.set_key(NODES_KEY, request.nodes)
    except NdforgeError:
        _release(cluster, Ids.of(leaving))
        journal.close(cluster.fleet, OPERATION)
        raise
    capacity.give_back(cluster, leaving)


def _vacate(
    cluster: Cluster,
    named: Sequence[Node],
    chosen: Sequence[shrink_selection.Candidate],
    when_busy: WhenBusy,
) -> None:
    """The nodes that were picked as idle must still be, once drained. --force is not for them."""
    patience: WhenBusy = "wait" if when_busy == "wait" else "refuse"
    for nodes, mode, strict in [
        ([each.node for each in chosen if each.work.is_idle], patience, True),
        ([each.node for each in chosen if not each.work.is_idle], patience, False),
        (named, when_busy, False),
    ]:
        if nodes:
            activity.vacate(cluster, nodes, _LEAVING, mode, strict=strict)


def _require_unchanged(cluster: Cluster) -> None:
    """The question, or the wait for a job, may have taken long."""
    planned = [node.vm_id for node in cluster.inventory.nodes]
    journal.refuse_while(cluster.refresh(), *_RIVALS)
    if [node.vm_id for node in cluster.inventory.nodes] != planned:
        raise NdforgeError("nodes have come or gone since the plan was made", fix="run it again")


def _note(cluster: Cluster, request: Request, **facts: str) -> None:
    command = f"ndforge resize {request.nodes}"
    if request.remove and "leaving" in facts:
        command += f" --remove '{facts['leaving']}'"
    journal.write(cluster.fleet, journal.Entry(OPERATION, command, facts))


def _release(cluster: Cluster, staying: Ids | None) -> None:
    with contextlib.suppress(UnreachableError):
        if nodes := staying and staying.among(cluster.inventory.nodes):
            holds.release(cluster, nodes, _LEAVING)
