"""The shape of a rail-optimised fat tree.

A *unit* is the nodes that share one leaf on each rail. A *pod* is the units that share spines;
two tiers are one pod. A *plane* is the same spine of every pod, and the cores that join them.
Every switch spreads its uplinks evenly, so that routing can load them evenly.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil
from typing import NamedTuple

from ndforge.plan.rounding import ceil_div

UFM_LINKS = 4  # two appliances of two ports


class Mesh(NamedTuple):
    """Each switch of `lower` has `width` links to each of `upper`. Switches count from 0."""

    lower: range
    upper: range
    width: int

    @property
    def links(self) -> int:
        return len(self.lower) * len(self.upper) * self.width

    @property
    def is_twinned(self) -> bool:
        """A twin cable fills a cage at each end, so it needs the links to come in pairs."""
        return self.width % 2 == 0


@dataclass(frozen=True)
class Topology:
    nodes: int
    rails: int
    ufm: bool
    unit_nodes: int  # the room for nodes in a unit
    leaf_uplinks: int = 0  # none on a lone switch, which is the leaf of every rail
    pod_units: int = 1
    pod_spines: int = 0
    plane_cores: int = 0

    @property
    def units(self) -> int:
        return ceil_div(self.nodes + _ufm_slots(self.ufm, self.rails), self.unit_nodes)

    @property
    def pods(self) -> int:
        return ceil_div(self.units, self.pod_units)

    @property
    def leaves(self) -> int:
        return self.units * self.rails if self.leaf_uplinks else 1

    @property
    def spines(self) -> int:
        return self.pods * self.pod_spines

    @property
    def cores(self) -> int:
        return self.pod_spines * self.plane_cores

    @property
    def switches(self) -> int:
        return self.leaves + self.spines + self.cores

    @property
    def spine_downlinks(self) -> int:
        """A spine's downlinks in a full pod. With cores above it, it has as many uplinks."""
        return self.pod_units * self.rails * self.leaf_uplinks // self.pod_spines

    @property
    def widths(self) -> list[int]:
        """The links from a leaf to each of its spines, then from a spine to each of its cores."""
        to_spines = [self.leaf_uplinks // self.pod_spines] if self.spines else []
        return to_spines + ([self.spine_downlinks // self.plane_cores] if self.cores else [])

    @property
    def oversubscription(self) -> Fraction:
        """The ratio of nodes to uplinks on the fullest leaf."""
        populated = min(self.nodes, self.unit_nodes)
        return Fraction(populated, self.leaf_uplinks or populated)

    def ufm_ports_on(self, rail: int) -> range:
        """UFM's ports are dealt out over the rails, after the nodes' ports."""
        return range(rail, UFM_LINKS if self.ufm else 0, self.rails)

    def hosts_on(self, rail: int) -> int:
        return self.nodes + len(self.ufm_ports_on(rail))

    def leaf_meshes(self) -> list[Mesh]:
        """Leaves to spines, a mesh for each pod."""
        leaves, spines = self.pod_units * self.rails, self.pod_spines
        return [
            Mesh(
                range(pod * leaves, min((pod + 1) * leaves, self.leaves)),
                range(pod * spines, (pod + 1) * spines),
                self.widths[0],
            )
            for pod in range(self.pods if spines else 0)
        ]

    def core_meshes(self) -> list[Mesh]:
        """Spines to cores, a mesh for each plane."""
        cores = self.plane_cores
        return [
            Mesh(
                range(plane, self.spines, self.pod_spines),
                range(plane * cores, (plane + 1) * cores),
                self.widths[1],
            )
            for plane in range(self.pod_spines if cores else 0)
        ]


@dataclass(frozen=True)
class Requirements:
    nodes: int
    rails: int
    radix: int
    oversubscription: Fraction
    trim: bool
    force_rails: bool
    ufm: bool

    @property
    def uplinks(self) -> int:
        return ceil(self.radix / (self.oversubscription + 1))

    @property
    def downlinks(self) -> int:
        return self.radix - self.uplinks

    @property
    def most_nodes(self) -> int:
        """A core has a port for each pod, and a spine half its ports for the pod's leaves."""
        units = self.radix * (self.radix // 2 // self.rails)
        return units * self.downlinks - _ufm_slots(self.ufm, self.rails)


def design(needs: Requirements) -> Topology | None:
    """The even tree of the fewest tiers, then the fewest switches. None past three tiers."""
    lone = Topology(needs.nodes, needs.rails, needs.ufm, needs.radix // needs.rails)
    if lone.units == 1 and not needs.force_rails:
        return lone
    fewest = needs.uplinks
    if needs.trim:
        fewest = ceil(min(needs.nodes, needs.downlinks) / needs.oversubscription)
    # One more uplink can save many spines: 31 divide evenly only over 31, and 32 over 4.
    trees = (
        tree
        for uplinks in range(fewest, needs.uplinks + 1)
        for tree in _trees(
            replace(lone, unit_nodes=needs.downlinks, leaf_uplinks=uplinks), needs.radix
        )
    )
    return min(trees, key=_preference, default=None)


def _trees(leaves: Topology, radix: int) -> Iterator[Topology]:
    """Every way to put spines, and cores if need be, above these leaves."""
    spine_counts = _divisors(leaves.leaf_uplinks)
    if leaves.leaves <= radix:
        flat = (replace(leaves, pod_units=leaves.units, pod_spines=n) for n in spine_counts)
        yield from (tree for tree in flat if tree.spine_downlinks <= radix)
        return
    for units in range(1, radix // 2 // leaves.rails + 1):
        for spines in spine_counts:
            tree = replace(leaves, pod_units=units, pod_spines=spines)
            uplinks = tree.spine_downlinks
            if 2 * uplinks <= radix and tree.pods <= radix:
                cores = next(n for n in _divisors(uplinks) if tree.pods * uplinks <= n * radix)
                yield replace(tree, plane_cores=cores)


def _preference(tree: Topology) -> tuple[int, ...]:
    """Among equals, twin cables are less to plug in, and a larger pod saves hops."""
    untwinned = sum(width % 2 for width in tree.widths)
    return tree.switches, tree.leaf_uplinks, untwinned, -tree.pod_units


def _divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]


def _ufm_slots(ufm: bool, rails: int) -> int:
    return ceil_div(UFM_LINKS, rails) if ufm else 0
