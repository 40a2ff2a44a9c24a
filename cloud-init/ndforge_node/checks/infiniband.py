"""InfiniBand ports, from sysfs: their number, state, rate and partition key."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ndforge_node.checks.outcomes import failed, or_passed, passed, unknown, warned
from ndforge_node.findings import Action, Finding
from ndforge_node.host import Host

SYSFS = "/sys/class/infiniband"
ERROR_COUNTERS = (
    "link_downed",
    "link_error_recovery",
    "symbol_error",
    "port_rcv_errors",
    "port_xmit_discards",
)
DATA_COUNTERS = ("port_xmit_data", "port_rcv_data")

_RATE = re.compile(r"([0-9]+(?:\.[0-9]+)?) Gb/sec")
_FULL_MEMBER = 0x8000
_NO_PARTITION = (0x0000, 0x7FFF)
_UNREADABLE = f"look at {SYSFS}, and at the kernel log for mlx5 errors"


@dataclass(frozen=True)
class Port:
    """None stands for what could not be read, as does a counter that is left out."""

    name: str
    link_layer: str | None
    state: str | None  # in upper case
    rate_gbps: float | None
    address: str | None = None
    partition_keys: tuple[int, ...] = ()
    counters: Mapping[str, int] = field(default_factory=dict)

    @property
    def label(self) -> str:
        """The image numbers the adapters that it finds, so only the address is dependable."""
        return f"{self.name} ({self.address})" if self.address else self.name


def gather(host: Host) -> list[Port]:
    """Accelerated networking shows here too, as an Active port that could hide a dead one."""
    ports = (
        _read_port(host, device, number)
        for device in host.names(SYSFS)
        for number in host.names(f"{SYSFS}/{device}/ports")
    )
    return [port for port in ports if port.link_layer != "Ethernet"]


def _read_port(host: Host, device: str, number: str) -> Port:
    folder = f"{SYSFS}/{device}/ports/{number}"
    state = host.read(f"{folder}/state")  # "4: ACTIVE"
    rate = _RATE.match(host.read(f"{folder}/rate") or "")
    slot = re.search(r"PCI_SLOT_NAME=(\S+)", host.read(f"{SYSFS}/{device}/device/uevent") or "")
    # Azure puts the tenant's key at index 0 or 1.
    keys = [host.read(f"{folder}/pkeys/{index}") or "" for index in (0, 1)]
    counters = {
        name: host.read(f"{folder}/counters/{name}") or ""
        for name in (*ERROR_COUNTERS, *DATA_COUNTERS)
    }
    return Port(
        f"{device}:{number}",
        link_layer=host.read(f"{folder}/link_layer"),
        state=state.rpartition(" ")[2] if state else None,
        rate_gbps=float(rate[1]) if rate else None,
        address=slot[1] if slot else None,
        partition_keys=tuple(int(key, 16) for key in keys if re.fullmatch("0x[0-9a-fA-F]+", key)),
        counters={
            name: int(text) for name, text in counters.items() if re.fullmatch("[0-9]{1,20}", text)
        },
    )


def judge_count(
    ports: Sequence[Port], expected: int | None, on_bus: Sequence[str] = ()
) -> list[Finding]:
    if expected is None:
        message = f"{len(ports)} found, but the expected number is not set"
        return [unknown("ib-ports", "InfiniBand ports", message, "pass --ib-ports")]
    message = f"{len(ports)} found, {expected} expected"
    known = {port.address for port in ports}
    if None not in known and (missing := [each for each in on_bus if each not in known]):
        message += f"; no port on {', '.join(missing)}"
    if len(ports) < expected:
        return [failed("ib-ports", "InfiniBand ports", message, Action.REBOOT)]
    return [passed("ib-ports", "InfiniBand ports", message)]


def judge_links(ports: Sequence[Port], rate_gbps: float | None) -> list[Finding]:
    """Without an expected rate, each port must be as fast as the fastest active one."""
    rates = [port.rate_gbps or 0 for port in ports if port.state == "ACTIVE"]
    floor = rate_gbps or max(rates, default=0)
    problems = (finding for port in ports for finding in _judge_link(port, floor))
    summary = f"{len(ports)} active at {floor:g} Gb/s or more"
    return or_passed(problems, "ib-state", "InfiniBand ports", summary) if ports else []


def _judge_link(port: Port, floor: float) -> Iterator[Finding]:
    if port.link_layer is None or port.state is None:
        yield unknown("ib-state", port.label, "its link layer or state cannot be read", _UNREADABLE)
    elif port.state != "ACTIVE":
        yield failed("ib-state", port.label, f"{port.state}, not ACTIVE", Action.REBOOT)
    elif port.link_layer != "InfiniBand":
        yield unknown("ib-state", port.label, f"its link layer is {port.link_layer}", _UNREADABLE)
    elif not port.rate_gbps:
        yield unknown("ib-rate", port.label, "its rate cannot be read", _UNREADABLE)
    elif port.rate_gbps < floor:
        message = f"{port.rate_gbps:g} Gb/s, {floor:g} expected"
        yield failed("ib-rate", port.label, message, Action.REBOOT)


def judge_partition(ports: Sequence[Port]) -> list[Finding]:
    active = [port for port in ports if port.state == "ACTIVE"]
    keys = {
        port.label: max((key for key in port.partition_keys if key not in _NO_PARTITION), default=0)
        for port in active
        if port.partition_keys
    }
    listed = list(keys.values())
    common = max(filter(None, listed), key=listed.count, default=0)
    pkey = f"{common:#06x}"
    problems = []
    for label, key in keys.items():
        if not key:
            problems.append(failed("ib-pkey", label, "it has joined no partition", Action.REBOOT))
        elif key != common:
            message = f"its partition key is {key:#06x}, and the others' {pkey}"
            problems.append(failed("ib-pkey", label, message, Action.REPLACE))
    if common and not common & _FULL_MEMBER:
        message = f"the key {pkey} is a limited member's, and those cannot reach each other"
        fix = "run an all-reduce to see"
        problems.append(warned("ib-pkey", "InfiniBand ports", message, fix, pkey=pkey))
    if unread := [port.name for port in active if not port.partition_keys]:
        problems.append(
            warned("ib-pkey", ", ".join(unread), "no partition key can be read", _UNREADABLE)
        )
    if not active:
        return []
    return or_passed(problems, "ib-pkey", "InfiniBand ports", f"key {pkey}", pkey=pkey)
