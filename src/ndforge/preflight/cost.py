"""What the GPU nodes of a plan cost."""

from dataclasses import dataclass

from ndforge import catalogue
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
