"""Judge a plan against one region's facts."""

from dataclasses import replace

from ndforge import catalogue
from ndforge.arm.errors import ArmError
from ndforge.preflight import head_sizes
from ndforge.preflight.facts import RegionFacts, fold
from ndforge.preflight.offers import judge_offer, other_region
from ndforge.preflight.plan import CapacityPlan, Vms
from ndforge.preflight.quota import judge_quota
from ndforge_node.findings import Finding, Status, worst

_REGISTER = "run `az provider register --namespace Microsoft.Compute`, and wait a few minutes"


def judge(plan: CapacityPlan, facts: RegionFacts) -> list[Finding]:
    findings = _judge(plan, facts)
    head = _head_that_fits(plan, facts) if worst(findings) is Status.FAIL else None
    if head is None:
        return findings
    advice = f"use {head} for the head node, which fits (ndforge:headSize); or"
    return [
        replace(each, fix=f"{advice} {each.fix}") if each.status is Status.FAIL else each
        for each in findings
    ]


def _head_that_fits(plan: CapacityPlan, facts: RegionFacts) -> str | None:
    """Another size for the head node, if the head node is the only obstacle."""
    if plan.head is None or isinstance(facts.offers, ArmError):
        return None
    without = worst(_judge(replace(plan, head=None), facts))
    if without is Status.FAIL:
        return None
    for size in head_sizes.alternatives(plan.head.wanted.size, facts.offers):
        head = replace(plan.head, wanted=Vms(size), image_architecture="x64")
        if worst(_judge(replace(plan, head=head), facts)) is without:
            return size
    return None


def _judge(plan: CapacityPlan, facts: RegionFacts) -> list[Finding]:
    region, offers, quotas = facts.region, facts.offers, facts.quotas
    if _is_no_region(facts):
        message = "Azure offers no VMs in a region of this name"
        return [Finding("region-unknown", Status.FAIL, region, message, other_region(region))]
    findings = []
    if isinstance(offers, ArmError):
        findings.append(unread(f"sizes in {region}", offers))
        offers = {}
    elif offers or quotas:  # two empty lists say that the provider is not registered, and no more
        for group in plan.groups:
            offer = offers.get(fold(group.wanted.size))
            if offer is None and facts.unlisted:
                findings.append(unread(group.wanted.size, facts.unlisted))
            else:
                findings += judge_offer(group, offer, region)
    if isinstance(quotas, ArmError):
        findings.append(unread(f"quota in {region}", quotas))
    elif not quotas:
        message = "Azure lists no quota at all, so Microsoft.Compute is probably not registered"
        findings.append(_unregistered(f"quota in {region}", message))
    else:
        findings += judge_quota(plan, offers, quotas, region, facts.subscription)
    return findings


def unread(subject: str, error: ArmError) -> Finding:
    if error.code == "MissingSubscriptionRegistration":
        return _unregistered(subject, "the subscription is not registered for Microsoft.Compute")
    message = f"could not check: {error.cause}"
    return Finding("not-checked", Status.UNKNOWN, subject, message, error.fix)


def _unregistered(subject: str, message: str) -> Finding:
    return Finding("provider-not-registered", Status.UNKNOWN, subject, message, _REGISTER)


def _is_no_region(facts: RegionFacts) -> bool:
    refused = (
        isinstance(facts.quotas, ArmError) and facts.quotas.code == "NoRegisteredProviderFound"
    )
    return refused and facts.offers == {} and facts.region not in catalogue.GPU_REGIONS
