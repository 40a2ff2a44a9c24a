"""The live queries of the dashboard, and the same for Grafana."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ndforge.control.cluster import Cluster
from ndforge.control.ports import Failure
from ndforge.operate.usage.sources import Query

_SENT = "rate(node_infiniband_port_data_transmitted_bytes_total{}[2m])"
_LIVE = ("ndforge_gpu_busy_ratio", f"sum by (node, device) ({_SENT})")
# Each panel's title, unit, legend and query. `{}` takes Grafana's choice of cluster.
_GRAFANA = [
    ("GPUs by use", "none", "{{use}}", "sum by (use) (ndforge_gpus{})"),
    ("Cost of idle nodes, an hour", "currencyUSD", "idle", "sum(ndforge_idle_usd_per_hour{})"),
    (
        "GPU activity by job",
        "percentunit",
        "{{slurm_job}} {{user}}",
        "avg by (slurm_job, user) (ndforge_gpu_busy_ratio{})",
    ),
    ("GPU memory in use", "bytes", "{{node}}", "max by (node) (ndforge_gpu_memory_used_bytes{})"),
    ("GPU power", "watt", "{{node}}", "sum by (node) (ndforge_gpu_power_watts{})"),
    ("Hottest GPU", "celsius", "{{node}}", "max by (node) (ndforge_gpu_temperature_celsius{})"),
    ("Slowest GPU clock", "hertz", "{{node}}", "min by (node) (ndforge_gpu_clock_hertz{})"),
    (
        "Corrected ECC errors",
        "none",
        "{{node}}",
        "sum by (node) (ndforge_gpu_corrected_errors_total{})",
    ),
    ("InfiniBand, sent by rail", "Bps", "{{device}}", f"sum by (device) ({_SENT})"),
    (
        "Nodes by their gate's verdict",
        "none",
        "{{status}}",
        "sum by (status) (ndforge_gate_status{})",
    ),
    (
        "Since the last stored save",
        "s",
        "{{slurm_job}}",
        "time() - ndforge_job_saved_timestamp_seconds{}",
    ),
    ("Repair loop at work", "none", "loop", "max(ndforge_repair_at_work{})"),
]


@dataclass(frozen=True)
class Gpu:
    busy: float
    job: str
    user: str


@dataclass(frozen=True)
class Live:
    """By node, for every node that Azure lists. One that has not been heard from has nothing."""

    gpus_per_node: int
    gpus: Mapping[str, Mapping[str, Gpu]]  # then by the GPU's number
    rails: Mapping[str, Mapping[str, float]]  # bytes sent a second, by adapter
    rail_bytes: float  # the most that one can send a second


def live(cluster: Cluster) -> Live:
    answer, size = cluster.ask(cluster.head(), Query(_LIVE)), cluster.inventory.size
    busy, sent = ([], []) if isinstance(answer, Failure) else answer
    gpus: dict[str, dict[str, Gpu]] = {node.name: {} for node in cluster.inventory.nodes}
    rails: dict[str, dict[str, float]] = {name: {} for name in gpus}
    for labels, [(_, value)] in busy:
        gpu = Gpu(value, labels.get("slurm_job", ""), labels.get("user", ""))
        gpus.get(labels["node"], {})[labels["gpu"]] = gpu
    for labels, [(_, value)] in sent:
        rails.get(labels["node"], {})[labels["device"]] = value
    return Live(size.gpus, gpus, rails, size.for_agent.ib_rate_gbps * 1e9 / 8)


def for_grafana() -> dict[str, Any]:
    source = {"type": "prometheus", "uid": "${source}"}
    clusters = "label_values(ndforge_gpus, cluster)"
    variables = [
        {"name": "source", "type": "datasource", "query": "prometheus"},
        {"name": "cluster", "type": "query", "datasource": source, "query": clusters, "refresh": 2},
    ]
    panels = [
        {
            "id": number + 1,
            "type": "timeseries",
            "title": title,
            "datasource": source,
            "gridPos": {"x": number % 3 * 8, "y": number // 3 * 8, "w": 8, "h": 8},
            "fieldConfig": {"defaults": {"unit": unit}, "overrides": []},
            "targets": [
                {
                    "refId": "A",
                    "expr": query.replace("{}", '{cluster=~"$cluster"}'),
                    "legendFormat": legend,
                }
            ],
        }
        for number, (title, unit, legend, query) in enumerate(_GRAFANA)
    ]
    return {
        "uid": "ndforge",
        "title": "ndforge",
        "schemaVersion": 39,
        "time": {"from": "now-24h", "to": "now"},
        "templating": {"list": variables},
        "panels": panels,
    }
