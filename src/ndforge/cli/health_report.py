"""`ndforge node report`"""

from typing import TYPE_CHECKING, Annotated

import typer

from ndforge.cli import operating
from ndforge.cli.common import JsonOption
from ndforge.cli.terminal import say
from ndforge.errors import InputError
from ndforge_node.findings import render_text, worst

if TYPE_CHECKING:
    from ndforge.control.cluster import Cluster


@operating.on_cluster
def report(
    cluster: "Cluster",
    name: Annotated[str, typer.Argument(metavar="NODE", help="Any of its names.")],
    category: Annotated[
        str | None, typer.Option(help="Such as IBPortDown. By default the gate's findings decide.")
    ] = None,
    description: Annotated[str | None, typer.Option(help="What you saw.")] = None,
    physical_host: Annotated[
        str | None, typer.Option(help="The host that had the fault, if the node cannot say.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Prepare Azure's Guest Health Report on a node, for you to send."""
    from ndforge.operate import health_report

    node, *others = cluster.pick([name])
    if others:
        raise InputError(f"{name} is several nodes", fix="a report is on one host: name one node")
    prepared = health_report.prepare(
        cluster, node, category=category, description=description, host=physical_host
    )
    if as_json:
        operating.report(
            prepared.findings,
            as_json,
            file=str(prepared.file),
            category=prepared.category,
            physical_host=prepared.host,
            command=prepared.command,
        )
    say(render_text(prepared.findings))
    for line in [*health_report.consequences(prepared, node), "To send it:"]:
        say(line)
    print(prepared.command)
    raise typer.Exit(worst(prepared.findings).exit_code)
