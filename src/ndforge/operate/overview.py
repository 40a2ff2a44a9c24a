"""Gather what `status` shows: Azure's view, each machine's own, and Slurm's."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from ndforge.changes import staleness
from ndforge.changes.staleness import Manifests
from ndforge.control.cluster import Cluster
from ndforge.control.errors import UnreachableError
from ndforge.control.inventory import Inventory, Node
from ndforge.control.probe import Reading, probe
from ndforge.control.slurm import Record
from ndforge.errors import NdforgeError
from ndforge.machine.sync import intended
from ndforge.operate.access.reply import BEHIND_THE_HEAD, cut_off
from ndforge.preflight.cost import Cost, cost_of
from ndforge.preflight.plan import Machines
from ndforge_node.findings import Status, worst

_OUT_OF_SERVICE = ("down", "drain", "fail", "not_responding", "inval", "future", "unknown")


@dataclass(frozen=True)
class Row:
    node: Node
    reading: Reading
    slurm: str | None  # its state; None without Slurm
    slurm_reason: str
    needs_sync: Sequence[str] | None  # None if that cannot be told
    needs_reimage: Sequence[str]

    @property
    def gate(self) -> Status:
        return worst(self.reading.gate)

    @property
    def gate_reason(self) -> str:
        if not self.reading.reached:
            return self.reading.problem
        if not self.reading.gate:
            return "no verdict from the last 10 minutes of this boot"
        worst_ones = (f for f in self.reading.gate if f.status is self.gate is not Status.PASS)
        return "; ".join(f"{each.subject}: {each.message}" for each in worst_ones)

    @property
    def maintenance(self) -> list[str]:
        planned = [self.node.maintenance] if self.node.maintenance else []
        return [*(event.summary for event in self.reading.events), *planned]

    @property
    def is_scheduled(self) -> bool:
        return not any(word in (self.slurm or "") for word in (*_OUT_OF_SERVICE, "absent"))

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
    configured_nodes: int | None
    usd_per_node_hour: float | None

    @property
    def usable_nodes(self) -> int:
        return sum(row.is_usable for row in self.rows)

    @property
    def usable_gpus(self) -> int:
        return self.usable_nodes * self.inventory.size.gpus

    @property
    def cost(self) -> Cost | None:
        """A node that is stopped but not deallocated bills in full."""
        billed = sum(row.node.power != "deallocated" for row in self.rows)
        nodes = Machines(self.inventory.size.name, billed, self.inventory.is_spot)
        return cost_of(nodes, self.usd_per_node_hour)


def gather(cluster: Cluster) -> Overview:
    inventory, spec = cluster.inventory, cluster.stack and cluster.stack.spec
    deployed, manifest_error = _manifests(inventory)
    wanted = deployed.node
    if wanted and spec:
        wanted = intended(wanted, spec, cluster.names)
    paths = deployed.paths | set(wanted.files if wanted else ())
    readings, records = _ask(cluster, paths)
    slurm_error = records if isinstance(records, UnreachableError) else None

    def row(node: Node) -> Row:
        reading = readings[node.name]
        state, reason = _in_slurm(node, records)
        sync = staleness.needs_sync(reading, wanted) if wanted and reading.reached else None
        reimage = staleness.needs_reimage(node, inventory, reading, wanted)
        return Row(node, reading, state, reason, sync, reimage)

    head = readings[inventory.head.name] if inventory.head else None
    return Overview(
        inventory,
        [row(node) for node in inventory.nodes],
        head,
        staleness.needs_sync(head, deployed.head)
        if head and head.reached and deployed.head
        else [],
        slurm_error,
        manifest_error,
        is_deployed_as_configured=wanted == deployed.node
        and not (spec and staleness.disk_differs(spec, inventory)),
        configured_nodes=spec.nodes if spec else None,
        usd_per_node_hour=spec.usd_per_node_hour if spec else None,
    )


_Records = Mapping[str, Record] | UnreachableError | None


def _manifests(inventory: Inventory) -> tuple[Manifests, NdforgeError | None]:
    try:
        deployed = Manifests.deployed(inventory)
    except NdforgeError as error:
        return Manifests(None, None), error
    absent = NdforgeError("Azure has no record of the settings", fix="run `ndforge up`")
    return deployed, None if deployed.node else absent


def _ask(cluster: Cluster, paths: set[str]) -> tuple[dict[str, Reading], _Records]:
    slurm, machines = cluster.slurm, cluster.inventory.machines
    # One attempt tells that the head is down. Two would take twice the time to.
    if refusal := cluster.ssh.connect():
        readings = {
            name: Reading(reply.problem, reply.fix)
            for name, reply in cut_off(machines, refusal).items()
        }
        return readings, UnreachableError(BEHIND_THE_HEAD) if slurm else None
    with ThreadPoolExecutor(1) as meanwhile:
        asked = meanwhile.submit(slurm.nodes) if slurm else None
        readings = probe(cluster, machines, paths)
    try:
        return readings, asked.result() if asked else None
    except UnreachableError as error:
        return readings, error


def _in_slurm(node: Node, records: _Records) -> tuple[str | None, str]:
    if records is None:
        return None, ""
    if isinstance(records, UnreachableError):
        return "unknown", ""
    record = records.get(node.name)
    if record is None:
        return "absent", "it has not joined"
    flags = [flag for flag in record.state.split("+") if not flag.startswith("dynamic")]
    # A reason can outlast its drain.
    is_out = any(word in record.state for word in _OUT_OF_SERVICE) and record.reason != "none"
    return "+".join(flags), record.reason if is_out else ""
