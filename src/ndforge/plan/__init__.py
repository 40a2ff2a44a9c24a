"""Planners: pure functions that answer the questions before a quota request.

>>> from ndforge import plan
>>> plan.train("llama-3.1-70b", size="ND96isr_H100_v5").recommended.nodes
3
"""

from ndforge.plan.checkpoints.planner import checkpoint
from ndforge.plan.costs import cost
from ndforge.plan.fabrics.planner import fabric
from ndforge.plan.models.sources import load_model
from ndforge.plan.nics.planner import nic
from ndforge.plan.partitions.planner import mig
from ndforge.plan.serving.planner import serve
from ndforge.plan.training.planner import train

__all__ = ["checkpoint", "cost", "fabric", "load_model", "mig", "nic", "serve", "train"]
