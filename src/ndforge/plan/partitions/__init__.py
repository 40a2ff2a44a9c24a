"""Plan MIG pools on AKS, by the rules in `ndforge.catalogue.mig`."""

from ndforge.plan.partitions.planner import mig
from ndforge.plan.partitions.results import MigPlan

__all__ = ["MigPlan", "mig"]
