"""`ndforge ssh` and `ndforge ssh-config`"""

import os
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ndforge.cli.operating import on_cluster
from ndforge.control import node_names
from ndforge.control.ports import UnreachableError
from ndforge.errors import InputError
from ndforge.operate import ssh_config, ssh_failures
from ndforge.operate.session import Session
from ndforge.operate.ssh import program

_OURS = ("-s", "--stack", "--cluster", "-g", "--resource-group", "--ssh-key", "--ssh-user")
# A run of ssh's flags that ends in one whose value is the next word.
_TAKES_A_VALUE = re.compile(r"-[46AaCfGgKkMNnqsTtVvXxYy]*[BbcDEeFIiJLlmOoPpQRSWw]")


@dataclass
class SshCommandLine:
    """`[OPTION...] [[USER@]NODE] [OPTION...] [--] [COMMAND...]`, as ssh itself reads it."""

    ours: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    destination: str | None = None
    command: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, words: Sequence[str]) -> "SshCommandLine":
        line, rest = cls(), deque(words)
        while rest and (rest[0].startswith("-") or line.destination is None):
            word = rest.popleft()
            if word == "--":
                break
            if not word.startswith("-"):
                line.destination = word
                continue
            is_ours = word in (*_OURS, "-h") or word.startswith("--")
            kind = line.ours if is_ours else line.options
            kind.append(word)
            if rest and (word in _OURS or _TAKES_A_VALUE.fullmatch(word)):
                kind.append(rest.popleft())
        line.command = list(rest)
        return line


class SshCommand(TyperCommand):
    """Keeps ssh's options and the remote command, such as rsync's, away from our own parser."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [*SshCommandLine.parse(args).ours, "--", *args])


@on_cluster
def ssh(
    cluster: Session,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SSH OPTION...] [NODE] [COMMAND...]", show_default=False),
    ] = None,
) -> None:
    """Log in to the head or a node. It takes ssh's options, so `rsync -e` can use it."""
    line = SshCommandLine.parse(words or [])
    user, at, name = (line.destination or "").rpartition("@")
    machines = node_names.pick(cluster.inventory.machines, [name]) if name else [cluster.head()]
    if len(machines) > 1:
        raise InputError("ssh reaches one machine", fix="`ndforge exec` runs a command on many")
    [machine] = machines
    for hop in filter(None, [cluster.inventory.head, machine]):
        if why := ssh_failures.predict(hop):
            raise UnreachableError(f"cannot reach {hop.name}: {why.problem}", fix=why.fix)
    file = ssh_config.write(cluster.inventory, cluster.access, cluster.folder)
    destination = f"{user}{at}{machine.name}"
    argv = [program(), "-F", str(file), *line.options, "--", destination, *line.command]
    os.execv(argv[0], argv)


@on_cluster
def print_config(cluster: Session) -> None:
    """Print every machine's entry for ssh, scp, rsync and VS Code."""
    cluster.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    print(ssh_config.render(cluster.inventory, cluster.access), end="")
