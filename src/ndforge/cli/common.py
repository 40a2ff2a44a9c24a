"""Options and questions that the commands share."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from ndforge.cli.spinner import paused
from ndforge.cli.terminal import fitted
from ndforge.errors import InputError, NdforgeError

T = TypeVar("T")

StackOption = Annotated[
    str | None, typer.Option("--stack", "-s", help="The stack; needed if there are several.")
]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
_KEY_HELP = "A private key, if ssh does not find it by itself."
SshKeyOption = Annotated[
    Path | None, typer.Option(envvar="NDFORGE_SSH_KEY", exists=True, dir_okay=False, help=_KEY_HELP)
]
SshUserOption = Annotated[
    str | None, typer.Option(envvar="NDFORGE_SSH_USER", help="If not the admin.")
]


def parsed(flag: str, given: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(given)
    except InputError as error:
        raise InputError(f"{flag} is {given}: {error.cause}", fix=error.fix) from None


def require_someone_to_ask(yes: bool) -> None:
    if not yes and not sys.stdin.isatty():
        raise InputError("there is no terminal to ask for confirmation", fix="pass --yes")


def confirm(question: str, *, yes: bool) -> None:
    require_someone_to_ask(yes)
    with paused():
        if not yes and not typer.confirm(fitted(question, sys.stderr), err=True):
            raise NdforgeError("cancelled; nothing was changed")
