"""Where each device stands, and so which cables can be copper.

Copper reaches only within a rack. A tier is all copper or all optical, so that every rail has
the same cables.
"""

from dataclasses import dataclass

from ndforge.plan.fabrics.cables import AOC, DAC, Device, numbered
from ndforge.plan.fabrics.hardware import Hardware
from ndforge.plan.fabrics.topology import Topology
from ndforge.plan.rounding import ceil_div


@dataclass(frozen=True)
class RackLayout:
    tree: Topology
    hardware: Hardware

    @property
    def node_racks(self) -> int:
        return ceil_div(self.tree.nodes, self.hardware.nodes_per_rack)

    @property
    def switch_racks(self) -> int:
        """Zero if a lone switch can stand in the nodes' only rack."""
        if self.node_racks == self.tree.switches == 1:
            return 0
        return ceil_div(self.tree.switches, self.hardware.switches_per_rack)

    @property
    def host_medium(self) -> str:
        return AOC if self.switch_racks else DAC

    @property
    def trunk_medium(self) -> str:
        return DAC if self.switch_racks == 1 else AOC

    def nodes(self) -> list[Device]:
        total = self.tree.nodes
        return [Device(numbered("node", n, total), self._node_rack(n)) for n in range(total)]

    def ufm(self, appliance: int) -> Device:
        """It shares breakouts with the last nodes, so it stands with them."""
        return Device(f"ufm-{appliance + 1}", self._node_rack(self.tree.nodes - 1))

    def switches(self, name: str, total: int, after: int) -> list[Device]:
        """One tier. Leaves, spines and cores fill their racks in that order."""
        return [
            Device(numbered(name, n, total), self._switch_rack(after + n)) for n in range(total)
        ]

    def _node_rack(self, node: int) -> str:
        return numbered("rack", node // self.hardware.nodes_per_rack, self.node_racks)

    def _switch_rack(self, switch: int) -> str:
        if not self.switch_racks:
            return self._node_rack(0)
        return numbered("network", switch // self.hardware.switches_per_rack, self.switch_racks)
