"""The placement rule, as one policy for each of its conditions."""

from ndforge import placement
from ndforge.placement import UNKNOWN, Unknown
from ndforge_policies.fabric import placement_of, placement_of_pool
from ndforge_policies.machines import ScaleSetOrVm
from ndforge_policies.maybe import Breach
from ndforge_policies.pools import NodePool
from ndforge_policies.resource import Resource
from ndforge_policies.rule import Context, Rule

MAX_NODES = {
    "type": "integer",
    "minimum": 1,
    "maximum": placement.RAISED_NODE_LIMIT,
    "default": placement.NODE_LIMIT,
    "description": "The most nodes in one placement group.",
}
# The other conditions are on settings of a scale set, which AKS keeps to itself.
_ON_POOLS_TOO = ("one-zone", "node-limit", "rdma-address-range", "whole-racks")


def _node_limit(resource: Resource, context: Context) -> int | Unknown:
    """A limit declared in the resource's own tags is a kind of exemption."""
    limit = int(context.settings.get("maxNodes", placement.NODE_LIMIT))
    claim = resource.waiver(placement.NODE_LIMIT_TAG)
    if not context.allows_exemptions or not (claim is UNKNOWN or claim.isdecimal()):
        return limit
    return UNKNOWN if claim is UNKNOWN else max(limit, int(claim))


def _as_rule(condition: placement.Condition) -> Rule:
    def check(machines: ScaleSetOrVm, context: Context) -> Breach:
        limit = _node_limit(machines, context)
        return condition.breach(placement_of(machines, context.earlier, limit))

    def check_pool(pool: NodePool, context: Context) -> Breach:
        placed = placement_of_pool(pool, context.earlier, _node_limit(pool, context))
        breach = condition.breach(placed) if placed else None
        return UNKNOWN if breach and pool.has_mig is UNKNOWN else breach

    on_pools = condition.id in _ON_POOLS_TOO
    return Rule(
        id=condition.id,
        status=condition.status,
        catches=f"{condition.catches}, or such an AKS pool" if on_pools else condition.catches,
        why=condition.why,
        fix=condition.fix,
        on_machines=check,
        on_pools=check_pool if on_pools else None,
        settings={"maxNodes": MAX_NODES} if condition.id == "node-limit" else {},
    )


RULES = tuple(map(_as_rule, placement.CONDITIONS))
