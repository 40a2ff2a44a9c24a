"""The storage rail: its own adapter in each node and its own Quantum-2 switches, in two tiers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

from ndforge.plan.fabrics import cables
from ndforge.plan.fabrics.cables import AOC, BREAKOUT, DAC, FIBRE, MPO, TRUNK, Device, Link, cells
from ndforge.plan.fabrics.hardware import QUANTUM_2
from ndforge.plan.fabrics.orders import Order, tally
from ndforge.plan.fabrics.racks import RackLayout
from ndforge.plan.rounding import ceil_div

STORAGE = "storage"
_RADIX = QUANTUM_2.radix
_PLUGS = cables.switch_plugs(_RADIX)
NODE_DOWNLINKS, TARGET_DOWNLINKS = 36, 32  # about 4:3 for nodes, and 1:1 for targets
_NODE_UPLINKS, _TARGET_UPLINKS = _RADIX - NODE_DOWNLINKS, _RADIX - TARGET_DOWNLINKS
# With more, some leaf would have no link to some spine.
_MOST_SPINES = _NODE_UPLINKS

_Host = tuple[Device, int]  # and its adapter


@dataclass(frozen=True)
class StorageRail:
    node_ports: int
    target_ports: int
    leaves: int
    spines: int
    leaf_spine_links: int
    cables: tuple[Order, ...] = ()


def most_nodes(target_ports: int) -> int:
    spare = _MOST_SPINES * _RADIX - ceil_div(target_ports, TARGET_DOWNLINKS) * _TARGET_UPLINKS
    return max(0, spare // _NODE_UPLINKS) * NODE_DOWNLINKS


def design(layout: RackLayout, target_ports: int) -> StorageRail | None:
    """None if two tiers cannot hold it."""
    nodes = layout.tree.nodes
    if nodes > most_nodes(target_ports):
        return None
    if nodes + target_ports <= _RADIX:
        rail = StorageRail(nodes, target_ports, leaves=1, spines=0, leaf_spine_links=0)
    else:
        near, far = ceil_div(nodes, NODE_DOWNLINKS), ceil_div(target_ports, TARGET_DOWNLINKS)
        uplinks = near * _NODE_UPLINKS + far * _TARGET_UPLINKS
        rail = StorageRail(nodes, target_ports, near + far, ceil_div(uplinks, _RADIX), uplinks)
    return replace(rail, cables=tally(map(Link.from_row, storage_rows(layout, rail))))


def storage_rows(layout: RackLayout, rail: StorageRail) -> Iterator[str]:
    nodes = [(node, layout.tree.rails + 1) for node in layout.nodes()]
    targets = [
        (Device(cables.numbered("target", n, rail.target_ports), "storage"), 1)
        for n in range(rail.target_ports)
    ]
    leaves = _switches("storage-leaf", rail.leaves, after=0)
    end = layout.hardware.adapter_end
    if not rail.spines:
        yield from _downlinks(leaves[0], nodes + targets, end)
        return
    groups = [
        (hosts[start : start + room], room)
        for hosts, room in ((nodes, NODE_DOWNLINKS), (targets, TARGET_DOWNLINKS))
        for start in range(0, len(hosts), room)
    ]
    for leaf, (hosts, _) in zip(leaves, groups, strict=True):
        yield from _downlinks(leaf, hosts, end)
    spines = _switches("storage-spine", rail.spines, after=rail.leaves)
    yield from _uplinks(leaves, [room for _, room in groups], spines)


def _switches(name: str, total: int, after: int) -> list[Device]:
    racks = (
        f"storage-network-{(after + n) // QUANTUM_2.switches_per_rack + 1}" for n in range(total)
    )
    return [Device(cables.numbered(name, n, total), rack) for n, rack in enumerate(racks)]


def _downlinks(leaf: Device, hosts: Sequence[_Host], end: str) -> Iterator[str]:
    endings = cables.label_endings(_RADIX, BREAKOUT)
    for port, (host, adapter) in enumerate(hosts):
        cable = (leaf.name + endings[port], STORAGE, "", BREAKOUT, AOC)
        yield cells(*cable, *host, adapter, 1, end, *leaf, _PLUGS[port]) + "\n"


def _uplinks(
    leaves: Sequence[Device], first_uplinks: Sequence[int], spines: Sequence[Device]
) -> Iterator[str]:
    """Dealt to the spines in turn: by the cage while that reaches them all, else by the port."""
    if 2 * len(spines) <= _NODE_UPLINKS:
        width, kind, medium = 2, TRUNK, DAC if leaves[0].rack == spines[-1].rack else AOC
    else:
        width, kind, medium = 1, FIBRE, MPO
    endings = cables.label_endings(_RADIX, kind)
    turns, used = cycle(spines), dict.fromkeys(spines, 0)
    for leaf, first in zip(leaves, first_uplinks, strict=True):
        for start in range(first, _RADIX, width):
            spine = next(turns)
            for port in range(start, start + width):
                cable = (spine.name + endings[used[spine]], STORAGE, "", kind, medium)
                yield cells(*cable, *leaf, _PLUGS[port], *spine, _PLUGS[used[spine]]) + "\n"
                used[spine] += 1
