"""`ndforge rehearse`"""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from ndforge.cli.terminal import say, show
from ndforge.errors import InputError

_SECONDS_A_LINE = 0.6


def rehearse(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", show_default=False)
    ] = None,
    scenario: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Quota, restrictions and faults, as YAML.")
    ] = None,
    night: Annotated[
        bool, typer.Option("--night", help="Watch the repair loop decide through a made-up night.")
    ] = False,
) -> None:
    """Run a command against a local stand-in for Azure: no account, network or bill."""
    if night == bool(command) or (night and scenario):
        fix = "run `ndforge rehearse -- ndforge up`, or `ndforge rehearse --night` alone"
        raise InputError("give either a command or --night", fix=fix)
    if not command:
        return _show_a_night()
    from ndforge.rehearsal import run
    from ndforge.rehearsal.scenario import Scenario

    settings = Scenario.load(scenario) if scenario else Scenario()
    say("=== REHEARSAL: Azure is a local stand-in here. Nothing is created or billed. ===")
    status = run.rehearse(command, settings)
    say(f"=== End of REHEARSAL: none of the above is real. Delete {run.STATE} to start over. ===")
    raise typer.Exit(status)


def _show_a_night() -> None:
    from ndforge.rehearsal import night

    say("=== REHEARSAL: the real repair policy, on a simulated cluster with made-up faults. ===")
    for line in night.lines():
        show(line)
        if sys.stdout.isatty():
            time.sleep(_SECONDS_A_LINE)
