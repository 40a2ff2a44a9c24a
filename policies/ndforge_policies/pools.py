"""AKS node pools, whether declared alone or inside their cluster."""

from typing import Any, NamedTuple

from ndforge.placement import UNKNOWN, Unknown
from ndforge_policies.machines import size_has_gpus
from ndforge_policies.maybe import Maybe, any_of, as_text, is_one_of, is_set
from ndforge_policies.resource import Resource, field, listed


class NodeGroup(NamedTuple):
    size: str | Unknown
    most: int | Unknown  # with the autoscaler on, its limit


class NodePool(Resource):
    @property
    def nodes(self) -> list[NodeGroup]:
        """The nodes by size. Only a pool of the type VirtualMachines can have several sizes."""
        several = [
            _nodes(field(profile, "size", ""), field(profile, count, 1))
            for scaling, count in (("manual", "count"), ("autoscale", "maxCount"))
            for profile in listed(self.get(f"virtualMachinesProfile.scale.{scaling}"))
        ]
        return several or [_nodes(self.get("vmSize", ""), self._most_nodes())]

    def _most_nodes(self) -> Any:
        count, limit = self.get("count", 1), self.get("maxCount")
        autoscales = self.get("enableAutoScaling", False)
        if not autoscales or limit is None:
            return count
        return UNKNOWN if autoscales is UNKNOWN else limit

    @property
    def has_gpus(self) -> Maybe:
        return any_of(*(size_has_gpus(size) for size, _ in self.nodes))

    @property
    def mig_profile(self) -> Any:
        """The one profile that fills every GPU."""
        return self.get("gpuInstanceProfile") or None

    @property
    def mig_layout(self) -> list[Any]:
        """The profiles on one GPU. An unknown list gives one UNKNOWN."""
        return listed(self.get("gpuProfile.nvidia.migProfiles"))

    def has_mig_strategy(self, *names: str) -> Maybe:
        return is_one_of(self.get("gpuProfile.nvidia.migStrategy"), *names)

    @property
    def has_mig(self) -> Maybe:
        profiles = map(is_set, [self.mig_profile, *self.mig_layout])
        return any_of(*profiles, self.has_mig_strategy("single", "mixed"))


def _nodes(size: Any, count: Any) -> NodeGroup:
    # Nothing checks the types in a generic resource. Azure refuses a count that is no number.
    most = UNKNOWN if count is UNKNOWN else int(count) if str(count).isdecimal() else 1
    return NodeGroup(as_text(size), most)
