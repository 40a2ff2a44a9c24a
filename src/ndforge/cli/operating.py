"""What the commands for a running cluster share: finding it, asking, and reporting."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Concatenate, NoReturn

import typer

from ndforge import values
from ndforge.cli import stacks
from ndforge.cli.common import SshKeyOption, SshUserOption, StackOption, confirm, parsed
from ndforge.cli.terminal import say, show, wants_colour
from ndforge.control.activity import WhenBusy
from ndforge.engine.project import Project, find_root
from ndforge.engine.state import Place
from ndforge.errors import InputError
from ndforge.naming import Names
from ndforge.operate.session import Session, StackConfig
from ndforge.spec import NAMESPACE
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


def optional_nodes(help_text: str) -> Any:
    return typer.Argument(metavar="[NODE...]", help=help_text, show_default=False)


def on_cluster(command: Command) -> Callable[..., None]:
    """For a command that works with a stack or without one."""
    return _with_session(command, ClusterOption, GroupOption)


def on_stack(instead: str) -> Callable[[Command], Callable[..., None]]:
    """For a command that edits the stack's config. `instead` is the way for any other program."""
    hidden = (
        Annotated[str | None, typer.Option(*names, hidden=True)]
        for names in (["--cluster"], ["--resource-group", "-g"])
    )
    return lambda command: _with_session(command, *hidden, instead=instead)


def _with_session(
    command: Command, cluster_option: Any, group_option: Any, *, instead: str | None = None
) -> Callable[..., None]:
    """Turn the first parameter, a Session, into the options that name one."""
    options = {
        "stack": StackOption,
        "cluster_name": cluster_option,
        "resource_group": group_option,
        "ssh_key": SshKeyOption,
        "ssh_user": SshUserOption,
    }

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def run(**arguments: Any) -> None:
        where = {name: arguments.pop(name) for name in options}
        if instead and (where["cluster_name"] or not _has_our_keys(where["stack"])):
            raise InputError(
                "this command edits a stack's `ndforge:` keys, and so needs a stack that has them",
                fix=f"if your own program makes the spec, {instead}. Or use `stack_spec()`",
            )
        with open_cluster(**where, changes=getattr(command, "changes", None)) as cluster:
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


def changing(words: str) -> Callable[[Command], Command]:
    """Mark a command that runs under the cluster's lock, and only on its stack's own cluster."""

    def mark(command: Command) -> Command:
        command.changes = f"ndforge {words}"  # type: ignore[attr-defined]
        return command

    return mark


@contextlib.contextmanager
def open_cluster(
    stack: str | None = None,
    cluster_name: str | None = None,
    resource_group: str | None = None,
    ssh_key: Path | None = None,
    ssh_user: str | None = None,
    changes: str | None = None,
) -> Iterator[Session]:
    # These two load the Azure SDK, which `--help` does not need.
    from ndforge.arm.login import AmbientLogin
    from ndforge.operate.fleet import Fleet

    source = None
    if cluster_name is not None and stack is None:
        name = parsed("--cluster", cluster_name, values.cluster_name)
        place = Place(
            name, parsed("--resource-group", resource_group or name, values.resource_group)
        )
    elif cluster_name is None and resource_group is None:
        source = _read_stack(stack)
        place = source.place
    else:
        raise InputError(
            "these options do not name one cluster",
            fix="pass either --stack, or --cluster with --resource-group",
        )
    with contextlib.ExitStack() as held:
        if changes:
            from ndforge.cli.claims import exclusively

            fleet, opened = held.enter_context(exclusively(place, source, changes))
            source = source and replace(source, opened=opened)
        else:
            login = AmbientLogin(source.config if source else {})
            fleet = Fleet(login, place.group, Names(place.cluster))
        yield held.enter_context(contextlib.closing(Session(fleet, say, source, ssh_user, ssh_key)))


def _has_our_keys(stack: str | None) -> bool:
    project = Project.find(Path.cwd())
    keys = project.config(project.choose_stack(stack))
    return any(key.lower().startswith(f"{NAMESPACE}:") for key in keys)


def _read_stack(stack: str | None) -> StackConfig:
    if stack is None and find_root(Path.cwd()) is None:
        raise InputError(
            f"there is no Pulumi.yaml in {Path.cwd()} or above it",
            fix="go to your project's folder, or pass --cluster and --resource-group",
        )
    project = Project.find(Path.cwd())
    name = project.choose_stack(stack)
    if not _has_our_keys(name):
        raise InputError(
            f"the stack {name} has no `ndforge:` keys, which would name its cluster",
            fix="if your own program makes the spec, pass --cluster and --resource-group",
        )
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
        show(render_text(condensed(findings), colour=wants_colour()))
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
