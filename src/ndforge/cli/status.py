"""`ndforge status`"""

from collections.abc import Sequence
from typing import Annotated

import typer

from ndforge.cli.common import JsonOption
from ndforge.cli.operating import condensed, on_cluster, printable, report
from ndforge.cli.terminal import show, table, wants_colour
from ndforge.control.repairs import readmission
from ndforge.operate import overview, repair_status
from ndforge.operate.overview import Overview, Row
from ndforge.operate.session import Session
from ndforge.operate.status import judge
from ndforge_node.findings import Status, render_text, worst

_HEADING = ("ID", "HOST", "POWER", "GATE", "SLURM", "MAINTENANCE", "STALE", "REASON")
_LONGEST_CELL = 70


@on_cluster
def status(
    cluster: Session,
    wait: Annotated[
        bool, typer.Option("--wait", help="First wait until every node has booted and been judged.")
    ] = False,
    timeout: Annotated[
        int, typer.Option(min=0, metavar="SECONDS", help="The longest that --wait waits.")
    ] = 2400,
    as_json: JsonOption = False,
) -> None:
    """Show each node's health, the usable GPUs and the cost."""
    if wait:
        readmission.await_gates(cluster, cluster.inventory.nodes, timeout)
    seen = overview.gather(cluster, cluster.spec)
    findings = judge(seen)
    if as_json:
        report(findings, as_json, **_document(seen))
    shown = (f for f in findings if f.status is not Status.PASS or f.id == repair_status.ALIVE)
    problems = condensed(list(shown))
    rows = [_HEADING, *map(_cells, seen.rows)]
    parts = [table(rows), render_text(problems, colour=wants_colour()), _summary(seen)]
    show("\n\n".join(filter(None, parts)))
    raise typer.Exit(worst(findings).exit_code)


def _cells(row: Row) -> Sequence[str]:
    node = row.node
    power = node.power if node.provisioning == "succeeded" else f"{node.power}, {node.provisioning}"
    events = [event.type for event in row.reading.events]
    if node.maintenance:
        events.append("planned")
    needs = {"settings": row.needs_sync, "image": row.needs_reimage}
    stale = [kind for kind, parts in needs.items() if parts]
    reason = row.why_unusable or row.gate_reason
    if not row.reading.reached and node.health:
        reason = f"{node.health} to Azure; {reason}"
    reason = printable(reason)
    return (
        node.instance_id,
        node.name,
        power,
        row.gate.value,
        row.slurm or "-",
        ", ".join(events) or ("-" if row.reading.reached else "unknown"),
        ", ".join(stale) or ("unknown" if row.needs_sync is None else "-"),
        reason if len(reason) <= _LONGEST_CELL else f"{reason[: _LONGEST_CELL - 3]}...",
    )


def _summary(seen: Overview) -> str:
    size, nodes, usable = seen.inventory.size, len(seen.rows), seen.usable_nodes
    text = f"{usable} of {nodes} nodes usable: {seen.usable_gpus} of {nodes * size.gpus} GPUs."
    if stale := sum(bool(row.needs_sync or row.needs_reimage) for row in seen.rows):
        text += f" {stale} stale."
    if cost := seen.cost:
        return f"{text} The nodes cost ${cost.usd_per_hour:,.2f} an hour at {cost.source}."
    return f"{text} Set ndforge:usdPerNodeHour to see the cost."


def _document(seen: Overview) -> dict[str, object]:
    head, cost = seen.inventory.head, seen.cost
    return {
        "nodes": [_node(row) for row in seen.rows],
        "head": head
        and {
            "name": head.name,
            "address": head.public_address or head.address,
            "power": head.power,
            "reachable": bool(seen.head and seen.head.reached),
        },
        "size": seen.inventory.size.name,
        "usable_nodes": seen.usable_nodes,
        "usable_gpus": seen.usable_gpus,
        "usd_per_hour": cost and cost.usd_per_hour,
    }


def _node(row: Row) -> dict[str, object]:
    node = row.node
    return {
        "instance_id": node.instance_id,
        "name": node.name,
        "instance_name": node.instance_name,
        "address": node.address,
        "power": node.power,
        "provisioning": node.provisioning,
        "azure_health": node.health,
        "image": node.image,
        "reachable": row.reading.reached,
        "gate": row.gate.value,
        "gate_reason": row.gate_reason,
        "slurm": row.slurm,
        "slurm_reason": row.slurm_reason,
        "maintenance": row.maintenance,
        "needs_sync": row.needs_sync,
        "needs_reimage": row.needs_reimage,
        "usable": row.is_usable,
    }
