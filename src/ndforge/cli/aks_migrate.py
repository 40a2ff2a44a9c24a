"""`ndforge aks migrate`"""

from functools import partial
from typing import Annotated

import typer

from ndforge.cli.common import JsonOption, StackOption, YesOption
from ndforge.cli.operating import agree, report
from ndforge.cli.terminal import say


def migrate(
    stack: StackOption = None,
    timeout: Annotated[str, typer.Option(help="For the whole drain: 90s, 30m or 2h.")] = "30m",
    context: Annotated[
        str | None, typer.Option(help="A kubectl context, if not the current one.")
    ] = None,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Move pods from a stack's old pools to the new ones, within their disruption budgets."""
    from ndforge.aks.migration.kubectl import Kubectl
    from ndforge.aks.migration.steps import Migration
    from ndforge.cli.stacks import open_aks
    from ndforge.plan import amounts

    seconds = float(amounts.seconds("timeout", timeout, most="7d"))
    spec, kubectl = open_aks(stack), Kubectl(context)
    migration = Migration(
        kubectl=kubectl,
        stack=str(spec.name),
        pools=spec.gpu_pools,
        agree=partial(agree, yes=yes),
        say=say,
    )
    outcome = migration.run(seconds)
    report(outcome.findings, as_json, context=kubectl.context, nodes=outcome.nodes)
