"""`ndforge pause` and `ndforge resume`"""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from ndforge.cli.common import JsonOption, YesOption
from ndforge.cli.operating import ForceOption, WaitOption, agree, on_cluster, report, when_busy

if TYPE_CHECKING:
    from ndforge.operate.session import Session


@on_cluster
def pause(
    cluster: "Session",
    head: Annotated[bool, typer.Option("--head", help="Deallocate the head too.")] = False,
    wait: WaitOption = False,
    force: ForceOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Deallocate the nodes. Their NVMe is wiped, and the capacity may not return."""
    from ndforge.control.sizing import pause

    choice = when_busy(wait=wait, force=force)
    report(pause.pause(cluster, partial(agree, yes=yes), when_busy=choice, with_head=head), as_json)


@on_cluster
def resume(
    cluster: "Session",
    # It loses nothing and so never asks, but a script may pass this to every command.
    yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False,
    as_json: JsonOption = False,
) -> None:
    """Start what is deallocated, evicted Spot nodes too."""
    from ndforge.control.sizing import pause

    report(pause.resume(cluster, cluster.spec.nodes if cluster.spec else None), as_json)
