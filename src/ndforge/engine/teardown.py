"""What `ndforge destroy` removes and what it keeps, decided from the stack's state."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ndforge.arm.properties import dig
from ndforge.changes.aks_request import INSIDE

State = Mapping[str, Any]

_OURS = "ndforge:index:"
_DATA_COMPONENTS = {f"{_OURS}Storage", f"{_OURS}Home"}
_ACCOUNT = "azure-native:storage:StorageAccount"
_GROUP = "azure-native:resources:ResourceGroup"
# Azure makes these for our machines and endpoints, and deletes them with their owners.
_BY_PRODUCTS = ("/disks", "/networkinterfaces", "/extensions")
_SCALE_SET = "azure-native:compute:VirtualMachineScaleSet"


def _owners(resource: State) -> list[str]:
    """The types of the components above a resource, which its URN spells out."""
    return list(resource["urn"].split("::")[2].split("$")[:-1])


def _is_data(resource: State) -> bool:
    return not _DATA_COMPONENTS.isdisjoint(_owners(resource))


def _in_azure(resource: State) -> bool:
    managed = resource.get("custom") and not resource.get("external")
    return bool(managed) and not resource["type"].startswith(("pulumi:providers:", "random:"))


def _is_by_product(listed: State) -> bool:
    kind = listed["type"].lower()
    # A disk that nothing manages is someone's data.
    return kind.endswith(_BY_PRODUCTS) and (not kind.endswith("/disks") or "managedBy" in listed)


@dataclass(frozen=True)
class Teardown:
    resources: Sequence[State]
    purge_data: bool = False
    # Deleting a group deletes all that is in it, so these stay. By id, with the reason.
    occupied_groups: Mapping[str, str] = field(default_factory=dict)

    def _removes(self, resource: State) -> bool:
        """Someone else's protected resources in the same stack are never ours to release."""
        owners = _owners(resource)
        if resource.get("id") in self.occupied_groups:
            return False
        if _is_data(resource):
            return self.purge_data
        return not resource.get("protect") or any(owner.startswith(_OURS) for owner in owners)

    @property
    def removed(self) -> list[State]:
        return [each for each in self.resources if _in_azure(each) and self._removes(each)]

    @property
    def kept(self) -> list[State]:
        return [each for each in self.resources if _in_azure(each) and not self._removes(each)]

    @property
    def nodes(self) -> int:
        sets = (each for each in self.removed if each["type"] == _SCALE_SET)
        stay = self.pools_left_running
        pools = (each for each in self._pools if each not in stay)
        counts = [
            *(dig(each, "outputs.sku.capacity") for each in sets),
            *(
                dig(each, f"inputs.{INSIDE[each['type'].rpartition(':')[2]]}count")
                for each in pools
            ),
        ]
        return sum(int(count or 0) for count in counts)

    @property
    def has_head(self) -> bool:
        return any(f"{_OURS}HeadNode" in _owners(each) for each in self.removed)

    @property
    def _pools(self) -> list[State]:
        return [each for each in self.removed if f"{_OURS}AksGpuPools" in _owners(each)]

    @property
    def pools_left_running(self) -> list[State]:
        """Only a template's record can be deleted, so its pool goes only with the cluster."""
        with_cluster = any(each["type"].endswith(":ManagedCluster") for each in self.removed)
        return [
            each
            for each in self._pools
            if each["type"].endswith(":Deployment") and not with_cluster
        ]

    @property
    def storage_accounts(self) -> list[State]:
        accounts = (each for each in self.resources if each["type"] == _ACCOUNT)
        return [each for each in accounts if _is_data(each)]

    @property
    def kept_for_others(self) -> list[State]:
        return [each for each in self.kept if not _is_data(each)]

    @property
    def groups(self) -> list[str]:
        return [each["id"] for each in self.removed if each["type"] == _GROUP]

    def foreign_resources(self, contents: Iterable[State]) -> list[str]:
        """The names of the resources in a group that this teardown does not itself remove."""
        removed = {each["id"].lower() for each in self.removed}
        return [
            each["name"]
            for each in contents
            if each["id"].lower() not in removed and not _is_by_product(each)
        ]

    @property
    def protection(self) -> dict[str, bool]:
        """Whether to protect each URN, so that `destroy --exclude-protected` removes `removed`."""
        relevant = (each for each in self.resources if _in_azure(each) or each.get("protect"))
        return {each["urn"]: not self._removes(each) for each in relevant}
