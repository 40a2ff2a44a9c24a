"""Azure's impact categories for Guest Health Reporting, and which one a gate's finding is."""

import difflib
import re
from collections.abc import Sequence

from ndforge.errors import InputError
from ndforge_node.findings import Finding, Status

_HPC = "Resource.Hpc."
_UNHEALTHY = f"{_HPC}Unhealthy."
_GENERIC = "HpcGenericFailure"
# A finding's id, a pattern in its message, and the category. A cause comes before its symptoms.
_BY_FINDING = [
    ("gpu-remap", "has failed|rows are remapped", "HpcRowRemapFailure"),
    ("gpu-xid", r"\bXid 79\b|fall off the bus", "XID79FallenOffBus"),
    ("gpu-xid", r"\bXid 48\b", "XID48DoubleBitECC"),
    ("gpu-xid", r"\bXid 95\b", "XID95UncontainedECCError"),
    ("gpu-xid", r"\bXid 94\b", "XID94ContainedECCError"),
    ("gpu-xid", "failed GPU reset", "AmdGpuResetFailed"),
    ("gpu-xid", r"\bSXid ", "NvLink"),
    ("gpu-xid", r"\bXid ", "GpuXIDError"),
    ("gpu-bus", "", "HpcMissingGpu"),
    ("gpu-count", "", "HpcMissingGpu"),
    ("gpu-tool", "(?i)inforom", "HpcInforomCorruption"),
    ("gpu-tool", "nvidia-smi", "UnhealthyGPUNvidiasmi"),
    ("gpu-nvlink", "", "NvLink"),
    ("gpu-fabric", "", "NvLink"),
    ("gpu-slowdown", "through heat", "HpcDcgmiThermalReport"),
    ("ib-ports", "", "MissingIB"),
    ("ib-flap", "", "IBPortFlapping"),
    ("ib-state", "", "IBPortDown"),
    ("ib-rate", "", "IBPerformance"),
]
_BY_HAND = [
    "CPUPerformance",
    "DBEOverLimit",
    "ECCPageRetirementTableFull",
    "EROTFailure",
    "GPUMemoryBWFailure",
    "HpcGpuDcgmDiagFailure",
    "ManualInvestigation",
]
CATEGORIES = {
    **{name: _HPC + name for name in ("Reset", "Reboot")},
    **{
        name: _UNHEALTHY + name
        for name in sorted({*(row[2] for row in _BY_FINDING), *_BY_HAND, _GENERIC})
    },
}


def named(given: str) -> str:
    """The full name, from itself or its last part, in any case."""
    for short, full in CATEGORIES.items():
        if given.lower() in (short.lower(), full.lower()):
            return full
    close = difflib.get_close_matches(given.rpartition(".")[2], CATEGORIES, n=1)
    raise InputError(
        f"Azure has no impact category {given}",
        fix=f"did you mean {close[0]}?" if close else f"use one of: {', '.join(CATEGORIES)}",
    )


def faults(findings: Sequence[Finding]) -> list[Finding]:
    """The failures that can be the host's fault, unlike a wrong setting or planned maintenance."""
    failed = (finding for finding in findings if finding.status is Status.FAIL)
    return [each for each in failed if each.id.startswith(("gpu-", "ib-")) or each.id == "probe"]


def category_of(findings: Sequence[Finding]) -> str | None:
    found = faults(findings)
    for finding_id, pattern, name in _BY_FINDING:
        if any(each.id == finding_id and re.search(pattern, each.message) for each in found):
            return CATEGORIES[name]
    return CATEGORIES[_GENERIC] if found else None


def takes_host_out(category: str) -> bool:
    return category.startswith(_UNHEALTHY)
