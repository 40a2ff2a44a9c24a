"""`ndforge resize`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from ndforge.cli.common import JsonOption, YesOption
from ndforge.cli.operating import ForceOption, WaitOption, agree, on_stack, report, when_busy
from ndforge.cli.terminal import say
from ndforge.errors import InputError

if TYPE_CHECKING:
    from ndforge.operate.session import Session


@on_stack
def resize(
    cluster: "Session",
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
    from ndforge.cli.stacks import decrypted_config, open_stack, spec_of
    from ndforge.control.sizing import resize as resizing
    from ndforge.control.sizing.quota_check import NoRoomError
    from ndforge.preflight.notes import judge_fabric
    from ndforge.preflight.plan import Vms

    if more_names and not remove:
        raise InputError(f"{more_names[0]} is one word too many", fix="name nodes after --remove")
    assert cluster.stack
    project, name = cluster.stack.project, cluster.stack.name
    config = decrypted_config(project, name)
    others = {key: value for key, value in config.items() if key.lower() != resizing.NODES_KEY}
    spec = spec_of(project, name, others | {resizing.NODES_KEY: nodes})
    for note in judge_fabric(Vms(spec.size, nodes), spec.node_limit):
        say(f"Warning: {note.message}.")
    names = [*(remove or ()), *(more_names or ())]
    busy = when_busy(wait=wait, force=force)
    options = resizing.ResizeOptions(nodes, names, busy, spec.preflight, spec.usd_per_node_hour)
    stack = open_stack(project, name, create=False)
    try:
        findings = resizing.resize(cluster, stack, options, partial(agree, yes=yes))
    except NoRoomError as refusal:
        findings = list(refusal.findings)
    report(findings, as_json, nodes=[node.name for node in cluster.inventory.nodes])
