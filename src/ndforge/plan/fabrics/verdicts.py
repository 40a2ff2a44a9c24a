"""The fabric planner's findings and assumptions."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from ndforge.plan.fabrics import storage
from ndforge.plan.fabrics.hardware import QUANTUM_X800, Hardware
from ndforge.plan.fabrics.topology import UFM_LINKS, Requirements, Topology, design
from ndforge.words import counted, figure
from ndforge_node.findings import Finding, Status

RAILS = (2, 4, 8)
MOST_OVERSUBSCRIPTION = 15


def too_large(needs: Requirements) -> Finding:
    ratios = range(int(needs.oversubscription) + 1, MOST_OVERSUBSCRIPTION + 1)
    changes = (
        {f"{QUANTUM_X800.switch} switches": replace(needs, radix=QUANTUM_X800.radix)},
        {f"{n} rails": replace(needs, rails=n) for n in reversed(RAILS)},
        {f"oversubscription {n}": replace(needs, oversubscription=Fraction(n)) for n in ratios},
    )
    ways = [f"plan {needs.most_nodes:,} nodes or fewer"]
    for mildest_first in changes:
        ways += [
            f"or use {change}, for up to {changed.most_nodes:,}"
            for change, changed in mildest_first.items()
            if changed.most_nodes >= needs.nodes
        ][:1]
    message = f"{needs.nodes:,} nodes need over three tiers of {needs.radix}-port switches"
    return Finding("fabric-size", Status.FAIL, "compute", message, ",\n".join(ways))


def judge(needs: Requirements, tree: Topology) -> Iterator[Finding]:
    message = f"room for {counted(tree.nodes)} on {_switches(tree)}"
    yield Finding("fabric-size", Status.PASS, "compute", message)
    if tree.oversubscription > 1:
        message = f"{figure(tree.oversubscription)}:1 slows traffic between leaves"
        even = design(replace(needs, oversubscription=Fraction(1)))
        fix = f"keep a job within one unit of {tree.unit_nodes} nodes"
        fix += f"; 1:1 takes {_switches(even)}" if even else ""
        yield Finding("fabric-oversubscribed", Status.WARN, "compute", message, fix)
    if tree.pod_spines == 1:
        fix = "keep a spare switch" + (", or do not trim" if needs.trim else "")
        yield _one_spine("compute", fix)
    without = design(replace(needs, ufm=False)) if needs.ufm else None
    if without and without.switches < tree.switches:
        message = f"its ports take {tree.switches - without.switches:,} more switches"
        nodes = without.units * without.unit_nodes - len(tree.ufm_ports_on(0))
        fix = f"give it a node's place: {counted(nodes)} and UFM fit {_switches(without)}"
        yield Finding("fabric-ufm", Status.WARN, "UFM", message, fix)


def judge_storage(nodes: int, ports: int, rail: storage.StorageRail | None) -> Iterator[Finding]:
    if rail is None:
        message = f"{counted(nodes)} and {counted(ports, 'port')} need over two tiers"
        most = storage.most_nodes(ports)
        fix = f"split it: each storage rail with that many ports serves up to {most:,} nodes"
        yield Finding("fabric-storage", Status.FAIL, "storage", message, fix)
        return
    switches = counted(rail.leaves + rail.spines, "switch", "switches")
    yield Finding("fabric-storage", Status.PASS, "storage", f"a rail of its own on {switches}")
    if rail.spines == 1:
        yield _one_spine("storage", "keep a spare switch")


def assumptions(needs: Requirements, hardware: Hardware, has_storage: bool) -> Iterator[str]:
    yield (
        f"A cluster you own; Azure builds its own fabric. Each node has {needs.rails} single-port "
        f"adapters, one a rail. A {hardware.switch} switch has {hardware.radix} ports of "
        f"{hardware.port_gbps} Gb/s, two to a cage. Rates are one-way; Gb is bits and GB bytes."
    )
    uplinks = "Part-filled leaves keep all their uplinks, so that nodes can be added."
    if needs.trim:
        uplinks = "Leaves have only the uplinks that their nodes need."
    yield (
        f"Oversubscription is at most {figure(needs.oversubscription)}:1. {uplinks} "
        "Rails are optional at 16 nodes, advised at 32 and needed from 64."
    )
    yield (
        f"UFM, the fabric's manager, takes {UFM_LINKS} leaf ports on two appliances."
        if needs.ufm
        else "No ports are kept for UFM: run the subnet manager on a switch or a node."
    )
    yield (
        f"A rack holds {counted(hardware.nodes_per_rack)} or {hardware.switches_per_rack} "
        "switches. A tier is DAC if it stays in one rack, else AOC. Keep a rail's lengths equal."
    )
    yield (
        "Storage has one more adapter in each node, and quantum-2 switches: "
        f"{storage.NODE_DOWNLINKS} nodes or {storage.TARGET_DOWNLINKS} target ports to a leaf."
        if has_storage
        else "No storage rail. Checkpoints that share the compute rails stall collectives."
    )
    yield "Bus bandwidth is nccl-tests' busbw for an all-reduce of 4 to 8 GB with NCCL_ALGO=Ring."


def _one_spine(subject: str, fix: str) -> Finding:
    message = "each leaf depends on a single spine"
    return Finding("fabric-one-spine", Status.WARN, subject, message, fix)


def _switches(tree: Topology) -> str:
    return counted(tree.switches, "switch", "switches")
