"""The rehearsed subscription's resources, in a file that lasts between calls."""

import copy
import re
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any

from ndforge.arm import ids
from ndforge.arm.properties import Properties, dig
from ndforge.rehearsal import aks, machines
from ndforge.rehearsal.compute import Compute, Observer
from ndforge.rehearsal.market import Market, usage_in
from ndforge.rehearsal.refusals import (
    ACCEPTED,
    RefusalError,
    check_delete,
    check_extension,
    check_put,
)
from ndforge.rehearsal.state import Resources, State, children

_GROUP_TYPE = "Microsoft.Resources/resourceGroups"
_PUBLIC_RANGE = IPv4Network("198.51.100.0/24")  # reserved for documentation, so nobody's machine
_FIRST_HOST = 4
_ENDPOINT_ADDRESS = "192.0.2.5"
_TENANTS_EXTENSION = {
    "name": "AzureMonitorLinuxAgent",
    "publisher": "Microsoft.Azure.Monitor",
    "type": "AzureMonitorLinuxAgent",
    "typeHandlerVersion": "1.0",
}


class Cloud:
    def __init__(self, file: Path, market: Market, observer: Observer | None = None) -> None:
        self.compute = Compute(file, market, observer)

    @property
    def market(self) -> Market:
        return self.compute.market

    @market.setter
    def market(self, market: Market) -> None:
        self.compute.market = market

    def get(self, resource_id: str, *, user_data: bool = False) -> Properties:
        with self.compute.reading() as state:
            return _as_read(_found(resource_id, state.resources), state, user_data=user_data)

    def has(self, resource_id: str) -> bool:
        with self.compute.reading() as state:
            return resource_id.lower() in state.resources

    def put(self, resource_id: str, properties: Properties) -> Properties:
        """Create or update a resource and, as the provider does, wait for the operation to end."""
        with self.compute.changing() as state:
            operation = self._write(resource_id, properties, state, retries=True)
        if operation and self.compute.progress(operation)["status"] == "Failed":
            raise RefusalError(ACCEPTED, machines.NO_HARDWARE, machines.NO_HARDWARE_MESSAGE)
        return self.get(resource_id)

    def patch(self, resource_id: str, change: Properties) -> str | None:
        """Change a resource, and return the id of the operation that this begins, if any."""
        with self.compute.changing() as state:
            merged = _merged(copy.deepcopy(_found(resource_id, state.resources)), change)
            return self._write(resource_id, merged, state)

    def delete(self, resource_id: str) -> None:
        key = resource_id.lower()
        with self.compute.changing() as state:
            if is_too_soon := key in state.unlinked_zones:
                state.unlinked_zones.remove(key)
            else:
                check_extension(resource_id, state)
                _delete(resource_id, state.resources)
            if "/virtualnetworklinks/" in key:
                state.unlinked_zones.append(key.partition("/virtualnetworklinks/")[0])
        if is_too_soon:
            message = "Cannot delete resource while nested resources exist."
            raise RefusalError(409, "CannotDeleteResource", message)
        self.compute.notify_observer()

    def children(self, parent_id: str, kind: str) -> list[Properties]:
        with self.compute.reading() as state:
            _found(parent_id, state.resources)
            return list(children(parent_id, kind, state.resources))

    def usages(self, region: str) -> list[dict[str, Any]]:
        with self.compute.reading() as state:
            return list(self.market.usages(usage_in(region, state.resources)))

    def contents(self, group_id: str) -> list[Properties]:
        """List a group's resources. As in Azure, their children are left out."""
        self.get(group_id)
        with self.compute.reading() as state:
            return [
                {key: each[key] for key in ("id", "name", "type", "sku", "tags") if key in each}
                for each in state.resources.values()
                if list(map(str.lower, _parents(each["id"]))) == [group_id.lower()]
                and not each["type"].endswith("/deployments")
            ]

    def permissions(self, scope: str) -> list[dict[str, Any]]:
        if "/resourcegroups/" in scope.lower():
            self.get(scope)
        denied = ["Microsoft.Authorization/*/Write"]
        may_assign = self.market.scenario.may_assign_roles
        return [{"actions": ["*"], "notActions": [] if may_assign else denied}]

    def adopt(self, existing: Mapping[str, Properties | None]) -> None:
        """Add resources that were made elsewhere, with any parents that they lack."""
        with self.compute.reading() as state:
            resources = state.resources
            for resource_id, properties in existing.items():
                for parent in _parents(resource_id):
                    resources.setdefault(parent.lower(), _identified(parent, {}))
                known = resources.get(resource_id.lower(), {})
                new = _identified(resource_id, {**known, **(properties or {})})
                resources[resource_id.lower()] = _with_outputs(new, state)

    def change_outside(self, kind: str, change: Properties) -> None:
        """Patch every resource of a type, as someone might in the portal."""
        with self.compute.reading() as state:
            for key, resource in state.resources.items():
                if resource["type"].lower().endswith(f"/{kind.lower()}"):
                    state.resources[key] = _merged(resource, change)
        self.compute.notify_observer()

    def apply_tenant_policy(self) -> None:
        with self.compute.reading() as state:
            for resource in state.resources.values():
                extensions = dig(resource, "virtualMachineProfile.extensionProfile.extensions")
                if extensions and _TENANTS_EXTENSION not in extensions:
                    extensions.append(_TENANTS_EXTENSION)
                    resource.setdefault("tags", {})["CostCenter"] = "research"

    def _write(
        self, resource_id: str, properties: Properties, state: State, *, retries: bool = False
    ) -> str | None:
        """With `retries`, Azure tries again to allocate the instances that never had hardware."""
        resources = state.resources
        _require_parents(resource_id, resources)
        new = _identified(resource_id, properties)
        check_extension(resource_id, state)
        check_put(new, resources, self.market)
        aks.admit(new, resources, self.market)
        for pool_id, pool in aks.templated(new):
            self._write(pool_id, pool, state)
        if new["type"] == ids.VIRTUAL_NETWORK and "subnets" in new:
            _replace_subnets(resource_id, new.pop("subnets"), resources)
        resources[resource_id.lower()] = _with_outputs(new, state)
        before = len(state.machines)
        created = machines.match_owners(state, self.market.scenario)
        if retries:
            created += [m for m in state.machines_of(resource_id) if m.problem and not m.boots]
        changed = created or len(state.machines) != before
        return machines.begin("create", created, state).id if changed else None


def _found(resource_id: str, resources: Resources) -> dict[str, Any]:
    _require_parents(resource_id, resources)
    if resource_id.lower() not in resources:
        raise RefusalError(404, "ResourceNotFound", f"{resource_id} was not found.")
    return resources[resource_id.lower()]


def _merged(old: Any, change: Any) -> Any:
    """A PATCH keeps all that it does not name, but tags are replaced as a whole."""
    if not (isinstance(old, dict) and isinstance(change, dict)):
        return change
    return old | {k: v if k == "tags" else _merged(old.get(k), v) for k, v in change.items()}


def _parents(resource_id: str) -> list[str]:
    """The ids of the group and the resources that this one lives in, outermost first."""
    steps = resource_id.split("/")
    ends = [end for end in range(5, len(steps), 2) if steps[end - 2].lower() != "providers"]
    return ["/".join(steps[:end]) for end in ends]


def _require_parents(resource_id: str, resources: Resources) -> None:
    for depth, parent in enumerate(_parents(resource_id)):
        # An account's blob and file services always exist.
        if parent.lower() not in resources and not parent.endswith("Services/default"):
            code = "ParentResourceNotFound" if depth else "ResourceGroupNotFound"
            raise RefusalError(404, code, f"{parent} could not be found.")


def _identified(resource_id: str, properties: Properties) -> dict[str, Any]:
    *scope, path = re.split("(?i)/providers/", resource_id)
    steps = path.split("/")
    resource_type = "/".join([steps[0], *steps[1::2]]) if scope else _GROUP_TYPE
    return {**properties, "id": resource_id, "name": steps[-1], "type": resource_type}


def _delete(resource_id: str, resources: Resources) -> None:
    prefix = f"{resource_id.lower()}/"
    doomed = {key: each for key, each in resources.items() if f"{key}/".startswith(prefix)}
    if prefix.endswith("/blobservices/default/"):  # it is only reset, and its containers stay
        doomed = {key: each for key, each in doomed.items() if f"{key}/" == prefix}
    check_delete(doomed, resources)
    for key in doomed:
        del resources[key]


def _replace_subnets(network_id: str, listed: list[Properties], resources: Resources) -> None:
    """Store the listed subnets. As in Azure, any that the list leaves out is deleted."""
    kept = [_identified(f"{network_id}/subnets/{each['name']}", each) for each in listed]
    for subnet in children(network_id, "subnets", resources):
        if subnet["id"] not in [each["id"] for each in kept]:
            _delete(subnet["id"], resources)
    resources.update({each["id"].lower(): each for each in kept})


def _with_outputs(new: dict[str, Any], state: State) -> dict[str, Any]:
    """Add the addresses and ids that Azure allocates. An update keeps them."""
    resources = state.resources
    old = resources.get(new["id"].lower())
    serial = _FIRST_HOST + sum(each["type"] == new["type"] for each in resources.values())
    match new["type"].rpartition("/")[2]:
        case "publicIPAddresses":
            new["ipAddress"] = dig(old, "ipAddress") or str(_PUBLIC_RANGE[serial % 256])
        case "userAssignedIdentities":
            for key in ("clientId", "principalId"):
                new.setdefault(key, str(uuid.uuid5(uuid.NAMESPACE_URL, new["id"] + key)))
        case "amlFilesystems":
            subnet = resources[new["filesystemSubnet"].lower()]
            first = IPv4Network(subnet.get("addressPrefix", "10.0.1.0/24"))[_FIRST_HOST]
            new["clientInfo"] = {"mgsAddress": str(first)}
        case "deployments":
            new["timestamp"] = datetime.now(UTC).isoformat()
        case "agentPools":
            new["eTag"] = machines.unique_id(state)
        case "virtualMachineScaleSets":
            new["uniqueId"] = old.get("uniqueId") if old else machines.unique_id(state)
            new["timeCreated"] = dig(old, "timeCreated") or datetime.now(UTC).isoformat()
        case "networkInterfaces":
            new["resourceGuid"] = old.get("resourceGuid") if old else machines.unique_id(state)
            for address in new.get("ipConfigurations", [])[:1]:
                subnet = resources.get(str(dig(address, "subnet.id")).lower(), {})
                first = IPv4Network(subnet.get("addressPrefix", "10.0.0.0/24"))[0]
                before = dig(old, "ipConfigurations[0].privateIPAddress")
                address.setdefault("privateIPAddress", before or str(first + serial))
    extensions = dig(new, "virtualMachineProfile.extensionProfile.extensions") or ()
    for extension in (new, *extensions):
        extension.pop("protectedSettings", None)  # Azure never returns them
    if isinstance(identities := dig(new, "identity.userAssignedIdentities"), list):
        new["identity"]["userAssignedIdentities"] = {each: {} for each in identities}
    return new


def _added_by_azure(resource: Properties, state: State) -> Properties:
    """Properties that change without a write to the resource itself."""
    match resource["type"].rpartition("/")[2]:
        case "publicIPAddresses":
            for each in state.resources.values():
                if {"id": resource["id"]} in each.get("publicIpAddresses", ()):
                    return {"natGateway": {"id": each["id"]}}
        case "privateEndpoints":
            in_dns = children(resource["id"], "privateDnsZoneGroups", state.resources)
            own = [{"fqdn": "rehearsal.invalid", "ipAddresses": [_ENDPOINT_ADDRESS]}]
            return {"customDnsConfigs": [] if in_dns else own}
        case "virtualMachineScaleSets":
            if any(machine.problem for machine in state.machines_of(resource["id"])):
                return {"provisioningState": "Failed"}
    return {}


def _as_read(resource: Properties, state: State, *, user_data: bool) -> Properties:
    shown: dict[str, Any] = copy.deepcopy(dict(resource)) | {"provisioningState": "Succeeded"}
    shown |= _added_by_azure(resource, state)
    if resource["type"] == ids.VIRTUAL_NETWORK:
        shown["subnets"] = children(resource["id"], "subnets", state.resources)
    if resource["type"] == ids.AKS_CLUSTER:
        shown.setdefault("agentPoolProfiles", []).extend(aks.pools_of(resource, state.resources))
    if resource["type"] == ids.VIRTUAL_MACHINE:
        [machine] = state.machines_of(resource["id"])
        shown |= {"vmId": machine.vm_id, "provisioningState": machine.provisioning}
        (dig(shown, "storageProfile.osDisk") or {}).setdefault("name", machine.disk)
    # Azure never returns custom data, and user data only when asked.
    profile = shown.get("virtualMachineProfile", shown)
    (dig(profile, "osProfile") or {}).pop("customData", None)
    if not user_data:
        profile.pop("userData", None)
    return shown
