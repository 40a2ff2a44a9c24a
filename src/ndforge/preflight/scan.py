"""Judge one plan in several regions, and rank them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ndforge.arm.errors import ArmError
from ndforge.preflight.facts import RegionFacts, fold
from ndforge.preflight.judge import judge
from ndforge.preflight.offers import judge_offer
from ndforge.preflight.plan import CapacityPlan
from ndforge.preflight.quota import most_nodes
from ndforge_node.findings import Finding, Status, worst


@dataclass(frozen=True)
class RegionReport:
    region: str
    findings: list[Finding]
    # Whether the size is open to the subscription, so that quota alone stands in the way.
    is_open: bool = False
    zones: tuple[str, ...] = ()
    max_nodes: int | None = None  # None when it could not be worked out

    @property
    def status(self) -> Status:
        return worst(self.findings)

    @property
    def fits(self) -> bool:
        return self.status in (Status.PASS, Status.WARN)


def assess(plan: CapacityPlan, facts: RegionFacts) -> RegionReport:
    report = RegionReport(facts.region, judge(plan, facts))
    if isinstance(facts.offers, ArmError):
        return report
    offer = facts.offers.get(fold(plan.nodes.wanted.size))
    if offer is None and report.status is Status.UNKNOWN:
        return report
    access = judge_offer(replace(plan.nodes, held=None), offer, facts.region)
    if offer is None or worst(access) is Status.FAIL:
        return replace(
            report, max_nodes=plan.nodes.kept, zones=tuple(offer.usable_zones) if offer else ()
        )
    quotas = {} if isinstance(facts.quotas, ArmError) else facts.quotas
    most = most_nodes(plan, facts.offers, quotas)
    if any(
        each.status is Status.FAIL and not each.id.startswith("quota-") for each in report.findings
    ):
        most = plan.nodes.kept  # the head node's size is closed here
    return replace(report, is_open=True, zones=tuple(offer.usable_zones), max_nodes=most)


def rank(reports: Sequence[RegionReport]) -> list[RegionReport]:
    """Regions that fit come first, then unchecked ones, then those nearest to fitting."""

    def key(report: RegionReport) -> tuple[int, bool, int, int, str]:
        room = report.max_nodes or 0
        return report.status.severity, not report.is_open, -room, -len(report.zones), report.region

    return sorted(reports, key=key)


def second_choice(ranked: Sequence[RegionReport]) -> RegionReport | None:
    """Where else to hold quota, since quota in one region is no promise of capacity there."""
    return next((report for report in ranked[1:] if report.is_open), None)
