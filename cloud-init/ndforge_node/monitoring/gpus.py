"""Each GPU's metrics, labelled with the job that holds it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping

from ndforge_node.host import Host, ToolError, ToolExitError, ToolHungError
from ndforge_node.monitoring.exposition import Sample

_OWNERS = "/run/ndforge/gpu-owners"
_STEPS = "/var/spool/slurmd"  # has a socket for each running step, named NODE_JOB.STEP
# Each field of nvidia-smi, with its metric and the factor to that metric's unit.
NVIDIA = {
    "utilization.gpu": ("gpu_busy_ratio", 0.01),
    "utilization.memory": ("gpu_memory_busy_ratio", 0.01),
    "memory.used": ("gpu_memory_used_bytes", 2**20),
    "memory.total": ("gpu_memory_bytes", 2**20),
    "power.draw": ("gpu_power_watts", 1),
    "temperature.gpu": ("gpu_temperature_celsius", 1),
    "clocks.sm": ("gpu_clock_hertz", 1e6),
    "ecc.errors.corrected.volatile.total": ("gpu_corrected_errors_total", 1),
    "ecc.errors.uncorrected.volatile.total": ("gpu_uncorrected_errors_total", 1),
}
QUERY = (f"--query-gpu=index,pci.bus_id,{','.join(NVIDIA)}", "--format=csv,noheader,nounits")
_AMD_DEVICES = "/sys/bus/pci/drivers/amdgpu"
# The same for the driver's files. Of two for one metric, a GPU has one or the first counts.
_AMD = {
    "gpu_busy_percent": ("gpu_busy_ratio", 0.01),
    "mem_busy_percent": ("gpu_memory_busy_ratio", 0.01),
    "mem_info_vram_used": ("gpu_memory_used_bytes", 1),
    "mem_info_vram_total": ("gpu_memory_bytes", 1),
    "{sensors}/power1_input": ("gpu_power_watts", 1e-6),
    "{sensors}/power1_average": ("gpu_power_watts", 1e-6),
    "{sensors}/temp2_input": ("gpu_temperature_celsius", 1e-3),
    "{sensors}/temp1_input": ("gpu_temperature_celsius", 1e-3),
    "{sensors}/freq1_input": ("gpu_clock_hertz", 1),
}
_FIRST_RENDER_DEVICE, _RENDER_DEVICES_PER_GPU = 128, 8
_TOOL_SECONDS = 8
# Each call that hangs in the driver leaves a process that cannot be killed.
_SECONDS_AFTER_A_HANG = 600

Readings = Mapping[str, Mapping[str, float]]  # by Slurm's number for the GPU, then by metric


def note_owner(host: Host, job: str, user: str, gpus: str) -> None:
    """For the prolog, so that a scrape costs the controller nothing."""
    for gpu in re.findall(r"\d+", gpus):
        host.save(f"{_OWNERS}/{gpu}", f"{job} {user}\n")


class Gpus:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._quiet_until = 0.0

    def samples(self) -> Iterator[Sample]:
        host = self._host
        running = {name.rpartition("_")[2].partition(".")[0] for name in host.names(_STEPS)}
        for gpu, values in (_amd(host) if host.exists(_AMD_DEVICES) else self._nvidia()).items():
            job, _, user = (host.read(f"{_OWNERS}/{gpu}") or "").partition(" ")
            owner = {"slurm_job": job, "user": user} if job and job in running else {}
            yield from (Sample(name, it, {"gpu": gpu, **owner}) for name, it in values.items())

    def _nvidia(self) -> Readings:
        host, output = self._host, ""
        try:
            if host.uptime() >= self._quiet_until:
                output = host.run("nvidia-smi", *QUERY, timeout=_TOOL_SECONDS)
        except ToolExitError as error:  # one GPU is lost, and the others are still listed
            output = error.everything
        except ToolError as error:
            if isinstance(error, ToolHungError):
                self._quiet_until = host.uptime() + _SECONDS_AFTER_A_HANG
        readings = {}
        for cells in (line.split(", ") for line in output.splitlines()):
            if len(cells) == 2 + len(NVIDIA):
                # Slurm numbers GPUs by their device files, and nvidia-smi by their addresses.
                about = host.read(f"/proc/driver/nvidia/gpus/{cells[1][-12:].lower()}/information")
                minor = re.search(r"Device Minor:\s*(\d+)", about or "")
                readings[minor[1] if minor else cells[0]] = _values(NVIDIA, cells[2:])
        return readings


def _amd(host: Host) -> Readings:
    readings = {}
    for index, address in enumerate(name for name in host.names(_AMD_DEVICES) if ":" in name):
        device = f"{_AMD_DEVICES}/{address}"
        sensors = f"hwmon/{''.join(host.names(f'{device}/hwmon')[:1])}"
        texts = [host.read(f"{device}/{file.format(sensors=sensors)}") or "" for file in _AMD]
        values = _values(_AMD, texts)
        files = [name for name in host.names(f"{device}/ras") if name.endswith("_err_count")]
        errors = "\n".join(host.read(f"{device}/ras/{name}") or "" for name in files)
        for short, kind in (("ce", "corrected"), ("ue", "uncorrected")):
            if counts := re.findall(rf"(?m)^{short}: (\d+)", errors):
                values[f"gpu_{kind}_errors_total"] = sum(map(int, counts))
        if render := re.search(r"renderD(\d+)", " ".join(host.names(f"{device}/drm"))):
            index = (int(render[1]) - _FIRST_RENDER_DEVICE) // _RENDER_DEVICES_PER_GPU
        readings[str(index)] = values
    return readings


def _values(fields: Mapping[str, tuple[str, float]], texts: list[str]) -> dict[str, float]:
    """What a GPU does not report is left out, and is never 0."""
    values: dict[str, float] = {}
    for (name, factor), text in zip(fields.values(), texts):
        with contextlib.suppress(ValueError):
            values.setdefault(name, float(text) * factor)
    return values
