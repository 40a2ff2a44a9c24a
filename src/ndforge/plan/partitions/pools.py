"""A sized pool, written out for the answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from ndforge.catalogue.mig import aks
from ndforge.catalogue.mig.layouts import place
from ndforge.catalogue.mig.sizes import MigSize
from ndforge.plan.partitions import packing
from ndforge.plan.partitions.choice import SizedPool, total_nodes
from ndforge.plan.partitions.results import Alternative, GpuInstance, PlannedPool, Slices


@dataclass(frozen=True)
class PoolHardware:
    """What all the pools of a plan share. `node` is None when there is no demand."""

    size: MigSize
    max_pods: int
    node: packing.NodeCapacity | None

    def usd(self, nodes: int, hours: int = 1) -> float | None:
        price = self.size.usd_per_hour
        return None if price is None else float(Fraction(str(price)) * nodes * hours)

    def alternative(self, strategy: str, pools: Sequence[SizedPool]) -> Alternative:
        nodes = total_nodes(pools)
        return Alternative(
            strategy=strategy,
            nodes=nodes,
            vcpus=nodes * self.size.vcpus,
            usd_per_hour=self.usd(nodes),
            pools=tuple(map(self.pool, pools)),
        )

    def pool(self, sized: SizedPool) -> PlannedPool:
        layout, strategy, gpus = sized.layout, sized.strategy, self.size.gpus
        name = aks.pool_name(layout, strategy)
        label = aks.slice_label(layout, strategy)
        taint = f"{aks.SLICE_KEY}={label}:NoSchedule"
        basics = (
            f"--name {name} --node-vm-size {self.size.name} --node-count {sized.nodes} "
            f"--max-pods {self.max_pods} --labels {aks.SLICE_KEY}={label} --node-taints {taint}"
        )
        partitions = aks.layout_flags(layout, strategy)
        return PlannedPool(
            name=name,
            strategy=strategy,
            layout=tuple(profile.name for profile in layout),
            placement=tuple(
                GpuInstance(profile=profile.name, start=start, slots=profile.slots)
                for profile, start in zip(layout, place(layout) or (), strict=True)
            ),
            nodes=sized.nodes,
            limited_by=self._limit(sized),
            resources=aks.resources(layout, strategy, gpus) if gpus else None,
            node_selector={aks.SLICE_KEY: label},
            taint=taint,
            az_flags=tuple(f"{basics} {partitions}".split()) if partitions else None,
        )

    def slices(self, sized: SizedPool) -> Iterator[Slices]:
        if self.node is None:
            return
        wanted = packing.by_profile(sized.demand)
        served = packing.running(self.node, sized.layout, sized.nodes, sized.demand)
        for profile in sorted({*wanted, *sized.layout}):
            offered = sized.layout.count(profile) * self.node.gpus * sized.nodes
            yield Slices(
                profile=profile.name,
                pool=aks.pool_name(sized.layout, sized.strategy) if offered else None,
                resource=aks.resource_name(profile, sized.strategy) if offered else None,
                demand=wanted[profile],
                offered=offered,
                idle=offered - served[profile],
                pending=wanted[profile] - served[profile],
            )

    def _limit(self, sized: SizedPool) -> str | None:
        demand = [pods for pods in sized.demand if pods.profile in sized.layout]
        if self.node is None or not demand or sized.nodes == 1:
            return None
        if packing.nodes_for_slices(self.node, sized.layout, demand) >= sized.nodes:
            return "slices"
        return packing.shortage(self.node, sized.nodes - 1, demand)
