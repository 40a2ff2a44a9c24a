"""What the loop remembers. It is saved before each step, so a restart repeats nothing."""

from dataclasses import dataclass, field
from enum import StrEnum

CLUSTER = "cluster"  # the subject of what concerns no one node


class Step(StrEnum):
    TEST = "test"
    REBOOT = "reboot"
    REDEPLOY = "redeploy"
    REPLACE = "replace"
    START = "start"
    FINISH = "finish"
    HAND_OVER = "hand-over"
    PAIR = "pair"
    BORROW = "borrow"
    GIVE_BACK = "give-back"
    CHECK = "check"


LADDER = (Step.TEST, Step.REBOOT, Step.REDEPLOY, Step.REPLACE)


@dataclass(frozen=True)
class Entry:
    """A line of the log."""

    time: float
    subject: str
    message: str


@dataclass
class Case:
    """One VM that is out of service."""

    name: str
    since: float
    cause: str = ""
    host: str = ""  # where its fault has been counted
    rung: int = 0  # the next one of the ladder
    is_new: bool = False  # the loop has added it, and it has not served yet
    was_empty: bool = False  # when it last answered
    silent_since: float | None = None
    setbacks: int = 0  # steps in a row that came to nothing
    problem: str = ""  # the last of those
    not_before: float = 0
    undecided_tests: int = 0
    is_handed_over: bool = False

    def may_come_back(self, now: float, patience: float) -> bool:
        return self.silent_since is not None and now - self.silent_since < patience


@dataclass
class History:
    cases: dict[str, Case] = field(default_factory=dict)  # by VM id
    faults: dict[str, list[float]] = field(default_factory=dict)  # times, by physical host
    repairs: list[tuple[float, str]] = field(default_factory=list)  # times and VM ids, for the caps
    failing: dict[str, float] = field(default_factory=dict)  # since when, by VM id
    bad_new_nodes: int = 0  # in a row
    breaker: str = ""  # why it has tripped
    reset: str | None = None  # the last one that was seen
    replacing: tuple[str, str] | None = None  # the old node's VM id and name
    check_due: dict[str, float] = field(default_factory=dict)  # by VM id
    said: dict[str, str] = field(default_factory=dict)  # by subject, so that a wait is told once
    log: list[Entry] = field(default_factory=list)
