"""What a check is, and what the gate gives it to work with."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ndforge_node.checks import pci
from ndforge_node.checks.outcomes import failed, unknown
from ndforge_node.events import Schedule
from ndforge_node.findings import Action, Finding
from ndforge_node.host import Host
from ndforge_node.rules import Rules
from ndforge_node.settings import Expected

log = logging.getLogger(__name__)

T = TypeVar("T")

# Readings of this boot, oldest first: {"uptime": seconds, "ports": {name: {counter: value}}}.
CounterHistory = Sequence[Mapping[str, Any]]

GRACE_SECONDS = 3  # how long a probe may outlast its tool's own timeout


@dataclass(frozen=True)
class Check(Generic[T]):
    """`gather` reads the node through its host. `judge` does no I/O."""

    subject: str  # named in the finding if `gather` hangs or raises
    gather: Callable[[Inspection], T]
    judge: Callable[[T, Inspection], list[Finding]]


@dataclass(frozen=True)
class Memory:
    """What the node's other services, and earlier runs, have left for the gate."""

    schedule: Schedule | None = None
    counters: CounterHistory = ()
    scratch_declined: str | None = None


class Inspection:
    """One run of the gate, shared by all its checks."""

    def __init__(self, host: Host, expected: Expected, rules: Rules, memory: Memory) -> None:
        self.host = host
        self.expected = expected
        self.rules = rules
        self.memory = memory
        self.deadline = time.monotonic() + rules.tool_timeout_seconds + GRACE_SECONDS
        self.bus = self.start("PCI bus", lambda: pci.gather(host))

    def start(self, subject: str, read: Callable[[], T]) -> Probe[T]:
        """Begin a read in the background, for a check that has several slow ones."""
        return Probe(subject, read, self.deadline)


class ProbeError(Exception):
    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.subject)
        self.finding = finding


class Probe(Generic[T]):
    """A read on a daemon thread, since even sysfs can block for ever on a sick device."""

    def __init__(self, subject: str, read: Callable[[], T], deadline: float) -> None:
        self._subject = subject
        self._deadline = deadline
        self._future: futures.Future[T] = futures.Future()
        threading.Thread(target=self._run, args=(read,), daemon=True).start()

    def result(self) -> T:
        """Raises ProbeError if the read has raised, or is not done by the deadline."""
        try:
            return self._future.result(max(0.0, self._deadline - time.monotonic()))
        except futures.TimeoutError:
            message = "reading it hangs"
            finding = failed("probe", self._subject, message, Action.REBOOT, no_answer="hung")
            raise ProbeError(finding) from None

    def _run(self, read: Callable[[], T]) -> None:
        try:
            self._future.set_result(read())
        except ProbeError as error:
            self._future.set_exception(error)
        except Exception:
            log.exception("reading %s raised an error", self._subject)
            message, fix = "reading it raised an error", "see the gate's log"
            finding = unknown("probe", self._subject, message, fix, no_answer="error")
            self._future.set_exception(ProbeError(finding))
