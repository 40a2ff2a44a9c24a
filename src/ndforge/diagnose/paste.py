"""Tool output as people paste it: several commands, prompts, and ranks in any order."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from ndforge.diagnose.expectations import Expectations
from ndforge.diagnose.readers import (
    amd_smi,
    complaints,
    ibstat,
    lspci,
    nvidia_csv,
    nvidia_query,
    nvidia_table,
    nvlinks,
    perfquery,
    scheduled_events,
)
from ndforge.diagnose.report import Diagnosis, unrecognised
from ndforge.diagnose.stream import unlabel
from ndforge_node.findings import Finding

READERS: dict[str, Callable[[str, Expectations], Iterable[Finding]]] = {
    "nvidia-smi -q -x": nvidia_query.judge_xml,
    "nvidia-smi -q": nvidia_query.judge_text,
    "nvidia-smi --query-gpu": nvidia_csv.judge,
    "nvidia-smi": nvidia_table.judge,
    "nvidia-smi nvlink -s": nvlinks.judge_status,
    "nvidia-smi topo -m": nvlinks.judge_topology,
    "amd-smi": amd_smi.judge,
    "ibstat or ibstatus": ibstat.judge,
    "perfquery": perfquery.judge,
    "lspci": lspci.judge,
    "Scheduled Events": scheduled_events.judge,
    "tool error": complaints.judge,
}

# Lines that only these tools print.
_TRACES = {
    "nvidia-smi": re.compile(r"Remapping Failure Occurred|[DS]RAM Uncorrectable|HW Slowdown +:"),
    "ibstat": re.compile(r"Physical state: |phys state:\s|sys files not found"),
}
# As pdsh and clush label lines.
_HOST_LABELLED = re.compile(
    r"(?m)^([A-Za-z][\w.-]*): +\t*(?:Physical state:|phys state:|Link \d+:|Product Name )"
)


def judge(
    text: str, diagnosis: Diagnosis, expected: Expectations, logging_ranks: Collection[str]
) -> None:
    outputs = _by_rank(text)
    several = len(outputs.keys() - {""}) > 1
    # In an NCCL job most ranks say little, and rank 0 speaks for them.
    one_job = any(kind.lower().startswith("nccl") for kind in diagnosis.kinds)
    for rank, output in outputs.items():
        before = len(diagnosis.findings)
        for kind, reader in READERS.items():
            diagnosis.add(kind, reader(output, expected), rank if several else "")
        understood = len(diagnosis.findings) > before or rank in logging_ranks or one_job
        if several and rank and not understood:
            diagnosis.findings.append(unrecognised(f"rank {rank}"))
    diagnosis.findings += _unclaimed(text, diagnosis.kinds)


def _unclaimed(text: str, kinds: Collection[str]) -> Iterator[Finding]:
    """One part that was understood must not make a whole paste pass."""
    for kind, trace in _TRACES.items():
        if not any(each.startswith(kind) for each in kinds) and trace.search(text):
            yield unrecognised(f"part of {kind}", "it is a fragment, which cannot be judged")
    if labelled := _HOST_LABELLED.search(text):
        why = "lines that start with a host's name are not read; give each host's output by itself"
        yield unrecognised(f"output of {labelled[1]}", why)


def _by_rank(text: str) -> dict[str, str]:
    lines = [unlabel(line) for line in text.split("\n")]
    counts = Counter(rank for rank, line in lines if line.strip())
    # Other tools number their lines too, as `ip link` does, but use each number once.
    by_srun = any(count > 1 for rank, count in counts.items() if rank) or not counts[""]
    outputs = defaultdict(list)
    for rank, line in lines:
        outputs[rank if by_srun else ""].append(line.rstrip())
    for rank in outputs.keys() - {""}:
        outputs[rank].append("")  # its last line's end
    return {rank: "\n".join(outputs[rank]) for rank in sorted(outputs, key=lambda r: int(r or -1))}
