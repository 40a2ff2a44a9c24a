"""Which runs to make: each stage takes three rounds at most, however many nodes there are."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from ndforge.catalogue import Size
from ndforge.control.fabric.baselines import Baseline
from ndforge.control.fabric.runs import Run
from ndforge.control.fabric.stage_result import Standing
from ndforge.control.fabric.stages import Group, Stage
from ndforge.control.fabric.thresholds import marks_for

ROUNDS = 3

Measure = Callable[[Stage, int, Sequence[Group]], list[Run]]  # one round, all groups at once


@dataclass(frozen=True)
class Trial:
    size: Size
    measure: Measure
    baseline: Baseline | None = None

    def in_full(
        self, nodes: Sequence[str], racks: Mapping[str, str] | None = None
    ) -> list[Standing]:
        """A node that fails one stage is kept out of the next. `racks` gives each node's."""
        standings = self.up_to_pairs(nodes, nodes)
        good = standings[-1].good if standings[-1].stage is Stage.PAIRS else []
        members: dict[str, Group] = {}
        for node in good:
            if racks and node in racks:
                members[racks[node]] = (*members.get(racks[node], ()), node)
        if groups := [group for group in members.values() if len(group) > 1]:
            standings.append(self._repeat(Stage.RACKS, groups))
        if len(good) > 2:
            standings.append(self._repeat(Stage.TOGETHER, [tuple(good)]))
        return standings

    def up_to_pairs(self, nodes: Sequence[str], wanted: Collection[str]) -> list[Standing]:
        """Nodes pair up in the order given. Those not `wanted` are there only as partners."""
        alone = self._repeat(Stage.ALONE, [(node,) for node in nodes])
        fit = alone.good or [node for node in nodes if node in alone.best]
        if not self.size.rdma or len(fit) < 2 or not set(fit) & set(wanted):
            return [alone]
        marks = marks_for(self.size, Stage.PAIRS, 2, self.baseline)
        pairs = Standing(Stage.PAIRS, fit, marks)
        return [alone, self._play(pairs, lambda standing: next_pairs(standing, wanted))]

    def _repeat(self, stage: Stage, groups: Sequence[Group]) -> Standing:
        nodes = [node for group in groups for node in group]
        marks = marks_for(self.size, stage, max(map(len, groups)), self.baseline)
        return self._play(
            Standing(stage, nodes, marks),
            lambda standing: [group for group in groups if _is_in_doubt(standing, group)],
        )

    def _play(self, standing: Standing, plan: Callable[[Standing], list[Group]]) -> Standing:
        for round_ in range(1, ROUNDS + 1):
            if not (groups := plan(standing)):
                break
            runs = self.measure(standing.stage, round_, groups)
            standing = replace(standing, runs=[*standing.runs, *runs])
        return standing


def _is_in_doubt(standing: Standing, group: Group) -> bool:
    runs = standing.runs_of(group[0])
    if any(standing.passes(run) and (run.gbs or 0) >= standing.marks.healthy for run in runs):
        return False
    # A hang takes the whole time limit, so an error gets one more try and not two.
    return not any(map(standing.is_exposed, group)) and sum(not run.curve for run in runs) < 2


def next_pairs(standing: Standing, wanted: Collection[str]) -> list[Group]:
    """Each suspect with a good node. Where those run out, suspects meet other suspects."""
    suspects, good = list(standing.suspects), list(standing.good)
    if standing.is_marginal and not suspects:
        # In a small cluster one node can have slowed down every run so far.
        suspects, good = good, []
    if not set(suspects) & set(wanted):
        return []
    suspects.sort(key=lambda node: _what_is_known(standing, node))
    pairs: list[Group] = []
    while suspects:
        node = suspects.pop(0)
        if not (choice := good or suspects):
            break
        met = {other for run in standing.runs_of(node) for other in run.nodes}
        partner = next((other for other in choice if other not in met), None)
        if partner is None and not good and len(choice) > 1:
            continue  # it has met them all, and they may not have met each other
        choice.remove(partner := partner or choice[0])
        pairs.append((node, partner))
    return pairs


def _what_is_known(standing: Standing, node: str) -> tuple[int, ...]:
    """One node of each bad pair goes before the second of any: clearing it convicts the other."""
    runs = standing.runs_of(node)
    return len(standing.evidence(node)), len(runs), runs[0].nodes.index(node) if runs else 0
