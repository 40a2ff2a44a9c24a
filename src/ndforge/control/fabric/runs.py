"""One all-reduce over some nodes, read from what it printed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ndforge.catalogue import Size
from ndforge.control.fabric.stages import Group
from ndforge.diagnose.expectations import Expectations
from ndforge.diagnose.readers.nccl_log import NcclLog
from ndforge.diagnose.readers.nccl_tests import NcclTests
from ndforge.diagnose.report import printable
from ndforge_node.findings import Finding, Status

TIMED_OUT = "it did not end within"  # the launchers print this

_LONGEST_LINE = 2000
_COMPLAINT = re.compile(r"error|denied|refused|no such|not found|unable|cannot|fail", re.IGNORECASE)


@dataclass(frozen=True)
class Run:
    nodes: Group
    round: int
    curve: Mapping[int, float] = field(default_factory=dict)  # GB/s of bus bandwidth, by bytes
    error: str = ""  # why there is no curve
    wrong: bool = False
    notes: Sequence[Finding] = ()  # what NCCL's log holds against a node, such as its use of TCP
    log: str = ""  # where its output is kept, if it is

    @property
    def gbs(self) -> float | None:
        return self.curve[max(self.curve)] if self.curve else None

    @property
    def faults(self) -> list[Finding]:
        return [note for note in self.notes if note.status is Status.FAIL]

    @property
    def is_sound(self) -> bool:
        """Whether nothing but its speed is left to judge."""
        return bool(self.curve) and not (self.wrong or self.faults)


def read(output: str, nodes: Group, round_: int, size: Size) -> Run:
    lines = [line[:_LONGEST_LINE] for line in output.splitlines() if line.strip()]
    log, tests = NcclLog(), NcclTests()
    for line in lines:
        log.read(line)
        tests.read(line, rank="")
    # Two nodes at least, as a node that finds no InfiniBand is at fault also when it runs alone.
    found = list(log.judge(Expectations(size, max(2, len(nodes))), beside_table=True))
    fatal = next((f.message for f in found if (f.id, f.status) == ("nccl-error", Status.FAIL)), "")
    run = Run(nodes, round_, notes=_notes(found, nodes, size))
    if defect := _defect(tests, nodes, size):
        late = next((line for line in lines if line.startswith(TIMED_OUT)), "")
        said = next((line for line in lines if _is_complaint(line)), "")
        cause = fatal or tests.failure or late or ("" if tests.tables else said) or defect
        return replace(run, error=printable(cause))
    [table] = tests.tables
    curve = {size: row.busbw for size, row in sorted(table.rows.items())}
    return replace(run, curve=curve, wrong=table.wrong)


def _defect(tests: NcclTests, nodes: Group, size: Size) -> str:
    if not any(table.rows for table in tests.tables):
        return "it printed no result row"
    if len(tests.tables) > 1:
        return "each rank ran by itself, so MPI did not join them"
    [table] = tests.tables
    ranks, hosts = len(table.hosts), len(set(table.hosts.values()))
    if (ranks, hosts) != (len(nodes) * size.gpus, len(nodes)):
        return table.defect or f"{ranks} GPUs took part, and not {len(nodes) * size.gpus}"
    return table.defect


def _is_complaint(line: str) -> bool:
    return "NCCL INFO" not in line and bool(_COMPLAINT.search(line))


def _notes(found: Sequence[Finding], nodes: Group, size: Size) -> list[Finding]:
    names = {name.lower(): name for name in nodes}
    notes = []
    for each in found:
        if each.id == "nccl-error":
            each = replace(each, status=Status.WARN)  # by itself it says nothing of the hardware
        elif not size.rdma or (len(nodes) == 1 and each.id != "nccl-network"):
            continue
        if each.status is not Status.PASS and (name := names.get(each.subject.lower())):
            notes.append(replace(each, subject=name, message=printable(each.message)))
    return notes
