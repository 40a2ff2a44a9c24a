"""A design as SVG. The tree, with its captions, a legend and the storage rail."""

from collections.abc import Iterator

from ndforge.plan.fabrics import svg
from ndforge.plan.fabrics.result import FabricPlan, rack_layout_of
from ndforge.plan.fabrics.sketch import LEFT, MARGIN, NODES, TIER_GAP, WIDTH, Sketch
from ndforge.plan.fabrics.storage import NODE_DOWNLINKS, StorageRail
from ndforge.plan.rounding import ceil_div
from ndforge.words import counted, figure


def fabric_svg(plan: FabricPlan) -> str:
    """Boxes carry the numbers that the cable list uses, and each line is cabled in it."""
    sketch = Sketch(rack_layout_of(plan).tree, plan.tiers)
    sketch.draw()
    title = f"{counted(plan.nodes)} on {plan.rails} rails"
    summary = (
        f"{plan.hardware.switch}: {plan.hardware.radix} ports of {plan.hardware.port_gbps} Gb/s; "
        f"oversubscription {figure(plan.oversubscription or 1)}:1; "
        f"bisection {figure(plan.bisection_gbps / 1000)} Tb/s"
    )
    bottom = sketch.height_of(NODES) + 90
    shapes = [
        _note(32, title, size=22),
        _note(60, summary, size=14),
        *sketch.panels,
        *sketch.lines,
        *sketch.boxes,
        *_captions(plan, sketch),
        *_legend(plan.rails, bottom),
        *(_storage(plan.storage, bottom + 70) if plan.storage else ()),
    ]
    return svg.document(title, WIDTH, bottom + (120 if plan.storage else 34), shapes)


def _captions(plan: FabricPlan, sketch: Sketch) -> Iterator[str]:
    devices = (
        counted(plan.nodes),
        counted(plan.leaves, "leaf", "leaves"),
        counted(plan.spines, "spine"),
        counted(plan.cores, "core"),
    )
    for tier in range(plan.tiers + 1):
        yield _note(sketch.height_of(tier), devices[tier], size=17)
    links = (plan.host_links, plan.leaf_spine_links, plan.spine_core_links)
    for tier, width in enumerate([1, *sketch.tree.widths]):
        middle = sketch.height_of(tier) - TIER_GAP / 2
        yield _note(middle - 9, counted(links[tier], "link"))
        yield _note(middle + 9, f"a line is {counted(width, 'link')}")


def _legend(rails: int, height: int) -> Iterator[str]:
    for rail in range(rails):
        centre = (MARGIN + 28 + 60 * rail, height)
        yield svg.box(centre, 56, 22, svg.RAIL_INKS[rail], f"rail {rail + 1}")
    note = "Numbers are those of the cable list. ··· stands for more of the same."
    yield svg.text((WIDTH - MARGIN, height), note, anchor="end")


def _storage(rail: StorageRail, height: int) -> Iterator[str]:
    stops = [counted(rail.node_ports, "node port"), counted(rail.leaves, "leaf", "leaves")]
    if rail.spines:
        near = ceil_div(rail.node_ports, NODE_DOWNLINKS)
        far = rail.leaves - near
        stops[1:] = [
            counted(near, "leaf", "leaves"),
            counted(rail.spines, "spine"),
            counted(far, "leaf", "leaves"),
        ]
    stops.append(counted(rail.target_ports, "target port"))
    places = [(LEFT + 90 + 240 * index, height) for index in range(len(stops))]
    yield _note(height, "Storage rail", size=17)
    yield svg.line(places[0], places[-1], svg.INK)
    for place, words in zip(places, stops, strict=True):
        ink = svg.GREY if place in (places[0], places[-1]) else svg.SWITCH_INK
        yield svg.box(place, 160, 30, ink, words)


def _note(height: float, words: str, size: int = 13) -> str:
    return svg.text((MARGIN, height), words, size=size, anchor="start")
