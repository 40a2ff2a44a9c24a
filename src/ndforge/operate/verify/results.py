"""All that one `verify` has found, for the terminal, JSON and the report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

from ndforge.catalogue import Size
from ndforge.control.fabric.baselines import Baseline, Key
from ndforge.control.fabric.runs import Run
from ndforge.control.fabric.stage_result import StageResult
from ndforge_node.findings import Finding, Status, worst

LEFT_OUT = "left out"


@dataclass(frozen=True)
class Verification:
    cluster: str
    size: Size
    time: str  # ISO 8601
    nodes: Sequence[str]
    left_out: Mapping[str, str]  # why, by node
    findings: Sequence[Finding]
    stage_results: Sequence[StageResult] = ()
    key: Key | None = None
    baseline: Baseline | None = None

    @cached_property
    def verdicts(self) -> dict[str, str]:
        """Each node's status, or LEFT_OUT. A suspect that cannot be blamed is unknown."""
        suspects = {node for stage_result in self.stage_results for node in stage_result.suspects}
        verdicts = {}
        for node in self.nodes:
            own = [finding for finding in self.findings if finding.subject == node]
            status = worst(own) if own else Status.PASS
            if node in suspects and status is not Status.FAIL:
                status = Status.UNKNOWN
            is_untested = node in self.left_out and status is not Status.FAIL
            verdicts[node] = LEFT_OUT if is_untested else status.value
        return verdicts

    def stored_curve(self, stage_result: StageResult) -> Mapping[int, float]:
        nodes = max(len(run.nodes) for run in stage_result.runs)
        figure = self.baseline.figure(stage_result.stage, nodes) if self.baseline else None
        return figure.curve if figure else {}

    def as_json(self) -> dict[str, object]:
        """The keys beside `status` and `findings`."""
        stored = self.baseline
        return {
            "nodes": [
                {"name": node, "status": verdict, "left_out": self.left_out.get(node)}
                for node, verdict in self.verdicts.items()
            ],
            "stages": [_stage_as_json(stage_result) for stage_result in self.stage_results],
            "baseline": stored and {"id": stored.id, "saved": stored.saved, **asdict(stored.key)},
        }


def outcome(stage_result: StageResult, run: Run) -> str:
    """How a run went, in one word."""
    if run.faults:
        return "fault"
    if run.error or run.wrong:
        return "error" if run.error else "wrong"
    return "pass" if stage_result.passes(run) else "slow"


def company(run: Run) -> str:
    first, *others = run.nodes
    return " + ".join(run.nodes) if len(others) < 2 else f"{first} and {len(others)} more"


def detail(run: Run) -> str:
    return "; ".join(f"{each.subject}: {each.message}" for each in run.faults[:1]) or run.error


def in_bytes(size: int) -> str:
    power = min((size.bit_length() - 1) // 10, 3)
    return f"{size / 1024**power:g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _stage_as_json(stage_result: StageResult) -> dict[str, object]:
    return {
        "stage": stage_result.stage.value,
        "typical_gbs": stage_result.typical,
        "expected_gbs": stage_result.thresholds.healthy or None,
        "slow_under_gbs": stage_result.slow_under or None,
        "curve": [{"bytes": size, "busbw_gbs": gbs} for size, gbs in stage_result.curve.items()],
        "runs": [
            {
                "round": run.round,
                "nodes": run.nodes,
                "busbw_gbs": run.gbs,
                "outcome": outcome(stage_result, run),
                "detail": detail(run),
            }
            for run in stage_result.runs
        ],
    }
