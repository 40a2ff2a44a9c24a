"""Places a tree's boxes and lines. Long rows keep only their ends, so any size is legible."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ndforge.plan.fabrics import svg
from ndforge.plan.fabrics.topology import Mesh, Topology
from ndforge.words import counted

WIDTH, MARGIN, LEFT = 1400, 24, 230
_TOP, TIER_GAP, _BOX_HEIGHT = 130, 150, 26
NODES, _LEAVES, _SPINES, _CORES = range(4)

_Span = tuple[float, float]


@dataclass
class Sketch:
    tree: Topology
    tiers: int
    panels: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    boxes: list[str] = field(default_factory=list)
    places: dict[tuple[int, int], float] = field(default_factory=dict)  # by tier and number

    def height_of(self, tier: int) -> int:
        return _TOP + (self.tiers - tier) * TIER_GAP

    def draw(self) -> None:
        tree, whole = self.tree, (LEFT, WIDTH - MARGIN)
        for pod, span in self._spread(range(tree.pods), 2, whole, _LEAVES):
            self._pod(pod, span)
        planes = tree.core_meshes()
        for plane, span in self._spread(range(len(planes)), self._most_spines, whole, _CORES):
            self._row(_CORES, planes[plane].upper, 2, span)
        for mesh in tree.leaf_meshes():
            self._mesh(_LEAVES, mesh)
        for mesh in planes:
            self._mesh(_SPINES, mesh)

    @property
    def _most_spines(self) -> int:
        return 6 if self.tree.cores else 16

    def _pod(self, pod: int, span: _Span) -> None:
        tree = self.tree
        if tree.cores:
            top, bottom = self.height_of(_SPINES) - 26, self.height_of(NODES) + 62
            middle = sum(span) / 2
            size = (span[1] - span[0], bottom - top)
            self.panels.append(svg.rectangle((middle, (top + bottom) / 2), *size, svg.PALE))
            self.boxes.append(svg.text((middle, bottom - 14), f"pod {pod + 1} of {tree.pods}"))
        spines = range(pod * tree.pod_spines, (pod + 1) * tree.pod_spines)
        self._row(_SPINES, spines, self._most_spines, span)
        units = range(pod * tree.pod_units, min((pod + 1) * tree.pod_units, tree.units))
        for unit, part in self._spread(units, 2 if tree.cores else 4, span, _LEAVES):
            self._unit(unit, part)

    def _unit(self, unit: int, span: _Span) -> None:
        tree = self.tree
        span = (span[0] + 8, span[1] - 8)
        if tree.leaf_uplinks:
            leaves: Sequence[int] = range(unit * tree.rails, (unit + 1) * tree.rails)
            self._row(_LEAVES, range(leaves[0], leaves[-1] + 1), tree.rails, span)
        else:
            leaves = [0] * tree.rails
            self.places[_LEAVES, 0] = middle = sum(span) / 2
            centre = (middle, self.height_of(_LEAVES))
            self.boxes.append(svg.box(centre, 200, _BOX_HEIGHT, svg.SWITCH_INK, "1"))
        nodes = range(unit * tree.unit_nodes, min((unit + 1) * tree.unit_nodes, tree.nodes))
        for node in self._row(NODES, nodes, 8 if tree.units == 1 else 4, span):
            for rail, leaf in enumerate(leaves):
                apart = rail - (tree.rails - 1) / 2
                shifts = (4 * apart, 0 if tree.leaf_uplinks else 22 * apart)
                self._line(NODES, node, leaf, svg.RAIL_INKS[rail], shifts)
        hosts = [counted(len(nodes))] if nodes else []
        if tree.ufm and unit == tree.units - 1:
            hosts.append("UFM")
        caption = f"unit {unit + 1}: {' and '.join(hosts)}"
        self.boxes.append(svg.text((sum(span) / 2, self.height_of(NODES) + 28), caption))

    def _row(self, tier: int, numbers: range, most: int, span: _Span) -> list[int]:
        shown = list(self._spread(numbers, most, span, tier))
        for number, (left, right) in shown:
            self.places[tier, number] = middle = (left + right) / 2
            ink = svg.GREY if tier == NODES else self._ink(tier, number, svg.SWITCH_INK)
            centre, width = (middle, self.height_of(tier)), min(right - left - 3, 64)
            self.boxes.append(svg.box(centre, width, _BOX_HEIGHT, ink, str(number + 1)))
        return [number for number, _ in shown]

    def _spread(
        self, numbers: range, most: int, span: _Span, tier: int
    ) -> Iterator[tuple[int, _Span]]:
        """Shares out a span among the first and last numbers, and marks those left out."""
        cut = len(numbers) > most
        shown = [*numbers[: most // 2], *numbers[-most // 2 :]] if cut else numbers
        gap, left = 24 if cut else 0, span[0]
        for index, number in enumerate(shown):
            if cut and index == most // 2:
                self.boxes.append(svg.text((left + gap / 2, self.height_of(tier)), "···", size=18))
                left += gap
            right = left + (span[1] - span[0] - gap) / len(shown)
            yield number, (left, right)
            left = right

    def _mesh(self, tier: int, mesh: Mesh) -> None:
        uppers = [number for number in mesh.upper if (tier + 1, number) in self.places]
        for lower in mesh.lower:
            for upper in uppers if (tier, lower) in self.places else ():
                self._line(tier, lower, upper, self._ink(tier, lower, svg.GREY))

    def _line(self, tier: int, lower: int, upper: int, ink: str, shifts: _Span = (0, 0)) -> None:
        start = (self.places[tier, lower] + shifts[0], self.height_of(tier) - _BOX_HEIGHT / 2)
        end = (self.places[tier + 1, upper] + shifts[1], self.height_of(tier + 1) + _BOX_HEIGHT / 2)
        self.lines.append(svg.line(start, end, ink))

    def _ink(self, tier: int, number: int, off_rail: str) -> str:
        return svg.RAIL_INKS[number % self.tree.rails] if tier == _LEAVES else off_rail
