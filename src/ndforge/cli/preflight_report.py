"""Print what `ndforge preflight` found, as text or JSON."""

import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from ndforge.cli.terminal import table, wants_colour
from ndforge.preflight.cost import Cost
from ndforge.preflight.plan import HEAD, NODES, Vms
from ndforge.preflight.scan import RegionReport, second_choice
from ndforge_node.findings import Finding, Status, render_json, render_text

_NOT_CAPACITY = "Quota is not capacity: Azure may still have no free hardware when you deploy."


@dataclass(frozen=True)
class Report:
    """The verdict is that of the best region, so a scan passes if any one region fits."""

    nodes: Vms
    ranked: Sequence[RegionReport]
    notes: Sequence[Finding]  # hold in every region
    cost: Cost | None

    @property
    def findings(self) -> list[Finding]:
        findings = [*self.ranked[0].findings, *self.notes]
        if unread := [each.region for each in self.ranked[1:] if each.status is Status.UNKNOWN]:
            message = f"could not be checked: {', '.join(unread)}"
            fix = "name one in --region to see why"
            findings.append(Finding("regions-not-checked", Status.WARN, "regions", message, fix))
        return findings

    def as_json(self) -> str:
        second = second_choice(self.ranked)
        regions = [
            {
                "region": each.region,
                "status": each.status.value,
                "max_nodes": each.max_nodes,
                "zones": each.zones,
                "findings": [finding.as_dict() for finding in each.findings],
            }
            for each in self.ranked
        ]
        return render_json(
            self.findings,
            regions=regions,
            second_region=second.region if second else None,
            cost=asdict(self.cost) if self.cost else None,
            note=_NOT_CAPACITY,
        )

    def as_text(self) -> str:
        best = self.ranked[0]
        details = render_text(self.findings, colour=wants_colour())
        if len(self.ranked) > 1:
            sections = [self._table(), f"In {best.region}:\n{details}", self._second_region()]
        else:
            sections = [details]
            if best.is_open and best.max_nodes is not None:
                sections.append(f"The most nodes that fit the quota today: {best.max_nodes}.")
        return "\n\n".join(filter(None, [*sections, f"{self._cost()}\n{_NOT_CAPACITY}"]))

    def _table(self) -> str:
        absent = [each.region for each in self.ranked if _is_not_offered(each)]
        rows: list[tuple[object, ...]] = [("REGION", "STATUS", "MAX NODES", "ZONES", "OBSTACLE")]
        for each in self.ranked:
            if each.region not in absent:
                most = "?" if each.max_nodes is None else each.max_nodes
                zones = ",".join(each.zones) or "-"
                rows.append((each.region, each.status.value, most, zones, _obstacle(each)))
        sections = [table(rows)] if len(rows) > 1 else []
        return "\n".join(sections + ([f"Not offered in {', '.join(absent)}."] if absent else []))

    def _second_region(self) -> str:
        second = second_choice(self.ranked)
        if second is None:
            some_unknown = any(each.status is Status.UNKNOWN for each in self.ranked)
            region = "second region that could be checked" if some_unknown else "second region"
            return f"No {region} has this size open to you; Azure support can open one."
        if second.fits:
            return f"Second region: {second.region} fits too. Keep its quota as a fallback."
        obstacles = [each for each in second.findings if each.status is not Status.PASS]
        advice = f"the size is open in {second.region} too, but:"
        if all(each.id.startswith("quota-") for each in obstacles):
            advice = f"request quota in {second.region} too, as a fallback."
        return f"Second region: {advice}\n{render_text(obstacles, colour=wants_colour())}"

    def _cost(self) -> str:
        if self.cost is None:
            return f"Cost: the catalogue has no price for {self.nodes.size}; give yours in --rate."
        return (
            f"Cost: ${self.cost.usd_per_hour:,.2f} an hour, ${self.cost.usd_per_month:,.0f} "
            f"a month for {self.nodes.count} x {self.nodes.size} alone, at {self.cost.source}."
        )


def _is_not_offered(report: RegionReport) -> bool:
    return any(f.id == "size-not-offered" and f.facts["for"] == NODES for f in report.findings)


def _obstacle(report: RegionReport) -> str:
    if report.status is Status.PASS:
        return ""
    finding = next(each for each in report.findings if each.status is report.status)
    if "short" in finding.facts:
        return f"{finding.subject}: {finding.facts['short']} {finding.facts['unit']} short"
    whose = f"{HEAD}: " if finding.facts.get("for") == HEAD else ""
    return whose + textwrap.shorten(finding.message, width=100, placeholder="...")
