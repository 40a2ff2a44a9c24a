"""What a stage's runs so far say of each node.

A run is as slow as its slowest node. So one good run clears all its nodes, and a bad run counts
against a node only once its partners have been cleared.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from ndforge.control.fabric.runs import Run
from ndforge.control.fabric.stages import Stage
from ndforge.control.fabric.thresholds import KEEPING_UP, Thresholds

_WITHIN_NOISE, _BEYOND_NOISE = 0.92, 0.80  # of the typical speed
_ALIKE = 0.88  # of the upper quartile


@dataclass(frozen=True)
class StageResult:
    stage: Stage
    nodes: Sequence[str]
    thresholds: Thresholds
    runs: Sequence[Run] = ()

    def runs_of(self, node: str) -> list[Run]:
        return self._runs_by_node[node]

    @cached_property
    def best(self) -> dict[str, float]:
        """The best speed of each node that has a sound run."""
        sound = sorted((run for run in self.runs if run.is_sound), key=lambda run: run.gbs or 0)
        return {node: run.gbs or 0 for run in sound for node in run.nodes}

    @cached_property
    def typical(self) -> float | None:
        """The median of the fast runs only: a quarter of the nodes can slow half of the pairs."""
        bests = sorted(self.best.values())
        if not bests:
            return None
        least = _ALIKE * bests[math.ceil(0.75 * (len(bests) - 1))]
        # Take each node's first fast run, as noise makes the best of several too high.
        fast = (run for run in reversed(self.runs) if run.is_sound and (run.gbs or 0) >= least)
        return median({node: run.gbs or 0 for run in fast for node in run.nodes}.values())

    @property
    def is_slow_throughout(self) -> bool:
        return self.typical is not None and self.typical < self.thresholds.faulty

    @property
    def is_marginal(self) -> bool:
        return self.typical is not None and self.typical < self.thresholds.healthy

    @cached_property
    def slow_under(self) -> float:
        """A run under this speed is slow. Noise must not split a cluster near its threshold."""
        has_peers = len({run.nodes for run in self.runs}) > 1
        if self.typical is None or self.is_slow_throughout or not has_peers:
            return self.thresholds.faulty
        return max(
            KEEPING_UP * self.typical, min(self.thresholds.faulty, _WITHIN_NOISE * self.typical)
        )

    def passes(self, run: Run) -> bool:
        return run.is_sound and not self.is_slow_throughout and (run.gbs or 0) >= self.slow_under

    @cached_property
    def good(self) -> list[str]:
        cleared = {node for run in self.runs if self.passes(run) for node in run.nodes}
        return [node for node in self.nodes if node in cleared]

    @cached_property
    def suspects(self) -> list[str]:
        return [node for node in self.nodes if node not in self._good]

    @cached_property
    def curve(self) -> Mapping[int, float]:
        """The median for each message size: of the runs that pass, or else of all."""
        runs = [run for run in self.runs if self.passes(run)] or self.runs
        sizes = sorted({size for run in runs for size in run.curve})
        return {size: median(r.curve[size] for r in runs if size in r.curve) for size in sizes}

    def evidence(self, node: str) -> list[Run]:
        """A suspect's runs that nobody else can have spoilt."""
        return [run for run in self.runs_of(node) if set(run.nodes) - {node} <= self._good]

    def is_culprit(self, node: str) -> bool:
        """Whether the node is at fault. Where all fail alike, a shared cause is likelier."""
        if node in self._good:
            return False
        if len(self.nodes) == 1:
            return True
        if self.is_exposed(node):
            return not all(map(self.is_exposed, self.nodes))
        if not self.good or len(self.runs_of(node)) < 2:
            return False
        # Noise can spoil one run, but not by much.
        far_below = _BEYOND_NOISE * (self.typical or 0)
        evidence = self.evidence(node)
        return len(evidence) > 1 or any(run.gbs and run.gbs < far_below for run in evidence)

    def is_exposed(self, node: str) -> bool:
        """Whether a run points at this node itself, so that no other run is needed."""
        return any(
            (run.wrong and len(run.nodes) == 1) or any(each.subject == node for each in run.faults)
            for run in self.runs_of(node)
        )

    @cached_property
    def _good(self) -> frozenset[str]:
        return frozenset(self.good)

    @cached_property
    def _runs_by_node(self) -> dict[str, list[Run]]:
        runs: dict[str, list[Run]] = {node: [] for node in self.nodes}
        for run in self.runs:
            for node in run.nodes:
                runs[node].append(run)
        return runs
