"""`ndforge node replace`."""

from functools import partial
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
    from ndforge.control.sizing.quota_check import Mode
    from ndforge.operate.session import Session


@on_cluster
def replace(
    cluster: "Session",
    nodes: NodesArgument,
    delete_first: Annotated[
        bool,
        typer.Option("--delete-first", help="Give the old node back first, and risk getting none."),
    ] = False,
    no_preflight: Annotated[
        bool, typer.Option("--no-preflight", help="Do not check the quota and the subnet.")
    ] = False,
    wait: WaitOption = False,
    force: ForceOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Add a new node, test it, and only then give the old one back."""
    from ndforge.control.sizing import replace as replacing
    from ndforge.control.sizing.quota_check import NoRoomError

    # A lenient setting in the stack must not cost a node that Azure will not give back.
    mode: Mode = cluster.spec.preflight if cluster.spec and not delete_first else "enforce"
    options = replacing.ReplaceOptions(
        nodes,
        delete_first,
        when_busy(wait=wait, force=force),
        "off" if no_preflight else mode,
        cluster.spec.usd_per_node_hour if cluster.spec else None,
    )
    try:
        findings = replacing.replace(cluster, options, partial(agree, yes=yes))
    except NoRoomError as refusal:
        findings = list(refusal.findings)
    report(findings, as_json, nodes=[node.name for node in cluster.inventory.nodes])
