"""What the commands for a running cluster share: finding it, asking, and reporting."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Concatenate, NoReturn

import typer

from ndforge import values
from ndforge.cli import stacks
from ndforge.cli.common import StackOption, confirm, parsed
from ndforge.cli.terminal import say, wants_colour
from ndforge.control.activity import WhenBusy
from ndforge.engine.project import Project, find_root
from ndforge.errors import InputError
from ndforge.naming import Names
from ndforge.operate.session import Session, StackConfig
from ndforge.operate.ssh_config import private_key
from ndforge.words import listed
from ndforge_node.findings import Finding, render_json, render_text, worst

Command = Callable[Concatenate[Session, ...], None]

NodesArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="NODE...", help="Host names, instance ids or addresses.", show_default=False
    ),
]
WaitOption = Annotated[bool, typer.Option("--wait", help="Let running jobs and uploads end first.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Cut off running jobs and uploads.")]

ClusterOption = Annotated[
    str | None, typer.Option("--cluster", help="The cluster's name, in place of a stack.")
]
GroupOption = Annotated[
    str | None, typer.Option("--resource-group", "-g", help="Its group, if not of that name.")
]
_KEY_HELP = "A private key, if ssh does not find it by itself."
_SSH_OPTIONS = {
    "ssh_key": Annotated[
        Path | None,
        typer.Option(envvar="NDFORGE_SSH_KEY", exists=True, dir_okay=False, help=_KEY_HELP),
    ],
    "ssh_user": Annotated[
        str | None, typer.Option(envvar="NDFORGE_SSH_USER", help="If not the admin.")
    ],
}


def optional_nodes(help_text: str) -> Any:
    return typer.Argument(metavar="[NODE...]", help=help_text, show_default=False)


def on_cluster(command: Command) -> Callable[..., None]:
    """Like `on_stack`, for a command that needs no stack."""
    return on_stack(command, cluster_name=ClusterOption, resource_group=GroupOption)


def on_stack(command: Command, **more: Any) -> Callable[..., None]:
    """Turn the first parameter, a Session, into the options that name one."""
    options = {"stack": StackOption, **more, **_SSH_OPTIONS}

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def run(**arguments: Any) -> None:
        where = {name: arguments.pop(name) for name in options}
        with contextlib.closing(open_cluster(**where)) as cluster:
            command(cluster, **arguments)

    _, *own = inspect.signature(command).parameters.values()
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in options.items()
    ]
    run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
    del run.__wrapped__
    return run


def open_cluster(
    stack: str | None = None,
    cluster_name: str | None = None,
    resource_group: str | None = None,
    ssh_key: Path | None = None,
    ssh_user: str | None = None,
) -> Session:
    # These two load the Azure SDK, which `--help` does not need.
    from ndforge.arm.login import AmbientLogin
    from ndforge.operate.fleet import Fleet

    source = None
    if cluster_name is not None and stack is None:
        names = Names(parsed("--cluster", cluster_name, values.cluster_name))
        group = parsed("--resource-group", resource_group or names.cluster, values.resource_group)
    elif cluster_name is None and resource_group is None:
        source = _read_stack(stack)
        names = Names(str(source.spec.name))
        group = source.spec.resource_group or names.resource_group
        named = str(source.config.get("ndforge:sshPublicKey", ""))
        ssh_key = ssh_key or private_key(source.spec.ssh_public_key, named, source.project.root)
    else:
        raise InputError(
            "these options do not name one cluster",
            fix="pass either --stack, or --cluster with --resource-group",
        )
    fleet = Fleet(AmbientLogin(source.config if source else {}), group, names)
    key = ssh_key.absolute() if ssh_key else None
    return Session(names, fleet, f"{group}.{fleet.subscription}", say, source, ssh_user, key)


def _read_stack(stack: str | None) -> StackConfig:
    if stack is None and find_root(Path.cwd()) is None:
        raise InputError(
            f"there is no Pulumi.yaml in {Path.cwd()} or above it",
            fix="go to your project's folder, or pass --cluster and --resource-group",
        )
    project = Project.find(Path.cwd())
    name = project.choose_stack(stack)
    config = stacks.decrypted_config(project, name)
    return StackConfig(project, name, config, stacks.spec_of(project, name, config))


def when_busy(*, wait: bool, force: bool) -> WhenBusy:
    if wait and force:
        raise InputError("--wait and --force contradict each other", fix="pass one of them")
    return "wait" if wait else "force" if force else "refuse"


def agree(plan: Iterable[str], *, yes: bool) -> None:
    """Say what will be done, and ask."""
    for line in plan:
        say(line)
    confirm("Go on?", yes=yes)


def report(findings: Sequence[Finding], as_json: bool, **extra: object) -> NoReturn:
    """Print the findings, and exit with their verdict."""
    if as_json:
        print(render_json(findings, **extra))
    elif findings:
        print(render_text(condensed(findings), colour=wants_colour()))
    raise typer.Exit(worst(findings).exit_code)


def condensed(findings: Sequence[Finding]) -> list[Finding]:
    """Merge the findings that say the same of many nodes, for a terminal."""
    subjects: dict[Finding, list[str]] = {}
    for each in findings:
        alike = replace(each, subject="", message=printable(each.message))
        subjects.setdefault(alike, []).append(each.subject)
    return [replace(alike, subject=listed(names)) for alike, names in subjects.items()]


def printable(text: str) -> str:
    """A job's name or a drain's reason must not steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
