"""The kinds that can be of any length: kernel logs, NCCL logs and nccl-tests tables."""

import re
from collections import deque
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile
from typing import IO

from ndforge.diagnose.expectations import Expectations
from ndforge.diagnose.readers.nccl_log import NcclLog
from ndforge.diagnose.readers.nccl_tests import NcclTests
from ndforge.diagnose.report import Diagnosis, cut_off
from ndforge.diagnose.stream import lines_holding, unlabel
from ndforge_node.checks import kernel_log
from ndforge_node.findings import Finding, Status, worst
from ndforge_node.rules import Rules

_LONGEST_LINE = 2000
_SAMPLE_CHARACTERS = 16_384
_SPOOL_BYTES = 256 * 1024
_NCCL_KEYWORDS = ("NCCL ", "out-of-place")
# Programs stamp their logs as `dmesg -T` does too, so that form needs a kernel's words.
_SUBSYSTEM = r"(?:pci|usb|eth\d|mlx5|nvme|nvidia|systemd|audit|hv_|md[/:\d]|IPv6|ACPI|XFS|EXT4)"
_KERNEL_LINE = re.compile(
    r"(?:<\d+>)?\[ *\d+\.\d{6}\] "  # dmesg
    r"|\[\S+ \S+ +\d+ \d\d:\d\d:\d\d \d{4}\] "
    + _SUBSYSTEM  # dmesg -T, in any language
    + r"|\d{4}-\d\d-\d\dT[\d:]{8},\d{6}[+-]"  # dmesg --time-format iso
    r"|\d+,\d+,\d+,[-c+][,;]"  # /dev/kmsg
    r"|(?:.{0,40}\d\d:\d\d:\d\d\S* \S+ )?kernel: "  # syslog and journalctl
    r"|.{0,100}(?:NVRM: |SXid \(|amdgpu [0-9a-f]{4}:|Linux version \d|\bib\w+: [Ll]ost carrier)"
)
_GPU_LINE = re.compile(r"NVRM|SXid|amdgpu")
# The code alone settles an Xid, but for NVLink's and the recovery action's.
_SETTLED_XID = re.compile(r"NVRM: Xid \([^)]*\): (?!14[4-9],|15[04],)\d+,")


class Logs(ExitStack):
    """Reads the logs in a file block by block, in bounded memory."""

    def __init__(self) -> None:
        super().__init__()
        self.ranks: set[str] = set()  # those that have written a line of a log
        # By rank, as one node's reboot must not clear another's errors.
        self._kernel_lines: dict[str, IO[str]] = {}
        self._last_kernel_line: dict[str, str] = {}
        self._kernel_ranks: set[str] = set()
        self.last_blocks: deque[str] = deque(maxlen=2)
        self._has_nccl = False
        self._nccl_log, self._nccl_tests = NcclLog(), NcclTests()

    def read(self, block: str, *, thoroughly: bool = False) -> None:
        """Unless `thoroughly`, only the block's start and its lines with a keyword are read."""
        self.last_blocks.append(block)
        if thoroughly or not self._kernel_ranks:
            for line in _lines(block if thoroughly else block[:_SAMPLE_CHARACTERS]):
                self._note_if_kernel(*unlabel(line))
        for marked in lines_holding(kernel_log.KEYWORDS, block):
            self._keep(*unlabel(marked))
        if thoroughly or self._has_nccl or lines_holding(_NCCL_KEYWORDS, block):
            self._has_nccl = True
            for rank, line in map(unlabel, _lines(block)):
                self._nccl_log.read(line)
                self._nccl_tests.read(line, rank)

    def _note_if_kernel(self, rank: str, line: str) -> None:
        if rank not in self._kernel_ranks and _KERNEL_LINE.match(line.lstrip()):
            self._kernel_ranks.add(rank)

    def _keep(self, rank: str, line: str) -> None:
        self._note_if_kernel(rank, line)
        if rank not in self._kernel_lines:
            spool = SpooledTemporaryFile(_SPOOL_BYTES, "w+", encoding="utf-8")  # noqa: SIM115
            self._kernel_lines[rank] = self.enter_context(spool)
        self._kernel_lines[rank].write(line)
        self._last_kernel_line[rank] = line

    def judge(self, diagnosis: Diagnosis, expected: Expectations) -> None:
        ranks = sorted(self._kernel_ranks | self._kernel_lines.keys(), key=lambda r: int(r or -1))
        for rank in ranks:
            findings = self._judge_kernel(rank)
            if rank in self._kernel_ranks or worst(findings) is not Status.PASS:
                self.ranks.add(rank)
                diagnosis.add("kernel log", findings, rank if len(ranks) > 1 else "")
        tables = list(self._nccl_tests.judge(expected))
        diagnosis.add("nccl-tests", tables)
        diagnosis.add("NCCL log", self._nccl_log.judge(expected, beside_table=bool(tables)))

    def _judge_kernel(self, rank: str) -> list[Finding]:
        last = self._last_kernel_line.get(rank, "")
        if lines := self._kernel_lines.get(rank):
            lines.seek(0)
        findings = kernel_log.judge(lines or (), Rules())
        undecided = _GPU_LINE.search(last) and not _SETTLED_XID.search(last)
        if undecided and not last.endswith("\n") and worst(findings) is not Status.FAIL:
            findings.append(cut_off("kernel log", "it ends within a GPU driver's line"))
        return findings


def _lines(block: str) -> list[str]:
    return [line[:_LONGEST_LINE] for line in block.split("\n") if line]
