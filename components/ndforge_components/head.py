"""The head node: a small machine to log in through, and Slurm's controller."""

from functools import partial

import pulumi
from pulumi_azure_native import compute, network

from ndforge import catalogue
from ndforge.arm import ids
from ndforge.catalogue.images import MarketplaceImage
from ndforge.changes import guard
from ndforge.machine import payload
from ndforge.naming import EXTENSION
from ndforge.operate import deployment
from ndforge.preflight.stack import Running
from ndforge.spec import HeadSpec, SiteSpec
from ndforge_components import vm
from ndforge_components.base import Component, failures, names_for, plain_errors, refuse, warn
from ndforge_components.guards import once_prepared, read_alone
from ndforge_components.live import Provider
from ndforge_components.network import private_address, security_group, ssh_rule, static_address

_IMAGE = MarketplaceImage(*catalogue.HPC_IMAGE.split(":"))  # for its azcopy and MPI
_OS_DISK_GB = 128
_STATE_DISK_GB = 32


class HeadNode(Component):
    """It has a public address only when `ssh_from` lists a range on the internet.

    With a `ClusterSpec` and a `munge_key` it runs Slurm's controller. `also_admit` is an address
    in the network that may use SSH whatever `ssh_from` lists.
    """

    def __init__(
        self,
        name: str,
        spec: HeadSpec,
        *,
        resource_group: pulumi.Input[str],
        subnet_id: pulumi.Input[str],
        identity_id: pulumi.Input[str] | None = None,
        environment: vm.Environment | None = None,
        home_share: pulumi.Input[str] | None = None,
        munge_key: pulumi.Input[str] | None = None,
        running: Running | None = None,
        also_admit: pulumi.Input[str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        spec = vm.without_cluster_services(spec, munge_key, home_share)
        runs_slurm = isinstance(spec, SiteSpec) and spec.runs_slurm
        provider, names = Provider(opts), names_for(name, spec)
        head, live = names.head, running.head if running else None
        if running is None:
            with plain_errors():
                live, _ = read_alone(provider, resource_group, ids.VIRTUAL_MACHINE, head, names)
        findings = guard.judge_head(spec, live, head)
        refuse(failures(findings))
        rebuilds = guard.may_rebuild(spec.allow_rebuild, "head", live, findings)
        super().__init__("HeadNode", name, spec, opts)
        warn(findings, self)
        public = firewall = None
        if spec.head_is_public:
            public = static_address(self, f"{name}-head-ip", f"{head}-ip", resource_group)
        if spec.ssh_from:
            # It is on the interface, so that the listed ranges hold in someone else's subnet too.
            rules = [ssh_rule("repair-loop", "Allow", 150, also_admit)] if also_admit else []
            rules.append(ssh_rule("no-other-ssh", "Deny", 200))
            firewall = security_group(
                self, f"{name}-head-nsg", f"{head}-nsg", spec, resource_group, *rules
            )
        interface = network.NetworkInterface(
            f"{name}-head-nic",
            network_interface_name=names.head_interface,
            network_security_group={"id": firewall.id} if firewall else None,
            ip_configurations=[
                network.NetworkInterfaceIPConfigurationArgs(
                    name="primary",
                    subnet=network.SubnetArgs(id=subnet_id),
                    private_ip_allocation_method="Dynamic",
                    public_ip_address=network.PublicIPAddressArgs(id=public.id) if public else None,
                )
            ],
            # A new name or group replaces this first, so it stops a move even during a rebuild.
            **self.child_in(resource_group, protect=True),
        )
        # The interface keeps its address through a rebuild, so the nodes find the new controller.
        self.private_address = private_address(interface)
        render = partial(payload.for_head, spec, self.names)
        delivery = vm.delivery(render, environment, self.private_address, home_share)
        fixed = guard.fixed_in_head(spec)
        prepare = partial(deployment.prepare_head, spec, self.tags | guard.as_tags(fixed))
        group = once_prepared(self, provider, resource_group, prepare)
        state_disks = [self._state_disk(name, resource_group)] if runs_slurm else None
        self.virtual_machine = compute.VirtualMachine(
            f"{name}-head",
            vm_name=head,
            hardware_profile={"vm_size": spec.head_size},
            os_profile={
                "computer_name": head,
                "admin_username": spec.admin_username,
                "linux_configuration": vm.key_only_login(spec.admin_username, spec.ssh_public_key),
                "custom_data": vm.custom_data(spec, delivery),
            },
            user_data=delivery.user_data,
            storage_profile={
                "image_reference": vm.image_reference(_IMAGE),
                "os_disk": {
                    "create_option": "FromImage",
                    "delete_option": "Delete",
                    "disk_size_gb": _OS_DISK_GB,
                    "managed_disk": {"storage_account_type": "StandardSSD_LRS"},
                },
                "data_disks": state_disks,
            },
            network_profile={"network_interfaces": [{"id": interface.id, "primary": True}]},
            identity=vm.identity(identity_id),
            diagnostics_profile={"boot_diagnostics": {"enabled": True}},
            **self.child_in(
                group,
                guard.as_tags(fixed),
                protect=not rebuilds,
                replace_on_changes=guard.replacing_paths(fixed, rebuilds=rebuilds),
                delete_before_replace=True,
                # A lone VM's custom data cannot change, and a newer agent is no cause to rebuild.
                ignore_changes=["osProfile.customData"],
            ),
        )
        compute.VirtualMachineExtension(
            f"{name}-head-munge",
            vm_extension_name=EXTENSION,
            vm_name=self.virtual_machine.name,
            **vm.script_extension(munge_key if runs_slurm else None, delivery),
            # It goes with the VM, and Azure would not delete it from one that is stopped.
            **self.child_in(resource_group, retain_on_delete=True),
        )
        self.public_address = public.ip_address if public else None
        self.address = self.public_address or self.private_address
        self.register_outputs({"address": self.address})

    def _state_disk(
        self, name: str, resource_group: pulumi.Input[str]
    ) -> "compute.DataDiskArgsDict":
        """The queue and the drains are kept apart from the OS disk, which a rebuild wipes."""
        disk = compute.Disk(
            f"{name}-head-state",
            disk_name=f"{self.names.head}-state",
            sku={"name": "StandardSSD_LRS"},
            creation_data={"create_option": "Empty"},
            disk_size_gb=_STATE_DISK_GB,
            **self.child_in(resource_group),
        )
        return {
            "lun": 0,
            "create_option": "Attach",
            "delete_option": "Detach",
            "caching": compute.CachingTypes.NONE,
            "managed_disk": {"id": disk.id},
        }
