"""Prepare a Guest Health Report, which asks Azure to repair a node's host. Nothing is sent."""

import contextlib
import json
import re
import shlex
import tarfile
import uuid
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from ndforge.arm.ids import ResourceId
from ndforge.arm.machines import Node
from ndforge.control.cluster import Cluster
from ndforge.control.repairs import evidence
from ndforge.errors import InputError
from ndforge.operate import health_categories
from ndforge_node import store
from ndforge_node.findings import Finding, Status
from ndforge_node.snapshot import MANIFEST

_ENDPOINT = "https://management.azure.com"
_API_VERSION = "2025-01-01-preview"
_HOST_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]{0,62}")
_MOST_BYTES = 50_000_000
_MOST_FAULTS = 10
_DAMAGED_ARCHIVE = (tarfile.TarError, zlib.error, EOFError, OSError)


@dataclass(frozen=True)
class Sighting:
    """What one snapshot says of the host that the node was on then."""

    file: Path
    time: datetime
    host: str | None
    findings: Sequence[Finding]

    def category(self, *, replays: bool = True) -> str | None:
        """An older agent stored no facts, so they come from judging the raw evidence again."""
        faults = health_categories.faults(self.findings)
        if replays and not all(each.facts for each in faults):
            from ndforge.diagnose import expectations, files

            # A read that hung left gaps, which a replay takes for faults that the node never had.
            stored = {(each.id, each.subject) for each in faults}
            with contextlib.suppress(InputError, OSError), self.file.open("rb") as file:
                replayed = files.diagnose(file, expectations.Expectations()).findings
                faults += [each for each in replayed if (each.id, each.subject) in stored]
        return health_categories.category_of(faults)


@dataclass(frozen=True)
class Report:
    file: Path
    url: str
    category: str
    host: str
    findings: Sequence[Finding]

    @property
    def command(self) -> str:
        url = f"{self.url}?api-version={_API_VERSION}"
        return shlex.join(
            ["az", "rest", "--method", "put", "--url", url, "--body", f"@{self.file}"]
        )


def prepare(
    cluster: Cluster,
    node: Node,
    *,
    category: str | None = None,
    description: str | None = None,
    host: str | None = None,
    unattended: bool = False,
) -> Report:
    """The repair loop is `unattended`: it has no `diagnose`, and nobody to ask for a category."""
    category = health_categories.named(category) if category is not None else None
    if host is not None and not _HOST_NAME.fullmatch(host):
        raise InputError(
            f"{host!r} is not the name of a physical host",
            fix="`ndforge diagnose SNAPSHOT` shows it; it looks like GGBB90904476",
        )
    [saved] = evidence.save(cluster, [node])
    sightings = (sighting_in(file) for file in evidence.snapshots_of(cluster, node))
    history = [each for each in sightings if each]
    present = next((each for each in history if each.file == saved.snapshot), None)
    seen = _on_host(history, host, present) if host else next(iter(history), None)
    if unattended:
        category = (seen and seen.category(replays=False)) or health_categories.GENERIC
    category = category or _category(node, seen, history)
    host = host or (seen.host if seen else None)
    if host is None:
        raise InputError(
            f"the name of the host of {node.name} is not known, and Azure requires it",
            fix="pass --physical-host; `ndforge diagnose` shows it for an earlier snapshot",
        )
    has_left = bool(present and present.host and not _same(present.host, host))

    # The VM's id is left out once it leads to another host.
    identity = {"PhysicalHostName": host, "VmUniqueId": None if has_left else node.vm_id}
    faults = health_categories.faults(seen.findings if seen else ())
    now = datetime.now(UTC)
    properties = {
        "startDateTime": _stamp(min(seen.time, now) if seen and faults else now),
        "reportedTimeUtc": _stamp(now),
        "impactCategory": category,
        "impactDescription": (description or "").strip() or _described(node, faults, category),
        "impactedResourceId": node.resource_id,
        "additionalProperties": {key: value for key, value in identity.items() if value},
    }
    file = saved.record.with_suffix(".report.json")
    try:
        file.write_text(json.dumps({"properties": properties}, indent=2) + "\n", encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}", fix="make room there") from None
    findings = [saved.finding, _judge_host(node, host, seen, present)]
    return Report(file, _new_url(node.resource_id), category, host, findings)


def stored_in(file: Path) -> Report:
    properties = json.loads(file.read_bytes())["properties"]
    url, about = _new_url(properties["impactedResourceId"]), properties["additionalProperties"]
    return Report(file, url, properties["impactCategory"], about["PhysicalHostName"], [])


def _new_url(resource_id: str) -> str:
    impacts = (
        f"subscriptions/{ResourceId.parse(resource_id).subscription}/providers/Microsoft.Impact"
    )
    return f"{_ENDPOINT}/{impacts}/workloadImpacts/{uuid.uuid4()}"


def consequences(report: Report, node: Node) -> list[str]:
    effect = "Sending it asks Azure to restart the node, or to reset its health state."
    if report.category.startswith(health_categories.UNHEALTHY):
        effect = (
            "Sending it asks Azure to take the host out of service, which can interrupt the VM. "
            f"Drain first: `ndforge node drain {node.name}`. The repair usually waits until the VM "
            f"has left, which wipes its NVMe: `ndforge node replace {node.name}`."
        )
    insights = f"{report.url}/insights?api-version={_API_VERSION}"
    return [
        f"Nothing was sent. The report, of category {report.category}, is in {report.file}",
        effect,
        "The subscription must be onboarded to Guest Health Reporting, and you need the Impact "
        "Reporter role.",
        f"Azure's answers then come from: {shlex.join(['az', 'rest', '--url', insights])}",
    ]


def sighting_in(file: Path) -> Sighting | None:
    """None if the snapshot cannot be read, as when its transfer was cut off."""
    try:
        with tarfile.open(file, "r:gz") as archive:
            member = archive.extractfile(MANIFEST)
            stored = json.loads(member.read(_MOST_BYTES) if member else b"")
        if stored["format"] != store.FORMAT:
            return None
        host = str(stored["physical_host_name"] or "")
        return Sighting(
            file,
            datetime.fromtimestamp(stored["time"], UTC),
            host if _HOST_NAME.fullmatch(host) else None,
            [Finding.from_dict(each) for each in stored["findings"]],
        )
    except (*_DAMAGED_ARCHIVE, ArithmeticError, LookupError, TypeError, ValueError):
        return None


def _on_host(history: Sequence[Sighting], host: str, present: Sighting | None) -> Sighting | None:
    """Pick this host's newest snapshot with a fault, as a restart may have cleared it since."""
    unnamed = present if present and not present.host else None
    there = [each for each in history if _same(each.host, host) or each is unnamed]
    faulty = (each for each in there if health_categories.faults(each.findings))
    return next(faulty, next(iter(there), None))


def _category(node: Node, seen: Sighting | None, history: Sequence[Sighting]) -> str:
    if seen and (category := seen.category()):
        return category
    fix = "say what you saw with --category and --description; IBPerformance is for a slow node"
    earlier = (each for each in history if each.host and health_categories.faults(each.findings))
    if faulty := next(earlier, None):
        fix += f". It had a fault at {_stamp(faulty.time)}, on --physical-host {faulty.host}"
    why = "its gate found no hardware fault" if seen else "there is no snapshot to go by"
    raise InputError(f"the category for {node.name} cannot be told: {why}", fix=fix)


def _judge_host(node: Node, host: str, seen: Sighting | None, present: Sighting | None) -> Finding:
    def finding(status: Status, message: str, fix: str = "") -> Finding:
        return Finding("physical-host", status, node.name, message, fix)

    if present and _same(present.host, host):
        return finding(Status.PASS, f"it is on {host}")
    if present and present.host:
        return finding(Status.WARN, f"the report names {host}, and it is on {present.host} now")
    if seen is None or seen.host is None:
        return finding(Status.WARN, f"{host} is as you gave it, and could not be checked")
    since = (
        "It has been deallocated since, and has left that host"
        if node.power == "deallocated"
        else "If it was redeployed or deallocated since, it is on another host now"
    )
    fix = "send the report only if the fault was seen on that host, or pass --physical-host"
    return finding(Status.UNKNOWN, f"it was on {host} at {_stamp(seen.time)}. {since}", fix)


def _described(node: Node, faults: Sequence[Finding], category: str) -> str:
    lines = [f"{each.subject}: {each.message}" for each in faults[:_MOST_FAULTS]]
    return f"{node.name}: {'; '.join(lines) or category.rpartition('.')[2]}"


def _same(one: str | None, other: str | None) -> bool:
    return bool(one and other and one.lower() == other.lower())


def _stamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
