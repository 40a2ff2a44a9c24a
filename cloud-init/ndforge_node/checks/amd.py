"""AMD GPUs, from `amd-smi`: ECC and the XGMI links between them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ndforge_node.checks.outcomes import failed, or_passed, unknown, warned
from ndforge_node.findings import Action, Finding

ECC_QUERY = ("amd-smi", "metric", "--ecc", "--json")
TOPOLOGY_QUERY = ("amd-smi", "topology", "--json")


@dataclass(frozen=True)
class Gpu:
    """A counter that the tool does not report is None."""

    name: str
    uncorrectable: int | None
    deferred: int | None = None
    xgmi_status: str = ""  # reported on bare metal only


def _entries(text: str) -> list[dict[str, Any]]:
    """A bare list, or in newer releases a wrapped one. Raises ValueError."""
    try:
        document = json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    entries = document.get("gpu_data") if isinstance(document, dict) else document
    if not isinstance(entries, list) or not all(
        isinstance(e, dict) and "gpu" in e for e in entries
    ):
        raise ValueError("it holds no list of GPUs")
    return entries


def parse_metrics(text: str) -> list[Gpu]:
    return [
        Gpu(
            f"GPU {entry['gpu']}",
            _count(entry.get("ecc"), "total_uncorrectable_count"),
            _count(entry.get("ecc"), "total_deferred_count"),
            str(entry.get("xgmi_err", "")),
        )
        for entry in _entries(text)
    ]


def _count(section: object, key: str) -> int | None:
    text = str(section.get(key)) if isinstance(section, dict) else ""
    return int(text) if re.fullmatch("[0-9]{1,20}", text) else None


def parse_topology(text: str) -> dict[str, list[str]]:
    """The type of each GPU's link to every other."""
    links = {}
    for entry in _entries(text):
        older, newer = entry.get("link_type"), entry.get("links")
        kinds = list(older.values()) if isinstance(older, dict) else []
        if isinstance(newer, list):
            kinds = [link.get("link_type") if isinstance(link, dict) else None for link in newer]
        links[f"GPU {entry['gpu']}"] = [str(kind) for kind in kinds if kind != "SELF"]
    return links


def judge_ecc(gpus: Sequence[Gpu]) -> list[Finding]:
    problems = (finding for gpu in gpus for finding in _judge_gpu(gpu))
    clean = f"{len(gpus)} with no uncorrected ECC error"
    return or_passed(problems, "gpu-ecc", "GPUs", clean) if gpus else []


def _judge_gpu(gpu: Gpu) -> Iterator[Finding]:
    if gpu.uncorrectable:
        message = f"uncorrected ECC errors: {gpu.uncorrectable}"
        yield failed("gpu-ecc", gpu.name, message, Action.REBOOT, persistent=True)
    elif gpu.uncorrectable is None:
        yield unknown(
            "gpu-ecc", gpu.name, "it reports no ECC counters", "check that ECC is enabled"
        )
    elif gpu.deferred:
        yield warned("gpu-ecc", gpu.name, f"deferred ECC errors: {gpu.deferred}")
    if re.fullmatch(r"AMDSMI_XGMI_STATUS_(MULTIPLE_)?ERRORS?|[12]", gpu.xgmi_status):
        yield failed("gpu-xgmi", gpu.name, "its XGMI links report errors", Action.REBOOT)


def judge_xgmi(links: Mapping[str, Sequence[str]]) -> list[Finding]:
    """Every pair of an MI300X node's GPUs has an XGMI link of its own."""

    def problems() -> Iterator[Finding]:
        for gpu, kinds in links.items():
            if "PCIE" in kinds:
                message = f"it reaches {kinds.count('PCIE')} other GPUs over PCIe, not XGMI"
                yield failed("gpu-xgmi", gpu, message, Action.REBOOT)
            elif kinds.count("XGMI") < len(links) - 1:
                yield unknown(
                    "gpu-xgmi", gpu, "its links cannot be read", "check `amd-smi topology`"
                )

    if not links:
        return [unknown("gpu-xgmi", "GPUs", "no links are listed", "check `amd-smi topology`")]
    return or_passed(problems(), "gpu-xgmi", "GPUs", f"{len(links)} linked to each other by XGMI")
