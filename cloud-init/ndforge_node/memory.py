"""What the gate keeps between runs, and what `ndforge-node nvme` leaves for it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ndforge_node import store
from ndforge_node.checks.base import CounterHistory
from ndforge_node.findings import Finding
from ndforge_node.host import Host

_COUNTERS = "counters.json"
_SCRATCH = "scratch.json"


def counters(state_dir: Path, host: Host) -> CounterHistory:
    readings = (store.read_fresh(state_dir / _COUNTERS, host) or {}).get("readings")
    return readings if isinstance(readings, list) else []


def save_counters(history: CounterHistory, state_dir: Path, host: Host) -> None:
    store.write_stamped(state_dir / _COUNTERS, {"readings": history}, host)


def scratch_declined(state_dir: Path, host: Host) -> str | None:
    return (store.read_fresh(state_dir / _SCRATCH, host) or {}).get("declined")


def save_scratch(findings: Sequence[Finding], state_dir: Path, host: Host) -> None:
    """Note whether mounting was declined, with the message that the gate is to repeat."""
    reasons = [f.message for f in findings if f.facts.get("declined")]
    store.write_stamped(state_dir / _SCRATCH, {"declined": reasons[0] if reasons else None}, host)
