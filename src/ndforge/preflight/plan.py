"""What a deployment wants from a region, beside what it holds there already."""

from dataclasses import dataclass, replace
from functools import cached_property

from ndforge import placement
from ndforge.preflight import head_sizes

NODES = "GPU nodes"
HEAD = "head node"
REPAIRER = "repair loop's VM"


@dataclass(frozen=True)
class Vms:
    """A number of VMs of one size."""

    size: str
    count: int = 1
    spot: bool = False


@dataclass(frozen=True)
class VmGroup:
    """The GPU nodes, a pool or the head. `held` includes deallocated VMs, as Azure's usage does."""

    label: str
    wanted: Vms
    held: Vms | None = None
    zone: str | None = None
    image_architecture: str | None = None
    rebuilds: bool = False
    needs_fabric: bool = True  # False if its VMs work apart, even on a size with InfiniBand

    @property
    def kept(self) -> int:
        """How many of the held VMs can simply stay."""
        unchanged = replace(self, wanted=replace(self.wanted, count=0))
        return self.held.count if self.held and not unchanged.acquires else 0

    @property
    def needs_rdma(self) -> bool:
        return self.needs_fabric and self.wanted.count > 1 and placement.has_rdma(self.wanted.size)

    @property
    def acquires(self) -> bool:
        """Whether Azure must allocate anything. If not, no quota or restriction can stop it."""
        if self.held is None or self.rebuilds:
            return True
        held, wanted = self.held, self.wanted
        same_kind = held.size.lower() == wanted.size.lower() and held.spot == wanted.spot
        return not same_kind or wanted.count > held.count


@dataclass(frozen=True)
class CapacityPlan:
    nodes: VmGroup
    head: VmGroup | None = None
    others: tuple[VmGroup, ...] = ()  # further scale sets, or the repair loop's VM

    def holding(self, nodes: int) -> "CapacityPlan":
        """A cluster that holds some nodes already is taken to hold its head node too."""
        if not nodes:
            return self
        head = self.head and replace(self.head, held=self.head.wanted)
        held = replace(self.nodes, held=replace(self.nodes.wanted, count=nodes))
        return replace(self, nodes=held, head=head)

    def concerns(self, size: str) -> bool:
        """Whether the plan needs the facts about a size. A region lists over a thousand."""
        return size.lower() in self._sizes or (
            self.head is not None and head_sizes.is_candidate(size)
        )

    @cached_property
    def _sizes(self) -> set[str]:
        return {
            vms.size.lower() for group in self.groups for vms in (group.wanted, group.held) if vms
        }

    @property
    def groups(self) -> list[VmGroup]:
        return [self.nodes, *self.others, *filter(None, [self.head])]

    @property
    def acquires(self) -> bool:
        return any(group.acquires for group in self.groups)
