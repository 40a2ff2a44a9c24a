"""What the head and the GPU nodes have in common."""

import hashlib
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import pulumi
from pulumi_azure_native import compute

from ndforge.catalogue.images import CustomImage, Image
from ndforge.machine import payload
from ndforge.spec import HeadSpec, PoolSpec, SiteSpec
from ndforge_components.base import plain_errors

Environment = Mapping[str, pulumi.Input[str]]
_Spec = TypeVar("_Spec", HeadSpec, PoolSpec)


def image_reference(image: Image) -> "compute.ImageReferenceArgsDict":
    if isinstance(image, CustomImage):
        return {"id": image.id}
    return {
        "publisher": image.publisher,
        "offer": image.offer,
        "sku": image.sku,
        "version": image.version,
    }


def key_only_login(user: str, public_key: str) -> "compute.LinuxConfigurationArgsDict":
    return {
        "disable_password_authentication": True,
        "ssh": {
            "public_keys": [{"path": f"/home/{user}/.ssh/authorized_keys", "key_data": public_key}]
        },
    }


def without_cluster_services(spec: _Spec, munge_key: object, home_share: object) -> _Spec:
    """Turn off Slurm and the shared home when no munge key or share is given."""
    if not isinstance(spec, SiteSpec):
        return spec
    changes: dict[str, object] = {}
    if munge_key is None:
        approves = spec.approve_maintenance and bool(spec.checkpoint_hook)
        changes |= {"scheduler": "none", "home": spec.home_kind, "approve_maintenance": approves}
    if home_share is None and spec.has_home_share:
        changes["home"] = "none"
    return spec.model_copy(update=changes)


class Delivery(NamedTuple):
    """The first boot reads `custom_data`. `ndforge node sync` reads `user_data`, at any time."""

    custom_data: pulumi.Input[str]
    user_data: pulumi.Input[str]


def delivery(render: Callable[..., tuple[bytes, bytes]], **inputs: Environment) -> Delivery:
    """Both, encoded. Their size is checked at preview, even while some values are unknown."""

    def encoded(values: Mapping[str, object]) -> list[str]:
        with plain_errors():
            return [payload.encode(data) for data in render(**values)]

    # A digest compresses no better than the id or URL that it stands for.
    stand_ins = {
        name: {
            key: value if isinstance(value, str) else hashlib.sha256(key.encode()).hexdigest()
            for key, value in group.items()
        }
        for name, group in inputs.items()
    }
    known = encoded(stand_ins)
    if all(isinstance(value, str) for group in inputs.values() for value in group.values()):
        return Delivery(*known)
    later = pulumi.Output.from_input(inputs).apply(encoded)
    return Delivery(later[0], later[1])
