"""What the head and the GPU nodes have in common."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, TypeVar, cast

import pulumi
import pulumi_random
from pulumi_azure_native import compute

from ndforge.catalogue.images import Image
from ndforge.machine import extension, payload
from ndforge.spec import BaseSpec, HeadSpec, PoolSpec, SiteSpec
from ndforge_components.base import plain_errors

Environment = Mapping[str, pulumi.Input[str]]
_MUNGE_KEY_BYTES = 96
_Spec = TypeVar("_Spec", HeadSpec, PoolSpec)


def munge_key(name: str, opts: pulumi.ResourceOptions | None = None) -> pulumi.Output[str]:
    """The secret that Slurm's machines know each other by, made once and kept in the state."""
    random = pulumi_random.RandomBytes(f"{name}-munge-key", length=_MUNGE_KEY_BYTES, opts=opts)
    return pulumi.Output.secret(random.base64)


def identity(identity_id: pulumi.Input[str] | None) -> Any:
    """The SDK has one type for a VM's identity and another for a scale set's, of this one shape."""
    if identity_id is None:
        return None
    kind = compute.ResourceIdentityType.USER_ASSIGNED
    return {"type": kind, "user_assigned_identities": [identity_id]}


def key_only_login(user: str, key: pulumi.Input[str]) -> "compute.LinuxConfigurationArgsDict":
    path = f"/home/{user}/.ssh/authorized_keys"
    return {
        "disable_password_authentication": True,
        "ssh": {"public_keys": [{"path": path, "key_data": key}]},
    }


def image_reference(image: Image) -> "compute.ImageReferenceArgsDict":
    """Both kinds of image name their fields as Azure does."""
    return cast("compute.ImageReferenceArgsDict", asdict(image))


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
    secrets: pulumi.Input[Mapping[str, str]]


def delivery(
    render: Callable[[payload.Links], payload.Payload],
    environment: Environment | None,
    controller: pulumi.Input[str] | None,
    home_share: pulumi.Input[str] | None,
) -> Delivery:
    """Render all three. Their size is checked at preview, even while some values are unknown."""
    variables, addresses = dict(environment or {}), [controller or "", home_share or ""]

    def rendered(links: Sequence[Any]) -> payload.Payload:
        with plain_errors():
            return render(payload.Links(*links))

    stand_ins = {name: _known(value, name) for name, value in variables.items()}
    known = rendered([stand_ins, *map(_known, addresses, ["controller", "home"])])
    if all(isinstance(value, str) for value in (*variables.values(), *addresses)):
        return Delivery(*known)
    outputs = {name: pulumi.Output.from_input(value) for name, value in variables.items()}

    async def secret_names() -> list[str]:
        return [name for name, value in outputs.items() if await value.is_secret()]

    # The secret ones reach only the third, which the extension makes a secret again.
    opened = {name: pulumi.Output.unsecret(value) for name, value in outputs.items()}
    later = pulumi.Output.all(opened, *addresses, secret_names()).apply(rendered)
    return Delivery(later[0], later[1], later[2])


def custom_data(spec: BaseSpec, delivered: Delivery) -> pulumi.Input[str]:
    """Azure never returns it, so a secret `cloudInit` in it stays one."""
    is_secret = "cloudInit" in spec.secret_keys
    return pulumi.Output.secret(delivered.custom_data) if is_secret else delivered.custom_data


def script_extension(munge_key: pulumi.Input[str] | None, delivered: Delivery) -> dict[str, Any]:
    """The arguments of the Custom Script extension. A machine can have only one of that type."""
    both = pulumi.Output.all(munge_key, delivered.secrets)
    return custom_script(both.apply(lambda values: extension.script(*values)))


def custom_script(script: pulumi.Input[str]) -> dict[str, Any]:
    return {
        "publisher": "Microsoft.Azure.Extensions",
        "type": "CustomScript",
        "type_handler_version": "2.1",
        "auto_upgrade_minor_version": True,
        "protected_settings": {"script": pulumi.Output.secret(script)},
    }


def _known(value: pulumi.Input[str], name: str) -> str:
    """For an Output this is a digest, which compresses no better than an id or a URL."""
    return value if isinstance(value, str) else hashlib.sha256(name.encode()).hexdigest()
