"""All that one `verify` has found, for the terminal, JSON and the report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

from ndforge.catalogue import Size
from ndforge.control.fabric.baselines import Baseline, Key
from ndforge.control.fabric.runs import Run
from ndforge.control.fabric.stage_result import Standing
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
    standings: Sequence[Standing] = ()
    key: Key | None = None
    baseline: Baseline | None = None

    @cached_property
    def verdicts(self) -> dict[str, str]:
        """By node: a status, or LEFT_OUT. A suspect that cannot be blamed is unknown."""
        suspects = {node for standing in self.standings for node in standing.suspects}
        verdicts = {}
        for node in self.nodes:
            own = [finding for finding in self.findings if finding.subject == node]
            status = worst(own) if own else Status.PASS
            if node in suspects and status is not Status.FAIL:
                status = Status.UNKNOWN
            is_untested = node in self.left_out and status is not Status.FAIL
            verdicts[node] = LEFT_OUT if is_untested else status.value
        return verdicts

    def stored_curve(self, standing: Standing) -> Mapping[int, float]:
        nodes = max(len(run.nodes) for run in standing.runs)
        figure = self.baseline.figure(standing.stage, nodes) if self.baseline else None
        return figure.curve if figure else {}

    def as_json(self) -> dict[str, object]:
        """The keys beside `status` and `findings`."""
        stored = self.baseline
        return {
            "nodes": [
                {"name": node, "status": verdict, "left_out": self.left_out.get(node)}
                for node, verdict in self.verdicts.items()
            ],
            "stages": [_stage_as_json(standing) for standing in self.standings],
            "baseline": stored and {"id": stored.id, "saved": stored.saved, **asdict(stored.key)},
        }


def outcome(standing: Standing, run: Run) -> str:
    """In a word."""
    if run.faults:
        return "fault"
    if run.error or run.wrong:
        return "error" if run.error else "wrong"
    return "pass" if standing.passes(run) else "slow"


def company(run: Run) -> str:
    first, *others = run.nodes
    return " + ".join(run.nodes) if len(others) < 2 else f"{first} and {len(others)} more"


def detail(run: Run) -> str:
    return "; ".join(f"{each.subject}: {each.message}" for each in run.faults[:1]) or run.error


def in_bytes(size: int) -> str:
    power = min((size.bit_length() - 1) // 10, 3)
    return f"{size / 1024**power:g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _stage_as_json(standing: Standing) -> dict[str, object]:
    return {
        "stage": standing.stage.value,
        "typical_gbs": standing.typical,
        "expected_gbs": standing.marks.healthy or None,
        "slow_under_gbs": standing.line or None,
        "curve": [{"bytes": size, "busbw_gbs": gbs} for size, gbs in standing.curve.items()],
        "runs": [
            {
                "round": run.round,
                "nodes": run.nodes,
                "busbw_gbs": run.gbs,
                "outcome": outcome(standing, run),
                "detail": detail(run),
            }
            for run in standing.runs
        ],
    }
