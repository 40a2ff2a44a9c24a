"""`ndforge resize`, `pause` and `resume`: how many nodes a cluster has, and whether they run."""

from functools import partial
from typing import Annotated

import typer

from ndforge.cli import stacks
from ndforge.cli.common import JsonOption, YesOption
from ndforge.cli.operating import (
    ForceOption,
    WaitOption,
    agree,
    changing,
    on_cluster,
    on_stack,
    report,
    when_busy,
)
from ndforge.cli.terminal import say
from ndforge.control.sizing import pause as pausing
from ndforge.control.sizing import resize as resizing
from ndforge.control.sizing.capacity import NoRoomError
from ndforge.errors import InputError
from ndforge.operate.session import Session
from ndforge.preflight.notes import judge_fabric
from ndforge.preflight.plan import Vms


@on_stack(
    instead="change `nodes` there and run `ndforge up`. A shrink is refused at first, with a code "
    "for `allow_shrink_to`"
)
@changing("resize")
def resize(
    cluster: Session,
    nodes: Annotated[int, typer.Argument(metavar="N", help="How many nodes it shall have.")],
    # An option takes one value, so the rest of `--remove A B C` arrives here.
    more_names: Annotated[list[str] | None, typer.Argument(metavar="NODE", hidden=True)] = None,
    remove: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE...", help="The nodes to give back, in place of idle ones."),
    ] = None,
    wait: WaitOption = False,
    force: ForceOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Grow or shrink the cluster, and set ndforge:nodes to match."""
    if more_names and not remove:
        raise InputError(f"{more_names[0]} is one word too many", fix="name nodes after --remove")
    assert cluster.stack and cluster.stack.opened
    project, name, config = cluster.stack.project, cluster.stack.name, cluster.stack.config
    others = {key: value for key, value in config.items() if key.lower() != resizing.NODES_KEY}
    spec = stacks.spec_of(project, name, others | {resizing.NODES_KEY: nodes})
    for note in judge_fabric(Vms(spec.size, nodes), spec.node_limit):
        say(f"Warning: {note.message}.")
    names = [*(remove or ()), *(more_names or ())]
    busy = when_busy(wait=wait, force=force)
    options = resizing.ResizeOptions(nodes, names, busy, spec.preflight, spec.usd_per_node_hour)
    try:
        findings = resizing.resize(cluster, cluster.stack.opened, options, partial(agree, yes=yes))
    except NoRoomError as refusal:
        findings = list(refusal.findings)
    report(findings, as_json, nodes=[node.name for node in cluster.inventory.nodes])


@on_cluster
@changing("pause")
def pause(
    cluster: Session,
    head: Annotated[bool, typer.Option("--head", help="Deallocate the head too.")] = False,
    wait: WaitOption = False,
    force: ForceOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Deallocate the nodes. Their NVMe is wiped, and the capacity may not return."""
    choice = when_busy(wait=wait, force=force)
    report(pausing.pause(cluster, partial(agree, yes=yes), choice, with_head=head), as_json)


@on_cluster
@changing("resume")
def resume(
    cluster: Session,
    # It loses nothing and so never asks, but a script may pass this to every command.
    yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False,
    as_json: JsonOption = False,
) -> None:
    """Start what is deallocated, evicted Spot nodes too."""
    report(pausing.resume(cluster, cluster.spec.nodes if cluster.spec else None), as_json)
