"""Workload manifests: what their pods need, and whether a set of pools runs them.

`read` and `parse` gather. `plan` and `judge` are pure.
"""

from ndforge.aks.workloads.objects import parse, read
from ndforge.aks.workloads.sizing import plan
from ndforge.aks.workloads.verdicts import judge

__all__ = ["judge", "parse", "plan", "read"]
