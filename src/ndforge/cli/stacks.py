"""Open the stack that a command names, settling the backend and passphrase on the way."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from ndforge.cli.common import confirm
from ndforge.cli.spinner import paused
from ndforge.cli.terminal import say
from ndforge.engine import backend
from ndforge.engine.project import Project, is_secret, short_name
from ndforge.errors import InputError
from ndforge.machine import payload
from ndforge.spec import NAMESPACE, ClusterSpec, aks_from_config, from_config, is_aks
from ndforge.spec.aks import AksSpec

if TYPE_CHECKING:
    from ndforge.engine.stack import Stack


def spec_of(project: Project, stack: str, config: Mapping[str, Any]) -> ClusterSpec:
    spec = from_config(config, project=project.name, stack=short_name(stack), base=project.root)
    payload.check(spec)
    return spec


def aks_spec_of(project: Project, stack: str, config: Mapping[str, Any]) -> AksSpec:
    return aks_from_config(config, project=project.name, stack=short_name(stack))


def open_aks(stack: str | None) -> AksSpec:
    """The pools of the stack that a command names, in the project around the current folder."""
    project = Project.find(Path.cwd())
    name = project.choose_stack(stack)
    return aks_spec_of(project, name, decrypted_config(project, name))


def check_config(project: Project, stack: str) -> None:
    """Refuse bad config at once, before Pulumi starts or a stack is created."""
    text_maps = ("tags", "environment", "slurmConf")
    project.refuse_mangled_values(stack, [f"{NAMESPACE}:{key}" for key in text_maps])
    config = project.config(stack)
    ours = [value for key, value in config.items() if key.startswith(f"{NAMESPACE}:")]
    if ours and not is_secret(ours) and "environment" not in project.stack_settings(stack):
        (aks_spec_of if is_aks(config) else spec_of)(project, stack, config)


def plain_config(project: Project, stack: str) -> dict[str, Any]:
    return {key: value for key, value in project.config(stack).items() if not is_secret(value)}


def decrypted_config(project: Project, stack: str, opened: "Stack | None" = None) -> dict[str, Any]:
    """Pulumi is started only if a value that ndforge reads is a secret."""
    config = project.config(stack)
    read = [v for key, v in config.items() if key.startswith((f"{NAMESPACE}:", "azure-native:"))]
    if not is_secret(read):
        return config
    return config | (opened or open_stack(project, stack, create=False)).config()


def open_stack(project: Project, name: str, *, create: bool, yes: bool = False) -> "Stack":
    from ndforge.engine.stack import Stack

    return Stack(project, name, _environment(project, name, create=create, yes=yes), create=create)


def _environment(project: Project, stack: str, *, create: bool, yes: bool) -> dict[str, str]:
    local = backend.LocalBackend.of_user()
    chosen = backend.chosen_backend(project)
    # A stack that lives here stays here, even after a later `pulumi login`.
    if not chosen and local.holds(project, stack):
        return _announced(local)
    if url := chosen or backend.logged_in_backend():
        if backend.has_passphrase() or not backend.needs_passphrase(url, project, stack):
            return {}
        return {"PULUMI_CONFIG_PASSPHRASE": _ask_passphrase(stack)}
    if not create and local.state.exists():
        return _announced(local)
    if not create:
        raise InputError(
            f"there is no Pulumi login, and no local state for the stack {stack}",
            fix="if it was deployed, `pulumi login` to the backend that was used then",
        )
    say("You are not logged in to Pulumi. For a team, `pulumi login` to a shared backend instead.")
    confirm(f"Keep this stack's state in {local.state}?", yes=yes)
    return _announced(local)


def _announced(local: backend.LocalBackend) -> dict[str, str]:
    variables = local.environment()
    say(f"State and passphrase live in {local.folder}; back it up. For plain `pulumi`, set:")
    for name, value in variables.items():
        say(f"  export {name}={shlex.quote(value)}")
    return variables


def _ask_passphrase(stack: str) -> str:
    if not sys.stdin.isatty():
        raise InputError(
            f"the stack {stack} needs a passphrase",
            fix="set PULUMI_CONFIG_PASSPHRASE or PULUMI_CONFIG_PASSPHRASE_FILE",
        )
    with paused():
        return str(typer.prompt(f"Passphrase of the stack {stack}", hide_input=True, err=True))
