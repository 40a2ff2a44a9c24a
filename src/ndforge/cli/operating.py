"""What the commands for a running cluster share: finding it, asking, and reporting."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Concatenate, NoReturn

import typer

from ndforge.cli.common import StackOption, confirm
from ndforge.cli.terminal import say, wants_colour
from ndforge.errors import InputError
from ndforge_node.findings import Finding, render_json, render_text, worst

if TYPE_CHECKING:
    from ndforge.control.activity import WhenBusy
    from ndforge.operate.session import Session, StackConfig

Command = Callable[Concatenate["Session", ...], None]

NodesArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="NODE...", help="Host names, instance ids or addresses.", show_default=False
    ),
]
WaitOption = Annotated[bool, typer.Option("--wait", help="Let running jobs and uploads end first.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Cut off running jobs and uploads.")]

_CLUSTER_OPTIONS: dict[str, Any] = {
    "stack": StackOption,
    "cluster_name": Annotated[
        str | None, typer.Option("--cluster", help="The cluster's name, in place of a stack.")
    ],
    "resource_group": Annotated[
        str | None, typer.Option("--resource-group", "-g", help="Its group, if not of that name.")
    ],
    "ssh_key": Annotated[
        Path | None,
        typer.Option(
            envvar="NDFORGE_SSH_KEY",
            exists=True,
            dir_okay=False,
            help="A private key, if ssh does not find it by itself.",
        ),
    ],
    "ssh_user": Annotated[
        str | None, typer.Option(envvar="NDFORGE_SSH_USER", help="If not the admin.")
    ],
}
_WITHOUT_A_STACK = ("cluster_name", "resource_group")


def on_cluster(command: Command) -> Callable[..., None]:
    """Turn the first parameter, a Session, into the options that name one."""
    return _with_options(command, _CLUSTER_OPTIONS)


def on_stack(command: Command) -> Callable[..., None]:
    """Like `on_cluster`, for a command that edits the stack's config."""
    options = {
        name: kind for name, kind in _CLUSTER_OPTIONS.items() if name not in _WITHOUT_A_STACK
    }
    return _with_options(command, options)


def _with_options(command: Command, options: Mapping[str, Any]) -> Callable[..., None]:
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
) -> "Session":
    from ndforge import values
    from ndforge.arm.login import AmbientLogin
    from ndforge.cli.common import parsed
    from ndforge.naming import Names
    from ndforge.operate.fleet import Fleet
    from ndforge.operate.session import Session
    from ndforge.operate.ssh_config import private_key

    config: Mapping[str, Any] = {}
    source = None
    if cluster_name is not None and stack is None:
        names = Names(parsed("--cluster", cluster_name, values.cluster_name))
        group = parsed("--resource-group", resource_group or names.cluster, values.resource_group)
    elif cluster_name is None and resource_group is None:
        source, config = _read_stack(stack)
        names = Names(str(source.spec.name))
        group = source.spec.resource_group or names.resource_group
        named = str(config.get("ndforge:sshPublicKey", ""))
        ssh_key = ssh_key or private_key(source.spec.ssh_public_key, named, source.project.root)
    else:
        raise InputError(
            "these options do not name one cluster",
            fix="pass either --stack, or --cluster with --resource-group",
        )
    fleet = Fleet(AmbientLogin(config), group, names)
    key = ssh_key.absolute() if ssh_key else None
    return Session(names, group, fleet, say=say, stack=source, ssh_user=ssh_user, ssh_key=key)


def _read_stack(stack: str | None) -> tuple["StackConfig", Mapping[str, Any]]:
    from ndforge.cli.stacks import decrypted_config, spec_of
    from ndforge.engine.project import Project, find_root
    from ndforge.operate.session import StackConfig

    if stack is None and find_root(Path.cwd()) is None:
        raise InputError(
            f"there is no Pulumi.yaml in {Path.cwd()} or above it",
            fix="go to your project's folder, or pass --cluster and --resource-group",
        )
    project = Project.find(Path.cwd())
    name = project.choose_stack(stack)
    config = decrypted_config(project, name)
    return StackConfig(project, name, spec_of(project, name, config)), config


def when_busy(*, wait: bool, force: bool) -> "WhenBusy":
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
    from ndforge.words import listed

    subjects: dict[Finding, list[str]] = {}
    for each in findings:
        alike = replace(each, subject="", message=printable(each.message))
        subjects.setdefault(alike, []).append(each.subject)
    return [replace(alike, subject=listed(names)) for alike, names in subjects.items()]


def printable(text: str) -> str:
    """A job's name or a drain's reason must not steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
