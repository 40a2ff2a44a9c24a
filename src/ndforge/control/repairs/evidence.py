"""Save what a repair would wipe: the node's snapshot, and how Azure and Slurm see it."""

import contextlib
import itertools
import json
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ndforge.control.cluster import Cluster
from ndforge.control.errors import UnreachableError
from ndforge.control.inventory import Node
from ndforge.control.slurm import Record
from ndforge.errors import InputError
from ndforge_node.findings import Finding, Status

FORMAT = 1
# Twice the longest that the gate gives a hung tool.
_SECONDS = 500
_GZIP = b"\x1f\x8b\x08"


@dataclass(frozen=True)
class Evidence:
    node: Node
    record: Path  # Azure's and Slurm's view, which is always saved
    snapshot: Path | None
    problem: str = ""

    @property
    def finding(self) -> Finding:
        if self.snapshot:
            return Finding("evidence", Status.PASS, self.node.name, f"saved in {self.snapshot}")
        message = f"no snapshot, as {self.problem}; Azure's view is in {self.record}"
        return Finding("evidence", Status.UNKNOWN, self.node.name, message)


def save(cluster: Cluster, nodes: Sequence[Node], folder: Path | None = None) -> list[Evidence]:
    """A node that does not answer is no error: that is often why it needs repair."""
    folder = folder or default_folder(cluster)
    records: dict[str, Record] = {}
    with contextlib.suppress(UnreachableError):
        records = cluster.slurm.nodes() if cluster.slurm else {}
    replies = cluster.ssh.each(nodes, "ndforge-node snapshot -o -", root=True, seconds=_SECONDS)
    saved = []
    for node in nodes:
        reply, record = replies[node.name], records.get(node.name)
        views = {"format": FORMAT, "azure": asdict(node), "slurm": record and asdict(record)}
        # A shell's start-up file may have printed something first.
        start = reply.output.find(_GZIP) if reply.ok else -1
        try:
            folder.mkdir(parents=True, exist_ok=True)
            file = _new_file(folder, node)
            file.write_text(json.dumps(views, indent=2) + "\n", encoding="utf-8")
            snapshot = file.with_suffix(".tar.gz") if start >= 0 else None
            if snapshot:
                snapshot.write_bytes(reply.output[start:])
        except OSError as error:
            raise InputError(
                f"cannot save the evidence in {folder}: {error.strerror}",
                fix="make room there, or correct its permissions",
            ) from None
        saved.append(Evidence(node, file, snapshot, reply.problem or "it sent none"))
    return saved


def announce(cluster: Cluster, saved: Sequence[Evidence]) -> None:
    for each in saved:
        cluster.say(f"Evidence of {each.node.name}: {each.finding.message}")


def snapshots_of(cluster: Cluster, node: Node) -> list[Path]:
    """Those of this very VM, newest first."""
    return sorted(default_folder(cluster).glob(f"{_prefix(node)}*.tar.gz"), reverse=True)


def default_folder(cluster: Cluster) -> Path:
    return cluster.folder / "evidence"


def _prefix(node: Node) -> str:
    return f"{node.name}-{node.vm_id[:8]}-"


def _new_file(folder: Path, node: Node) -> Path:
    """Never an earlier one, which may be the last word of the node before its repair."""
    now = int(time.time())
    stamps = (time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now + n)) for n in itertools.count())
    files = (folder / f"{_prefix(node)}{stamp}.json" for stamp in stamps)
    return next(file for file in files if not file.exists())
