"""Gather a report, and give it as JSON or CSV."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ndforge.control.cluster import Cluster
from ndforge.control.ports import Failure, UnreachableError
from ndforge.errors import InputError
from ndforge.operate.usage import ledger
from ndforge.operate.usage.ledger import HOUR, STEP, Hours, Ledger, Spender
from ndforge.operate.usage.runs import Part, Stop
from ndforge.operate.usage.sources import Query, ReadRecords, Records, Series
from ndforge.preflight.cost import cost_of
from ndforge.preflight.plan import Vms
from ndforge.spec import ClusterSpec
from ndforge_node.findings import Finding, Status

FORMAT = 1
LONGEST_DAYS = 400  # Prometheus keeps no more
WORDS = {
    Part.KEPT: "Training that was kept",
    Part.START_UP: "Start-up",
    Part.SAVING: "Saving",
    Part.LOST: "Work lost",
    Part.OTHER: "Other jobs",
    Part.REPAIR: "Waiting for repair",
    Part.IDLE: "Idle",
    Part.UNKNOWN: "Unknown",
}

_UNITS = {"m": 60, "h": HOUR, "d": 24 * HOUR, "w": 7 * 24 * HOUR}
# Without the range, Prometheus would carry a value five minutes into a gap.
_CENSUS = "sum by (use, of) (last_over_time(ndforge_gpus[75s]))"


@dataclass(frozen=True)
class Report:
    cluster: str
    size: str
    usd_per_gpu_hour: float | None
    price_source: str
    ledger: Ledger
    findings: Sequence[Finding] = ()

    def usd(self, gpu_hours: float) -> float | None:
        return self.usd_per_gpu_hour and round(gpu_hours * self.usd_per_gpu_hour, 2)


def since(given: str, now: float) -> int:
    if length := re.fullmatch(r"(\d{1,6}) ?([mhdw])[a-z]*", given.strip().lower()):
        start = now - int(length[1]) * _UNITS[length[2]]
    else:
        try:
            moment = datetime.fromisoformat(given.strip())
            start = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except (OverflowError, ValueError):
            start = None
    if start is None or "mo" in given.lower() or not 0 < now - start <= LONGEST_DAYS * _UNITS["d"]:
        raise InputError(
            f"--since is {given[:40]!a}",
            fix=f"give 12h, 30d, 2w or a date such as 2026-12-01, at most {LONGEST_DAYS} days ago",
        )
    return int(start)


def gather(cluster: Cluster, start: int, spec: ClusterSpec | None) -> Report:
    inventory = cluster.inventory
    if cluster.slurm is None:
        raise InputError("without Slurm nothing records who uses the nodes", fix="see `status`")
    if refusal := cluster.connect():
        raise UnreachableError(f"the head cannot be reached: {refusal.problem}", fix=refusal.fix)
    end = int(cluster.clock.time())
    if created := inventory.scale_set.get("timeCreated"):
        start = max(start, int(datetime.fromisoformat(created).timestamp()))
    start = min(start, end - 1) // STEP * STEP
    records = cluster.ask(cluster.head(), ReadRecords(start))
    answer = cluster.ask(cluster.head(), Query([_CENSUS], start, end, STEP))
    findings = [
        Finding("not-recorded", Status.UNKNOWN, name, each.problem, _where_to_look(key))
        for name, key, each in (
            ("slurmdbd", "accounting", records),
            ("Prometheus", "monitoring", answer),
        )
        if isinstance(each, Failure)
    ]
    gpus = inventory.size.gpus
    accounted = ledger.account(
        start,
        end,
        {}
        if isinstance(answer, Failure)
        else censuses(answer[0], {n.name for n in inventory.nodes}),
        Records() if isinstance(records, Failure) else records,
        gpus * sum(node.bills for node in inventory.nodes),
    )
    own_rate = spec.usd_per_node_hour if spec else None
    cost = cost_of(Vms(inventory.size.name, 1, inventory.is_spot), own_rate)
    price, source = (cost.usd_per_hour / gpus, cost.source) if cost else (None, "no known price")
    return Report(cluster.names.cluster, inventory.size.name, price, source, accounted, findings)


def censuses(all_series: Sequence[Series], nodes: set[str]) -> dict[int, dict[str, float]]:
    found: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for labels, points in all_series:
        # Slurm keeps the record of a node that was deleted behind its back, silent for ever.
        if "of" not in labels or labels["of"] in nodes:
            for time, gpus in points:
                found[int(time)][labels["use"]] += gpus
    return dict(found)


def _where_to_look(key: str) -> str:
    return f"see `ndforge status`; the key {key} must be on, and an upgrade needs `node sync`"


def stamp(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def gpu_hours_of(stop: Stop) -> float:
    return (stop.lost + stop.restart) * stop.run.gpus / HOUR


def as_json(report: Report) -> dict[str, Any]:
    def figures(hours: Hours) -> dict[str, Any]:
        total = sum(hours.values())
        parts = {part.value: round(hours[part], 4) for part in Part}
        return {"gpu_hours": round(total, 4), "usd": report.usd(total), "parts": parts}

    def stop(each: Stop) -> dict[str, Any]:
        return {
            "time": stamp(each.time),
            "job": each.run.job,
            "user": each.run.user,
            "cause": each.cause,
            "lost_seconds": round(each.lost),
            "restart_seconds": round(each.restart),
            "gpu_hours": round(gpu_hours_of(each), 4),
            "usd": report.usd(gpu_hours_of(each)),
        }

    book = report.ledger
    return {
        "format": FORMAT,
        "cluster": report.cluster,
        "size": report.size,
        "start": stamp(book.start),
        "end": stamp(book.end),
        "usd_per_gpu_hour": report.usd_per_gpu_hour,
        **figures(book.hours),
        "teams": [{"team": it.name, **figures(it.hours)} for it in book.teams],
        "users": [{"user": it.name, "team": it.team, **figures(it.hours)} for it in book.users],
        "jobs": [
            {"job": it.job, "name": it.name, "user": it.user, "team": it.team, **figures(it.hours)}
            for it in book.jobs
        ],
        "interruptions": list(map(stop, book.stops)),
        "gaps": [{"start": stamp(first), "end": stamp(last)} for first, last in book.gaps],
    }


def as_csv(report: Report) -> str:
    """One row for each job, and one for the time that no job had. Each column adds up."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(_rows(report))
    return text.getvalue()


def _rows(report: Report) -> Iterator[list[object]]:
    yield ["job", "name", "user", "team", "gpu_hours", "usd", *Part]
    whole = report.ledger.hours
    free = Spender("(no job)")
    free.hours.update({part: whole[part] for part in (Part.REPAIR, Part.IDLE, Part.UNKNOWN)})
    for it in (*report.ledger.jobs, free):
        names = map(_inert, (it.job, it.name, it.user, it.team))
        parts = (round(it.hours[part], 4) for part in Part)
        yield [*names, round(it.total, 4), report.usd(it.total), *parts]


def _inert(text: str) -> str:
    """A spreadsheet would take these for a formula."""
    plain = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
    return f"'{plain}" if plain.lstrip().startswith(("=", "+", "-", "@")) else plain
