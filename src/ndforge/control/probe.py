"""Ask each machine how it is. It only reads files, so it is quick and works with any agent."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ndforge.control.cluster import Cluster
from ndforge.control.inventory import Machine
from ndforge.machine.manifest import FIRST_BOOT_FILE, RELEASE_FILE, SYNC_UNFINISHED_FILE
from ndforge.operate.access.reply import Reply
from ndforge_node import store
from ndforge_node.events import Event
from ndforge_node.findings import Finding, Status
from ndforge_node.settings import STATE_DIR
from ndforge_node.verdict import MAX_AGE_SECONDS

_SECONDS = 30
_FILES = {
    "verdict": f"{STATE_DIR}/verdict.json",
    "setup": f"{STATE_DIR}/setup.json",
    "events": f"{STATE_DIR}/events.json",
    "agent": RELEASE_FILE,
    "first_boot": FIRST_BOOT_FILE,
    "syncing": SYNC_UNFINISHED_FILE,
    "nvidia": "/sys/module/nvidia/version",
    "amd": "/sys/module/amdgpu/version",
    "boot_id": "/proc/sys/kernel/random/boot_id",
    "uptime": "/proc/uptime",  # last, so that nothing above is from later
}
_MOST_BYTES = 1_000_000
_DIGEST = re.compile(r"^([0-9a-f]{64})  (.+)$", re.MULTILINE)
_HEADING = re.compile(r"^==> (.+) <==$", re.MULTILINE)


@dataclass(frozen=True)
class Reading:
    problem: str = ""  # why the machine could not be read; the rest is then empty
    fix: str = ""
    is_impostor: bool = False
    boot_id: str | None = None
    gate: Sequence[Finding] = ()  # empty without a recent verdict from this boot
    setup: Sequence[Finding] = ()  # likewise
    events: Sequence[Event] = ()
    driver: str | None = None
    agent: str | None = None
    first_boot: str = ""
    digests: Mapping[str, str] = field(default_factory=dict)  # SHA-256, by path
    sync_is_unfinished: bool = False

    @property
    def reached(self) -> bool:
        return not self.problem

    @property
    def partition_key(self) -> str | None:
        """The one that the gate has found on every port, such as 0x8011."""
        said = [each for each in self.gate if each.id == "ib-pkey"]
        keys = (re.search(r"key (0x[0-9a-f]+)", each.message) for each in said)
        agree = all(each.status is not Status.FAIL for each in said)
        return next((key[1] for key in keys if key and agree), None)

    @property
    def objections(self) -> list[Finding]:
        """What keeps the node out, by its gate."""
        return [each for each in self.gate if each.status in (Status.FAIL, Status.UNKNOWN)]


def probe(
    cluster: Cluster, machines: Iterable[Machine], digests_of: Iterable[str] = ()
) -> dict[str, Reading]:
    paths = sorted(digests_of)
    script = f"head -v -c {_MOST_BYTES} {shlex.join(_FILES.values())} 2>/dev/null; true"
    if paths:
        script = f"sha256sum -- {shlex.join(paths)} 2>/dev/null; {script}"
    replies = cluster.ssh.each(machines, script, seconds=_SECONDS)
    return {name: _reading(reply) for name, reply in replies.items()}


def _reading(reply: Reply) -> Reading:
    if not reply.ok:
        return Reading(reply.problem, reply.fix, reply.is_impostor)
    before, *parts = _HEADING.split(reply.text)
    by_path = dict(zip(parts[::2], parts[1::2], strict=True))
    files = {key: by_path[path].strip() for key, path in _FILES.items() if path in by_path}
    try:
        boot_id, uptime = files["boot_id"], float(files["uptime"].split()[0])
    except (IndexError, KeyError, ValueError):
        return Reading("its answer cannot be read", "check that its login shell runs commands")

    def of_this_boot(key: str, max_age: float = float("inf")) -> dict[str, Any]:
        stored = _stored(files.get(key, ""))
        stamp = stored.get("uptime")
        recent = isinstance(stamp, int | float) and uptime - stamp <= max_age
        return stored if recent and stored.get("boot_id") == boot_id else {}

    return Reading(
        boot_id=boot_id,
        gate=_findings(of_this_boot("verdict", MAX_AGE_SECONDS)),
        setup=_findings(of_this_boot("setup")),
        events=_events(of_this_boot("events")),
        driver=files.get("nvidia") or files.get("amd"),
        agent=files.get("agent"),
        first_boot=files.get("first_boot", ""),
        digests={path: digest for digest, path in _DIGEST.findall(before)},
        sync_is_unfinished="syncing" in files,
    )


def _stored(text: str) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except (RecursionError, ValueError):
        return {}
    return content if isinstance(content, dict) and content.get("format") == store.FORMAT else {}


def _findings(stored: Mapping[str, Any]) -> list[Finding]:
    try:
        return [Finding.from_dict(each) for each in stored["findings"]]
    except (KeyError, TypeError, ValueError):
        return []


def _events(stored: Mapping[str, Any]) -> list[Event]:
    try:
        return [Event(**each) for each in stored["events"]]
    except (KeyError, TypeError):
        return []
