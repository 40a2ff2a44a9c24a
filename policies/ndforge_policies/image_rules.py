"""Rules on the image of GPU and RDMA machines."""

from ndforge import catalogue
from ndforge.catalogue.images import LATEST, MarketplaceImage
from ndforge.placement import UNKNOWN, Unknown
from ndforge_node.findings import Status
from ndforge_policies.machines import ScaleSetOrVm, each
from ndforge_policies.maybe import Breach
from ndforge_policies.rule import Context, Rule

_IMAGE = "storageProfile.imageReference"
_IMAGE_IDS = ("id", "communityGalleryImageId", "sharedGalleryImageId")


def _marketplace_image(machines: ScaleSetOrVm) -> MarketplaceImage | Unknown | None:
    """None for a custom image, as its id says nothing of what is in it."""
    offer, sku = (machines.profile(f"{_IMAGE}.{part}") for part in ("offer", "sku"))
    if offer is None or sku is None:
        return None
    if UNKNOWN in (offer, sku):
        return UNKNOWN
    return MarketplaceImage("", str(offer), str(sku))


def _mismatch(machines: ScaleSetOrVm, _: Context) -> Breach:
    image = _marketplace_image(machines)
    if image is None or not machines.may_have_gpus_or_rdma:
        return None
    size = None if machines.size is UNKNOWN else catalogue.decode(machines.size)
    if size is None or image is UNKNOWN:
        return UNKNOWN
    name = f"{image.offer}:{image.sku}"
    if size.architecture != image.architecture:
        return f"{size} is {size.architecture}, and the image {name} is {image.architecture}"
    if size.has_gpus and image.is_hpc and size.amd_gpus != image.rocm:
        gpus, stack = ("AMD", "CUDA") if size.amd_gpus else ("NVIDIA", "ROCm")
        return f"{size} has {gpus} GPUs, and the image {name} has {stack}"
    return None


def _no_infiniband_stack(machines: ScaleSetOrVm, _: Context) -> Breach:
    image = _marketplace_image(machines)
    extensions = each(machines.profile("extensionProfile.extensions"), "type")
    has_driver = any(str(kind).lower().startswith("infinibanddriver") for kind in extensions)
    if image is None or has_driver or not machines.may_have_rdma:
        return None
    if image is not UNKNOWN and image.is_hpc:
        return None
    if image is UNKNOWN or UNKNOWN in (machines.size, *extensions):
        return UNKNOWN
    return f"the image {image.offer}:{image.sku} is not an HPC image"


def _unpinned(machines: ScaleSetOrVm, _: Context) -> Breach:
    if machines.profile(_IMAGE) is None or not machines.may_have_gpus_or_rdma:
        return None
    custom = next(filter(None, (machines.profile(f"{_IMAGE}.{key}") for key in _IMAGE_IDS)), None)
    version = _version_in(custom) if custom else machines.profile(f"{_IMAGE}.version", LATEST)
    if version is UNKNOWN:
        return UNKNOWN
    if str(version).lower() != LATEST:
        return None
    return UNKNOWN if machines.size is UNKNOWN else "its image version is `latest`"


def _version_in(image_id: str | Unknown) -> str | Unknown | None:
    """A gallery image without a version means its newest. A managed image has no versions."""
    if image_id is UNKNOWN:
        return UNKNOWN
    _, found, version = image_id.lower().partition("/versions/")
    return version if found else LATEST if "galleries/" in image_id.lower() else None


RULES = (
    Rule(
        id="image-matches-size",
        status=Status.FAIL,
        catches="a marketplace image of another architecture than the GPU or RDMA size, or an HPC "
        "image for the other vendor's GPUs",
        why="the machines would not boot, or would not see their GPUs",
        fix="use the image that `ndforge sizes SIZE` names",
        on_machines=_mismatch,
    ),
    Rule(
        id="infiniband-image",
        status=Status.WARN,
        catches="an RDMA size on a marketplace image that is not an HPC one, with no inline "
        "InfiniBand driver extension",
        why="without the InfiniBand stack, NCCL and MPI fall back to TCP without an error",
        fix="use an HPC image such as microsoft-dsvm:ubuntu-hpc, or add InfiniBandDriverLinux",
        on_machines=_no_infiniband_stack,
    ),
    Rule(
        id="pinned-image",
        status=Status.WARN,
        catches="a GPU or RDMA size on the latest version of a marketplace or gallery image",
        why="Azure resolves it anew for each node, so one cluster can end up with mixed drivers",
        fix="name a version (`ndforge:imageVersion` in an ndforge stack)",
        on_machines=_unpinned,
    ),
)
