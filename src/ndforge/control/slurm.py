"""Slurm's controller, through its own commands on the head. The agent's client parses them."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ndforge.control import node_names
from ndforge.control.ports import Answer, Cause, Failure, Order, Request, UnreachableError
from ndforge_node.slurm import client
from ndforge_node.slurm.client import SlurmJob, SlurmNode


class ListNodes(Request[dict[str, SlurmNode]]):
    script = shlex.join(client.LIST_NODES)

    def parse(self, output: bytes) -> dict[str, SlurmNode]:
        return client.parse_nodes(output.decode(errors="replace"))


class ListJobs(Request[list[SlurmJob]]):
    # Any user can write a comment that looks like another row.
    script = shlex.join(client.list_jobs(with_comments=False))

    def parse(self, output: bytes) -> list[SlurmJob]:
        return client.parse_jobs(output.decode(errors="replace"))


@dataclass(frozen=True)
class SetState(Order):
    names: Sequence[str]
    state: Literal["DRAIN", "DOWN"]
    reason: str

    @property
    def script(self) -> str:
        return _scontrol("update", self.names, f"State={self.state}", f"Reason={self.reason}")


@dataclass(frozen=True)
class CreateNodes(Order):
    names: Sequence[str]

    @property
    def script(self) -> str:
        return _scontrol("create", self.names, "State=FUTURE")


@dataclass(frozen=True)
class DeleteNodes(Order):
    names: Sequence[str]

    @property
    def script(self) -> str:
        return _scontrol("delete", self.names)


@dataclass(frozen=True)
class RequeueJob(Order):
    id: str

    @property
    def script(self) -> str:
        # An interactive job cannot be requeued, and ends with its node.
        return f"scontrol requeue {shlex.quote(self.id)} || true"


def _scontrol(verb: str, names: Sequence[str], *settings: str) -> str:
    return shlex.join(["scontrol", verb, f"NodeName={','.join(names)}", *settings])


class Slurm:
    """Each call raises UnreachableError if the head or the controller does not do it."""

    def __init__(self, ask_head: Callable[[Request[Any]], Any]) -> None:
        self._ask_head = ask_head

    def ask(self, request: Request[Answer]) -> Answer:
        answer: Answer | Failure = self._ask_head(request)
        if isinstance(answer, Failure):
            logged_in = answer.cause in (Cause.NO_SUDO, Cause.SCRIPT_FAILED, Cause.UNREADABLE)
            what = "Slurm gave an error" if logged_in else "the head cannot be reached"
            fix = answer.fix or "see `ndforge ssh head journalctl -u slurmctld`"
            raise UnreachableError(f"{what}: {answer.problem}", fix=fix)
        return answer

    def nodes(self) -> dict[str, SlurmNode]:
        return self.ask(ListNodes())

    def jobs_by_node(self) -> dict[str, list[SlurmJob]]:
        """The jobs that hold each busy node, also while they start or end."""
        jobs = defaultdict(list)
        for job in self.ask(ListJobs()):
            for name in node_names.expand(job.hostlist):
                jobs[name].append(job)
        return dict(jobs)

    def drain(self, names: Collection[str], reason: str) -> None:
        if names:
            self.ask(SetState(list(names), "DRAIN", client.one_line(reason)))

    def drain_in_advance(self, names: Collection[str], reason: str) -> None:
        """Drain nodes that may not have registered yet. Each keeps the reason when it does."""
        if new := sorted(set(names) - self.nodes().keys()):
            self.ask(CreateNodes(new))
            self.ask(SetState(new, "DOWN", client.one_line(reason)))
        self.drain(names, reason)

    def set_down(self, names: Collection[str]) -> None:
        """End what runs on these nodes without waiting for them. Each keeps its reason."""
        for name, node in self.nodes().items():
            if name in names:
                self.ask(SetState([name], "DOWN", node.reason.text))

    def forget(self, names: Collection[str]) -> None:
        """Delete the records of machines that are gone. A name without a record is no error."""
        if known := sorted(self.nodes().keys() & names):
            self.ask(SetState(known, "DOWN", "deleted"))
            self.ask(DeleteNodes(known))
