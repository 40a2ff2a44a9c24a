"""The GPU nodes: one scale set, placed so that it is one InfiniBand domain."""

from functools import partial
from typing import TypeAlias, cast

import pulumi
from pulumi_azure_native import compute

from ndforge import placement
from ndforge.arm import ids
from ndforge.catalogue.images import MarketplaceImage
from ndforge.changes import guard
from ndforge.machine import payload
from ndforge.spec import PoolSpec
from ndforge_components import vm
from ndforge_components.base import Component, names_for
from ndforge_components.live import guarded_group, guarded_subnet
from ndforge_node.settings import HEALTH_PATH, HEALTH_PORT

_Extension: TypeAlias = "compute.VirtualMachineScaleSetExtensionArgsDict"

# Fixed at creation too, but not set by any one config key.
_ALSO_FIXED = [
    "location",
    "orchestrationMode",
    "platformFaultDomainCount",
    "singlePlacementGroup",
    "zones",
    "plan",
    "virtualMachineProfile.osProfile.computerNamePrefix",
    guard.SUBNET_PATH,
]


class GpuPool(Component):
    """`environment` adds variables for jobs, on top of the size's NCCL settings.

    With a `SiteSpec`, a `munge_key` and a `controller`'s address, the nodes join its Slurm.
    """

    def __init__(
        self,
        name: str,
        spec: PoolSpec,
        *,
        resource_group: pulumi.Input[str],
        subnet_id: pulumi.Input[str],
        identity_id: pulumi.Input[str] | None = None,
        environment: vm.Environment | None = None,
        home_share: pulumi.Input[str] | None = None,
        munge_key: pulumi.Input[str] | None = None,
        controller: pulumi.Input[str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        spec = vm.without_cluster_services(spec, controller and munge_key, home_share)
        render = partial(payload.for_node, spec, names_for(name, spec))
        delivery = vm.delivery(render, environment, controller, home_share)
        script = vm.script_extension(munge_key if spec.runs_slurm else None)
        extensions = [_health_extension(), cast(_Extension, {"name": vm.EXTENSION_NAME, **script})]
        fixed = guard.fixed_in_pool(spec)
        super().__init__("GpuPool", name, spec, opts)
        scale_set_name, judge = self.names.scale_set, partial(guard.judge_pool, spec)
        subnet_id = guarded_subnet(self, subnet_id)
        self.scale_set = compute.VirtualMachineScaleSet(
            f"{name}-nodes",
            vm_scale_set_name=scale_set_name,
            sku={"name": spec.size, "tier": "Standard", "capacity": spec.nodes},
            zones=[spec.zone] if spec.zone else None,
            orchestration_mode="Uniform",
            single_placement_group=spec.placement.single_placement_group is True,
            platform_fault_domain_count=1,
            overprovision=False,
            upgrade_policy={"mode": compute.UpgradeMode.MANUAL},
            automatic_repairs_policy={"enabled": False},
            plan=_marketplace_plan(spec),
            identity=vm.identity(identity_id),
            virtual_machine_profile=_profile(
                spec, self.names.host_prefix, subnet_id, delivery, extensions
            ),
            **self.child_in(
                guarded_group(self, resource_group, ids.SCALE_SET, scale_set_name, judge),
                _declared_limit(spec) | guard.as_tags(fixed) | guard.site_tag(spec),
                protect=not spec.allow_rebuild,
                replace_on_changes=[*(field.path for field in fixed), *_ALSO_FIXED],
                # Two sets side by side would need twice the quota.
                delete_before_replace=True,
            ),
        )
        self.scale_set_id = self.scale_set.id
        self.register_outputs({"scaleSetId": self.scale_set_id})


def _profile(
    spec: PoolSpec,
    host_prefix: str,
    subnet_id: pulumi.Input[str],
    delivery: vm.Delivery,
    extensions: list[_Extension],
) -> "compute.VirtualMachineScaleSetVMProfileArgsDict":
    return {
        "os_profile": {
            "computer_name_prefix": host_prefix,
            "admin_username": spec.admin_username,
            "linux_configuration": vm.key_only_login(spec),
            "custom_data": delivery.custom_data,
        },
        "user_data": delivery.user_data,
        "storage_profile": {
            "image_reference": vm.image_reference(spec.node_image),
            "os_disk": {
                "create_option": "FromImage",
                "caching": compute.CachingTypes.READ_WRITE,
                "disk_size_gb": spec.os_disk_gb,
                "managed_disk": {"storage_account_type": "Premium_LRS"},
            },
            "disk_controller_type": "NVMe" if placement.is_rack_scale(spec.size) else None,
        },
        "network_profile": {
            "network_interface_configurations": [
                {
                    "name": "eth0",
                    "primary": True,
                    "enable_accelerated_networking": True,
                    "ip_configurations": [
                        {"name": "primary", "primary": True, "subnet": {"id": subnet_id}}
                    ],
                }
            ]
        },
        "extension_profile": {"extensions": extensions},
        "diagnostics_profile": {"boot_diagnostics": {"enabled": True}},
        "priority": "Spot" if spec.spot else None,
        "eviction_policy": spec.spot_eviction.capitalize() if spec.spot else None,
        "billing_profile": {"max_price": spec.spot_max_price or -1} if spec.spot else None,
        # Azure refuses terminate notices on Spot, which gets a Preempt notice instead.
        "scheduled_events_profile": None
        if spec.spot
        else {"terminate_notification_profile": {"enable": True, "not_before_timeout": "PT15M"}},
    }


def _health_extension() -> _Extension:
    """Carries the gate's verdict to Azure. Version 2 tells Initializing from Unhealthy."""
    return {
        "name": "health",
        "publisher": "Microsoft.ManagedServices",
        "type": "ApplicationHealthLinux",
        "type_handler_version": "2.0",
        "auto_upgrade_minor_version": True,
        "settings": {
            "protocol": "http",
            "port": HEALTH_PORT,
            "requestPath": HEALTH_PATH,
            "intervalInSeconds": 30,
            "numberOfProbes": 2,
            "gracePeriod": 1800,
        },
    }


def _marketplace_plan(spec: PoolSpec) -> "compute.PlanArgsDict | None":
    image = spec.node_image
    if not (spec.image_plan and isinstance(image, MarketplaceImage)):
        return None
    return {"publisher": image.publisher, "product": image.offer, "name": image.sku}


def _declared_limit(spec: PoolSpec) -> dict[str, str]:
    """A policy sees only the resource, so a raised limit is declared in its tags."""
    raised = spec.node_limit > placement.NODE_LIMIT
    return {placement.NODE_LIMIT_TAG: str(spec.node_limit)} if raised else {}
