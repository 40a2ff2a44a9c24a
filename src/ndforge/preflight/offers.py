"""Is a size open to this subscription, in this region and zone, and fit for its purpose?"""

import difflib
from collections.abc import Iterator
from dataclasses import replace

from ndforge import catalogue
from ndforge.preflight.facts import Offer
from ndforge.preflight.plan import HEAD, VmGroup
from ndforge_node.findings import Finding, Status


def judge_offer(group: VmGroup, offer: Offer | None, region: str) -> list[Finding]:
    subject = f"{group.wanted.size} ({group.label})"
    if offer is None:
        fix = "choose another size" if group.label == HEAD else other_region(region)
        message = f"not offered in {region}"
        problems = [Finding("size-not-offered", Status.FAIL, subject, message, fix)]
    else:
        problems = [
            *_judge_access(group, offer, subject, region),
            *_judge_features(group, offer, subject, region),
        ]
    if offer and not problems:
        zones = f", zones {', '.join(offer.usable_zones)}" if offer.usable_zones else ""
        return [Finding("size-offered", Status.PASS, subject, f"open in {region}{zones}")]
    problems = [replace(problem, facts={"for": group.label}) for problem in problems]
    return problems if group.acquires else [as_warning(problem) for problem in problems]


def other_region(region: str) -> str:
    close = difflib.get_close_matches(region, catalogue.GPU_REGIONS, n=1, cutoff=0.8)
    typo = close and region not in catalogue.GPU_REGIONS
    return f"did you mean {close[0]}?" if typo else "choose another region"


def as_warning(finding: Finding) -> Finding:
    """What would stop new machines is only a warning for those already running."""
    if finding.status is not Status.FAIL:
        return finding
    message = f"{finding.message}; this change allocates nothing, but a lost VM may not come back"
    return replace(finding, status=Status.WARN, message=message)


def _judge_access(group: VmGroup, offer: Offer, subject: str, region: str) -> Iterator[Finding]:
    ask = f"ask Azure support to open {offer.name} in {region}"
    usable = " or ".join(offer.usable_zones)
    other_zone = f"use zone {usable}" if usable else "set no zone"
    if offer.restriction:
        message = f"restricted for this subscription in {region} ({offer.restriction})"
        yield Finding("size-restricted", Status.FAIL, subject, message, f"{ask}, or go elsewhere")
    elif group.zone in offer.restricted_zones:
        message = f"zone {group.zone} of {region} is restricted for this subscription"
        yield Finding("zone-restricted", Status.FAIL, subject, message, f"{other_zone}, or {ask}")
    elif group.zone and group.zone not in offer.zones:
        message = f"not offered in zone {group.zone} of {region}"
        yield Finding("zone-not-offered", Status.FAIL, subject, message, other_zone)
    elif offer.restricted_zones and not usable:
        message = (
            f"every zone of {region} is restricted for this subscription; Azure accepts a "
            "deployment with no zone, but may find no hardware for it"
        )
        yield Finding("zone-restricted", Status.WARN, subject, message, ask)


def _judge_features(group: VmGroup, offer: Offer, subject: str, region: str) -> Iterator[Finding]:
    for needed, present, finding_id, feature, fix in [
        (group.needs_rdma, offer.rdma, "no-rdma", "RDMA", "choose a size with an `r` in its name"),
        (group.wanted.spot, offer.spot, "no-spot", "Spot", "turn Spot off, or try another region"),
    ]:
        if needed and present is None:
            message = f"Azure does not say whether it has {feature} in {region}"
            yield Finding(finding_id, Status.UNKNOWN, subject, message, "ask Azure support")
        elif needed and not present:
            yield Finding(finding_id, Status.FAIL, subject, f"has no {feature} in {region}", fix)
    name = catalogue.decode(offer.name)
    wanted, actual = group.image_architecture, offer.architecture or (name and name.architecture)
    if wanted and actual and wanted.lower() != actual.lower():
        message = f"it is {actual}, and the image is {wanted}"
        yield Finding("wrong-architecture", Status.FAIL, subject, message, f"use an {actual} image")
