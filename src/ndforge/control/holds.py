"""The drains that keep jobs off a node while a command works on it.

To the agent a hold is someone else's drain, so it outlasts a reboot, a reimage and a passing gate.
An operator's own drain is never overwritten or lifted here.
"""

from collections.abc import Iterable

from ndforge.control.cluster import Cluster
from ndforge.control.inventory import Node
from ndforge.control.slurm import Record
from ndforge_node.slurm.admission import BOOTING, is_someone_elses

_PREFIX = "ndforge hold: "


def reason(purpose: str) -> str:
    return _PREFIX + purpose


def purpose_of(record: Record) -> str | None:
    """None unless the drain is a hold."""
    held = record.reason.startswith(_PREFIX) and is_someone_elses(record)
    # Slurm adds " : Not responding" while a node is away, and leaves it there.
    return record.reason.removeprefix(_PREFIX).partition(" : ")[0] if held else None


def is_operators(record: Record) -> bool:
    return is_someone_elses(record) and purpose_of(record) is None


def held_for(cluster: Cluster, nodes: Iterable[Node], *purposes: str) -> list[Node]:
    records = cluster.slurm.nodes() if cluster.slurm else {}
    return [n for n in nodes if n.name in records and purpose_of(records[n.name]) in purposes]


def hold(
    cluster: Cluster, nodes: Iterable[Node], purpose: str, *, overwrite: bool = True
) -> list[Node]:
    """Gives the nodes that were not held or drained by an operator before."""
    if cluster.slurm is None:
        return []
    nodes, records = list(nodes), cluster.slurm.nodes()
    known = [(node, records[node.name]) for node in nodes if node.name in records]
    free = [node for node, record in known if not is_someone_elses(record)]
    again = [node for node, record in known if overwrite and purpose_of(record) is not None]
    cluster.slurm.drain([node.name for node in (*free, *again)], reason(purpose))
    unregistered = [node for node in nodes if node.name not in records]
    for node in unregistered:
        cluster.slurm.expect(node.name, reason(purpose))
    return [*free, *unregistered]


def release(cluster: Cluster, nodes: Iterable[Node], *purposes: str) -> list[Node]:
    """End the holds with these purposes. Gives the nodes that had one."""
    held = held_for(cluster, nodes, *purposes)
    hand_to_gate(cluster, held)
    return held


def hand_to_gate(cluster: Cluster, nodes: Iterable[Node]) -> None:
    """Only a node's own agent resumes it: now, or whenever its gate next passes."""
    nodes = list(nodes)
    if cluster.slurm and nodes:
        cluster.slurm.drain([node.name for node in nodes], BOOTING)
        cluster.ssh.each(nodes, "ndforge-node slurm admit", root=True)
