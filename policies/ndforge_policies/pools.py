"""AKS node pools, whether declared alone or inside their cluster."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ndforge.placement import UNKNOWN, Unknown
from ndforge_policies.machines import size_has_gpus
from ndforge_policies.maybe import Maybe, any_of, is_one_of, is_set
from ndforge_policies.resource import AGENT_POOL, Resource, field, listed


class NodeGroup(NamedTuple):
    size: str | Unknown
    most: int | Unknown  # with the autoscaler on, its limit


@dataclass(frozen=True)
class NodePool:
    resource: Resource

    @classmethod
    def of(cls, resource: Resource) -> "NodePool | None":
        return cls(resource) if resource.kind == AGENT_POOL else None

    @property
    def nodes(self) -> list[NodeGroup]:
        """Of one size, but for a pool of the type VirtualMachines, which may have several."""
        get = self.resource.get
        several = [
            _nodes(field(profile, "size", ""), field(profile, count, 1))
            for scaling, count in (("manual", "count"), ("autoscale", "maxCount"))
            for profile in listed(get(f"virtualMachinesProfile.scale.{scaling}"))
        ]
        return several or [_nodes(get("vmSize", ""), self._most_nodes())]

    def _most_nodes(self) -> Any:
        count, limit = self.resource.get("count", 1), self.resource.get("maxCount")
        autoscales = self.resource.get("enableAutoScaling", False)
        if not autoscales or limit is None:
            return count
        return UNKNOWN if autoscales is UNKNOWN else limit

    @property
    def has_gpus(self) -> Maybe:
        return any_of([size_has_gpus(size) for size, _ in self.nodes])

    @property
    def mig_profile(self) -> Any:
        """The one profile that fills every GPU."""
        return self.resource.get("gpuInstanceProfile") or None

    @property
    def mig_layout(self) -> list[Any]:
        """The profiles on one GPU. An unknown list gives one UNKNOWN."""
        return listed(self.resource.get("gpuProfile.nvidia.migProfiles"))

    def has_mig_strategy(self, *names: str) -> Maybe:
        return is_one_of(self.resource.get("gpuProfile.nvidia.migStrategy"), *names)

    @property
    def has_mig(self) -> Maybe:
        profiles = map(is_set, [self.mig_profile, *self.mig_layout])
        return any_of([*profiles, self.has_mig_strategy("single", "mixed")])


def _nodes(size: Any, count: Any) -> NodeGroup:
    # Nothing checks the types in a generic resource. Azure refuses a count that is no number.
    most = UNKNOWN if count is UNKNOWN else int(count) if str(count).isdecimal() else 1
    return NodeGroup(UNKNOWN if size is UNKNOWN else str(size), most)
