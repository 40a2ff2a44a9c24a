"""What a machine answered, or why it did not and what to do about that."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ndforge.control.inventory import Head, Machine
from ndforge.operate import ssh_config

BEHIND_THE_HEAD = "the head cannot be reached"
NEEDS_SUDO = "pass --ssh-user with the admin, or with a user who has `sudo: true`"

_KEY_CHANGED = "its host key has changed"
_DENIED = "Permission denied"


@dataclass(frozen=True)
class Reply:
    code: int | None  # None if the script did not run, or did not end
    output: bytes = b""
    complaint: str = ""
    fix: str = ""

    @property
    def reached(self) -> bool:
        return self.code is not None

    @property
    def ok(self) -> bool:
        return self.code == 0

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")

    @property
    def problem(self) -> str:
        """In a line."""
        lines = self.complaint.strip().splitlines()
        return "" if self.ok else lines[-1] if lines else f"exit status {self.code}"

    @property
    def is_impostor(self) -> bool:
        return not self.reached and self.complaint.endswith(_KEY_CHANGED)

    @property
    def is_turned_away(self) -> bool:
        """The machine is there, and the keys are wrong."""
        return self.is_impostor or (not self.reached and _DENIED in self.complaint)


def refusal(machine: Machine, said: str, known_hosts: Path, output: bytes = b"") -> Reply:
    """From what ssh said when it failed by itself."""
    if "Host key verification failed" in said:
        alias = ssh_config.host_key_alias(machine)
        forget = shlex.join(["ssh-keygen", "-R", alias, "-f", str(known_hosts)])
        return Reply(None, output, _KEY_CHANGED, f"if you know why, run: {forget}")
    lines = [line.strip().removeprefix("ssh: ") for line in said.splitlines() if line.strip()]
    if denied := [line for line in lines if _DENIED in line]:
        fix = "pass --ssh-key or --ssh-user; a key with a passphrase needs `ssh-add` first"
        return Reply(None, output, denied[0], fix)
    fix = "check that ndforge:sshFrom lists your address, or that your VPN is up"
    # The lines that follow the first only echo it, from the other end of the tunnel.
    cause = lines[0] if lines else "no SSH connection"
    return Reply(None, output, cause, fix if isinstance(machine, Head) else "")


def absence(machine: Machine) -> Reply | None:
    why = ssh_config.why_unreachable(machine)
    return Reply(None, b"", why.cause, why.fix) if why else None


def cut_off(machines: Iterable[Machine], head: Reply) -> dict[str, Reply]:
    """Each machine's reply, given the head's refusal."""
    behind = Reply(None, b"", BEHIND_THE_HEAD, head.fix)
    return {m.name: head if isinstance(m, Head) else absence(m) or behind for m in machines}
