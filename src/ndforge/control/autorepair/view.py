"""What the loop sees when it looks at the cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from ndforge_node.findings import Finding

Mode = Literal["reboot", "replace"]
State = Literal["running", "paused", "dry-run"]


@dataclass(frozen=True)
class Orders:
    """What operators have told the loop."""

    state: State = "running"
    by: str = ""
    reset: str = ""  # differs after each `ndforge repair reset`


class Condition(Enum):
    IDLE = auto()
    WORKING = auto()
    FAULTY = auto()  # drained, and its gate asks for a repair
    FAILED = auto()  # held, as it has failed a test
    SILENT = auto()  # it runs, and answers neither Slurm nor SSH
    OFF = auto()  # evicted, or a redeploy has found it no hardware
    UNTESTED = auto()  # held until it has been tested with a neighbour
    MID_STEP = auto()  # held for a reboot, a redeploy or a start
    LENT = auto()  # healthy, and drained to be that neighbour
    NOT_OURS = auto()  # booting, under maintenance, or kept out by a person or a command

    @property
    def is_serving(self) -> bool:
        return self in (Condition.IDLE, Condition.WORKING)

    @property
    def is_broken(self) -> bool:
        return self in (Condition.FAULTY, Condition.FAILED, Condition.SILENT)


@dataclass(frozen=True)
class Seen:
    name: str
    vm_id: str
    condition: Condition
    host: str = ""  # the physical one, if the node has told us
    faults: Sequence[Finding] = ()  # of its gate; the cap on drains may leave such a node serving
    occupied: str = ""  # a job, an upload or an unsent save, in words
    reason: str = ""  # Slurm's


@dataclass(frozen=True)
class View:
    time: float
    mode: Mode
    nodes: Sequence[Seen]
    orders: Orders = Orders()
    jobs_wait: bool = False
    is_replacing: bool = False  # Azure has the note of an unfinished replacement of ours
    taken: str = ""  # why the cluster is someone else's for now

    def of(self, *conditions: Condition) -> list[Seen]:
        return [node for node in self.nodes if node.condition in conditions]
