"""An InfiniBand fabric for a cluster one owns: its switches, its cables and a drawing."""

from ndforge.plan.fabrics.drawing import fabric_svg
from ndforge.plan.fabrics.planner import fabric
from ndforge.plan.fabrics.result import fabric_csv, fabric_links

__all__ = ["fabric", "fabric_csv", "fabric_links", "fabric_svg"]
