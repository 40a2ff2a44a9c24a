"""Which image an upgrade leads to, which it comes from, and how the config says so.

An image here is what `Node.image` holds: a marketplace version, or a resource id.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ndforge import values
from ndforge.catalogue.images import LATEST, CustomImage
from ndforge.control.inventory import Inventory, Node
from ndforge.control.staleness import newest_image
from ndforge.errors import InputError
from ndforge.spec import PoolSpec

_IN_A_GALLERY = re.compile(r"(?i)(.+/galleries/[^/]+/images/[^/]+)(?:/versions/([^/]+))?")


def drift_warning(inventory: Inventory) -> list[str]:
    """A line for the plan of a command that makes a new OS disk, if the image is not pinned."""
    if not (same(inventory.image, "latest") and inventory.nodes):
        return []
    return [
        "The image is `latest`, so a new disk may get a newer NCCL than the other nodes can work "
        f"with. `ndforge image upgrade {newest_image(inventory)}` pins theirs."
    ]


def same(one: str, other: str) -> bool:
    return one.lower() == other.lower()


def short(image: str) -> str:
    return image.rpartition("/")[2]


def is_exact(image: str) -> bool:
    gallery = _IN_A_GALLERY.fullmatch(image)
    return (gallery[2] or LATEST if gallery else image or LATEST).lower() != LATEST


def target(spec: PoolSpec, given: str) -> str:
    """The exact image that `given` names: a version, or an id if the config has a custom image."""
    image = spec.node_image
    if not isinstance(image, CustomImage):
        if "/" in given or ":" in given:
            raise InputError(
                f"{given} is not a version of {image.publisher}:{image.offer}:{image.sku}",
                fix="give the version alone; another image needs ndforge:image, and a rebuild",
            )
        wanted = values.image_version(given)
    elif "/" in given:
        wanted = values.image(given)
    elif gallery := _IN_A_GALLERY.fullmatch(image.id):
        wanted = f"{gallery[1]}/versions/{values.image_version(given)}"
    else:
        raise InputError("a managed image has no versions", fix="give the new image's resource id")
    if not is_exact(wanted):
        raise InputError(
            f"{given} could be one version for the canaries and another for the rest",
            fix="give an exact version, from `az vm image list --all` or your gallery",
        )
    return wanted


def earlier(nodes: Sequence[Node], model: str) -> str:
    """The exact image that most of these nodes run, to go back to."""
    [(usual, _)] = Counter(node.image for node in nodes).most_common(1)
    if exact := next(filter(is_exact, (usual, model)), None):
        return exact
    raise InputError(
        "the exact version that the nodes run cannot be told, so there would be no way back",
        fix="pin it in ndforge:image (`az vmss list-instances` shows exactVersion), and run `up`",
    )


def setting(spec: PoolSpec, wanted: str) -> tuple[str, str]:
    """The config's key and its new value. `image` and `imageVersion` may not both give one."""
    image = spec.node_image
    if isinstance(image, CustomImage):
        return "ndforge:image", wanted
    if str(spec.image).count(":") == 3:
        return "ndforge:image", str(replace(image, version=wanted))
    return "ndforge:imageVersion", wanted
