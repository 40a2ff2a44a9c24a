"""How many cables of each type to buy. The compute fabric's are worked out, not listed."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ndforge.plan.fabrics.cables import BREAKOUT, FIBRE, MPO, TRUNK, Link
from ndforge.plan.fabrics.hardware import TWIN_OSFP
from ndforge.plan.fabrics.racks import RackLayout
from ndforge.plan.fabrics.topology import Mesh
from ndforge.plan.fabrics.wiring import shared_port
from ndforge.plan.rounding import ceil_div

TRANSCEIVER = "transceiver"
_Item = tuple[str, str, str]  # kind, medium, ends


@dataclass(frozen=True)
class Order:
    kind: str
    medium: str
    ends: str
    count: int


def compute_orders(layout: RackLayout) -> tuple[Order, ...]:
    items = _for_hosts(layout)
    for mesh in layout.tree.leaf_meshes() + layout.tree.core_meshes():
        items += _for_mesh(mesh, layout.trunk_medium)
    return _orders(items)


def tally(links: Iterable[Link]) -> tuple[Order, ...]:
    """Work out the order by counting the parts in a cable list."""
    return _orders(Counter(dict(each for link in links for each in _parts(link)).values()))


def total(orders: Iterable[Order], kind: str) -> int:
    return sum(order.count for order in orders if order.kind == kind)


def _parts(link: Link) -> Iterator[tuple[object, _Item]]:
    """What a link needs, each under a key that it shares with the other link that needs it."""
    yield link.cable, _cable(link.kind, link.medium, link.from_end)
    if link.kind == FIBRE:
        yield (link.from_device, link.from_cage), _transceiver(link.from_end)
        yield (link.to_device, link.to_cage), _transceiver(link.to_end)


def _for_hosts(layout: RackLayout) -> Counter[_Item]:
    tree, end = layout.tree, layout.hardware.adapter_end
    fibres_a_leaf = int(shared_port(layout) is not None)
    breakouts = fibres = 0
    for rail in range(tree.rails):
        full_leaves, rest = divmod(tree.hosts_on(rail), tree.unit_nodes)
        breakouts += full_leaves * ceil_div(tree.unit_nodes - fibres_a_leaf, 2) + ceil_div(rest, 2)
        fibres += full_leaves * fibres_a_leaf
    return Counter(
        {
            _cable(BREAKOUT, layout.host_medium, end): breakouts,
            _cable(FIBRE, MPO, end): fibres,
            _transceiver(end): fibres,  # the leaf's is counted with the uplink in that cage
        }
    )


def _for_mesh(mesh: Mesh, medium: str) -> Counter[_Item]:
    if mesh.is_twinned:
        return Counter({_cable(TRUNK, medium, TWIN_OSFP): mesh.links // 2})
    lower, upper = len(mesh.lower), len(mesh.upper)
    cages = lower * ceil_div(upper * mesh.width, 2) + upper * ceil_div(lower * mesh.width, 2)
    return Counter({_cable(FIBRE, MPO, TWIN_OSFP): mesh.links, _transceiver(TWIN_OSFP): cages})


def _cable(kind: str, medium: str, lower_end: str) -> _Item:
    if kind == FIBRE:
        return kind, medium, "MPO-12/APC at both ends"
    if kind == TRUNK:
        return kind, medium, f"{TWIN_OSFP} at both ends"
    return kind, medium, f"{TWIN_OSFP} to 2 x {lower_end}"


def _transceiver(end: str) -> _Item:
    return TRANSCEIVER, MPO, end


def _orders(items: Counter[_Item]) -> tuple[Order, ...]:
    rank = (BREAKOUT, TRUNK, FIBRE, TRANSCEIVER).index
    wanted = sorted(+items, key=lambda item: (rank(item[0]), item))
    return tuple(Order(*item, items[item]) for item in wanted)
