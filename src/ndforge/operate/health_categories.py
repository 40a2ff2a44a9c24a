"""Azure's impact categories for Guest Health Reporting, and which one a gate's finding is."""

import difflib
from collections.abc import Sequence

from ndforge.errors import InputError
from ndforge_node.findings import Fact, Finding, Status

_HPC = "Resource.Hpc."
UNHEALTHY = f"{_HPC}Unhealthy."  # these categories ask Azure to take the host out of service
_GENERIC = "HpcGenericFailure"
# A finding's id, a fact that it must have with its value, and the category. None stands for any
# fact or value. The first row that fits decides, so a cause comes before its symptoms.
_BY_FINDING: list[tuple[str, str | None, Fact | None, str]] = [
    ("gpu-remap", "cause", "remap", "HpcRowRemapFailure"),
    ("gpu-xid", "xid", 79, "XID79FallenOffBus"),
    ("gpu-xid", "cause", "off-bus", "XID79FallenOffBus"),
    ("gpu-xid", "xid", 48, "XID48DoubleBitECC"),
    ("gpu-xid", "xid", 95, "XID95UncontainedECCError"),
    ("gpu-xid", "xid", 94, "XID94ContainedECCError"),
    ("gpu-xid", "cause", "reset-failed", "AmdGpuResetFailed"),
    ("gpu-xid", "sxid", None, "NvLink"),
    ("gpu-xid", "xid", None, "GpuXIDError"),
    ("gpu-bus", None, None, "HpcMissingGpu"),
    ("gpu-count", None, None, "HpcMissingGpu"),
    ("gpu-tool", "cause", "inforom", "HpcInforomCorruption"),
    ("gpu-tool", "tool", "nvidia-smi", "UnhealthyGPUNvidiasmi"),
    ("gpu-nvlink", None, None, "NvLink"),
    ("gpu-fabric", None, None, "NvLink"),
    ("gpu-slowdown", "cause", "heat", "HpcDcgmiThermalReport"),
    ("ib-ports", None, None, "MissingIB"),
    ("ib-flap", None, None, "IBPortFlapping"),
    ("ib-state", None, None, "IBPortDown"),
    ("ib-rate", None, None, "IBPerformance"),
]
# No finding leads to these. The user can still ask for them.
_ONLY_BY_NAME = [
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
        name: UNHEALTHY + name
        for name in sorted({*(row[-1] for row in _BY_FINDING), *_ONLY_BY_NAME, _GENERIC})
    },
}
GENERIC = CATEGORIES[_GENERIC]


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
    for finding_id, fact, value, name in _BY_FINDING:
        if any(each.id == finding_id and _has(each, fact, value) for each in found):
            return CATEGORIES[name]
    return GENERIC if found else None


def _has(finding: Finding, fact: str | None, value: Fact | None) -> bool:
    return fact is None or (fact in finding.facts and value in (None, finding.facts[fact]))
