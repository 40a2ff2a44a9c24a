"""How a running machine differs from one that would be made today."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ndforge.catalogue.images import CustomImage
from ndforge.control.inventory import Inventory, Node
from ndforge.machine.cloud_config import ENVIRONMENT_FILE, PROFILE_FILE
from ndforge.machine.manifest import Manifest
from ndforge.operate.health.probe import Reading
from ndforge_node.site import SITE_FILE

if TYPE_CHECKING:
    from ndforge.spec import ClusterSpec

_LATEST = "latest"
_PARTS = {
    str(SITE_FILE): "users and shares",
    ENVIRONMENT_FILE: "environment",
    PROFILE_FILE: "environment",
}


@dataclass(frozen=True)
class Manifests:
    """None where Azure has none, as after a deployment by other means."""

    node: Manifest | None
    head: Manifest | None

    @classmethod
    def deployed(cls, inventory: Inventory) -> "Manifests":
        stored = (inventory.user_data, inventory.head and inventory.head.user_data)
        return cls(*(Manifest.decode(each) if each else None for each in stored))

    @property
    def paths(self) -> set[str]:
        return {path for each in (self.node, self.head) if each for path in each.files}


def disk_differs(spec: "ClusterSpec", inventory: Inventory) -> bool:
    """Whether the config's image or OS disk is not the scale set's."""
    image = spec.node_image
    wanted = image.id if isinstance(image, CustomImage) else image.version
    return (wanted.lower(), spec.os_disk_gb) != (inventory.image.lower(), inventory.os_disk_gb)


def needs_sync(reading: Reading, manifest: Manifest) -> list[str]:
    """The parts that `node sync` would bring up to date."""
    differing = [
        path
        for path, text in manifest.files.items()
        if reading.digests.get(path) != hashlib.sha256(text.encode()).hexdigest()
    ]
    parts = ["agent"] * (reading.agent != manifest.agent)
    parts += sorted({_PARTS.get(path, "settings") for path in differing})
    return parts or ["an unfinished sync"] * reading.sync_is_unfinished


def needs_reimage(
    node: Node, inventory: Inventory, reading: Reading, manifest: Manifest | None
) -> list[str]:
    parts = []
    if node.image and node.image.lower() != newest_image(inventory).lower():
        parts.append("image")
    if node.os_disk_gb and inventory.os_disk_gb and node.os_disk_gb != inventory.os_disk_gb:
        parts.append("OS disk")
    if manifest and reading.reached and reading.first_boot != manifest.first_boot:
        parts.append("cloudInit or scratchPath")
    return parts


def newest_image(inventory: Inventory) -> str:
    """Azure resolves `latest` anew for each node, so the newest that any has stands for it."""
    if inventory.image.lower() != _LATEST:
        return inventory.image
    return max((node.image for node in inventory.nodes), key=_numbers, default=_LATEST)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdecimal()]
