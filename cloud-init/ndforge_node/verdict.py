"""The gate's stored verdict, as JSON and as Prometheus text metrics."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ndforge_node import store
from ndforge_node.findings import Action, Finding, Status, as_report, worst
from ndforge_node.host import Host, replace_file

_FILE = "verdict.json"
_METRICS_FILE = "gate.prom"
# Several runs of ndforge-gate.timer, even if each waits for a hung tool.
MAX_AGE_SECONDS = 600


def record(findings: Sequence[Finding], state_dir: Path, host: Host) -> None:
    store.write_stamped(state_dir / _FILE, as_report(findings), host)
    replace_file(state_dir / _METRICS_FILE, "".join(f"{line}\n" for line in _metrics(findings)))


def of_this_boot(
    state_dir: Path, host: Host, max_age: float = float("inf")
) -> list[Finding] | None:
    content = store.read_fresh(state_dir / _FILE, host, max_age)
    try:
        return [Finding.from_dict(each) for each in content["findings"]] if content else None
    except (KeyError, TypeError, ValueError):
        return None


def latest(state_dir: Path, host: Host) -> list[Finding]:
    """Unknown unless the verdict is recent and from this boot."""
    message = f"there is none from the last {MAX_AGE_SECONDS // 60} minutes of this boot"
    fix = "see `journalctl -u ndforge-gate`"
    stale = Finding("verdict", Status.UNKNOWN, "the gate's verdict", message, fix, Action.IGNORE)
    return of_this_boot(state_dir, host, MAX_AGE_SECONDS) or [stale]


def _metrics(findings: Sequence[Finding]) -> Iterator[str]:
    yield from _gauge("status", "1 for the gate's overall verdict.")
    for status in Status:
        yield f'ndforge_gate_status{{status="{status.value}"}} {int(status is worst(findings))}'
    yield from _gauge("finding", "1 for each finding that is not a pass.")
    # Without the message, whose changing figures would each start a new series.
    labelled = (_labels(each) for each in findings if each.status is not Status.PASS)
    for labels in dict.fromkeys(labelled):
        yield f"ndforge_gate_finding{{{labels}}} 1"
    yield from _gauge("timestamp_seconds", f"When it ran. Over {MAX_AGE_SECONDS} s ago is unknown.")
    yield f"ndforge_gate_timestamp_seconds {time.time():.0f}"


def _gauge(name: str, meaning: str) -> Iterator[str]:
    yield f"# HELP ndforge_gate_{name} {meaning}"
    yield f"# TYPE ndforge_gate_{name} gauge"


def _labels(finding: Finding) -> str:
    fields = finding.as_dict()
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
    names = ("id", "subject", "status", "action")
    return ",".join(f'{name}="{fields.get(name, "").translate(escapes)}"' for name in names)
