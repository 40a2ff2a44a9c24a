"""The InfiniBand check: the ports' number, links, partition key and error counters."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ndforge_node.checks import ib_counters, infiniband
from ndforge_node.checks.base import Check, Inspection
from ndforge_node.checks.outcomes import unknown
from ndforge_node.findings import Finding


@dataclass(frozen=True)
class PortReadings:
    ports: list[infiniband.Port]
    adapters_on_bus: list[str]
    uptime: float


def _gather(node: Inspection) -> PortReadings | None:
    if node.expected.ib_ports == 0:
        return None
    ports = infiniband.gather(node.host)
    on_bus = [device.address for device in node.bus.result() if device.kind == "infiniband"]
    return PortReadings(ports, on_bus, node.host.uptime())


def _judge(readings: PortReadings | None, node: Inspection) -> list[Finding]:
    if readings is None:
        return []
    ports, expected = readings.ports, node.expected
    history = ib_counters.remember(node.memory.counters, ports, readings.uptime, node.rules)
    node.memory = replace(node.memory, counters=history)  # the gate keeps it for its next run
    findings = [
        *infiniband.judge_count(ports, expected.ib_ports, readings.adapters_on_bus),
        *infiniband.judge_links(ports, expected.ib_rate_gbps),
        *infiniband.judge_partition(ports),
        *ib_counters.judge(ports, history, node.rules),
    ]
    if ports and expected.ib_rate_gbps is None:
        message = "the expected rate is not set"
        findings.append(unknown("ib-rate", "InfiniBand", message, "pass --ib-rate"))
    return findings


CHECK = Check("InfiniBand", _gather, _judge)
