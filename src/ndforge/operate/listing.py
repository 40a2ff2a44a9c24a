"""Build the machines of an inventory from Azure's flattened replies."""

from collections.abc import Iterable, Sequence
from typing import Any

from ndforge.arm.properties import Properties, dig
from ndforge.control.inventory import Head, Node


def nodes_in(instances: Iterable[Properties], interfaces: Iterable[Properties]) -> list[Node]:
    addresses = {
        str(dig(interface, "virtualMachine.id")).lower(): _address(interface)
        for interface in sorted(interfaces, key=lambda each: bool(each.get("primary")))
    }
    nodes = (_node(each, addresses.get(each["id"].lower())) for each in instances)
    return sorted(nodes, key=lambda node: (len(node.instance_id), node.instance_id))


def head_in(
    machine: Properties,
    view: Properties | None,
    interface: Properties | None,
    public: Properties | None,
) -> Head:
    is_public = dig(interface, "ipConfigurations[0].publicIPAddress.id")
    return Head(
        **_machine(machine, view or {}),
        address=_address(interface),
        size=dig(machine, "hardwareProfile.vmSize") or "",
        public_address=dig(public, "ipAddress") if is_public else None,
        user_data=machine.get("userData") or None,
    )


def _node(instance: Properties, address: str | None) -> Node:
    view = instance.get("instanceView") or {}
    image = dig(instance, "storageProfile.imageReference") or {}
    return Node(
        **_machine(instance, view),
        address=address,
        instance_id=instance["instanceId"],
        instance_name=instance["name"],
        created=instance.get("timeCreated") or "",
        image=image.get("id") or image.get("exactVersion") or image.get("version") or "",
        os_disk_gb=dig(instance, "storageProfile.osDisk.diskSizeGB"),
        placement_group=view.get("placementGroupId"),
        health=_state([dig(view, "vmHealth.status") or {}], "HealthState"),
        maintenance=_maintenance(view.get("maintenanceRedeployStatus") or {}),
    )


def _machine(machine: Properties, view: Properties) -> dict[str, Any]:
    statuses = view.get("statuses") or []
    failures = (s for s in statuses if s.get("code", "").startswith("ProvisioningState/failed"))
    return {
        "name": dig(machine, "osProfile.computerName") or machine["name"],
        "resource_id": machine["id"],
        "vm_id": machine.get("vmId") or "",
        "disk": dig(machine, "storageProfile.osDisk.name") or "",
        "power": _state(statuses, "PowerState") or "unknown",
        "provisioning": str(machine.get("provisioningState") or "succeeded").lower(),
        "problem": next(map(_problem, failures), ""),
    }


def _state(statuses: Sequence[Properties], kind: str) -> str | None:
    """The state in a status code such as `PowerState/running`."""
    codes = (str(status.get("code", "")).split("/") for status in statuses)
    return next((code[1].lower() for code in codes if code[0] == kind and code[1:]), None)


def _problem(status: Properties) -> str:
    code = status["code"].removeprefix("ProvisioningState/failed").lstrip("/")
    return ": ".join(filter(None, [code, " ".join(status.get("message", "").split())]))


def _address(interface: Properties | None) -> str | None:
    configurations = dig(interface, "ipConfigurations") or [{}]
    primary = max(configurations, key=lambda each: bool(each.get("primary")))
    return primary.get("privateIPAddress") or None


def _maintenance(status: Properties) -> str | None:
    start, end = (status.get(f"maintenanceWindow{edge}Time") for edge in ("Start", "End"))
    if not start or status.get("lastOperationResultCode") == "MaintenanceCompleted":
        return None
    return f"planned from {_minute(start)}" + (f" to {_minute(end)}" if end else "") + " UTC"


def _minute(moment: str) -> str:
    return moment[:16].replace("T", " ")
