"""Preflight for a running cluster: whether Azure would grant it more nodes."""

from collections.abc import Sequence
from typing import Literal

from ndforge.arm.client import ArmClient
from ndforge.arm.errors import ArmError
from ndforge.arm.ids import ResourceId
from ndforge.arm.properties import dig
from ndforge.changes import guard, loss
from ndforge.control.cluster import Cluster
from ndforge.errors import NdforgeError
from ndforge.preflight import network
from ndforge.preflight.facts import fold
from ndforge.preflight.gather import DEADLINE_SECONDS, gather
from ndforge.preflight.judge import judge, unread
from ndforge.preflight.plan import NODES, Machines, Part, Plan
from ndforge.preflight.stack import blocking
from ndforge_node.findings import Finding, Status

Mode = Literal["enforce", "warn", "off"]


class NoRoomError(NdforgeError):
    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__("; ".join(finding.message for finding in findings))
        self.findings = findings


def require(cluster: Cluster, more: int, mode: Mode) -> list[str]:
    """Raises NoRoomError, or gives warnings. With no `more`, as many are given up as are added."""
    if mode == "off":
        return []
    inventory = cluster.inventory
    size, held = dig(inventory.scale_set, "sku.name"), loss.capacity(inventory.scale_set)
    nodes = Part(
        NODES,
        Machines(size, held + more, inventory.is_spot),
        Machines(size, held, inventory.is_spot),
        zone=dig(inventory.scale_set, "zones[0]"),
        rebuilds=not more,
    )
    plan, azure = Plan(nodes), ArmClient(cluster.fleet.login, seconds=DEADLINE_SECONDS)
    [facts] = gather(azure, [fold(inventory.scale_set["location"])], plan.concerns)
    subnet = dig(inventory.scale_set, guard.SUBNET_PATH)
    findings = [*judge(plan, facts), *([_addresses(azure, subnet, more)] if subnet else [])]
    if mode == "enforce" and (stops := blocking(findings, plan)):
        raise NoRoomError(stops)
    doubts = (finding for finding in findings if finding.status is not Status.PASS)
    return [f"Warning: {finding.subject}: {finding.message}." for finding in doubts]


def _addresses(azure: ArmClient, subnet: str, needed: int) -> Finding:
    try:
        return network.judge_subnet(subnet, azure.read(ResourceId.parse(subnet)), needed)
    except ArmError as error:
        return unread("the subnet", error)
