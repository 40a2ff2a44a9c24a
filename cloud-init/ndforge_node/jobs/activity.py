"""Read what a job is doing on this node: its GPUs, the fabric, and its ranks' I/O and memory."""

from __future__ import annotations

import re
from typing import NamedTuple

from ndforge_node import processes
from ndforge_node.checks import infiniband
from ndforge_node.host import Host, ToolError

_NVIDIA = "utilization.gpu,utilization.memory,power.draw,power.limit"
_AMD = "/sys/bus/pci/drivers/amdgpu"
_TOOL_SECONDS = 20
_BYTES_PER_WORD = 4


class Gpu(NamedTuple):
    busy: float  # the share of time with a kernel running, in percent
    memory_busy: float  # the same for reads and writes of its memory
    power: float  # as a share of its limit; 0 if it is not reported


class Activity(NamedTuple):
    """Counters only ever count up. None is what could not be read."""

    time: float
    gpus: list[Gpu] | None
    fabric_bytes: int | None
    io_bytes: int
    page_faults: int


def read(host: Host, job_id: str) -> Activity:
    io_bytes, page_faults = _ethernet_bytes(host), 0
    for pid in processes.of_trainer(host, job_id):
        moved = re.findall(r"[rw]char: (\d+)", host.read(f"/proc/{pid}/io") or "")
        io_bytes += sum(map(int, moved))
        # Minor and major ones, of the process and of its children that have ended.
        page_faults += sum(map(int, _fields_of_stat(host, pid)[7:11]))
    gpus = _amd_gpus(host) if host.exists(_AMD) else _nvidia_gpus(host)
    return Activity(host.uptime(), gpus, _fabric_bytes(host), io_bytes, page_faults)


def _fields_of_stat(host: Host, pid: int) -> list[str]:
    return (host.read(f"/proc/{pid}/stat") or "").rpartition(")")[2].split()


def _nvidia_gpus(host: Host) -> list[Gpu] | None:
    query = ("nvidia-smi", f"--query-gpu={_NVIDIA}", "--format=csv,noheader,nounits")
    try:
        rows = [line.split(",") for line in host.run(*query, timeout=_TOOL_SECONDS).splitlines()]
        return [Gpu(float(row[0]), float(row[1]), _share(*row[2:4])) for row in rows] or None
    except (IndexError, ToolError, TypeError, ValueError):
        return None


def _amd_gpus(host: Host) -> list[Gpu] | None:
    def gpu(device: str) -> Gpu:
        sensors = f"{device}/hwmon/{''.join(host.names(f'{device}/hwmon')[:1])}"
        busy = (host.read(f"{device}/{part}_busy_percent") or "" for part in ("gpu", "mem"))
        power = (host.read(f"{sensors}/power1_{name}") or "" for name in ("input", "cap"))
        return Gpu(float(next(busy)), float(next(busy)), _share(*power))

    try:
        return [gpu(f"{_AMD}/{name}") for name in host.names(_AMD) if ":" in name] or None
    except ValueError:
        return None


def _share(draw: str, limit: str) -> float:
    try:
        return round(float(draw) / float(limit), 2)
    except (ValueError, ZeroDivisionError):
        return 0


def _fabric_bytes(host: Host) -> int | None:
    ports = infiniband.gather(host)
    words = [port.counters.get(name) for port in ports for name in infiniband.DATA_COUNTERS]
    return None if None in words else sum(filter(None, words)) * _BYTES_PER_WORD


def _ethernet_bytes(host: Host) -> int:
    """A save is still on its way to the shared filesystem long after its last write()."""
    counters = (f"/sys/class/net/eth0/statistics/{way}_bytes" for way in ("rx", "tx"))
    return sum(int(host.read(counter) or 0) for counter in counters)
