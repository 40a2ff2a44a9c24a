"""Prometheus's text format."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

# Each name follows `ndforge_`. One that ends in `_total` is a counter.
METRICS = {
    "gpu_busy_ratio": "The share of the time with a kernel running.",
    "gpu_memory_busy_ratio": "The share of the time with reads or writes of its memory.",
    "gpu_memory_used_bytes": "Memory in use.",
    "gpu_memory_bytes": "All its memory.",
    "gpu_power_watts": "Power drawn.",
    "gpu_temperature_celsius": "Temperature.",
    "gpu_clock_hertz": "The clock of its cores.",
    "gpu_corrected_errors_total": "Corrected ECC errors since the driver was loaded.",
    "gpu_uncorrected_errors_total": "Uncorrected ECC errors since the driver was loaded.",
    "slurm_up": "1 if Slurm's controller answers.",
    "gpus": "GPUs that may bill, by their use: job, idle, repair, or silent with their node.",
    "nodes": "Nodes that may bill.",
    "idle_nodes": "Nodes that take jobs and have none.",
    "idle_usd_per_hour": "What those cost.",
    "node_answers": "1 for each node that answers Slurm.",
    "job_saved_timestamp_seconds": "When a job last stored a save, or else when it started.",
    "repair_report_timestamp_seconds": "When the repair loop last reported, or 0.",
    "repair_at_work": "1 while the repair loop takes a step.",
    "repair_needs_a_person": "1 for a node that the loop has given up on, or for its breaker.",
}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


class Sample(NamedTuple):
    name: str
    value: float
    labels: Mapping[str, str] = {}


def render(samples: Iterable[Sample]) -> str:
    return "".join(f"{line}\n" for line in _lines(sorted(samples, key=lambda each: each.name)))


def _lines(samples: Iterable[Sample]) -> Iterator[str]:
    for name, group in groupby(samples, lambda each: each.name):
        yield f"# HELP ndforge_{name} {METRICS[name]}"
        yield f"# TYPE ndforge_{name} {'counter' if name.endswith('_total') else 'gauge'}"
        for _, value, labels in group:
            pairs = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels.items())
            yield f"ndforge_{name}{{{pairs}}} {value:.15g}"
