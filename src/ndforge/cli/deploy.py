"""`ndforge preview` and `ndforge up`"""

import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ndforge.cli.common import (
    SshKeyOption,
    SshUserOption,
    StackOption,
    YesOption,
    confirm,
    require_someone_to_ask,
)
from ndforge.cli.terminal import say, table
from ndforge.errors import InputError

if TYPE_CHECKING:
    from ndforge.cli.claims import Configured
    from ndforge.cli.forecast import Forecast
    from ndforge.cli.progress import Reporter
    from ndforge.engine.project import Project
    from ndforge.engine.stack import RunOptions
    from ndforge.operate.claim import Claim

RefreshOption = Annotated[
    bool, typer.Option("--refresh", help="First read what has changed in Azure outside Pulumi.")
]


PolicyConfigOption = Annotated[
    Path | None,
    typer.Option(exists=True, dir_okay=False, help="The rules' levels and limits, as JSON."),
]


def preview(
    stack: StackOption = None,
    yes: YesOption = False,
    refresh: RefreshOption = False,
    policy_pack_config: PolicyConfigOption = None,
) -> None:
    """Show what `up` would do, with preflight and the policy pack."""
    # A preview changes nothing, so it need not ask before it keeps an empty stack locally.
    yes = yes or not sys.stdin.isatty()
    project, name = _checked(stack, yes=yes)

    from ndforge.cli.claims import claimed, open_with_config

    opened, configured = open_with_config(project, name, create=True, yes=yes)
    with claimed(opened, configured, None) as claim:
        _plan(claim, configured.config, refresh, policy_pack_config)


def up(
    stack: StackOption = None,
    yes: YesOption = False,
    refresh: RefreshOption = False,
    adopt: Annotated[
        bool, typer.Option("--adopt", help="Take over a cluster whose state is lost for good.")
    ] = False,
    storage_only: Annotated[
        bool, typer.Option("--storage-only", help="Only the storage and who may reach it.")
    ] = False,
    policy_pack_config: PolicyConfigOption = None,
    ssh_key: SshKeyOption = None,
    ssh_user: SshUserOption = None,
) -> None:
    """Create or update the cluster, and wait until its machines are set up."""
    project, name = _checked(stack, yes=yes)

    from ndforge.cli import runs
    from ndforge.cli.claims import claimed, open_with_config
    from ndforge.cli.operating import report
    from ndforge.control.setup import await_setup
    from ndforge.operate.session import Session

    opened, configured = open_with_config(project, name, create=True, yes=yes)
    with claimed(opened, configured, "ndforge up") as claim:
        targets = _storage_targets(claim, configured) if storage_only else ()
        reporter, forecast, options = _plan(
            claim, configured.config, refresh, policy_pack_config, adopt, targets
        )
        if reporter.counts:
            _say_price(reporter, configured)
            confirm("Make these changes?", yes=yes)
        known = {vm_id for site in claim.sites for vm_id in site.vm_ids()}
        outputs = runs.deploy(claim, reporter, options)
        for words in forecast.left_to_do(reporter.events):
            say(f"The cluster now {words}.")
        if adopt and configured.source:
            say("Slurm's key is new if the state's was lost. `ndforge node sync` hands it out.")
        if outputs:
            print(table([(key, _plain(value)) for key, value in sorted(outputs.items())]))
        claim.close()  # waiting changes nothing, and a repair may be needed meanwhile
        findings = runs.unallocated(claim.sites)
        for fleet in (site.fleet for site in claim.sites or configured.sites(opened.resources())):
            if fleet.find(fleet.scale_set_id):
                with closing(Session(fleet, say, configured.source, ssh_user, ssh_key)) as cluster:
                    findings += await_setup(cluster, known)
        if findings:
            report(findings, as_json=False)


def _say_price(reporter: "Reporter", configured: "Configured") -> None:
    from ndforge.engine.steps import steps_in
    from ndforge.preflight.cost import planned_price

    rate = configured.source.spec.usd_per_node_hour if configured.source else None
    if price := planned_price(steps_in(reporter.events), rate):
        say(price)


def _storage_targets(claim: "Claim", configured: "Configured") -> Sequence[str]:
    if not configured.source or configured.source.spec.storage_account_id:
        raise InputError("this stack has no storage of its own", fix="leave out --storage-only")
    if claim.require_own():
        raise InputError("the cluster is deployed", fix="leave out --storage-only")
    return claim.stack.narrow_to_storage()


def _checked(stack: str | None, *, yes: bool) -> tuple["Project", str]:
    from ndforge.cli.stacks import check_config
    from ndforge.engine.project import Project

    project = Project.find(Path.cwd())
    name = project.choose_stack(stack)
    check_config(project, name)
    require_someone_to_ask(yes)
    return project, name


def _plan(
    claim: "Claim",
    config: Mapping[str, Any],
    refresh: bool,
    policies: Path | None,
    adopt: bool = False,
    targets: Sequence[str] = (),
) -> tuple["Reporter", "Forecast", "RunOptions"]:
    from ndforge.cli.forecast import Forecast
    from ndforge.cli.progress import Reporter
    from ndforge.engine.stack import RunOptions

    running = claim.require_own(adopt=adopt)
    claim.compare(running, refresh=refresh)
    if claim.is_stale and not refresh:
        say("The state is behind Azure, so it is refreshed first.")
    lost = [item.live["name"] for item in running if item.id.lower() not in claim.known]
    reporter, options = Reporter(), RunOptions(refresh or claim.is_stale, policies, targets)
    title = f"Planning {claim.stack.name}, with preflight and the policy pack"
    with reporter.phase(title, planning=True):
        claim.stack.preview(reporter, options)
    forecast = Forecast(claim.stack, config, reporter.events, options)
    if lost:
        say(f"The plan creates {', '.join(lost)}. What exists already is taken back instead.")
    else:
        say(forecast.impact)
    return reporter, forecast, options


def _plain(output: object) -> object:
    pairs = output.items() if isinstance(output, dict) else None
    return output if pairs is None else ", ".join(f"{key}={value}" for key, value in pairs)
