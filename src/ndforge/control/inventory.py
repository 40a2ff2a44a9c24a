"""A cluster as Azure lists it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ndforge import catalogue
from ndforge.arm.properties import Properties, dig


@dataclass(frozen=True, kw_only=True)
class Machine:
    name: str  # the host name, which is Slurm's name for it too
    resource_id: str
    vm_id: str  # never reused, unlike names, addresses and instance ids
    disk: str = ""  # the OS disk's name
    address: str | None = None  # the private one
    power: str = "unknown"  # as Azure words it: running, starting, stopped, deallocated, ...
    provisioning: str = "succeeded"  # or creating, updating, deleting, failed
    problem: str = ""  # Azure's own words, if provisioning has failed

    @property
    def is_running(self) -> bool:
        return self.power == "running"

    @property
    def is_changing(self) -> bool:
        return self.provisioning in ("creating", "updating", "deleting")


@dataclass(frozen=True, kw_only=True)
class Node(Machine):
    instance_id: str
    instance_name: str  # in the portal and in Scheduled Events, such as lab-dev-nodes_12
    created: str = ""  # ISO 8601
    image: str = ""  # the exact marketplace version, or the id of a custom image
    os_disk_gb: int | None = None
    placement_group: str | None = None
    health: str | None = None  # the health extension's: healthy, unhealthy, initializing, unknown
    maintenance: str | None = None  # a planned maintenance window, in words

    @property
    def is_leaving(self) -> bool:
        return self.provisioning == "deleting"


@dataclass(frozen=True, kw_only=True)
class Head(Machine):
    size: str
    public_address: str | None = None
    user_data: str | None = None  # base64


@dataclass(frozen=True)
class Inventory:
    scale_set: Properties  # flattened, with its user data
    nodes: Sequence[Node]  # by instance id
    head: Head | None = None  # a pool can stand alone

    @property
    def size(self) -> catalogue.Size:
        return catalogue.lookup(dig(self.scale_set, "sku.name"))

    @property
    def tags(self) -> Mapping[str, str]:
        return self.scale_set.get("tags") or {}

    @property
    def admin(self) -> str:
        return str(self._profile("osProfile.adminUsername"))

    @property
    def is_spot(self) -> bool:
        return bool(self._profile("priority") == "Spot")

    @property
    def runs_slurm(self) -> bool:
        return self.head is not None and self.tags.get("ndforge-scheduler") == "slurm"

    @property
    def image(self) -> str:
        """What a new node gets: a marketplace version, `latest`, or the id of a custom image."""
        reference = self._profile("storageProfile.imageReference") or {}
        return str(reference.get("id") or reference.get("version"))

    @property
    def os_disk_gb(self) -> int | None:
        size = self._profile("storageProfile.osDisk.diskSizeGB")
        return int(size) if size else None

    @property
    def user_data(self) -> str | None:
        return self._profile("userData") or None

    @property
    def machines(self) -> list[Machine]:
        return [self.head, *self.nodes] if self.head else [*self.nodes]

    def _profile(self, path: str) -> Any:
        return dig(self.scale_set, f"virtualMachineProfile.{path}")
