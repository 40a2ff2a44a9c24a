"""The `ndforge` command.

Only the module of the command that runs is imported. A command in turn imports Pulumi and the
Azure SDK inside its function, so that `--help` needs neither.
"""

import sys
from collections.abc import Sequence
from io import TextIOWrapper
from pkgutil import resolve_name
from typing import Any

import typer

from ndforge.errors import ArgumentError, NdforgeError

# Each command, and its function in this package.
COMMANDS = {
    "sizes": "sizes:sizes",
    "init": "init:init",
    "preflight": "preflight:preflight",
    "smoke-test": "smoke_test:smoke_test",
    "preview": "deploy:preview",
    "up": "deploy:up",
    "destroy": "destroy:destroy",
    "status": "status:status",
    "report": "usage:report",
    "dashboard": "usage:dashboard",
    "grafana": "usage:grafana",
    "ssh": "ssh:ssh",
    "ssh-config": "ssh:print_config",
    "exec": "fan_out:execute",
    "hostfile": "fan_out:hostfile",
    "verify": "verify:verify",
    "resize": "sizing:resize",
    "pause": "sizing:pause",
    "resume": "sizing:resume",
    "rehearse": "rehearse:rehearse",
    "diagnose": "diagnose:diagnose",
    "plan serve": "plan.serve:serve",
    "plan train": "plan.train:train",
    "plan checkpoint": "plan.checkpoint:checkpoint",
    "plan nic": "plan.nic:nic",
    "plan fabric": "plan.fabric:fabric",
    "plan mig": "plan.mig:mig",
    "plan cost": "plan.cost:cost",
    "node logs": "node:logs",
    "node sync": "node:sync",
    "node drain": "node:drain",
    "node resume": "node:resume",
    "node reboot": "node:reboot",
    "node redeploy": "node:redeploy",
    "node reimage": "node:reimage",
    "node replace": "node:replace",
    "node report": "node:report_health",
    "repair log": "repair:log",
    "repair evidence": "repair:evidence",
    "repair dry-run": "repair:dry_run",
    "repair pause": "repair:pause",
    "repair resume": "repair:resume",
    "repair reset": "repair:reset",
    "image upgrade": "image:upgrade",
    "aks manifests": "aks_manifests:manifests",
    "aks migrate": "aks_migrate:migrate",
    "data put": "data:put",
    "data get": "data:get",
    "data ls": "data:ls",
    "checkpoint ls": "data:list_checkpoints",
    "checkpoint get": "data:get_checkpoint",
    "jobs refresh": "init:refresh_jobs",
    "policy export": "init:export_policy",
}
_GROUPS = {
    "plan": "Size a cluster before you rent it, offline.",
    "node": "Look into, update and repair nodes.",
    "repair": "Follow and steer the repair loop.",
    "data": "Copy datasets to the storage and back.",
    "checkpoint": "Fetch what runs have saved.",
    "jobs": "The project's batch script.",
    "image": "The nodes' image.",
    "aks": "GPU pools on AKS.",
    "policy": "The policy pack.",
}
# Commands and groups that parse their arguments in a way of their own.
_PARSERS = {"ssh": "ssh:SshCommand", "plan": "plan.common:PlannerCommand"}
_SHORT_HELP = {"help_option_names": ["-h", "--help"]}
_CONTEXT_SETTINGS: dict[str, dict[str, Any]] = {
    "rehearse": {"allow_interspersed_args": False},
    "diagnose": _SHORT_HELP,
    "plan": _SHORT_HELP,
}


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # names from logs and Slurm may not fit its encoding
        sys.stdout.reconfigure(errors="replace")
    # A bare `plan` lists the planners and exits 0, where typer would report a usage error.
    arguments = ["plan", "--help"] if sys.argv[1:] == ["plan"] else sys.argv[1:]
    try:
        _app(arguments)(arguments, prog_name="ndforge")
    except NdforgeError as error:
        shown = error.as_flag() if isinstance(error, ArgumentError) else error
        print(f"error: {shown}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(shown.exit_code)


def _app(arguments: Sequence[str]) -> typer.Typer:
    """Register the command that `arguments` name, or all of them for a listing or a typo."""
    app = typer.Typer(
        help="Azure ND-series GPU training clusters.",
        callback=lambda: None,  # Without one, typer would run a lone command under no name.
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    groups = {"": app}
    named = [path for path in COMMANDS if path.split() in (arguments[:1], arguments[:2])]
    for path in named or COMMANDS:
        group, _, name = path.rpartition(" ")
        settings, parser = _CONTEXT_SETTINGS.get(group or name), _PARSERS.get(group or name)
        if group not in groups:
            groups[group] = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
            app.add_typer(groups[group], name=group, help=_GROUPS[group], context_settings=settings)
        command_class = _load(parser) if parser else None
        groups[group].command(name, cls=command_class, context_settings=settings)(
            _load(COMMANDS[path])
        )
    return app


def _load(name: str) -> Any:
    return resolve_name(f"{__name__}.{name}")
