"""Preflight for a running cluster: whether Azure would grant it more nodes."""

from collections.abc import Sequence
from typing import Literal

from ndforge.control.cluster import Cluster
from ndforge.errors import NdforgeError
from ndforge_node.findings import Finding, Status

Mode = Literal["enforce", "warn", "off"]


class NoRoomError(NdforgeError):
    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__("; ".join(finding.message for finding in findings))
        self.findings = findings


def require(cluster: Cluster, more: int, mode: Mode) -> list[str]:
    """Raise NoRoomError, or return warnings. `more` is 0 if old nodes go before new ones come."""
    if mode == "off":
        return []
    findings, blocking = cluster.azure.judge_growth(cluster.inventory, more)
    if mode == "enforce" and blocking:
        raise NoRoomError(blocking)
    doubts = (finding for finding in findings if finding.status is not Status.PASS)
    return [f"Warning: {finding.subject}: {finding.message}." for finding in doubts]
