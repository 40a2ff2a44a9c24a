"""Preflight for a running scale set: whether Azure would grant it more nodes."""

from ndforge.arm.client import ArmClient
from ndforge.arm.errors import ArmError
from ndforge.arm.ids import ResourceId
from ndforge.arm.properties import Properties, dig
from ndforge.changes import guard, loss
from ndforge.preflight.facts import fold
from ndforge.preflight.gather import gather
from ndforge.preflight.judge import judge, unread
from ndforge.preflight.network import judge_subnet
from ndforge.preflight.plan import NODES, CapacityPlan, VmGroup, Vms
from ndforge.preflight.stack import blocking
from ndforge_node.findings import Finding


def judge_growth(
    scale_set: Properties, more: int, azure: ArmClient, *, spot: bool
) -> tuple[list[Finding], list[Finding]]:
    """All findings, and those that stop the change. With `more` at 0, nodes are replaced."""
    size, held = dig(scale_set, "sku.name"), loss.capacity(scale_set)
    wanted, running = Vms(size, held + more, spot), Vms(size, held, spot)
    plan = CapacityPlan(
        VmGroup(NODES, wanted, running, dig(scale_set, "zones[0]"), rebuilds=not more)
    )
    [facts] = gather(azure, [fold(scale_set["location"])], plan.concerns)
    findings = judge(plan, facts)
    if subnet := dig(scale_set, guard.SUBNET_PATH):
        try:
            findings.append(judge_subnet(subnet, azure.read(ResourceId.parse(subnet)), more))
        except ArmError as error:
            findings.append(unread("the subnet", error))
    return findings, blocking(findings, plan)
