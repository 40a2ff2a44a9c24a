"""`ndforge node`: logs, sync, drain, resume, and the repairs that keep the VM."""

import getpass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ndforge.cli.common import JsonOption, YesOption
from ndforge.cli.operating import (
    ForceOption,
    NodesArgument,
    WaitOption,
    agree,
    on_cluster,
    report,
    when_busy,
)

if TYPE_CHECKING:
    from collections.abc import Callable

    from ndforge.operate.session import Session


@on_cluster
def logs(
    cluster: "Session",
    nodes: NodesArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", file_okay=False, metavar="DIR", help="Save them here."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Save each node's logs and readings, as a snapshot that `ndforge diagnose` reads."""
    from ndforge.control.repairs import evidence

    saved = evidence.save(cluster, cluster.pick(nodes), output)
    files = [
        {
            "name": each.node.name,
            "snapshot": each.snapshot and str(each.snapshot),
            "record": str(each.record),
        }
        for each in saved
    ]
    report([each.finding for each in saved], as_json, nodes=files)


@on_cluster
def sync(
    cluster: "Session",
    nodes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NODE...]", help="Only these; `head` counts.", show_default=False),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Bring the agent, settings and users of running machines up to date. Jobs go on."""
    from ndforge.control import node_names
    from ndforge.control import sync as syncing

    everyone = cluster.inventory.machines
    machines = node_names.pick(everyone, nodes) if nodes else everyone
    report(syncing.sync(cluster, machines, cluster.spec), as_json)


@on_cluster
def drain(
    cluster: "Session",
    nodes: NodesArgument,
    reason: Annotated[str, typer.Option(help="For `status` and `sinfo -R`.")] = "no reason given",
    as_json: JsonOption = False,
) -> None:
    """Start no more jobs on these nodes. Running ones go on."""
    from ndforge.control.repairs import drains

    report(drains.drain(cluster, cluster.pick(nodes), getpass.getuser(), reason), as_json)


@on_cluster
def resume(
    cluster: "Session",
    nodes: NodesArgument,
    test: Annotated[bool, typer.Option(help="Test each against a good neighbour first.")] = True,
    as_json: JsonOption = False,
) -> None:
    """Lift a drain, once the node passes its gate and keeps up with a neighbour."""
    from ndforge.control.repairs import drains

    report(drains.resume(cluster, cluster.pick(nodes), test=test), as_json)


def _repair_command(name: str, summary: str) -> "Callable[..., None]":
    def command(
        cluster: "Session",
        nodes: NodesArgument,
        wait: WaitOption = False,
        force: ForceOption = False,
        yes: YesOption = False,
        as_json: JsonOption = False,
    ) -> None:
        from ndforge.control.repairs import repair

        chosen, busy = cluster.pick(nodes), when_busy(wait=wait, force=force)
        agree(repair.plan(cluster, repair.REPAIRS[name], chosen, busy), yes=yes)
        report(repair.carry_out(cluster, repair.REPAIRS[name], chosen, busy), as_json)

    command.__name__, command.__doc__ = name, summary
    return on_cluster(command)


reboot = _repair_command("reboot", "Save the evidence, restart the nodes, and test them.")
redeploy = _repair_command("redeploy", "The same, on other hardware. It wipes the NVMe scratch.")
reimage = _repair_command(
    "reimage", "The same, with a fresh OS disk from today's image and settings."
)
