"""`ndforge image upgrade`"""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from ndforge.cli.common import JsonOption, YesOption
from ndforge.cli.operating import agree, on_stack, report

if TYPE_CHECKING:
    from ndforge.operate.session import Session


@on_stack
def upgrade(
    cluster: "Session",
    version: Annotated[
        str, typer.Argument(metavar="VERSION", help="An exact version, or a custom image's id.")
    ],
    canary: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many nodes try it first.")
    ] = 2,
    force: Annotated[
        bool, typer.Option("--force", help="Requeue running jobs, and do not wait for them.")
    ] = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Try an image on canaries against the baseline, then upgrade the rest or go back."""
    from ndforge.cli.stacks import open_stack
    from ndforge.control import image_versions
    from ndforge.control.upgrade import image

    assert cluster.stack
    spec = cluster.stack.spec
    target = image_versions.target(spec, version)
    stack = open_stack(cluster.stack.project, cluster.stack.name, create=False)
    ask = partial(agree, yes=yes)
    findings = image.upgrade(cluster, stack, spec, target, ask, canaries=canary, force=force)
    report(findings, as_json, images={node.name: node.image for node in cluster.inventory.nodes})
