"""`ndforge image upgrade`"""

from functools import partial
from typing import Annotated

import typer

from ndforge.cli.common import JsonOption, YesOption
from ndforge.cli.operating import agree, changing, on_stack, report
from ndforge.control import image_versions
from ndforge.control.upgrade import image
from ndforge.operate.session import Session


@on_stack(
    instead="change `image_version` there and run `ndforge up`. Then try it on two nodes with "
    "`ndforge node reimage --cluster NAME NODE...`, and reimage the rest"
)
@changing("image upgrade")
def upgrade(
    cluster: Session,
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
    assert cluster.stack and cluster.stack.opened
    spec, stack = cluster.stack.spec, cluster.stack.opened
    target = image_versions.target(spec, version)
    ask = partial(agree, yes=yes)
    findings = image.upgrade(cluster, stack, spec, target, ask, canaries=canary, force=force)
    report(findings, as_json, images={node.name: node.image for node in cluster.inventory.nodes})
