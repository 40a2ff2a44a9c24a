"""The GPU nodes: one scale set, placed so that it is one InfiniBand domain."""

from functools import partial
from typing import TypeAlias, cast

import pulumi
from pulumi_azure_native import compute

from ndforge import placement
from ndforge.arm import ids
from ndforge.arm.properties import Properties, dig
from ndforge.catalogue.images import MarketplaceImage
from ndforge.changes import guard
from ndforge.machine import payload
from ndforge.naming import EXTENSION
from ndforge.operate import deployment
from ndforge.preflight.stack import Running
from ndforge.spec import PoolSpec
from ndforge_components import vm
from ndforge_components.base import Component, failures, names_for, plain_errors, refuse, warn
from ndforge_components.guards import (
    guarded_subnet,
    once_prepared,
    read_alone,
    with_nodes,
    with_pinned_image,
)
from ndforge_components.live import Provider
from ndforge_node.settings import HEALTH_PATH, HEALTH_PORT

_Extension: TypeAlias = "compute.VirtualMachineScaleSetExtensionArgsDict"

# Fixed at creation too, but not set by any one config key.
_ALSO_FIXED = [
    "location",
    "orchestrationMode",
    "zones",
    "plan",
    "virtualMachineProfile.osProfile.computerNamePrefix",
    guard.SUBNET_PATH,
]
_SPLIT_EXEMPTION = {"ndforge-exempt-single-placement-group": "it was switched off outside Pulumi"}
_OWN_EXTENSIONS = ("health", EXTENSION)
_EXTENSION_INPUTS = (
    *("name", "publisher", "type", "typeHandlerVersion", "settings", "provisionAfterExtensions"),
    *("autoUpgradeMinorVersion", "enableAutomaticUpgrade", "forceUpdateTag", "suppressFailures"),
)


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
        running: Running | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        spec = vm.without_cluster_services(spec, controller and munge_key, home_share)
        provider, names = Provider(opts), names_for(name, spec)
        if running is None:
            with plain_errors():
                live, group = read_alone(
                    provider, resource_group, ids.SCALE_SET, names.scale_set, names
                )
                running = with_nodes(provider, group, names, Running(live))
                spec = with_pinned_image(spec, running, provider)
        live = running.scale_set
        findings = guard.judge_pool(spec, live, running.nodes, names.scale_set)
        refuse(failures(findings))
        rebuilds = guard.may_rebuild(spec.allow_rebuild, "nodes", live, findings)
        kept = None if rebuilds else live
        delivery = vm.delivery(
            partial(payload.for_node, spec, names), environment, controller, home_share
        )
        script = vm.script_extension(munge_key if spec.runs_slurm else None, delivery)
        extensions = [_health_extension(), cast(_Extension, {"name": EXTENSION, **script})]
        super().__init__("GpuPool", name, spec, opts)
        warn(findings, self)
        fixed = guard.fixed_in_pool(spec)
        tags = _declared_limit(spec) | guard.as_tags(fixed) | guard.site_tag(spec)
        # Azure would refuse every update that asked for it again.
        is_split = guard.has_lost_its_placement_group(kept)
        prepare = partial(deployment.prepare_pool, spec, self.tags | tags)
        subnet_id = guarded_subnet(provider, subnet_id)
        self.scale_set = compute.VirtualMachineScaleSet(
            f"{name}-nodes",
            vm_scale_set_name=names.scale_set,
            sku={"name": spec.size, "tier": "Standard", "capacity": spec.nodes},
            zones=[spec.zone] if spec.zone else None,
            orchestration_mode="Uniform",
            single_placement_group=placement.needs_one_placement_group(spec.size) and not is_split,
            platform_fault_domain_count=spec.fault_domains,
            overprovision=False,
            upgrade_policy={"mode": compute.UpgradeMode.MANUAL},
            automatic_repairs_policy={"enabled": False},
            plan=_marketplace_plan(spec),
            identity=vm.identity(identity_id),
            virtual_machine_profile=_profile(
                spec,
                self.names.host_prefix,
                subnet_id,
                delivery,
                extensions + _tenants_extensions(kept),
            ),
            **self.child_in(
                once_prepared(self, provider, resource_group, prepare),
                tags | (_SPLIT_EXEMPTION if is_split else {}),
                protect=not rebuilds,
                replace_on_changes=[*guard.replacing_paths(fixed, rebuilds=rebuilds), *_ALSO_FIXED],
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
            "linux_configuration": vm.key_only_login(spec.admin_username, spec.ssh_public_key),
            "custom_data": vm.custom_data(spec, delivery),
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


def _tenants_extensions(live: Properties | None) -> list[_Extension]:
    """A tenant's policy adds its own, and an update that left one out would remove it."""
    return [
        cast(_Extension, {key: each[key] for key in _EXTENSION_INPUTS if key in each})
        for each in dig(live, "virtualMachineProfile.extensionProfile.extensions") or ()
        if each["name"] not in _OWN_EXTENSIONS
    ]


def _marketplace_plan(spec: PoolSpec) -> "compute.PlanArgsDict | None":
    image = spec.node_image
    if not (spec.image_plan and isinstance(image, MarketplaceImage)):
        return None
    return {"publisher": image.publisher, "product": image.offer, "name": image.sku}


def _declared_limit(spec: PoolSpec) -> dict[str, str]:
    """A policy sees only the resource, so a raised limit is declared in its tags."""
    raised = spec.node_limit > placement.NODE_LIMIT
    return {placement.NODE_LIMIT_TAG: str(spec.node_limit)} if raised else {}
