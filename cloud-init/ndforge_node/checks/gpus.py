"""Run the GPU vendor's tool, and judge what it says. A missing or hung tool is never a pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from ndforge_node.checks import amd, nvidia, nvlink, pci
from ndforge_node.checks.outcomes import failed, unknown, warned
from ndforge_node.findings import Action, Finding
from ndforge_node.host import Host, ToolError, ToolExitError, ToolHungError
from ndforge_node.rules import Rules
from ndforge_node.settings import Expected

T = TypeVar("T")

# Bad arguments, an unsupported query, no permission: these say nothing of the GPUs.
_REFUSALS = {"nvidia-smi": (2, 3, 4), "amd-smi": (2,)}
_FABRIC_NVLINKS = 18  # GPUs with this many register with a fabric manager
_NVIDIA_BEYOND_REPAIR = (8, 14)  # a power cable, and a corrupt infoROM


def ask(host: Host, argv: Sequence[str], parse: Callable[[str], T], rules: Rules) -> T | Finding:
    tool = argv[0]
    try:
        return parse(host.run(*argv, timeout=rules.tool_timeout_seconds))
    except ToolHungError as error:
        return failed("gpu-tool", tool, str(error), Action.REBOOT)
    except ToolError as error:
        if isinstance(error, ToolExitError) and error.code not in _REFUSALS[tool]:
            broken = tool == "nvidia-smi" and error.code in _NVIDIA_BEYOND_REPAIR
            return failed("gpu-tool", tool, str(error), Action.REPLACE if broken else Action.REBOOT)
        problem = str(error)
    except ValueError as error:
        problem = f"its output cannot be read: {error}"
    fix = f"check that `{' '.join(argv)}` works; the HPC image has the driver and this tool"
    return unknown("gpu-tool", tool, problem, fix)


def judge_nvidia(
    gpus: list[nvidia.Gpu] | Finding,
    links: list[nvlink.Links] | Finding | None,
    bus: Sequence[pci.Device],
    expected: Expected,
    rules: Rules,
) -> list[Finding]:
    if isinstance(gpus, Finding):
        return [gpus]
    on_bus = [device.address for device in bus if device.kind == "nvidia"]
    findings = [
        pci.judge_count(len(gpus), expected.gpus),
        *pci.judge_bus(on_bus, [gpu.address for gpu in gpus]),
        *nvidia.judge(
            gpus, rules, rack_scale=expected.rack_scale, has_fabric=expected.nvlinks != 0
        ),
    ]
    if (expected.nvlinks or 0) >= _FABRIC_NVLINKS and "gpu-fabric" not in (f.id for f in findings):
        fix = "check `systemctl status nvidia-fabricmanager`"
        findings.append(warned("gpu-fabric", "GPUs", "none reports a fabric state", fix))
    if isinstance(links, list):
        return findings + _judge_nvlinks(gpus, links, expected.nvlinks)
    return [*findings, links] if links else findings


def _judge_nvlinks(
    gpus: Sequence[nvidia.Gpu], links: Sequence[nvlink.Links], expected: int | None
) -> list[Finding]:
    # Both queries list the GPUs in the same order.
    partitioned = {f"GPU {index}" for index, gpu in enumerate(gpus) if gpu.has_mig}
    findings = [
        warned("gpu-nvlink", gpu, "MIG turns NVLink off", "turn MIG off")
        for gpu in sorted(partitioned)
    ]
    if 0 < len(links) < len(gpus):
        message = f"NVLink status of only {len(links)} of {len(gpus)}"
        findings.append(unknown("gpu-nvlink", "GPUs", message, "query them again"))
    whole = [each for each in links if each.gpu not in partitioned]
    return findings + (nvlink.judge(whole, expected) if len(partitioned) < len(gpus) else [])


def judge_amd(
    gpus: list[amd.Gpu] | Finding,
    links: dict[str, list[str]] | Finding,
    bus: Sequence[pci.Device],
    expected: Expected,
) -> list[Finding]:
    if isinstance(gpus, Finding):
        return [gpus]
    findings = [pci.judge_count(len(gpus), expected.gpus), *amd.judge_ecc(gpus)]
    # Partitioning multiplies what the tool shows, so the bus is counted too.
    on_bus = sum(device.kind == "amd" for device in bus)
    if expected.gpus and 0 < on_bus < expected.gpus:
        message = f"it shows {on_bus} GPUs, {expected.gpus} expected"
        findings.append(failed("gpu-bus", "PCI bus", message, Action.REBOOT, gpu_lost=True))
    return findings + ([links] if isinstance(links, Finding) else amd.judge_xgmi(links))
