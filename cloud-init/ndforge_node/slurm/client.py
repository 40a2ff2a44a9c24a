"""Slurm's commands and their output, in the forms that are the same from release 22.05 to 25.11.

This is the only place that parses a node's state or the reason of its drain.
"""

from __future__ import annotations

import re
import socket
from dataclasses import dataclass
from enum import Enum

from ndforge_node.host import Host
from ndforge_node.site import CONTROLLER_PORT

# Slurm stores these reasons, and agents of other releases read them, so their forms must stay.
BOOTING = "ndforge: verdict: the gate has not passed yet"
HOLD_PREFIX = "ndforge hold: "
BLAMED, FAILED_TEST, PAUSED = "blamed for a hang", "failed its test", "paused"  # purposes of holds
# Reasons of a pending job that free nodes would not start. Python and grep -E read it alike.
OWN_WAITS = "JobHeld|Dependency|BeginTime|Limit|QOS|Assoc|held"
_AGENTS_REASON = re.compile(r"ndforge: ([\w,-]+): ")
# Slurm's own, if a node was away or our prolog failed. 22.05 keeps none from a registration.
_SLURMS_REASON = re.compile("none|Unknown|Not responding|Node unexpectedly rebooted|Prolog error")

_NODE_COLUMNS = "NodeList:|,StateComplete:|,NodeAddr:|,Gres:|,Reason:"
LIST_NODES = ("sinfo", "--all", "--noheader", "--Node", f"--Format={_NODE_COLUMNS}")
_TIMEOUT_SECONDS = 30
_FETCHED_CONFIG_FILE = "/run/slurm/conf/slurm.conf"
_MINIMAL_CONFIG_FILE = "/run/ndforge/slurm.conf"


class Owner(Enum):
    """Who has drained a node, and so who may resume it."""

    NOBODY = "nobody"
    AGENT = "agent"
    COMMAND = "command"  # an ndforge command holds the node while it works on it
    OPERATOR = "operator"


@dataclass(frozen=True)
class DrainReason:
    text: str
    owner: Owner
    checks: tuple[str, ...] = ()  # the agent's checks that object to the node
    purpose: str | None = None  # what a command holds the node for

    @classmethod
    def parse(cls, text: str) -> DrainReason:
        if match := _AGENTS_REASON.match(text):
            return cls(text, Owner.AGENT, checks=tuple(match[1].split(",")))
        if text.startswith(HOLD_PREFIX):
            # Slurm appends " : Not responding" while a node is away, and leaves it there.
            purpose = text.removeprefix(HOLD_PREFIX).partition(" : ")[0]
            return cls(text, Owner.COMMAND, purpose=purpose)
        return cls(text, Owner.NOBODY if _SLURMS_REASON.fullmatch(text) else Owner.OPERATOR)


@dataclass(frozen=True)
class SlurmNode:
    name: str
    label: str  # the state for people to read, such as idle+drain
    states: frozenset[str]  # the base state and its flags
    address: str
    gres: str
    reason: DrainReason

    @classmethod
    def parse(cls, name: str, state: str, address: str, gres: str, reason: str) -> SlurmNode:
        # The dynamic flags only say how the node registered.
        states = [each for each in state.split("+") if not each.startswith("dynamic")]
        why = DrainReason.parse(reason)
        return cls(name, "+".join(states), frozenset(states), address, gres, why)

    @property
    def is_drained(self) -> bool:
        return "drain" in self.states

    @property
    def is_booting(self) -> bool:
        """Whether it is drained only until its agent has seen the gate pass."""
        return self.is_drained and self.reason.text.startswith(BOOTING)

    @property
    def is_responding(self) -> bool:
        return "not_responding" not in self.states

    @property
    def is_down(self) -> bool:
        return "down" in self.states or not self.is_responding

    @property
    def is_invalid(self) -> bool:
        """Whether the controller has refused the hardware that it registered with."""
        return "invalid_reg" in self.states

    @property
    def is_free(self) -> bool:
        """Whether a new job could have all of it at once."""
        return self.states <= {"idle", "planned", "cloud"}

    @property
    def awaits_ping(self) -> bool:
        """Slurm counts a resumed node as silent until it has answered a ping."""
        return "idle" in self.states and not (self.is_responding or self.is_drained)

    @property
    def why_out(self) -> str:
        """The reason, for people, if it has one and takes no jobs."""
        return "" if self.takes_jobs or self.reason.text == "none" else self.reason.text

    @property
    def owner(self) -> Owner:
        """A reason can outlast its drain, and then it means nothing."""
        return self.reason.owner if self.states & {"down", "drain", "fail"} else Owner.NOBODY

    @property
    def is_kept_out(self) -> bool:
        """Whether a command or an operator has drained it, which the agent must not undo."""
        return self.owner in (Owner.COMMAND, Owner.OPERATOR)

    @property
    def hold(self) -> str | None:
        """What a command holds the node for, if one does."""
        return self.reason.purpose if self.owner is Owner.COMMAND else None

    @property
    def takes_jobs(self) -> bool:
        out = {"drain", "fail", "invalid_reg", "not_responding", "powered_down", "powering_down"}
        return bool(self.states & {"idle", "mixed", "allocated"}) and not self.states & out


@dataclass(frozen=True)
class SlurmJob:
    id: str
    state: str
    reason: str
    started: str
    user: str
    hostlist: str
    comment: str

    @property
    def is_launched(self) -> bool:
        return self.state == "RUNNING" and self.reason != "Prolog"

    @property
    def waits_for_nodes(self) -> bool:
        return self.state == "PENDING" and not re.search(OWN_WAITS, self.reason)


def list_jobs(*, with_comments: bool) -> tuple[str, ...]:
    columns = "%i|%T|%r|%S|%u|%N|" + ("%k" if with_comments else "")
    return ("squeue", "--all", "--noheader", f"--format={columns}")


def parse_nodes(output: str) -> dict[str, SlurmNode]:
    return {row[0]: SlurmNode.parse(*row) for row in _rows(output, columns=5)}


def parse_jobs(output: str) -> list[SlurmJob]:
    return [SlurmJob(*row) for row in _rows(output, columns=7)]


def one_line(reason: str) -> str:
    """scontrol strips double quotes from a reason, and sinfo's rows end at a line break."""
    return " ".join(reason.replace('"', "'").split())[:200].strip()


def _rows(output: str, columns: int) -> list[list[str]]:
    """The last column is free text, which can run over several lines."""
    rows = ([cell.strip() for cell in line.split("|", columns - 1)] for line in output.splitlines())
    return [
        row
        for row in rows
        if len(row) == columns and re.fullmatch(r"[\w.+-]+(\[[\d,:%.-]+]?)?", row[0])
    ]


class Client:
    """Slurm as this node uses it. A call raises ToolError if the controller does not do it."""

    def __init__(self, host: Host, controller: str | None = None) -> None:
        self._host = host
        self._controller = controller
        self.name = socket.gethostname().partition(".")[0]

    def nodes(self, *filters: str) -> dict[str, SlurmNode]:
        return parse_nodes(self.run(*LIST_NODES, *filters))

    def jobs(self) -> list[SlurmJob]:
        """The jobs that hold this node, also while they start or end."""
        return parse_jobs(self.run(*list_jobs(with_comments=True), f"--nodelist={self.name}"))

    def update(self, *settings: str) -> None:
        self.run("scontrol", "update", f"NodeName={self.name}", *settings)

    def run(self, *argv: str) -> str:
        return self._host.run(*argv, timeout=_TIMEOUT_SECONDS, env=self._environment())

    def _environment(self) -> dict[str, str]:
        """Until slurmd has fetched the configuration, the commands get just the controller's place.

        They could fetch it too, but those of release 22.05 cannot then follow its Include line.
        """
        if self._controller is None or self._host.exists(_FETCHED_CONFIG_FILE):
            return {}
        place = f"SlurmctldHost={self._controller}\nSlurmctldPort={CONTROLLER_PORT}\n"
        self._host.save(_MINIMAL_CONFIG_FILE, f"ClusterName=joining\n{place}")
        return {"SLURM_CONF": _MINIMAL_CONFIG_FILE}
