"""The spec of a whole cluster, and the checks that span its parts."""

from ipaddress import IPv4Network
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator
from pydantic.alias_generators import to_camel

from ndforge import addresses, values
from ndforge.arm import ids
from ndforge.catalogue import managed_lustre
from ndforge.spec.fields import (
    ANY_CASE,
    ConflictError,
    GroupName,
    PreflightMode,
    Zone,
    id_of,
)
from ndforge.spec.models import HeadSpec, NetworkSpec, StorageSpec
from ndforge.spec.on_change import (
    CANNOT_MOVE,
    CHANGES_THE_LOOP,
    NEEDS_SYNC,
    NOTHING,
    REPLACES_PARTS,
    Effect,
    OnChange,
)
from ndforge.spec.site import SiteSpec

_DnsZoneId = Annotated[str, id_of(ids.PRIVATE_DNS_ZONE)]


def _repair_mode(given: object) -> str:
    # YAML readers turn a bare `off` into false.
    mode = str(given).strip().lower()
    return "off" if mode in ("false", "no", "none") else mode


class ClusterSpec(SiteSpec, HeadSpec, NetworkSpec, StorageSpec):
    """A whole cluster. It serves as the spec of each of its parts."""

    preflight: Annotated[PreflightMode, NOTHING] = "enforce"

    resource_group: Annotated[GroupName | None, CANNOT_MOVE] = None
    subnet_id: Annotated[
        Annotated[str, id_of(ids.SUBNET)] | None,
        OnChange(Effect.CANNOT_MOVE, "Subnet", "id", lambda spec: spec.subnet_id or "none"),
    ] = None
    identity_id: Annotated[
        Annotated[str, id_of(ids.IDENTITY)] | None, REPLACES_PARTS, NEEDS_SYNC
    ] = None
    storage_account_id: Annotated[
        Annotated[str, id_of("Microsoft.Storage/storageAccounts")] | None,
        OnChange(Effect.CANNOT_MOVE, when="while ndforge's own account exists"),
        NEEDS_SYNC,
    ] = None
    bastion_id: Annotated[Annotated[str, id_of(ids.BASTION)] | None, NOTHING] = None
    blob_dns_zone_id: Annotated[_DnsZoneId | None, REPLACES_PARTS] = None
    file_dns_zone_id: Annotated[_DnsZoneId | None, REPLACES_PARTS] = None

    lustre_subnet_id: Annotated[Annotated[str, id_of(ids.SUBNET)] | None, CANNOT_MOVE] = None
    lustre_zone: Annotated[Zone, NOTHING] = "1"

    auto_repair: Annotated[
        Literal["off", "reboot", "replace"],
        BeforeValidator(_repair_mode),
        CHANGES_THE_LOOP,
        OnChange(Effect.NEEDS_SYNC, when="when it is turned on or off"),
    ] = "off"
    repair_size: Annotated[str, BeforeValidator(values.head_size), CHANGES_THE_LOOP] = (
        "Standard_D2s_v5"
    )

    assign_roles: Annotated[bool | None, REPLACES_PARTS] = None
    data_access: Annotated[Literal["read", "write"], ANY_CASE, REPLACES_PARTS] = "read"

    @property
    def assigns_roles(self) -> bool:
        """By default, roles are assigned only if ndforge creates both identity and storage."""
        if self.assign_roles is not None:
            return self.assign_roles
        return not (self.identity_id or self.storage_account_id)

    @property
    def has_repair_loop(self) -> bool:
        return self.auto_repair != "off"

    @property
    def lustre_zones(self) -> list[str]:
        """With the nodes, unless it is given."""
        is_given = "lustre_zone" in self.model_fields_set
        zone = self.lustre_zone if is_given else self.zone or self.lustre_zone
        return [zone] if zone else []

    @property
    def lustre_range(self) -> IPv4Network | None:
        return self.last_range(managed_lustre.prefix_for(self.lustre_tib or 0))

    @property
    def addresses_needed(self) -> int:
        """One each for the machines, and for the private endpoints of our storage and home."""
        # A replacement has the new node beside the old one.
        for_repairs = self.has_repair_loop + (self.auto_repair == "replace")
        return self.nodes + 1 + for_repairs + (not self.storage_account_id) + self.has_home_share

    @property
    def dns_zones_to_create(self) -> list[str]:
        """The storage services that need a new DNS zone, if ndforge creates the network."""
        services = []
        if not (self.storage_account_id or self.blob_dns_zone_id):
            services.append("blob")
        if self.has_home_share and not self.file_dns_zone_id:
            services.append("file")
        return services

    @model_validator(mode="after")
    def _subnet_has_room(self) -> Self:
        room = addresses.usable(self.subnet_range)
        if not self.subnet_id and room < self.addresses_needed:
            raise ConflictError(
                "address_space",
                f"its subnet {self.subnet_range} is too small: it has room for {room} addresses, "
                f"and {self.nodes} nodes with the head and storage need {self.addresses_needed}",
                fix=f"widen it to /{addresses.prefix_for(self.addresses_needed) - 1} or more, "
                "or lower nodes",
            )
        return self

    @model_validator(mode="after")
    def _lustre_has_a_subnet(self) -> Self:
        if self.lustre_subnet_id and not (self.lustre_tib and self.subnet_id):
            cause = "it has no effect without lustreTib and subnetId"
            raise ConflictError("lustre_subnet_id", cause, fix="remove lustreSubnetId")
        if self.lustre_tib and self.subnet_id and self.lustre_subnet_id in (None, self.subnet_id):
            fix = "set lustreSubnetId to an empty /24 that the nodes can reach"
            raise ConflictError("lustre_tib", "Lustre needs a subnet of its own", fix=fix)
        if self.lustre_tib and not (self.subnet_id or self.lustre_range):
            prefix = managed_lustre.prefix_for(self.lustre_tib)
            cause = f"its upper half has no room for Lustre's /{prefix}"
            raise ConflictError("address_space", cause, fix=f"widen it to /{prefix - 1} or more")
        return self

    @model_validator(mode="after")
    def _keys_have_an_effect(self) -> Self:
        for field, brought in [
            ("address_space", "subnet_id"),
            *([] if self.has_home_share else [("storage_resource_group", "storage_account_id")]),
            ("blob_dns_zone_id", "storage_account_id"),
            ("storage_from", "storage_account_id"),
            ("storage_users", "storage_account_id"),
        ]:
            if field in self.model_fields_set and getattr(self, field) and getattr(self, brought):
                raise ConflictError(
                    field, f"it has no effect beside {to_camel(brought)}", fix="remove one of them"
                )
        if self.file_dns_zone_id and not self.has_home_share:
            raise ConflictError(
                "file_dns_zone_id", "the home is not on Azure Files", fix="remove fileDnsZoneId"
            )
        return self

    @model_validator(mode="after")
    def _the_loop_can_work(self) -> Self:
        if self.has_repair_loop and not self.runs_slurm:
            cause = "without Slurm nothing keeps work off a node while it is repaired"
            raise ConflictError("auto_repair", cause, fix="remove autoRepair, or use Slurm")
        if self.has_repair_loop and self.assign_roles is False:
            cause = "the repair loop needs roles of its own, and assignRoles forbids them"
            raise ConflictError("auto_repair", cause, fix="remove autoRepair or assignRoles")
        return self

    @model_validator(mode="after")
    def _storage_outlives_the_cluster(self) -> Self:
        account = ids.ResourceId.parse(self.storage_account_id) if self.storage_account_id else None
        groups = {
            "storage_account_id": account.group if account else None,
            "storage_resource_group": self.storage_resource_group,
        }
        for field, group in groups.items():
            if group and not self.resource_group and group.lower() == self.name:
                raise ConflictError(
                    field,
                    "that is the group that ndforge creates and deletes with the cluster",
                    fix="keep the storage in another resource group",
                )
        return self
