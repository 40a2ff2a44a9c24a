"""Serve the rules to Pulumi, so that a violation is caught before its resource is created.

All are resource policies, because a stack policy runs only after the resources are made. A rule
that spans resources sees those declared earlier, and so stops the later one.
"""

import threading

from pulumi_policy import (
    Policy,
    PolicyConfigSchema,
    PolicyPack,
    ReportViolation,
    ResourceValidationArgs,
    ResourceValidationPolicy,
)
from pulumi_policy.proxy import UNKNOWN_OBJECT_VALUE, UnknownValueError

from ndforge.placement import UNKNOWN
from ndforge_policies import access_rules, fleet_rules, image_rules, mig_rules, placement_rules
from ndforge_policies.maybe import Breach
from ndforge_policies.reading import read
from ndforge_policies.resource import Resource
from ndforge_policies.rule import Context, Rule

RULES = (
    *placement_rules.RULES,
    *mig_rules.RULES,
    *image_rules.RULES,
    *access_rules.RULES,
    *fleet_rules.RULES,
)

_LOCK = threading.Lock()  # Pulumi validates resources side by side
_ALLOW_EXEMPTIONS = {
    "type": "boolean",
    "default": True,
    "description": "Whether a resource may exempt itself with a tag.",
}


class _NotVerifiedError(UnknownValueError):
    """Pulumi shows this as advice, and asks again at the update, before it creates anything."""

    def __init__(self, message: str) -> None:
        super().__init__(UNKNOWN_OBJECT_VALUE, [])
        self.message = message


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _violation(rule: Rule, resource: Resource, context: Context) -> Breach:
    breach = rule.check(resource, context)
    may_exempt = rule.exemptible and context.allows_exemptions
    reason = resource.waiver(rule.exemption_tag) if breach and may_exempt else ""
    if breach is None or (reason and reason is not UNKNOWN):
        return None
    if UNKNOWN in (breach, reason):
        return UNKNOWN
    exemption = f" Or exempt it with the tag {rule.exemption_tag}: REASON" if may_exempt else ""
    return f"{resource.name}: {breach}.\nFix: {rule.fix}.{exemption}"


def _policy(rule: Rule, stack: dict[str, list[Resource]]) -> Policy:
    def validate(args: ResourceValidationArgs, report: ReportViolation) -> None:
        parts = read(args.resource_type, args.urn, args.name, args.props)
        with _LOCK:
            stack[args.urn] = parts
            others = [part for urn, theirs in stack.items() if urn != args.urn for part in theirs]
        unverified = []
        for index, part in enumerate(parts):
            violation = _violation(rule, part, Context(others + parts[:index], args.get_config()))
            if violation is UNKNOWN:
                unverified.append(part.name)
            elif violation:
                report(violation, None)
        if unverified:
            raise _NotVerifiedError(
                f"{'; '.join(unverified)} is not verified: a value that the rule needs is unknown "
                "until the update, when it is checked before the resource is created"
            )

    return ResourceValidationPolicy(
        name=rule.id,
        description=sentence(rule.why),
        enforcement_level=rule.level,
        config_schema=PolicyConfigSchema({"allowExemptions": _ALLOW_EXEMPTIONS, **rule.settings}),
        validate=validate,
    )


def policies() -> list[Policy]:
    """The rules as Pulumi policies, for one run. They can join a pack of your own."""
    stack: dict[str, list[Resource]] = {}  # the resources seen so far, by URN
    return [_policy(rule, stack) for rule in RULES]


def serve() -> None:
    PolicyPack("ndforge", policies())
