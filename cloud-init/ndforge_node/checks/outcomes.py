"""Findings about a device, each with the action that it calls for."""

from __future__ import annotations

from collections.abc import Iterable

from ndforge_node.findings import Action, Fact, Finding, Status

_FIXES = {
    Action.RESET: "stop its jobs and reset the GPU (nvidia-smi --gpu-reset), or restart the node",
    Action.REBOOT: "restart the node; if that does not help, redeploy it to another host",
    Action.REPLACE: "save `ndforge-node snapshot` for Azure support, then redeploy or replace it",
}


def passed(finding_id: str, device: str, message: str, **facts: Fact) -> Finding:
    return Finding(finding_id, Status.PASS, device, message, "", Action.IGNORE, facts)


def warned(finding_id: str, device: str, message: str, fix: str = "", **facts: Fact) -> Finding:
    fix = fix or "jobs can go on; restart the node if it repeats"
    return Finding(finding_id, Status.WARN, device, message, fix, Action.IGNORE, facts)


def unknown(finding_id: str, device: str, message: str, fix: str, **facts: Fact) -> Finding:
    """Nothing is known to be wrong with the hardware, so nothing is to be done to it yet."""
    return Finding(finding_id, Status.UNKNOWN, device, message, fix, Action.IGNORE, facts)


def failed(
    finding_id: str, device: str, message: str, action: Action, fix: str = "", **facts: Fact
) -> Finding:
    return Finding(finding_id, Status.FAIL, device, message, fix or _FIXES[action], action, facts)


def or_passed(
    problems: Iterable[Finding], finding_id: str, device: str, message: str, **facts: Fact
) -> list[Finding]:
    return list(problems) or [passed(finding_id, device, message, **facts)]
