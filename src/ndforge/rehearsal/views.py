"""The rehearsed machines as Azure lists them, and as a rig that boots them needs them."""

import base64
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from ndforge.arm.properties import Properties, dig
from ndforge.rehearsal.machines import NO_HARDWARE, NO_HARDWARE_MESSAGE, key_of, profile_of
from ndforge.rehearsal.scenario import Scenario
from ndforge.rehearsal.state import Operation, RehearsedVm, State

_PROBLEMS = {NO_HARDWARE: f"(rehearsal) {NO_HARDWARE_MESSAGE}"}


@dataclass(frozen=True)
class Guest:
    name: str  # the host name
    instance_id: str | None  # None for a lone VM, such as the head
    resource_name: str
    owner: str  # the id of its scale set, or a lone VM's own
    vm_id: str
    power: str
    address: str | None
    disk: str  # a new name means a new, blank OS disk
    image: str
    custom_data: bytes  # what that disk was made with
    boots: int  # rises with each start
    hosts: int  # rises with each move, which wipes the local NVMe


def guests(state: State) -> list[Guest]:
    data = {
        key: base64.b64decode(dig(profile, "osProfile.customData") or "")
        for key, profile in state.profiles.items()
    }
    return [
        Guest(
            name=each.name,
            instance_id=None if each.number is None else str(each.number),
            resource_name=_resource_name(each, state),
            owner=state.resources[each.owner]["id"],
            vm_id=each.vm_id,
            power=each.power,
            address=each.address,
            disk=each.disk,
            image=each.version or _image(each, state).get("id", ""),
            custom_data=data[each.imaged_with],
            boots=each.boots,
            hosts=each.hosts,
        )
        for each in state.machines
    ]


def instances(key: str, state: State, scenario: Scenario, *, expand: bool) -> list[Properties]:
    owner = state.resources[key]
    latest = key_of(profile_of(owner))
    return [
        {
            "id": f"{owner['id']}/virtualMachines/{each.number}",
            "name": _resource_name(each, state),
            "instanceId": str(each.number),
            "location": owner.get("location"),
            "sku": {"name": owner["sku"].get("name"), "tier": "Standard"},
            "properties": {
                "vmId": each.vm_id,
                "timeCreated": each.created,
                "provisioningState": each.provisioning,
                "latestModelApplied": each.model == latest,
                "osProfile": {"computerName": each.name},
                "storageProfile": {
                    "imageReference": _image(each, state),
                    "osDisk": _disk(each, state),
                },
                **({"instanceView": instance_view(each, scenario)} if expand else {}),
            },
        }
        for each in state.machines_of(key)
    ]


def interfaces(key: str, state: State) -> list[Properties]:
    instance = f"{state.resources[key]['id']}/virtualMachines"
    return [
        {
            "id": f"{instance}/{each.number}/networkInterfaces/eth0",
            "name": "eth0",
            "properties": {
                "primary": True,
                "virtualMachine": {"id": f"{instance}/{each.number}"},
                "ipConfigurations": [
                    {"properties": {"primary": True, "privateIPAddress": each.address}}
                ],
            },
        }
        for each in state.machines_of(key)
    ]


def instance_view(machine: RehearsedVm, scenario: Scenario) -> Properties:
    provisioning = {"code": f"ProvisioningState/{machine.provisioning.lower()}"}
    if machine.provisioning == "Failed":
        code = f"{provisioning['code']}/{machine.problem}"
        provisioning = {"code": code, "level": "Error", "message": _PROBLEMS[machine.problem]}
    power = [{"code": f"PowerState/{machine.power}"}] if machine.power else []
    view: dict[str, Any] = {"statuses": [provisioning, *power]}
    if machine.number is not None and machine.power == "running":
        health = "unhealthy" if machine.number in scenario.unhealthy else "healthy"
        view["vmHealth"] = {"status": {"code": f"HealthState/{health}"}}
        view["placementGroupId"] = str(uuid.uuid5(uuid.NAMESPACE_URL, machine.owner))
    if machine.number in scenario.maintenance:
        today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        view["maintenanceRedeployStatus"] = {
            "isCustomerInitiatedMaintenanceAllowed": True,
            "maintenanceWindowStartTime": (today + timedelta(days=7)).isoformat(),
            "maintenanceWindowEndTime": (today + timedelta(days=9)).isoformat(),
        }
    return view


def progress(operation: Operation) -> Properties:
    shown: dict[str, Any] = {"name": operation.id, "status": operation.status}
    if operation.problem:
        shown["error"] = {"code": operation.problem, "message": _PROBLEMS[operation.problem]}
    return shown


def _resource_name(machine: RehearsedVm, state: State) -> str:
    name = str(state.resources[machine.owner]["name"])
    return name if machine.number is None else f"{name}_{machine.number}"


def _image(machine: RehearsedVm, state: State) -> dict[str, Any]:
    reference = dig(state.profiles[machine.imaged_with], "storageProfile.imageReference") or {}
    return {**reference, **({"exactVersion": machine.version} if machine.version else {})}


def _disk(machine: RehearsedVm, state: State) -> Properties:
    disk = dig(state.profiles[machine.imaged_with], "storageProfile.osDisk") or {}
    return {**disk, "name": machine.disk}
