"""What a rule is."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ndforge.placement import UNKNOWN, Unknown
from ndforge_node.findings import Status
from ndforge_policies.machines import ScaleSetOrVm
from ndforge_policies.pools import NodePool
from ndforge_policies.resource import Resource

EXEMPTION_PREFIX = "ndforge-exempt-"

# What is wrong; UNKNOWN if that takes a value which is not known yet; or None.
Breach = str | Unknown | None


@dataclass(frozen=True)
class Context:
    """What a rule knows beyond its resource."""

    earlier: Sequence[Resource]  # the stack's other resources, as far as they are declared yet
    settings: Mapping[str, Any]

    @property
    def allows_exemptions(self) -> bool:
        return bool(self.settings.get("allowExemptions", True))


Check = Callable[[Resource, Context], Breach]


@dataclass(frozen=True, kw_only=True)
class Rule:
    id: str
    status: Status | None  # FAIL blocks a deployment, WARN advises, None is off until configured
    catches: str
    why: str
    fix: str
    check: Check
    settings: Mapping[str, dict[str, Any]] = field(default_factory=dict)  # JSON schemas
    exemptible: bool = True

    @property
    def exemption_tag(self) -> str:
        return EXEMPTION_PREFIX + self.id


def on_machines(check: Callable[[ScaleSetOrVm, Context], Breach]) -> Check:
    """A check of scale sets and VMs, which passes every other resource."""

    def on_resource(resource: Resource, context: Context) -> Breach:
        machines = ScaleSetOrVm.of(resource)
        return check(machines, context) if machines else None

    return on_resource


def on_pools(check: Callable[[NodePool, Context], Breach]) -> Check:
    """A check of AKS pools, which passes every other resource."""

    def on_resource(resource: Resource, context: Context) -> Breach:
        pool = NodePool.of(resource)
        return check(pool, context) if pool else None

    return on_resource


def either(*checks: Check) -> Check:
    return lambda resource, context: worst(check(resource, context) for check in checks)


def worst(breaches: Iterable[Breach]) -> Breach:
    """The first that is certain, so that no unknown value hides it."""
    found = [breach for breach in breaches if breach is not None]
    return min(found, key=lambda breach: breach is UNKNOWN, default=None)
