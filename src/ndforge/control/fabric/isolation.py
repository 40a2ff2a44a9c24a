"""Which runs to make: each stage takes three rounds at most, however many nodes there are."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from ndforge.catalogue import Size
from ndforge.control.fabric.baselines import Baseline
from ndforge.control.fabric.runs import Run
from ndforge.control.fabric.stage_result import StageResult
from ndforge.control.fabric.stages import Group, Stage
from ndforge.control.fabric.thresholds import thresholds_for

ROUNDS = 3

Measure = Callable[[Stage, int, Sequence[Group]], list[Run]]  # one round, all groups at once


@dataclass(frozen=True)
class Trial:
    size: Size
    measure: Measure
    baseline: Baseline | None = None

    def in_full(
        self, nodes: Sequence[str], racks: Mapping[str, str] | None = None
    ) -> list[StageResult]:
        """A node that fails one stage is kept out of the next. `racks` gives each node's."""
        stage_results = self.up_to_pairs(nodes, nodes)
        good = stage_results[-1].good if stage_results[-1].stage is Stage.PAIRS else []
        members: dict[str, Group] = {}
        for node in good:
            if racks and node in racks:
                members[racks[node]] = (*members.get(racks[node], ()), node)
        if groups := [group for group in members.values() if len(group) > 1]:
            stage_results.append(self._repeat(Stage.RACKS, groups))
        if len(good) > 2:
            stage_results.append(self._repeat(Stage.TOGETHER, [tuple(good)]))
        return stage_results

    def up_to_pairs(self, nodes: Sequence[str], wanted: Collection[str]) -> list[StageResult]:
        """Nodes pair up in the order given. Those not `wanted` are there only as partners."""
        alone = self._repeat(Stage.ALONE, [(node,) for node in nodes])
        fit = alone.good or [node for node in nodes if node in alone.best]
        if not self.size.rdma or len(fit) < 2 or not set(fit) & set(wanted):
            return [alone]
        thresholds = thresholds_for(self.size, Stage.PAIRS, 2, self.baseline)
        pairs = StageResult(Stage.PAIRS, fit, thresholds)
        return [alone, self._play(pairs, lambda stage_result: next_pairs(stage_result, wanted))]

    def _repeat(self, stage: Stage, groups: Sequence[Group]) -> StageResult:
        nodes = [node for group in groups for node in group]
        thresholds = thresholds_for(self.size, stage, max(map(len, groups)), self.baseline)
        return self._play(
            StageResult(stage, nodes, thresholds),
            lambda stage_result: [group for group in groups if _is_in_doubt(stage_result, group)],
        )

    def _play(
        self, stage_result: StageResult, plan: Callable[[StageResult], list[Group]]
    ) -> StageResult:
        for round_ in range(1, ROUNDS + 1):
            if not (groups := plan(stage_result)):
                break
            runs = self.measure(stage_result.stage, round_, groups)
            stage_result = replace(stage_result, runs=[*stage_result.runs, *runs])
        return stage_result


def _is_in_doubt(stage_result: StageResult, group: Group) -> bool:
    runs = stage_result.runs_of(group[0])
    if any(
        stage_result.passes(run) and (run.gbs or 0) >= stage_result.thresholds.healthy
        for run in runs
    ):
        return False
    # A hang takes the whole time limit, so an error gets one more try and not two.
    return not any(map(stage_result.is_exposed, group)) and sum(not run.curve for run in runs) < 2


def next_pairs(stage_result: StageResult, wanted: Collection[str]) -> list[Group]:
    """Pair each suspect with a good node, or with another suspect once the good ones run out."""
    suspects, good = list(stage_result.suspects), list(stage_result.good)
    if stage_result.is_marginal and not suspects:
        # In a small cluster one node can have slowed down every run so far.
        suspects, good = good, []
    if not set(suspects) & set(wanted):
        return []
    suspects.sort(key=lambda node: _what_is_known(stage_result, node))
    pairs: list[Group] = []
    while suspects:
        node = suspects.pop(0)
        if not (choice := good or suspects):
            break
        met = {other for run in stage_result.runs_of(node) for other in run.nodes}
        partner = next((other for other in choice if other not in met), None)
        if partner is None and not good and len(choice) > 1:
            continue  # it has met them all, and they may not have met each other
        choice.remove(partner := partner or choice[0])
        pairs.append((node, partner))
    return pairs


def _what_is_known(stage_result: StageResult, node: str) -> tuple[int, ...]:
    """One node of each bad pair goes before the second of any: clearing it convicts the other."""
    runs = stage_result.runs_of(node)
    return len(stage_result.evidence(node)), len(runs), runs[0].nodes.index(node) if runs else 0
