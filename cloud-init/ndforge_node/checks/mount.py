"""Is the scratch filesystem there for jobs, and alive?"""

from __future__ import annotations

import posixpath

from ndforge_node.checks.base import Check, Inspection
from ndforge_node.checks.outcomes import failed, passed, unknown, warned
from ndforge_node.findings import Action, Finding
from ndforge_node.host import ToolError, ToolExitError, ToolHungError

MOUNTS = "/proc/self/mounts"


def _gather(node: Inspection) -> str | ToolError | None:
    """The list of mounts, or the error of a filesystem that no longer answers."""
    path = node.expected.scratch_path
    if not path:
        return None
    # An array that loses a disk stays in the list of mounts, and answers with errors.
    try:
        node.host.run("stat", "--", path, timeout=node.rules.tool_timeout_seconds)
    except ToolError as error:
        is_eio = isinstance(error, ToolExitError) and "Input/output error" in error.everything
        if is_eio or isinstance(error, ToolHungError):
            return error
    return node.host.read(MOUNTS)


def _judge_readings(mounts: str | ToolError | None, node: Inspection) -> list[Finding]:
    path = node.expected.scratch_path
    if not path:
        return []
    if isinstance(mounts, ToolError):
        return [failed("scratch", path, f"its filesystem is dead: {mounts}", Action.REPLACE)]
    return [judge(mounts, posixpath.normpath(path), node.memory.scratch_declined)]


CHECK = Check("scratch", _gather, _judge_readings)


def judge(mounts: str | None, path: str, declined: str | None) -> Finding:
    """`declined` says why `ndforge-node nvme` chose to mount nothing, if it did."""
    if mounts is None:
        return unknown("scratch", path, f"{MOUNTS} cannot be read", "check that /proc is mounted")
    rows = {row[1]: row for row in map(str.split, mounts.splitlines()) if len(row) > 3}
    # A bind mount of the OS disk's own folder is no scratch.
    if path in rows and rows[path][0] != rows.get("/", [""])[0]:
        source, _, _, options, *_ = rows[path]
        if "rw" not in options.split(","):
            return failed("scratch", path, f"{source} is mounted read-only", Action.REBOOT)
        if source.startswith("/dev/"):
            return passed("scratch", path, f"{source} is mounted")
        declined = f"{source} is mounted here, and it is no local disk"
    if declined is not None:
        return warned("scratch", path, declined, "see `journalctl -u ndforge-nvme`")
    fix = "see `journalctl -u ndforge-nvme`, then restart the node"
    return failed("scratch", path, "the NVMe disks are not mounted here", Action.REBOOT, fix)
