"""The `ndforge` command.

Only the module of the command that runs is imported. A command in turn imports Pulumi and the
Azure SDK inside its function, so that `--help` needs neither.
"""

import inspect
import sys
from collections.abc import Sequence
from io import TextIOWrapper
from pkgutil import resolve_name
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from ndforge.cli.spinner import spinning
from ndforge.cli.terminal import say
from ndforge.errors import ArgumentError, NdforgeError

# Under the help's headings: each command, and its function in this package.
SECTIONS = {
    "Before you deploy": {
        "sizes": "sizes:sizes",
        "plan serve": "plan.serve:serve",
        "plan train": "plan.train:train",
        "plan checkpoint": "plan.checkpoint:checkpoint",
        "plan nic": "plan.nic:nic",
        "plan fabric": "plan.fabric:fabric",
        "plan mig": "plan.mig:mig",
        "plan cost": "plan.cost:cost",
        "init": "init:init",
        "preflight": "preflight:preflight",
        "rehearse": "rehearse:rehearse",
        "smoke-test": "smoke_test:smoke_test",
    },
    "Deploy and change a cluster": {
        "preview": "deploy:preview",
        "up": "deploy:up",
        "resize": "sizing:resize",
        "pause": "sizing:pause",
        "resume": "sizing:resume",
        "image upgrade": "image:upgrade",
        "destroy": "destroy:destroy",
    },
    "Work on it": {
        "ssh": "ssh:ssh",
        "ssh-config": "ssh:print_config",
        "exec": "fan_out:execute",
        "hostfile": "fan_out:hostfile",
        "jobs refresh": "init:refresh_jobs",
        "data put": "data:put",
        "data get": "data:get",
        "data ls": "data:ls",
        "checkpoint ls": "data:list_checkpoints",
        "checkpoint get": "data:get_checkpoint",
    },
    "Watch and repair it": {
        "status": "status:status",
        "report": "usage:report",
        "dashboard": "usage:dashboard",
        "grafana": "usage:grafana",
        "verify": "verify:verify",
        "diagnose": "diagnose:diagnose",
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
    },
    "Kubernetes and other programs": {
        "aks manifests": "aks_manifests:manifests",
        "aks migrate": "aks_migrate:migrate",
        "policy export": "init:export_policy",
    },
}
COMMANDS = {path: name for section in SECTIONS.values() for path, name in section.items()}
_GROUPS = {
    "plan": "Size a cluster before you rent it, offline.",
    "node": "Look into, update and repair nodes.",
    "repair": "Follow and steer the repair loop.",
    "data": "Copy datasets to the storage and back.",
    "checkpoint": "Fetch what runs have saved.",
    "jobs": "Refresh the project's batch script.",
    "image": "Upgrade the nodes' image.",
    "aks": "Set up and move GPU pools on AKS.",
    "policy": "Export the policy pack.",
}
# Commands and groups that parse their arguments in a way of their own.
_PARSERS = {"ssh": "ssh:SshCommand", "plan": "plan.common:PlannerCommand"}
_CONTEXT_SETTINGS = {"rehearse": {"allow_interspersed_args": False}}
# These hand the terminal over, or show progress of their own.
_NO_SPINNER = ("rehearse", "dashboard", "data put", "data get", "checkpoint get")


class _Spinning(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        with spinning(ctx.command_path):
            return super().invoke(ctx)


class _Listing(TyperGroup):
    """Lists commands under their headings, and wraps a summary where typer would cut it."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        top = {title: [path.split()[0] for path in paths] for title, paths in SECTIONS.items()}
        sections = {"Commands": list(self.commands)} if ctx.parent else top
        width = max(map(len, self.commands))
        for title, names in sections.items():
            rows = [
                (name.ljust(width), _summary(self.commands[name].help or ""))
                for name in dict.fromkeys(names)
            ]
            with formatter.section(title):
                formatter.write_dl(rows)


def _summary(help_text: str) -> str:
    return " ".join(inspect.cleandoc(help_text).partition("\n\n")[0].split())


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # names from logs and Slurm may not fit its encoding
        sys.stdout.reconfigure(errors="replace")
    # A bare `plan` lists the planners and exits 0, where typer would report a usage error.
    arguments = ["plan", "--help"] if sys.argv[1:] == ["plan"] else sys.argv[1:]
    try:
        application(arguments)(arguments, prog_name="ndforge")
    except NdforgeError as error:
        shown = error.as_flag() if isinstance(error, ArgumentError) else error
        say("\n".join([f"error: {shown}", *getattr(error, "__notes__", ())]))
        sys.exit(shown.exit_code)


def application(arguments: Sequence[str] = ()) -> typer.Typer:
    """Register the command that `arguments` name, or all of them for a listing or a typo."""
    named = [path for path in COMMANDS if path.split() in (arguments[:1], arguments[:2])]
    style: dict[str, Any] = {"cls": _Listing, "no_args_is_help": True, "rich_markup_mode": None}
    app = typer.Typer(
        help="Azure ND-series GPU training clusters.",
        callback=_options,
        context_settings={"help_option_names": ["-h", "--help"]},
        add_completion=not named,
        pretty_exceptions_enable=False,
        **style,
    )
    groups = {"": app}
    for path in named or COMMANDS:
        group, _, name = path.rpartition(" ")
        if group not in groups:
            groups[group] = typer.Typer(**style)
            app.add_typer(groups[group], name=group, help=_GROUPS[group])
        parser = _PARSERS.get(group or name)
        kind = _load(parser) if parser else None if path in _NO_SPINNER else _Spinning
        register = groups[group].command(
            name, cls=kind, context_settings=_CONTEXT_SETTINGS.get(path)
        )
        register(_load(COMMANDS[path]))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"ndforge {version('ndforge')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Those that come before any command."""


def _load(name: str) -> Any:
    return resolve_name(f"{__name__}.{name}")
