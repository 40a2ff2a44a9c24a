"""What a rule is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pulumi_policy import EnforcementLevel

from ndforge_node.findings import Status
from ndforge_policies.machines import ScaleSetOrVm
from ndforge_policies.maybe import Breach
from ndforge_policies.pools import NodePool
from ndforge_policies.resource import Resource

EXEMPTION_PREFIX = "ndforge-exempt-"

_LEVELS = {Status.FAIL: EnforcementLevel.MANDATORY, Status.WARN: EnforcementLevel.ADVISORY}


@dataclass(frozen=True)
class Context:
    """What a rule knows beyond its resource."""

    earlier: Sequence[Resource]  # the stack's other resources, as far as they are declared yet
    settings: Mapping[str, Any]

    @property
    def allows_exemptions(self) -> bool:
        return bool(self.settings.get("allowExemptions", True))


@dataclass(frozen=True, kw_only=True)
class Rule:
    id: str
    status: Status | None  # FAIL blocks a deployment, WARN advises, None is off until configured
    catches: str
    why: str
    fix: str
    on_machines: Callable[[ScaleSetOrVm, Context], Breach] | None = None
    on_pools: Callable[[NodePool, Context], Breach] | None = None
    on_any: Callable[[Resource, Context], Breach] | None = None
    settings: Mapping[str, dict[str, Any]] = field(default_factory=dict)  # JSON schemas
    exemptible: bool = True

    @property
    def exemption_tag(self) -> str:
        return EXEMPTION_PREFIX + self.id

    @property
    def level(self) -> EnforcementLevel:
        return _LEVELS[self.status] if self.status else EnforcementLevel.DISABLED

    def check(self, resource: Resource, context: Context) -> Breach:
        """A resource passes if the rule has no check for its kind."""
        if self.on_machines and isinstance(resource, ScaleSetOrVm):
            return self.on_machines(resource, context)
        if self.on_pools and isinstance(resource, NodePool):
            return self.on_pools(resource, context)
        return self.on_any(resource, context) if self.on_any else None
