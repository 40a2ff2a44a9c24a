"""The fabric planner's answer, and the cable list that follows from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from ndforge.errors import InputError
from ndforge.plan.answer import Answer
from ndforge.plan.fabrics.cables import Link, cells
from ndforge.plan.fabrics.hardware import Hardware
from ndforge.plan.fabrics.orders import Order
from ndforge.plan.fabrics.racks import RackLayout
from ndforge.plan.fabrics.storage import StorageRail, storage_rows
from ndforge.plan.fabrics.topology import Topology
from ndforge.plan.fabrics.wiring import compute_rows
from ndforge_node.findings import Status


@dataclass(frozen=True)
class BusBandwidth:
    """What nccl-tests should print for a ring all-reduce of 4 GB or more."""

    ceiling_gbs: float
    expected_gbs: float
    healthy_gbs: float
    faulty_gbs: float
    scattered_gbs: float  # expected, if every hop of the ring leaves its leaf


@dataclass(frozen=True, kw_only=True)
class FabricPlan(Answer):
    """Counts are of the compute fabric, and zero if none fits."""

    nodes: int
    rails: int
    most_nodes: int
    tiers: int = 0
    leaves: int = 0
    spines: int = 0
    cores: int = 0
    host_links: int = 0
    leaf_spine_links: int = 0
    spine_core_links: int = 0
    oversubscription: float | None = None
    injection_gbps: int = 0
    bisection_gbps: int = 0
    bus_bandwidth: BusBandwidth | None = None
    breakouts: int = 0
    trunks: int = 0
    fibres: int = 0
    cables: tuple[Order, ...] = ()
    node_racks: int = 0
    switch_racks: int = 0
    hardware: Hardware
    topology: Topology | None = None
    storage: StorageRail | None = None


def rack_layout_of(plan: FabricPlan) -> RackLayout:
    for finding in plan.findings:
        if finding.status is Status.FAIL:
            raise InputError(f"there is no design: {finding.message}", fix=finding.fix)
    assert plan.topology is not None
    return RackLayout(plan.topology, plan.hardware)


def fabric_links(plan: FabricPlan) -> Iterator[Link]:
    """Every link of a design: the compute fabric from the hosts up, then the storage rail."""
    return map(Link.from_row, islice(fabric_csv(plan), 1, None))


def fabric_csv(plan: FabricPlan) -> Iterator[str]:
    """The links of a design as lines of CSV, the header first."""
    layout = rack_layout_of(plan)
    storage = storage_rows(layout, plan.storage) if plan.storage else ()
    return chain([cells(*Link._fields) + "\n"], compute_rows(layout), storage)
