"""One running cluster, and the ways to it."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ndforge.control import node_names
from ndforge.control.errors import UnreachableError
from ndforge.control.inventory import Head, Inventory, Node
from ndforge.control.slurm import Slurm
from ndforge.naming import Names
from ndforge.operate.ssh import Ssh
from ndforge.operate.ssh_config import Access

if TYPE_CHECKING:
    from ndforge.engine.project import Project
    from ndforge.operate.fleet import Fleet
    from ndforge.spec import ClusterSpec


@dataclass(frozen=True)
class StackConfig:
    project: "Project"
    name: str
    spec: "ClusterSpec"


class Cluster:
    """`folder` holds what the operator's machine keeps of it: host keys and evidence."""

    def __init__(
        self,
        names: Names,
        group: str,
        fleet: "Fleet",
        folder: Path,
        *,
        say: Callable[[str], None],
        stack: StackConfig | None = None,
        ssh_user: str | None = None,
        ssh_key: Path | None = None,
    ) -> None:
        self.names = names
        self.group = group
        self.fleet = fleet
        self.folder = folder
        self.say = say
        self.stack = stack
        self.access = Access(folder / "known_hosts", ssh_user, ssh_key)
        self.inventory = fleet.read()

    def refresh(self) -> Inventory:
        self.inventory = self.fleet.read()
        return self.inventory

    @cached_property
    def ssh(self) -> Ssh:
        return Ssh(lambda: self.inventory, self.access)

    @cached_property
    def slurm(self) -> Slurm | None:
        return Slurm(self.ssh, self.head) if self.inventory.runs_slurm else None

    def head(self) -> Head:
        if self.inventory.head is None:
            raise UnreachableError(
                f"there is no head node {self.names.head} in {self.group}",
                fix="name a node; `ndforge up` makes a head that is missing",
            )
        return self.inventory.head

    def pick(self, names: Iterable[str]) -> list[Node]:
        return node_names.pick(self.inventory.nodes, names)

    def current(self, nodes: Iterable[Node]) -> list[Node]:
        """The same VMs in the present inventory, less any that are gone."""
        present = {node.vm_id: node for node in self.inventory.nodes}
        return [present[node.vm_id] for node in nodes if node.vm_id in present]

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def polls(self, seconds: float, every: float) -> Iterator[float]:
        """The time that has passed: at once, and then after each pause until it is up."""
        start, slept = time.monotonic(), 0.0
        while (passed := max(slept, time.monotonic() - start)) <= seconds or not slept:
            yield passed
            self.sleep(every)
            slept += every

    def close(self) -> None:
        if "ssh" in vars(self):
            self.ssh.close()
