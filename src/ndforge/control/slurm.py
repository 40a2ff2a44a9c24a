"""Slurm's controller, through its own commands on the head."""

import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from ndforge.control import node_names
from ndforge.control.errors import UnreachableError
from ndforge.control.inventory import Head
from ndforge.operate.ssh import Ssh
from ndforge_node.host import Host
from ndforge_node.slurm.client import Client
from ndforge_node.slurm.client import Node as Record

__all__ = ["Job", "Record", "Slurm"]

_SECONDS = 45
_READERS = ("sinfo", "squeue")


@dataclass(frozen=True)
class Job:
    id: str
    user: str
    nodes: frozenset[str]


class _OnTheHead(Host):
    """So that the agent's client reads Slurm for us too."""

    def __init__(self, slurm: "Slurm") -> None:
        self._slurm = slurm

    def run(self, *argv: str, timeout: float, env: Mapping[str, str] | None = None) -> str:
        return self._slurm.run(*argv)


class Slurm:
    """Each call raises an UnreachableError if the head or the controller does not do it."""

    def __init__(self, ssh: Ssh, head: Callable[[], Head]) -> None:
        self._ssh = ssh
        self._head = head

    def nodes(self) -> dict[str, Record]:
        return Client(_OnTheHead(self)).nodes()

    def jobs(self) -> list[Job]:
        """Those that hold nodes, also while they start or end."""
        lines = self.run("squeue", "--all", "--noheader", "--format=%i|%u|%N").splitlines()
        rows = (line.strip().split("|") for line in lines if line.count("|") == 2)
        return [Job(id_, user, frozenset(node_names.expand(on))) for id_, user, on in rows if on]

    def drain(self, names: Collection[str], reason: str) -> None:
        self._update(names, "State=DRAIN", f"Reason={_one_line(reason)}")

    def requeue(self, job: Job) -> None:
        """An interactive job cannot be requeued, and ends with its node."""
        script = f"scontrol requeue {shlex.quote(job.id)} || true"
        self.run("sh", "-c", script)

    def set_down(self, names: Collection[str]) -> None:
        """End what runs there without waiting for the node. It keeps its reason."""
        for name, record in self.nodes().items():
            if name in names:
                self._update([name], "State=DOWN", f"Reason={record.reason}")

    def forget(self, names: Collection[str]) -> None:
        """Delete the records of machines that are gone. One that has none is no error."""
        if known := sorted(self.nodes().keys() & names):
            self._update(known, "State=DOWN", "Reason=deleted")
            self.run("scontrol", "delete", f"NodeName={','.join(known)}")

    def expect(self, name: str, reason: str) -> None:
        self.expect_all([name], reason)

    def expect_all(self, names: Collection[str], reason: str) -> None:
        """Drain nodes, also before they have registered: each keeps the reason that it finds."""
        if new := sorted(set(names) - self.nodes().keys()):
            self.run("scontrol", "create", f"NodeName={','.join(new)}", "State=FUTURE")
            self._update(new, "State=DOWN", f"Reason={_one_line(reason)}")
        self.drain(names, reason)

    def run(self, *argv: str) -> str:
        root = argv[0] not in _READERS
        reply = self._ssh.run(self._head(), shlex.join(argv), seconds=_SECONDS, root=root)
        if not reply.ok:
            cause = f"{argv[0]} failed" if reply.reached else "the head cannot be reached"
            fix = reply.fix or "see `ndforge ssh head journalctl -u slurmctld`"
            raise UnreachableError(f"{cause}: {reply.problem}", fix=fix)
        return reply.text

    def _update(self, names: Collection[str], *settings: str) -> None:
        if names:
            self.run("scontrol", "update", f"NodeName={','.join(names)}", *settings)


def _one_line(reason: str) -> str:
    """scontrol strips double quotes, and sinfo's rows end at a line break."""
    return " ".join(reason.replace('"', "'").split())[:200]
