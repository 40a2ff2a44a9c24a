"""Keep a last report before the head goes, and with it all that was recorded."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from ndforge.control.cluster import Cluster
from ndforge.control.ports import Order
from ndforge.operate.usage import page
from ndforge.operate.usage.report import LONGEST_DAYS, as_json, gather, since, stamp
from ndforge.spec import ClusterSpec
from ndforge_node.site import ENVIRONMENT_FILE

FOLDER = "ndforge-reports"


@dataclass(frozen=True)
class Keep(Order):
    """Through the head, as the storage may admit no one else."""

    name: str
    content: bytes = field(repr=False)
    seconds = 180

    @property
    def script(self) -> str:
        keep = shlex.join(["ndforge-node", "metrics", "keep", "--wait=30", f"--name={self.name}"])
        return f"set -a; . {ENVIRONMENT_FILE}; {keep}"

    @property
    def stdin(self) -> bytes:
        return self.content


def keep(cluster: Cluster, spec: ClusterSpec | None, *, in_storage: bool) -> Iterator[str]:
    """Yield what to tell the operator."""
    if cluster.slurm is None:
        return
    report = gather(cluster, since(f"{LONGEST_DAYS}d", cluster.clock.time()), spec)
    stem = f"{report.cluster}-{stamp(report.ledger.end).replace(':', '')}"
    files = {f"{stem}.html": page.render(report), f"{stem}.json": json.dumps(as_json(report))}
    cluster.folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (cluster.folder / name).write_text(text, encoding="utf-8")
    yield f"The last report is in {cluster.folder / stem}.html."
    if in_storage:
        orders = (Keep(f"{FOLDER}/{name}", text.encode()) for name, text in files.items())
        failure = next(filter(None, (cluster.ask(cluster.head(), each) for each in orders)), None)
        where = f"The storage keeps a copy in checkpoints/{FOLDER}."
        yield f"warning: the storage has no copy of it: {failure.problem}" if failure else where
