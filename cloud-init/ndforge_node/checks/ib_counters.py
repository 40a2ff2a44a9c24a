"""InfiniBand error counters. They count since power-on, so only a rise means anything."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ndforge_node.checks.base import CounterHistory
from ndforge_node.checks.infiniband import ERROR_COUNTERS, Port
from ndforge_node.checks.outcomes import failed, or_passed, warned
from ndforge_node.findings import Action, Finding
from ndforge_node.rules import Rules

# A counter stops at the top of its 8 or 16 bits, and shows no rise from then on.
_TOP = {"link_downed": 255, "link_error_recovery": 255}
_TOP_OF_OTHERS = 65_535


def remember(
    history: CounterHistory, ports: Sequence[Port], now: float, rules: Rules
) -> CounterHistory:
    """Add a reading, and drop those that the window no longer needs."""
    reading = {
        port.name: {name: port.counters[name] for name in ERROR_COUNTERS if name in port.counters}
        for port in ports
    }
    if not history or history[-1]["ports"] != reading:
        history = [*history, {"uptime": now, "ports": reading}]
    # A reading holds until the next, so the last one before the window is its starting value.
    start = now - rules.counter_window_seconds
    first = max((i for i, each in enumerate(history) if each["uptime"] <= start), default=0)
    return history[first:]


def judge(ports: Sequence[Port], history: CounterHistory, rules: Rules) -> list[Finding]:
    """`history` ends with the present reading."""
    when = f"within {rules.counter_window_seconds / 3600:g} h"
    problems = []
    for port in ports:
        readings = [each["ports"].get(port.name, {}) for each in history]
        rises = {name: rise([r[name] for r in readings if name in r]) for name in ERROR_COUNTERS}
        problems += [*judge_rises(port.label, rises, rules, when), *_stopped(port)]
    # Which counters Azure's virtual functions expose is not documented, so this cannot fail a node.
    if unread := [port.name for port in ports if "link_downed" not in port.counters]:
        fix = "flaps and errors there go unseen"
        problems.append(warned("ib-errors", ", ".join(unread), "no counters can be read", fix))
    summary = f"no new errors {when}"
    return or_passed(problems, "ib-errors", "InfiniBand ports", summary) if ports else []


def rise(values: Sequence[int]) -> int:
    # After a reset, all that a counter shows is new.
    return sum(now - before if now >= before else now for before, now in zip(values, values[1:]))


def judge_rises(port: str, rises: Mapping[str, int], rules: Rules, when: str) -> Iterator[Finding]:
    downs = rises.get("link_downed", 0)
    if downs > rules.max_link_downs:
        yield failed("ib-flap", port, f"its link went down {downs} times {when}", Action.REPLACE)
    elif downs:
        yield warned("ib-flap", port, f"its link went down {downs} times {when}")
    for name, limit in [
        ("symbol_error", rules.max_symbol_errors),
        ("link_error_recovery", rules.max_link_recoveries),
        ("port_rcv_errors", rules.max_receive_errors),
        ("port_xmit_discards", rules.max_transmit_discards),
    ]:
        if rises.get(name, 0) > limit:
            yield warned("ib-errors", port, f"{name} rose by {rises[name]} {when}")


def _stopped(port: Port) -> Iterator[Finding]:
    for name in ERROR_COUNTERS:
        if port.counters.get(name) == _TOP.get(name, _TOP_OF_OTHERS):
            message = f"{name} has stopped at its maximum, so new errors go unseen"
            yield warned("ib-errors", port.label, message, "reset it with `perfquery -R`")
