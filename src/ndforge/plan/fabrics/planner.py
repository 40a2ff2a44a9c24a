"""From a node count to switches, bandwidth and cables."""

from dataclasses import replace
from fractions import Fraction

from ndforge.diagnose.readers.nccl_tests import FAULTY_SHARE, HEALTHY_SHARE
from ndforge.errors import ArgumentError
from ndforge.plan.amounts import Amount, count, number
from ndforge.plan.fabrics import hardware, storage, verdicts
from ndforge.plan.fabrics.cables import BREAKOUT, FIBRE, TRUNK
from ndforge.plan.fabrics.orders import compute_orders, total
from ndforge.plan.fabrics.racks import RackLayout
from ndforge.plan.fabrics.result import BusBandwidth, FabricPlan
from ndforge.plan.fabrics.topology import Requirements, Topology, design

MOST_NODES = 100_000
_MOST_STORAGE_PORTS = 1024
_EXPECTED_SHARE = Fraction(9, 10)


def fabric(
    *,
    nodes: Amount,
    rails: Amount = 8,
    switch: str = "quantum-2",
    radix: Amount | None = None,
    oversubscription: Amount = 1,
    trim: bool = False,
    force_rails: bool = False,
    ufm: bool = False,
    adapter: str = "osfp",
    nodes_per_rack: Amount = 4,
    storage_ports: Amount = 0,
) -> FabricPlan:
    """Design a rail-optimised InfiniBand fat tree of up to three tiers.

    `trim` drops the uplinks that part-filled leaves do not need. `force_rails` gives each rail a
    leaf even where one switch would do. `storage_ports`, the ports of all storage servers, adds a
    storage rail.
    """
    parts = hardware.choose(switch, radix, adapter, nodes_per_rack)
    needs = Requirements(
        nodes=count("nodes", nodes, most=MOST_NODES),
        rails=_rails(rails),
        radix=parts.radix,
        oversubscription=_ratio(oversubscription),
        trim=trim,
        force_rails=force_rails,
        ufm=ufm,
    )
    targets = count("storage_ports", storage_ports, most=_MOST_STORAGE_PORTS, zero=True)
    plan = FabricPlan(
        nodes=needs.nodes,
        rails=needs.rails,
        most_nodes=needs.most_nodes,
        hardware=parts,
        findings=(),
        assumptions=tuple(verdicts.assumptions(needs, parts, has_storage=targets > 0)),
    )
    tree = design(needs)
    if tree is None:
        return replace(plan, findings=(verdicts.too_large(needs),))
    layout = RackLayout(tree, parts)
    findings = list(verdicts.judge(needs, tree))
    rail = storage.design(layout, targets) if targets else None
    if targets:
        findings += verdicts.judge_storage(tree.nodes, targets, rail)
    return replace(_counted(plan, layout), storage=rail, findings=tuple(findings))


def _counted(plan: FabricPlan, layout: RackLayout) -> FabricPlan:
    tree, gbps = layout.tree, layout.hardware.port_gbps
    ports, uplinks = tree.nodes * tree.rails, tree.leaves * tree.leaf_uplinks
    cables, bus = compute_orders(layout), _bus_bandwidth(tree, gbps)
    return replace(
        plan,
        tiers=1 + bool(tree.spines) + bool(tree.cores),
        leaves=tree.leaves,
        spines=tree.spines,
        cores=tree.cores,
        host_links=sum(map(tree.hosts_on, range(tree.rails))),
        leaf_spine_links=uplinks,
        spine_core_links=sum(mesh.links for mesh in tree.core_meshes()),
        oversubscription=float(tree.oversubscription),
        injection_gbps=ports * gbps,
        bisection_gbps=min(ports, uplinks or ports) * gbps // 2,
        bus_bandwidth=bus,
        breakouts=total(cables, BREAKOUT),
        trunks=total(cables, TRUNK),
        fibres=total(cables, FIBRE),
        cables=cables,
        node_racks=layout.node_racks,
        switch_racks=layout.switch_racks,
        topology=tree,
        estimates=("expected_gbs", "scattered_gbs") if bus else (),
    )


def _bus_bandwidth(tree: Topology, port_gbps: int) -> BusBandwidth | None:
    """The thresholds are those of `verify` and `diagnose`. One node measures only NVLink."""
    if tree.nodes == 1:
        return None
    ceiling = Fraction(tree.rails * port_gbps, 8)
    expected = ceiling * _EXPECTED_SHARE
    # A ring keeps to its rail, so within one unit it never needs an uplink.
    slowdown = max(Fraction(1), tree.oversubscription) if tree.nodes > tree.unit_nodes else 1
    return BusBandwidth(
        ceiling_gbs=float(ceiling),
        expected_gbs=float(expected),
        healthy_gbs=round(ceiling * HEALTHY_SHARE, 6),
        faulty_gbs=round(ceiling * FAULTY_SHARE, 6),
        scattered_gbs=float(expected / slowdown),
    )


def _rails(given: Amount) -> int:
    rails = count("rails", given, most=MOST_NODES)
    if rails not in verdicts.RAILS:
        raise ArgumentError("rails", given, "a node has 2, 4 or 8", fix="give its compute adapters")
    return rails


def _ratio(given: Amount) -> Fraction:
    """Downlinks for each uplink: 3, 3:1 or 4:3."""
    down, colon, up = str(given).partition(":")
    most = verdicts.MOST_OVERSUBSCRIPTION
    problem = f"it is not a ratio from 1:1 to {most}:1"
    refusal = ArgumentError("oversubscription", given, problem, fix="write it like 1, 3:1 or 4:3")
    try:
        ratio = number("down", down if colon else given, most=1000)
        ratio /= number("up", up if colon else 1, most=1000)
    except ArgumentError:
        raise refusal from None
    if not 1 <= ratio <= most:
        raise refusal
    return ratio
