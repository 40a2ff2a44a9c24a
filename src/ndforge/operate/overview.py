"""Gather what `status` shows: Azure's view, each machine's own, and Slurm's."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum

from ndforge.arm.machines import Node
from ndforge.control import staleness
from ndforge.control.autorepair import board
from ndforge.control.autorepair.board import Board
from ndforge.control.cluster import Cluster
from ndforge.control.inventory import Inventory
from ndforge.control.ports import Failure, UnreachableError
from ndforge.control.probe import Reading, probe
from ndforge.control.staleness import Manifests
from ndforge.errors import NdforgeError
from ndforge.machine.manifest import Manifest
from ndforge.operate.ssh_failures import behind_the_head
from ndforge.preflight.cost import Cost, cost_of
from ndforge.preflight.plan import Vms
from ndforge.spec import ClusterSpec
from ndforge_node.findings import Status, worst
from ndforge_node.slurm.client import SlurmNode


class SlurmView(Enum):
    """Why there is no state of a node in Slurm. The values are what `status` shows."""

    NO_SLURM = None
    UNKNOWN = "unknown"
    ABSENT = "absent"


@dataclass(frozen=True)
class Row:
    node: Node
    reading: Reading
    in_slurm: SlurmNode | SlurmView
    needs_sync: Sequence[str] | None  # None if that cannot be told
    needs_reimage: Sequence[str]

    @property
    def gate(self) -> Status:
        return worst(self.reading.gate)

    @property
    def gate_reason(self) -> str:
        if self.reading.failure:
            return self.reading.failure.problem
        if not self.reading.gate:
            return "no verdict from the last 10 minutes of this boot"
        worst_ones = (f for f in self.reading.gate if f.status is self.gate is not Status.PASS)
        return "; ".join(f"{each.subject}: {each.message}" for each in worst_ones)

    @property
    def maintenance(self) -> list[str]:
        planned = [self.node.maintenance] if self.node.maintenance else []
        return [*(event.summary for event in self.reading.events), *planned]

    @property
    def slurm(self) -> str | None:
        known = self.in_slurm
        return known.label if isinstance(known, SlurmNode) else known.value

    @property
    def slurm_reason(self) -> str:
        known = self.in_slurm
        if not isinstance(known, SlurmNode):
            return "it has not joined" if known is SlurmView.ABSENT else ""
        return known.why_out

    @property
    def is_scheduled(self) -> bool:
        known = self.in_slurm
        return known.takes_jobs if isinstance(known, SlurmNode) else known is SlurmView.NO_SLURM

    @property
    def is_usable(self) -> bool:
        return self.gate in (Status.PASS, Status.WARN) and self.is_scheduled

    @property
    def why_unusable(self) -> str:
        if self.gate not in (Status.PASS, Status.WARN):
            return self.gate_reason
        return "" if self.is_scheduled else self.slurm_reason or f"to Slurm it is {self.slurm}"


@dataclass(frozen=True)
class Overview:
    inventory: Inventory
    rows: Sequence[Row]
    head: Reading | None
    head_needs_sync: Sequence[str]
    slurm_error: UnreachableError | None
    manifest_error: NdforgeError | None
    is_deployed_as_configured: bool
    spec: ClusterSpec | None
    repair_loop: Board | Failure | None = None  # None if there is no loop

    @property
    def usable_nodes(self) -> int:
        return sum(row.is_usable for row in self.rows)

    @property
    def usable_gpus(self) -> int:
        return self.usable_nodes * self.inventory.size.gpus

    @property
    def cost(self) -> Cost | None:
        billed = sum(row.node.bills for row in self.rows)
        nodes = Vms(self.inventory.size.name, billed, self.inventory.is_spot)
        return cost_of(nodes, self.spec.usd_per_node_hour if self.spec else None)


def gather(cluster: Cluster, spec: ClusterSpec | None) -> Overview:
    inventory = cluster.inventory
    deployed, manifest_error = _manifests(inventory)
    wanted = deployed.after_up(spec, cluster.names) if spec else deployed
    readings, in_slurm, slurm_error = _ask(cluster, deployed.paths | wanted.paths)
    not_listed = SlurmView.UNKNOWN if slurm_error else SlurmView.ABSENT

    def row(node: Node) -> Row:
        reading = readings[node.name]
        known = in_slurm.get(node.name, not_listed) if cluster.slurm else SlurmView.NO_SLURM
        reimage = staleness.needs_reimage(node, inventory, reading, wanted.node)
        return Row(node, reading, known, _needs_sync(reading, wanted.node), reimage)

    head = readings[inventory.head.name] if inventory.head else None
    return Overview(
        inventory,
        [row(node) for node in inventory.nodes],
        head,
        _needs_sync(head, wanted.head) or [],
        slurm_error,
        manifest_error,
        is_deployed_as_configured=wanted == deployed
        and not (spec and staleness.disk_differs(spec, inventory)),
        spec=spec,
        repair_loop=_repair_loop(cluster, deployed.head, head),
    )


def _repair_loop(
    cluster: Cluster, manifest: Manifest | None, head: Reading | None
) -> Board | Failure | None:
    if not (manifest and manifest.has_repair_loop and head):
        return None
    return head.failure or cluster.ask(cluster.head(), board.Read([board.ORDERS, board.REPORT]))


def _needs_sync(reading: Reading | None, manifest: Manifest | None) -> list[str] | None:
    """None if that cannot be told."""
    if reading and reading.reached and manifest:
        return staleness.needs_sync(reading, manifest)
    return None


def _manifests(inventory: Inventory) -> tuple[Manifests, NdforgeError | None]:
    try:
        deployed = Manifests.deployed(inventory)
    except NdforgeError as error:
        return Manifests(None, None), error
    absent = NdforgeError("Azure has no record of the settings", fix="run `ndforge up`")
    return deployed, None if deployed.node else absent


def _ask(
    cluster: Cluster, paths: set[str]
) -> tuple[dict[str, Reading], dict[str, SlurmNode], UnreachableError | None]:
    machines = cluster.inventory.machines
    # Connect first: if the head is down, each of the two questions would wait to find that out.
    if refusal := cluster.connect():
        readings = {each.name: Reading(behind_the_head(each, refusal)) for each in machines}
        return readings, {}, UnreachableError(refusal.problem) if cluster.slurm else None
    with ThreadPoolExecutor(1) as meanwhile:
        in_slurm = meanwhile.submit(cluster.slurm_nodes)
        readings = probe(cluster, machines, paths)
    try:
        return readings, in_slurm.result(), None
    except UnreachableError as error:
        return readings, {}, error
