"""The compute fabric, port by port. Downlinks take a switch's first ports, uplinks its last."""

from collections.abc import Iterator, Sequence
from itertools import product

from ndforge.plan.fabrics import cables
from ndforge.plan.fabrics.cables import BREAKOUT, FIBRE, MPO, TRUNK, Device, cells
from ndforge.plan.fabrics.racks import RackLayout
from ndforge.plan.fabrics.topology import Mesh

COMPUTE = "compute"


def compute_rows(layout: RackLayout) -> Iterator[str]:
    tree = layout.tree
    leaves = layout.switches("leaf", tree.leaves, after=0)
    spines = layout.switches("spine", tree.spines, after=tree.leaves)
    cores = layout.switches("core", tree.cores, after=tree.leaves + tree.spines)
    yield from _host_rows(layout, leaves)
    if spines:
        yield from _tier_rows(layout, tree.leaf_meshes(), leaves, spines, on_rails=True)
    if cores:
        yield from _tier_rows(layout, tree.core_meshes(), spines, cores, on_rails=False)


def shared_port(layout: RackLayout) -> int | None:
    """The leaf port, if any, whose host shares a cage with an uplink and so needs a fibre."""
    tree = layout.tree
    is_full = tree.unit_nodes + tree.leaf_uplinks == layout.hardware.radix
    return tree.unit_nodes - 1 if is_full and tree.unit_nodes % 2 else None


def _host_rows(layout: RackLayout, leaves: Sequence[Device]) -> Iterator[str]:
    tree, radix, shared = layout.tree, layout.hardware.radix, shared_port(layout)
    plugs, endings = cables.switch_plugs(radix), cables.label_endings(radix, BREAKOUT)
    types = [cells(BREAKOUT, layout.host_medium)] * radix
    if shared is not None:
        endings[shared] = cables.label_endings(radix, FIBRE)[shared]
        types[shared] = cells(FIBRE, MPO)
    nodes = [cells(*node) for node in layout.nodes()]
    for rail in range(tree.rails):
        on_rail = cells(COMPUTE, rail + 1)
        for slot, host in enumerate(_hosts(layout, nodes, rail)):
            unit, port = divmod(slot, tree.unit_nodes)
            if tree.leaf_uplinks:
                leaf, rack = leaves[unit * tree.rails + rail]
            else:
                (leaf, rack), port = leaves[0], rail * tree.unit_nodes + port
            cable = f"{leaf}{endings[port]},{on_rail},{types[port]}"
            yield f"{cable},{host},{leaf},{rack},{plugs[port]}\n"


def _hosts(layout: RackLayout, nodes: Sequence[str], rail: int) -> list[str]:
    """The lower ends of a rail's host links."""
    end = layout.hardware.adapter_end
    plug = cells(rail + 1, 1, end)
    ufm = (divmod(port, 2) for port in layout.tree.ufm_ports_on(rail))
    return [f"{node},{plug}" for node in nodes] + [
        cells(*layout.ufm(appliance), adapter + 1, 1, end) for appliance, adapter in ufm
    ]


def _tier_rows(
    layout: RackLayout,
    meshes: Sequence[Mesh],
    lower: Sequence[Device],
    upper: Sequence[Device],
    *,
    on_rails: bool,
) -> Iterator[str]:
    """A tier's meshes are all of one width."""
    radix, width = layout.hardware.radix, meshes[0].width
    kind, medium = (TRUNK, layout.trunk_medium) if meshes[0].is_twinned else (FIBRE, MPO)
    plugs, endings = cables.switch_plugs(radix), cables.label_endings(radix, kind)
    for mesh in meshes:
        uppers = [upper[number] for number in mesh.upper]
        for row, number in enumerate(mesh.lower):
            rail = number % layout.tree.rails + 1 if on_rails else ""
            below = cells(COMPUTE, rail, kind, medium, *lower[number])
            ends = product(uppers, range(row * width, (row + 1) * width))
            for up, ((name, rack), down) in enumerate(ends, start=radix - len(uppers) * width):
                yield f"{name}{endings[down]},{below},{plugs[up]},{name},{rack},{plugs[down]}\n"
