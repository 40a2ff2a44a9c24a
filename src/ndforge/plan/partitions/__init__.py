"""MIG on AKS. The rules are in `profiles`, `layouts`, `sizes` and `aks`; the rest plans by them."""

from ndforge.catalogue.mig.layouts import Layout, parse_layout, place
from ndforge.catalogue.mig.profiles import Gpu, Profile
from ndforge.catalogue.mig.sizes import MigSize, mig_size
from ndforge.plan.partitions.planner import mig
from ndforge.plan.partitions.results import MigPlan

__all__ = [
    "Gpu",
    "Layout",
    "MigPlan",
    "MigSize",
    "Profile",
    "mig",
    "mig_size",
    "parse_layout",
    "place",
]
