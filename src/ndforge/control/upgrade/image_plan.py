"""Plan an upgrade of the image, or take up one that was cut off."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields, replace
from typing import Literal

from ndforge.control import activity, holds, image_versions, journal
from ndforge.control.cluster import Cluster
from ndforge.control.image_versions import same, short
from ndforge.control.inventory import Node
from ndforge.control.probe import probe
from ndforge.control.sizing.capacity import Ids
from ndforge.control.upgrade.image_rollout import OUTDATED, not_on
from ndforge.errors import InputError, NdforgeError
from ndforge.operate.verify.baseline_saving import find_baseline
from ndforge.words import counted, listed
from ndforge_node.slurm.admission import is_someone_elses

OPERATION = "image"

# Nothing is wiped in `drain`. `trial` ends in `rest`, or in `back`.
Phase = Literal["drain", "trial", "rest", "back"]


@dataclass(frozen=True)
class Upgrade:
    """As the journal keeps it."""

    phase: Phase
    target: str
    earlier: str = ""  # the exact image that the canaries go back to
    model: str = ""  # the scale set's own before, which may be `latest`
    canaries: str = ""
    baseline: str = ""

    def canaries_of(self, cluster: Cluster) -> list[Node]:
        return Ids(self.canaries).among(cluster.inventory.nodes)

    def enter(self, cluster: Cluster, phase: Phase) -> "Upgrade":
        entered = replace(self, phase=phase)
        command = f"ndforge image upgrade {self.target}"
        journal.write(cluster.fleet, journal.Entry(OPERATION, command, asdict(entered)))
        return entered


def unfinished(cluster: Cluster) -> Upgrade | None:
    entry = journal.find(cluster.inventory, OPERATION)
    if entry is None:
        return None
    return Upgrade(**{each.name: entry.facts.get(each.name, "") for each in fields(Upgrade)})


def refuse_while_untried(cluster: Cluster) -> None:
    """Until the canaries have passed, a new disk would bring the untried image into jobs."""
    if (upgrade := unfinished(cluster)) and upgrade.phase != "rest":
        journal.refuse_while(cluster.inventory, OPERATION)


def is_withdrawn(upgrade: Upgrade, wanted: str) -> bool:
    """Asking for the earlier image calls an upgrade off, until its canaries have passed."""
    if same(wanted, upgrade.target):
        return False
    if upgrade.phase != "rest" and same(wanted, upgrade.earlier):
        return True
    fix = f"finish it first: ndforge image upgrade {upgrade.target}"
    if upgrade.phase != "rest":
        fix += f"; or call it off: ndforge image upgrade {upgrade.earlier}"
    raise NdforgeError(f"an upgrade to {short(upgrade.target)} has not finished", fix=fix)


def plan(cluster: Cluster, target: str, canaries: int) -> Upgrade:
    old = not_on(target, cluster.inventory.nodes)
    if same(cluster.inventory.image, target) and holds.held_for(cluster, old, OUTDATED) == old:
        return Upgrade("rest", target)  # for those that an upgrade to it had to leave behind
    model = cluster.inventory.image
    earlier = image_versions.earlier(old, model)
    usual = [n for n in old if same(n.image, earlier) or not image_versions.is_exact(n.image)]
    chosen = _fittest(cluster, usual)[:canaries]
    baseline = find_baseline(cluster, chosen)
    if baseline is None:
        raise InputError(
            f"there is no baseline for the present image, {short(earlier)}, to hold the new one to",
            fix="run `ndforge verify --save-baseline` while two or more nodes are idle",
        )
    return Upgrade("drain", target, earlier, model, Ids.of(chosen).text, baseline.id)


def described(cluster: Cluster, upgrade: Upgrade, *, force: bool) -> Iterator[str]:
    canaries = upgrade.canaries_of(cluster)
    target, earlier = short(upgrade.target), short(upgrade.earlier)
    rest = [n for n in not_on(upgrade.target, cluster.inventory.nodes) if n not in canaries]
    wipes = "wipes the OS disk and the NVMe scratch of"
    if upgrade.phase == "back":
        yield f"This {wipes} {listed(canaries)}, if need be, to go back to {earlier}."
    elif upgrade.phase == "rest":
        yield f"This {wipes} {counted(len(rest))}, to install {target}: {listed(rest)}."
    else:
        yield f"This {wipes} {listed(canaries)}, to try {target} against the baseline."
        if rest:
            yield f"If that passes, it drains and wipes the rest too: {counted(len(rest))}."
        yield f"If not, the canaries go back to {earlier}."
        if len(canaries) == 1 and rest:
            yield "One canary is paired with an old node, which NCCL refuses if its release is new."
    yield "Running jobs are requeued." if force else "It waits for running jobs, however long."
    if cluster.slurm is None:
        yield "No scheduler keeps work off the nodes: start none until this has ended."


def _fittest(cluster: Cluster, nodes: list[Node]) -> list[Node]:
    """Idle ones first. A node that is unwell already would tell nothing about an image."""
    records = cluster.slurm.nodes() if cluster.slurm else {}
    readings, work = probe(cluster, nodes), activity.survey(cluster, nodes)

    def is_fit(node: Node) -> bool:
        reading, record = readings[node.name], records.get(node.name)
        is_well = node.provisioning == "succeeded" and reading.gate and not reading.objections
        return bool(is_well) and not (record and is_someone_elses(record))

    if fit := [node for node in nodes if is_fit(node) and not work[node.name].doubt]:
        return sorted(fit, key=lambda node: work[node.name].is_busy)
    raise NdforgeError(
        "no node can be a canary: one must run, pass its gate and not be drained",
        fix="see `ndforge status`; a paused cluster needs `ndforge resume` first",
    )
