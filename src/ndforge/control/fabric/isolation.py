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
        """Run all stages. A node that fails one is kept out of the next. `racks` is by node."""
        results = self.up_to_pairs(nodes, nodes)
        good = results[-1].good if results[-1].stage is Stage.PAIRS else []
        members: dict[str, Group] = {}
        for node in good:
            if racks and node in racks:
                members[racks[node]] = (*members.get(racks[node], ()), node)
        if groups := [group for group in members.values() if len(group) > 1]:
            results.append(self._repeat(Stage.RACKS, groups))
        if len(good) > 2:
            results.append(self._repeat(Stage.TOGETHER, [tuple(good)]))
        return results

    def up_to_pairs(self, nodes: Sequence[str], wanted: Collection[str]) -> list[StageResult]:
        """Nodes pair up in the order given. Those not `wanted` are there only as partners."""
        alone = self._repeat(Stage.ALONE, [(node,) for node in nodes])
        fit = alone.good or [node for node in nodes if node in alone.best]
        if not self.size.rdma or len(fit) < 2 or not set(fit) & set(wanted):
            return [alone]
        thresholds = thresholds_for(self.size, Stage.PAIRS, 2, self.baseline)
        pairs = StageResult(Stage.PAIRS, fit, thresholds)
        return [alone, self._run_rounds(pairs, lambda result: next_pairs(result, wanted))]

    def _repeat(self, stage: Stage, groups: Sequence[Group]) -> StageResult:
        nodes = [node for group in groups for node in group]
        thresholds = thresholds_for(self.size, stage, max(map(len, groups)), self.baseline)
        return self._run_rounds(
            StageResult(stage, nodes, thresholds),
            lambda result: [group for group in groups if _is_in_doubt(result, group)],
        )

    def _run_rounds(
        self, result: StageResult, plan: Callable[[StageResult], list[Group]]
    ) -> StageResult:
        for round_ in range(1, ROUNDS + 1):
            if not (groups := plan(result)):
                break
            runs = self.measure(result.stage, round_, groups)
            result = replace(result, runs=[*result.runs, *runs])
        return result


def _is_in_doubt(result: StageResult, group: Group) -> bool:
    runs = result.runs_of(group[0])
    if any(result.passes(run) and (run.gbs or 0) >= result.thresholds.healthy for run in runs):
        return False
    # A hang takes the whole time limit, so an error gets one more try and not two.
    return not any(map(result.is_exposed, group)) and sum(not run.curve for run in runs) < 2


def next_pairs(result: StageResult, wanted: Collection[str]) -> list[Group]:
    """Pair each suspect with a good node, or with another suspect once the good ones run out."""
    suspects, good = list(result.suspects), list(result.good)
    if result.is_marginal and not suspects:
        # In a small cluster one node can have slowed down every run so far.
        suspects, good = good, []
    if not set(suspects) & set(wanted):
        return []
    suspects.sort(key=lambda node: _pairing_order(result, node))
    pairs: list[Group] = []
    while suspects:
        node = suspects.pop(0)
        if not (choice := good or suspects):
            break
        met = {other for run in result.runs_of(node) for other in run.nodes}
        partner = next((other for other in choice if other not in met), None)
        if partner is None and not good and len(choice) > 1:
            continue  # it has met them all, and they may not have met each other
        choice.remove(partner := partner or choice[0])
        pairs.append((node, partner))
    return pairs


def _pairing_order(result: StageResult, node: str) -> tuple[int, ...]:
    """Retest one node of every bad pair first: if it passes, its partner is at fault."""
    runs = result.runs_of(node)
    return len(result.evidence(node)), len(runs), runs[0].nodes.index(node) if runs else 0
