"""What still bills while the nodes are deallocated."""

from collections.abc import Iterable, Iterator

from ndforge.arm.properties import Properties, dig
from ndforge.control.inventory import Inventory
from ndforge.placement import CLUSTER_TAG
from ndforge.spec.site_values import AZURE_FILES
from ndforge.words import counted
from ndforge_node.findings import Finding, Status

_BY_TYPE = {
    "microsoft.compute/disks": "this disk bills for its size",
    "microsoft.network/publicipaddresses": "this public address bills by the hour",
    "microsoft.network/natgateways": "this NAT gateway bills by the hour",
    "microsoft.network/privateendpoints": "this private endpoint bills by the hour",
    "microsoft.network/privatednszones": "this DNS zone bills by the month",
}


def still_bills(inventory: Inventory, contents: Iterable[Properties]) -> Iterator[Finding]:
    """`contents` lists the resource group, which may hold other people's resources too."""
    if head := inventory.head:
        if head.power != "deallocated":
            yield _bills(
                head.name, f"this {head.size} bills by the hour", "`pause --head` stops it"
            )
        yield _bills(head.name, "its OS disk bills for its size")
    nodes = inventory.scale_set["name"]
    if count := len(inventory.nodes):
        size = f" of {inventory.os_disk_gb} GB" if inventory.os_disk_gb else ""
        yield _bills(nodes, f"Azure keeps and bills {counted(count, 'OS disk')}{size}")
    cluster = inventory.tags.get(CLUSTER_TAG)
    for each in contents:
        words = _BY_TYPE.get(each["type"].lower())
        is_ours = dig(each, "tags") and each["tags"].get(CLUSTER_TAG) == cluster
        if words and is_ours and not (head and each["name"] == head.disk):
            yield _bills(each["name"], words)
    yield _bills("storage", "checkpoints and data bill for what is stored")
    if inventory.tags.get("ndforge-home") == AZURE_FILES:
        yield _bills("home", "the share bills for its whole size")
    if count:
        message = f"they still use {count * inventory.size.vcpus} vCPUs of quota, and no hardware"
        yield Finding("quota-in-use", Status.WARN, nodes, message)


def _bills(subject: str, message: str, fix: str = "") -> Finding:
    return Finding("still-bills", Status.WARN, subject, message, fix)
