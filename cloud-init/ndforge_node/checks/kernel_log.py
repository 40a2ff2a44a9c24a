"""Hardware errors in the kernel log: NVIDIA's Xid and SXid, AMD's RAS, and link flaps."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable
from functools import partial

from ndforge_node.checks import pci
from ndforge_node.checks.base import Check, Inspection
from ndforge_node.checks.outcomes import failed, or_passed, unknown, warned
from ndforge_node.findings import Action, Fact, Finding, Status
from ndforge_node.host import ToolError, ToolHungError
from ndforge_node.rules import Rules

# The ring buffer forgets old lines and the journal may be off, so both are read.
SOURCES = (("journalctl", "--dmesg", "--boot", "--quiet", "--output=cat"), ("dmesg",))
# Every line that matters holds one of these, so a long log can be filtered first.
KEYWORDS = ("Xid", "NVRM", "amdgpu", "ost carrier", "Linux version ", "-- Boot ", "-- Reboot --")
_MARKED = re.compile("|".join(KEYWORDS))

# By the immediate action in NVIDIA's Xid catalogue. Any other code warns.
_XIDS = {
    "replace": {54, 64},
    "reboot": {79, 151},
    "reset": {46, 48, 62, 74, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158, 159, 171, 172},
    # An application's own errors, and notes that call for nothing.
    "ignore": {8, 11, 13, 25, 31, 32, 39, 40, 41, 60, 68, 69, 70, 71, 72, 75, 76, 77, 80, 88, 89}
    | {139, *range(82, 87), *range(96, 106), *range(126, 136)}
    | {37, 38, 43, 44, 45, 66, 67, 92, 93, 106, 107, 121, 137, 141, 152, 153, 157, 160, 161},
}
_NVLINK_XIDS = range(144, 151)
_RECOVERY_XID = 154

_XID = re.compile(r"(S?Xid) \((?:PCI:)?([0-9A-Fa-f:.]+)[^)]{0,20}\): ([0-9]{1,6}),(.*)")
_GARBLED_XID = re.compile(r"(NVRM: |S)Xid\b")
# The lines that follow an SXid carry its code, but not its class.
_SXID_DETAILS = re.compile(r"\s*(Data \{|Severity \d)")
_FATAL = re.compile(r"(?<![\w-])Fatal\b")
_NEW_RECOVERY = re.compile(r"to 0x\w+ \((.*?)\)")
# For each cause: its class, its description, and how the driver logs it.
_AMD_ERRORS = {
    "uncorrectable": (
        "reboot",
        "an uncorrectable hardware error",
        r"\b[1-9]\d* (?:new )?uncorrectable hardware errors? detected",
    ),
    "reset-failed": ("reboot", "a failed GPU reset", r"GPU reset\S* failed|ASIC reset failed"),
    "reset": ("warn", "a GPU reset", "GPU reset begin"),
    "deferred": (
        "warn",
        "a deferred memory error",
        r"\b[1-9]\d* (?:new )?deferred hardware errors?|[Pp]oison (is )?c",
    ),
}
_PCI_ADDRESS = re.compile(r"\b[0-9A-Fa-f]{4}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}(?:\.\d)?")
_CARRIER = re.compile(r"\b(ib\w+): [Ll]ost carrier")
# The kernel's banner has a log's prefix, unlike a pasted /proc/version.
_BOOT = re.compile(r"(\] |kernel: |;)Linux version \d|^\s*-- (Boot \w+|Reboot) --")
_GARBLED = unknown("gpu-xid", "kernel log", "an Xid line is garbled", "look at the whole log")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_ABRIDGED_LINES = 20_000
_CLEARS = "restart the node, which also clears this finding; if the error returns, redeploy it"


def _gather(node: Inspection) -> list[str | ToolError]:
    def read(argv: tuple[str, ...]) -> str | ToolError:
        try:
            return node.host.run(*argv, timeout=node.rules.tool_timeout_seconds)
        except ToolError as error:
            return error

    probes = [node.start(argv[0], partial(read, argv)) for argv in SOURCES]
    return [probe.result() for probe in probes]


def _judge_sources(logs: list[str | ToolError], node: Inspection) -> list[Finding]:
    """Each of SOURCES covers this boot alone."""
    texts = [
        log for log in logs if isinstance(log, str) and log.strip() not in ("", "-- No entries --")
    ]
    if not texts:
        why = "; ".join(str(log) for log in logs if isinstance(log, ToolError)) or "it is empty"
        return [unknown("gpu-xid", "kernel log", f"it cannot be read: {why}", "run as root")]
    problems = (finding for text in texts for finding in _problems(text.splitlines(), node.rules))
    # The other source may have forgotten the very line that matters.
    hung = (log for log in logs if isinstance(log, ToolHungError))
    unread = [unknown("gpu-xid", "kernel log", str(log), "check the journal") for log in hung]
    return _or_clean([*dict.fromkeys(problems), *unread])


CHECK = Check("kernel log", _gather, _judge_sources)


def abridged(text: str, rules: Rules) -> str:
    """The log's last lines, and of the earlier ones only those that can make a finding."""

    def matters(line: str) -> bool:
        xid = _XID.search(line)
        if xid and xid[1] == "Xid":
            return (rules.xids.get(xid[3]) or _xid_class(int(xid[3]), xid[4])) != "ignore"
        return _MARKED.search(line) is not None

    lines = text.splitlines(keepends=True)
    earlier = list(filter(matters, lines[:-_ABRIDGED_LINES]))[:_ABRIDGED_LINES]
    return "".join(earlier + lines[-_ABRIDGED_LINES:])


def judge(lines: Iterable[str], rules: Rules) -> list[Finding]:
    """One finding for each device and error. Those of earlier boots are history, and only warn."""
    return _or_clean(_problems(lines, rules))


def _or_clean(problems: Iterable[Finding]) -> list[Finding]:
    return or_passed(problems, "gpu-xid", "kernel log", "no GPU hardware error")


def _problems(lines: Iterable[str], rules: Rules) -> list[Finding]:
    history: dict[Finding, None] = {}
    boot = _Boot(rules)
    for line in filter(_MARKED.search, lines):
        if not _BOOT.search(line):
            boot.read(line)
        # In a log that runs backwards, as `journalctl -r` does, a boot that follows is older.
        elif not 0 < _hour_of(line) < boot.last_hour:
            history |= {
                _past(f, "in an earlier boot"): None
                for f in boot.findings()
                if f.status is Status.FAIL
            }
            boot = _Boot(rules)
    return [*boot.findings(), *history]


def _past(finding: Finding, when: str) -> Finding:
    """The same error as a warning, since it no longer affects the node."""
    message, fix = f"{finding.message}, {when}", "redeploy the node if it returns"
    facts = {
        name: finding.facts[name] for name in ("xid", "sxid", "cause") if name in finding.facts
    }
    return warned(finding.id, finding.subject, message, fix, **facts)


class _Boot:
    """The log of one boot, line by line."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._found: dict[Finding, None] = {}
        self._carrier_losses: dict[str, list[float]] = {}
        self._last_gpu = "GPU"
        self._last_line = ""

    @property
    def last_hour(self) -> float:
        return _hour_of(self._last_line)

    def read(self, line: str) -> None:
        self._last_line = line
        if xid := _XID.search(line):
            self._read_xid(*xid.groups())
        elif _GARBLED_XID.search(line):
            self._found[_GARBLED] = None
        elif carrier := _CARRIER.search(line):
            self._carrier_losses.setdefault(carrier[1], []).append(_hour_of(line))
        elif "NVRM" in line or "amdgpu" in line:
            # A GPU lost without an Xid is named two lines before the words.
            if address := _PCI_ADDRESS.search(line):
                self._last_gpu = f"GPU {pci.address(address[0])}"
            if "fallen off the bus" in line:
                self._add("reboot", self._last_gpu, "a fall off the bus", cause="off-bus")
            if "RmInitAdapter failed" in line:
                self._add("reboot", self._last_gpu, "that the GPU failed to start", cause="init")
            for cause, (kind, what, pattern) in _AMD_ERRORS.items():
                if "amdgpu" in line and re.search(pattern, line):
                    self._add(kind, self._last_gpu, what, cause=cause)

    def _read_xid(self, label: str, address: str, digits: str, detail: str) -> None:
        code, where = int(digits), pci.address(address)
        if label == "SXid":
            if _FATAL.search(detail) or "Non-fatal" in detail:
                kind = "reboot" if _FATAL.search(detail) else "warn"
                self._add(kind, f"NVSwitch {where}", f"SXid {code}", sxid=code)
            elif not _SXID_DETAILS.match(detail):
                self._found[_GARBLED] = None
            return
        recovery = _NEW_RECOVERY.search(detail) if code == _RECOVERY_XID else None
        if recovery and recovery[1] == "None":
            self._recovered(f"GPU {where}")
        else:
            kind = self._rules.xids.get(str(code)) or _xid_class(code, detail)
            self._add(kind, f"GPU {where}", f"Xid {code}", xid=code)

    def _recovered(self, gpu: str) -> None:
        self._found = {
            _past(each, "and the GPU has recovered")
            if (each.subject, each.action) == (gpu, Action.RESET)
            else each: None
            for each in self._found
        }

    def _add(self, kind: str, device: str, error: str, **facts: Fact) -> None:
        message = f"the kernel logged {error}"
        if kind == "warn":
            self._found[warned("gpu-xid", device, message, "", **facts)] = None
        elif kind != "ignore":
            facts.update(persistent=True, gpu_lost=kind == "reboot")
            fix = "" if kind == "replace" else _CLEARS
            self._found[failed("gpu-xid", device, message, Action(kind), fix, **facts)] = None

    def findings(self) -> list[Finding]:
        counts = {name: _most_in_a_day(hours) for name, hours in self._carrier_losses.items()}
        flaps = [
            failed("ib-flap", name, f"it lost its carrier {count} times in a day", Action.REPLACE)
            for name, count in counts.items()
            if count > self._rules.max_carrier_losses
        ]
        return [*self._found, *flaps]


def _xid_class(code: int, detail: str) -> str:
    if code in _NVLINK_XIDS:
        return "reset" if _FATAL.search(detail) else "warn"
    if code == _RECOVERY_XID:
        return "reboot" if "Reboot" in detail.rpartition(" to ")[2] else "reset"
    return next((kind for kind, codes in _XIDS.items() if code in codes), "warn")


def _hour_of(line: str) -> float:
    """Roughly when in its year a line was logged. Lines with no date all count as one day."""
    if iso := re.search(r"\d{4}-(\d\d)-(\d\d)[T ](\d\d)", line):
        month, day, hour = map(int, iso.groups())
    elif syslog := re.search(rf"({'|'.join(_MONTHS)}) +(\d\d?) (\d\d):", line):
        month, day, hour = _MONTHS.index(syslog[1]) + 1, int(syslog[2]), int(syslog[3])
    else:
        return 0
    return (month * 30.4 + day) * 24 + hour


def _most_in_a_day(hours: list[float]) -> int:
    hours = sorted(hours)
    return max(bisect_right(hours, hour + 24) - index for index, hour in enumerate(hours))
