"""Whether the GPUs are partitioned as their pool promises."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ndforge_node.checks.outcomes import failed, or_passed, passed, unknown
from ndforge_node.findings import Action, Finding

LIST_QUERY = ("nvidia-smi", "-L")
# The list cannot tell a whole GPU from one that has MIG on and no partition, and so runs nothing.
MODE_QUERY = ("nvidia-smi", "--query-gpu=mig.mode.current", "--format=csv,noheader")

_ID = "gpu-mig"
_GPU = re.compile(r"(GPU \d+): ")
_PARTITION = re.compile(r"\s+MIG (\S+)\s+Device")
_PROFILE = re.compile(r"(\d+)g\.(\d+)gb")
# A name's gigabytes are rounded by the driver, while the next larger profile has twice as many.
_ROUNDING = 0.15
_FIX = "restart the node, as AKS partitions its GPUs at boot; if that does not help, reimage it"


def parse_list(text: str) -> dict[str, list[str]]:
    """The profiles of each GPU's partitions. Raises ValueError."""
    gpus: dict[str, list[str]] = {}
    partitions: list[str] = []
    for line in text.splitlines():
        if gpu := _GPU.match(line):
            partitions = gpus[gpu[1]] = []
        elif partition := _PARTITION.match(line):
            partitions.append(partition[1])
    if not gpus:
        raise ValueError("it lists no GPU")
    return gpus


def parse_modes(text: str) -> list[str]:
    """Raises ValueError."""
    if not text.strip():
        raise ValueError("it lists no GPU")
    return [line.strip(" []") for line in text.strip().splitlines()]


def judge_whole(modes: Sequence[str]) -> list[Finding]:
    problems = [
        failed(_ID, f"GPU {index}", "MIG is on, in a pool of whole GPUs", Action.REBOOT, _FIX)
        if mode == "Enabled"
        else unknown(_ID, f"GPU {index}", f"its MIG mode reads {mode}", "check `nvidia-smi -q`")
        for index, mode in enumerate(modes)
        if mode not in ("Disabled", "N/A")
    ]
    return or_passed(problems, _ID, "GPUs", f"{len(modes)} whole")


def judge_layout(gpus: Mapping[str, Sequence[str]], layout: Sequence[str]) -> list[Finding]:
    problems = [
        failed(_ID, gpu, f"it has {_spelt(found)}, not {_spelt(layout)}", Action.REBOOT, _FIX)
        for gpu, found in gpus.items()
        if not _same(found, layout)
    ]
    return or_passed(problems, _ID, "GPUs", f"{len(gpus)} with {_spelt(layout)}")


def judge_share(gpus: Mapping[str, Sequence[str]], wanted: Sequence[str]) -> Finding:
    """In a pod, the list holds only the partitions that the pod was given."""
    found = [profile for partitions in gpus.values() for profile in partitions]
    if _same(found, wanted):
        return passed(_ID, "this pod", f"it has {_spelt(wanted)}")
    message = f"it was given {_spelt(found)}, not {_spelt(wanted)}"
    return failed(_ID, "this pod", message, Action.IGNORE, _FIX)


def _same(found: Sequence[str], wanted: Sequence[str]) -> bool:
    pairs = zip(sorted(map(_size, found)), sorted(map(_size, wanted)))
    return len(found) == len(wanted) and all(
        compute == due_compute != 0 and abs(memory - due_memory) <= due_memory * _ROUNDING
        for (compute, memory), (due_compute, due_memory) in pairs
    )


def _size(profile: str) -> tuple[int, int]:
    match = _PROFILE.fullmatch(profile)
    return (int(match[1]), int(match[2])) if match else (0, 0)


def _spelt(profiles: Sequence[str]) -> str:
    counts = {name: profiles.count(name) for name in sorted(profiles, reverse=True)}
    return (
        ",".join(name if n == 1 else f"{n}x{name}" for name, n in counts.items()) or "no partition"
    )
