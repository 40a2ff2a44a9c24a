"""The quota sum: what a plan draws from each of Azure's limits, and whether that fits."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from ndforge import catalogue
from ndforge.preflight.facts import Offer, Quota, fold
from ndforge.preflight.offers import as_warning
from ndforge.preflight.plan import NODES, REPAIRER, CapacityPlan, Vms
from ndforge_node.findings import Finding, Status

REGIONAL = "cores"
SPOT = "lowPriorityCores"
VMS = "virtualMachines"
SCALE_SETS = "virtualMachineScaleSets"

# A row's finding id and unit. Any other row is a size family.
_ROWS = {
    REGIONAL: ("quota-regional", "vCPUs"),
    SPOT: ("quota-spot", "vCPUs"),
    VMS: ("quota-vms", "VMs"),
    SCALE_SETS: ("quota-scale-sets", "scale sets"),
}
_FAMILY = ("quota-family", "vCPUs")


@dataclass
class Demand:
    """What a plan takes from one quota row."""

    row: str
    wanted: int = 0
    held: int = 0
    drawn_by: list[str] = field(default_factory=list)  # the labels of the plan's groups
    rebuilds: bool = False

    @property
    def increase(self) -> int:
        return self.wanted - self.held

    @property
    def must_fit(self) -> bool:
        """Azure checks a limit only on allocation, and a rebuild allocates what it had again."""
        return self.increase > 0 or self.rebuilds

    def new_limit(self, quota: Quota) -> int:
        """The lowest limit under which it fits."""
        # Usage lags, and is -1 for a family that Azure does not track: count at least our own.
        return max(quota.used, self.held) + self.increase


def draws(machines: Vms, offers: Mapping[str, Offer]) -> dict[str, int] | None:
    """What some VMs take from each row; None if their family or vCPU count is not known."""
    offer, known = offers.get(fold(machines.size)), catalogue.find(machines.size)
    family = (offer and offer.family) or (known and known.family)
    vcpus = (offer and offer.vcpus) or (known and known.vcpus)
    if not vcpus or not family:
        return None
    rows = [SPOT] if machines.spot else [family, REGIONAL]
    return dict.fromkeys(rows, vcpus * machines.count) | {VMS: machines.count}


def demands(plan: CapacityPlan, offers: Mapping[str, Offer]) -> list[Demand]:
    rows: dict[str, Demand] = {}
    for group in plan.groups:
        for row, amount in (draws(group.wanted, offers) or {}).items():
            demand = rows.setdefault(fold(row), Demand(row))
            demand.wanted += amount
            demand.drawn_by.append(group.label)
            demand.rebuilds |= group.rebuilds
    for group in plan.groups:
        for row, amount in ((group.held and draws(group.held, offers)) or {}).items():
            if fold(row) in rows:
                rows[fold(row)].held += amount
    sets = [group for group in (plan.nodes, *plan.others) if group.label != REPAIRER]
    held = sum(group.held is not None for group in sets)
    return [*rows.values(), Demand(SCALE_SETS, len(sets), held, [group.label for group in sets])]


def judge_quota(
    plan: CapacityPlan,
    offers: Mapping[str, Offer],
    quotas: Mapping[str, Quota],
    region: str,
    subscription: str | None,
) -> Iterator[Finding]:
    for group in plan.groups:
        if fold(group.wanted.size) in offers and draws(group.wanted, offers) is None:
            message = "Azure lists no family or vCPU count for it, so its quota was not checked"
            yield Finding(
                "not-checked", Status.UNKNOWN, group.wanted.size, message, "ask Azure support"
            )
    for demand in demands(plan, offers):
        yield _judge_row(demand, quotas.get(fold(demand.row)), region, subscription)


def most_nodes(
    plan: CapacityPlan, offers: Mapping[str, Offer], quotas: Mapping[str, Quota]
) -> int | None:
    """The largest node count that quota allows, held nodes included; None if a row is missing."""
    nodes = plan.nodes
    per_node = {
        fold(row): n for row, n in (draws(replace(nodes.wanted, count=1), offers) or {}).items()
    }
    if not per_node or not per_node.keys() <= quotas.keys():
        return None
    asked = demands(plan, offers)
    more = min(
        (quotas[row].limit - demand.new_limit(quotas[row])) // per_node[row]
        for demand in asked
        if (row := fold(demand.row)) in per_node
    )
    # The head's family or the count of scale sets can rule out any number of nodes.
    blocked = any(
        demand.must_fit and demand.new_limit(quotas[row]) > quotas[row].limit
        for demand in asked
        if (row := fold(demand.row)) in quotas.keys() - per_node.keys()
    )
    return max(0 if blocked else nodes.wanted.count + more, nodes.kept)


def _judge_row(
    demand: Demand, quota: Quota | None, region: str, subscription: str | None
) -> Finding:
    finding_id, unit = _ROWS.get(demand.row, _FAMILY)
    name, drawn_by = quota.name if quota else demand.row, " and ".join(demand.drawn_by)
    subject = f"{name} ({drawn_by})"
    facts = {"quota": name, "for": drawn_by}
    if quota is None:
        status = Status.UNKNOWN if demand.must_fit else Status.WARN
        message = f"Azure lists no such quota in {region}, so the limit is not known"
        fix = f"ask Azure support for {demand.wanted} {unit} of {demand.row} in {region}"
        return Finding("no-quota-row", status, subject, message, fix, facts=facts)
    # A cluster that is over its limit today gets a warning, even while it shrinks.
    needed = demand.new_limit(quota) if demand.must_fit else max(quota.used, demand.held)
    more = " more" if demand.held else ""
    need = f"{demand.increase}{more} needed" if demand.increase > 0 else "no more needed"
    if demand.rebuilds:
        need = f"the rebuild needs {demand.wanted}"
    figures = f"{need}, {quota.used} of {quota.limit} in use in {region}"
    only_for_nodes = demand.drawn_by == [NODES] and demand.row not in (REGIONAL, VMS, SCALE_SETS)
    if only_for_nodes and 0 <= quota.used < demand.held and not demand.must_fit:
        message = f"{demand.held} {unit} are said to be held, and Azure shows {quota.used} in use"
        fix = "check the region and subscription"
        return Finding(finding_id, Status.WARN, subject, message, fix, facts=facts)
    if needed <= quota.limit:
        return Finding(finding_id, Status.PASS, subject, f"enough {unit}: {figures}", facts=facts)
    shortfall = Finding(
        finding_id,
        Status.FAIL,
        subject,
        f"{needed - quota.limit} {unit} short: {figures}",
        _request(quota.name, needed, region, subscription),
        facts={**facts, "short": needed - quota.limit, "unit": unit},
    )
    return shortfall if demand.must_fit else as_warning(shortfall)


def _request(row: str, limit: int, region: str, subscription: str | None) -> str:
    if row in (VMS, SCALE_SETS):
        return f"delete some that you no longer need, or ask Azure support for a limit of {limit}"
    subscription = subscription or "/subscriptions/$(az account show --query id -o tsv)"
    scope = f"{subscription}/providers/Microsoft.Compute/locations/{region}"
    kind = "lowPriority" if row == SPOT else "dedicated"
    return (
        f"request a limit of {limit} for {row} in {region}:\n"
        f"az quota update --resource-name {shlex.quote(row)} --resource-type {kind} "
        f'--limit-object value={limit} --scope "{scope}"'
    )
