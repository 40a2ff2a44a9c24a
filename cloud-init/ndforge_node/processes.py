"""What runs on this machine, from /proc."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ndforge_node.host import Host, ToolError

_PYTHON = re.compile(r"([^\0]*/)?python[^\0/]*\0")
_UPLOAD = re.compile(r"^([^\0]*/)?azcopy\0|\0checkpoint\0push\0")


def is_uploading(host: Host) -> bool:
    return any(_UPLOAD.search(host.read(f"/proc/{pid}/cmdline") or "") for pid in _pids(host))


def may_use_gpus(host: Host) -> bool:
    if host.exists("/sys/class/kfd"):
        return bool(host.names("/sys/class/kfd/kfd/proc"))
    try:
        query = ("--query-compute-apps=pid", "--format=csv,noheader")
        return bool(host.run("nvidia-smi", *query, timeout=5).strip())
    except ToolError:
        return True


def of_trainer(host: Host, job_id: str) -> Iterator[int]:
    """The job's ranks here, and all that they have started."""
    for pid in _pids(host):
        environment = "\0" + (host.read(f"/proc/{pid}/environ") or "")
        if f"\0SLURM_JOB_ID={job_id}\0" in environment and "\0LOCAL_RANK=" in environment:
            yield pid


def ranks(host: Host, job_id: str) -> dict[int, int]:
    """The job's ranks here by process id, each with the mask of the signals that it handles.

    A rank's loader workers and other helpers look like ranks, and a signal would kill them.
    """
    parents, masks, pythons = {}, {}, set()
    for pid in of_trainer(host, job_id):
        status = host.read(f"/proc/{pid}/status") or ""
        if found := re.search(r"(?s)PPid:\s*(\d+).*SigCgt:\s*(\w+)", status):
            parents[pid], masks[pid] = int(found[1]), int(found[2], 16)
        if _PYTHON.match(host.read(f"/proc/{pid}/cmdline") or ""):
            pythons.add(pid)

    def is_helper(pid: int) -> bool:
        return parents[pid] in parents and (parents[pid] in pythons or is_helper(parents[pid]))

    tops = [pid for pid in parents if not is_helper(pid)]
    # A wrapper script is no rank either.
    chosen = [pid for pid in tops if pid in pythons] or set(tops) - set(parents.values())
    return {pid: masks[pid] for pid in chosen}


def catches(mask: int, signal_number: int) -> bool:
    return bool(mask >> (signal_number - 1) & 1)


def _pids(host: Host) -> list[int]:
    return [int(name) for name in host.names("/proc") if name.isdecimal()]
