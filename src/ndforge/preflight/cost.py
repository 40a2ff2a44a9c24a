"""What the GPU nodes of a plan cost."""

from collections.abc import Iterable
from dataclasses import dataclass

from ndforge import catalogue
from ndforge.arm.properties import dig
from ndforge.changes.aks_request import INSIDE
from ndforge.changes.step import Step
from ndforge.preflight.plan import Vms

HOURS_PER_MONTH = 730


@dataclass(frozen=True)
class Cost:
    usd_per_node_hour: float
    usd_per_hour: float
    usd_per_month: float
    source: str


def cost_of(nodes: Vms, own_rate: float | None = None) -> Cost | None:
    """None if there is neither a rate of the user's own nor a list price."""
    size = catalogue.find(nodes.size)
    rate = own_rate if own_rate is not None else size.usd_per_hour if size else None
    if rate is None:
        return None
    source = f"the list price of {catalogue.PRICES_AS_OF} in eastus or eastus2"
    if own_rate is not None:
        source = "your own rate"
    elif nodes.spot:
        source += ", which Spot prices do not exceed"
    hourly = rate * nodes.count
    return Cost(rate, round(hourly, 2), round(hourly * HOURS_PER_MONTH, 2), source)


def planned_price(steps: Iterable[Step], own_rate: float | None) -> str:
    """A sentence on what the GPU nodes cost once these steps are done, if there are any."""
    pools = [pool for step in steps if (pool := _pool(step)) and pool.count]
    costs = [cost for pool in pools if (cost := cost_of(pool, own_rate))]
    if not costs:
        return "The GPU nodes have no list price, and will bill all the same." if pools else ""
    hourly = sum(cost.usd_per_hour for cost in costs)
    floor = " at least" if len(costs) < len(pools) else ""
    return (
        f"The GPU nodes will cost{floor} ${hourly:,.2f} an hour, or "
        f"${hourly * HOURS_PER_MONTH:,.0f} a month, at {costs[0].source}."
    )


def _pool(step: Step) -> Vms | None:
    if step.is_pool:
        size, count = dig(step.new, "sku.name"), dig(step.new, "sku.capacity")
    elif step.is_aks_pool:
        size, count = (dig(step.new, INSIDE[step.kind] + key) for key in ("vmSize", "count"))
    else:
        return None
    is_spot = dig(step.new, "virtualMachineProfile.priority") == "Spot"
    return Vms(str(size), int(count), is_spot) if isinstance(count, int | float) else None
